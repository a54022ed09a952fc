"""A body that we encode says what the SDK's own encoding would have said, or fails as that would have."""

import json
import random
from collections import OrderedDict
from dataclasses import make_dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from functools import reduce
from uuid import UUID

import pytest
from apis import CHAT, CONVERSE, MESSAGES, RESPONSES, on
from bursts import retrying
from sdks import SYSTEM

import cachewrap
from cachewrap._seams.encoding import exact_json

each_api = on(MESSAGES, CHAT, RESPONSES, CONVERSE)
reordered = OrderedDict(a=1, b=2)
reordered.move_to_end("a")
VALUES = {
    "text": 'é 漢 🙂 \u2028 \x00 \x7f \\ " </script>',
    "half a surrogate pair": "\ud83d",
    "numbers": [0.1, -0.0, 1e-7, 1e22, 1.0, 1, True, None, 2**63, 5e-324],
    "a huge integer": 10**30 + 1,
    "NaN": float("nan"),
    "infinity": [float("inf")],
    "a tuple": (1, 2),
    "a set": {1},
    "bytes": b"x",
    "numeric keys": {1: "a"},
    "an enum as a key": {StrEnum("Kind", "A").A: 1},
    "a reordered dict": reordered,
    "a date": datetime(2027, 1, 2, 3, 4),
    "a UUID": UUID(int=1),
    "a decimal": Decimal("1.10"),
    "an enum": Enum("Kind", "A").A,
    "enums that are values too": [StrEnum("Kind", "A").A, IntEnum("Kind", "A").A],
    "a dataclass": make_dataclass("Point", ["x"])(1),
    "deep nesting": reduce(lambda inner, _: [inner], range(260), 0),
}


def with_value(api, value):
    request = api.request(SYSTEM)
    if api is CONVERSE:
        return request | {"additionalModelRequestFields": {"metadata": {"odd": value}}}
    return request | {"extra_body": {"metadata": {"odd": value}}}


@each_api
def test_any_value_is_sent_or_refused_as_by_a_bare_client(fake, api):
    def outcome(client, value):
        fake.requests.clear()
        try:
            api.open(client, with_value(api, value))
        except Exception as error:
            return type(error), len(fake.requests) > 0
        body = fake.requests[0].body
        return repr(body.get("additionalModelRequestFields", body)["metadata"])  # it shows types and order

    bare, wrapped = fake.client(api.kind), api.client(fake)
    for name, value in VALUES.items():
        assert outcome(wrapped, value) == outcome(bare, value), name
    assert outcome(wrapped, VALUES["text"]) == repr({"odd": VALUES["text"]})


@pytest.mark.recent
@each_api
@pytest.mark.parametrize(("mode", "by_the_sdk"), [("on", False), ("observe", True), ("off", True)])
def test_only_with_the_mode_on_is_a_body_ours_to_encode(fake, monkeypatch, api, mode, by_the_sdk):
    encoded, encode = [], json.JSONEncoder.encode
    monkeypatch.setattr(json.JSONEncoder, "encode", lambda self, value: encoded.append(value) or encode(self, value))
    request = with_value(api, "only here")
    api.call(api.client(fake, mode=mode), request)
    assert any("only here" in repr(value) for value in encoded) == by_the_sdk


def test_our_bytes_are_the_standard_librarys():
    chance = random.Random(0)
    numbers = [
        chance.choice((1, -1)) * round(chance.random(), chance.randint(1, 17)) * 10.0**n
        for n in range(-9, 20)
        for _ in range(200)
    ]
    texts = ["".join(map(chr, range(start, start + 0x800))) for start in (0, 0x2000, 0xF800, 0x1F000)]
    taken = 0
    for value in (*numbers, 0.0, -0.0, 1e-4, 1e15, 1e16, -(2**63), 2**64 - 1, *texts, {text: [] for text in texts}):
        if data := exact_json([value]):
            assert data == json.dumps([value], ensure_ascii=False, separators=(",", ":")).encode()
            taken += 1
    assert taken > len(numbers) / 2


def test_a_converse_request_that_we_leave_alone_keeps_botocores_bytes(fake):
    for client in (fake.client("bedrock"), CONVERSE.client(fake)):
        client.converse(**CONVERSE.request(SYSTEM, model="meta.llama4-scout-17b-instruct-v1:0"))
    assert len({request.headers["content-length"] for request in fake.requests}) == 1


@each_api
def test_a_retry_sends_the_same_body(fake, no_backoff, api):
    client = cachewrap.wrap(fake.client(api.kind, **retrying(api)))
    fake.fail(503)
    assert api.ask(client, SYSTEM).changes
    assert [request.status for request in fake.requests] == [503, 200]
    assert fake.requests[0].body == fake.requests[1].body


@pytest.mark.parametrize("number", ["1e999", "NaN", "123456789012345678901234567890", "1.5e300"])
def test_a_number_in_an_invoke_body_keeps_its_value(fake, number):
    body = json.dumps(MESSAGES.request(SYSTEM, anthropic_version="bedrock-2023-05-31", metadata={"odd": "?"}))
    body = body.replace('"?"', number).replace(f'"model": "{MESSAGES.model}", ', "")
    CONVERSE.client(fake).invoke_model(modelId=CONVERSE.model, body=body)["body"].read()
    assert repr(fake.requests[0].body["metadata"]["odd"]) == repr(json.loads(number))
