"""A real prefix cache, judged by its own counters. docs/testing.md says how to start the server."""

import os
import re
import runpy
from pathlib import Path

import openai
import pytest
from helpers.apis import prose

import cachewrap

URL = os.environ.get("LLAMACPP_URL")
pytestmark = pytest.mark.skipif(not URL, reason="set LLAMACPP_URL to a running llama-server (see docs/testing.md)")


def test_the_example_shows_an_undeclared_clock_line_being_learned(monkeypatch, capsys):
    example = str(Path(__file__).parents[1] / "examples" / "llama_cpp.py")
    monkeypatch.setattr("sys.argv", [example, URL])
    runpy.run_path(example, run_name="__main__")
    counts = re.findall(r"(\d+) of (\d+) cached prefill +\d+ ms", capsys.readouterr().out.replace(",", ""))
    shares = [int(cached) / int(total) for cached, total in counts]
    bare, wrapped = shares[0::2], shares[1::2]
    assert max(bare) < 0.1
    assert min(wrapped[2:]) > 0.9


def test_a_declared_line_hits_from_the_second_call_and_the_stats_are_the_servers():
    rules = prose(500, seed=os.urandom(8))  # so that no earlier run is still cached
    with openai.OpenAI(base_url=f"{URL}/v1", api_key="none") as client:
        cachewrap.wrap(client, provider="llamacpp", volatile=r"^Weather: .*")
        for weather in ("fair", "foul"):
            system = {"role": "system", "content": f"Weather: {weather}\n\n{rules}"}
            messages = [system, {"role": "user", "content": "Hello."}]
            reply = client.chat.completions.create(model="local", max_tokens=1, messages=messages)
    stats = reply.cache_stats
    assert (stats.read_tokens, stats.uncached_tokens) == (reply.timings["cache_n"], reply.timings["prompt_n"])
    assert stats.hit_rate > 0.9


def test_map_reads_each_document_once_at_its_default_concurrency():
    documents = [prose(300, seed=os.urandom(8)) for _ in range(2)]
    turns = [{"role": "user", "content": f"{document}\nIs {n} late?"} for n in range(3) for document in documents]
    requests = [{"model": "local", "max_tokens": 1, "messages": [turn]} for turn in turns]
    with cachewrap.wrap(openai.OpenAI(base_url=f"{URL}/v1", api_key="none"), provider="llamacpp") as client:
        replies = cachewrap.map(client.chat.completions.create, requests)
    assert [reply.cache_stats.hit_rate > 0.9 for reply in replies] == [False] * 2 + [True] * 4
