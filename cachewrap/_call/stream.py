"""Watches a stream from underneath the SDK's own stream object, so that every way of reading it is seen.

An observer reads only when its caller does, with one exception: if another call is waiting for this one's first output
and the caller is not reading, it reads ahead to that output in the background and hands the events over later.
"""

from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from operator import attrgetter
from socket import socket
from threading import RLock
from typing import Any
from weakref import WeakMethod, ref

from cachewrap._base.drivers import SYNC, Signal
from cachewrap._base.guard import Guard
from cachewrap._call.outcome import Outcome
from cachewrap._stats.attach import anchor_id, link

_GUARD = Guard("reading a stream's usage failed, so its stats are incomplete")
_HIDDEN, _END = object(), object()


class StreamObserver:
    def __init__(
        self,
        outcome: Outcome,
        events: Any,
        decode: Callable[[Any], Any] | None = None,
        socket: socket | None = None,
    ) -> None:
        """`decode` makes a raw event readable, or gives None. Without it, events are the caller's and get the stats.

        `socket` is the one that a sync stream is read from.
        """
        self.outcome, self.events, self._decode, self._socket = outcome, events, decode, socket
        self._is_async, self._anchored = outcome.driver is not SYNC, False
        self._is_routine = outcome.record.reader.is_routine
        self.reading = False
        """The caller is waiting for an event."""
        self._ahead: deque[Any] = deque()
        self._reading_ahead: Signal | None = None
        self._wanted = False
        self._put_off: Callable[[], object] | None = None
        """The caller's `close`, if it came during a read ahead."""
        self._lock = RLock()
        outcome.watch(self)
        if (hold := outcome.hold) and not outcome.started:
            want = WeakMethod(self._want)
            hold.when_wanted(lambda: (method := want()) and method())

    # An SDK closes what it takes for its own idle generator. `__getattr__` would slow each event's many lookups.
    __class__ = property(attrgetter("events.__class__"))
    close, aclose, ag_running = (property(attrgetter(f"events.{name}")) for name in ("close", "aclose", "ag_running"))

    def __iter__(self) -> StreamObserver:
        return self

    def __next__(self) -> Any:
        event = SYNC.run(self._take())
        if event is _END:
            raise StopIteration
        return event

    def __aiter__(self) -> StreamObserver:
        return self

    async def __anext__(self) -> Any:
        event = await self._take()
        if event is _END:
            raise StopAsyncIteration
        return event

    async def _take(self) -> Any:
        """The next event, whether or not it was read ahead."""
        with self._lock:
            reading_ahead, self.reading = self._reading_ahead, True
        try:
            if reading_ahead:
                await self.outcome.driver.wait(None, reading_ahead)
            if self._ahead and isinstance(self._ahead[0], Exception):
                raise self._ahead.popleft()  # in a variable, it and this frame would hold each other
            event = self._ahead.popleft() if self._ahead else await self._pull()
        finally:
            self.reading = False
        if self._wanted and not self.outcome.started:
            self.outcome.driver.spawn(self._read_ahead())
        return event

    async def _pull(self) -> Any:
        event: Any = _HIDDEN
        try:
            while event is _HIDDEN:
                event = self._see(await anext(self.events, _END) if self._is_async else next(self.events, _END))
        except BaseException as error:
            await self._end(complete=False, waits=isinstance(error, Exception))
            raise
        if event is _END or not self.outcome.pending:
            await self._end(complete=not self.outcome.record.reader.announces_end)
        return event

    def _see(self, event: Any) -> Any:
        if event is _END:
            return event
        outcome = self.outcome
        try:
            readable = self._decode(event) if self._decode else event
            if not self._decode and type(event) is not dict:  # as it is in a raw stream parsed to no model
                link(event, outcome.record)
            if outcome.started and (readable is None or self._is_routine(readable)):
                return event
            reader, counted = outcome.record.reader, outcome.record.see(readable)
            if not outcome.started and readable is not None and reader.is_output(readable):
                outcome.begin_output()
            if not self._decode and (counted or not self._anchored):
                # A final message takes its id from the first event or the last.
                self._anchored = anchor_id(reader.envelope(event), outcome.record)
            is_ours = outcome.hides_usage and (counted or outcome.started) and reader.is_usage_only(readable)
            if (is_ours and counted) or (readable is not None and reader.is_last(readable)):
                outcome.conclude(complete=True)  # many callers stop reading here
            return _HIDDEN if is_ours else event
        except Exception as error:
            _GUARD.report(error)
            return event

    async def _end(self, complete: bool, waits: bool = True) -> None:
        self.outcome.conclude(complete)
        await self.outcome.share(waits)

    def _want(self) -> None:
        if not self._wanted:
            self._wanted = True
            self.outcome.driver.spawn(self._read_ahead())

    async def _read_ahead(self) -> None:
        with self._lock:  # only now, or a caller would wait for ever on work that never got to run
            if self.reading or self._reading_ahead:
                return
            self._reading_ahead = reading_ahead = Signal()
        try:
            # A socket with an open file outlives its client. Closed under this thread, its number could go to a new
            # connection, whose bytes the thread would then read.
            with self._socket.makefile("rb", buffering=0) if self._socket else nullcontext():
                while not self.outcome.started and self.outcome.pending:
                    self._ahead.append(await self._pull())
        except Exception as error:  # the caller meets it where it would have
            self._ahead.append(error)
        finally:
            with self._lock:
                reading_ahead.fire()
                close, self._put_off = self._put_off, None
            if close:
                with suppress(Exception):  # its caller has gone
                    close()

    def close_with(self, close: Callable[[], object]) -> None:
        """Closes the response, but only once a read ahead has returned."""
        with self._lock:
            if not self._reading_ahead:
                self._reading_ahead = Signal()  # so that none can start now
                self._reading_ahead.fire()
            elif not self._reading_ahead.fired:
                self._put_off = close
                return
        close()


def end_on_close(
    target: Any,
    name: str,
    outcome: Outcome,
    *,
    awaited: bool,
    observer: StreamObserver | None = None,
    is_whole: Callable[[], bool] = bool,
) -> None:
    """Ends the call when this method closes its response. The reference is weak, so a dropped stream closes at once."""
    original, watching = WeakMethod(getattr(target, name)), observer and ref(observer)

    def conclude() -> bool:
        watcher = watching() if watching else None
        # While it is read, the SDK is closing it at an end that the observer is about to see. Once it is dropped, its
        # finalizer ends the call, away from the collector.
        if original() is None or (watching and (watcher is None or watcher.reading)):
            return False
        outcome.conclude(complete=is_whole())
        return True

    def close() -> None:
        method, watcher = original(), watching() if watching else None
        try:
            if method and watcher:
                watcher.close_with(method)
            elif method:
                method()
        finally:
            if conclude():
                outcome.share_soon()

    async def aclose() -> None:
        try:
            if method := original():
                await method()
        except BaseException:
            if conclude():
                outcome.share_soon()
            raise
        if conclude():
            await outcome.share()

    setattr(target, name, aclose if awaited else close)
