"""How far two texts agree, told from digests alone, and where a text may be cut.

A text is compared in *pieces*. A piece is a line or, in a line too long to give up, a sentence or a member of JSON.
"""

import re
from array import array
from collections.abc import Iterable
from itertools import repeat
from typing import Any, NamedTuple
from zlib import crc32

import orjson

from cachewrap._base.data import fields

WORTH_A_CUT = 512
"""The fewest bytes that a cut sets apart, and so the shortest text that is looked into."""
LONG_LINE = 2048
MOST_PIECES = 2000
"""Beyond these, a text goes in pieces of `LONG_LINE` bytes, which keeps a huge one cheap."""
LONGEST_JSON = 32_000
"""Only so many bytes of a field are looked at for a change in the order of its keys."""
NEARBY = 256
"""The bytes on each side of a cut that must look like prose, and must not be blank."""
QUERY = "URL's query"
"""The name under which the part of a URL behind its `?` is a field."""

_NESTING = {
    *("function", "tool_calls", "source", "image_url", "file"),
    *("toolUse", "toolResult", "functionCall", "functionResponse", "fileData"),
}
"""The fields that hold further fields of the format's own. In any other, the keys may be the user's text."""
_URLS = {"url", "image_url", "file_url", "fileUri", "file_uri", "uri"}
_SPLIT = b"\xff"  # which UTF-8 never has
_BRACKETS_TO_COMMAS = bytes.maketrans(b"{}[]", b",,,,")
_MEMBER_END = re.compile(rb',(?= ?"[^"\\]{1,100}" ?:)')
_SENTENCE_END = re.compile(rb"(?<=[a-z]{4})\.(?= +[A-Z])")  # four letters, or it may be "Mrs." or "etc."
_AHEAD_OF_JSON = re.compile(rb"""[^"'`(=|\t{\[]*""")
_NOT_PROSE = re.compile(rb"[{}\[\]<>=|\\_`]")
_BRACKETS = [(pair[0].encode(), pair[1].encode()) for pair in ("{}", "[]", "\u201c\u201d", "\u2018\u2019", "\xab\xbb")]
_OPENING_QUOTE = re.compile(rb"(?:^|[ (])'\w")
_CLOSING_QUOTE = re.compile(rb"'(?!\w)")


class Outline(NamedTuple):
    """What is remembered of a block, in place of its text."""

    pieces: array[int]
    """A digest of each piece."""
    longest: int
    """The digest of its longest piece, by which the same text is found behind another start."""
    fields: array[int]
    """For a block that is not plain text, a digest of each field."""

    @property
    def weight(self) -> int:
        return 250 + 4 * (len(self.pieces) + len(self.fields))


def split_pieces(block: bytes) -> list[bytes]:
    """The pieces of a block, which join to give it back."""
    is_json = block.startswith(b'{"') and b"\n" not in block
    pieces = _split_after(block, b"\\n" if is_json else b"\n")
    if len(max(pieces[:MOST_PIECES], key=len)) > LONG_LINE:
        pieces[:MOST_PIECES] = [piece for line in pieces[:MOST_PIECES] for piece in _split_line(line)]
    rest = b"".join(pieces[MOST_PIECES:])
    return pieces[:MOST_PIECES] + [rest[start : start + LONG_LINE] for start in range(0, len(rest), LONG_LINE)]


def _split_line(line: bytes) -> list[bytes]:
    if len(line) <= LONG_LINE:
        return [line]
    if b'":' not in line:
        return _split_after(line, b".", b" ")
    return _split_after(line, b",", b' "' if b'": ' in line else b'"')


def _split_after(text: bytes, ending: bytes, following: bytes = b"") -> list[bytes]:
    return text.replace(ending + following, ending + _SPLIT + following, MOST_PIECES).split(_SPLIT)


