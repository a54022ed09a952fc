"""The openai SDK, at `request`: after the body has become plain data, and outside the SDK's retries."""

from typing import Any

import openai
from openai._legacy_response import LegacyAPIResponse

from cachewrap._base.data import Json, without
from cachewrap._base.drivers import Driver
from cachewrap._dialects.choice import chat_dialect, responses_dialect
from cachewrap._sdks.adapter import PLACEHOLDER, address, provider_of, warming_up
from cachewrap._sdks.stainless import Stainless, StainlessAdapter

_AZURE = (openai.AzureOpenAI, openai.AsyncAzureOpenAI)


class Completion(Stainless):
    sdk = openai
    aliased = ("headers", "params", "json_data", "extra_json")
    method = "request"

    def identify(self, client: Any) -> None:
        self.url = url = str(client.base_url)
        self.provider = "azure" if isinstance(client, _AZURE) else provider_of(url, "openai")
        lasting_key = None if client._api_key_provider else client.api_key
        self.address = address(url, lasting_key, client.organization)


class Responses(Completion):
    helpers = "openai.lib.streaming.responses"

    def settle(self, provider: str, model: str, plans: bool) -> None:
        self.dialect = responses_dialect(provider, model)


class Chat(Completion):
    helpers = "openai.lib.streaming.chat"

    def settle(self, provider: str, model: str, plans: bool) -> None:
        self.dialect = chat_dialect(provider, model)


_POSTS: dict[str, type[Stainless]] = {"/chat/completions": Chat, "/responses": Responses}


class OpenAI(StainlessAdapter):
    method = "request"
    sync_client, async_client = openai.OpenAI, openai.AsyncOpenAI
    responses = (
        *(openai.BaseModel, openai.Stream, openai.AsyncStream),
        *(LegacyAPIResponse, openai.APIResponse, openai.AsyncAPIResponse),
    )

    def request_class(self, method: str, path: str) -> type[Stainless] | None:
        return _POSTS.get(path) if method == "post" else None

    async def warm(self, client: Any, request: Json, driver: Driver) -> Any:
        resource, name = (client.chat.completions, "messages") if "messages" in request else (client.responses, "input")
        parses = "text_format" in request or isinstance(request.get("response_format"), type)
        method = resource.parse if parses else resource.create
        with warming_up(request.get(name), {"role": "user", "content": PLACEHOLDER}) as turns:
            return await driver.result(method(**without(request, "stream", "stream_options") | {name: turns}))


ADAPTER = OpenAI()
