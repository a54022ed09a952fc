"""google-genai's Interactions, at `create`. They have an HTTP stack of their own."""

from functools import partial
from typing import Any

from google.genai._gaos.types.basemodel import BaseModel
from google.genai._gaos.utils.eventstreaming import AsyncStream, Stream
from google.genai._gaos.utils.response_helpers import _APIResponseBase, _AsyncAPIResponseBase

from cachewrap._base.data import Json, snapshot
from cachewrap._base.drivers import Driver
from cachewrap._call.outcome import COUNTING, Outcome
from cachewrap._call.sdk_request import Headers, SdkRequest
from cachewrap._dialects.gemini import INTERACTIONS
from cachewrap._sdks.gemini_client import identify
from cachewrap._sdks.httpx_responses import attach, end_parsed, watch_raw
from cachewrap._sdks.patch import Method, Patch
from cachewrap._stats.attach import add_property, linked
from cachewrap._stats.collector import Record

_STREAMS, _RAW = (Stream, AsyncStream), (_APIResponseBase, _AsyncAPIResponseBase)


class Interaction(SdkRequest):
    dialect = INTERACTIONS
    maker_priced = True

    def __init__(self, api: Any, driver: Driver, original: Method, /, **arguments: Any) -> None:
        self.driver, self.original, self.body = driver, original, snapshot(arguments)
        self.model = str(arguments.get("model") or arguments.get("agent") or "")
        self.stream = arguments.get("stream") is True
        timeout = arguments.get("timeout")
        self.timeout = getattr(timeout, "read", timeout)
        identify(self, api)

    async def send(self, body: Json, headers: Headers, record: Record) -> Any:
        return await self.driver.result(self.original(**body))

    def refusal(self, error: BaseException) -> tuple[int, str]:
        status = getattr(error, "status_code", None)
        return (status, str(error)) if isinstance(status, int) else (0, "")

    def follow(self, outcome: Outcome, result: Any) -> Any:
        if isinstance(result, _RAW):
            self._follow_raw(outcome, result)
        else:
            outcome.record.see(result)
            attach(outcome, result, _STREAMS, "generator")
        return result

    def _follow_raw(self, outcome: Outcome, raw: Any) -> None:
        original = raw.parse

        async def parse(**options: Any) -> Any:
            parsed = await self.driver.result(original(**options))
            with COUNTING:
                if not isinstance(parsed, _STREAMS):
                    end_parsed(outcome, raw.http_response)
                if not linked(parsed):  # parsing again gives the same object
                    attach(outcome, parsed, _STREAMS, "generator")
            return parsed

        raw.parse = lambda **options: self.driver.run(parse(**options))
        watch_raw(outcome, raw, self.stream)


def install(resource: Any, patch: Patch, is_async: bool) -> None:
    patch.intercept(resource, "create", partial(Interaction, resource._api_client), is_async)
    add_property(BaseModel, *_STREAMS, *_RAW)
