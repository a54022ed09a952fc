"""The plain data that users get back. Nothing here refers to a client, and only `Miss.text` can hold prompt text."""

from dataclasses import dataclass, field
from typing import Literal

from cachewrap._base.data import Json, only

Reason = Literal[
    "first_use",
    "below_minimum",
    "expired",
    "tools_changed",
    "system_changed",
    "message_changed",
    "out_of_order",
    "key_order",
    "history_trimmed",
    "reasoning_dropped",
    "setting_changed",
    "beyond_lookback",
    "too_early",
    "route_switched",
    "unsupported",
    "unmarked",
    "provider_miss",
    "unknown",
]
Purpose = Literal["call", "prewarm", "warm-up", "keep-alive", "storage"]


@dataclass(frozen=True, kw_only=True)
class Miss:
    """Why a call read less from the cache than it could have."""

    reason: Reason
    detail: str
    """What happened, as a clause."""
    fix: str
    """What to do about it, as a sentence. It is empty if there is nothing to do."""
    option: str | None = None
    """The words to add to `wrap` that would fix it, such as `replays_thinking=False`."""
    place: str | None = None
    """Where in the request, such as `system[0], line 3` or `tool_choice`."""
    tokens: int = 0
    """An estimate of the tokens that an intact cache would have supplied."""
    cost: float | None = None
    """Dollars paid for those tokens above the read price."""
    text: str | None = None
    """The changed text, with `show_text=True` only. It is never logged."""

    def __str__(self) -> str:
        lost = f", {dollars(self.cost)}" if self.cost else ""
        size = f" ({self.tokens:,} tokens{lost})" if self.tokens else ""
        fix = f" {self.fix}" if self.fix else ""
        text = f" Changed text: {self.text!r}" if self.text else ""
        return f"{self.detail}{size}.{fix}{text}"


@dataclass(frozen=True, kw_only=True)
class PromptMap:
    """Positions in a prompt, as estimated tokens from its start."""

    tools_end: int
    system_end: int
    end: int
    stable_end: int
    """How far the prompt equals an earlier one."""
    breakpoints: tuple[int, ...] = ()
    broke_at: int | None = None
    """Where a change cost the cache."""
    sends_reasoning: bool = False
    """Its route has sent back reasoning that the model binds to the prompt."""


