"""The report as one page, with no script and nothing to fetch."""

from collections.abc import Iterator
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from cachewrap._cli.console import printable
from cachewrap._cli.report import charts, words
from cachewrap._cli.report.html import tag
from cachewrap._cli.report.summary import Data


def page(report: Data) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", "cachewrap report"),
        tag("style", files(__package__).joinpath("page.css").read_text(encoding="utf-8")),
    )
    body = tag(
        "body",
        tag("header", tag("h1", "cachewrap report"), tag("p", words.period(report))),
        *_losses("fixes", *words.FIXES, words.fixes(report)),
        tag(
            "dl.headline",
            *(tag("div", tag("dt", title), _figure("dd", value)) for title, value in words.headline(report)),
        ),
        tag("div.pair", *_history(report)),
        *_losses("causes", "Why calls missed", "Ranked by dollars paid above the read price.", words.causes(report)),
        *_maps(report),
        *(tag("section.table", _table(headings, rows)) for headings, *rows in words.tables(report)),
        tag("footer", *(tag("p", note) for note in words.notes(report))),
    )
    return "<!doctype html>\n" + tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")


def _figure(name: str, text: str) -> Element:
    return tag(name + (".negative" if text.startswith("-") else ".unknown" if text == "unknown" else ""), text)


def _section(title: str, caption: str, *content: Element) -> Element:
    return tag("section", tag("h2", title), tag("p.caption", caption), *content)


def _legend(**keys: str) -> Element:
    return tag("ul.legend", *(tag(f"li.{key}", text) for key, text in keys.items()))


def _history(report: Data) -> Iterator[Element]:
    timeline, total = report["timeline"], report["total"]
    if not timeline:
        return
    single = all(bucket["calls"] <= 1 for bucket in timeline)
    bar = "one call" if single else f"the mean over {_duration(report['bucket_seconds'])}"
    unreported = {"unreported": "not reported"} if total["unreported"] else {}
    yield _section(
        "Input tokens per call",
        f"Each bar is {bar}. Idle time is left out.",
        charts.tokens_chart(timeline),
        _legend(read="read", written="written", uncached="uncached", **unreported),
    )
    if total["cost"] is None:
        yield _section("Cost against no caching", "Unknown: no call has a known price.")
    else:
        yield _section(
            "Cost against no caching",
            "Running total of the priced calls.",
            charts.cost_chart(timeline),
            _legend(paid="cost", plain="with no caching"),
        )


def _duration(seconds: float) -> str:
    size, unit = next((pair for pair in ((3600, "h"), (60, "min")) if seconds >= pair[0]), (1, "s"))
    return f"{seconds / size:g} {unit}"


def _losses(kind: str, title: str, caption: str, causes: Iterator[words.Cause]) -> Iterator[Element]:
    items = [
        tag(
            "li",
            tag("div.lost", _figure("b", cause.cost), tag("small", cause.size)),
            tag("div", tag("h3", cause.title), tag("p.caption", cause.detail), tag("p.fix", cause.fix)),
        )
        for cause in causes
    ]
    if items:
        yield _section(title, caption, tag(f"ol.losses.{kind}", *items))


def _maps(report: Data) -> Iterator[Element]:
    named = zip(words.names(routes := report["routes"]["rows"]), routes, strict=True)
    if maps := [_map(name, route, **route["example"]) for name, route in named if "example" in route]:
        yield _section(
            "Prompts by route",
            "Each route's worst break or, if it never broke, its longest prompt. Positions are estimates.",
            _legend(stable="stable", fresh="new", broken="lost to a change", breakpoint="breakpoint"),
            *maps,
        )


def _map(name: str, route: Data, prompt: Data, detail: str | None, model: str | None, step: str | None) -> Element:
    title = " · ".join(words.name(label) for label in (route["name"] and name, step, model) if label is not None)
    facts = f"{prompt['end']:,} tokens, {prompt['stable_end']:,} stable · hit rate {words.figure(route, 'hit_rate')}"
    figure = tag("figure", tag("figcaption", tag("h3", title), tag("small", facts)), charts.prompt_map(prompt))
    if detail:
        figure.append(tag("p.negative", f"Breaks at about token {prompt['broke_at']:,}: {printable(detail)}"))
    return figure


def _table(headings: list[str], rows: list[list[str]]) -> Element:
    body = (tag("tr", tag("td", name), *(_figure("td", text) for text in figures)) for name, *figures in rows)
    return tag("table", tag("thead", tag("tr", *(tag("th", text) for text in headings))), tag("tbody", *body))
