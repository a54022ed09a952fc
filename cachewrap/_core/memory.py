"""Keeps past requests and what was learned from them within a fixed size, forgetting what was used longest ago.

Anyone may read a past request. It changes only through the methods of `Memory`, each of which takes the lock.
"""

from array import array
from collections import OrderedDict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from threading import RLock
from typing import NamedTuple, Protocol

from cachewrap._base.data import combine, digest
from cachewrap._core.head import Head
from cachewrap._core.prompt import Blocks
from cachewrap._core.rates import Label
from cachewrap._core.text import Outline
from cachewrap._core.traffic import Endpoint, Learned, Route, Traffic

INDEX_KEY_BYTES = 100
MOST_HEADS = MOST_SITES = 256
FIRST_DRY_RUNS, FURTHER_DRY_RUNS, MOST_FRUITLESS = 4, 20, 40
"""A dry run doubles the planning. A site has them for its first calls and after each loss, unless they find nothing."""

# Besides its prefixes, a request is indexed under these kinds of key. Each is combined with what it is a key of.
LATEST = 1
"""The latest request on a route, or at an endpoint."""
SAME_ROUTE = 2
"""The latest request with a head so like ours that it must have our route."""
HISTORY = 3
"""The latest request with these very messages, behind any head."""
ENDING = 4
"""The latest request that ended in this exchange, or that had this last reply."""
LONGEST_PIECE = 5
"""The latest request with a new text of which this was the longest piece."""


def response_key(endpoint: int, response_id: str | None) -> int:
    """The index key of the request that had this response."""
    return combine(endpoint, digest(response_id))


class Entry(NamedTuple):
    """A cache entry that we believe the provider has."""

    position: int
    lifetime: int
    expires: float
    """When its text goes from the cache. Reading a longer entry puts that off."""
    cuts: tuple[int, ...] = ()
    """The cuts up to it. A provider finds an entry only where the blocks before it are the same."""
    touched: float = 0.0
    """When it was last written, marked or hit. It can be found for one lifetime from then."""


class Segment(NamedTuple):
    """A part of a prompt that comes back, or not, as a whole. It starts where the one before it ends."""

    end: int
    times: int
    """How often it has been sent, this request included."""
    label: Label


class Answer(NamedTuple):
    """What a response said of its request."""

    response_id: str | None = None
    cached: int = 0
    """The tokens up to the request's last entry, by the provider's count."""
    upstream: str | None = None
    """Who served it, if a gateway says."""
    read: int = 0


@dataclass(slots=True, eq=False, kw_only=True)
class PastRequest:
    """One request, remembered without its text. Fields named as in `Prompt` mean the same.

    A conversation is its latest request: the next one starts from that one's blocks and entries, and then replaces it.
    """

    name: int
    time: float
    endpoint: int
    route: int
    model: int
    betas: int
    head: int
    """A digest of the head as the caller gave it."""
    history: int
    """A digest of the messages as the caller gave them."""
    values: dict[int, int]
    """A digest of each run of lines that could move, by its place."""
    moved: int
    """How many of those runs were moved."""

    blocks: Blocks
    roots: list[int]
    settings: dict[str, int]
    tools_end: int
    head_end: int
    reply_end: int
    end: int
    outlines: dict[int, Outline]
    """The outlines of the blocks at both ends, by index."""
    own_bytes: int
    """The bytes of the outlines that are not shared with another request."""

    match: int
    """How far it had been sent before."""
    segments: list[Segment]
    entries: list[Entry]
    other_entries: list[Entry]
    """Entries along the same text that were cut otherwise, and so are of use only to other requests."""
    routing_key: int
    index_keys: array[int]
    ambiguous_keys: list[int]
    """The index keys that another conversation has too, and that therefore identify neither."""

    ready: float | None = None
    """When the provider had processed the prompt."""
    pings: int = 0
    """How many keep-alive requests have renewed its entries."""

    # These stay in this process.
    answer: Answer = field(default_factory=Answer)
    texts: dict[int, bytes] | None = None

    @property
    def weight(self) -> int:
        """An estimate of the bytes held."""
        listed = len(self.segments) + len(self.entries) + len(self.other_entries) + len(self.outlines)
        arrays = 24 * len(self.blocks.ends) + 12 * len(self.index_keys) + 36 * len(self.blocks.texts)
        return 1900 + 90 * listed + arrays + self.own_bytes + (sum(map(len, self.texts.values())) if self.texts else 0)


@dataclass
class Site:
    """What is known of the calls from one line of the application."""

    has_sent_reasoning: bool = False
    dry_runs_left: int = FIRST_DRY_RUNS
    fruitless: float = 0
    """How many calls have had dry runs since one last showed a saving."""
    misses: int = 0
    could_save: float = 0.0
    """How many calls have missed for want of the caller's word on reasoning, and the dollars it would have saved."""


class Item(Protocol):
    @property
    def weight(self) -> int:
        """An estimate of the bytes held."""


