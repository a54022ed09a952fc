"""Renews a prefix shortly before it expires, for as long as a step runs and the pings cost less than a miss would.

The count of pings is kept with the last request that sent the prefix, so all who keep it alive share one budget, and a
real call starts it again.
"""

import time

from cachewrap._base.data import digest
from cachewrap._base.drivers import Signal
from cachewrap._base.guard import Guard
from cachewrap._call.own_requests import OwnRequests, may_renew
from cachewrap._call.steps import Step
from cachewrap._core.match import common_prefix
from cachewrap._core.memory import PastRequest
from cachewrap._core.pipeline import Planned

EARLY = 0.1
"""The share of a lifetime by which a ping comes before the end."""
LOOK_EVERY = 1.0
"""Timers stop while a machine sleeps and expiry does not, so the clock is read again this often."""
MOST_WRITTEN = 0.05
"""A ping that writes more than this share of what it reads has lost the entry."""
GIVEN_UP = 1_000_000
"""A count of pings that no budget allows."""
_GUARD = Guard("a keep-alive ping failed, so that prefix is no longer kept alive")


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
        was_read = False
        try:
            usage = await self.own.renew("keep-alive", self.planned, self.position)
            was_read = (
                usage is not None and bool(usage.read) and (usage.written or 0) <= (usage.read or 0) * MOST_WRITTEN
            )
        finally:
            if not was_read:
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
