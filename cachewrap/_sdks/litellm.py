"""LiteLLM, where it sends a request that it has already translated: inside its retries, fallbacks and Router.

Most requests go through its two HTTP handlers. The rest go through openai clients, which that SDK's adapter covers.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from weakref import WeakSet

import litellm
from litellm.litellm_core_utils.llm_response_utils.response_metadata import ResponseMetadata
from litellm.llms.azure.common_utils import BaseAzureLLM
from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler, HTTPHandler
from litellm.llms.custom_httpx.llm_http_handler import BaseLLMHTTPHandler
from litellm.llms.openai.openai import OpenAIChatCompletion
from litellm.responses.streaming_iterator import BaseResponsesAPIStreamingIterator

from cachewrap._base.data import Json
from cachewrap._base.drivers import Driver
from cachewrap._base.guard import Guard
from cachewrap._call import steps
from cachewrap._call.outcome import COUNTING
from cachewrap._sdks import litellm_signing, openai
from cachewrap._sdks.adapter import Adapter
from cachewrap._sdks.litellm_posts import add_to_call, describe, logging_object
from cachewrap._sdks.patch import Method, Patch
from cachewrap._stats.attach import add_property, link, linked, wrapping_attributes
from cachewrap._stats.collector import Record, Totals

_ADOPTING = Guard("an openai client of LiteLLM's could not be wrapped, so it was left as it is")

wrapping_attributes.extend(("logging_obj", "litellm_custom_stream_wrapper"))


class LiteLLM(Adapter):
    def accepts(self, client: Any) -> bool:
        return client is litellm

    def is_async(self, client: Any) -> bool:
        return False

    def install(self, client: Any, patch: Patch) -> None:
        takes = ("url", "data", "json", "headers", "stream", "timeout", "logging_obj")
        patch.intercept(HTTPHandler, "post", describe, False, takes)
        patch.intercept(AsyncHTTPHandler, "post", describe, True, takes)
        litellm_signing.install(patch)

        adopted: WeakSet[Any] = WeakSet()
        patch.around(OpenAIChatCompletion, "_get_openai_client", partial(_adopt, patch, adopted), ("client",))
        patch.around(BaseAzureLLM, "get_azure_openai_client", partial(_adopt, patch, adopted), ("client",))
        patch.on_undo.append(partial(_release, adopted))

        patch.around(BaseLLMHTTPHandler, "response_api_handler", _respond, ("logging_obj",))
        patch.around(ResponseMetadata, "set_hidden_params", _attach, ("logging_obj",))
        patch.around(ThreadPoolExecutor, "submit", _submit)
        add_property(litellm.ModelResponse, litellm.ResponsesAPIResponse)
        add_property(litellm.CustomStreamWrapper, BaseResponsesAPIStreamingIterator)

    async def warm(self, client: Any, request: Json, driver: Driver) -> Any:
        raise TypeError("prewarm cannot go through LiteLLM. Use step(keep_alive=True) to keep a call's prefix warm.")


def _adopt(patch: Patch, adopted: WeakSet[Any], original: Method, /, *args: Any, **kwargs: Any) -> Any:
    """LiteLLM's own openai clients take its options. One that the caller passed is the caller's to wrap."""
    client = original(*args, **kwargs)
    if client is not kwargs.get("client") and openai.ADAPTER.accepts(client):
        with _ADOPTING:
            openai.ADAPTER.cover(client, patch.options)
            adopted.add(client)
    return client


def _release(adopted: WeakSet[Any]) -> None:
    for patch in filter(None, map(openai.ADAPTER.patch_of, adopted)):
        patch.undo()


def _submit(original: Method, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Carries the step into the thread pools that LiteLLM makes for itself, which the caller cannot bind."""
    if (step := steps.current.get()) and str(getattr(function, "__module__", "")).startswith("litellm."):
        function = step.bind(function)
    return original(function, *args, **kwargs)


def _respond(original: Method, /, *args: Any, **kwargs: Any) -> Any:
    with logging_object.set(kwargs.get("logging_obj")):
        return original(*args, **kwargs)


def _attach(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Here the response that LiteLLM has built meets the logging object that went with its requests."""
    with COUNTING:
        response, logging = original.__self__.result, args[0] if args else kwargs["logging_obj"]
        if getattr(response, "make_call", None):  # a stream that is sent at its first read
            response.make_call = steps.bind(steps.current.get(), response.make_call)
        if kwargs.get("cache_hit") and not linked(logging):  # LiteLLM's own cache answered, so no call was made
            link(logging, Totals())
        # An openai client's stream is let go at its end. Its plain response is known by the id that LiteLLM copies.
        if not linked(logging) and isinstance(record := linked(getattr(response, "completion_stream", None)), Record):
            add_to_call(logging, record)
        if (source := linked(logging)) and hasattr(response, "__weakref__") and not linked(response):
            link(response, source)
    return original(*args, **kwargs)


ADAPTER = LiteLLM()
