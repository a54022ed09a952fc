"""A prefix outlasts a long tool, for as long as that pays."""

import subprocess
import sys
import time

import pytest
from helpers import bursts
from helpers.apis import CONVERSE, GEMINI, MESSAGES, RESPONSES, on, prose
from helpers.bursts import PATIENCE, is_idle, sides, stays, until, warns_once
from helpers.sdks import SYSTEM, done, markers

import cachewrap
from cachewrap._call import own_requests

fake, caller = bursts.fake, bursts.caller
FIRST, SECOND = ["Look it up."], ["Look it up.", "Looking.", "Found."]


@pytest.fixture
def idle(fake, wait, monkeypatch):
    """Lets minutes pass in small steps, each once every keeper has done what the last called for."""
    keepers, run = set(), own_requests.Keeper.run

    async def running(keeper):
        await run(keeper)
        keepers.remove(keeper)

    def pass_minutes(minutes):
        for _ in range(minutes * 3):
            wait(20)
            until(lambda: all(one.expires - time.time() > one.lifetime * own_requests.EARLY for one in keepers.copy()))

    monkeypatch.setattr(own_requests, "LOOK_EVERY", 0.001)
    monkeypatch.setattr(own_requests.Keeper, "run", lambda keeper: keepers.add(keeper) or running(keeper))
    return pass_minutes


def turn(client, turns, stream=False, **extra):
    return client.run(client.call(client.api.request(SYSTEM, turns, **extra), stream))


@pytest.mark.parametrize(
    ("api", "minutes"),
    [(MESSAGES, 20), (CONVERSE, 20), (RESPONSES, 80), (GEMINI, 20)],
    ids=lambda v: getattr(v, "name", v),
)
@sides
def test_a_long_tool_wait_reads_the_whole_prefix_and_costs_less_than_the_miss(
    fake, caller, idle, api, minutes, is_async
):
    def task(**options):
        client = caller(api, is_async, settings={"aws_access_key_id" if api is CONVERSE else "api_key": str(options)})
        with cachewrap.step(ttl="5m", **options) as step:
            turn(client, FIRST, stream=True)
            idle(minutes)
            return turn(client, SECOND), step.cache_stats

    missed, without = task()
    assert (missed.miss.reason, len(fake.requests)) == ("expired", 2)
    hit, kept = task(keep_alive=True)
    assert hit.read_tokens >= 4992
    assert hit.miss is None
    assert kept.calls == 2
    assert 0 < kept.upkeep < kept.cost < without.cost
    assert kept.input_tokens == sum(request.input_tokens for request in fake.requests[2:])
    assert all(ping.output_tokens <= 1 and not ping.stream for ping in fake.requests[3:-1])


def test_it_can_be_set_on_the_client_but_needs_a_step(fake, caller, idle):
    client = caller(MESSAGES, keep_alive=True, ttl="5m")
    turn(client, FIRST)
    assert is_idle()
    with cachewrap.step():
        turn(client, FIRST)
        idle(6)
    assert [request.generated for request in fake.requests] == [True, True, False]


def test_it_outlasts_the_sub_agent_whose_call_it_keeps(fake, caller, idle):
    client = caller(MESSAGES, ttl="5m")
    with cachewrap.step(keep_alive=True):
        with cachewrap.step("sub-agent"):
            turn(client, FIRST)
        idle(6)
        assert turn(client, SECOND).read_tokens >= 5000


@sides
def test_pings_stop_before_they_cost_more_than_the_miss(fake, caller, idle, is_async):
    with cachewrap.step(keep_alive=True, ttl="5m"):
        turn(caller(MESSAGES, is_async), FIRST)
        idle(90)
        until(is_idle)
    first, *pings = fake.requests
    miss = first.bill - pings[0].bill
    assert miss - pings[0].bill < sum(ping.bill for ping in pings) <= miss


