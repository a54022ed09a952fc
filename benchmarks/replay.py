"""Measures `cachewrap replay` on a large made-up log: `python benchmarks/replay.py [--requests N]`. POSIX only.

It replays a tenth of the requests and then all of them, and needs 80 kB of temporary space for each.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import orjson

WORDS = ["parcel", "depot", "refund", "late", "van", "the", "of", "sender", "ledger", "note", "when", "is", "a", "to"]
TURNS, CHATS_AT_ONCE = 8, 50


def made_up(requests: int) -> Iterator[dict[str, object]]:
    """Chats of eight turns in five applications, a request a second and 10,000 tokens on average.

    One application states the time and the model binds its reasoning, so that there are options to search.
    """
    chance = random.Random(0)
    lines = [" ".join(chance.choices(WORDS, k=40))[:99] for _ in range(5_000)]

    def text(tokens: int) -> str:
        return "\n".join(chance.choices(lines, k=tokens // 25))

    systems = [f"You are assistant {name}.\n{text(7_000)}" for name in "ABCDE"]
    chats: list[list[dict[str, str]]] = [[] for _ in range(CHATS_AT_ONCE)]
    for n in range(requests):
        now, slot = 1_799_000_000 + n, chance.randrange(CHATS_AT_ONCE)
        history, system = chats[slot], systems[slot % 5]
        if slot % 5 == 0:
            system = f"Current time: {datetime.fromtimestamp(now, UTC):%Y-%m-%d %H:%M:%S} UTC\n{system}"
        history.append({"role": "user", "content": text(375)})
        body = {"model": "claude-sonnet-5-5", "max_tokens": 1000, "system": system, "messages": history}
        yield {"time": now, "url": "https://api.anthropic.com/v1/messages", "request": body}
        chats[slot] = [*history, {"role": "assistant", "content": text(375)}] if len(history) < 2 * TURNS - 1 else []


def measure(requests: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        log, result = Path(folder, "requests.jsonl"), Path(folder, "result.json")
        with log.open("wb") as file:
            file.writelines(orjson.dumps(line) + b"\n" for line in made_up(requests))
        start = time.perf_counter()
        with result.open("w") as output:
            child = subprocess.Popen([sys.executable, "-m", "cachewrap", "replay", log, "--json"], stdout=output)
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise SystemExit("the replay failed")
        wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        sent = json.loads(result.read_text())["arms"]["as_sent"]
        print(
            f"{sent['calls']:,} requests of {sent['input_tokens'] / sent['calls']:,.0f} tokens, "
            f"{log.stat().st_size / 1e9:.2f} GB: {wall:.0f} s ({cpu:.1f} s of CPU), {megabytes:.0f} MB",
            flush=True,
        )
    return wall, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    requests = parser.parse_args().requests
    small, large = measure(requests // 10), measure(requests)
    print(f"Ten times the input: {large[0] / small[0]:.1f} times as long, {large[1] / small[1]:.1f} times the CPU")


if __name__ == "__main__":
    main()
