"""boto3 and aiobotocore are patched at `_make_api_call`. Unlike botocore's events, it sees every way a call can end."""

import re
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import orjson
import wrapt
from botocore.client import BaseClient
from botocore.eventstream import EventStream
from botocore.exceptions import ParamValidationError

from cachewrap._base.context import Binding
from cachewrap._base.data import MALFORMED, Json, dig, snapshot
from cachewrap._base.drivers import SYNC, Driver
from cachewrap._base.usage import Usage
from cachewrap._call.outcome import COUNTING, Outcome
from cachewrap._call.sdk_request import Headers, SdkRequest
from cachewrap._dialects import invoke_dialect
from cachewrap._dialects.converse import CONVERSE, OPAQUE
from cachewrap._dialects.messages import MESSAGES
from cachewrap._dialects.reader import Dialect
from cachewrap._sdks import calls_models, is_async
from cachewrap._sdks.adapter import PLACEHOLDER, Adapter, Method, Patch, address, encoded, parsed, send_prewarm
from cachewrap._sdks.responses import StreamObserver, end_on_close
from cachewrap._stats.attach import add_property, anchor, link, link_response
from cachewrap._stats.collector import Record

_RETRY_EVENT = "needs-retry.bedrock-runtime"
_DELTAS = (b'{"type":"content_block_delta"', b'{"contentBlockDelta"')
"""The bulk of Claude's and Nova's events start so, and need not be searched."""
_REPORTS = re.compile(rb'"usage"|invocationMetrics|"message_stop"|"content_block_start"')
_is_own_request = ContextVar("cachewrap.is_own_request", default=False)


class _Events(wrapt.BaseObjectProxy):  # type: ignore[type-arg]
    """Stands in for botocore's `EventStream`, and passes its events through an observer."""

    _self_observer: StreamObserver

    def __iter__(self) -> StreamObserver:
        return self._self_observer


class _AsyncEvents(wrapt.BaseObjectProxy):  # type: ignore[type-arg]
    _self_observer: StreamObserver

    def __aiter__(self) -> StreamObserver:
        return self._self_observer


class Converse(SdkRequest):
    provider = "bedrock"
    dialect = CONVERSE
    unstreamed = "Converse"
    events = "stream"
    """A streamed result has its events under this key."""

    def __init__(self, client: Any, driver: Driver, original: Method, operation: str, params: Json) -> None:
        self.driver = driver
        self.original = original
        self.operation = operation
        self.body = self.params = snapshot(params)
        self.model = str(params.get("modelId"))
        self.stream = operation != self.unstreamed
        self.timeout = client.meta.config.read_timeout
        # Temporary keys differ between workers and hours, while the cache belongs to the account.
        held = getattr(client._request_signer._credentials, "__dict__", {})
        self.address = address(client.meta.endpoint_url, None if held.get("token") else held.get("access_key"))

    def params_for(self, body: Json) -> Any:
        return body

    async def send(self, body: Json, headers: Headers, record: Record) -> Any:
        return await self.driver.result(self.original(self.operation, self.params_for(body)))

    async def send_own(self, body: Json, headers: Headers) -> Any:
        with Binding(_is_own_request, True):
            return await self.driver.result(self.original(self.unstreamed, self.params_for(body)))

    def refusal(self, error: BaseException) -> tuple[int, str]:
        return (400, str(error)) if isinstance(error, ParamValidationError) else super().refusal(error)

    def follow(self, outcome: Outcome, result: Any) -> Any:
        link_response(result, outcome.record)
        outcome.record.see_outside(result)  # as InvokeModel gives its tier
        if self.stream:
            result[self.events] = self._observed(outcome, result[self.events])
        else:
            self.follow_plain(outcome, result)
        return result

    def follow_plain(self, outcome: Outcome, result: Json) -> None:
        outcome.record.see(result)

    def decode(self, event: Json) -> Any:
        """Returns a stream's event as the dialect reads it, or an empty dict for the many that report nothing."""
        return event if "metadata" in event else {}

    def _observed(self, outcome: Outcome, stream: Any) -> Any:
        """Returns a stand-in for the stream. Of its events, which are dicts, only the last carries the stats."""

        def decode(event: Json) -> Any:
            readable = self.decode(event)
            if readable and self.dialect.reader.is_last(readable):
                anchor(event, outcome.record)
            return readable

        is_sync = self.driver is SYNC
        observer = StreamObserver(outcome, iter(stream) if is_sync else aiter(stream), decode)
        link(stream, outcome.record)
        end_on_close(stream, "close", outcome, observer)
        proxy = _Events(stream) if is_sync else _AsyncEvents(stream)
        proxy._self_observer = observer
        return proxy


