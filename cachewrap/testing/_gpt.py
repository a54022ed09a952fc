"""The cache rules that Chat Completions and Responses share, and the reading of their messages."""

from dataclasses import dataclass, replace

from cachewrap.testing import _anthropic as anthropic
from cachewrap.testing import _claude as claude
from cachewrap.testing._cache import STEP, Plan, automatic_plan
from cachewrap.testing._call import Call
from cachewrap.testing._models import Model
from cachewrap.testing._prompt import Block, Kind, Prompt, json_block, media_block, parts_of
from cachewrap.testing._wire import Answer, Json, Refusal, plain

MAX_WRITES = 4
MAX_KEY_LENGTH = 64
ROUTED_TOKENS = 256
"""Before GPT-5.6, this much of a prompt's start chooses its machine."""
FIRST_LOOKUPS, LAST_LOOKUPS, MESSAGE_LOOKUPS = 2, 50, 20
_BREAKPOINT = "prompt_cache_breakpoint"
_TEXT_TYPES = ("text", "input_text", "output_text")
_MEDIA_TYPES = ("image_url", "file", "input_image", "input_file", "input_audio", "input_video")


def error(refusal: Refusal) -> Answer:
    kind = "server_error" if refusal.status >= 500 else "rate_limit_error" if refusal.status == 429 else None
    body = {"message": refusal.message, "type": kind or "invalid_request_error", "param": None, "code": refusal.code}
    return plain({"error": body})


