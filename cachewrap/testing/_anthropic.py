"""Anthropic's Messages API, with token counting, threads and batches."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from cachewrap.testing import _claude as claude
from cachewrap.testing._call import Call, Part, Turn, calls_tool, new_id, words
from cachewrap.testing._models import find_model
from cachewrap.testing._prompt import Block, Prompt, canonical, json_block, media_block, parts_of, result_block
from cachewrap.testing._wire import Answer, Json, Received, Refusal, encode, plain, sse

THREAD_IDLE_SECONDS = 300
BATCH_MACHINE = -1
"""Batches have a cache of their own: a plain call does not warm it."""
_FIXED_IN_THREAD = (
    "cache_control",
    "model",
    "tool_choice",
    "thinking",
    "output_config",
    "context_management",
    "mcp_servers",
)
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def error(refusal: Refusal) -> Answer:
    return plain(_error_body(refusal))


def messages(call: Call) -> Answer:
    message = respond(call, call.request.body)
    return sse(list(events(message)), named_by="type") if call.request.stream else plain(message)


def count_tokens(call: Call) -> Answer:
    return plain({"input_tokens": count(call, call.request.body)})


def count(call: Call, body: Json) -> int:
    prompt = read(call, body)
    claude.settle_thinking(prompt, body, call.request.headers.get("anthropic-beta", ""))
    return prompt.tokens


def respond(call: Call, body: Json, *, bedrock: bool = False, batch: bool = False) -> Json:
    """Answer a Messages request with a whole message."""
    if body["max_tokens"] == 0:
        _check_prewarm(body, streamed_or_batched=call.request.stream or batch)
    thread = _fingerprint(call, body) if body.get("thread") else None
    earlier = _continued(call, body, thread)
    prompt = read(call, body, earlier, bedrock=bedrock)
    token = _check_repeat(call, body)
    betas = call.request.headers.get("anthropic-beta", "")
    signature, dropped = claude.settle_thinking(prompt, body, betas, drop=batch)
    call.prefill(prompt, claude.plan(prompt, bedrock=bedrock))
    parts = call.generate(body["max_tokens"], signature)
    message: Json = {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": call.request.model,
        "content": [_content(part) for part in parts],
        "stop_reason": "tool_use" if calls_tool(parts) else "end_turn" if parts else "max_tokens",
        "stop_sequence": None,
        **call.usage("usage", _usage(call)),
    }
    if token:
        message["stop_details"] = token
    if body.get("diagnostics") is not None:
        message["diagnostics"] = _diagnose(call, prompt, body["diagnostics"].get("previous_message_id"))
    if dropped:
        message["input_transformations"] = _transformations(body, dropped)
    if earlier:
        earlier.open = False
    reply = [_block("assistant", part) for part in message["content"]]
    call.account.turns[message["id"]] = Turn(prompt, reply, call.now, thread=thread)
    return message


def read(call: Call, body: Json, earlier: Turn | None = None, *, bedrock: bool = False) -> Prompt:
    if not body["messages"]:
        raise Refusal("messages: at least one message is required")
    blocks = [
        *_tools(body.get("tools") or []),
        *(_block("instructions", part) for part in parts_of(body.get("system"))),
    ]
    if earlier:  # Markers on the thread's tools and system prompt live on; those on its messages do not.
        history = earlier.prompt.blocks + earlier.reply
        blocks = [replace(block, marks=()) if block.section == "messages" else block for block in history]
    blocks += [
        _block(message["role"], part) for message in body["messages"] for part in parts_of(message.get("content"))
    ]
    _check_programmatic(body["messages"])
    if marker := body.get("cache_control"):
        if bedrock:
            raise Refusal("cache_control: Extra inputs are not permitted")
        blocks = claude.mark_last(blocks, _ttl(marker))
    prompt = Prompt(find_model(call.request.model, bedrock=bedrock), blocks, claude.settings(body, blocks))
    claude.check_markers(prompt, limit_code="thread_unsupported_request" if earlier else None)
    claude.check_system_messages(prompt)
    blocks.sort(key=lambda block: block.role != "tools")  # Web tools go after the others, into the system section.
    return prompt


def marked(block: Block, item: Json) -> Block:
    """Apply the item's `cache_control`, if it has one."""
    return claude.mark(block, _ttl(marker)) if (marker := item.get("cache_control")) else block


def _ttl(marker: Json) -> str | None:
    if marker.get("type") != "ephemeral":
        raise Refusal("cache_control.type: Input should be 'ephemeral'")
    return marker.get("ttl")


def _tools(tools: list[Json]) -> Iterator[Block]:
    for tool in tools:
        if not tool.get("defer_loading"):
            web = (tool.get("type") or "").startswith(("web_search", "web_fetch"))
            yield marked(json_block("instructions" if web else "tools", "tool", tool), tool)
        elif tool.get("cache_control"):
            raise Refusal(f"Tool '{tool.get('name')}' cannot have both defer_loading=true and cache_control set.")


