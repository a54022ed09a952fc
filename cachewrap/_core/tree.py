"""For requests that are all known in advance: the prefixes that they share and that are worth caching, as a tree.

Once the prompts are sorted, those that share a prefix are neighbours, so comparing each with the next finds them all.
"""

from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from sys import intern
from typing import NamedTuple

from cachewrap._base.data import Json, common_length, digest
from cachewrap._base.rules import Rules
from cachewrap._core.draft import Draft
from cachewrap._core.pipeline import Target, may_edit
from cachewrap._core.prompt import BYTES_PER_TOKEN, Prompt
from cachewrap._core.text import WORTH_A_CUT, nearest_cut

FEWEST_BYTES_PER_TOKEN = 2
"""As in tables of numbers. A prefix that is under the model's minimum even at this rate is not cached."""


class JobPrompt(NamedTuple):
    """What is kept of a prompt to compare it with the others. It refers to the caller's strings, and copies none."""

    pieces: tuple[str, ...]
    """Each block's text or else a digest of it, with its section's root ahead of each section."""
    ends: array[int]
    """0, and then the position at which each piece ends."""
    rules: Rules
    may_cut: bool = False
    needs_word: bool = False
    """It could be cut if the caller said that no reasoning is sent back."""
    holds_reasoning: bool = False
    price: float = 0.0
    """The dollars for one of its tokens, uncached."""

    def shared_with(self, other: JobPrompt) -> int:
        """The position up to which two prompts are the same, and at which both can have a breakpoint."""
        count = common_length(self.pieces, other.pieces)
        if count in (len(self.pieces), len(other.pieces)) or not (self.may_cut and other.may_cut):
            return self.ends[count]
        text = self.pieces[count].encode()
        inside = nearest_cut(text, common_length(text, other.pieces[count].encode()))
        return self.ends[count] + (inside if inside >= WORTH_A_CUT else 0)

    def as_sent(self, positions: Iterable[int], prompt: Prompt) -> list[int]:
        """The same places in the prompt that the SDK made of this one, where a tool, say, may have another size."""
        ends, found = sorted(set(self.ends)), list[int]()
        for position in positions if len(ends) == len(prompt.ends) else ():
            count = bisect_right(ends, position) - 1
            found.append(prompt.cut_at(prompt.ends[count] + position - ends[count]))
        return list(filter(None, found))


UNREAD = JobPrompt((), array("I", [0]), Rules())
"""Stands for a request that cannot be read. It shares nothing."""


def read_prompt(target: Target, body: Json) -> JobPrompt:
    draft = Draft(target.editor, body)
    prompt = Prompt(draft, target.rules, digest(target.endpoint, target.editor.previous(body)), may_cut=False)
    pieces = [intern(f"\0{block:x}") for block in prompt.blocks.digests]
    for index in prompt.texts:
        row, part = prompt.locate(index)
        if not target.editor.is_result(draft.rows[row]):
            pieces[index] = draft.parts(row)[part]["text"]
    ends = prompt.ends[:]
    starts = (0, prompt.count(prompt.tools_end), prompt.count(prompt.head_end))
    for section in reversed(range(len(starts))):
        if section == 0 or prompt.roots[section] != prompt.roots[section - 1]:
            pieces.insert(starts[section], intern(f"\0{prompt.roots[section]:x}"))
            ends.insert(starts[section], ends[starts[section]])
    is_open = target.reorder is not False
    # An automatic cache finds a shared start by itself.
    may_cut = target.rules.caching != "markers" or (is_open and may_edit(draft, target))
    needs_word = is_open and not may_cut and target.replays_thinking == "auto"
    return JobPrompt(tuple(pieces), ends, target.rules, may_cut, needs_word, needs_word and draft.holds_reasoning)


@dataclass(slots=True, eq=False)
class Prefix:
    end: int
    example: JobPrompt = UNREAD
    """One of the prompts that start with it."""
    count: int = 0
    """How many requests start with it."""
    requests: deque[int] = field(default_factory=deque)
    """The index of each request whose longest shared prefix it is."""
    children: deque[Prefix] = field(default_factory=deque)
    parent: Prefix | None = None

    def walk(self) -> list[Prefix]:
        """Gives this prefix and all that extend it."""
        found = [self]
        for prefix in found:
            found += prefix.children
        return found


def shared_prefixes(prompts: Sequence[JobPrompt], ttl: str, primed: bool = False) -> Prefix:
    """The root of the tree. `primed` says that all prefixes are written at once, so that no writer reads another's."""
    root = _every_prefix(prompts)
    parents = [root]
    while parents:
        parent = parents.pop()
        candidates, parent.children = parent.children, deque()
        while candidates:
            child = candidates.popleft()
            if _is_worth_caching(child, parent, ttl, primed):
                child.parent = parent
                parent.children.append(child)
            else:
                parent.requests += child.requests
                candidates.extendleft(reversed(child.children))
        parents += parent.children
    return root


def _every_prefix(prompts: Sequence[JobPrompt]) -> Prefix:
    order = sorted(range(len(prompts)), key=lambda index: prompts[index].pieces)
    path = [Prefix(0)]
    for index, following in pairwise([*order, -1]):
        prompt = prompts[index]
        shared = prompt.shared_with(prompts[following]) if following >= 0 else 0
        if shared > path[-1].end:
            path.append(Prefix(shared, prompt))
        path[-1].requests.append(index)
        path[-1].count += 1
        while path[-1].end > shared:
            child = path.pop()
            if path[-1].end < shared:
                path.append(Prefix(shared, prompt))
            path[-1].children.append(child)
            path[-1].count += child.count
    return path[0]


def savings(prompts: Sequence[JobPrompt], ttl: str, primed: bool) -> tuple[float, float]:
    """What caching its shared prefixes saves a job, in tokens at the input price and in dollars."""
    tokens = cost = 0.0
    for parent in shared_prefixes(prompts, ttl, primed).walk():
        for child in parent.children:
            saved = _gain(child, parent, ttl) / BYTES_PER_TOKEN
            tokens += saved
            cost += saved * child.example.price
    return tokens, cost


def _gain(prefix: Prefix, parent: Prefix, ttl: str) -> float:
    """Three requests with 1,000 bytes more in common save 1,000 * (2 * 0.9 - 0.25): two reads, less one premium."""
    rules = prefix.example.rules
    write = rules.premiums[rules.choices(ttl)[0]]
    return (prefix.end - parent.end) * ((prefix.count - 1) * (1 - rules.read) - (write - 1))


def _is_worth_caching(prefix: Prefix, parent: Prefix, ttl: str, primed: bool) -> bool:
    rules = prefix.example.rules
    if rules.caching == "none" or prefix.end < rules.minimum * FEWEST_BYTES_PER_TOKEN:
        return False
    if prefix.end - parent.end < WORTH_A_CUT and prefix.end not in prefix.example.ends:
        return False  # the planner makes no two cuts so close together
    rewritten = parent.end if primed else 0
    return _gain(prefix, parent, ttl) > rewritten * (rules.premiums[rules.choices(ttl)[0]] - rules.read)
