"""Whatever goes wrong, the caller gets what a bare client would give, and nothing is left behind.

The `caller` fixture checks after each test that no thread, task or claim of ours remains.
"""

import asyncio
import gc
import inspect
import itertools
import os
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Coroutine
from contextlib import contextmanager

import pytest
from botocore.config import Config
from helpers import bursts
from helpers.apis import BINDING, CHAT, CONVERSE, GEMINI, MESSAGES, RESPONSES, on, prose
from helpers.bursts import PATIENCE, is_idle, kinds, paused, results, retrying, sides, stays, until, waiting, warns_once
from helpers.sdks import SYSTEM, done, drained

import cachewrap
from cachewrap._base import drivers, guard
from cachewrap._call import own_requests
from cachewrap._core import pipeline
from cachewrap._store.store import PROCESS_STORE

fake, caller = bursts.fake, bursts.caller
each_api = on(MESSAGES, CHAT, RESPONSES, CONVERSE, GEMINI)


@pytest.fixture
def pair(caller):
    """A bare caller, a wrapped one, and the stats that the wrapped one's hook is given."""

    def make(api, is_async, settings=None):
        seen = []
        return (
            caller(api, is_async, settings, wrapped=False),
            caller(api, is_async, settings, on_call=seen.append),
            seen,
        )

    return make


@contextmanager
def no_collector():
    gc.disable()
    gc.freeze()  # which makes a collection by hand quick
    try:
        yield
    finally:
        gc.unfreeze()
        gc.enable()


async def outcome(client, stream):
    """All that a caller can tell of how a call went, but for ids and counters."""
    seen = []
    try:
        seen.append(type(result := await client.open(client.question(), stream)).__name__)
        events = client.api.events(result) if stream else ()
        if hasattr(events, "__aiter__"):
            async for event in events:
                seen.append(type(event))
        else:
            seen.extend(map(type, events))
    except Exception as error:
        seen += [
            type(error).__name__,
            type(error.__cause__),
            type(error.__context__),
            getattr(error, "status_code", None),
        ]
    return seen


def is_counted(seen):
    if not seen:
        gc.collect()
    return seen and is_idle()


async def first_event(client):
    events = client.api.events(await client.open(client.question(), stream=True))
    iterator = aiter(events) if client.loop else iter(events)
    await done(anext(iterator) if client.loop else next(iterator))
    return events, iterator


async def close(stream):
    await done((getattr(stream, "aclose", None) or stream.close)())


# The provider's faults


@each_api
@sides
def test_the_providers_faults_reach_the_caller_as_they_would_have(fake, pair, no_backoff, api, is_async):
    *clients, seen = pair(api, is_async, retrying(api))
    faults = {
        "429, then an answer": lambda: fake.fail(429, times=2),
        "503 throughout": lambda: fake.fail(503, times=3),
        "cut before any event": lambda: fake.cut(0),
        "cut after one": lambda: fake.cut(1),
        "cut after two": lambda: fake.cut(2),
        "no usage": lambda: fake.garble(None),
        "usage of another type": lambda: fake.garble("many"),
        "counters of another type": lambda: fake.garble(dict.fromkeys(("input_tokens", "promptTokenCount"), "x")),
    }
    fake.reply("Four words in all.", times=None)
    for (name, fault), stream in itertools.product(faults.items(), (False, True)):
        outcomes = []
        for client in clients:
            fake.requests.clear()
            seen.clear()
            fault()
            outcomes.append((client.run(outcome(client, stream)), [request.status for request in fake.requests]))
        until(lambda: is_counted(seen))  # an error may hold the stream in a cycle
        assert outcomes[0] == outcomes[1], (name, stream)
        assert [stats.calls for stats in seen] == [1], (name, stream)
        if name.startswith(("429", "503")):
            assert (seen[0].failed, seen[0].partial) == (name == "503 throughout", False)
        if "cut" in name and stream:
            assert all(stats.partial for stats in seen)


@each_api
@sides
@kinds
def test_a_timeout_is_the_sdks_own(fake, pair, api, is_async, stream):
    settings = {CONVERSE: {"config": Config(read_timeout=0.03)}, GEMINI: {"http_options": {"timeout": 30}}}
    bare, wrapped, seen = pair(api, is_async, settings.get(api, {"timeout": 0.03}))
    fake.hang(300, times=None)
    expected, got = (client.run(outcome(client, stream)) for client in (bare, wrapped))
    assert got[-4] == expected[-4]
    assert "Timeout" in got[-4]
    assert [(stats.calls, stats.failed, stats.partial, stats.input_tokens) for stats in seen] == [(1, 1, True, None)]


