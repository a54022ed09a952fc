"""The report as one page with pictures. It has no script and fetches nothing.

Sizes in the pictures are percentages, so the pictures stretch while their labels keep their size.
"""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from importlib.resources import read_text
from itertools import accumulate
from xml.etree.ElementTree import Element, tostring

from cachewrap._base.data import Json
from cachewrap._cli.report.document import TOKEN_KINDS, count, document, figure, moment, named, section, tag, tokens

_FRAME = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>cachewrap report</title>
<style>{style}</style>
{body}
</html>
"""


def page(report: Json, opening: Iterable[Element]) -> str:
    body = tag("body", *opening, *document(report, _pictures(report)))
    return _FRAME.format(style=read_text(__package__, "page.css"), body=tostring(body, "unicode", "html"))


def _pictures(report: Json) -> Iterator[Element]:
    if report["timeline"]:
        yield tag("div.pair", _tokens_chart(report), _cost_chart(report))
    if maps := [_prompt_map(name, route) for name, route in named(report["routes"]["rows"]) if "example" in route]:
        yield section(
            "Prompts by route",
            "Each route's worst break or, if it never broke, its longest prompt. Positions are estimates.",
            _legend(
                stable="stable",
                unread="stable, with no hits",
                fresh="new",
                broken="lost to a change",
                breakpoint="breakpoint",
            ),
            *maps,
        )


def _tokens_chart(report: Json) -> Element:
    """Draws a stacked bar for each bucket, as tall as the mean prompt of its calls."""
    timeline = report["timeline"]

    def mean(bucket: Json, key: str) -> float:
        return float(bucket[key] or 0) / max(bucket["calls"], 1)

    top = _round_up(max(mean(bucket, "input_tokens") for bucket in timeline))
    bars = tag("div.bars")
    for bucket in timeline:
        parts = [tag(f"div.{kind}", style=f"height:{mean(bucket, key) / top:.2%}") for kind, key in TOKEN_KINDS.items()]
        whole = tag("div.unreported", style=f"height:{mean(bucket, 'input_tokens') / top:.2%}")
        tip = f"{moment(bucket['start'])}, {count(bucket['calls'], 'call')}\n{tokens(bucket)}"
        bars.append(tag("div.bar", whole, *parts, title=tip))
    is_mean = any(bucket["calls"] > 1 for bucket in timeline)
    bar = f"the mean over {timedelta(seconds=report['bucket_seconds'])} (h:mm:ss)" if is_mean else "one call"
    return section(
        "Input tokens per call",
        f"Each bar is {bar}. Idle time is left out.",
        _plot(bars, timeline, top, unit=""),
        _legend(read="read", written="written", uncached="uncached", unreported="not reported"),
    )


def _cost_chart(report: Json) -> Element | None:
    """Draws the running cost, and what it would have been with no caching."""
    if report["total"]["cost"] is None:
        return None
    timeline = report["timeline"]
    paid = list(accumulate((bucket["cost"] or 0 for bucket in timeline), initial=0))
    plain = list(accumulate(((bucket["cost"] or 0) + (bucket["saved"] or 0) for bucket in timeline), initial=0))
    top = _round_up(max(paid + plain))
    lines = tag("svg", viewBox=f"0 0 {len(timeline)} 1", preserveAspectRatio="none")
    for kind, costs in (("plain", plain), ("paid", paid)):
        points = " ".join(f"{x},{1 - cost / top:.4f}" for x, cost in enumerate(costs))
        lines.append(tag(f"polyline.{kind}", points=points))
    return section(
        "Cost against no caching",
        "Running total of the priced calls.",
        _plot(lines, timeline, top, unit="$"),
        _legend(paid="cost", plain="with no caching"),
    )


def _plot(picture: Element, timeline: list[Json], top: float, unit: str) -> Element:
    """Puts axes around a picture."""
    ticks = [tag("span", f"{unit}{value:,.10g}") for value in (top, top / 2, 0)]
    times = [tag("span", moment(timeline[index]["start"])) for index in (0, len(timeline) // 2, -1)]
    return tag("div.plot", tag("div.y", *ticks), picture, tag("div.x", *times))


def _round_up(value: float) -> float:
    """Gives a top of two digits for an axis. Rounding takes off at most 5%, so 6% is added first."""
    return float(f"{value * 1.06:.2g}") or 1


def _legend(**texts: str) -> Element:
    return tag("ul.legend", *(tag(f"li.{kind}", text) for kind, text in texts.items()))


def _prompt_map(name: str, route: Json) -> Element:
    """Draws a prompt from left to right: its sections, how far it is stable, its breakpoints and where it broke."""
    example = route["example"]
    prompt = example["prompt"]

    def mark(kind: str, title: str, at: int, text: str = "") -> Element:
        share = min(at / max(prompt["end"], 1), 1)
        return tag(f"div.{kind}", text, style=f"--at:{share:.2%}", title=f"{title} about token {at:,}")

    kind = "stable" if route["hit_rate"] else "unread"
    track = tag("div.track", mark(kind, "The same as an earlier prompt up to", prompt["stable_end"]))
    track.extend(mark("breakpoint", "A breakpoint at", at) for at in prompt["breakpoints"])
    if prompt.get("broke_at") is not None:
        track.set("class", "track broken")
        track.append(mark("break", "It breaks at", prompt["broke_at"]))
    starts = {"tools": 0, "system": prompt["tools_end"], "messages": prompt["system_end"]}
    sections = [mark("section", "It starts at", at, part) for part, at in starts.items()]
    title = " · ".join(filter(None, (name, example["step"], example["model"])))
    facts = f"{prompt['end']:,} tokens, {prompt['stable_end']:,} stable · hit rate {figure(route, 'hit_rate')}"
    return tag(
        "figure", tag("figcaption", tag("h3", title), tag("small", facts)), track, tag("div.sections", *sections)
    )
