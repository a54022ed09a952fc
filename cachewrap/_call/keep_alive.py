"""Renews a prefix shortly before it expires, for as long as a step runs and the pings cost less than a miss would.

The count of pings is kept with the last request that sent the prefix, so all who keep it alive share one budget, and a
real call starts it again.
"""

import time

from cachewrap._base.data import digest
from cachewrap._base.drivers import Driver, Signal
from cachewrap._base.guard import Guard
from cachewrap._call.own_requests import OwnRequests, may_renew
from cachewrap._call.steps import Step
from cachewrap._core.plan.match import common_prefix
from cachewrap._core.plan.memory import PastRequest
from cachewrap._core.stages import Planned

EARLY = 0.1
"""The share of a lifetime by which a ping comes before the end."""
LOOK_EVERY = 1.0
"""Timers stop while a machine sleeps and expiry does not, so the clock is read again this often."""
GIVEN_UP = 1_000_000
"""A count of pings that no budget allows."""
_GUARD = Guard("a keep-alive ping failed, so that prefix is no longer kept alive")


def keep_alive(own: OwnRequests, step: Step, driver: Driver, planned: Planned) -> None:
    if planned.past.entries and step.running and may_renew(planned):
        keeper, prompt = Keeper(planned, own, step, driver), planned.prompt
        step.keep(
            keeper, superseded=lambda other: other.position <= prompt.end and prompt.key(other.position) == other.key
        )
        driver.spawn(keeper.run())


class Keeper:
    def __init__(self, planned: Planned, own: OwnRequests, step: Step, driver: Driver) -> None:
        self.planned, self.own, self.step, self.driver, self.store = planned, own, step, driver, own.store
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
        with store.lock:
            latest, now = self._latest(), time.time()
            if (expires := self._expiry(latest)) > self.expires:
                self.expires = expires
                return None
            if expires <= now or latest.pings >= self._affordable_pings():
                self.stop()
                return None
            latest.pings += 1
            self._note_renewal(latest, now)
        store.save(traffic, latest)
        return now + self.lifetime

    async def _ping(self) -> None:
        was_read = False
        try:
            usage = await self.own.renew("keep-alive", self.planned, self.position)
            was_read = usage is not None and bool(usage.read) and (usage.written or 0) <= (usage.read or 0) / 20
        finally:
            if not was_read:
                self._latest().pings = GIVEN_UP
                self.stop()

    def _affordable_pings(self) -> float:
        """As many as cost no more than the miss, which spares whatever has a longer lifetime."""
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
            renewed = min(common_prefix(self.planned.prompt, past), self.position)
            past.entries = [
                entry._replace(expires=now + entry.lifetime) if entry.position <= renewed else entry
                for entry in past.entries
            ]
