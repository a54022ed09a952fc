"""Gemini's generateContent, cachedContents and Interactions, on the Developer API and on Vertex AI."""

import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from cachewrap.testing._call import Call, Part, StoredCache, automatic_plan, new_id
from cachewrap.testing._prompt import Block, Prompt, dig, json_block, parts_of, read_block
from cachewrap.testing._wire import Answer, Json, Refusal, compact, plain, sse

_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def error(refusal: Refusal) -> Answer:
    status = _STATUSES.get(refusal.status, "INTERNAL")
    return plain({"error": {"code": refusal.status, "message": refusal.message, "status": status}})


def generate_content(call: Call) -> Answer:
    body = call.body
    request = call.request
    if not body.get("contents"):
        raise Refusal("contents is not specified")
    prompt = _read(call)
    token = call.resume(body.get("continuationToken"), prompt.blocks)
    if body.get("cachedContent"):
        stored = _stored_tokens(call)
        call.charge(stored + prompt.tokens, stored, {})
    else:
        _prefill(call, prompt)
    parts = call.generate(dig(body, "generationConfig", "maxOutputTokens") or None)
    ending = {"finishReason": "STOP"}
    if call.model.pauses and parts[0].text.endswith("..."):
        ending = {"finishReason": "CONTINUATION", "continuationToken": token}
    response_id = new_id()
    so_far = {"promptTokenCount": request.input_tokens, "totalTokenCount": request.input_tokens}
    usage = so_far | {"candidatesTokenCount": request.output_tokens, "totalTokenCount": call.total}
    if request.read_tokens:
        usage["cachedContentTokenCount"] = request.read_tokens

    def chunk(content: list[Json], usage: Json, finish: Json) -> Json:
        return {
            "responseId": response_id,
            "modelVersion": request.model,
            "candidates": [{"index": 0, "content": {"role": "model", "parts": content}, **finish}],
            **call.usage(usage, "usageMetadata"),
        }

    if not request.stream:
        return plain(chunk([_content(part, part.text) for part in parts], usage, ending))
    *rest, last = ([_content(part, delta)] for part in parts for delta in part.deltas)
    return sse([chunk(content, so_far, {}) for content in rest] + [chunk(last, usage, ending)])


def count_tokens(call: Call) -> Answer:
    return plain({"totalTokens": _read(call).tokens})


def _prefill(call: Call, prompt: Prompt) -> None:
    plan = automatic_plan(prompt, call.model.lifetime, rounded=False)
    if dig(call.body, "cacheControl", "mode") == "OFF":
        plan.writes = []
    call.prefill(prompt, plan)


def _tools(body: Json) -> list[Block]:
    return [json_block("tools", "tool", tool) for tool in body.get("tools") or []]


def _read(call: Call) -> Prompt:
    body = call.body
    system = body.get("systemInstruction") or body.get("system_instruction", {})  # The API takes either name.
    blocks = _tools(body) + [_block("instructions", part) for part in system.get("parts", [])]
    for content in body.get("contents", []):
        blocks += [_block(content.get("role", "user"), part) for part in content.get("parts", [])]
    settings = [body.get("toolConfig"), dig(body, "generationConfig", "thinkingConfig")]
    return Prompt(call.model, blocks, {"tools": settings})


def _block(role: str, part: Json) -> Block:
    match part:
        case {"functionCall": function_call}:
            return json_block(role, "call", function_call)
        case {"functionResponse": result}:
            return Block(role, "result", compact(result.get("response")), result.get("name"))
    return read_block(role, part)


def _content(part: Part, text: str) -> Json:
    return {"functionCall": {"name": part.name, "args": part.arguments}} if part.kind == "call" else {"text": text}


# Stored caches


def caches(call: Call) -> Answer:
    """Create, get, extend or delete a stored cache."""
    if "/v1/cachedContents" in call.request.path:
        raise Refusal("The Gemini API has cachedContents in v1beta only.", 404)
    method = call.request.method
    stored = _create(call) if method == "POST" else _find(call, call.path["id"])
    if method == "DELETE":
        stored.expires = -math.inf
        return plain({})
    if method != "GET":
        seconds = float(call.body.get("ttl", "3600s").removesuffix("s"))
        if "expireTime" in call.body:
            seconds = datetime.fromisoformat(call.body["expireTime"]).timestamp() - time.time()
        stored.expires = call.now + seconds
        stored.resource["expireTime"] = datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()
    return plain(stored.resource)


