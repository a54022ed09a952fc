"""The log formats. Each is recognised by its entries' fields, and gives a `LogEntry` or a reason to leave one out."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import StrEnum
from typing import Any, Literal, NamedTuple

import orjson

from cachewrap._base.data import MALFORMED, Json, dig, only, without
from cachewrap._base.rules import provider_at, table
from cachewrap._base.usage import Usage
from cachewrap._dialects.openai import CHAT

SUPPORTED = (
    "Bedrock invocation logs, LiteLLM logging payloads, OpenTelemetry spans as OTLP JSON, Langfuse exports, HAR, "
    'VCR cassettes, OpenAI and Anthropic batch input, and JSON Lines of {"time", "url", "request"}'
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
    COPY = "copy"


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
    """It is named where the URL gives only the API."""
    counters: Usage | None = None
    """The counters that the log gives outside the response."""
    answered: Any = None
    """A time by which its first token had come."""
    ids: tuple[Any, ...] = ()
    """The log's own names for it, which another export may have too."""
    parent: Any = None
    """The id of the span around it, which may be a framework's record of the same call."""
    body_path: str = ""
    """Where the body is kept, if the log leaves it out."""
    is_cut: bool = False
    source: Literal["client", "litellm", "batch", "trace"] = "client"
    """A trace has the messages, but not the request as it went on the wire."""


Found = LogEntry | LeftOut | None
"""None is an entry that is no model call."""

_CONTAINERS = {
    "log", "entries", "interactions", "http_interactions", "requests", "events",
    "resourceSpans", "scopeSpans", "spans", "observations", "data",
}  # fmt: skip
"""These are the fields under which a document of any of the formats keeps its entries."""
_CUTS = re.compile(rb"litellm_truncated|(truncated by |redacted-by-)litellm|\[base64_data truncated: |__REDACTED__")
_LITELLM_PATHS = {"completion": "/chat/completions", "responses": "/responses", "anthropic_messages": "/v1/messages"}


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
        except (*MALFORMED, OverflowError):
            yield LeftOut.DAMAGED
    else:
        yield from entries(list(only(value, _CONTAINERS).values()))


def _first(holder: Json, *names: str) -> Any:
    """Gives a field that is spelled in several ways."""
    return next(filter(None, map(holder.get, names)), None)


def _provider(name: str) -> str:
    """Gives our name for a provider such as `aws.bedrock`. LiteLLM's rules and prices serve for any other."""
    found = re.search("|".join(without(table()["providers"], "unknown")), name.lower())
    return found[0] if found else "litellm"


# Logs of requests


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
        ids=(line.get("requestId"),),
        body_path=given.get("inputBodyS3Path") or "",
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
    provider = payload.get("custom_llm_provider") or ""
    body = without(payload.get("model_parameters") or {}, "system")
    body["model"] = payload["model"].removeprefix(f"{provider}/").removeprefix("converse/").removeprefix("invoke/")
    if path == "/v1/messages" and messages and messages[0]["role"] == "system":  # the logger put it there
        body["system"], messages = messages[0]["content"], messages[1:]
    body["input" if path == "/responses" else "messages"] = messages
    counters = dig(response, "usage") or dig(payload, "metadata", "usage_object")
    return LogEntry(
        url=path,
        request=messages and body,
        time=payload["startTime"],
        response=response,
        account=str(payload.get("api_base")).partition("?")[0].removesuffix("-stream"),
        provider=_provider(provider),
        # LiteLLM may give them in OpenAI's chat form, whichever API was called.
        counters=CHAT.reader.usage(counters) if dig(counters, "prompt_tokens") else None,
        answered=payload.get("completionStartTime"),
        ids=(payload.get("id"),),
        is_cut=bool(_CUTS.search(orjson.dumps(messages))),
        source="litellm",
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
    answered = _header(response.get("headers"), "date")  # Nothing says when it was sent.
    return LogEntry(
        url=_first(request, "uri", "url"),
        request=_recorded_body(request),
        time=answered,
        response=_recorded_body(response),
        status=dig(response, "status", "code") or _first(response, "status_code", "code"),
        betas=_header(request.get("headers"), "anthropic-beta"),
        answered=answered,
    )


def _recorded_body(message: Json) -> Any:
    body = _first(message, "body", "content")
    if isinstance(body, dict):
        body = body.get("string") or b64decode(body.get("base64_string", ""))
    return body or message.get("parsed_body")


def _header(headers: Json | None, wanted: str) -> str:
    value = next((value for name, value in (headers or {}).items() if name.lower() == wanted), "")
    return value if isinstance(value, str) else ",".join(value)


def _openai_batch(line: Json) -> Found:
    return LogEntry(f"https://api.openai.com/{line['url'].lstrip('/')}", line["body"], source="batch")


def _anthropic_batch(line: Json) -> Found:
    return LogEntry("https://api.anthropic.com/v1/messages", line["params"], source="batch")


# Traces. Each tracer keeps a call's messages in a form of its own, and `_traced` makes a request of any of them.

_MODEL_CALLS = ("chat", "generate_content", "LLM")
_NUMBERED = re.compile(r"(?:llm\.input_messages|gen_ai\.prompt)\.(\d+)\.(.*\.\d+|).*?(\w+)")
"""It finds the message, the part and the field in `llm.input_messages.3.message.contents.0.message_content.text`."""
_BEDROCK_MODEL = re.compile(r"\b(anthropic|amazon)\.")
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}
_TEXTS = ("text", "input_text", "output_text")
_RESULTS = ("tool_call_response", "tool_result", "function_call_output")
_REASONING = ("reasoning", "thinking", "redacted_thinking")


