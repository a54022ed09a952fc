"""An HTTP/1.1 server on loopback that knows nothing of providers.

It has a thread per connection rather than an event loop, whose timers would stop when a test patches `time.monotonic`.
"""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from cachewrap.testing._wire import Answer


class Connection(BaseHTTPRequestHandler):
    """One client's connection, and the request now on it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, sock: socket.socket, serve: Callable[[Connection], None]) -> None:
        self._serve = serve
        super().__init__(sock, ("", 0), None)  # type: ignore[arg-type]

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        self.content = self.rfile.read(length)
        if len(self.content) == length:  # Otherwise the client left halfway.
            self._serve(self)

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


class Server:
    """Listens from construction until `close`, and passes every request to `serve`."""

    def __init__(self, serve: Callable[[Connection], None]) -> None:
        self._serve = serve
        self._closed = threading.Event()
        self._threads: dict[socket.socket, threading.Thread] = {}
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.address: tuple[str, int] = self._listener.getsockname()
        self._acceptor = threading.Thread(target=self._accept, name="fake-provider", daemon=True)
        self._acceptor.start()

    def wait(self, seconds: float) -> None:
        """Sleep, or abandon the request as soon as the server closes."""
        if seconds > 0 and self._closed.wait(seconds):
            raise ConnectionAbortedError

    def close(self) -> None:
        self._closed.set()
        with self._listener, socket.socket() as knock:
            knock.connect_ex(self.address)  # The one portable way to wake `accept` at once.
            self._acceptor.join()
        for sock in self._threads:
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        for thread in self._threads.values():
            thread.join()

    def _accept(self) -> None:
        while not self._closed.is_set():
            try:
                sock, _ = self._listener.accept()
            except OSError:  # Out of file descriptors, most likely: some will come back.
                self._closed.wait(0.01)
                continue
            self._threads[sock] = threading.Thread(target=self._talk, args=[sock], name="fake-provider", daemon=True)
            self._threads[sock].start()

    def _talk(self, sock: socket.socket) -> None:
        with sock, suppress(OSError):
            Connection(sock, self._serve)
