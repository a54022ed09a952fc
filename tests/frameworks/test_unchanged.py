"""Programs that know nothing of cachewrap, under `cachewrap run`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from .common import ANSWER, QUESTIONS, SYSTEM, SYSTEM_TOKENS

PROGRAMS = Path(__file__).with_name("programs")
QUIET = {"OTEL_SDK_DISABLED": "true", "HF_HUB_OFFLINE": "true"}


def run(folder, options, program, *arguments):
    command = [sys.executable, PROGRAMS / f"with_{program}.py", *arguments]
    return subprocess.run(
        [sys.executable, "-m", "cachewrap", "run", *options, "--", *command],
        env=os.environ | QUIET | {"PYTHONPATH": str(PROGRAMS / "offline"), "HOME": str(folder)},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.mark.parametrize(
    ("program", "model", "api"),
    [
        ("litellm", "anthropic/claude-sonnet-4-6", "messages"),
        ("llama_index", "claude-opus-5", "messages"),
        ("strands", "us.anthropic.claude-sonnet-4-6", "converse"),
        ("smolagents", "anthropic/claude-sonnet-4-6", "messages"),
        ("adk", "gemini-3.8-flash", "gemini"),
        ("adk", "anthropic/claude-sonnet-4-6", "messages"),
        ("langgraph", "anthropic:claude-sonnet-4-6", "messages"),
    ],
)
def test_a_program_reads_its_prefix_and_counts_each_call_once(fake, tmp_path, program, model, api):
    questions, log = [*QUESTIONS, "Where is my refund?"], tmp_path / "calls.jsonl"
    answer = {"tool": "final_answer", "arguments": {"answer": ANSWER}} if program == "smolagents" else {"text": ANSWER}
    fake.reply(**answer, times=None)
    ended = run(tmp_path, ["--log", log], program, model, SYSTEM, *questions)
    assert (ended.returncode, ended.stdout.count(ANSWER)) == (0, 3), ended.stderr
    assert "Stray request" not in ended.stderr and "CacheWarning" not in ended.stderr
    assert "cachewrap: 3 calls, hit rate" in ended.stderr

    assert [(request.api, request.status) for request in fake.requests] == [(api, 200)] * 3
    assert min(request.read_tokens for request in fake.requests[1:]) > 0.9 * SYSTEM_TOKENS
    calls = list(map(json.loads, log.read_text().splitlines()))
    assert [(call["input_tokens"], call.get("read_tokens", 0), call["partial"]) for call in calls] == [
        (request.input_tokens, request.read_tokens, False) for request in fake.requests
    ]
    assert all(call["route"] for call in calls), "a request was not planned"


@pytest.mark.parametrize(("value", "statuses"), [("true", [200] * 5), ("false", [200, 400])])
def test_a_langchain_agent_whose_tools_change_ends_only_under_append_only(fake, tmp_path, value, statuses):
    fake.reply(tool="look", times=4)
    fake.reply(ANSWER)
    options = [
        "--set",
        f"append_only={value}",
        "--set",
        "provider=anthropic",
    ]  # to another process, the fake is a gateway
    arguments = ["anthropic:claude-sonnet-5-5", SYSTEM, QUESTIONS[0]]
    ended = run(tmp_path, options, "changing_tools", *arguments)
    assert [request.status for request in fake.requests] == statuses, ended.stderr
    if value == "true":
        assert (ended.returncode, ended.stdout.strip(), "CacheWarning" in ended.stderr) == (0, ANSWER, False)
        assert min(request.read_tokens for request in fake.requests[1:]) > 0.9 * SYSTEM_TOKENS
