"""Measures `cachewrap.map`: `python benchmarks/jobs.py [bills] [slow] [ordering] [ordering-joined] [URL]`.

The anthropic SDK talks over loopback sockets to the fake provider, so its delays and bills are simulated. A bill is the
provider's count of input cost. `ordering-joined` needs 5 GB of memory, and so runs only when named. With the URL of a
running llama-server, a small job is run against that real cache.
"""

import multiprocessing
import random
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from itertools import product
from typing import Any

import anthropic
import openai

import cachewrap
from cachewrap.testing import FakeProvider

MODEL, WRITE, READ = "claude-sonnet-5-5", 1.25, 0.05
QUESTIONS = [
    f"{word} does the document say that the parcel went?"
    for word in ("How", "Why", "When", "Where", "Whither", "Whence")
]
INSTRUCTION_TOKENS, DOCUMENT_TOKENS = 2000, 5000
CALL_SECONDS = {1: 0.3, 16: 0.75, 200: 4.0}
"""By the calls at once: long enough that the job waits for the provider, not for this machine."""
DOCUMENTS_PER_WORKER = 3
Request = dict[str, Any]


def text(name: str, tokens: int) -> str:
    """Exactly this many of the fake provider's tokens, in lines of 20."""
    return (f"{name} says that a late parcel is refunded.".ljust(79) + "\n") * (tokens // 20)


def ask(content: Any, **more: Any) -> Request:
    return {"model": MODEL, "max_tokens": 64, "messages": [{"role": "user", "content": content}], **more}


def job(shape: str, documents: int) -> tuple[list[Request], float]:
    """The requests, each an f-string, and the least that any order and breakpoints could cost, in input tokens."""
    texts = [text(f"{number}. document", DOCUMENT_TOKENS) for number in range(documents)]
    opening = text("The handbook", INSTRUCTION_TOKENS) if shape == "nested" else ""
    requests = [ask(f"{opening}{document}{question}") for question, document in product(QUESTIONS, texts)]
    if shape != "question-major":
        random.Random(0).shuffle(requests)
    floor = documents * (DOCUMENT_TOKENS * (WRITE + READ * (len(QUESTIONS) - 1)) + len("".join(QUESTIONS)) / 4)
    return requests, floor + len(opening) / 4 * (WRITE + READ * (len(requests) - 1))


def pool(client: Any, requests: list[Request], concurrency: int) -> list[Any]:
    with ThreadPoolExecutor(concurrency) as workers:
        return list(workers.map(lambda request: client.messages.create(**request), requests))


def mapped(client: Any, requests: list[Request], concurrency: int) -> list[Any]:
    cachewrap.wrap(client, store=cachewrap.MemoryStore())
    return cachewrap.map(client.messages.create, requests, concurrency=concurrency)


def measure(fake: FakeProvider, run: Callable[..., list[Any]], *job: Any) -> tuple[float, float, float]:
    """The bill, the seconds, and the CPU seconds of client and provider together."""
    with fake, fake.client("anthropic") as client:
        start, cpu = time.perf_counter(), time.process_time()
        assert not any(isinstance(result, Exception) for result in run(client, *job))
        return sum(request.bill for request in fake.requests), time.perf_counter() - start, time.process_time() - cpu


def bills() -> None:
    print("| Job | At once | Calls | Bill over the floor | Plain pool | `map` | Ratio | CPU: pool, `map` |")
    measure(FakeProvider(), mapped, job("nested", 1)[0], 1)  # so that no row pays for imports
    for (concurrency, seconds), shape in product(CALL_SECONDS.items(), ("question-major", "shuffled", "nested")):
        requests, floor = job(shape, concurrency * DOCUMENTS_PER_WORKER)
        (_, plain, plain_cpu), (bill, wall, cpu) = (
            measure(FakeProvider(None, seconds / 4, seconds * 3 / 4), run, requests, concurrency)
            for run in (pool, mapped)
        )
        times = f"{plain:.1f} s | {wall:.1f} s | {wall / plain:.2f} | {plain_cpu:.1f} s, {cpu:.1f} s"
        print(f"| {shape} | {concurrency} | {len(requests):,} | {bill / floor:.4f} | {times} |", flush=True)


def slow() -> None:
    """120 documents at 31 s a call, by the provider's clock, so that a pass over them takes over an hour."""
    texts = [text(f"{number}. document", 10_000) for number in range(120)]

    def bill(run: Callable[..., list[Any]], content: Callable[[str, str], Any]) -> float:
        fake: FakeProvider = FakeProvider(clock=lambda: 31.0 * len(fake.requests))
        return measure(fake, run, [ask(content(one, question)) for question, one in product(QUESTIONS, texts)], 1)[0]

    def marked(document: str, question: str) -> list[Request]:
        first = {"type": "text", "text": document, "cache_control": {"type": "ephemeral"}}
        return [first, {"type": "text", "text": question}]

    ours = bill(mapped, str.__add__)
    print(f"Over an hour a pass, map is {bill(pool, marked) / ours:.2f} times cheaper than a marker on each document,")
    print(f"and {bill(pool, str.__add__) / ours:.2f} times cheaper than no caching.")


def ordering(joined: bool) -> str:
    """The time until the first call of a large job, which a bad key then stops."""
    opening, requests = text("The handbook", INSTRUCTION_TOKENS), []
    for number in range(100_000 // len(QUESTIONS) + 1):
        document = text(f"{number}. document", 10_000 - INSTRUCTION_TOKENS)
        for question in QUESTIONS:
            blocks = [{"type": "text", "text": part} for part in (opening, document, question)]
            requests.append(ask(f"{opening}{document}{question}" if joined else blocks))
    random.Random(0).shuffle(requests)
    with FakeProvider() as fake, cachewrap.wrap(fake.client("anthropic")) as client:
        client.messages.create(**requests[0])
        fake.fail(401, times=None)
        before, start, cpu = peak_megabytes(), time.perf_counter(), time.process_time()
        with suppress(anthropic.AuthenticationError):
            cachewrap.map(client.messages.create, requests)
        took = f"{fake.requests[1].arrived - start:.1f} s, CPU {time.process_time() - cpu:.1f} s"
    form = "one string" if joined else "three blocks"
    return f"Ordering {len(requests):,} requests of {form}: {took}, {peak_megabytes() - before:.0f} MB more memory."


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def llama_cpp(url: str) -> None:
    print("| Order | Cached tokens | Prompt tokens | Prefill | Wall time |")
    for name in ("as given", "`map`"):
        depots = random.sample(range(10**7, 10**8), 4)  # so that no earlier run is still cached
        texts = ["".join(f"{one} refunds {2 * days}% after {days} days.\n" for days in range(10, 40)) for one in depots]
        requests = [
            ask(document + question, model="local", max_tokens=1) for question, document in product(QUESTIONS, texts)
        ]
        with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
            start = time.perf_counter()
            if name == "as given":
                replies = [client.chat.completions.create(**request) for request in requests]
            else:
                cachewrap.wrap(client, provider="llamacpp")
                replies = cachewrap.map(client.chat.completions.create, requests, concurrency=1)
            wall = time.perf_counter() - start
        cached, new, prefill = (
            sum(one.timings[key] for one in replies) for key in ("cache_n", "prompt_n", "prompt_ms")
        )
        print(f"| {name} | {cached:,} | {cached + new:,} | {prefill / 1000:.1f} s | {wall:.1f} s |", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["bills", "slow", "ordering"]:
        if part.startswith("http"):
            llama_cpp(part)
        elif part in ("ordering", "ordering-joined"):  # in a new process, whose peak memory is its own
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                print(process.submit(ordering, part != "ordering").result(), flush=True)
        else:
            {"bills": bills, "slow": slow}.get(part, lambda: sys.exit(__doc__))()
