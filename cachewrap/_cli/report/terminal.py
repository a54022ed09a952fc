"""The report in a terminal. This is the only module that needs rich."""

import sys
from io import TextIOWrapper

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from cachewrap._cli.report import words
from cachewrap._cli.report.summary import Data

_NAME_WIDTH = 18


def show(report: Data) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every name fits a Windows pipe's encoding.
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(Text.assemble(("cachewrap report", "bold"), ": ", words.period(report)), end="\n\n")
    if fixes := list(words.fixes(report)):
        console.print(Text.assemble((words.FIXES[0], "bold"), ". ", (words.FIXES[1], "dim")))
        console.print(_causes(fixes), "")
    console.print(
        Text("   ").join(Text.assemble(f"{title} ", _figure(value, "bold")) for title, value in words.headline(report))
    )
    console.print(words.tokens(report["total"]), style="dim")
    for headings, *rows in words.tables(report):
        console.print("", _table(headings, rows, console.width), crop=False)
    if causes := list(words.causes(report)):
        console.print("\nWhy calls missed, by dollars lost", style="bold")
        console.print(_causes(causes))
    console.print("", *words.notes(report), sep="\n", style="dim")


def _figure(text: str, style: str = "") -> Text:
    return Text(text, "red" if text.startswith("-") else "dim" if text == "unknown" else style)


def _table(headings: list[str], rows: list[list[str]], room: int) -> Table:
    # A table that overruns a narrow terminal is better than one with its names squeezed out or its figures cut.
    widths = [max(map(len, column)) + 2 for column in zip(headings, *rows, strict=True)]
    least = min(widths[0], _NAME_WIDTH) + sum(widths[1:]) - 2
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    table.width = least if least > room else None
    table.add_column(headings[0], overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    for name, *figures in rows:
        table.add_row(name, *map(_figure, figures))
    return table


def _causes(causes: list[words.Cause]) -> Table:
    table = Table.grid(Column(justify="right", style="bold", no_wrap=True), Column(overflow="fold"), padding=(1, 2))
    for cause in causes:
        title = Text.assemble((cause.title, "bold"), f" ({cause.size})")
        lines = title, Text(cause.detail, "dim"), Text(cause.fix, "green")
        table.add_row(cause.cost, Text("\n").join(filter(None, lines)))
    return table
