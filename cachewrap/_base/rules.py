"""How one model's cache behaves on one API, as rules.toml has it."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from cachewrap._base.data import without

HOUR = 3600


def seconds(ttl: str) -> int:
    return int(ttl[:-1]) * {"s": 1, "m": 60, "h": HOUR}[ttl[-1]]


@dataclass(frozen=True)
class Rules:
    caching: Literal["markers", "automatic", "none", "unknown"] = "unknown"
    minimum: int = 1024
    """The shortest prefix that is cached, in tokens."""
    lifetimes: dict[str, float] = field(default_factory=lambda: {"5m": 1.0})
    """Each lifetime's write price over the input price. The shortest is the provider's default."""
    read: float = 0.1
    """The read price over the input price, for planning. Bills use the exact price."""
    slots: int = 4
    lookback: int = 20
    """How many blocks a breakpoint searches for an earlier entry, its own included."""
    step: int = 128
    """An automatic cache serves part of a text only in steps of so many tokens. Only OpenAI publishes its own."""
    implicit_marker: bool = False
    """The provider marks the newest turn itself unless told not to."""
    marks_tools: bool = True
    marks_messages: bool = True
    late_system: bool = False
    """A system message may follow the conversation."""
    tool_changes: Literal["none", "additions", "removals", "references", "definitions"] = "none"
    """What a message can do to the tools: only add one; remove one and bring it back; also name one that the request
    declares as deferred; or define, redefine and remove any."""
    effort_changes: Literal["none", "new input", "any turn"] = "none"
    """What a message must follow for the effort in it to hold at once. Tool results are no new input."""
    tool_beta: str = ""
    effort_beta: str = ""
    binds_thinking: bool = True
    """Reasoning that is sent back is refused, or dropped, unless everything before it is as it was sent.

    That is assumed until a row says otherwise, since any model may be behind an alias.
    """
    binds_tool_order: bool = True
    """Where reasoning is bound, it is bound to the order of the tools too."""
    thinking_off: str = ""
    """The type of `thinking` with which no reasoning comes back, if this model has one and this host passes it on."""
    thinking_off_without_tools: str = ""
    """The type of `thinking` with which no reasoning comes back to a request that has no tools."""
    late_instructions: bool = False
    """The request's own system field goes after its messages, and is never cached."""
    late_tools: bool = False
    """The tools go after the system prompt rather than before it."""
    continues: bool = False
    """Any answer may pause, and then goes on only for a request that repeats the prompt."""
    resets: dict[str, Literal["tools", "system", "messages", "perhaps"]] = field(default_factory=dict)
    """Each setting that is part of a prefix's identity, and the first section that a change of it loses.

    One that is only said to be has "perhaps". It plays no part in planning, but is named if the cache is lost with it.
    """
    zero_output: bool = False
    diagnostics: bool = False
    stream_usage: bool = False
    """A stream reports usage only if asked, and the host is known to take the question."""
    affinity_field: str = ""
    affinity_header: str = ""
    scope_field: str = ""
    gross_streams: bool = False
    """A stream counts cached tokens as input too, although the same API's plain responses do not."""
    regional_price: float = 1.0
    """The price of a call that is kept within a region, over the list price."""
    storage_price: float = 0.0
    """Dollars per million tokens and hour in a stored cache; 0 where there is no such thing."""
    concurrency: int = 16
    """The most calls that `map` has in flight, unless it is told."""

    @cached_property
    def caches(self) -> bool:
        return self.caching in ("markers", "automatic")

    @cached_property
    def premiums(self) -> dict[int, float]:
        """`lifetimes` by seconds, shortest first."""
        return dict(sorted((seconds(ttl), price) for ttl, price in self.lifetimes.items()))

    @cached_property
    def default_lifetime(self) -> int:
        return min(self.premiums)

    @cached_property
    def reset_paths(self) -> dict[str, list[tuple[str, list[str]]]]:
        """`resets` by the request's top-level field: each setting's name and path."""
        paths: dict[str, list[tuple[str, list[str]]]] = {}
        for name in self.resets:
            paths.setdefault(name.partition(".")[0], []).append((name, name.split(".")))
        return paths

    @cached_property
    def _names(self) -> dict[int, str]:
        return {seconds(ttl): ttl for ttl in self.lifetimes}

    def lifetime(self, ttl: str | None) -> int:
        return seconds(ttl) if ttl else self.default_lifetime

    def ttl(self, lifetime: int) -> str:
        return self._names.get(lifetime) or f"{lifetime // 60}m"

    def stated_ttl(self, lifetime: int) -> str | None:
        """What a request says to get this lifetime: nothing, for the provider's default."""
        return None if lifetime == self.default_lifetime else self.ttl(lifetime)

    def choices(self, ttl: str) -> tuple[int, ...]:
        """The one or two lifetimes that the planner may use under the `ttl` option, shortest first."""
        return self._automatic if ttl == "auto" else (self._longest_within(seconds(ttl)),)

    @cached_property
    def _automatic(self) -> tuple[int, ...]:
        return tuple(sorted({self.default_lifetime, self._longest_within(HOUR)}))

    def _longest_within(self, limit: int) -> int:
        return max((lifetime for lifetime in self.premiums if lifetime <= limit), default=self.default_lifetime)


_NOT_RULES = ("model", "provider", "api", "source", "date")

stand_ins: set[str] = set()
"""The addresses of running fake providers, each of which counts as its SDK's own provider."""


@cache
def table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("rules.toml").read_text("utf-8"))


@lru_cache(256)
def provider_at(host: str) -> str:
    providers = table()["providers"].items()
    return next((name for name, row in providers if "host" in row and re.fullmatch(row["host"], host)), "unknown")


def rules_for(provider: str, api: str, model: str, overrides: Mapping[str, Mapping[str, Any]] | None) -> Rules:
    shipped = _shipped(provider, api, model)
    return replace(shipped, **changed) if overrides and (changed := matching(overrides, model)) else shipped


def matching(overrides: Mapping[str, Mapping[str, Any]] | None, *names: str) -> dict[str, Any]:
    """The fields of every override whose pattern is found in one of a model's names."""
    found: dict[str, Any] = {}
    for pattern, row in (overrides or {}).items():
        if any(re.search(pattern, name, re.IGNORECASE) for name in names):
            found |= row
    return found


@lru_cache(256)
def _shipped(provider: str, api: str, model: str) -> Rules:
    fields: dict[str, Any] = {}
    for row in table()["rows"]:
        fits = provider in row.get("provider", [provider]) and api in row.get("api", [api])
        if fits and re.search(row.get("model", ""), model.lower()):
            fields |= without(row, *_NOT_RULES)
    return Rules(**fields)
