"""Measures offline jobs: `python benchmarks/jobs.py [bills] [speed] [limited] [memory] [URL]`.

The anthropic SDK talks over loopback sockets to the fake provider, so its delays and bills are simulated. A bill is the
provider's count of input cost. With the URL of a running llama-server, a small job is run against that real cache.
"""

import multiprocessing
import random
import resource
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from threading import Lock
from typing import Any

import anthropic
import httpx2
import openai

import cachewrap
from cachewrap.testing import FakeProvider

MODEL, WRITE, READ = "claude-sonnet-5-5", 1.25, 0.05
QUESTIONS = [
    f"{word} does the document say that the parcel went?"
    for word in ("How", "Why", "When", "Where", "Whither", "Whence")
]
INSTRUCTION_TOKENS, DOCUMENT_TOKENS = 2000, 5000
CONCURRENCY, CALL_SECONDS = 16, 0.75
"""A call is long enough that the job waits for the provider, not for this machine."""
Request = dict[str, Any]


def text(name: str, tokens: int) -> str:
    """Exactly this many of the fake provider's tokens, in lines of 20."""
    return (f"{name} says that a late parcel is refunded.".ljust(79) + "\n") * (tokens // 20)


def ask(content: Any, **more: Any) -> Request:
    return {"model": MODEL, "max_tokens": 64, "messages": [{"role": "user", "content": content}], **more}


def job(shape: str, documents: int, tokens: int = DOCUMENT_TOKENS) -> tuple[list[Request], float]:
    """The requests, question by question, and the least that any order and breakpoints could cost, in input tokens."""
    texts = [text(f"{number}. document", tokens) for number in range(documents)]
    opening = text("The handbook", INSTRUCTION_TOKENS) if shape == "nested" else ""
    requests = [
        ask([{"type": "text", "text": document}, {"type": "text", "text": question}])
        if shape == "two blocks"
        else ask(f"{opening}{document}{question}")
        for question, document in product(QUESTIONS, texts)
    ]
    floor = documents * (tokens * (WRITE + READ * (len(QUESTIONS) - 1)) + len("".join(QUESTIONS)) / 4)
    return requests, floor + len(opening) / 4 * (WRITE + READ * (len(requests) - 1))


def pool(client: Any, requests: list[Request]) -> list[Any]:
    with ThreadPoolExecutor(CONCURRENCY) as workers:
        return list(workers.map(lambda request: client.messages.create(**request), requests))


def mapped(client: Any, requests: list[Request], **options: Any) -> list[Any]:
    cachewrap.wrap(client, store=cachewrap.MemoryStore())
    return cachewrap.map(client.messages.create, requests, **options)


mapped_with_cuts = partial(mapped, replays_thinking=False)


def measure(
    fake: FakeProvider, run: Callable[..., list[Any]], requests: list[Request], **client_options: Any
) -> tuple[float, float]:
    """The bill and the seconds of a job, all of whose requests must be answered."""
    with fake, fake.client("anthropic") as client:
        start = time.perf_counter()
        results = run(client.with_options(**client_options), requests)
        assert not any(isinstance(result, Exception) for result in results)
        return sum(request.bill for request in fake.requests), time.perf_counter() - start


def bills() -> None:
    print(f"| Each prompt to {MODEL} is | Defaults | `replays_thinking=False` | Floor |")
    for shape in ("two blocks", "one string", "nested"):
        requests, floor = job(shape, 48)
        uncached, _ = measure(FakeProvider(), pool, requests)
        default, cut = (measure(FakeProvider(), run, requests)[0] for run in (mapped, mapped_with_cuts))
        print(f"| {shape} | {default / uncached:.3f} | {cut / uncached:.3f} | {floor / uncached:.3f} |", flush=True)


def speed() -> None:
    print("| Each prompt is | Plain pool | `map` | `map`, `replays_thinking=False` |")
    for shape in ("two blocks", "nested"):
        requests, _ = job(shape, 48)
        runs = (pool, mapped, mapped_with_cuts)
        times = (measure(FakeProvider(first_token_delay=CALL_SECONDS), run, requests)[1] for run in runs)
        print(f"| {shape} | {' | '.join(f'{seconds:.1f} s' for seconds in times)} |", flush=True)


class RateLimited(httpx2.HTTPTransport):
    """Passes on so many requests a second, with a second's worth in reserve, and answers the others with a 429."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = self.left = rate
        self.refused = 0
        self.filled = time.monotonic()
        self.lock = Lock()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        with self.lock:
            now = time.monotonic()
            self.left = min(self.rate, self.left + (now - self.filled) * self.rate)
            self.filled = now
            if self.left < 1:
                self.refused += 1
                return httpx2.Response(429, headers={"retry-after": "1"}, json={"error": {"type": "rate_limit_error"}})
            self.left -= 1
        return super().handle_request(request)


def limited() -> None:
    """2,004 requests at the default options, under a rate limit of a fifth of what `map` would send."""
    requests, floor = job("two blocks", 334)
    seconds_a_call = 0.15
    rate = CONCURRENCY / seconds_a_call / 5
    least = (len(requests) - rate) / rate + seconds_a_call
    print("| The SDK's `max_retries` | 429s | Time | Over the least possible | Bill over the floor |")
    for retries in (2, 0):
        limit = RateLimited(rate)
        fake, http = FakeProvider(first_token_delay=seconds_a_call), httpx2.Client(transport=limit, trust_env=False)
        bill, wall = measure(fake, mapped, requests, max_retries=retries, http_client=http)
        print(f"| {retries} | {limit.refused:,} | {wall:.0f} s | {wall / least:.2f} | {bill / floor:.3f} |", flush=True)


def memory() -> None:
    print("| Function | Requests | Their memory | Peak beyond that | CPU time |")
    for function, count in product(("map", "prepare_batch"), (5000, 50_000)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:  # whose peak is its own
            print(process.submit(memory_of, function, count).result(), flush=True)


def memory_of(function: str, count: int) -> str:
    """A bad key stops `map` at its first call."""
    with FakeProvider() as fake, cachewrap.wrap(fake.client("anthropic")) as client:

        def run(items: list[Request]) -> None:
            if function == "prepare_batch":
                cachewrap.prepare_batch(items, replays_thinking=False)
                return
            with suppress(anthropic.AuthenticationError):
                requests = [item["params"] for item in items]
                cachewrap.map(client.messages.create, requests, concurrency=1, replays_thinking=False)

        def items(count: int) -> list[Request]:
            prompts = (f"{text(f'{number // 6}. document', 1100)}{QUESTIONS[number % 6]}" for number in range(count))
            return [{"custom_id": str(number), "params": ask(prompt)} for number, prompt in enumerate(prompts)]

        fake.fail(401, times=None)
        run(items(12))  # so that no row pays for imports
        empty = peak_megabytes()
        given = items(count)
        before, cpu = peak_megabytes(), time.process_time()
        run(given)
        sizes = f"{before - empty:.0f} MB | {peak_megabytes() - before:.0f} MB"
        return f"| `{function}` | {count:,} | {sizes} | {time.process_time() - cpu:.1f} s |"


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def llama_cpp(url: str) -> None:
    print("| `concurrency` | Cached tokens | Prompt tokens | Wall time |")
    for concurrency in (None, 4, 16):
        depots = random.sample(range(10**7, 10**8), 2)  # so that no earlier run is still cached
        texts = ["".join(f"{one} refunds {2 * days}% after {days} days.\n" for days in range(10, 30)) for one in depots]
        requests = [
            ask(document + question, model="local", max_tokens=1) for question, document in product(QUESTIONS, texts)
        ]
        with cachewrap.wrap(openai.OpenAI(base_url=f"{url}/v1", api_key="none"), provider="llamacpp") as client:
            start = time.perf_counter()
            replies = cachewrap.map(client.chat.completions.create, requests, concurrency=concurrency)
            wall = time.perf_counter() - start
        cached, new = (sum(one.timings[key] for one in replies) for key in ("cache_n", "prompt_n"))
        print(f"| {concurrency or 'default'} | {cached:,} | {cached + new:,} | {wall:.1f} s |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", cachewrap.CacheWarning)  # the defaults are measured on purpose
    parts = {part.__name__: part for part in (bills, speed, limited, memory)}
    for name in sys.argv[1:] or parts:
        if name.startswith("http"):
            llama_cpp(name)
        else:
            parts.get(name, lambda: sys.exit(__doc__))()
