"""The course of a call is written once, as coroutines. These two drivers are all that differs between sync and async.

The sync driver's methods block instead of suspending, so a coroutine that awaits only them ends in one step.
"""

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import copy_context
from threading import Thread
from typing import Any, TypeVar

R = TypeVar("R")
Work = Coroutine[Any, Any, R]
Signal = Future[None]


def fire(signal: "Signal | None") -> None:
    if signal:
        with suppress(InvalidStateError):
            signal.set_result(None)


class Driver:
    """For sync clients."""

    can_wait = True

    def run(self, work: Work[Any]) -> Any:
        """What the SDK's method should return for this work: its result, or something to await."""
        try:
            work.send(None)
        except StopIteration as end:
            return end.value
        raise AssertionError("sync work suspended")

    async def result(self, value: Any) -> Any:
        """The result of one of the SDK's own methods."""
        return value

    async def wait(self, signal: Signal, seconds: float | None) -> None:
        concurrent.futures.wait([signal], seconds)

    async def offload(self, blocking: Callable[..., R], *args: Any) -> R:
        return blocking(*args)

    def spawn(self, work: Work[Any]) -> None:
        """Starts work that nobody awaits and that never keeps the process from exiting."""
        try:
            Thread(target=copy_context().run, args=(self.run, work), name="cachewrap", daemon=True).start()
        except RuntimeError:
            work.close()
            raise


class AsyncDriver(Driver):
    def __init__(self) -> None:
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:  # another event loop, such as trio's: everything works but waiting
            self.can_wait = False

    def run(self, work: Work[Any]) -> Any:
        return work

    async def result(self, value: Any) -> Any:
        return await value

    async def wait(self, signal: Signal, seconds: float | None) -> None:
        woken = self._loop.create_future()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(woken.set_result, None)

        signal.add_done_callback(wake)
        await asyncio.wait([woken], timeout=seconds)

    async def offload(self, blocking: Callable[..., R], *args: Any) -> R:
        return await self._loop.run_in_executor(None, blocking, *args) if self.can_wait else blocking(*args)

    def spawn(self, work: Work[Any]) -> None:
        def start() -> None:
            _tasks.add(task := self._loop.create_task(work, name="cachewrap"))
            task.add_done_callback(_tasks.discard)

        if self.can_wait and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(start)
        else:
            work.close()


SYNC = Driver()
_tasks: set[asyncio.Task[Any]] = set()  # a loop refers to its tasks only weakly
