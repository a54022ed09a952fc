"""Says what changed between an earlier request and this one, and what the caller can do about it."""

import re
from collections.abc import Iterator
from copy import replace
from itertools import groupby
from typing import NamedTuple

from cachewrap._base.data import common_length
from cachewrap._base.stats import Miss, Reason
from cachewrap._core.editor import SYSTEM, TOOLS
from cachewrap._core.head import pattern_for
from cachewrap._core.match import common_prefix
from cachewrap._core.memory import PastRequest
from cachewrap._core.pipeline import Planned
from cachewrap._core.prompt import SECTIONS
from cachewrap._core.text import split_pieces

FIXES: dict[Reason, str] = {
    "below_minimum": "Put more of the shared text in the prompt, or use a model with a lower minimum.",
    "expired": "No lifetime here covers such a pause; keep_alive=True does, inside a step.",
    "tools_changed": "Send the same tools in the same order every time, and restrict them with tool_choice.",
    "system_changed": "Keep the system prompt the same, and put what changes on the newest turn.",
    "message_changed": "Append to the history rather than editing it.",
    "out_of_order": "Put the text that stays the same first.",
    "reasoning_dropped": "Send everything ahead of a turn's reasoning exactly as it was sent then.",
    "key_order": "Store the history and tools in a form that keeps the order of JSON keys.",
    "history_trimmed": "Trim rarely and in large steps, so that the start stays the same for many turns.",
    "setting_changed": "Keep that setting the same for the whole conversation.",
    "beyond_lookback": "Mark the end of the previous request too, or leave cachewrap a free breakpoint slot.",
    "too_early": "Raise hold, or call cachewrap.prewarm before the burst.",
    "route_switched": "Keep a conversation on one model, key and endpoint.",
    "unsupported": "If this model does cache, name what is behind it with model= or provider=.",
    "provider_miss": "Check that no gateway spreads calls over accounts.",
    "unknown": "Turn on diagnostics=True to ask the provider, where it has that.",
}
CHANGES: set[Reason] = {
    "tools_changed",
    "system_changed",
    "message_changed",
    "key_order",
    "history_trimmed",
    "setting_changed",
    "route_switched",
    "out_of_order",
    "reasoning_dropped",
}
"""The reasons that mean the caller changed something."""
SHORTEST_RUN = 200
"""Fewer bytes than this, between lines that differ, are the frame of a table or a log, and cannot be moved."""
LONGEST_DECLARED = 300
"""A longer line is more than a label and a value, and is not for `volatile`."""
SHOWN = 60
"""With `show_text`, so many characters are quoted on each side of a change."""


def miss(reason: Reason, detail: str, tokens: float = 0, place: str | None = None, fix: str = "") -> Miss:
    return Miss(reason=reason, detail=detail, fix=fix or FIXES.get(reason, ""), tokens=round(tokens), place=place)


def place_at(planned: Planned, position: int, has_line: bool = True) -> str:
    """Names a position in terms of the request as the caller wrote it, before anything was moved."""
    prompt, given = planned.prompt, planned.given.draft
    index = prompt.count(position)
    (row, part), data = prompt.locate(index), prompt.data(index)
    line_end = b"\n" if b"\n" in data or not data.startswith(b'{"') else b"\\n"
    line = data.count(line_end, 0, position - prompt.ends[index])
    has_lines = line_end in data
    if row in prompt.draft.edited or prompt.draft.rows is not given.rows:
        wanted = next(filter(bytes.strip, data.split(b"\n")[line:]), data).decode(errors="replace")
        row -= len(prompt.draft.rows) - len(given.rows)
        for row_there, part_there, text in given.texts([row]) + given.system_texts():
            if (found := f"\n{text}\n".find(f"\n{wanted}\n")) >= 0:
                row, part, line, has_lines = row_there, part_there, text.count("\n", 0, found), "\n" in text
                break
    content = given.contents[row]
    is_whole = isinstance(content, str) or not content or content[0] is given.rows[row]
    place = given.editor.place(row, None if is_whole else part)
    return f"{place}, line {line + 1}" if has_line and has_lines else place


class Run(NamedTuple):
    """Text that the earlier prompt had too."""

    start: int
    size: int


