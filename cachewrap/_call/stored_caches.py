"""Gemini's stored caches: made for a prefix that is asked about often enough to pay for its storage."""

import time
from dataclasses import dataclass, field
from hashlib import sha256
from threading import RLock
from typing import Protocol

import orjson

from cachewrap._base.data import Json, digest
from cachewrap._base.drivers import Driver, Signal
from cachewrap._base.guard import Guard
from cachewrap._base.rules import HOUR
from cachewrap._call.reporter import Reporter
from cachewrap._core.editor import FIRST_MESSAGE
from cachewrap._core.pipeline import Planned
from cachewrap._core.rates import Relation
from cachewrap._core.write import Outgoing, mark
from cachewrap._dialects.gemini import split_for_storage
from cachewrap._stats.collector import Record
from cachewrap._stats.prices import Pricing

MOST_CACHES = 32
LONGEST = 3 * HOUR
MARGIN = 15.0
"""A cache this close to its end is not used, in case the clocks differ."""
EXTENDED_BELOW = 0.9
"""A cache that is used is extended once less than this share of its lifetime is left."""
CLOSING_WAIT = 5.0
_GUARD = Guard("a stored cache could not be made, extended or deleted")


class CacheApi(Protocol):
    driver: Driver

    async def create_cache(self, inside: Json, seconds: float) -> tuple[str, int | None]:
        """Gives its name, and its tokens if the provider has counted them."""

    async def extend_cache(self, name: str, seconds: float) -> None: ...

    async def delete_cache(self, name: str, driver: Driver) -> None: ...


@dataclass
class Stored:
    api: CacheApi
    record: Record
    reporter: Reporter
    """These three are of the last call to use it, through which its costs are reported."""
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
        try:
            with _GUARD:
                self.name, counted = await self.api.create_cache(inside, self.lifetime)
                self.tokens = self.tokens if counted is None else counted
                self._charge(self.lifetime, created=True)
        finally:
            self.settled.fire()

    async def extend(self, name: str, expires: float) -> None:
        try:
            with _GUARD:
                await self.api.extend_cache(name, self.lifetime)
                added, self.expires = expires - self.expires, expires
                self._charge(added)
        finally:
            self.settled.fire()

    async def delete(self, driver: Driver) -> None:
        name, self.name = self.name, None
        if name and (left := self.expires - time.time()) > 0:
            with _GUARD:
                await self.api.delete_cache(name, driver)
                self._charge(-min(left, self.lifetime))

    def note_read(self) -> None:
        self.was_read = True

    def give_up(self, status: int) -> None:
        """A request that named it was refused with this status, and taken without it."""
        if self.was_read and status != 400:  # it has expired or been deleted, and may be made anew
            self.expires = 0
        else:
            self.api.driver.spawn(self.delete(self.api.driver))

    def _charge(self, seconds: float, created: bool = False) -> None:
        record = self.record.beside("storage", time.time())
        record.see_storage(self.tokens if created else 0, token_hours=self.tokens * seconds / HOUR)
        self.reporter.report_own(record)


class StoredCaches:
    """One client's."""

    def __init__(self) -> None:
        self._stored: dict[tuple[int, int, int], Stored] = {}
        """By position, key and a digest of the tools."""
        self._is_reused = False
        """A client made for one request would pay for a cache, and delete it on closing."""
        self._lock = RLock()  # the garbage collector closes a dropped client, wherever it interrupts

    async def use(
        self, api: CacheApi, planned: Planned, outgoing: Outgoing, record: Record, reporter: Reporter, limit: float
    ) -> Stored | None:
        """Makes the request name a stored cache in place of its start, if there is one or one is worth making."""
        is_reused, self._is_reused = self._is_reused, True
        if not (is_reused and api.driver.can_wait) or planned.given.previous_id or planned.arranged.fallback:
            return None
        with _GUARD:
            with self._lock:
                if not (found := self._find(api, planned, outgoing.body, record, reporter)):
                    return None
            (stored, rest), start = found, time.monotonic()
            if not (stored.name or stored.settled.fired) and (left := stored.begun + limit - start) > 0:
                await api.driver.wait(left, stored.settled)
                record.add_wait(time.monotonic() - start)
            if name := stored.name:
                outgoing.change(rest | {"cachedContent": name}, "read a stored cache")
                record.note_request(outgoing.changes)
                record.note_expiry(stored.expires)
                return stored
        return None

    def _find(
        self, api: CacheApi, planned: Planned, body: Json, record: Record, reporter: Reporter
    ) -> tuple[Stored, Json] | None:
        prompt, identity, now = planned.prompt, digest(*map(body.get, ("tools", "toolConfig"))), time.time()
        # Naming a stored cache turns the implicit one off, so it must hold most of the prompt.
        least = max(prompt.head_end, prompt.end // 2 + 1)
        self._stored = {key: stored for key, stored in self._stored.items() if stored.expires > now + MARGIN}
        fitting = (
            at
            for at, key, same in self._stored
            if least <= at < prompt.end and (key, same) == (prompt.key(at), identity)
        )
        position = max(fitting, default=0)
        if is_new := not position:
            position, lifetime = _worth_storing(planned, record.pricing)
            if position < least or len(self._stored) >= MOST_CACHES:
                return None
        row, part = prompt.locate(prompt.count(position))
        cuts = [position] if prompt.is_inside(position) else []
        whole = mark(prompt, {}, cuts)[0].body(keep_strings=False)
        inside, rest = split_for_storage(whole, row - FIRST_MESSAGE, part + len(cuts))
        key, content = (position, prompt.key(position), identity), sha256(orjson.dumps(inside, repr)).digest()
        if is_new:
            tokens = round(position * planned.tokens_per_byte)
            self._stored[key] = Stored(api, record, reporter, content, lifetime, now + lifetime, tokens)
        if (stored := self._stored[key]).content != content:
            return None
        stored.api, stored.record, stored.reporter = api, record, reporter
        if is_new:
            api.driver.spawn(stored.create(inside))
        elif stored.name and stored.settled.fired and stored.expires - now < stored.lifetime * EXTENDED_BELOW:
            stored.settled = Signal()
            api.driver.spawn(stored.extend(stored.name, now + stored.lifetime))
        return stored, rest

    async def delete_all(self, driver: Driver) -> None:
        with self._lock:
            every, self._stored = self._stored, {}
        deadline = time.monotonic() + CLOSING_WAIT
        for stored in every.values():
            if (left := deadline - time.monotonic()) > 0:  # the rest expire by themselves
                await driver.wait(left, stored.settled)
                await stored.delete(driver)


def _worth_storing(planned: Planned, pricing: Pricing) -> tuple[int, float]:
    """The prefix to store, or 0, and for how long: as long as one query's saving pays for."""
    prompt, match = planned.prompt, planned.match
    position = match.end if match.relation == Relation.OPENING else min(match.end, prompt.head_end)
    position = prompt.ends[-2] if position == prompt.end else prompt.cut_at(position)
    parts = prompt.draft.parts(prompt.row_of(prompt.count(position)))
    if any("functionResponse" in part or "functionCall" in part for part in parts):
        position = min(position, prompt.head_end)  # a call and its results stay in one request
    rates = pricing.rates(round(prompt.end * planned.tokens_per_byte))
    if not rates or not position or position < planned.planner.minimum:
        return 0, 0.0
    saving, storage = rates["input"] - rates["read"], rates["storage"]
    lifetime = min(saving / storage * HOUR, LONGEST) if storage else LONGEST
    idle = planned.past.time - match.last_sender(position).time
    return position if saving > 0 and max(idle, 4 * MARGIN) < lifetime else 0, lifetime
