"""Gemini's stored caches: made for a prefix that is asked about often enough to pay for its storage."""

import time
from dataclasses import dataclass, field
from hashlib import sha256
from threading import RLock
from typing import TYPE_CHECKING, Any

import orjson

from cachewrap._base.drivers import Driver, Signal
from cachewrap._base.guard import Guard
from cachewrap._base.rules import HOUR
from cachewrap._call.call import Call
from cachewrap._call.own_requests import account, record_beside
from cachewrap._call.resend import may_be_our_doing
from cachewrap._core.pipeline import Preparation
from cachewrap._core.prompt.blocks import digest
from cachewrap._core.prompt.editor import FIRST_MESSAGE, Json, dig, without

if TYPE_CHECKING:
    from cachewrap._sdks.gemini import Generate

MOST_CACHES = 32
LONGEST = 3 * HOUR
MARGIN = 15.0
"""A cache this close to its end is not used, in case the clocks differ."""
CLOSING_WAIT = 5.0
_INSIDE = ("systemInstruction", "tools", "toolConfig")
_GUARD = Guard("a stored cache could not be made, extended or deleted")


@dataclass
class Stored:
    exchange: "Generate"
    call: Call
    """The last to use it, through which its costs are reported."""
    content: bytes
    """A full digest of what is inside. A prompt's keys will not do: they ignore roles, and are not cryptographic."""
    lifetime: float
    expires: float
    tokens: int
    name: str | None = None
    """None while it is being made, and after a refusal, when `expires` is the time to try again."""
    was_read: bool = False
    begun: float = field(default_factory=lambda: time.monotonic())
    settled: Signal = field(default_factory=Signal)
    """Fires when the latest request to make or extend it has ended."""

    async def create(self, inside: Json) -> None:
        api, model = self.exchange.api, self.exchange.resource
        try:
            with _GUARD:
                if api.vertexai and not model.startswith("projects/"):
                    model = f"projects/{api.project}/locations/{api.location}/{model}"
                made = await self.exchange.request("post", "cachedContents", inside | self._ttl | {"model": model})
                self.name = made["name"]
                if type(counted := dig(made, "usageMetadata", "totalTokenCount")) is int:
                    self.tokens = counted
                self._charge(self.lifetime, created=True)
        finally:
            self.settled.fire()

    async def extend(self, name: str, expires: float) -> None:
        try:
            with _GUARD:
                await self.exchange.request("patch", name, self._ttl)
                added, self.expires = expires - self.expires, expires
                self._charge(added)
        finally:
            self.settled.fire()

    async def delete(self, driver: Driver) -> None:
        name, self.name = self.name, None
        if name and (left := self.expires - time.time()) > 0:
            with _GUARD:
                await self.exchange.request("delete", name, {}, driver)
                self._charge(-min(left, self.lifetime))

    @property
    def _ttl(self) -> Json:
        return {"ttl": f"{self.lifetime:.0f}s"}

    def _charge(self, seconds: float, created: bool = False) -> None:
        record = record_beside(self.call, "storage")
        record.counters, record.token_hours = {"promptTokenCount": self.tokens * created}, self.tokens * seconds / HOUR
        account(self.call, record)