def test_a_failed_call_is_counted_and_leaves_a_step_its_cost(fake, caller):
    client = caller(MESSAGES)
    fake.fail(429)
    with cachewrap.step() as step:
        assert client.burst([0])[0].exception(PATIENCE).status_code == 429
        answered = client.ask()
    total = step.cache_stats
    assert (total.calls, total.failed, total.partial, total.cost) == (2, 1, False, answered.cost)
    assert str(total).startswith("2 calls, 1 failed, read 0 of ")


def test_a_failed_prewarm_is_no_failed_call(fake, caller):
    client = caller(MESSAGES, on_call=(seen := []).append)
    fake.fail(429)
    with cachewrap.step() as step, pytest.raises(Exception, match="Scripted"):
        cachewrap.prewarm(client.client, **MESSAGES.request(SYSTEM, ()))
    assert (seen, step.cache_stats.failed, step.cache_stats.partial) == ([], 0, False)


@sides
def test_an_error_met_while_reading_ahead_waits_for_the_caller(fake, pair, is_async):
    bare, wrapped, seen = pair(RESPONSES, is_async)
    fake.cut(2, times=2)
    expected = bare.run(outcome(bare, stream=True))
    stream = wrapped.run(wrapped.open(wrapped.question(), stream=True))
    results(wrapped.burst([1]))

    async def read():
        events = []
        with pytest.raises(Exception) as caught:
            while True:
                events.append(type(await done(anext(stream) if is_async else next(stream))))
        return [*events, caught.typename]

    assert wrapped.run(read()) == expected[1:-3]
    until(lambda: sorted(stats.partial for stats in seen) == [False, True])


# The caller's ways out


@each_api
@sides
@pytest.mark.parametrize("way", ["closed", "dropped", "dropped in a cycle", "never read"])
def test_a_stream_that_is_left_is_counted_once_and_frees_its_connection(fake, caller, api, is_async, way):
    client = caller(api, is_async, on_call=(seen := []).append)
    fake.generation_time = 300
    bare_sdk_leaks = way == "never read" or (api is CONVERSE and is_async and way != "closed")

    async def leave():
        if way == "never read":
            await client.open(client.question(), stream=True)
            return
        held = list(await first_event(client))
        if way == "closed":
            await close(held[0])
        elif way == "dropped in a cycle":
            held.append(held)

    def is_settled():
        gc.collect()
        return is_idle() and len(seen) == len(fake.requests) and fake.connections <= bare_sdk_leaks

    fake.reply("Four words in all.")
    with no_collector():
        client.run(leave())
        until(is_settled)
    assert all(stats.partial for stats in seen)


@on(MESSAGES, CHAT, RESPONSES, GEMINI)
@sides
def test_a_stream_that_is_read_after_it_was_closed_does_as_a_bare_one(fake, pair, api, is_async):
    *clients, _ = pair(api, is_async)
    fake.generation_time = 300
    fake.reply("Four words in all.", times=None)

    async def read_on(client):
        events, iterator = await first_event(client)
        await close(events)
        try:
            await drained(iterator)
        except Exception as error:
            return type(error)

    bare, wrapped = (client.run(read_on(client)) for client in clients)
    assert wrapped == bare


@sides
def test_a_stream_closed_while_it_is_read_ahead_is_counted_at_once(fake, caller, is_async):
    client = caller(MESSAGES, is_async, on_call=(seen := []).append)
    with paused(fake.first_tokens):
        stream = client.run(client.open(client.question(), stream=True))
        [follower] = client.burst([1], stream=True)
        until(lambda: stream._iterator._reading_ahead)
        client.run(close(stream))
        assert [stats.partial for stats in seen] == [True]
        assert stream.response.is_closed == is_async  # a socket is never closed under a thread that is reading it
        fake.arrived(2)
    results([follower])
    until(lambda: stream.response.is_closed and is_idle())
    assert len(seen) == 2


