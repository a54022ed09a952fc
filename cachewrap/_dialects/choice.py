"""Which dialect a request is in, where that depends on the model behind the API."""

from cachewrap._dialects.converse import NOVA, OPAQUE
from cachewrap._dialects.messages import MESSAGES
from cachewrap._dialects.openai import CHAT, GATEWAY, GATEWAY_RESPONSES, RESPONSES
from cachewrap._dialects.reader import Dialect

_CLAUDE_GATEWAYS = ("openrouter", "vercel", "litellm", "bifrost")


def chat_dialect(provider: str, model: str) -> Dialect:
    return GATEWAY if provider in _CLAUDE_GATEWAYS and "claude" in model.lower() else CHAT


def responses_dialect(provider: str, model: str) -> Dialect:
    return GATEWAY_RESPONSES if provider == "openrouter" and "claude" in model.lower() else RESPONSES


def invoke_dialect(model: str) -> Dialect:
    return MESSAGES if "claude" in model.lower() else NOVA if "nova" in model.lower() else OPAQUE
