"""Puts the stable parts of a prompt first. Everything that may move or be cut is decided and done here.

Where a model binds signed thinking to its prefix, a conversation must keep the layout that it began with, even in a
process that has never seen it. There, only the layouts of `recoverable` are used: each is a pure function of the
request, so the right one can be found again by trying them. **What those layouts produce must never change**, and
none may be dropped from the list, or an upgrade would strand live conversations.
"""

import re
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest as xxh3

from . import volatile
from .dialect import SYSTEM, TOOLS
from .draft import Draft
from .habits import Route, remember
from .prompt import common_length, digest
from .rules import Rules

WORTH_A_CUT = 1024
"""The fewest stable characters for which a text is cut."""
MOST_PARAGRAPHS = 1000
MOST_LAYOUTS = 12
_BREAK = re.compile(r"\n(?:[ \t\r]*\n)+(?=[ \t]*\S)")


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
    """A learned order. It and `cuts` depend on state, so no recoverable layout has them."""
    cuts: tuple[tuple[int, int, int], ...] = ()
    """The row, part and offset of each learned cut."""


AS_GIVEN = Layout()


class Arranger:
    """The layouts of one request."""

    def __init__(self, draft: Draft, rules: Rules, patterns: Sequence[re.Pattern[str]], anywhere: bool) -> None:
        self.draft, self.rules, self.patterns, self.anywhere = draft, rules, patterns, anywhere
        self.system_texts = draft.system_texts()
        self.system: list[Any] = []
        """A digest of the system prompt without its spans, then the spans."""

    @property
    def spans(self) -> list[Span]:
        self.system = self.system or self._scan()
        return [Span(*span) for span in self.system[1:]]

    # Learning

    def learn_lines(self, route: Route) -> None:
        """Notes which lines differ between this system prompt and an otherwise equal one."""
        key = digest(self.patterns)
        for row, part, text in self.system_texts:
            key = xxh3(text.encode(), key ^ row << 20 ^ part)
        self.system = route.systems.get(str(key), [])
        if not self.system:
            self.system = self._scan()
            for earlier in route.systems.values():
                self.compare(route, earlier, within=False)
        remember(route.systems, str(key), self.system, 8)

    def compare(self, route: Route, earlier: list[Any], within: bool) -> None:
        if earlier and self.system and earlier is not self.system and earlier[0] == self.system[0]:
            for span, before in zip(self.spans, earlier[1:], strict=True):
                if span.value != Span(*before).value:
                    remember(route.moving, str(span.shape), within or route.moving.get(str(span.shape), False), 32)

    def _scan(self) -> list[Any]:
        spans: list[list[int]] = []
        rest = 0
        for row, part, text in self.system_texts:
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

    def wanted(self, route: Route) -> Layout:
        """The moves that this route's traffic calls for. Cuts are found afterwards, in what is left."""
        moved, late = [], []
        if route.moving or self.patterns:
            for index, span in enumerate(self.spans):
                within = route.moving.get(str(span.shape))
                if span.declared or within is not None:
                    moved.append(index)
                    if (within or (span.declared and span.clock)) and self._may_go_late(span):
                        late.append(index)
        order = self._cached_order(route)
        return Layout(moved=tuple(moved), late=tuple(late), user_text=bool(self.patterns), tool_order=order)

    def _cached_order(self, route: Route) -> tuple[int, ...]:
        if len(self.draft.contents[TOOLS]) < 2:
            return ()
        names = [xxh3(name.encode()) for name in self._tool_names().values()]
        key = str(sum(names))
        cached = route.tool_orders.get(key, names)
        remember(route.tool_orders, key, cached, 8)
        if cached == names or len(set(names)) < len(names):
            return ()
        route.shuffles_tools = True
        position = {name: index for index, name in enumerate(names)}
        return tuple(position[name] for name in cached)

    def _tool_names(self) -> dict[int, str]:
        """By index; empty if the caller's markers would change their order along with the tools."""
        dialect = self.draft.dialect
        tools = dict(enumerate(self.draft.contents[TOOLS]))
        if marked := [index for index, tool in tools.items() if dialect.marker in tool]:
            if len(marked) > 1:
                return {}
            if dialect.unmarked(tools[marked[0]])[0] is None:  # type: ignore[arg-type]
                del tools[marked[0]]
        return {index: dialect.tool_name(tool) for index, tool in tools.items()}  # type: ignore[arg-type]

    def _may_go_late(self, span: Span) -> bool:
        draft, body = self.draft, self.draft.given
        if draft.role(len(draft.rows) - 1) != "user" or draft.dialect.opens_thread(body):
            return False
        if self.rules.late_system:
            return self._may_leave(span.row)
        return self.anywhere and not self.rules.binds_thinking and self._is_users_own(len(draft.rows) - 1)

    def _is_users_own(self, row: int) -> bool:
        """A user's message, as opposed to a tool's result in a role of its own."""
        draft = self.draft
        message = draft.rows[row]
        return draft.role(row) == message.get("role", "user") == "user" and bool(message.get(draft.dialect.content))

    def find_cuts(self, draft: Draft, route: Route) -> tuple[tuple[int, int, int], ...]:
        """Where a text of this draft has a start that other requests share, while going on differently."""
        cuts = []
        for row, part, text in self._cuttable(draft, learned=not self.rules.binds_thinking):
            key, whole = str(xxh3(text[:WORTH_A_CUT].encode())), xxh3(text.encode())
            known = [stop for start, stop in route.cuts.items() if _starts_with(text, stop, start)]
            earlier = route.paragraphs.get(key)
            if earlier is None or earlier[0] != whole:
                breaks = _breaks(text)
                digests = [xxh3(text[start:stop].encode()) for start, stop in pairwise([0, *breaks])]
                shared = common_length(digests, earlier[1:]) if earlier else 0
                if shared and (stop := breaks[shared - 1]) >= max(known, default=0) + WORTH_A_CUT:
                    remember(route.cuts, str(xxh3(text[:stop].encode())), stop, 8)
                    known.append(stop)
                earlier = [whole, *digests]
            remember(route.paragraphs, key, earlier, 8)
            cuts += [(row, part, stop) for stop in sorted(known)]
        return tuple(cuts)

    def _cuttable(self, draft: Draft, learned: bool) -> list[tuple[int, int, str]]:
        """The system texts and the first message; for learned cuts also a last message that follows examples."""
        last = len(draft.rows) - 1
        rows = [*range(SYSTEM, min(draft.head_rows, last) + 1), *([last] if learned and last > draft.head_rows else [])]
        marks = self.rules.caching == "markers"
        return [
            (row, part, text)
            for row, part, text in draft.texts(*rows)
            if len(text) > WORTH_A_CUT
            and (not marks or draft.dialect.markable(draft.rows[row], draft.dialect.text(text), self.rules))
        ]

    # Signed thinking

    def recoverable(self) -> list[Layout]:
        """Every layout that this conversation may have begun with, the plainest first."""
        spans = self.spans
        named = tuple(index for index, span in enumerate(spans) if span.declared)
        found = [index for index, span in enumerate(spans) if not span.declared]
        singles = [tuple(sorted((*named, index))) for index in found] if len(found) <= 3 else []
        moves = [
            (moved, late)
            for moved in dict.fromkeys([named, tuple(range(len(spans))), *singles])
            for late in dict.fromkeys([(), moved if self.rules.late_system else ()])
        ]
        names = list(self._tool_names().values())
        sorts = [False, True] if names != sorted(names) else [False]
        splits = (
            [False, True] if any(_BREAK.search(text) for *_, text in self._cuttable(self.draft, False)) else [False]
        )
        layouts = [
            Layout(sort, split, *move, bool(self.patterns)) for sort, split, move in product(sorts, splits, moves)
        ]
        layouts.sort(key=lambda layout: layout.sort_tools + layout.split + (layout.moved != named))
        return list(dict.fromkeys([AS_GIVEN, *layouts]))[:MOST_LAYOUTS]

    def nearest_recoverable(self, wanted: Layout) -> Layout:
        """The recoverable layout that does the most of what is wanted, and nothing else."""
        fitting = [
            layout
            for layout in self.recoverable()
            if set(layout.moved) <= set(wanted.moved)
            and (wanted.late or not layout.late)
            and (wanted.sort_tools or not layout.sort_tools)
            and (wanted.cuts or not layout.split)
        ]
        return max(fitting, key=lambda layout: (layout.sort_tools, len(layout.moved), len(layout.late), layout))

    # Rewriting

    def move(self, layout: Layout, changes: list[str]) -> Draft:
        """A copy of the draft with the layout's tools and text in their places."""
        draft = self.draft.fork()
        if layout.sort_tools or layout.tool_order:
            self._order_tools(draft, layout, changes)
        if layout.moved:
            self._move_system_text(draft, layout, changes)
        if layout.user_text:
            self._move_user_text(draft, changes)
        return draft

    def _order_tools(self, draft: Draft, layout: Layout, changes: list[str]) -> None:
        names, tools = self._tool_names(), draft.parts(TOOLS)
        slots = list(names)
        order = [slots[index] for index in layout.tool_order] or sorted(slots, key=names.__getitem__)
        if order != slots:
            source = dict(zip(slots, order, strict=True))
            draft.set(TOOLS, [tools[source.get(index, index)] for index in range(len(tools))])
            changes.append("put the tools in " + ("their cached order" if layout.tool_order else "order of name"))

    def _move_system_text(self, draft: Draft, layout: Layout, changes: list[str]) -> None:
        spans, dialect = self.spans, draft.dialect
        chosen = {index: spans[index] for index in layout.moved if index < len(spans)}
        lifted = _lift(draft, {i: (s.row, s.part, range(s.start, s.stop)) for i, s in chosen.items()})
        after_history = "after the history" if self.rules.late_system else "to the end of the last user turn"
        for index in lifted:
            span = chosen[index]
            whole = isinstance(self.draft.contents[span.row], str)
            lines = f"line {span.stop}" if span.stop - span.start == 1 else f"lines {span.start + 1}-{span.stop}"
            where = after_history if index in layout.late else "to the end of the system prompt"
            changes.append(f"moved {dialect.place(span.row, None if whole else span.part)}, {lines}, {where}")
        at_end = {index: self._last_row_like(chosen[index].row) for index in lifted if index not in layout.late}
        for row in sorted(set(at_end.values())):
            _append(draft, row, [lifted[index] for index in at_end if at_end[index] == row])
        if late := [text for index, text in lifted.items() if index in layout.late]:
            if not self.rules.late_system:
                draft.rider = dialect.text("\n\n" + "\n\n".join(late))
                return
            # Thinking that was signed with this message in front of it needs it there for good.
            signed = draft.first_signed() if self.rules.binds_thinking else None
            source = draft.rows[chosen[next(index for index in lifted if index in layout.late)].row]
            draft.late = (signed or len(draft.rows), dialect.late_row(source, "\n\n".join(late)))

    def _last_row_like(self, source: int) -> int:
        """The end of the system prompt, as far as text from this row may go without changing its role."""
        draft = self.draft
        if not self._may_leave(source):
            return source
        rows = range(source, draft.head_rows)
        return max(row for row in rows if draft.rows[row]["role"] == draft.rows[source]["role"] and draft.contents[row])

    def _may_leave(self, row: int) -> bool:
        return self.anywhere or row != SYSTEM or self.draft.dialect.may_leave_system(self.draft.given)

    def _move_user_text(self, draft: Draft, changes: list[str]) -> None:
        for row in range(draft.head_rows, len(draft.rows)):
            if not self._is_users_own(row):
                continue
            found = [
                (row, part, span)
                for _, part, text in draft.texts(row)
                for span in volatile.declared(text, self.patterns)
            ]
            if found and not _is_at_end(draft, *found[0]) and (lifted := _lift(draft, dict(enumerate(found)))):
                _append(draft, row, list(lifted.values()))
                changes.append(f"moved declared text to the end of {draft.dialect.place(row, None)}")

    def cut(self, draft: Draft, layout: Layout, changes: list[str]) -> None:
        offsets: dict[tuple[int, int], list[int]] = {}
        for row, part, stop in layout.cuts:
            offsets.setdefault((row, part), []).append(stop)
        if layout.split:
            offsets = {(row, part): _breaks(text) for row, part, text in self._cuttable(draft, False)}
        for (row, part), stops in sorted(offsets.items(), reverse=True):
            if stops:
                parts = draft.parts(row)
                text = parts[part]["text"]
                pieces = [{**draft.dialect.text(""), "text": text[start:stop]} for start, stop in pairwise([0, *stops])]
                parts[part : part + 1] = [*pieces, {**parts[part], "text": text[stops[-1] :]}]
                draft.set(row, parts)
                changes.append(f"cut {draft.dialect.place(row, None)} at {len(stops)} paragraph break(s)")


