"""Runs a shared store's blocking work on threads of our own, so that no caller waits for it past a limit.

Socket timeouts would not do: they bound neither a name lookup nor a handshake of several round trips. Nor would an
event loop's default executor, which the application may have filled.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Generic, TypeVar

from ._drivers import Driver, Signal
from ._guard import warn_once

R = TypeVar("R")
TIMEOUT = 0.5
RETRY_AFTER = 2.0
THREADS = 8


class Errands:
    """After a failure nobody waits. One errand goes out now and then, and the first to succeed ends that."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(THREADS, "cachewrap-store")
        self._retry_at: float | None = None
        self.answered = 0.0

    def start(self, job: Callable[[], R]) -> "Errand[R]":
        now, retry_at, future = time.monotonic(), self._retry_at, None
        if retry_at is None or now >= retry_at:
            if retry_at is not None:
                self._retry_at = now + RETRY_AFTER
            with suppress(RuntimeError):  # the interpreter is exiting, or no thread is to be had
                future = self._pool.submit(self._attempt, job)
        return Errand(self, future if retry_at is None else None)

    def _attempt(self, job: Callable[[], R]) -> R | None:
        try:
            result = job()
        except Exception as error:
            self.fail(type(error).__name__)  # its message may hold the address
            return None
        self.answered, self._retry_at = time.monotonic(), None
        return result

    def fail(self, cause: str) -> None:
        self._retry_at = time.monotonic() + RETRY_AFTER
        warn_once(self, f"the Redis store failed ({cause}). Calls go on with local state until it is back.")


class Errand(Generic[R]):
    """Runs whether or not anyone asks for its result."""

    def __init__(self, errands: Errands, future: Future[R | None] | None) -> None:
        self._errands, self._future = errands, future

    async def result(self, driver: Driver) -> R | None:
        """None if it failed or is late."""
        if not (future := self._future) or not driver.can_wait:
            return None
        asked, done = time.monotonic(), Signal()
        future.add_done_callback(lambda _: done.fire())
        await driver.wait(TIMEOUT, done)
        if future.done():
            return future.result()
        future.cancel()
        if self._errands.answered < asked:  # otherwise the server is well, and a burst has filled the queue
            self._errands.fail("no answer in time")
        return None
