"""Observes a streamed httpx response that someone else will parse, by passing its bytes on an event at a time."""

import re
from base64 import b64decode
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import orjson

from cachewrap._base.drivers import SYNC
from cachewrap._call.outcome import Outcome
from cachewrap._call.stream import StreamObserver, end_on_close
from cachewrap._sdks.httpx_responses import socket_of

type Split = Callable[[bytes], tuple[list[bytes], bytes]]
"""Gives the whole events that some bytes start with, and the rest. Joined, they are those bytes."""
_UP_TO_DATA = re.compile(rb"(?:(?!data:).*\n)*(?:data:.*\n[\r\n]*)?")
_EVENT_TYPE = re.compile(rb":event-type\x07..(\w+)", re.DOTALL)
_PRELUDE, _CHECKSUM = 12, 4


def observe_bytes(outcome: Outcome, response: Any, is_enough: Callable[[Any], bool]) -> None:
    """Stands in for `iter_bytes`, on which httpx's ways of reading lines and text are built.

    A response that is closed after an event that `is_enough` counts as read to its end.
    """
    is_async, is_aws = outcome.driver is not SYNC, "amazon.eventstream" in response.headers.get("content-type", "")
    split, read = (_split_frames, _decode_frame) if is_aws else (_split_lines, _decode_lines)
    name, close = ("aiter_bytes", "aclose") if is_async else ("iter_bytes", "close")
    latest = None

    def decode(event: bytes) -> Any:
        nonlocal latest
        latest = (readable := read(event)) or latest
        return readable

    def once(chunk_size: int | None = None) -> StreamObserver:
        delattr(response, name)
        return observer

    events = (_events_async if is_async else _events)(getattr(response, name)(), split)
    observer = StreamObserver(outcome, events, decode, socket_of(response))
    end_on_close(response, close, outcome, awaited=is_async, observer=observer, is_whole=lambda: is_enough(latest))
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
    """Server-sent events. No whole line is kept back."""
    end = data.rfind(b"\n") + 1
    return list(filter(None, _UP_TO_DATA.findall(data, 0, end))), data[end:]


def _decode_lines(lines: bytes) -> Any:
    try:
        return orjson.loads(lines.partition(b"data:")[2])
    except orjson.JSONDecodeError:  # a comment, a ping or [DONE]
        return None


def _split_frames(data: bytes) -> tuple[list[bytes], bytes]:
    """AWS's event stream, in which each frame starts with its own length and that of its headers."""
    frames, start = [], 0
    while (end := start + max(int.from_bytes(data[start : start + 4]), _PRELUDE)) <= len(data):
        frames.append(data[start:end])
        start = end
    return frames, data[start:]


def _decode_frame(frame: bytes) -> Any:
    start = _PRELUDE + int.from_bytes(frame[4:8])
    if len(frame) != int.from_bytes(frame[:4]) or not (kind := _EVENT_TYPE.search(frame, _PRELUDE, start)):
        return None  # cut off, or an error
    payload = orjson.loads(frame[start:-_CHECKSUM])
    return orjson.loads(b64decode(payload["bytes"])) if kind[1] == b"chunk" else {kind[1].decode(): payload}
