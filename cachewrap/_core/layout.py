"""Decides what moves so that a prompt's stable parts come first: only what was declared, or seen to change."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson
from xxhash import xxh3_64_intdigest as xxh3

from . import volatile
from .blocks import digest
from .dialect import SYSTEM, TOOLS
from .draft import Draft
from .habits import Route, remember
from .rules import Rules

Cuts = tuple[tuple[int, int, int], ...]
"""The row, part and offset at which each known stable start of a text ends."""


class Span(NamedTuple):
    """Lines of system text that could move."""

    row: int
    part: int
    start: int
    stop: int
    shape: int
    """A digest of the lines without their dates, times and ids."""
    value: int
    declared: bool
    clock: bool

    def place(self, draft: Draft) -> str:
        part = None if isinstance(draft.contents[self.row], str) else self.part
        lines = f"line {self.stop}" if self.stop - self.start == 1 else f"lines {self.start + 1}-{self.stop}"
        return f"{draft.dialect.place(self.row, part)}, {lines}"


class Layout(NamedTuple):
    sort_tools: bool = False
    split: bool = False
    """Cut the opening texts at every paragraph break."""
    moved: tuple[int, ...] = ()
    """Indexes of spans."""
    late: tuple[int, ...] = ()
    """Those of `moved` that go after the history rather than to the end of the system prompt."""
    user_text: bool = False
    tool_order: tuple[int, ...] = ()
    """A learned order. It and `cuts` depend on what was learned; the fields above need only the request."""
    cuts: Cuts = ()


AS_GIVEN = Layout()


class Arranger:
    """What could move in one request."""

    def __init__(self, draft: Draft, rules: Rules, patterns: Sequence[re.Pattern[str]], anywhere: bool) -> None:
        self.draft, self.rules, self.patterns, self.anywhere = draft, rules, patterns, anywhere
        self.system: list[Any] = []
        """A digest of the system prompt without its spans, then the spans."""
        self.is_familiar = False
        """This system prompt has been seen before, but for its spans."""

    @property
    def spans(self) -> list[Span]:
        self.system = self.system or self._scan()
        return [Span(*span) for span in self.system[1:]]

    def learn(self, route: Route) -> None:
        """Notes which lines differ between this system prompt and an otherwise equal one."""
        key = digest(self.patterns) if self.patterns else 0
        for row, part, text in self.draft.system_texts:
            key = xxh3(orjson.dumps(text), key ^ row << 20 ^ part)  # unlike `encode`, it leaves the UTF-8 for reuse
        self.system = route.systems.get(str(key), [])
        self.is_familiar = bool(self.system)
        if not self.system:
            self.system = self._scan()
            if alike := [earlier for earlier in route.systems.values() if earlier[0] == self.system[0]]:
                self.compare(route, alike[-1], within=False)
                self.is_familiar = True
        remember(route.systems, str(key), self.system, 8)

    def compare(self, route: Route, earlier: list[Any], within: bool) -> None:
        """`within` says that the earlier system prompt was this conversation's."""
        if earlier and self.system and earlier is not self.system and earlier[0] == self.system[0]:
            for span, before in zip(self.spans, earlier[1:], strict=True):
                if span.value != Span(*before).value:
                    remember(route.moving, str(span.shape), within or route.moving.get(str(span.shape), False), 32)

    def _scan(self) -> list[Any]:
        spans: list[list[int]] = []
        rest = 0
        for row, part, text in self.draft.system_texts:
            lines = text.split("\n")
            named = volatile.declared(text, self.patterns)
            taken = {line for span in named for line in span}
            found = [span for span in volatile.standalone(lines) if taken.isdisjoint(span)]
            at = 0
            for span in sorted([*named, *found], key=lambda span: span.start):
                value, is_named = "\n".join(lines[span.start : span.stop]), span.start in taken
                shape = digest(len(spans) if is_named else volatile.masked(value))
                clock = volatile.has_clock(value)
                spans.append(list(Span(row, part, span.start, span.stop, shape, digest(value), is_named, clock)))
                rest, at = xxh3("\n".join(lines[at : span.start]).encode(), rest ^ shape), span.stop
            rest = xxh3("\n".join(lines[at:]).encode() if at else text.encode(), rest)
        return [rest, *spans]

    def wanted(self, route: Route, tools: int) -> Layout:
        """The moves that this route's traffic calls for. `tools` is their digest. Cuts are found afterwards."""
        order = () if tools == route.last_tools else self._cached_order(route)
        route.last_tools = route.last_tools if order else tools
        if not (route.moving or self.patterns):
            return Layout(tool_order=order) if order else AS_GIVEN
        moved, late = [], []
        for index, span in enumerate(self.spans):
            within = route.moving.get(str(span.shape))
            if span.declared or within is not None:
                moved.append(index)
                # Thinking signed behind a late line pins it there, so only a clock that is seen to tick may go.
                ticks = within and span.clock if self.rules.binds_thinking else within or (span.declared and span.clock)
                if ticks and self._may_go_late(span):
                    late.append(index)
        return Layout(moved=tuple(moved), late=tuple(late), user_text=bool(self.patterns), tool_order=order)

    def _cached_order(self, route: Route) -> tuple[int, ...]:
        if len(self.draft.contents[TOOLS]) < 2:
            return ()
        names = list(self.tool_names().values())
        key = str(xxh3("\n".join(sorted(names)).encode()))
        order, known = xxh3("\n".join(names).encode()), route.tool_orders.get(key)
        if known and known[0] == order:
            return ()
        by_name = sorted(range(len(names)), key=names.__getitem__)
        if not known:  # the order is kept as each tool's rank by name, which needs no names
            remember(route.tool_orders, key, [order, *sorted(range(len(names)), key=by_name.__getitem__)], 16)
            return ()
        route.shuffles_tools = True
        return tuple(by_name[rank] for rank in known[1:])

    def tool_names(self) -> dict[int, str]:
        """By index; empty if the caller's markers would change their order along with the tools."""
        dialect = self.draft.dialect
        tools: Sequence[Any] = self.draft.contents[TOOLS]
        names, marker = dict(enumerate(map(dialect.tool_name, tools))), dialect.marker
        if marked := [index for index, tool in enumerate(tools) if marker in tool]:
            if len(marked) > 1:
                return {}
            if dialect.unmarked(tools[marked[0]])[0] is None:
                del names[marked[0]]
        return names

    def may_leave(self, row: int) -> bool:
        return self.anywhere or row != SYSTEM or self.draft.dialect.may_leave_system(self.draft.given)

    def _may_go_late(self, span: Span) -> bool:
        draft, last = self.draft, len(self.draft.rows) - 1
        if draft.role(last) != "user" or draft.dialect.opens_thread(draft.given):
            return False
        if self.rules.late_system:
            return self.may_leave(span.row)
        return self.anywhere and not self.rules.binds_thinking and draft.is_users_own(last)
