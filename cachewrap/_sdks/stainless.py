"""What the anthropic and openai SDKs share: one request method, copies, streams and raw responses."""

from copy import copy
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

from cachewrap._base.data import Json, snapshot, without
from cachewrap._base.drivers import Driver
from cachewrap._call.options import Options
from cachewrap._call.outcome import COUNTING, Outcome
from cachewrap._call.sdk_request import OWN_TIMEOUT, Headers, SdkRequest, shared_headers
from cachewrap._sdks.adapter import ATTRIBUTE, Adapter
from cachewrap._sdks.httpx_responses import attach, end_parsed, watch_raw
from cachewrap._sdks.patch import Method, Patch
from cachewrap._stats.attach import add_property, wrapping_attributes
from cachewrap._stats.collector import Record

RAW_HEADER = "X-Stainless-Raw-Response"
_CLIENT_IDENTITY = ("api_key", "auth_token", "_base_url", "organization", "project", "_custom_headers")
_COPIERS = ("copy", "with_options")


wrapping_attributes.extend(("_raw_stream", "message", "response", "chunk", "snapshot"))


class Stainless(SdkRequest):
    """Whatever is read of the SDK's privates is read on construction, where a fault costs only the caching."""

    sdk: ModuleType
    helpers: str
    """The module of the classes that the SDK's `stream()` gives."""
    aliased: tuple[str, ...]
    """The request's options that may still hold the caller's own containers."""
    method: str

    def __init__(
        self, client: Any, driver: Driver, original: Method, cast_to: Any, options: Any, **extras: Any
    ) -> None:
        self.driver, self.original, self.http = driver, original, client._client
        self.client, self.state = client, vars(client).copy()
        options = copy(options)
        for name in self.aliased:
            setattr(options, name, snapshot(getattr(options, name)))
        self.cast_to, self.options, self.extras = cast_to, options, extras
        self.headers, self.client_headers = options.headers or {}, client._custom_headers
        every = (*self.client_headers.items(), *self.headers.items())
        self.betas = ",".join(str(value) for name, value in every if name.lower() == "anthropic-beta")
        self.their_parser = options.post_parser
        self.stream, self.raw = bool(extras.get("stream")), RAW_HEADER in self.headers
        timeout = client.timeout if isinstance(options.timeout, self.sdk.NotGiven) else options.timeout
        self.timeout = getattr(timeout, "read", timeout)
        self.body = options.json_data or {}
        if options.extra_json:
            merged = {**self.body, **options.extra_json}
            self.body = {name: value for name, value in merged.items() if not isinstance(value, self.sdk.Omit)}
        self.model = str(self.body.get("model", ""))
        self.identify(client)

    def identify(self, client: Any) -> None:
        """Sets the provider and the address."""
        raise NotImplementedError

    def _with(self, body: Json, headers: Headers) -> Any:
        options = copy(self.options)
        if body is not self.body:
            options.json_data, options.extra_json = body, None
        if headers:
            theirs = (name.lower() for name in (*self.headers, *self.client_headers))
            options.headers = {**without(dict(headers), *theirs), **self.headers}
        return options

    def _sender(self) -> Method:
        """The SDK's method, on the client as it was when the call was made: its key may have been replaced since."""
        now = vars(self.client)
        if all(now.get(name) is self.state.get(name) for name in _CLIENT_IDENTITY):
            return self.original
        vars(earlier := object.__new__(type(self.client))).update(self.state)
        method: Method = getattr(type(earlier), self.method).__get__(earlier)
        return method

    def _make_own(self, options: Any) -> None:
        """Leaves out the headers that belong to one call."""
        once = {name: self.sdk.Omit() for name in self.client_headers if "idempotency" in name.lower()}
        options.headers, options.idempotency_key = once | shared_headers(options.headers), None
        options.post_parser = self.sdk.NOT_GIVEN  # there will be no output to parse

    async def send(self, body: Json, headers: Headers, record: Record) -> Any:
        options = self._with(body, headers)
        if record.purpose == "prewarm":
            self._make_own(options)
        elif self.their_parser and not self.raw:
            # Not a partial: the cloud clients deep-copy their options, and with it they would copy the record.
            options.post_parser = lambda parsed: self._count_and_parse(record, parsed)
        return await self.driver.result(self._sender()(self.cast_to, options, **self.extras))

    def _count_and_parse(self, record: Record, parsed: Any) -> Any:
        """The caller's parser may refuse an answer that has been billed."""
        with COUNTING:
            record.see(parsed)
        return self.their_parser(parsed)

    async def send_own(self, body: Json, headers: Headers) -> Any:
        options = self._with(body, headers)
        self._make_own(options)
        options.timeout, options.max_retries = OWN_TIMEOUT, 0
        return await self.driver.result(self._sender()(object, options))

    def refusal(self, error: BaseException) -> tuple[int, str]:
        return (error.status_code, str(error)) if isinstance(error, self.sdk.APIStatusError) else (0, "")

    def follow(self, outcome: Outcome, result: Any) -> Any:
        if self.raw:
            watch_raw(outcome, result, self.stream)
            options, response = result._options, result.http_response
            options.post_parser = partial(self._parse_late, outcome, response, options.post_parser)
            return result
        if not self.stream:
            with COUNTING:
                outcome.record.see(result)
        return self._attach(outcome, result)

    def _parse_late(self, outcome: Outcome, response: Any, parser: Any, parsed: Any) -> Any:
        if not self.stream:
            with COUNTING:
                end_parsed(outcome, response)
        parsed = parser(parsed) if parser else parsed
        with COUNTING:
            self._attach(outcome, parsed)
        return parsed

    def _attach(self, outcome: Outcome, parsed: Any) -> Any:
        attach(outcome, parsed, (self.sdk.Stream, self.sdk.AsyncStream), "_iterator")
        if self.stream:
            _add_to_helpers(self.helpers)
        return parsed


