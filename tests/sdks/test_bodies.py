"""A body says what it would have said through a bare client, or fails as that would have."""

import json
from collections import OrderedDict
from dataclasses import make_dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from functools import reduce
from uuid import UUID

import pytest
from helpers.apis import CHAT, CONVERSE, MESSAGES, RESPONSES, on
from helpers.bursts import retrying
from helpers.sdks import SYSTEM

import cachewrap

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


def test_with_the_mode_off_an_invoke_body_is_not_read(fake, monkeypatch):
    monkeypatch.setattr("cachewrap._sdks.bedrock.parsed", lambda _: 1 / 0)
    body = json.dumps(MESSAGES.request(SYSTEM, anthropic_version="bedrock-2023-05-31"))
    reply = CONVERSE.client(fake, mode="off").invoke_model(modelId=CONVERSE.model, body=body)
    assert cachewrap.stats(reply).input_tokens == fake.requests[0].input_tokens


def test_one_changed_byte_anywhere_in_a_file_is_a_change(fake):
    client, pdf = CONVERSE.client(fake), b"%PDF " + b"total 100 " * 9000
    for data in (pdf, pdf[:50_001] + b"9" + pdf[50_002:]):
        request = CONVERSE.request(None, [SYSTEM])
        document = {"document": {"format": "pdf", "name": "a", "source": {"bytes": data}}}
        request["messages"][0]["content"].insert(0, document)
        stats = CONVERSE.call(client, request)
    assert stats.prompt.stable_end == 0