@dataclass
class Rules:
    """Reads and plans one request, by its model's rules."""

    call: Call
    model: Model
    ttls: tuple[str, ...]
    """The lifetimes that this API offers."""

    def __post_init__(self) -> None:
        body = self.call.request.body
        self.options: Json = body.get("prompt_cache_options") or {}
        if body.get("prompt_cache_options") is not None:
            self._require_breakpoints("prompt_cache_options")
        _one_of("prompt_cache_options.mode", self.options.get("mode") or "implicit", ("implicit", "explicit"))
        self.ttl = _one_of("prompt_cache_options.ttl", self.options.get("ttl") or "30m", self.ttls)
        if len(body.get("prompt_cache_key") or "") > MAX_KEY_LENGTH:
            message = f"Invalid 'prompt_cache_key': string too long. Expected a maximum length of {MAX_KEY_LENGTH}."
            raise Refusal(message, code="string_above_max_length")

    def item(self, role: str, kind: Kind, item: Json) -> Block:
        """Read a tool, a call or anything else that cannot take a breakpoint."""
        refuse_breakpoint(item)
        refuse_breakpoint(item.get("function") or {})
        return self._gateway_marked(json_block(role, kind, item, "id", "status", "parsed_arguments"), item)

    def tools(self) -> list[Block]:
        tools = self.call.request.body.get("tools") or []
        return [self.item("tools", "tool", tool) for tool in tools if not tool.get("defer_loading")]

    def message(self, role: str, message: Json, field: str = "content") -> list[Block]:
        refuse_breakpoint(message)
        blocks = [self._part(role, part) for part in parts_of(message.get(field))]
        if role == "tool":
            call_id = message.get("call_id") or message.get("tool_call_id")
            blocks = [replace(block, kind="result", detail=call_id) for block in blocks]
        if blocks:
            blocks[-1] = self._gateway_marked(replace(blocks[-1], ends_message=True), message)
        return blocks

    def prompt(self, blocks: list[Block], **settings: object) -> Prompt:
        """Assemble the prompt. The settings are named as diagnostics name them, and any change loses everything."""
        body = self.call.request.body
        if self.model.family == "gpt" and self.model.binds_thinking and settings["reasoning_effort"] == "none":
            raise Refusal("Unsupported value: 'none' is not supported with this model.", code="unsupported_value")
        if self.model.takes_cache_control:
            if marker := body.get("cache_control"):
                blocks = claude.mark_last(blocks, marker.get("ttl"))
            return Prompt(
                self.model, blocks, {"messages": {"tool_choice": body.get("tool_choice") or "auto", **settings}}
            )
        scope = {
            "prompt_cache_key": body.get("prompt_cache_key" if self.model.family == "gpt" else "cache_salt"),
            "service_tier": None if body.get("service_tier") in ("auto", "default") else body.get("service_tier"),
            "tools": body.get("parallel_tool_calls") is False,
        }
        return Prompt(self.model, blocks, {"tools": scope | settings})

    def plan(self, prompt: Prompt) -> Plan:
        if self.model.takes_cache_control:
            claude.check_markers(prompt)
            is_implicit = self.model.family == "qwen" and not any(block.marks for block in prompt.blocks)
            return replace(automatic_plan(prompt), read_price=0.2) if is_implicit else claude.plan(prompt)
        if self.model.takes_breakpoints:
            return self._breakpoint_plan(prompt)
        if self.model.family != "gpt":
            return automatic_plan(prompt)
        body, offered = self.call.request.body, self.model.retentions
        retention = body.get("prompt_cache_retention") or offered[0]
        # The prefix's key covers `prompt_cache_key` too.
        self.call.route(next((prefix.key for prefix in prompt.prefixes(STEP) if prefix.tokens >= ROUTED_TOKENS), ""))
        return automatic_plan(prompt, "24h" if _one_of("prompt_cache_retention", retention, offered) == "24h" else "5m")

    def _breakpoint_plan(self, prompt: Prompt) -> Plan:
        prefixes = list(prompt.prefixes())
        marks = {i: block.marks[0] for i, block in enumerate(prompt.blocks) if block.marks}
        lookups = [*marks][:FIRST_LOOKUPS] + [*marks][-LAST_LOOKUPS:]
        implicit = self.options.get("mode") != "explicit"
        writes = dict([*marks.items()][-(MAX_WRITES - implicit) :])
        if implicit:
            opening, later = _implicit_points(prompt.blocks)
            lookups += opening + later[-(MESSAGE_LOOKUPS + 1) :]
            writes = dict.fromkeys((opening + later)[-1:], self.ttl) | writes
        stored = [(prefixes[i], ttl) for i, ttl in sorted(writes.items()) if prefixes[i].tokens >= self.model.minimum]
        plan = Plan([prefixes[i] for i in lookups], stored, renewal="30m")
        if long := [prefix for prefix, ttl in stored if ttl == "12h"]:
            # A 30-minute entry is not upgraded: the tokens are written afresh.
            held = self.call.cache.ttl_of(long[-1], self.call.now) == "12h"
            return replace(plan, renewal=None, only_ttl=None if held else "12h")
        return plan

    def _part(self, role: str, part: Json) -> Block:
        if part["type"] in _TEXT_TYPES:
            block = Block(role, "text", part["text"])
        elif part["type"] in _MEDIA_TYPES:
            block = media_block(role, part)
        else:
            return self.item(role, "other", part)
        if part["type"] == "input_text" and role == "assistant":
            raise Refusal("Invalid value: 'input_text'. Supported values are: 'output_text' and 'refusal'.")
        if part["type"] == "output_text":
            refuse_breakpoint(part)
        if (marker := part.get(_BREAKPOINT)) is None:
            return self._gateway_marked(block, part)
        self._require_breakpoints(_BREAKPOINT)
        _one_of(f"{_BREAKPOINT}.mode", marker.get("mode"), ("explicit",))
        return replace(block, marks=(_one_of(f"{_BREAKPOINT}.ttl", marker.get("ttl") or self.ttl, self.ttls),))

    def _gateway_marked(self, block: Block, item: Json) -> Block:
        return anthropic.marked(block, item) if self.model.takes_cache_control else block

    def _require_breakpoints(self, name: str) -> None:
        if not self.model.takes_breakpoints:
            raise Refusal(f"{name} is not supported on this model", code="unsupported_parameter")


def refuse_breakpoint(item: Json) -> None:
    if item.get(_BREAKPOINT) is not None:
        raise Refusal(f"Unknown parameter: '{_BREAKPOINT}'.", code="unknown_parameter")


def _implicit_points(blocks: list[Block]) -> tuple[list[int], list[int]]:
    """Find the end of the opening developer block, and the ends of user messages and of runs of tool results."""
    roles = [block.role for block in blocks] + [""]
    start = next(i for i, role in enumerate(roles) if role not in ("tools", "instructions", "system", "developer"))
    opening = [start - 1] if start and roles[start - 1] != "tools" else []
    return opening, [
        i
        for i, block in enumerate(blocks)
        if (block.role == "user" and block.ends_message) or (block.role == "tool" and roles[i + 1] != "tool")
    ]


def _one_of(name: str, value: str, allowed: tuple[str, ...]) -> str:
    if value not in allowed:
        raise Refusal(f"Invalid value for '{name}': {value!r}. Supported values are: {allowed}.", code="invalid_value")
    return value
