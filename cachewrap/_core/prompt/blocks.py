"""Turns a request's parts into blocks: the bytes that identify them. Key order counts; breakpoints do not."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson
from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import Editor

MEDIA_BYTES = 6000
"""What an image or a file is taken to weigh at least, since its encoded size says little about its tokens."""
MAY_HOLD_A_FILE = 20_000
_BASE64 = re.compile(r"[\w+/=-]{256}", re.ASCII)


class Block(NamedTuple):
    data: bytes | None
    """None for a part that is only a breakpoint."""
    ttls: list[str | None]
    """Of each breakpoint that the caller put in it."""
    has_media: bool = False


def encode(part: Any) -> bytes:
    text = part.get("text")
    if type(text) is str and len(part) <= 1 + ("type" in part):
        return text.encode()
    return orjson.dumps(part, _stand_in)


def _stand_in(value: Any) -> Any:
    return f"<bytes {xxh3(value)}>" if isinstance(value, bytes | bytearray) else repr(value)


def tools_block(editor: Editor, tools: Sequence[Any]) -> Block:
    """All the tools count as one block."""
    data = orjson.dumps(tools, _stand_in) if tools else b""
    if b"defer_loading" in data:
        tools = [tool for tool in tools if not editor.is_deferred(tool)]
        data = orjson.dumps(tools, _stand_in) if tools else b""
    if not editor.breakpoint_field or editor.breakpoint_field.encode() not in data:
        return Block(data, [])
    stripped = [editor.unmarked(tool) for tool in tools]
    data = orjson.dumps([tool for tool, _ in stripped if tool], _stand_in)
    return Block(data, [ttl for _, ttls in stripped for ttl in ttls])


def read_part(editor: Editor, part: Any) -> Block:
    plain, ttls = editor.unmarked(part)
    if plain is None or "text" in plain:
        return Block(None if plain is None else encode(plain), ttls)
    sizes = [0] * (editor.kind(plain) in editor.media_kinds)
    if not sizes and len(data := orjson.dumps(plain, _stand_in)) <= MAY_HOLD_A_FILE and b"<bytes " not in data:
        return Block(data, ttls)
    data = encode(_without_files(plain, sizes))
    return Block(data + bytes(MEDIA_BYTES + sum(sizes) // 100) if sizes else data, ttls, bool(sizes))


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


def tail_digest(draft: Draft, scope: int, stop: int) -> int:
    """A digest of how the conversation ends just ahead of this row, whatever came before.

    It finds a conversation's previous request even when the prefix that they should share has changed.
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
    blocks = (read_part(draft.editor, part).data for part in reversed(content))
    return next((data for data in blocks if data is not None), b"")
