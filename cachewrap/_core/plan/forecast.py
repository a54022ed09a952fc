"""Turns what was learned into the expected cost of each way to send a stretch.

The endpoint's odds are the prior of each of its routes, and the table below is the endpoint's.
"""

from typing import NamedTuple

from cachewrap._base.rules import Rules
from cachewrap._core.plan import rates as odds
from cachewrap._core.plan.learning import ROUTE_MEMORY, general
from cachewrap._core.plan.match import FAMILIAR, Trail
from cachewrap._core.plan.memory import Stretch
from cachewrap._core.plan.traffic import Endpoint, Route

# With nothing learned, these make the planner do what fixed policies do: write everything, for the shortest time.
PRIORS = {
    "cold": 0.9,
    "changed": 0.6,
    "shared": 0.9,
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
# How many sightings the next more general estimate is worth.
ENDPOINT_STRENGTH, ROUTE_STRENGTH = 2.0, 4.0
# The lifetime turns on the ratio of two rare events, a pause and a conversation's end, so both have a stronger prior.
PAUSE_STRENGTH, ROUTE_PAUSE_STRENGTH = 10.0, 60.0
STRAY_HALF_LIFE = 1800.0


class Outlook(NamedTuple):
    chance: float
    costs: dict[int, float]
    """The expected cost of a token, now and in all later requests, by lifetime; lifetime 0 is not to write it."""


class Forecast:
    def __init__(
        self, endpoint: Endpoint, route: Route, trail: Trail, lifetimes: tuple[int, ...], kept_alive: bool
    ) -> None:
        self.endpoint, self.route, self.trail, self.lifetimes, self.kept_alive = (
            endpoint,
            route,
            trail,
            lifetimes,
            kept_alive,
        )
        self.rules: Rules = trail.prompt.rules
        self.now = trail.now
        self._later: dict[tuple[str, int], dict[int, float]] = {}

    def count_stray(self, written: bool, read: bool) -> None:
        tries, hits = self._strays()
        keep = min(1.0, ROUTE_MEMORY / (tries + 1))
        self.route.strays = [self.now, tries * keep + (written or read), hits * keep + read]

    def _strays(self) -> tuple[float, float]:
        at, tries, hits = self.route.strays
        keep: float = 0.5 ** (max(self.now - at, 0) / STRAY_HALF_LIFE)  # forgetting is what makes us try again
        return tries * keep, hits * keep

    def outlook(self, stretch: Stretch) -> Outlook:
        """A token's next use follows its own class; each later one, the class of text sent that often."""
        end, times, label = stretch
        section = "head" if end <= self.trail.prompt.head_end else "turns"
        late = self._late_share(section)
        chance = self._chance(label, late)
        return Outlook(chance, self._costs(chance, late, section, self._from_use(section, min(times + 1, FAMILIAR))))

    def _from_use(self, section: str, times: int) -> dict[int, float]:
        """The cost of a token from its use for that many times onwards: when cached, by lifetime; when not, under 0."""
        if found := self._later.get((section, times)):
            return found
        late = self._late_share(section)
        chance = min(self._chance(f"{section}/{times}", late), 0.98)
        if times < FAMILIAR:
            costs = self._costs(chance, late, section, self._from_use(section, times + 1))
            found = {
                lifetime: costs[lifetime] - self.rules.premiums[lifetime] + self._read(lifetime, late, section)[1]
                for lifetime in self.lifetimes
            }
            found[0] = min(costs.values())
        else:  # the same state follows itself, which has a closed form
            reads = {lifetime: self._read(lifetime, late, section) for lifetime in self.lifetimes}
            hits = {lifetime: chance * (1 - lapse) for lifetime, (lapse, _) in reads.items()}
            afresh = min(
                1.0, *(self.rules.premiums[life] * (1 - hit) + hit * reads[life][1] for life, hit in hits.items())
            ) / (1 - chance)
            found = {life: (reads[life][1] + (chance - hit) * afresh) / (1 - hit) for life, hit in hits.items()}
            found[0] = afresh
        self._later[section, times] = found
        return found

    def _costs(self, chance: float, late: float, section: str, later: dict[int, float]) -> dict[int, float]:
        costs = {0: 1 + chance * later[0]}
        for lifetime in self.lifetimes:
            lapse, _ = self._read(lifetime, late, section)
            costs[lifetime] = self.rules.premiums[lifetime] + chance * (
                lapse * later[0] + (1 - lapse) * later[lifetime]
            )
        return costs

    def _read(self, lifetime: int, late: float, section: str) -> tuple[float, float]:
        """For a use that comes: the chance that the entry has lapsed, and the price of reading it if not."""
        rules = self.rules
        if lifetime > rules.default_lifetime:
            return 0.0, rules.read
        if self.kept_alive:
            return 0.0, rules.read * (1 + late * odds.late_gap(self.route.pauses, section) / lifetime)
        return late, rules.read

    def _late_share(self, section: str) -> float:
        overall = odds.late_share(self.endpoint.pauses, section, LATE_PRIOR, PAUSE_STRENGTH)
        return odds.late_share(self.route.pauses, section, overall, ROUTE_PAUSE_STRENGTH)

    def _chance(self, label: str, late: float) -> float:
        kind, _, from_end = general(label).partition("/")
        tries, hits = self._strays()
        elsewhere = (hits + PRIORS["strays"] * ROUTE_STRENGTH) / (tries + ROUTE_STRENGTH)
        if kind == "strays":
            return elsewhere
        prior = PRIORS[kind] * (0.9 if from_end == "0" else 1)
        strengths = (
            (PAUSE_STRENGTH, ROUTE_PAUSE_STRENGTH)
            if label.endswith(f"/{FAMILIAR}")
            else (ENDPOINT_STRENGTH, ROUTE_STRENGTH)
        )
        chance = odds.chance(self.endpoint.returns, general(label), self.now, late, prior, strengths[0])
        chance = odds.chance(self.route.returns, label, self.now, late, chance, strengths[1])
        return chance + (1 - chance) * self.route.unseen * elsewhere
