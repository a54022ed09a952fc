"""`cachewrap confirm`: checks, against a live API, what cachewrap assumes about it.

When a provider refuses a change, the call is resent without it and succeeds. So each check asks that the change is
still among the call's `changes`, as well as that the provider's counters show its effect.
"""

from collections.abc import Callable, Iterator
from functools import partial

from cachewrap._base.data import Json
from cachewrap._base.stats import CacheStats, dollars
from cachewrap._call.steps import step
from cachewrap._cli import Stop, printable
from cachewrap._cli.trial import (
    CLOCK,
    Trial,
    approved,
    choose,
    handbook,
    history,
    messages,
    question,
    reaching,
    with_clock,
)
from cachewrap._prewarm import prewarm
from cachewrap._stats.attach import stats
from cachewrap._store.store import MemoryStore

BURST = 4
SEPARATOR = 4
"""The most tokens that a provider may put between two blocks."""
_THREADS = "message-threads-2026-08-12"


class Refuted(Exception):
    """The message says what was seen instead."""


def run(sdk: str | None, model: str | None, yes: bool) -> int:
    trial = approved(choose(sdk, live=True), model, lambda stand_in: list(_verdicts(stand_in)), yes)
    status = 0
    with step() as total:
        for verdict, text in _verdicts(trial):
            print(f"{verdict}  {printable(text)}", flush=True)
            if verdict == "FAIL":
                status = 1
    if (cost := stats(total).cost) is not None:
        print(f"Spent {dollars(cost)} at list prices.")
    return status


def _checks(trial: Trial) -> list[tuple[str, Callable[[Trial, str], None], bool]]:
    """Lists each claim, its test and whether it applies. A test is given a system prompt that no cache holds."""
    rules = trial.rules
    marks = rules.caching == "markers"
    return [
        ("a repeated prefix is read, and any breakpoints are accepted", _repeat, rules.caches),
        ("a pre-warm is read by a real call", _prewarm, rules.caches),
        ("a held burst writes once", _burst, rules.caches),
        ("a system message after the history is accepted", _late_system, rules.late_system),
        ("a text that was cut is read up to the cut, and counts the same", _cut, marks),
        ("a 1h lifetime is accepted", _hour, marks and "1h" in rules.lifetimes),
        ("a thread continues with block markers", _thread, marks and trial.sdk.api == "messages"),
        ("a change of tools in a message keeps the cache", _tool_change, rules.tool_changes != "none"),
        ("a change of effort in a message keeps the cache", _effort_change, rules.effort_changes != "none"),
    ]


def _verdicts(trial: Trial) -> Iterator[tuple[str, str]]:
    with step(replays_thinking=False) as so_far:
        for claim, test, applies in _checks(trial):
            if not applies:
                yield "skip", f"{claim}: not assumed for this model and API"
                continue
            try:
                with step(store=MemoryStore()):
                    test(trial, handbook(max(2 * trial.rules.minimum, 1500)))  # real tokens may be longer than ours
            except (Refuted, Stop) as reason:
                if stats(so_far).calls == stats(so_far).failed:  # a bad key or model would fail every check alike
                    raise
                yield "FAIL", f"{claim}: {reason}"
            else:
                yield "pass", claim


def _is_hit(call: CacheStats) -> bool:
    return (call.hit_rate or 0) > 0.5


def _expect_change(call: CacheStats, words: str) -> None:
    if not any(words in change for change in call.changes):
        raise Refuted(f"the request that was answered lacked it (changes: {'; '.join(call.changes) or 'none'})")


def _expect_hit(call: CacheStats, by_change: str = "") -> None:
    if by_change:
        _expect_change(call, by_change)
    if not _is_hit(call):
        raise Refuted(call)


def _repeat(trial: Trial, system: str) -> None:
    first = trial.ask(system, question(1))
    if trial.rules.caching == "markers":
        _expect_change(first, "marked")
    _expect_hit(trial.ask(system, question(2)))


def _prewarm(trial: Trial, system: str) -> None:
    with reaching(trial.sdk):
        warmed = prewarm(trial.client, **trial.request(system))
    if trial.rules.zero_output and warmed.output_tokens:
        raise Refuted("the request that was answered had to generate")
    _expect_hit(trial.ask(system, question(1)))


def _burst(trial: Trial, system: str) -> None:
    calls = trial.ask_at_once(system, [question(number) for number in range(BURST)])
    if (hits := sum(map(_is_hit, calls))) < BURST - 1:
        raise Refuted(f"only {hits} of {BURST} calls read the cache")


def _late_system(trial: Trial, system: str) -> None:
    with step(volatile=CLOCK):
        _, second = (trial.ask(with_clock(system), *history(turn)) for turn in range(2))
    _expect_hit(second, by_change="after the history")


def _cut(trial: Trial, system: str) -> None:
    # The first call shows the prompt, the second where it varies, and the third reads up to there.
    *_, third = (trial.ask(f"{system}\n\nYou are talking to {who}.", question(1)) for who in ("Ada", "Ben", "Cleo"))
    _expect_hit(third, by_change="cut ")
    with step(reorder=False):
        whole = trial.ask(f"{system}\n\nYou are talking to Cleo.", question(1))
    if abs(added := (third.input_tokens or 0) - (whole.input_tokens or 0)) > SEPARATOR:
        raise Refuted(f"the cut changed the count of tokens by {added:+}")


def _hour(trial: Trial, system: str) -> None:
    with step(ttl="1h"):
        call = trial.ask(system, question(1))
    _expect_change(call, "for 1h")
    if not call.writes_by_ttl.get("1h"):
        raise Refuted(f"the writes by lifetime were {call.writes_by_ttl}")


def _thread(trial: Trial, system: str) -> None:
    create = partial(trial.client.beta.messages.create, betas=[_THREADS])
    request = trial.request(system, question(1))
    with reaching(trial.sdk):
        first = create(**request, thread={"type": "create"})
        del request["system"]
        request["messages"] = messages([question(2)])
        thread = {"type": "continue", "previous_message_id": first.id}
        second = create(**request, thread=thread)
    _expect_hit(stats(second), by_change="marked")


def _tool_change(trial: Trial, text: str) -> None:
    later = {"additions": ["track", "weigh", "refund"], "removals": ["track"]}
    names = later.get(trial.rules.tool_changes, ["track", "refund"])
    _expect_appended(trial, text, _tools(trial, ["track", "weigh"]), _tools(trial, names))


def _effort_change(trial: Trial, text: str) -> None:
    tools = _tools(trial, ["track"])
    field = "reasoning" if trial.sdk.api == "responses" else "output_config"
    _expect_appended(trial, text, tools | {field: {"effort": "medium"}}, tools | {field: {"effort": "low"}})


def _expect_appended(trial: Trial, text: str, before: Json, after: Json) -> None:
    """The text is a user's turn, since a system prompt may outlast a change that loses the messages."""
    with step(append_only=True):
        trial.ask("Be brief.", text, **before)
        _expect_hit(trial.ask("Be brief.", text, "Noted.", question(1), **after), by_change="as messages")


def _tools(trial: Trial, names: list[str]) -> Json:
    schema = {"type": "object", "properties": {}}
    if trial.sdk.api == "converse":
        return {
            "toolConfig": {"tools": [{"toolSpec": {"name": name, "inputSchema": {"json": schema}}} for name in names]}
        }
    shape = {"type": "function", "parameters": schema} if trial.sdk.api == "responses" else {"input_schema": schema}
    return {"tools": [{"name": name} | shape for name in names]}
