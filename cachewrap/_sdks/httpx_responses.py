"""Follows the streams and raw responses of the SDKs that are built on an httpx response."""

from contextlib import suppress
from functools import partial
from typing import Any

import orjson

from cachewrap._base.drivers import SYNC
from cachewrap._call.outcome import Outcome
from cachewrap._call.stream import StreamObserver, end_on_close
from cachewrap._sdks.transports import kept_open
from cachewrap._stats.attach import anchor_id, link


def attach(outcome: Outcome, parsed: Any, streams: tuple[type, ...], events: str, http: Any) -> None:
    """Gives its stats to what the SDK has parsed. One of the `streams` is observed at its iterator named `events`."""
    if isinstance(parsed, streams):
        _observe(outcome, parsed, events, http)
    elif hasattr(parsed, "__weakref__"):
        link(parsed, outcome.record)
        anchor_id(parsed, outcome.record)


def _observe(outcome: Outcome, stream: Any, events: str, http: Any) -> None:
    link(stream, outcome.record)
    observer, is_async = (
        StreamObserver(outcome, getattr(stream, events), kept_open=partial(kept_open, http)),
        outcome.driver is not SYNC,
    )
    end_on_close(stream.response, "aclose" if is_async else "close", outcome, awaited=is_async, observer=observer)
    setattr(stream, events, observer)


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
