"""Watches a stream from underneath the SDK's own stream object, so that every way of reading it is seen.

A tap reads only when its caller does, with one exception: if another call is waiting for this one's first output and
the caller is not reading, the tap reads ahead to that output in the background and hands the events over later.
"""

from collections import deque
from collections.abc import Callable
from operator import attrgetter
from threading import RLock
from typing import Any
from weakref import WeakMethod, ref

from cachewrap._base.deferred_close import Lease, kept_open
from cachewrap._base.drivers import SYNC, Signal
from cachewrap._base.guard import Guard
from cachewrap._call.call import Call
from cachewrap._stats.attach import anchor_id, link

_GUARD = Guard("reading a stream's usage failed, so its stats are incomplete")
_HIDDEN, _END = object(), object()


class Tap:
    def __init__(self, call: Call, events: Any, decode: Callable[[Any], Any] | None = None) -> None:
        """`decode` makes a raw event readable, or gives None. Without it, events are the caller's and get the stats."""
        self.call, self.events, self._decode = call, events, decode
        self._is_async, self._anchored = call.exchange.driver is not SYNC, False
        self._is_routine = call.record.dialect.is_routine
        self.reading = False
        """The caller is waiting for an event."""
        self._ahead: deque[Any] = deque()
        self._peeking: Signal | None = None
        self._wanted = False
        self._lease = Lease()
        self._lock = RLock()
        call.watch(self)
        if (hold := call.hold) and not call.started:
            peek = WeakMethod(self._want)
            hold.when_wanted(lambda: (method := peek()) and method())

    # An SDK closes what it takes for its own idle generator. `__getattr__` would slow each event's many lookups.
    __class__ = property(attrgetter("events.__class__"))
    close, aclose, ag_running = (property(attrgetter(f"events.{name}")) for name in ("close", "aclose", "ag_running"))

    def __iter__(self) -> "Tap":
        return self

    def __next__(self) -> Any:
        event = SYNC.run(self._take())
        if event is _END:
            raise StopIteration
        return event

    def __aiter__(self) -> "Tap":
        return self

    async def __anext__(self) -> Any:
        event = await self._take()
        if event is _END:
            raise StopAsyncIteration
        return event

    async def _take(self) -> Any:
        """The next event, whether or not it was read ahead."""
        with self._lock:
            peeking, self.reading = self._peeking, True
        try:
            if peeking:
                await self.call.exchange.driver.wait(None, peeking)
            if self._ahead and isinstance(self._ahead[0], Exception):
                raise self._ahead.popleft()  # in a variable, it and this frame would hold each other
            event = self._ahead.popleft() if self._ahead else await self._pull()
        finally:
            self.reading = False
        if self._wanted and not self.call.started:
            self.call.exchange.driver.spawn(self._peek())
        return event

    async def _pull(self) -> Any:
        event: Any = _HIDDEN
        try:
            while event is _HIDDEN:
                event = self._see(await anext(self.events, _END) if self._is_async else next(self.events, _END))
        except BaseException as error:
            await self._end(complete=False, waits=isinstance(error, Exception))
            raise
        if event is _END or not self.call.pending:
            await self._end(complete=not self.call.record.dialect.announces_end)
        return event

    def _see(self, event: Any) -> Any:
        if event is _END:
            return event
        call = self.call
        try:
            readable = self._decode(event) if self._decode else event
            if not self._decode and type(event) is not dict:  # as it is in a raw stream parsed to no model
                link(event, call.record)
            if call.started and (readable is None or self._is_routine(readable)):
                return event
            dialect, counted = call.record.dialect, call.record.see(readable)
            if not call.started and readable is not None and dialect.is_output(readable):
                call.begin_output()
            if not self._decode and (counted or not self._anchored):
                # A final message takes its id from the first event or the last.
                self._anchored = anchor_id(dialect.envelope(event), call.record)
            is_ours = call.request.hides_usage and (counted or call.started) and dialect.is_usage_only(readable)
            if (is_ours and counted) or (readable is not None and dialect.is_last(readable)):
                call.conclude(complete=True)  # many callers stop reading here
            return _HIDDEN if is_ours else event
        except Exception as error:
            _GUARD.report(error)
            return event

    async def _end(self, complete: bool, waits: bool = True) -> None:
        self.call.conclude(complete)
        await self.call.flush(waits)

    def _want(self) -> None:
        if not self._wanted:
            self._wanted = True
            self.call.exchange.driver.spawn(self._peek())

    async def _peek(self) -> None:
        with self._lock:  # only now, or a caller would wait for ever on work that never got to run
            if self.reading or self._peeking:
                return
            self._peeking = peeking = Signal()
            self._lease.hold()
        try:
            with kept_open(self.call.exchange.http):
                while not self.call.started and self.call.pending:
                    self._ahead.append(await self._pull())
        except Exception as error:  # the caller meets it where it would have
            self._ahead.append(error)
        finally:
            self._lease.release()  # first, so that the reader whom this wakes can close at once
            peeking.fire()

    def close_with(self, close: Callable[[], object]) -> None:
        """Closes the response, but only once a read ahead has returned."""
        with self._lock:
            if not self._peeking:
                self._peeking = Signal()  # so that none can start now
                self._peeking.fire()
        self._lease.close_with(close)


def end_on_close(
    target: Any, name: str, call: Call, *, awaited: bool, tap: Tap | None = None, is_whole: Callable[[], bool] = bool
) -> None:
    """Ends the call when this method closes its response. The reference is weak, so a dropped stream closes at once."""
    original, watching = WeakMethod(getattr(target, name)), tap and ref(tap)

    def conclude() -> bool:
        reader = watching() if watching else None
        # While it is read, the SDK is closing it at an end that the tap is about to see. Once it is dropped, its
        # finalizer ends the call, away from the collector.
        if original() is None or (watching and (reader is None or reader.reading)):
            return False
        call.conclude(complete=is_whole())
        return True

    def close() -> None:
        method, reader = original(), watching() if watching else None
        try:
            if method and reader:
                reader.close_with(method)
            elif method:
                method()
        finally:
            if conclude():
                call.flush_soon()

    async def aclose() -> None:
        try:
            if method := original():
                await method()
        except BaseException:
            if conclude():
                call.flush_soon()
            raise
        if conclude():
            await call.flush()

    setattr(target, name, aclose if awaited else close)
