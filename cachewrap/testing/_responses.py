"""OpenAI's Responses API."""

import time
from collections.abc import Iterator
from dataclasses import replace

from cachewrap.testing._call import Call, Part, Turn, new_id, words
from cachewrap.testing._gpt import Rules
from cachewrap.testing._models import find_model
from cachewrap.testing._prompt import Block, Prompt
from cachewrap.testing._wire import Answer, Json, Refusal, plain, sse

MIN_OUTPUT_TOKENS = 16
_TTLS = ("30m", "12h")
_BOUND = "rs_fake"


def responses(call: Call) -> Answer:
    request, body = call.request, call.request.body
    rules = Rules(call, find_model(request.model), _TTLS)
    if (cap := body.get("max_output_tokens")) is not None and cap < MIN_OUTPUT_TOKENS:
        message = f"Invalid 'max_output_tokens': expected a value >= {MIN_OUTPUT_TOKENS}, but got {cap} instead."
        raise Refusal(message, code="integer_below_min_value")
    if body.get("background_options") and not body.get("background"):
        raise Refusal("'background_options' requires 'background' to be true.")
    prompt = _read(rules, body)
    signature, dropped = _settle_reasoning(prompt)
    plan = rules.plan(prompt)
    if _has_late_instructions(rules):  # They are never cached.
        prompt = replace(prompt, blocks=prompt.blocks + _instructions(rules, body))
    call.prefill(prompt, plan)
    output = [_item(part) for part in call.generate(0 if rules.options.get("prewarm") else cap, signature)]
    response: Json = {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": request.model,
        "status": "completed",
        "output": output,
        "parallel_tool_calls": body.get("parallel_tool_calls", True),
        "previous_response_id": body.get("previous_response_id"),
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": body.get("tools", []),
        **call.usage("usage", _usage(call)),
    }
    if dropped:
        removal = {"type": "reasoning", "action": "removed", "reason": "prefix_mismatch"}
        response["input_transformations"] = [removal | {"id": name} for name in dropped]
    if compared := rules.options.get("comparison_response_id"):
        response["prompt_cache_diagnostics"] = _diagnose(prompt, call.account.turns.get(compared))
    reply = [block for item in output for block in _blocks(rules, item)]
    call.account.turns[response["id"]] = Turn(prompt, reply, call.now, open=body.get("store") is not False)
    if not request.stream:
        return plain(response)
    events = [{**event, "sequence_number": number} for number, event in enumerate(_events(response))]
    return sse(events, named_by="type", early=1)


def count_tokens(call: Call) -> Answer:
    rules, body = Rules(call, find_model(call.request.model), _TTLS), call.request.body
    late = _instructions(rules, body) if _has_late_instructions(rules) else []
    tokens = _read(rules, body).tokens + sum(block.tokens for block in late)
    return plain({"object": "response.input_tokens", "input_tokens": tokens})


def _has_late_instructions(rules: Rules) -> bool:
    return rules.model.family == "gpt" and rules.model.version >= (6, 2)


def _instructions(rules: Rules, body: Json) -> list[Block]:
    return rules.message("instructions", {"content": body.get("instructions")})


def _settle_reasoning(prompt: Prompt) -> tuple[str | None, list[str]]:
    """Remove reasoning that was made behind another prefix. Give the id for the reply's own, and those removed."""
    if not prompt.model.binds_thinking or prompt.model.family != "gpt":
        return None, []
    said = Prompt(prompt.model, [block for block in prompt.blocks if block.kind != "thinking"])
    keys, key, dropped = (prefix.key[:24] for prefix in said.prefixes()), "", []
    for block in prompt.blocks:
        if block.kind != "thinking":
            key = next(keys)
        elif block.detail.startswith(_BOUND) and block.detail != _BOUND + key:
            dropped.append(block.detail)
    prompt.blocks = [block for block in prompt.blocks if block.kind != "thinking" or block.detail not in dropped]
    return _BOUND + key, dropped


