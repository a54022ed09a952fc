"""Gemini's generateContent and cachedContents, on the Developer API and on Vertex AI."""

import time
from dataclasses import replace
from datetime import UTC, datetime

from cachewrap.testing._cache import Plan, automatic_plan
from cachewrap.testing._call import Call, Part, StoredCache, new_id
from cachewrap.testing._models import find_model
from cachewrap.testing._prompt import Block, Prompt, json_block, media_block
from cachewrap.testing._wire import Answer, Json, Refusal, compact, plain, sse

DEFAULT_TTL = "3600s"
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
    request, body = call.request, call.request.body
    if not body.get("contents"):
        raise Refusal("contents is not specified")
    prompt = _read(call, body)
    if (token := body.get("continuationToken")) and call.account.paused.setdefault(
        token, prompt.blocks
    ) != prompt.blocks:
        raise Refusal("The request differs from the one that this continuation token was given for.")
    if name := body.get("cachedContent"):
        if "/v1/models/" in request.path:
            raise Refusal('Invalid JSON payload received. Unknown name "cachedContent": Cannot find field.')
        if any(body.get(field) for field in ("systemInstruction", "tools", "toolConfig")):
            raise Refusal(
                "CachedContent can not be used with a request setting system_instruction, tools or tool_config."
            )
        stored = _find(call, name).prompt
        if stored.model.id != request.model:
            raise Refusal("Model used by GenerateContent request and CachedContent has to be the same.")
        call.charge(replace(prompt, blocks=stored.blocks + prompt.blocks), stored.tokens, {})
    else:
        plan = implicit_plan(prompt)
        call.prefill(prompt, replace(plan, writes=()) if body.get("cacheControl", {}).get("mode") == "OFF" else plan)
    parts = call.generate(body.get("generationConfig", {}).get("maxOutputTokens") or None)

    ending = {"finishReason": "STOP"}
    if parts[0].text.endswith("...") and prompt.model.version >= (4, 0):
        ending = {"finishReason": "CONTINUATION", "continuationToken": new_id()}
        call.account.paused[ending["continuationToken"]] = prompt.blocks
    head = {"responseId": new_id(), "modelVersion": request.model}
    so_far = {"promptTokenCount": request.input_tokens, "totalTokenCount": request.input_tokens}
    usage = so_far | {"candidatesTokenCount": request.output_tokens, "totalTokenCount": call.total}
    if request.read_tokens:
        usage["cachedContentTokenCount"] = request.read_tokens

    def chunk(content: list[Json], usage: Json, **finish: str) -> Json:
        candidate = {"index": 0, "content": {"role": "model", "parts": content}, **finish}
        return {**head, "candidates": [candidate], **call.usage("usageMetadata", usage)}

    if not request.stream:
        return plain(chunk([_content(part, part.text) for part in parts], usage, **ending))
    *rest, last = ([_content(part, delta)] for part in parts for delta in part.deltas)
    return sse([*(chunk(content, so_far) for content in rest), chunk(last, usage, **ending)])


def implicit_plan(prompt: Prompt) -> Plan:
    return automatic_plan(prompt, "15m" if prompt.model.version >= (4, 0) else "5m", rounded=False)


def count_tokens(call: Call) -> Answer:
    body = call.request.body
    return plain({"totalTokens": _read(call, body.get("generateContentRequest", body)).tokens})


def caches(call: Call) -> Answer:
    """Create, list, get, extend or delete stored caches."""
    method, body = call.request.method, call.request.body
    if "/v1/cachedContents" in call.request.path:
        raise Refusal("The Gemini API has cachedContents in v1beta only.", 404)
    if method == "POST":
        return plain(_create(call, body).resource)
    if "id" not in call.path:
        return plain({"cachedContents": [stored.resource for stored in call.account.alive(call.now).values()]})
    stored = _find(call, call.path["id"])
    if method == "DELETE":
        del call.account.stored[call.path["id"]]
        return plain({})
    if method == "PATCH":
        _set_expiry(call, stored, body)
    return plain(stored.resource)


def _create(call: Call, body: Json) -> StoredCache:
    prompt, cache_id = _read(call, body), new_id()
    model = prompt.model
    if model.version >= (4, 0):
        raise Refusal(f"Model {model.id} is not supported for createCachedContent.")
    if prompt.tokens < (minimum := 1024 if "2.5-flash" in model.id else model.minimum):
        raise Refusal(
            f"Cached content is too small. total_token_count={prompt.tokens}, min_total_token_count={minimum}"
        )
    resource = {
        "name": f"{call.path.get('parent', '')}cachedContents/{cache_id}",
        "model": body["model"],
        "displayName": body.get("displayName", ""),
        "createTime": _timestamp(0),
        **call.usage("usageMetadata", {"totalTokenCount": prompt.tokens}),
    }
    stored = StoredCache(resource, body, prompt)
    _set_expiry(call, stored, body)
    call.account.stored[cache_id] = stored
    call.charge(prompt, 0, {})
    return stored


def _find(call: Call, name: str) -> StoredCache:
    if stored := call.account.alive(call.now).get(name.rpartition("/")[2]):
        return stored
    raise Refusal("CachedContent not found (or permission denied)", 403)


def _set_expiry(call: Call, stored: StoredCache, body: Json) -> None:
    if "expireTime" in body:
        seconds = datetime.fromisoformat(body["expireTime"]).timestamp() - time.time()
    else:
        seconds = float(body.get("ttl", DEFAULT_TTL).removesuffix("s"))
    stored.expires = call.now + seconds
    stored.resource |= {"updateTime": _timestamp(0), "expireTime": _timestamp(seconds)}


def _timestamp(seconds_ahead: float) -> str:
    return datetime.fromtimestamp(time.time() + seconds_ahead, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _read(call: Call, body: Json) -> Prompt:
    blocks = [json_block("tools", "tool", tool) for tool in body.get("tools", [])]
    system = body.get("systemInstruction") or body.get("system_instruction", {})  # the API takes either name
    blocks += [_block("instructions", part) for part in system.get("parts", [])]
    for content in body.get("contents", []):
        blocks += [_block(content.get("role", "user"), part) for part in content.get("parts", [])]
    settings = {"tools": body.get("toolConfig"), "effort": body.get("generationConfig", {}).get("thinkingConfig")}
    return Prompt(find_model(call.request.model), blocks, {"tools": settings})


def _block(role: str, part: Json) -> Block:
    match part:
        case {"text": text}:
            return Block(role, "text", text)
        case {"functionCall": function_call}:
            return json_block(role, "call", function_call)
        case {"functionResponse": result}:
            return Block(role, "result", compact(result.get("response")), result.get("name"))
        case {"inlineData": _} | {"fileData": _}:
            return media_block(role, part)
    return json_block(role, "other", part)


def _content(part: Part, text: str) -> Json:
    return {"functionCall": {"name": part.name, "args": part.arguments}} if part.kind == "call" else {"text": text}