def test_a_tail_is_not_kept_at_the_price_of_a_head_that_lasts_anyway(fake, caller, idle):
    head = [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    client = caller(MESSAGES)
    with cachewrap.step(keep_alive=True, ttl="5m"):
        client.run(client.call(MESSAGES.request(None, [prose(1000)]) | {"system": head}))
        idle(40)
    assert sum(ping.bill for ping in fake.requests[1:]) <= 1000 * 1.25


def test_pings_stop_when_one_writes(fake, caller, idle):
    with cachewrap.step(keep_alive=True, ttl="5m") as step:
        turn(caller(MESSAGES), FIRST)
        fake.advance(600)  # the provider evicts it early
        idle(20)
        until(is_idle)
    assert [request.write_tokens > 5000 for request in fake.requests] == [True, True]
    assert step.cache_stats.write_tokens > 10_000


def test_a_ping_that_fails_is_the_last(fake, caller, idle):
    with warns_once("ping failed"), cachewrap.step(keep_alive=True, ttl="5m"):
        turn(caller(MESSAGES, settings={"max_retries": 2}), FIRST)
        fake.fail(529)
        idle(20)
    assert [request.status for request in fake.requests] == [200, 529]


def test_nothing_is_pinged_that_was_not_cached(fake, caller, idle):
    fake.garble(
        {"input_tokens": 5004, "output_tokens": 1, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    )
    with cachewrap.step(keep_alive=True, ttl="5m"):
        turn(caller(MESSAGES), FIRST)
        idle(6)
    assert len(fake.requests) == 1


@sides
def test_pings_stop_when_the_step_ends(fake, caller, wait, monkeypatch, is_async):
    monkeypatch.setattr(own_requests, "LOOK_EVERY", 300)
    with pytest.raises(KeyError), cachewrap.step(keep_alive=True, ttl="5m"):
        turn(caller(MESSAGES, is_async), FIRST)
        until(lambda: not is_idle())
        raise KeyError
    wait(280)
    until(is_idle)
    assert len(fake.requests) == 1


def test_only_a_conversations_latest_turn_is_pinged_and_only_when_idle(fake, caller, idle):
    client = caller(MESSAGES)
    with cachewrap.step(keep_alive=True, ttl="5m"):
        turn(client, FIRST)
        idle(4)
        turn(client, SECOND)
        idle(4)
        assert len(fake.requests) == 2
        idle(1)
    assert [len(request.body["messages"]) for request in fake.requests] == [1, 3, 3]


def test_an_hours_entry_is_not_pinged_every_five_minutes(fake, caller, idle):
    with cachewrap.step(keep_alive=True, ttl="1h"):
        turn(caller(MESSAGES), FIRST)
        idle(50)
        assert len(fake.requests) == 1
        idle(10)
    assert [(request.read_tokens > 5000, request.write_tokens > 0) for request in fake.requests[1:]] == [(True, False)]


@pytest.mark.parametrize("seconds", [-86_400, 3600])
def test_a_clock_that_jumps_sends_no_ping(fake, caller, idle, wait, seconds):
    with cachewrap.step(keep_alive=True, ttl="5m"):
        turn(caller(MESSAGES), FIRST)
        wait(seconds)
        stays(lambda: len(fake.requests) == 1)


def test_pings_are_weighed_against_the_longer_lifetime(fake, caller, idle):
    def last_lifetimes(**options):
        client, turns = caller(MESSAGES, store=cachewrap.MemoryStore()), [str(options)]
        with cachewrap.step(**options):
            for number in range(8):
                turns += [prose(20, number), prose(3000, number)]
                turn(client, turns)
                sent = fake.requests[-1]
                idle(6)
        return set(sent.writes_by_ttl)

    assert last_lifetimes() == {"1h"}
    assert last_lifetimes(keep_alive=True) == {"5m"}


@on(MESSAGES, RESPONSES, CONVERSE)
@sides
def test_a_prewarmed_prefix_is_kept_until_it_is_closed(fake, caller, idle, api, is_async):
    client = caller(api, is_async, ttl="5m")

    async def prewarm():
        return await done(cachewrap.prewarm(client.client, keep_alive=True, **api.request(SYSTEM, ())))

    with client.run(prewarm()) as kept:
        idle(35)
        pings = fake.requests[1:]
        assert client.ask().read_tokens == 5000
    until(is_idle)
    assert {str(markers(ping.body)) for ping in pings} == {str(markers(fake.requests[0].body))}
    assert cachewrap.stats(kept).read_tokens == 5000 * len(pings)


def test_it_never_keeps_the_process_alive(fake):
    script = f"""if True:
        import asyncio, anthropic, cachewrap
        request = dict(model="{MESSAGES.model}", max_tokens=1, system="word " * 5000, messages=[], keep_alive=True)
        where = dict(api_key="key", base_url="{fake.url}")
        one = cachewrap.prewarm(cachewrap.wrap(anthropic.Anthropic(**where), provider="anthropic"), **request)
        client = cachewrap.wrap(anthropic.AsyncAnthropic(**where), provider="anthropic")
        other = asyncio.run(cachewrap.prewarm(client, **request))
    """
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=6 * PATIENCE, check=False)
    assert (ended.returncode, ended.stderr, len(fake.requests)) == (0, b"", 2)


def test_one_budget_covers_a_prefix_however_many_keep_it_alive(fake, caller, idle):
    client = caller(MESSAGES, ttl="5m").client
    kept = [cachewrap.prewarm(client, keep_alive=True, **MESSAGES.request(SYSTEM, ())) for _ in range(4)]
    idle(90)
    pings = fake.requests[4:]
    assert 0.9 * 5000 * 1.15 < sum(ping.bill for ping in pings) <= 5000 * 1.15
    for one in kept:
        one.close()
