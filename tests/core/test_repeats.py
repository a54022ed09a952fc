"""Requests that must repeat an earlier one do, on a worker that has learned something else."""

import pytest
from helpers.apis import GEMINI, MESSAGES, clock, prose

import cachewrap

HANDBOOK = prose(5000, "handbook")


def taught(fake, api, **extra):
    """A worker that would move the clock, reorder the tools and leave the question unmarked."""
    client = api.client(fake, store=cachewrap.MemoryStore(), volatile="^Mood: .*")
    for n in range(3):
        api.ask(client, f"{clock()}\n\n{HANDBOOK}", [prose(300, n)], "cab", **extra)
    return client


@pytest.mark.parametrize("partial", [[], ["I can"]], ids=["same body", "continued"])
@pytest.mark.parametrize("kind", ["resumption", "credit"])
def test_claude(fake, kind, partial):
    system, turns = f"{clock()}\n\n{HANDBOOK}\nMood: 10:00\nBye.", [prose(300, n) for n in range(3)]
    opted_in = {"extra_headers": {"anthropic-beta": "fallback-credit-2026-07-01"}} if kind == "credit" else {}
    first = {"extra_body": {"resumption": {"type": "enabled"}} if kind == "resumption" else {}}
    paused = MESSAGES.open(taught(fake, MESSAGES), MESSAGES.request(system, turns, "abc", **opted_in, **first))
    details = paused.to_dict(warnings=False)["stop_details"]
    if kind == "credit":
        again = {"model": "claude-opus-4-6", "extra_body": {"fallback_credit_token": details["fallback_credit_token"]}}
    else:
        again = {"extra_body": {"resumption": {"type": "enabled", "token": details["resumption"]["token"]}}}
    other = MESSAGES.client(fake, store=cachewrap.MemoryStore(), volatile="^Mood: .*")
    assert MESSAGES.ask(other, system, [*turns, *partial], "abc", **opted_in, **again).changes
    assert {request.status for request in fake.requests} == {200}


def test_gemini(fake):
    model = {"model": "gemini-4-argon"}
    client, system = taught(fake, GEMINI, **model), f"Mood: calm\n{clock()}\n\n{HANDBOOK}"
    fake.reply("To be continued...", times=2)
    GEMINI.ask(client, system, tools="abc", **model)
    first, *hops = (request.body for request in fake.requests[3:])
    assert [hop | {"continuationToken": None} for hop in hops] == [first | {"continuationToken": None}] * 2
    GEMINI.ask(GEMINI.client(fake, store=cachewrap.MemoryStore(), volatile="^Mood: .*"), system, tools="abc", **model)
    assert fake.requests[-1].body == first
    assert first["systemInstruction"]["parts"][-1]["text"].endswith("Mood: calm")
