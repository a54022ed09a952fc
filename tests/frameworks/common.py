"""The recipes in docs/frameworks.md, a script for an agent to follow, and what must be true of its calls."""

import json
import re
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import pytest
from helpers.apis import prose

import cachewrap

PAGE = (Path(__file__).parents[2] / "docs" / "frameworks.md").read_text("utf-8")
SYSTEM_TOKENS = 6000
SYSTEM = prose(SYSTEM_TOKENS)
QUESTIONS = ("Where is my parcel?", "Where is my invoice?")
ANSWER = "It left the depot today."
CALLS_A_QUESTION = 3

own_caching = pytest.mark.parametrize("own_caching", [False, True], ids=["alone", "with_its_caching"])
streaming = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def recipe(heading, **names):
    """Runs the first code block under a heading, and gives the names that it defined."""
    exec(re.search(rf"^#+ {re.escape(heading)}\n.*?^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[1], names)
    return names


def look_up(topic: str) -> str:
    """Finds the records on a topic."""
    return prose(2000, topic)


@contextmanager
def tool_loops(fake, stream):
    """Around an agent's runs on `QUESTIONS`, each of which calls `look_up` twice and then answers."""
    for question in QUESTIONS:
        for attempt in range(CALLS_A_QUESTION - 1):
            fake.reply(tool="look_up", arguments={"topic": f"{question} {attempt}"})
        fake.reply(ANSWER)
    with cached_and_counted(fake, len(QUESTIONS) * CALLS_A_QUESTION, stream):
        yield
    for start in range(0, len(fake.requests), CALLS_A_QUESTION):
        for earlier, later in pairwise(fake.requests[start : start + CALLS_A_QUESTION]):
            assert later.read_tokens > 0.9 * earlier.input_tokens


@contextmanager
def cached_and_counted(fake, calls, stream):
    """Around that many calls that open with `SYSTEM`: none is refused, all but the first read it, each counts once."""
    seen = []
    with cachewrap.step(on_call=seen.append) as run:
        yield
    requests = fake.requests
    assert [(request.status, request.stream) for request in requests] == [(200, stream)] * calls
    assert max(map(markers, requests)) <= 4
    assert min(request.read_tokens for request in requests[1:]) > 0.9 * SYSTEM_TOKENS
    assert [(stats.input_tokens, stats.read_tokens or 0, stats.partial) for stats in seen] == [
        (request.input_tokens, request.read_tokens, False) for request in requests
    ]
    assert all(stats.route for stats in seen), "a request was not planned"
    assert (run.cache_stats.calls, run.cache_stats.read_tokens) == (calls, sum(r.read_tokens for r in requests))


def markers(request):
    return len(re.findall(r'"(cache_control|cachePoint|prompt_cache_breakpoint)": \{', json.dumps(request.body)))
