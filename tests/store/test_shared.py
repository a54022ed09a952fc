"""Workers share what they learn and hold, alike through a file and through Redis."""

import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from helpers import bursts
from helpers.apis import ALL, MESSAGES, clock, on, prose
from helpers.bursts import PATIENCE, paused, results, sides, stays, until, warns_once
from helpers.sdks import SYSTEM, drained
from helpers.stores import exit_codes

import cachewrap
from cachewrap._call import own_requests
from cachewrap._store import jobs
from cachewrap._store import store as _store

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(params=["file", "redis_server"])
def server(request):
    return request.getfixturevalue(request.param)


@on(*ALL)
def test_a_new_worker_knows_its_route(server, caller, api):
    def ask(minute):
        return caller(api, store=server.new_worker()).ask(minute, system=f"{clock()}\n\n{SYSTEM}")

    ask(1), ask(2)
    assert ask(3).read_tokens >= 4096


def test_a_new_worker_cuts_a_text_where_others_did(server, fake):
    def ask(document, question):
        client = MESSAGES.client(fake, store=server.new_worker())
        return MESSAGES.ask(client, "Answer from the text.", [f"{prose(3000, document)}\nQuestion {question}?"])

    calls = [ask(document, question) for document in range(2) for question in range(3)]
    assert [call.read_tokens > 3000 for call in calls] == [False, False, True, False, True, True]


def test_a_route_has_the_same_name_in_every_process(fake, server):
    """A forked worker would not show this, since it has its parent's hash seed and addresses."""
    script = f"""if True:
        import cachewrap
        from helpers import apis
        from cachewrap.testing._clients import make_client
        for api in apis.ALL:
            client = make_client(api.kind, "{fake.url}", {{}})
            cachewrap.wrap(client, provider=api.provider, store="{server.url}")
            api.ask(client, apis.prose(5000), tools=["a"])
    """
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True, timeout=6 * PATIENCE)
    known = [api.ask(api.client(fake, store=server.url), SYSTEM, tools=["a"]).prompt.stable_end >= 5000 for api in ALL]
    assert known == [True] * len(ALL)


def test_a_new_worker_knows_the_conversation(server, caller, wait):
    caller(MESSAGES, store=server.new_worker(), ttl="5m").ask()
    wait(400)
    client = caller(MESSAGES, store=server.new_worker())
    assert client.run(client.call(MESSAGES.request(SYSTEM, ["Question 0?", "Yes.", "Why?"]))).miss.reason == "expired"


def test_32_calls_in_4_processes_make_one_write(fake, server, workers):
    with paused(fake.first_tokens):
        processes = [workers(range(first, 32, 4)) for first in range(4)]
        server.waiting(3)
        fake.arrived(1)
        stays(lambda: len(fake.requests) == 1)
    assert exit_codes(processes) == [0] * 4
    assert (len(fake.requests), len(fake.writers)) == (32, 1)


def test_a_plain_burst_in_several_workers_sends_one_warm_up(fake, server, caller):
    stores = [server.new_worker() for _ in range(3)]
    with paused(fake.whole_answers):
        calls = []
        for number, store in enumerate(stores):
            calls += caller(MESSAGES, store=store).burst(range(number, 12, 3))
            bursts.waiting(3, store)
            fake.arrived(1)
        server.waiting(2)
        with paused(fake.first_tokens):
            server.lapse()
            bursts.lapse(stores[0])
            fake.arrived(2)
            stays(lambda: len(fake.requests) == 2)
        fake.arrived(13)
    results(calls)
    assert (len(fake.writers), sum(not request.generated for request in fake.requests)) == (1, 1)


def test_a_warm_up_that_fails_is_not_sent_again_by_another_worker(fake, server, caller, monkeypatch):
    def slow_to_release(store, keys, decide, update=_store.SharedStore._update):
        if "release" in decide.__qualname__:
            time.sleep(0.03)  # it must not undo a claim that is made after it
        return update(store, keys, decide)

    monkeypatch.setattr(_store.SharedStore, "_update", slow_to_release)
    first, second = (server.new_worker() for _ in range(2))
    with warns_once("warm-up failed"), paused(fake.whole_answers):
        calls = caller(MESSAGES, store=first).burst([0])
        fake.arrived(1)
        calls += caller(MESSAGES, store=second).burst([1, 2])
        server.waiting(1)
        fake.fail(503)
        server.lapse()
        fake.arrived(3)
        stays(server.claims)
        calls += caller(MESSAGES, store=server.new_worker()).burst([3, 4])
        server.waiting(1)
        server.lapse()
        fake.arrived(4)
    results(calls)
    assert [request.body["max_tokens"] for request in fake.requests].count(0) == 1


@sides
def test_other_workers_go_at_the_first_output_of_a_stream_that_is_not_read(fake, server, caller, is_async):
    leader, follower = (caller(MESSAGES, is_async, store=server.new_worker()) for _ in range(2))
    with paused(fake.first_tokens):
        stream = leader.run(leader.open(leader.question(), stream=True))
        [held] = follower.burst([1])
        server.waiting(1)
    assert held.result(PATIENCE).read_tokens == 5000
    leader.run(drained(stream))


def test_a_leader_that_fails_hands_over_to_one_other_worker(fake, server, caller):
    first, *others = (caller(MESSAGES, store=server.new_worker()) for _ in range(3))
    fake.fail(500)
    with paused(fake.headers):
        [leader] = first.burst([0], stream=True)
        fake.arrived(1)
        rest = [client.burst([number], stream=True)[0] for number, client in enumerate(others, 1)]
        server.waiting(2)
    assert leader.exception(PATIENCE).status_code == 500
    assert sorted(stats.read_tokens for stats in results(rest)) == [0, 5000]


def test_killing_the_leaders_process_loses_no_other_call(fake, server, workers):
    fake.hang(300)
    leader = workers([0])
    until(lambda: fake.requests)
    others = [workers(range(first, 25, 3)) for first in (1, 2, 3)]
    server.waiting(3)
    leader.kill()
    assert all(server.seconds_left(key) > 0 for key in server.keys("hold:*"))
    server.lapse()
    assert exit_codes(others) == [0] * 3
    assert (len(fake.requests), len(fake.writers)) == (25, 1)


def test_work_that_waits_for_a_store_is_bounded():
    queue, release, ran = jobs.Jobs("the store", max_bytes=100_000), threading.Event(), []
    for _ in range(500):
        queue.start(lambda: ran.append(release.wait(PATIENCE)), weight=9000)
    release.set()
    queue._pool.shutdown()
    assert len(ran) == 10


def test_workers_share_one_budget_of_pings(fake, server, caller, wait, monkeypatch):
    monkeypatch.setattr(own_requests, "LOOK_EVERY", 0.005)
    clients = [caller(MESSAGES, store=server.new_worker(), ttl="5m").client for _ in range(3)]
    kept = [cachewrap.prewarm(client, keep_alive=True, **MESSAGES.request(SYSTEM, ())) for client in clients]
    for pings in range(1, 4):
        wait(280)
        fake.arrived(3 + pings)
        stays(lambda: len(fake.requests) == 3 + pings)  # noqa: B023
    for one in kept:
        one.close()
