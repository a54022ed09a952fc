"""Prices a log in each of the four ways. The figures are what `--json` prints, so their keys are public."""

from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple

from cachewrap._base.data import Json
from cachewrap._base.usage import Usage
from cachewrap._cli.replay.calls import Calls
from cachewrap._cli.replay.formats import LeftOut
from cachewrap._cli.replay.search import Candidates, cheapest, pays
from cachewrap._cli.replay.simulate import Simulated, Simulation, Totals
from cachewrap._cli.report.summary import Summary
from cachewrap._core.misses import explain, prompt_map
from cachewrap._core.pipeline import Planned
from cachewrap._stats.figures import Figures


class Result(NamedTuple):
    figures: Json
    summary: Summary
    """Of the best arm."""


def compare(calls: Calls, show_text: bool) -> Result:
    simulation, candidates = Simulation(calls), Candidates()
    uncached, as_sent, billed, matched = Totals(), Totals(), Totals(), Totals()
    for call, _, usage in simulation.as_sent():
        uncached.add(call, Usage(usage.total))
        as_sent.add(call, usage)
        if call.counters:
            billed.add(call, call.counters)
            matched.add(call, usage)

    default, summary = _arm(simulation, {"show_text": show_text}, candidates.see)
    promises = candidates.promises(show_text, calls.left_out[LeftOut.STORED] > 0)
    best, options = default, cheapest(simulation, promises, candidates.lifetimes)
    if options:  # they were chosen on the start of the log, and must pay on all of it
        trial, its_summary = _arm(simulation, options | {"show_text": show_text})
        if pays(trial.cost, default.cost):
            best, summary = trial, its_summary
        else:
            options = {}

    saved = as_sent.cost - best.cost
    figures = {
        "arms": {
            "uncached": _figures(uncached),
            "as_sent": _figures(as_sent),
            "default": _figures(default) | {"options": _hints(calls)},
            "best": _figures(best) | {"options": _hints(calls) | options},
        },
        "saving": {"cost": saved, "share": saved / as_sent.cost} if as_sent.cost else None,
        "calibration": {"billed": _figures(billed), "simulated": _figures(matched)} if billed.calls else None,
        "left_out": {kind.value: count for kind, count in sorted((+calls.left_out).items())},
        "other_files": calls.other_files,
        "untimed": {"calls": calls.untimed, "spacing": calls.spacing} if calls.untimed else None,
        "assumed_providers": dict(+calls.assumed),
        "volatile_untried": bool(candidates.patterns) and not show_text,
    }
    return Result(figures, summary)


def _arm(
    simulation: Simulation, options: Json, see: Callable[[Planned], None] = lambda _: None
) -> tuple[Totals, Summary]:
    totals, summary = Totals(), Summary()
    for one in simulation.wrapped(options):
        totals.add(one.call, one.usage)
        summary.add(_line(one))
        see(one.planned)
    return totals, summary


def _figures(totals: Totals) -> Json:
    return asdict(totals) | ({} if totals.calls else {"cost": None})


def _hints(calls: Calls) -> Json:
    """What `wrap` must be told in order to see the endpoints as the replay did."""
    assumed = {"provider": next(iter(calls.assumed))} if len(calls.assumed) == len(+calls.assumed) == 1 else {}
    return assumed | {name: value for name, value in calls.hints._asdict().items() if value}


def _line(simulated: Simulated) -> Json:
    """The call as the call log would have it, less its output."""
    call, planned, usage = simulated
    figures, (miss, broke_at, changed_blocks) = Figures.of(call.pricing, usage), explain(planned, usage, call.time)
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
        "saved": figures.saved,
        "prompt": vars(prompt_map(planned, usage, broke_at)),
    }
    if miss:
        detail = f"{miss.detail}: {miss.text!r}" if miss.text else miss.detail
        line["miss"] = vars(miss) | {"detail": detail, "cost": figures.loss(miss)}
    return line
