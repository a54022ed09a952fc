"""What has been learned about the traffic of each endpoint and route: digests and counts only."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, Self

from cachewrap._base.rules import HOUR
from cachewrap._core.layout.learned import LayoutStats
from cachewrap._core.plan.constants import ENDPOINT_MEMORY, ROUTE_MEMORY
from cachewrap._core.plan.rates import Elsewhere, Label, Pauses, ReuseRate

Feature = Literal["edits", "additions", "writes", "holds", "warm-ups"]
FIRST_PAUSE = 60
"""The seconds for which a feature that keeps failing is suspended. They double with each further failure."""


class Failures(NamedTuple):
    in_a_row: int = 0
    last: float = 0.0


@dataclass
class TrafficStats:
    key: int
    calls: int = 0
    rates: dict[Label, ReuseRate] = field(default_factory=dict)
    head_pauses: Pauses = field(default_factory=Pauses)
    turn_pauses: Pauses = field(default_factory=Pauses)
    head_endings: list[int] = field(default_factory=list)
    turn_endings: list[int] = field(default_factory=list)
    """For the latest texts that came back in part, how many last lines did not."""
    failures: dict[Feature, Failures] = field(default_factory=dict)

    memory: ClassVar[float]
    patience: ClassVar[int]
    """The failures in a row that suspend a feature."""

    @property
    def weight(self) -> int:
        """An estimate of the bytes held."""
        return 1200 + 400 * len(self.rates)

    def adopt(self, other: Self) -> None:
        """Takes over from a worker that has seen more."""
        if other.calls > self.calls:
            vars(self).update(vars(other))


@dataclass
class Endpoint(TrafficStats):
    """One model behind one address, credential and scope, whatever the prompt."""

    token_scale: float = 1.0
    """Reported tokens over estimated ones."""
    slowness: float = 1.0
    """Measured time to the first token over the assumed one."""
    has_hit: bool = False
    needs_output: bool = False
    """A warm-up that generates nothing was refused."""
    continued_by_id: bool = False

    memory, patience = ENDPOINT_MEMORY, 6


@dataclass
class Route(TrafficStats):
    """One kind of prompt at an endpoint."""

    layout: LayoutStats = field(default_factory=LayoutStats)
    elsewhere: Elsewhere = field(default_factory=Elsewhere)
    lines: list[int] = field(default_factory=list)
    """Digests of a few lines that all its prompts have had."""
    openings: int = 0
    last_call: float = 0.0
    calls_a_minute: float = 0.0
    shares_turns: bool = False
    """More than the head has been seen to come back."""
    last_changes: list[int] = field(default_factory=list)
    """The blocks at which the latest changes cost the cache, each counted from both ends."""
    lost_tokens: float = 0
    costly_misses: float = 0

    memory, patience = ROUTE_MEMORY, 3

    @property
    def weight(self) -> int:
        return super().weight + self.layout.weight


class Traffic(NamedTuple):
    """Both levels of what is known about one request's traffic. Changing them needs the store's lock."""

    endpoint: Endpoint
    route: Route

    def fail(self, feature: Feature, since: float, now: float) -> None:
        """`since` is when the attempt began. Attempts that overlap may have met the same event, so they count once."""
        for stats in self:
            in_a_row, last = stats.failures.get(feature, Failures())
            if since >= last:
                stats.failures[feature] = Failures(in_a_row + 1, now)

    def succeed(self, *features: Feature) -> None:
        for stats in self:
            for feature in features:
                stats.failures.pop(feature, None)

    def suspended(self, now: float) -> set[Feature]:
        return {
            feature
            for stats in self
            for feature, (in_a_row, last) in stats.failures.copy().items()
            if in_a_row >= stats.patience and now - last < min(FIRST_PAUSE << min(in_a_row - stats.patience, 10), HOUR)
        }
