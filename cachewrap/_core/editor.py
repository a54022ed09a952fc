"""What the core needs from a wire format in order to read and edit a request.

An editor presents a request as *rows*: the tools, the system prompt, then one row per message. A row's content is a
string or a list of *parts*. The defaults here fit a format of typed parts; each wire format states where it differs.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from cachewrap._base.data import Json, dig, only, without
from cachewrap._base.rules import Rules

type Content = str | Sequence[Any]
type Repeats = Literal["prompt", "prompt and breakpoints"] | None
TOOLS, SYSTEM, FIRST_MESSAGE = 0, 1, 2


class Change(NamedTuple):
    """What differs from a conversation's previous request. The tools are given by name."""

    added: dict[str, Json]
    removed: dict[str, Json]
    effort: str | None


class Editor:
    name: ClassVar[str]
    keys: ClassVar[tuple[str, str, str]] = ("tools", "system", "messages")
    """Where a body keeps its three sections."""
    content: ClassVar[str] = "content"
    text_type: ClassVar[str | None] = "text"
    """The `type` of a text part, or None where parts have no such field."""
    breakpoint_field: ClassVar[str] = ""
    nested_fields: ClassVar[tuple[str, ...]] = ("content",)
    """The fields of a part that hold further parts, each of which may have a breakpoint."""
    markable_kinds: ClassVar[frozenset[str]] = frozenset()
    media_kinds: ClassVar[frozenset[str]] = frozenset()
    roles: ClassVar[dict[str, str]] = {}
    """The format's own names for `system`, `user` and `assistant`."""
    string_system: ClassVar[bool] = False
    """The system row can only be a string."""
    one_shape: ClassVar[bool] = False
    """A string and a one-part list are different prefixes, so a markable row must always be a list."""
    implicit_by_default: ClassVar[bool] = True
    """Where the provider can mark the newest turn itself, it does so unless told not to."""
    beta_header: ClassVar[str] = ""
    """The header that names a request's betas, in a format where changing them can lose the cache."""
    effort_field: ClassVar[str] = ""
    """The field that holds a request's `effort`."""
    prefix_fields: ClassVar[frozenset[str]] = frozenset()
    """The fields that make up a prefix, or decide where and on what terms it is processed. A warm-up has no others."""

    # The prompt

    def rows(self, body: Json) -> list[Json]:
        tools, system, messages = map(body.get, self.keys)
        if isinstance(messages, str):
            messages = [{"role": "user", self.content: messages}]
        if not isinstance(messages, list | tuple | None):
            raise TypeError("the messages are not a list")
        return [{"role": "tools", self.content: tools}, {"role": "system", self.content: system}, *(messages or ())]

    def parts(self, row: Json) -> Content:
        return row.get(self.content) or ()

    def with_parts(self, row: Json, parts: Content) -> Json:
        return {**row, self.content: parts}

    def with_section(self, body: Json, section: int, value: Content) -> Json:
        return {**body, self.keys[section]: value} if value else without(body, self.keys[section])

    def role(self, row: Json) -> str:
        role: str = row.get("role", "user")
        return self.roles.get(role, role)

    def kind(self, part: Json) -> str:
        return str(part.get("type") if self.text_type else next(iter(part), ""))

    def text(self, text: str) -> Json:
        return {"type": self.text_type, "text": text} if self.text_type else {"text": text}

    def tool_name(self, tool: Json) -> str:
        return str(tool.get("name") or tool.get("type"))

    def is_deferred(self, tool: Json) -> bool:
        """Whether a tool is outside the prefix until something refers to it."""
        return bool(tool.get("defer_loading"))

    def place(self, row: int, part: int | None) -> str:
        """A position as the caller would write it."""
        if row < FIRST_MESSAGE:
            return self.keys[row] + ("" if part is None else f"[{part}]")
        return f"{self.keys[2]}[{row - FIRST_MESSAGE}]" + ("" if part is None else f".{self.content}[{part}]")

    def forces_tool(self, body: Json) -> bool:
        """Whether the model must call a tool, as it must where the tool is only the shape of an answer."""
        return body.get("tool_choice") not in (None, "auto", {"type": "auto"})

    def is_result(self, row: Json) -> bool:
        """Whether a whole message is a tool's result, in a format where that may be plain text."""
        return False

    def holds_reasoning(self, row: Json) -> bool:
        """Whether a message has reasoning in it, of a kind that a model may bind to the prompt."""
        return False

    def without_reasoning(self, row: Json) -> Json | None:
        """A message that holds reasoning, with that left out. It is None if nothing else was in it."""
        return None

    def thinking_is_off(self, body: Json, rules: Rules) -> bool:
        """Whether the rules say that no reasoning can come back to this request."""
        return False

    def repeats(self, body: Json, betas: str) -> Repeats:
        """What a later request may have to repeat of this one, or this one of an earlier one."""
        return None

    def previous(self, body: Json) -> str | None:
        """The id of the stored history that this request continues."""
        return None

    def opens_thread(self, body: Json) -> bool:
        """Whether this request declares that later ones will continue it by id."""
        return False

    def may_be_continued(self, body: Json) -> bool:
        return self.opens_thread(body)

    def may_leave_system(self, body: Json) -> bool:
        """Whether text may move from the system row into a message with no further effect."""
        return True

    def with_markable_system(self, body: Json) -> Json:
        """The request with its system prompt in a form that can carry a breakpoint."""
        return body

    # Changes in mid-conversation

    def takes_changes(self, body: Json) -> bool:
        """Whether messages of ours would stay in this request's prompt, and be all that changes its settings."""
        return False

    def change(self, change: Change, rules: Rules) -> Json:
        """The message that makes a change."""
        raise NotImplementedError

    def is_change(self, row: Json) -> bool:
        """Whether a message changes the tools or the effort."""
        return False

    def is_function(self, tool: Json) -> bool:
        """Whether a tool is one that the caller defines and runs."""
        return False

    def effort(self, body: Json) -> str | None:
        effort: str | None = dig(body, self.effort_field, "effort")
        return effort

    def with_effort(self, body: Json, effort: str | None) -> Json:
        settings = body.get(self.effort_field) or {}
        settings = settings | {"effort": effort} if effort else without(settings, "effort")
        return body | {self.effort_field: settings} if settings else without(body, self.effort_field)

    def takes_effort(self, body: Json, last: Json) -> bool:
        """Whether an effort that follows this message holds for the very next reply."""
        return True

    def with_betas(self, body: Json, betas: list[str]) -> Json:
        """The request with these betas too. It is the same object where they go in `beta_header`."""
        return body

    # Breakpoints

    def markable(self, rows: Sequence[Json], row: int, part: Json, rules: Rules) -> bool:
        return self.kind(part) in self.markable_kinds and bool(str(part.get("text", "x")).strip())

    def marked(self, part: Json, ttl: str | None) -> list[Json]:
        """What replaces a part to put a breakpoint on it. A `ttl` of None is the provider's default."""
        raise NotImplementedError

    def unmarked(self, part: Json) -> tuple[Json | None, list[str | None]]:
        """The part without the caller's breakpoints (None if it is only a breakpoint), and the `ttl` of each."""
        ttls: list[str | None] = []
        for name in self.nested_fields:
            if isinstance(nested := part.get(name), dict | list):
                inner, found = self._unmarked_each(nested if isinstance(nested, list) else [nested])
                if found:
                    part = part | {name: inner if isinstance(nested, list) else inner[0]}
                    ttls += found
        if self.breakpoint_field in part:
            if mark := part[self.breakpoint_field]:
                ttls.append(mark.get("ttl"))
            part = without(part, self.breakpoint_field)
        return part, ttls

    def _unmarked_each(self, parts: list[Any]) -> tuple[list[Any], list[str | None]]:
        kept, ttls = [], []
        for part in parts:
            plain, found = self.unmarked(part) if type(part) is dict else (part, [])
            ttls += found
            if plain is not None:
                kept.append(plain if found else part)
        return kept, ttls

    def without_breakpoints(self, body: Json) -> Json:
        """The request without any breakpoint of the caller's, or the same object if it has none."""
        rows, found = self._unmarked_each(given := self.rows(body))
        for section in (TOOLS, SYSTEM):
            if rows[section] is not given[section]:
                body = self.with_section(body, section, self.parts(rows[section]))
        if found and rows[FIRST_MESSAGE:] != given[FIRST_MESSAGE:]:
            body = self.with_section(body, FIRST_MESSAGE, rows[FIRST_MESSAGE:])
        return without(body, self.breakpoint_field) if self.request_breakpoint(body) else body

    def request_breakpoint(self, body: Json) -> Json | None:
        """The caller's breakpoint on the request as a whole, which lands on the last markable block."""
        return None

    def implicit_choice(self, body: Json) -> bool | None:
        """Whether the caller switched the provider's own breakpoint on or off; None if they left it."""
        return None

    def with_cache_options(self, body: Json, implicit: bool, ttl: str | None) -> Json:
        return body

    # Warm-ups and other additions

    def warm_up(self, body: Json, rules: Rules) -> Json:
        """The same prefix with as little output as the API allows, and nothing that belongs to one call."""
        needed = self.prefix_fields | rules.reset_paths.keys() | {rules.affinity_field, rules.scope_field}
        return self.capped(only(body, needed), body, rules)

    def capped(self, prefix: Json, body: Json, rules: Rules) -> Json:
        """The prefix, which was taken from this body, as a request for the least output."""
        raise NotImplementedError

    def warms_cheaply(self, body: Json) -> bool:
        """Whether `warm_up` costs next to no output and leaves no trace, so that it may be sent unasked."""
        return self.previous(body) is None

    def with_stream_usage(self, body: Json) -> Json:
        return body

    def with_diagnostics(self, body: Json, previous_id: str | None) -> Json:
        return body
