"""Folds log records into the report's figures. `Summary.report` is what `--json` prints, so its keys are public."""

import re
from functools import lru_cache
from typing import Any

from cachewrap._cli.report.sums import UNKNOWN, Groups, Row, Timeline
from cachewrap._stats.log import Line

Data = dict[str, Any]

LABELS = ("model", "step", "route")

# Rows rank by their first two columns.
_SUMMED = (
    *("cost", "input_tokens", "uncached_tokens", "read_tokens", "write_tokens", "output_tokens"),
    *("saved", "upkeep", "could_save", "calls", "failed"),
)
_TALLIED = ("unpriced", "unreported")
_LOSS = ("cost", "tokens", "calls", "unpriced")
_EXPLAINED = ("reason", "place", "detail", "fix")
_SEEN_AT = (*LABELS, "site")
_MAPPED = ("prompt", "detail", "model", "step")
_FIXES = 3
_SAME_FIX = {"system_changed": "out_of_order", "message_changed": "out_of_order"}  # the first time, it is a change
_DRIFTING = re.compile(r", lines? [\d-]+|(?<!system)(?<!instruction)\[\d+\](\.\w+\[\d+\])*")
_YEAR_5000 = 9.6e10

# For these reasons each place is a separate thing to fix. For the rest, the place only moves with the conversation.
_PLACED = {"tools_changed", "system_changed", "setting_changed"}


class Summary:
    def __init__(self) -> None:
        self.groups = {label: Groups() for label in LABELS}
        self.causes, self.fixes = Groups(), Groups()
        self.timeline = Timeline()
        self.skipped = 0

    def add(self, record: Line | None) -> None:
        if record is None:
            self.skipped += 1
            return
        row = _row(record)
        for label, groups in self.groups.items():
            groups.add(record.get(label), row)
        if (started := record.get("started")) is not None and 0 <= started < _YEAR_5000:  # Or it is not in seconds.
            self.timeline.add(started, row)
        if miss := record.get("miss"):
            self._add_miss(miss, record)
        routes, site = self.groups["route"], record.get("site")
        if prompt := record.get("prompt"):
            # A route's most telling prompt is its worst break or, if it never broke, its longest.
            broke = miss if prompt.get("broke_at") is not None else None
            weight = (broke["tokens"] if broke else -1, prompt["end"])
            example = (prompt, broke and broke["detail"], record.get("model"), record.get("step"))
            routes.offer(record.get("route"), weight, (site, example))
        elif site:
            routes.offer(record.get("route"), (), (site, None))

    def _add_miss(self, miss: Line, record: Line) -> None:
        reason, cost = miss["reason"], miss.get("cost", None if miss["tokens"] else 0.0)  # No tokens lost, no dollars.
        loss = (UNKNOWN if cost is None else cost, miss["tokens"], 1, int(cost is None))
        cause = (reason, miss.get("place"), miss["fix"]) if reason in _PLACED else reason
        example = (*map(miss.get, _EXPLAINED), *map(record.get, _SEEN_AT))
        self.causes.add(cause, loss)
        self.causes.offer(cause, loss, example)
        has_fix = reason not in ("first_use", "provider_miss", "unknown") and miss["fix"]
        if has_fix and (miss["tokens"] if cost is None else cost) > 0:
            fix = (
                record.get("site") or record.get("route"),
                _SAME_FIX.get(reason, reason),
                _steady(miss.get("place") or ""),
            )
            self.fixes.add(fix, loss)
            self.fixes.offer(fix, (reason == "out_of_order", *loss), example)

    def report(self, top: int | None) -> Data:
        """The figures, with at most `top` rows in each table and the rest of the table summed under `others`."""
        everything = self.groups["model"].top(0)[1] or _row({"calls": 0, "cost": 0.0, "saved": 0.0})
        fixes = [_loss(example, row) for _, row, example in self.fixes.top(_FIXES)[0]]
        report: Data = {"version": 1, "fixes": fixes, "total": _figures(everything), "skipped_lines": self.skipped}
        for label, groups in self.groups.items():
            leading, rest = groups.top(top)
            rows = [{"name": name} | _figures(row) | _about_route(label, name, about) for name, row, about in leading]
            report[f"{label}s"] = _table(groups, rows, rest and _figures(rest))
        leading, rest = self.causes.top(top)
        rows = [_loss(example, row) for _, row, example in leading]
        return report | {
            "causes": _table(self.causes, rows, rest and _named(_LOSS, rest)),
            "period": [self.timeline.first, self.timeline.last] if self.timeline.sums else None,
            "bucket_seconds": self.timeline.span / 1e6,
            "timeline": [{"start": start / 1e6} | _figures(row) for start, row in sorted(self.timeline.sums.items())],
        }


@lru_cache(4096)
def _steady(place: str) -> str:
    """A place without the numbers that differ from call to call: those of lines, messages and tools."""
    return _DRIFTING.sub("", place)


def _loss(example: Row, sums: Row) -> Data:
    return _named(_EXPLAINED + _SEEN_AT + _LOSS, example + sums)


def _about_route(label: str, name: object, about: Row | None) -> Data:
    if label != "route":
        return {}
    site, example = about or (None, None)
    return {"site": None if name is None else site} | ({"example": _named(_MAPPED, example)} if example else {})


def _table(groups: Groups, rows: list[Data], others: object) -> Data:
    return {"rows": rows, "others": others or None, "exact": not groups.dropped}


def _row(record: Line) -> Row:
    values = [UNKNOWN if value is None else value for value in map(record.get, _SUMMED)]
    cost, prompt, _, read, written, _, _, _, _, calls, failed = values
    # The ratios' terms. Reads by keep-alive pings help nobody, and a counter that was not reported is not a miss.
    useful, asked = (read, prompt) if calls and read is not UNKNOWN and prompt else (0, 0)
    repaid = 0 if written is UNKNOWN else useful
    return (*values, int(cost is UNKNOWN), calls - failed if read is UNKNOWN else 0, useful, asked, repaid)


def _named(names: tuple[str, ...], row: Row) -> Data:
    return {name: None if value is UNKNOWN else value for name, value in zip(names, row, strict=True)}


def _figures(row: Row) -> Data:
    figures = _named(_SUMMED + _TALLIED, row[:-3])
    useful, asked, repaid = row[-3:]
    return figures | {
        "hit_rate": useful / asked if asked else None,
        "write_to_read": figures["write_tokens"] / repaid if repaid else None,
    }
