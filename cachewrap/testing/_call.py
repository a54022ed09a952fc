"""One call in progress, and what the provider remembers between calls. Billing and replying happen here."""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from cachewrap.testing._cache import WRITE_PRICES, Cache, Entry, Plan
from cachewrap.testing._prompt import Block, Prompt, count
from cachewrap.testing._wire import Json, Received, compact

When = Callable[[Json], object] | None

QUICK_CAP = 16


@dataclass
class Cue[T]:
    """Something scripted for coming requests."""

    value: T
    times: int | None
    when: When = None


def take[T](cues: list[Cue[T]], body: Json) -> Cue[T] | None:
    """Use up one turn of the first cue that applies."""
    for cue in cues:
        if cue.times != 0 and (cue.when is None or cue.when(body)):
            cue.times = cue.times and cue.times - 1
            return cue
    return None


@dataclass(frozen=True)
class Part:
    """A piece of a reply. A tool call's text is its arguments as JSON; a thought's id is its signature."""

    kind: Literal["thinking", "text", "call"]
    text: str
    id: str = ""
    name: str = ""
    arguments: Json = field(default_factory=dict)

    @property
    def deltas(self) -> list[str]:
        return words(self.text) if self.kind == "text" else [self.text]


@dataclass
class Turn:
    """A finished call that a later one may continue or compare itself with."""

    prompt: Prompt
    reply: list[Block]
    at: float
    open: bool = True
    """Whether it can be continued."""
    thread: Json | None = None
    """The settings that an Anthropic thread has fixed."""

    @property
    def conversation(self) -> list[Block]:
        return [block for block in self.prompt.blocks if block.section == "messages"] + self.reply


@dataclass
class StoredCache:
    """One of Gemini's `cachedContents`."""

    resource: Json
    body: Json
    prompt: Prompt
    expires: float = 0.0


@dataclass
class Account:
    """What belongs to one credential."""

    caches: defaultdict[tuple[str, int], Cache] = field(default_factory=lambda: defaultdict(Cache))
    """By model and machine."""
    arrivals: dict[tuple[str, str, int], list[float]] = field(default_factory=dict)
    """When the last minute's requests came, by model, routing key and machine."""
    turns: dict[str, Turn] = field(default_factory=dict)
    stored: dict[str, StoredCache] = field(default_factory=dict)
    batches: dict[str, list[Json]] = field(default_factory=dict)
    paused: dict[str, object] = field(default_factory=dict)
    """By token, what a request must repeat to go on from an earlier one."""

    def alive(self, now: float) -> dict[str, StoredCache]:
        return {cache_id: stored for cache_id, stored in self.stored.items() if now < stored.expires}


@dataclass
class Call:
    request: Received
    path: dict[str, str]
    """The named parts of the route."""
    account: Account
    now: float
    replies: list[Cue[tuple[str | None, str | None, Json]]]
    overflow_after: int | None = None
    machine: int = 0
    garbled: Cue[Any] | None = None
    prefills: bool = False
    """Whether the answer waits for a first token."""
    generates: bool = False
    """Whether it also waits for a whole reply."""
    _pending: dict[str, Entry] = field(default_factory=dict, init=False)

    @property
    def cache(self) -> Cache:
        return self.account.caches[self.request.model, self.machine]

    @property
    def uncached(self) -> int:
        return self.request.input_tokens - self.request.read_tokens - self.request.write_tokens

    @property
    def total(self) -> int:
        return self.request.input_tokens + self.request.output_tokens

    def route(self, key: str) -> None:
        """Go to the first machine that has not had its fill of this key within the last minute."""
        while self.overflow_after:
            recent = self.account.arrivals.setdefault((self.request.model, key, self.machine), [])
            recent[:] = [at for at in recent if self.now - at < 60]
            if len(recent) < self.overflow_after:
                recent.append(self.now)
                return
            self.machine += 1

    def prefill(self, prompt: Prompt, plan: Plan) -> None:
        """Read the cache and bill the prompt. What it writes stays unreadable until `commit`."""
        read, written, self._pending = self.cache.read(plan, self.now)
        self.charge(prompt, read, written, plan.read_price)

    def charge(self, prompt: Prompt, read: int, written: dict[str, int], read_price: float | None = None) -> None:
        request, model = self.request, prompt.model
        request.input_tokens, request.read_tokens = prompt.tokens, read
        request.write_tokens, request.writes_by_ttl = sum(written.values()), written
        writing = sum(n * (1 if model.family == "nova" else WRITE_PRICES[ttl]) for ttl, n in written.items())
        request.bill = self.uncached + read * (read_price or model.read_price) + writing
        self.prefills = True

    def commit(self) -> None:
        self.cache.store(self._pending)

    def generate(self, cap: int | None, signature: str | None = None) -> list[Part]:
        """Give the next scripted reply, after a thought if there is a `signature` for one."""
        if cap == 0:
            return []
        cue = take(self.replies, self.request.body)
        text, tool, arguments = cue.value if cue else (None, None, {})
        parts = [Part("thinking", "Let me think.", signature)] if signature else []
        if text is not None or not tool:
            parts.append(Part("text", "ok" if text is None else text))
        if tool:
            parts.append(Part("call", compact(arguments), new_id("call_"), tool, arguments))
        self.request.output_tokens = sum(count(part.text) for part in parts)
        self.request.generated = True
        self.generates = cap is None or cap > QUICK_CAP
        return parts

    def usage(self, key: str, usage: Json) -> Json:
        """Give the usage field of a response, garbled if that was scripted."""
        value = self.garbled.value if self.garbled else usage
        return {} if value is None else {key: value}


def new_id(prefix: str = "") -> str:
    return prefix + uuid.uuid4().hex[:24]


def calls_tool(parts: list[Part]) -> bool:
    return any(part.kind == "call" for part in parts)


def words(text: str) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text) or [""]
