"""Keeps just enough of a request's blocks to say later which line of which one changed."""

from array import array
from itertools import repeat
from zlib import crc32

from cachewrap._core.plan.match import PrefixMatch
from cachewrap._core.plan.memory import PastRequest
from cachewrap._core.prompt.blocks import encode
from cachewrap._core.prompt.editor import TOOLS
from cachewrap._core.prompt.prompt import Prompt

MOST_BLOCKS = 64
MOST_LINES = 4000
LONGEST_TEXT = 32_000
_NO_JSON = bytes(8)


def lines_of(prompt: Prompt, number: int) -> list[bytes]:
    """A block's lines. Each tool is a line of the tools' block."""
    if number == 1 and prompt.tools_end:
        tools = (prompt.draft.editor.unmarked(tool)[0] for tool in prompt.draft.parts(TOOLS))
        return [encode(tool) for tool in tools if tool]
    block = prompt.blocks[number - 1]
    return block.split(b"\\n" if block.startswith(b'{"') else b"\n", MOST_LINES)


def fingerprint(prompt: Prompt, number: int) -> bytes:
    """Eight bytes that ignore the order of JSON keys, then four for each line."""
    block, unordered = prompt.blocks[number - 1], _NO_JSON
    if block.startswith((b'{"', b'[{"')) and block.find(b"{", 2) > 0:  # a provider ignores the order at the top
        fields = block[:LONGEST_TEXT].replace(b"{", b",").replace(b"}", b",").split(b",")
        unordered = sum(map(crc32, map(bytes.strip, fields, repeat(b' "')))).to_bytes(8)
    return unordered + array("I", map(crc32, lines_of(prompt, number))).tobytes()


def line_digests(mark: bytes) -> "array[int]":
    return array("I", mark[8:])


def differs_only_in_order(ours: bytes, theirs: bytes) -> bool:
    return ours[:8] == theirs[:8] != _NO_JSON


def keep_evidence(past: PastRequest, prompt: Prompt, found: PrefixMatch, show_text: bool) -> None:
    """For the blocks at both ends of a prompt. What an earlier request had is shared, not worked out again."""
    parent, match, head, end = found.parent, prompt.count(found.end), prompt.count(prompt.head_end), len(prompt.blocks)
    kept: dict[int, bytes] = {}
    if parent and found.end == parent.end:
        kept, past.own_bytes = parent.fingerprints.copy(), parent.own_bytes
    elif parent:
        kept = {number: mark for number, mark in parent.fingerprints.items() if number <= match}
    opening = range(match + 1 if kept else 1, min(head + 4, end, MOST_BLOCKS // 2) + 1)
    for number in (*opening, *range(max(match, end - 8, opening.stop - 1) + 1, end + 1)):
        kept[number] = fingerprint(prompt, number)
        past.own_bytes += len(kept[number])
    if len(kept) > MOST_BLOCKS + 16:
        for number in sorted(kept)[MOST_BLOCKS // 2 : -MOST_BLOCKS // 2]:
            past.own_bytes = max(past.own_bytes - len(kept.pop(number)), 0)
    past.fingerprints = kept
    if show_text:
        past.texts = {number: b"\n".join(lines_of(prompt, number))[:LONGEST_TEXT] for number in kept}
