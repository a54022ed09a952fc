"""A request as the cache sees it: a chain of blocks, of which the tools together are the first.

A *position* counts blocks from the start, so position 3 is the prefix of three blocks and position 0 is empty.
"""

from bisect import bisect_left
from itertools import accumulate
from typing import Any

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.rules import Rules, seconds
from cachewrap._core.prompt.blocks import Blocks, Tools, digest, tools_block
from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import SYSTEM, TOOLS, Json, dig

BYTES_PER_TOKEN = 4
Spot = tuple[int, int, int]
"""Where a marker can go: the position, the row, and the part in it."""


class Prompt:
    def __init__(self, draft: Draft, rules: Rules, root: int, tools: Tools | None = None) -> None:
        """`tools` is their block, if that has been worked out already."""
        self.draft, self.rules = draft, rules
        dialect = draft.dialect
        first, tool_marks = tools or tools_block(dialect, draft.contents[TOOLS])
        read = Blocks(draft, first)
        self.blocks, self.starts, self.has_media = read.data, read.starts, read.has_media
        self.end = len(self.blocks)
        self.tools_end, self.head_end = self.starts[SYSTEM], self.starts[draft.head_rows]
        reply = draft.reply
        self.reply_start, self.reply_end = (self.starts[reply.start], self.starts[reply.stop]) if reply else (0, 0)
        self.sizes = list(accumulate(map(len, self.blocks), initial=0))
        self._spots: dict[int, Spot] = {}

        marks = [(1, ttl) for ttl in tool_marks] + read.marks if tool_marks else read.marks
        if marker := dialect.request_marker(draft.given):
            marks.append((self.markable_at(self.end), marker.get("ttl")))
        self.marks = [(position, seconds(ttl) if ttl else rules.default_lifetime) for position, ttl in marks]
        """The position and lifetime of each of the caller's markers."""

        self.settings = {"images": 1} if self.has_media and "images" in rules.resets else {}
        for field in rules.reset_paths.keys() & draft.given.keys():
            for name, path in rules.reset_paths[field]:
                if (value := dig(draft.given, *path)) is not None:
                    self.settings[name] = digest(value)
        self.keys = self._chain(root)

    def _chain(self, key: int) -> list[int]:
        keys = [key]
        sections = (("tools", self.tools_end), ("system", self.head_end), ("messages", self.end))
        for section, stop in sections if self.settings else sections[-1:]:
            for name, value in sorted(self.settings.items()):
                if self.rules.resets[name] == section:
                    key = digest(key, name, value)
            keys += [key := xxh3(block, key) for block in self.blocks[len(keys) - 1 : stop]]
        return keys

    def row_of(self, position: int) -> int:
        """The row of the block that ends at this position."""
        return bisect_left(self.starts, position) - 1

    def locate(self, position: int) -> tuple[int, int, list[Json]]:
        """The row, the index in it and the row's parts, for the block that ends at this position."""
        row = self.row_of(position)
        parts, index = self.draft.parts(row), position - 1 - self.starts[row]
        if row == TOOLS:
            index = len(parts) - 1
        elif len(parts) > self.starts[row + 1] - self.starts[row]:  # some parts are markers, not blocks
            index = [i for i, part in enumerate(parts) if self._is_block(part)][index]
        return row, index, parts

    def _is_block(self, part: Any) -> bool:
        return self.draft.dialect.unmarked(part)[0] is not None

    def markable_at(self, position: int) -> int:
        """The nearest position at or before this one that can carry a marker, or 0."""
        if not (spot := self._spots.get(position)):
            spot = self._spots[position] = self._find_spot(position)
            self._spots[spot[0]] = spot
        return spot[0]

    def _find_spot(self, position: int) -> Spot:
        draft = self.draft
        while position:
            row, last, parts = self.locate(position)
            for index in range(last, -1, -1):
                if draft.dialect.markable(draft.rows, row, parts[index], self.rules):
                    return position, row, index
                position -= row != TOOLS and self._is_block(parts[index])
            position = self.starts[row]
        return 0, 0, 0

    def mark(self, markers: dict[int, int], changes: list[str]) -> Draft:
        """A copy of the draft with markers of these lifetimes at these positions, which `markable_at` gave."""
        draft, rules, first = self.draft.fork(), self.rules, len(changes)
        dialect = draft.dialect
        for position in sorted(markers, reverse=True):
            (_, row, index), lifetime = self._spots[position], markers[position]
            parts = draft.parts(row)
            parts[index : index + 1] = dialect.marked(parts[index], rules.stated_ttl(lifetime))
            draft.set(row, parts)
            changes.insert(first, f"marked {dialect.place(row, index)} for {rules.ttl(lifetime)}")
        if dialect.one_shape and markers:
            for row in range(SYSTEM, len(draft.rows)):
                if isinstance(text := draft.contents[row], str) and text.strip():
                    draft.set(row, draft.parts(row))
        return draft
