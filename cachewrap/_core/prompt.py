"""A request as the cache sees it: a chain of blocks.

A *position* counts blocks from the start, so position 3 is the prefix of three blocks and position 0 is empty.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import orjson
from xxhash import xxh3_64_intdigest as xxh3

from .dialect import SYSTEM, Dialect, Json, dig
from .draft import Draft
from .rules import Rules, seconds

BYTES_PER_TOKEN = 4
MEDIA_BYTES = 6000
"""What an image or a file is taken to weigh, since its encoded size says little about its tokens."""
_BASE64 = re.compile(rb"[\w+/=-]{256}")


def digest(*values: object) -> int:
    """The same in every process, unlike `hash`."""
    return xxh3(repr(values).encode())


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    differing = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


def _plain(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        return f"{xxh3(value):016x}"
    return value.model_dump(exclude_unset=True) if hasattr(value, "model_dump") else repr(value)


def encode(part: Any) -> bytes:
    """A part's identity, in which key order counts."""
    if type(part) is str:
        return part.encode()
    text = part.get("text")
    if type(text) is str and len(part) <= 1 + ("type" in part):
        return text.encode()
    return orjson.dumps(part, _plain)


def echo(draft: Draft, scope: int, stop: int) -> int:
    """A digest of how the conversation ends just ahead of this row, whatever came before.

    It finds a conversation's previous request even when the prefix they should share has changed.
    """
    if stop <= draft.head_rows:
        return 0
    ending = _last_block(draft, stop - 1)
    if len(ending) < 200 and (reply := draft.last_reply(stop - 1)):  # "yes" ends many conversations
        ending += _last_block(draft, reply[-1])
    return xxh3(ending, scope)


def _last_block(draft: Draft, row: int) -> bytes:
    for part in reversed(draft.parts(row)):
        if (block := draft.dialect.unmarked(part)[0]) is not None:
            return encode(block)
    return b""


class Prompt:
    def __init__(self, draft: Draft, rules: Rules, root: int) -> None:
        self.draft, self.rules = draft, rules
        self.blocks: list[bytes] = []
        self.starts: list[int] = []
        """The position at which each row starts."""
        self.marks: list[tuple[int, int]] = []
        """The position and lifetime of each of the caller's markers."""
        self.has_media = False
        self._read(draft.dialect)

        self.end = len(self.blocks)
        self.starts.append(self.end)
        self.tools_end, self.head_end = self.starts[SYSTEM], self.starts[draft.head_rows]
        self.sizes = list(accumulate(map(len, self.blocks), initial=0))
        self.settings = {name: digest(value) for name in rules.resets if (value := self._setting(name)) is not None}
        self.keys = self._chain(root)

        reply = draft.last_reply(len(draft.rows))
        self.reply_start, self.reply_end = (self.starts[reply.start], self.starts[reply.stop]) if reply else (0, 0)
        """The model's last turn. The conversation's previous request ended where it starts."""
        if marker := draft.dialect.request_marker(draft.given):
            self._note_marks(self.markable_at(self.end), [marker.get("ttl")])

    def _read(self, dialect: Dialect) -> None:
        # This loop runs for every block of every call, so the commonest cases come first and call nothing of ours.
        blocks, add, start = self.blocks, self.blocks.append, self.starts.append
        plain_size = 2 if dialect.text_type else 1
        for content in self.draft.contents:
            start(len(blocks))
            if type(content) is str:
                add(content.encode())
                continue
            part: Any
            for part in content:
                if len(part) == plain_size and type(text := part.get("text")) is str:
                    add(text.encode())
                    continue
                block, ttls = dialect.unmarked(part)
                if block is not None:
                    data = encode(block)
                    if dialect.kind(block) in dialect.media_kinds or (len(data) > 20_000 and _is_base64(data)):
                        data, self.has_media = (b"%016x" % xxh3(data)).ljust(MEDIA_BYTES + len(data) // 100), True
                    add(data)
                if ttls:
                    self._note_marks(len(blocks), ttls)

    def _note_marks(self, position: int, ttls: list[str | None]) -> None:
        self.marks += [(position, seconds(ttl) if ttl else self.rules.default_lifetime) for ttl in ttls]

    def _setting(self, name: str) -> Any:
        if name == "images":
            return self.has_media or None
        return dig(self.draft.given, *name.split(".")) if "." in name else self.draft.given.get(name)

    def _chain(self, key: int) -> list[int]:
        keys = [key]
        for section, stop in (("tools", self.tools_end), ("system", self.head_end), ("messages", self.end)):
            for name, value in self.settings.items():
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
        if len(parts) > self.starts[row + 1] - self.starts[row]:  # some parts are markers, not blocks
            index = [i for i, part in enumerate(parts) if self.draft.dialect.unmarked(part)[0] is not None][index]
        return row, index, parts

    def markable_at(self, position: int) -> int:
        """The nearest position at or before this one that can carry a marker, or 0."""
        draft = self.draft
        while position:
            row, last, parts = self.locate(position)
            for index in range(last, -1, -1):
                if draft.dialect.markable(draft.rows[row], parts[index], self.rules):
                    return position
                position -= draft.dialect.unmarked(parts[index])[0] is not None
        return 0

    def mark(self, markers: dict[int, int]) -> Draft:
        """A copy of the draft with markers of these lifetimes at these positions."""
        draft, rules = self.draft.fork(), self.rules
        for position in sorted(markers, reverse=True):
            row, index, _ = self.locate(position)
            parts, lifetime = draft.parts(row), markers[position]
            ttl = None if lifetime == rules.default_lifetime else rules.ttl(lifetime)
            parts[index : index + 1] = draft.dialect.marked(parts[index], ttl)
            draft.set(row, parts)
        if markers and draft.dialect.one_shape:
            for row in range(SYSTEM, len(draft.rows)):
                if isinstance(text := draft.contents[row], str) and text.strip():
                    draft.set(row, draft.parts(row))
        return draft


def _is_base64(data: bytes) -> bool:
    middle = len(data) // 2
    return bool(_BASE64.match(data, middle))
