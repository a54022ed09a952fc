"""boto3 and aiobotocore, at `_make_api_call`: unlike botocore's events, it sees every way a call can end."""

import json
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any
from weakref import ref

import orjson
from botocore.client import BaseClient
from botocore.eventstream import EventStream
from botocore.exceptions import ClientError, ParamValidationError

from .._attach import add_property, anchor, link
from .._call import Call
from .._context import Binding
from .._core.dialect import Json, Usage
from .._core.rules import Rules
from .._dialects.converse import CONVERSE, NOVA, OPAQUE
from .._dialects.messages import MESSAGES
from .._drivers import SYNC, AsyncDriver, Driver
from .._exchange import Exchange, Headers
from .._guard import Guard
from .._tap import Tap, end_on_close
from .patch import PLACEHOLDER, Patch, address, with_placeholder

_probing: ContextVar[bool] = ContextVar("cachewrap.probing", default=False)
_GUARD = Guard("reading a response's usage failed, so its stats are incomplete")
_COUNT_HEADERS = [
    f"x-amzn-bedrock-{name}-token-count" for name in ("input", "cache-read-input", "cache-write-input", "output")
]


class Converse(Exchange):
    provider = "bedrock"
    plain_operation, events = "Converse", "stream"

    def __init__(self, client: Any, driver: Driver, original: Callable[..., Any], operation: str, params: Json) -> None:
        self.client, self.driver, self.original, self.operation, self.params = (
            client,
            driver,
            original,
            operation,
            params,
        )
        self.dialect, self.body, self.model = CONVERSE, params, str(params.get("modelId"))
        self.stream, self.timeout = operation != self.plain_operation, client.meta.config.read_timeout
        # Temporary keys differ between workers and hours, while the cache belongs to the account.
        held = getattr(client._request_signer._credentials, "__dict__", {})
        self.address = address(client.meta.endpoint_url, None if held.get("token") else held.get("access_key"))

    def limit(self, rules: Rules) -> Rules:
        if "ttl" in self.client.meta.service_model.shape_for("CachePointBlock").members:
            return rules
        return replace(rules, lifetimes={rules.ttl(rules.default_lifetime): rules.premiums[rules.default_lifetime]})

    def _params(self, body: Json) -> Json:
        return body

    async def send(self, call: Call, body: Json, headers: Headers) -> Any:
        return await self.driver.result(self.original(self.operation, self._params(body)))

    async def probe(self, body: Json, headers: Headers) -> Any:
        with Binding(_probing, True):
            return await self.driver.result(self.original(self.plain_operation, self._params(body)))

    def refusal(self, error: Exception) -> tuple[int, str] | None:
        if isinstance(error, ClientError):
            return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0), str(error)
        return (400, str(error)) if isinstance(error, ParamValidationError) else None

    def follow(self, call: Call, result: Any) -> Any:
        anchor(result.get("ResponseMetadata", result), call.record)
        if self.stream:
            self._tap(call, result[self.events])
        else:
            self._follow_plain(call, result)
        return result

    def _follow_plain(self, call: Call, result: Json) -> None:
        call.record.see(result)

    def _tap(self, call: Call, stream: Any) -> None:
        record, driver, weak = call.record, self.driver, ref(stream)
        seen = count()  # Claude's first counters come at the start

        async def parse(event: Any) -> Any:
            parsed = await driver.result(type(stream := weak())._parse_event(stream, event))  # type: ignore[attr-defined]
            if parsed:
                anchor(parsed, record)
            return parsed

        def attach(event: Any, counted: bool) -> None:
            if counted and (self.dialect is not MESSAGES or next(seen)) and (stream := weak()):
                stream._parse_event = lambda event: driver.run(parse(event))  # the last events carry the stats too

        link(stream, record)
        stream._event_generator = tap = Tap(call, stream._event_generator, attach, self._decode)
        end_on_close(stream, "close", call, awaited=False, tap=tap)

    def _decode(self, event: Any) -> Json | None:
        kind = event.headers.get(":event-type")
        return kind and {kind: orjson.loads(event.payload) if kind == "metadata" else None}  # type: ignore[no-any-return]


