"""Gemini's two formats, generateContent as it goes on the wire and Interactions. Neither has breakpoints."""

from typing import Any, ClassVar

from cachewrap._base.data import Json, dig, only, without
from cachewrap._base.rules import Rules
from cachewrap._base.usage import Usage
from cachewrap._core.editor import FIRST_MESSAGE, SYSTEM, TOOLS, Content, Editor
from cachewrap._dialects.reader import Dialect, Reader

_STORED = ("systemInstruction", "tools", "toolConfig")


def _total(*counts: Any) -> int | None:
    reported = [count for count in counts if type(count) is int]
    return sum(reported) if reported else None


def _functions(tools: Any) -> int | None:
    """The index of the one tool that declares functions, if there is just one."""
    declaring = [index for index, tool in enumerate(tools or ()) if "functionDeclarations" in tool]
    return declaring[0] if len(declaring) == 1 else None


class GenerateEditor(Editor):
    name = "gemini"
    keys = ("tools", "system_instruction", "contents")
    content = "parts"
    text_type = None
    media_kinds = frozenset({"inlineData", "fileData"})
    roles: ClassVar = {"model": "assistant"}
    prefix_fields = frozenset({
        *("_url", "_query", "tools", "toolConfig", "systemInstruction", "contents", "cachedContent"),
        *("safetySettings", "serviceTier", "store"),
    })  # fmt: skip

    def rows(self, body: Json) -> list[Json]:
        rows = super().rows(body)
        if (index := _functions(body.get("tools"))) is not None:
            rows[TOOLS]["parts"] = body["tools"][index]["functionDeclarations"]
        rows[SYSTEM]["parts"] = dig(body, "systemInstruction", "parts")
        return rows

    def with_section(self, body: Json, section: int, value: Content) -> Json:
        if section == SYSTEM:
            instruction = {"systemInstruction": body["systemInstruction"] | {"parts": value}} if value else {}
            return without(body, "systemInstruction") | instruction
        if section == TOOLS and (index := _functions(body["tools"])) is not None:
            tools = list(body["tools"])
            tools[index] = tools[index] | {"functionDeclarations": value}
            value = tools
        return super().with_section(body, section, value)

    def tool_name(self, tool: Json) -> str:
        return str(
            tool.get("name") or dig(next(iter(tool.get("functionDeclarations", ())), None), "name") or list(tool)
        )

    def previous(self, body: Json) -> str | None:
        return body.get("cachedContent")

    def capped(self, prefix: Json, body: Json, rules: Rules) -> Json:
        settings = without(body.get("generationConfig", {}), "candidateCount")
        return prefix | {"generationConfig": settings | {"maxOutputTokens": 1}}

    def warms_cheaply(self, body: Json) -> bool:
        hosted_tools = any(tool.keys() != {"functionDeclarations"} for tool in body.get("tools") or ())
        return self.previous(body) is None and not hosted_tools


class GenerateReader(Reader):
    def counters(self, envelope: Any) -> Any:
        return dig(envelope, "usageMetadata")

    def usage(self, counters: Json) -> Usage:
        output = _total(counters.get("candidatesTokenCount"), counters.get("thoughtsTokenCount"))
        prompt = _total(counters.get("promptTokenCount"), counters.get("toolUsePromptTokenCount"))
        return Usage.gross(prompt, counters.get("cachedContentTokenCount"), None, output)


def split_for_storage(body: Json, turn: int, part: int) -> tuple[Json, Json]:
    """What goes into a stored cache, which ends ahead of this part of this turn, and what is left of the request."""
    before, divided, after = body["contents"][:turn], body["contents"][turn], body["contents"][turn + 1 :]
    if part:
        before = [*before, divided | {"parts": divided["parts"][:part]}]
    inside = only(body, _STORED) | ({"contents": before} if before else {})
    return inside, without(body, *_STORED) | {"contents": [divided | {"parts": divided["parts"][part:]}, *after]}


class InteractionsEditor(Editor):
    name = "interactions"
    keys = ("tools", "system_instruction", "input")
    string_system = True
    media_kinds = frozenset({"image", "audio", "video", "document"})
    prefix_fields = frozenset({
        *("model", "agent", "tools", "system_instruction", "input", "previous_interaction_id", "response_format"),
        *("service_tier", "api_version", "timeout"),
    })  # fmt: skip

    def rows(self, body: Json) -> list[Json]:
        if any(name in (body.get("extra_body") or ()) for name in self.keys):
            raise TypeError("extra_body overrides the prompt")
        steps = _plain(body.get("input"))
        if self._is_one_turn(steps):
            steps = [{"type": "user_input", "content": steps}]
        return super().rows(body | {"input": steps, "tools": _plain(body.get("tools"))})

    def with_section(self, body: Json, section: int, value: Content) -> Json:
        if section == FIRST_MESSAGE and self._is_one_turn(_plain(body["input"])):
            value = dig(value[0], "content")
        return super().with_section(body, section, value)

    def _is_one_turn(self, given: Any) -> bool:
        """Whether `input` is a user's content rather than a list of steps."""
        if not isinstance(given, list):
            return isinstance(given, str)
        return bool(given) and all("text" in item or item.get("type") in self.media_kinds for item in given)

    def parts(self, row: Json) -> Content:
        return (row["content"] or ()) if "content" in row else [row]

    def role(self, row: Json) -> str:
        kind = str(row.get("type"))
        by_model = row.get("role") == "model" or kind in ("model_output", "thought") or kind.endswith("_call")
        return "assistant" if by_model else "user"

    def previous(self, body: Json) -> str | None:
        return body.get("previous_interaction_id")

    def capped(self, prefix: Json, body: Json, rules: Rules) -> Json:
        settings = dict(body.get("generation_config") or {}) | {"max_output_tokens": 1}
        return prefix | {
            "generation_config": settings,
            "stream": False,
            "store": False,
            "automatic_continuation": False,
        }

    def warms_cheaply(self, body: Json) -> bool:
        return False


class InteractionsReader(Reader):
    def envelope(self, event: Any) -> Any:
        return dig(event, "interaction") or event

    def usage(self, counters: Json) -> Usage:
        output = _total(counters.get("total_output_tokens"), counters.get("total_thought_tokens"))
        prompt = _total(counters.get("total_input_tokens"), counters.get("total_tool_use_tokens"))
        return Usage.gross(prompt, counters.get("total_cached_tokens"), None, output)

    def is_interim(self, envelope: Any) -> bool:
        return bool(dig(envelope, "status") == "requires_continuation")

    def is_output(self, event: Any) -> bool:
        return not str(dig(event, "event_type")).startswith("interaction.")


def _plain(given: Any) -> Any:
    """These arguments have not been through the SDK yet, so they may be models, or one item in place of a list."""
    if isinstance(given, dict) or hasattr(given, "model_dump"):
        given = [given]
    if not isinstance(given, list | tuple):
        return given
    return [item if isinstance(item, dict) else item.model_dump(by_alias=True) for item in given]


GENERATE = Dialect(GenerateEditor(), GenerateReader())
INTERACTIONS = Dialect(InteractionsEditor(), InteractionsReader())
