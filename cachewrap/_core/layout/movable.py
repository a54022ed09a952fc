"""The lines that could move: those that the caller declared `volatile`, and clocks."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cachewrap._base.data import digest
from cachewrap._core.layout.clock import TimeOfDay, find_clocks, time_of_day
from cachewrap._core.prompt.draft import Draft


class Movable(NamedTuple):
    """A run of lines in one part of a row."""

    row: int
    part: int
    lines: range
    key: str
    """Names the same place in other requests."""
    value: int
    declared: bool
    time: TimeOfDay | None

    def place(self, draft: Draft) -> str:
        part, first, last = (
            None if isinstance(draft.contents[self.row], str) else self.part,
            self.lines[0],
            self.lines[-1],
        )
        lines = f"line {first + 1}" if first == last else f"lines {first + 1}-{last + 1}"
        return f"{draft.editor.place(self.row, part)}, {lines}"


def find_movable(draft: Draft, patterns: Sequence[re.Pattern[str]]) -> tuple[Movable, ...]:
    """Those of the system prompt, in order."""
    found: list[Movable] = []
    for row, part, text in draft.system_texts:
        runs = declared_lines(text, patterns)
        lines = text.split("\n") if runs else []
        for run in runs:
            value = "\n".join(lines[run.start : run.stop])
            found.append(Movable(row, part, run, f"declared {len(found)}", digest(value), True, time_of_day(value)))
        for line, time, context in find_clocks(text):
            if not any(line in run for run in runs):
                key = f"{digest(row, part, context):x}"
                found.append(Movable(row, part, range(line, line + 1), key, digest(time), False, time))
    return tuple(sorted(found, key=lambda one: (one.row, one.part, one.lines.start)))


def declared_lines(text: str, patterns: Iterable[re.Pattern[str]]) -> list[range]:
    """The runs of whole lines that the patterns touch."""
    runs: list[range] = []
    line = at = 0
    for start, stop in sorted(match.span() for pattern in patterns for match in pattern.finditer(text)):
        found = text[start:stop]
        if not found.strip():
            continue
        line, at = line + text.count("\n", at, start), start
        first = line + len(found) - len(found.lstrip("\n"))
        after = first + found.strip("\n").count("\n") + 1
        if runs and first <= runs[-1].stop:
            joined = runs.pop()
            first, after = min(first, joined.start), max(after, joined.stop)
        runs.append(range(first, after))
    return runs


def pattern_for(label: str) -> str:
    """The `volatile` pattern of a line that starts with this label."""
    return "^" + re.escape(label).replace("\\ ", " ") + ".*"
