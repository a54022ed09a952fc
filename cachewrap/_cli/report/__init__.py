"""`cachewrap report`: logs are folded into a `Summary`, whose plain data is shown as JSON, tables or a page."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cachewrap._cli.console import fail
from cachewrap._cli.progress import progress
from cachewrap._cli.report.output import NEEDS_RICH, can_show, present
from cachewrap._cli.report.page import page
from cachewrap._cli.report.summary import Data, Summary
from cachewrap._stats import log


def run(logs: Sequence[str], *, json: bool = False, html: str | None = None, top: int | None = None) -> int:
    if not can_show(json, html):
        return fail(NEEDS_RICH)
    try:
        if html and _is_log(html):  # `--html *.jsonl`, with the page's name forgotten
            return fail(f"{html}: this is a call log; give --html the name of the page to write")
        present(_summarize(logs).report, page, _terminal, json=json, html=html, top=top)
    except OSError as error:
        return fail(f"{error.filename or 'output'}: {error.strerror}")
    except log.LogError as error:
        return fail(error)
    return 0


def _terminal(report: Data) -> None:
    from cachewrap._cli.report.terminal import show  # only now, since it needs rich

    show(report)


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
