"""A request as the cache sees it: a chain of blocks, of which the tools together are the first.

A *position* counts bytes from the start of that chain, so it names a prefix and is its size as well. It may lie
at a line end inside a text, where a breakpoint needs a *cut*: the text is then sent as two blocks.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.data import Json, dig, digest
from cachewrap._base.rules import Rules
from cachewrap._core.prompt.blocks import Block, encode, read_part, tools_block
from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import FIRST_MESSAGE, SYSTEM, TOOLS
from cachewrap._core.prompt.lines import Outline, outline_of, split_lines

BYTES_PER_TOKEN = 4
WORTH_A_CUT = 512
"""The fewest bytes for which a text is cut, and so the shortest text that is looked into."""


@dataclass(frozen=True, slots=True)
class Prompt:
    draft: Draft
    rules: Rules
    blocks: list[bytes]
    ends: list[int]
    """0, and then the position at which each block ends."""
    keys: list[int]
    """For each of `ends`, a digest of everything before it."""
    firsts: list[int]
    """How many blocks come before each row, and lastly how many there are."""
    tools_end: int
    head_end: int
    """The *head* is the tools and the system prompt."""
    reply_start: int
    """Where the model's last turn starts, which is where the conversation's previous request ended; or 0."""
    reply_end: int
    end: int
    breakpoints: list[tuple[int, int]]
    """The caller's own: the position and the lifetime of each."""
    settings: dict[str, int]
    """A digest of each setting that is part of the prefix's identity."""
    has_media: bool
    texts: list[int]
    """The index of each block that is a text long enough to be cut."""
    stable_ends: list[int]
    """Where text that is known to change starts."""
    outlines: dict[int, Outline] = field(default_factory=dict)
    """Those that have been worked out, by the index of their block."""

    def count(self, position: int) -> int:
        """How many blocks end at or before this position."""
        return bisect_right(self.ends, position) - 1

    def key(self, position: int) -> int:
        """A digest of everything before a position, however it is cut."""
        count = self.count(position)
        inside = position - self.ends[count]
        return xxh3(self.blocks[count][:inside], self.keys[count]) if inside else self.keys[count]

    def is_inside(self, position: int) -> bool:
        """Whether a position is inside a block, not between two."""
        return self.ends[self.count(position)] != position

    def lines(self, index: int) -> list[bytes]:
        """A block's lines. Each tool is a line of the tools' block."""
        if index == 0 and self.tools_end:
            editor = self.draft.editor
            tools = (editor.unmarked(tool)[0] for tool in self.draft.parts(TOOLS) if not editor.is_deferred(tool))
            return [encode(tool) for tool in tools if tool]
        return split_lines(self.blocks[index])

    def outline(self, index: int) -> Outline:
        if index not in self.outlines:
            self.outlines[index] = outline_of(self.blocks[index], self.lines(index))
        return self.outlines[index]

    def row_start(self, row: int) -> int:
        return self.ends[self.firsts[row]]

    def locate(self, position: int) -> tuple[int, int, list[Json]]:
        """The row, the index in it and the row's parts, for the block that holds the byte before this position."""
        block = bisect_left(self.ends, position) - 1
        row = bisect_right(self.firsts, block) - 1
        parts, index = self.draft.parts(row), block - self.firsts[row]
        if row == TOOLS:
            index = len(parts) - 1
        elif len(parts) > self.firsts[row + 1] - self.firsts[row]:  # some parts are breakpoints, not blocks
            index = [i for i, part in enumerate(parts) if self.draft.editor.unmarked(part)[0] is not None][index]
        return row, index, parts

    def markable_at(self, position: int) -> int:
        """The nearest position at or before this one that can carry a breakpoint, or 0."""
        while position and self.markable_part(position) is None:
            position = self.ends[bisect_left(self.ends, position) - 1]
        return position

    def markable_part(self, position: int) -> tuple[int, int] | None:
        """The row and the part that would carry a breakpoint at this position."""
        (row, last, parts), draft = self.locate(position), self.draft
        if self.is_inside(position) and not self._may_cut_at(position):
            return None
        for index in range(last, -1 if row == TOOLS else last - 1, -1):
            if draft.editor.markable(draft.rows, row, parts[index], self.rules):
                return row, index
        return None

    def _may_cut_at(self, position: int) -> bool:
        """Providers refuse a blank block."""
        index = self.count(position)
        block, at, near = self.blocks[index], position - self.ends[index], WORTH_A_CUT // 2
        sides = (block[max(at - near, 0) : at], block[at : at + near])
        is_result = self.draft.editor.is_result(self.draft.rows[self.locate(position)[0]])
        return index in self.texts and not is_result and all(side.decode(errors="ignore").strip() for side in sides)


def build_prompt(draft: Draft, rules: Rules, root: int, tools: Block | None = None) -> Prompt:
    """`root` stands for everything outside the request that decides its cache. `tools` is their block, if at hand."""
    tools = tools or tools_block(draft.editor, draft.contents[TOOLS])
    blocks, firsts, has_media = [tools.data] if tools.data else [], [0], False
    marked = [(1, ttl) for ttl in tools.ttls]
    texts: list[int] = []
    for content in draft.contents[SYSTEM:] if not rules.late_instructions else [(), *draft.contents[FIRST_MESSAGE:]]:
        firsts.append(len(blocks))
        if isinstance(content, str):
            if len(content) > WORTH_A_CUT:
                texts.append(len(blocks))
            blocks.append(content.encode())
            continue
        part: Any
        for part in content:
            data, ttls, is_media = read_part(draft.editor, part)
            if data is not None:
                if len(data) > WORTH_A_CUT and draft.is_plain_text(part):
                    texts.append(len(blocks))
                blocks.append(data or b" ")  # so that no two blocks end at one position
            if ttls:
                marked += [(len(blocks), ttl) for ttl in ttls]
            has_media |= is_media
    firsts.append(len(blocks))

    ends, settings = list(accumulate(map(len, blocks), initial=0)), _settings(draft.given, rules, has_media)
    sections = {"tools": firsts[SYSTEM], "system": firsts[draft.head_rows], "messages": len(blocks)}
    keys = [key := root]
    for section, stop in sections.items() if settings else [("messages", len(blocks))]:
        for name, value in sorted(settings.items()):
            if rules.resets[name] == section:
                key = digest(key, name, value)
        keys += [key := xxh3(block, key) for block in blocks[len(keys) - 1 : stop]]

    reply_start, reply_end = (
        (ends[firsts[draft.reply.start]], ends[firsts[draft.reply.stop]]) if draft.reply else (0, 0)
    )
    breakpoints = [(ends[count], rules.lifetime(ttl)) for count, ttl in marked]
    prompt = Prompt(
        *(draft, rules, blocks, ends, keys, firsts, ends[firsts[SYSTEM]], ends[firsts[draft.head_rows]]),
        *(reply_start, reply_end, ends[-1], breakpoints, settings, has_media, texts),
        stable_ends=[
            ends[firsts[row + 1]] - size for row, size in draft.changing_ends if firsts[row + 1] > firsts[row]
        ],
    )
    if whole := draft.editor.request_breakpoint(draft.given):
        breakpoints.append((prompt.markable_at(prompt.end), rules.lifetime(whole.get("ttl"))))
    return prompt


def _settings(body: Json, rules: Rules, has_media: bool) -> dict[str, int]:
    settings = {"images": 1} if has_media and "images" in rules.resets else {}
    for name in rules.reset_paths.keys() & body.keys():
        for setting, path in rules.reset_paths[name]:
            if (value := dig(body, *path)) is not None:
                settings[setting] = digest(value)
    return settings
