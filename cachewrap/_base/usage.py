"""A provider's token counters, in one shape for every API."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cachewrap._base.data import Json, only
from cachewrap._base.stats import add_amounts


class Evidence(NamedTuple):
    """What is known of a call, besides its counters, that bears on why it missed."""

    dropped: Sequence[str] = ()
    """The provider's reason for each reasoning item that it left out of the prompt."""
    cleared: int = 0
    """The tokens that the provider's context editing took out of the prompt."""
    verdict: str = ""
    """The provider's own name for why it missed."""
    has_waited: bool = False
    """The call was held until the entry that it should read had been written."""


@dataclass
class Usage:
    """A provider's counters in one shape. `total` is the whole prompt."""

    total: int | None = None
    read: int | None = None
    written: int | None = None
    output: int | None = None
    by_ttl: dict[str, int] = field(default_factory=dict)
    attempts: list[tuple[str | None, Usage]] | None = None
    """The shares that are billed, each with its model if that is named. None if the counters are billed as one."""
    cost: float | None = None
    """The dollars that the response says were billed."""
    input_cost: float | None = None
    """The part of `cost` that it puts down to the prompt."""
    passes: bool = False
    """The counters cover several passes or a server tool's tokens, so they do not measure the prompt as sent."""

    @classmethod
    def gross(cls, total: Any, read: Any, written: Any, output: Any, by_ttl: Json | None = None) -> Usage:
        """Reads counters whose total includes the cached tokens. A value that is no count is taken as unreported."""
        total, read, written, output = map(_count, (total, read, written, output))
        if total is not None:
            if read and read > total:  # some hosts leave cached tokens out of a total that should hold them
                total += read
            if written:  # and some count one token as both read and written
                written = min(written, total - (read or 0))
        split = {ttl: n for ttl, n in by_ttl.items() if _count(n)} if by_ttl and written else {}
        return cls(total, read, written, output, split if sum(split.values()) <= (written or 0) else {})

    @classmethod
    def net(cls, uncached: Any, read: Any, written: Any, output: Any, by_ttl: Json | None = None) -> Usage:
        """Reads counters that give the uncached tokens in place of a total."""
        cached = (_count(read) or 0) + (_count(written) or 0)
        return cls.gross(uncached + cached if type(uncached) is int else None, read, written, output, by_ttl)

    def add(self, other: Usage) -> None:
        add_amounts(vars(self), only(vars(other), ("total", "read", "written", "output")))
        self.by_ttl = add_amounts(self.by_ttl.copy(), other.by_ttl)


def _count(value: Any) -> int | None:
    return value if type(value) is int and value >= 0 else None
