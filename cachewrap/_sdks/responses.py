"""Follows a response to its end, however the caller reads it: whole, raw, or as a stream of events or of bytes.

A stream is observed from underneath the SDK's own stream object, so that every way of reading it is seen. An observer
reads only when its caller does, with one exception. If another call is waiting for this one's first output and the
caller is not reading, it reads ahead to that output in the background and hands the events over later.
"""

import re
from base64 import b64decode
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from inspect import iscoroutinefunction
from operator import attrgetter
from socket import socket
from threading import RLock
from typing import Any
from weakref import WeakMethod, ref

import orjson

from cachewrap._base.drivers import SYNC, Signal
from cachewrap._base.guard import Guard
from cachewrap._call.outcome import COUNTING, Outcome
from cachewrap._stats.attach import anchor_id, link, linked

type Split = Callable[[bytes], tuple[list[bytes], bytes]]
"""It gives the whole events that some bytes start with, and the rest. Joined, they are those bytes."""
_GUARD = Guard("reading a stream's usage failed, so its stats are incomplete")
_HIDDEN = object()
_END = object()
_UP_TO_DATA = re.compile(rb"(?:(?!data:).*\n)*(?:data:.*\n[\r\n]*)?")
_EVENT_TYPE = re.compile(rb":event-type\x07..(\w+)", re.DOTALL)
_PRELUDE_BYTES = 12
_CHECKSUM_BYTES = 4


def follow_result(outcome: Outcome, result: Any, events: str, is_stream: bool) -> None:
    """Follows what an SDK built on httpx returns. Its streams keep their iterator in the attribute named `events`."""
    if "http_response" in getattr(result, "__dict__", ()):
        _follow_raw(outcome, result, events, is_stream)
        return
    if not is_stream:
        with COUNTING:
            outcome.record.see(result)
    _attach(outcome, result, events, is_stream)


def _attach(outcome: Outcome, parsed: Any, events: str, is_stream: bool) -> None:
    if not hasattr(parsed, "__weakref__") or linked(parsed):
        return
    link(parsed, outcome.record)
    if is_stream and hasattr(parsed, events):
        setattr(parsed, events, _observe(outcome, parsed.response, getattr(parsed, events)))
    else:
        anchor_id(parsed, outcome.record)


def _follow_raw(outcome: Outcome, raw: Any, events: str, is_stream: bool) -> None:
    """If a raw response's body is still the caller's to read, the call ends when it is parsed, closed or dropped."""
    parse = raw.parse
    see_body = partial(see_content, outcome, raw.http_response)

    def see(parsed: Any) -> Any:
        vars(raw).pop("parse", None)  # it refers to the response, which would otherwise outlive its last use
        with COUNTING:
            if not is_stream:
                see_body()
                outcome.conclude(complete=True)
                outcome.share_soon()
            _attach(outcome, parsed, events, is_stream)
        return parsed

    async def parse_async(**options: Any) -> Any:
        return see(await parse(**options))

    link(raw, outcome.record)
    raw.parse = parse_async if iscoroutinefunction(parse) else lambda **options: see(parse(**options))
    if is_stream or not see_body():
        outcome.watch(raw)
        if hasattr(raw, "close"):
            end_on_close(raw, "close", outcome, is_whole=see_body)


def see_content(outcome: Outcome, response: Any) -> bool:
    """Counts an httpx response's body if someone has read it, and says whether they have."""
    try:
        content = response.content
    except RuntimeError:  # each of the SDKs' httpx packages has a `ResponseNotRead` of its own
        return False
    if not outcome.record.ended:
        with suppress(orjson.JSONDecodeError):
            outcome.record.see(orjson.loads(content))
    return True


