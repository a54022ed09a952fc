"""Prices a log in each of the four ways. The figures are what `--json` prints, so their keys are public."""

import re
from collections import Counter
from collections.abc import Callable

from cachewrap._base.data import Json, without
from cachewrap._base.stats import add_amounts
from cachewrap._base.usage import Usage
from cachewrap._cli.replay.calls import Calls, LoggedCall
from cachewrap._cli.replay.formats import LeftOut
from cachewrap._cli.replay.simulate import Simulated, Simulation, corrected, proven
from cachewrap._cli.report.summary import Summary
from cachewrap._core.dry_runs import NO_REPLAY, worth_trying
from cachewrap._core.head import pattern_for
from cachewrap._core.misses import explain, prompt_map
from cachewrap._core.pipeline import Planned
from cachewrap._stats.prices import Figures

LEAST_COVERED = 0.5
"""With a smaller share of the log's tokens, the figures say too little of its bill to give a saving."""
WORTH_AN_OPTION = 0.02
"""The share of the cost that an option must save. Less than this is within what the simulation gets wrong."""
SEARCHED = 10_000
"""How many calls, from the start of the log, a trial covers."""
MOST_PATTERNS = 3
MOST_ROUTES = 200
_LABEL = re.compile(r"[^\d:=]{3,40}[:=]")
_NO_CALLS: Json = {"calls": 0, "input_tokens": 0, "read_tokens": 0, "write_tokens": 0, "cost": None}


def compare(calls: Calls, show_text: bool) -> tuple[Json, Summary]:
    """Gives the figures, and the sums of the best arm."""
    simulation, candidates = Simulation(calls), Candidates()
    uncached, as_sent, billed, matched = (_NO_CALLS.copy() for _ in range(4))
    for call, _, usage, _ in simulation.as_sent():
        real = corrected(usage, usage, proven(call))
        _add(uncached, call, Usage(usage.total))
        _add(as_sent, call, real)
        if proven(call):
            _add(billed, call, real)
            _add(matched, call, usage)
    left_out = Counter(why for why, _ in calls.left_out)

    default, summary = _arm(simulation, {"show_text": show_text}, candidates.see)
    if simulation.is_batch:  # `cachewrap batch` takes no other option that could save more
        options = _cheapest(simulation, {} if candidates.has_sent_reasoning else NO_REPLAY, lifetimes=set())
    else:
        promises = candidates.promises(show_text, has_stored_histories=LeftOut.STORED in left_out)
        options = _cheapest(simulation, promises, candidates.lifetimes)
    best = default
    if options:  # they were chosen on the start of the log, and must pay on all of it
        trial, its_summary = _arm(simulation, options | {"show_text": show_text})
        if _pays(trial["cost"] or 0.0, default["cost"] or 0.0):
            best, summary = trial, its_summary
        else:
            options = {}

    covered = _covered(calls, as_sent, summary.report(0)["total"])
    saving = None
    if as_sent["cost"] and covered >= LEAST_COVERED:
        saving = {"cost": as_sent["cost"] - best["cost"], "share": 1 - best["cost"] / as_sent["cost"]}
    figures = {
        "arms": {
            "uncached": uncached,
            "as_sent": as_sent,
            "default": default | {"options": _hints(calls)},
            "best": best | {"options": _hints(calls) | options},
        },
        "saving": saving,
        "covered": covered,
        "calibration": {"billed": billed, "simulated": matched} if billed["calls"] else None,
        "sources": dict(calls.sources.most_common()),
        "left_out": dict(sorted(left_out.items())),
        "other_files": len(calls.other_files),
        "damaged_files": calls.damaged_files,
        "untimed": {"calls": calls.untimed, "spacing": calls.spacing} if calls.untimed else None,
        "assumed_providers": calls.assumed,
        "volatile_untried": bool(candidates.patterns) and not show_text and not simulation.is_batch,
    }
    return figures, summary


def _arm(
    simulation: Simulation, options: Json, see: Callable[[Planned], None] = lambda _: None
) -> tuple[Json, Summary]:
    sums, summary = _NO_CALLS.copy(), Summary()
    for one in simulation.wrapped(options):
        _add(sums, one.call, one.usage)
        summary.add(_line(one))
        see(one.planned)
    return sums, summary


