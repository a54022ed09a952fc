"""Gemini's Interactions API."""

from collections.abc import Iterator

from cachewrap.testing._call import Call, Part, Turn, calls_tool, new_id
from cachewrap.testing._gemini import implicit_plan
from cachewrap.testing._models import find_model
from cachewrap.testing._prompt import Block, Prompt, canonical, json_block, media_block, parts_of, result_block
from cachewrap.testing._wire import Answer, Json, Refusal, compact, plain, sse


def interactions(call: Call) -> Answer:
    request, body = call.request, call.request.body
    config = body.get("generation_config") or {}
    prompt = Prompt(find_model(request.model), _read(call, body), {"tools": {"effort": config.get("thinking_level")}})
    call.prefill(prompt, implicit_plan(prompt))
    parts = call.generate(config.get("max_output_tokens") or None)
    usage = {
        "total_input_tokens": request.input_tokens,
        "total_cached_tokens": request.read_tokens,
        "total_output_tokens": request.output_tokens,
        "total_tokens": call.total,
    }
    started = {"id": new_id("v1_"), "object": "interaction", "model": request.model, "status": "in_progress"}
    ended = started | {"status": "requires_action" if calls_tool(parts) else "completed"} | call.usage("usage", usage)
    steps = [_step(part) for part in parts]
    call.account.turns[started["id"]] = Turn(prompt, _blocks("model", steps), call.now, body.get("store") is not False)
    if request.stream:
        return sse(list(_events(started, parts, ended)), named_by="event_type", done=True)
    return plain({**ended, "steps": steps})


def _read(call: Call, body: Json) -> list[Block]:
    if body.get("cached_content"):
        raise Refusal("cached_content is not supported by the Interactions API.")
    blocks = [json_block("tools", "tool", tool) for tool in body.get("tools") or []]
    blocks += _blocks("instructions", body.get("system_instruction"))
    if previous := body.get("previous_interaction_id"):
        turn = call.account.turns.get(previous)
        if not turn or not turn.open:
            raise Refusal(f"Interaction {previous} was not found.", 404)
        blocks += turn.conversation
    return blocks + _blocks("user", body["input"])


def _blocks(role: str, given: str | Json | list[Json] | None) -> list[Block]:
    """Read a string, or any mix of steps and content."""
    blocks = []
    for item in [given] if isinstance(given, dict) else parts_of(given):
        match item.get("type"):
            case "text":
                blocks.append(Block(role, "text", item["text"]))
            case "user_input" | "model_output" | "system_input" | None:
                speaker = item.get("role") or item["type"].partition("_")[0]
                blocks += _blocks(speaker, item.get("content"))
            case "image" | "audio" | "video" | "document":
                blocks.append(media_block(role, item))
            case "function_result":
                result = item["result"]
                inner = _blocks("user", compact(result) if isinstance(result, dict) else result)
                blocks.append(result_block("user", canonical(item, "result"), inner))
            case _:
                blocks.append(json_block("model", "other", item))
    return blocks


def _step(part: Part) -> Json:
    if part.kind == "call":
        return {"type": "function_call", "id": part.id, "name": part.name, "arguments": part.arguments}
    return {"type": "model_output", "content": [{"type": "text", "text": part.text}]}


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
