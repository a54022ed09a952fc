"""Bedrock's Converse and InvokeModel."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import replace

from cachewrap.testing import _anthropic as anthropic
from cachewrap.testing import _claude as claude
from cachewrap.testing._call import Call, Part, calls_tool
from cachewrap.testing._models import Model, find_model
from cachewrap.testing._prompt import Block, Prompt, canonical, json_block, media_block, parts_of, result_block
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
    parts = _respond(call)
    request = call.request
    usage = _usage(call, "Tokens") | _usage(call, "TokenCount")
    if request.writes_by_ttl and "30m" not in request.writes_by_ttl:  # Ergo does not name its lifetime.
        usage["cacheDetails"] = [{"ttl": ttl, "inputTokens": n} for ttl, n in request.writes_by_ttl.items()]
    metadata = {**call.usage("usage", usage), "metrics": {"latencyMs": 0}}
    return aws_events(list(_events(parts, metadata))) if request.stream else plain(_output(parts) | metadata)


def invoke(call: Call) -> Answer:
    request = call.request
    model = find_model(request.model, bedrock=True)
    if model.family == "claude":
        for marker in _native_markers(request.body):
            _check_support(model, marker)
        body = anthropic.respond(call, request.body, bedrock=True)
        events = anthropic.events(body)
    else:
        parts = _respond(call)
        metadata = call.usage("usage", _usage(call, "TokenCount"))
        body, events = _output(parts) | metadata, _events(parts, metadata)
    counts = {
        ("input", "input"): call.uncached,
        ("output", "output"): request.output_tokens,
        ("cache-read-input", "cacheReadInput"): request.read_tokens,
        ("cache-write-input", "cacheWriteInput"): request.write_tokens,
    }
    if call.garbled:  # These repeat the usage, and would give it away.
        counts = {}
    if not request.stream:
        return plain(body, {f"x-amzn-bedrock-{name}-token-count": str(n) for (name, _), n in counts.items()})
    *rest, last = events
    last["amazon-bedrock-invocationMetrics"] = {f"{name}TokenCount": n for (_, name), n in counts.items()}
    return aws_events([{"chunk": {"bytes": b64encode(encode(event)).decode()}} for event in (*rest, last)])


def count_tokens(call: Call) -> Answer:
    given = call.request.body["input"]
    if "converse" in given:
        return plain({"inputTokens": _read(call, given["converse"]).tokens})
    return plain({"inputTokens": anthropic.count(call, json.loads(b64decode(given["invokeModel"]["body"])))})


def _respond(call: Call) -> list[Part]:
    body = call.request.body
    config = body.get("inferenceConfig", {})
    if (cap := config.get("maxTokens", config.get("max_new_tokens"))) == 0:
        raise Refusal("inferenceConfig.maxTokens must be at least 1")
    prompt = _read(call, body)
    signature, _ = claude.settle_thinking(prompt, body.get("additionalModelRequestFields", {}), "")
    call.prefill(prompt, claude.plan(prompt, bedrock=True))
    return call.generate(cap, signature)


def _read(call: Call, body: Json) -> Prompt:
    model, tool_config = find_model(call.request.model, bedrock=True), body.get("toolConfig", {})
    if not body.get("messages"):
        raise Refusal("A conversation must start with a user message.")
    lists = [("tools", tool_config.get("tools", [])), ("instructions", body.get("system", []))]
    lists += [(message["role"], message["content"]) for message in body["messages"]]
    blocks = [block for role, items in lists for block in _blocks(model, role, items)]
    settings = claude.settings(body.get("additionalModelRequestFields", {}), blocks)
    settings["messages"]["outputConfig"] = body.get("outputConfig")
    settings["system" if model.family == "nova" else "messages"]["toolChoice"] = tool_config.get(
        "toolChoice", {"auto": {}}
    )
    prompt = Prompt(model, blocks, settings)
    claude.check_markers(prompt)
    claude.check_system_messages(prompt)
    return prompt


def _blocks(model: Model, role: str, items: list[Json]) -> list[Block]:
    """Read one list of items, turning each cache point into a breakpoint on the block before it."""
    blocks: list[Block] = []
    for item in items:
        if content := canonical(item, "cachePoint"):  # Nova's own body has both in one item.
            blocks.append(_block(role, content))
        if (point := item.get("cachePoint")) is None:
            continue
        _check_support(model, point)
        if role == "tools" and model.family == "nova":
            raise Refusal("Malformed input request: #/toolConfig/tools: extraneous key [cachePoint] is not permitted")
        if role != "instructions" and model.family == "ergo":
            raise Refusal("This model doesn't support the cachePoint field.")
        if point.get("type") != "default":
            raise Refusal("cachePoint.type must be 'default'")
        if not blocks:
            raise Refusal("There is nothing available to cache. Please remove the invalid cache point and try again.")
        media = blocks[-1].media[0] if blocks[-1].kind == "media" else {}
        if "video" in media or media.get("document", {}).get("format", "pdf") != "pdf":
            # As on Bedrock, nothing in the message hints at caching.
            raise Refusal("The model returned the following errors: messages.content.type: Field required")
        blocks[-1] = claude.mark(blocks[-1], point.get("ttl"))
        if model.family == "ergo":
            blocks[-1] = replace(blocks[-1], marks=("30m",))
    return blocks


def _block(role: str, item: Json) -> Block:
    match item:
        case {"text": text}:
            return Block(role, "text", text)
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
            if any("cachePoint" in inner for inner in result["content"]):
                raise Refusal(
                    "Malformed input request: toolResult.content: extraneous key [cachePoint] is not permitted"
                )
            return result_block(
                role, canonical(result, "content"), [_block(role, inner) for inner in result["content"]]
            )
    if item.keys() & {"image", "document", "video", "audio"}:
        return media_block(role, item)
    return json_block(role, "other", item)


def _native_markers(body: Json) -> list[Json]:
    content = [part for message in body["messages"] for part in parts_of(message.get("content"))]
    items = [*(body.get("tools") or []), *parts_of(body.get("system")), *content]
    return [item["cache_control"] for item in items if item.get("cache_control")]


def _check_support(model: Model, marker: Json) -> None:
    if not model.caches_on_bedrock:
        raise Refusal("You invoked an unsupported model or your request did not allow prompt caching.", 403)
    if marker.get("ttl") and (model.family != "claude" or model.version < (4, 5)):
        raise Refusal("Malformed input request: extraneous key [ttl] is not permitted")


def _usage(call: Call, suffix: str) -> Json:
    return {
        "inputTokens": call.uncached,
        "outputTokens": call.request.output_tokens,
        "totalTokens": call.total,
        f"cacheReadInput{suffix}": call.request.read_tokens,
        f"cacheWriteInput{suffix}": call.request.write_tokens,
    }


def _content(part: Part) -> Json:
    if part.kind == "thinking":
        return {"reasoningContent": {"reasoningText": {"text": part.text, "signature": part.id}}}
    if part.kind == "call":
        return {"toolUse": {"toolUseId": part.id, "name": part.name, "input": part.arguments}}
    return {"text": part.text}


def _stop(parts: list[Part]) -> Json:
    return {"stopReason": "tool_use" if calls_tool(parts) else "end_turn"}


def _output(parts: list[Part]) -> Json:
    return {"output": {"message": {"role": "assistant", "content": [_content(part) for part in parts]}}, **_stop(parts)}


def _events(parts: list[Part], metadata: Json) -> Iterator[Json]:
    yield {"messageStart": {"role": "assistant"}}
    for index, part in enumerate(parts):
        at = {"contentBlockIndex": index}
        deltas: list[Json] = [{"text": word} for word in part.deltas]
        if part.kind == "thinking":
            deltas = [{"reasoningContent": {"text": part.text}}, {"reasoningContent": {"signature": part.id}}]
        elif part.kind == "call":
            deltas = [{"toolUse": {"input": part.text}}]
            yield {"contentBlockStart": {**at, "start": {"toolUse": {"toolUseId": part.id, "name": part.name}}}}
        yield from ({"contentBlockDelta": {**at, "delta": delta}} for delta in deltas)
        yield {"contentBlockStop": at}
    yield {"messageStop": _stop(parts)}
    yield {"metadata": metadata}
