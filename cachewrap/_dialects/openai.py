"""OpenAI's two formats, Chat Completions and Responses, as OpenAI and the many compatible hosts speak them."""

from collections.abc import Sequence
from typing import Any, ClassVar

from cachewrap._base.data import Json, dig, fields, only, without
from cachewrap._base.rules import Rules
from cachewrap._base.usage import Usage
from cachewrap._core.editor import FIRST_MESSAGE, SYSTEM, Change, Content, Editor
from cachewrap._dialects.messages import MESSAGES, cache_control, compacts, holds_thinking_block, smallest_output
from cachewrap._dialects.reader import Dialect, Reader

SMALLEST_OUTPUT = 16
"""Responses refuses less, and gateways serve Chat Completions through it."""
_PREFIX_FIELDS = frozenset({
    *("model", "tools", "tool_choice", "parallel_tool_calls", "reasoning", "service_tier", "user", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "access_programs", "storage_routing"),
    # Of gateways and self-hosted servers:
    *("cache_control", "thinking", "provider", "providerOptions", "cache_salt", "chat_template_kwargs", "id_slot"),
    "prompt_cache_isolation_key",
})  # fmt: skip
_ON_EVERY_CHUNK = {"id", "object", "created", "model", "system_fingerprint", "service_tier", "obfuscation"}
_TOP_LEVEL_READS = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens")
_HOSTED = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools", "compaction"),
)
_REASONING_FIELDS = ("reasoning_details", "thinking_blocks", "reasoning_items")
"""Where gateways put a model's reasoning in a message of Chat Completions."""
_NOT_OUTPUT = ("response.created", "response.queued", "response.in_progress", "response.failed", "error")


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def _with_reasoning(usage: Usage, counters: Json, reasoning: Any) -> Usage:
    """xAI and Gemini bill reasoning as output, but count it only in the grand total. Gemini does not itemize it."""
    if type(grand := counters.get("total_tokens")) is int and usage.total is not None and usage.output is not None:
        rest = grand - usage.total - usage.output
        is_input = rest in (
            dig(counters, "prompt_tokens_details", "audio_tokens"),
            (usage.read or 0) + (usage.written or 0),
        )
        if rest > 0 and (rest == reasoning or (reasoning is None and not is_input)):
            usage.output += rest
    return usage


def _ran_on_server(item: Any) -> bool:
    """Whether the model went on after this output item. A call's result is output only if the server ran the call."""
    kind = str(dig(item, "type"))
    return kind in _HOSTED or kind.endswith("_output")


class _OpenAIEditor(Editor):
    breakpoint_field = "prompt_cache_breakpoint"
    roles: ClassVar = {"developer": "system", "tool": "user", "function": "user"}

    def markable(self, rows: Sequence[Json], row: int, part: Json, rules: Rules) -> bool:
        return rows[row].get("role") != "tools" and super().markable(rows, row, part, rules)

    def marked(self, part: Json, ttl: str | None) -> list[Json]:
        return [{**part, self.breakpoint_field: {"mode": "explicit", "ttl": ttl} if ttl else {"mode": "explicit"}}]

    def implicit_choice(self, body: Json) -> bool | None:
        mode = dig(body, "prompt_cache_options", "mode")
        return None if mode is None else bool(mode != "explicit")

    def without_breakpoints(self, body: Json) -> Json:
        if dig(body, "prompt_cache_options", "mode"):  # which switches the provider's own breakpoint
            body = body | {"prompt_cache_options": without(body["prompt_cache_options"], "mode")}
        return super().without_breakpoints(body)

    def with_cache_options(self, body: Json, implicit: bool, ttl: str | None) -> Json:
        ours = ({} if implicit else {"mode": "explicit"}) | ({"ttl": ttl} if ttl else {})
        return _with_options(body, ours) if ours else body


def _with_options(body: Json, ours: Json) -> Json:
    theirs = body.get("prompt_cache_options") or {}
    return body if ours.keys() <= theirs.keys() else body | {"prompt_cache_options": ours | theirs}


