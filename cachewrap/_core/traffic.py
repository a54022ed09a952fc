"""What has been learned about each endpoint, route and call site: digests and counts only.

Anyone may read these records. They change only through the methods of `Traffic`, each of which takes the lock.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from math import exp
from threading import RLock
from typing import ClassVar, Literal, NamedTuple

from cachewrap._base.rules import HOUR
from cachewrap._core.clock import Sighting, has_ticked
from cachewrap._core.head import Head, Movable
from cachewrap._core.rates import Elsewhere, Label, Pauses, Relation, ReuseRate

type Feature = Literal["edits", "additions", "writes", "holds", "warm-ups"]
FIRST_SUSPENSION = 60
"""The seconds for which a feature that keeps failing is suspended. They double with each further failure."""
MOST_PLACES = 32
"""How many places in a head, and how many sets of tools, a route remembers."""
RECENT_ENDINGS = 4
"""How many of the latest texts that came back in part are remembered."""
RECENT_CHANGES = 8
RECENT_CALLS = 8
"""A running average goes over about so many calls."""
BUSY_SECONDS = 300
"""Traffic is averaged over this long before it is spread over keys: each new key costs a write, so a burst must not."""
LOSS_FADE = 0.95
"""What is left of a route's losses after each call that has none, so that the odd miss never adds up."""


class Failures(NamedTuple):
    in_a_row: int = 0
    last: float = 0.0


@dataclass
class Learned:
    """What is learned both of an endpoint and of a route. The endpoint's figures are the prior of its routes'."""

    key: int
    calls: int = 0
    rates: dict[Label, ReuseRate] = field(default_factory=dict)
    head_pauses: Pauses = field(default_factory=Pauses)
    turn_pauses: Pauses = field(default_factory=Pauses)
    head_endings: list[int] = field(default_factory=list)
    turn_endings: list[int] = field(default_factory=list)
    """For the latest texts that came back in part, how many last pieces did not."""
    failures: dict[Feature, Failures] = field(default_factory=dict)

    window: ClassVar[float]
    """How many outcomes are remembered, so that the rates follow a change in the traffic."""
    patience: ClassVar[int]
    """The failures in a row that suspend a feature."""

    @property
    def weight(self) -> int:
        """An estimate of the bytes held."""
        return 1200 + 300 * len(self.rates)


@dataclass
class Endpoint(Learned):
    """One model behind one address, credential and scope, whatever the prompt."""

    token_scale: float = 1.0
    """Reported tokens over estimated ones."""
    slowness: float = 1.0
    """Measured time to the first token over the assumed one."""
    has_hit: bool = False
    needs_output: bool = False
    """A warm-up that generates nothing was refused."""
    continued_by_id: bool = False
    unread_kinds: set[str] = field(default_factory=set)
    """The kinds of block on which the last entry to end there was not read, though it should have been."""

    window = 400.0
    patience = 6


@dataclass
class Route(Learned):
    """One kind of prompt at an endpoint."""

    lines: list[int] = field(default_factory=list)
    """Digests of a few lines that all its prompts have had."""
    openings: int = 0
    has_sent_reasoning: bool = False
    tool_orders: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """For each set of tools, their ranks by name in the order first seen."""
    clocks: dict[int, Sighting] = field(default_factory=dict)
    moving: dict[int, bool] = field(default_factory=dict)
    """The places seen to change, and whether they do so within a conversation."""
    elsewhere: Elsewhere = field(default_factory=Elsewhere)
    last_call: float = 0.0
    calls_a_minute: float = 0.0
    shares_turns: bool = False
    """More than the head has been seen to come back."""
    last_changes: list[int] = field(default_factory=list)
    """The blocks at which the latest changes cost the cache, each counted from both ends."""
    lost_tokens: float = 0
    costly_misses: float = 0

    window = 100.0
    patience = 3

    @property
    def weight(self) -> int:
        return super().weight + 40 * sum(map(len, self.tool_orders.values())) + 300 * len(self.clocks)


