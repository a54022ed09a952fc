"""A real prefix cache: llama.cpp's own cached-token count and prefill time, bare and wrapped.

The system prompt starts with a clock line, and nothing tells cachewrap so. It sees the line change, and moves it.

Needs a running llama-server (see docs/testing.md#llamacpp):  python examples/llama_cpp.py http://127.0.0.1:8080
"""

import random
import string
import sys
from datetime import datetime

import openai

import cachewrap

CALLS = 5
RULES = "\n".join(
    f"A parcel that is {days} days late is refunded {days * 2} percent of its postage." for days in range(30)
)


def timings(client):
    """The server's own figures for each call."""
    depot = "".join(random.choices(string.ascii_lowercase, k=8))  # so that no earlier run is still cached
    for call in range(CALLS):
        system = f"Current time: {datetime.now()}\n\nYou answer for the {depot} depot.\n\n{RULES}"
        reply = client.chat.completions.create(
            model="local",
            max_tokens=8,
            messages=[{"role": "system", "content": system}, {"role": "user", "content": f"Mine is {call} days late."}],
        )
        yield reply.timings


def compare(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        bare = list(timings(client))
        wrapped = list(timings(cachewrap.wrap(client, provider="llamacpp")))
    return bare, wrapped


def describe(timing):
    cached, total = timing["cache_n"], timing["cache_n"] + timing["prompt_n"]
    return f"{cached:>5,} of {total:,} cached, prefill {timing['prompt_ms']:>5,.0f} ms"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(f"call  {'bare':<44}wrapped")
    for number, (bare, wrapped) in enumerate(zip(*compare(sys.argv[1]), strict=True), 1):
        print(f"{number:>4}  {describe(bare):<44}{describe(wrapped)}")