class ChatEditor(_OpenAIEditor):
    name = "chat"
    keys = ("tools", "", "messages")
    markable_kinds = frozenset({"text", "image_url", "input_audio", "file"})
    media_kinds = frozenset({"image_url", "input_audio", "file"})
    prefix_fields = _PREFIX_FIELDS | {"messages", "functions", "response_format", "reasoning_effort", "verbosity"}

    def parts(self, row: Json) -> Content:
        content: Content | None = row.get("content")
        if content and (
            len(row) == 2 or not (row.get("tool_calls") or row.get("reasoning_content") or "cache_control" in row)
        ):
            return content
        # Where more than its content identifies a message, it is one block that takes no breakpoint.
        return () if len(row) == 2 and "content" in row else [row]

    def markable(self, rows: Sequence[Json], row: int, part: Json, rules: Rules) -> bool:
        return rows[row].get("role") != "function" and super().markable(rows, row, part, rules)

    def is_result(self, row: Json) -> bool:
        return row.get("role") in ("tool", "function")

    def holds_reasoning(self, row: Json) -> bool:
        return any(map(row.get, _REASONING_FIELDS)) or holds_thinking_block(row)

    def without_reasoning(self, row: Json) -> Json | None:
        rest = without(row, *_REASONING_FIELDS, "reasoning", "reasoning_content", "provider_specific_fields")
        return MESSAGES.editor.without_reasoning(rest) if holds_thinking_block(rest) else rest

    def tool_name(self, tool: Json) -> str:
        return str(dig(tool, tool.get("type", "function"), "name") or tool.get("type"))

    def place(self, row: int, part: int | None) -> str:
        return super().place(row, part) or "messages"  # the system prompt has no field of its own

    def capped(self, prefix: Json, body: Json, rules: Rules) -> Json:
        # Reasoning models refuse the old name, and some compatible hosts the new one.
        old_name = "max_tokens" in body or ("max_completion_tokens" not in body and not rules.late_system)
        return prefix | {
            "max_tokens" if old_name else "max_completion_tokens": max(smallest_output(body), SMALLEST_OUTPUT)
        }

    def warms_cheaply(self, body: Json) -> bool:
        return "web_search_options" not in body

    def with_stream_usage(self, body: Json) -> Json:
        theirs = body.get("stream_options") or {}
        return body if "include_usage" in theirs else body | {"stream_options": theirs | {"include_usage": True}}


class ChatReader(Reader):
    def counters(self, envelope: Any) -> Any:
        holder = fields(envelope)
        counters = holder.get("usage") or dig(holder.get("x_groq"), "usage")
        if not counters and type(choices := holder.get("choices")) is list and choices:
            counters = dig(choices[-1], "usage")  # a Moonshot stream
        if counters and (reused := dig(holder.get("timings"), "cache_n")) is not None:  # llama.cpp
            return {"cached_tokens": reused} | fields(counters)
        return counters

    def usage(self, counters: Json) -> Usage:
        details = fields(counters.get("prompt_tokens_details"))
        reads = [details.get("cached_tokens"), details.get("cached_read_tokens")]
        reads += map(counters.get, _TOP_LEVEL_READS)
        writes = map(details.get, ("cache_write_tokens", "cached_write_tokens", "cache_creation_input_tokens"))
        split = fields(details.get("cache_creation_token_details") or details.get("cache_creation"))
        usage = Usage.gross(
            counters.get("prompt_tokens"),
            _first(*filter(None, reads), *reads),
            _first(*writes, counters.get("cache_creation_input_tokens")),
            counters.get("completion_tokens"),
            {ttl: split.get(f"ephemeral_{ttl}_input_tokens") for ttl in ("5m", "1h")},
        )
        return _with_reasoning(usage, counters, dig(counters, "completion_tokens_details", "reasoning_tokens"))

    def is_routine(self, event: Any) -> bool:
        is_delta = getattr(event, "usage", False) is None and bool(event.choices)
        goes_on = is_delta and not getattr(event.choices[-1], "finish_reason", None)
        return goes_on and "x_groq" not in (event.__pydantic_extra__ or ())

    def is_output(self, event: Any) -> bool:
        return bool(dig(event, "choices"))

    def is_usage_only(self, event: Any) -> bool:
        said = {name for name, value in fields(event).items() if value}
        return "choices" not in said and ("usage" in said or said <= _ON_EVERY_CHUNK)


