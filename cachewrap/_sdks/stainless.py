"""The anthropic and openai SDKs come from one generator, and share their request method, copies and raw responses."""

from copy import copy
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from cachewrap._base.data import Json, snapshot, without
from cachewrap._base.drivers import Driver
from cachewrap._call.options import Options
from cachewrap._call.outcome import COUNTING, Outcome
from cachewrap._call.sdk_request import OWN_TIMEOUT, Headers, SdkRequest, added_headers, lowered, shared_headers
from cachewrap._sdks import is_async
from cachewrap._sdks.adapter import ATTRIBUTE, PLACEHOLDER, Adapter, Method, Patch, address
from cachewrap._sdks.responses import follow_result
from cachewrap._stats.attach import add_property
from cachewrap._stats.collector import Record

USER_TURN = {"role": "user", "content": PLACEHOLDER}
_ACCOUNT = ("auth_token", "organization", "aws_profile", "aws_region", "project_id", "region", "workspace_id")
_CREDENTIALS = ("api_key", "aws_access_key", "project", *_ACCOUNT)


def _identity(client: Any) -> list[object]:
    """Returns the settings that say where a client sends and as whom. A caller may replace any of them."""
    return [client.base_url, *map(vars(client).get, _CREDENTIALS)]


class Endpoint:
    """Holds what is the same for all of a client's requests, until its identity changes."""

    def __init__(self, adapter: StainlessAdapter, client: Any) -> None:
        self.identity = _identity(client)
        self.url = str(client.base_url)
        self.provider = adapter.provider(client, self.url)
        self.headers = lowered(client.default_headers)
        held = vars(client)
        # Temporary keys differ between workers and hours, while the cache belongs to the account.
        is_temporary = held.get("aws_session_token") or held.get("_api_key_provider")
        key = None if is_temporary else held.get("aws_access_key") or held.get("api_key")
        self.address = address(self.url, key, *map(held.get, _ACCOUNT))


def _clone(kind: type, state: Json) -> Any:
    client: Any = object.__new__(kind)
    vars(client).update(state)
    return client


