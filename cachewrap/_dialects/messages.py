"""Anthropic's Messages format, on the Claude API, the clouds and Bedrock's InvokeModel."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

from cachewrap._base.data import Json, dig, fields
from cachewrap._base.rules import Rules
from cachewrap._base.usage import Usage
from cachewrap._core.editor import Change, Editor, Repeats
from cachewrap._dialects.reader import Dialect, Reader

_CHANGES = ("tool_addition", "tool_removal")
_MARKABLE = {"text", "image", "document", "search_result", "container_upload", *_CHANGES}
_THINKING = ("thinking", "redacted_thinking")
_FREE_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")
_FALLBACK_BETA = re.compile("fallback-credit|server-side-fallback")


def cache_control(part: Json, ttl: str | None) -> list[Json]:
    return [{**part, "cache_control": {"type": "ephemeral", "ttl": ttl} if ttl else {"type": "ephemeral"}}]


def smallest_output(settings: Any) -> int:
    """The lowest `max_tokens` that generates: a thinking budget must stay below it."""
    budget: int = dig(settings, "thinking", "budget_tokens") or 0
    return budget + 1


def thinking_is_off(settings: Any, rules: Rules, may_use_tools: bool) -> bool:
    kind = dig(settings, "thinking", "type")
    return bool(kind) and (
        kind == rules.thinking_off or (kind == rules.thinking_off_without_tools and not may_use_tools)
    )


def has_late_system(body: Json) -> bool:
    """Whether a system message is among the turns, where it may add a tool."""
    return any(message.get("role") == "system" for message in body.get("messages") or ())


def repeats(settings: Any, betas: str) -> Repeats:
    """A refusal carries a fallback credit only under one of these betas."""
    if dig(settings, "fallback_credit_token") or _FALLBACK_BETA.search(f"{betas} {dig(settings, 'anthropic_beta')}"):
        return "prompt and breakpoints"
    return "prompt" if dig(settings, "resumption") else None


def holds_thinking_block(message: Json) -> bool:
    content = message.get("content")
    if content and not isinstance(content, str):
        for part in content:
            if part.get("type") in _THINKING:
                return True
    return False


def compacts(settings: Json) -> bool:
    """Whether the provider may put a summary in the place of earlier messages."""
    return bool(settings.get("compaction")) or "compact" in str(settings.get("context_management"))


def with_betas(settings: Json, betas: list[str]) -> Json:
    """Bedrock takes them in the body."""
    return settings | {"anthropic_beta": list(dict.fromkeys([*settings.get("anthropic_beta", ()), *betas]))}


def _reference(name: str) -> Json:
    return {"type": "tool_reference", "name": name}


def _is_called_by_code(part: Any) -> bool:
    return dig(part, "caller", "type") not in (None, "direct")


class MessagesEditor(Editor):
    name = "messages"
    breakpoint_field = "cache_control"
    media_kinds = frozenset({"image"})
    nested_fields = ("content", "source", "tool", "definition")
    beta_header = "anthropic-beta"
    effort_field = "output_config"
    prefix_fields = frozenset({
        *("model", "tools", "system", "messages", "cache_control", "tool_choice", "thinking", "speed", "mcp_servers"),
        *("output_config", "output_format", "context_management", "anthropic_version", "anthropic_beta"),
        *("inference_geo", "service_tier", "metadata", "provider", "providerOptions"),
    })  # fmt: skip

    def holds_reasoning(self, row: Json) -> bool:
        return holds_thinking_block(row)

    def without_reasoning(self, row: Json) -> Json | None:
        rest = [part for part in row["content"] if part.get("type") not in _THINKING]
        return row | {"content": rest} if rest else None

    def thinking_is_off(self, body: Json, rules: Rules) -> bool:
        if "thinking" not in body:
            return False
        return thinking_is_off(body, rules, bool(body.get("tools") or body.get("mcp_servers") or has_late_system(body)))

    def repeats(self, body: Json, betas: str) -> Repeats:
        return repeats(body, betas)

    def previous(self, body: Json) -> str | None:
        previous: str | None = dig(body, "thread", "previous_message_id")
        return previous

    def opens_thread(self, body: Json) -> bool:
        return bool(body.get("thread"))

    def takes_changes(self, body: Json) -> bool:
        return not (self.opens_thread(body) or compacts(body))

    def change(self, change: Change, rules: Rules) -> Json:
        parts = [{"type": "tool_removal", "tool": _reference(name)} for name in change.removed]
        for name, tool in change.added.items():
            defined = {"type": "tool_definition", "definition": tool}
            added = defined if rules.tool_changes == "definitions" else _reference(name)
            parts.append({"type": "tool_addition", "tool": added})
        return self.with_effort({"role": "system", "content": parts}, change.effort)

    def is_change(self, row: Json) -> bool:
        if row.get("role") != "system":
            return False
        parts = self.parts(row)
        return self.effort_field in row or (type(parts) is list and any(self.kind(part) in _CHANGES for part in parts))

    def is_function(self, tool: Json) -> bool:
        return "input_schema" in tool

    def takes_effort(self, body: Json, last: Json) -> bool:
        """After tool results alone, Claude puts a new effort off until the user next writes."""
        content: Any = self.parts(last)
        has_input = type(content) is str or any(part["type"] != "tool_result" for part in content)
        return last["role"] == "user" and has_input and dig(body, "thinking", "type") in (None, "adaptive")

    def with_betas(self, body: Json, betas: list[str]) -> Json:
        return with_betas(body, betas) if str(body.get("anthropic_version")).startswith("bedrock") else body

    def markable(self, rows: Sequence[Json], row: int, part: Json, rules: Rules) -> bool:
        if rows[row]["role"] == "tools":
            return not (part.get("defer_loading") or dig(part, "default_config", "defer_loading"))
        kind = self.kind(part)
        if kind == "text":
            return bool(part["text"].strip()) and "clear_at" not in rows[row]
        # A tool call that code execution made, and its result, are not in the model's context.
        if kind == "tool_result":
            calls = (call for call in self._last_reply(rows, row) if type(call) is dict)
            return not any(call.get("id") == part.get("tool_use_id") and _is_called_by_code(call) for call in calls)
        return (kind in _MARKABLE or kind.endswith(("tool_use", "tool_result"))) and not _is_called_by_code(part)

    def _last_reply(self, rows: Sequence[Json], row: int) -> Sequence[Any]:
        replies = (rows[at] for at in range(row, 0, -1) if rows[at]["role"] == "assistant")
        return () if isinstance(parts := self.parts(next(replies, {})), str) else parts

    def marked(self, part: Json, ttl: str | None) -> list[Json]:
        return cache_control(part, ttl)

    def request_breakpoint(self, body: Json) -> Json | None:
        return body.get("cache_control")

    def capped(self, prefix: Json, body: Json, rules: Rules) -> Json:
        must_generate = (
            not rules.zero_output
            or smallest_output(body) > 1
            or dig(body, "output_config", "format")
            or body.get("output_format")
            or dig(body, "tool_choice", "type") in ("any", "tool")
        )
        return prefix | {"max_tokens": smallest_output(body) if must_generate else 0}

    def warms_cheaply(self, body: Json) -> bool:
        return self.previous(body) is None and smallest_output(body) == 1 and not body.get("context_management")

    def with_diagnostics(self, body: Json, previous_id: str | None) -> Json:
        return {"diagnostics": {"previous_message_id": previous_id}} | body


class MessagesReader(Reader):
    announces_end = True

    def envelope(self, event: Any) -> Any:
        return dig(event, "message") if dig(event, "type") == "message_start" else event

    def remarks(self, event: Json) -> Json:
        """Each refusal's category, by the model that took over from it. A stream gives them ahead of the counters."""
        ending = fields(event.get("delta") or event)
        found = {}
        if ending.get("stop_reason") == "refusal":
            found[_refusal_before(None)] = dig(ending, "stop_details", "category")
        for part in event.get("content") or [event.get("content_block")]:
            if dig(part, "type") == "fallback":
                found[_refusal_before(dig(part, "to", "model"))] = dig(part, "trigger", "category")
        return found

    def usage(self, counters: Json) -> Usage:
        # The top level sums only the plain passes of the model that answered, so it may be too low.
        passes = list(map(fields, counters.get("iterations") or ()))
        if not passes or all(
            (one.get("type"), one.get("model")) == ("message", passes[0].get("model")) for one in passes
        ):
            total = _one_pass(counters)
            total.attempts = [] if _is_free([total], counters, None) else None
            return total
        total, shares = Usage(), [(one.get("model"), _one_pass(one)) for one in passes]
        runs = [(model, [share for _, share in run]) for model, run in groupby(shares, itemgetter(0))]
        total.attempts = []
        for (model, run), (successor, _) in pairwise([*runs, (None, [])]):
            for share in run:
                total.add(share)
            total.attempts += [] if _is_free(run, counters, successor) else [(model, share) for share in run]
        return total

    def is_routine(self, event: Any) -> bool:
        return getattr(event, "type", None) == "content_block_delta"

    def is_last(self, event: Any) -> bool:
        return bool(dig(event, "type") == "message_stop")


def _refusal_before(successor: str | None) -> str:
    return f"refusal before {successor or 'the end'}"


def _is_free(attempt: list[Usage], counters: Json, successor: str | None) -> bool:
    """A refusal before any output reports its tokens, but most categories are not billed."""
    category = counters.get(_refusal_before(successor), "none was refused")
    return category in _FREE_REFUSALS and all(share.output == 0 for share in attempt)


def _one_pass(counters: Json) -> Usage:
    split = fields(counters.get("cache_creation"))
    return Usage.net(
        counters.get("input_tokens"),
        counters.get("cache_read_input_tokens"),
        counters.get("cache_creation_input_tokens"),
        counters.get("output_tokens"),
        {"5m": split.get("ephemeral_5m_input_tokens"), "1h": split.get("ephemeral_1h_input_tokens")},
    )


MESSAGES = Dialect(MessagesEditor(), MessagesReader())