class GatewayEditor(ChatEditor):
    """Chat Completions with `cache_control`: Claude or MiniMax behind a gateway that hands it on, and Qwen."""

    name = "gateway"
    breakpoint_field = "cache_control"
    markable_kinds = frozenset({"text"})
    nested_fields = ("content", "function", "tool_calls")
    one_shape = True

    def marked(self, part: Json, ttl: str | None) -> list[Json]:
        return cache_control(part, ttl)

    def request_breakpoint(self, body: Json) -> Json | None:
        return body.get("cache_control")

    def parts(self, row: Json) -> Content:
        return [row] if len(row) > 2 and any(map(row.get, _REASONING_FIELDS)) else super().parts(row)

    def warms_cheaply(self, body: Json) -> bool:
        return not any(map(body.get, ("reasoning", "reasoning_effort", "thinking")))


class ResponsesEditor(_OpenAIEditor):
    name = "responses"
    keys = ("tools", "instructions", "input")
    text_type = "input_text"
    markable_kinds = frozenset({"input_text", "input_image", "input_file"})
    media_kinds = frozenset({"input_image", "input_file"})
    nested_fields = ("content", "output")
    string_system = True
    effort_field = "reasoning"
    prefix_fields = _PREFIX_FIELDS | {"instructions", "input", "prompt", "text", "previous_response_id", "truncation"}

    def rows(self, body: Json) -> list[Json]:
        rows = super().rows(body)
        rows[SYSTEM] = {"role": "developer", "content": body.get("instructions"), "instructions": True}
        return rows

    def parts(self, row: Json) -> Content:
        if "role" in row and "content" in row:
            return row["content"] or ()
        return (row.get("type") == "function_call_output" and row.get("output")) or [row]

    def with_parts(self, row: Json, parts: Content) -> Json:
        return {**row, "content" if "role" in row else "output": parts}

    def role(self, row: Json) -> str:
        if "role" in row:
            return super().role(row)
        return "user" if str(row.get("type")).endswith(("_output", "_response", "_update")) else "assistant"

    def markable(self, rows: Sequence[Json], row: int, part: Json, rules: Rules) -> bool:
        return (
            "instructions" not in rows[row]
            and rows[row].get("role") != "assistant"
            and super().markable(rows, row, part, rules)
        )

    def unmarked(self, part: Json) -> tuple[Json | None, list[str | None]]:
        if part.get("type") == "output_text" and type(part.get("text")) is str:
            return {"text": part["text"]}, []  # its annotations are not part of the prompt
        return super().unmarked(part)

    def is_result(self, row: Json) -> bool:
        return "role" not in row

    def holds_reasoning(self, row: Json) -> bool:
        return row.get("type") in ("reasoning", "item_reference") or row.keys() == {"id"}  # a reference needs no type

    def previous(self, body: Json) -> str | None:
        conversation = body.get("conversation")
        previous: str | None = body.get("previous_response_id") or dig(conversation, "id") or conversation
        return previous

    def may_be_continued(self, body: Json) -> bool:
        return body.get("store") is not False

    def takes_changes(self, body: Json) -> bool:
        """Pro mode and truncation refuse an update, and a stored prompt has tools of its own."""
        is_refused = dig(body, "reasoning", "mode") == "pro" or body.get("truncation") == "auto"
        return not (is_refused or compacts(body) or body.get("prompt"))

    def change(self, change: Change, rules: Rules) -> Json:
        if rules.tool_changes == "additions":
            return {"type": "additional_tools", "role": "developer", "tools": list(change.added.values())}
        tools: Json = {}
        if change.added:
            tools["add"] = [{"definition": tool} for tool in change.added.values()]
        if change.removed:
            tools["remove"] = [only(tool, ("type", "name")) for tool in change.removed.values()]
        return self.with_effort({"type": "configuration_update"} | ({"tools": tools} if tools else {}), change.effort)

    def is_change(self, row: Json) -> bool:
        return row.get("type") in ("configuration_update", "additional_tools")

    def is_function(self, tool: Json) -> bool:
        return tool.get("type") in ("function", "custom")

    def may_leave_system(self, body: Json) -> bool:
        return body.get("store") is False  # input items are stored and carried forward; `instructions` are not

    def with_markable_system(self, body: Json) -> Json:
        if not body.get("instructions"):
            return body
        opening = {"role": "developer", "content": body["instructions"]}
        return without(body, "instructions") | {"input": [opening, *self.rows(body)[FIRST_MESSAGE:]]}

    def capped(self, prefix: Json, body: Json, rules: Rules) -> Json:
        if options := prefix.get("prompt_cache_options"):
            prefix = prefix | {"prompt_cache_options": only(options, ("mode", "ttl"))}
        if rules.zero_output:
            return _with_options(prefix, {"prewarm": True}) | only(body, ("store",))
        return prefix | {"max_output_tokens": SMALLEST_OUTPUT, "store": False}

    def warms_cheaply(self, body: Json) -> bool:
        return self.previous(body) is None and all(map(self.is_function, body.get("tools") or ()))

    def with_diagnostics(self, body: Json, previous_id: str | None) -> Json:
        return _with_options(body, {"comparison_response_id": previous_id}) if previous_id else body


