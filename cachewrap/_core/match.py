"""Relates a prompt to the requests before it: who last sent each part, and what they left in the cache.

A request is indexed under only a few of its prefixes, so a lookup costs the same however much traffic has been seen.
Any request found gives its exact common prefix by comparing the digests of the blocks, and then those of the pieces of
the first block that differs.
"""

from array import array
from bisect import bisect_right
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.data import combine, common_length
from cachewrap._core.memory import ENDING, Entry, PastRequest
from cachewrap._core.prompt import Prompt
from cachewrap._core.rates import Relation
from cachewrap._core.text import WORTH_A_CUT

_BLOCK_STEPS = sorted({1, 2, 3} | {size << power for size in (2, 3) for power in range(1, 17)})
"""How many blocks into a section a prompt is indexed: 1, 2, 3, 4, 6, 8, 12 and so on."""
_TEXT_STEPS = [WORTH_A_CUT, *range(1024, 32_768, 1024), *(round(32_768 * 1.08**step) for step in range(100))]
"""How many bytes into a text it is indexed. They are close enough to find a document behind a template."""
FIRST_TEXTS, LAST_TEXTS = 3, 2
"""The texts that are indexed, at each end of a prompt."""
DISTINCT_REPLY, DISTINCT_ENDING = 64, 200
"""The bytes that it takes to identify a conversation. Many have an "OK", and many end in "yes"."""
REPLIES_SEARCHED = 4

type Index = Mapping[int, PastRequest]


class Sender(NamedTuple):
    """The request that was the last to send one part of a prompt."""

    past: PastRequest
    start: int
    stop: int


class Cached(NamedTuple):
    """The entries that earlier requests left along a prompt."""

    entries: list[Entry]
    """The entries that are alive, and that this prompt can read."""
    cuts: tuple[int, ...]
    """The cuts that it must make in order to read the last of them."""
    lapsed: list[Entry]
    others: list[Entry]
    """The entries that are alive, but behind other cuts."""


class Match(NamedTuple):
    end: int
    """How far the prompt has been sent before."""
    senders: list[Sender]
    """Who sent it, from its start up to there."""
    parent: PastRequest | None
    """The request with the longest common prefix."""
    relation: Relation
    previous: PastRequest | None
    """The same conversation's last request."""
    cached: Cached

    def last_sender(self, position: int) -> PastRequest:
        return next(sender.past for sender in self.senders if sender.stop >= position)


def match_prompt(
    prompt: Prompt, index: Index, keys: list[int], previous: PastRequest | None, scope: int, moved: int, now: float
) -> Match:
    """`previous` is the request that had this one's whole history, and `moved` how many runs of lines were moved."""
    senders: list[Sender] = []
    end = 0
    for past in sorted(dict.fromkeys(filter(None, map(index.get, keys))), key=attrgetter("time"), reverse=True):
        if (common := common_prefix(prompt, past)) > end:
            senders.append(Sender(past, end, common))
            end = common

    # Conversations are judged by whole blocks, since any two may share the start of a text.
    shared = prompt.ends[prompt.count(end)]
    nearest = next((past for past, _, stop in senders if stop >= shared > 0), None)
    if shared >= prompt.reply_start:
        relation = _relation_with_history_intact(prompt, nearest, shared)
        previous = None if relation == Relation.OPENING else nearest
    else:
        previous = previous or _previous_by_ending(prompt, index, scope, nearest, shared)
        relation = _relation_after_change(prompt, previous, shared, moved)
    parent = senders[-1].past if senders else None
    return Match(end, senders, parent, relation, previous, _find_cached(prompt, senders, now))


# Prefixes


