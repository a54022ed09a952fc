"""`cachewrap demo`: the same calls, bare and wrapped, with their bills side by side."""

from collections.abc import Callable
from typing import NamedTuple

from cachewrap._base.stats import CacheStats, dollars
from cachewrap._call.options import checked
from cachewrap._call.steps import step
from cachewrap._cli.console import fail
from cachewrap._cli.trial import Stop, Trial, approved, choose, simulated
from cachewrap._cli.trial.prompts import handbook, history, question, with_clock
from cachewrap._stats.attach import stats
from cachewrap._store.store import MemoryStore

SYSTEM_TOKENS = 7000
"""Above every model's minimum."""
TURNS, WORKERS = 10, 8


class Results(NamedTuple):
    bills: dict[str, tuple[CacheStats, CacheStats]]
    """Each workload's totals, bare and wrapped."""
    hit: CacheStats
    missed: CacheStats


def run(sdk: str | None, live: bool, model: str | None, log: str | None, yes: bool) -> int:
    try:
        _check(log)
        chosen = choose(sdk, live)
        if live:
            trial = approved(chosen, model, _measure, yes)
            results = _measure(trial, log)
        else:
            with simulated(chosen, model) as trial, step("simulated"):
                results = _measure(trial, log)
    except Stop as stop:
        return fail(stop)
    _show(trial, results, live)
    return 0


def _check(log: str | None) -> None:
    try:
        checked({"log": log})
    except ValueError as error:
        raise Stop(error) from None


def _agent_loop(trial: Trial) -> None:
    system = handbook(SYSTEM_TOKENS)
    for turn in range(TURNS):
        trial.ask(with_clock(system), *history(turn))


def _fan_out(trial: Trial) -> None:
    trial.ask_at_once(handbook(SYSTEM_TOKENS), [question(number) for number in range(WORKERS)])


_WORKLOADS: dict[str, Callable[[Trial], None]] = {"agent loop": _agent_loop, "fan-out": _fan_out}


def _measure(trial: Trial, log: str | None = None) -> Results:
    bills = {}
    for name, workload in _WORKLOADS.items():
        with step(name, mode="off") as bare:  # sends each request as given, and still reads the provider's counters
            workload(trial)
        with step(name, store=MemoryStore(), log=log) as wrapped:
            workload(trial)
        bills[name] = stats(bare), stats(wrapped)
    system = handbook(SYSTEM_TOKENS)
    with step("edited prompt", store=MemoryStore(), log=log):
        trial.ask(system, *history(0))
        hit = trial.ask(system, *history(1))
        return Results(bills, hit, trial.ask(system.replace("tell the sender", "ring the sender", 1), *history(2)))


def _show(trial: Trial, results: Results, live: bool) -> None:
    source = "Live: the provider's counters" if live else "Simulated: a fake provider's counters"
    print(f"{source} at list prices, for {trial.model} through the {trial.sdk.name} SDK.\n")
    row = "{:<12}{:>6}{:>13}{:>8}{:>16}{:>8}{:>10}".format
    print(row("", "calls", "bare cost", "cached", "wrapped cost", "cached", "change"))
    for name, (bare, wrapped) in results.bills.items():
        change = f"{wrapped.cost / bare.cost - 1:+.0%}" if bare.cost and wrapped.cost else "unknown"
        print(row(name, wrapped.calls, *_bill(bare), *_bill(wrapped), change))
    print(f"\nBoth have a system prompt of about {SYSTEM_TOKENS:,} tokens. The agent's starts with the current time;")
    print("the fan-out's calls start together on a cold cache. Bare calls set no cache breakpoints.")
    print(f"\nEvery response has cache_stats:\n  {results.hit}")
    print(f"\nAfter one word of the system prompt is edited, cache_stats.miss says:\n  {results.missed.miss}")


def _bill(total: CacheStats) -> tuple[str, str]:
    return "unknown" if total.cost is None else dollars(total.cost), f"{total.hit_rate or 0:.0%}"
