"""What choosing a layout has learned from a route's traffic, and what it keeps of each request."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Sighting(NamedTuple):
    shown: float
    """The time of day that a line showed, in seconds."""
    now: float


class Turn(NamedTuple):
    """What the same conversation's next request is compared with."""

    head: int
    """A digest of the tools and the system text, as the caller gave them."""
    values: dict[str, int]
    """A digest of each run of lines that could move, by its place."""
    moved: int = 0
    """How many of those were moved."""
    edited: bool = False


@dataclass
class LayoutStats:
    tool_orders: dict[str, list[int]] = field(default_factory=dict)
    """For each set of tools, a digest of the order first seen, and then each tool's rank by name in that order."""
    clocks: dict[str, Sighting] = field(default_factory=dict)
    moving: dict[str, bool] = field(default_factory=dict)
    """The places seen to change, and whether they do so within a conversation."""

    @property
    def weight(self) -> int:
        return 40 * sum(map(len, self.tool_orders.values())) + 150 * (len(self.clocks) + len(self.moving))


def remember[Value](recent: dict[str, Value], key: str, value: Value, limit: int) -> None:
    """Keeps the `limit` keys that were set last."""
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > limit:
        del recent[next(iter(recent))]
