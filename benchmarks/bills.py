"""Prices common ways to build a prompt on the fake provider: `python benchmarks/bills.py [--seed N]`.

Each workload goes through the real anthropic SDK three times: wrapped with the default options, wrapped with the word
that no reasoning is sent back, and with the fixed breakpoints that frameworks place. A figure is the input bill as a
share of the same tokens uncached. All of it is simulated.
"""

import argparse
import random
import time
import warnings
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from statistics import geometric_mean

import changes
from _prompts import prose
from _rig import heading, row

import cachewrap
from cachewrap.testing import FakeProvider

MODEL = "claude-sonnet-5-5"
COLUMNS = {
    "`wrap(client)`": {},
    "With `replays_thinking=False`": {"replays_thinking": False},
    "Fixed breakpoints": None,
}
"""The options to wrap the client with, or None to leave it bare."""
Request = tuple[float, str, list[str]]
"""The seconds since the one before, the system prompt, and the turns."""
Workload = Callable[[random.Random], Iterator[Request]]


def text(tokens: int, seed: object) -> str:
    return prose(4 * tokens, seed).decode()


def turns(chat: object, count: int, tokens: int) -> list[str]:
    return [text(tokens, (chat, turn)) for turn in range(2 * count + 1)]


def agent(rng: random.Random) -> Iterator[Request]:
    """An agent whose turns only append"""
    for step in range(30):
        yield rng.uniform(2, 20), text(8000, "rules"), turns("agent", step, 400)


def clock(rng: random.Random) -> Iterator[Request]:
    """The same, with the time in its system prompt"""
    for pause, system, history in agent(rng):
        now = datetime.fromtimestamp(time.time() + pause, UTC)
        yield pause, f"Current time: {now:%F %T} UTC\n\n{system}", history


def judge(rng: random.Random) -> Iterator[Request]:
    """A rubric and an item in one string"""
    for item in range(60):
        yield rng.uniform(1, 5), "", [f"{text(4000, 'rubric')}\nItem: {text(200, item)}"]


def documents(rng: random.Random) -> Iterator[Request]:
    """Six questions about each of 20 documents, shuffled"""
    for job in rng.sample(range(120), 120):
        yield rng.uniform(0.5, 2), "Answer from the text.", [f"{text(5000, job // 6)}\nQuestion: {text(30, job)}"]


def scratchpad(rng: random.Random) -> Iterator[Request]:
    """One string that grows with each step"""
    for task in range(6):
        for step in range(8):
            notes = "\n".join(text(600, (task, note)) for note in range(step + 1))
            yield rng.uniform(2, 10), text(1000, "fields"), [f"{notes}\nWhat next?"]


def slow_chat(rng: random.Random) -> Iterator[Request]:
    """A chat with replies ten minutes apart"""
    for turn in range(20):
        yield rng.uniform(400, 800), text(6000, "handbook"), turns("chat", turn, 150)


def summaries(rng: random.Random) -> Iterator[Request]:
    """Documents that never come back"""
    for page in range(60):
        yield rng.uniform(5, 15), "Summarise this.", [text(5000, ("page", page))]


def request(system: str, history: list[str], fixed: bool) -> dict:
    """Fixed breakpoints are on the system prompt, the last message and the previous request's end."""

    def content(words: str, is_marked: bool) -> str | list:
        mark = {"cache_control": {"type": "ephemeral"}}
        return [{"type": "text", "text": words} | mark] if fixed and is_marked else words

    messages = [
        {"role": ("user", "assistant")[index % 2], "content": content(turn, len(history) - index in (1, 3))}
        for index, turn in enumerate(history)
    ]
    return {"model": MODEL, "max_tokens": 16, "messages": messages} | (
        {"system": content(system, True)} if system else {}
    )


def bill(workload: Workload, seed: int, options: dict | None) -> float:
    skipped = 0.0
    time.time = lambda: time.time_ns() / 1e9 + skipped
    with FakeProvider() as fake:
        client = fake.client("anthropic")
        if options is not None:
            cachewrap.wrap(client, store=cachewrap.MemoryStore(), **options)
        for pause, system, history in workload(random.Random(seed)):
            skipped += pause
            fake.advance(pause)
            client.messages.create(**request(system, history, fixed=options is None))
        return sum(one.bill for one in fake.requests) / sum(one.input_tokens for one in fake.requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    warnings.simplefilter("error", cachewrap.CacheWarning)
    warnings.filterwarnings("ignore", ".*(replays_thinking|keep losing the cache)")  # advice, and no fault of ours
    heading(f"Simulated input bill on {MODEL}, as a share of uncached", "Workload", *COLUMNS)
    bills = []
    for workload in (agent, clock, judge, documents, scratchpad, slow_chat, summaries):
        bills.append([bill(workload, seed, options) for options in COLUMNS.values()])
        row(workload.__doc__, *(f"{share:.2f}" for share in bills[-1]))
    row("Geometric mean", *(f"{geometric_mean(column):.2f}" for column in zip(*bills, strict=True)))
    changes.main()


if __name__ == "__main__":
    main()
