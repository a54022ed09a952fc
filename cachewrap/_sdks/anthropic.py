"""The anthropic SDK is patched at `_request`, where the body is plain data and the SDK's retries have yet to begin.

Its documented middleware is not used. It runs once per attempt, is lost by `with_options(middleware=...)`, and its
mere presence changes the bytes of a raw Bedrock stream.
"""

import time
from inspect import signature
from typing import Any

import anthropic
from anthropic._base_client import AsyncAPIClient, SyncAPIClient

from cachewrap._base.data import Json, dig, without
from cachewrap._base.drivers import Driver
from cachewrap._base.guard import Guard
from cachewrap._call.outcome import Outcome
from cachewrap._dialects.messages import MESSAGES
from cachewrap._dialects.reader import Dialect
from cachewrap._sdks import is_async
from cachewrap._sdks.adapter import Method, Streamed, plain, provider_of, send_prewarm
from cachewrap._sdks.stainless import USER_TURN, Stainless, StainlessAdapter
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


class Messages(Stainless):
    sdk = anthropic
    helpers = "anthropic.lib.streaming"
    aliased = ("headers",)
    method = "_request"
    dialect = MESSAGES
    maker_priced = True


class Batch(Messages):
    billed = False
    is_batch = True

    def follow(self, outcome: Outcome, result: Any) -> Any:
        outcome.record.end(complete=True)
        link(result, outcome.record)
        return result


class BatchResults(Messages):
    """Each result carries its own stats. They go to no step or hook, since results can be fetched many times."""

    billed = False

    def follow(self, outcome: Outcome, result: Any) -> Any:
        def attach(entry: Any) -> None:
            with _RESULTS:
                record = outcome.record.beside("call", time.time())
                link(entry, record)
                if message := dig(entry, "result", "message"):
                    record.see_batch_result(message)
                    link(message, record)

        if not self.raw:
            result._iterator = self.driver.tap(result._iterator, attach)
        return result


_POSTS = {"/v1/messages": Messages, "/v1/messages/batches": Batch}


class Anthropic(StainlessAdapter):
    method = Messages.method
    clients = (SyncAPIClient, AsyncAPIClient)
    responses = (
        anthropic.BaseModel,
        anthropic.Stream,
        anthropic.AsyncStream,
        anthropic.APIResponse,
        anthropic.AsyncAPIResponse,
    )

    def request_class(self, method: str, path: str) -> type[Stainless] | None:
        if method == "post":
            return _POSTS.get(path)
        return BatchResults if "/messages/batches/" in path and path.endswith("/results") else None

    def provider(self, client: Any, url: str) -> str:
        for kind in client.__class__.__mro__:
            if cloud := _CLOUDS.get(kind.__name__.removeprefix("Async")):
                return cloud
        return provider_of(url, "anthropic")

    def read(self, request: Json, provider: str, model: str) -> tuple[Dialect, Json]:
        return MESSAGES, plain(request)

    def streamed(self, method: Method) -> Streamed | None:
        resource: Any = getattr(method, "__self__", None)  # a raw response's method has none

        async def whole_reply(request: Json) -> Any:
            manager = resource.stream(**without(request, "stream"))
            if is_async(resource):
                async with manager as stream:
                    return await stream.get_final_message()
            with manager as stream:
                return stream.get_final_message()

        return whole_reply if hasattr(resource, "stream") and method.__name__ in ("create", "parse") else None

    async def warm(self, client: Any, request: Json, driver: Driver) -> Any:
        is_beta = request.keys() - signature(client.messages.create).parameters.keys() - {"output_format"}
        resource = client.beta.messages if is_beta else client.messages
        method = resource.parse if "output_format" in request else resource.create
        return await send_prewarm(driver, method, request | {"max_tokens": 1}, "messages", USER_TURN)


ADAPTER = Anthropic()
