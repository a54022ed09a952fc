"""The prefixes that a job's requests share and that are worth caching, as a tree.

Once the prompts are sorted, those that share a prefix are neighbours, so comparing each with the next finds them all.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from cachewrap._core.job.prompts import JobPrompt
from cachewrap._core.prompt.prompt import WORTH_A_CUT

FEWEST_BYTES_PER_TOKEN = 2
"""As in tables of numbers. A prefix that is under the model's minimum even at this rate is not cached."""


@dataclass(slots=True, eq=False)
class Prefix:
    end: int
    example: JobPrompt | None = None
    """One of the prompts that start with it. The root, which is the empty prefix, has none."""
    count: int = 0
    """How many requests start with it."""
    requests: deque[int] = field(default_factory=deque)
    """The index of each request whose longest shared prefix it is."""
    children: deque[Prefix] = field(default_factory=deque)
    parent: Prefix | None = None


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


def _is_worth_caching(prefix: Prefix, parent: Prefix, ttl: str, primed: bool) -> bool:
    assert prefix.example
    rules, ends, added = prefix.example.rules, prefix.example.ends, prefix.end - parent.end
    if rules.caching == "none" or prefix.end < rules.minimum * FEWEST_BYTES_PER_TOKEN:
        return False
    if added < WORTH_A_CUT and prefix.end not in ends:  # the planner makes no two cuts so close together
        return False
    write = rules.premiums[rules.choices(ttl)[0]]
    gain = added * ((prefix.count - 1) * (1 - rules.read) - (write - 1))
    return gain > (parent.end * (write - rules.read) if primed else 0)
