"""The google-genai SDK is patched twice. Prompts are edited at the wire, where they are plain data. Stats are attached
at the models, where the typed responses are, and total all the requests that one public call makes.

Interactions have an HTTP stack of their own, and are patched at `create`.
"""

from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from functools import partial
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any

import orjson
import wrapt
from google import genai
from google.genai import _transformers, types

from cachewrap._base.context import Binding
from cachewrap._base.data import Json, dig, snapshot
from cachewrap._base.drivers import SYNC, Driver, drive
from cachewrap._base.guard import Guard
from cachewrap._base.stats import UNREPORTED
from cachewrap._call import steps
from cachewrap._call.outcome import Outcome
from cachewrap._call.sdk_request import OWN_TIMEOUT, Headers, SdkRequest, shared_headers
from cachewrap._call.stored_caches import CacheApi, StoredCaches
from cachewrap._dialects.gemini import GENERATE, INTERACTIONS
from cachewrap._dialects.reader import Dialect
from cachewrap._sdks import is_async
from cachewrap._sdks.adapter import PLACEHOLDER, Adapter, Method, Patch, address, plain, provider_of, send_prewarm
from cachewrap._sdks.responses import StreamObserver, follow_result
from cachewrap._stats.attach import add_property, link
from cachewrap._stats.collector import Record, Totals

_collected: ContextVar[Totals | None] = ContextVar("cachewrap.collected", default=None)
_PLACEHOLDER_TURN = {"role": "user", "parts": [{"text": PLACEHOLDER}]}
_PLACEHOLDER_STEP = {"type": "user_input", "content": [{"type": "text", "text": PLACEHOLDER}]}
_PROMPT_FIELDS = {"contents", "systemInstruction", "system_instruction", "tools", "cachedContent", "cached_content"}


class _Request(SdkRequest):
    maker_priced = True

    def __init__(self, api: Any, driver: Driver, original: Method) -> None:
        self.api = api
        self.driver = driver
        self.original = original
        self.url = api._http_options.base_url or ""
        self.provider = "vertex" if api.vertexai else provider_of(self.url, "gemini")
        self.address = address(self.url, api.api_key, api.project, api.location)
        self.http = api._httpx_client if driver is SYNC else api._async_httpx_client


class Interaction(_Request):
    dialect = INTERACTIONS

    def __init__(self, api: Any, driver: Driver, original: Method, /, **arguments: Any) -> None:
        super().__init__(api, driver, original)
        self.body = snapshot(arguments)
        self.model = str(arguments.get("model") or arguments.get("agent") or "")
        self.stream = arguments.get("stream") is True
        self.timeout = arguments.get("timeout")

    async def send(self, body: Json, headers: Headers, record: Record) -> Any:
        return await self.driver.result(self.original(**body))

    def follow(self, outcome: Outcome, result: Any) -> Any:
        follow_result(outcome, result, "generator", self.stream)
        return result


class Generate(_Request):
    dialect = GENERATE

    def __init__(
        self, api: Any, caches: StoredCaches, driver: Driver, original: Method, path: str, body: Json, http_options: Any
    ) -> None:
        super().__init__(api, driver, original)
        self.path = path
        self.given = snapshot(body)
        self.http_options = snapshot(http_options)
        self.resource, _, method = path.rpartition(":")
        self.model = self.resource.rpartition("/")[2]
        self.stream = method.startswith("stream")
        settings = [options for options in (http_options, api._http_options) if options]
        self.timeout = next((options.timeout / 1000 for options in settings if options.timeout), None)
        # `extra_body` is merged after us, so what it overrides is not ours to plan.
        overridden = any(not _PROMPT_FIELDS.isdisjoint(options.extra_body or ()) for options in settings)
        self.body = {} if overridden else self.given
        self._caches = caches
        self._cache_version: Json = {}

    def stored_caches(self) -> tuple[StoredCaches, CacheApi] | None:
        """The Gemini API's v1 has none. A caller who asks for them is taken to v1beta."""
        version = self._options().api_version or self.api._http_options.api_version
        if version == "v1" and not self.api.vertexai:
            self._cache_version = {"api_version": "v1beta"}
        return self._caches, self

    def _options(self, **changed: Any) -> Any:
        return (self.http_options or types.HttpOptions()).model_copy(update=changed)

    async def send(self, body: Json, headers: Headers, record: Record) -> Any:
        sent = dict(body) if self.body else self.given | body  # a copy, since the SDK removes keys from it
        names_ours = self._cache_version and sent.get("cachedContent") != self.given.get("cachedContent")
        options = self._options(**self._cache_version) if names_ours else self.http_options
        result = await self.driver.result(self.original("post", self.path, sent, options))
        if self.stream and self.driver is SYNC:  # this stream sends nothing, and so meets no refusal, until it is read
            return chain(list(islice(result, 1)), result)
        return result

    async def send_own(self, body: Json, headers: Headers) -> Any:
        return await self.request("post", f"{self.resource}:generateContent", body)

    async def create_cache(self, inside: Json, seconds: float) -> tuple[str, int | None]:
        api = self.api
        model = self.resource
        if api.vertexai and not model.startswith("projects/"):
            model = f"projects/{api.project}/locations/{api.location}/{model}"
        made = await self.request("post", "cachedContents", inside | {"ttl": f"{seconds:.0f}s", "model": model})
        tokens = dig(made, "usageMetadata", "totalTokenCount")
        return made["name"], tokens if type(tokens) is int else None

    async def extend_cache(self, name: str, seconds: float) -> None:
        await self.request("patch", name, {"ttl": f"{seconds:.0f}s"})

    async def delete_cache(self, name: str, driver: Driver) -> None:
        await self.request("delete", name, {}, driver)

    async def request(self, method: str, path: str, body: Json, driver: Driver | None = None) -> Any:
        driver = driver or self.driver
        options = self._options(
            timeout=round(OWN_TIMEOUT * 1000),
            retry_options=types.HttpRetryOptions(attempts=1),
            headers=shared_headers(self._options().headers),
            extra_body=None,
            **self._cache_version,
        )
        send = type(self.api).request if driver is SYNC else type(self.api).async_request
        response = await driver.result(send(self.api, method, path, dict(body), options))
        return orjson.loads(response.body or "{}")

    def follow(self, outcome: Outcome, result: Any) -> Any:
        if totals := _collected.get():
            totals.add(outcome.record)
        if self.stream:
            return StreamObserver(outcome, result, _decode)
        outcome.record.see(_decode(result))
        return result


