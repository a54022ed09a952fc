"""Bedrock's Converse and InvokeModel."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator

from cachewrap.testing import _anthropic as anthropic
from cachewrap.testing import _claude as claude
from cachewrap.testing._call import Call, Part
from cachewrap.testing._prompt import (
    Block,
    Model,
    Prompt,
    canonical,
    dig,
    json_block,
    parts_of,
    read_block,
    result_block,
)
from cachewrap.testing._wire import Answer, Json, Refusal, aws_events, compact, encode, plain

_ERROR_TYPES = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


def error(refusal: Refusal) -> Answer:
    kind = _ERROR_TYPES.get(refusal.status, "InternalServerException")
    return plain({"message": refusal.message}, {"x-amzn-errortype": kind})


def converse(call: Call) -> Answer:
    reply, events = _respond(call)
    return aws_events(events) if call.request.stream else plain(reply)


def invoke(call: Call) -> Answer:
    if call.model.family == "claude":
        body = call.body
        for item in [*parts_of(body.get("tools")), *parts_of(body.get("system")), *anthropic.message_parts(body)]:
            if marker := item.get("cache_control"):
                _check_support(call.model, marker)
        reply, events = anthropic.respond(call)
    else:
        reply, events = _respond(call)
    counts = {
        "inputTokenCount": call.uncached,
        "outputTokenCount": call.request.output_tokens,
        **_cache_counts(call, "TokenCount"),
    }
    if call.garbled:  # These repeat the usage, and would give it away.
        counts = {}
    if not call.request.stream:
        headers = {"x-amzn-bedrock-" + re.sub("(?=[A-Z])", "-", name).lower(): str(n) for name, n in counts.items()}
        return plain(reply, headers)
    chunks = list(events)
    chunks[-1]["amazon-bedrock-invocationMetrics"] = counts
    return aws_events({"chunk": {"bytes": b64encode(encode(chunk)).decode()}} for chunk in chunks)


def count_tokens(call: Call) -> Answer:
    given = call.body["input"]
    if "converse" in given:
        return plain({"inputTokens": _read(call, given["converse"]).tokens})
    return plain({"inputTokens": anthropic.count(call, json.loads(b64decode(given["invokeModel"]["body"])))})


def _respond(call: Call) -> tuple[Json, Iterator[Json]]:
    """Answer a Converse request, or Nova's own body, with a whole reply and with the events that would stream it."""
    config = call.body.get("inferenceConfig", {})
    cap = config.get("maxTokens", config.get("max_new_tokens"))
    if cap == 0:
        raise Refusal("inferenceConfig.maxTokens must be at least 1")
    parts, _ = claude.answer(call, _read(call, call.body), call.body.get("additionalModelRequestFields", {}), cap)
    output = {"message": {"role": "assistant", "content": [_content(part) for part in parts]}}
    stop = {"stopReason": "tool_use" if call.calls_tool else "end_turn"}
    metadata = {**call.usage(_usage(call)), "metrics": {"latencyMs": 0}}
    return {"output": output, **stop, **metadata}, _events(parts, stop, metadata)


def _read(call: Call, body: Json) -> Prompt:
    if not body.get("messages"):
        raise Refusal("A conversation must start with a user message.")
    blocks = _blocks(call, body, "tools", dig(body, "toolConfig", "tools"))
    blocks += _blocks(call, body, "instructions", body.get("system"))
    for message in body["messages"]:
        blocks += _blocks(call, body, message["role"], message["content"])
    prompt = claude.assemble(call, blocks, body.get("additionalModelRequestFields", {}))
    prompt.settings["messages"] += [body.get("outputConfig"), dig(body, "toolConfig", "toolChoice") or {"auto": {}}]
    return prompt