def _add(sums: Json, call: LoggedCall, usage: Usage) -> None:
    """Adds a call to an arm, if it has a price."""
    if bill := call.pricing.bill(usage):
        tokens = {"input_tokens": usage.total, "read_tokens": usage.read, "write_tokens": usage.written}
        add_amounts(sums, tokens | {"calls": 1, "cost": bill.input})


def _covered(calls: Calls, priced: Json, simulated: Json) -> float:
    """Gives the share of the billed tokens that were priced. A call of unknown size counts as an average one."""
    if not priced["calls"]:
        return 0.0
    average = simulated["input_tokens"] / simulated["calls"]
    lost = sum(tokens or average for why, tokens in calls.left_out if why not in (LeftOut.FAILED, LeftOut.COPY))
    return float(priced["input_tokens"] / (simulated["input_tokens"] + lost))


def _hints(calls: Calls) -> Json:
    """Gives what `wrap` must be told in order to see the endpoints as the replay did."""
    assumed = {"provider": next(iter(calls.assumed))} if list(calls.assumed.values()) == [len(calls)] else {}
    return assumed | {name: value for name in ("provider", "model") if (value := getattr(calls.options, name))}


def _line(simulated: Simulated) -> Json:
    """Gives the call as the call log would have it, less its output."""
    call, planned, usage, departed = simulated
    figures, (miss, broke_at, changed_blocks) = Figures.of(call.pricing, usage), explain(planned, usage, departed)
    planned.traffic.count_loss(0, changed_blocks)
    line: Json = {
        "calls": 1,
        "failed": 0,
        "started": call.time,
        "model": planned.target.model,
        "route": f"{planned.traffic.route.key:016x}",
        "input_tokens": usage.total,
        "uncached_tokens": (usage.total or 0) - (usage.read or 0) - (usage.written or 0),
        "read_tokens": usage.read,
        "write_tokens": usage.written,
        "cost": figures.cost,
        "input_cost": figures.cost,
        "saved": figures.saved,
        "prompt": vars(prompt_map(planned, usage, broke_at)),
    }
    if miss:
        detail = f"{miss.detail}: {miss.text!r}" if miss.text else miss.detail
        line["miss"] = vars(miss) | {"detail": detail, "cost": figures.loss(miss)}
    return line


# The search for options. A trial is a pass over the log, so only those that could matter are run.


class Candidates:
    """Watches the calls go by under the default options, for signs that another option could change something."""

    def __init__(self) -> None:
        self.lifetimes: set[str] = set()
        """The longer ones if an entry lapsed, and the shortest if the planner chose another."""
        self.has_sent_reasoning = False
        self._options: Json = {}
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
        self.has_sent_reasoning |= rules.binds_thinking and draft.holds_reasoning
        for options in worth_trying(planned, self.has_sent_reasoning):
            self._options |= options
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
        """Gives the options that could change a plan, as far as the log does not contradict them."""
        options = self._options
        if show_text and self.patterns:
            options = {"volatile": self.patterns, "reorder": "anywhere"} | options
        if has_stored_histories:  # they carry reasoning, and whatever was moved into a turn, forward unseen
            return without(options, "reorder", *NO_REPLAY)
        return without(options, *NO_REPLAY) if self.has_sent_reasoning else options


def _pays(cost: float, without_it: float) -> bool:
    return cost < without_it * (1 - WORTH_AN_OPTION)


def _cheapest(simulation: Simulation, promises: Json, lifetimes: set[str]) -> Json:
    """Starts from all the promises, since one may be of use only with another, and drops each that does not pay."""
    costs: dict[str, float] = {}

    def cost(options: Json) -> float:
        if (key := repr(options)) not in costs:
            trial = simulation.wrapped(options, "Trying options", SEARCHED)
            costs[key] = sum(bill.input for one in trial if (bill := one.call.pricing.bill(one.usage)))
        return costs[key]

    best = promises
    for name in promises:
        if not _pays(cost(best), cost(fewer := without(best, name))):
            best = fewer
    fixed = min((best | {"ttl": ttl} for ttl in sorted(lifetimes)), key=cost, default=None)
    return fixed if fixed and _pays(cost(fixed), cost(best)) else best