def _decode(response: Any) -> Json:
    return orjson.loads(response.body) if response.body and '"usageMetadata"' in response.body else {}


async def _generate(driver: Driver, original: Method, /, *args: Any, **kwargs: Any) -> Any:
    """Gives a public method's response, or its stream and each chunk, the total of the requests that it makes."""
    totals = Totals(UNREPORTED)
    with Binding(_collected, totals) as collecting:
        result = await driver.result(original(*args, **kwargs))
    if isinstance(result, Iterator | AsyncIterator):  # it is sent when first read, perhaps in another step or thread
        chunks = collecting.extend(Binding(steps.current, steps.current.get()).extend(result))
        result = driver.tap(chunks, partial(link, source=totals))
    link(result, totals)
    return result


class Gemini(Adapter):
    clients = (genai.Client, genai.client.AsyncClient)

    def home(self, client: Any) -> Any:
        """A client and its `aio` side are wrapped as one."""
        return client._api_client

    def install(self, client: Any, patch: Patch) -> None:
        api = client._api_client
        caches = StoredCaches()

        def describe(
            driver: Driver, original: Method, http_method: str, path: str, request_dict: Json, http_options: Any = None
        ) -> SdkRequest | None:
            is_covered = path.partition("?")[0].endswith((":generateContent", ":streamGenerateContent"))
            return Generate(api, caches, driver, original, path, request_dict, http_options) if is_covered else None

        async def close(driver: Driver, original: Method) -> None:
            await caches.delete_all(driver)
            await driver.result(original())

        takes = ("http_method", "path", "request_dict", "http_options")
        for name in ("request", "request_streamed", "async_request", "async_request_streamed"):
            patch.intercept(api, name, describe, awaited=name.startswith("async"), takes=takes)
        patch.around(api, "close", partial(drive, False, close))
        patch.around(api, "aclose", partial(drive, True, close))
        patch.on_undo.append(partial(drive, False, caches.delete_all))
        add_property(types.GenerateContentResponse)

    def extend(self, client: Any, patch: Patch) -> None:
        for side in (client,) if is_async(client) else (client, client.aio):
            if side.models not in patch.owners:
                generate = partial(drive, is_async(side), _generate)
                patch.around(side.models, "generate_content", generate)
                patch.around(side.models, "generate_content_stream", generate)
                _cover_interactions(side, patch)

    def read(self, request: Json, provider: str, model: str) -> tuple[Dialect, Json]:
        given = plain(request)  # this refuses an iterator, which validating the config would use up
        if "contents" not in request:
            return INTERACTIONS, given
        config = _config(request)
        body = {
            "tools": [{"tool": tool} for tool in config.tools or ()],  # a tool may be a function
            "systemInstruction": config.system_instruction and _transformers.t_content(config.system_instruction),
            "contents": _transformers.t_contents(request["contents"]),
            "cachedContent": config.cached_content,
        }
        return GENERATE, plain(body)

    async def warm(self, client: Any, request: Json, driver: Driver) -> Any:
        if request.keys() - {"model", "contents", "config"}:
            return await send_prewarm(driver, client.interactions.create, request, "input", _PLACEHOLDER_STEP)
        no_tools = {"automatic_function_calling": types.AutomaticFunctionCallingConfig(disable=True)}
        request = request | {"config": _config(request).model_copy(update=no_tools)}
        return await send_prewarm(driver, client.models.generate_content, request, "contents", _PLACEHOLDER_TURN)


def _config(request: Json) -> Any:
    return types.GenerateContentConfig.model_validate(request.get("config") or {})


def _cover_interactions(side: Any, patch: Patch) -> None:
    """Their module takes over half a second to import, so that waits until the caller uses it."""
    existing = side._interactions
    api = side._api_client
    make = side.__class__.interactions.fget
    awaited = is_async(side)

    def build() -> Any:
        # It is built on a stand-in, since holding the client would put off the closing that its `__del__` does.
        resource = existing or make(SimpleNamespace(_interactions=None, _api_client=api))
        with Guard("this version of google-genai's Interactions is not supported, so they are not wrapped"):
            from google.genai._gaos.types.basemodel import BaseModel
            from google.genai._gaos.utils.eventstreaming import AsyncStream, Stream
            from google.genai._gaos.utils.response_helpers import _APIResponseBase, _AsyncAPIResponseBase

            if patch.active:
                patch.intercept(resource, "create", partial(Interaction, api), awaited=awaited)
                add_property(BaseModel, Stream, AsyncStream, _APIResponseBase, _AsyncAPIResponseBase)
        return resource

    patch.set(side, "_interactions", build() if existing else wrapt.LazyObjectProxy(build))


ADAPTER = Gemini()
