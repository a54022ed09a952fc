"""Digests of a block's lines. They show how far two texts agree, and which line differs, with no text kept."""

from array import array
from itertools import repeat
from typing import NamedTuple
from zlib import crc32

MOST_LINES = 4000
SLICE = 1024
"""Past that many lines, so many bytes count as one, which keeps a huge text cheap."""
LONGEST_JSON = 32_000


class Outline(NamedTuple):
    lines: "array[int]"
    unordered: int
    """For a block of JSON, a digest that ignores the order of its keys; otherwise 0."""


def split_lines(block: bytes) -> list[bytes]:
    lines = block.split(
        b"\\n" if block.startswith(b'{"') and block.endswith(b"}") and b"\n" not in block else b"\n", MOST_LINES
    )
    if len(lines) > MOST_LINES:
        rest = lines.pop()
        lines += [rest[start : start + SLICE] for start in range(0, len(rest), SLICE)]
    return lines


def outline_of(block: bytes, lines: list[bytes]) -> Outline:
    unordered = 0
    if block.startswith((b'{"', b'[{"')) and block.find(b"{", 2) > 0:  # a provider ignores the order at the top
        members = block[:LONGEST_JSON].replace(b"{", b",").replace(b"}", b",").split(b",")
        unordered = sum(map(crc32, map(bytes.strip, members, repeat(b' "'))))
    return Outline(array("I", map(crc32, lines)), unordered)


def line_start(text: bytes, count: int) -> int:
    """The offset of the line that follows so many of a text's lines."""
    lines = text.split(b"\n", min(count, MOST_LINES))
    offset = len(text) - len(lines[-1]) + max(count - MOST_LINES, 0) * SLICE
    return text.rfind(b"\n", 0, offset) + 1
