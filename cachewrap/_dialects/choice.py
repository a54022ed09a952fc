"""Which dialect a request is in, where that depends on the model behind the API."""

import re

from cachewrap._base.rules import table
from cachewrap._dialects.converse import NOVA, OPAQUE
from cachewrap._dialects.messages import MESSAGES
from cachewrap._dialects.openai import CHAT, GATEWAY, GATEWAY_RESPONSES, RESPONSES
from cachewrap._dialects.reader import Dialect


def chat_dialect(provider: str, model: str) -> Dialect:
    return GATEWAY if _takes_cache_control(provider, "chat", model) else CHAT


def responses_dialect(provider: str, model: str) -> Dialect:
    return GATEWAY_RESPONSES if _takes_cache_control(provider, "responses", model) else RESPONSES


def invoke_dialect(model: str) -> Dialect:
    return MESSAGES if "claude" in model.lower() else NOVA if "nova" in model.lower() else OPAQUE


def _takes_cache_control(provider: str, api: str, model: str) -> bool:
    pattern = table()["providers"][provider].get("cache_control", {}).get(api)
    return bool(pattern and re.search(pattern, model.lower()))
