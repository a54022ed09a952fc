"""The openai SDK, at `request`: after the body has become plain data, and outside the SDK's retries."""

from collections.abc import Callable
from functools import partial
from typing import Any

import openai
from openai._legacy_response import LegacyAPIResponse
from openai.lib.streaming.chat import AsyncChatCompletionStream, ChatCompletionStream
from openai.lib.streaming.responses import AsyncResponseStream, ResponseStream

from .._attach import add_property
from .._core.dialect import Json, without
from .._dialects.openai import CHAT, GATEWAY, RESPONSES
from .._drivers import Driver
from .._exchange import Exchange
from . import stainless
from .patch import PLACEHOLDER, Patch, address, provider_of, with_placeholder

_DIALECTS = {"/chat/completions": CHAT, "/responses": RESPONSES}
_CLAUDE_GATEWAYS = ("openrouter", "litellm", "bifrost")


class Completion(stainless.Stainless):
    sdk = openai

    def __init__(self, client: Any, *args: Any) -> None:
        super().__init__(client, *args)
        self.dialect = _DIALECTS[self.options.url.partition("?")[0]]
        url, is_azure = str(client.base_url), isinstance(client, openai.AzureOpenAI | openai.AsyncAzureOpenAI)
        self.provider = provider_of(url, "azure" if is_azure else "openai", only=is_azure)
        lasting_key = None if getattr(client, "_api_key_provider", None) else client.api_key
        self.address = address(url, lasting_key, client.organization)

    def settle(self, provider: str, model: str) -> None:
        if self.dialect is CHAT and provider in _CLAUDE_GATEWAYS and "claude" in model.lower():
            self.dialect = GATEWAY


def _describe(
    client: Any, driver: Driver, original: Callable[..., Any], cast_to: Any, options: Any, extras: Json
) -> Exchange | None:
    is_covered = options.method.lower() == "post" and options.url.partition("?")[0] in _DIALECTS
    return (
        Completion(client, driver, original, cast_to, options, extras)
        if is_covered and isinstance(options.json_data, dict)
        else None
    )


def accepts(client: Any) -> bool:
    return isinstance(client, openai.OpenAI | openai.AsyncOpenAI)


def install(client: Any, patch: Patch) -> None:
    stainless.install(client, patch, "request", _describe, isinstance(client, openai.AsyncOpenAI), install)
    raw = (LegacyAPIResponse, openai.APIResponse, openai.AsyncAPIResponse)
    helpers = (ChatCompletionStream, AsyncChatCompletionStream, ResponseStream, AsyncResponseStream)
    add_property(openai.BaseModel, openai.Stream, openai.AsyncStream, *raw, *helpers)


def warm(client: Any, request: Json) -> tuple[Callable[[], Any], bool, bool]:
    """The SDK call that carries a pre-warm, whether it ends in a placeholder turn, and whether it is async."""
    resource, name = (client.chat.completions, "messages") if "messages" in request else (client.responses, "input")
    turns, has_placeholder = with_placeholder(request.get(name), {"role": "user", "content": PLACEHOLDER})
    parses = "text_format" in request or isinstance(request.get("response_format"), type)
    call = partial(
        resource.parse if parses else resource.create, **without(request, "stream", "stream_options") | {name: turns}
    )
    return call, has_placeholder, isinstance(client, openai.AsyncOpenAI)
