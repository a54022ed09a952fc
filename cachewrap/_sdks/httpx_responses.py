"""Follows the streams and raw responses of the SDKs that are built on an httpx response."""

from contextlib import suppress
from functools import partial
from socket import socket
from typing import Any

import orjson

from cachewrap._base.drivers import SYNC
from cachewrap._call.outcome import Outcome
from cachewrap._call.stream import StreamObserver, end_on_close
from cachewrap._stats.attach import anchor_id, link


def attach(outcome: Outcome, parsed: Any, streams: tuple[type, ...], events: str) -> None:
    """Gives its stats to what the SDK has parsed. One of the `streams` is observed at its iterator named `events`."""
    if isinstance(parsed, streams):
        _observe(outcome, parsed, events)
    elif hasattr(parsed, "__weakref__"):
        link(parsed, outcome.record)
        anchor_id(parsed, outcome.record)


def _observe(outcome: Outcome, stream: Any, events: str) -> None:
    link(stream, outcome.record)
    is_async = outcome.driver is not SYNC
    observer = StreamObserver(outcome, getattr(stream, events), socket=socket_of(stream.response))
    end_on_close(stream.response, "aclose" if is_async else "close", outcome, awaited=is_async, observer=observer)
    setattr(stream, events, observer)


def socket_of(response: Any) -> socket | None:
    """The socket from which a sync response is read. A mock transport has none, and an event loop keeps its own."""
    network = response.extensions.get("network_stream")
    found = network.get_extra_info("socket") if network else None
    return found if isinstance(found, socket) and found.gettimeout() != 0 else None


def watch_raw(outcome: Outcome, raw: Any, is_stream: bool) -> None:
    """If a raw response's body is still the caller's to read, the call ends when it is parsed, closed or dropped."""
    link(raw, outcome.record)
    see = partial(see_content, outcome, raw.http_response)
    if is_stream or not see():
        outcome.watch(raw)
        if hasattr(raw, "close"):
            end_on_close(raw, "close", outcome, awaited=outcome.driver is not SYNC, is_whole=see)


def end_parsed(outcome: Outcome, response: Any) -> None:
    """For a whole body that the caller has just parsed, into whatever type."""
    see_content(outcome, response)
    outcome.conclude(complete=True)
    outcome.share_soon()


def see_content(outcome: Outcome, response: Any) -> bool:
    """Counts the body if someone has read it, and says whether they have."""
    if (content := getattr(response, "_content", None)) is None:
        return False
    if not outcome.record.ended:
        with suppress(orjson.JSONDecodeError):
            outcome.record.see(orjson.loads(content))
    return True