class Invoke(Converse):
    """InvokeModel is sent as Converse is, but has the model's own format as JSON text in its body."""

    unstreamed = "InvokeModel"
    events = "body"

    def settle(self, provider: str, model: str, plans: bool) -> None:
        dialect = invoke_dialect(model)
        self.dialect = OPAQUE
        self.body = {}
        if plans and dialect is not OPAQUE:
            with suppress(OSError, *MALFORMED):  # the provider will say what is wrong
                if (body := parsed(self.params["body"]))["messages"]:
                    self.dialect = dialect
                    self.body = body

    def params_for(self, body: Json) -> Any:
        return self.params if body is self.body else self.params | {"body": encoded(body)}

    async def send_own(self, body: Json, headers: Headers) -> Any:
        response = await super().send_own(body, headers)
        return orjson.loads(await self.driver.result(response["body"].read()))

    def follow_plain(self, outcome: Outcome, result: Json) -> None:
        headers = dig(result, "ResponseMetadata", "HTTPHeaders") or {}

        def count(name: str) -> int | None:
            value = headers.get(f"x-amzn-bedrock-{name}-token-count", "")
            return int(value) if value.isdecimal() else None

        usage = Usage.net(count("input"), count("cache-read-input"), count("cache-write-input"), count("output"))
        outcome.record.see_outside(result, usage)
        link(result["body"], outcome.record)
        if usage.read is None or usage.written:  # only the body is sure to have these, and the writes' lifetimes
            outcome.begin_output()
            _watch_body(outcome, result["body"], headers.get("content-length"))

    def decode(self, event: Json) -> Any:
        data = event["chunk"]["bytes"] if "chunk" in event else b""
        return orjson.loads(data) if not data.startswith(_DELTAS) and _REPORTS.search(data) else {}


def _watch_body(outcome: Outcome, body: Any, length: str | None) -> None:
    """Sees a body that can be read only once, as the caller reads it."""
    original = body.read
    seen = bytearray()

    async def read(amt: int | None) -> Any:
        chunk = await outcome.driver.result(original(amt))
        seen.extend(chunk)
        if amt is None or amt < 0 or (amt and not chunk) or str(len(seen)) == length:
            vars(body).pop("read", None)
            with COUNTING, suppress(orjson.JSONDecodeError):
                if b'"usage"' in seen:  # this spares parsing images and embeddings
                    outcome.record.see(orjson.loads(seen))
            outcome.conclude(complete=True)
            await outcome.share()
        return chunk

    outcome.watch(body)
    body.read = lambda amt=None: outcome.driver.run(read(amt))
    end_on_close(body, "close", outcome, is_whole=lambda: outcome.record.reported.total is not None)


_OPERATIONS = {
    "Converse": Converse,
    "ConverseStream": Converse,
    "InvokeModel": Invoke,
    "InvokeModelWithResponseStream": Invoke,
}


def _no_retry_of_our_own(**_: Any) -> bool | None:
    """botocore takes the first answer that is not None, and False means no retry."""
    return False if _is_own_request.get() else None


class Bedrock(Adapter):
    def accepts(self, client: Any) -> bool:
        return isinstance(client, BaseClient) and calls_models(client)

    def install(self, client: Any, patch: Patch) -> None:
        def describe(driver: Driver, original: Method, operation_name: str, api_params: Json) -> SdkRequest | None:
            kind = _OPERATIONS.get(operation_name)
            return kind(client, driver, original, operation_name, api_params) if kind else None

        takes = ("operation_name", "api_params")
        patch.intercept(client, "_make_api_call", describe, awaited=is_async(client), takes=takes)
        client.meta.events.register_first(_RETRY_EVENT, _no_retry_of_our_own)
        patch.on_undo.append(partial(client.meta.events.unregister, _RETRY_EVENT, _no_retry_of_our_own))
        add_property(EventStream)

    def read(self, request: Json, provider: str, model: str) -> tuple[Dialect, Json]:
        if "body" in request:
            return invoke_dialect(model), orjson.loads(request["body"])
        return CONVERSE, request

    async def warm(self, client: Any, request: Json, driver: Driver) -> Any:
        def invoke(**body: Any) -> Any:
            return client.invoke_model(**request | {"body": encoded(body)})

        body = parsed(request["body"]) if "body" in request else request
        dialect = MESSAGES if "anthropic_version" in body else CONVERSE
        turn = {"role": "user", "content": [dialect.editor.text(PLACEHOLDER)]}
        if body is request:
            return await send_prewarm(driver, client.converse, request, "messages", turn)
        response = await send_prewarm(driver, invoke, body, "messages", turn)
        await driver.result(response["body"].read())
        return response


ADAPTER = Bedrock()
