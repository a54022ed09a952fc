"""`cachewrap report`: `summary` sums call logs, `document` puts the sums into words, and `page` adds pictures."""

import gc
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from io import TextIOWrapper
from json import dumps
from pathlib import Path
from xml.etree.ElementTree import Element

from cachewrap._base.data import Json
from cachewrap._base.progress import progress
from cachewrap._cli import Stop, printable
from cachewrap._cli.report.document import document
from cachewrap._cli.report.page import page
from cachewrap._cli.report.summary import Summary
from cachewrap._stats import log

DEFAULT_ROWS = 10
_STYLES = {"h1": "bold", "h2": "bold", "b": "bold", "dd": "bold", "caption": "dim", "fix": "green", "negative": "red"}


def run(logs: Sequence[str], json: bool, html: str | None, top: int | None) -> int:
    output = Output(json, html, top)
    summary = Summary()
    paths = dict.fromkeys(logs)  # Overlapping globs name a file twice.
    gc.disable()  # Summing makes no cycles, and with very many routes the search for them would add half to its time.
    try:
        with progress("Reading", sum(map(os.path.getsize, paths))) as advance:
            for path in paths:
                for line in log.read(path, advance):
                    summary.add(line)
        output.give(summary.report)
    finally:
        gc.enable()
    return 0


@dataclass
class Output:
    """The forms in which a report was asked for. They are checked before any log is read."""

    json: bool
    html: str | None
    top: int | None

    def __post_init__(self) -> None:
        if not (self.json or self.html or find_spec("rich")):
            raise Stop("the terminal report needs the extra cachewrap[report]; --json and --html work without it")
        # With `--html *.jsonl`, the page's name was forgotten.
        if self.html and os.path.isfile(self.html) and not _is_page_or_empty(Path(self.html)):
            raise Stop(f"{self.html}: this file exists and is not a page; give --html the name of the page to write")

    def give(self, report: Callable[[int | None], Json], opening: Sequence[Element] = ()) -> None:
        """`report` gives the figures with so many rows in each table, or with all of them."""
        rows = self.top or DEFAULT_ROWS
        if self.html:
            Path(self.html).write_text(page(report(rows), opening), encoding="utf-8")
            print(f"Wrote {printable(self.html)}", file=sys.stderr)
        if self.json:
            print(dumps(report(self.top)))
        elif not self.html:
            _print([*opening, *document(report(rows))])


def _is_page_or_empty(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) in (b"<", b"")


def _print(parts: Iterable[Element]) -> None:
    """Shows a document in the terminal. Nothing else needs rich."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def text(element: Element, gap: str = " ") -> Text:
        if len(element):
            return Text(gap).join(map(text, element))
        return Text(element.text or "", _STYLES.get(element.get("class") or element.tag, ""))

    def show(element: Element) -> None:
        match element.tag:
            case "header" | "section" | "article" | "footer":
                for child in element:
                    if child.tag == "article":
                        console.print()
                    show(child)
            case "table":
                (name, *headings), *rows = element
                columns = [Column(text(heading), justify="right") for heading in headings]
                names = Column(text(name), max_width=40, overflow="fold")
                table = Table(
                    names, *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
                )
                for row in rows:
                    table.add_row(*map(text, row))
                Console(width=1000).print(table)  # It may overrun a narrow terminal, but no figure is cut.
            case "code":  # It is unbroken and in ASCII, so that it can be pasted from any terminal.
                print(f"\n    {text(element).plain.encode('ascii', 'backslashreplace').decode()}\n")
            case "dl":
                console.print(text(element, gap="   "))
            case _:
                console.print(text(element))

    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every name fits a Windows pipe's encoding.
    console = Console()
    for part in parts:
        show(part)
        console.print()
