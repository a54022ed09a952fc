"""Relates a prompt to the requests before it: who last sent each part, and what they left in the cache.

A request is indexed under only a few of its prefixes, so a lookup costs the same however much traffic has been seen.
Any request found gives its exact common prefix by bisection, because a key covers everything before it, and then by
comparing the lines of the first block that differs.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.data import common_length
from cachewrap._core.plan.memory import Entry, PastRequest
from cachewrap._core.plan.rates import Kind
from cachewrap._core.prompt.editor import SYSTEM
from cachewrap._core.prompt.lines import line_start
from cachewrap._core.prompt.prompt import WORTH_A_CUT, Prompt

_STEPS = sorted({1, 2, 3} | {size << power for size in (2, 3) for power in range(1, 17)})
_TEXT_STEPS = [WORTH_A_CUT, *range(1024, 32_768, 1024), *(round(32_768 * 1.08**step) for step in range(100))]
"""The bytes into a text at which it is indexed: close enough to find a document behind a template."""


class Sender(NamedTuple):
    """The request that was the last to send one part of a prompt."""

    past: PastRequest
    start: int
    stop: int


class PrefixMatch(NamedTuple):
    end: int
    """How far the prompt has been sent before."""
    senders: list[Sender]
    """From the start of the prompt up to there."""
    situation: Kind
    previous: PastRequest | None
    """The same conversation's last request, if this one does not simply extend it."""
    entries: list[Entry]
    """Those that are alive, and that this prompt can read."""
    lapsed: list[Entry]
    other_entries: list[Entry]
    cuts: tuple[int, ...]
    """Those that it takes to read the last of `entries`."""

    @property
    def parent(self) -> PastRequest | None:
        """The request with the longest common prefix."""
        return self.senders[-1].past if self.senders else None

    def last_sender(self, position: int) -> PastRequest:
        return next(sender.past for sender in self.senders if sender.stop >= position)


def index_keys(prompt: Prompt) -> list[int]:
    """The keys under which a prompt is remembered: its ends, and ever wider steps into its sections and its texts."""
    counts = _indexed_blocks(prompt.firsts[SYSTEM], prompt.firsts[prompt.draft.head_rows], len(prompt.blocks))
    keys = list(map(prompt.keys.__getitem__, counts))
    for index in prompt.texts if len(prompt.texts) <= 5 else prompt.texts[:3] + prompt.texts[-2:]:
        text, key = prompt.blocks[index], prompt.keys[index]
        steps = pairwise([0, *_TEXT_STEPS[: bisect_right(_TEXT_STEPS, len(text))]])
        keys += [key := xxh3(text[start:stop], key) for start, stop in steps]
    return [*keys, reply] if (reply := _reply_key(prompt, prompt.reply_end)) else keys


@lru_cache(512)
def _indexed_blocks(tools: int, head: int, end: int) -> tuple[int, ...]:
    steps = (origin + step for origin, stop in ((tools, head), (head, end)) for step in _STEPS if origin + step < stop)
    return tuple({tools, head, max(end - 1, 0), end, *steps} - {0})


def _reply_key(prompt: Prompt, position: int) -> int:
    """A digest of the reply that ends here, whatever came before; 0 if it is too short to identify a conversation."""
    block = prompt.blocks[prompt.count(position) - 1] if position else b""
    return xxh3(block, prompt.keys[0]) if len(block) >= 64 else 0


def previous_ends(prompt: Prompt) -> list[int]:
    """Further keys to look up: where the conversation's previous request will have ended."""
    count = prompt.count(prompt.reply_start)
    return prompt.keys[max(count - 1, 1) : count + 1]


def common_prefix(prompt: Prompt, past: PastRequest) -> int:
    ours, theirs = prompt.keys, past.keys
    count = min(len(ours), len(theirs)) - 1
    if ours[count] != theirs[count]:
        count = max(bisect_left(range(count), True, key=lambda at: ours[at] != theirs[at]) - 1, 0)
    if (
        count not in past.outlines
        or count not in prompt.texts
        or past.settings != prompt.settings
        or ours[0] != theirs[0]
    ):
        return prompt.ends[count]
    lines = prompt.outline(count).lines
    inside = line_start(prompt.blocks[count], min(common_length(lines, past.outlines[count].lines), len(lines) - 1))
    inside = min(
        inside, past.ends[count + 1] - past.ends[count]
    )  # the whole of their text may end without a line break
    return prompt.ends[count] + (inside if inside >= WORTH_A_CUT else 0)


