"""Works out from a logged URL what an SDK's adapter would know of its client: the API, the provider and the prices."""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from cachewrap._base.data import digest
from cachewrap._base.rules import Rules, provider_at, rules_for
from cachewrap._dialects.choice import api_at
from cachewrap._dialects.reader import Dialect
from cachewrap._stats.prices import Pricing, is_regional, sellers_for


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
    return api_at(url) is not None


@lru_cache(1024)
def endpoint_at(url: str, model: str, account: str, behind_litellm: str | None, hints: Hints) -> Endpoint:
    """`model` is the body's, if it names one."""
    api = api_at(url)
    assert api, "only a model call has an endpoint"
    requested = model or api.model
    parts = urlsplit(url)
    model = hints.model or requested
    provider = hints.provider or behind_litellm or provider_at(parts.hostname or "")
    is_assumed = provider == "unknown" and not hints.provider and _sells(api.maker, model)
    provider = api.maker if is_assumed else provider
    dialect = api.dialect("litellm" if behind_litellm else provider, model)
    rules = rules_for(provider, dialect.editor.name, model, None)
    sellers = sellers_for(provider, api.maker in ("anthropic", "gemini"), bool(hints.model))
    pricing = Pricing(sellers, (model,), rules, None, 0.0, is_regional(provider, url))
    key = digest(parts.netloc, account, requested, dialect.editor.name)
    return Endpoint(dialect, provider, is_assumed, model, rules, key, pricing)


def _sells(provider: str, model: str) -> bool:
    return Pricing(sellers_for(provider, False, False), (model,), Rules(), None, 0.0).rates(0) is not None
