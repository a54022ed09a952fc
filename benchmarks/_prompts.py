"""One agent's conversation, written for each API. Every call builds new objects, strings included."""

import json
import random
from base64 import b64encode
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

TOOLS, SYSTEM_CHARACTERS, MESSAGE_CHARACTERS, IMAGE_BYTES = 20, 20_000, 500, 5_000_000
_WORDS = ("ledger", "parcel", "depot", "driver", "route", "invoice", "weigh", "label", "the", "a", "must", "never")
_CYCLE = ("user", "call", "result", "call", "result", "assistant")


@cache
def prose(characters: int, seed: object) -> bytes:
    words = random.Random(str(seed))
    paragraphs = (" ".join(words.choices(_WORDS, k=60)).capitalize() + "." for _ in range(characters // 200 + 1))
    return "\n\n".join(paragraphs)[: characters - 1].encode() + b"."


@cache
def _image() -> bytearray:
    return bytearray(random.Random(0).randbytes(IMAGE_BYTES))


@dataclass(frozen=True)
class Turn:
    kind: str
    """user, assistant, call or result."""
    text: str
    call_id: str
    image: bytes | None = None

    @property
    def role(self) -> str:
        return "user" if self.kind in ("user", "result") else "assistant"

    @property
    def arguments(self) -> dict:
        return {"query": self.text, "limit": 10}

    @property
    def base64(self) -> str:
        return b64encode(self.image).decode()


@dataclass(frozen=True)
class Prompt:
    system: str
    tools: list[tuple[str, str, dict]]
    """Name, description and schema."""
    turns: list[Turn]


def prompt(
    conversation: int, messages: int, *, image: bool = False, clock: float | None = None, small: bool = False
) -> Prompt:
    """The first `messages` of a conversation. `clock` is a time to put in the system prompt.

    A `small` one has a single tool and messages of 40 characters.
    """
    system = prose(SYSTEM_CHARACTERS, "system").decode()
    if clock is not None:
        now = datetime.fromtimestamp(clock, UTC)
        system = system.replace("\n\n", f"\n\nCurrent time: {now.isoformat()}\n\n", 1)
    tools = [(f"tool_{n}", prose(400, f"tool {n}").decode(), _schema()) for n in range(1 if small else TOOLS)]
    turns = [
        Turn(
            kind=_CYCLE[n % len(_CYCLE)],
            text=f"Case {conversation:06}. {prose((40 if small else MESSAGE_CHARACTERS) - 13, n).decode()}",
            call_id=f"call_{conversation:06}_{(n + 1) // 2}",
            image=bytes(_image()) if image and n == 0 else None,
        )
        for n in range(messages)
    ]
    return Prompt(system, tools, turns)


def short_lines(conversation: int, question: int) -> Prompt:
    """A megabyte of short lines, which each conversation has its own of, and then a question."""
    table = "".join(f"{conversation},{row},open\n" for row in range(80_000))[:1_000_000]
    tools = [("tool_0", "Looks a row up.", _schema())]
    return Prompt("Answer from the table.", tools, [Turn("user", f"{table}\nQuestion {question}?", "")])


def _schema() -> dict:
    query = {"type": "string", "description": "What to look for."}
    limit = {"type": "integer", "description": "The most results to return."}
    return {"type": "object", "properties": {"query": query, "limit": limit}, "required": ["query"]}


def messages(prompt: Prompt) -> dict:
    def content(turn: Turn) -> str | list:
        if turn.kind == "call":
            return [{"type": "tool_use", "id": turn.call_id, "name": "tool_0", "input": turn.arguments}]
        if turn.kind == "result":
            return [{"type": "tool_result", "tool_use_id": turn.call_id, "content": turn.text}]
        if turn.image:
            source = {"type": "base64", "media_type": "image/png", "data": turn.base64}
            return [{"type": "image", "source": source}, {"type": "text", "text": turn.text}]
        return turn.text

    return {
        "max_tokens": 4096,
        "system": prompt.system,
        "tools": [{"name": name, "description": text, "input_schema": schema} for name, text, schema in prompt.tools],
        "messages": [{"role": turn.role, "content": content(turn)} for turn in prompt.turns],
    }


def chat(prompt: Prompt) -> dict:
    def message(turn: Turn) -> dict:
        if turn.kind == "call":
            function = {"name": "tool_0", "arguments": json.dumps(turn.arguments)}
            return {"role": "assistant", "tool_calls": [{"id": turn.call_id, "type": "function", "function": function}]}
        if turn.kind == "result":
            return {"role": "tool", "tool_call_id": turn.call_id, "content": turn.text}
        if turn.image:
            image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{turn.base64}"}}
            return {"role": "user", "content": [image, {"type": "text", "text": turn.text}]}
        return {"role": turn.role, "content": turn.text}

    return {
        "tools": [{"type": "function", "function": function} for function in _functions(prompt, "parameters")],
        "messages": [{"role": "system", "content": prompt.system}, *map(message, prompt.turns)],
    }


def responses(prompt: Prompt) -> dict:
    def item(turn: Turn) -> dict:
        if turn.kind == "call":
            arguments = json.dumps(turn.arguments)
            return {"type": "function_call", "call_id": turn.call_id, "name": "tool_0", "arguments": arguments}
        if turn.kind == "result":
            return {"type": "function_call_output", "call_id": turn.call_id, "output": turn.text}
        if turn.image:
            image = {"type": "input_image", "image_url": f"data:image/png;base64,{turn.base64}"}
            return {"role": "user", "content": [image, {"type": "input_text", "text": turn.text}]}
        return {"role": turn.role, "content": turn.text}

    return {
        "tools": [{"type": "function", **function} for function in _functions(prompt, "parameters")],
        "input": [{"role": "developer", "content": prompt.system}, *map(item, prompt.turns)],
    }


def gemini(prompt: Prompt) -> dict:
    def parts(turn: Turn) -> list:
        if turn.kind == "call":
            return [{"function_call": {"name": "tool_0", "args": turn.arguments}}]
        if turn.kind == "result":
            return [{"function_response": {"name": "tool_0", "response": {"output": turn.text}}}]
        images = [{"inline_data": {"mime_type": "image/png", "data": turn.image}}] if turn.image else []
        return [*images, {"text": turn.text}]

    tools = [{"function_declarations": _functions(prompt, "parameters_json_schema")}]
    return {
        "config": {"system_instruction": prompt.system, "tools": tools},
        "contents": [{"role": turn.role.replace("assistant", "model"), "parts": parts(turn)} for turn in prompt.turns],
    }


def converse(prompt: Prompt) -> dict:
    def content(turn: Turn) -> list:
        if turn.kind == "call":
            return [{"toolUse": {"toolUseId": turn.call_id, "name": "tool_0", "input": turn.arguments}}]
        if turn.kind == "result":
            return [{"toolResult": {"toolUseId": turn.call_id, "content": [{"text": turn.text}]}}]
        images = [{"image": {"format": "png", "source": {"bytes": turn.image}}}] if turn.image else []
        return [*images, {"text": turn.text}]

    specs = [
        {"name": name, "description": text, "inputSchema": {"json": schema}} for name, text, schema in prompt.tools
    ]
    return {
        "system": [{"text": prompt.system}],
        "toolConfig": {"tools": [{"toolSpec": spec} for spec in specs]},
        "messages": [{"role": turn.role, "content": content(turn)} for turn in prompt.turns],
    }


def _functions(prompt: Prompt, schema_field: str) -> list[dict]:
    return [{"name": name, "description": text, schema_field: schema} for name, text, schema in prompt.tools]
