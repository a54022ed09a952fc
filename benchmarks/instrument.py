"""Measures what is added to a program's start, and to a LiteLLM call: `python benchmarks/instrument.py`.

Each figure is a median over runs that alternate with and without cachewrap. It needs LiteLLM, and boto3 for Bedrock.
"""

import argparse
import compileall
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import _prompts
import httpx
from _rig import KEY, Rehearsal, Wire, be_strict, heading, row

PACKAGE = Path(find_spec("cachewrap").origin).parent
MODELS = ("anthropic/claude-opus-5", "bedrock/us.anthropic.claude-opus-5", "gpt-6.1-sol", "gemini/gemini-3.8-flash")
CALLS_A_CONVERSATION, EVENTS = 4, 200


def startup(repeats: int) -> None:
    compileall.compile_dir(PACKAGE, quiet=1)
    note_start = "import time; print(time.time())"
    program = [sys.executable, "-c", note_start]
    under_run = os.environ | {"PYTHONPATH": str(PACKAGE / "_cli" / "startup")}
    ways = {
        "Bare": (program, None),
        "`instrument()`": ([sys.executable, "-c", f"import cachewrap; cachewrap.instrument(); {note_start}"], None),
        "Each Python under `cachewrap run`": (program, under_run),
        "The first, with the launcher's own start": (
            [Path(sys.executable).with_name("cachewrap"), "run", *program],
            None,
        ),
    }
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(repeats):
        for name, (command, environment) in ways.items():
            began = time.time()
            seconds[name].append(
                float(subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL)) - began
            )
    heading("Time to the first line of a program that imports no SDK", "", "ms", "Added, ms", "Ratio")
    bare = median(seconds["Bare"])
    for name, taken in zip(ways, map(median, seconds.values()), strict=True):
        row(name, f"{taken * 1e3:.1f}", f"{(taken - bare) * 1e3:.1f}", f"{taken / bare:.2f}")


class Answering:
    """Puts a wire under every httpx client, since LiteLLM makes its own."""

    wire: Wire

    def __init__(self) -> None:
        import httpx2

        for library in (httpx, httpx2):
            library.HTTPTransport.handle_request = lambda _, request, library=library: self._answer(library, request)

    def _answer(self, library: Any, request: Any) -> Any:
        import httpx2

        is_rehearsal = isinstance(self.wire, Rehearsal)
        headers, chunks = self.wire.answer(
            is_rehearsal and httpx2.Request("POST", str(request.url), content=request.read())
        )
        return library.Response(200, headers=headers, content=iter(chunks))


def conversation(number: int, messages: int) -> Iterator[dict]:
    return (_prompts.chat(_prompts.prompt(number, messages + 2 * call)) for call in range(CALLS_A_CONVERSATION))


def litellm_calls(repeats: int) -> None:
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    be_strict()
    network = Answering()
    columns = ("Model", "Messages", "Answer", "Bare, ms", "Added, ms", "Added")
    heading("CPU time of a LiteLLM call, on a wire that answers at once", *columns)
    for model in MODELS:
        for messages in (9, 99):
            for events in (0, EVENTS):
                bare, added = compare(network, model, messages, events, repeats)
                answer = f"{events} events" if events else "plain"
                row(model, messages, answer, f"{bare * 1e3:.2f}", f"{added * 1e3:.2f}", f"{added / bare:.1%}")


def compare(network: Answering, model: str, messages: int, events: int, repeats: int) -> tuple[float, float]:
    import litellm

    import cachewrap

    litellm.REPEATED_STREAMING_CHUNK_LIMIT = 2 * EVENTS  # the fake answer is one word over and over
    aws = {"aws_access_key_id": KEY, "aws_secret_access_key": KEY, "aws_region_name": "us-east-1"}
    settings = {"model": model, "stream": bool(events), **(aws if model.startswith("bedrock") else {"api_key": KEY})}

    def call(request: dict) -> Any:
        result = litellm.completion(**settings, **request)
        for _ in result if events else ():
            pass
        return result

    # The fake provider works out the replies, so that those replayed have the counters of real cache hits.
    network.wire = rehearsal = Rehearsal()
    rehearsal.words = events or 1
    cachewrap.wrap(litellm, store=(store := cachewrap.MemoryStore()))
    for number in range(3):
        replies = [call(request) and rehearsal.reply for request in conversation(number, messages)]

    def lap(number: int) -> tuple[float, Any]:
        """A conversation's calls but the first, which after a switch also wraps LiteLLM's openai client."""
        spent = []
        for request, network.wire.reply in zip(conversation(number, messages), replies, strict=True):
            began = time.thread_time()
            result = call(request)
            spent.append(time.thread_time() - began)
        return sum(spent[1:]) / len(spent[1:]), result

    network.wire, laps = Wire(), []
    for number in range(3, 3 + repeats):
        cachewrap.unwrap(litellm)
        bare, _ = lap(number)
        cachewrap.wrap(litellm, store=store)
        wrapped, result = lap(number)
        laps.append((bare, wrapped - bare))
        if not ((stats := cachewrap.stats(result)).route and (stats.hit_rate or 0) > 0.7 and not stats.partial):
            sys.exit(
                f"Expected a call to {model} that was planned, hit the cache and was read whole, but got {stats!r}"
            )
    bare, added = map(median, zip(*laps, strict=True))
    return bare, added


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--only", choices=("startup", "litellm"))
    options = parser.parse_args()
    if options.only != "litellm":
        with TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:  # `cachewrap run` makes a folder there
            startup(options.repeats)
    if options.only != "startup":
        litellm_calls(options.repeats)
