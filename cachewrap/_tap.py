"""Watches a stream from underneath the SDK's own stream object, so that every way of reading it is seen.

A tap reads only when its caller does, with one exception: if another call is waiting for this one's first output and
the caller is not reading, the tap reads ahead to that output in the background and hands the events over later.
"""

from collections import deque
from collections.abc import Callable
from threading import Lock
from typing import Any
from weakref import WeakMethod, ref

from ._call import Call
from ._drivers import SYNC, Signal, fire
from ._guard import Guard

_GUARD = Guard("reading a stream's usage failed, so its stats are incomplete")
_HIDDEN, _END = object(), object()


class Tap:
    def __init__(
        self, call: Call, events: Any, attach: Callable[[Any, bool], object], decode: Callable[[Any], Any] | None = None
    ) -> None:
        """`attach` is given each event and whether it had counters; `decode` makes one readable, or gives None."""
        self.call, self.events, self._attach, self._decode = call, events, attach, decode
        self.reading = False
        self._direct = False
        """Output has begun and nothing is held back, so events pass straight through."""
        self._ahead: deque[Any] = deque()
        self._peeking: Signal | None = None
        self._wanted = False
        self._lock = Lock()
        call.watch(self)
        if call.hold and not call.started:
            peek = WeakMethod(self._peek_soon)
            call.hold.when_wanted(lambda: (method := peek()) and method())

    def __getattr__(self, name: str) -> Any:
        return getattr(self.events, name)

    def __iter__(self) -> "Tap":
        return self

    def __next__(self) -> Any:
        if not self._direct:
            event = SYNC.run(self._take())
        else:
            self.reading = True
            try:
                event = self._see(next(self.events, _END))
            except BaseException as error:
                SYNC.run(self._end(complete=False, error=error))
                raise
            finally:
                self.reading = False
            if not self.call.pending or event is _END or event is _HIDDEN:
                event = SYNC.run(self._after(event))
        if event is _END:
            raise StopIteration
        return event

    def __aiter__(self) -> "Tap":
        return self

    async def __anext__(self) -> Any:
        event = await (self._pull() if self._direct else self._take())
        if event is _END:
            raise StopAsyncIteration
        return event

    async def _take(self) -> Any:
        with self._lock:
            peeking, self.reading = self._peeking, True
        try:
            if peeking:
                await self.call.exchange.driver.wait(peeking, None)
            event = self._ahead.popleft() if self._ahead else await self._pull()
        finally:
            self.reading = False
        self._direct = self.call.started and not self._ahead
        if self._wanted and not self.call.started:
            self._peek_soon()
        if isinstance(event, Exception):
            raise event
        return event

    async def _pull(self) -> Any:
        events, was_reading, self.reading = self.events, self.reading, True
        try:
            event = self._see(next(events, _END) if self.call.exchange.driver is SYNC else await anext(events, _END))
        except BaseException as error:
            await self._end(complete=False, error=error)
            raise
        finally:
            self.reading = was_reading
        return event if self.call.pending and event is not _END and event is not _HIDDEN else await self._after(event)

    def _see(self, event: Any) -> Any:
        call = self.call
        if event is _END:
            return event
        try:
            readable = self._decode(event) if self._decode else event
            dialect = call.record.dialect
            if call.started and (readable is None or dialect.is_routine(readable)):
                self._attach(event, False)
                return event
            counted = call.record.see(readable)
            if not call.started and readable is not None and dialect.is_output(readable):
                call.begin_output()
            self._attach(event, counted)
            if counted and call.request.hides_usage and dialect.is_usage_only(readable):
                return _HIDDEN
            if readable is not None and dialect.is_last(readable):  # many callers stop reading here
                call.conclude(complete=True)
        except Exception as error:
            _GUARD.report(error)
        return event

    async def _after(self, event: Any) -> Any:
        if event is _HIDDEN:
            self.call.conclude(complete=True)
            return await self._pull()
        await self._end(complete=not self.call.record.dialect.announces_end)
        return event

    async def _end(self, complete: bool, error: BaseException | None = None) -> None:
        self.call.conclude(complete)
        await self.call.flush(error)

    def _peek_soon(self) -> None:
        with self._lock:
            self._wanted = True
            if self.reading or self._peeking or self.call.started or not self.call.pending:
                return
            self._peeking = Signal()
        try:
            self.call.exchange.driver.spawn(self._peek())
        except RuntimeError:  # no thread to be had: the follower goes when the claim lapses
            fire(self._peeking)

    async def _peek(self) -> None:
        try:
            while not self.call.started and self.call.pending:
                self._ahead.append(await self._pull())
        except Exception as error:  # the caller meets it where it would have
            self._ahead.append(error)
        finally:
            fire(self._peeking)


def end_on_close(
    target: Any, name: str, call: Call, *, awaited: bool, tap: Tap | None = None, is_whole: Callable[[], bool] = bool
) -> None:
    """Ends the call when this method closes its response. The reference is weak, so a dropped stream closes at once."""
    original, watching = WeakMethod(getattr(target, name)), tap and ref(tap)

    def conclude() -> bool:
        reader = watching and watching()
        if reader and reader.reading:  # the SDK is closing it at the end, which the tap is about to see
            return False
        call.conclude(complete=is_whole())
        return True

    def close() -> None:
        try:
            if method := original():
                method()
        finally:
            if conclude():
                call.flush_soon()

    async def aclose() -> None:
        try:
            if method := original():
                await method()
        finally:
            concluded = conclude()
        if concluded:
            await call.flush()

    setattr(target, name, aclose if awaited else close)
