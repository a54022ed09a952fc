"""Keeps what was learned within a fixed size, forgetting what was used longest ago."""

from array import array
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import TypeVar

from cachewrap._core.plan.traffic import Habits

Learned = TypeVar("Learned", bound=Habits)
Entry = tuple[int, int, float]
"""A cache entry that we believe in: its position, its lifetime and when it expires."""
Stretch = tuple[int, int, str]
"""A run of blocks that share their odds of coming back: where it ends, how often it has been sent, and its class."""


@dataclass(slots=True, eq=False)
class Visit:
    """One request, remembered without its text."""

    name: int
    time: float
    keys: "array[int]"
    sizes: "array[int]"
    landmarks: list[int]
    """The keys under which this visit is found."""
    endpoint: int
    kind: int
    model: int
    tools_end: int
    head_end: int
    match: int
    settings: dict[str, int]
    stretches: list[Stretch]
    entries: list[Entry]
    head: int
    """A digest of the tools and system text as the caller gave them."""
    reply: int
    """A digest of the last reply in the history."""
    values: dict[str, int]
    """A digest of each run of lines that could move, by its place."""
    moved: int
    edited: bool
    affinity: int = 0
    ready: float | None = None
    """When the provider had processed the prompt."""
    reasoned: bool = False
    """The answer held reasoning."""
    pings: int = 0
    """The keep-alive requests that have renewed its entries."""

    # These stay in this process.
    response_id: str | None = None
    fingerprints: dict[int, bytes] = field(default_factory=dict)
    new_evidence: int = 0
    """The bytes of those fingerprints that are not shared with another visit."""
    texts: dict[int, bytes] | None = None

    @property
    def end(self) -> int:
        return len(self.keys) - 1

    @property
    def weight(self) -> int:
        listed = 100 * (len(self.stretches) + len(self.entries)) + 60 * len(self.landmarks)
        kept = 90 * len(self.fingerprints) + self.new_evidence
        return 700 + 12 * len(self.keys) + listed + kept + (sum(map(len, self.texts.values())) if self.texts else 0)


class Memory:
    def __init__(self, max_bytes: int) -> None:
        self.index: dict[int, Visit] = {}
        """The latest visit under each landmark."""
        self._items: OrderedDict[int, tuple[Visit | Habits, int]] = OrderedDict()
        self._free = max_bytes

    def __contains__(self, key: int) -> bool:
        return key in self._items

    def habits(self, key: int, kind: type[Learned]) -> Learned:
        found = self._items.get(key, (None,))[0]
        habits = found if isinstance(found, kind) else kind(key)
        self._keep(key, habits)
        return habits

    def add(self, visit: Visit) -> None:
        self.index.update(dict.fromkeys(visit.landmarks, visit))
        self._keep(visit.name, visit)

    def add_shared(self, visit: Visit) -> None:
        """Adds another worker's visit under the landmarks where it is the latest."""
        if isinstance(known := self._items.get(visit.name, (None,))[0], Visit):
            if visit.pings > known.pings:
                known.pings, known.entries = visit.pings, visit.entries
        else:
            newer = [key for key in visit.landmarks if key not in self.index or self.index[key].time < visit.time]
            self.index.update(dict.fromkeys(newer, visit))
            self._keep(visit.name, visit)

    def alias(self, visit: Visit, landmark: int) -> None:
        if visit.name in self._items:
            visit.landmarks.append(landmark)
            self.index[landmark] = visit

    def drop(self, key: int, heir: Visit | None = None) -> None:
        """`heir` has just been added, and has taken over most of its landmarks."""
        item, weight = self._items.pop(key, (None, 0))
        self._free += weight
        if isinstance(item, Visit):
            for landmark in set(item.landmarks).difference(heir.landmarks if heir else ()):
                if self.index.get(landmark) is item:
                    del self.index[landmark]

    def _keep(self, key: int, item: Visit | Habits) -> None:
        weight = item.weight
        self._free += self._items.pop(key, (None, 0))[1] - weight
        self._items[key] = (item, weight)
        while self._free < 0:
            self.drop(next(iter(self._items)))
