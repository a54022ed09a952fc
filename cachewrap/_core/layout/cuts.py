"""Finds where a long text stops being the same as in other requests, so that its stable start can be marked."""

import re
from collections.abc import Callable
from itertools import islice, pairwise

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.data import common_length
from cachewrap._base.rules import Rules
from cachewrap._core.layout.choose import Cuts
from cachewrap._core.layout.learned import LayoutStats, remember
from cachewrap._core.prompt.blocks import tail_digest
from cachewrap._core.prompt.draft import Draft, Text
from cachewrap._core.prompt.editor import SYSTEM

WORTH_A_CUT = 1024
"""The fewest stable characters for which a text is cut."""
MOST_PARAGRAPHS = 1000
_BLANK_LINES = re.compile(r"\n(?:[ \t\r]*+\n)++")


def breaks(text: str) -> list[int]:
    """The offsets at which a paragraph starts and that leave text on both sides."""
    found = _BLANK_LINES.finditer(text, len(text) - len(text.lstrip()), len(text.rstrip()))
    offsets = [match.end() for match in islice(found, MOST_PARAGRAPHS)]
    # A paragraph of other white space, such as a page break, would be a blank block, which providers refuse.
    return [stop for start, stop in pairwise([0, *offsets]) if not text[start:stop].isspace()]


def cuttable(draft: Draft, rules: Rules, rows: list[int]) -> list[Text]:
    editor = draft.editor
    return [
        (row, part, text)
        for row, part, text in draft.texts(rows)
        if len(text) > WORTH_A_CUT
        and (rules.caching != "markers" or editor.markable(draft.rows, row, editor.text(text), rules))
    ]


def rows_to_search(draft: Draft, rules: Rules, learned: LayoutStats, is_follow_up: Callable[[], bool]) -> list[int]:
    """The rows that may hold a new stable start, and those in which one was found before.

    A row stays cut when later turns follow it, or the conversation would lose its own prefix.
    """
    first, last = draft.head_rows, len(draft.rows) - 1
    rows = set(range(SYSTEM, first))
    if learned.cuts:
        rows.update(int(name.partition(":")[0]) for name in learned.cuts)
    # The first message, and a last one that may be a question after examples.
    turns = [] if first > last else [first] if not draft.is_users_own(last) else [first, last]
    if cuttable(draft, rules, turns) and not is_follow_up():
        rows.update(turns)
    return sorted(row for row in rows if row <= min(first, last) or (row <= last and draft.is_users_own(row)))


def find_cuts(draft: Draft, rules: Rules, learned: LayoutStats, rows: list[int]) -> Cuts:
    texts = cuttable(draft, rules, rows)
    return tuple((row, part, stop) for row, part, text in texts for stop in _stable_starts(draft, row, text, learned))


def _stable_starts(draft: Draft, row: int, text: str, learned: LayoutStats) -> list[int]:
    context = tail_digest(draft, 0, row)  # a shared start is no use behind turns that differ

    def name(stop: int) -> str:
        return f"{row}:{xxh3(text[:stop].encode(), context)}"

    stops = [stop for start, stop in learned.cuts.items() if name(stop) == start and text[stop:].strip()]
    key, whole = name(WORTH_A_CUT), xxh3(text.encode())
    earlier = learned.paragraphs.get(key)
    if earlier is None or earlier[0] != whole:
        offsets = breaks(text)
        digests = [xxh3(text[start:stop].encode()) for start, stop in pairwise([0, *offsets])]
        shared = common_length(digests, earlier[1:]) if earlier else 0
        if shared and (stop := offsets[shared - 1]) >= max(stops, default=0) + WORTH_A_CUT:
            remember(learned.cuts, name(stop), stop, 8)
            stops.append(stop)
        earlier = [whole, *digests]
    remember(learned.paragraphs, key, earlier, 8)
    return sorted(stops)
