"""Works out from a logged URL what an SDK's adapter would know of its client: the API, the provider and the prices."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from cachewrap._base.data import digest
from cachewrap._base.rules import Rules, provider_at, rules_for
from cachewrap._dialects.choice import chat_dialect, invoke_dialect, responses_dialect
from cachewrap._dialects.converse import CONVERSE
from cachewrap._dialects.gemini import GENERATE, INTERACTIONS
from cachewrap._dialects.messages import MESSAGES
from cachewrap._dialects.reader import Dialect
from cachewrap._stats.prices import Pricing, is_regional, sellers_for

# The end of each API's path, who made the API, and its dialect for a provider and a model.
_APIS: tuple[tuple[str, str, Callable[[str, str], Dialect]], ...] = (
    (r"/v1/messages|/models/(?P<model>claude[^/]+):(?:streamR|r)awPredict", "anthropic", lambda *_: MESSAGES),
    (r"(?:/deployments/(?P<model>[^/]+))?/chat/completions", "openai", chat_dialect),
    (r"(?:/deployments/(?P<model>[^/]+))?/responses", "openai", responses_dialect),
    (r"/model/(?P<model>.+)/converse(?:-stream)?", "bedrock", lambda *_: CONVERSE),
    (r"/model/(?P<model>.+)/invoke(?:-with-response-stream)?", "bedrock", lambda _, model: invoke_dialect(model)),
    (r"/models/(?P<model>[^/]+):(?:streamG|g)enerateContent", "gemini", lambda *_: GENERATE),
    (r"/v1\w*/interactions", "gemini", lambda *_: INTERACTIONS),
)


class Hints(NamedTuple):
    """The user's word on what is behind the log's hosts and model ids, as `wrap` takes it."""

    provider: str | None = None
    model: str | None = None


class Endpoint(NamedTuple):
    dialect: Dialect
    provider: str
    is_assumed: bool
    """The host is not one that we know, and was taken for that of the API's maker."""
    model: str
    rules: Rules
    key: int
    """A digest of whatever decides which cache it reaches."""
    pricing: Pricing


@lru_cache(256)
def is_model_call(url: str) -> bool:
    return any(_match(pattern, url) for pattern, _, _ in _APIS)


@lru_cache(1024)
def endpoint_at(url: str, model: str, account: str, behind_litellm: str | None, hints: Hints) -> Endpoint:
    """`model` is the body's, if it names one."""
    found, maker, choose = next((hit, maker, choose) for end, maker, choose in _APIS if (hit := _match(end, url)))
    requested, parts = model or found.groupdict().get("model") or "", urlsplit(url)
    model = hints.model or requested
    provider = hints.provider or behind_litellm or provider_at(parts.hostname or "")
    is_assumed = provider == "unknown" and not hints.provider and _sells(maker, model)
    provider = maker if is_assumed else provider
    dialect = choose("litellm" if behind_litellm else provider, model)
    rules = rules_for(provider, dialect.editor.name, model, None)
    sellers = sellers_for(provider, maker in ("anthropic", "gemini"), bool(hints.model))
    pricing = Pricing(sellers, (model,), rules, None, 0.0, is_regional(provider, url))
    key = digest(parts.netloc, account, requested, dialect.editor.name)
    return Endpoint(dialect, provider, is_assumed, model, rules, key, pricing)


def _match(pattern: str, url: str) -> re.Match[str] | None:
    return re.search(f"(?:{pattern})/?$", unquote(urlsplit(url).path))


def _sells(provider: str, model: str) -> bool:
    return Pricing(sellers_for(provider, False, False), (model,), Rules(), None, 0.0).rates(0) is not None
