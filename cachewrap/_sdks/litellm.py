"""LiteLLM is patched where it sends a request that it has already translated, inside its retries, fallbacks and Router.

Most requests go through its two HTTP handlers, where the URL tells the API and the body is the provider's own. The
rest go through openai clients, which that SDK's adapter covers.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any
from urllib.parse import parse_qs
from weakref import WeakSet

import litellm
import orjson
from litellm.litellm_core_utils.llm_response_utils.response_metadata import ResponseMetadata
from litellm.llms.azure.common_utils import BaseAzureLLM
from litellm.llms.bedrock.base_aws_llm import BaseAWSLLM
from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler, HTTPHandler
from litellm.llms.custom_httpx.llm_http_handler import BaseLLMHTTPHandler
from litellm.llms.openai.openai import OpenAIChatCompletion
from litellm.responses.streaming_iterator import BaseResponsesAPIStreamingIterator

from cachewrap._base.data import Json, dig, snapshot, without
from cachewrap._base.drivers import Driver
from cachewrap._base.guard import Guard
from cachewrap._base.stats import UNREPORTED
from cachewrap._call import steps
from cachewrap._call.outcome import COUNTING, Outcome
from cachewrap._call.sdk_request import (
    OWN_TIMEOUT,
    Headers,
    SdkRequest,
    added_headers,
    lowered,
    shared_headers,
    status_of,
)
from cachewrap._dialects import Api, api_at
from cachewrap._dialects.gemini import GENERATE
from cachewrap._sdks import openai
from cachewrap._sdks.adapter import Adapter, Method, Patch, address, encoded, parsed, provider_of
from cachewrap._sdks.responses import observe_bytes, see_content
from cachewrap._stats.attach import add_property, link, linked
from cachewrap._stats.collector import Record, Totals

_ADOPTING = Guard("an openai client of LiteLLM's could not be wrapped, so it was left as it is")
_NOTING = Guard("LiteLLM's signing of a request could not be followed, so it is sent as given")
_SIGNED_HEADER = re.compile("authorization|date|x-amz.*", re.IGNORECASE)
_UNSTREAMED = {
    "/converse-stream": "/converse",
    "/invoke-with-response-stream": "/invoke",
    ":streamRawPredict": ":rawPredict",
    ":streamGenerateContent": ":generateContent",
}
_CAMEL_CASE = {
    "system_instruction": "systemInstruction",
    "function_declarations": "functionDeclarations",
    "inline_data": "inlineData",
    "file_data": "fileData",
}
_logging_object: ContextVar[Any] = ContextVar("cachewrap.logging_object", default=None)
"""It holds what LiteLLM keeps about the running call, where LiteLLM does not pass that to its handler."""


class LiteLLM(Adapter):
    def accepts(self, client: Any) -> bool:
        return client is litellm

    def install(self, client: Any, patch: Patch) -> None:
        takes = ("url", "data", "json", "headers", "stream", "timeout", "logging_obj")
        patch.intercept(HTTPHandler, "post", _describe, awaited=False, takes=takes)
        patch.intercept(AsyncHTTPHandler, "post", _describe, awaited=True, takes=takes)
        patch.around(BaseAWSLLM, "get_request_headers", _sign, takes=("endpoint_url", "data", "headers"))
        patch.around(BaseAWSLLM, "_sign_request", _sign, takes=("api_base", "request_data", "headers"))

        adopted: WeakSet[Any] = WeakSet()
        adopt = partial(_adopt, patch, adopted)
        patch.around(OpenAIChatCompletion, "_get_openai_client", adopt, takes=("client",))
        patch.around(BaseAzureLLM, "get_azure_openai_client", adopt, takes=("client",))
        patch.on_undo.append(partial(_release, adopted))

        patch.around(BaseLLMHTTPHandler, "response_api_handler", _respond, takes=("logging_obj",))
        patch.around(ResponseMetadata, "set_hidden_params", _attach, takes=("logging_obj",))
        patch.around(ThreadPoolExecutor, "submit", _submit)
        add_property(
            litellm.ModelResponse,
            litellm.ResponsesAPIResponse,
            litellm.CustomStreamWrapper,
            BaseResponsesAPIStreamingIterator,
        )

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
    with _logging_object.set(kwargs.get("logging_obj")):
        return original(*args, **kwargs)


def _attach(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Here the response that LiteLLM has built meets the logging object that went with its requests."""
    with COUNTING:
        response = original.__self__.result
        logging = args[0] if args else kwargs["logging_obj"]
        if getattr(response, "make_call", None):  # a stream that is sent at its first read
            response.make_call = steps.bind(steps.current.get(), response.make_call)
        if kwargs.get("cache_hit") and not linked(logging):  # LiteLLM's own cache answered, so no call was made
            link(logging, Totals())
        # An openai client's stream is let go at its end. Its plain response is known by the id that LiteLLM copies.
        if not linked(logging) and isinstance(record := linked(getattr(response, "completion_stream", None)), Record):
            _add_to_call(logging, record)
        if (source := linked(logging)) and hasattr(response, "__weakref__") and not linked(response):
            link(response, source)
    return original(*args, **kwargs)


