"""The page's pictures. Positions are percentages, so the pictures stretch while their labels keep their size."""

import math
from collections.abc import Callable, Iterator
from itertools import accumulate
from xml.etree.ElementTree import Element

from cachewrap._cli.report import words
from cachewrap._cli.report.html import tag
from cachewrap._cli.report.summary import Data


def tokens_chart(timeline: list[Data]) -> Element:
    """A stacked bar for each bucket, as tall as the mean prompt of its calls."""
    top = _ceiling(max((bucket["input_tokens"] or 0) / max(bucket["calls"], 1) for bucket in timeline))
    bars = []
    for x, bucket in enumerate(timeline):
        sizes = {kind: bucket[key] or 0 for kind, key in words.KINDS.items()}
        sizes["unreported"] = (bucket["input_tokens"] or 0) - sum(sizes.values())
        heights = {kind: size / max(bucket["calls"], 1) / top for kind, size in sizes.items() if size > 0}
        parts = [
            tag(f"rect.{kind}", x=x + 0.1, y=f"{1 - reach:.4f}", width=0.8, height=f"{height:.4f}")
            for (kind, height), reach in zip(heights.items(), accumulate(heights.values()), strict=True)
        ]
        tip = f"{words.moment(bucket['start'])}, {words.count(bucket['calls'], 'call')}\n{words.tokens(bucket)}"
        bars.append(tag("g.bar", tag("title", tip), *parts))
    return _plot("Input tokens per call over time", timeline, top, "{:,.10g}".format, bars)


def cost_chart(timeline: list[Data]) -> Element:
    """The running cost, and what it would have been with no caching."""
    paid = list(accumulate((bucket["cost"] or 0 for bucket in timeline), initial=0))
    plain = list(accumulate(((bucket["cost"] or 0) + (bucket["saved"] or 0) for bucket in timeline), initial=0))
    top = _ceiling(max(paid + plain))
    low, high = ([f"{x},{1 - cost / top:.4f}" for x, cost in enumerate(line)] for line in (paid, plain))
    marks = [
        tag("polygon.gap" if plain[-1] >= paid[-1] else "polygon.gap.loss", points=" ".join(low + high[::-1])),
        tag("polyline.plain", points=" ".join(high)),
        tag("polyline.paid", points=" ".join(low)),
    ]
    digits = 0 if top > 10 else 2 if top > 0.1 else 4
    return _plot("Running cost against no caching", timeline, top, lambda cost: f"${cost:,.{digits}f}", marks)


def prompt_map(prompt: Data) -> Element:
    """A prompt from left to right: its sections, how far it is stable, its breakpoints and where it broke."""
    end, broke_at = prompt["end"], prompt.get("broke_at")

    def share(tokens: int) -> str:
        return f"{min(tokens / max(end, 1), 1):.2%}"

    def span(name: str, size: int, title: str, text: str = "") -> Element:
        return tag(f"div.{name}", text, style=f"width:{share(size)}", title=f"{title}: about {size:,} tokens")

    def pin(name: str, at: int, title: str) -> Element:
        return tag(f"div.{name}", style=f"left:{share(at)}", title=f"{title} at about token {at:,}")

    def sections() -> Iterator[Element]:
        start = 0
        for title, stop in (("tools", prompt["tools_end"]), ("system", prompt["system_end"]), ("messages", end)):
            if stop > start:
                yield span("section", stop - start, title, title)
                start = stop

    track = [span("stable", prompt["stable_end"], "Same as an earlier prompt")]
    track += [pin("breakpoint", at, "Breakpoint") for at in prompt["breakpoints"]]
    track += [] if broke_at is None else [pin("break", broke_at, "Breaks")]
    return tag(
        "div.map",
        tag("div.track" if broke_at is None else "div.track.broken", *track),
        tag("div.sections", *sections()),
    )


def _plot(title: str, timeline: list[Data], top: float, label: Callable[[float], str], marks: list[Element]) -> Element:
    """Axes around marks that are drawn one unit wide for each bucket and one unit tall in all."""
    ticks = [tag("span", label(top * quarter / 4)) for quarter in range(4, -1, -1)]
    times = [tag("span", words.moment(timeline[at]["start"])) for at in (0, len(timeline) // 2, -1)]
    picture = tag(
        "svg", *marks, viewBox=f"0 0 {len(timeline)} 1", preserveAspectRatio="none", role="img", aria_label=title
    )
    return tag("div.plot", tag("div.y", *ticks), picture, tag("div.x", *times))


def _ceiling(value: float) -> float:
    """A top for an axis whose quarters are round numbers."""
    unit = 10.0 ** math.floor(math.log10(value)) if value > 0 else 1
    return next(step * unit for step in (1.2, 1.6, 2, 2.4, 3.2, 4, 6, 8, 10) if step * unit >= value)
