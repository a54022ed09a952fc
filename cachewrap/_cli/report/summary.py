"""Sums the lines of call logs, in bounded memory. `Summary.report` is what `--json` prints, so its keys are public."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from math import inf

from cachewrap._base.data import Json
from cachewrap._base.stats import AMOUNTS, add_amounts

LABELS = ("model", "step", "route")
YEAR_5000 = 9.6e10
"""A later time is not in Unix seconds."""
MAX_GROUPS = 20_000
MAX_BUCKETS = 160
FIXES_SHOWN = 3

# These are in microseconds. Each divides the next, so that buckets merge exactly; after the last they double.
_SPANS = (1000, 100_000, 1_000_000, 10_000_000, 60_000_000, 300_000_000, 600_000_000, 3_600_000_000, 10_800_000_000)
_WITHOUT_A_FIX = ("first_use", "provider_miss", "unknown")
# Text that is out of order is seen as a change the first time, and both have one fix.
_SAME_FIX = {"system_changed": "out_of_order", "message_changed": "out_of_order"}
# For these reasons each place is a separate cause. For the rest, the place only moves with the conversation.
_PLACED = ("tools_changed", "system_changed", "setting_changed")
# The numbers of lines, messages and tools differ from call to call.
_DRIFTING = re.compile(r", lines? [\d-]+|(?<!system)(?<!instruction)\[\d+\](\.\w+\[\d+\])*")


@dataclass(slots=True)
class Group:
    """The sums of some calls, and the line of the one that weighs most."""

    name: Hashable
    sums: Json
    example: Json
    weight: tuple[float, ...]


class Groups:
    """Sums by name. When there are too many names, the cheapest are summed together to make room."""

    def __init__(self) -> None:
        self._groups: dict[Hashable, Group] = {}
        self._dropped: Json = {}

    def add(self, name: Hashable, amounts: Json, line: Json, weight: tuple[float, ...] = ()) -> None:
        if group := self._groups.get(name):
            add_amounts(group.sums, amounts)
            if weight >= group.weight:
                group.example = line
                group.weight = weight
            return
        if len(self._groups) >= MAX_GROUPS:
            leading, self._dropped = self.split(MAX_GROUPS // 5)
            self._groups = {group.name: group for group in leading}
        self._groups[name] = Group(name, amounts.copy(), line, weight)

    def split(self, count: int | None) -> tuple[list[Group], Json]:
        """Gives the `count` costliest groups, and the sums of all the rest."""
        ranked = sorted(self._groups.values(), key=lambda group: _rank(group.sums), reverse=True)
        leading = ranked[:count]
        rest = self._dropped.copy()
        for group in ranked[len(leading) :]:
            add_amounts(rest, group.sums)
        return leading, rest

    def table(self, count: int | None, figures: Callable[[Json], Json], about: Callable[[Group], Json]) -> Json:
        leading, rest = self.split(count)
        return {
            "rows": [about(group) | figures(group.sums) for group in leading],
            "others": figures(rest) if rest else None,
            "exact": not self._dropped,
        }


def _rank(sums: Json) -> tuple[float, float]:
    return sums.get("cost") or 0, sums.get("input_tokens") or sums.get("tokens", 0)


class Timeline:
    """Sums by time, in the narrowest buckets of which few enough are occupied. A small log gets one for each call."""

    def __init__(self) -> None:
        self.span = 1
        self.buckets: dict[int, Json] = {}
        self.first = inf
        self.last = -inf

    def add(self, seconds: float, amounts: Json) -> None:
        self.first = min(self.first, seconds)
        self.last = max(self.last, seconds)
        self._add(int(seconds * 1e6), amounts)
        while len(self.buckets) > MAX_BUCKETS:
            self.span = next((span for span in _SPANS if span > self.span), self.span * 2)
            narrow = self.buckets
            self.buckets = {}
            for start, sums in narrow.items():
                self._add(start, sums)

    def _add(self, time: int, amounts: Json) -> None:
        add_amounts(self.buckets.setdefault(time - time % self.span, {}), amounts)


class Summary:
    def __init__(self) -> None:
        self._models = Groups()
        self._steps = Groups()
        self._routes = Groups()
        self._causes = Groups()
        self._fixes = Groups()
        self._timeline = Timeline()
        self._skipped = 0

    def add(self, line: Json | None) -> None:
        """Counts a line of a call log, where `None` is a damaged one."""
        if line is None:
            self._skipped += 1
            return
        amounts = _amounts(line)
        self._models.add(line.get("model"), amounts, {})
        self._steps.add(line.get("step"), amounts, {})
        self._routes.add(line.get("route"), amounts, line, _how_telling(line))
        if (started := line.get("started")) is not None and 0 <= started < YEAR_5000:
            self._timeline.add(started, amounts)
        if miss := line.get("miss"):
            self._add_miss(miss, line)

    def _add_miss(self, miss: Json, line: Json) -> None:
        reason = miss["reason"]
        place = miss.get("place") or ""
        cost = miss.get("cost", None if miss["tokens"] else 0.0)
        loss = {"cost": cost, "tokens": miss["tokens"], "calls": 1, "unpriced": 1 if cost is None else 0}
        self._causes.add((reason, place, miss["fix"]) if reason in _PLACED else reason, loss, line, _rank(loss))
        if miss["fix"] and reason not in _WITHOUT_A_FIX and (cost is None or cost > 0):
            name = (line.get("site") or line.get("route"), _SAME_FIX.get(reason, reason), _DRIFTING.sub("", place))
            self._fixes.add(name, loss, line, (reason == "out_of_order", *_rank(loss)))

    def report(self, top: int | None) -> Json:
        """Gives the figures, with at most `top` rows in each table and the rest of it summed under `others`."""
        _, total = self._models.split(0)
        timeline = self._timeline
        return {
            "version": 1,
            "fixes": self._fixes.table(FIXES_SHOWN, _losses, _about_miss)["rows"],
            "total": _figures(total or _amounts({"calls": 0, "cost": 0.0, "saved": 0.0})),
            "skipped_lines": self._skipped,
            "models": self._models.table(top, _figures, _named),
            "steps": self._steps.table(top, _figures, _named),
            "routes": self._routes.table(top, _figures, _about_route),
            "causes": self._causes.table(top, _losses, _about_miss),
            "period": [timeline.first, timeline.last] if timeline.buckets else None,
            "bucket_seconds": timeline.span / 1e6,
            "timeline": [{"start": start / 1e6} | _figures(sums) for start, sums in sorted(timeline.buckets.items())],
        }


def _amounts(line: Json) -> Json:
    """Gives what one line adds to the sums."""
    amounts = _pick(line, *AMOUNTS)
    read = amounts["read_tokens"]
    if amounts["cost"] is None:
        amounts["unpriced"] = 1
    # Reads by keep-alive pings help nobody, and a counter that was not reported is not a miss.
    if read is None:
        amounts["unreported"] = line["calls"] - (amounts["failed"] or 0)
    elif line["calls"] and amounts["input_tokens"]:
        amounts["asked"] = amounts["input_tokens"]
        amounts["hit"] = read
        if amounts["write_tokens"] is not None:
            amounts["repaid"] = read
    return amounts


def _how_telling(line: Json) -> tuple[float, ...]:
    """A route's most telling call is its worst break or, if it never broke, the one with the longest prompt."""
    if not (prompt := line.get("prompt")):
        return (-2,) if line.get("site") else ()
    return _break(line).get("tokens", -1), prompt["end"]


