"""A request as the cache sees it: a chain of blocks, of which the tools together are the first.

A *position* counts bytes from the start of that chain, so it names a prefix and is its size as well. It may lie
inside a text, where a breakpoint needs a *cut*: the text is then sent as two blocks.

The order of JSON keys is part of a block. Its breakpoints are not.
"""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from orjson import dumps
from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.data import Json, common_length, dig, digest
from cachewrap._base.rules import Rules
from cachewrap._core.draft import Draft, digest_contents, stand_in
from cachewrap._core.editor import SYSTEM, TOOLS, Editor
from cachewrap._core.text import WORTH_A_CUT, Outline, fields_of, nearest_cut, outline_of, split_pieces

BYTES_PER_TOKEN = 4
MEDIA_BYTES = 6000
"""What an image or a file is taken to weigh at least, since its encoded size says little about its tokens."""
FILE_BYTES_PER_BYTE = 100
"""It is taken to weigh one byte more for so many of its own."""
MAY_HOLD_A_FILE = 20_000
SECTIONS = ("tools", "system", "messages")
_TEXT_FIELDS = {"type", "text"}
_BASE64 = re.compile(r"[\w+/=-]{256}", re.ASCII)


class Block(NamedTuple):
    data: bytes
    """The bytes that identify it. A part that is only a breakpoint has none."""
    ttls: list[str | None]
    """The lifetime of each breakpoint that the caller put in it."""
    is_media: bool = False
    part: Json | None = None
    """What the bytes were made from, unless that is plain text."""


@dataclass(slots=True)
class Blocks:
    """What was found by reading some rows, without their text. A later request with the same rows starts from it."""

    rows: array[int] = field(default_factory=lambda: array("Q"))
    """A digest of each row."""
    firsts: array[int] = field(default_factory=lambda: array("I", [0]))
    """How many blocks come before each row, and lastly how many there are."""
    digests: array[int] = field(default_factory=lambda: array("Q"))
    """A digest of each block."""
    ends: array[int] = field(default_factory=lambda: array("I", [0]))
    """0, and then the position at which each block ends."""
    texts: list[int] = field(default_factory=list)
    """The index of each block that is a text long enough to be cut."""
    media: list[int] = field(default_factory=list)
    """The index of each block that holds an image or a file."""
    marks: list[tuple[int, int, str | None]] = field(default_factory=list)
    """The row, the position and the lifetime of each of the caller's breakpoints."""
    steps: dict[int, array[int]] = field(default_factory=dict)
    """For the texts that are indexed, digests of ever more of each."""

    def shared_with(self, rows: array[int]) -> Blocks:
        """A copy that goes only as far as these rows are the same."""
        same = common_length(self.rows, rows)
        count = self.firsts[same]
        return Blocks(
            rows=rows,
            firsts=self.firsts[: same + 1],
            digests=self.digests[:count],
            ends=self.ends[: count + 1],
            texts=self.texts[: bisect_left(self.texts, count)],
            media=self.media[: bisect_left(self.media, count)],
            marks=[mark for mark in self.marks if mark[0] < same],
            steps={index: steps for index, steps in self.steps.items() if index < count},
        )

    def rows_between(self, start: int, stop: int) -> int:
        """How many rows the blocks in this range are in."""
        return bisect_left(self.firsts, stop) - bisect_right(self.firsts, start) + 1


