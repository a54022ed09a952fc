"""What has been learned about traffic: digests and counts only, in types that JSON can carry to a shared store."""

from dataclasses import dataclass, field, fields
from typing import ClassVar, Literal, Self, TypeVar

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.rules import HOUR
from cachewrap._core.plan.rates import Table

Value = TypeVar("Value")
Feature = Literal["edits", "additions", "writes", "holds", "warm-ups"]
FIRST_PAUSE = 60
"""The seconds for which a feature is suspended. They double with each further failure."""


def route_key(endpoint: int, kind: int) -> int:
    return xxh3(kind.to_bytes(8), endpoint)


def remember(recent: dict[str, Value], key: str, value: Value, limit: int) -> None:
    """Keeps the `limit` keys that were set last."""
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > limit:
        del recent[next(iter(recent))]


@dataclass
class Habits:
    key: int
    calls: int = 0
    returns: Table = field(default_factory=dict)
    pauses: Table = field(default_factory=dict)
    failures: dict[str, list[float]] = field(default_factory=dict)
    """For each feature that has lately failed: how many times in a row, and when it last did."""

    patience: ClassVar[int]
    """The failures in a row that suspend a feature."""

    def fail(self, feature: Feature, since: float, now: float) -> None:
        """`since` is when the attempt began. Attempts that overlap may have met the same event, so they count once."""
        count, last = self.failures.get(feature, (0, 0.0))
        if since >= last:
            self.failures[feature] = [count + 1, now]

    def suspends(self, feature: Feature, now: float) -> bool:
        count, last = self.failures.get(feature, (0, 0.0))
        return count >= self.patience and now - last < min(FIRST_PAUSE * 2 ** min(count - self.patience, 10), HOUR)

    @property
    def weight(self) -> int:
        """An estimate of the bytes held."""
        return 1200 + 350 * len(self.returns)

    def adopt(self, other: Self) -> None:
        """Takes over from a worker that has seen more, keeping what only this one knows."""
        if other.calls <= self.calls:
            return
        for spec in fields(self):
            mine, theirs = getattr(self, spec.name), getattr(other, spec.name)
            if isinstance(mine, dict) and spec.name != "failures":
                theirs = dict(list((mine | theirs).items())[-max(len(mine), len(theirs), 16) :])
            setattr(self, spec.name, (mine or theirs) if isinstance(mine, bool) else theirs)


@dataclass
class Endpoint(Habits):
    """One model behind one address, credential and scope, whatever the prompt."""

    token_scale: float = 1.0
    """Reported tokens over estimated ones."""
    slowness: float = 1.0
    """Measured time to the first token over the assumed one."""
    has_hit: bool = False
    needs_output: bool = False
    """A warm-up that generates nothing was refused."""
    continued_by_id: bool = False

    patience = 6


@dataclass
class Route(Habits):
    """One kind of prompt at an endpoint."""

    tool_orders: dict[str, list[int]] = field(default_factory=dict)
    clocks: dict[str, list[float]] = field(default_factory=dict)
    """For each line that may be a clock, the time that it last showed, and the real time then."""
    moving: dict[str, bool] = field(default_factory=dict)
    """The places seen to change, and whether they do so within a conversation."""
    paragraphs: dict[str, list[int]] = field(default_factory=dict)
    cuts: dict[str, int] = field(default_factory=dict)
    """The row, digest and length of each stable start of a text that goes on differently."""
    replays_thinking: bool = False
    safe_turns: int = 0
    """The evidence that editing a prompt here loses no reasoning."""
    unseen: float = 0.0
    """The share of follow-up requests whose previous turn went through another worker."""
    strays: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    """For those requests: when last counted, how many were written, and how many read their history."""
    rate: list[float] = field(default_factory=lambda: [0.0, 0.0])
    """When last counted, and requests a minute."""
    lost_tokens: float = 0
    costly_misses: float = 0

    patience = 3

    @property
    def weight(self) -> int:
        digests = sum(map(len, self.paragraphs.values())) + sum(map(len, self.tool_orders.values()))
        return super().weight + 40 * digests + 150 * (len(self.clocks) + len(self.moving) + len(self.cuts))
