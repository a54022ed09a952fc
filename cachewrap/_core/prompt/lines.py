"""Digests of a block's lines. They show how far two texts agree, and what else they share, with no text kept."""

from array import array
from itertools import repeat
from typing import NamedTuple
from zlib import crc32

MOST_LINES = 2000
SLICE = 2048
"""Past that many lines, so many bytes count as one, which keeps a huge text cheap. A longer line has its sentences
compared too."""
LONGEST_JSON = 32_000


class Outline(NamedTuple):
    lines: array[int]
    sentences: array[int]
    """Those of its long lines."""
    landmark: int
    """The digest of its longest line or sentence, by which the same text is found behind another start."""
    unordered: int
    """For a block of JSON, a digest that ignores the order of its keys; otherwise 0."""

    @property
    def weight(self) -> int:
        return 300 + 4 * (len(self.lines) + len(self.sentences))


def split_lines(block: bytes) -> list[bytes]:
    is_json = block.startswith(b'{"') and b"\n" not in block
    lines = block.split(b"\\n" if is_json else b"\n", MOST_LINES)
    if len(lines) > MOST_LINES:
        rest = lines.pop()
        lines += [rest[start : start + SLICE] for start in range(0, len(rest), SLICE)]
    return lines


def split_sentences(line: bytes) -> list[bytes]:
    return line.split(b". ", 200) if len(line) > SLICE else [line]


def outline_of(block: bytes, lines: list[bytes]) -> Outline:
    unordered, sentences, longest = 0, [], max(lines, key=len, default=b"")
    if len(longest) > SLICE:
        sentences = [sentence for line in lines if len(line) > SLICE for sentence in split_sentences(line)]
        longest = max(sentences, key=len)
    if block.startswith((b'{"', b'[{"')) and block.find(b"{", 2) > 0:  # a provider ignores the order at the top
        members = block[:LONGEST_JSON].replace(b"{", b",").replace(b"}", b",").split(b",")
        unordered = sum(map(crc32, map(bytes.strip, members, repeat(b' "[]'))))
    return Outline(array("I", map(crc32, lines)), array("I", map(crc32, sentences)), crc32(longest), unordered)


def line_start(text: bytes, count: int) -> int:
    """The offset of the line that follows so many of a text's lines."""
    lines = text.split(b"\n", min(count, MOST_LINES))
    offset = len(text) - len(lines[-1]) + max(count - MOST_LINES, 0) * SLICE
    return text.rfind(b"\n", 0, offset) + 1
