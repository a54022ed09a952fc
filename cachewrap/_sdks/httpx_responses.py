"""Follows the streams and raw responses of the SDKs that are built on an httpx response."""

from contextlib import suppress
from functools import partial
from typing import Any

import orjson

from cachewrap._base.drivers import SYNC
from cachewrap._call.call import Call
from cachewrap._call.stream import Tap, end_on_close
from cachewrap._stats.attach import anchor_id, link


def attach(call: Call, parsed: Any, streams: tuple[type, ...], events: str) -> None:
    """Gives its stats to what the SDK has parsed. One of the `streams` is tapped at its iterator named `events`."""
    if isinstance(parsed, streams):
        _tap(call, parsed, events)
    elif hasattr(parsed, "__weakref__"):
        link(parsed, call.record)
        anchor_id(parsed, call.record)


def _tap(call: Call, stream: Any, events: str) -> None:
    link(stream, call.record)
    tap, is_async = Tap(call, getattr(stream, events)), call.exchange.driver is not SYNC
    end_on_close(stream.response, "aclose" if is_async else "close", call, awaited=is_async, tap=tap)
    setattr(stream, events, tap)


def watch_raw(call: Call, raw: Any) -> None:
    """If a raw response's body is still the caller's to read, the call ends when it is parsed, closed or dropped."""
    link(raw, call.record)
    see = partial(see_content, call, raw.http_response)
    if call.exchange.stream or not see():
        call.watch(raw)
        if hasattr(raw, "close"):
            end_on_close(raw, "close", call, awaited=call.exchange.driver is not SYNC, is_whole=see)


def end_parsed(call: Call, response: Any) -> None:
    """For a whole body that the caller has just parsed, into whatever type."""
    see_content(call, response)
    call.conclude(complete=True)
    call.flush_soon()


def see_content(call: Call, response: Any) -> bool:
    """Counts the body if someone has read it, and says whether they have."""
    if (content := getattr(response, "_content", None)) is None:
        return False
    if not call.record.ended:
        with suppress(orjson.JSONDecodeError):
            call.record.see(orjson.loads(content))
    return True