def _observe(
    outcome: Outcome,
    response: Any,
    events: Any,
    decode: Callable[[Any], Any] | None = None,
    is_whole: Callable[[], bool] = bool,
) -> StreamObserver:
    """Observes events that are read from an httpx response, whose closing then ends the call."""
    network = response.extensions.get("network_stream")  # a mock transport has none
    found = network.get_extra_info("socket") if network else None
    is_blocking = isinstance(found, socket) and found.gettimeout() != 0  # an event loop keeps its sockets to itself
    observer = StreamObserver(outcome, events, decode, found if is_blocking else None)
    end_on_close(response, "close" if outcome.driver is SYNC else "aclose", outcome, observer, is_whole)
    return observer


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
        self.outcome = outcome
        self.events = events
        self._decode = decode
        self._socket = socket
        self._is_async = outcome.driver is not SYNC
        self._anchored = False
        self._is_routine = outcome.record.reader.is_routine
        self.reading = False
        """The caller is waiting for an event."""
        self._ahead: deque[Any] = deque()
        self._reading_ahead: Signal | None = None
        self._wanted = False
        self._put_off: Callable[[], object] | None = None
        """It holds the caller's `close`, if that came during a read ahead."""
        self._lock = RLock()
        outcome.watch(self)
        if (hold := outcome.hold) and not outcome.started:
            want = WeakMethod(self._want)
            hold.when_wanted(lambda: (method := want()) and method())

    # An SDK closes what it takes for its own idle generator. `__getattr__` would slow each event's many lookups.
    __class__ = property(attrgetter("events.__class__"))
    close = property(attrgetter("events.close"))
    aclose = property(attrgetter("events.aclose"))
    ag_running = property(attrgetter("events.ag_running"))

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
        """Returns the next event, whether or not it was read ahead."""
        with self._lock:
            self.reading = True
            reading_ahead = self._reading_ahead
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
                event = await anext(self.events, _END) if self._is_async else next(self.events, _END)
                if event is not _END:
                    event = self._see(event)
        except BaseException as error:
            await self._end(complete=False, waits=isinstance(error, Exception))
            raise
        if event is _END or not self.outcome.pending:
            await self._end(complete=not self.outcome.record.reader.announces_end)
        return event

    def _see(self, event: Any) -> Any:
        """Returns the event, or `_HIDDEN` for one that only has the usage that we asked for."""
        outcome = self.outcome
        try:
            readable = event
            if self._decode:
                readable = self._decode(event)
            elif type(event) is not dict:  # it is a dict in a raw stream that is parsed to no model
                link(event, outcome.record)
            if readable is None or (outcome.started and (not readable or self._is_routine(readable))):
                return event
            reader = outcome.record.reader
            counted = outcome.record.see(readable)
            if not outcome.started and reader.is_output(readable):
                outcome.begin_output()
            if not self._decode and (counted or not self._anchored):
                # A final message takes its id from the first event or the last.
                self._anchored = anchor_id(reader.envelope(event), outcome.record)
            is_ours = outcome.hides_usage and (counted or outcome.started) and reader.is_usage_only(readable)
            if (is_ours and counted) or reader.is_last(readable):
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
            if self._put_off:
                with suppress(Exception):  # its caller has gone
                    self._put_off()
                self._put_off = None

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
    observer: StreamObserver | None = None,
    is_whole: Callable[[], bool] = bool,
) -> None:
    """Ends the call when this method closes its response. The reference is weak, so a dropped stream closes at once."""
    original = WeakMethod(getattr(target, name))
    watching = ref(observer) if observer else None

    def conclude() -> bool:
        watcher = watching() if watching else None
        # While it is read, the SDK is closing it at an end that the observer is about to see. Once it is dropped, its
        # finalizer ends the call, away from the collector.
        if original() is None or (watching and (watcher is None or watcher.reading)):
            return False
        outcome.conclude(complete=is_whole())
        return True

    def close() -> None:
        method = original()
        watcher = watching() if watching else None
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

    setattr(target, name, aclose if name == "aclose" or iscoroutinefunction(original()) else close)


def observe_bytes(outcome: Outcome, response: Any, is_enough: Callable[[Any], bool]) -> None:
    """Observes a streamed httpx response that someone else will parse, by passing its bytes on an event at a time.

    It stands in for `iter_bytes`, on which httpx's ways of reading lines and text are built. A response that is closed
    after an event that `is_enough` counts as read to its end.
    """
    is_aws = "amazon.eventstream" in response.headers.get("content-type", "")
    split = _split_frames if is_aws else _split_lines
    latest = None

    def decode(event: bytes) -> Any:
        nonlocal latest
        readable = _decode_frame(event) if is_aws else _decode_lines(event)
        latest = readable or latest
        return readable

    def once(chunk_size: int | None = None) -> StreamObserver:
        delattr(response, name)
        return observer

    is_sync = outcome.driver is SYNC
    name = "iter_bytes" if is_sync else "aiter_bytes"
    events = _events(response.iter_bytes(), split) if is_sync else _events_async(response.aiter_bytes(), split)
    observer = _observe(outcome, response, events, decode, lambda: is_enough(latest))
    setattr(response, name, once)


def _events(chunks: Iterator[bytes], split: Split) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        events, rest = split(rest + chunk)
        yield from events
    if rest:
        yield rest


async def _events_async(chunks: AsyncIterator[bytes], split: Split) -> AsyncIterator[bytes]:
    rest = b""
    async for chunk in chunks:
        events, rest = split(rest + chunk)
        for event in events:
            yield event
    if rest:
        yield rest


def _split_lines(data: bytes) -> tuple[list[bytes], bytes]:
    """Splits server-sent events. No whole line is kept back."""
    end = data.rfind(b"\n") + 1
    return list(filter(None, _UP_TO_DATA.findall(data, 0, end))), data[end:]


def _decode_lines(lines: bytes) -> Any:
    try:
        return orjson.loads(lines.partition(b"data:")[2])
    except orjson.JSONDecodeError:  # a comment, a ping or [DONE]
        return None


def _split_frames(data: bytes) -> tuple[list[bytes], bytes]:
    """Splits AWS's event stream, in which each frame starts with its own length and that of its headers."""
    frames = []
    start = 0
    while (end := start + max(int.from_bytes(data[start : start + 4]), _PRELUDE_BYTES)) <= len(data):
        frames.append(data[start:end])
        start = end
    return frames, data[start:]


def _decode_frame(frame: bytes) -> Any:
    start = _PRELUDE_BYTES + int.from_bytes(frame[4:8])
    if len(frame) != int.from_bytes(frame[:4]) or not (kind := _EVENT_TYPE.search(frame, _PRELUDE_BYTES, start)):
        return None  # cut off, or an error
    payload = orjson.loads(frame[start:-_CHECKSUM_BYTES])
    return orjson.loads(b64decode(payload["bytes"])) if kind[1] == b"chunk" else {kind[1].decode(): payload}
