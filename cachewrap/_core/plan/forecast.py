"""Turns reuse rates into the expected cost of each way to send a segment.

Costs are for one token, now and in all later requests, with a plain token as 1. Say that it is used again with chance
p. From that use on it will cost `cached` if its entry is alive, and `cold` if not. An entry costs w to write and r to
read, and has lapsed by the next use with chance l. Then:

    not written    1 + p * cold
    written        w + p * (l * cold + (1 - l) * cached)

One use later the same holds, with the chance p' of text that has been sent once more: `cold` is the cheaper of those
two lines, and `cached` is the second with r in place of w. From the FAMILIAR-th use p' no longer changes, so both
appear on each side of their equations. With h = p' * (1 - l), these solve to:

    cold   = min(1, w * (1 - h) + h * r) / (1 - p')
    cached = (r + (p' - h) * cold) / (1 - h)

Each lifetime has its own w, r and l, and `cold` takes the cheapest.
"""

from typing import NamedTuple

from cachewrap._base.rules import Rules
from cachewrap._core.plan.constants import (
    ENDPOINT_PAUSE_STRENGTH,
    ENDPOINT_STRENGTH,
    FAMILIAR,
    LATE,
    LIKELY,
    MOST_CHANCE,
    ROUTE_PAUSE_STRENGTH,
    ROUTE_STRENGTH,
    SLOW,
    UNLIKELY,
    UNSURE,
)
from cachewrap._core.plan.learning import levels
from cachewrap._core.plan.memory import Segment
from cachewrap._core.plan.rates import ANY_NEW, Kind, Label, Pauses
from cachewrap._core.plan.traffic import Traffic

UNWRITTEN = 0
"""The lifetime that stands for not writing."""
_PRIORS = {
    **dict.fromkeys((Kind.OPENING, Kind.CHANGED_HEAD, Kind.RESTARTED, Kind.BODY), UNSURE),
    **dict.fromkeys((Kind.DROPPED, Kind.STUCK, Kind.ELSEWHERE), UNLIKELY),
}


class ExpectedCost(NamedTuple):
    chance: float
    by_lifetime: dict[int, float]


class _Terms(NamedTuple):
    write: float
    read: float
    lapse: float


class Forecast(NamedTuple):
    traffic: Traffic
    rules: Rules
    lifetimes: tuple[int, ...]
    kept_alive: bool
    now: float

    def expected_cost(self, segment: Segment, in_head: bool) -> ExpectedCost:
        endpoint, route = self.traffic
        late = LATE
        for stats, strength in ((endpoint, ENDPOINT_PAUSE_STRENGTH), (route, ROUTE_PAUSE_STRENGTH)):
            pauses = stats.head_pauses if in_head else stats.turn_pauses
            late = (pauses.late + late * strength) / (pauses.returns + strength)
        terms = {lifetime: self._terms(lifetime, late, pauses) for lifetime in self.lifetimes}
        elsewhere, seen = route.elsewhere.chance(self.now), Kind.SEEN_HEAD if in_head else Kind.SEEN_TURNS

        later = _familiar(min(self._chance(Label(seen, FAMILIAR), late, elsewhere), MOST_CHANCE), terms)
        for times in range(FAMILIAR - 1, segment.times, -1):
            costs = _one_use(min(self._chance(Label(seen, times), late, elsewhere), MOST_CHANCE), terms, later)
            later = {lifetime: costs[lifetime] - write + read for lifetime, (write, read, _) in terms.items()}
            later[UNWRITTEN] = min(costs.values())
        chance = self._chance(segment.label, late, elsewhere)
        return ExpectedCost(chance, _one_use(chance, terms, later))

    def _terms(self, lifetime: int, late: float, pauses: Pauses) -> _Terms:
        write, read = self.rules.premiums[lifetime], self.rules.read
        if lifetime > self.rules.default_lifetime:
            return _Terms(write, read, 0.0)
        if self.kept_alive:  # a pause then costs a ping for each lifetime that it lasts
            pings = (pauses.late_seconds + SLOW) / (pauses.late + 1) / lifetime
            return _Terms(write, read * (1 + late * pings), 0.0)
        return _Terms(write, read, late)

    def _chance(self, label: Label, late: float, elsewhere: float) -> float:
        """That such text is used again, here or by a worker that we do not hear from."""
        chance = _PRIORS.get(label.kind, LIKELY)
        is_seen = label.kind in (Kind.SEEN_HEAD, Kind.SEEN_TURNS)
        if label.kind in _PRIORS and (any_new := self.traffic.route.rates.get(ANY_NEW)):
            chance = min(chance, any_new.chance(self.now, late, chance, ENDPOINT_STRENGTH))
        is_familiar = is_seen and label.rank == FAMILIAR
        strengths = (
            (ENDPOINT_PAUSE_STRENGTH, ROUTE_PAUSE_STRENGTH) if is_familiar else (ENDPOINT_STRENGTH, ROUTE_STRENGTH)
        )
        for stats, own, strength in zip(self.traffic, levels(label), strengths, strict=True):
            if rate := stats.rates.get(own):
                chance = rate.chance(self.now, late, chance, strength)
        if label.kind == Kind.ELSEWHERE:
            return max(chance, elsewhere)
        return chance + (1 - chance) * self.traffic.route.elsewhere.share * elsewhere


def _one_use(chance: float, terms: dict[int, _Terms], later: dict[int, float]) -> dict[int, float]:
    """`later` holds `cached` for each lifetime, and `cold` under UNWRITTEN."""
    cold = later[UNWRITTEN]
    costs = {UNWRITTEN: 1 + chance * cold}
    for lifetime, (write, _, lapse) in terms.items():
        costs[lifetime] = write + chance * (lapse * cold + (1 - lapse) * later[lifetime])
    return costs


def _familiar(chance: float, terms: dict[int, _Terms]) -> dict[int, float]:
    cold = 1.0
    for write, read, lapse in terms.values():
        cold = min(cold, write - chance * (1 - lapse) * (write - read))
    later = {UNWRITTEN: (cold := cold / (1 - chance))}
    for lifetime, (_, read, lapse) in terms.items():
        later[lifetime] = (read + chance * lapse * cold) / (1 - chance * (1 - lapse))
    return later