class Traffic:
    """Both levels of what is known about one request's traffic."""

    def __init__(self, endpoint: Endpoint, route: Route, lock: RLock) -> None:
        self.endpoint = endpoint
        self.route = route
        self.levels = (endpoint, route)
        self._lock = lock

    def rates(self, label: Label) -> tuple[ReuseRate | None, ReuseRate | None]:
        return self.endpoint.rates.get(_without_size(label)), self.route.rates.get(label)

    # What a request shows

    def watch_request(self, head: Head, holds_reasoning: bool, is_continued: bool, now: float) -> None:
        route = self.route
        with self._lock:
            route.has_sent_reasoning |= holds_reasoning
            self.endpoint.continued_by_id |= is_continued
            if head.tool_set not in route.tool_orders:
                _remember(route.tool_orders, head.tool_set, head.tool_ranks)
            for one in head.movable:
                if one.time and not one.is_declared and one.key not in route.moving:
                    if (earlier := route.clocks.get(one.key)) and has_ticked(earlier, one.time, now):
                        _remember(route.moving, one.key, False)
                    elif one.time.zone(now) is not None:
                        _remember(route.clocks, one.key, Sighting(one.time.seconds, now))

    def watch_conversation(self, movable: Iterable[Movable], before: dict[int, int]) -> None:
        """Notes which lines differ from those of the conversation's previous request, whose values these are."""
        with self._lock:
            for one in movable:
                if before.get(one.key, one.value) != one.value and (one.is_declared or one.key in self.route.moving):
                    _remember(self.route.moving, one.key, True)

    def count_call(self, relation: Relation, now: float) -> None:
        route = self.route
        with self._lock:
            self.endpoint.calls += 1
            route.calls += 1
            route.calls_a_minute *= exp(min(route.last_call - now, 0) / BUSY_SECONDS)
            route.calls_a_minute += 60 / BUSY_SECONDS
            route.last_call = now
            if relation == Relation.OPENING:
                route.openings += 1
            else:
                latest = 1.0 if relation == Relation.ELSEWHERE else 0.0
                route.elsewhere.share += (latest - route.elsewhere.share) / RECENT_CALLS

    def count_sent(self, labels: Iterable[Label], now: float) -> None:
        with self._lock:
            for label in labels:
                for level, own in ((self.endpoint, _without_size(label)), (self.route, label)):
                    if own not in level.rates:
                        level.rates[own] = ReuseRate(now, label.typical_return)
                    level.rates[own].count_sent(now, level.window)

    def count_returned(self, shares: Iterable[tuple[Label, float]], route: int, now: float, gap: float) -> None:
        """Counts how much has come back of each text that a request on some route sent `gap` seconds ago."""
        with self._lock:
            for label, share in shares:
                of_endpoint, of_route = self.rates(label)
                if of_endpoint:
                    of_endpoint.count_returned(share, now, gap)
                if of_route and route == self.route.key:
                    of_route.count_returned(share, now, gap)

    def count_pause(self, in_head: bool, route: int, gap: float, is_late: bool) -> None:
        with self._lock:
            for level in self.levels if route == self.route.key else [self.endpoint]:
                (level.head_pauses if in_head else level.turn_pauses).count(gap, is_late, level.window)

    def count_ending(self, in_head: bool, pieces: int) -> None:
        """Notes that a text came back without so many of its last pieces."""
        with self._lock:
            for level in self.levels:
                endings = level.head_endings if in_head else level.turn_endings
                endings[:] = [*endings, pieces][-RECENT_ENDINGS:]

    def note_shared_turns(self) -> None:
        with self._lock:
            self.route.shares_turns = True

    # What a response shows

    def measure_tokens(self, scale: float) -> None:
        endpoint = self.endpoint
        with self._lock:
            endpoint.token_scale += (scale - endpoint.token_scale) / min(endpoint.calls or 1, RECENT_CALLS)

    def measure_slowness(self, slowness: float) -> None:
        with self._lock:
            self.endpoint.slowness += 2 * (slowness - self.endpoint.slowness) / RECENT_CALLS

    def record_hit(self) -> None:
        with self._lock:
            self.endpoint.has_hit = True
        if self.has_failures:
            self.record_success("holds", "writes")

    def record_entry(self, kind: str, was_read: bool) -> None:
        with self._lock:
            if was_read:
                self.endpoint.unread_kinds.discard(kind)
            elif len(self.endpoint.unread_kinds) < MOST_PLACES:
                self.endpoint.unread_kinds.add(kind)

    def count_elsewhere(self, now: float, written: float, read: float) -> None:
        with self._lock:
            self.route.elsewhere.count(now, written, read, self.route.window)

    def count_loss(self, tokens: int, blocks: Sequence[int]) -> None:
        """Counts the tokens that a change at these blocks cost one call, which may be none."""
        route = self.route
        with self._lock:
            route.last_changes = [*route.last_changes, *blocks][-RECENT_CHANGES:]
            if tokens:
                route.costly_misses += 1
                route.lost_tokens += tokens
            else:
                route.costly_misses *= LOSS_FADE
                route.lost_tokens *= LOSS_FADE

    def require_output(self) -> bool:
        """Notes that a warm-up without output was refused, and says whether that is news."""
        with self._lock:
            is_news = not self.endpoint.needs_output
            self.endpoint.needs_output = True
        return is_news

    # Features that keep failing

    @property
    def has_failures(self) -> bool:
        return bool(self.endpoint.failures or self.route.failures)

    def record_failure(self, feature: Feature, since: float, now: float) -> None:
        """`since` is when the attempt began. Attempts that overlap may have met the same event, so they count once."""
        with self._lock:
            for level in self.levels:
                in_a_row, last = level.failures.get(feature, Failures())
                if since >= last:
                    level.failures[feature] = Failures(in_a_row + 1, now)

    def record_success(self, *features: Feature) -> None:
        with self._lock:
            for level in self.levels:
                for feature in level.failures.keys() & features:
                    del level.failures[feature]

    def suspended(self, now: float) -> set[Feature]:
        if not self.has_failures:
            return set()
        with self._lock:
            return {
                feature
                for level in self.levels
                for feature, (in_a_row, last) in level.failures.items()
                if in_a_row >= level.patience and now - last < min(FIRST_SUSPENSION << in_a_row - level.patience, HOUR)
            }


@cache
def _without_size(label: Label) -> Label:
    """A label as the endpoint counts it, since sizes mean something only within one application."""
    return label._replace(size=0)


def _remember[Value](recent: dict[int, Value], key: int, value: Value) -> None:
    """Sets a key, and keeps only the keys that were set last."""
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > MOST_PLACES:
        del recent[next(iter(recent))]
