"""Measures `cachewrap report` on a large made-up log: `python benchmarks/report.py [--calls N]`. POSIX only."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from cachewrap._base.stats import CacheStats, Miss, PromptMap
from cachewrap._stats import log as _log


def made_up(calls: int, names: int) -> Iterator[CacheStats]:
    """A month of calls over `names` routes, sites, steps and places of change. One call in five misses."""
    chance = random.Random(0)
    for n in range(calls):
        name, size, missed = n % names, chance.randrange(8_000, 40_000), chance.random() < 0.2
        read = 2_000 if missed else size - 900
        written = size - read - 20
        cost = (20 + read * 0.1 + written * 1.25) * 3e-6
        place = f"system[0], line {name}"
        miss = Miss(
            reason="system_changed",
            place=place,
            detail=f"the system prompt changed at {place}",
            fix="Move the text that changes to the end of the prompt, or name it with volatile=.",
            tokens=written,
            cost=written * 3.45e-6,
        )
        yield CacheStats(
            input_tokens=size,
            uncached_tokens=20,
            read_tokens=read,
            write_tokens=written,
            output_tokens=200,
            writes_by_ttl={"5m": written},
            cost=cost + 0.003,
            saved=size * 3e-6 - cost,
            changes=("marked system[0]", "marked messages[6]"),
            miss=miss if missed else None,
            mode="on",
            provider="anthropic",
            model=f"model-{name % 4}",
            route=f"{name:016x}",
            site=f"app/task_{name}.py:42",
            step=f"agent/task-{name}",
            started=1_790_000_000 + n * 2_592_000 / calls,
            prompt=PromptMap(
                tools_end=2_000,
                system_end=6_000,
                end=size,
                stable_end=read,
                breakpoints=(6_000, size),
                broke_at=read if missed else None,
            ),
        )


def measure(*arguments: str) -> str:
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "cachewrap", "report", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("the report failed")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return f"{time.perf_counter() - start:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {megabytes:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    calls = parser.parse_args().calls
    for names in (50, calls):
        with tempfile.TemporaryDirectory() as folder:
            log, appending = Path(folder, "calls.jsonl"), 0.0
            for stats in made_up(calls, names):
                start = time.perf_counter()
                _log.append(str(log), stats)
                appending += time.perf_counter() - start
            print(f"{calls:,} calls, {names:,} routes and steps, {log.stat().st_size / 1e6:.0f} MB of log")
            print(f"  append: {appending / calls * 1e6:.0f} µs a call")
            print("  tables:", measure(str(log)))
            print("  --json --html:", measure(str(log), "--json", "--html", f"{folder}/report.html"), flush=True)


if __name__ == "__main__":
    main()