def prefix_keys(prompt: Prompt) -> list[int]:
    """The prefixes under which a prompt is indexed: its ends, and ever wider steps into its sections and its texts."""
    digests, texts = prompt.blocks.digests, prompt.texts
    sections = _indexed_blocks(prompt.count(prompt.tools_end), prompt.count(prompt.head_end), len(digests))
    keys = [xxh3(digests[:count], prompt.roots[section]) for section, count in sections]
    for index in {*texts[:FIRST_TEXTS], *texts[-LAST_TEXTS:]}:
        before = xxh3(digests[:index], prompt.root_at(prompt.ends[index + 1]))
        keys += map(before.__xor__, _text_steps(prompt, index))
    return keys


def previous_ends(prompt: Prompt) -> list[int]:
    """Further keys to look up: where the conversation's previous request will have ended, with or without a block."""
    count = prompt.count(prompt.reply_start)
    return [prompt.key(end) for end in prompt.ends[max(count - 1, 1) : count + 1]]


@lru_cache(512)
def _indexed_blocks(tools: int, head: int, end: int) -> list[tuple[int, int]]:
    """The section of each prefix to index, and how many blocks it has."""
    steps = (
        start + step for start, stop in pairwise((tools, head, end)) for step in _BLOCK_STEPS if start + step < stop
    )
    return [
        (bisect_right((tools, head), count - 1), count) for count in {tools, head, end - 1, end, *steps} if count > 0
    ]


def _text_steps(prompt: Prompt, index: int) -> array[int]:
    if index not in (steps := prompt.blocks.steps):
        text, key = prompt.data(index), 0
        spans = pairwise([0, *_TEXT_STEPS[: bisect_right(_TEXT_STEPS, len(text))]])
        steps[index] = array("Q", [key := xxh3(text[start:stop], key) for start, stop in spans])
    return steps[index]


def common_prefix(prompt: Prompt, past: PastRequest) -> int:
    """The position up to which a cache takes two requests to be the same."""
    count = common_length(prompt.blocks.digests, past.blocks.digests)
    start = prompt.ends[count]
    if prompt.roots != past.roots:
        return min(start, (0, prompt.tools_end, prompt.head_end)[common_length(prompt.roots, past.roots)])
    if count not in past.outlines or count not in prompt.texts:
        return start
    ours = prompt.outline(count).pieces
    same = min(common_length(ours, past.outlines[count].pieces), len(ours) - 1)
    end = min(prompt.piece_start(count, same), past.blocks.ends[count + 1])  # theirs may end without a line break
    return end if end - start >= WORTH_A_CUT else start


# Conversations


def _relation_with_history_intact(prompt: Prompt, nearest: PastRequest | None, shared: int) -> Relation:
    """For a prompt that was sent before at least up to its last reply. `nearest` sent it up to `shared`."""
    if not nearest or not prompt.reply_end:
        return Relation.OPENING
    went_on_otherwise = nearest.reply_end <= shared < nearest.end
    if went_on_otherwise and shared == prompt.reply_start and shared > prompt.head_end:
        return Relation.ADVANCING  # it ended in a message that was not kept
    has_new_reply = shared < prompt.reply_end
    extends_it_whole = nearest.end == shared < prompt.end
    return Relation.APPENDED if has_new_reply or extends_it_whole else Relation.OPENING


def _relation_after_change(prompt: Prompt, previous: PastRequest | None, shared: int, moved: int) -> Relation:
    """For a prompt that parts from all earlier ones ahead of its last reply, at `shared`."""
    if not previous:
        return Relation.ELSEWHERE
    if previous.roots != prompt.roots or previous.moved != moved:
        return Relation.RESTARTED
    their_ends = previous.blocks.ends
    shared_last_time = their_ends[bisect_right(their_ends, previous.match) - 1]
    if shared == shared_last_time:
        return Relation.STUCK
    return Relation.ADVANCING if shared > shared_last_time else Relation.RESTARTED


