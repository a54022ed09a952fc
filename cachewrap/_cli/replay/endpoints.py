"""Works out from a logged URL what an SDK's adapter would know of its client."""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from cachewrap._base.rules import provider_at
from cachewrap._call.options import Destination, Options
from cachewrap._dialects.choice import api_at
from cachewrap._dialects.reader import Dialect


class Hints(NamedTuple):
    """The user's word on what is behind the log's hosts and model ids, as `wrap` takes it."""

    provider: str | None = None
    model: str | None = None


class LoggedClient(NamedTuple):
    dialect: Dialect
    provider: str
    model: str
    address: str
    url: str
    maker_priced: bool
    is_assumed: bool = False
    """The host is not one that we know, and was taken for that of the API's maker."""

    def destination(self, options: Options) -> Destination:
        editor = self.dialect.editor
        return options.destination(editor, self.provider, self.model, self.address, self.url, self.maker_priced)


@lru_cache(256)
def is_model_call(url: str) -> bool:
    return api_at(url) is not None


@lru_cache(1024)
def client_at(url: str, model: str, account: str, behind_litellm: str | None, hints: Hints) -> LoggedClient:
    """`model` is the body's, if it names one."""
    api, parts, options = api_at(url), urlsplit(url), Options(**hints._asdict())
    assert api, "only a model call has a client"

    def client_of(provider: str) -> LoggedClient:
        provider, behind = options.behind(provider, model or api.model)
        return LoggedClient(
            dialect=api.dialect("litellm" if behind_litellm else provider, behind),
            provider=provider,
            model=model or api.model,
            address=f"{parts.netloc} {account}",
            url=url,
            maker_priced=api.maker in ("anthropic", "gemini"),
        )

    client = client_of(behind_litellm or provider_at(parts.hostname or ""))
    if client.provider == "unknown" and not hints.provider:
        makers = client_of(api.maker)._replace(maker_priced=False)
        if makers.destination(options).pricing.rates(0):
            return makers._replace(is_assumed=True)
    return client
