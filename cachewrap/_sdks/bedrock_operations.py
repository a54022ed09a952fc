"""Converse and InvokeModel, plain and streamed: how each is sent, and where its counters are."""

from base64 import b64decode, b64encode
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from weakref import ref

import orjson
from botocore.exceptions import ClientError, ParamValidationError

from cachewrap._base.context import Binding
from cachewrap._base.data import Json, snapshot
from cachewrap._base.drivers import Driver
from cachewrap._base.usage import Usage
from cachewrap._call.outcome import COUNTING, Outcome
from cachewrap._call.sdk_request import Headers, SdkRequest
from cachewrap._call.stream import StreamObserver, end_on_close
from cachewrap._dialects.choice import invoke_dialect
from cachewrap._dialects.converse import CONVERSE, OPAQUE
from cachewrap._sdks.adapter import address
from cachewrap._sdks.bodies import encoded, parsed
from cachewrap._sdks.patch import Method
from cachewrap._stats.attach import anchor, link, link_response
from cachewrap._stats.collector import Record

is_own_request: ContextVar[bool] = ContextVar("cachewrap.is_own_request", default=False)


class Operation(SdkRequest):
    provider = "bedrock"
    plain: str
    """The operation's name when it does not stream."""
    events: str
    """Where a streamed result has its events."""
    deltas: tuple[bytes, ...]
    """How the payloads of the bulk of those events start, so that they need no decoding."""

    def __init__(self, client: Any, driver: Driver, original: Method, operation: str, params: Json) -> None:
        self.meta, self.driver, self.original = client.meta, driver, original
        self.operation = operation
        self.params: Json = snapshot(params)
        self.body, self.model = self.params, str(params.get("modelId"))
        self.stream, self.timeout = operation != self.plain, client.meta.config.read_timeout
        # Temporary keys differ between workers and hours, while the cache belongs to the account.
        held = getattr(client._request_signer._credentials, "__dict__", {})
        self.address = address(client.meta.endpoint_url, None if held.get("token") else held.get("access_key"))

    def params_for(self, body: Json) -> Json:
        return body

    def follow_plain(self, outcome: Outcome, result: Json) -> None:
        outcome.record.see(result)

    def decode(self, kind: str, payload: bytes) -> Json:
        """A stream's event as the dialect reads it; empty for the many that report nothing."""
        raise NotImplementedError

    async def send(self, body: Json, headers: Headers, record: Record) -> Any:
        return await self.driver.result(self.original(self.operation, self.params_for(body)))

    async def send_own(self, body: Json, headers: Headers) -> Any:
        with Binding(is_own_request, True):
            return await self.driver.result(self.original(self.plain, self.params_for(body)))

    def refusal(self, error: BaseException) -> tuple[int, str]:
        if isinstance(error, ClientError):
            return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0), str(error)
        return (400, str(error)) if isinstance(error, ParamValidationError) else (0, "")

    def follow(self, outcome: Outcome, result: Any) -> Any:
        link_response(result, outcome.record)
        outcome.record.terms |= self.dialect.reader.terms(result)  # InvokeModel gives its tier beside the body
        if self.stream:
            self._follow_stream(outcome, result[self.events])
        else:
            self.follow_plain(outcome, result)
        return result

    def _follow_stream(self, outcome: Outcome, stream: Any) -> None:
        """Observes the raw events, ahead of botocore's parsing. Of the parsed ones, only the last carries the stats."""
        weak, parse = ref(stream), type(stream)._parse_event  # weak, so that a dropped stream ends its call at once
        deltas = self.deltas

        async def parse_last(event: Any) -> Any:
            if last := await self.driver.result(parse(weak(), event)):
                anchor(last, outcome.record)
            return last

        def decode(event: Any) -> Json | None:
            if outcome.started and event.payload.startswith(deltas):
                return None
            if not (kind := event.headers.get(":event-type")):  # an error, which botocore is about to raise
                return None
            readable = self.decode(kind, event.payload)
            if readable and self.dialect.reader.is_last(readable) and (alive := weak()):
                alive._parse_event = lambda event: self.driver.run(parse_last(event))
            return None if outcome.started and not readable else readable

        link(stream, outcome.record)
        stream._event_generator = observer = StreamObserver(outcome, stream._event_generator, decode)
        end_on_close(stream, "close", outcome, awaited=False, observer=observer)


