"""Under default options, no call is refused and no reasoning is lost that a bare client would have got through.

Each seed makes up an application's traffic and plays it twice: once on a bare client, and once over several wrapped
workers that share no store, restart now and then, and sometimes leave a turn to a bare client.
"""

import json
import random
import time
import warnings
from dataclasses import dataclass

import anthropic
import httpx2
import openai
import pytest
from botocore.exceptions import ClientError
from helpers.apis import prose

import cachewrap

SEEDS = range(1)
CONVERSATIONS = 14
WORKERS = 2
HANDBOOK = prose(1500, "handbook")
SCHEMA = {"type": "object"}
ALIAS = "support-bot"

# Each habit says whether the reasoning of an earlier reply is sent back, given its number and how many there are.
HABITS = {
    "keeps": lambda number, count: True,
    "drops": lambda number, count: False,
    "keeps the newest": lambda number, count: number == count - 1,
    "keeps the first": lambda number, count: number == 0,
    "starts to keep": lambda number, count: number >= 2,
}


class Messages:
    kind = "anthropic"

    def send(self, client, model, system, tools, history, thinking):
        fields = {"thinking": {"type": thinking}} if thinking else {}
        if tools:
            fields["tools"] = [{"name": name, "input_schema": SCHEMA} for name in tools]
        reply = client.messages.create(model=model, max_tokens=500, system=system, messages=history, **fields)
        return reply.to_dict()["content"], set()

    def user(self, text):
        return {"role": "user", "content": text}

    def assistant(self, parts):
        return [{"role": "assistant", "content": parts}]

    def result(self, call, text):
        return self.user([{"type": "tool_result", "tool_use_id": call["id"], "content": text}])


class Converse(Messages):
    kind = "bedrock"

    def send(self, client, model, system, tools, history, thinking):
        fields = {"additionalModelRequestFields": {"thinking": {"type": thinking}}} if thinking else {}
        if tools:
            specs = [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in tools]
            fields["toolConfig"] = {"tools": specs}
        reply = client.converse(modelId=model, system=[{"text": system}], messages=history, **fields)
        return reply["output"]["message"]["content"], set()

    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def result(self, call, text):
        result = {"toolUseId": call["toolUse"]["toolUseId"], "content": [{"text": text}]}
        return {"role": "user", "content": [{"toolResult": result}]}


class Responses(Messages):
    kind = "openai"

    def send(self, client, model, system, tools, history, thinking):
        reply = client.responses.create(
            model=model,
            input=[{"role": "developer", "content": system}, *history],
            tools=[{"type": "function", "name": name, "parameters": SCHEMA} for name in tools],
        ).to_dict()
        dropped = {change["id"] for change in reply.get("input_transformations", [])}
        return reply["output"], {place for place, item in enumerate(history) if item.get("id") in dropped}

    def assistant(self, parts):
        return parts

    def result(self, call, text):
        return {"type": "function_call_output", "call_id": call["call_id"], "output": text}


@dataclass
class Target:
    api: Messages
    model: str
    thinking: tuple = (None,)
    """The application picks from these settings, where None leaves thinking to the model."""
    is_aliased: bool = False

    def client(self, fake, loopback):
        if not self.is_aliased:
            return fake.client(self.api.kind)

        def gateway(request):
            """It resolves the alias, hides the model's name, and has Claude cache even if the caller does not ask."""
            body = json.loads(request.content) | {"model": self.model}
            if self.api.kind == "anthropic" and b"cache_control" not in request.content:
                body["cache_control"] = {"type": "ephemeral"}
            answer = loopback.post(fake.url + request.url.path, json=body)
            return httpx2.Response(answer.status_code, json=answer.json() | {"model": ALIAS})

        http_client = httpx2.Client(transport=httpx2.MockTransport(gateway), trust_env=False)
        return fake.client(self.api.kind, base_url="https://gateway.example", http_client=http_client)


TARGETS = {
    "sonnet-5.5": Target(Messages(), "claude-sonnet-5-5", (None, "between_tools")),
    "opus-5.6": Target(Messages(), "claude-opus-5-6", (None, "adaptive")),
    "haiku-5.5": Target(Messages(), "claude-haiku-5-5", (None, "disabled")),
    "converse-sonnet-5.5": Target(Converse(), "us.anthropic.claude-sonnet-5-5", (None, "between_tools")),
    "converse-sonnet-5.6": Target(Converse(), "us.anthropic.claude-sonnet-5-6"),
    "converse-haiku-5.5": Target(Converse(), "us.anthropic.claude-haiku-5-5", ("adaptive", "disabled")),
    "gpt-6.2": Target(Responses(), "gpt-6.2-sol"),
    "alias-of-claude": Target(Messages(), "claude-sonnet-5-5", (None, "between_tools"), is_aliased=True),
    "alias-of-gpt": Target(Responses(), "gpt-6.2-sol", is_aliased=True),
}


