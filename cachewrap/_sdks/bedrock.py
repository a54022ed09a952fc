"""boto3 and aiobotocore, at `_make_api_call`: unlike botocore's events, it sees every way a call can end."""

from functools import partial
from typing import Any

from botocore.client import BaseClient
from botocore.eventstream import EventStream

from cachewrap._base.data import Json
from cachewrap._base.drivers import Driver
from cachewrap._call.sdk_request import SdkRequest
from cachewrap._dialects.converse import CONVERSE
from cachewrap._dialects.messages import MESSAGES
from cachewrap._sdks.adapter import PLACEHOLDER, Adapter, warming_up
from cachewrap._sdks.bedrock_operations import OPERATIONS, is_own_request
from cachewrap._sdks.bodies import encoded, parsed
from cachewrap._sdks.patch import Method, Patch
from cachewrap._stats.attach import add_property

_RETRY_EVENT = "needs-retry.bedrock-runtime"


def _no_retry_of_our_own(**_: Any) -> bool | None:
    """botocore takes the first answer that is not None, and False means no retry."""
    return False if is_own_request.get() else None


class Bedrock(Adapter):
    def accepts(self, client: Any) -> bool:
        return isinstance(client, BaseClient) and client.meta.service_model.service_name == "bedrock-runtime"

    def is_async(self, client: Any) -> bool:
        return hasattr(client.__class__, "__aenter__")

    def install(self, client: Any, patch: Patch) -> None:
        def describe(driver: Driver, original: Method, operation_name: str, api_params: Json) -> SdkRequest | None:
            kind = OPERATIONS.get(operation_name)
            return kind(client, driver, original, operation_name, api_params) if kind else None

        patch.intercept(client, "_make_api_call", describe, self.is_async(client), ("operation_name", "api_params"))
        client.meta.events.register_first(_RETRY_EVENT, _no_retry_of_our_own)
        patch.on_undo.append(partial(client.meta.events.unregister, _RETRY_EVENT, _no_retry_of_our_own))
        add_property(EventStream)

    async def warm(self, client: Any, request: Json, driver: Driver) -> Any:
        body = parsed(request["body"]) if "body" in request else request
        text = (MESSAGES if "anthropic_version" in body else CONVERSE).editor.text(PLACEHOLDER)
        with warming_up(body.get("messages"), {"role": "user", "content": [text]}) as turns:
            if body is request:
                return await driver.result(client.converse(**request | {"messages": turns}))
            request = request | {"body": encoded(body | {"messages": turns})}
            response = await driver.result(client.invoke_model(**request))
        await driver.result(response["body"].read())
        return response


ADAPTER = Bedrock()
