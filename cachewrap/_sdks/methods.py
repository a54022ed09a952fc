"""Reads a call that has not been made yet: whose method it is, and what prompt its arguments will become."""

from collections.abc import Callable, Iterator
from inspect import unwrap
from typing import Any, NamedTuple

from orjson import loads

from cachewrap._base.data import Json
from cachewrap._call.options import Options
from cachewrap._dialects.choice import chat_dialect, invoke_dialect, responses_dialect
from cachewrap._dialects.converse import CONVERSE
from cachewrap._dialects.gemini import GENERATE, INTERACTIONS
from cachewrap._dialects.messages import MESSAGES
from cachewrap._dialects.reader import Dialect
from cachewrap._sdks.adapter import ATTRIBUTE, provider_of

_PROVIDERS = {"anthropic.": "anthropic", "openai.": "openai", "google.genai.": "gemini", "botocore.": "bedrock"}


class SdkMethod(NamedTuple):
    sdk: str
    """Named by its own provider."""
    provider: str
    options: Options | None
    """None if its client is not wrapped."""
    is_async: bool
    streams: bool

    def read(self, request: Json, provider: str, model: str) -> tuple[Dialect, Json]:
        """The dialect, and a body that has the same blocks as the one that the SDK will send."""
        if self.sdk == "bedrock":
            return (invoke_dialect(model), loads(request["body"])) if "body" in request else (CONVERSE, request)
        body = _plain(request | (request.get("extra_body") or {}))
        if self.sdk == "gemini" and "contents" in body:
            return GENERATE, _generate_body(request)
        if self.sdk == "openai":
            return (chat_dialect if "messages" in body else responses_dialect)(provider, model), body
        return MESSAGES if self.sdk == "anthropic" else INTERACTIONS, body


def describe(method: Callable[..., Any]) -> SdkMethod | None:
    """None for anything but a method of one of the SDKs, however it is decorated."""
    owner = getattr(unwrap(method, stop=lambda inner: hasattr(inner, "__self__")), "__self__", None)
    kinds = owner.__class__.__mro__
    packages = (package for kind in kinds for package in _PROVIDERS if kind.__module__.startswith(package))
    if not (sdk := _PROVIDERS.get(next(packages, ""))):
        return None
    home: Any = getattr(owner, "_api_client" if sdk == "gemini" else "_client", owner)
    patch = vars(home).get(ATTRIBUTE)
    # Behind a gateway the openai SDK reaches other models, with other rules. The other SDKs' differ little by host.
    provider = provider_of(str(home.base_url), sdk) if sdk == "openai" else sdk
    is_async = any(kind.__name__.startswith(("Async", "Aio")) for kind in kinds)
    # What `with_streaming_response` gives is named as the plain method is, and only its code tells them apart.
    names = (getattr(method, "__name__", ""), getattr(getattr(method, "__code__", None), "co_qualname", ""))
    return SdkMethod(sdk, provider, patch and patch.options, is_async, any("stream" in name for name in names))


def _generate_body(request: Json) -> Json:
    from google.genai import _transformers, types

    config: Any = types.GenerateContentConfig.model_validate(request.get("config") or {})
    system = config.system_instruction and _transformers.t_content(config.system_instruction)
    body = {
        "tools": [{"tool": tool} for tool in config.tools or ()],  # which may be a function
        "systemInstruction": system,
        "contents": _transformers.t_contents(request["contents"]),
        "cachedContent": config.cached_content,
    }
    return _plain(body)  # type: ignore[no-any-return]


def _plain(value: Any) -> Any:
    """With dicts for the SDKs' models, such as the blocks of an earlier reply."""
    if isinstance(value, dict):
        return {name: inner if type(inner) is str else _plain(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Iterator):
        raise TypeError("reading it would leave nothing to send")
    if hasattr(type(value), "model_dump"):
        return value.model_dump(by_alias=True, exclude_none=True, warnings=False)
    return None if type(value).__name__ in ("Omit", "NotGiven") else value
