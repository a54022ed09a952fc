"""Looks for the options that cost least. A trial is a pass over the log, so only those that could matter are run."""

import re
from collections import Counter

from cachewrap._base.data import Json, without
from cachewrap._cli.replay.simulate import Simulation, Totals
from cachewrap._core.head import pattern_for
from cachewrap._core.pipeline import Planned

WORTH_AN_OPTION = 0.02
"""The share of the cost that an option must save. Less than this is within what the simulation gets wrong."""
SEARCHED = 10_000
"""How many calls, from the start of the log, a trial covers."""
MOST_PATTERNS = 3
MOST_ROUTES = 200
_LABEL = re.compile(r"[^\d:=]{3,40}[:=]")


class Candidates:
    """Watches the calls go by under the default options, for signs that another option could change something."""

    def __init__(self) -> None:
        self.lifetimes: set[str] = set()
        """The longer ones if an entry lapsed, and the shortest if the planner chose another."""
        self.edits_withheld = self.reasoning_returns = self.text_could_move = False
        self._labels: Counter[str] = Counter()
        self._systems: dict[int, str] = {}

    def see(self, planned: Planned) -> None:
        rules, draft = planned.prompt.rules, planned.given.draft
        if not rules.caches:
            return
        if planned.adds_breakpoints and planned.match.cached.lapsed:
            self.lifetimes.update(rules.lifetimes.keys() - {rules.ttl(rules.default_lifetime)})
        if max(planned.plan.breakpoints.values(), default=0) > rules.default_lifetime:
            self.lifetimes.add(rules.ttl(rules.default_lifetime))
        if rules.binds_thinking:
            self.edits_withheld |= planned.arranged.is_bound
            self.reasoning_returns |= draft.holds_reasoning
        self.text_could_move |= bool(planned.given.head.movable) or rules.implicit_marker
        self._compare(planned.traffic.route.key, "\n".join(text for _, _, text in draft.system_texts()))

    def _compare(self, route: int, system: str) -> None:
        """Counts the labels of the system lines whose values differ from the route's last request."""
        before = self._systems.pop(route, system)
        self._systems[route] = system
        if len(self._systems) > MOST_ROUTES:
            del self._systems[next(iter(self._systems))]
        if before != system and system.count("\n") == before.count("\n"):
            for old, new in zip(before.split("\n"), system.split("\n"), strict=True):
                if old != new and (label := _LABEL.match(new)) and old.startswith(label[0]):
                    self._labels[label[0]] += 1

    @property
    def patterns(self) -> list[str]:
        """They quote the prompt."""
        return [pattern_for(label) for label, _ in self._labels.most_common(MOST_PATTERNS)]

    def promises(self, show_text: bool, has_stored_histories: bool) -> Json:
        """The options that let text be cut or moved, as far as the log does not contradict them."""
        options: Json = {"volatile": self.patterns} if show_text and self.patterns else {}
        if has_stored_histories:  # they carry reasoning, and whatever was moved into a turn, forward unseen
            return options
        if self.text_could_move or options:
            options["reorder"] = "anywhere"
        if self.edits_withheld and not self.reasoning_returns:
            options["replays_thinking"] = False
        return options


def pays(cost: float, without_it: float) -> bool:
    return cost < without_it * (1 - WORTH_AN_OPTION)


def cheapest(simulation: Simulation, promises: Json, lifetimes: set[str]) -> Json:
    """Starts from all the promises, since one may be of use only with another, and drops each that does not pay."""
    costs: dict[str, float] = {}

    def cost(options: Json) -> float:
        if (key := repr(options)) not in costs:
            totals = Totals()
            for call, _, usage in simulation.wrapped(options, "Trying options", SEARCHED):
                totals.add(call, usage)
            costs[key] = totals.cost
        return costs[key]

    best = promises
    for name in promises:
        if not pays(cost(best), cost(fewer := without(best, name))):
            best = fewer
    fixed = min((best | {"ttl": ttl} for ttl in sorted(lifetimes)), key=cost, default=None)
    return fixed if fixed and pays(cost(fixed), cost(best)) else best
