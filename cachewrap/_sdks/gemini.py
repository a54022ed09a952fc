"""The google-genai SDK. Prompts are edited at the wire, where they are plain data; stats are attached at the models,
where the typed responses are, and total all the requests that one public call makes.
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
from google.genai import errors, types

from cachewrap._base.context import Binding
from cachewrap._base.data import Json, dig, snapshot, without
from cachewrap._base.drivers import SYNC, Driver
from cachewrap._base.guard import Guard
from cachewrap._base.stats import UNREPORTED
from cachewrap._call import steps
from cachewrap._call.outcome import Outcome
from cachewrap._call.sdk_request import OWN_TIMEOUT, Headers, SdkRequest, shared_headers
from cachewrap._call.stored_caches import CacheApi, StoredCaches
from cachewrap._call.stream import StreamObserver
from cachewrap._dialects.gemini import GENERATE
from cachewrap._sdks.adapter import PLACEHOLDER, Adapter, warming_up
from cachewrap._sdks.gemini_client import identify
from cachewrap._sdks.patch import Method, Patch, drive
from cachewrap._stats.attach import add_property, link
from cachewrap._stats.collector import Record, Totals

_collected: ContextVar[Totals | None] = ContextVar("cachewrap.collected", default=None)
_PLACEHOLDER_TURN: Json = {"role": "user", "parts": [{"text": PLACEHOLDER}]}
_PLACEHOLDER_STEP: Json = {"type": "user_input", "content": [{"type": "text", "text": PLACEHOLDER}]}
_PROMPT_FIELDS = {"contents", "systemInstruction", "system_instruction", "tools", "cachedContent", "cached_content"}


class Generate(SdkRequest):
    dialect = GENERATE
    maker_priced = True

    def __init__(
        self, api: Any, caches: StoredCaches, driver: Driver, original: Method, path: str, body: Json, http_options: Any
    ) -> None:
        self.api, self.driver, self.original = api, driver, original
        body, http_options = snapshot((body, http_options))
        self.path, self.given, self.http_options = path, body, http_options
        self.resource, _, method = path.rpartition(":")
        self.model, self.stream = self.resource.rpartition("/")[2], method.startswith("stream")
        settings = [options for options in (http_options, api._http_options) if options]
        self.timeout = next((options.timeout / 1000 for options in settings if options.timeout), None)
        # `extra_body` is merged after us, so what it overrides is not ours to plan.
        overridden = any(not _PROMPT_FIELDS.isdisjoint(options.extra_body or ()) for options in settings)
        self.body = {} if overridden else body
        identify(self, api)
        self._caches = caches
        self._cache_version: Json = {}

    def stored_caches(self) -> tuple[StoredCaches, CacheApi] | None:
        """The Gemini API's v1 has none. A caller who asks for them is taken to v1beta."""
        api, asked = self.api, getattr(self.http_options, "api_version", None)
        if not api.vertexai and (asked or api._http_options.api_version) == "v1":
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
        api, model = self.api, self.resource
        if api.vertexai and not model.startswith("projects/"):
            model = f"projects/{api.project}/locations/{api.location}/{model}"
        made = await self.request("post", "cachedContents", inside | {"ttl": f"{seconds:.0f}s", "model": model})
        return made["name"], counted if type(counted := dig(made, "usageMetadata", "totalTokenCount")) is int else None

    async def extend_cache(self, name: str, seconds: float) -> None:
        await self.request("patch", name, {"ttl": f"{seconds:.0f}s"})

    async def delete_cache(self, name: str, driver: Driver) -> None:
        await self.request("delete", name, {}, driver)

    async def request(self, method: str, path: str, body: Json, driver: Driver | None = None) -> Any:
        driver = driver or self.driver
        once = {"timeout": round(OWN_TIMEOUT * 1000), "retry_options": types.HttpRetryOptions(attempts=1)}
        headers = shared_headers(self._options().headers)
        options = self._options(**once, **self._cache_version, headers=headers, extra_body=None)
        send = type(self.api).request if driver is SYNC else type(self.api).async_request
        response = await driver.result(send(self.api, method, path, dict(body), options))
        return orjson.loads(response.body or "{}")

    def refusal(self, error: BaseException) -> tuple[int, str]:
        return (error.code, str(error)) if isinstance(error, errors.APIError) else (0, "")

    def follow(self, outcome: Outcome, result: Any) -> Any:
        if totals := _collected.get():
            totals.add(outcome.record)
        if self.stream:
            return StreamObserver(outcome, result, _decode)
        outcome.record.see(_decode(result))
        return result


