"""The log formats. Each is recognised by its entries' fields, and gives a `LogEntry` or a reason to leave one out."""

from base64 import b64decode
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Any, NamedTuple

import orjson

from cachewrap._base.data import MALFORMED, Json, dig, without
from cachewrap._base.rules import table
from cachewrap._base.usage import Usage
from cachewrap._dialects.openai import CHAT

SUPPORTED = (
    "Bedrock invocation logs, LiteLLM logging payloads, HAR, vcrpy cassettes, OpenAI and Anthropic batch input, "
    'and JSON Lines of {"time", "url", "request"}'
)


class LeftOut(StrEnum):
    """Why a model call is not in the figures."""

    DAMAGED = "damaged"
    BAD_TIME = "unreadable_time"
    TRUNCATED = "truncated"
    NO_BODY = "body_elsewhere"
    STORED = "history_elsewhere"
    OTHER_API = "other_api"
    FAILED = "failed"


class LogEntry(NamedTuple):
    """What a log says of one request, not yet checked."""

    url: str
    request: Any
    """The body: parsed, or as text."""
    time: Any = None
    response: Any = None
    """The body, parsed or as text, or a list of a stream's events."""
    status: Any = None
    betas: str = ""
    account: str = ""
    """What else, besides the host and the model, decides which cache it reached."""
    provider: str | None = None
    """If LiteLLM passed it on, and so the URL gives only the API: to whom."""
    counters: Usage | None = None
    """The counters that the log gives outside the response."""


Found = LogEntry | LeftOut | None
"""None is an entry that is no model call."""

_LITELLM_PATHS = {"completion": "/chat/completions", "responses": "/responses", "anthropic_messages": "/v1/messages"}
_LITELLM_PROVIDERS = {"vertex_ai": "vertex", "vertex_ai_beta": "vertex", "azure_ai": "azure", "together_ai": "together"}
_LITELLM_CUTS = (b"litellm_truncated", b"truncated by litellm", b"redacted-by-litellm", b"[base64_data truncated: ")


def entries(value: Any) -> Iterator[Found]:
    """Yields the entries in one JSON value of a file, and nothing if the value is in no known format."""
    if isinstance(value, list):
        for item in value:
            yield from entries(item)
    elif not isinstance(value, dict):
        return
    elif reader := next((reader for names, reader in _READERS if names <= value.keys()), None):
        try:
            yield reader(value)
        except MALFORMED:
            yield LeftOut.DAMAGED
    else:  # HAR, a cassette, Anthropic's batch as it is posted, or what CloudWatch gives for a query
        for path in (("log", "entries"), ("interactions",), ("requests",), ("events",)):
            yield from entries(dig(value, *path))


def _plain(line: Json) -> Found:
    return LogEntry(line["url"], line.get("request"), line.get("time"), line.get("response"), line.get("status"))


def _bedrock(line: Json) -> Found:
    operation = line["operation"]
    given = line.get("input") or {}
    if not operation.startswith(("Converse", "InvokeModel")) or "embed" in line["modelId"]:
        return None
    if line.get("errorCode"):
        return LeftOut.FAILED
    api = "converse" if operation.startswith("Converse") else "invoke"
    counters = Usage.net(
        uncached=given.get("inputTokenCount"),
        read=given.get("cacheReadInputTokenCount"),
        written=given.get("cacheWriteInputTokenCount"),
        output=None,
    )
    return LogEntry(
        url=f"https://bedrock-runtime.{line.get('region')}.amazonaws.com/model/{line['modelId']}/{api}",
        request=given.get("inputBodyJson"),
        time=line.get("timestamp"),
        response=dig(line, "output", "outputBodyJson"),
        account=str(line.get("accountId")),
        counters=counters,
    )


def _cloudwatch(event: Json) -> Found:
    return next(entries(orjson.loads(event["message"])), None) if event["message"].startswith("{") else None


def _litellm(payload: Json) -> Found:
    kind = payload["call_type"]
    messages = payload.get("messages")
    response = payload.get("response")
    path = _LITELLM_PATHS.get(kind) or _LITELLM_PATHS.get(kind.removeprefix("a"))
    if not path or str(payload.get("cache_hit")) == "True":  # LiteLLM's own cache answered it
        return None
    if payload.get("status") == "failure":
        return LeftOut.FAILED
    if not messages:
        return LeftOut.NO_BODY
    if any(map(orjson.dumps(messages).__contains__, _LITELLM_CUTS)):
        return LeftOut.TRUNCATED
    provider = payload.get("custom_llm_provider") or ""
    body = without(payload.get("model_parameters") or {}, "system")
    body["model"] = payload["model"].removeprefix(f"{provider}/").removeprefix("converse/").removeprefix("invoke/")
    if path == "/v1/messages" and messages[0]["role"] == "system":  # the logger put it there
        body["system"], messages = messages[0]["content"], messages[1:]
    body["input" if path == "/responses" else "messages"] = messages
    provider = _LITELLM_PROVIDERS.get(provider, provider)
    counters = dig(response, "usage") or dig(payload, "metadata", "usage_object")
    return LogEntry(
        url=path,
        request=body,
        time=payload["startTime"],
        response=response,
        account=str(payload.get("api_base")).partition("?")[0].removesuffix("-stream"),
        provider=provider if provider in table()["providers"] else "litellm",
        # LiteLLM may give them in OpenAI's chat form, whichever API was called.
        counters=CHAT.reader.usage(counters) if dig(counters, "prompt_tokens") else None,
    )


def _har(entry: Json) -> Found:
    request, content = entry["request"], dig(entry, "response", "content") or {}
    if request["method"].upper() != "POST":
        return None
    answer = b64decode(content.get("text", "")) if content.get("encoding") == "base64" else content.get("text")
    headers = {header["name"]: header["value"] for header in request.get("headers", ())}
    return LogEntry(
        url=request["url"],
        request=dig(request, "postData", "text"),
        time=entry["startedDateTime"],
        response=answer,
        status=dig(entry, "response", "status"),
        betas=_header(headers, "anthropic-beta"),
    )


def _cassette(interaction: Json) -> Found:
    request, response = interaction["request"], interaction["response"]
    if request["method"].upper() != "POST":
        return None
    return LogEntry(
        url=request["uri"],
        request=request.get("body") or request.get("parsed_body"),
        time=_header(response.get("headers"), "date"),
        response=dig(response, "body", "string") or response.get("content") or response.get("parsed_body"),
        status=dig(response, "status", "code") or response.get("status_code"),
        betas=_header(request.get("headers"), "anthropic-beta"),
    )


def _header(headers: Json | None, wanted: str) -> str:
    value = next((value for name, value in (headers or {}).items() if name.lower() == wanted), "")
    return value if isinstance(value, str) else ",".join(value)


def _openai_batch(line: Json) -> Found:
    return LogEntry(f"https://api.openai.com/{line['url'].lstrip('/')}", line["body"])


def _anthropic_batch(line: Json) -> Found:
    return LogEntry("https://api.anthropic.com/v1/messages", line["params"])


_READERS: list[tuple[set[str], Callable[[Json], Found]]] = [
    ({"url", "request"}, _plain),
    ({"schemaType", "modelId"}, _bedrock),
    ({"logStreamName", "message"}, _cloudwatch),
    ({"call_type", "startTime"}, _litellm),
    ({"startedDateTime", "request"}, _har),
    ({"request", "response"}, _cassette),
    ({"custom_id", "body"}, _openai_batch),
    ({"custom_id", "params"}, _anthropic_batch),
    ({"time", "url"}, _plain),  # these two lack a field, and must be counted
    ({"time", "request"}, _plain),
]
