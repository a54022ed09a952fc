"""Calls that share a cold prefix make one write, and nobody waits in vain."""

import asyncio
import multiprocessing
import threading

import anthropic
import pytest
from helpers import bursts
from helpers.apis import ALL, CONVERSE, GEMINI, MARKING, MESSAGES, RESPONSES, on, prose
from helpers.bursts import PATIENCE, kinds, lapse, paused, results, sides, stays, until, waiting, warns_once
from helpers.sdks import SYSTEM, done, drained

import cachewrap
from cachewrap._call import hold
from cachewrap._store.store import PROCESS_STORE

fake, caller = bursts.fake, bursts.caller


def lead(fake, client, followers=4, stream=False):
    """Starts a leader and, once it has been sent, the calls that wait for it."""
    before = len(fake.requests)
    [leader] = client.burst([0], stream)
    until(lambda: len(fake.requests) > before)
    rest = client.burst(range(1, followers + 1), stream)
    waiting(followers)
    return leader, rest


@on(*ALL)
@sides
def test_a_streamed_burst_makes_one_write(fake, caller, api, is_async):
    with paused(fake.first_tokens):
        leader, rest = lead(fake, caller(api, is_async), stream=True)
        stays(lambda: len(fake.requests) == 1)  # its headers, and `response.created`, have been sent
    assert leader.result(PATIENCE).held == 0
    assert all(stats.held > 0 and stats.read_tokens >= 4096 for stats in results(rest))
    assert (len(fake.requests), len(fake.writers)) == (5, 1)


@on(*ALL)
@sides
def test_a_plain_leader_is_followed_after_one_warm_up_and_before_its_answer(fake, caller, api, is_async):
    with cachewrap.step() as step, paused(fake.whole_answers):
        leader, rest = lead(fake, caller(api, is_async, on_call=(seen := []).append))
        fake.arrived(1)
        lapse()
        fake.arrived(6)
        assert not leader.done()
    results([leader, *rest])
    [warm_up] = [stats for stats in seen if stats.purpose == "warm-up"]
    assert (len(fake.requests), len(fake.writers), fake.requests[1].output_tokens <= 1) == (6, 1, True)
    assert (step.cache_stats.calls, step.cache_stats.upkeep) == (5, warm_up.cost)
    assert step.cache_stats.input_tokens == sum(request.input_tokens for request in fake.requests)
    assert not any(request.stream for request in fake.requests)  # on Bedrock that needs another permission


@sides
def test_a_plain_leader_that_ends_in_time_needs_no_warm_up(fake, caller, is_async):
    with paused(fake.first_tokens):
        leader, rest = lead(fake, caller(MESSAGES, is_async))
    results([leader, *rest])
    assert (len(fake.requests), len(fake.writers)) == (5, 1)


def test_a_lone_follower_is_sent_no_warm_up_and_later_calls_do_not_wait(fake, caller):
    client = caller(MESSAGES)
    with paused(fake.whole_answers):
        leader, rest = lead(fake, client, followers=1)
        lapse()
        fake.arrived(2)
        later = client.burst([2, 3])
        fake.arrived(4)
    results([leader, *rest])
    assert [stats.held for stats in results(later)] == [0, 0]
    assert len(fake.requests) == 4


def test_a_request_that_must_think_is_sent_no_warm_up(fake, caller):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 2000}
    with paused(fake.whole_answers):
        calls = caller(MESSAGES).burst(range(4), **thinking)
        waiting(3)
        fake.arrived(1)
        lapse()
        fake.arrived(2)
    results(calls)
    assert [request.body["max_tokens"] for request in fake.requests] == [2000] * 4


@on(MESSAGES, RESPONSES, CONVERSE, GEMINI)
def test_a_warm_up_that_fails_is_not_retried_and_releases_only_one(fake, caller, api):
    client = caller(api, settings=bursts.retrying(api))
    with warns_once("warm-up failed"), paused(fake.first_tokens):
        leader, rest = lead(fake, client)
        fake.fail(503)
        lapse()
        fake.arrived(3)
        waiting(3)
        lapse()
        fake.arrived(4)
        waiting(2)
    results([leader, *rest])
    assert [(request.status, request.generated) for request in fake.requests[1:]] == [(503, False)] + [(200, True)] * 4


@on(MESSAGES, RESPONSES, CONVERSE)
@sides
def test_followers_go_though_the_leaders_stream_is_not_read(fake, caller, api, is_async):
    client = caller(api, is_async)
    expected = client.run(drained(api.events(client.run(client.open(client.question(system="Hi."), stream=True)))))
    with paused(fake.first_tokens):
        unread = client.run(client.open(client.question(), stream=True))
        rest = client.burst(range(1, 4), stream=True)
        waiting(3)
    assert all(stats.read_tokens == 5000 for stats in results(rest))
    assert cachewrap.stats(unread).partial
    events = client.run(drained(api.events(unread)))
    assert [getattr(event, "type", None) or list(event) for event in events] == [
        getattr(event, "type", None) or list(event) for event in expected
    ]
    assert not cachewrap.stats(unread).partial