class Prompt:
    def __init__(self, draft: Draft, rules: Rules, root: int, may_cut: bool, known: Blocks | None = None) -> None:
        """`root` stands for all that decides the cache from outside. Rows that `known` has are not read again."""
        self.draft = draft
        self.rules = rules
        self.may_cut = may_cut
        self.outlines: dict[int, Outline] = {}
        """The outlines worked out so far, by the index of their block."""
        self._rows: dict[int, list[tuple[int, Block]]] = {}
        self._read: dict[int, Block] = {}
        self._cuts: dict[int, int] = {}
        self._markable: dict[int, tuple[int, int] | None] = {}

        self.blocks = blocks = (known or Blocks()).shared_with(self._row_digests())
        for row in range(len(blocks.firsts) - 1, len(draft.rows)):
            self._add_row(row)
        self.ends = blocks.ends
        self.texts = blocks.texts
        self.tools_end = self.row_start(SYSTEM)
        self.head_end = self.row_start(draft.head_rows)
        self.reply_start = self.row_start(draft.reply.start) if draft.reply else 0
        """Where the model's last turn starts, which is where the conversation's previous request ended; or 0."""
        self.reply_end = self.row_start(draft.reply.stop) if draft.reply else 0
        self.end = blocks.ends[-1]
        self.stable_ends = [self.row_start(row + 1) - size for row, size in draft.changing_ends if self._read_row(row)]
        """Where text that is known to change starts."""

        self.settings = self._settings()
        """A digest of each setting that is part of the prefix's identity."""
        self.roots = self._roots(root)
        """For each of `SECTIONS`, a digest of the root and of the settings whose change would lose that section."""
        self.breakpoints = [(position, rules.lifetime(ttl)) for _, position, ttl in blocks.marks]
        """The position and the lifetime of each of the caller's own breakpoints."""
        if whole := draft.editor.request_breakpoint(draft.given):
            self.breakpoints.append((self.markable_at(self.end), rules.lifetime(whole.get("ttl"))))

    @property
    def uncached_bytes(self) -> int:
        """The bytes that the provider puts behind every breakpoint, and that therefore have no position."""
        return (
            sum(len(text.encode()) for _, _, text in self.draft.texts([SYSTEM])) if self.rules.late_instructions else 0
        )

    # Reading

    def _row_digests(self) -> array[int]:
        digests = self.draft.digests[:]
        for row in self.draft.edited:
            (digests[row],) = digest_contents([self.draft.contents[row]])
        if self.rules.late_instructions:
            digests[SYSTEM] = 0
        return digests

    def _add_row(self, row: int) -> None:
        blocks, draft = self.blocks, self.draft
        parts = draft.parts(row)
        for index, (data, ttls, is_media, _) in self._read_row(row):
            if is_media:
                blocks.media.append(len(blocks.digests))
            if len(data) > WORTH_A_CUT and draft.is_plain_text(parts[index]):
                blocks.texts.append(len(blocks.digests))
            if data:
                blocks.digests.append(xxh3(data))
                blocks.ends.append(blocks.ends[-1] + len(data))
            blocks.marks += [(row, blocks.ends[-1], ttl) for ttl in ttls]
        blocks.firsts.append(len(blocks.digests))

    def _read_row(self, row: int) -> list[tuple[int, Block]]:
        """A row's blocks, each with the index of its part."""
        if row not in self._rows:
            parts = [] if row == SYSTEM and self.rules.late_instructions else self.draft.parts(row)
            if row == TOOLS and parts:
                self._rows[row] = [(len(parts) - 1, _read_tools(self.draft.editor, parts))]
            else:
                self._rows[row] = [(index, _read_part(self.draft.editor, part)) for index, part in enumerate(parts)]
        return self._rows[row]

    def _settings(self) -> dict[str, int]:
        body, paths = self.draft.given, self.rules.reset_paths
        settings = {"images": 1} if self.blocks.media and "images" in self.rules.resets else {}
        for name in sorted(paths.keys() & body.keys()):
            for setting, path in paths[name]:
                if (value := dig(body, *path)) is not None:
                    settings[setting] = digest(value)
        return settings

    def settings_unlike(self, others: dict[str, int]) -> Iterator[str]:
        """The names of the settings that differ from these."""
        return (name for name in self.rules.resets if others.get(name) != self.settings.get(name))

    def _roots(self, root: int) -> list[int]:
        roots = []
        for section in SECTIONS:
            for name, value in self.settings.items():
                if self.rules.resets[name] == section:
                    root = digest(root, name, value)
            roots.append(root)
        return roots

    # Positions

    def count(self, position: int) -> int:
        """How many blocks end at or before this position."""
        return bisect_right(self.ends, position) - 1

    def is_inside(self, position: int) -> bool:
        """Whether a position is inside a block, and not between two."""
        return self.ends[bisect_right(self.ends, position) - 1] != position

    def row_start(self, row: int) -> int:
        return self.blocks.ends[self.blocks.firsts[row]]

    def root_at(self, position: int) -> int:
        return self.roots[bisect_left((self.tools_end, self.head_end), position)]

    def key(self, position: int) -> int:
        """A digest of everything before a position, however it is cut."""
        count = self.count(position)
        key = xxh3(self.blocks.digests[:count], self.root_at(position))
        inside = position - self.ends[count]
        return xxh3(self.data(count)[:inside], key) if inside else key

    def row_of(self, index: int) -> int:
        """The row that holds a block."""
        return bisect_right(self.blocks.firsts, index) - 1

    def locate(self, index: int) -> tuple[int, int]:
        """The row of a block, and the index of its part there."""
        row = self.row_of(index)
        part = index - self.blocks.firsts[row]
        if row == TOOLS:
            return row, len(self.draft.contents[TOOLS]) - 1
        if self.blocks.marks:  # some parts may then be breakpoints, and not blocks
            part = [part for part, block in self._read_row(row) if block.data][part]
        return row, part

    def kind(self, index: int) -> str:
        """A block's role and type, such as `user image`."""
        row, part = self.locate(index)
        return f"{self.draft.role(row)} {self.draft.editor.kind(self.draft.parts(row)[part])}"

    # Text

    def _block(self, index: int) -> Block:
        if index not in self._read:
            row, part = self.locate(index)
            self._read[index] = self._read_row(row)[0 if row == TOOLS else part][1]
        return self._read[index]

    def data(self, index: int) -> bytes:
        return self._block(index).data

    def fields(self, index: int) -> list[tuple[str, Any]]:
        """The name and the value of each of a block's fields. Plain text has none."""
        return fields_of(part) if (part := self._block(index).part) else []

    def pieces(self, index: int) -> list[bytes]:
        """A block's pieces. Each tool is a piece of the tools' block."""
        if index == 0 and self.tools_end:
            return [dumps(tool, stand_in) + b"\n" for tool in _cached_tools(self.draft.editor, self.draft.parts(TOOLS))]
        return split_pieces(self.data(index))

    def piece_start(self, index: int, piece: int) -> int:
        """The position at which one of a block's pieces starts."""
        return self.ends[index] + sum(map(len, self.pieces(index)[:piece]))

    def outline(self, index: int) -> Outline:
        if index not in self.outlines:
            self.outlines[index] = outline_of(self.pieces(index), self.fields(index))
        return self.outlines[index]

    # Where breakpoints can go

    def cut_at(self, position: int) -> int:
        """The nearest position up to this one at which a block ends, or may be made to."""
        index = self.count(position)
        start = self.ends[index]
        if position == start or not self.may_cut or index not in self.texts:
            return start
        if position not in self._cuts:
            is_result = self.draft.editor.is_result(self.draft.rows[self.row_of(index)])
            self._cuts[position] = start if is_result else start + nearest_cut(self.data(index), position - start)
        return self._cuts[position]

    def markable_at(self, position: int) -> int:
        """The nearest position up to this one that can carry a breakpoint, or 0."""
        position = self.cut_at(position)
        while position and not self.markable_part(index := self.count(position - 1)):
            position = self.ends[index]
        return position

    def markable_part(self, index: int) -> tuple[int, int] | None:
        """The row and the part that would carry a block's breakpoint. For the tools it is the last one that can."""
        if index not in self._markable:
            self._markable[index] = self._find_markable(*self.locate(index))
        return self._markable[index]

    def _find_markable(self, row: int, last: int) -> tuple[int, int] | None:
        draft, parts = self.draft, self.draft.parts(row)
        for part in range(last, -1, -1) if row == TOOLS else [last]:
            if draft.editor.markable(draft.rows, row, parts[part], self.rules):
                return row, part
        return None