def _blocks(call: Call, body: Json, role: str, items: list[Json] | None) -> list[Block]:
    """Read one list of items, turning each cache point into a breakpoint on the block before it."""
    model, blocks = call.model, []
    for item in items or []:
        if change := item.get("toolAddition") or item.get("toolRemoval"):
            specs = filter(None, (tool.get("toolSpec") for tool in dig(body, "toolConfig", "tools") or []))
            declared, fields = {spec["name"]: spec for spec in specs}, body.get("additionalModelRequestFields", {})
            blocks.append(claude.tool_change(call, fields, declared, change["tool"], is_added="toolAddition" in item))
        elif content := canonical(item, "cachePoint"):  # Nova's own body has both in one item.
            blocks.append(_block(role, content))
        if (point := item.get("cachePoint")) is None:
            continue
        _check_support(model, point)
        if role == "tools" and model.family == "nova":
            raise Refusal("Malformed input request: #/toolConfig/tools: extraneous key [cachePoint] is not permitted")
        if role != "instructions" and model.family == "ergo":
            raise Refusal("This model doesn't support the cachePoint field.")
        if not blocks:
            raise Refusal("There is nothing available to cache. Please remove the invalid cache point and try again.")
        block = claude.mark(blocks[-1], point, "default")
        media = block.media[0] if block.kind == "media" else {}
        if "video" in media or dig(media, "document", "format") not in (None, "pdf"):
            # As on Bedrock, nothing in the message hints at caching.
            raise Refusal("The model returned the following errors: messages.content.type: Field required")
        if model.family == "ergo":
            block.marks = ("30m",)
    return blocks


def _block(role: str, item: Json) -> Block:
    match item:
        case {"json": value}:
            return Block(role, "text", compact(value))
        case {"reasoningContent": reasoning}:
            thought = reasoning.get("reasoningText", {})
            return Block(role, "thinking", thought.get("text", ""), thought.get("signature", ""))
        case {"toolSpec": spec}:
            return json_block(role, "tool", spec)
        case {"toolUse": use}:
            return json_block(role, "call", use)
        case {"toolResult": result}:
            return result_block(role, result, [_block(role, inner) for inner in result["content"]])
        case {"cachePoint": _}:
            raise Refusal("Malformed input request: toolResult.content: extraneous key [cachePoint] is not permitted")
    return read_block(role, item)


def _check_support(model: Model, marker: Json) -> None:
    if not model.caches_on_bedrock:
        raise Refusal("You invoked an unsupported model or your request did not allow prompt caching.", 403)
    if marker.get("ttl") and not model.takes_ttl_on_bedrock:
        raise Refusal("Malformed input request: extraneous key [ttl] is not permitted")


def _cache_counts(call: Call, suffix: str) -> Json:
    return {f"cacheReadInput{suffix}": call.request.read_tokens, f"cacheWriteInput{suffix}": call.request.write_tokens}


def _usage(call: Call) -> Json:
    request = call.request
    usage = {"inputTokens": call.uncached, "outputTokens": request.output_tokens, "totalTokens": call.total}
    cached = _cache_counts(call, "TokenCount")
    if request.api == "converse":
        cached |= _cache_counts(call, "Tokens")
        if request.write_tokens and call.model.family != "ergo":  # Ergo does not name its lifetime.
            cached["cacheDetails"] = [{"ttl": ttl, "inputTokens": n} for ttl, n in request.writes_by_ttl.items()]
    return usage | cached


def _content(part: Part) -> Json:
    if part.kind == "thinking":
        return {"reasoningContent": {"reasoningText": {"text": part.text, "signature": part.id}}}
    if part.kind == "call":
        return {"toolUse": {"toolUseId": part.id, "name": part.name, "input": part.arguments}}
    return {"text": part.text}


def _events(parts: list[Part], stop: Json, metadata: Json) -> Iterator[Json]:
    yield {"messageStart": {"role": "assistant"}}
    for index, part in enumerate(parts):
        at = {"contentBlockIndex": index}
        deltas: list[Json] = [{"text": word} for word in part.deltas]
        if part.kind == "thinking":
            deltas = [{"reasoningContent": {"text": part.text}}, {"reasoningContent": {"signature": part.id}}]
        elif part.kind == "call":
            deltas = [{"toolUse": {"input": part.text}}]
            yield {"contentBlockStart": {**at, "start": {"toolUse": {"toolUseId": part.id, "name": part.name}}}}
        for delta in deltas:
            yield {"contentBlockDelta": {**at, "delta": delta}}
        yield {"contentBlockStop": at}
    yield {"messageStop": stop}
    yield {"metadata": metadata}