def _decode(response: Any) -> Json:
    return orjson.loads(response.body) if response.body and '"usageMetadata"' in response.body else {}


async def _generate(original: Method, streams: bool, driver: Driver) -> Any:
    totals = Totals(UNREPORTED)
    with Binding(_collected, totals) as collecting:
        result = await driver.result(original())
    if streams:  # it is sent when first read, which may be in another step or thread
        chunks = collecting.extend(Binding(steps.current, steps.current.get()).extend(result))
        result = (_linked if driver is SYNC else _linked_async)(chunks, totals)
    link(result, totals)
    return result


def _linked(chunks: Any, totals: Totals) -> Iterator[Any]:
    for chunk in chunks:
        link(chunk, totals)
        yield chunk


async def _linked_async(chunks: Any, totals: Totals) -> AsyncIterator[Any]:
    async for chunk in chunks:
        link(chunk, totals)
        yield chunk


class Gemini(Adapter):
    def accepts(self, client: Any) -> bool:
        return isinstance(client, genai.Client | genai.client.AsyncClient)

    def is_async(self, client: Any) -> bool:
        return isinstance(client, genai.client.AsyncClient)

    def home(self, client: Any) -> Any:
        """A client and its `aio` side are wrapped as one."""
        return client._api_client

    def install(self, client: Any, patch: Patch) -> None:
        api, caches = client._api_client, StoredCaches()

        def describe(
            driver: Driver, original: Method, http_method: str, path: str, request_dict: Json, http_options: Any = None
        ) -> SdkRequest | None:
            is_covered = path.partition("?")[0].endswith((":generateContent", ":streamGenerateContent"))
            return Generate(api, caches, driver, original, path, request_dict, http_options) if is_covered else None

        async def close(original: Method, driver: Driver) -> None:
            await caches.delete_all(driver)
            await driver.result(original())

        takes = ("http_method", "path", "request_dict", "http_options")
        for name in ("request", "request_streamed", "async_request", "async_request_streamed"):
            patch.intercept(api, name, describe, name.startswith("async"), takes)
        patch.around(api, "close", lambda original: drive(False, partial(close, original)))
        patch.around(api, "aclose", lambda original: drive(True, partial(close, original)))
        patch.on_undo.append(partial(drive, False, caches.delete_all))
        add_property(types.GenerateContentResponse)

    def extend(self, client: Any, patch: Patch) -> None:
        def generate(is_async: bool, streams: bool, original: Method, /, *args: Any, **kwargs: Any) -> Any:
            return drive(is_async, partial(_generate, partial(original, *args, **kwargs), streams))

        for side in (client,) if self.is_async(client) else (client, client.aio):
            if side.models not in patch.owners:
                is_async = self.is_async(side)
                patch.around(side.models, "generate_content", partial(generate, is_async, False))
                patch.around(side.models, "generate_content_stream", partial(generate, is_async, True))
                _cover_interactions(side, patch, is_async)

    async def warm(self, client: Any, request: Json, driver: Driver) -> Any:
        if request.keys() <= {"model", "contents", "config"}:
            config = types.GenerateContentConfig.model_validate(request.get("config") or {})
            no_tools = {"automatic_function_calling": types.AutomaticFunctionCallingConfig(disable=True)}
            request = request | {"config": config.model_copy(update=no_tools)}
            method, name, placeholder = client.models.generate_content, "contents", _PLACEHOLDER_TURN
        else:
            method, name, placeholder = client.interactions.create, "input", _PLACEHOLDER_STEP
        with warming_up(request.get(name), placeholder) as turns:
            return await driver.result(method(**without(request, "stream") | {name: turns}))


def _cover_interactions(side: Any, patch: Patch, is_async: bool) -> None:
    """Their module takes over half a second to import, so that waits until the caller uses it."""
    existing, api = side._interactions, side._api_client

    def build() -> Any:
        # Built on a stand-in: holding the client itself would put off the closing that its `__del__` does.
        resource = existing or kind.interactions.fget(SimpleNamespace(_interactions=None, _api_client=api))
        with Guard("this version of google-genai's Interactions is not supported, so they are not wrapped"):
            from cachewrap._sdks import interactions

            if patch.active:
                interactions.install(resource, patch, is_async)
        return resource

    kind = side.__class__
    patch.set(side, "_interactions", build() if existing else wrapt.LazyObjectProxy(build))


ADAPTER = Gemini()
