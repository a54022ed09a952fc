"""Measures start-up, memory and scaling: `python benchmarks/footprint.py [--only PART ...] [--calls N]`.

Times are CPU times. Memory is the growth in resident size, with our modules and the price list. It needs Linux.
"""

import argparse
import asyncio
import compileall
import gc
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import _prompts
from _rig import ANTHROPIC, APIS, Api, Reply, Wire, be_strict, check, heading, rehearse, row

CALLS_A_CONVERSATION, LIVE_CONVERSATIONS, CHECKED_EVERY = 10, 1000, 100
_TIME_IMPORT = "import time; start = time.process_time(); import cachewrap; print(time.process_time() - start)"


def conversation(first_size: int, calls: int, number: int) -> Iterator[_prompts.Prompt]:
    return (_prompts.prompt(number, first_size + 2 * call) for call in range(calls))


def in_fresh_process(work: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_run, work, *args).result()


def _run(work: Callable[..., Any], *args: Any) -> Any:
    return asyncio.run(work(*args))


def startup(options: argparse.Namespace) -> None:
    compileall.compile_dir(Path(find_spec("cachewrap").origin).parent, quiet=1)
    imports = [float(subprocess.check_output([sys.executable, "-c", _TIME_IMPORT])) for _ in range(options.repeats)]
    heading("Import, in a fresh process", "`import cachewrap`, ms")
    row(f"{median(imports) * 1e3:.1f}")

    columns = ("First `wrap`", "Second `wrap`", "Added to the first call", "First `stats`")
    heading("First use, in a process that has used the SDK", "API", *(f"{name}, ms" for name in columns))
    for api in APIS:
        (reply,) = asyncio.run(rehearse(api, partial(conversation, 9, 1)))
        runs = [in_fresh_process(first_use, api, reply) for _ in range(options.repeats)]
        row(api.name, *(f"{median(seconds) * 1e3:.2f}" for seconds in zip(*runs, strict=True)))


async def first_use(api: Api, reply: Reply) -> list[float]:
    """cachewrap's modules load on first use, so the first `wrap` is timed together with the import."""
    wire, request = Wire(), api.request(_prompts.prompt(0, 9))
    wire.reply = reply
    connect = partial(api.client, wire, is_async=False)
    async with connect() as earlier, connect() as bare, connect() as first, connect() as second:
        await api.call(earlier, request)
        gc.collect()
        gc.freeze()  # Or a full collection would charge one step for walking the SDK's modules.
        assert "cachewrap" not in sys.modules
        lap = _laps()
        await api.call(bare, request)
        bare_call = lap()

        import cachewrap

        cachewrap.wrap(first)
        first_wrap = lap()
        cachewrap.wrap(second)
        second_wrap = lap()
        be_strict()
        lap()
        result = await api.call(first, request)
        first_call = lap()
        cachewrap.stats(result)
        first_stats = lap()
    check(api, result)
    return [first_wrap, second_wrap, first_call - bare_call, first_stats]


def _laps() -> Callable[[], float]:
    """A function that gives the CPU seconds since it was last called."""
    times = [time.process_time()]

    def lap() -> float:
        times.append(time.process_time())
        return times[-1] - times[-2]

    return lap


def memory(options: argparse.Namespace) -> None:
    replies = asyncio.run(rehearse(ANTHROPIC, partial(conversation, 1, CALLS_A_CONVERSATION)))
    heading("Memory, with the default store", "Calls", "Conversations", "Added since before the import, MB")
    in_fresh_process(grow, replies, options.calls)


async def grow(replies: list[Reply], calls: int) -> None:
    """Runs conversations in interleaved waves, and goes on for a further 30% to show whether memory is then flat."""
    api, wire = ANTHROPIC, Wire()
    wave = min(LIVE_CONVERSATIONS, max(calls // CALLS_A_CONVERSATION // 10, 1))
    async with api.client(wire, is_async=False) as client:
        for wire.reply, prompt in zip(replies, conversation(1, len(replies), 0), strict=True):
            await api.call(client, api.request(prompt))
        before = _resident()

        import cachewrap

        be_strict()
        cachewrap.wrap(client)
        for start in range(0, calls * 13 // 10 // CALLS_A_CONVERSATION, wave):
            live = [conversation(1, len(replies), number) for number in range(start, start + wave)]
            for position, wire.reply in enumerate(replies):
                for index, prompts in enumerate(live):
                    result = await api.call(client, api.request(next(prompts)))
                    if position and index % CHECKED_EVERY == 0:
                        check(api, result)
            done = start + wave
            row(f"{done * CALLS_A_CONVERSATION:,}", f"{done:,}", f"{(_resident() - before) / 1e6:.1f}")


def _resident() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def scaling(options: argparse.Namespace) -> None:
    be_strict()
    heading("Scaling, on the async Anthropic client", "With this many", "Bare, µs a call", "Added, µs", "Wrapped")
    for name, sizes, fixed in (
        ("messages", (100, 1000, 10_000), {"conversations": 8}),
        ("conversations", (20, 200, 2000), {}),
        ("in_flight", (20, 200, 2000), {"conversations": 4000}),
    ):
        for size in sizes:
            bare, added = asyncio.run(timed(**fixed, **{name: size}))
            what = f"{size:,} {name.replace('_', ' ')}"
            row(what, f"{bare * 1e6:,.0f}", f"{added * 1e6:,.0f}", f"**{1 + added / bare:.2f}**")


async def timed(conversations: int, messages: int = 10, in_flight: int = 1) -> tuple[float, float]:
    """The median seconds of a bare call and those added to it, with that many conversations alive."""
    import cachewrap

    api, wire, prompts = ANTHROPIC, Wire(), partial(conversation, messages - 3, 3)
    replies, samples = await rehearse(api, prompts), []
    wire.latency = 0.001 if in_flight > 1 else 0
    async with api.client(wire, is_async=True) as bare, api.client(wire, is_async=True) as wrapped:
        cachewrap.wrap(wrapped, store=cachewrap.MemoryStore(max_bytes=50_000_000))
        live = {client: [prompts(number) for number in range(conversations)] for client in (bare, wrapped)}
        gc.collect()
        gc.freeze()
        for position, wire.reply in enumerate(replies):
            for start in range(0, conversations, in_flight):
                spent, results = {}, {}
                for client in random.sample([bare, wrapped], 2):
                    requests = [api.request(next(each)) for each in live[client][start : start + in_flight]]
                    lap = _laps()
                    results[client] = await asyncio.gather(*(api.call(client, request) for request in requests))
                    spent[client] = lap() / len(requests)
                if position:
                    check(api, results[wrapped][-1])
                    samples.append((spent[bare], spent[wrapped] - spent[bare]))
        gc.unfreeze()
    return median(bare for bare, _ in samples), median(added for _, added in samples)


def main() -> None:
    parts = {part.__name__: part for part in (startup, scaling, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=parts)
    parser.add_argument("--calls", type=int, default=100_000, help="calls to make for the memory figure")
    parser.add_argument("--repeats", type=int, default=3, help="fresh processes for each start-up figure")
    parser.add_argument("--no-gc", action="store_true", help="turn the garbage collector off, to see its part")
    options = parser.parse_args()
    if options.no_gc:
        gc.disable()
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()
