"""Renews a prefix shortly before it expires, for as long as a step runs and the pings cost less than a miss would."""

import time
from typing import TYPE_CHECKING

from ._drivers import Signal
from ._guard import Guard
from ._steps import Step
from ._upkeep import renew

if TYPE_CHECKING:
    from ._call import Call
    from ._prepare import Preparation

EARLY = 0.1
"""The share of a lifetime by which a ping comes before the end."""
LOOK_EVERY = 1.0
"""Timers stop while a machine sleeps and expiry does not, so the clock is read again this often."""
_GUARD = Guard("a keep-alive ping failed, so that prefix is no longer kept alive")


def keep_alive(call: "Call", prepared: "Preparation", step: Step) -> None:
    exchange, entries = call.exchange, prepared.visit.entries
    can_ping = prepared.dialect.warms_cheaply(prepared.given.given) and not exchange.caches_by_itself(call)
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
            affordable = left = self._affordable_pings()
            while await self._is_due():
                if self._was_renewed():  # by a real call, which the pings so far have paid for
                    left = affordable
                    continue
                if not left or not self.prepared.visit.entries:  # or the call's counters showed nothing cached
                    return
                left, now = left - 1, time.time()
                usage = await renew(self.call, "keep-alive", self.prepared, self.position)
                if not usage.read or (usage.written or 0) > usage.read / 20:
                    return
                self._renew(now)

    def _affordable_pings(self) -> float:
        """As many as cost no more than the miss, which spares whatever has a longer lifetime."""
        tokens, rules = self.prepared.tokens, self.prepared.rules
        spared = max((at for at, lifetime, _ in self.prepared.visit.entries if lifetime > self.lifetime), default=0)
        kept = tokens(self.position)
        miss = (kept - tokens(spared)) * (rules.premiums.get(self.lifetime, 1.0) - rules.read)
        return max(miss, 0) // max(kept * rules.read + tokens(-1) - kept, 1)

    async def _is_due(self) -> bool:
        while self.step.running and not self._stopped.fired:
            left = self.expires - time.time()
            if left <= self.lifetime * EARLY:
                return left > 0 or self._latest_expiry() > time.time()
            await self.call.exchange.driver.wait(min(left - self.lifetime * EARLY, LOOK_EVERY), self._stopped)
        return False

    def _latest_expiry(self) -> float:
        latest = self.call.options.store.memory.index.get(self.key)
        return max(
            (expires for at, _, expires in (latest.entries if latest else ()) if at == self.position), default=0.0
        )

    def _was_renewed(self) -> bool:
        earlier, self.expires = self.expires, max(self.expires, self._latest_expiry())
        return self.expires > earlier

    def _renew(self, now: float) -> None:
        store, prepared, keys = self.call.options.store, self.prepared, self.prepared.prompt.keys
        self.expires = now + self.lifetime
        with store.lock:
            for visit in set(filter(None, map(store.memory.index.get, prepared.landmarks))):
                visit.entries = [
                    (at, life, now + life if at <= self.position and visit.keys[at] == keys[at] else expires)
                    for at, life, expires in visit.entries
                ]
        if store.fleet:
            store.fleet.save(prepared.endpoint, prepared.route, prepared.visit)
