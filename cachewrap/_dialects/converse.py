"""Bedrock's Converse format, which is also the body that Nova takes through InvokeModel."""

from collections.abc import Sequence
from typing import Any

from cachewrap._base.data import Json, dig, only
from cachewrap._base.rules import Rules
from cachewrap._base.usage import Usage
from cachewrap._core.editor import FIRST_MESSAGE, TOOLS, Change, Content, Editor, Repeats
from cachewrap._dialects.messages import (
    MESSAGES,
    MessagesEditor,
    compacts,
    has_late_system,
    repeats,
    smallest_output,
    thinking_is_off,
    with_betas,
)
from cachewrap._dialects.openai import CHAT
from cachewrap._dialects.reader import Dialect, Reader

_METRICS = "amazon-bedrock-invocationMetrics"
_MODEL_FIELDS = "additionalModelRequestFields"
_CHANGES = ("toolAddition", "toolRemoval")
_TOOL_KINDS = ("toolSpec", "toolUse", "toolResult")


class ConverseEditor(Editor):
    name = "converse"
    keys = ("toolConfig.tools", "system", "messages")
    text_type = None
    breakpoint_field = "cachePoint"
    markable_kinds = frozenset({"text", "image", *_TOOL_KINDS})
    media_kinds = frozenset({"image", "document", "video"})
    prefix_fields = frozenset({
        *("modelId", "toolConfig", "system", "messages", _MODEL_FIELDS, "outputConfig", "promptVariables"),
        *("guardrailConfig", "performanceConfig", "serviceTier", "schemaVersion"),
    })  # fmt: skip

    def rows(self, body: Json) -> list[Json]:
        rows = super().rows(body)
        rows[TOOLS]["content"] = dig(body, "toolConfig", "tools")
        return rows

    def with_section(self, body: Json, section: int, value: Content) -> Json:
        if section == TOOLS:
            return body | {"toolConfig": body.get("toolConfig", {}) | {"tools": value}}
        return super().with_section(body, section, value)

    def tool_name(self, tool: Json) -> str:
        return dig(tool, self.kind(tool), "name") or super().tool_name(tool)

    def forces_tool(self, body: Json) -> bool:
        return dig(body, "toolConfig", "toolChoice") not in (None, {"auto": {}})

    def holds_reasoning(self, row: Json) -> bool:
        return any("reasoningContent" in part for part in row.get("content") or ())

    def without_reasoning(self, row: Json) -> Json | None:
        rest = [part for part in row["content"] if "reasoningContent" not in part]
        return row | {"content": rest} if rest else None

    def thinking_is_off(self, body: Json, rules: Rules) -> bool:
        if not (settings := body.get(_MODEL_FIELDS)):
            return False
        may_use_tools = body.get("toolConfig") or settings.get("tools") or has_late_system(body)
        return thinking_is_off(settings, rules, bool(may_use_tools))

    def repeats(self, body: Json, betas: str) -> Repeats:
        return repeats(body.get(_MODEL_FIELDS), betas)

    def takes_changes(self, body: Json) -> bool:
        return "promptVariables" not in body and not compacts(body.get(_MODEL_FIELDS, {}))

    def change(self, change: Change, rules: Rules) -> Json:
        removals = [{"toolRemoval": {"tool": {"name": name}}} for name in change.removed]
        additions = [{"toolAddition": {"tool": {"name": name}}} for name in change.added]
        return {"role": "system", "content": removals + additions}

    def is_change(self, row: Json) -> bool:
        return row.get("role") == "system" and any(self.kind(part) in _CHANGES for part in row["content"])

    def is_function(self, tool: Json) -> bool:
        return "toolSpec" in tool

    def with_betas(self, body: Json, betas: list[str]) -> Json:
        return body | {_MODEL_FIELDS: with_betas(body.get(_MODEL_FIELDS, {}), betas)}

    def markable(self, rows: Sequence[Json], row: int, part: Json, rules: Rules) -> bool:
        if row >= FIRST_MESSAGE and not rules.marks_messages:
            return False
        if "document" in part:
            return rules.marks_tools and dig(part, "document", "format") == "pdf"  # Claude refuses it after others
        return (rules.marks_tools or self.kind(part) not in _TOOL_KINDS) and super().markable(rows, row, part, rules)

    def marked(self, part: Json, ttl: str | None) -> list[Json]:
        return [part, {"cachePoint": {"type": "default", "ttl": ttl} if ttl else {"type": "default"}}]

    def unmarked(self, part: Json) -> tuple[Json | None, list[str | None]]:
        block, ttls = super().unmarked(part)
        return None if ttls and not block else block, ttls

    def capped(self, prefix: Json, body: Json, rules: Rules) -> Json:
        if own := prefix.get(_MODEL_FIELDS):
            prefix = prefix | {_MODEL_FIELDS: only(own, MessagesEditor.prefix_fields)}
        return prefix | {"inferenceConfig": {"maxTokens": smallest_output(own)}}

    def warms_cheaply(self, body: Json) -> bool:
        return smallest_output(body.get(_MODEL_FIELDS)) == 1 and "guardrailConfig" not in body


