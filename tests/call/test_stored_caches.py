"""Gemini's stored caches are made when they pay, and never stand between a call and its answer."""

import random

import pytest
from google.genai import errors
from helpers import bursts
from helpers.apis import GEMINI, prose
from helpers.bursts import PATIENCE, is_idle, kinds, paused, results, sides, until, warns_once
from helpers.sdks import SYSTEM

import cachewrap

fake, caller = bursts.fake, bursts.caller
PRICES = {"gemini": {"input": 0.75, "read": 0.075, "output": 0, "storage": 0.5}}
"""At these a cache pays for its storage at 0.74 queries an hour, and so is made for 4,860 seconds."""


@pytest.fixture
def storing(caller):
    return lambda is_async=False, **options: caller(
        GEMINI, is_async, **{"stored_caches": True, "prices": PRICES} | options
    )


def sent(fake):
    """What each request was."""
    until(is_idle)
    names = {"POST": "create", "PATCH": "extend", "DELETE": "delete"}
    return [
        names[request.method] if request.api == "caches" else "cached" if "cachedContent" in request.body else "plain"
        for request in fake.requests
    ]


def is_creation(body):
    return "ttl" in body and "model" in body


@pytest.mark.parametrize(("per_hour", "pays"), [(0.73, False), (0.75, True)])
def test_one_is_made_only_when_the_query_rate_beats_the_storage_price(fake, storing, wait, per_hour, pays):
    client = storing()
    client.ask(0)
    wait(3600 / per_hour)
    client.ask(1)
    assert sent(fake) == (["plain", "create", "cached"] if pays else ["plain", "plain"])


@sides
@kinds
def test_a_burst_makes_one_and_later_calls_reuse_it(fake, storing, is_async, stream):
    client = storing(is_async)
    client.ask(0)
    with paused(fake.first_tokens):
        calls = client.burst(range(1, 9), stream)
        fake.arrived(2)
    for stats in (*results(calls), client.ask(9, stream)):
        assert (stats.read_tokens, stats.changes[-1]) == (5000, "read a stored cache")
    assert sent(fake) == ["plain", "create", *["cached"] * 9]


@sides
def test_it_is_extended_and_deleted_on_close_and_its_storage_is_counted(fake, storing, wait, is_async):
    client = storing(is_async)
    with cachewrap.step() as step:
        for number, pause in enumerate((0, 4000, 3200)):
            client.ask(number and 1)
            client.ask(2)
            until(is_idle)
            wait(pause)
    client.run(client._stack.aclose())
    assert [name for name in sent(fake) if name != "cached"] == ["plain", "create", "extend", "delete"]
    assert fake.stored_caches == {}
    assert step.cache_stats.calls == 6
    assert step.cache_stats.upkeep == pytest.approx(
        5000 * (0.75 + 2 * 0.5) / 1e6, rel=0.01
    )  # made once, kept two hours


def test_unwrapping_deletes_it(fake, storing):
    client = storing()
    client.ask(0), client.ask(1)
    cachewrap.unwrap(client.client)
    assert sent(fake) == ["plain", "create", "cached", "delete"]


def test_tools_and_their_config_go_inside_and_tell_caches_apart(fake, storing):
    client = storing()
    for number, mode in enumerate(("ANY", "ANY", "NONE", "NONE")):
        client.ask(number, tools=["a"], config={"tool_config": {"function_calling_config": {"mode": mode}}})
        if name := fake.requests[-1].body.get("cachedContent"):
            stored = fake.stored_caches[name]
            assert stored["toolConfig"]["functionCallingConfig"]["mode"] == mode
            assert all(stored[field] == fake.requests[0].body[field] for field in ("tools", "systemInstruction"))
    assert len(fake.stored_caches) == 2
    assert {request.status for request in fake.requests} == {200}


@pytest.mark.parametrize("joined", [False, True], ids=["parts", "one string"])
def test_a_shared_document_goes_inside_and_nothing_is_lost(fake, storing, joined):
    client, document = storing(), prose(9000)
    for number in range(4):
        turn = [document, f"Question {number}?"]
        client.run(client.call(GEMINI.request("Be brief.", ["\n\n".join(turn) if joined else turn])))
    last = fake.requests[-1].body
    contents = fake.stored_caches[last["cachedContent"]]["contents"] + last["contents"]
    assert "".join(part["text"] for content in contents for part in content["parts"]) == ("\n\n" * joined).join(turn)
    assert {content["role"] for content in contents} == {"user"}


@pytest.mark.parametrize("difference", ["one byte of a file", "a role"])
def test_a_cache_never_stands_in_for_other_content(fake, storing, difference):
    client, data = storing(), random.Random(0).randbytes(40_000)

    def ask(number, data=data, role="user"):
        file = {"role": role, "parts": [{"inline_data": {"mime_type": "image/png", "data": data}}]}
        request = client.question(number)
        client.run(client.call(request | {"contents": [file, *request["contents"]]}))

    ask(0), ask(1)
    ask(2, **{"role": "model"} if difference == "a role" else {"data": data[:10] + b"?" + data[11:]})
    assert sent(fake)[:3] == ["plain", "create", "cached"]
    assert fake.requests[-1].body.get("cachedContent") != fake.requests[2].body["cachedContent"]


