"""Gives a call's records, and those of the requests made for it, to its steps, its hooks and its log."""

import os
from collections.abc import Sequence
from contextvars import copy_context

from cachewrap._base.guard import Guard
from cachewrap._call.options import Hook
from cachewrap._stats import log
from cachewrap._stats.collector import Record, Totals

_HOOK = Guard("an on_call hook failed")
_LOG = Guard("the call log could not be written")


class Reporter:
    def __init__(self, totals: Sequence[Totals], hooks: Sequence[Hook], path: str | None) -> None:
        self._totals, self._hooks, self._paths = totals, hooks, {path, os.environ.get("CACHEWRAP_LOG")}
        self._context = copy_context() if hooks else None
        """The hooks run in the caller's context, whichever thread ends the call."""

    def count(self, record: Record) -> None:
        for totals in self._totals:
            totals.add(record)

    def publish(self, record: Record) -> None:
        record.ended = True
        if self._context is not None:
            for hook in self._hooks:
                with _HOOK:
                    self._context.copy().run(hook, record.stats)
        for path in filter(None, self._paths):
            with _LOG:
                log.append(path, record.stats)