class Memory:
    def __init__(self, max_bytes: int) -> None:
        self.lock = RLock()
        """It is reentrant because the garbage collector may close a stream, and so end its call, inside it."""
        self.index: dict[int, PastRequest] = {}
        """The latest request under each index key."""
        self.heads: dict[object, Head] = {}
        self._sites: dict[str | None, Site] = {}
        self._items: OrderedDict[int, tuple[Item, int]] = OrderedDict()
        """Each item and its weight, the one used longest ago first."""
        self._free = max_bytes

    def clear(self) -> None:
        with self.lock:
            for name in list(self._items):
                self.drop(name)
            self._sites.clear()

    def keep_head(self, key: object, head: Head) -> Head:
        with self.lock:
            if len(self.heads) >= MOST_HEADS:
                self.heads.clear()
            self.heads[key] = head
        return head

    # Sites

    def site(self, name: str | None, has_sent_reasoning: bool = False) -> Site:
        with self.lock:
            if name not in self._sites:
                if len(self._sites) >= MOST_SITES:
                    del self._sites[next(iter(self._sites))]
                self._sites[name] = Site()
            site = self._sites[name]
            site.has_sent_reasoning |= has_sent_reasoning
        return site

    def take_dry_run(self, site: Site) -> bool:
        """Says whether this call is one of those that have dry runs."""
        with self.lock:
            site.dry_runs_left -= 1
            return site.dry_runs_left >= 0

    def count_outcome(self, site: Site, had_dry_runs: bool, has_lost: bool, has_found: bool) -> None:
        """Notes whether a call lost money, and whether one of its dry runs would not have."""
        with self.lock:
            if had_dry_runs:
                site.fruitless = 0 if has_found else site.fruitless + 1
            elif has_lost:
                site.fruitless = max(site.fruitless - 1 / FURTHER_DRY_RUNS, 0)  # the traffic may have changed since
            if (has_lost or has_found) and site.fruitless < MOST_FRUITLESS:
                site.dry_runs_left = FURTHER_DRY_RUNS

    def count_saving(self, site: Site, dollars: float) -> None:
        with self.lock:
            site.misses += 1
            site.could_save += dollars

    # Traffic

    def traffic(self, endpoint: int, route: int) -> Traffic:
        return Traffic(self.learned(endpoint, Endpoint), self.learned(route, Route), self.lock)

    def learned[Level: Learned](self, key: int, kind: type[Level]) -> Level:
        """What is known of an endpoint or a route, which is nothing if it is new."""
        with self.lock:
            found = self._get(key)
            learned = found if isinstance(found, kind) else kind(key)
            self._keep(key, learned)
        return learned

    def set_route_lines(self, route: int, lines: list[int]) -> None:
        with self.lock:
            self.learned(route, Route).lines = lines

    def adopt(self, levels: Iterable[Learned], requests: Iterable[PastRequest]) -> None:
        """Takes what other workers know, wherever they have seen more or later traffic."""
        with self.lock:
            for theirs in levels:
                if theirs.calls > (ours := self.learned(theirs.key, type(theirs))).calls:
                    vars(ours).update(vars(theirs))
            for past in requests:
                if not isinstance(known := self._get(past.name), PastRequest):
                    newer = (
                        key for key in past.index_keys if key not in self.index or self.index[key].time < past.time
                    )
                    self.index.update(dict.fromkeys(newer, past))
                    self._keep(past.name, past)
                elif past.pings > known.pings:
                    known.pings, known.entries = past.pings, past.entries

    # What no store shares, since it may hold the definitions of tools

    def keep(self, key: int, item: Item) -> None:
        with self.lock:
            self._keep(key, item)

    def recall[Kind: Item](self, key: int, kind: type[Kind]) -> Kind | None:
        with self.lock:
            return found if isinstance(found := self._get(key), kind) else None

    # Requests

    def add(self, past: PastRequest, replaced: int) -> None:
        """Adds a request in the place of the one with this name, if there is one."""
        with self.lock:
            keys = dict.fromkeys(past.index_keys, past)
            self.index.update(keys)
            self.drop(replaced, taken_over=keys)
            self._keep(past.name, past)

    def drop(self, name: int, taken_over: Iterable[int] = ()) -> None:
        with self.lock:
            item, weight = self._items.pop(name, (None, 0))
            self._free += weight
            if isinstance(item, PastRequest):
                for key in set(item.index_keys).difference(taken_over):
                    if self.index.get(key) is item:
                        del self.index[key]

    def mark_ready(self, past: PastRequest, now: float) -> None:
        """The provider has processed the prompt, so what it wrote is readable."""
        with self.lock:
            past.ready = now

    def record_answer(self, past: PastRequest, answer: Answer, may_be_continued: bool) -> None:
        with self.lock:
            past.answer = answer
            if may_be_continued and answer.response_id and past.name in self._items:
                past.index_keys.append(key := response_key(past.endpoint, answer.response_id))
                self.index[key] = past

    def withdraw(self, past: PastRequest, before: Iterable[Entry], unwritten: Container[int] = ()) -> None:
        """The request wrote and renewed nothing. It leaves the entries that it found, but for those never written."""
        with self.lock:
            past.entries = [entry for entry in before if entry.position not in unwritten]

    def renew(self, past: PastRequest, stop: int, now: float) -> None:
        """A ping has read the request's entries up to this position."""
        with self.lock:
            past.entries = [
                entry._replace(expires=now + entry.lifetime, touched=now) if entry.position <= stop else entry
                for entry in past.entries
            ]

    def count_pings(self, past: PastRequest, pings: int) -> None:
        with self.lock:
            past.pings += pings

    def _get(self, key: int) -> Item | None:
        return self._items[key][0] if key in self._items else None

    def _keep(self, key: int, item: Item) -> None:
        _, earlier_weight = self._items.pop(key, (None, 0))
        self._items[key] = (item, weight := item.weight)
        self._free -= weight - earlier_weight
        while self._items and self._free < INDEX_KEY_BYTES * len(self.index):
            self.drop(next(iter(self._items)))
