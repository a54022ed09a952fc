"""google-genai's Interactions, at `create`. They have their own HTTP stack, so the wire seam does not see them."""

from collections.abc import Callable
from typing import Any

from google.genai._gaos.types.basemodel import BaseModel
from google.genai._gaos.utils.eventstreaming import AsyncStream, Stream
from google.genai._gaos.utils.response_helpers import _APIResponseBase

from .._attach import add_property, link
from .._call import Call
from .._core.dialect import Json
from .._dialects.gemini import INTERACTIONS
from .._drivers import Driver
from .._exchange import Exchange, Headers
from .._guard import Guard
from .._tap import Tap
from .gemini import identify
from .patch import Patch
from .stainless import read_content, tap_response, watch_raw

_GUARD = Guard("reading a response's usage failed, so its stats are incomplete")


class Interaction(Exchange):
    dialect = INTERACTIONS
    maker_priced = True

    def __init__(self, api: Any, driver: Driver, original: Callable[..., Any], arguments: Json) -> None:
        self.driver, self.original, self.body = driver, original, arguments
        self.model = str(arguments.get("model") or arguments.get("agent") or "")
        self.stream = arguments.get("stream") is True
        timeout = arguments.get("timeout")
        self.timeout = getattr(timeout, "read", timeout)
        identify(self, api)

    async def send(self, call: Call, body: Json, headers: Headers) -> Any:
        return await self.driver.result(self.original(**body))

    def refusal(self, error: Exception) -> tuple[int, str] | None:
        status = getattr(error, "status_code", None)
        return (status, str(error)) if isinstance(status, int) else None

    def follow(self, call: Call, result: Any) -> Any:
        link(result, call.record)
        if hasattr(result, "generator"):
            result.generator = tap_response(call, result, result.generator)
        elif isinstance(result, _APIResponseBase):
            self._follow_raw(call, result)
        elif not call.record.ended:
            call.record.see(result)
        return result

    def _follow_raw(self, call: Call, raw: Any) -> None:
        original = raw.parse

        async def parse(**options: Any) -> Any:
            parsed = await self.driver.result(original(**options))
            with _GUARD:
                if not isinstance(getattr(parsed, "generator", None), Tap):
                    self.follow(call, parsed)
            return parsed

        raw.parse = lambda **options: self.driver.run(parse(**options))
        if self.stream or not read_content(call, raw.http_response):
            watch_raw(call, raw)


def install(resource: Any, patch: Patch, is_async: bool) -> None:
    def create(original: Callable[..., Any], **arguments: Any) -> Any:
        return patch.intercept(
            lambda driver: Interaction(resource._api_client, driver, original, arguments),
            lambda: original(**arguments),
            is_async,
        )

    patch.around(resource, "create", create)
    add_property(BaseModel, Stream, AsyncStream, _APIResponseBase)
