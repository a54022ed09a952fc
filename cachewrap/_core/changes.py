"""Says what changed between an earlier request and this one.

The two are aligned by the digests of their blocks. Where they first part, some blocks were removed, some inserted, or
both. That edit, and the kind of block that it is in, give the cause. The identical text behind it gives the loss.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from cachewrap._base.data import common_length
from cachewrap._base.stats import Reason
from cachewrap._core.editor import SYSTEM, TOOLS
from cachewrap._core.head import pattern_for
from cachewrap._core.match import common_prefix
from cachewrap._core.memory import PastRequest
from cachewrap._core.pipeline import Planned
from cachewrap._core.prompt import SECTIONS
from cachewrap._core.text import QUERY, split_pieces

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
_IDS = ("id", "Id")


class Finding(NamedTuple):
    cause: str
    """A key of `misses.CAUSES`."""
    detail: str
    """What happened. It may have `{place}` in it."""
    place: str | None = None


class Edit(NamedTuple):
    """How many items were removed, and how many inserted, where two sequences part."""

    removed: int
    inserted: int


def align(before: Sequence[int], now: Sequence[int]) -> Edit:
    """The edit at the start of two sequences. It ends where both have the same two items, since many a reply is OK."""
    first_at = {pair: index for index, pair in reversed(list(enumerate(pairwise([*before, 0]))))}
    meetings = [(first_at[pair], index) for index, pair in enumerate(pairwise([*now, 0])) if pair in first_at]
    removed, inserted = min(meetings, key=sum, default=(len(before), len(now)))
    alike = common_length(before[:removed][::-1], now[:inserted][::-1])
    return Edit(removed - alike, inserted - alike)


def place_at(planned: Planned, position: int, has_line: bool = True) -> str:
    """Names a position in terms of the request as the caller wrote it, before anything was moved."""
    prompt, given = planned.prompt, planned.given.draft
    index = prompt.count(position)
    (row, part), data = prompt.locate(index), prompt.data(index)
    line, has_lines = data.count(b"\n", 0, position - prompt.ends[index]), b"\n" in data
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
        self.settings = list(self._changed_settings())
        self.continues = earlier is planned.match.previous
        same = common_length(prompt.blocks.digests, earlier.blocks.digests)
        is_early = prompt.ends[same] < min(max(earlier.head_end, earlier.reply_end), prompt.end)
        self.is_edited = self.continues and (is_early or same in earlier.blocks.media)
        """Whether an edit would lose the cache even with the settings put back. Text on the last turn loses little."""
        if self.settings and self.is_edited:
            self.position = prompt.ends[same]
        self.in_head = self.position < max(prompt.head_end, earlier.head_end)
        self.block = block = prompt.count(min(self.position, prompt.end - 1))
        self.history = prompt.count(prompt.reply_start)
        """How many blocks the conversation's previous request should have had."""
        self.before, self.now = earlier.blocks.digests[block:], prompt.blocks.digests[block : self.history]
        self.edit = align(self.before, self.now) if self.history else Edit(0, 0)
        self.ours = prompt.outline(block)
        self.theirs = earlier.outlines.get(block)
        self.piece = common_length(self.ours.pieces, self.theirs.pieces) if self.theirs else 0
        self.fields = self._changed_fields()

        start = max(self.position, planned.match.end)
        self.runs = list(self._repeated_runs(start))
        self.reusable = start + sum(run.size for run in self.runs)
        """The bytes that could have been read had nothing come between."""

    def _changed_settings(self) -> Iterator[Finding]:
        """The settings whose change lost the cache where the two requests part."""
        prompt = self.prompt
        starts = dict(zip(SECTIONS, (0, prompt.tools_end, prompt.head_end), strict=True))
        for name in prompt.settings_unlike(self.earlier.settings):
            if starts.get(prompt.rules.resets[name], prompt.end) <= self.position:
                yield Finding("images" if name == "images" else "setting_changed", "{place} changed", name)

    def _changed_fields(self) -> list[str] | None:
        """The names of the fields that differ in the first changed block. It is None unless both blocks have fields."""
        if not (self.theirs and 0 < len(self.theirs.fields) == len(self.ours.fields)):
            return None
        both = zip(self.prompt.fields(self.block), self.ours.fields, self.theirs.fields, strict=True)
        return [name for (name, _), ours, theirs in both if ours != theirs]

    def _repeated_runs(self, start: int) -> Iterator[Run]:
        prompt, earlier, outlines = self.prompt, self.earlier, self.planned.past.outlines | self.prompt.outlines
        kept = self._kept_blocks()
        known: set[int] = set()
        for index, outline in earlier.outlines.items():
            if earlier.blocks.ends[index + 1] > start or index > self.block:
                known.update(outline.pieces)
        for index in range(prompt.count(start), prompt.count(prompt.end)):
            position = prompt.ends[index]
            if index in kept:
                yield Run(position, prompt.ends[index + 1] - max(position, start))
            elif index in outlines and not known.isdisjoint(outlines[index].pieces):
                pieces = zip(prompt.pieces(index), outlines[index].pieces, strict=True)
                for is_known, group in groupby(pieces, lambda piece: piece[1] in known):
                    stop = position + sum(len(piece) for piece, _ in group)
                    run = Run(max(position, start), stop - max(position, start))
                    if is_known and run.size >= SHORTEST_RUN:
                        yield run
                    position = stop

    def _kept_blocks(self) -> set[int]:
        """The blocks that say nothing new, so that the fix would have them read whole."""
        kept = {self.block} if self._says_the_same() else set()
        if self.continues:
            is_new_text = self.in_head or not self.edit.removed or (self.theirs and not self.theirs.fields)
            new = set(self.now[: self.edit.inserted]).difference(self.before) if is_new_text else set()
            kept.update(index for index, digest in enumerate(self.now, self.block) if digest not in new)
        return kept

    def _says_the_same(self) -> bool:
        """Whether the first changed block differs only in its spelling, or in what it calls something."""
        return self.fields is not None and all(name == QUERY or name.endswith(_IDS) for name in self.fields)

    # Causes

    def find(self) -> Finding | None:
        prompt, past, earlier = self.prompt, self.planned.past, self.earlier
        if earlier.endpoint != past.endpoint:
            what = "model" if earlier.model != past.model else "API key or endpoint"
            return Finding("route_switched", "the {place} differs from the previous request's", what)
        if self.position >= min(earlier.end, prompt.end):
            return None
        if self.settings and not self.is_edited:
            return self.settings[0]
        if printed := self._printed_history():
            return Finding("printed", "{place} has a conversation that is in the cache, printed as text", printed)
        if self.block == 0 and (prompt.tools_end or earlier.tools_end):
            return self._in_tools()
        if self.in_head:
            return self._moved_line() or self._in_text()
        if self.continues or (self.block < self.history and not self._is_users_text()):
            return self._in_history()
        return self._in_block() or self._in_text()

    def _printed_history(self) -> str | None:
        """The place of a text of ours that has the lines of several of the earlier request's turns."""
        prompt, earlier = self.prompt, self.earlier
        if prompt.reply_end or not earlier.reply_end:
            return None
        turns = [one for index, one in earlier.outlines.items() if earlier.blocks.ends[index] >= earlier.head_end]
        index = prompt.count(max(self.runs, key=lambda run: run.size).start) if self.runs else self.block
        lines = set(prompt.outline(index).pieces)
        if len({turn.longest for turn in turns} & lines) < 2:
            return None
        self.reusable = self.planned.match.end + min(len(prompt.data(index)), earlier.end - earlier.head_end)
        return self._place(index)

    def _in_tools(self) -> Finding:
        given, sent = self.planned.given.draft, self.prompt.draft.parts(TOOLS)
        now = self.ours.pieces if self.prompt.tools_end else ()
        before = self.theirs.pieces if self.theirs and self.earlier.tools_end else ()
        index = given.parts(TOOLS).index(sent[self.piece]) if self.piece < len(sent) else self.piece
        place = given.editor.place(TOOLS, index if now and before else None)
        if sorted(now) == sorted(before):
            return Finding("tool moved", "{place} is in another place in the list", place)
        if self.fields == []:
            return Finding("key_order", "{place} has its JSON keys in another order", place)
        edit = align(before[self.piece :], now[self.piece :])
        if edit.removed == edit.inserted or not self.continues:
            return Finding("tools_changed", "{place} changed", place)
        if edit.removed > edit.inserted:
            return Finding("tool removed", "{place} was removed", place)
        return Finding("tool added", "{place} was added", place)

    def _in_history(self) -> Finding:
        earlier, block = self.earlier, self.block
        removed, inserted = self.edit
        place, ends = self._place(block), earlier.blocks.ends
        if self._is_reordered():
            return Finding("reordered", "the blocks from {place} on are in another order", place)
        if not removed:
            return Finding("inserted", "{place} was inserted into the history", place)
        was_in_last_turn = ends[block] >= earlier.reply_end
        if removed > inserted and not was_in_last_turn and earlier.blocks.rows_between(block, block + removed) > 1:
            is_large = 2 * self.prompt.reply_start < earlier.end + earlier.head_end
            return Finding("compacted" if is_large else "history_trimmed", "turns ahead of {place} were dropped", place)
        is_shorter = self.prompt.ends[block + inserted] < ends[block + removed]
        if was_in_last_turn and is_shorter and (not inserted or self._is_users_text()):
            place = self._place(min(block, self.history - 1))
            has_come_again = self.reusable > self.prompt.reply_start + SHORTEST_RUN
            detail = "something that was sent with {place} is gone from there"
            return Finding("same rider" if has_come_again else "rider", detail, place)
        if not inserted:
            return Finding("left out", "a block ahead of {place} was left out", place)
        if found := self._in_block():
            return found
        if 2 * len(self.prompt.data(block)) < ends[block + 1] - ends[block]:
            return Finding("shortened", "{place} was replaced by something shorter", place)
        if self._is_users_text():
            return self._in_text()
        what = f"the {self.fields[0]} of " if self.fields else ""
        return Finding("message_changed", what + "{place} changed", self._line())

    def _is_reordered(self) -> bool:
        """Whether the first changed blocks, or the fields of the first, only stand in another order."""
        before, now = self.before, self.now
        if self.fields and self.theirs and sorted(self.ours.fields) == sorted(self.theirs.fields):
            return True
        return bool(now) and before.count(now[0]) == now.count(before[0]) == before.count(before[0]) == 1

    def _in_block(self) -> Finding | None:
        """The cause, if the first changed block says the same as before in another way."""
        place = self._place(self.block)
        if not self._says_the_same():
            return None
        if not self.fields:
            return Finding("key_order", "{place} has its JSON keys in another order, or spaced otherwise", place)
        cause = "signed URL" if QUERY in self.fields else "new id"
        return Finding(cause, f"the {self.fields[0]} of {{place}} changed", place)

    def _moved_line(self) -> Finding | None:
        """The cause, if it is a line that cachewrap has only now begun to move."""
        layout, before = self.planned.arranged.layout, self.earlier.values
        one = next((one for one in layout.moved if before.get(one.key, one.value) != one.value), None)
        if not (one and (self.earlier.moved != len(layout.moved) or one in layout.late)):
            return None
        place = one.lines.place(self.planned.given.draft)
        return Finding("moved", "{place} changed, so cachewrap now moves it", place)

    def _in_text(self) -> Finding:
        """One change is reported as such. A second at the same place shows that the order is wrong."""
        prompt, place = self.prompt, self._line()
        if self.in_head and self.position >= prompt.head_end:
            return Finding("system_changed", "{place} was shortened", prompt.draft.editor.place(SYSTEM, None))
        if self.runs and not set(self.blocks).isdisjoint(self.planned.traffic.route.last_changes):
            largest = max(run.size for run in self.runs)
            same = place_at(self.planned, next(run.start for run in self.runs if run.size * 4 >= largest))
            cause = "varies in conversation" if self.continues else "out_of_order"
            return Finding(cause, f"{{place}} varies, and identical text follows at {same}", place)
        if not self.in_head:
            return Finding("message_changed" if self.continues else "message differs", "{place} changed", place)
        return Finding("system_changed" if self.continues else "system differs", "{place} changed", place)

    # Places and text

    @property
    def blocks(self) -> list[int]:
        """The first changed block, counted from both ends."""
        return [self.block, self.block - self.prompt.count(self.prompt.end)]

    def _is_users_text(self) -> bool:
        draft, (row, part) = self.prompt.draft, self.prompt.locate(self.block)
        return draft.is_users_own(row) and draft.is_plain_text(draft.parts(row)[part])

    def _place(self, index: int) -> str:
        return place_at(self.planned, self.prompt.ends[index], has_line=False)

    def _line(self) -> str:
        position = self.prompt.piece_start(self.block, min(self.piece, len(self.ours.pieces) - 1))
        return place_at(self.planned, min(position, self.prompt.ends[self.block + 1] - 1), has_line=bool(self.theirs))

    def may_be_declared(self) -> bool:
        """Whether one line of the system prompt differs, and moving it to the end of that would be enough."""
        if not (self.theirs and self.in_head and self.prompt.may_cut) or self.continues or self.ours.fields:
            return False
        rest = self.ours.pieces[self.piece + 1 :]
        is_the_only_change = bool(rest) and rest == self.theirs.pieces[self.piece + 1 :]
        return is_the_only_change and len(self.prompt.pieces(self.block)[self.piece]) < LONGEST_DECLARED

    def text(self) -> str:
        """The changed line before and after, for `show_text`."""
        ours, theirs = self.prompt.pieces(self.block), split_pieces((self.earlier.texts or {}).get(self.block, b""))
        before, after = (
            b"".join(side[self.piece :][:1]).decode(errors="ignore").rstrip("\n") for side in (theirs, ours)
        )
        same = common_length(before, after)
        text = " -> ".join(side[max(same - SHOWN, 0) : same + SHOWN] for side in (before, after))
        # The pattern quotes the prompt, so it goes with the text, which is never logged.
        label = re.match(r"\D{2,40}[^\w]", after[:same]) if self.may_be_declared() else None
        if label and sum(line.startswith(label[0].encode()) for line in ours) == 1:
            text += f" (volatile pattern: {pattern_for(label[0])})"
        return text
