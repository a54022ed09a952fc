"""Learns from each request, and turns what was learned into the expected cost of each way to send a stretch."""

from typing import NamedTuple

from . import odds
from .habits import Endpoint, Route
from .memory import Stretch, Visit
from .rules import Rules
from .trail import FAMILIAR, Trail

# With nothing learned, these make the planner do what fixed policies do: write everything, for the shortest time.
PRIORS = {
    "cold": 0.9,
    "changed": 0.6,
    "head": 0.92,
    "turns": 0.9,
    "opens": 0.6,
    "grows": 0.85,
    "strays": 0.85,
    "restarts": 0.6,
    "advances": 0.8,
    "trails": 0.15,
    "sticks": 0.15,
}
LATE_PRIOR = 0.02
# How many sightings the next more general estimate is worth, and how many outcomes each level remembers.
ENDPOINT_STRENGTH, ROUTE_STRENGTH = 2.0, 4.0
ENDPOINT_MEMORY, ROUTE_MEMORY = 200.0, 50.0
PAUSE_STRENGTH, ROUTE_PAUSE_STRENGTH = 4.0, 20.0
STRAY_HALF_LIFE = 1800.0


class Outlook(NamedTuple):
    chance: float
    costs: dict[int, float]
    """The expected cost of a token, now and in all later requests, by lifetime; lifetime 0 is not to write it."""


class Forecast:
    def __init__(self, endpoint: Endpoint, route: Route, rules: Rules, now: float) -> None:
        self.endpoint, self.route, self.rules, self.now = endpoint, route, rules, now
        self._levels = ((endpoint, ENDPOINT_MEMORY), (route, ROUTE_MEMORY))

    def learn(self, trail: Trail) -> None:
        """Credits earlier requests with what this one sends again."""
        for visit, start, stop in trail.visitors:
            # A stray's history was kept warm elsewhere, so its gap says nothing about pauses.
            self.credit(visit, start, stop, timed=trail.situation != "strays")
        if trail.situation != "opens":
            self.route.unseen += ((trail.situation == "strays") - self.route.unseen) / 10

    def credit(self, visit: Visit, start: int, stop: int, timed: bool = True) -> None:
        gap, sizes, rules = max(self.now - visit.time, 0.0), visit.sizes, self.rules
        if gap > max(rules.choices("auto")[-1], *(lifetime for _, lifetime, _ in visit.entries), 0):
            return
        levels = self._levels if visit.route == self.route.key else self._levels[:1]
        begin = 0
        for end, _, label in visit.stretches:
            if (overlap := sizes[min(end, stop)] - sizes[max(begin, start)]) > 0:
                for habits, _ in levels:
                    odds.returned(habits.returns, label, self.now, gap, overlap / (sizes[end] - sizes[begin]))
            begin = end
        sections = ["head"] * (start < visit.head_end) + ["turns"] * (stop > visit.head_end)
        for section in sections if timed else ():
            for habits, memory in levels:
                odds.paused(habits.pauses, section, gap, gap > rules.default_lifetime, memory * 2)

    def expect(self, stretches: list[Stretch]) -> None:
        """Counts this request's own stretches as sent."""
        for habits, memory in self._levels:
            habits.calls += 1
            for _, _, label in stretches:
                odds.sent(habits.returns, label, self.now, memory)

    def count_stray(self, written: bool, read: bool) -> None:
        at, tries, hits = self.route.strays
        keep = min(0.5 ** (max(self.now - at, 0) / STRAY_HALF_LIFE), ROUTE_MEMORY / (tries + 1))
        self.route.strays = [self.now, tries * keep + (written or read), hits * keep + read]

    def outlook(self, label: str, in_head: bool, lifetimes: list[int], kept_alive: bool) -> Outlook:
        """Prices a token as a chain: its next use follows its own class, every later one the familiar class."""
        rules, section = self.rules, "head" if in_head else "turns"
        late = odds.late_share(self.endpoint.pauses, section, LATE_PRIOR, PAUSE_STRENGTH)
        late = odds.late_share(self.route.pauses, section, late, ROUTE_PAUSE_STRENGTH)
        first, later = (
            self._chance(label, late, in_head),
            min(self._chance(f"{section}/{FAMILIAR}", late, in_head), 0.98),
        )
        pings = odds.late_gap(self.route.pauses, section) / rules.default_lifetime if kept_alive else 0.0

        def uses(lifetime: int) -> tuple[float, float]:
            """For a use that comes: the chance that the entry has lapsed, and the price of reading it."""
            if lifetime > rules.default_lifetime:
                return 0.0, rules.read
            return (0.0, rules.read * (1 + late * pings)) if kept_alive else (late, rules.read)

        afresh = 1 / (1 - later)  # the best cost of familiar text that is not in the cache
        for lifetime in lifetimes:
            lapse, read = uses(lifetime)
            hit = later * (1 - lapse)
            afresh = min(afresh, (rules.premiums[lifetime] * (1 - hit) + hit * read) / (1 - later))
        costs = {0: 1 + first * afresh}
        for lifetime in lifetimes:
            lapse, read = uses(lifetime)
            per_use = ((1 - lapse) * read + lapse * afresh) / (1 - later * (1 - lapse))
            costs[lifetime] = rules.premiums[lifetime] + first * per_use
        return Outlook(first, costs)

    def _chance(self, label: str, late: float, in_head: bool) -> float:
        route, now = self.route, self.now
        kind, _, from_end = label.partition("/")
        at, tries, hits = route.strays
        keep: float = 0.5 ** (max(now - at, 0) / STRAY_HALF_LIFE)
        elsewhere = (hits * keep + PRIORS["strays"] * 4) / (tries * keep + 4)
        if kind == "strays":
            return elsewhere
        prior = PRIORS[kind] * (0.9 if from_end == "0" else 1)
        chance = odds.chance(self.endpoint.returns, label, now, late, prior, ENDPOINT_STRENGTH)
        chance = odds.chance(route.returns, label, now, late, chance, ROUTE_STRENGTH)
        return chance if in_head else chance + (1 - chance) * route.unseen * elsewhere
