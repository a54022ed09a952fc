"""What the collector needs from a wire format, and the pairing of a format's two halves."""

from typing import Any, ClassVar, NamedTuple

from cachewrap._base.data import Json, dig
from cachewrap._base.usage import Usage
from cachewrap._core.prompt.editor import Editor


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
