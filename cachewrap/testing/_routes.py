"""Which API a request is for, and who sent it."""

import json
import re
import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

from cachewrap.testing import _anthropic, _bedrock, _chat, _gemini, _gpt, _interactions, _responses
from cachewrap.testing._call import Call
from cachewrap.testing._wire import Answer, Json, Received, Refusal


class Route(NamedTuple):
    pattern: str
    """Matches the end of the path, so that any base URL works."""
    api: str
    answer: Callable[[Call], Answer]
    error: Callable[[Refusal], Answer]


def _unknown(call: Call) -> Answer:
    raise Refusal(f"The fake provider does not serve {call.request.method} {call.request.path}", 404)


_BEDROCK = r"/model/(?P<model>.+)/"
_GOOGLE = r"/models/(?P<model>[^/]+):"
_VERTEX_PARENT = r"(?P<parent>projects/[^/]+/locations/[^/]+/)?"
_ROUTES = [
    Route(
        r"/messages/count_tokens|/count-tokens:rawPredict", "count_tokens", _anthropic.count_tokens, _anthropic.error
    ),
    Route(r"/messages/batches(/(?P<id>\w+)(?P<results>/results)?)?", "batches", _anthropic.batches, _anthropic.error),
    Route(rf"/messages|{_GOOGLE}(raw|(?P<stream>streamRaw))Predict", "messages", _anthropic.messages, _anthropic.error),
    Route(r"(/deployments/(?P<model>[^/]+))?/chat/completions", "chat", _chat.completions, _gpt.error),
    Route(r"(/deployments/(?P<model>[^/]+))?/responses", "responses", _responses.responses, _gpt.error),
    Route(r"/responses/input_tokens", "count_tokens", _responses.count_tokens, _gpt.error),
    Route(rf"{_BEDROCK}converse(?P<stream>-stream)?", "converse", _bedrock.converse, _bedrock.error),
    Route(rf"{_BEDROCK}invoke(?P<stream>-with-response-stream)?", "invoke", _bedrock.invoke, _bedrock.error),
    Route(rf"{_BEDROCK}count-tokens", "count_tokens", _bedrock.count_tokens, _bedrock.error),
    Route(rf"{_GOOGLE}(g|(?P<stream>streamG))enerateContent", "gemini", _gemini.generate_content, _gemini.error),
    Route(rf"{_GOOGLE}countTokens", "count_tokens", _gemini.count_tokens, _gemini.error),
    Route(rf"/{_VERTEX_PARENT}cachedContents(/(?P<id>[^/]+))?", "caches", _gemini.caches, _gemini.error),
    Route(r"/interactions", "interactions", _interactions.interactions, _gemini.error),
    Route(r"", "unknown", _unknown, _gpt.error),
]


def receive(method: str, path: str, headers: dict[str, str], content: bytes) -> tuple[Received, Route, dict[str, str]]:
    """Record a request, and find its route and the named parts of its path."""
    bare = unquote(path.partition("?")[0])
    route, found = next((route, found) for route in _ROUTES if (found := re.search(f"(?:{route.pattern})$", bare)))
    named = {name: value for name, value in found.groupdict().items() if value}
    body = _parse(content)
    model = str(body.get("model") or named.get("model", ""))
    if route.error is _gemini.error:
        model = model.rpartition("/")[2]
    stream = "stream" in named or bool(body.get("stream"))
    return Received(route.api, method, path, headers, body, model, stream, time.perf_counter()), route, named


def credential(headers: dict[str, str]) -> str:
    value = next(filter(None, map(headers.get, ("x-api-key", "api-key", "x-goog-api-key", "authorization"))), "")
    signed = re.search(r"Credential=([^/]+)", value)  # The rest of an AWS signature changes with every request.
    return signed[1] if signed else value.removeprefix("Bearer ")


def _parse(content: bytes) -> Json:
    try:
        body = json.loads(content)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}