def _cached_tools(editor: Editor, tools: list[Json]) -> list[Json]:
    """The tools that are in the prefix, without their breakpoints."""
    return [plain for tool in tools if not editor.is_deferred(tool) and (plain := editor.unmarked(tool)[0])]


def _read_tools(editor: Editor, tools: list[Json]) -> Block:
    cached = _cached_tools(editor, tools)
    ttls = [ttl for tool in tools for ttl in editor.unmarked(tool)[1]]
    return Block(dumps(cached, stand_in) if cached else b"", ttls, part={"tools": cached})


def _read_part(editor: Editor, part: Json) -> Block:
    plain, ttls = editor.unmarked(part)
    if plain is None:
        return Block(b"", ttls)
    if not plain.keys() <= _TEXT_FIELDS:
        plain = _in_one_shape(plain)
    if type(text := plain.get("text")) is str and plain.keys() <= _TEXT_FIELDS:
        return Block(text.encode() or b" ", ttls)  # so that no two blocks end at one position
    is_media = editor.kind(plain) in editor.media_kinds
    if not is_media and len(data := dumps(plain, stand_in)) <= MAY_HOLD_A_FILE and b"<bytes " not in data:
        return Block(data, ttls, part=plain)
    sizes: list[int] = []
    data = dumps(plain := _without_files(plain, sizes), stand_in)
    if is_media or sizes:
        return Block(data + bytes(MEDIA_BYTES + sum(sizes) // FILE_BYTES_PER_BYTE), ttls, is_media=True, part=plain)
    return Block(data, ttls, part=plain)


def _in_one_shape(part: Json) -> Json:
    """A provider ignores the order of a part's own fields and those that are null, and takes one text as a string."""
    shaped = {name: part[name] for name in sorted(part) if part[name] is not None}
    match shaped.get("content"):
        case [{"type": "text", "text": text, **rest}] if not rest:
            shaped["content"] = text
    return shaped


def _without_files(value: Any, sizes: list[int]) -> Any:
    """The value with each file in it replaced by a digest. The size of each is added to `sizes`."""
    if type(value) is dict:
        return {name: _without_files(inner, sizes) for name, inner in value.items()}
    if type(value) is list:
        return [_without_files(inner, sizes) for inner in value]
    if not isinstance(value, str | bytes | bytearray) or len(value) <= MAY_HOLD_A_FILE:
        return value
    if isinstance(value, str) and not _BASE64.match(value, len(value) // 2):
        return value
    sizes.append(len(value))
    return xxh3(value.encode() if isinstance(value, str) else value)
