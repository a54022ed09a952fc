"""HTTP on loopback: a request in, an answer or a refusal out, the framing of streams, and the server.

The server has a thread per connection rather than an event loop, whose timers would stop when a test patches
`time.monotonic`.
"""

import json
import socket
import struct
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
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


@dataclass(eq=False)
class Refusal(Exception):
    """An error response, before it is put in one API's shape."""

    message: str
    status: int = 400
    code: str | None = None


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


def sse(events: Iterable[Json], *, done: bool = False, early: int = 0) -> Answer:
    """Frame server-sent events, naming each one that has a type."""
    chunks = []
    for event in events:
        name = event.get("type") or event.get("event_type")
        heading = f"event: {name}\n" if name else ""
        chunks.append(b"%bdata: %b\n\n" % (heading.encode(), encode(event)))
    if done:
        chunks.append(b"data: [DONE]\n\n")
    return Answer(chunks, SSE, early=early)


def aws_events(events: Iterable[Json]) -> Answer:
    """Frame `{name: payload}` events in AWS's binary event-stream format."""
    return Answer([_aws_frame(name, payload) for event in events for name, payload in event.items()], AWS_EVENTS)


def _aws_frame(name: str, payload: Json) -> bytes:
    fields = {b":event-type": name.encode(), b":content-type": b"application/json", b":message-type": b"event"}
    # A header is the key's length, the key, a 7 for "string", the value's length in two bytes, and the value.
    headers = b"".join(b"%c%b\x07\x00%c%b" % (len(key), key, len(value), value) for key, value in fields.items())
    content = headers + encode(payload)
    prelude = struct.pack(">II", len(content) + 16, len(headers))  # The prelude and two checksums take 16 bytes.
    return _checksummed(_checksummed(prelude) + content)


def _checksummed(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4)


class Connection(BaseHTTPRequestHandler):
    """One client's connection, and the request now on it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        self.content = self.rfile.read(length)
        if len(self.content) == length:  # Otherwise the client left halfway.
            self.server.serve(self)

    do_GET = do_PATCH = do_DELETE = do_POST

    def begin(self, status: int, answer: Answer) -> None:
        framing = {"transfer-encoding": "chunked"} if answer.streamed else {"content-length": len(answer.chunks[0])}
        self.send_response(status)
        for name, value in {"content-type": answer.content_type, **framing, **answer.headers}.items():
            self.send_header(name, str(value))
        with suppress(OSError):  # A provider finishes its work even if the client has left.
            self.end_headers()

    def send(self, data: bytes) -> None:
        with suppress(OSError):
            self.wfile.write(data)

    def send_chunk(self, data: bytes) -> None:
        """Send part of a stream; an empty part ends it."""
        self.send(b"%x\r\n%b\r\n" % (len(data), data))

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(TCPServer):
    """It listens from construction until `close`, and passes every request to `serve`."""

    request_queue_size = 4096

    def __init__(self, serve: Callable[[Connection], None]) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.serve = serve
        self._closed = threading.Event()
        self._threads: dict[socket.socket, threading.Thread] = {}
        self._acceptor = threading.Thread(target=self._accept, name="fake-provider", daemon=True)
        self._acceptor.start()

    def wait(self, seconds: float) -> None:
        """Sleep, or abandon the request as soon as the server closes."""
        if seconds > 0 and self._closed.wait(seconds):
            raise ConnectionAbortedError

    def close(self) -> None:
        self._closed.set()
        with self.socket, socket.socket() as knock:
            knock.connect_ex(self.server_address)  # This is the one portable way to wake `accept` at once.
            self._acceptor.join()
        for sock, thread in self._threads.items():
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            thread.join()

    def _accept(self) -> None:
        while not self._closed.is_set():
            self.handle_request()

    def process_request(self, sock: Any, address: Any) -> None:
        def talk() -> None:
            with sock, suppress(OSError):
                self.finish_request(sock, address)

        self._threads[sock] = threading.Thread(target=talk, name="fake-provider", daemon=True)
        self._threads[sock].start()
