"""`cachewrap report`: logs are folded into a `Summary`, whose plain data is shown as JSON, tables or a page."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from json import dumps
from pathlib import Path

from cachewrap._cli.console import fail, printable
from cachewrap._cli.progress import progress
from cachewrap._cli.report.page import page
from cachewrap._cli.report.summary import Summary
from cachewrap._stats import log

_TOP = 10


def run(logs: Sequence[str], *, json: bool = False, html: str | None = None, top: int | None = None) -> int:
    if not (json or html or find_spec("rich")):
        return fail("the terminal report needs the extra cachewrap[report]; --json and --html work without it")
    try:
        if html and _is_log(html):  # `--html *.jsonl`, with the page's name forgotten
            return fail(f"{html}: this is a call log; give --html the name of the page to write")
        summary = _summarize(logs)
        if html:
            Path(html).write_text(page(summary.report(top or _TOP)), encoding="utf-8")
            print(f"Wrote {printable(html)}", file=sys.stderr)
        if json:
            print(dumps(summary.report(top)))
        elif not html:
            from cachewrap._cli.report.terminal import show

            show(summary.report(top or _TOP))
    except OSError as error:
        return fail(f"{error.filename or 'output'}: {error.strerror}")
    except log.LogError as error:
        return fail(error)
    return 0


def _summarize(logs: Sequence[str]) -> Summary:
    summary = Summary()
    paths = dict.fromkeys(logs)  # Overlapping globs name a file twice.
    with progress("Reading", sum(map(os.path.getsize, paths))) as advance, _no_collections():
        for path in paths:
            for record in log.read(path, advance):
                summary.add(record)
    return summary


@contextmanager
def _no_collections() -> Iterator[None]:
    """Summing makes no cycles, and with very many routes the search for them would nearly double its time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _is_log(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return path.endswith(".gz") or log.LINE_START.encode() in file.read(100)
