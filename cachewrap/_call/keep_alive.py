"""Renews a prefix shortly before it expires, for as long as a step runs and the pings cost less than a miss would.

The count of pings is kept with the last request that sent the prefix, so all who keep it alive share one budget, and a
real call starts it again.
"""

import time
from typing import TYPE_CHECKING

from cachewrap._base.drivers import Signal
from cachewrap._base.guard import Guard
from cachewrap._call.own_requests import may_renew, renew
from cachewrap._call.steps import Step
from cachewrap._core.plan.memory import Visit
from cachewrap._core.prompt.blocks import digest

if TYPE_CHECKING:
    from cachewrap._call.call import Call
    from cachewrap._core.pipeline import Preparation

EARLY = 0.1
"""The share of a lifetime by which a ping comes before the end."""
LOOK_EVERY = 1.0
"""Timers stop while a machine sleeps and expiry does not, so the clock is read again this often."""
GIVEN_UP = 1_000_000
"""A count of pings that no budget allows."""
_GUARD = Guard("a keep-alive ping failed, so that prefix is no longer kept alive")


def keep_alive(call: "Call", prepared: "Preparation", step: Step) -> None:
    exchange, entries = call.exchange, prepared.visit.entries
    can_ping = may_renew(prepared) and not exchange.caches_by_itself(call)
    if entries and can_ping and step.running and exchange.driver.can_wait:
        keeper = Keeper(call, prepared, step, *entries[-1])
        step.keep(keeper, superseded=set(prepared.prompt.keys).__contains__)
        exchange.driver.spawn(keeper.run())


class Keeper:
    def __init__(
        self, call: "Call", prepared: "Preparation", step: Step, position: int, lifetime: int, expires: float
    ) -> None:
        self.call, self.prepared, self.step = call, prepared, step
        self.position, self.lifetime, self.expires = position, lifetime, expires
        self.key = prepared.prompt.keys[position]
        self._stopped = Signal()

    def stop(self) -> None:
        self._stopped.fire()

    async def run(self) -> None:
        with _GUARD:
            while await self._is_due():
                if not (expires := await self._take_turn()):
                    continue
                was_read = False
                try:
                    usage = await renew(self.call, "keep-alive", self.prepared, self.position)
                    was_read = bool(usage.read) and (usage.written or 0) <= (usage.read or 0) / 20
                finally:
                    if not was_read:
                        self._latest().pings = GIVEN_UP
                        self.stop()
                self.expires = expires

    async def _take_turn(self) -> float | None:
        """Counts a ping as sent and gives the new expiry, unless the prefix was renewed or the budget is spent."""
        store, prepared, driver = self.call.options.store, self.prepared, self.call.exchange.driver
        if store.fleet:
            await store.fleet.fetch(prepared.endpoint.key, prepared.route.key, [self.key]).result(driver)
            if self._expiry(self._latest()) <= self.expires:
                reserved = store.fleet.reserve_warm_up(digest(self.key, self._latest().name, self._latest().pings), 0)
                if await reserved.result(driver) is False:
                    await driver.wait(LOOK_EVERY, self._stopped)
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
            self._renew(now)
        return now + self.lifetime

    def _affordable_pings(self) -> float:
        """As many as cost no more than the miss, which spares whatever has a longer lifetime."""
        tokens, rules = self.prepared.tokens, self.prepared.rules
        spared = max((at for at, lifetime, _ in self.prepared.visit.entries if lifetime > self.lifetime), default=0)
        kept = tokens(self.position)
        miss = (kept - tokens(spared)) * (rules.premiums.get(self.lifetime, 1.0) - rules.read)
        return max(miss, 0) // max(kept * rules.read + tokens(-1) - kept, 1)

    async def _is_due(self) -> bool:
        while self.step.running and not self._stopped.fired:
            if (left := self.expires - time.time()) <= self.lifetime * EARLY:
                return True
            await self.call.exchange.driver.wait(min(left - self.lifetime * EARLY, LOOK_EVERY), self._stopped)
        return False

    def _latest(self) -> Visit:
        return self.call.options.store.memory.index.get(self.key) or self.prepared.visit

    def _expiry(self, visit: Visit) -> float:
        return max((expires for at, _, expires in visit.entries if at == self.position), default=0.0)

    def _renew(self, now: float) -> None:
        store, prepared, keys, latest = (
            self.call.options.store,
            self.prepared,
            self.prepared.prompt.keys,
            self._latest(),
        )
        for visit in {latest, *filter(None, map(store.memory.index.get, prepared.landmarks))}:
            visit.entries = [
                (at, life, now + life if at <= self.position and visit.keys[at] == keys[at] else expires)
                for at, life, expires in visit.entries
            ]
        if store.fleet:
            store.fleet.save(prepared.endpoint, prepared.route, latest)
