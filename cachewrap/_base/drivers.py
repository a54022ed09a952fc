"""The course of a call is written once, as coroutines. These two drivers are all that differs between sync and async.

The sync driver's methods block instead of suspending, so a coroutine that awaits only them ends in one step.
"""

import asyncio
import queue
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from threading import Thread
from typing import Any

type Work[R] = Coroutine[Any, Any, R]


class Signal:
    """Happens once, for any number of threads and event loops. It takes no lock, so a finalizer may fire it."""

    def __init__(self) -> None:
        self.fired = False
        self._listeners: set[Callable[[], object]] = set()

    def fire(self) -> None:
        self.fired = True
        for wake in self._listeners.copy():
            with suppress(RuntimeError):  # its loop has closed
                wake()

    @contextmanager
    def waking(self, wake: Callable[[], object]) -> Iterator[None]:
        self._listeners.add(wake)
        try:
            if self.fired:
                wake()
            yield
        finally:
            self._listeners.discard(wake)


class Driver:
    """This drives the calls of sync clients."""

    can_wait = True

    def run(self, work: Work[Any]) -> Any:
        """Returns what the SDK's method should for this work: its result, or something to await."""
        try:
            work.send(None)
        except StopIteration as end:
            return end.value
        raise AssertionError("sync work suspended")

    async def result(self, value: Any) -> Any:
        """Returns the result of one of the SDK's own methods."""
        return value

    def tap(self, items: Any, see: Callable[[Any], object]) -> Any:
        """Passes on the items of one of the SDK's iterators, and shows each to `see` first."""
        for item in items:
            see(item)
            yield item

    async def let_others_run(self) -> None:
        """Threads do so anyway."""

    async def wait(self, seconds: float | None, signal: Signal | None = None) -> None:
        """Returns after that long, or as soon as the signal has fired."""
        woken: queue.SimpleQueue[None] = queue.SimpleQueue()  # looked up now, since gevent may have replaced it
        with (signal or Signal()).waking(lambda: woken.put(None)), suppress(queue.Empty):
            woken.get(timeout=seconds)

    def spawn(self, work: Work[Any]) -> None:
        """Starts work that nobody awaits and that never keeps the process from exiting. It may never get to run."""
        try:
            Thread(target=self.run, args=[work], context=copy_context(), name="cachewrap", daemon=True).start()
        except RuntimeError:  # no thread is to be had
            work.close()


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

    async def tap(self, items: Any, see: Callable[[Any], object]) -> Any:
        async for item in items:
            see(item)
            yield item

    async def let_others_run(self) -> None:
        await asyncio.sleep(0)

    async def wait(self, seconds: float | None, signal: Signal | None = None) -> None:
        if not self.can_wait:
            return
        loop = asyncio.get_running_loop()
        woken = asyncio.Event()
        timer = None if seconds is None else loop.call_later(seconds, woken.set)
        try:
            with (signal or Signal()).waking(lambda: loop.call_soon_threadsafe(woken.set)):
                await woken.wait()
        finally:
            if timer:
                timer.cancel()

    def spawn(self, work: Work[Any]) -> None:
        def start() -> None:
            _tasks.add(task := self._loop.create_task(work, name="cachewrap"))
            task.add_done_callback(_tasks.discard)

        if self.can_wait:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(start)
                return
        work.close()


SYNC = Driver()
_tasks: set[asyncio.Task[Any]] = set()  # a loop refers to its tasks only weakly


def drive(is_async: bool, work: Callable[..., Work[Any]], /, *args: Any, **kwargs: Any) -> Any:
    """Returns the result of `work(driver, *args, **kwargs)` or, for an async client, something to await for it."""

    async def in_loop() -> Any:
        return await work(AsyncDriver(), *args, **kwargs)  # a driver belongs to the loop that awaits it

    return in_loop() if is_async else SYNC.run(work(SYNC, *args, **kwargs))