class Change:
    """Where this request parts from an earlier one, and what the two share behind that place."""

    def __init__(self, planned: Planned, earlier: PastRequest) -> None:
        self.planned = planned
        self.earlier = earlier
        self.prompt = prompt = planned.prompt
        self.position = common_prefix(prompt, earlier)
        self.in_head = self.position < prompt.head_end
        self.is_previous = earlier is planned.match.previous
        self.block = prompt.count(min(self.position, prompt.end - 1))
        self.blocks = [self.block, self.block - prompt.count(prompt.end)]
        """The same block, counted from both ends."""
        self.ours = prompt.outline(self.block)
        self.theirs = earlier.outlines.get(self.block)
        self.piece = common_length(self.ours.pieces, self.theirs.pieces) if self.theirs else 0
        self.is_reordered = self.theirs is not None and self.ours.unordered == self.theirs.unordered != 0
        self.runs = list(self._repeated_runs(max(self.position, planned.match.end)))

        reusable = planned.match.end + sum(run.size for run in self.runs)
        if self.is_reordered:  # the changed block could have been read as well
            end = prompt.ends[self.block + 1]
            reusable = max(reusable, end + sum(run.size for run in self.runs if run.start >= end))
        self.reusable = min(reusable, prompt.end)
        """The bytes that could have been read had nothing come between."""

    def _repeated_runs(self, start: int) -> Iterator[Run]:
        prompt, earlier, ours = self.prompt, self.earlier, self.planned.past.outlines
        first = prompt.count(start)
        history = prompt.count(prompt.reply_start) if self.is_previous else 0
        known: set[int] = set()
        for index, outline in earlier.outlines.items():
            if earlier.blocks.ends[index + 1] > start or index > self.block:
                known.update(outline.pieces)
        for index in range(first, prompt.count(prompt.end)):
            position, size = prompt.ends[index], prompt.ends[index + 1] - prompt.ends[index]
            if first < index < history and not (index in ours and index in earlier.outlines):
                yield Run(position, size)  # it is too far inside a history to be remembered
            elif index in ours and not known.isdisjoint(ours[index].pieces):
                pieces = zip(prompt.pieces(index), ours[index].pieces, strict=True)
                for is_known, group in groupby(pieces, lambda piece: piece[1] in known):
                    stop = position + sum(len(piece) for piece, _ in group)
                    run = Run(max(position, start), stop - max(position, start))
                    if is_known and run.size >= (min(SHORTEST_RUN, size) if index < history else SHORTEST_RUN):
                        yield run
                    position = stop

    def describe(self, tokens: float) -> Miss | None:
        prompt, past, earlier = self.prompt, self.planned.past, self.earlier
        if earlier.endpoint != past.endpoint:
            what = "model" if earlier.model != past.model else "API key or endpoint"
            return miss("route_switched", f"the {what} differs from the previous request's", tokens, what)
        if self.position >= min(earlier.end, prompt.end):
            return None
        starts = dict(zip(SECTIONS, (0, prompt.tools_end, prompt.head_end), strict=True))
        for name, section in prompt.rules.resets.items():
            if earlier.settings.get(name) != prompt.settings.get(name) and starts[section] <= self.position:
                return miss("setting_changed", f"{name} changed", tokens, name)
        is_in_tools = self.block == 0 and (prompt.tools_end or earlier.tools_end)
        found = self._tools(tokens) if is_in_tools else self._moved_line(tokens) or self._text(tokens)
        return found if past.texts is None else self._with_text(found)

    def _tools(self, tokens: float) -> Miss:
        given, sent = self.planned.given.draft, self.prompt.draft.parts(TOOLS)
        now = self.ours.pieces if self.prompt.tools_end else ()
        before = self.theirs.pieces if self.theirs and self.earlier.tools_end else ()
        index = given.parts(TOOLS).index(sent[self.piece]) if self.piece < len(sent) else self.piece
        place = given.editor.place(TOOLS, index if now and before else None)
        if sorted(now) == sorted(before):
            return miss("tools_changed", f"{place} is in another place in the list", tokens, place)
        if self.is_reordered:
            return miss("key_order", f"{place} has its JSON keys in another order", tokens, place)
        added = len(now) - len(before) if now and before else 0
        what = "was added" if added > 0 else "was removed" if added else "changed"
        can_add = added > 0 and self.is_previous and self.prompt.rules.late_system and given.editor.late_tool
        fix = f"Add it with {given.editor.late_tool}, which leaves `tools` as it was." if can_add else ""
        return miss("tools_changed", f"{place} {what}", tokens, place, fix)

    def _moved_line(self, tokens: float) -> Miss | None:
        """The miss for a line that cachewrap has only now begun to move."""
        layout, before = self.planned.arranged.layout, self.earlier.values
        one = next((one for one in layout.moved if before.get(one.key, one.value) != one.value), None)
        if not (self.in_head and one and (self.earlier.moved != len(layout.moved) or one in layout.late)):
            return None
        place = one.lines.place(self.planned.given.draft)
        return replace(miss("system_changed", f"{place} changed, so cachewrap now moves it", tokens, place), fix="")

    def _text(self, tokens: float) -> Miss:
        planned, prompt, earlier, block = self.planned, self.prompt, self.earlier, self.block
        head, earlier_head = prompt.count(prompt.head_end), earlier.blocks.ends.index(earlier.head_end)
        whole = place_at(planned, prompt.ends[block], has_line=False)
        if head <= block < earlier_head:
            place = prompt.draft.editor.place(SYSTEM, None)
            return miss("system_changed", f"{place} was shortened", tokens, place)
        if self.is_reordered:
            return miss("key_order", f"{whole} has its JSON keys in another order", tokens, whole)
        if not self.in_head and self.is_previous:
            is_reply = prompt.draft.role(prompt.row_of(block)) == "assistant"
            if is_reply and prompt.blocks.digests[block] in earlier.blocks.digests[block + 1 : block + 2]:
                fix = "Send earlier replies back whole, with their reasoning."
                return miss("message_changed", f"the block ahead of {whole} was left out", tokens, whole, fix)
            is_shorter = len(earlier.blocks.digests) - earlier_head > prompt.count(prompt.reply_start) - head
            if is_shorter and self.position < prompt.reply_start:
                return miss("history_trimmed", f"{whole} no longer follows the same history", tokens, whole)
        reason: Reason = "system_changed" if self.in_head else "message_changed"
        position = prompt.piece_start(block, min(self.piece, len(self.ours.pieces) - 1))
        place = place_at(planned, min(position, prompt.ends[block + 1] - 1)) if self.theirs else whole
        return (
            self._out_of_order(reason, place, tokens) if self.runs else miss(reason, f"{place} changed", tokens, place)
        )

    def _out_of_order(self, reason: Reason, place: str, tokens: float) -> Miss:
        """One change is reported as such. A second at the same place shows that the order is wrong."""
        largest = max(run.size for run in self.runs)
        same = place_at(self.planned, next(run.start for run in self.runs if run.size * 4 >= largest))
        is_pattern = not set(self.blocks).isdisjoint(self.planned.traffic.route.last_changes)
        fix = ""
        if self.in_head and self.is_previous:
            fix = f"Move what varies at {place} to the newest turn, behind the history."
        elif self.in_head or is_pattern:
            fix = f"Move what varies at {place} behind the identical text, which starts at {same}."
        if fix and self._may_be_declared():
            fix += " Or declare that line with volatile=; show_text=True gives the pattern."
        if is_pattern:
            return miss("out_of_order", f"{place} varies, and identical text follows at {same}", tokens, place, fix)
        return miss(reason, f"{place} changed", tokens, place, fix)

    def _may_be_declared(self) -> bool:
        """Whether one line of the system prompt differs, and moving it to the end of that would be enough."""
        if not (self.theirs and self.in_head and self.prompt.may_cut) or self.planned.match.previous:
            return False
        rest = self.ours.pieces[self.piece + 1 :]
        is_the_only_change = bool(rest) and rest == self.theirs.pieces[self.piece + 1 :]
        return is_the_only_change and len(self.prompt.pieces(self.block)[self.piece]) < LONGEST_DECLARED

    def _with_text(self, found: Miss) -> Miss:
        ours, theirs = self.prompt.pieces(self.block), split_pieces((self.earlier.texts or {}).get(self.block, b""))
        before, after = (
            b"".join(side[self.piece :][:1]).decode(errors="ignore").rstrip("\n") for side in (theirs, ours)
        )
        same = common_length(before, after)
        text = " -> ".join(side[max(same - SHOWN, 0) : same + SHOWN] for side in (before, after))
        # The pattern quotes the prompt, so it goes with the text, which is never logged.
        label = re.match(r"\D{2,40}[^\w]", after[:same]) if self._may_be_declared() else None
        if label and sum(line.startswith(label[0].encode()) for line in ours) == 1:
            text += f" (volatile pattern: {pattern_for(label[0])})"
        return replace(found, text=text)