def _create(call: Call) -> StoredCache:
    prompt = _read(call)
    minimum = call.model.stored_minimum
    if not minimum:
        raise Refusal("This model is not supported for createCachedContent.")
    if prompt.tokens < minimum:
        counts = f"total_token_count={prompt.tokens}, min_total_token_count={minimum}"
        raise Refusal(f"Cached content is too small. {counts}")
    cache_id = new_id()
    resource = {
        "name": f"{call.path.get('parent', '')}cachedContents/{cache_id}",
        "model": call.body["model"],
        **call.usage({"totalTokenCount": prompt.tokens}, "usageMetadata"),
    }
    call.charge(prompt.tokens, 0, {})
    return call.account.stored.setdefault(cache_id, StoredCache(resource, call.body, prompt))


def _find(call: Call, name: str) -> StoredCache:
    stored = call.account.stored.get(name.rpartition("/")[2])
    if not stored or stored.expires <= call.now:
        raise Refusal("CachedContent not found (or permission denied)", 403)
    return stored


def _stored_tokens(call: Call) -> int:
    """Check that the request may use the stored cache that it names, and count that cache's tokens."""
    if "/v1/models/" in call.request.path:
        raise Refusal('Invalid JSON payload received. Unknown name "cachedContent": Cannot find field.')
    if any(map(call.body.get, ("systemInstruction", "tools", "toolConfig"))):
        raise Refusal("CachedContent can not be used with a request setting system_instruction, tools or tool_config.")
    stored = _find(call, call.body["cachedContent"]).prompt
    if stored.model != call.model:
        raise Refusal("Model used by GenerateContent request and CachedContent has to be the same.")
    return stored.tokens


# Interactions


def interactions(call: Call) -> Answer:
    body = call.body
    request = call.request
    if body.get("cached_content"):
        raise Refusal("cached_content is not supported by the Interactions API.")
    blocks = _tools(body) + _step_blocks("instructions", body.get("system_instruction"))
    blocks += call.history("previous_interaction_id", 404) + _step_blocks("user", body["input"])
    prompt = Prompt(call.model, blocks, {"tools": dig(body, "generation_config", "thinking_level")})
    _prefill(call, prompt)
    parts = call.generate(dig(body, "generation_config", "max_output_tokens") or None)
    usage = {
        "total_input_tokens": request.input_tokens,
        "total_cached_tokens": request.read_tokens,
        "total_output_tokens": request.output_tokens,
        "total_tokens": call.total,
    }
    started = {"id": new_id("v1_"), "object": "interaction", "model": request.model, "status": "in_progress"}
    ended = {**started, "status": "requires_action" if call.calls_tool else "completed", **call.usage(usage)}
    steps = [_step(part) for part in parts]
    call.remember(started["id"], prompt, _step_blocks("user", steps))
    return sse(_events(started, parts, ended), done=True) if request.stream else plain({**ended, "steps": steps})


def _step_blocks(role: str, given: object) -> list[Block]:
    """Read a string, or any mix of steps and content."""
    blocks = []
    for item in [given] if isinstance(given, dict) else parts_of(given):
        if "content" in item:  # A step's type opens with its speaker, as `user_input` and `model_output` do.
            blocks += _step_blocks(item.get("role") or item["type"].partition("_")[0], item["content"])
        else:
            blocks.append(read_block(role, item))
    return blocks


def _step(part: Part) -> Json:
    if part.kind == "call":
        return {"type": "function_call", "id": part.id, "name": part.name, "arguments": part.arguments}
    return {"type": "model_output", "content": parts_of(part.text)}


def _events(started: Json, parts: list[Part], ended: Json) -> Iterator[Json]:
    yield {"event_type": "interaction.created", "interaction": started}
    for index, part in enumerate(parts):
        is_call = part.kind == "call"
        empty: Json = {"arguments": {}} if is_call else {"content": []}
        yield {"event_type": "step.start", "index": index, "step": _step(part) | empty}
        for text in part.deltas:
            delta = {"type": "arguments_delta", "arguments": text} if is_call else {"type": "text", "text": text}
            yield {"event_type": "step.delta", "index": index, "delta": delta}
        yield {"event_type": "step.stop", "index": index}
    yield {"event_type": "interaction.completed", "interaction": ended}