@sides
def test_followers_go_though_the_leader_stopped_reading_before_its_output(fake, caller, is_async):
    client = caller(RESPONSES, is_async)
    with paused(fake.first_tokens):
        stream = client.run(client.open(client.question(), stream=True))
        assert client.run(done(stream.__anext__() if is_async else next(stream))).type == "response.created"
        rest = client.burst([1, 2])
        waiting(2)
    assert all(stats.read_tokens == 5000 for stats in results(rest))
    assert client.run(drained(stream))[-1].type == "response.completed"


def test_threads_and_several_loops_share_a_store(fake, caller):
    clients = [caller(MESSAGES, is_async) for is_async in (True, True, False)]
    with paused(fake.first_tokens):
        calls = [call for n, client in enumerate(clients) for call in client.burst(range(n, 9, 3), stream=True)]
        waiting(8)
    results(calls)
    assert len(fake.writers) == 1


@on(*MARKING)
@pytest.mark.parametrize("joined", [False, True], ids=["blocks", "one string"])
def test_a_shared_part_of_one_string_is_discovered_from_the_second_request(fake, caller, api, joined):
    client = caller(api)
    turns = [[SYSTEM, *(prose(300, (number, part)) for part in range(3))] for number in range(8)]
    requests = [api.request(None, ["\n\n".join(turn) if joined else turn]) for turn in turns]
    with paused(fake.first_tokens):
        calls = [client.start(client.call(request, stream=True)) for request in requests]
        waiting(7 - joined)
        fake.arrived(1 + joined)
    results(calls)
    assert len(fake.writers) == 1 + joined


@on(MESSAGES, RESPONSES, CONVERSE, GEMINI)
def test_nested_sharing_writes_each_part_once(fake, caller, api):
    client, documents = caller(api, is_async=True), [prose(6000, name) for name in "abc"]
    requests = [api.request(SYSTEM, [[document, f"Question {n}?"]]) for n in range(10) for document in documents]
    with paused(fake.first_tokens):
        calls = [client.start(client.call(request, stream=True)) for request in requests]
        waiting(29)
    results(calls)
    assert sorted(round(request.read_tokens, -3) for request in fake.requests) == [0, 5000, 5000] + [11000] * 27


@pytest.mark.parametrize(
    ("is_async", "ending"),
    [(is_async, ending) for is_async in (False, True) for ending in ("fails", "is cut", "is closed", "hangs")]
    + [(True, "is cancelled")],
)
def test_a_lost_leader_hands_over_to_one_follower(fake, caller, is_async, ending):
    client = caller(RESPONSES, is_async)
    if ending in ("fails", "hangs"):
        fake.fail(500) if ending == "fails" else fake.hang(300)
    with paused(fake.first_tokens):
        with paused(fake.headers):
            leader = client.start((client.open if ending == "is closed" else client.call)(client.question(), True))
            until(lambda: fake.requests)
            rest = client.burst(range(1, 5), stream=True)
            waiting(4)
        if ending == "is closed":
            client.run(done(leader.result(PATIENCE).close()))
        elif ending != "fails":
            {"is cancelled": leader.cancel, "hangs": lapse, "is cut": fake.disconnect}[ending]()
        waiting(3)
        until(lambda: len(fake.requests) > 1 and fake.requests[1].status)
        stays(lambda: len(fake.requests) == 2)
    assert sorted(stats.read_tokens for stats in results(rest)) == [0, 5000, 5000, 5000]
    fake.disconnect()
    if ending in ("fails", "is cut", "hangs"):
        assert leader.exception(PATIENCE)


@sides
def test_a_leader_that_is_dropped_unread_holds_nobody(fake, caller, is_async):
    client = caller(MESSAGES, is_async)
    with paused(fake.first_tokens):
        client.run(client.open(client.question(), stream=True))
        calls = client.burst(range(1, 4), stream=True)
        fake.arrived(2)
        waiting(2)
    assert sorted(stats.read_tokens for stats in results(calls)) == [0, 5000, 5000]


def test_a_burst_that_failed_whole_is_held_again_when_it_is_retried(fake, caller):
    client = caller(MESSAGES, is_async=True)
    fake.hang(300)
    leader, rest = lead(fake, client, stream=True)
    for call in (*rest, leader):
        call.cancel()
    until(lambda: not PROCESS_STORE.claims.by_key)
    with paused(fake.first_tokens):
        leader, rest = lead(fake, client, stream=True)
    results([leader, *rest])
    assert len(fake.writers) == 1


