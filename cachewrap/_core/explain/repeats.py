"""Finds the text that a prompt shares with an earlier one behind the place where the two part."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple
from zlib import crc32

from cachewrap._core.plan.memory import PastRequest
from cachewrap._core.prompt.lines import SLICE, split_sentences
from cachewrap._core.stages import Planned

SHORTEST_RUN = 200
"""In bytes. Less than this, between lines that differ, is the frame of a table or a log, and cannot be moved."""


class Run(NamedTuple):
    """Text that the earlier prompt had too."""

    block: int
    line: int
    size: int


def repeated_runs(planned: Planned, earlier: PastRequest, start: int) -> list[Run]:
    """Those from this position on."""
    prompt, ours, first = planned.prompt, planned.past.outlines, planned.prompt.count(start)
    history = prompt.count(prompt.reply_start) if earlier is planned.match.previous else 0
    known: set[int] = set()
    for index, outline in earlier.outlines.items():
        if earlier.ends[index + 1] > start or earlier.keys[index] != prompt.keys[min(index, first)]:
            known.update(outline.lines, outline.sentences)
    runs = []
    for block in range(first, len(prompt.blocks)):
        if first < block < history and not (block in ours and block in earlier.outlines):
            runs.append(Run(block, 0, len(prompt.blocks[block])))  # too far inside a history to be remembered
        elif block in ours and not all(map(known.isdisjoint, (ours[block].lines, ours[block].sentences))):
            skipped = prompt.blocks[block].count(b"\n", 0, start - prompt.ends[block]) if block == first else 0
            for is_known, group in groupby(_pieces(planned, block, skipped, known), key=lambda piece: piece[0]):
                _, lines, sizes = zip(*group, strict=True)
                if is_known and sum(sizes) >= min(
                    SHORTEST_RUN, len(prompt.blocks[block]) if block < history else SLICE
                ):
                    runs.append(Run(block, lines[0], sum(sizes)))
    return runs


def _pieces(planned: Planned, block: int, skipped: int, known: set[int]) -> Iterator[tuple[bool, int, int]]:
    """For each line, or each sentence of a long one that differs: whether it is known, its line and its size."""
    lines = zip(planned.prompt.lines(block), planned.past.outlines[block].lines, strict=True)
    for number, (line, digest) in enumerate(lines):
        if number < skipped:
            continue
        if len(line) <= SLICE or digest in known:
            yield digest in known, number, len(line) + 1
        else:
            yield from ((crc32(one) in known, number, len(one) + 2) for one in split_sentences(line))
