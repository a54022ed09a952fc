"""Times wrapped calls against bare ones: `python benchmarks/overhead.py [--only WORD ...] [--profile]`.

The usual prompt has 20 tools, a 20 kB system prompt and messages of 500 characters: a third are text, a third tool
calls and a third their results. A sample is a new conversation, opened by one untimed call and grown by three timed
ones. Each call is made by every contender in random order, on objects of its own. Figures are CPU time: the
median of the means of eight samples. The control is a second bare client, whose distance from 1 is noise.
"""

import argparse
import asyncio
import cProfile
import gc
import pstats
import random
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import count, product
from statistics import fmean, median
from typing import Any

import _peers
import _prompts
from _rig import ANTHROPIC, APIS, Api, Wire, be_strict, check, heading, rehearse, resolved, row

import cachewrap

TIMED_CALLS, WARM_UPS = 3, 2
GROUP = 8
"""Samples are averaged in groups first, or the median would skip the garbage collector's work."""


@dataclass(frozen=True)
class Scenario:
    name: str
    messages: int = 10
    small: bool = False
    image: bool = False
    clock: bool = False
    """The system prompt tells the time: of the call where the API lets that be cached, else of the conversation."""
    reads_stats: bool = False
    events: int = 0
    lines: bool = False
    one_turn: bool = False
    """Each call is a new question rather than the conversation's next turn."""

    def conversation(self, api: Api, number: int) -> Iterator[_prompts.Prompt]:
        began = time.time()
        for call in range(1 + TIMED_CALLS):
            if self.lines:
                yield _prompts.short_lines(number, call)
                continue
            clock = (time.time() if api.late_system else began) if self.clock else None
            case, messages = (number * 4 + call, 1) if self.one_turn else (number, self.messages - 5 + 2 * call)
            yield _prompts.prompt(case, messages, image=self.image, clock=clock, small=self.small)


SIZES = [Scenario(str(messages), messages) for messages in (10, 200, 1000)]
SCENARIOS = [
    *SIZES,
    Scenario("small", small=True),
    Scenario("image", image=True),
    Scenario("clock", clock=True),
    Scenario("stats", reads_stats=True),
    Scenario("lines", lines=True),
    Scenario("one-turn", one_turn=True),
    Scenario("stream", events=1000),
]


async def measure(
    api: Api, is_async: bool, scenario: Scenario, options: argparse.Namespace, profiler: AbstractContextManager
) -> dict[str, float]:
    """Each contender's seconds a call."""
    replies = await rehearse(api, partial(scenario.conversation, api), scenario.events)
    wire = Wire()

    def sdk(client: Any, reads_stats: bool = False) -> _peers.Prepare:
        async def call(request: dict) -> Any:
            result = await api.call(client, request, stream=bool(scenario.events))
            if reads_stats:
                cachewrap.stats(result)
            return result

        return lambda prompt: partial(call, api.request(prompt))

    connect = partial(api.client, wire, is_async)
    async with connect() as bare, connect() as control, connect() as wrapped:
        cachewrap.wrap(wrapped, store=cachewrap.MemoryStore())
        contenders = {"wrapped": sdk(wrapped, scenario.reads_stats)}
        if not options.profile:
            contenders |= {"bare": sdk(bare), "control": sdk(control)}
            if api is ANTHROPIC and scenario in SIZES and options.peers:
                contenders |= _peers.installed(bare, api.model, is_async)

        async def sample(number: int) -> dict[str, float]:
            spent = dict.fromkeys(contenders, 0.0)
            conversations = {name: scenario.conversation(api, number) for name in contenders}
            for position, wire.reply in enumerate(replies):
                is_timed = position > 0 and number >= WARM_UPS
                for name in random.sample(list(contenders), len(contenders)):
                    call = contenders[name](next(conversations[name]))
                    with profiler if is_timed else nullcontext():
                        start = time.process_time()
                        result = await resolved(call())
                        spent[name] += (time.process_time() - start) * is_timed
                    if name == "wrapped" and is_timed:
                        check(api, result, moved=scenario.clock)
                    del result
            return spent

        for number in range(WARM_UPS):
            await sample(number)
        gc.collect()
        gc.freeze()  # Or a full collection would charge one contender for walking every SDK's modules.
        samples, deadline = [], time.monotonic() + options.seconds
        for number in count(WARM_UPS):
            samples.append(await sample(number))
            if len(samples) >= GROUP and time.monotonic() > deadline:
                break
        gc.unfreeze()
    groups = [samples[start : start + GROUP] for start in range(0, len(samples) - GROUP + 1, GROUP)]
    return {
        name: median(fmean(spent[name] for spent in group) for group in groups) / TIMED_CALLS for name in contenders
    }


def report(case: tuple[str, ...], scenario: Scenario, seconds: dict[str, float]) -> None:
    bare = seconds.pop("bare")
    added = (seconds["wrapped"] - bare) * 1e6
    ratios = {name: f"{spent / bare:.2f}" for name, spent in seconds.items()}
    each = f" ({added / scenario.events:.1f} an event)" if scenario.events else ""
    wrapped, control = ratios.pop("wrapped"), ratios.pop("control")
    peers = ", ".join(f"{name} {ratio}" for name, ratio in ratios.items())
    row(*case, f"{bare * 1e6:,.0f}", f"{added:,.0f}{each}", f"**{wrapped}**", control, peers)


def main() -> None:
    axes = ([api.name for api in APIS], ["sync", "async"], [scenario.name for scenario in SCENARIOS])
    words = [word for axis in axes for word in axis]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[], choices=words, metavar="WORD", help=", ".join(words))
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to sample each case (default 1)")
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="leave out LangChain and pydantic-ai")
    parser.add_argument("--profile", action="store_true", help="profile the timed wrapped calls instead")
    options = parser.parse_args()
    chosen = [[word for word in axis if word in options.only] or axis for axis in axes]

    be_strict()
    profiler = cProfile.Profile() if options.profile else nullcontext()
    if not options.profile:
        heading("CPU time a call", "API", "Client", "Case", "Bare, µs", "Added, µs", "Wrapped", "Control", "Peers")
    for case in product(*chosen):
        api, scenario = APIS[axes[0].index(case[0])], SCENARIOS[axes[2].index(case[2])]
        work = measure(api, case[1] == "async", scenario, options, profiler)
        seconds = asyncio.run(work)
        if not options.profile:
            report(case, scenario, seconds)
    if options.profile:
        profile = pstats.Stats(profiler)
        profile.sort_stats("cumulative").print_stats("cachewrap", 50)
        profile.sort_stats("tottime").print_stats(40)


if __name__ == "__main__":
    main()
