"""Sums the lines of call logs, in bounded memory. `Summary.report` is what `--json` prints, so its keys are public."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import pairwise
from math import inf

from cachewrap._base.data import Json
from cachewrap._base.stats import AMOUNTS, add_amounts

LABELS = ("model", "step", "route")
YEAR_5000 = 9.6e10
"""A later time is not in Unix seconds."""
MAX_GROUPS = 5_000
MAX_BUCKETS = 160
FIXES_SHOWN = 3
STAKED_WRITES = 4
"""One process makes no more unread writes than this on a route before it learns to stop."""
DAY = 86_400
LEAST_DOLLARS = 0.00005
"""Less than this is written as $0."""

# These are in microseconds. Each divides the next, so that buckets merge exactly; after the last they double.
_SPANS = (1000, 100_000, 1_000_000, 10_000_000, 60_000_000, 300_000_000, 600_000_000, 3_600_000_000, 10_800_000_000)
_WITHOUT_A_FIX = ("first_use", "provider_miss", "unknown")
# Text that is out of order is seen as a change the first time, and both have one fix.
_SAME_FIX = {"system_changed": "out_of_order", "message_changed": "out_of_order"}
# For these reasons each place is a separate cause. For the rest, the place only moves with the conversation.
_PLACED = ("tools_changed", "system_changed", "setting_changed")
# The numbers of lines, messages and tools differ from call to call.
_DRIFTING = re.compile(r", lines? [\d-]+|(?<!system)(?<!instruction)\[\d+\](\.\w+\[\d+\])*")
# No process can see this cause, since it shows only in a log that several have written.
_NEW_PROCESS = {
    "reason": "new_process",
    "detail": "call after call knew nothing of its prompt, as in a new process, and wrote what no call read",
    "fix": 'Add store="sqlite:///cachewrap.db" to wrap, so that each process learns from the last. '
    'If the runs are under an hour apart, that saves far more than this, and ttl="1h" may do instead.',
}


@dataclass(slots=True)
class Group:
    """The sums of some calls, and the line of the one that weighs most."""

    name: Hashable
    sums: Json
    example: Json
    weight: tuple[float, ...]
    cold_writes: int = 0
    """How many of a route's latest calls, in a row, were cold writes."""