@on(MESSAGES, CHAT, GEMINI)
@pytest.mark.parametrize("way", ["close", "with"])
@pytest.mark.parametrize("is_in_flight", [False, True], ids=["before", "during"])
def test_pings_end_quietly_when_their_client_closes(fake, caller, wait, monkeypatch, api, way, is_in_flight):
    monkeypatch.setattr(own_requests, "LOOK_EVERY", 0.001)
    client = caller(api, keep_alive=True, ttl="5m")
    with cachewrap.step() as step:
        client.ask()
        lifetime = step.keepers[0].lifetime
        with paused(fake.headers):
            if is_in_flight:
                wait(lifetime * 0.95)
                fake.arrived(2)
            if way == "with" and api.kind != "gemini":
                client.client._client.__exit__(None, None, None)  # as when the caller's own httpx client ends
            else:
                client.client.close()
        for _ in range(2):
            wait(lifetime * 0.92)
            stays(lambda: len(fake.requests) == 1 + is_in_flight)
        until(is_idle)
    assert fake.connections == 0


def test_a_client_closed_while_its_stream_is_read_ahead_keeps_that_socket_until_the_first_event(fake, caller):
    client = caller(MESSAGES)
    with paused(fake.first_tokens):
        stream = client.run(client.open(client.question(), stream=True))
        [follower] = caller(MESSAGES).burst([1], stream=True)
        socket = stream.response.extensions["network_stream"].get_extra_info("socket")
        until(lambda: socket._io_refs)
        client.client.close()
        assert client.client.is_closed()
        assert socket.fileno() >= 0
    assert results([follower])[0].read_tokens == 5000
    until(lambda: socket.fileno() < 0)
    stream.close()


def test_a_stream_may_be_closed_while_the_store_is_locked(fake, caller):
    """As it is when the collector interrupts another call's planning."""
    client = caller(MESSAGES)
    stream = client.run(client.open(client.question(), stream=True))

    async def interrupt():
        with PROCESS_STORE.memory.lock:
            stream.close()

    results([client.start(interrupt())])


def test_a_stream_still_open_at_exit_is_counted(fake):
    script = f"""if True:
        import openai, cachewrap
        client = openai.OpenAI(api_key="key", base_url="{fake.url}/v1")
        cachewrap.wrap(client, on_call=lambda stats: print(stats.partial, flush=True))
        kept, _ = (client.responses.create(model="gpt-5", input="Hello.", stream=True) for _ in range(2))
        del _
    """
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=6 * PATIENCE, check=False)
    assert (ended.stdout.split(), ended.stderr) == ([b"True", b"True"], b"")


class Cancelling(Coroutine):
    """Runs a coroutine, and cancels its task when it suspends for the nth time."""

    def __init__(self, work, n):
        self.work, self.left = work, n

    def send(self, value):
        awaited, self.left = self.work.send(value), self.left - 1
        if not self.left:
            asyncio.current_task().cancel()
        return awaited

    def throw(self, *error):
        return self.work.throw(*error)

    def __await__(self):
        raise NotImplementedError


@each_api
@kinds
def test_cancellation_at_every_await_passes_and_costs_a_follower_nothing(fake, caller, api, stream):
    client = caller(api, is_async=True, on_call=(seen := []).append)

    async def is_cancelled(n):
        system = prose(5000, n)
        with cachewrap.step("leader"):
            leader = asyncio.create_task(Cancelling(client.call(client.question(0, system), stream), n))
        follower = asyncio.create_task(client.call(client.question(1, system), stream))
        await asyncio.wait([leader, follower])
        assert not follower.result().partial
        return leader.cancelled() or not leader.result()

    for n in itertools.count(1):
        seen.clear()
        cancelled = client.run(is_cancelled(n))
        until(is_idle)
        assert [stats.step for stats in seen].count("leader") in ((0, 1) if n == 1 else (1,))  # before our hook
        if not cancelled:
            break
    assert n > 2


def test_a_call_that_is_collected_half_way_runs_no_hook_and_holds_nobody(fake, caller):
    client = caller(MESSAGES, is_async=True, on_call=(seen := []).append)
    client.ask(system="The SDK's own first-call work is done.")
    seen.clear()

    async def abandon():
        work = client.open(client.question())
        work.send(None)
        assert PROCESS_STORE.claims.by_key
        work.close()

    client.run(abandon())
    assert (seen, PROCESS_STORE.claims.by_key) == ([], {})


