"""Keeps our own faults away from the caller's request."""

import logging
import warnings
from pathlib import Path
from traceback import walk_tb
from types import TracebackType

MOST_REMEMBERED = 1000
_warned: dict[object, object] = {}


class CacheWarning(UserWarning):
    """Something about caching needs attention. The call itself went through."""


def warn_once(topic: object, message: str) -> None:
    first = object()  # of several threads, only one can set it
    if len(_warned) >= MOST_REMEMBERED:
        _warned.clear()  # a repeat is better than silence
    if _warned.setdefault(topic, first) is not first:
        return
    try:
        warnings.warn(f"cachewrap: {message}", CacheWarning, stacklevel=2)
    except CacheWarning:  # warnings are errors in this process, and a call must not fail over one
        logging.getLogger("cachewrap").warning(message)


class Guard:
    """A `with` block whose exceptions become one warning. Interrupts and cancellations pass."""

    def __init__(self, consequence: str) -> None:
        self.consequence = consequence

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        self.report(error)
        return True

    def report(self, error: Exception) -> None:
        where = ""
        for frame, line in walk_tb(error.__traceback__):
            where = f"{Path(frame.f_code.co_filename).name}:{line}"
        # Other messages may quote the prompt.
        detail = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
        warn_once((self.consequence, type(error)), f"{self.consequence} ({type(error).__name__}{detail} at {where}).")
