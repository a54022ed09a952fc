"""What the collector needs from a wire format, and the pairing of a format's two halves."""

from typing import Any, ClassVar, NamedTuple

from cachewrap._base.data import Json, dig, fields
from cachewrap._base.usage import Usage
from cachewrap._core.prompt.editor import Editor

# Gateways mix the formats' fields, so each of these is looked for in all of them.
_TOOL_USES = ("server_tool_use", "server_tool_use_details", "serverToolUsage")
_TOOL_COUNTS = ("toolUsePromptTokenCount", "total_tool_use_tokens", "num_server_side_tools_used")
_DROPPED = (("thinking_dropped", "prefix_binding_mismatch"), ("reasoning", "prefix_mismatch"))


class Reader:
    """Reads responses and stream events, as dicts or as an SDK's models."""

    announces_end: ClassVar[bool] = False
    """A whole stream ends in an event for which `is_last` holds."""

    def envelope(self, event: Any) -> Any:
        """The object in a response or a stream event that holds `usage`, `id` and `model`."""
        return event

    def counters(self, envelope: Any) -> Any:
        return dig(envelope, "usage")

    def usage(self, counters: Json) -> Usage:
        raise NotImplementedError

    def has_passes(self, envelope: Any) -> bool:
        """Whether the counters here cover more than one pass over the prompt, or a server tool's tokens."""
        counters = fields(self.counters(envelope))
        uses = (use for name in _TOOL_USES for use in fields(counters.get(name)).values())
        return len(counters.get("iterations") or ()) > 1 or any(map(counters.get, _TOOL_COUNTS)) or any(uses)

    def dropped_reasoning(self, envelope: Any) -> int | None:
        """How many reasoning items the model was not shown because their prefix had changed, if this says."""
        if (listed := dig(envelope, "input_transformations")) is None:
            return None
        return sum((dig(one, "type"), dig(one, "reason")) in _DROPPED for one in listed)

    def is_routine(self, event: Any) -> bool:
        """A quick test for the bulk of a stream's events, which report nothing."""
        return False

    def is_output(self, event: Any) -> bool:
        """Whether this event shows that the prompt has been processed."""
        return True

    def shows_reasoning(self, event: Any) -> bool:
        """Whether a response or an event holds reasoning."""
        return False

    def is_last(self, event: Any) -> bool:
        return False

    def is_interim(self, envelope: Any) -> bool:
        """Whether these counters are those of one pass, and the next pass will count from zero."""
        return False

    def is_usage_only(self, event: Any) -> bool:
        return False

    def diagnosis(self, envelope: Any) -> str | None:
        """The provider's own name for why it missed."""
        return None


class Dialect(NamedTuple):
    editor: Editor
    reader: Reader