class Invoke(Converse):
    plain_operation, events = "InvokeModel", "body"

    def settle(self, provider: str, model: str) -> None:
        self.dialect, self.body = OPAQUE, {}
        dialect = MESSAGES if "claude" in model else NOVA if "nova" in model else None
        with suppress(ValueError, TypeError, OSError):  # the provider is the one to say what is wrong with it
            if dialect and "messages" in (body := _parse(self.params.get("body"))) and isinstance(body, dict):
                self.dialect, self.body = dialect, body

    def limit(self, rules: Rules) -> Rules:
        return rules

    def _params(self, body: Json) -> Json:
        if body is not self.body:
            return self.params | {"body": orjson.dumps(body)}
        return self.params

    async def probe(self, body: Json, headers: Headers) -> Any:
        response = await super().probe(body, headers)
        return orjson.loads(await self.driver.result(response["body"].read()))

    def _follow_plain(self, call: Call, result: Json) -> None:
        headers, body = result.get("ResponseMetadata", {}).get("HTTPHeaders", {}), result["body"]
        call.record.reported = usage = Usage.net(
            *(int(headers[name]) if name in headers else None for name in _COUNT_HEADERS)
        )
        link(body, call.record)
        if usage.read is None or usage.written:  # only the body is sure to have these, and the writes' lifetimes
            call.begin_output()
            _watch_body(call, body)

    def _decode(self, event: Any) -> Json | None:
        if event.headers.get(":event-type") != "chunk":
            return None
        data = b64decode(orjson.loads(event.payload)["bytes"])
        if b'"usage"' not in data and b"Metrics" not in data and b"message_stop" not in data:
            return {}
        chunk: Json = orjson.loads(data)
        if self.dialect is OPAQUE and (metrics := chunk.get("amazon-bedrock-invocationMetrics")):
            return {
                "usage": metrics
                | {"inputTokens": metrics.get("inputTokenCount"), "outputTokens": metrics.get("outputTokenCount")}
            }
        return chunk


def _parse(body: Any) -> Any:
    if hasattr(body, "read"):
        start = body.tell()
        body.seek(start)  # raises for a stream that could not be read again
        content = body.read()
        body.seek(start)
        body = content
    return json.loads(body, parse_constant=int)  # unlike orjson it keeps every integer exact; `int` refuses NaN


def _watch_body(call: Call, body: Any) -> None:
    """Sees a body that can be read only once, as the caller reads it."""
    driver = call.exchange.driver
    seen: list[bytes] = []

    async def read(method: Any, amt: int | None) -> Any:
        chunk = await driver.result(method(amt))
        seen.append(chunk)
        if amt is None or (amt and not chunk):
            with _GUARD, suppress(orjson.JSONDecodeError):
                call.record.see(orjson.loads(b"".join(seen)))
            seen.clear()
            call.conclude(complete=True)
            await call.flush()
        return chunk

    call.watch(body)
    method = body.read
    body.read = lambda amt=None: driver.run(read(method, amt))
    end_on_close(body, "close", call, awaited=False, is_whole=lambda: call.record.reported.total is not None)


_EXCHANGES = {
    "Converse": Converse,
    "ConverseStream": Converse,
    "InvokeModel": Invoke,
    "InvokeModelWithResponseStream": Invoke,
}


def accepts(client: Any) -> bool:
    return isinstance(client, BaseClient) and client.meta.service_model.service_name == "bedrock-runtime"


def _is_async(client: Any) -> bool:
    return hasattr(type(client), "__aenter__")


def install(client: Any, patch: Patch) -> None:
    def make_api_call(original: Callable[..., Any], operation_name: str, api_params: Json) -> Any:
        kind = _EXCHANGES.get(operation_name)
        return patch.intercept(
            lambda driver: kind(client, driver, original, operation_name, api_params) if kind else None,
            lambda: original(operation_name, api_params),
            _is_async(client),
        )

    patch.around(client, "_make_api_call", make_api_call, takes=("operation_name", "api_params"))
    client.meta.events.register_first("needs-retry.bedrock-runtime", _no_retry_of_a_probe)
    patch.on_undo.append(partial(client.meta.events.unregister, "needs-retry.bedrock-runtime", _no_retry_of_a_probe))
    add_property(EventStream)


def _no_retry_of_a_probe(**_: Any) -> bool | None:
    return False if _probing.get() else None


def warm(client: Any, request: Json) -> tuple[Callable[[], Any], bool, bool]:
    """The SDK call that carries a pre-warm, whether it ends in a placeholder turn, and whether it is async."""
    body = _parse(request["body"]) if "body" in request else request
    text = {"type": "text", "text": PLACEHOLDER} if "anthropic_version" in body else {"text": PLACEHOLDER}
    turns, has_placeholder = with_placeholder(body.get("messages"), {"role": "user", "content": [text]})
    if "body" not in request:
        return partial(client.converse, **request | {"messages": turns}), has_placeholder, _is_async(client)
    driver = AsyncDriver if _is_async(client) else lambda: SYNC

    async def invoke() -> Any:
        response = await driver().result(
            client.invoke_model(**request | {"body": json.dumps(body | {"messages": turns})})
        )
        await driver().result(response["body"].read())
        return response

    return (invoke if _is_async(client) else lambda: SYNC.run(invoke())), has_placeholder, _is_async(client)