class StoredCaches:
    """One client's."""

    def __init__(self) -> None:
        self._stored: dict[tuple[int, int], Stored] = {}
        self._is_reused = False
        """A client made for one request would pay for a cache, and delete it on closing."""
        self._lock = RLock()  # the collector closes a dropped client, wherever it interrupts

    async def send(self, exchange: "Generate", call: Call, body: Json) -> Any:
        found = None
        with _GUARD:
            found = await self._find(exchange, call)
        if not found:
            return await exchange.generate(body)
        stored, shortened = found
        try:
            result = await exchange.generate(shortened)
        except Exception as error:
            status, message = exchange.refusal(error)
            if status not in (403, 404) and not may_be_our_doing(status, message):
                raise
        else:
            stored.was_read = True
            call.record.changes += ("read a stored cache",)
            return result
        call.prepare_again()
        result = await exchange.generate(call.request.body)  # if this is refused too, the cache was not the cause
        if stored.was_read and status != 400:  # it has expired or been deleted, and may be made anew
            stored.expires = 0
        else:
            exchange.driver.spawn(stored.delete(exchange.driver))
        return result

    async def _find(self, exchange: "Generate", call: Call) -> tuple[Stored, Json] | None:
        is_reused, self._is_reused = self._is_reused, True
        prepared, now, driver = call.prepared, time.time(), exchange.driver
        if not (is_reused and prepared and driver.can_wait) or call.resent or prepared.previous_id or prepared.barred:
            return None
        prompt, identity = prepared.prompt, digest(*map(call.request.body.get, ("tools", "toolConfig")))
        # Naming a stored cache turns the implicit one off, so it must hold most of the prompt.
        positions = [
            at for at in range(prompt.end - 1, prompt.head_end - 1, -1) if prompt.sizes[at] * 2 > prompt.sizes[-1]
        ]
        with self._lock:
            self._stored = {key: stored for key, stored in self._stored.items() if stored.expires > now + MARGIN}
            position = next((at for at in positions if (prompt.keys[at], identity) in self._stored), 0)
            if is_new := not position:
                position, lifetime = _worth_storing(call, prepared)
                if position not in positions or len(self._stored) >= MOST_CACHES:
                    return None
            inside, rest = _split(prepared, position)
            key, content = (prompt.keys[position], identity), sha256(orjson.dumps(inside, repr)).digest()
            if is_new:
                tokens = round(prepared.tokens(position))
                self._stored[key] = Stored(exchange, call, content, lifetime, now + lifetime, tokens)
            if (stored := self._stored[key]).content != content:
                return None
            stored.exchange, stored.call = exchange, call
            if is_new:
                driver.spawn(stored.create(inside))
            elif stored.name and stored.settled.fired and stored.expires - now < stored.lifetime * 0.9:
                stored.settled = Signal()
                driver.spawn(stored.extend(stored.name, now + stored.lifetime))
        start = time.monotonic()
        if not (stored.name or stored.settled.fired) and (left := stored.begun + call.longest_wait - start) > 0:
            await driver.wait(left, stored.settled)
            call.record.held += time.monotonic() - start
        return (stored, rest | {"cachedContent": name}) if (name := stored.name) else None

    async def delete_all(self, driver: Driver) -> None:
        with self._lock:
            every, self._stored = self._stored, {}
        deadline = time.monotonic() + CLOSING_WAIT
        for stored in every.values():
            if (left := deadline - time.monotonic()) > 0:  # the rest expire by themselves
                await driver.wait(left, stored.settled)
                await stored.delete(driver)


def _worth_storing(call: Call, prepared: Preparation) -> tuple[int, float]:
    """The prefix to store, or 0, and for how long: as long as one query's saving pays for."""
    prompt, trail = prepared.prompt, prepared.trail
    position = min(trail.match if trail.situation == "opens" else min(trail.match, prompt.head_end), prompt.end - 1)
    row = prompt.row_of(position + 1)
    if any("functionResponse" in part or "functionCall" in part for part in prompt.draft.parts(row)):
        position = min(position, prompt.head_end)  # a call and its results stay in one request
    rates = call.record.tariff.rates(round(prepared.tokens(-1)))
    if not rates or not position or prepared.tokens(position) < prepared.rules.minimum:
        return 0, 0.0
    saving, storage = rates["input"] - rates["read"], rates["storage"]
    lifetime = min(saving / storage * HOUR, LONGEST) if storage else LONGEST
    last_sent = trail.last_sender(position).time
    return position if saving > 0 and max(prepared.now - last_sent, 4 * MARGIN) < lifetime else 0, lifetime


def _split(prepared: Preparation, position: int) -> tuple[Json, Json]:
    """What goes into the cache, and what is left of the request."""
    body, prompt = prepared.planned.body(keep_strings=False), prepared.prompt
    row = prompt.row_of(position + 1)
    turn, part = row - FIRST_MESSAGE, position - prompt.starts[row]
    before, divided, after = body["contents"][:turn], body["contents"][turn], body["contents"][turn + 1 :]
    if part:
        before = [*before, divided | {"parts": divided["parts"][:part]}]
    inside = {name: body[name] for name in _INSIDE if name in body} | ({"contents": before} if before else {})
    return inside, without(body, *_INSIDE) | {"contents": [divided | {"parts": divided["parts"][part:]}, *after]}