def test_a_follower_that_is_cancelled_disturbs_nobody(fake, caller):
    with paused(fake.first_tokens):
        calls = caller(MESSAGES, is_async=True).burst(range(4), stream=True)
        waiting(3)
        calls.pop(1).cancel()
        waiting(2)
    assert [stats.read_tokens for stats in results(calls)] == [0, 5000, 5000]


@pytest.mark.parametrize(
    ("api", "status", "message"),
    [(MESSAGES, 429, "Slow down"), (MESSAGES, 400, "Refused"), (BINDING, 400, "Invalid signature in thinking block")],
    ids=["passed on", "resent", "bound reasoning"],
)
@kinds
def test_an_error_is_not_chained_to_ours_and_keeps_no_frame_alive(fake, caller, api, status, message, stream):
    client, held = caller(api), threading.Event()
    alive = weakref.ref(held)
    fake.fail(status, message, times=None)

    def fails(held):
        try:
            api.open(client.client, client.question(system=f"Time: 09:00\n\n{SYSTEM}", tools=["b", "a"]), stream)
        except Exception as error:
            return type(error.__context__).__name__, error.status_code

    with no_collector():
        assert fails(held) in (("HTTPStatusError", status), ("NoneType", status))
        del held
        assert alive() is None


# The machine's faults


@pytest.mark.parametrize("seconds", [-86_400, 86_400])
def test_a_clock_that_jumps_in_mid_burst_changes_no_wait(fake, caller, monkeypatch, seconds):
    client, real = caller(MESSAGES), time.time
    with paused(fake.first_tokens):
        calls = client.burst(range(2), stream=True)
        waiting(1)
        monkeypatch.setattr(time, "time", lambda: real() + seconds)
        calls += client.burst([2], stream=True)
        waiting(2)
    assert all(0 <= stats.held < PATIENCE for stats in results(calls))
    assert (len(fake.writers), client.ask(3).read_tokens) == (1, 5000)


def test_clients_made_per_request_are_held_together(fake, caller):
    with paused(fake.first_tokens):
        calls = [caller(MESSAGES).burst([number], stream=True)[0] for number in range(3)]
        waiting(2)
    results(calls)
    assert len(fake.writers) == 1


@kinds
def test_a_failing_hook_costs_one_warning_and_spares_the_others(fake, caller, stream):
    client = caller(MESSAGES, on_call=[lambda _: 1 / 0, (seen := []).append])
    with warns_once("hook failed"):
        assert [client.ask(number, stream) for number in range(2)] == seen


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@kinds
def test_a_full_disk_costs_one_warning(fake, caller, stream):
    client = caller(MESSAGES, log="/dev/full")
    with warns_once("No space left"):
        assert [client.ask(number, stream).read_tokens for number in range(2)] == [0, 5000]


def test_with_no_thread_to_be_had_streams_are_still_read(fake, caller, monkeypatch):
    class NoThread(threading.Thread):
        def start(self):
            raise RuntimeError("can't start new thread")

    monkeypatch.setattr(drivers, "Thread", NoThread)
    client = caller(MESSAGES, keep_alive=True)
    with cachewrap.step():
        stream = client.run(client.open(client.question(), stream=True))
    [follower] = client.burst([1])
    waiting(1)
    results([client.start(drained(stream)), follower])


# Our own faults


def break_all(monkeypatch, package):
    """Makes every function and method of a module, or of a folder's modules, raise."""

    def broken(*_, **__):
        return 1 / 0

    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(f"cachewrap.{package}."):
            own = [value for value in vars(module).values() if getattr(value, "__module__", None) == name]
            for function in (
                *own,
                *(method for kind in own if isinstance(kind, type) for method in vars(kind).values()),
            ):
                if inspect.isfunction(function) and function.__module__ == name and not function.__closure__:
                    monkeypatch.setattr(function, "__code__", broken.__code__)


@pytest.mark.parametrize(
    "package",
    [
        *(f"_core.{name}" for name in ("draft", "prompt", "layout", "traffic", "planner", "misses", "feedback")),
        *(f"_call.{name}" for name in ("hold", "own_requests")),
        "_stats.prices",
        "_store.claims",
        "_sdks.responses",
    ],
)
@pytest.mark.parametrize(("is_async", "stream"), [(False, True), (True, False)], ids=["streamed", "plain asyncio"])
def test_a_fault_in_any_part_costs_one_warning_and_no_call(fake, caller, monkeypatch, package, is_async, stream):
    client = caller(MESSAGES, is_async, keep_alive=True, on_call=(seen := []).append)
    client.ask(system="What is priced once has been.")
    fake.requests.clear(), seen.clear()
    break_all(monkeypatch, package)
    with warns_once("ZeroDivisionError"):
        with cachewrap.step():
            calls = results(client.burst(range(2), stream))
        until(is_idle)
    assert [stats.calls for stats in (*calls, *seen)] == [1] * 4
    assert [(request.status, request.generated) for request in fake.requests] == [(200, True)] * 2


