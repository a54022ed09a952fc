"""The one cache behind every API. Providers differ only in the plan: which prefixes to look up, and which to store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cachewrap.testing._prompt import Prefix, Prompt

SECONDS = {"5m": 300, "15m": 900, "30m": 1800, "1h": 3600, "12h": 43_200, "24h": 86_400}
WRITE_PRICES = {"5m": 1.25, "30m": 1.25, "1h": 2.0, "12h": 2.5}
STEP = 128


@dataclass(frozen=True)
class Plan:
    lookups: Sequence[Prefix] = ()
    writes: Sequence[tuple[Prefix, str]] = ()
    """Prefixes with their lifetimes, shortest prefix first."""
    automatic: bool = False
    """Writes are neither charged nor reported."""
    renewal: str | None = None
    """What a read adds to an entry's life, if not the entry's own lifetime."""
    only_ttl: str | None = None
    """Entries of other lifetimes cannot be read."""
    read_price: float | None = None
    """If it is not the model's usual one."""


class Entry(NamedTuple):
    ttl: str
    expires: float


def automatic_plan(prompt: Prompt, ttl: str = "5m", *, rounded: bool = True) -> Plan:
    """Plan for a cache that needs no breakpoints and finds the longest common prefix."""
    prefixes = [
        prefix
        for prefix in prompt.prefixes(STEP)
        if prefix.tokens >= prompt.model.minimum and not (rounded and prefix.tokens % STEP)
    ]
    return Plan(prefixes, [(prefix, ttl) for prefix in prefixes], automatic=True)


class Cache:
    """The entries of one credential and model, on one machine."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}

    def ttl_of(self, prefix: Prefix, now: float) -> str | None:
        """Give the lifetime of the prefix's entry, if it is alive."""
        entry = self._entries.get(prefix.key)
        return entry.ttl if entry and now < entry.expires else None

    def read(self, plan: Plan, now: float) -> tuple[int, dict[str, int], dict[str, Entry]]:
        """Give the tokens read, the tokens written by lifetime, and the entries to `store` once they are readable."""
        hits = [
            (prefix.tokens, prefix.key, ttl)
            for prefix in plan.lookups
            if (ttl := self.ttl_of(prefix, now)) and plan.only_ttl in (None, ttl)
        ]
        read, key, hit_ttl = max(hits, default=(0, "", "5m"))
        if hits:
            self.store({key: Entry(hit_ttl, now + SECONDS[plan.renewal or hit_ttl])})
        if plan.automatic:
            return read, {}, {prefix.key: Entry(ttl, now + SECONDS[ttl]) for prefix, ttl in plan.writes}

        written: dict[str, int] = {}
        entries: dict[str, Entry] = {}
        paid_up_to = read
        for index, (prefix, ttl) in enumerate(plan.writes):
            if prefix.tokens <= read:  # Nothing is paid, so the lifetime cannot grow.
                ttl = self.ttl_of(prefix, now) or min(ttl, hit_ttl, key=SECONDS.__getitem__)
                entries[prefix.key] = Entry(ttl, now + SECONDS[plan.renewal or ttl])
            else:  # A longer-lived entry further on holds these tokens too, and sets their price.
                longest = max((later for _, later in plan.writes[index:]), key=SECONDS.__getitem__)
                written[longest] = written.get(longest, 0) + prefix.tokens - paid_up_to
                paid_up_to = prefix.tokens
                entries[prefix.key] = Entry(ttl, now + SECONDS[ttl])
        return read, written, entries

    def store(self, entries: dict[str, Entry]) -> None:
        for key, entry in entries.items():
            if key not in self._entries or entry.expires > self._entries[key].expires:
                self._entries[key] = entry