def _previous_by_ending(
    prompt: Prompt, index: Index, scope: int, nearest: PastRequest | None, shared: int
) -> PastRequest | None:
    """The conversation's previous request, where the history is no longer as that one sent it."""
    draft = prompt.draft
    if found := identified(index, ending_key(prompt, scope, draft.reply.start)):
        return found
    reply = draft.reply_before(draft.reply.start)
    if nearest and shared > prompt.head_end:
        is_one_turn_on = not reply or prompt.row_start(reply.start) < shared
        if is_one_turn_on or prompt.count(prompt.reply_start) == len(nearest.blocks.digests):
            return nearest
    for _ in range(REPLIES_SEARCHED):
        if not reply or prompt.row_start(reply.stop) <= shared:
            break
        if found := identified(index, reply_key(prompt, scope, reply)):
            return found
        reply = draft.reply_before(reply.start)
    return None


def identified(index: Index, key: int) -> PastRequest | None:
    """The request that a key identifies. Where two conversations have that key, it identifies neither."""
    past = index.get(key)
    return past if past and key not in past.ambiguous_keys else None


def ending_key(prompt: Prompt, scope: int, stop: int) -> int:
    """A digest of the last exchange ahead of a row. It is 0 if that is too short to identify a conversation."""
    reply, firsts = prompt.draft.reply_before(stop), prompt.blocks.firsts
    if reply and prompt.row_start(stop) - prompt.row_start(reply.start) < DISTINCT_ENDING:
        return 0
    # A reply's reasoning, or the text that an opening retrieved, may be gone by the next turn. Its last block stays.
    first = firsts[reply.stop if reply else stop] - 1
    return combine(ENDING, scope, *prompt.blocks.digests[first : firsts[stop]])


def reply_key(prompt: Prompt, scope: int, reply: range) -> int:
    """A digest of the last block of a reply. It is 0 if that is too short to identify a conversation."""
    last = prompt.blocks.firsts[reply.stop] - 1
    if not reply or prompt.ends[last + 1] - prompt.ends[last] < DISTINCT_REPLY:
        return 0
    return combine(ENDING, scope, prompt.blocks.digests[last])


# Entries


def _find_cached(prompt: Prompt, senders: list[Sender], now: float) -> Cached:
    if prompt.rules.caching == "automatic":
        return _cached_automatically(senders, now)
    alive: list[Entry] = []
    lapsed: list[Entry] = []
    for past, start, stop in senders:
        last_block = prompt.ends[prompt.count(stop - 1)]
        for entry in sorted(past.entries + past.other_entries):
            if start < entry.position <= stop:
                if entry.position > last_block:  # that block may now end elsewhere, and so need a cut more or less
                    entry = entry._replace(cuts=tuple(filter(prompt.is_inside, sorted({*entry.cuts, entry.position}))))
                # No provider says whether a read renews the shorter entries behind it, so we take it not to.
                is_lost = entry.touched + entry.lifetime < now or (lapsed and _is_behind(entry, lapsed, now))
                (lapsed if is_lost else alive).append(entry)
    # The longest entry whose cuts can be made decides how the prompt is cut.
    cuts = next(
        (one.cuts for one in reversed(alive) if not one.cuts or prompt.markable_at(one.cuts[-1]) == one.cuts[-1]), ()
    )
    usable = [one for one in alive if one.cuts == cuts[: bisect_right(cuts, one.position)]]
    return Cached(usable, cuts, lapsed, [one for one in alive if one not in usable])


def _is_behind(entry: Entry, lapsed: list[Entry], now: float) -> bool:
    """An entry is of no use once text ahead of it has gone from the cache."""
    return any(one.expires < now and one.cuts == entry.cuts[: bisect_right(entry.cuts, one.position)] for one in lapsed)


def _cached_automatically(senders: list[Sender], now: float) -> Cached:
    """An automatic cache serves any common prefix, so an entry that goes further counts as far as it is shared."""
    cached = Cached([], (), [], [])
    for past, start, stop in senders:
        for entry in past.entries:
            if entry.position > start:
                is_lost = entry.expires < now or cached.lapsed
                (cached.lapsed if is_lost else cached.entries).append(
                    entry._replace(position=min(entry.position, stop))
                )
                if entry.position >= stop:
                    break
    return cached