def _add_to_call(logging: Any, record: Record) -> None:
    """A call's stats are kept with its logging object. It may make several requests, as when Gemini pauses."""
    if not isinstance(totals := linked(logging), Totals):
        link(logging, totals := Totals(UNREPORTED))
    totals.add(record)


class Signature(str):
    """An AWS signature covers the body, and LiteLLM signs before we see it. So this header can sign another body.

    It is dropped with its request, so no credential is kept any longer than that.
    """

    signer: Any
    """It is one of LiteLLM's two signing methods, with the arguments that it was given."""

    def again(self, url: str, body: Json) -> tuple[Json, Any]:
        """Returns the headers that signing sets or covers, and the content that they vouch for."""
        if "endpoint_url" in self.signer.keywords:
            content = encoded(body)
            headers = self.signer(endpoint_url=url, data=content).headers
        else:
            headers, content = self.signer(api_base=url, request_data=body)
        return {name: value for name, value in headers.items() if _SIGNED_HEADER.fullmatch(name)}, content

    def __reduce__(self) -> Any:
        return str, (str(self),)  # a copy, such as a logger's, is plain text


def _sign(original: Method, /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    with _NOTING:
        headers = result[0] if isinstance(result, tuple) else result.headers
        if not args and headers.get("Authorization", "").startswith("AWS4"):  # as opposed to a bearer token
            headers["Authorization"] = signature = Signature(headers["Authorization"])
            signature.signer = partial(original, **kwargs | {"headers": dict(kwargs["headers"] or {})})
    return result


def _describe(driver: Driver, original: Method, url: Any, *more: Any, **arguments: Any) -> SdkRequest | None:
    """LiteLLM posts much else, such as embeddings and its callbacks' logs."""
    api = api_at(str(url))
    if not api or str(url).partition("?")[0].endswith("/interactions") or more or arguments.get("files"):
        return None
    text = arguments.get("content") or arguments.get("data")
    body = parsed(text) if isinstance(text, str | bytes) else snapshot(arguments.get("json"))
    if isinstance(body, dict) and body.keys() & {"messages", "input", "contents"}:
        return Post(api, driver, original, str(url), body, arguments)
    return None


class Post(SdkRequest):
    def __init__(self, api: Api, driver: Driver, original: Any, url: str, body: Json, arguments: Json) -> None:
        self.api = api
        self.driver = driver
        self.original = original
        self.whole_url = url
        self.url = url.partition("?")[0]  # the query may hold a key
        self.http = original.__self__.client
        self.logging = arguments.get("logging_obj") or _logging_object.get()
        self.arguments = snapshot(without(arguments, "logging_obj"))
        self.headers = lowered(arguments.get("headers") or {})

        authorization = self.headers.get("authorization") or ""
        self.signature = authorization if isinstance(authorization, Signature) else None
        self.unsigned: Exception | None = None
        is_sealed = "signature=" in authorization.lower() and not self.signature  # so it can only be counted
        self.body = {} if is_sealed else body
        self.model = str(body.get("model") or api.model)
        self.stream = bool(arguments.get("stream"))
        self.betas = str(self.headers.get("anthropic-beta", ""))
        self.timeout = arguments.get("timeout")
        self.provider = api.cloud or provider_of(url, api.maker)
        self.maker_priced = api.maker in ("anthropic", "gemini")
        self.address = address(self._unstreamed_url().partition("?")[0], self._lasting_key())

    def _lasting_key(self) -> str | None:
        """Temporary keys differ between workers and hours, while the cache belongs to the account."""
        keys = [self.headers.get(name) for name in ("x-api-key", "api-key", "x-goog-api-key")]
        keys += parse_qs(self.whole_url.partition("?")[2]).get("key", ())
        if self.provider not in ("vertex", "azure") and "x-amz-security-token" not in self.headers:
            keys.append(re.sub(r"^(AWS4.*?)/.*", r"\1", self.headers.get("authorization") or ""))
        return next(filter(None, keys), None)

    def _unstreamed_url(self) -> str:
        url = re.sub(r"alt=sse&|[?&]alt=sse$", "", self.whole_url)
        for streamed, unstreamed in _UNSTREAMED.items():
            url = url.replace(streamed, unstreamed)
        return url

    def settle(self, provider: str, model: str, plans: bool) -> None:
        self.dialect = self.api.dialect(provider, model)
        if self.dialect is GENERATE:
            self.body = _in_camel_case(self.body)

    def _arguments_for(self, url: str, body: Json, headers: Json) -> Any:
        """Returns the arguments that send this body in place of LiteLLM's."""
        try:
            signed, content = self.signature.again(url, body) if self.signature else ({}, encoded(body))
        except Exception as error:
            self.unsigned = error
            raise
        headers = without(lowered({"content-type": "application/json"} | headers | signed), "content-length")
        return without(self.arguments, "json", "content") | {"data": content, "headers": headers}

    async def send(self, body: Json, headers: Headers, record: Record) -> Any:
        arguments = self.arguments
        if self.body and (headers or body != self.body):
            arguments = self._arguments_for(self.whole_url, body, self.headers | added_headers(headers, self.headers))
        return await self.driver.result(self.original(self.whole_url, **arguments, logging_obj=self.logging))

    async def send_own(self, body: Json, headers: Headers) -> Any:
        url = self._unstreamed_url()
        arguments = self._arguments_for(url, body, shared_headers(self.headers) | added_headers(headers, self.headers))
        response = await self.driver.result(self.original(url, **arguments | {"stream": False, "timeout": OWN_TIMEOUT}))
        return orjson.loads(response.content)

    def refusal(self, error: BaseException) -> tuple[int, str]:
        if error is self.unsigned:
            return 400, "the request could not be written or signed"
        text = getattr(error, "text", None)
        if text is None:  # a timeout of LiteLLM's has a status too, which it made up
            return 0, ""
        status = status_of(getattr(error, "response", None))
        if status == 403 and self.signature and "signature we calculated" in str(text):
            return 400, "the signature was refused"
        return status, str(text)

    def follow(self, outcome: Outcome, result: Any) -> Any:
        if self.logging:
            _add_to_call(self.logging, outcome.record)
        self.logging = None  # it will hold the stream, which must be free to be dropped
        if self.stream:
            observe_bytes(outcome, result, _is_enough)
        else:
            see_content(outcome, result)
        return result


def _is_enough(event: Any) -> bool:
    """LiteLLM closes Claude's stream at the event with the final counters, one short of its end."""
    return bool(dig(event, "delta", "stop_reason"))


def _in_camel_case(holder: Json) -> Json:
    """Gemini takes a field under either name, and the dialect knows the one that Google's SDK sends."""
    return {
        _CAMEL_CASE.get(name, name): (
            list(map(_in_camel_case, value)) if name in ("tools", "contents", "parts") and value else value
        )
        for name, value in holder.items()
    }


ADAPTER = LiteLLM()