def match_prefix(
    prompt: Prompt,
    index: Mapping[int, PastRequest],
    keys: list[int],
    previous_tail: int,
    moved: int,
    may_cut: bool,
    now: float,
) -> PrefixMatch:
    """`moved` is how many runs of lines this prompt's layout moved."""
    senders: list[Sender] = []
    end = 0
    for past in sorted(dict.fromkeys(filter(None, map(index.get, keys))), key=attrgetter("time"), reverse=True):
        if (common := common_prefix(prompt, past)) > end:
            senders.append(Sender(past, end, common))
            end = common
    situation, previous = _situation(prompt, index, senders, previous_tail, moved)
    return PrefixMatch(end, senders, situation, previous, *_inherit_entries(prompt, senders, may_cut, now))


def _situation(
    prompt: Prompt, index: Mapping[int, PastRequest], senders: list[Sender], previous_tail: int, moved: int
) -> tuple[Kind, PastRequest | None]:
    """Judged by whole blocks, since any two conversations may share the start of a text."""
    end = prompt.ends[prompt.count(senders[-1].stop)] if senders else 0
    parent = next((past for past, _, stop in senders if stop >= end), None) if end else None
    if parent and parent.reply_end <= end == prompt.reply_start < parent.end and end > prompt.head_end:
        return Kind.ADVANCING, parent  # it ended in a message that was not kept
    if end >= prompt.reply_start:
        extends = end < prompt.reply_end or (parent and prompt.reply_end and parent.end == end < prompt.end)
        return Kind.APPENDED if extends else Kind.OPENING, None
    if not (previous := index.get(previous_tail) or _previous_by_history(prompt, index, parent, end)):
        return Kind.ELSEWHERE, None
    if previous.keys[0] != prompt.keys[0] or previous.settings != prompt.settings or previous.turn.moved != moved:
        return Kind.RESTARTED, previous
    before = previous.ends[bisect_right(previous.ends, previous.match) - 1]
    return Kind.ADVANCING if end > before else Kind.STUCK if end == before else Kind.RESTARTED, previous


def _previous_by_history(
    prompt: Prompt, index: Mapping[int, PastRequest], parent: PastRequest | None, end: int
) -> PastRequest | None:
    """The conversation's previous request, where that did not end as the history now has it."""
    draft = prompt.draft
    reply = draft.reply_before(draft.reply.start)
    is_one_turn_on = not reply or prompt.row_start(reply.start) < end
    if (
        parent
        and end > prompt.head_end
        and (is_one_turn_on or prompt.count(prompt.reply_start) == len(parent.keys) - 1)
    ):
        return parent
    for _ in range(4):  # a request whose last reply this one holds too, behind a prefix that has changed
        if not reply or (position := prompt.row_start(reply.stop)) <= end:
            break
        if past := index.get(_reply_key(prompt, position)):
            return past
        reply = draft.reply_before(reply.start)
    return None


def _inherit_entries(
    prompt: Prompt, senders: list[Sender], may_cut: bool, now: float
) -> tuple[list[Entry], list[Entry], list[Entry], tuple[int, ...]]:
    """The entries within the match, as the last four fields of `PrefixMatch` sort them."""
    is_automatic = prompt.rules.caching == "automatic"
    alive: list[Entry] = []
    lapsed: list[Entry] = []
    for past, start, stop in senders:
        for entry in sorted(past.entries + past.other_entries) if past.other_entries else past.entries:
            if entry.position > stop:
                if not is_automatic or (alive and alive[-1].position == stop):
                    break
                entry = entry._replace(position=stop)  # an automatic cache serves any common prefix
            if entry.position > start:  # an entry is no use without what comes before it
                is_lost = entry.expires < now or any(
                    is_automatic or _leads_to(one, entry.cuts, prompt) for one in lapsed
                )
                (lapsed if is_lost else alive).append(entry)
    if is_automatic:
        return alive, lapsed, [], ()
    for last in reversed(alive):
        cuts = (*last.cuts, last.position) if prompt.is_inside(last.position) else last.cuts
        if not cuts or (may_cut and (cuts[-1] < last.position or prompt.markable_part(last.position))):
            usable = [one for one in alive if one.position <= last.position and _leads_to(one, cuts, prompt)]
            return usable, lapsed, [one for one in alive if one not in usable], cuts
    return [], lapsed, alive, ()


def _leads_to(entry: Entry, cuts: tuple[int, ...], prompt: Prompt) -> bool:
    """Whether a prompt that is cut so has the blocks that this entry was written with."""
    own = (*entry.cuts, entry.position) if prompt.is_inside(entry.position) else entry.cuts
    return own == cuts[: bisect_right(cuts, entry.position)]
