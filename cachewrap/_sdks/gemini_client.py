"""What both of google-genai's APIs need to know of a client."""

from typing import Any

from cachewrap._base.drivers import SYNC
from cachewrap._call.sdk_request import SdkRequest
from cachewrap._sdks.adapter import address, provider_of


def identify(request: SdkRequest, api: Any) -> None:
    """Sets the provider, the address and the httpx client."""
    url = api._http_options.base_url or ""
    request.provider = "vertex" if api.vertexai else provider_of(url, "gemini")
    request.url, request.address = url, address(url, api.api_key, api.project, api.location)
    request.http = api._httpx_client if request.driver is SYNC else api._async_httpx_client
