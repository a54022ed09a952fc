"""Which dialect a request is in, where that depends on the model behind the API."""

from cachewrap._dialects.converse import NOVA, OPAQUE
from cachewrap._dialects.messages import MESSAGES
from cachewrap._dialects.openai import CHAT, GATEWAY
from cachewrap._dialects.reader import Dialect

_CLAUDE_GATEWAYS = ("openrouter", "litellm", "bifrost")


def chat_dialect(provider: str, model: str) -> Dialect:
    return GATEWAY if provider in _CLAUDE_GATEWAYS and "claude" in model.lower() else CHAT


def invoke_dialect(model: str) -> Dialect:
    return MESSAGES if "claude" in model.lower() else NOVA if "nova" in model.lower() else OPAQUE
