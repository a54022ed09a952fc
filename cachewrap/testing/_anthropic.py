"""Anthropic's Messages API, with token counting, threads and batches."""

from collections import Counter
from collections.abc import Iterator
from copy import replace
from datetime import UTC, datetime

from cachewrap.testing import _claude as claude
from cachewrap.testing._call import Call, Part, Turn, new_id
from cachewrap.testing._prompt import Block, Prompt, dig, json_block, parts_of, read_block, result_block
from cachewrap.testing._wire import Answer, Json, Refusal, encode, plain, sse

THREAD_IDLE_SECONDS = 300
BATCH_MACHINE = -1
"""Batches have a cache of their own, which a plain call does not warm."""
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


def _error_body(refusal: Refusal) -> Json:
    details = {"details": {"error_code": refusal.code}} if refusal.code else {}
    kind = _ERROR_TYPES.get(refusal.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": refusal.message, **details}}


def messages(call: Call) -> Answer:
    message, events = respond(call)
    return sse(events) if call.request.stream else plain(message)


def count_tokens(call: Call) -> Answer:
    return plain({"input_tokens": count(call, call.body)})


def count(call: Call, body: Json) -> int:
    prompt = _read(call, body)
    claude.settle_thinking(call, prompt, body)
    return prompt.tokens


def respond(call: Call) -> tuple[Json, Iterator[Json]]:
    """Answer a Messages request with a whole message, and with the events that would stream it."""
    body = call.body
    if body["max_tokens"] == 0:
        _check_prewarm(call)
    thread = _thread_settings(call) if body.get("thread") else None
    earlier = _continued(call) if dig(body, "thread", "type") == "continue" else None
    prompt = _read(call, body, earlier)
    stop_details = _stop_details(call)
    parts, dropped = claude.answer(call, prompt, body, body["max_tokens"])
    message: Json = {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": call.model.id,
        "content": [_content(part) for part in parts],
        "stop_reason": "tool_use" if call.calls_tool else "end_turn" if parts else "max_tokens",
        "stop_sequence": None,
        "stop_details": stop_details,
        **call.usage(_usage(call)),
    }
    if previous_id := dig(body, "diagnostics", "previous_message_id"):
        message["diagnostics"] = _diagnose(call, prompt, previous_id)
    if dropped:
        message["input_transformations"] = [
            {"type": "thinking_dropped", "reason": "prefix_binding_mismatch", "path": f"messages.{i}.content.{j}"}
            for i, turn in enumerate(body["messages"])
            for j, part in enumerate(parts_of(turn.get("content")))
            if part.get("signature") in dropped
        ]
    if earlier:
        earlier.can_continue = False
    call.remember(message["id"], prompt, _blocks("assistant", message["content"]), thread)
    return message, _events(message, parts)


# Reading the request


def _read(call: Call, body: Json, earlier: Turn | None = None) -> Prompt:
    if not body["messages"]:
        raise Refusal("messages: at least one message is required")
    if call.on_bedrock and body.get("cache_control"):
        raise Refusal("cache_control: Extra inputs are not permitted")
    blocks = [*_tools(body), *_blocks("instructions", body.get("system"))]
    if earlier:  # Markers on the thread's tools and system prompt live on; those on its messages do not.
        history = earlier.prompt.blocks + earlier.reply
        blocks = [replace(block, marks=()) if block.section == "messages" else block for block in history]
    declared = (
        earlier.prompt.declared.copy() if earlier else {tool.get("name"): tool for tool in body.get("tools") or []}
    )
    for message in body["messages"]:
        if effort := dig(message, "output_config", "effort"):
            blocks.append(claude.effort_change(call, body, effort))
        for part in parts_of(message.get("content")):
            is_change = part["type"] in ("tool_addition", "tool_removal")
            blocks += [_tool_change(call, body, declared, part)] if is_change else _blocks(message["role"], [part])
    _check_programmatic(body)
    claude.mark_last(blocks, body.get("cache_control"))
    prompt = replace(claude.assemble(call, blocks, body), declared=declared)
    blocks.sort(key=lambda block: block.role != "tools")  # Web tools go after the others, into the system section.
    return prompt


def _tools(body: Json) -> Iterator[Block]:
    for tool in body.get("tools") or []:
        if not tool.get("defer_loading"):
            is_web = (tool.get("type") or "").startswith(("web_search", "web_fetch"))
            block = json_block("instructions" if is_web else "tools", "tool", tool)
            yield claude.mark(block, tool.get("cache_control"))
        elif tool.get("cache_control"):
            raise Refusal("A tool cannot have both defer_loading=true and cache_control set.")


def _tool_change(call: Call, body: Json, declared: dict[str, Json], part: Json) -> Block:
    outer, inner = part.get("cache_control"), dig(part, "tool", "definition", "cache_control")
    if outer and inner:
        raise Refusal("cache_control cannot be set on both a tool_addition block and its definition.")
    block = claude.tool_change(call, body, declared, part["tool"], is_added=part["type"] == "tool_addition")
    return claude.mark(block, outer or inner)


def _blocks(role: str, content: object) -> list[Block]:
    return [claude.mark(_block(role, part), part.get("cache_control")) for part in parts_of(content)]


def _block(role: str, part: Json) -> Block:
    match part["type"]:
        case "thinking" | "redacted_thinking":
            return Block(role, "thinking", part.get("thinking", ""), part.get("signature") or part.get("data", ""))
        case "tool_use":
            return json_block(role, "call", part, "caller")
        case "tool_result":
            return result_block(role, part, _blocks(role, part.get("content")))
        case "fallback" | "mcp_tool_listing" if part.get("cache_control"):
            raise Refusal("cache_control: Extra inputs are not permitted")
    return read_block(role, part)


def message_parts(body: Json) -> list[Json]:
    return [part for message in body["messages"] for part in parts_of(message.get("content"))]


def _check_programmatic(body: Json) -> None:
    parts = message_parts(body)
    by_code = {part.get("id", "") for part in parts if dig(part, "caller", "type") not in (None, "direct")}
    for part in parts:
        if part.get("cache_control") and part.get("id", part.get("tool_use_id")) in by_code:
            raise Refusal("A tool call made by code execution, and its result, cannot have cache_control.")


def _check_prewarm(call: Call) -> None:
    if (
        call.request.stream
        or call.request.api == "batches"
        or dig(call.body, "thinking", "type") == "enabled"
        or dig(call.body, "output_config", "format")
        or dig(call.body, "tool_choice", "type") in ("any", "tool")
    ):
        raise Refusal(
            "max_tokens: 0 cannot be used with streaming, batches, thinking.type 'enabled', output_config.format or a "
            "forced tool_choice"
        )


# Requests that go on from an earlier one


def _stop_details(call: Call) -> Json | None:
    """Check a token against the request that it was given for. Give one to each request that has opted in."""
    body = call.body
    resumption = body.get("resumption")
    credit = body.get("fallback_credit_token")
    if not (resumption or credit or "fallback-credit" in call.betas):
        return None
    token = dig(resumption, "token") or (credit.get("token") if isinstance(credit, dict) else credit)
    if token and body["messages"][-1]["role"] == "assistant":  # The partial reply is no part of what is repeated.
        body = body | {"messages": body["messages"][:-1]}
    blocks = _read(call, body).blocks
    if not resumption:  # A credit needs the same markers too.
        return {"type": "refusal", "fallback_credit_token": call.resume(token, blocks)}
    token = call.resume(token, [replace(block, marks=()) for block in blocks])
    return {"type": "max_tokens", "resumption": {"type": "available", "token": token}}


def _thread_settings(call: Call) -> Json:
    betas = {beta.strip() for beta in call.betas.split(",")}
    return {name: call.body.get(name) for name in _FIXED_IN_THREAD} | {"betas": betas}


def _continued(call: Call) -> Turn:
    """Find the turn of a thread that the request continues."""
    if call.body.get("system") is not None or call.body.get("tools") is not None:
        raise Refusal("`system` and `tools` cannot be sent when continuing a thread")
    turn = call.account.turns.get(call.body["thread"]["previous_message_id"])
    if not turn or not turn.thread or call.now - turn.at >= THREAD_IDLE_SECONDS:
        raise Refusal("The thread does not exist or has expired", 404, "thread_not_found")
    if not turn.can_continue:
        raise Refusal("That message has already been continued", code="thread_already_continued")
    if _thread_settings(call) != turn.thread:
        raise Refusal("The request changes a setting that its thread has fixed", code="thread_fingerprint_mismatch")
    return turn


def _diagnose(call: Call, prompt: Prompt, previous_id: str) -> Json | None:
    if "model" in call.path:  # Only Bedrock and Vertex put the model in the path.
        return {"cache_miss_reason": {"type": "unavailable"}}
    if not (turn := call.account.turns.get(previous_id)):
        return {"cache_miss_reason": {"type": "previous_message_not_found"}}
    if change := prompt.change_from(turn.prompt):
        where, lost = change
        return {"cache_miss_reason": {"type": f"{where}_changed", "cache_missed_input_tokens": lost}}
    return None


# Writing the reply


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


def _events(message: Json, parts: list[Part]) -> Iterator[Json]:
    start: Json = message | {"content": [], "stop_reason": None}
    end: Json = {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"], "stop_sequence": None}}
    match message:
        case {"usage": {"cache_creation": _, **counts} as usage}:
            start["usage"] = usage | {"output_tokens": 1}
            end["usage"] = counts
        case {"usage": garbled}:
            end["usage"] = garbled
    yield {"type": "message_start", "message": start}
    for index, part in enumerate(parts):
        empty = _content(replace(part, text="", arguments={}))
        deltas = [{"type": "text_delta", "text": word} for word in part.deltas]
        if part.kind == "thinking":
            empty["signature"] = ""
            deltas = [
                {"type": "thinking_delta", "thinking": part.text},
                {"type": "signature_delta", "signature": part.id},
            ]
        elif part.kind == "call":
            deltas = [{"type": "input_json_delta", "partial_json": part.text}]
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield end
    yield {"type": "message_stop"}


# Batches


def batches(call: Call) -> Answer:
    """Create a batch, which ends at once, or give its state or results."""
    batch_id = call.path.get("id") or _run_batch(call)
    if (results := call.account.batches.get(batch_id)) is None:
        raise Refusal("There is no such batch", 404)
    if "results" in call.path:
        return Answer([b"".join(encode(result) + b"\n" for result in results)], "application/x-jsonl")
    outcomes = [result["result"]["type"] for result in results]
    states = ("processing", "succeeded", "errored", "canceled", "expired")
    now = datetime.now(UTC).isoformat()
    batch = {
        "id": batch_id,
        "type": "message_batch",
        "processing_status": "ended",
        "request_counts": {state: outcomes.count(state) for state in states},
        "results_url": f"http://{call.request.headers['host']}/v1/messages/batches/{batch_id}/results",
        "created_at": now,
        "ended_at": now,
        "expires_at": now,
    }
    return plain(batch)


def _run_batch(batch: Call) -> str:
    """Answer a batch's requests, bill their sum to it, and give its id.

    The requests run together, so they read only what an earlier batch wrote. That is the worst case of a cache that
    Anthropic calls best effort, and the one that has been reported from the live API.
    """
    total = batch.request
    calls = []
    results = []
    for item in batch.body["requests"]:
        params = item["params"]
        call = Call(replace(total, body=params, model=params["model"]), batch.account, batch.now, batch.replies)
        call.machine = BATCH_MACHINE
        try:
            result = {"type": "succeeded", "message": respond(call)[0]}
            calls.append(call)
        except Refusal as refusal:
            result = {"type": "errored", "error": _error_body(refusal)}
        results.append({"custom_id": item["custom_id"], "result": result})
    for call in calls:
        call.commit()
        for name in ("input_tokens", "read_tokens", "write_tokens", "output_tokens", "bill"):
            vars(total)[name] += getattr(call.request, name)
        total.writes_by_ttl = dict(Counter(total.writes_by_ttl) + Counter(call.request.writes_by_ttl))
        total.generated = True
    batch_id = new_id("msgbatch_")
    batch.account.batches[batch_id] = results
    return batch_id