class ConverseReader(Reader):
    announces_end = True

    def envelope(self, event: Any) -> Any:
        return dig(event, "metadata") or event

    def usage(self, counters: Json) -> Usage:
        return Usage.net(
            counters.get("inputTokens"),
            counters.get("cacheReadInputTokens", counters.get("cacheReadInputTokenCount")),
            counters.get("cacheWriteInputTokens", counters.get("cacheWriteInputTokenCount")),
            counters.get("outputTokens"),
            {detail["ttl"]: detail["inputTokens"] for detail in counters.get("cacheDetails") or ()},
        )

    def is_last(self, event: Any) -> bool:
        return "metadata" in event


class NovaEditor(ConverseEditor):
    """Through InvokeModel, a cache point is a field of its block rather than a block of its own."""

    def marked(self, part: Json, ttl: str | None) -> list[Json]:
        block, point = super().marked(part, ttl)
        return [block | point]

    def capped(self, prefix: Json, body: Json, rules: Rules) -> Json:
        if "max_new_tokens" in body.get("inferenceConfig", {}):
            return prefix | {"inferenceConfig": {"max_new_tokens": 1}}
        return super().capped(prefix, body, rules)


class OpaqueEditor(ConverseEditor):
    """Any other model's own body through InvokeModel: only its counters are read."""

    name = "opaque"

    def rows(self, body: Json) -> list[Json]:
        raise TypeError("this body is not a known prompt format")

    def warm_up(self, body: Json, rules: Rules) -> Json:
        raise ValueError(
            "prewarm takes InvokeModel bodies for Claude and Nova only. If one of them is behind this id, "
            "name it with wrap(client, model=...)."
        )


class OpaqueReader(ConverseReader):
    announces_end = False

    def counters(self, envelope: Any) -> Any:
        if metrics := dig(envelope, _METRICS):
            return metrics | {f"{side}Tokens": metrics.get(f"{side}TokenCount") for side in ("input", "output")}
        return super().counters(envelope)

    def envelope(self, event: Any) -> Any:
        return event if self.is_last(event) else super().envelope(event)

    def usage(self, counters: Json) -> Usage:
        if "prompt_tokens" in counters:
            return CHAT.reader.usage(counters)
        return super().usage(counters) if "inputTokens" in counters else MESSAGES.reader.usage(counters)

    def is_last(self, event: Any) -> bool:
        return dig(event, _METRICS) is not None


CONVERSE = Dialect(ConverseEditor(), ConverseReader())
NOVA = Dialect(NovaEditor(), ConverseReader())
OPAQUE = Dialect(OpaqueEditor(), OpaqueReader())