def test_only_requests_that_involve_a_stored_cache_leave_the_default_api_version(fake, storing):
    client = storing()
    for number in range(3):
        client.run(client.call(GEMINI.request(SYSTEM, [str(number)])))
    assert sent(fake) == ["plain", "create", "cached", "cached"]
    assert [request.path.split("/")[1] for request in fake.requests] == ["v1", "v1beta", "v1beta", "v1beta"]


def test_the_callers_own_cache_is_left_alone(fake, storing):
    client = storing()
    client.client._api_client._http_options.api_version = "v1beta"
    theirs = client.client.caches.create(model=GEMINI.model, config={"system_instruction": SYSTEM}).name
    for number in range(3):
        client.run(client.call(GEMINI.request(None, [[prose(6000), str(number)]], config={"cached_content": theirs})))
    client.client.close()
    assert list(fake.stored_caches) == [theirs]
    assert sent(fake) == ["create", *["cached"] * 3]


@sides
@kinds
def test_an_expired_name_falls_back_and_is_made_anew(fake, storing, is_async, stream):
    client = storing(is_async)
    client.ask(0), client.ask(1)
    fake.advance(5000)
    stats = client.ask(2, stream)
    assert (stats.calls, stats.input_tokens, stats.changes) == (1, fake.requests[-1].input_tokens, ())
    client.ask(3, stream)
    assert sent(fake)[3:] == ["cached", "plain", "create", "cached"]


@pytest.mark.parametrize("status", [400, 403])
def test_one_that_cannot_be_read_is_deleted_and_not_made_again(fake, storing, status):
    client = storing()
    fake.fail(status, times=None, when=lambda body: "cachedContent" in body)
    for number in range(4):
        client.ask(number)
        until(is_idle)
    assert sent(fake) == ["plain", "create", "cached", "plain", "delete", "plain", "plain"]


@pytest.mark.parametrize("status", [400, 429])
def test_the_callers_own_error_passes_and_costs_no_cache(fake, storing, status):
    client = storing()
    client.ask(0), client.ask(1)
    fake.fail(status, times=None, when=lambda body: "Question 2" in str(body))
    with pytest.raises(errors.ClientError) as caught:
        client.ask(2)
    assert (caught.value.code, caught.value.__context__) == (status, None)
    assert client.ask(3).changes == ("read a stored cache",)


@sides
@kinds
def test_a_refused_creation_falls_back_and_is_not_tried_again(fake, storing, is_async, stream):
    client = storing(is_async)
    fake.fail(400, when=is_creation)
    with warns_once("stored cache"):
        for number in range(4):
            client.ask(number, stream)
    assert sent(fake) == ["plain", "create", "plain", "plain", "plain"]


def test_a_creation_that_hangs_delays_only_the_calls_within_the_hold(fake, storing):
    client = storing(hold=0.1)
    fake.hang(300, when=is_creation)
    with warns_once("stored cache"):
        assert [client.ask(number).held for number in range(4)][2:] == [0, 0]
        until(lambda: len(fake.requests) == 5)
        fake.disconnect()
        until(is_idle)


def test_only_the_stable_part_is_measured(fake, storing):
    client = storing()
    for number in range(3):
        client.run(client.call(GEMINI.request(prose(3000), [prose(2000, number)])))
    assert sent(fake) == ["plain"] * 3


def test_a_creation_that_reports_no_size_is_still_used_and_counted(fake, storing):
    client = storing()
    fake.garble(None, when=is_creation)
    with cachewrap.step() as step:
        client.ask(0), client.ask(1)
    assert sent(fake) == ["plain", "create", "cached"]
    assert step.cache_stats.upkeep > 0


def test_a_client_made_per_request_makes_none(fake, storing):
    for number in range(3):
        storing().ask(number)
    assert sent(fake) == ["plain"] * 3


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("gemini-4-argon", {}),
        (GEMINI.model, {"stored_caches": False}),
        (GEMINI.model, {"mode": "observe"}),
        (GEMINI.model, {"prices": {"gemini": {"input": 1, "read": 1, "storage": 0}}}),
    ],
    ids=["no such feature", "not asked for", "observing", "no discount"],
)
def test_these_make_none(fake, storing, model, options):
    client = storing(**options)
    for number in range(3):
        client.ask(number, model=model)
    assert sent(fake) == ["plain"] * 3


def test_on_vertex(fake):
    with cachewrap.wrap(fake.client("vertex"), stored_caches=True, hold=PATIENCE) as client:
        for number in range(2):
            GEMINI.ask(client, SYSTEM, [str(number)])
    assert sent(fake) == ["plain", "create", "cached", "delete"]
    assert fake.requests[1].body["model"].startswith("projects/fake-project/locations/us-central1/publishers/")