class Stainless(SdkRequest):
    """Whatever is read of the SDK's privates is read on construction, where a fault costs only the caching."""

    sdk: ModuleType
    helpers: str
    """This names the module of the classes that the SDK's `stream()` gives."""
    aliased: tuple[str, ...]
    """These of the request's options may still hold the caller's own containers."""
    method: str

    def __init__(
        self,
        client: Any,
        endpoint: Endpoint,
        driver: Driver,
        original: Method,
        cast_to: Any,
        options: Any,
        extras: Json,
    ) -> None:
        for name in self.aliased:
            if value := getattr(options, name):
                setattr(options, name, snapshot(value))
        self.client = client
        self.state = vars(client).copy()
        self.endpoint = endpoint
        self.driver = driver
        self.original = original
        self.cast_to = cast_to
        self.options = options
        self.extras = extras
        self.their_parser = options.post_parser

        own_headers = lowered(options.headers or {})
        self.headers = endpoint.headers | own_headers
        self.http = client._client
        self.url = endpoint.url
        self.provider = endpoint.provider
        workspace = own_headers.get("anthropic-workspace-id")
        self.address = address(endpoint.address, workspace) if workspace else endpoint.address
        self.betas = f"{endpoint.headers.get('anthropic-beta', '')},{own_headers.get('anthropic-beta', '')}".strip(",")
        self.stream = bool(extras.get("stream"))
        self.raw = "x-stainless-raw-response" in own_headers
        self.timeout = client.timeout if isinstance(options.timeout, self.sdk.NotGiven) else options.timeout

        self.body = options.json_data or {}
        if options.extra_json:
            merged = {**self.body, **options.extra_json}
            self.body = {name: value for name, value in merged.items() if not isinstance(value, self.sdk.Omit)}
        self.model = str(self.body.get("model", ""))

    def _options_for(self, body: Json, headers: Headers) -> Any:
        options = copy(self.options)
        if body is not self.body:
            options.json_data = body
            options.extra_json = None
        if headers:
            options.headers = {**(options.headers or {}), **added_headers(headers, self.headers)}
        return options

    def _make_own(self, options: Any) -> None:
        """Leaves out what belongs to one call of the caller's."""
        once = {name: self.sdk.Omit() for name in self.client.default_headers if "idempotency" in name.lower()}
        options.headers = once | shared_headers(options.headers)
        options.idempotency_key = None
        options.post_parser = self.sdk.NOT_GIVEN  # there will be no output to parse

    def _sender(self) -> Any:
        """Returns the SDK's method, on the client as it was when the call was made. Its key may have changed since."""
        if _identity(self.client) == self.endpoint.identity:
            return self.original
        kind = type(self.client)
        return getattr(kind, self.method).__get__(_clone(kind, self.state))

    async def send(self, body: Json, headers: Headers, record: Record) -> Any:
        # This is no partial, since the cloud clients deep-copy their options and would copy the record with it.
        def count_and_parse(answer: Any) -> Any:
            with COUNTING:  # the caller's parser may refuse an answer that has been billed
                record.see(answer)
            return self.their_parser(answer)

        options = self._options_for(body, headers)
        if record.purpose == "prewarm":
            self._make_own(options)
        elif self.their_parser and not self.raw:
            options.post_parser = count_and_parse
        return await self.driver.result(self._sender()(self.cast_to, options, **self.extras))

    async def send_own(self, body: Json, headers: Headers) -> Any:
        options = self._options_for(body, headers)
        self._make_own(options)
        options.timeout = OWN_TIMEOUT
        options.max_retries = 0
        return await self.driver.result(self._sender()(object, options))

    def follow(self, outcome: Outcome, result: Any) -> Any:
        follow_result(outcome, result, "_iterator", self.stream)
        if self.stream:
            _add_to_helpers(self.helpers)
        return result


@cache
def _add_to_helpers(module: str) -> None:
    """`wrap` does not do this, since it would then load the types of APIs that the caller may never use."""
    add_property(*(kind for name, kind in vars(import_module(module)).items() if name.endswith("Stream")))


class StainlessAdapter(Adapter):
    method: str
    responses: tuple[type, ...]

    def request_class(self, method: str, path: str) -> type[Stainless] | None:
        raise NotImplementedError

    def provider(self, client: Any, url: str) -> str:
        raise NotImplementedError

    def install(self, client: Any, patch: Patch) -> None:
        endpoint: Endpoint | None = None

        def describe(driver: Driver, original: Method, cast_to: Any, options: Any, **extras: Any) -> SdkRequest | None:
            nonlocal endpoint
            kind = self.request_class(options.method.lower(), options.url.partition("?")[0])
            if not kind or not isinstance(options.json_data, dict | None):
                return None
            known = endpoint  # another thread may replace it
            if not known or known.identity != _identity(client):
                endpoint = known = Endpoint(self, client)
            return kind(client, known, driver, original, cast_to, options, extras)

        def derive(original: Method, /, *args: Any, **kwargs: Any) -> Any:
            derived = original(*args, **kwargs)
            self.cover(derived, patch.options)
            return derived

        def reduce(protocol: int) -> object:
            """`copy.copy` would otherwise hand the copy methods that are bound to this client."""
            state = without(vars(client), self.method, "copy", "with_options", "__reduce_ex__", ATTRIBUTE)
            return self._rebuild, (type(client), state, patch.options)

        patch.intercept(client, self.method, describe, awaited=is_async(client), takes=("cast_to", "options", "stream"))
        patch.around(client, "copy", derive)
        patch.around(client, "with_options", derive)
        patch.set(client, "__reduce_ex__", reduce)
        add_property(*self.responses)

    def _rebuild(self, kind: type, state: Json, options: Options) -> Any:
        client = _clone(kind, state)
        self.cover(client, options)
        return client
