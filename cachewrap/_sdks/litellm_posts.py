"""A POST by one of LiteLLM's HTTP handlers. Its URL tells the API, and its body is the provider's own."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote

import orjson

from cachewrap._base.data import Json, dig, snapshot, without
from cachewrap._base.drivers import Driver
from cachewrap._base.stats import UNREPORTED
from cachewrap._call.outcome import Outcome
from cachewrap._call.sdk_request import OWN_TIMEOUT, Headers, SdkRequest, shared_headers
from cachewrap._dialects.choice import chat_dialect, invoke_dialect, responses_dialect
from cachewrap._dialects.converse import CONVERSE
from cachewrap._dialects.gemini import GENERATE
from cachewrap._dialects.messages import MESSAGES
from cachewrap._dialects.reader import Dialect
from cachewrap._sdks.adapter import address, provider_of
from cachewrap._sdks.bodies import encoded, parsed
from cachewrap._sdks.byte_streams import observe_bytes
from cachewrap._sdks.httpx_responses import see_content
from cachewrap._sdks.litellm_signing import Signature
from cachewrap._sdks.patch import Method
from cachewrap._stats.attach import link, linked
from cachewrap._stats.collector import Record, Totals

logging_object: ContextVar[Any] = ContextVar("cachewrap.logging_object", default=None)
"""What LiteLLM keeps about the call that is running, where it does not pass that to its handler."""


class Api(NamedTuple):
    path: str
    """Matches the end of the URL's path. The model is there, or else in the body."""
    provider: str
    dialect: Callable[[str, str], Dialect]
    """For a provider and a model."""


_APIS = (
    Api(r"/v1/messages", "anthropic", lambda *_: MESSAGES),
    Api(r"/chat/completions", "openai", chat_dialect),
    Api(r"/responses", "openai", responses_dialect),
    Api(r"/model/(?P<model>.+)/converse(-stream)?", "bedrock", lambda *_: CONVERSE),
    Api(r"/model/(?P<model>.+)/invoke(-with-response-stream)?", "bedrock", lambda _, model: invoke_dialect(model)),
    Api(r"/models/(?P<model>claude[^/]*):(r|streamR)awPredict", "vertex", lambda *_: MESSAGES),
    Api(r"/google/models/(?P<model>[^/]+):(g|streamG)enerateContent", "vertex", lambda *_: GENERATE),
    Api(r"/models/(?P<model>[^/]+):(g|streamG)enerateContent", "gemini", lambda *_: GENERATE),
)
_CLOUDS = ("bedrock", "vertex")  # whose paths are proof enough, at any host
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
_KEYS = ("x-api-key", "api-key", "x-goog-api-key")


def describe(driver: Driver, original: Method, url: Any, *more: Any, **arguments: Any) -> SdkRequest | None:
    """LiteLLM posts much else, such as embeddings and its callbacks' logs."""
    if more or arguments.get("files"):
        return None
    path = str(url).partition("?")[0]
    for api in _APIS:
        if found := re.search(f"{api.path}$", path):
            request = Post(api, unquote(found.groupdict().get("model", "")), driver, original, str(url), arguments)
            return request if request.is_prompt else None
    return None


