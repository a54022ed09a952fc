"""Turns a request's parts into the bytes that identify them. Key order counts; markers do not."""

import re
from collections.abc import Sequence
from typing import Any

import orjson
from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import Dialect

MEDIA_BYTES = 6000
"""What an image or a file is taken to weigh at least, since its encoded size says little about its tokens."""
MAY_HOLD_A_FILE = 20_000
_BASE64 = re.compile(r"[\w+/=-]{256}", re.ASCII)
Tools = tuple[bytes, list[str | None]]
Mark = tuple[int, str | None]
"""A marker of the caller's: how many blocks it ends, and its `ttl`."""


def digest(*values: object) -> int:
    """The same in every process, unlike `hash`."""
    return xxh3(repr(values).encode())


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    differing = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


def _plain(value: Any) -> Any:
    return xxh3(value) if isinstance(value, bytes | bytearray) else repr(value)


def encode(part: Any) -> bytes:
    text = part.get("text")
    if type(text) is str and len(part) <= 1 + ("type" in part):
        return text.encode()
    return orjson.dumps(part, _plain)


def tools_block(dialect: Dialect, tools: Sequence[Any]) -> Tools:
    """All the tools as one block, and the `ttl` of each marker among them."""
    data = orjson.dumps(tools, _plain) if tools else b""
    if not dialect.marker or dialect.marker.encode() not in data:
        return data, []
    stripped = [dialect.unmarked(tool) for tool in tools]
    return orjson.dumps([tool for tool, _ in stripped if tool], _plain), [ttl for _, ttls in stripped for ttl in ttls]


class Blocks:
    """Reads the rows that follow the tools."""

    def __init__(self, draft: Draft, tools: bytes) -> None:
        self.data = data = [tools] if tools else []
        self.starts = [0]
        """How many blocks come before each row, and lastly how many there are."""
        self.marks: list[Mark] = []
        self.has_media = False

        dialect = draft.dialect
        for content in draft.contents[1:]:
            self.starts.append(len(data))
            if type(content) is str:
                data.append(content.encode())
            else:
                for part in content:
                    self._read(dialect, part)
        self.starts.append(len(data))

    def _read(self, dialect: Dialect, part: Any) -> None:
        block, ttls = dialect.unmarked(part)
        if block is not None:
            sizes = [0] * (dialect.kind(block) in dialect.media_kinds)
            data = encode(block if "text" in block else _without_files(block, sizes))
            data += bytes(MEDIA_BYTES + sum(sizes) // 100) if sizes else b""
            self.has_media |= bool(sizes)
            self.data.append(data)
        if ttls:
            self.marks += [(len(self.data), ttl) for ttl in ttls]


def _without_files(value: Any, sizes: list[int]) -> Any:
    """The value with each file in it replaced by a digest, and its size added to `sizes`."""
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


def echo(draft: Draft, scope: int, stop: int) -> int:
    """A digest of how the conversation ends just ahead of this row, whatever came before.

    It finds a conversation's previous request even when the prefix they should share has changed.
    """
    if stop <= draft.head_rows:
        return scope
    ending = last_block(draft, stop - 1)
    if len(ending) < 200 and (reply := draft.reply_before(stop - 1)):  # "yes" ends many conversations
        ending += last_block(draft, reply[-1])
    return xxh3(ending, scope)


def last_block(draft: Draft, row: int) -> bytes:
    if isinstance(content := draft.contents[row], str):
        return content.encode()
    part: Any
    for part in reversed(content):
        if (block := draft.dialect.unmarked(part)[0]) is not None:
            return encode(block if "text" in block or type(block.get("content")) is str else _without_files(block, []))
    return b""
