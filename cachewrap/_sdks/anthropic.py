"""The anthropic SDK, at `_request`: after the body has become plain data, and outside the SDK's retries.

Its documented middleware is not used. It runs once per attempt, is lost by `with_options(middleware=...)`, and its
mere presence changes the bytes of a raw Bedrock stream.
"""

import time
from collections.abc import AsyncIterator, Callable
from functools import cache
from inspect import signature
from typing import Any

import anthropic
from anthropic._base_client import AsyncAPIClient, SyncAPIClient

from cachewrap._base.data import Json, dig, without
from cachewrap._base.drivers import SYNC, Driver
from cachewrap._base.guard import Guard
from cachewrap._call.outcome import Outcome
from cachewrap._dialects.messages import MESSAGES
from cachewrap._sdks.adapter import PLACEHOLDER, address, provider_of, warming_up
from cachewrap._sdks.stainless import Stainless, StainlessAdapter
from cachewrap._stats.attach import link

_RESULTS = Guard("a batch's result could not be read, so it has no stats")
_CLOUDS = {
    "AnthropicAWS": "anthropic",
    "AnthropicBedrock": "bedrock",
    "AnthropicBedrockMantle": "bedrock",
    "AnthropicFoundry": "azure",
    "AnthropicGoogleCloud": "anthropic",
    "AnthropicVertex": "vertex",
}
_IDENTITY = ("api_key", "auth_token", "aws_profile", "aws_region", "project_id", "region", "workspace_id")


@cache
def _cloud_of(kind: type) -> str | None:
    return next(filter(None, (_CLOUDS.get(base.__name__.removeprefix("Async")) for base in kind.__mro__)), None)


class Messages(Stainless):
    sdk = anthropic
    helpers = "anthropic.lib.streaming"
    aliased = ("headers",)
    method = "_request"
    dialect = MESSAGES
    maker_priced = True

    def identify(self, client: Any) -> None:
        url, held = str(client.base_url), vars(client)
        self.url, self.provider = url, _cloud_of(client.__class__) or provider_of(url, "anthropic")
        lasting_key = None if held.get("aws_session_token") else held.get("aws_access_key")
        self.address = address(url, lasting_key, *map(held.get, _IDENTITY), self.headers.get("anthropic-workspace-id"))


class Batch(Messages):
    billed, is_batch = False, True

    def follow(self, outcome: Outcome, result: Any) -> Any:
        outcome.record.partial = False
        link(result, outcome.record)
        return result


class BatchResults(Messages):
    """Each result carries its own stats. They go to no step or hook, since results can be fetched many times."""

    billed = False

    def follow(self, outcome: Outcome, result: Any) -> Any:
        def attach(entry: Any) -> Any:
            with _RESULTS:
                record = outcome.record.beside("call", time.time())
                link(entry, record)
                if message := dig(entry, "result", "message"):
                    record.pricing = record.pricing._replace(
                        models=(message.model,), context=(("processing", "batch"),)
                    )
                    record.labels["model"] = message.model
                    record.see(message)
                    link(message, record)
            return entry

        if not self.raw:
            result._iterator = (map if self.driver is SYNC else _map_async)(attach, result._iterator)
        return result


async def _map_async(function: Callable[[Any], Any], items: AsyncIterator[Any]) -> AsyncIterator[Any]:
    async for item in items:
        yield function(item)


_POSTS = {"/v1/messages": Messages, "/v1/messages/batches": Batch}


class Anthropic(StainlessAdapter):
    method = "_request"
    sync_client, async_client = SyncAPIClient, AsyncAPIClient
    responses = (
        *(anthropic.BaseModel, anthropic.Stream, anthropic.AsyncStream),
        *(anthropic.APIResponse, anthropic.AsyncAPIResponse),
    )

    def request_class(self, method: str, path: str) -> type[Stainless] | None:
        if method == "post":
            return _POSTS.get(path)
        return BatchResults if "/messages/batches/" in path and path.endswith("/results") else None

    async def warm(self, client: Any, request: Json, driver: Driver) -> Any:
        is_beta = request.keys() - signature(client.messages.create).parameters.keys() - {"output_format"}
        resource = client.beta.messages if is_beta else client.messages
        method = resource.parse if "output_format" in request else resource.create
        with warming_up(request.get("messages"), {"role": "user", "content": PLACEHOLDER}) as turns:
            return await driver.result(method(**without(request, "stream") | {"messages": turns, "max_tokens": 1}))


ADAPTER = Anthropic()
