"""The openai SDK is patched at `request`, where the body is plain data and the SDK's retries have yet to begin."""

from typing import Any

import openai
from openai._legacy_response import LegacyAPIResponse

from cachewrap._base.data import Json
from cachewrap._base.drivers import Driver
from cachewrap._dialects import chat_dialect, responses_dialect
from cachewrap._dialects.reader import Dialect
from cachewrap._sdks.adapter import plain, provider_of, send_prewarm
from cachewrap._sdks.stainless import USER_TURN, Stainless, StainlessAdapter


class Chat(Stainless):
    sdk = openai
    helpers = "openai.lib.streaming.chat"
    aliased = ("headers", "params", "json_data", "extra_json")
    method = "request"

    def settle(self, provider: str, model: str, plans: bool) -> None:
        self.dialect = chat_dialect(provider, model)


class Responses(Chat):
    helpers = "openai.lib.streaming.responses"

    def settle(self, provider: str, model: str, plans: bool) -> None:
        self.dialect = responses_dialect(provider, model)


_POSTS = {"/chat/completions": Chat, "/responses": Responses}


class OpenAI(StainlessAdapter):
    method = Chat.method
    clients = (openai.OpenAI, openai.AsyncOpenAI)
    responses = (
        openai.BaseModel,
        openai.Stream,
        openai.AsyncStream,
        openai.APIResponse,
        openai.AsyncAPIResponse,
        LegacyAPIResponse,
    )

    def request_class(self, method: str, path: str) -> type[Stainless] | None:
        return _POSTS.get(path) if method == "post" else None

    def provider(self, client: Any, url: str) -> str:
        is_azure = isinstance(client, openai.AzureOpenAI | openai.AsyncAzureOpenAI)
        return "azure" if is_azure else provider_of(url, "openai")

    def read(self, request: Json, provider: str, model: str) -> tuple[Dialect, Json]:
        choose = chat_dialect if "messages" in request else responses_dialect
        return choose(provider, model), plain(request)

    async def warm(self, client: Any, request: Json, driver: Driver) -> Any:
        is_chat = "messages" in request
        resource = client.chat.completions if is_chat else client.responses
        parses = "text_format" in request or isinstance(request.get("response_format"), type)
        method = resource.parse if parses else resource.create
        return await send_prewarm(driver, method, request, "messages" if is_chat else "input", USER_TURN)


ADAPTER = OpenAI()
