"""Each wire format has a module here. This one chooses among them, by the URL and the provider and model behind it."""

import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from cachewrap._base.rules import table
from cachewrap._dialects.converse import CONVERSE, NOVA, OPAQUE
from cachewrap._dialects.gemini import GENERATE, INTERACTIONS
from cachewrap._dialects.messages import MESSAGES
from cachewrap._dialects.openai import CHAT, GATEWAY, GATEWAY_RESPONSES, RESPONSES
from cachewrap._dialects.reader import Dialect


def chat_dialect(provider: str, model: str) -> Dialect:
    return GATEWAY if _takes_cache_control(provider, "chat", model) else CHAT


def responses_dialect(provider: str, model: str) -> Dialect:
    return GATEWAY_RESPONSES if _takes_cache_control(provider, "responses", model) else RESPONSES


def invoke_dialect(model: str) -> Dialect:
    if "claude" in model.lower():
        return MESSAGES
    return NOVA if "nova" in model.lower() else OPAQUE


def _takes_cache_control(provider: str, api: str, model: str) -> bool:
    pattern = table()["providers"][provider].get("cache_control", {}).get(api)
    return bool(pattern and re.search(pattern, model.lower()))


class Api(NamedTuple):
    maker: str
    dialect: Callable[[str, str], Dialect]
    """It gives the dialect for a provider and a model."""
    cloud: str | None = None
    """This provider is proved by the path alone, at any host."""
    model: str = ""
    """The path may name the model. Otherwise the body does."""


_APIS = {
    r"/v1/messages": Api("anthropic", lambda *_: MESSAGES),
    r"/models/(?P<model>claude[^/]*):(r|streamR)awPredict": Api("anthropic", lambda *_: MESSAGES, cloud="vertex"),
    r"(/deployments/(?P<model>[^/]+))?/chat/completions": Api("openai", chat_dialect),
    r"(/deployments/(?P<model>[^/]+))?/responses": Api("openai", responses_dialect),
    r"/model/(?P<model>.+)/converse(-stream)?": Api("bedrock", lambda *_: CONVERSE, cloud="bedrock"),
    r"/model/(?P<model>.+)/invoke(-with-response-stream)?": Api(
        "bedrock", lambda _, model: invoke_dialect(model), cloud="bedrock"
    ),
    r"/google/models/(?P<model>[^/]+):(g|streamG)enerateContent": Api("gemini", lambda *_: GENERATE, cloud="vertex"),
    r"/models/(?P<model>[^/]+):(g|streamG)enerateContent": Api("gemini", lambda *_: GENERATE),
    r"/v1\w*/interactions": Api("gemini", lambda *_: INTERACTIONS),
}


def api_at(url: str) -> Api | None:
    """Returns the API that a URL or a path ends in, or None if it is not one that calls a model."""
    path = unquote(urlsplit(url).path)
    for ending, api in _APIS.items():
        if found := re.search(f"{ending}/?$", path):
            return api._replace(model=found.groupdict().get("model") or "")
    return None
