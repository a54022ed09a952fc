"""Keeps just enough of a request's blocks to say later which line of which one changed."""

from array import array
from itertools import repeat
from zlib import crc32

from cachewrap._core.plan.match import Trail
from cachewrap._core.plan.memory import Visit
from cachewrap._core.prompt.blocks import encode
from cachewrap._core.prompt.editor import TOOLS
from cachewrap._core.prompt.prompt import Prompt

MOST_BLOCKS = 64
MOST_LINES = 4000
LONGEST_TEXT = 32_000
_NO_JSON = bytes(8)


def lines_of(prompt: Prompt, position: int) -> list[bytes]:
    """A block's lines. Each tool is a line of the tools' block."""
    if position <= prompt.tools_end:
        tools = (prompt.draft.dialect.unmarked(tool)[0] for tool in prompt.draft.parts(TOOLS))
        return [encode(tool) for tool in tools if tool]
    block = prompt.blocks[position - 1]
    return block.split(b"\\n" if block.startswith(b'{"') else b"\n", MOST_LINES)


def fingerprint(prompt: Prompt, position: int) -> bytes:
    """Eight bytes that ignore the order of JSON keys, then four for each line."""
    block, unordered = prompt.blocks[position - 1], _NO_JSON
    if block.startswith((b'{"', b'[{"')) and block.find(b"{", 2) > 0:  # a provider ignores the order at the top
        fields = block[:LONGEST_TEXT].replace(b"{", b",").replace(b"}", b",").split(b",")
        unordered = sum(map(crc32, map(bytes.strip, fields, repeat(b' "')))).to_bytes(8)
    return unordered + array("I", map(crc32, lines_of(prompt, position))).tobytes()


def line_digests(mark: bytes) -> "array[int]":
    return array("I", mark[8:])


def differs_only_in_order(ours: bytes, theirs: bytes) -> bool:
    return ours[:8] == theirs[:8] != _NO_JSON


def keep_evidence(visit: Visit, trail: Trail, show_text: bool) -> None:
    """For the blocks at both ends of a prompt. What an earlier request had is shared, not worked out again."""
    prompt, parent, match = trail.prompt, trail.parent, trail.match
    kept: dict[int, bytes] = {}
    if parent and match == parent.end:
        kept, visit.new_evidence = parent.fingerprints.copy(), parent.new_evidence
    elif parent:
        kept = {position: mark for position, mark in parent.fingerprints.items() if position <= match}
    opening = range(match + 1 if kept else 1, min(prompt.head_end + 4, prompt.end, MOST_BLOCKS // 2) + 1)
    for position in (*opening, *range(max(match, prompt.end - 8, opening.stop - 1) + 1, prompt.end + 1)):
        kept[position] = fingerprint(prompt, position)
        visit.new_evidence += len(kept[position])
    if len(kept) > MOST_BLOCKS + 16:
        for position in sorted(kept)[MOST_BLOCKS // 2 : -MOST_BLOCKS // 2]:
            visit.new_evidence = max(visit.new_evidence - len(kept.pop(position)), 0)
    visit.fingerprints = kept
    if show_text:
        visit.texts = {position: b"\n".join(lines_of(prompt, position))[:LONGEST_TEXT] for position in kept}
