"""Puts the saving ahead of the report's own tables, in a terminal and on the page."""

from xml.etree.ElementTree import tostring

from cachewrap._base.data import Json
from cachewrap._cli.replay import words
from cachewrap._cli.report.html import tag
from cachewrap._cli.report.page import page as report_page


def terminal(report: Json) -> None:
    from rich.console import Console

    from cachewrap._cli.report.terminal import show

    console = Console(markup=False, emoji=False, highlight=False)
    console.print(words.headline(report), style="bold", end="\n\n")
    if line := report["wrap"]:
        # Unbroken and in ASCII, so that it can be pasted from any terminal.
        console.print(f"    {line.encode('ascii', 'backslashreplace').decode()}\n", style="green", soft_wrap=True)
    for promise in words.promises(report):
        console.print(promise, end="\n\n")
    console.print("   ".join(map(" ".join, words.arms(report))), end="\n\n")
    console.print(*words.notes(report), "", sep="\n", style="dim")
    show(report)


def page(report: Json) -> str:
    saving = tag(
        "section",
        tag("h2", words.headline(report)),
        *([tag("p", tag("code", report["wrap"]))] if report["wrap"] else []),
        *(tag("p", promise) for promise in words.promises(report)),
    )
    arms = tag("dl.headline", *(tag("div", tag("dt", title), tag("dd", cost)) for title, cost in words.arms(report)))
    notes = tag("section", *(tag("p.caption", note) for note in words.notes(report)))
    opening = "".join(tostring(part, encoding="unicode", method="html") for part in (saving, arms, notes))
    head, end, rest = report_page(report).partition("</header>")
    return head + end + opening + rest
