"""Puts off closing a socket while a thread of ours may be reading it.

Closing a socket does not wake a thread that is reading it, and that may then read the next socket to get its number.
The caller cannot know of our threads, so their `close` returns at once and takes effect later.
"""

from collections.abc import Callable
from contextlib import suppress
from threading import RLock

CLOSE_LOCK = RLock()  # reentrant, since the garbage collector closes a dropped client wherever it interrupts


class DeferredClose:
    """Puts off a close until the last holder has let go."""

    def __init__(self) -> None:
        self._holders = 0
        self._closing: Callable[[], object] | None = None

    def hold(self) -> None:
        with CLOSE_LOCK:
            self._holders += 1

    def close_with(self, close: Callable[[], object]) -> None:
        with CLOSE_LOCK:
            if self._holders:
                self._closing = close
                return
        close()

    def release(self) -> None:
        with CLOSE_LOCK:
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