@sides
def test_a_fault_in_watching_a_stream_loses_no_event(fake, pair, monkeypatch, is_async):
    bare, wrapped, seen = pair(MESSAGES, is_async)
    monkeypatch.setattr("cachewrap._stats.collector.Record.see", lambda *_: 1 / 0)
    with warns_once("stream's usage"):
        assert wrapped.run(outcome(wrapped, stream=True)) == bare.run(outcome(bare, stream=True))
    assert len(seen) == 1


def test_a_fault_in_resending_changes_nothing_else(fake, caller, monkeypatch):
    client = caller(MESSAGES)
    monkeypatch.setattr("cachewrap._call.call._may_be_our_doing", lambda *_: 1 / 0)
    fake.fail(400, "No cache_control here")
    with warns_once("ZeroDivisionError"):
        error = client.burst([0])[0].exception(PATIENCE)
    assert error.status_code == fake.requests[-1].status == 400


@each_api
@pytest.mark.parametrize(
    ("limit", "value", "system", "turns"),
    [
        ("MOST_MESSAGES", 4, SYSTEM, ["Go on."] * 5),
        ("MOST_BYTES", 9000, SYSTEM, ["Hi."]),
        ("MOST_BYTES", 9000, None, [SYSTEM]),
    ],
    ids=["messages", "system bytes", "message bytes"],
)
def test_a_request_past_the_stated_size_is_passed_on_unplanned(
    fake, pair, monkeypatch, api, limit, value, system, turns
):
    *clients, seen = pair(api, False)
    monkeypatch.setattr(pipeline, limit, value)
    for client in clients:
        api.open(client.client, api.request(system, turns))
    assert fake.requests[0].body == fake.requests[1].body
    assert [(stats.input_tokens, stats.changes) for stats in seen] == [(fake.requests[1].input_tokens, ())]


def test_warnings_go_on_after_any_number_of_them(fake):
    with pytest.warns(cachewrap.CacheWarning) as caught:
        for topic in range(2 * guard.MOST_REMEMBERED):
            guard.warn_once(topic, "Something.")
        MESSAGES.ask(MESSAGES.client(fake, on_call=lambda _: 1 / 0))
    assert "hook failed" in str(caught[-1].message)


def test_the_price_list_is_loaded_before_any_call():
    script = "import sys, openai, cachewrap; cachewrap.wrap(openai.OpenAI(api_key='key')); sys.modules['genai_prices']"
    subprocess.run([sys.executable, "-c", script], timeout=6 * PATIENCE, check=True)


def test_a_hold_lets_other_greenlets_run_when_gevent_patches_after_the_import(fake):
    script = f"""if True:
        import cachewrap
        cachewrap.wrap
        from gevent import monkey, pool
        monkey.patch_all()
        import anthropic
        client = anthropic.Anthropic(api_key="key", base_url="{fake.url}")
        cachewrap.wrap(client, provider="anthropic", hold=600)
        request = dict(model="claude-opus-5", max_tokens=99, system="A rule. " * 900)
        def ask(n):
            turns = [dict(role="user", content=str(n))]
            list(client.messages.create(**request, messages=turns, stream=True))
        pool.Pool().map(ask, range(4))
    """
    fake.first_token_delay = 0.2
    subprocess.run([sys.executable, "-c", script], timeout=6 * PATIENCE, check=True)
    assert (len(fake.requests), len(fake.writers)) == (4, 1)


@pytest.mark.parametrize("used", [False, True])
def test_unwrap_leaves_nothing_on_a_gemini_client(fake, used):
    client = fake.client("gemini")
    parts = (client, client.aio, client.models, client.aio.models, client._api_client)
    before = [dict(vars(part)) for part in parts]
    cachewrap.wrap(client)
    if used:
        client.interactions.create(model=GEMINI.model, input="Hello.")
    cachewrap.unwrap(client)
    assert [vars(part) for part in parts] == before
