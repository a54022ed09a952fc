"""`cachewrap demo`: the same calls, bare and wrapped, with their bills side by side."""

from collections.abc import Iterator

from cachewrap._base.stats import CacheStats, dollars
from cachewrap._call.options import checked
from cachewrap._call.steps import step
from cachewrap._cli import Stop
from cachewrap._cli.trial import Trial, approved, choose, handbook, history, question, simulated, with_clock
from cachewrap._stats.attach import stats
from cachewrap._store.store import MemoryStore

SYSTEM_TOKENS = 7000
"""Above every model's minimum."""
TURNS = 10
WORKERS = 8
_ROW = "{:<12}{:>6}{:>13}{:>8}{:>16}{:>8}{:>10}"


def run(sdk: str | None, live: bool, model: str | None, log: str | None, yes: bool) -> int:
    try:
        checked({"log": log})
    except ValueError as error:
        raise Stop(error) from None
    chosen = choose(sdk, live)
    if live:
        trial = approved(chosen, model, lambda stand_in: list(_demonstrate(stand_in, "A rehearsal")), yes)
        print(*_demonstrate(trial, "Live: the provider's counters", log), sep="\n")
    else:
        with simulated(chosen, model) as trial, step("simulated"):
            print(*_demonstrate(trial, "Simulated: a fake provider's counters", log), sep="\n")
    return 0


def _agent_loop(trial: Trial) -> None:
    system = handbook(SYSTEM_TOKENS)
    for turn in range(TURNS):
        trial.ask(with_clock(system), *history(turn))


def _fan_out(trial: Trial) -> None:
    trial.ask_at_once(handbook(SYSTEM_TOKENS), [question(number) for number in range(WORKERS)])


def _demonstrate(trial: Trial, source: str, log: str | None = None) -> Iterator[str]:
    """Makes the calls, and yields the lines to print."""
    yield f"{source} at list prices, for {trial.model} through the {trial.sdk.name} SDK.\n"
    yield _ROW.format("", "calls", "bare cost", "cached", "wrapped cost", "cached", "change")
    for name, workload in (("agent loop", _agent_loop), ("fan-out", _fan_out)):
        with step(name, mode="off") as bare:  # sends each request as given, and still reads the provider's counters
            workload(trial)
        with step(name, store=MemoryStore(), log=log, replays_thinking=False) as wrapped:
            workload(trial)
        before, after = stats(bare), stats(wrapped)
        change = f"{after.cost / before.cost - 1:+.0%}" if before.cost and after.cost else "unknown"
        yield _ROW.format(name, after.calls, *_bill(before), *_bill(after), change)
    yield f"\nBoth have a system prompt of about {SYSTEM_TOKENS:,} tokens. The agent's starts with the current time;"
    yield "the fan-out's calls start together on a cold cache. Bare calls set no cache breakpoints."
    yield "Wrapped calls have replays_thinking=False, since neither application sends reasoning back."

    system = handbook(SYSTEM_TOKENS)
    with step("edited prompt", store=MemoryStore(), log=log):
        trial.ask(system, *history(0))
        hit = trial.ask(system, *history(1))
        missed = trial.ask(system.replace("tell the sender", "ring the sender", 1), *history(2))
    yield f"\nEvery response has cache_stats:\n  {hit}"
    yield f"\nAfter one word of the system prompt is edited, cache_stats.miss says:\n  {missed.miss}"


def _bill(total: CacheStats) -> tuple[str, str]:
    return "unknown" if total.cost is None else dollars(total.cost), f"{total.hit_rate or 0:.0%}"
