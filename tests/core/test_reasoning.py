"""A conversation never comes to depend on us, on the models that bind reasoning to everything sent before it."""

import anthropic
import pytest
from helpers.apis import BINDING, Api, clock, prose

import cachewrap

HANDBOOK = prose(2000, "handbook")
ON_BEDROCK = Api("converse", "bedrock", "us.anthropic.claude-sonnet-5-5")
GPT = Api("responses", "openai", "gpt-6.2-sol")
each_api = pytest.mark.parametrize("api", [BINDING, ON_BEDROCK, GPT], ids=lambda api: api.name)
TEMPTATIONS = {
    "declared": lambda n: {"system": f"Customer id: {n}\n\n{HANDBOOK}"},
    "clock": lambda n: {"system": f"{clock()}\n\n{HANDBOOK}"},
    "tools": lambda n: {"system": HANDBOOK, "tools": ("cab", "bca", "cba", "abc")[n]},
    "cut": lambda n: {"system": f"{HANDBOOK}\n\n{prose(100, n)}"},
}


class Conversation:
    def __init__(self, api, system, tools=(), **extra):
        self.api, self.request = api, api.request(system, [prose(60, id(self))], tools, **extra)

    def turn(self, client, replays=True):
        """Says whether the prompt was edited. No reasoning may have been lost."""
        reply = self.api.open(client, self.request)
        if self.api is GPT:
            assert not reply.to_dict().get("input_transformations")
            said = [item.to_dict() for item in reply.output[0 if replays else -1 :]]
        else:
            parts = reply.content if self.api is BINDING else reply["output"]["message"]["content"]
            said = [{"role": "assistant", "content": parts[0 if replays else -1 :]}]
        name = "input" if self.api is GPT else "messages"
        self.request[name] += [*said, *self.api.request(None, [prose(60, (id(self), len(self.request[name])))])[name]]
        self.stats = getattr(reply, "cache_stats", None) or (self.api is ON_BEDROCK and _stats(reply))
        return bool(self.stats) and any(change.startswith(("moved", "cut", "put")) for change in self.stats.changes)


def _stats(reply):
    try:
        return cachewrap.stats(reply)
    except cachewrap.NoStats:
        return None


@each_api
@pytest.mark.parametrize("kind", TEMPTATIONS)
def test_a_conversation_can_leave_at_any_turn(fake, api, kind):
    client, bare = api.client(fake, volatile="^Customer id.*"), fake.client(api.kind)
    chats = [Conversation(api, **TEMPTATIONS[kind](n)) for n in range(4)]
    for turn in range(4):
        for leaves_at, chat in enumerate(chats, 1):
            assert not chat.turn(client if turn < leaves_at else bare)
    assert [request.status for request in fake.requests] == [200] * 16
    assert chats[-1].stats.read_tokens > 2000


@each_api
def test_one_turn_traffic_needs_the_callers_word(fake, api):
    for word in ("auto", True, False):
        client = api.client(fake, replays_thinking=word, scope=str(word))
        edited = [Conversation(api, **TEMPTATIONS["cut"](n)).turn(client) for n in range(3)]
        assert edited[-1] == (word is False)


def test_examples_are_not_taken_for_replies_that_lost_their_reasoning(fake):
    client, examples = BINDING.client(fake, volatile="^Customer id.*"), [prose(100, n) for n in range(4)]
    for n in range(4):
        stats = BINDING.ask(client, TEMPTATIONS["declared"](n)["system"], [*examples, f"Case {n}"])
        assert all(change.startswith("marked") for change in stats.changes)


@pytest.mark.parametrize(("mode", "requests"), [("on", 2), ("observe", 1), ("off", 1)])
def test_a_caller_who_breaks_their_own_prefix_gets_the_providers_error(fake, mode, requests):
    chat = Conversation(BINDING, HANDBOOK)
    chat.turn(fake.client("anthropic"))
    chat.request["system"] += " Edited."
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        chat.turn(BINDING.client(fake, mode=mode))
    assert len(fake.requests) == 1 + requests


def test_the_fake_drops_reasoning_behind_a_changed_prefix_and_never_caches_instructions(fake):
    client, turns = fake.client("openai"), [{"role": "user", "content": HANDBOOK}]
    first = client.responses.create(model=GPT.model, instructions=prose(1500), input=turns)
    turns += [*(item.to_dict() for item in first.output), {"role": "user", "content": "Go on."}]
    kept = client.responses.create(model=GPT.model, instructions=prose(1500, "other"), input=turns)
    assert (fake.requests[-1].read_tokens, kept.to_dict().get("input_transformations")) == (2000, None)
    lost = client.responses.create(model=GPT.model, input=[{"role": "user", "content": "Hi."}, *turns])
    assert [one["reason"] for one in lost.to_dict()["input_transformations"]] == ["prefix_mismatch"]
