"""Keeps past requests and traffic stats within a fixed size, forgetting what was used longest ago."""

from array import array
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

from cachewrap._core.layout.learned import Turn
from cachewrap._core.plan.rates import Label
from cachewrap._core.plan.traffic import TrafficStats
from cachewrap._core.prompt.lines import Outline

INDEX_KEY_BYTES = 100


class Entry(NamedTuple):
    """A cache entry that we believe the provider has."""

    position: int
    lifetime: int
    expires: float
    cuts: tuple[int, ...] = ()
    """Those before it. A provider finds an entry only where the blocks before it are the same."""
    touched: float = 0.0
    """When it was last written, marked or hit. Reading a longer entry may not renew it."""


class Segment(NamedTuple):
    """A part of a prompt that comes back, or not, as a whole. It starts where the one before it ends."""

    end: int
    times: int
    """How often it has been sent, this request included."""
    label: Label


@dataclass(slots=True, eq=False)
class PastRequest:
    """One request, remembered without its text. Fields named as in `Prompt` mean the same."""

    name: int
    time: float
    endpoint: int
    route: int
    model: int
    index_keys: array[int]
    """The keys under which it is found."""
    keys: array[int]
    ends: array[int]
    tools_end: int
    head_end: int
    reply_end: int
    end: int
    settings: dict[str, int]
    match: int
    """How far it had been sent before."""
    segments: list[Segment]
    entries: list[Entry]
    other_entries: list[Entry]
    """Those along the same text that were cut otherwise, and so are of use only to other requests."""
    turn: Turn
    outlines: dict[int, Outline]
    """Of the blocks at both ends, by index."""
    own_bytes: int
    """Those of the outlines that are not shared with another request."""
    affinity: int = 0
    """The routing key that it was sent with."""
    ready: float | None = None
    """When the provider had processed the prompt."""
    pings: int = 0
    """The keep-alive requests that have renewed its entries."""

    # These stay in this process.
    response_id: str | None = None
    cached: int = 0
    """The tokens up to its last entry, by the provider's count."""
    betas: str | None = None
    upstream: str | None = None
    texts: dict[int, bytes] | None = None

    @property
    def weight(self) -> int:
        """An estimate of the bytes held."""
        listed = 100 * (len(self.segments) + len(self.entries) + len(self.other_entries)) + 8 * len(self.index_keys)
        kept = 50 * len(self.outlines) + self.own_bytes
        return 900 + 12 * len(self.keys) + listed + kept + (sum(map(len, self.texts.values())) if self.texts else 0)


class Memory:
    def __init__(self, max_bytes: int) -> None:
        self.index: dict[int, PastRequest] = {}
        """The latest request under each index key."""
        self._items: OrderedDict[int, tuple[PastRequest | TrafficStats, int]] = OrderedDict()
        self._free = max_bytes

    def __contains__(self, key: int) -> bool:
        return key in self._items

    def stats[Stats: TrafficStats](self, key: int, kind: type[Stats]) -> Stats:
        found = self._items.get(key, (None,))[0]
        self._keep(key, stats := found if isinstance(found, kind) else kind(key))
        return stats

    def add(self, past: PastRequest) -> None:
        self.index.update(dict.fromkeys(past.index_keys, past))
        self._keep(past.name, past)

    def add_shared(self, past: PastRequest) -> None:
        """Adds another worker's request under the keys where it is the latest."""
        if isinstance(known := self._items.get(past.name, (None,))[0], PastRequest):
            if past.pings > known.pings:
                known.pings, known.entries = past.pings, past.entries
        else:
            newer = [key for key in past.index_keys if key not in self.index or self.index[key].time < past.time]
            self.index.update(dict.fromkeys(newer, past))
            self._keep(past.name, past)

    def alias(self, past: PastRequest, key: int) -> None:
        if past.name in self._items:
            past.index_keys.append(key)
            self.index[key] = past

    def drop(self, name: int) -> None:
        item, weight = self._items.pop(name, (None, 0))
        self._free += weight
        if isinstance(item, PastRequest):
            for key in item.index_keys:
                if self.index.get(key) is item:
                    del self.index[key]

    def _keep(self, key: int, item: PastRequest | TrafficStats) -> None:
        weight = item.weight
        self._free += self._items.pop(key, (None, 0))[1] - weight
        self._items[key] = (item, weight)
        while self._items and self._free < INDEX_KEY_BYTES * len(self.index):
            self.drop(next(iter(self._items)))
