"""One conversation, written for each API the way an application would, so that a test can run on all of them."""

import json
import random
import time
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

import cachewrap

WORDS = "ledger parcel depot driver route invoice tariff weigh label sort hold return must may never always".split()  # noqa: SIM905


def prose(tokens, seed=0):
    """Exactly this many of the fake provider's tokens, in paragraphs."""
    words = random.Random(f"{tokens}/{seed}")
    paragraphs = (" ".join(words.choices(WORDS, k=70)).capitalize() + "." for _ in range(tokens // 70 + 1))
    return "\n\n".join(paragraphs)[: tokens * 4 - 2] + "x."


def clock(label="Current time: ", form="%Y-%m-%d %H:%M:%S.%f UTC", zone=UTC):
    """A line with the present time, as `time.time` has it."""
    return label + datetime.fromtimestamp(time.time(), zone).strftime(form)


@dataclass(frozen=True)
class Api:
    name: str
    kind: str
    model: str
    provider: str | None = None

    def client(self, fake, **options):
        return cachewrap.wrap(fake.client(self.kind), **{"provider": self.provider} | options)

    def request(self, system=None, turns=("Hello.",), tools=(), **extra):
        """`turns` alternate from the user's; each is a text, a list of texts, or a dict of a tool call's arguments.

        `system` is a text or a list of them, and `tools` are names.
        """
        messages = [self._turn(("user", "assistant")[i % 2], turn) for i, turn in enumerate(turns)]
        tools = [self._tool(name, prose(60, name), {"type": "object", "properties": {}}) for name in tools]
        opening = [self._turn("system", system)] if system else []
        match self.name:
            case "messages":
                request = {"max_tokens": 64, "system": system and opening[0]["content"], "messages": messages}
            case "chat" | "gateway":
                request = {"messages": opening + messages}
            case "responses":
                request = {"input": opening + messages}
            case "converse":
                request = {"system": system and opening[0]["content"], "messages": messages}
                request, tools = request | {"toolConfig": tools and {"tools": tools}}, None
            case "gemini":
                config = {"system_instruction": system and {"parts": opening[0]["parts"]}}
                config |= {"tools": tools and [{"function_declarations": tools}]} | extra.pop("config", {})
                request, tools = {"contents": messages, "config": {k: v for k, v in config.items() if v}}, None
        request |= {"modelId" if self.name == "converse" else "model": extra.pop("model", self.model), "tools": tools}
        return {name: value for name, value in request.items() if value} | extra

    def _turn(self, role, turn):
        if isinstance(turn, dict):
            return self._tool_call(turn)
        texts = [turn] if isinstance(turn, str) else turn
        if self.name == "gemini":
            return {"role": "model" if role == "assistant" else role, "parts": [{"text": text} for text in texts]}
        if self.name == "converse":
            return {"role": role, "content": [{"text": text} for text in texts]}
        kind = "text" if self.name != "responses" else "output_text" if role == "assistant" else "input_text"
        return {"role": role, "content": turn if isinstance(turn, str) else [{"type": kind, "text": t} for t in texts]}

    def _tool_call(self, arguments):
        call = {"name": "look", "arguments": json.dumps(arguments)}
        return {
            "messages": {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c1", "name": "look", "input": arguments}],
            },
            "responses": {"type": "function_call", "call_id": "c1", **call},
            "converse": {
                "role": "assistant",
                "content": [{"toolUse": {"toolUseId": "c1", "name": "look", "input": arguments}}],
            },
            "gemini": {"role": "model", "parts": [{"function_call": {"name": "look", "args": arguments}}]},
        }.get(self.name, {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": call}]})

    def _tool(self, name, description, schema):
        named = {"name": name, "description": description}
        return {
            "messages": named | {"input_schema": schema},
            "responses": {"type": "function", **named, "parameters": schema},
            "converse": {"toolSpec": named | {"inputSchema": {"json": schema}}},
            "gemini": named | {"parameters_json_schema": schema},
        }.get(self.name, {"type": "function", "function": named | {"parameters": schema}})

    def open(self, client, request, stream=False):
        """Starts the call: its result, or something to await on an async client (for Gemini, pass `client.aio`)."""
        if self.name == "converse":
            return (client.converse_stream if stream else client.converse)(**request)
        if self.name == "gemini":
            return (client.models.generate_content_stream if stream else client.models.generate_content)(**request)
        resource = client.chat.completions if self.name in ("chat", "gateway") else getattr(client, self.name)
        return resource.create(**request, **({"stream": True} if stream else {}))

    def events(self, stream):
        return stream["stream"] if self.name == "converse" else stream

    def call(self, client, request, stream=False):
        """Makes the call, reads it to its end, and returns its stats."""
        result = self.open(client, request, stream)
        if stream:
            list(self.events(result))
        return cachewrap.stats(result)

    def ask(self, client, *args, stream=False, **kwargs):
        return self.call(client, self.request(*args, **kwargs), stream)


MESSAGES = Api("messages", "anthropic", "claude-opus-5")
"""Takes late system messages and does not bind thinking."""
BINDING = Api("messages", "anthropic", "claude-sonnet-5-5")
CHAT = Api("chat", "openai", "gpt-6.1-sol")
RESPONSES = Api("responses", "openai", "gpt-6.1-sol")
GATEWAY = Api("gateway", "openai", "anthropic/claude-sonnet-4.6", "openrouter")
CONVERSE = Api("converse", "bedrock", "us.anthropic.claude-sonnet-4-6")
GEMINI = Api("gemini", "gemini", "gemini-3.8-flash")
MARKING = (MESSAGES, CHAT, RESPONSES, GATEWAY, CONVERSE)
ALL = (*MARKING, GEMINI)


def on(*apis):
    return pytest.mark.parametrize("api", apis, ids=lambda api: "binding" if api is BINDING else api.name)
