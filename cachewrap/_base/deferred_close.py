"""Keeps a sync response's or httpx client's sockets open while a thread of ours may be reading one.

Closing a socket does not wake a thread that is reading it, and that may then read the next socket to get its number.
The caller cannot know of our threads, so their `close` takes effect on the client at once and on its sockets later.
botocore needs none of this, since urllib3 closes only idle connections.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from threading import RLock
from typing import Any

_CLOSERS = ("close", "__exit__")
_lock = RLock()  # the collector closes a dropped client, wherever it interrupts
_leases: dict[int, "_TransportLease"] = {}


class Lease:
    """Puts off a close until the last holder has let go."""

    def __init__(self) -> None:
        self._holders = 0
        self._closing: Callable[[], object] | None = None

    def hold(self) -> None:
        with _lock:
            self._holders += 1

    def close_with(self, close: Callable[[], object]) -> None:
        with _lock:
            if self._holders:
                self._closing = close
                return
        close()

    def release(self) -> None:
        with _lock:
            self._holders -= 1
            if self._holders:
                return
            self._end()
            close, self._closing = self._closing, None
        if close:
            with suppress(Exception):  # its caller has gone
                close()

    def _end(self) -> None:
        """The last holder has let go, and the lock is still held."""


class _TransportLease(Lease):
    """Stands in for a transport's own ways of closing, for as long as it is held."""

    def __init__(self, transport: Any) -> None:
        super().__init__()
        self._transport = transport
        self._own = {name: method for name, method in vars(transport).items() if name in _CLOSERS}
        vars(transport).update({name: partial(self._put_off, name) for name in _CLOSERS})

    def _put_off(self, name: str, *args: object) -> None:
        self.close_with(lambda: getattr(self._transport, name)(*args))

    def _end(self) -> None:
        del _leases[id(self._transport)]
        for name in _CLOSERS:
            delattr(self._transport, name)
        vars(self._transport).update(self._own)


@contextmanager
def kept_open(http: Any) -> Iterator[None]:
    """Does nothing for None, or for an async client, whose loop wakes the readers of what it closes."""
    with ExitStack() as leased:
        for transport in (getattr(http, "_transport", None), *getattr(http, "_mounts", {}).values()):
            if hasattr(transport, "handle_request") and hasattr(transport, "__dict__"):
                with _lock:
                    lease = _leases.get(id(transport)) or _leases.setdefault(id(transport), _TransportLease(transport))
                    lease.hold()
                leased.callback(lease.release)
        yield
