"""What crosses the wire: a request in, an answer or a refusal out, and the framing of streams."""

import json
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

SSE = "text/event-stream"
AWS_EVENTS = "application/vnd.amazon.eventstream"


@dataclass
class Received:
    """One request, as the fake provider saw and billed it."""

    api: str
    """messages, chat, responses, converse, invoke, gemini, interactions, caches, batches, count_tokens or unknown."""
    method: str
    path: str
    """As sent, with its query string."""
    headers: dict[str, str] = field(repr=False)
    """With names in lower case."""
    body: Json = field(repr=False)
    """The parsed JSON; empty if there was none."""
    model: str
    stream: bool
    arrived: float
    """The real `time.perf_counter()` on arrival."""
    status: int = 0
    """The HTTP status; 0 while the request hangs."""
    input_tokens: int = 0
    """The whole prompt, cached or not."""
    read_tokens: int = 0
    write_tokens: int = 0
    """Writes that the provider reports, so none for automatic caches."""
    writes_by_ttl: dict[str, int] = field(default_factory=dict)
    output_tokens: int = 0
    bill: float = 0.0
    """The cost of the input, where one uncached token costs 1."""
    generated: bool = False
    """Whether the model replied: false for pre-warming, refusals and housekeeping."""


class Refusal(Exception):
    """An error response, before it is put in one API's shape."""

    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.message, self.status, self.code = message, status, code


@dataclass
class Answer:
    """A response: a whole body, or the framed events of a stream."""

    chunks: Sequence[bytes]
    content_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)
    early: int = 0
    """How many events go out with the headers, before the prompt is cached."""

    @property
    def streamed(self) -> bool:
        return self.content_type in (SSE, AWS_EVENTS)


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def plain(body: Json, headers: dict[str, str] | None = None) -> Answer:
    return Answer([encode(body)], headers=headers or {})


def sse(events: Sequence[Json], *, named_by: str = "", done: bool = False, early: int = 0) -> Answer:
    """Frame server-sent events, naming each after its `named_by` field."""
    chunks = [
        (f"event: {event[named_by]}\n".encode() if named_by else b"") + b"data: %b\n\n" % encode(event)
        for event in events
    ]
    return Answer([*chunks, b"data: [DONE]\n\n"] if done else chunks, SSE, early=early)


def aws_events(events: Sequence[Json]) -> Answer:
    """Frame `{name: payload}` events in AWS's binary event-stream format."""
    return Answer([_aws_frame(name, payload) for event in events for name, payload in event.items()], AWS_EVENTS)


def _aws_frame(name: str, payload: Json) -> bytes:
    fields = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    string_type = 7
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", string_type, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = encode(payload)
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    return _checksummed(_checksummed(prelude) + headers + body)


def _checksummed(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))
