"""What the report says, as one tree of HTML elements. The page adds pictures to it, and a terminal shows its text."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from xml.etree.ElementTree import Element

from cachewrap._base.data import Json
from cachewrap._base.stats import dollars
from cachewrap._cli import printable
from cachewrap._cli.report.summary import LABELS

_HEADLINE = {
    "cost": "Cost",
    "input_cost": "Input cost",
    "output_cost": "Output cost",
    "hit_rate": "Hit rate",
    "saved": "Saved",
    "saved_per_month": "Saved a month",
    "could_save": "Could save",
    "could_save_per_month": "Could save a month",
}
_COLUMNS = {
    "calls": "Calls",
    "input_tokens": "Tokens in",
    "hit_rate": "Hit rate",
    "write_to_read": "Write/read",
    "cost": "Cost",
    "input_cost": "Input cost",
    "saved": "Saved",
    "could_save": "Could save",
}
TOKEN_KINDS = {"read": "read_tokens", "written": "write_tokens", "uncached": "uncached_tokens"}
_LOSING_TITLES = {"cost": "Cost", "saved": "Saved"}
_LOSS_TITLES = {"calls": "Calls", "tokens": "Tokens", "cost": "Lost"}
_OPTIONS_NOTE = (
    "Options at one place are alternatives, and overlap with its fixes. "
    "Give replays_thinking=False only if no reply's reasoning is ever sent back from there."
)
_CALL_NOTES = {
    "unpriced": "* {} had no known price and added nothing to costs or savings.",
    "failed": "{} failed with no answer and added nothing to tokens or costs.",
    "unreported": "{} reported no cache reads and had no part in hit rates.",
}


def tag(name: str, /, *content: Element | str | None, **attributes: str) -> Element:
    """Makes an element, whose `name` may carry a class, as in `p.caption`. No text can be taken for markup."""
    name, _, kind = name.partition(".")
    element = Element(name, attributes | {"class": kind})
    element.text = printable("".join(part for part in content if isinstance(part, str)))
    element.extend(part for part in content if isinstance(part, Element))
    return element


def document(report: Json, pictures: Iterable[Element] = ()) -> Iterator[Element]:
    total = report["total"]
    period = f", {' to '.join(map(moment, report['period']))} UTC" if report["period"] else ""
    yield tag("header", tag("h1", "cachewrap report"), tag("p.caption", count(total["calls"], "call"), period))
    yield headline({title: figure(total, key) for key, title in _known(_HEADLINE, total).items()})
    yield tag("p.caption", tokens(total), ". Monthly figures assume this rate, and need a log of a day or more.")

    if (losing := report["losing_routes"])["rows"]:
        yield _table("Routes that cost more than no caching", _LOSING_TITLES, named(losing["rows"]), losing["others"])
    if report["fixes"]:
        caption = "Each has an estimate of what it would have saved over this period."
        yield section("What to fix first", caption, *(_fix(row, total["cost"]) for row in report["fixes"]))
    given = set(map(_option, report["fixes"]))
    if options := [(_option(row), row) for row in report["options"] if _option(row) not in given]:
        yield _table("Options for wrap", {"calls": "Calls", "cost": "Would save"}, options, None)
        yield tag("p.caption", _OPTIONS_NOTE)
    yield from pictures

    titles = _known(_COLUMNS, total)
    for label in LABELS:
        table = report[f"{label}s"]
        if table["others"] or any(row["name"] for row in table["rows"]):  # Otherwise it would only repeat the total.
            yield _table(label.capitalize(), titles, named(table["rows"]), table["others"])
    if causes := [(_cause(row), row) for row in report["causes"]["rows"] if row["cost"] != 0]:
        others = report["causes"]["others"]
        yield _table("Why calls missed", _LOSS_TITLES, causes, others if others and others["cost"] != 0 else None)
    yield tag("footer", *(tag("p.caption", note) for note in notes(report)))


def _known(titles: dict[str, str], total: Json) -> dict[str, str]:
    return {key: title for key, title in titles.items() if total[key] is not None}


def section(title: str, caption: str, *content: Element) -> Element:
    return tag("section", tag("h2", title), tag("p.caption", caption), *content)


def headline(figures: dict[str, str]) -> Element:
    return tag("dl", *(tag("div", tag("dt", title), _cell("dd", text)) for title, text in figures.items()))


def _fix(row: Json, bill: float | None) -> Element:
    size = count(row["calls"], "call")
    if row["cost"] and bill and row["cost"] >= bill / 100:
        size = f"{row['cost'] / bill:.0%} of the cost, {size}"
    seen = ", ".join(f"{label} {row[label]}" for label in ("model", "step") if row[label])
    return tag(
        "article",
        tag("h3", tag("b", figure(row, "cost")), tag("span", fix_title(row)), tag("small", f"({size})")),
        tag("p.caption", f"Costliest: {row['detail']}", seen and f" ({seen})"),
        tag("p.fix", row["fix"]),
    )


def fix_title(row: Json) -> str:
    where = row["site"] or row["route"]
    return f"{where}: {_cause(row)}" if where else _cause(row)


def _option(row: Json) -> str:
    return f"{row['site'] or '(none)'}: {row['option']}"


def _cause(row: Json) -> str:
    reason: str = row["reason"].replace("_", " ").capitalize()
    return f"{reason} at {row['place']}" if row["place"] else reason


def _table(heading: str, titles: dict[str, str], rows: list[tuple[str, Json]], others: Json | None) -> Element:
    table = tag("table", tag("tr", tag("th", heading), *(tag("th", title) for title in titles.values())))
    for name, row in [*rows, ("(others)", others)]:
        if row:
            table.append(tag("tr", tag("td", name), *(_cell("td", figure(row, key)) for key in titles)))
    return tag("section", table)


def _cell(name: str, text: str) -> Element:
    return tag(f"{name}.negative" if text.startswith("-") else name, text)


def named(rows: list[Json]) -> list[tuple[str, Json]]:
    """Names each row. A route goes by the line that calls it, and by its digest too if that line calls several."""
    routes_at = Counter(row.get("site") for row in rows)

    def name(row: Json) -> str:
        if not (site := row.get("site")):
            return row["name"] or "(none)"
        return f"{site} ({row['name'][:6]})" if routes_at[site] > 1 else str(site)

    return [(name(row), row) for row in rows]


def notes(report: Json) -> Iterator[str]:
    total = report["total"]
    for key, note in _CALL_NOTES.items():
        if total[key]:
            yield note.format(count(total[key], "call"))
    if total["upkeep"]:
        yield f"The cost includes {dollars(total['upkeep'])} for warm-ups, keep-alive pings and storage."
    if total["could_save"] is not None:
        yield '"Could save" estimates what mode="on" would have saved on the calls made in observe mode.'
    for table in ("models", "steps", "routes", "causes"):
        if not report[table]["exact"]:
            yield f"There are very many {table}: some of a row's calls may be counted under others."
    if report["skipped_lines"]:
        yield f"Skipped {count(report['skipped_lines'], 'line')}: cut off or not a call."
    costs = "simulated, and for input only" if "arms" in report else "as billed where a response says, and otherwise"
    yield f"Costs are {costs} at list prices. Savings are against no caching."


def figure(figures: Json, key: str) -> str:
    """Writes out one of a row's figures. A star marks dollars that leave out calls with no known price."""
    value = figures[key]
    match key:
        case "write_to_read" if value is None and figures["write_tokens"] and not figures["hit_rate"]:
            return "no reads"
        case _ if value is None:
            return "unknown"
        case _ if key.endswith(("calls", "tokens")):
            return f"{value:,.0f}"
        case "hit_rate":
            return f"{value:.1%}"
        case "write_to_read":
            return f"{value:,.2f}"
    return f"{dollars(value)}*" if figures.get("unpriced") else dollars(value)


def tokens(figures: Json) -> str:
    return "Input tokens: " + ", ".join(f"{figure(figures, key)} {kind}" for kind, key in TOKEN_KINDS.items())


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,.0f} {noun}s"


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"
