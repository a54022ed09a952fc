"""Who is writing which prefix right now, and who waits for it. The caller holds the store's lock.

A call claims the prefixes that it will write, the longest first, and waits for the longest one that another call
has claimed. It only ever waits for a prefix shorter than all of its own, so there can be no cycle.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import inf

from ._drivers import Signal, fire


@dataclass(slots=True, eq=False)
class Ticket:
    keys: list[int]
    """The prefixes that the call expects to write or read, the longest first."""
    writes: set[int]
    due: float = inf
    """When its entries should be readable. Unknown until it is sent."""
    inherited: list[int] = field(default_factory=list)
    """The prefixes that it took over with other calls still waiting."""
    wanted: bool = False
    on_wanted: Callable[[], None] | None = None


@dataclass(slots=True, eq=False)
class Claim:
    owner: Ticket | None
    waiters: set[Ticket] = field(default_factory=set)
    changed: Signal | None = None
    warmed: bool = False

    def notify(self) -> None:
        signal, self.changed = self.changed, None
        fire(signal)


class Gate:
    def __init__(self) -> None:
        self.claims: dict[int, Claim] = {}

    def advance(self, ticket: Ticket, now: float) -> tuple[Ticket, Signal] | None:
        """The call to wait for and the signal to look again, or None to go ahead."""
        for key in ticket.keys:
            claim = self.claims.get(key)
            if claim is None:
                if key not in ticket.writes:
                    continue
                claim = self.claims[key] = Claim(ticket)
            claim.waiters.discard(ticket)
            owner = claim.owner
            if owner is ticket:
                continue
            ticket.writes.discard(key)
            if owner and owner.due > now:
                claim.waiters.add(ticket)
                claim.changed = claim.changed or Signal()
                return owner, claim.changed
            if owner and not claim.waiters:  # overdue, but a call that does not stream has no way to say it is ready
                del self.claims[key]
                continue
            claim.owner = ticket
            ticket.writes.add(key)
            if claim.waiters and not claim.warmed:
                ticket.inherited.append(key)
        return None

    def depart(self, ticket: Ticket, due: float) -> None:
        ticket.due = due
        for key in ticket.keys:
            if claim := self.claims.get(key):
                claim.waiters.discard(ticket)
                if claim.owner is ticket:
                    claim.notify()

    def hand_over(self, ticket: Ticket) -> Ticket:
        """Passes what a call inherited, and its shorter prefixes, to a warm-up."""
        keys = ticket.keys[ticket.keys.index(ticket.inherited[0]) :]
        warm_up = Ticket(keys, ticket.writes.intersection(keys))
        for key in warm_up.writes:
            if claim := self.claims.get(key):
                claim.owner, claim.warmed = warm_up, True
        ticket.writes -= warm_up.writes
        return warm_up

    def ready(self, keys: Iterable[int]) -> None:
        for key in keys:
            if claim := self.claims.pop(key, None):
                claim.notify()

    def withdraw(self, ticket: Ticket) -> None:
        """The call wrote nothing. The first waiter to look takes its place."""
        for key in ticket.keys:
            if claim := self.claims.get(key):
                claim.waiters.discard(ticket)
                if claim.owner is ticket:
                    claim.owner = None
                    claim.notify()
                if claim.owner is None and not claim.waiters:
                    del self.claims[key]