def _read(rules: Rules, body: Json) -> Prompt:
    if not isinstance(body.get("instructions") or "", str):
        raise Refusal("Invalid type for 'instructions': expected a string.", code="invalid_type")
    blocks = rules.tools() + ([] if _has_late_instructions(rules) else _instructions(rules, body))
    if previous := body.get("previous_response_id"):
        turn = rules.call.account.turns.get(previous)
        if not turn or not turn.open:
            raise Refusal(f"Previous response with id '{previous}' not found.", code="previous_response_not_found")
        blocks += turn.conversation
    items = body.get("input") or []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        blocks += _blocks(rules, item)
    text = body.get("text") or {}
    return rules.prompt(
        blocks,
        text_format=text.get("format"),
        reasoning_effort=(body.get("reasoning") or {}).get("effort"),
        verbosity=text.get("verbosity"),
    )


def _blocks(rules: Rules, item: Json) -> list[Block]:
    match item.get("type") or "message":
        case "message":
            return rules.message(item["role"], item)
        case "function_call_output" | "custom_tool_call_output":
            return rules.message("tool", item, "output")
        case "reasoning":
            return [Block("assistant", "thinking", detail=item.get("id", ""))]
    return [rules.item("assistant", "other", item)]


def _diagnose(prompt: Prompt, compared: Turn | None) -> Json:
    if not compared:
        return {"type": "comparison_response_not_found"}
    if not (change := prompt.change_from(compared.prompt)):
        return {"type": "cache_hit"}
    where, missed = change
    old, new = (each.settings.get("tools", {}) for each in (compared.prompt, prompt))
    if where != "model":
        where = next((name for name in new if new[name] != old.get(name)), where if where == "tools" else "input")
    return {"type": "cache_miss", "reason": f"{where}_changed", "cache_missed_tokens": missed}


def _usage(call: Call) -> Json:
    request = call.request
    return {
        "input_tokens": request.input_tokens,
        "input_tokens_details": {
            "cached_tokens": request.read_tokens,
            "cache_write_tokens": request.write_tokens,
            "cache_write_tokens_details": {f"ttl_{ttl}_tokens": request.writes_by_ttl.get(ttl, 0) for ttl in _TTLS},
        },
        "output_tokens": request.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": call.total,
    }


def _item(part: Part) -> Json:
    if part.kind == "thinking":
        return {"type": "reasoning", "id": part.id, "summary": []}
    if part.kind == "call":
        fields = {"call_id": part.id, "name": part.name, "arguments": part.text}
        return {"type": "function_call", "id": new_id("fc_"), "status": "completed", **fields}
    content = [{"type": "output_text", "text": part.text, "annotations": []}]
    return {"type": "message", "id": new_id("msg_"), "status": "completed", "role": "assistant", "content": content}


def _events(response: Json) -> Iterator[Json]:
    started: Json = {**response, "status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": started}
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty: Json = {"content": []} if item["type"] == "message" else {"arguments": ""} if "arguments" in item else {}
        yield {
            "type": "response.output_item.added",
            "output_index": index,
            "item": {**item, **empty, "status": "in_progress"},
        }
        if item["type"] == "message":
            part, at = item["content"][0], {**at, "content_index": 0}
            yield {"type": "response.content_part.added", **at, "part": {**part, "text": ""}}
            for word in words(part["text"]):
                yield {"type": "response.output_text.delta", **at, "delta": word, "logprobs": []}
            yield {"type": "response.output_text.done", **at, "text": part["text"], "logprobs": []}
            yield {"type": "response.content_part.done", **at, "part": part}
        elif "arguments" in item:
            yield {"type": "response.function_call_arguments.delta", **at, "delta": item["arguments"]}
            yield {
                "type": "response.function_call_arguments.done",
                **at,
                "name": item["name"],
                "arguments": item["arguments"],
            }
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": response}