class GatewayResponsesEditor(ResponsesEditor):
    """Claude behind OpenRouter's Responses. Its only breakpoint is on the request, and lands on the newest turn."""

    name = "gateway-responses"
    implicit_by_default = False

    def markable(self, rows: Sequence[Json], row: int, part: Json, rules: Rules) -> bool:
        return False

    def without_breakpoints(self, body: Json) -> Json:
        return without(body, "cache_control") if "cache_control" in body else body

    def implicit_choice(self, body: Json) -> bool | None:
        return True if body.get("cache_control") else None

    def with_cache_options(self, body: Json, implicit: bool, ttl: str | None) -> Json:
        return cache_control(body, ttl)[0] if implicit and not body.get("cache_control") else body

    def warms_cheaply(self, body: Json) -> bool:
        return False  # it would write the whole prompt, shared or not


class ResponsesReader(Reader):
    announces_end = True

    def envelope(self, event: Any) -> Any:
        return dig(event, "response") or event

    def usage(self, counters: Json) -> Usage:
        details = fields(counters.get("input_tokens_details"))
        split = fields(details.get("cache_write_tokens_details"))
        usage = Usage.gross(
            counters.get("input_tokens"),
            details.get("cached_tokens"),
            details.get("cache_write_tokens"),
            counters.get("output_tokens"),
            {ttl: split.get(f"ttl_{ttl}_tokens") for ttl in ("30m", "12h")},
        )
        return _with_reasoning(usage, counters, dig(counters, "output_tokens_details", "reasoning_tokens"))

    def has_passes(self, envelope: Json, counters: Json) -> bool:
        return super().has_passes(envelope, counters) or any(map(_ran_on_server, envelope.get("output") or ()))

    def is_routine(self, event: Any) -> bool:
        return str(getattr(event, "type", "")).endswith(".delta")

    def is_output(self, event: Any) -> bool:
        return dig(event, "type") not in _NOT_OUTPUT

    def is_last(self, event: Any) -> bool:
        return dig(event, "type") in ("response.completed", "response.incomplete")


CHAT = Dialect(ChatEditor(), ChatReader())
GATEWAY = Dialect(GatewayEditor(), ChatReader())
RESPONSES = Dialect(ResponsesEditor(), ResponsesReader())
GATEWAY_RESPONSES = Dialect(GatewayResponsesEditor(), ResponsesReader())
