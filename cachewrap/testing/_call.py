"""One call in progress: how it reads and writes the cache, is billed and gets its reply.

There is one cache behind every API. Providers differ only in the plan: which prefixes to look up, and which to store.
"""

import re
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cachewrap.testing._prompt import Block, Prefix, Prompt, count, find_model
from cachewrap.testing._wire import Json, Received, Refusal, compact

SECONDS = {"5m": 300, "15m": 900, "30m": 1800, "1h": 3600, "12h": 43_200, "24h": 86_400}
WRITE_PRICES = {"5m": 1.25, "30m": 1.25, "1h": 2.0, "12h": 2.5}
STEP = 128
"""An automatic cache matches in steps of this many tokens."""
QUICK_CAP = 16
"""A reply capped at this many tokens takes no time to generate."""

type When = Callable[[Json], object] | None


@dataclass
class Cue:
    """Something that is scripted for coming requests."""

    value: Any
    times: int | None
    when: When = None


def take(cues: list[Cue], body: Json) -> Cue | None:
    """Use up one turn of the first cue that applies."""
    for cue in cues:
        if cue.times != 0 and (cue.when is None or cue.when(body)):
            if cue.times:
                cue.times -= 1
            return cue
    return None


@dataclass
class Part:
    """A piece of a reply, whose kind is thinking, text or call.

    A tool call's text is its arguments as JSON, and a thought's id is its signature.
    """

    kind: str
    text: str
    id: str = ""
    name: str = ""
    arguments: Any = None

    @property
    def deltas(self) -> list[str]:
        """A stream sends text a word at a time, and anything else whole."""
        return re.findall(r"\s*\S+|\s+|^$", self.text) if self.kind == "text" else [self.text]


@dataclass
class Plan:
    lookups: list[Prefix]
    writes: Sequence[tuple[Prefix, str]]
    """Each prefix comes with its lifetime, and the shortest prefix is first."""
    automatic: bool = False
    """Writes are neither charged nor reported."""
    renewal: str = ""
    """A read adds this to an entry's life, in place of the entry's own lifetime."""


def automatic_plan(prompt: Prompt, ttl: str = "5m", *, rounded: bool = True) -> Plan:
    """Plan for a cache that needs no breakpoints and finds the longest common prefix."""
    prefixes = [
        prefix
        for prefix in prompt.prefixes(STEP)
        if prefix.tokens >= prompt.model.minimum and not (rounded and prefix.tokens % STEP)
    ]
    return Plan(prefixes, [(prefix, ttl) for prefix in prefixes], automatic=True)


class Entry(NamedTuple):
    expires: float
    ttl: str


@dataclass
class Turn:
    """A finished call that a later one may continue or compare itself with."""

    prompt: Prompt
    reply: list[Block]
    at: float
    can_continue: bool
    thread: Any = None
    """An Anthropic thread has fixed these settings."""


@dataclass
class StoredCache:
    """One of Gemini's `cachedContents`."""

    resource: Json
    body: Json
    prompt: Prompt
    expires: float = 0.0


class Account:
    """What the provider remembers for one credential."""

    def __init__(self) -> None:
        self.caches: dict[object, dict[Prefix, Entry]] = defaultdict(dict)
        """There is a cache for each model and machine."""
        self.arrivals: dict[object, list[float]] = defaultdict(list)
        """The last minute's requests came at these times, by model, routing key and machine."""
        self.turns: dict[str, Turn] = {}
        self.stored: dict[str, StoredCache] = {}
        self.batches: dict[str, list[Json]] = {}
        self.paused: Json = {}
        """Each token has what a request must repeat to go on from an earlier one."""