def _block(role: str, part: Json) -> Block:
    match part["type"]:
        case "text":
            block = Block(role, "text", part["text"])
        case "thinking" | "redacted_thinking":
            block = Block(role, "thinking", part.get("thinking", ""), part.get("signature") or part.get("data", ""))
        case "image" | "document":
            block = media_block(role, part)
        case "tool_use":
            block = json_block(role, "call", part, "caller")
        case "tool_result":
            inner = [_block(role, item) for item in parts_of(part.get("content"))]
            block = result_block(role, canonical(part, "content"), inner)
        case "tool_addition" if definition := part["tool"].get("definition"):
            if part.get("cache_control") and definition.get("cache_control"):
                raise Refusal("cache_control cannot be set on both a tool_addition block and its definition.")
            block = marked(json_block(role, "other", definition), definition)
        case "fallback" | "mcp_tool_listing" if part.get("cache_control"):
            raise Refusal(f"{part['type']}.cache_control: Extra inputs are not permitted")
        case _:
            block = json_block(role, "other", part)
    return marked(block, part)


def _check_prewarm(body: Json, *, streamed_or_batched: bool) -> None:
    conflicts = {
        "streaming or batches": streamed_or_batched,
        "thinking.type 'enabled'": (body.get("thinking") or {}).get("type") == "enabled",
        "output_config.format": (body.get("output_config") or {}).get("format"),
        "a forced tool_choice": (body.get("tool_choice") or {}).get("type") in ("any", "tool"),
    }
    for name, present in conflicts.items():
        if present:
            raise Refusal(f"max_tokens: 0 cannot be used with {name}")


def _check_programmatic(messages: list[Json]) -> None:
    parts = [part for message in messages for part in parts_of(message.get("content"))]
    by_code = {part.get("id") for part in parts if (part.get("caller") or {}).get("type", "direct") != "direct"}
    if any(
        part.get("cache_control") and (part.get("id") or part.get("tool_use_id")) in by_code - {None} for part in parts
    ):
        raise Refusal("A tool call made by code execution, and its result, cannot have cache_control.")


def _check_repeat(call: Call, body: Json) -> Json | None:
    """Check a token against the request that it was given for. Give one to each request that has opted in."""
    resumption = body.get("resumption") or {}
    credit = body.get("fallback_credit_token")
    token = resumption.get("token") or (credit.get("token") if isinstance(credit, dict) else credit)
    if not (token or resumption or "fallback-credit" in call.request.headers.get("anthropic-beta", "")):
        return None
    partial = bool(token) and body["messages"][-1]["role"] == "assistant"
    blocks = read(call, body | {"messages": body["messages"][: -1 if partial else None]}).blocks
    said = [replace(block, marks=()) for block in blocks] if resumption else blocks  # A credit needs the markers too.
    if token in call.account.paused and call.account.paused[token] != said:
        raise Refusal("The request differs from the one that this token was given for.")
    call.account.paused[token := new_id("token_")] = said
    if resumption:
        return {"type": "max_tokens", "resumption": {"type": "available", "token": token}}
    return {"type": "refusal", "fallback_credit_token": token}


def _fingerprint(call: Call, body: Json) -> Json:
    betas = {beta.strip() for beta in call.request.headers.get("anthropic-beta", "").split(",")}
    return {"betas": betas, **{name: body.get(name) for name in _FIXED_IN_THREAD}}


def _continued(call: Call, body: Json, fingerprint: Json | None) -> Turn | None:
    """Find the turn that the request continues, if it is a thread's continuation."""
    if not fingerprint or body["thread"]["type"] != "continue":
        return None
    if body.get("system") is not None or body.get("tools") is not None:
        raise Refusal("`system` and `tools` cannot be sent when continuing a thread")
    turn = call.account.turns.get(body["thread"]["previous_message_id"])
    if not turn or not turn.thread or call.now - turn.at >= THREAD_IDLE_SECONDS:
        raise Refusal("The thread does not exist or has expired", 404, "thread_not_found")
    if not turn.open:
        raise Refusal("That message has already been continued", code="thread_already_continued")
    if changed := [name for name, value in fingerprint.items() if value != turn.thread[name]]:
        raise Refusal(f"Cannot change within a thread: {', '.join(changed)}", code="thread_fingerprint_mismatch")
    return turn