@dataclass(frozen=True, kw_only=True)
class CacheStats:
    """What one call, or a sum of calls, read, wrote and cost. `None` means not reported or not known."""

    input_tokens: int | None = None
    """The whole prompt: uncached, read and written tokens together."""
    uncached_tokens: int | None = None
    read_tokens: int | None = None
    write_tokens: int | None = None
    output_tokens: int | None = None
    writes_by_ttl: dict[str, int] = field(default_factory=dict, hash=False)
    """`write_tokens` by lifetime, such as `{"5m": 120, "1h": 4000}`."""
    cost: float | None = None
    """Dollars for input and output: what the response says was billed, or else at list prices."""
    input_cost: float | None = None
    """The dollars of `cost` that went on prompts and upkeep, which is the part that caching can lower."""
    saved: float | None = None
    """Dollars saved against no caching at all. Negative when writes or upkeep outweigh reads."""
    upkeep: float = 0.0
    """The dollars of `cost` that went on warm-ups, keep-alive pings and storage."""
    could_save: float | None = None
    """In observe mode, an estimate of the further dollars that `mode="on"` would have saved."""
    could_save_with: dict[str, float] = field(default_factory=dict, hash=False)
    """By the words to add to `wrap`, an estimate of the further dollars that they would have saved, or lost."""
    held: float = 0.0
    """Seconds spent waiting for another call's cache entry."""
    expires: float | None = None
    """The Unix time at which the entry that this call left is expected to lapse. A sum has the latest."""
    changes: tuple[str, ...] = ()
    """What was changed in the request or, in observe mode, would have been."""
    miss: Miss | None = None
    partial: bool = False
    """True until a stream has ended, and for good if it was cut short or a call's answer never came."""
    calls: int = 1
    """The caller's own model calls. Upkeep requests count as none."""
    failed: int = 0
    """Those of `calls` that raised with no answer. They add no tokens and no cost."""

    # In a sum, each of these is kept only if all the calls agree on it.
    purpose: Purpose | None = "call"
    error: str | None = None
    """For a failed call, the HTTP status or else the name of the exception's class."""
    mode: str | None = None
    provider: str | None = None
    model: str | None = None
    route: str | None = None
    """A digest of endpoint, credential, model, scope and the kind of prompt."""
    site: str | None = None
    """The `file:line` of the application's call."""
    step: str | None = None
    """The enclosing steps' names, outermost first, joined by `/`."""
    started: float | None = None
    """Unix time."""
    prompt: PromptMap | None = None

    @property
    def hit_rate(self) -> float | None:
        """The share of the prompt's tokens that was read from the cache."""
        if self.read_tokens is None or not self.input_tokens:
            return None
        return self.read_tokens / self.input_tokens

    def __add__(self, other: CacheStats) -> CacheStats:
        if not isinstance(other, CacheStats):
            return NotImplemented
        if self is NOTHING or other is NOTHING:
            return other if self is NOTHING else self
        merged = add_amounts(only(vars(self), _SUMMED), only(vars(other), _SUMMED))
        for name in (*_PRICED, "input_cost"):
            if getattr(self, name) is None or getattr(other, name) is None:
                merged[name] = None
        for name in _LABELS:
            merged[name] = getattr(self, name) if getattr(self, name) == getattr(other, name) else None
        return CacheStats(
            **merged,
            writes_by_ttl=add_amounts(self.writes_by_ttl.copy(), other.writes_by_ttl),
            could_save_with=add_amounts(self.could_save_with.copy(), other.could_save_with),
            miss=max(filter(None, (self.miss, other.miss)), key=lambda miss: miss.tokens, default=None),
            expires=max(filter(None, (self.expires, other.expires)), default=None),
            partial=self.partial or other.partial,
        )

    def __radd__(self, other: int) -> CacheStats:
        """Lets `sum` start from 0."""
        return self if other == 0 else NotImplemented

    def __str__(self) -> str:
        parts = [f"{self.calls:,} calls"] if self.calls != 1 and self.purpose in ("call", None) else []
        if self.failed:
            parts.append("failed" if self.calls == 1 else f"{self.failed:,} failed")
        if self.input_tokens is None:
            parts.append("no usage reported")
        elif self.read_tokens is None:
            parts.append(f"{self.input_tokens:,} input tokens, no cache read reported")
        else:
            percent = 100 * self.read_tokens // (self.input_tokens or 1)  # rounded down, so that 100% means all
            parts.append(f"read {self.read_tokens:,} of {self.input_tokens:,} tokens ({percent}%)")
        if self.write_tokens is not None:
            parts.append(f"wrote {self.write_tokens:,}")
        parts += [f"{name} {dollars(amount)}" for name in _PRICED if (amount := getattr(self, name)) is not None]
        if self.could_save is not None:
            parts.append(f"could save about {dollars(self.could_save)} more")
        if self.held >= 0.05:
            parts.append(f"held {self.held:.1f} s")
        if self.partial:
            parts.append("partial")
        label = "miss" if self.calls <= 1 else "largest miss"
        return ", ".join(parts) + (f"; {label}: {self.miss}" if self.miss else "")


NOTHING = CacheStats(cost=0.0, input_cost=0.0, saved=0.0, calls=0, purpose=None)
"""The sum of no calls."""
UNREPORTED = CacheStats(partial=True)
"""A call of which nothing is known."""

AMOUNTS = (
    "calls",
    "failed",
    "input_tokens",
    "uncached_tokens",
    "read_tokens",
    "write_tokens",
    "output_tokens",
    "cost",
    "input_cost",
    "saved",
    "upkeep",
    "could_save",
)
"""The fields that count calls, tokens and dollars."""
_SUMMED = {*AMOUNTS, "held"}
_PRICED = ("cost", "saved")
_LABELS = ("purpose", "error", "mode", "provider", "model", "route", "site", "step")


def add_amounts(sums: Json, amounts: Json) -> Json:
    """Adds `amounts` to `sums` in place, by name, and returns `sums`. What was not reported adds nothing."""
    for name, amount in amounts.items():
        if amount is not None:
            sums[name] = (sums.get(name) or 0) + amount
    return sums


def dollars(amount: float) -> str:
    digits = 2 if abs(amount) >= 1 else 4
    return f"{'-' if round(amount, digits) < 0 else ''}${abs(amount):,.{digits}f}"