class Call:
    def __init__(self, request: Received, account: Account, now: float, replies: list[Cue]) -> None:
        self.request = request
        self.account = account
        self.now = now
        self.replies = replies
        self.body = request.body
        self.model = find_model(request.model)
        self.on_bedrock = request.api in ("converse", "invoke")
        self.betas = request.headers.get("anthropic-beta", "")
        self.path: Json = {}
        """These are the named parts of the route."""
        self.overflow_after: int | None = None
        self.machine = 0
        self.garbled: Cue | None = None
        self.prefills = False
        """The answer waits for a first token."""
        self.generates = False
        """The answer also waits for a whole reply."""
        self.calls_tool = False
        self.uncached = 0
        self._pending: dict[Prefix, Entry] = {}

    @property
    def _cache(self) -> dict[Prefix, Entry]:
        return self.account.caches[self.model.id, self.machine]

    @property
    def total(self) -> int:
        return self.request.input_tokens + self.request.output_tokens

    def route(self, key: object) -> None:
        """Go to the first machine that has not had its fill of this key within the last minute."""
        while self.overflow_after:
            recent = self.account.arrivals[self.model.id, key, self.machine]
            recent[:] = [at for at in recent if self.now - at < 60]
            if len(recent) < self.overflow_after:
                recent.append(self.now)
                return
            self.machine += 1

    def ttl_of(self, prefix: Prefix) -> str:
        """Give the lifetime of the prefix's entry, or nothing if it is not alive."""
        entry = self._cache.get(prefix)
        return entry.ttl if entry and self.now < entry.expires else ""

    def prefill(self, prompt: Prompt, plan: Plan) -> None:
        """Read the cache and bill the prompt. What it writes stays unreadable until `commit`."""
        hit = max(filter(self.ttl_of, plan.lookups), default=Prefix(0, ""))
        hit_ttl = self.ttl_of(hit) or "5m"
        if hit.key:
            self._write(hit, hit_ttl, plan.renewal)
            self.commit()
        written = Counter[str]()
        paid_up_to = hit.tokens
        for index, (prefix, ttl) in enumerate(plan.writes):
            if plan.automatic:
                self._write(prefix, ttl)
            elif prefix.tokens <= hit.tokens:  # Nothing is paid, so the lifetime cannot grow.
                self._write(prefix, self.ttl_of(prefix) or min(ttl, hit_ttl, key=SECONDS.__getitem__), plan.renewal)
            else:  # A longer-lived entry further on holds these tokens too, and sets their price.
                longest = max((later for _, later in plan.writes[index:]), key=SECONDS.__getitem__)
                written[longest] += prefix.tokens - paid_up_to
                paid_up_to = prefix.tokens
                self._write(prefix, ttl)
        self.charge(prompt.tokens, hit.tokens, dict(written))

    def _write(self, prefix: Prefix, ttl: str, renewal: str = "") -> None:
        self._pending[prefix] = Entry(self.now + SECONDS[renewal or ttl], ttl)

    def commit(self) -> None:
        """Make the call's writes readable. An entry's life is never shortened."""
        for prefix, entry in self._pending.items():
            self._cache[prefix] = max(self._cache.get(prefix, entry), entry, key=lambda each: each.expires)

    def charge(self, tokens: int, read: int, written: dict[str, int]) -> None:
        request = self.request
        request.input_tokens = tokens
        request.read_tokens = read
        request.write_tokens = sum(written.values())
        request.writes_by_ttl = written
        self.uncached = tokens - read - request.write_tokens
        writing = sum(n * (1 if self.model.family == "nova" else WRITE_PRICES[ttl]) for ttl, n in written.items())
        request.bill = self.uncached + read * self.model.read_price + writing
        self.prefills = True

    def generate(self, cap: int | None, signature: str = "") -> list[Part]:
        """Give the next scripted reply, after a thought if there is a `signature` for one."""
        if cap == 0:
            return []
        cue = take(self.replies, self.body)
        text, tool, arguments = cue.value if cue else (None, None, {})
        parts = [Part("thinking", "Let me think.", signature)] if signature else []
        if text is not None or not tool:
            parts.append(Part("text", "ok" if text is None else text))
        if tool:
            parts.append(Part("call", compact(arguments), new_id("call_"), tool, arguments))
            self.calls_tool = True
        self.request.output_tokens = sum(count(part.text) for part in parts)
        self.request.generated = True
        self.generates = cap is None or cap > QUICK_CAP
        return parts

    def usage(self, usage: Json, key: str = "usage") -> Json:
        """Give the usage field of a response, garbled if that was scripted."""
        value = self.garbled.value if self.garbled else usage
        return {} if value is None else {key: value}

    def remember(self, reply_id: str, prompt: Prompt, reply: list[Block], thread: object = None) -> None:
        self.account.turns[reply_id] = Turn(prompt, reply, self.now, self.body.get("store") is not False, thread)

    def history(self, field: str, status: int) -> list[Block]:
        """Give the stored conversation that the request's `field` names, or refuse with `status` if there is none."""
        if not (previous := self.body.get(field)):
            return []
        turn = self.account.turns.get(previous)
        if not turn or not turn.can_continue:
            raise Refusal(f"Previous response with id '{previous}' not found.", status, "previous_response_not_found")
        return [block for block in turn.prompt.blocks if block.section == "messages"] + turn.reply

    def resume(self, token: str | None, blocks: list[Block]) -> str:
        """Check that the request repeats the one that its token was given for, and give a token for this one."""
        if token and self.account.paused.setdefault(token, blocks) != blocks:
            raise Refusal("The request differs from the one that this token was given for.")
        token = new_id()
        self.account.paused[token] = blocks
        return token


def new_id(prefix: str = "") -> str:
    return prefix + secrets.token_hex(12)
