"""Runs a shared store's blocking work on threads of our own, so that no caller waits for it past a limit.

Socket timeouts would not do: they bound neither a name lookup nor a handshake of several round trips. Nor would an
event loop's default executor, which the application may have filled.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property

from cachewrap._base.drivers import Driver, Signal
from cachewrap._base.guard import warn_once

TIMEOUT = 0.5
RETRY_AFTER = 2.0
THREADS = 8
SLOW_SECONDS, MOST_SLOW = 0.1, 3
"""This many round trips in a row, each of over that many seconds, count as a failure."""


class StoreError(Exception):
    """Its message can be shown. That of any other error may hold an address or a password."""


class Jobs:
    """After a failure nobody waits. One job goes out now and then, and the first to succeed ends that."""

    def __init__(self, name: str, max_bytes: int) -> None:
        self._name = name
        self._retry_at: float | None = None
        self._max_bytes, self._queued = max_bytes, dict[object, int]()
        self._slow, self._slow_at = 0, 0.0
        self.answered = 0.0

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        """Made on first use, since gevent may patch queues and threads only after a fork."""
        return ThreadPoolExecutor(THREADS, "cachewrap-store")

    def start[R](self, job: Callable[[], R], weight: int = 0, otherwise: R | None = None) -> Job[R]:
        """`weight` is the bytes that the job keeps alive. It is dropped if the queue has no room for them.

        `otherwise` is its result if it fails or is late.
        """
        now, retry_at = time.monotonic(), self._retry_at
        future: Future[R | None] | None = None
        if (retry_at is None or now >= retry_at) and sum(self._queued.copy().values()) < self._max_bytes:
            if retry_at is not None:
                self._retry_at = now + RETRY_AFTER
            self._queued[job] = weight + 1000
            try:
                future = self._pool.submit(self._attempt, job, otherwise)
                future.add_done_callback(lambda _: self._queued.pop(job, None))
            except RuntimeError:  # the interpreter is exiting, or no thread is to be had
                del self._queued[job]
        return Job(self, future if retry_at is None else None, otherwise)

    def _attempt[R](self, job: Callable[[], R], otherwise: R | None) -> R | None:
        began = time.monotonic()
        try:
            result = job()
        except Exception as error:
            self.fail(str(error) if isinstance(error, StoreError) else type(error).__name__)
            return otherwise
        self.answered = time.monotonic()
        if self.answered - began <= SLOW_SECONDS:
            self._slow, self._retry_at = 0, None
        elif began >= self._slow_at:  # those that overlap may have met the same pause
            self._slow, self._slow_at = self._slow + 1, self.answered
            if self._slow >= MOST_SLOW:
                self.fail("slow answers")
        return result

    def fail(self, cause: str) -> None:
        self._retry_at = time.monotonic() + RETRY_AFTER
        warn_once(self, f"{self._name} failed ({cause}). Calls go on with local state until it is back.")


class Job[R]:
    """Runs whether or not anyone asks for its result. With no arguments, it is one that had nothing to do."""

    def __init__(
        self, jobs: Jobs | None = None, future: Future[R | None] | None = None, otherwise: R | None = None
    ) -> None:
        self._jobs, self._future, self._otherwise = jobs, future, otherwise

    async def result(self, driver: Driver) -> R | None:
        if not (future := self._future) or not driver.can_wait:
            return self._otherwise
        asked, done = time.monotonic(), Signal()
        future.add_done_callback(lambda _: done.fire())
        await driver.wait(TIMEOUT, done)
        if future.done():
            return future.result()
        future.cancel()
        if self._jobs and self._jobs.answered < asked:  # otherwise the server is well, and a burst has filled the queue
            self._jobs.fail("no answer in time")
        return self._otherwise