def _breaks(text: str) -> list[int]:
    """The offsets at which a paragraph starts and that leave text on both sides."""
    first = len(text) - len(text.lstrip())
    return [match.end() for match in _BREAK.finditer(text, first)][:MOST_PARAGRAPHS]


def _starts_with(text: str, length: int, start: str) -> bool:
    return str(xxh3(text[:length].encode())) == start and bool(text[length:].strip())


def _is_at_end(draft: Draft, row: int, part: int, span: range) -> bool:
    parts = draft.parts(row)
    return part == len(parts) - 1 and span.stop > parts[part]["text"].rstrip().count("\n")


def _lift(draft: Draft, spans: dict[int, tuple[int, int, range]]) -> dict[int, str]:
    """Takes these runs of lines out of their parts and returns their text, under the same keys."""
    by_part: dict[tuple[int, int], dict[int, range]] = {}
    for key, (row, part, span) in spans.items():
        by_part.setdefault((row, part), {})[key] = span
    lifted: dict[int, str] = {}
    for (row, part), runs in sorted(by_part.items(), reverse=True):
        parts = draft.parts(row)
        lines, kept, at = parts[part]["text"].split("\n"), [], 0
        for span in runs.values():
            kept += lines[at : span.start]
            between_blanks = not "".join([*kept[-1:], *lines[span.stop : span.stop + 1]]).strip()
            at = span.stop + between_blanks
        rest = "\n".join(kept + lines[at:])
        if rest.strip():
            parts[part] = {**parts[part], "text": rest}
        elif any(draft.dialect.marker in neighbour for neighbour in parts[part : part + 2]):
            continue  # the caller's marker would lose its block
        else:
            del parts[part]
        draft.set(row, parts)
        lifted |= {key: "\n".join(lines[span.start : span.stop]) for key, span in runs.items()}
    return dict(sorted(lifted.items()))


def _append(draft: Draft, row: int, texts: list[str]) -> None:
    parts = draft.parts(row)
    draft.set(row, [*parts, draft.dialect.text("\n\n".join(["", *texts] if parts else texts))])