@sides
@pytest.mark.parametrize("limit", ["hold", "timeout"])
def test_nobody_waits_past_the_hold_or_their_timeout(fake, caller, is_async, limit):
    client = caller(MESSAGES, is_async)
    with paused(fake.first_tokens):
        leader, _ = lead(fake, client, followers=0)
        for claim in PROCESS_STORE.claims.by_key.values():
            claim.owner.due = float("inf")  # as if it were itself being held
        with cachewrap.step(**{"hold": 0.1} if limit == "hold" else {}):
            [follower] = client.burst([1], **{"timeout": 0.1} if limit == "timeout" else {})
        until(lambda: len(fake.requests) == 2 or follower.done())
    results([leader])
    assert isinstance(follower.exception(PATIENCE), anthropic.APITimeoutError) or follower.result().held >= 0.1


def test_nobody_waits_for_an_entry_that_cannot_come_in_time(fake, caller):
    with paused(fake.first_tokens):
        calls = caller(MESSAGES, hold=1).burst(range(2))
        fake.arrived(2)
    assert max(stats.held for stats in results(calls)) < 1


@pytest.mark.parametrize("case", ["unrelated", "warm", "small", "scope", "hold=0", "observe", "off"])
@kinds
def test_these_never_wait(fake, caller, case, stream):
    client = caller(MESSAGES, **{"hold=0": {"hold": 0}, "observe": {"mode": case}, "off": {"mode": case}}.get(case, {}))
    before = len([client.ask(9)] if case == "warm" else [])
    calls = []
    with paused(fake.first_tokens):
        for number in range(4):
            system = {"unrelated": prose(5000, number), "small": prose(200)}.get(case, SYSTEM)
            with cachewrap.step(scope=str(number) if case == "scope" else None):
                calls += client.burst([number], stream, system=system)
        fake.arrived(before + 4)
    assert [stats.held for stats in results(calls)] == [0] * 4
    assert len(fake.requests) == before + 4


def test_calls_wait_for_a_prewarm_that_is_under_way(fake, caller):
    client = caller(MESSAGES, is_async=True)
    with paused(fake.first_tokens):
        warming = client.start(cachewrap.prewarm(client.client, **MESSAGES.request(SYSTEM, ())))
        fake.arrived(1)
        calls = client.burst(range(3))
        waiting(3)
    results([warming, *calls])
    assert (len(fake.requests), len(fake.writers)) == (4, 1)


def test_a_plain_leaders_claim_lapses_by_itself_and_the_loop_stays_free(fake, caller, monkeypatch):
    monkeypatch.setattr(hold, "FIRST_TOKEN_SECONDS", 0)
    client = caller(MESSAGES, is_async=True)

    async def burst():
        return await asyncio.gather(*(client.call(client.question(number)) for number in range(4)))

    with paused(fake.whole_answers):
        calls = client.start(burst())
        fake.arrived(5)
    assert sorted(stats.held > 0.1 for stats in calls.result(PATIENCE)) == [False, True, True, True]
    assert sum(not request.generated for request in fake.requests) == 1


def test_a_leaders_time_starts_only_once_the_rest_of_its_burst_has_had_the_loop(caller):
    client = caller(MESSAGES, is_async=True)

    async def due():
        while not PROCESS_STORE.claims.by_key:
            await asyncio.sleep(0)
        return {claim.owner.due for claim in PROCESS_STORE.claims.by_key.values()}

    async def burst():
        return await asyncio.gather(client.call(client.question()), due())

    assert client.run(burst())[1] == {float("inf")}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_waits_for_none_of_its_parents_calls_or_locks(fake, caller):
    client, other, locked, forked = caller(MESSAGES), caller(MESSAGES), threading.Event(), threading.Event()

    def lock():
        with PROCESS_STORE.memory.lock:
            locked.set()
            forked.wait(PATIENCE)

    with paused(fake.first_tokens):
        leader, _ = lead(fake, client, followers=0)
        threading.Thread(target=lock).start()
        locked.wait(PATIENCE)
        child = multiprocessing.get_context("fork").Process(target=other.ask, daemon=True)
        child.start()
        forked.set()
        fake.arrived(2)
    child.join(PATIENCE)
    assert (child.exitcode, leader.result(PATIENCE).calls) == (0, 1)


@pytest.mark.parametrize(("is_async", "size"), [(False, 256), (True, 1000)], ids=["threads", "asyncio"])
def test_a_large_burst_makes_one_write(fake, caller, is_async, size):
    client = caller(MESSAGES, is_async, {"timeout": 4 * PATIENCE})  # the SDK's 5 s to connect is short for so many
    with paused(fake.first_tokens):
        calls = client.burst(range(size), stream=True, system=prose(1200))
        waiting(size - 1)
    results(calls, 6 * PATIENCE)
    assert (len(fake.requests), len(fake.writers)) == (size, 1)
