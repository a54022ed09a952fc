"""Finds what could move in a *head*, which is the tools and the system prompt. Each head is analysed once."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cachewrap._base.data import digest
from cachewrap._core.clock import TimeOfDay, find_clocks, time_of_day
from cachewrap._core.draft import Draft
from cachewrap._core.editor import TOOLS


class Lines(NamedTuple):
    """A run of lines in one part of a row."""

    row: int
    part: int
    start: int
    stop: int

    def place(self, draft: Draft) -> str:
        part = None if isinstance(draft.contents[self.row], str) else self.part
        lines = f"line {self.stop}" if self.stop == self.start + 1 else f"lines {self.start + 1}-{self.stop}"
        return f"{draft.editor.place(self.row, part)}, {lines}"


class Movable(NamedTuple):
    """Lines that the caller declared `volatile`, or a clock."""

    lines: Lines
    key: int
    """A digest that names the same place in other requests."""
    value: int
    is_declared: bool
    time: TimeOfDay | None


class Head(NamedTuple):
    digest: int
    system_size: int
    movable: tuple[Movable, ...]
    tool_set: int
    """A digest of the tools' names, whatever their order."""
    tool_ranks: tuple[int, ...]
    """Each tool's rank by name, which gives their order with no need of the names."""


def analyse_head(draft: Draft, head_digest: int, patterns: Sequence[re.Pattern[str]]) -> Head:
    names = list(tool_names(draft).values())
    by_name = sorted(range(len(names)), key=names.__getitem__)
    return Head(
        digest=head_digest,
        system_size=sum(len(text) for _, _, text in draft.system_texts()),
        movable=_find_movable(draft, patterns),
        tool_set=digest(sorted(names)),
        tool_ranks=tuple(sorted(range(len(names)), key=by_name.__getitem__)),
    )


def tool_names(draft: Draft) -> dict[int, str]:
    """The name of each tool by its index. It is empty if the caller's breakpoints would be reordered with them."""
    editor, tools = draft.editor, draft.parts(TOOLS)
    if sum(editor.breakpoint_field in tool for tool in tools) > 1:
        return {}
    return {index: editor.tool_name(tool) for index, tool in enumerate(tools) if editor.unmarked(tool)[0]}


def _find_movable(draft: Draft, patterns: Sequence[re.Pattern[str]]) -> tuple[Movable, ...]:
    found: list[Movable] = []
    for row, part, text in draft.system_texts():
        declared = declared_lines(row, part, text, patterns)
        split = text.split("\n") if declared else []
        for run in declared:
            value = "\n".join(split[run.start : run.stop])
            found.append(Movable(run, len(found), digest(value), is_declared=True, time=time_of_day(value)))
        for line, time, context in find_clocks(text):
            if not any(run.start <= line < run.stop for run in declared):
                lines = Lines(row, part, line, line + 1)
                found.append(Movable(lines, digest(row, part, context), digest(time), is_declared=False, time=time))
    return tuple(sorted(found))


def declared_lines(row: int, part: int, text: str, patterns: Iterable[re.Pattern[str]]) -> list[Lines]:
    """The runs of whole lines that the patterns touch in one text."""
    runs: list[Lines] = []
    line = counted = 0
    for start, stop in sorted(match.span() for pattern in patterns for match in pattern.finditer(text)):
        found = text[start:stop]
        if not found.strip():
            continue
        line += text.count("\n", counted, start)
        counted = start
        first = line + len(found) - len(found.lstrip("\n"))
        after = first + found.strip("\n").count("\n") + 1
        if runs and first <= runs[-1].stop:
            joined = runs.pop()
            first, after = min(first, joined.start), max(after, joined.stop)
        runs.append(Lines(row, part, first, after))
    return runs


def pattern_for(label: str) -> str:
    """The `volatile` pattern of a line that starts with this label."""
    return "^" + re.escape(label).replace("\\ ", " ") + ".*"
