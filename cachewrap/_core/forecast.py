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
from cachewrap._core.memory import Segment
from cachewrap._core.rates import ANY_NEW, Label, Relation, TextClass
from cachewrap._core.segments import FAMILIAR
from cachewrap._core.traffic import Traffic

LIKELY = 0.85
"""The chance that text comes back, before any traffic is seen. It makes a new process write everything, for the
shortest lifetime, as fixed policies do."""
UNSURE = 0.55
"""The chance for text that may never be continued. It is still written, but a few losses are enough to stop that."""
UNLIKELY = 0.15
"""The chance for text like that which this conversation's last request wrote in vain. It is under the 0.21 at which a
write breaks even."""
MOST_CHANCE = 0.98
"""Nothing comes back for ever, and the cost of text that did would have no bound."""
LATE = 0.02
"""The share of returns that come after the shortest lifetime, before any is seen. It is low, since the longer lifetime
costs 60% more."""
LATE_SECONDS = 900.0
"""How long such a return takes, before any is seen."""
STRENGTHS = (2.0, 4.0)
"""How many outcomes a prior is worth, at an endpoint and on a route. The endpoint's prior is one of the chances above,
and the route's is the endpoint's rate."""
RARE_STRENGTHS = (10.0, 60.0)
"""The same for pauses and for the end of a conversation. The lifetime turns on the ratio of these two rare events, so
one of either must not swing it."""

ALLOWANCE = 4
"""How many texts of one class are written before any has come back. Of 30 calls in vain, that wastes 3%."""
ALLOWANCE_FOR_USERS, ALLOWANCE_IF_GOING_ON = 12, 24
"""The same for users who arrive with heads of their own, and where the request shows that it is likely to go on."""

UNWRITTEN = 0
"""The lifetime that stands for not writing."""
_PRIORS: dict[str, float] = {
    Relation.OPENING: UNSURE,
    Relation.RESTARTED: UNSURE,
    TextClass.CHANGED_HEAD: UNSURE,
    TextClass.BODY: UNSURE,
    TextClass.STALE: UNSURE,
    TextClass.DROPPED: UNLIKELY,
    Relation.STUCK: UNLIKELY,
    Relation.ELSEWHERE: UNLIKELY,
}

type Costs = dict[int, float]
"""The cost of a token by its lifetime."""
type Terms = list[tuple[int, float, float, float]]
"""Each lifetime, and its w, r and l."""


class ExpectedCost(NamedTuple):
    chance: float
    by_lifetime: Costs


class Forecast(NamedTuple):
    traffic: Traffic
    rules: Rules
    lifetimes: tuple[int, ...]
    kept_alive: bool
    allowance: int
    now: float

    def expected_cost(self, segment: Segment, in_head: bool) -> ExpectedCost:
        terms = self._terms(in_head)
        seen = TextClass.SEEN_HEAD if in_head else TextClass.SEEN_TURNS
        later = familiar_costs(self._chance(Label(seen, FAMILIAR)), terms)
        for times in range(FAMILIAR - 1, segment.times, -1):
            costs = costs_now(self._chance(Label(seen, times)), terms, later)
            later = {lifetime: costs[lifetime] - write + read for lifetime, write, read, _ in terms}
            later[UNWRITTEN] = min(costs.values())
        chance = self._chance(segment.label) if self._may_stake(segment.label) else 0.0
        return ExpectedCost(chance, costs_now(chance, terms, later))

    def _may_stake(self, label: Label) -> bool:
        """Rates count a text as lost only as time passes, so a fast run needs a bound in count as well."""
        allowance = ALLOWANCE if label.kind == TextClass.STALE else self.allowance
        of_endpoint, of_route = self.traffic.rates(label)
        if not (of_endpoint and of_route) or label.kind == Relation.ELSEWHERE:  # whose returns are seen elsewhere
            return True
        # Where each document is a new route, only the endpoint's count grows.
        return of_route.is_proven(allowance) and (of_route.returned > 0 or of_endpoint.is_proven(allowance))

    def _terms(self, in_head: bool) -> Terms:
        rules, late = self.rules, LATE
        for level, strength in zip(self.traffic.levels, RARE_STRENGTHS, strict=True):
            pauses = level.head_pauses if in_head else level.turn_pauses
            late = (pauses.late + late * strength) / (pauses.returns + strength)
        terms = []
        for lifetime in self.lifetimes:
            read = rules.read
            lapse = late if lifetime <= rules.default_lifetime else 0.0
            if self.kept_alive:  # a pause then loses nothing, but costs a ping for each lifetime that it lasts
                pings = (pauses.late_seconds + LATE_SECONDS) / (pauses.late + 1) / lifetime
                read, lapse = read * (1 + lapse * pings), 0.0
            terms.append((lifetime, rules.premiums[lifetime], read, lapse))
        return terms

    def _chance(self, label: Label) -> float:
        """The chance that such text is used again, here or by a worker that we do not hear from."""
        route, now = self.traffic.route, self.now
        chance = _PRIORS.get(label.kind, LIKELY)
        if chance < LIKELY and (any_new := route.rates.get(ANY_NEW)):
            chance = min(chance, any_new.chance(now, chance, STRENGTHS[0]))
        is_familiar = label.rank == FAMILIAR and label.kind in (TextClass.SEEN_HEAD, TextClass.SEEN_TURNS)
        strengths = RARE_STRENGTHS if is_familiar else STRENGTHS
        for rate, strength in zip(self.traffic.rates(label), strengths, strict=True):
            if rate:
                chance = rate.chance(now, chance, strength)
        if label.kind == Relation.ELSEWHERE:
            chance = max(chance, route.elsewhere.chance(now, prior=LIKELY))
        elif route.elsewhere.read:
            chance += (1 - chance) * route.elsewhere.share * route.elsewhere.chance(now, prior=0)
        return min(chance, MOST_CHANCE)


def costs_now(chance: float, terms: Terms, later: Costs) -> Costs:
    """The first two equations. `later` holds `cached` for each lifetime, and `cold` under UNWRITTEN."""
    cold = later[UNWRITTEN]
    costs = {UNWRITTEN: 1 + chance * cold}
    for lifetime, write, _, lapse in terms:
        costs[lifetime] = write + chance * (lapse * cold + (1 - lapse) * later[lifetime])
    return costs


def familiar_costs(chance: float, terms: Terms) -> Costs:
    """The last two equations, in the form that `costs_now` takes as `later`."""
    cheapest = min([write - chance * (1 - lapse) * (write - read) for _, write, read, lapse in terms])
    cold = min(1.0, cheapest) / (1 - chance)
    later = {UNWRITTEN: cold}
    for lifetime, _, read, lapse in terms:
        later[lifetime] = (read + chance * lapse * cold) / (1 - chance * (1 - lapse))
    return later
