"""OpenAI's Chat Completions, also as gateways and other hosts speak it."""

import time
from collections.abc import Iterator

from cachewrap.testing._call import Call, Part, calls_tool, new_id
from cachewrap.testing._gpt import Rules
from cachewrap.testing._models import find_model
from cachewrap.testing._prompt import Prompt
from cachewrap.testing._wire import Answer, Json, Refusal, plain, sse


def completions(call: Call) -> Answer:
    request, body = call.request, call.request.body
    rules = Rules(call, find_model(request.model), ttls=("30m",))
    if unknown := rules.options.keys() - {"mode", "ttl"}:
        raise Refusal(f"Unknown parameter: 'prompt_cache_options.{min(unknown)}'.", code="unknown_parameter")
    if body.get("stream_options") and not request.stream:
        raise Refusal("The 'stream_options' parameter is only allowed when 'stream' is enabled.")
    cap = body.get("max_completion_tokens", body.get("max_tokens"))
    if request.model.startswith("openai/") and cap is not None and cap < 16:  # A gateway passes it to Responses.
        raise Refusal("Invalid 'max_output_tokens': expected a value >= 16.", code="integer_below_min_value")
    if cap == 0:
        raise Refusal("Invalid 'max_completion_tokens': expected a value >= 1.", code="integer_below_min_value")
    prompt = _read(rules, body)
    call.prefill(prompt, rules.plan(prompt))
    parts = call.generate(cap)

    head = {"id": new_id("chatcmpl-"), "created": int(time.time()), "model": request.model}
    finish = {"index": 0, "finish_reason": "tool_calls" if calls_tool(parts) else "stop"}
    usage = call.usage("usage", _usage(call))
    if not request.stream:
        return plain(
            {**head, "object": "chat.completion", "choices": [{**finish, "message": _message(parts)}], **usage}
        )
    choices = [{"index": 0, "finish_reason": None, "delta": delta} for delta in _deltas(parts)]
    chunks: list[Json] = [{"choices": [choice]} for choice in (*choices, {**finish, "delta": {}})]
    if request.model.startswith("anthropic/claude-"):  # As OpenRouter does: unasked, and beside a choice.
        chunks.append({"choices": [{**finish, "delta": {"role": "assistant", "content": ""}}], **usage})
    elif (body.get("stream_options") or {}).get("include_usage"):
        chunks = [*({**chunk, "usage": None} for chunk in chunks), {"choices": [], **usage}]
    return sse([{**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks], done=True)


def _read(rules: Rules, body: Json) -> Prompt:
    if not body["messages"]:
        raise Refusal("Invalid 'messages': empty array.", code="empty_array")
    blocks, opening = rules.tools(), True
    for message in body["messages"]:
        role = message["role"]
        opening = opening and role in ("system", "developer")
        blocks += rules.message("instructions" if opening else role, message)
        blocks += [rules.item(role, "call", tool_call) for tool_call in message.get("tool_calls") or []]
    return rules.prompt(
        blocks,
        text_format=body.get("response_format"),
        reasoning_effort=body.get("reasoning_effort"),
        verbosity=body.get("verbosity"),
    )


def _usage(call: Call) -> Json:
    request = call.request
    return {
        "prompt_tokens": request.input_tokens,
        "prompt_tokens_details": {"cached_tokens": request.read_tokens, "cache_write_tokens": request.write_tokens},
        "completion_tokens": request.output_tokens,
        "total_tokens": call.total,
    }


def _tool_call(part: Part) -> Json:
    return {"id": part.id, "type": "function", "function": {"name": part.name, "arguments": part.text}}


def _message(parts: list[Part]) -> Json:
    message: Json = {"role": "assistant", "content": None}
    for part in parts:
        message |= {"tool_calls": [_tool_call(part)]} if part.kind == "call" else {"content": part.text}
    return message


def _deltas(parts: list[Part]) -> Iterator[Json]:
    yield {"role": "assistant", "content": "" if parts[0].kind == "text" else None}
    for part in parts:
        for delta in part.deltas:
            yield {"tool_calls": [{"index": 0, **_tool_call(part)}]} if part.kind == "call" else {"content": delta}
