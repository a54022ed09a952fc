"""Measures the waits and writes of parallel calls on a cold cache: `python benchmarks/waits.py [WORD ...]`.

The anthropic SDK talks over loopback sockets to the fake provider, so the provider's delays and bills are simulated.
Each burst is made with `hold=0` and then with the defaults, on a new provider and store. A write is a request that
paid for a shared part. Bills are input cost as a share of the same calls uncached, warm-ups included.
"""

import asyncio
import multiprocessing
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import anthropic

import cachewrap
from cachewrap.testing import FakeProvider

FIRST_TOKEN, GENERATION, SHARED_TOKENS = 0.8, 4.0, 5000


@dataclass(frozen=True)
class Burst:
    name: str
    calls: int
    where: str = "asyncio"
    """Or `threads`, or `Redis` for asyncio in four processes."""
    documents: int = 0
    leader_hangs: bool = False

    def request(self, number: int) -> dict[str, Any]:
        texts = [f"Doc{number % self.documents}" * SHARED_TOKENS] if self.documents else []
        content = [{"type": "text", "text": text} for text in (*texts, f"Question {number}?")]
        messages = [{"role": "user", "content": content}]
        return {"model": "claude-opus-5", "max_tokens": 64, "system": "Rule" * SHARED_TOKENS, "messages": messages}


BURSTS = (
    Burst("16 calls", 16),
    Burst("256 threads", 256, "threads"),
    Burst("1,000 in asyncio", 1000),
    Burst("32 in 4 processes, Redis", 32, "Redis"),
    Burst("3 documents, 10 questions each", 30, documents=3),
    Burst("16 calls, the first hangs", 16, leader_hangs=True),
)


def work(burst: Burst, numbers: range, stream: bool, url: str, options: dict[str, Any], start: Any) -> list[float]:
    """Makes these calls at once, in a process of their own, and gives the seconds that each was held."""
    kind = anthropic.Anthropic if burst.where == "threads" else anthropic.AsyncAnthropic
    client: Any = cachewrap.wrap(kind(api_key="key", base_url=url, max_retries=0), provider="anthropic", **options)

    def call(number: int) -> float:
        reply = client.messages.create(**burst.request(number), stream=stream)
        for _ in reply if stream else ():
            pass
        return cachewrap.stats(reply).held

    async def call_async(number: int) -> float:
        reply = await client.messages.create(**burst.request(number), stream=stream)
        if stream:
            async for _ in reply:
                pass
        return cachewrap.stats(reply).held

    async def gather() -> list[float]:
        async with client:
            return await asyncio.gather(*map(call_async, numbers))

    _ = client.messages  # the SDK imports it on first use
    start.wait()
    if burst.where != "threads":
        return asyncio.run(gather())
    with ThreadPoolExecutor(len(numbers)) as pool:
        return list(pool.map(call, numbers))


@contextmanager
def store(burst: Burst) -> Iterator[str | None]:
    if burst.where != "Redis":
        yield None
        return
    with TemporaryDirectory() as folder:
        path = Path(folder, "socket")
        command = ["redis-server", "--port", "0", "--unixsocket", str(path), "--save", ""]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
            try:
                while not path.exists() and server.poll() is None:
                    time.sleep(0.01)
                yield f"unix://{path}"
            finally:
                server.kill()


def measure(burst: Burst, stream: bool, **options: Any) -> tuple[int, int, float, list[float]]:
    """The writes, the warm-ups, the bill and each call's wait."""
    processes, context = 4 if burst.where == "Redis" else 1, multiprocessing.get_context("spawn")
    provider = FakeProvider(first_token_delay=FIRST_TOKEN, generation_time=GENERATION)
    with provider as fake, store(burst) as url, context.Manager() as manager, context.Pool(processes) as pool:
        if burst.leader_hangs:
            fake.hang(8)
        shared = (stream, fake.url, options | {"store": url}, manager.Barrier(processes))
        shares = [(burst, range(first, burst.calls, processes), *shared) for first in range(processes)]
        waits = [wait for share in pool.starmap(work, shares, 1) for wait in share]
    calls = [request for request in fake.requests if request.generated]
    writes = sum(request.input_tokens - request.read_tokens >= SHARED_TOKENS for request in fake.requests)
    bill = sum(request.bill for request in fake.requests) / sum(request.input_tokens for request in calls)
    return writes, len(fake.requests) - len(calls), bill, waits


def main(words: list[str]) -> None:
    print("| Burst | Calls | Writes, `hold=0` | Writes | Warm-ups | Bill, `hold=0` | Bill | Median wait | Longest |")
    print("|---" * 9 + "|")
    for burst in BURSTS:
        for kind in ("streamed", "plain"):
            if not all(word in f"{burst.name} {kind}" for word in words):
                continue
            if burst.where == "Redis" and not shutil.which("redis-server"):
                print(f"| {burst.name} | {kind} | skipped: there is no redis-server on PATH |")
                continue
            unheld_writes, _, unheld_bill, _ = measure(burst, kind == "streamed", hold=0)
            writes, warm_ups, bill, waits = measure(burst, kind == "streamed")
            counts = f"{unheld_writes:,} | {writes:,} | {warm_ups} | {unheld_bill:.3f} | {bill:.3f}"
            print(f"| {burst.name} | {kind} | {counts} | {median(waits):.1f} s | {max(waits):.1f} s |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