def count_reasoning(body):
    text = json.dumps(body)
    return text.count('"signature"') + text.count('"type": "reasoning"')


class Conversation:
    """A one-turn call, a chat or a tool loop. Its seed makes all its choices, so both plays make the same."""

    def __init__(self, target, seed):
        self.target = target
        self.seed = seed
        self.random = rng = random.Random(seed)
        self.length = rng.choice([1, 2, 3, 4, 5])
        self.keeps = HABITS[rng.choice([*HABITS, "keeps", "drops"])]
        self.tools = rng.choice([[], ["find", "refund", "track"]])
        self.shuffles_each_turn = rng.random() < 0.4
        self.thinking = rng.choice(target.thinking)
        self.layout = rng.choice(["{clock}\n\n{handbook}", "{handbook}\n\n{tail}", "{handbook}\n\n{tail}"])
        self.clock_ticks = rng.random() < 0.2
        self.opening = rng.choice(["Hello", prose(40, seed)])
        self.system = None
        self.replies = []

    def history(self):
        api = self.target.api
        history = [api.user(self.opening)]
        for number, (parts, follow_up) in enumerate(self.replies):
            # A reply is one text or tool call, after any reasoning.
            history += api.assistant(parts if self.keeps(number, len(self.replies)) else parts[-1:])
            history.append(follow_up)
        return history

    def turn(self, fake, client):
        """Make the next call, and give the places of the reasoning that the provider dropped, or None if it refused."""
        api, rng = self.target.api, self.random
        if not self.replies or self.clock_ticks:
            clock = time.strftime("Current time: %Y-%m-%d %H:%M:%S UTC", time.gmtime(time.time()))
            self.system = self.layout.format(clock=clock, handbook=HANDBOOK, tail=prose(60, f"tail {self.seed}"))
        if not self.replies or self.shuffles_each_turn:
            rng.shuffle(self.tools)
        if rng.random() < 0.15:
            self.thinking = rng.choice(self.target.thinking)
        calls_tool = self.tools and rng.random() < 0.5
        history = self.history()
        model = ALIAS if self.target.is_aliased else self.target.model
        fake.reply(tool="find" if calls_tool else None)
        try:
            parts, dropped = api.send(client, model, self.system, self.tools, history, self.thinking)
        except (anthropic.BadRequestError, openai.BadRequestError, ClientError) as error:
            assert "bound to a different conversation" in str(error)
            api.send(client, model, "Use up the queued reply.", [], [api.user("Hello")], None)
            return None
        sent = fake.requests[-1].body
        assert count_reasoning(sent) == count_reasoning(history)
        assert "drop_block" not in json.dumps(sent)
        said = prose(40, rng.random())
        self.replies.append((parts, api.result(parts[-1], said) if calls_tool else api.user(said)))
        return dropped


def play(fake, wait, target, seed, pick_client):
    """Give the outcome of each call, by conversation and turn. A conversation ends when it is refused."""
    conversations = [Conversation(target, f"{seed} {number}") for number in range(CONVERSATIONS)]
    rng = random.Random(seed)
    outcomes = {}
    while conversations:
        conversation = rng.choice(conversations[:3])  # A few are under way at a time.
        wait(rng.randrange(5, 40))
        call = conversation.seed, len(conversation.replies)
        outcomes[call] = conversation.turn(fake, pick_client())
        if outcomes[call] is None or len(conversation.replies) == conversation.length:
            conversations.remove(conversation)
    return outcomes


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", TARGETS)
def test_wrapping_costs_no_call_and_no_reasoning(fake, wait, name, seed):
    target = TARGETS[name]
    seed = f"{name} {seed}"
    rng = random.Random(seed)
    with httpx2.Client(trust_env=False) as loopback, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*replays_thinking=False", cachewrap.CacheWarning)
        bare = target.client(fake, loopback)
        workers = [cachewrap.wrap(target.client(fake, loopback), store=cachewrap.MemoryStore()) for _ in range(WORKERS)]

        def pick_client():
            if rng.random() < 0.2:
                return bare
            worker = rng.choice(workers)
            if rng.random() < 0.05:  # It restarts, and forgets what it has learned.
                cachewrap.wrap(worker, store=cachewrap.MemoryStore())
            return worker

        expected = play(fake, wait, target, seed, lambda: bare)
        fake.requests.clear()
        found = play(fake, wait, target, seed, pick_client)

    accepted = {call: dropped for call, dropped in expected.items() if dropped is not None}
    assert [call for call in accepted if found.get(call) is None] == []
    assert [call for call, dropped in accepted.items() if not found[call] <= dropped] == []
    assert any(count_reasoning(request.body) for request in fake.requests), "No reasoning was sent back."
