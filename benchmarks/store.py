"""Measures what a store in a file adds to a call, and to a process's first: `python benchmarks/store.py`.

The anthropic SDK talks to a wire that answers at once. A call is timed by the CPU time of all threads, since a store
works on its own, and the first use by the clock. The file is full, so that it must make room as it goes.
"""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import _prompts
from _rig import ANTHROPIC, Wire, be_strict, check, heading, rehearse, row

import cachewrap
from cachewrap._store.sqlite import File

CONVERSATIONS, CALLS, STARTS = 20, 8, 7
FIRST_USE = """
import sys, time
from cachewrap._call.options import checked
from cachewrap._base.drivers import SYNC
began = time.perf_counter()
SYNC.run(checked({"store": sys.argv[1]})["store"].fetch(1, 2, range(40)).result(SYNC))
print(time.perf_counter() - began)
"""


def fill(path: Path) -> None:
    file = File(path)
    for _ in range(1200):
        links = [(os.urandom(17).hex(), bytes(16), 3600) for _ in range(100)]
        file.put([*links, (os.urandom(17).hex(), bytes(5000), 3600)], {})
    file._close()


async def calls(url: str, messages: int) -> tuple[float, float]:
    """Gives the seconds of a call with a store in memory, and what the file adds to the same call."""

    def conversation(number: int) -> Iterator[_prompts.Prompt]:
        return (_prompts.prompt(number, messages + 2 * call) for call in range(CALLS))

    replies, wire, pairs = await rehearse(ANTHROPIC, conversation), Wire(), []
    async with ANTHROPIC.client(wire, False) as in_memory, ANTHROPIC.client(wire, False) as in_file:
        cachewrap.wrap(in_memory, store=cachewrap.MemoryStore())
        cachewrap.wrap(in_file, store=url)
        for number in range(CONVERSATIONS):
            for prompt, wire.reply in zip(conversation(number), replies, strict=True):
                seconds = []
                for client in in_memory, in_file:
                    request, began = ANTHROPIC.request(prompt), time.process_time()
                    result = await ANTHROPIC.call(client, request)
                    seconds.append(time.process_time() - began)
                pairs.append((seconds[0], seconds[1] - seconds[0]))
        check(ANTHROPIC, result)
    base, added = map(median, zip(*pairs, strict=True))
    return base, added


def main() -> None:
    be_strict()
    with TemporaryDirectory() as folder:
        fill(path := Path(folder, "store.db"))
        url = f"sqlite:///{path}"
        starts = [float(subprocess.check_output([sys.executable, "-c", FIRST_USE, url])) for _ in range(STARTS)]
        print(f"Opening a file of {path.stat().st_size / 1e6:.0f} MB, and a first read: {median(starts) * 1e3:.1f} ms")
        heading("CPU time of a call", "Messages", "In memory, ms", "Added by the file, ms")
        for messages in 9, 199:
            base, added = asyncio.run(calls(url, messages))
            row(messages, f"{base * 1e3:.2f}", f"{added * 1e3:.2f}")


if __name__ == "__main__":
    main()