def outline_of(pieces: list[bytes], named: Iterable[tuple[str, Any]]) -> Outline:
    """A line has the same digest with and without its line break, so a text that has grown starts as it did."""
    values = array("I", [field_digest(value) for _, value in named])
    lines = list(map(bytes.removesuffix, pieces, repeat(b"\\n" if values else b"\n")))
    return Outline(array("I", map(crc32, lines)), crc32(max(lines, key=len)), values)


def fields_of(part: Any) -> list[tuple[str, Any]]:
    """The name and the value of each field of a part, or of the format's own objects in it."""
    found: list[tuple[str, Any]] = []
    for name, value in sorted(fields(part).items()):
        if name in _NESTING and type(value) in (dict, list):
            for inner in value if type(value) is list else [value]:
                found += fields_of(inner)
        elif name in _URLS and type(value) is str:
            found += zip((name, QUERY), value.split("?", 1), strict=False)
        elif name != "type":
            found.append((name, value))
    return found


def field_digest(value: Any) -> int:
    """It ignores the order of JSON keys, and the spaces between them."""
    data = value.encode() if type(value) is str else orjson.dumps(value, repr)
    if not data.startswith((b"{", b"[{")) or data.startswith(b'[{"text"'):
        return crc32(data)
    members = data[:LONGEST_JSON].translate(_BRACKETS_TO_COMMAS, b" ").split(b",")
    return sum(map(crc32, members), crc32(data[LONGEST_JSON:])) % 2**32


def nearest_cut(text: bytes, offset: int) -> int:
    """The last offset up to this one at which a text may be cut, or 0.

    That is a line end, unless none is near. Then it is a place where a line break, which a provider may put between
    two blocks, would change nothing.
    """
    start = text.rfind(b"\n", 0, offset) + 1
    if text.startswith(b"\n", offset):
        cut = offset
    elif offset - start < LONG_LINE or text.count(b"```", 0, start) % 2:
        cut = start
    else:
        line = text[start:].partition(b"\n")[0]
        cut = start + (_member_end(line, offset - start) or _sentence_end(line, offset - start))
    sides = (text[max(cut - NEARBY, 0) : cut], text[cut : cut + NEARBY])
    return cut if all(side.decode(errors="ignore").strip() for side in sides) else 0  # providers refuse a blank block


def _member_end(line: bytes, offset: int) -> int:
    """The last offset up to this one that is between two members of the JSON that ends this line, or 0."""
    if not (end := _last_end(_MEMBER_END, line, offset)) or not (ahead := _AHEAD_OF_JSON.match(line)):
        return 0
    try:
        orjson.loads(line[ahead.end() :])
    except orjson.JSONDecodeError:
        return 0
    quotes = line[:end].replace(b"\\\\", b"").replace(b'\\"', b"").count(b'"')
    return 0 if quotes % 2 or end < ahead.end() else end


def _sentence_end(line: bytes, offset: int) -> int:
    """The last offset up to this one that is between two sentences of plain prose, or 0."""
    end = _last_end(_SENTENCE_END, line, offset)
    before, near = line[:end], line[max(end - NEARBY, 0) : end + NEARBY]
    is_data = b"\t" in line or b"|" in line or not line[:1].isalpha() or re.search(rb"[,;][^ \d]", line[:NEARBY] + near)
    is_quoted = before.count(b'"') % 2 or any(before.rfind(left) > before.rfind(right) for left, right in _BRACKETS)
    if b"'" in before and (opening := _last_end(_OPENING_QUOTE, before, end, reach=end)):
        is_quoted = is_quoted or not _CLOSING_QUOTE.search(before, opening)
    return 0 if is_data or is_quoted or _NOT_PROSE.search(near) else end


def _last_end(pattern: re.Pattern[bytes], line: bytes, offset: int, reach: int = LONG_LINE) -> int:
    ends = (found.end() for found in pattern.finditer(line, max(offset - reach, 0), offset + NEARBY))
    return max((end for end in ends if end <= offset), default=0)
