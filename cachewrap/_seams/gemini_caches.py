"""Gemini's stored caches: made for a prefix that is asked about often enough to pay for its storage."""

import time
from dataclasses import dataclass, field
from threading import Lock
from typing import TYPE_CHECKING, Any

from .._call import Call
from .._core.blocks import digest
from .._core.dialect import FIRST_MESSAGE, Json, without
from .._core.rules import HOUR
from .._drivers import Driver, Signal, fire
from .._guard import Guard
from .._prepare import Preparation

if TYPE_CHECKING:
    from .gemini import Generate

MOST_CACHES = 32
LONGEST = 3 * HOUR
MARGIN = 15.0
"""A cache this close to its end is not used, in case the clocks differ."""
_INSIDE = ("systemInstruction", "tools", "toolConfig")
_GUARD = Guard("a stored cache could not be made, extended or deleted")


@dataclass
class Stored:
    exchange: "Generate"
    call: Call
    """The last to use it, through which its costs are reported."""
    lifetime: float
    expires: float
    name: str | None = None
    """None while it is being made, and after a refusal, when `expires` is the time to try again."""
    tokens: int = 0
    settled: Signal = field(default_factory=Signal)

    def charge(self, seconds: float, created: bool = False) -> None:
        record = self.call.upkeep_record("storage")
        record.counters, record.token_hours = {"promptTokenCount": self.tokens * created}, self.tokens * seconds / HOUR
        self.call.account(record)


class StoredCaches:
    def __init__(self) -> None:
        self._stored: dict[tuple[int, int], Stored] = {}
        self._lock = Lock()

    async def send(self, exchange: "Generate", call: Call, body: Json) -> Any:
        found = None
        with _GUARD:
            found = await self._find(exchange, call)
        if found:
            stored, shortened = found
            try:
                result = await exchange.generate(shortened)
            except Exception as error:
                status, _ = exchange.refusal(error) or (0, "")
                if status not in (400, 403, 404):
                    raise
                if status == 400:
                    await self._delete(stored, exchange.driver)
                else:  # it has expired or been deleted
                    stored.expires = 0
            else:
                call.record.changes += ("read a stored cache",)
                return result
        return await exchange.generate(body)

    async def _find(self, exchange: "Generate", call: Call) -> tuple[Stored, Json] | None:
        if not (prepared := call.prepared) or prepared.previous_id or prepared.barred:
            return None
        prompt, now, driver = prepared.prompt, time.time(), exchange.driver
        identity = digest(*map(call.request.body.get, ("tools", "toolConfig")))
        # Naming a stored cache turns the implicit one off, so it must hold most of the prompt.
        positions = [
            at for at in range(prompt.end - 1, prompt.head_end - 1, -1) if prompt.sizes[at] * 2 > prompt.sizes[-1]
        ]
        with self._lock:
            self._stored = {key: stored for key, stored in self._stored.items() if stored.expires > now + MARGIN}
            position = next((at for at in positions if (prompt.keys[at], identity) in self._stored), 0)
            if is_new := not position:
                position, lifetime = _worth_storing(call, prepared)
                if position not in positions or len(self._stored) >= MOST_CACHES or not driver.can_wait:
                    return None
                self._stored[prompt.keys[position], identity] = Stored(exchange, call, lifetime, now + lifetime)
            stored = self._stored[prompt.keys[position], identity]
            stored.exchange, stored.call = exchange, call
            added = now + stored.lifetime - stored.expires
            if extends := bool(stored.name) and added > stored.lifetime / 10:
                stored.expires += added
        inside, rest = _split(prepared, position)
        if is_new:
            driver.spawn(self._create(stored, inside))
        elif extends:
            driver.spawn(self._extend(stored, added))
        if not stored.settled.done():
            start = time.monotonic()
            await driver.wait(stored.settled, min(call.options.hold, exchange.timeout or call.options.hold))
            call.record.held += time.monotonic() - start
        return (stored, rest | {"cachedContent": stored.name}) if stored.name else None

    async def _create(self, stored: Stored, inside: Json) -> None:
        api, model = stored.exchange.api, stored.exchange.resource
        if api.vertexai and not model.startswith("projects/"):
            model = f"projects/{api.project}/locations/{api.location}/{model}"
        try:
            with _GUARD:
                made = await stored.exchange.request(
                    "post", "cachedContents", inside | {"model": model, "ttl": f"{stored.lifetime:.0f}s"}
                )
                stored.name, stored.tokens = made["name"], made["usageMetadata"]["totalTokenCount"]
                stored.charge(stored.lifetime, created=True)
        finally:
            fire(stored.settled)

    async def _extend(self, stored: Stored, added: float) -> None:
        with _GUARD:
            await stored.exchange.request("patch", str(stored.name), {"ttl": f"{stored.lifetime:.0f}s"})
            stored.charge(added)

    async def _delete(self, stored: Stored, driver: Driver) -> None:
        name, stored.name = stored.name, None
        if name and (left := stored.expires - time.time()) > 0:
            with _GUARD:
                await stored.exchange.request("delete", name, {}, driver)
                stored.charge(-left)

    async def delete_all(self, driver: Driver) -> None:
        with self._lock:
            stored, self._stored = self._stored, {}
        for one in stored.values():
            if not one.settled.done():
                await driver.wait(one.settled, 5)
            await self._delete(one, driver)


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
    lifetime = min((rates["input"] - rates["read"]) / rates["storage"] * HOUR, LONGEST)
    last_sent = next(visit.time for visit, _, stop in trail.visitors if stop >= position)
    return position if prepared.now - last_sent < lifetime else 0, lifetime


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
