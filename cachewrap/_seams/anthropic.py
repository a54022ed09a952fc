"""The anthropic SDK, at `_request`: after the body has become plain data, and outside the SDK's retries.

Its documented middleware is not used. It runs once per attempt, is lost by `with_options(middleware=...)`, and its
mere presence changes the bytes of a raw Bedrock stream.
"""

from collections.abc import AsyncIterator, Callable
from functools import lru_cache, partial
from inspect import signature
from typing import Any

import anthropic
from anthropic._base_client import AsyncAPIClient, SyncAPIClient
from anthropic.lib import streaming

from .._attach import add_property, link
from .._batch import mark_batch
from .._call import Call
from .._core.dialect import Json, dig, without
from .._dialects.messages import MESSAGES
from .._drivers import SYNC, Driver
from .._exchange import Exchange
from .._guard import Guard
from .._options import Options
from .._rules import rules_for
from . import stainless
from .patch import PLACEHOLDER, Patch, address, provider_of, with_placeholder

_GUARD = Guard("a batch's result could not be read, so it has no stats")
_CLOUDS = {"Bedrock": "bedrock", "Vertex": "vertex", "Foundry": "azure", "AWS": "anthropic", "GoogleCloud": "anthropic"}
_IDENTITY = ("api_key", "auth_token", "aws_profile", "aws_region", "project_id", "region", "workspace_id")


class Messages(stainless.Stainless):
    sdk = anthropic
    dialect = MESSAGES
    maker_priced = True

    def __init__(self, client: Any, *args: Any) -> None:
        super().__init__(client, *args)
        url, cloud = str(client.base_url), _cloud(type(client))
        self.provider = provider_of(url, cloud or "anthropic", only=bool(cloud))
        held = vars(client)
        lasting_key = None if held.get("aws_session_token") else held.get("aws_access_key")
        self.address = address(url, lasting_key, *map(held.get, _IDENTITY), self.headers.get("anthropic-workspace-id"))


class TokenCount(Messages):
    """Counting checks signed thinking too, so it may need the layout that the conversation was sent in."""

    billed = False

    def follow(self, call: Call, result: Any) -> Any:
        return result


class Batch(Messages):
    """Creating a batch: markers only, since a batch reports no error that could undo a rewrite."""

    billed = False

    def rewrite(self, call: Call) -> None:
        requests = self.body["requests"]
        marked = mark_batch(
            [request["params"] for request in requests], partial(self._rules, call.options), call.options
        )
        if any(new is not old["params"] for new, old in zip(marked, requests, strict=True)):
            call.request.body = self.body | {
                "requests": [old | {"params": new} for new, old in zip(marked, requests, strict=True)]
            }
            call.request.changes.append("marked what the batch's requests share")
            call.record.changes = tuple(call.request.changes)

    def follow(self, call: Call, result: Any) -> Any:
        call.record.partial = False
        link(result, call.record)
        return result

    def _rules(self, options: Options, model: str) -> Any:
        return rules_for(
            options.provider or self.provider, MESSAGES.name, options.hinted_model(model) or model, options.rules
        )


class BatchResults(Messages):
    """Each result carries its own stats. They go to no step or hook, since results can be fetched many times."""

    billed = False

    def follow(self, call: Call, result: Any) -> Any:
        def attach(entry: Any) -> Any:
            with _GUARD:
                record = call.upkeep_record("call")
                if message := dig(entry, "result", "message"):
                    record.tariff = record.tariff._replace(models=(message.model,), context=(("processing", "batch"),))
                    record.labels["model"] = message.model
                    record.see(message)
                    link(message, record)
                link(entry, record)
            return entry

        async def attach_all(entries: AsyncIterator[Any]) -> AsyncIterator[Any]:
            async for entry in entries:
                yield attach(entry)

        if not self.raw:
            result._iterator = map(attach, result._iterator) if self.driver is SYNC else attach_all(result._iterator)
        return result


@lru_cache(32)
def _cloud(kind: type) -> str | None:
    return next(
        (
            name
            for base in kind.__mro__
            for word, name in _CLOUDS.items()
            if word in base.__name__ and base.__module__.startswith("anthropic.")
        ),
        None,
    )


_EXCHANGES = {"/v1/messages": Messages, "/v1/messages/count_tokens": TokenCount, "/v1/messages/batches": Batch}


def _describe(
    client: Any, driver: Driver, original: Callable[..., Any], cast_to: Any, options: Any, extras: Json
) -> Exchange | None:
    path = options.url.partition("?")[0]
    if options.method.lower() == "post" and isinstance(options.json_data, dict) and (kind := _EXCHANGES.get(path)):
        return kind(client, driver, original, cast_to, options, extras)
    if "/messages/batches/" in path and path.endswith("/results"):
        return BatchResults(client, driver, original, cast_to, options, extras)
    return None


def accepts(client: Any) -> bool:
    return isinstance(client, SyncAPIClient | AsyncAPIClient)


def install(client: Any, patch: Patch) -> None:
    stainless.install(client, patch, "_request", _describe, isinstance(client, AsyncAPIClient), install)
    helpers = (
        streaming.MessageStream,
        streaming.AsyncMessageStream,
        streaming.BetaMessageStream,
        streaming.BetaAsyncMessageStream,
    )
    add_property(
        anthropic.BaseModel,
        anthropic.Stream,
        anthropic.AsyncStream,
        anthropic.APIResponse,
        anthropic.AsyncAPIResponse,
        *helpers,
    )


def warm(client: Any, request: Json) -> tuple[Callable[[], Any], bool, bool]:
    """The SDK call that carries a pre-warm, whether it ends in a placeholder turn, and whether it is async."""
    turns, has_placeholder = with_placeholder(request.get("messages"), {"role": "user", "content": PLACEHOLDER})
    request = without(request, "stream") | {"messages": turns, "max_tokens": 1}
    is_beta = request.keys() - signature(client.messages.create).parameters.keys() - {"output_format"}
    resource = client.beta.messages if is_beta else client.messages
    method = resource.parse if "output_format" in request else resource.create
    return partial(method, **request), has_placeholder, isinstance(client, AsyncAPIClient)
