"""OpenAI's Chat Completions and Responses, also as gateways and other hosts speak them, and GPT's cache rules."""

import time
from collections.abc import Iterator, Sequence
from copy import replace

from cachewrap.testing import _claude as claude
from cachewrap.testing._call import STEP, Call, Part, Plan, automatic_plan, new_id
from cachewrap.testing._prompt import Block, Prompt, bound_prefixes, dig, json_block, parts_of, read_block
from cachewrap.testing._wire import Answer, Json, Refusal, plain, sse

MAX_WRITES = 4
MAX_KEY_LENGTH = 64
MIN_OUTPUT_TOKENS = 16
ROUTED_TOKENS = 256
"""Before GPT-5.6, this much of a prompt's start chooses its machine."""
FIRST_LOOKUPS = 2
LAST_LOOKUPS = 50
MESSAGE_LOOKUPS = 21
"""A request looks for entries at its first and last breakpoints, and at the ends of its last messages."""
QWEN_IMPLICIT_PRICE = 0.2
_BREAKPOINT = "prompt_cache_breakpoint"
_BOUND = "rs_fake"


def error(refusal: Refusal) -> Answer:
    kind = "rate_limit_error" if refusal.status == 429 else "invalid_request_error"
    if refusal.status >= 500:
        kind = "server_error"
    return plain({"error": {"message": refusal.message, "type": kind, "param": None, "code": refusal.code}})


# Reading a request to either API


def _item(call: Call, role: str, item: Json) -> Block:
    """Read a tool, a call or anything else that cannot take one of GPT's breakpoints."""
    _refuse_breakpoint(item)
    _refuse_breakpoint(item.get("function"))
    kind = "tool" if role == "tools" else "call" if call.request.api == "chat" else "other"
    return _gateway_marked(call, json_block(role, kind, item, "id", "status", "parsed_arguments"), item)


def _tools(call: Call) -> list[Block]:
    return [_item(call, "tools", tool) for tool in call.body.get("tools") or [] if not tool.get("defer_loading")]


def _message(call: Call, role: str, message: Json, field: str = "content") -> list[Block]:
    _refuse_breakpoint(message)
    blocks = [_part(call, role, part) for part in parts_of(message.get(field))]
    if role == "tool":
        call_id = message.get("call_id") or message.get("tool_call_id")
        blocks = [replace(block, kind="result", detail=call_id) for block in blocks]
    if blocks:
        _gateway_marked(call, blocks[-1], message).ends_message = True
    return blocks


def _part(call: Call, role: str, part: Json) -> Block:
    block = read_block(role, part)
    if part["type"] == "input_text" and role == "assistant":
        raise Refusal("Invalid value: 'input_text'. Supported values are: 'output_text' and 'refusal'.")
    if part["type"] == "output_text" or block.kind == "other":
        _refuse_breakpoint(part)
    if (marker := part.get(_BREAKPOINT)) is not None:
        _one_of("mode", marker.get("mode"), ["explicit"])
        block.marks = (_ttl(call, _BREAKPOINT, marker),)
    return _gateway_marked(call, block, part)


def _gateway_marked(call: Call, block: Block, item: Json) -> Block:
    return claude.mark(block, item.get("cache_control")) if call.model.takes_cache_control else block


def _ttl(call: Call, name: str, marker: Json) -> str:
    """Check that the model and the API take this breakpoint or these cache options, and give their lifetime."""
    if not call.model.takes_breakpoints:
        raise Refusal(f"{name} is not supported on this model", code="unsupported_parameter")
    ttl = marker.get("ttl") or _option(call, "ttl") or "30m"
    return _one_of("ttl", ttl, ["30m"] if call.request.api == "chat" else ["30m", "12h"])


def _option(call: Call, name: str) -> str:
    return dig(call.body, "prompt_cache_options", name) or ""


def _refuse_breakpoint(item: Json | None) -> None:
    if dig(item, _BREAKPOINT) is not None:
        raise Refusal(f"Unknown parameter: '{_BREAKPOINT}'.", code="unknown_parameter")


def _one_of(name: str, value: str, allowed: Sequence[str]) -> str:
    if value not in allowed:
        raise Refusal(f"Invalid value for '{name}': '{value}'.", code="invalid_value")
    return value


def _check_cap(cap: int | None, minimum: int) -> None:
    if cap is not None and cap < minimum:
        raise Refusal(f"Invalid 'max_output_tokens': expected a value >= {minimum}.", code="integer_below_min_value")


