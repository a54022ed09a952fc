"""Who is writing which prefix right now, and who waits for it.

A call looks at its prefixes from the longest down. It claims those that it will write until it meets another call's
claim, and waits for that one. So it only ever waits for a prefix shorter than all of its own, and no cycle can form.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from math import inf
from threading import RLock

from cachewrap._base.drivers import Signal

MOST_FAILURES = 2
"""After this many leaders have failed, no entry is taken to be on its way."""


@dataclass(slots=True, eq=False)
class Claim:
    """One prefix that is being written."""

    key: int
    owner: Claimant | None
    waiters: set[Claimant] = field(default_factory=set)
    changed: Signal = field(default_factory=Signal)
    warmed: bool = False
    """It has had its one warm-up."""
    written: bool = False
    failures: int = 0
    """How many of its owners have failed."""

    def notify(self) -> None:
        signal, self.changed = self.changed, Signal()
        signal.fire()


@dataclass(slots=True, eq=False)
class Claimant:
    """One call or warm-up, as the others see it."""

    claims: list[Claim] = field(default_factory=list)
    """Those that the call made or joined, the longest prefix first."""
    due: float = inf
    """When its entries should be readable. Unknown until it is sent."""
    inherited: Claim | None = None
    """The longest that it took over with other calls still waiting."""
    wanted: bool = False
    """Another call is waiting for it."""
    on_wanted: Callable[[], None] | None = None

    @property
    def own(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.owner is self]

    def want(self) -> None:
        self.wanted = True
        if callback := self.on_wanted:
            callback()


class Claims:
    def __init__(self, lock: RLock) -> None:
        self._lock = lock
        self.by_key: dict[int, Claim] = {}

    def enter(self, keys: Iterable[int], writes: Container[int], now: float) -> Claimant:
        """`keys` are the prefixes that the call expects to write or read, the longest first."""
        with self._lock:
            claimant, follows = Claimant(), False
            for key in keys:
                claim = self.by_key.get(key)
                # An overdue claim is probably written: a call that does not stream has no way to say so.
                if claim and (claim.waiters or (claim.owner and claim.owner.due > now)):
                    claim.waiters.add(claimant)
                    follows = True
                elif key in writes and not follows:
                    claim = self.by_key[key] = Claim(key, claimant)
                else:
                    continue
                claimant.claims.append(claim)
            return claimant

    def advance(self, claimant: Claimant, now: float) -> tuple[Claimant, Signal] | None:
        """The call to wait for and the signal to look again, or None to go ahead."""
        with self._lock:
            for claim in claimant.claims:
                if claimant in claim.waiters:
                    if claim.owner and claim.owner.due > now:
                        return claim.owner, claim.changed
                    claim.waiters.remove(claimant)
                    if claim.waiters or not claim.owner:
                        claim.owner = claimant
                    if claim.waiters and not claimant.inherited:
                        claimant.inherited = claim
            return None

    def depart(self, claimant: Claimant, due: float) -> None:
        """The request is being sent, and its entries should be readable by `due`."""
        with self._lock:
            claimant.due = due
            for claim in claimant.claims:
                claim.waiters.discard(claimant)
                if claim.owner is claimant:
                    claim.notify()

    def hand_over(self, claimant: Claimant, longest: Claim, due: float) -> Claimant | None:
        """Passes a call's claim, and its shorter ones, to a warm-up for which it then waits, unless it is written."""
        with self._lock:
            if longest.owner is not claimant:
                return None
            warm_up = Claimant(claimant.claims[claimant.claims.index(longest) :])
            for claim in warm_up.claims:
                if claim.owner is claimant:
                    claim.owner, claim.warmed = warm_up, True
                    claim.waiters.add(claimant)
            self.depart(warm_up, due)
            return warm_up

    def ready(self, claims: Iterable[Claim]) -> None:
        with self._lock:
            for claim in claims:
                claim.owner, claim.written = None, True
                claim.waiters.clear()
                self._vacate(claim)

    def withdraw(self, claimant: Claimant, failed: bool = False) -> None:
        """The call wrote nothing. The first waiter to look takes its place."""
        with self._lock:
            for claim in claimant.claims:
                claim.waiters.discard(claimant)
                if claim.owner in (claimant, None):
                    claim.owner = None
                    if failed:
                        claim.failures += 1
                    if claim.failures >= MOST_FAILURES:
                        claim.waiters.clear()
                    self._vacate(claim)

    def _vacate(self, claim: Claim) -> None:
        if not claim.waiters and self.by_key.get(claim.key) is claim:
            del self.by_key[claim.key]
        claim.notify()
