"""How often, and how soon, each kind of prompt text comes back."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from math import exp
from typing import NamedTuple

from cachewrap._core.plan.constants import (
    ELSEWHERE_HALF_LIFE,
    ELSEWHERE_STRENGTH,
    LIKELY,
    QUICK,
    ROUTE_MEMORY,
    SLOW,
)


class Kind(StrEnum):
    """What is known of a segment's text. The first six also say how a request relates to its conversation."""

    OPENING = auto()
    """New turns in a first request, or after the same examples."""
    APPENDED = auto()
    """Turns added to the whole of the previous request."""
    ELSEWHERE = auto()
    """Turns of a conversation whose previous request went through another worker, or has been forgotten."""
    ADVANCING = auto()
    """The previous request's end was replaced, but more is shared than was last time."""
    STUCK = auto()
    """The previous request was left at the same place as last time: something there changes on every turn."""
    RESTARTED = auto()
    """The previous request was left earlier than last time, or behind another setting or layout."""

    DROPPED = auto()
    """As many last blocks as the conversation dropped on this turn."""
    BODY = auto()
    """A new text, as far as others on this route have come back: a document without its question."""
    STABLE = auto()
    """New text ahead of that which is known to change."""
    FIRST_HEAD = auto()
    CHANGED_HEAD = auto()
    PERSONAL_HEAD = auto()
    """A head that differs from the last one in a line or two, as it does for each user of a chat, and that may not be
    cut. It is cached whole or not at all, so its conversation is given longer to go on."""
    SEEN_HEAD = auto()
    SEEN_TURNS = auto()
    NEW = auto()


class Label(NamedTuple):
    """A class of segments that share their chance of coming back."""

    kind: Kind
    rank: int = 0
    """For new text, how many segments follow it in its section. For text seen before, how often."""
    size: int = 0
    """For new turns, their order of magnitude: a pasted document does not behave as a greeting does."""


ANY_NEW = Label(Kind.NEW)
"""All of a route's new text together. Where little of it comes back, little is expected of a class not yet seen."""


@dataclass(slots=True)
class Waiting:
    """Text that has not come back yet. It turns from pending into lost by degrees, as fast as returns arrive."""

    pending: float = 0.0
    lost: float = 0.0


@dataclass(slots=True)
class ReuseRate:
    """What became of one class of text. Waiting is counted at two speeds, mixed by how slow the route has been."""

    updated: float
    returned: float = 0.0
    quick: Waiting = field(default_factory=Waiting)
    slow: Waiting = field(default_factory=Waiting)

    def count_sent(self, now: float, memory: float) -> None:
        self._age(now)
        self.quick.pending += 1
        self.slow.pending += 1
        if (outcomes := self.returned + self.quick.lost) > memory * 1.1:
            keep = memory / outcomes
            self.returned, self.quick.lost, self.slow.lost = (
                self.returned * keep,
                self.quick.lost * keep,
                self.slow.lost * keep,
            )

    def count_returned(self, share: float, now: float, gap: float) -> None:
        """This share of something sent `gap` seconds ago is neither pending nor lost after all."""
        self._age(now)
        self.returned += share
        for waiting, typical in ((self.quick, QUICK), (self.slow, SLOW)):
            waiting.pending -= (pending := share * exp(-gap / typical))
            waiting.lost -= share - pending

    def chance(self, now: float, late_share: float, prior: float, strength: float) -> float:
        self._age(now)
        lost = max(self.quick.lost + late_share * (self.slow.lost - self.quick.lost), 0)
        return (self.returned + prior * strength) / (self.returned + lost + strength)

    def _age(self, now: float) -> None:
        if not (elapsed := now - self.updated):
            return
        self.updated = now
        for waiting, typical in ((self.quick, QUICK), (self.slow, SLOW)):
            # A return whose sending was forgotten, or counted by another worker, may have left either below zero.
            before = max(waiting.pending, 0.0)
            waiting.pending = before * exp(-max(elapsed, 0) / typical)
            waiting.lost = max(waiting.lost, 0.0) + before - waiting.pending


@dataclass(slots=True)
class Pauses:
    """How long returns took. One is *late* if it came after the shortest lifetime."""

    returns: float = 0.0
    late: float = 0.0
    late_seconds: float = 0.0

    def count(self, gap: float, is_late: bool, memory: float) -> None:
        keep = min(memory / (self.returns + 1), 1.0)
        self.returns, self.late = (self.returns + 1) * keep, (self.late + is_late) * keep
        self.late_seconds = (self.late_seconds + gap * is_late) * keep


@dataclass(slots=True)
class Elsewhere:
    """Requests whose earlier turns went through other workers: how many were written, and how many read those turns."""

    updated: float = 0.0
    written: float = 0.0
    read: float = 0.0
    share: float = 0.0
    """Their share of the requests that continue a conversation."""

    def count(self, now: float, written: float, read: bool) -> None:
        keep = self._weight(now) * min(1.0, ROUTE_MEMORY / (self.written * self._weight(now) + 1))
        self.updated, self.written, self.read = now, self.written * keep + max(written, read), self.read * keep + read

    def chance(self, now: float, prior: float = LIKELY) -> float:
        """That another worker reads what we write, as we read what they wrote."""
        weight = self._weight(now)
        return (self.read * weight + prior * ELSEWHERE_STRENGTH) / (self.written * weight + ELSEWHERE_STRENGTH)

    def _weight(self, now: float) -> float:
        return float(0.5 ** (max(now - self.updated, 0) / ELSEWHERE_HALF_LIFE))
