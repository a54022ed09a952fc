"""Keeps a sync httpx client's sockets open while a thread of ours may be reading one.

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
_leases: dict[int, "_Lease"] = {}


@contextmanager
def kept_open(http: Any) -> Iterator[None]:
    """Does nothing for None, or for an async client, whose loop wakes the readers of what it closes."""
    with ExitStack() as leased:
        for transport in (getattr(http, "_transport", None), *getattr(http, "_mounts", {}).values()):
            if hasattr(transport, "handle_request") and hasattr(transport, "__dict__"):
                with _lock:
                    lease = _leases.get(id(transport)) or _leases.setdefault(id(transport), _Lease(transport))
                    lease.holders += 1
                leased.callback(lease.release)
        yield


class _Lease:
    def __init__(self, transport: Any) -> None:
        self.transport, self.holders = transport, 0
        self.closing: Callable[[], object] | None = None
        self.own = {name: method for name, method in vars(transport).items() if name in _CLOSERS}
        vars(transport).update({name: partial(self._put_off, name) for name in _CLOSERS})

    def _put_off(self, name: str, *args: object) -> None:
        def close() -> None:
            getattr(self.transport, name)(*args)

        with _lock:
            if self.holders:
                self.closing = close
                return
        close()

    def release(self) -> None:
        with _lock:
            self.holders -= 1
            if self.holders:
                return
            del _leases[id(self.transport)]
            for name in _CLOSERS:
                delattr(self.transport, name)
            vars(self.transport).update(self.own)
        if self.closing:
            with suppress(Exception):  # its caller has gone
                self.closing()