def _diagnose(call: Call, prompt: Prompt, previous_id: str | None) -> Json | None:
    if previous_id is None:
        return None
    if "model" in call.path:  # Only Bedrock and Vertex put the model in the path.
        return {"cache_miss_reason": {"type": "unavailable"}}
    if previous_id not in call.account.turns:
        return {"cache_miss_reason": {"type": "previous_message_not_found"}}
    if change := prompt.change_from(call.account.turns[previous_id].prompt):
        return {"cache_miss_reason": {"type": f"{change[0]}_changed", "cache_missed_input_tokens": change[1]}}
    return None


def _transformations(body: Json, dropped: list[Block]) -> list[Json]:
    return [
        {"type": "thinking_dropped", "reason": "prefix_binding_mismatch", "path": f"messages.{i}.content.{j}"}
        for i, message in enumerate(body["messages"])
        for j, part in enumerate(parts_of(message.get("content")))
        if any(part.get("signature") == block.detail for block in dropped)
    ]


def _usage(call: Call) -> Json:
    request = call.request
    return {
        "input_tokens": call.uncached,
        "cache_read_input_tokens": request.read_tokens,
        "cache_creation_input_tokens": request.write_tokens,
        "cache_creation": {f"ephemeral_{ttl}_input_tokens": request.writes_by_ttl.get(ttl, 0) for ttl in ("5m", "1h")},
        "output_tokens": request.output_tokens,
    }


def _content(part: Part) -> Json:
    if part.kind == "thinking":
        return {"type": "thinking", "thinking": part.text, "signature": part.id}
    if part.kind == "call":
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
    return {"type": "text", "text": part.text}


def events(message: Json) -> Iterator[Json]:
    """Take a whole message apart into the events of its stream."""
    start: Json = {**message, "content": [], "stop_reason": None}
    end = {key: value for key, value in message.items() if key == "usage"}
    if isinstance(usage := message.get("usage"), dict) and "cache_creation" in usage:
        start["usage"] = {**usage, "output_tokens": 1}
        end["usage"] = {key: value for key, value in usage.items() if key != "cache_creation"}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(message["content"]):
        empty: Json
        if block["type"] == "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = [{"type": f"{key}_delta", key: block[key]} for key in empty]
        elif block["type"] == "tool_use":
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": encode(block["input"]).decode()}]
        else:
            empty = {"text": ""}
            deltas = [{"type": "text_delta", "text": word} for word in words(block["text"])]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"], "stop_sequence": None}, **end}
    yield {"type": "message_stop"}


def batches(call: Call) -> Answer:
    """Create a batch, which ends at once, or give its state or results.

    Its requests run together, so they read only what an earlier batch wrote. That is the worst case of a cache that
    Anthropic calls best effort, and the one that has been reported from the live API.
    """
    batch_id = call.path.get("id") or new_id("msgbatch_")
    if "id" not in call.path:
        items, answered = call.request.body["requests"], list[Call]()
        call.account.batches[batch_id] = [
            {"custom_id": item["custom_id"], "result": _batch_result(call, item["params"], answered)} for item in items
        ]
        for one in answered:
            one.commit()
    if (results := call.account.batches.get(batch_id)) is None:
        raise Refusal(f"No batch {batch_id}", 404)
    if "results" in call.path:
        return Answer([b"".join(encode(result) + b"\n" for result in results)], "application/x-jsonl")
    outcomes = [result["result"]["type"] for result in results]
    states = ("processing", "succeeded", "errored", "canceled", "expired")
    return plain(
        {
            "id": batch_id,
            "type": "message_batch",
            "processing_status": "ended",
            "request_counts": {state: outcomes.count(state) for state in states},
            "results_url": f"http://{call.request.headers['host']}/v1/messages/batches/{batch_id}/results",
            **dict.fromkeys(("created_at", "ended_at", "expires_at"), datetime.now(UTC).isoformat()),
        }
    )


def _batch_result(batch: Call, params: Json, answered: list[Call]) -> Json:
    """Run one request of a batch, add its tokens to the batch's, and add it to `answered` unless it is refused."""
    total = batch.request
    request = Received("messages", "POST", total.path, total.headers, params, params["model"], False, total.arrived)
    call = replace(batch, request=request, machine=BATCH_MACHINE)
    try:
        message = respond(call, params, batch=True)
    except Refusal as refusal:
        return {"type": "errored", "error": _error_body(refusal)}
    answered.append(call)
    for name in ("input_tokens", "read_tokens", "write_tokens", "output_tokens", "bill"):
        setattr(total, name, getattr(total, name) + getattr(request, name))
    total.writes_by_ttl = dict(Counter(total.writes_by_ttl) + Counter(request.writes_by_ttl))
    total.generated = True
    return {"type": "succeeded", "message": message}


def _error_body(refusal: Refusal) -> Json:
    details = {"details": {"error_code": refusal.code}} if refusal.code else {}
    kind = _ERROR_TYPES.get(refusal.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": refusal.message, **details}}
