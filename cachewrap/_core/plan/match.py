"""Relates a prompt to the requests before it: who last sent each part, and what they left in the cache.

A request is indexed under only a few of its prefixes, so a lookup costs the same however much traffic has been seen.
Any request found gives its exact common prefix by bisection, because a key covers everything before it.
"""

from bisect import bisect_left
from collections.abc import Mapping
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.rules import Rules
from cachewrap._core.plan.constants import FAMILIAR
from cachewrap._core.plan.memory import Entry, PastRequest, Segment
from cachewrap._core.plan.rates import Kind, Label
from cachewrap._core.prompt.editor import SYSTEM
from cachewrap._core.prompt.prompt import Prompt

_STEPS = sorted({1, 2, 3} | {size << power for size in (2, 3) for power in range(1, 17)})
_SEEN = {
    (in_head, times): Label(Kind.SEEN_HEAD if in_head else Kind.SEEN_TURNS, times)
    for in_head in (True, False)
    for times in range(2, FAMILIAR + 1)
}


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
    lapsed: list[Entry]

    @property
    def parent(self) -> PastRequest | None:
        """The request with the longest common prefix."""
        return self.senders[-1].past if self.senders else None

    def last_sender(self, position: int) -> PastRequest:
        return next(sender.past for sender in self.senders if sender.stop >= position)


def index_keys(prompt: Prompt) -> list[int]:
    """The keys under which a prompt is remembered: its ends, and ever wider steps into its system and messages."""
    counts = _indexed_blocks(prompt.firsts[SYSTEM], prompt.firsts[prompt.draft.head_rows], len(prompt.blocks))
    keys = list(map(prompt.keys.__getitem__, counts))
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
    return prompt.ends[count]


def match_prefix(
    prompt: Prompt, index: Mapping[int, PastRequest], keys: list[int], previous_tail: int, moved: int, now: float
) -> PrefixMatch:
    """`moved` is how many runs of lines this prompt's layout moved."""
    senders: list[Sender] = []
    end = 0
    for past in sorted(dict.fromkeys(filter(None, map(index.get, keys))), key=attrgetter("time"), reverse=True):
        if (common := common_prefix(prompt, past)) > end:
            senders.append(Sender(past, end, common))
            end = common
    parent, previous = senders[-1].past if senders else None, None
    if end >= prompt.reply_start:
        extends = end < prompt.reply_end or (parent and prompt.reply_end and parent.end == end < prompt.end)
        situation = Kind.APPENDED if extends else Kind.OPENING
    elif not (previous := index.get(previous_tail) or _previous_by_history(prompt, index, parent, end)):
        situation = Kind.ELSEWHERE
    elif previous.keys[0] != prompt.keys[0] or previous.settings != prompt.settings or previous.turn.moved != moved:
        situation = Kind.RESTARTED
    else:
        situation = Kind.ADVANCING if end > previous.match else Kind.STUCK if end == previous.match else Kind.RESTARTED
    return PrefixMatch(end, senders, situation, previous, *_inherit_entries(senders, prompt.rules, now))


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


def _inherit_entries(senders: list[Sender], rules: Rules, now: float) -> tuple[list[Entry], list[Entry]]:
    """The entries within the match that are alive, and those that have lapsed."""
    entries: list[Entry] = []
    lapsed: list[Entry] = []
    for past, start, stop in senders:
        for entry in past.entries:
            if entry.position > stop:
                if rules.caching != "automatic" or (entries and entries[-1].position == stop):
                    break
                entry = entry._replace(position=stop)  # an automatic cache serves any common prefix
            if entry.position > start:  # an entry is no use without what comes before it
                (lapsed if lapsed or entry.expires < now else entries).append(entry)
    return entries, lapsed


def divide(prompt: Prompt, match: PrefixMatch, is_first: bool) -> list[Segment]:
    """The prompt in segments. `is_first` says that this is its route's first request, whose head is bound to be new."""
    segments: list[Segment] = []
    for past, start, stop in match.senders:
        for end, times, _ in past.segments:
            if end > start:
                end, times = min(end, stop), min(times + 1, FAMILIAR)
                label = _SEEN[end <= prompt.head_end, times]
                if segments and segments[-1].label == label:
                    segments.pop()
                segments.append(Segment(end, times, label))
                if end == stop:
                    break
    if match.situation == Kind.APPENDED:
        return [*segments, Segment(prompt.end, 1, Label(Kind.APPENDED))]
    return segments + _new_segments(prompt, match, is_first)


def _new_segments(prompt: Prompt, match: PrefixMatch, is_first: bool) -> list[Segment]:
    """Later requests tend to branch off near the end of the head and near the end of the prompt."""
    head, last, situation = prompt.count(prompt.head_end), len(prompt.blocks), match.situation
    dropped = max(len(match.previous.keys) - 1 - prompt.count(match.end), 0) if match.previous else 0
    stable = [min(prompt.firsts[row] + parts, last) for row, parts in prompt.draft.stable_ends]
    counts = {prompt.firsts[SYSTEM], head - 2, head - 1, head, *stable, last - dropped, last - 2, last - 1, last}
    segments = []
    for count in sorted(count for count in counts if count > prompt.count(match.end)):
        if count in stable:
            label = Label(Kind.STABLE)
        elif count <= head and situation != Kind.ELSEWHERE:
            label = (
                Label(Kind.CHANGED_HEAD, min(head - count, 2)) if match.end or not is_first else Label(Kind.FIRST_HEAD)
            )
        else:
            kind = Kind.DROPPED if situation == Kind.ADVANCING and last - count < dropped else situation
            size = (prompt.end - match.end).bit_length() // 2 if situation == Kind.OPENING else 0
            label = Label(kind, min(last - count, 2), size)
        segments.append(Segment(prompt.ends[count], 1, label))
    return segments