def _span(span: Json) -> Found:
    """Reads a span in OpenTelemetry's GenAI conventions or in OpenInference's."""
    said = _any_value({"kvlistValue": {"values": span.get("attributes", ())}})
    if _first(said, "openinference.span.kind", "gen_ai.operation.name", "llm.request.type") not in _MODEL_CALLS:
        return None
    if dig(span, "status", "code") in (2, "STATUS_CODE_ERROR"):
        return LeftOut.FAILED
    given = _parsed(said.get("input.value"))
    if not _wire_path(given):
        tools = [_parsed(said[name]) for name in _named(said, r"^llm\.tools\.")]
        given = {
            "tools": _parsed(said.get("gen_ai.tool.definitions")) or tools,
            "system": _parsed(said.get("gen_ai.system_instructions")),
            "messages": _parsed(said.get("gen_ai.input.messages")) or _numbered_messages(said),
        }

    counts = only(said, _named(said, r"(usage|token_count)\."))
    named = _first(said, "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
    model = _first(said, "gen_ai.request.model", "llm.model_name") or ""
    entry = _traced(given, model, f"{provider_at(said.get('server.address', ''))} {named}")
    is_short = span.get("droppedAttributesCount") or said.get("anthropic.content.truncated")
    return entry._replace(
        time=int(span["startTimeUnixNano"]) / 1e9,
        answered=int(span["endTimeUnixNano"]) / 1e9,
        counters=_counters(counts, r"(usage|count)\.(input_tokens|prompt)", max),  # One count may have two names.
        ids=(span["spanId"], said.get("gen_ai.response.id")),
        parent=span.get("parentSpanId"),
        is_cut=entry.is_cut or (entry.source == "trace" and bool(is_short)),
    )


def _observation(seen: Json) -> Found:
    """Reads a generation as Langfuse's pages, API or scheduled exports give it."""
    if seen["type"] != "GENERATION":
        return None
    if seen.get("level") == "ERROR":
        return LeftOut.FAILED
    counts = _parsed(_first(seen, "usageDetails", "usage_details")) or {}
    model = _first(seen, "model", "providedModelName", "provided_model_name") or ""
    return _traced(_parsed(seen.get("input")), model, provider="")._replace(
        time=_first(seen, "startTime", "start_time"),
        answered=_first(seen, "endTime", "end_time"),
        counters=_counters(counts, "^(?!.*priority).*(input|cache)", sum),  # All but a tier's are disjoint.
        ids=(seen["id"],),
        parent=_first(seen, "parentObservationId", "parent_observation_id"),
    )


def _counters(counts: Json, total: str, join: Callable[[list[int]], int]) -> Usage:
    """Finds the counters by what their names have in common. `total` is a pattern for those of the whole prompt."""

    def tokens(pattern: str) -> int | None:
        found = [int(counts[name]) for name in _named(counts, pattern) if counts[name] is not None]
        return join(found) if found else None

    read, written = tokens("cache_read|cached"), tokens("cache_(write|creation)")
    return Usage.gross(tokens(total), read, written, output=None, by_ttl={"1h": tokens("_1h")})


def _traced(given: Any, model: str, provider: str) -> LogEntry:
    """Makes a request in the form of Chat Completions, unless the tracer kept the whole one."""
    provider = "bedrock" if _BEDROCK_MODEL.search(model) else _provider(f"{provider} {model}")
    is_cut = bool(_CUTS.search(orjson.dumps(given)))
    if path := _wire_path(given):
        return LogEntry(path, given, provider=provider, is_cut=is_cut)
    given = given if isinstance(given, dict) else {"messages": given}
    logged = _first(given, "messages", "input", "contents")
    is_cut |= isinstance(logged, str) and logged.startswith(("[", "{"))  # JSON that could not be parsed
    tools = _listed(given.get("tools"))
    messages = []
    for message in _listed(logged):
        if dig(message, "role") == "tool" and isinstance(message.get("content"), dict):  # LangChain's definitions
            tools.append(message["content"])
        else:
            messages.append(_message(message))
    if system := given.get("system"):
        messages.insert(0, _message({"role": "system", "content": system}))
    body = {"model": model.removeprefix(f"{provider}/"), "tools": tools, "messages": messages}
    return LogEntry("/chat/completions", logged and body, provider=provider, is_cut=is_cut, source="trace")


def _wire_path(given: Any) -> str | None:
    """Gives the API of a whole request, and None for anything else."""
    match given:
        case {"model": str(), "input": _}:
            return "/responses"
        case {"model": str(model), "messages": _}:
            return "/v1/messages" if "claude" in model else "/chat/completions"
    return None


def _message(logged: Any) -> Json:
    if isinstance(logged, str):
        return {"role": "user", "content": logged}
    role = logged.get("role", "assistant")
    parts = [part for name in ("content", "parts", "tool_calls") for part in _listed(logged.get(name))] or [logged]
    if role == "tool" or any(dig(part, "type") in _RESULTS for part in parts):  # which may be marked, but not cut
        return {"role": "tool", "content": [_part(orjson.dumps(part).decode()) for part in parts]}
    return {"role": _ROLES.get(role, role), "content": list(map(_part, parts))}


def _part(logged: Any) -> Json:
    """Text and reasoning must be known for what they are. Any other part only has to differ when it changes."""
    part: Json = {"text": logged} if isinstance(logged, str) else logged
    kind, text = part.get("type", "text"), _first(part, "text", "content")
    if kind in _TEXTS and text:
        return {"type": "text", "text": text} | only(part, ["cache_control"])
    return part | {"type": "thinking" if kind in _REASONING else "other"}


def _numbered_messages(said: Json) -> list[Json]:
    found: dict[int, dict[str, Json]] = {}
    for name in filter(None, map(_NUMBERED.fullmatch, said)):
        number, part, field = name.groups()
        found.setdefault(int(number), {}).setdefault(part, {})[field] = said[name[0]]
    return [parts.pop("") | {"parts": list(parts.values())} for _, parts in sorted(found.items())]


def _any_value(typed: Json) -> Any:
    """Reads a value of OTLP, which is an object whose one key names its type."""
    match typed:
        case {"arrayValue": array}:
            return list(map(_any_value, array.get("values", ())))
        case {"kvlistValue": pairs}:
            return {pair["key"]: _any_value(pair.get("value", {})) for pair in pairs.get("values", ())}
    return next(iter(typed.values()), None)


def _parsed(value: Any) -> Any:
    """Tracers keep JSON in strings, and some exports encode those again."""
    with suppress(orjson.JSONDecodeError):
        while isinstance(value, str):
            value = orjson.loads(value)
    return value


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value] if value else []


def _named(names: Iterable[str], pattern: str) -> list[str]:
    return list(filter(re.compile(pattern).search, names))


_READERS: list[tuple[set[str], Callable[[Json], Found]]] = [
    ({"url", "request"}, _plain),
    ({"schemaType", "modelId"}, _bedrock),
    ({"logStreamName", "message"}, _cloudwatch),
    ({"call_type", "startTime"}, _litellm),
    ({"spanId", "startTimeUnixNano"}, _span),
    ({"type", "startTime"}, _observation),
    ({"type", "start_time"}, _observation),
    ({"startedDateTime", "request"}, _har),
    ({"request", "response"}, _cassette),
    ({"custom_id", "body"}, _openai_batch),
    ({"custom_id", "params"}, _anthropic_batch),
    ({"time", "url"}, _plain),  # these two lack a field, and must be counted
    ({"time", "request"}, _plain),
]