def _assemble(call: Call, blocks: list[Block], **settings: object) -> Prompt:
    """Check the request's options, and make its prompt. The settings are named as diagnostics name them."""
    body = call.body
    if (options := body.get("prompt_cache_options")) is not None:
        _ttl(call, "prompt_cache_options", options)
        _one_of("mode", options.get("mode") or "implicit", ["implicit", "explicit"])
    if len(body.get("prompt_cache_key") or "") > MAX_KEY_LENGTH:
        raise Refusal("Invalid 'prompt_cache_key': string too long.", code="string_above_max_length")
    if call.model.binds_reasoning and settings["reasoning_effort"] == "none":
        raise Refusal("Unsupported value: 'none' is not supported with this model.", code="unsupported_value")
    if call.model.takes_cache_control:
        claude.mark_last(blocks, body.get("cache_control"))
        claude.check_markers(call, blocks)
        return Prompt(call.model, blocks, {"messages": [body.get("tool_choice") or "auto", settings]})
    scope = {
        "prompt_cache_key": body.get("prompt_cache_key" if call.model.family == "gpt" else "cache_salt"),
        "service_tier": None if body.get("service_tier") in ("auto", "default") else body.get("service_tier"),
        "tools": body.get("parallel_tool_calls") is False,
    }
    return Prompt(call.model, blocks, {"tools": scope | settings})


# The cache rules


def _plan(call: Call, prompt: Prompt) -> Plan:
    model = call.model
    if model.family == "qwen" and not any(block.marks for block in prompt.blocks):
        model.read_price = QWEN_IMPLICIT_PRICE
    elif model.takes_cache_control:
        return claude.plan(call, prompt)
    elif model.takes_breakpoints:
        return _breakpoint_plan(call, prompt)
    elif model.family == "gpt":
        # The prefix covers `prompt_cache_key` too.
        call.route(next((prefix for prefix in prompt.prefixes(STEP) if prefix.tokens >= ROUTED_TOKENS), None))
        retention = call.body.get("prompt_cache_retention") or model.retentions[0]
        if _one_of("prompt_cache_retention", retention, model.retentions) == "24h":
            return automatic_plan(prompt, "24h")
    return automatic_plan(prompt)


def _breakpoint_plan(call: Call, prompt: Prompt) -> Plan:
    prefixes = list(prompt.prefixes())
    marks = [(prefixes[index], block.marks[0]) for index, block in enumerate(prompt.blocks) if block.marks]
    lookups = [prefix for prefix, _ in marks[:FIRST_LOOKUPS] + marks[-LAST_LOOKUPS:]]
    if _option(call, "mode") != "explicit":  # The provider's own breakpoint takes one of the writes.
        opening, later = _implicit_points(prompt.blocks)
        lookups += [prefixes[index] for index in opening + later[-MESSAGE_LOOKUPS:]]
        implicit = [(prefixes[index], _option(call, "ttl") or "30m") for index in (opening + later)[-1:]]
        marks = implicit + marks[1 - MAX_WRITES :]
    writes = sorted(write for write in dict(marks[-MAX_WRITES:]).items() if write[0].tokens >= call.model.minimum)
    long = [prefix for prefix, ttl in writes if ttl == "12h"]
    if not long:
        return Plan(lookups, writes, renewal="30m")
    if call.ttl_of(long[-1]) != "12h":  # A 30-minute entry is not upgraded: its tokens are written afresh.
        lookups = [prefix for prefix in lookups if call.ttl_of(prefix) == "12h"]
    return Plan(lookups, writes)


def _implicit_points(blocks: list[Block]) -> tuple[list[int], list[int]]:
    """Find the end of the opening developer block, and the ends of user messages and of runs of tool results."""
    roles = [block.role for block in blocks] + [""]
    start = next(i for i, role in enumerate(roles) if role not in ("tools", "instructions", "system", "developer"))
    opening = [start - 1] if start and roles[start - 1] != "tools" else []
    later = [
        index
        for index, block in enumerate(blocks)
        if (block.role == "user" and block.ends_message) or (block.role == "tool" and roles[index + 1] != "tool")
    ]
    return opening, later


# Chat Completions


