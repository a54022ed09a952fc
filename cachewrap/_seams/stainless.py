"""What the anthropic and openai SDKs share: one request method, copies, streams and raw responses."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from types import ModuleType
from typing import Any

import orjson

from .._attach import anchor_id, link
from .._call import Call
from .._core.dialect import Json
from .._drivers import SYNC, Driver
from .._exchange import PROBE_TIMEOUT, Exchange, Headers
from .._guard import Guard
from .._options import Options
from .._tap import Tap, end_on_close
from .patch import ATTRIBUTE, Patch

RAW_HEADER = "X-Stainless-Raw-Response"
_GUARD = Guard("reading a response's usage failed, so its stats are incomplete")


class Stainless(Exchange):
    sdk: ModuleType

    def __init__(
        self, client: Any, driver: Driver, original: Callable[..., Any], cast_to: Any, options: Any, extras: Json
    ) -> None:
        self.client, self.driver, self.original = client, driver, original
        self.cast_to, self.options, self.extras = cast_to, options, extras
        self.headers: Headers = options.headers or {}
        self.stream, self.raw = bool(extras.get("stream")), RAW_HEADER in self.headers
        timeout = client.timeout if isinstance(options.timeout, self.sdk.NotGiven) else options.timeout
        self.timeout = getattr(timeout, "read", timeout)
        self.body = options.json_data or {}
        if options.extra_json:
            merged = {**self.body, **options.extra_json}
            self.body = {name: value for name, value in merged.items() if not isinstance(value, self.sdk.Omit)}
        self.model = str(self.body.get("model", ""))

    def _with(self, body: Json, headers: Headers) -> Any:
        options = copy(self.options)
        if body is not self.body:
            options.json_data, options.extra_json = body, None
        if headers:
            theirs = {name.lower() for name in (*self.headers, *self.client._custom_headers)}
            options.headers = {name: value for name, value in headers.items() if name not in theirs} | dict(
                self.headers
            )
        return options

    async def send(self, call: Call, body: Json, headers: Headers) -> Any:
        options = self._with(body, headers)
        if call.warming:
            options.post_parser = self.sdk.NOT_GIVEN  # there will be no output to parse
        elif (theirs := options.post_parser) and not self.raw:
            options.post_parser = partial(_counted_first, call, theirs)
        return await self.driver.result(self.original(self.cast_to, options, **self.extras))

    async def probe(self, body: Json, headers: Headers) -> Any:
        options = self._with(body, headers)
        own = (RAW_HEADER, "____stainless_override_cast_to")
        options.headers = {name: value for name, value in (options.headers or {}).items() if name not in own}
        options.timeout, options.max_retries, options.idempotency_key = PROBE_TIMEOUT, 0, None
        options.post_parser = self.sdk.NOT_GIVEN
        return await self.driver.result(self.original(object, options))

    def refusal(self, error: Exception) -> tuple[int, str] | None:
        return (error.status_code, str(error)) if isinstance(error, self.sdk.APIStatusError) else None

    def follow(self, call: Call, result: Any) -> Any:
        if not self.raw:
            return self._follow_parsed(call, result)
        link(result, call.record)
        theirs = result._options.post_parser
        result._options.post_parser = partial(self._follow_late, call, theirs)
        if self.stream or not read_content(call, result.http_response):
            watch_raw(call, result)
        return result

    def _follow_late(self, call: Call, theirs: Any, parsed: Any) -> Any:
        with _GUARD:
            self._follow_parsed(call, parsed)
            if not self.stream:
                call.conclude(complete=True)
                call.flush_soon()
        if theirs:
            parsed = theirs(parsed)
            with _GUARD:
                if not self.stream:
                    self._follow_parsed(call, parsed)
        return parsed

    def _follow_parsed(self, call: Call, result: Any) -> Any:
        if isinstance(result, self.sdk.Stream | self.sdk.AsyncStream):
            result._iterator = tap_response(call, result, result._iterator)
        elif hasattr(result, "__weakref__"):
            link(result, call.record)
            anchor_id(result, call.record)
            if not call.record.ended:
                call.record.see(result)
        return result


def tap_response(call: Call, stream: Any, events: Any) -> Tap:
    """Taps a stream object whose HTTP response is its `response`."""
    record, dialect = call.record, call.record.dialect
    anchored = False

    def attach(event: Any, counted: bool) -> None:
        nonlocal anchored
        link(event, record)
        if counted or not anchored:  # a final message takes its id from the first event or the last
            envelope = dialect.envelope(event)
            anchor_id(envelope, record)
            anchored = bool(getattr(envelope, "id", None))

    link(stream, record)
    tap = Tap(call, events, attach)
    is_async = call.exchange.driver is not SYNC
    end_on_close(stream.response, "aclose" if is_async else "close", call, awaited=is_async, tap=tap)
    return tap


def watch_raw(call: Call, raw: Any) -> None:
    """For a raw response whose body is the caller's to read: the call ends when it is parsed, closed or dropped."""
    call.watch(raw)
    if hasattr(raw, "close"):
        read = partial(read_content, call, raw.http_response)
        end_on_close(raw, "close", call, awaited=call.exchange.driver is not SYNC, is_whole=read)


def read_content(call: Call, response: Any) -> bool:
    if (content := getattr(response, "_content", None)) is None:
        return False
    with suppress(orjson.JSONDecodeError):
        if not call.record.ended:
            call.record.see(orjson.loads(content))
    return True


def _counted_first(call: Call, theirs: Callable[[Any], Any], parsed: Any) -> Any:
    """The caller's parser may refuse an answer that has been billed."""
    with _GUARD:
        call.record.see(parsed)
    return theirs(parsed)


def install(
    client: Any,
    patch: Patch,
    method: str,
    describe: Callable[..., Exchange | None],
    is_async: bool,
    again: Callable[[Any, Patch], None],
) -> None:
    def request(original: Callable[..., Any], cast_to: Any, options: Any, **extras: Any) -> Any:
        return patch.intercept(
            lambda driver: describe(client, driver, original, cast_to, options, extras),
            lambda: original(cast_to, options, **extras),
            is_async,
        )

    def derive(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return _adopt(original(*args, **kwargs), patch.options, again)

    def reduce(protocol: int) -> tuple[Any, ...]:
        """`copy.copy` would otherwise hand the copy methods that are bound to this client."""
        state = {name: value for name, value in vars(client).items() if name not in ours}
        return _rebuild, (type(client), state, patch.options, again)

    patch.around(client, method, request, takes=("cast_to", "options", "stream"))
    patch.around(client, "copy", derive)
    patch.around(client, "with_options", derive)
    patch.set(client, "__reduce_ex__", reduce)
    ours = (method, "copy", "with_options", "__reduce_ex__", ATTRIBUTE)


def _adopt(client: Any, options: Options, install: Callable[[Any, Patch], None]) -> Any:
    if ATTRIBUTE not in vars(client):
        patch = Patch(options)
        install(client, patch)
        patch.set(client, ATTRIBUTE, patch)
    return client


def _rebuild(kind: type, state: Json, options: Options, install: Callable[[Any, Patch], None]) -> Any:
    client: Any = object.__new__(kind)
    vars(client).update(state)
    return _adopt(client, options, install)