def _break(line: Json) -> Json:
    """Gives the line's miss if a change in the prompt caused it, and otherwise nothing."""
    return {} if line["prompt"].get("broke_at") is None else line.get("miss") or {}


def _figures(sums: Json) -> Json:
    return _pick(sums, *AMOUNTS) | {
        "unpriced": sums.get("unpriced", 0),
        "unreported": sums.get("unreported", 0),
        "hit_rate": sums["hit"] / sums["asked"] if sums.get("asked") else None,
        "write_to_read": sums["write_tokens"] / sums["repaid"] if sums.get("repaid") else None,
    }


def _losses(sums: Json) -> Json:
    return _pick(sums, "cost", "tokens", "calls", "unpriced")


def _named(group: Group) -> Json:
    return {"name": group.name}


def _about_route(group: Group) -> Json:
    line = group.example
    about: Json = {"name": group.name, "site": group.name and line.get("site")}
    if line.get("prompt"):
        about["example"] = _pick(line, "prompt", "model", "step") | _pick(_break(line), "detail")
    return about


def _about_miss(group: Group) -> Json:
    return _pick(group.example["miss"], "reason", "place", "detail", "fix") | _pick(group.example, *LABELS, "site")


def _pick(source: Json, *names: str) -> Json:
    return {name: source.get(name) for name in names}
