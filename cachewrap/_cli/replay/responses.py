"""Finds the JSON in a logged response, which may be whole or streamed, and as text or as the bytes on the wire."""

import gzip
import zlib
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

from cachewrap._cli.replay.files import GZIP


def events(response: Any) -> Iterator[Any]:
    """The response itself or each of its events, as far as they can be read."""
    with suppress(EOFError, OSError, ValueError, zlib.error):
        if isinstance(response, str | bytes):
            data = response.encode() if isinstance(response, str) else response
            data = (gzip.decompress(data) if data.startswith(GZIP) else data).lstrip()
            if data.startswith((b"{", b"[")):
                yield from events(orjson.loads(data))
            elif data.startswith(b"\0"):
                yield from _aws_events(data)
            else:
                yield from (orjson.loads(line[5:]) for line in data.splitlines() if line.startswith(b"data:"))
        elif response:
            yield from response if isinstance(response, list) else [response]


def _aws_events(data: bytes) -> Iterator[Any]:
    """Each frame is its length, its headers' length, a checksum, the headers, the payload and a checksum."""
    start = 0
    while size := int.from_bytes(data[start : start + 4]):
        headers = int.from_bytes(data[start + 4 : start + 8])
        event = orjson.loads(data[start + 12 + headers : start + size - 4])
        # The event's type is in the headers. Of Converse's, the dialect needs only that of a delta.
        yield orjson.loads(b64decode(event["bytes"])) if "bytes" in event else event | {"contentBlockDelta": event}
        start += size
