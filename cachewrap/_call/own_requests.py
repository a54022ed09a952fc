"""Warm-ups and keep-alive pings. Each is made from a call's prompt, and counted apart from it.

Pings renew a prefix shortly before it expires, for as long as a step runs and they cost less than a miss would. Their
count is kept with the last request that sent the prefix, so all who keep it alive share one budget, and a real call
starts it again.
"""

import time
from typing import Any, NamedTuple, Protocol

from cachewrap._base.data import Json, digest
from cachewrap._base.drivers import Driver, Signal
from cachewrap._base.guard import Guard
from cachewrap._base.stats import Purpose
from cachewrap._base.usage import Usage
from cachewrap._call.reporter import Reporter
from cachewrap._call.steps import Step
from cachewrap._core.match import common_prefix
from cachewrap._core.memory import PastRequest
from cachewrap._core.pipeline import Planned
from cachewrap._core.write import write_warm_up
from cachewrap._stats.collector import Record
from cachewrap._store.store import MemoryStore

EARLY = 0.1
"""The share of a lifetime by which a ping comes before the end."""
LOOK_EVERY = 1.0
"""Timers stop while a machine sleeps and expiry does not, so the clock is read again this often."""
MOST_WRITTEN = 0.05
"""A ping that writes more than this share of what it reads has lost the entry."""
GIVEN_UP = 1_000_000
"""A count of pings that no budget allows."""
_GUARD = Guard("a keep-alive ping failed, so that prefix is no longer kept alive")


class Sdk(Protocol):
    """What they need of the call's `SdkRequest`."""

    driver: Driver

    async def send_own(self, body: Json, headers: dict[str, str]) -> Any: ...
    def refusal(self, error: BaseException) -> tuple[int, str]: ...
    def is_closed(self) -> bool: ...


class OwnRequests(NamedTuple):
    sdk: Sdk
    record: Record
    """The call's record, whose labels and prices they share."""
    reporter: Reporter
    store: MemoryStore
    has_placeholder: bool
    """The call is a pre-warm, whose last turn we made up."""

    async def renew(self, purpose: Purpose, planned: Planned, stop: int) -> Usage | None:
        """Writes or reads the prompt up to a position. It gives None if the caller has closed the client."""
        rules, began = planned.target.rules, time.time()
        lifetime = next((one.lifetime for one in planned.past.entries if one.position >= stop), rules.default_lifetime)
        plan = planned.planner.up_to(stop, lifetime) if planned.adds_breakpoints else planned.plan
        outgoing = write_warm_up(planned, plan, self.has_placeholder)
        record = self.record.beside(purpose, began)
        try:
            record.see(await self.sdk.send_own(outgoing.body, outgoing.headers))
        except Exception as error:
            if self.sdk.is_closed():
                return None
            if self.sdk.refusal(error)[0] == 400 and rules.zero_output:
                planned.traffic.require_output()
            planned.traffic.record_failure("warm-ups", began, time.time())
            raise
        planned.traffic.record_success("warm-ups")
        self.reporter.report_own(record)
        return record.usage()


def may_renew(planned: Planned) -> bool:
    """Whether a request of our own may be made from this one unasked. Not if it ends in a partial answer."""
    draft = planned.given.draft
    is_whole = draft.reply.stop < len(draft.rows) or not draft.reply
    is_suspended = "warm-ups" in planned.traffic.suspended(time.time())
    return is_whole and draft.editor.warms_cheaply(draft.given) and not is_suspended


def keep_alive(own: OwnRequests, step: Step, planned: Planned) -> None:
    """Keeps a call's last entry alive, in the place of any entry that its prompt extends."""
    if planned.past.entries and step.running and may_renew(planned):
        keeper, prompt = Keeper(planned, own, step), planned.prompt
        step.keep(keeper, lambda other: other.position <= prompt.end and prompt.key(other.position) == other.key)
        own.sdk.driver.spawn(keeper.run())


class Keeper:
    def __init__(self, planned: Planned, own: OwnRequests, step: Step) -> None:
        self.planned = planned
        self.own = own
        self.step = step
        self.driver = own.sdk.driver
        self.store = own.store
        self.position, self.lifetime, self.expires = planned.past.entries[-1][:3]
        self.key = planned.prompt.key(self.position)
        self._stopped = Signal()

    def stop(self) -> None:
        self._stopped.fire()

    async def run(self) -> None:
        with _GUARD:
            while self.step.running and not self._stopped.fired:
                if (wait := self.expires - time.time() - self.lifetime * EARLY) > 0:
                    await self.driver.wait(min(wait, LOOK_EVERY), self._stopped)
                elif expires := await self._take_turn():
                    await self._ping()
                    self.expires = expires

    async def _take_turn(self) -> float | None:
        """Counts a ping as sent and gives the new expiry, unless the prefix was renewed or the budget is spent."""
        store, traffic = self.store, self.planned.traffic
        await store.fetch(traffic.endpoint.key, traffic.route.key, [self.key]).result(self.driver)
        latest = self._latest()
        if self._expiry(latest) <= self.expires:
            reserved = store.reserve(digest(self.key, latest.name, latest.pings), 0)
            if await reserved.result(self.driver) is False:
                await self.driver.wait(LOOK_EVERY, self._stopped)
                return None
        with store.memory.lock:
            latest, now = self._latest(), time.time()
            if (expires := self._expiry(latest)) > self.expires:
                self.expires = expires
                return None
            if expires <= now or latest.pings >= self._affordable_pings():
                self.stop()
                return None
            store.memory.count_pings(latest, 1)
            self._note_renewal(latest, now)
        store.save(traffic, latest)
        return now + self.lifetime

    async def _ping(self) -> None:
        usage = None
        try:
            usage = await self.own.renew("keep-alive", self.planned, self.position)
        finally:
            if not (usage and usage.read) or (usage.written or 0) > usage.read * MOST_WRITTEN:
                self.store.memory.count_pings(self._latest(), GIVEN_UP)
                self.stop()

    def _affordable_pings(self) -> float:
        """As many pings as cost no more than the miss, which spares whatever has a longer lifetime.

        A miss costs 1.25 - 0.1 a token and a ping 0.1, so that is 11 pings.
        """
        prompt, kept = self.planned.prompt, self.position
        spared = max(
            (entry.position for entry in self.planned.past.entries if entry.lifetime > self.lifetime), default=0
        )
        miss = (kept - spared) * (prompt.rules.premiums.get(self.lifetime, 1.0) - prompt.rules.read)
        return max(miss, 0) // max(kept * prompt.rules.read + prompt.end - kept, 1)

    def _latest(self) -> PastRequest:
        return self.store.memory.index.get(self.key) or self.planned.past

    def _expiry(self, past: PastRequest) -> float:
        return max((entry.expires for entry in past.entries if entry.position == self.position), default=0.0)

    def _note_renewal(self, latest: PastRequest, now: float) -> None:
        for past in {latest, *filter(None, map(self.store.memory.index.get, self.planned.past.index_keys))}:
            self.store.memory.renew(past, min(common_prefix(self.planned.prompt, past), self.position), now)