class Post(SdkRequest):
    def __init__(self, api: Api, model: str, driver: Driver, original: Any, url: str, arguments: Json) -> None:
        self.api, self.driver, self.original, self.whole_url = api, driver, original, url
        self.url, _, self.query = url.partition("?")  # the query may hold a key
        self.http = original.__self__.client
        self.logging = arguments.get("logging_obj") or logging_object.get()
        self.arguments: Json = snapshot(without(arguments, "logging_obj"))
        self.headers = dict((arguments.get("headers") or {}).items())
        named = {name.lower(): value for name, value in self.headers.items()}

        text = arguments.get("content") or arguments.get("data")
        body = parsed(text) if isinstance(text, str | bytes) else self.arguments.get("json")
        self.is_prompt = isinstance(body, dict) and not body.keys().isdisjoint(("messages", "input", "contents"))
        authorization = named.get("authorization") or ""
        self.signature = authorization if isinstance(authorization, Signature) else None
        self.unsigned: Exception | None = None
        is_sealed = "signature=" in authorization.lower() and not self.signature  # so it can only be counted
        self.body = body if self.is_prompt and not is_sealed else {}
        self.model = model or (str(body.get("model", "")) if self.is_prompt else "")

        self.stream, self.betas = bool(arguments.get("stream")), str(named.get("anthropic-beta", ""))
        self.timeout = getattr(timeout := arguments.get("timeout"), "read", timeout)
        self.provider = api.provider if api.provider in _CLOUDS else provider_of(url, api.provider)
        self.maker_priced = api.provider not in ("openai", "bedrock")
        self.address = address(self._unstreamed_url().partition("?")[0], self._lasting_key(named))

    def _lasting_key(self, headers: Json) -> str | None:
        """Temporary ones differ between workers and hours, while the cache belongs to the account."""
        keys = [*map(headers.get, _KEYS), *parse_qs(self.query).get("key", ())]
        if self.provider not in ("vertex", "azure") and "x-amz-security-token" not in headers:
            keys.append(re.sub(r"^(AWS4.*?)/.*", r"\1", headers.get("authorization") or ""))
        return next(filter(None, keys), None)

    def _unstreamed_url(self) -> str:
        path = self.url
        for streamed, plain in _UNSTREAMED.items():
            if path.endswith(streamed):
                path = path.removesuffix(streamed) + plain
        return f"{path}?{'&'.join(part for part in self.query.split('&') if part != 'alt=sse')}".removesuffix("?")

    def settle(self, provider: str, model: str, plans: bool) -> None:
        self.dialect = self.api.dialect(provider, model)
        if self.dialect is GENERATE and self.body:
            self.body = _in_camel_case(self.body)

    def _with(self, url: str, body: Json, theirs: Json, ours: Headers) -> Json:
        """The arguments that send this body in place of LiteLLM's."""
        try:
            signed, content = self.signature.again(url, body) if self.signature else ({}, encoded(body))
        except Exception as error:
            self.unsigned = error
            raise
        every = (*ours.items(), ("content-type", "application/json"), *theirs.items(), *signed.items())
        headers = without({name.lower(): value for name, value in every}, "content-length")
        return without(self.arguments, "json", "content") | {"data": content, "headers": headers}

    async def send(self, body: Json, headers: Headers, record: Record) -> Any:
        is_as_given = not self.body or (not headers and body == self.body)
        arguments = self.arguments if is_as_given else self._with(self.whole_url, body, self.headers, headers)
        return await self.driver.result(self.original(self.whole_url, **arguments, logging_obj=self.logging))

    async def send_own(self, body: Json, headers: Headers) -> Any:
        url = self._unstreamed_url()
        theirs = shared_headers(self.headers) | {"content-type": "application/json"}
        arguments = self._with(url, body, theirs, headers) | {"stream": False, "timeout": OWN_TIMEOUT}
        response = await self.driver.result(self.original(url, **arguments))
        return orjson.loads(response.content)

    def refusal(self, error: BaseException) -> tuple[int, str]:
        if error is self.unsigned:
            return 400, "the request could not be written or signed"
        status, text = getattr(getattr(error, "response", None), "status_code", 0), getattr(error, "text", None)
        if text is None:  # a timeout of LiteLLM's has a response too, which it made up
            return 0, ""
        is_misigned = status == 403 and self.signature and "signature we calculated" in str(text)
        return (400, "the signature was refused") if is_misigned else (status, str(text))

    def follow(self, outcome: Outcome, result: Any) -> Any:
        logging, self.logging = self.logging, None  # it will hold the stream, which must be free to be dropped
        if logging:
            add_to_call(logging, outcome.record)
        if self.stream:
            observe_bytes(outcome, result, _is_enough)
        else:
            see_content(outcome, result)
        return result


def add_to_call(logging: Any, record: Record) -> None:
    """A call's stats are kept with its logging object. It may make several requests, as when Gemini pauses."""
    if not isinstance(totals := linked(logging), Totals):
        link(logging, totals := Totals(UNREPORTED))
    totals.add(record)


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
