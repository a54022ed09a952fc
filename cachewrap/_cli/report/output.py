"""Gives a command's figures as a page, as JSON or as tables, whichever was asked for."""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from json import dumps
from pathlib import Path

from cachewrap._cli.console import printable
from cachewrap._cli.report.summary import Data

NEEDS_RICH = "the terminal report needs the extra cachewrap[report]; --json and --html work without it"
_TOP = 10


def can_show(json: bool, html: str | None) -> bool:
    return bool(json or html or find_spec("rich"))


def present(
    report: Callable[[int | None], Data],
    page: Callable[[Data], str],
    terminal: Callable[[Data], None],
    *,
    json: bool,
    html: str | None,
    top: int | None,
) -> None:
    """`report` gives the figures with so many rows in each table, or with all of them."""
    if html:
        Path(html).write_text(page(report(top or _TOP)), encoding="utf-8")
        print(f"Wrote {printable(html)}", file=sys.stderr)
    if json:
        print(dumps(report(top)))
    elif not html:
        terminal(report(top or _TOP))
