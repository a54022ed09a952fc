"""What the terminal and the page both say. Everything here is plain text, which each must show as such."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from cachewrap._base.stats import dollars
from cachewrap._cli.console import printable
from cachewrap._cli.report.summary import LABELS, Data
from cachewrap._cli.report.sums import MAX_GROUPS

KINDS = {"read": "read_tokens", "written": "write_tokens", "uncached": "uncached_tokens"}

FIXES = "What to fix first", "Each with an estimate of what it would have saved over this period."

_FORMS: dict[str, Callable[[Any], str]] = {
    "hit_rate": "{:.1%}".format,
    "write_to_read": "{:,.2f}".format,
    **dict.fromkeys(("cost", "saved", "upkeep", "could_save"), dollars),
}
_COLUMNS = {
    "calls": "Calls",
    "input_tokens": "Input",
    "hit_rate": "Hit rate",
    "write_to_read": "Write/read",
    "cost": "Cost",
    "saved": "Saved",
    "could_save": "Could save",
}


class Cause(NamedTuple):
    title: str
    cost: str
    size: str
    detail: str
    fix: str


def name(label: str | None) -> str:
    return "(none)" if label is None else printable(label)


def names(rows: list[Data]) -> list[str]:
    """A route goes by the line that calls it, and by its digest too if that line calls several."""
    sites = Counter(row.get("site") for row in rows)
    return [
        name(
            row["name"]
            if not (site := row.get("site"))
            else site
            if sites[site] == 1
            else f"{site} ({row['name'][:6]})"
        )
        for row in rows
    ]


def count(number: int, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def figure(figures: Data, key: str) -> str:
    value = figures[key]
    if value is None:
        return (
            "no reads" if key == "write_to_read" and figures["write_tokens"] and not figures["hit_rate"] else "unknown"
        )
    incomplete = key in ("cost", "saved") and figures["unpriced"]
    return _FORMS.get(key, "{:,.0f}".format)(value) + ("*" if incomplete else "")


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"


def period(report: Data) -> str:
    calls = count(report["total"]["calls"], "call")
    return f"{calls}, {' to '.join(map(moment, report['period']))} UTC" if report["period"] else calls


def headline(report: Data) -> list[tuple[str, str]]:
    return [(title, figure(report["total"], key)) for key, title in _columns(report).items() if key in _FORMS]


def tokens(figures: Data) -> str:
    return "Input tokens: " + ", ".join(f"{figure(figures, key)} {kind}" for kind, key in KINDS.items())


def tables(report: Data) -> Iterator[list[list[str]]]:
    """Each table's cells, headings first. A table in which nothing has a name would only repeat the total."""
    columns = _columns(report)
    for label in LABELS:
        table = report[f"{label}s"]
        rows = list(zip(names(table["rows"]), table["rows"], strict=True))
        rows += [("(others)", table["others"])] if table["others"] else []
        if table["others"] or any(row["name"] is not None for row in table["rows"]):
            cells = [[title, *(figure(row, key) for key in columns)] for title, row in rows]
            yield [[label.capitalize(), *columns.values()], *cells]


def fixes(report: Data) -> Iterator[Cause]:
    bill = report["total"]["cost"]
    for row in report["fixes"]:
        cause = _cause(row, LABELS[:2] if row["site"] else LABELS)
        where = f"{printable(row['site'])}: " if row["site"] else ""
        share = f"{row['cost'] / bill:.0%} of the cost, " if row["cost"] and bill and row["cost"] >= bill / 100 else ""
        yield cause._replace(title=where + cause.title, size=share + count(row["calls"], "call"))


def causes(report: Data) -> Iterator[Cause]:
    for row in report["causes"]["rows"]:
        yield _cause(row, (*LABELS[:2], "site") if row["site"] else LABELS)
    if others := report["causes"]["others"]:
        yield Cause("Other causes", figure(others, "cost"), _size(others), "", "Raise --top to see them.")


def _cause(row: Data, labels: tuple[str, ...]) -> Cause:
    title = row["reason"].replace("_", " ").capitalize() + (f" at {row['place']}" if row["place"] else "")
    seen = ", ".join(f"{label} {row[label]}" for label in labels if row[label] is not None)
    detail = f"Costliest: {row['detail']}" + (f" ({seen})" if seen else "")
    return Cause(printable(title), figure(row, "cost"), _size(row), printable(detail), printable(row["fix"]))


def _size(row: Data) -> str:
    return f"{count(row['calls'], 'call')}, {count(row['tokens'], 'token')}"


def notes(report: Data) -> Iterator[str]:
    total = report["total"]
    if total["unpriced"]:
        yield f"* {count(total['unpriced'], 'call')} had no known price and added nothing to costs or savings."
    if total["failed"]:
        yield f"{count(total['failed'], 'call')} failed with no answer and added nothing to tokens or costs."
    if total["unreported"]:
        yield f"{count(total['unreported'], 'call')} reported no cache reads and had no part in hit rates."
    if total["upkeep"]:
        yield f"The cost includes {dollars(total['upkeep'])} for warm-ups, keep-alive pings and storage."
    if total["could_save"] is not None:
        yield '"Could save" estimates what mode="on" would have saved on the calls made in observe mode.'
    for table in (*(f"{label}s" for label in LABELS), "causes"):
        if not report[table]["exact"]:
            yield f"There are over {MAX_GROUPS:,} {table}: some of a row's calls may be counted under others."
    if report["skipped_lines"]:
        yield f"Skipped {count(report['skipped_lines'], 'line')}: cut off or not a call."
    costs = "simulated, and for input only" if "arms" in report else "as billed where a response says, and otherwise"
    yield f"Costs are {costs} at list prices. Savings are against no caching."


def _columns(report: Data) -> dict[str, str]:
    observed = report["total"]["could_save"] is not None
    return {key: title for key, title in _COLUMNS.items() if observed or key != "could_save"}
