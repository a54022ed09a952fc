"""Makes calls side by side, in threads or on an event loop, against a provider that answers when told to."""

import asyncio
import socket
import threading
import time
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from contextvars import copy_context

import pytest
from botocore.config import Config

import cachewrap
from cachewrap._base import drivers
from cachewrap._call import hold
from cachewrap._store.store import PROCESS_STORE
from cachewrap.testing import FakeProvider
from helpers.sdks import SYSTEM, done, drained

PATIENCE = 20
"""Seconds after which a test gives up. No passing test waits for it."""
sides = pytest.mark.parametrize("is_async", [False, True], ids=["threads", "asyncio"])
kinds = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def stays(condition):
    """For what must not happen. Under load this may miss a fault, but it never invents one."""
    time.sleep(0.05)
    assert condition()


@contextmanager
def warns_once(match=None):
    with pytest.warns(cachewrap.CacheWarning, match=match) as caught:
        yield
    assert [warning.category for warning in caught].count(cachewrap.CacheWarning) == 1


def results(futures, patience=PATIENCE):
    return [future.result(patience) for future in futures]


class Provider(FakeProvider):
    """Each of its events, while it is `paused`, stops every request at that point."""

    def __init__(self):
        super().__init__()
        self.headers, self.first_tokens, self.whole_answers = events = [threading.Event() for _ in range(3)]
        for event in events:
            event.set()

    def _send(self, *args):
        self.headers.wait(PATIENCE)
        super()._send(*args)

    def _stream(self, *args):
        self.headers.wait(PATIENCE)
        super()._stream(*args)

    def _prefill(self, call):
        if call.prefills:
            self.first_tokens.wait(PATIENCE)
        left = super()._prefill(call)
        if call.generates and not call.request.stream:
            self.whole_answers.wait(PATIENCE)
        return left

    def arrived(self, count):
        """Waits until this many requests have looked at the cache."""
        until(lambda: sum(bool(request.status) for request in self.requests) >= count)

    def disconnect(self):
        for sock in list(self._running._threads):
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    @property
    def writers(self):
        """The requests that paid for most of their prompt."""
        return [request for request in self.requests if request.read_tokens * 2 < request.input_tokens]

    @property
    def connections(self):
        """How many the clients have left open."""
        return sum(map(_is_open, list(self._running._threads)))


def _is_open(sock):
    with suppress(OSError):
        try:
            return bool(sock.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        except BlockingIOError:
            return True
    return False


@contextmanager
def paused(event):
    event.clear()
    try:
        yield
    finally:
        event.set()


class Caller:
    """A client and the threads or the loop that it is used from. Work for either is written as a coroutine."""

    def __init__(self, fake, api, is_async=False, settings=None, wrapped=True, **options):
        self.api, self.loop, self._stack = api, None, AsyncExitStack()
        if is_async:
            self.loop = asyncio.new_event_loop()
            self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
            self._thread.start()
        self.client = self.run(self._open(fake, settings or {}))
        if wrapped:
            cachewrap.wrap(self.client, **{"provider": api.provider, "hold": 4 * PATIENCE} | options)

    async def _open(self, fake, settings):
        kind = self.api.kind
        self._made = client = fake.client(f"async-{kind}" if self.loop and kind != "gemini" else kind, **settings)
        if self.loop:
            return await self._stack.enter_async_context(client.aio if kind == "gemini" else client)
        self._stack.callback(client.close)
        return client

    def start(self, work):
        if self.loop:
            return asyncio.run_coroutine_threadsafe(work, self.loop)
        future = Future()

        def run():
            try:
                future.set_result(drivers.SYNC.run(work))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
        return future

    def run(self, work):
        return self.start(work).result(PATIENCE) if self.loop else drivers.SYNC.run(work)

    async def open(self, request, stream=False):
        return await done(self.api.open(self.client, request, stream))

    async def call(self, request, stream=False):
        result = await self.open(request, stream)
        if stream:
            await drained(self.api.events(result))
        return cachewrap.stats(result)

    def question(self, number=0, system=SYSTEM, **extra):
        return self.api.request(system, [f"Question {number}?"], **extra)

    def ask(self, number=0, stream=False, **extra):
        return self.run(self.call(self.question(number, **extra), stream))

    def burst(self, numbers, stream=False, **extra):
        calls = [self.call(self.question(number, **extra), stream) for number in numbers]
        return [self.start(call) for call in calls]

    def close(self):
        self.run(self._stack.aclose())
        if self.loop:
            self.run(self.loop.shutdown_asyncgens())
            self.loop.call_soon_threadsafe(self.loop.stop)
            self._thread.join()
            self.loop.close()


def retrying(api):
    """The settings with which an SDK tries three times."""
    if api.kind == "gemini":
        return {"http_options": {"retry_options": {"attempts": 3, "initial_delay": 0.001, "jitter": 0.001}}}
    return {"config": Config(retries={"total_max_attempts": 3})} if api.kind == "bedrock" else {"max_retries": 2}


def waiting(count, store=PROCESS_STORE):
    """Waits until this many calls are being held."""

    def held():
        with store.memory.lock:
            return {claimant for claim in store.claims.by_key.values() for claimant in claim.waiters}

    until(lambda: len(held()) == count)


def lapse(store=PROCESS_STORE):
    """The time given to the leaders that have been sent runs out."""
    with store.memory.lock:
        for claim in store.claims.by_key.values():
            if claim.owner and claim.owner.due < float("inf"):
                store.claims.depart(claim.owner, 0)


def is_idle(store=PROCESS_STORE):
    threads = [thread for thread in threading.enumerate() if thread.name == "cachewrap"]
    return not (threads or drivers._tasks or store.claims.by_key)


@pytest.fixture
def fake():
    with Provider() as provider:
        yield provider


@pytest.fixture
def caller(fake, monkeypatch):
    """Makes callers whose holds never run out by themselves, and checks that they leave nothing behind."""
    monkeypatch.setattr(hold, "FIRST_TOKEN_SECONDS", 2 * PATIENCE)
    monkeypatch.setattr(PROCESS_STORE, "claims", type(PROCESS_STORE.claims)(PROCESS_STORE.memory.lock))
    with ExitStack() as stack:

        def make(*args, **kwargs):
            stack.callback((made := Caller(fake, *args, **kwargs)).close)
            return made

        yield make
        until(is_idle)
