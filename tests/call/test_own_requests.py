"""A call that waits sends what it was given, and a request of our own carries nothing of any one call."""

import asyncio
import warnings

import pytest
from helpers import bursts
from helpers.apis import CHAT, CONVERSE, GEMINI, MESSAGES, RESPONSES, Api, on
from helpers.bursts import lapse, paused, results, sides, waiting
from helpers.sdks import SYSTEM

import cachewrap

fake, caller = bursts.fake, bursts.caller


def holding(api, shared):
    """A request that holds this very dict where its SDK makes no copy."""
    if api is CONVERSE:
        return {"additionalModelRequestFields": {"metadata": shared}}
    if api is GEMINI:
        return {"config": {"http_options": {"headers": shared}}}
    return {"extra_body": {"metadata": shared}, "extra_headers": shared}


@on(MESSAGES, CHAT, RESPONSES, CONVERSE, GEMINI)
@sides
def test_a_held_call_sends_what_it_was_given_then(fake, caller, api, is_async):
    client, shared = caller(api, is_async), {"user_id": "first"}
    with paused(fake.first_tokens):
        calls = client.burst([0], stream=True)
        fake.arrived(1)
        calls += client.burst([1], **holding(api, shared))
        waiting(1)
        shared["user_id"] = "second"
    results(calls)
    sent = str((fake.requests[1].body, fake.requests[1].headers))
    assert ("first" in sent, "second" in sent) == (True, False)


@on(MESSAGES, CHAT)
def test_a_held_call_keeps_the_key_that_its_client_had(fake, caller, api):
    client = caller(api)
    with paused(fake.first_tokens):
        calls = client.burst(range(2), stream=True)
        waiting(1)
        client.client.api_key = "another-tenant"
    assert sorted(stats.read_tokens for stats in results(calls)) == [0, 5000]


def test_a_resend_sends_what_the_call_was_given(fake):
    shared = {"user_id": "first"}
    fake.fail(400, "No cache here", when=lambda _: shared.update(user_id="second") or True)
    with pytest.warns(cachewrap.CacheWarning, match="refused"):
        CHAT.ask(CHAT.client(fake), SYSTEM, **holding(CHAT, shared))
    assert fake.requests[1].body["metadata"] == {"user_id": "first"}


@on(MESSAGES, CHAT, RESPONSES, CONVERSE)
@pytest.mark.parametrize("asked", [False, True], ids=["warm-up", "prewarm"])
def test_it_has_only_what_the_prefix_needs(fake, caller, api, asked):
    once = {name: {"id": "one call"} for name in ("compaction", "background_options", "a_field_of_next_year")}
    once |= {"background": True}
    headers = {"Idempotency-Key": "one call", "X-Request-Id": "one call", "anthropic-beta": "shared"}
    extra = (
        {"additionalModelRequestFields": once} if api is CONVERSE else {"extra_body": once, "extra_headers": headers}
    )
    client = caller(api, settings={} if api is CONVERSE else {"default_headers": {"X-Idempotency-Key": "one call"}})
    if asked:
        cachewrap.prewarm(client.client, **api.request(SYSTEM, (), **extra))
    else:
        with paused(fake.whole_answers):
            calls = client.burst(range(3), **extra)
            waiting(2)
            fake.arrived(1)
            lapse()
            fake.arrived(4)
        results(calls)
    [own] = [request for request in fake.requests if "one call" not in str(request.body)]
    assert "one call" not in str(own.headers)
    assert api is CONVERSE or own.headers["anthropic-beta"] == "shared"


def test_gpt_through_a_gateway_is_given_room_for_its_least_output(fake):
    api = Api("chat", "openai", "openai/gpt-6.1-sol", "openrouter")
    assert cachewrap.prewarm(api.client(fake), **api.request(SYSTEM, (), max_tokens=500)).write_tokens == 5000


@pytest.mark.parametrize("cache", [{"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}, {}], ids=str)
def test_holds_stop_where_nothing_is_cached_and_start_again_with_the_cache(fake, wait, cache):
    async def longest_hold(client, wave):
        calls = (MESSAGES.open(client, MESSAGES.request(f"{wave}. {SYSTEM}", [f"Job {n}"])) for n in range(3))
        return max(reply.cache_stats.held for reply in await asyncio.gather(*calls))

    async def waves():
        async with cachewrap.wrap(fake.client("async-anthropic")) as client:
            fake.garble({"input_tokens": 5000, "output_tokens": 1} | cache, times=15)
            return [bool(await longest_hold(client, wave)) for wave in range(7)]

    fake.first_token_delay = 0.02
    held = asyncio.run(waves())
    assert (held[0], held[4], held[6]) == (True, False, True)


@sides
def test_nobody_waits_once_two_leaders_have_failed(fake, caller, is_async):
    client = caller(MESSAGES, is_async)
    fake.fail(429, times=2)
    with paused(fake.first_tokens):
        with paused(fake.headers):
            calls = client.burst(range(8), stream=True)
            waiting(7)
        fake.arrived(8)
    assert sum(call.exception(bursts.PATIENCE) is not None for call in calls) == 2


def test_warm_ups_that_keep_failing_stop(fake, caller):
    warnings.filterwarnings("ignore", ".*warm-up failed")
    client = caller(MESSAGES)
    fake.fail(503, times=None, when=lambda body: body["max_tokens"] <= 1)
    for wave in range(4):
        count = len(fake.requests)
        with paused(fake.whole_answers):
            calls = client.burst(range(3), system=f"{wave}. {SYSTEM}")
            waiting(2)
            fake.arrived(count + 1)
            lapse()
            waiting(1)
            fake.arrived(count + 2 + (wave < 3))
        results(calls)
    assert [request.status for request in fake.requests].count(503) == 3
