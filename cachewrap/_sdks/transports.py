"""Keeps a sync httpx client's sockets open while a thread of ours uses it.

botocore needs none of this, since urllib3 closes only idle connections.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from cachewrap._base.deferred_close import CLOSE_LOCK, DeferredClose

_CLOSERS = ("close", "__exit__")
_in_use: dict[int, "_TransportInUse"] = {}


class _TransportInUse(DeferredClose):
    """Stands in for a transport's own ways of closing, for as long as it is held."""

    def __init__(self, transport: Any) -> None:
        super().__init__()
        self._transport = transport
        self._own = {name: method for name, method in vars(transport).items() if name in _CLOSERS}
        vars(transport).update({name: partial(self._put_off, name) for name in _CLOSERS})

    def _put_off(self, name: str, *args: object) -> None:
        self.close_with(lambda: getattr(self._transport, name)(*args))

    def _end(self) -> None:
        del _in_use[id(self._transport)]
        for name in _CLOSERS:
            delattr(self._transport, name)
        vars(self._transport).update(self._own)


@contextmanager
def kept_open(http: Any) -> Iterator[None]:
    """Does nothing for None, or for an async client, whose loop wakes the readers of what it closes."""
    with ExitStack() as holding:
        for transport in (getattr(http, "_transport", None), *getattr(http, "_mounts", {}).values()):
            if hasattr(transport, "handle_request") and hasattr(transport, "__dict__"):
                with CLOSE_LOCK:
                    used = _in_use.get(id(transport)) or _in_use.setdefault(id(transport), _TransportInUse(transport))
                    used.hold()
                holding.callback(used.release)
        yield