class Groups:
    """Sums by name. When there are too many names, the cheapest are summed together to make room."""

    def __init__(self) -> None:
        self._groups: dict[Hashable, Group] = {}
        self._dropped: Json = {}
        self._is_exact = True

    def add(self, name: Hashable, amounts: Json, line: Json, weight: tuple[float, ...] = ()) -> Group:
        if group := self._groups.get(name):
            add_amounts(group.sums, amounts)
            if weight >= group.weight:
                group.example = line
                group.weight = weight
            return group
        if len(self._groups) >= MAX_GROUPS:
            leading, self._dropped = self.split(MAX_GROUPS // 5)
            self._groups = {group.name: group for group in leading}
            self._is_exact = False
        return self._groups.setdefault(name, Group(name, amounts.copy(), line, weight))

    def where(self, belongs: Callable[[Group], bool]) -> Groups:
        some = Groups()
        some._groups = {name: group for name, group in self._groups.items() if belongs(group)}
        some._is_exact = self._is_exact
        return some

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
            "exact": self._is_exact,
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

    def per_month(self, amount: float | None) -> float | None:
        """Scales an amount to 30 days, unless the log is shorter than a day, and so says little of a month.

        The longest pause is taken to follow the last call too, or two nightly runs would count as one day's.
        """
        if amount is None or self.last - self.first < DAY:
            return None
        pause = max(later - earlier for earlier, later in pairwise(sorted(self.buckets))) / 1e6
        return amount * 30 * DAY / (self.last - self.first + pause)

    def _add(self, time: int, amounts: Json) -> None:
        add_amounts(self.buckets.setdefault(time - time % self.span, {}), amounts)


class Summary:
    def __init__(self) -> None:
        self._models = Groups()
        self._steps = Groups()
        self._routes = Groups()
        self._causes = Groups()
        self._fixes = Groups()
        self._options = Groups()
        self._sites_with_reasoning: set[str | None] = set()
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
        route = self._routes.add(line.get("route"), amounts, line, _how_telling(line))
        if (started := line.get("started")) is not None and 0 <= started < YEAR_5000:
            self._timeline.add(started, amounts)
        savings = line.get("could_save_with") or {}
        self._add_options(line, savings)
        route.cold_writes = route.cold_writes + 1 if _is_cold_write(line) else 0
        if route.cold_writes > STAKED_WRITES:
            line = line | {"miss": _NEW_PROCESS | {"tokens": line.get("write_tokens") or 0, "cost": -line["saved"]}}
        if miss := line.get("miss"):
            self._add_miss(miss, line, savings)

    def _add_options(self, line: Json, savings: Json) -> None:
        site = line.get("site")
        for option, saving in savings.items():
            self._options.add((site, option), {"cost": saving, "calls": 1}, {"site": site, "option": option})
        if (line.get("prompt") or {}).get("sends_reasoning"):
            self._sites_with_reasoning.add(site)

    def _add_miss(self, miss: Json, line: Json, savings: Json) -> None:
        reason = miss["reason"]
        place = miss.get("place") or ""
        cost = miss.get("cost", None if miss["tokens"] else 0.0)
        loss = {"cost": cost, "tokens": miss["tokens"], "calls": 1, "unpriced": 1 if cost is None else 0}
        self._causes.add((reason, place, miss["fix"]) if reason in _PLACED else reason, loss, line, _rank(loss))
        if miss["fix"] and reason not in _WITHOUT_A_FIX and cost != 0:
            name = (line.get("site") or line.get("route"), _SAME_FIX.get(reason, reason), _DRIFTING.sub("", place))
            option = miss.get("option", "")
            gain = loss | {"cost": savings.get(option, cost)}  # An option has been priced, and may not win all back.
            self._fixes.add(name, gain, line | {"option": option}, (reason == "out_of_order", *_rank(gain)))

    def _is_worth_offering(self, group: Group) -> bool:
        """A chat's first turn is told of `replays_thinking=False`, before its second shows that to be untrue."""
        line = group.example
        is_untrue = "replays_thinking" in (line["option"] or "") and line.get("site") in self._sites_with_reasoning
        return not is_untrue and (group.sums["cost"] is None or group.sums["cost"] >= LEAST_DOLLARS)

    def report(self, top: int | None) -> Json:
        """Gives the figures, with at most `top` rows in each table and the rest of it summed under `others`."""
        _, sums = self._models.split(0)
        total = _figures(sums or _amounts({"calls": 0, "cost": 0.0, "saved": 0.0}))
        timeline = self._timeline
        options, _ = self._options.where(self._is_worth_offering).split(top)
        losing = self._routes.where(lambda route: route.sums.get("saved", 0) <= -LEAST_DOLLARS)
        return {
            "version": 1,
            "fixes": self._fixes.where(self._is_worth_offering).table(FIXES_SHOWN, _losses, _about_miss)["rows"],
            "options": [option.example | option.sums for option in options],
            "losing_routes": losing.table(top, _figures, _about_route),
            "total": total | {f"{key}_per_month": timeline.per_month(total[key]) for key in ("saved", "could_save")},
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
    amounts = {name: amount for name in AMOUNTS if (amount := line.get(name)) is not None}
    read = amounts.get("read_tokens")
    if "cost" not in amounts:
        amounts["unpriced"] = 1
    elif "input_cost" not in amounts:
        amounts["unsplit"] = 1
    # Reads by keep-alive pings help nobody, and a counter that was not reported is not a miss.
    if read is None:
        amounts["unreported"] = line["calls"] - amounts.get("failed", 0)
    elif line["calls"] and amounts.get("input_tokens"):
        amounts["asked"] = amounts["input_tokens"]
        amounts["hit"] = read
        if "write_tokens" in amounts:
            amounts["repaid"] = read
    return amounts


def _is_cold_write(line: Json) -> bool:
    """Says whether a call lost money on a write, in a process that knew nothing of its prompt."""
    match line:
        case {"miss": {"reason": "first_use"}, "prompt": {"stable_end": 0}, "mode": "on", "saved": float(saved)}:
            return saved < 0
    return False


def _how_telling(line: Json) -> tuple[float, ...]:
    """A route's most telling call is its worst break or, if it never broke, the one with the longest prompt."""
    if not (prompt := line.get("prompt")):
        return (-2,) if line.get("site") else ()
    return _break(line).get("tokens", -1), prompt["end"]


def _break(line: Json) -> Json:
    """Gives the line's miss if a change in the prompt caused it, and otherwise nothing."""
    return {} if line["prompt"].get("broke_at") is None else line.get("miss") or {}


def _figures(sums: Json) -> Json:
    input_cost = None if sums.get("unsplit") else sums.get("input_cost")  # A part would pass for the whole.
    return _pick(sums, *AMOUNTS) | {
        "input_cost": input_cost,
        "output_cost": None if input_cost is None else sums.get("cost", input_cost) - input_cost,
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
    line = group.example
    return _pick(line["miss"], "reason", "place", "detail", "fix", "option") | _pick(line, *LABELS, "site")


def _pick(source: Json, *names: str) -> Json:
    return {name: source.get(name) for name in names}