class Converse(Operation):
    dialect = CONVERSE
    plain, events = "Converse", "stream"
    deltas = (b'{"contentBlockIndex":',)

    def decode(self, kind: str, payload: bytes) -> Json:
        return {kind: orjson.loads(payload)} if kind == "metadata" else {}


class Invoke(Operation):
    plain, events = "InvokeModel", "body"
    deltas = tuple(  # Claude's and Nova's, to a multiple of three bytes
        b'{"bytes":"' + b64encode(start) for start in (b'{"type":"content_block_delt', b'{"contentBlockDelt')
    )

    def settle(self, provider: str, model: str, plans: bool) -> None:
        self.dialect = invoke_dialect(model)
        self.body = {}
        if plans and self.dialect is not OPAQUE:
            with suppress(AttributeError, OSError, TypeError, ValueError):  # the provider will say what is wrong
                if (body := parsed(self.params.get("body"))).get("messages"):
                    self.body = body
        if not self.body:
            self.dialect = OPAQUE

    def params_for(self, body: Json) -> Json:
        return self.params if body is self.body else self.params | {"body": encoded(body)}

    async def send_own(self, body: Json, headers: Headers) -> Any:
        response = await super().send_own(body, headers)
        return orjson.loads(await self.driver.result(response["body"].read()))

    def follow_plain(self, outcome: Outcome, result: Json) -> None:
        headers, body = result.get("ResponseMetadata", {}).get("HTTPHeaders", {}), result["body"]

        def count(name: str) -> int | None:
            value = headers.get(f"x-amzn-bedrock-{name}-token-count", "")
            return int(value) if value.isdecimal() else None

        usage = Usage.net(count("input"), count("cache-read-input"), count("cache-write-input"), count("output"))
        outcome.record.reported = usage
        link(body, outcome.record)
        if usage.read is None or usage.written:  # only the body is sure to have these, and the writes' lifetimes
            outcome.begin_output()
            _watch_body(outcome, body, headers.get("content-length"))

    def decode(self, kind: str, payload: bytes) -> Json:
        if kind != "chunk":
            return {}
        data = b64decode(orjson.loads(payload)["bytes"])
        reports = (
            b'"usage"' in data
            or b"invocationMetrics" in data
            or b'"message_stop"' in data
            or b'"content_block_start"' in data
        )
        return orjson.loads(data) if reports else {}


def _watch_body(outcome: Outcome, body: Any, length: str | None) -> None:
    """Sees a body that can be read only once, as the caller reads it."""
    driver, original, seen = outcome.driver, body.read, bytearray()

    async def read(amt: int | None) -> Any:
        chunk = await driver.result(original(amt))
        seen.extend(chunk)
        if amt is None or amt < 0 or (amt and not chunk) or str(len(seen)) == length:
            vars(body).pop("read", None)
            with COUNTING, suppress(orjson.JSONDecodeError):
                if b'"usage"' in seen:  # which spares parsing images and embeddings
                    outcome.record.see(orjson.loads(seen))
            outcome.conclude(complete=True)
            await outcome.share()
        return chunk

    outcome.watch(body)
    body.read = lambda amt=None: driver.run(read(amt))
    end_on_close(body, "close", outcome, awaited=False, is_whole=lambda: outcome.record.reported.total is not None)


OPERATIONS: dict[str, type[Operation]] = {
    "Converse": Converse,
    "ConverseStream": Converse,
    "InvokeModel": Invoke,
    "InvokeModelWithResponseStream": Invoke,
}
