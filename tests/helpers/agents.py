"""An agent's conversation in no API's terms, which a test can damage and then send on any of them."""

import json
from copy import deepcopy
from dataclasses import dataclass, field

from helpers.apis import prose


@dataclass
class Turn:
    role: str
    """It is `user`, `assistant` or `results`."""
    texts: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    """Each call's id and arguments, or each result's id and text."""
    image: str | None = None


@dataclass
class Agent:
    system: str
    turns: list
    tools: list = field(default_factory=lambda: ["look", "find", "edit", "list"])
    extra: dict = field(default_factory=dict)

    def copy(self):
        return deepcopy(self)

    def ask(self, seed, tokens=400, image=None):
        self.turns.append(Turn("user", [prose(tokens, seed)], image=image))

    def answer(self, seed, tokens=150):
        self.turns.append(Turn("assistant", [prose(tokens, ("answer", seed))]))

    def use_tools(self, seed, tokens=600):
        ids = [f"call_{seed}_{number}" for number in range(2)]
        self.turns.append(Turn("assistant", calls=[(one, {"path": one, "depth": 2}) for one in ids]))
        self.turns.append(Turn("results", calls=[(one, prose(tokens, one)) for one in ids]))

    def request(self, api):
        request = api.request(self.system, ["A placeholder."], self.tools, **deepcopy(self.extra))
        request[_field(api)][-1:] = [row for turn in self.turns for row in _rows(api, turn)]
        return request

    def place(self, api, index):
        """How the place of anything in a turn starts."""
        opening = len(api.request(self.system)[_field(api)]) - 1
        return f"{_field(api)}[{opening + sum(len(_rows(api, turn)) for turn in self.turns[:index])}]"


def _field(api):
    return {"responses": "input", "gemini": "contents"}.get(api.name, "messages")


def _rows(api, turn):
    if turn.calls:
        return _results(api, turn.calls) if turn.role == "results" else _calls(api, turn.calls)
    row = api._turn(turn.role, turn.texts)
    if turn.image:
        row["parts" if api.name == "gemini" else "content"].append(_image(api, turn.image))
    return [row]


def _image(api, url):
    return {
        "messages": {"type": "image", "source": {"type": "url", "url": url}},
        "responses": {"type": "input_image", "image_url": url, "detail": "auto"},
        "gemini": {"file_data": {"file_uri": url, "mime_type": "image/png"}},
        "converse": {"image": {"format": "png", "source": {"bytes": b"Converse takes no URL."}}},
    }.get(api.name, {"type": "image_url", "image_url": {"url": url}})


def _calls(api, calls):
    match api.name:
        case "messages":
            parts = [{"type": "tool_use", "id": key, "name": "look", "input": given} for key, given in calls]
        case "converse":
            parts = [{"toolUse": {"toolUseId": key, "name": "look", "input": given}} for key, given in calls]
        case "gemini":
            parts = [{"function_call": {"id": key, "name": "look", "args": given}} for key, given in calls]
            return [{"role": "model", "parts": parts}]
        case "responses":
            return [{"type": "function_call", "call_id": key, **_function(given)} for key, given in calls]
        case _:
            listed = [{"id": key, "type": "function", "function": _function(given)} for key, given in calls]
            return [{"role": "assistant", "tool_calls": listed}]
    return [{"role": "assistant", "content": parts}]


def _function(arguments):
    return {"name": "look", "arguments": json.dumps(arguments)}


def _results(api, results):
    match api.name:
        case "messages":
            parts = [{"type": "tool_result", "tool_use_id": key, "content": text} for key, text in results]
        case "converse":
            parts = [{"toolResult": {"toolUseId": key, "content": [{"text": text}]}} for key, text in results]
        case "gemini":
            named = [{"id": key, "name": "look", "response": {"output": text}} for key, text in results]
            return [{"role": "user", "parts": [{"function_response": one} for one in named]}]
        case "responses":
            return [{"type": "function_call_output", "call_id": key, "output": text} for key, text in results]
        case _:
            return [{"role": "tool", "tool_call_id": key, "content": text} for key, text in results]
    return [{"role": "user", "content": parts}]