def completions(call: Call) -> Answer:
    body = call.body
    request = call.request
    cap = body.get("max_completion_tokens", body.get("max_tokens"))
    _check_cap(cap, MIN_OUTPUT_TOKENS if request.model.startswith("openai/") else 1)  # A gateway uses Responses.
    prompt = _read_chat(call)
    call.prefill(prompt, _plan(call, prompt))
    parts = call.generate(cap)
    head = {"id": new_id("chatcmpl-"), "created": int(time.time()), "model": request.model}
    finish = {"index": 0, "finish_reason": "tool_calls" if call.calls_tool else "stop"}
    counts = {
        "prompt_tokens": request.input_tokens,
        "prompt_tokens_details": {"cached_tokens": request.read_tokens, "cache_write_tokens": request.write_tokens},
        "completion_tokens": request.output_tokens,
        "total_tokens": call.total,
    }
    usage = call.usage(counts)
    if not request.stream:
        message = {"role": "assistant", "content": None}
        for part in parts:
            message |= _chat_content(part, part.text)
        return plain({**head, "object": "chat.completion", "choices": [{**finish, "message": message}], **usage})
    deltas = [{"role": "assistant", "content": "" if parts[0].kind == "text" else None}]
    deltas += [_chat_content(part, text, index=0) for part in parts for text in part.deltas]
    chunks: list[Json] = [{"choices": [{"index": 0, "finish_reason": None, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{**finish, "delta": {}}]})
    if request.model.startswith("anthropic/claude-"):  # OpenRouter sends usage unasked, and beside a choice.
        chunks.append({"choices": [{**finish, "delta": {"role": "assistant", "content": ""}}], **usage})
    elif dig(body, "stream_options", "include_usage"):
        chunks = [chunk | {"usage": None} for chunk in chunks] + [{"choices": [], **usage}]
    return sse(({**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks), done=True)


def _read_chat(call: Call) -> Prompt:
    body = call.body
    if unknown := set(body.get("prompt_cache_options") or ()) - {"mode", "ttl"}:
        raise Refusal(f"Unknown parameter: 'prompt_cache_options.{min(unknown)}'.", code="unknown_parameter")
    if body.get("stream_options") and not call.request.stream:
        raise Refusal("The 'stream_options' parameter is only allowed when 'stream' is enabled.")
    if not body["messages"]:
        raise Refusal("Invalid 'messages': empty array.", code="empty_array")
    blocks = _tools(call)
    is_opening = True
    for message in body["messages"]:
        role = message["role"]
        is_opening = is_opening and role in ("system", "developer")
        blocks += _message(call, "instructions" if is_opening else role, message)
        blocks += [_item(call, role, tool_call) for tool_call in message.get("tool_calls") or []]
    return _assemble(
        call,
        blocks,
        text_format=body.get("response_format"),
        reasoning_effort=body.get("reasoning_effort"),
        verbosity=body.get("verbosity"),
    )


def _chat_content(part: Part, text: str, **position: int) -> Json:
    if part.kind == "text":
        return {"content": text}
    function = {"name": part.name, "arguments": text}
    return {"tool_calls": [{**position, "id": part.id, "type": "function", "function": function}]}


# Responses


def responses(call: Call) -> Answer:
    body = call.body
    cap = body.get("max_output_tokens")
    _check_cap(cap, MIN_OUTPUT_TOKENS)
    if body.get("background_options") and not body.get("background"):
        raise Refusal("'background_options' requires 'background' to be true.")
    prompt, late = _read_input(call)
    signature, dropped = _settle_reasoning(prompt) if call.model.binds_reasoning else ("", [])
    plan = _plan(call, prompt)
    prompt.blocks += late
    call.prefill(prompt, plan)
    parts = call.generate(0 if _option(call, "prewarm") else cap, signature)
    response: Json = {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": call.model.id,
        "status": "completed",
        "output": [_output(part) for part in parts],
        "parallel_tool_calls": body.get("parallel_tool_calls", True),
        "previous_response_id": body.get("previous_response_id"),
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": body.get("tools", []),
        **call.usage(_usage(call)),
    }
    if dropped:
        response["input_transformations"] = [
            {"type": "reasoning", "action": "removed", "reason": "prefix_mismatch", "id": name} for name in dropped
        ]
    if compared := _option(call, "comparison_response_id"):
        response["prompt_cache_diagnostics"] = _diagnose(call, prompt, compared)
    call.remember(response["id"], prompt, _input_blocks(call, response["output"]))
    if not call.request.stream:
        return plain(response)
    events = enumerate(_events(response, parts))
    return sse(({**event, "sequence_number": number} for number, event in events), early=1)


def count_tokens(call: Call) -> Answer:
    prompt, late = _read_input(call)
    prompt.blocks += late
    return plain({"object": "response.input_tokens", "input_tokens": prompt.tokens})


def _read_input(call: Call) -> tuple[Prompt, list[Block]]:
    """Give the prompt, and any instructions that follow it and are never cached."""
    body = call.body
    if not isinstance(body.get("instructions") or "", str):
        raise Refusal("Invalid type for 'instructions': expected a string.", code="invalid_type")
    instructions = _message(call, "instructions", body, "instructions")
    early, late = ([], instructions) if call.model.binds_reasoning else (instructions, [])
    items = body.get("input") or []
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    prompt = _assemble(
        call,
        _tools(call) + early + call.history("previous_response_id", 400) + _input_blocks(call, items),
        text_format=dig(body, "text", "format"),
        reasoning_effort=dig(body, "reasoning", "effort"),
        verbosity=dig(body, "text", "verbosity"),
    )
    return prompt, late


def _input_blocks(call: Call, items: list[Json]) -> list[Block]:
    blocks = []
    for item in items:
        match item.get("type"):
            case "message" | None:
                blocks += _message(call, item["role"], item)
            case "function_call_output" | "custom_tool_call_output":
                blocks += _message(call, "tool", item, "output")
            case "reasoning":
                blocks.append(Block("assistant", "thinking", detail=item.get("id", "")))
            case "configuration_update" if not _takes_updates(call):
                raise Refusal("configuration_update is not supported with this model or these settings.")
            case _:
                blocks.append(_item(call, "assistant", item))
    return blocks


def _takes_updates(call: Call) -> bool:
    is_refused = dig(call.body, "reasoning", "mode") == "pro" or call.body.get("truncation") == "auto"
    return call.model.takes_effort_messages and not is_refused


def _settle_reasoning(prompt: Prompt) -> tuple[str, list[str]]:
    """Remove reasoning that was made behind another prefix. Give the id for the reply's own, and the ids removed."""
    *thoughts, (_, reply_key) = bound_prefixes(prompt.model, prompt.blocks)
    dropped = [item.detail for item, key in thoughts if item.detail.startswith(_BOUND) and item.detail != _BOUND + key]
    prompt.blocks = [block for block in prompt.blocks if block.detail not in dropped]
    return _BOUND + reply_key, dropped


def _diagnose(call: Call, prompt: Prompt, compared_id: str) -> Json:
    if not (compared := call.account.turns.get(compared_id)):
        return {"type": "comparison_response_not_found"}
    if not (change := prompt.change_from(compared.prompt)):
        return {"type": "cache_hit"}
    where, missed = change
    if where != "model":
        old = compared.prompt.settings["tools"]
        changed = (name for name, value in prompt.settings["tools"].items() if value != old[name])
        where = next(changed, "tools" if where == "tools" else "input")
    return {"type": "cache_miss", "reason": f"{where}_changed", "cache_missed_tokens": missed}


def _usage(call: Call) -> Json:
    request = call.request
    writes = {f"ttl_{ttl}_tokens": request.writes_by_ttl.get(ttl, 0) for ttl in ("30m", "12h")}
    return {
        "input_tokens": request.input_tokens,
        "input_tokens_details": {
            "cached_tokens": request.read_tokens,
            "cache_write_tokens": request.write_tokens,
            "cache_write_tokens_details": writes,
        },
        "output_tokens": request.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": call.total,
    }


def _output(part: Part) -> Json:
    if part.kind == "thinking":
        return {"type": "reasoning", "id": part.id, "summary": []}
    if part.kind == "call":
        return {
            "type": "function_call",
            "id": new_id("fc_"),
            "status": "completed",
            "call_id": part.id,
            "name": part.name,
            "arguments": part.text,
        }
    content = [{"type": "output_text", "text": part.text, "annotations": []}]
    return {"type": "message", "id": new_id("msg_"), "status": "completed", "role": "assistant", "content": content}


def _events(response: Json, parts: list[Part]) -> Iterator[Json]:
    yield {"type": "response.created", "response": response | {"status": "in_progress", "output": [], "usage": None}}
    for index, part in enumerate(parts):
        item = response["output"][index]
        empty = {"text": {"content": []}, "call": {"arguments": ""}}.get(part.kind, {})
        started = item | empty | {"status": "in_progress"}
        yield {"type": "response.output_item.added", "output_index": index, "item": started}
        at = {"output_index": index, "item_id": item["id"]}
        if part.kind == "text":
            at["content_index"] = 0
            content = item["content"][0]
            yield {"type": "response.content_part.added", **at, "part": content | {"text": ""}}
            for word in part.deltas:
                yield {"type": "response.output_text.delta", **at, "delta": word, "logprobs": []}
            yield {"type": "response.output_text.done", **at, "text": part.text, "logprobs": []}
            yield {"type": "response.content_part.done", **at, "part": content}
        elif part.kind == "call":
            yield {"type": "response.function_call_arguments.delta", **at, "delta": part.text}
            yield {"type": "response.function_call_arguments.done", **at, "name": part.name, "arguments": part.text}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": response}