@cache
def _add_to_helpers(module: str) -> None:
    """Not in `wrap`, which would then load the types of APIs that the caller may never use."""
    add_property(*(kind for name, kind in vars(import_module(module)).items() if name.endswith("Stream")))


class StainlessAdapter(Adapter):
    method: str
    sync_client: type
    async_client: type
    responses: tuple[type, ...]

    def request_class(self, method: str, path: str) -> type[Stainless] | None:
        raise NotImplementedError

    def accepts(self, client: Any) -> bool:
        return isinstance(client, (self.sync_client, self.async_client))

    def is_async(self, client: Any) -> bool:
        return isinstance(client, self.async_client)

    def install(self, client: Any, patch: Patch) -> None:
        def describe(driver: Driver, original: Method, cast_to: Any, options: Any, **extras: Any) -> SdkRequest | None:
            kind = self.request_class(options.method.lower(), options.url.partition("?")[0])
            if kind and isinstance(options.json_data, dict | None):
                return kind(client, driver, original, cast_to, options, **extras)
            return None

        def derive(original: Method, /, *args: Any, **kwargs: Any) -> Any:
            derived = original(*args, **kwargs)
            self.cover(derived, patch.options)
            return derived

        def reduce(protocol: int) -> tuple[Any, ...]:
            """`copy.copy` would otherwise hand the copy methods that are bound to this client."""
            state = without(vars(client), self.method, *_COPIERS, "__reduce_ex__", ATTRIBUTE)
            return self._rebuild, (type(client), state, patch.options)

        patch.intercept(client, self.method, describe, self.is_async(client), takes=("cast_to", "options", "stream"))
        for name in _COPIERS:
            patch.around(client, name, derive)
        patch.set(client, "__reduce_ex__", reduce)
        add_property(*self.responses)

    def _rebuild(self, kind: type, state: Json, options: Options) -> Any:
        client: Any = object.__new__(kind)
        vars(client).update(state)
        self.cover(client, options)
        return client
