"""How often, and how soon, each class of prompt text comes back."""

from dataclasses import dataclass
from enum import StrEnum, auto
from math import exp
from typing import NamedTuple

TYPICAL_RETURN, TYPICAL_REPLY = 60.0, 240.0
"""The seconds that text usually takes to come back, if it does; and that a person takes to reply."""
WRITES_PER_RETURN = 8
"""Each text that comes back allows so many more writes of its class. One read pays for four, and is seldom the last."""
ELSEWHERE_STRENGTH = 1.5
"""How many outcomes the prior is worth. It is low, since workers that share a conversation nearly always read."""
ELSEWHERE_HALF_LIFE = 1800.0
"""After so many seconds it counts half that other workers did not read our writes. Forgetting makes us try again."""


class Relation(StrEnum):
    """How a request relates to its conversation. It is also the class of the request's new turns."""

    OPENING = auto()
    """It is a first request, perhaps behind the same examples as others."""
    APPENDED = auto()
    """It adds turns to the whole of the previous request."""
    ELSEWHERE = auto()
    """The previous request went through another worker, has been forgotten or cannot be told from another's."""
    ADVANCING = auto()
    """The previous request's end was replaced, but more is shared than was last time."""
    STUCK = auto()
    """It parts from the previous request where that one did from its own: something there changes on every turn."""
    RESTARTED = auto()
    """It parts from the previous request earlier than that one did, or has another setting or layout."""


class TextClass(StrEnum):
    """The classes of text other than new turns."""

    DROPPED = auto()
    """As many last blocks as the conversation dropped on this turn."""
    BODY = auto()
    """A new text, as far as others on this route have come back: a document without its question."""
    STABLE = auto()
    """New text ahead of text that is known to change."""
    FIRST_HEAD = auto()
    CHANGED_HEAD = auto()
    USERS_HEAD = auto()
    """The route's last head with other details in it, as each user of a chat has."""
    STALE = auto()
    """Text that was sent before, but longer ago than any entry lasts."""
    SEEN_HEAD = auto()
    SEEN_TURNS = auto()
    ANY_NEW = auto()
    """All of a route's new text together. Where little of it comes back, little is expected of a class not yet seen."""


class Label(NamedTuple):
    """Names the segments that share their chance of coming back."""

    kind: str
    """A `Relation` or a `TextClass`."""
    rank: int = 0
    """For new text, how many segments follow it in its section. For text seen before, how often it was."""
    size: int = 0
    """For new turns, their order of magnitude: a pasted document does not behave as a greeting does."""

    @property
    def typical_return(self) -> float:
        return TYPICAL_REPLY if self.kind == TextClass.USERS_HEAD else TYPICAL_RETURN


ANY_NEW = Label(TextClass.ANY_NEW)


@dataclass(slots=True)
class ReuseRate:
    """What became of the text with one label.

    Text that was sent is pending, and turns into lost by degrees, as fast as returns arrive. A minute after one text
    was sent, 0.37 of it is pending and 0.63 lost. If it then comes back, both go to 0 and `returned` to 1.
    """

    updated: float
    typical: float
    """The seconds that such text takes to come back."""
    returned: float = 0.0
    pending: float = 0.0
    lost: float = 0.0

    def count_sent(self, now: float, window: float) -> None:
        """`window` is how many outcomes are remembered."""
        self._age(now)
        self.pending += 1
        if (outcomes := self.returned + self.lost) > window:
            self.returned *= window / outcomes
            self.lost *= window / outcomes

    def count_returned(self, share: float, now: float, gap: float) -> None:
        """This share of a text that was sent `gap` seconds ago is neither pending nor lost after all."""
        self._age(now)
        pending = share * exp(-gap / self.typical)
        self.returned += share
        # Its sending may have been forgotten, or counted by another worker.
        self.pending = max(self.pending - pending, 0.0)
        self.lost = max(self.lost - (share - pending), 0.0)

    def chance(self, now: float, prior: float, strength: float) -> float:
        """The share that came back, as if there had been `strength` more outcomes at the prior's rate."""
        lost = self.lost + self.pending * (1 - exp(min(self.updated - now, 0) / self.typical))
        return (self.returned + prior * strength) / (self.returned + lost + strength)

    def is_proven(self, allowance: int) -> bool:
        """Whether enough has come back to stake another write, however little time the rest has had to."""
        return round(self.pending + self.lost) <= allowance + WRITES_PER_RETURN * self.returned

    def _age(self, now: float) -> None:
        if now > self.updated:
            pending = self.pending * exp((self.updated - now) / self.typical)
            self.lost += self.pending - pending
            self.pending = pending
            self.updated = now


@dataclass(slots=True)
class Pauses:
    """How long returns took. One is *late* if it came after the shortest lifetime."""

    returns: float = 0.0
    late: float = 0.0
    late_seconds: float = 0.0

    def count(self, gap: float, is_late: bool, window: float) -> None:
        self.returns += 1
        if is_late:
            self.late += 1
            self.late_seconds += gap
        if (keep := window / self.returns) < 1:
            self.returns *= keep
            self.late *= keep
            self.late_seconds *= keep


@dataclass(slots=True)
class Elsewhere:
    """Of the requests whose earlier turns went through other workers, how many wrote and how many read those turns."""

    updated: float = 0.0
    written: float = 0.0
    read: float = 0.0
    share: float = 0.0
    """The share of the requests that continue a conversation which are such requests."""

    def count(self, now: float, written: float, read: float, window: float) -> None:
        weight = self._weight(now)
        keep = weight * min(1.0, window / (self.written * weight + 1))
        self.updated = now
        self.written = self.written * keep + max(written, read)
        self.read = self.read * keep + read

    def chance(self, now: float, prior: float) -> float:
        """The chance that another worker reads what we write, going by how often we read what they wrote."""
        weight = self._weight(now)
        return (self.read * weight + prior * ELSEWHERE_STRENGTH) / (self.written * weight + ELSEWHERE_STRENGTH)

    def _weight(self, now: float) -> float:
        return float(0.5 ** (max(now - self.updated, 0) / ELSEWHERE_HALF_LIFE))
