"""Holds a call while another is writing the prefix that it would write too.

A streaming leader releases its followers at its first output. One that does not stream gives no sign until it ends,
so its claim lapses when its entry *should* be readable. One follower then takes over and, if others are waiting, sends
a warm-up: a cheap read if the estimate was right, and the burst's only further write if it was not.

With a shared store, only the call that is first in its own process goes on to ask the other processes.
"""

import time
from collections.abc import Callable
from math import inf

from cachewrap._base.guard import Guard
from cachewrap._call.own_requests import OwnRequests, may_renew
from cachewrap._core.pipeline import Planned
from cachewrap._core.rates import Relation
from cachewrap._store.claims import Claimant, Claims

PREFILL_TOKENS_PER_SECOND = 15_000
FIRST_TOKEN_SECONDS = 1.0
POLL_SECONDS = 0.04
MARGIN = 1.5
"""How much longer than a measured first token the next is given."""
MOST_CARRIED = 1.5
"""A warm-up carries the whole prompt, which may be only so many times as long as the prefix that it is for."""
SLOWNESSES = (0.5, 3.0)
"""One measurement counts as no quicker and no slower than this, over what was assumed."""
_GUARD = Guard("a warm-up failed, so a waiting call goes first instead")


def worth_holding(planned: Planned, claims: Claims) -> dict[int, int]:
    """The key and position of each prefix that is worth a wait, the longest first."""
    plan, prompt = planned.plan, planned.prompt
    positions = [at for at in plan.writes if at >= plan.read + planned.planner.minimum]
    if claims.by_key:
        cached = (entry.position for entry in planned.match.cached.entries if entry.position <= plan.read)
        positions += [at for at in cached if prompt.key(at) in claims.by_key]
    if not positions or planned.given.previous_id or "holds" in planned.traffic.suspended(planned.past.time):
        return {}
    return {prompt.key(at): at for at in sorted(positions, reverse=True)}


class Hold:
    def __init__(
        self, planned: Planned, positions: dict[int, int], own: OwnRequests, limit: float, signals: bool
    ) -> None:
        """`signals` says that the response begins as soon as its entries are readable."""
        self.planned = planned
        self.positions = positions
        self.own = own
        self.limit = limit
        self.signals = signals
        self.driver = own.sdk.driver
        self.store = own.store
        self.name = planned.past.name
        uncached = (planned.prompt.end - planned.plan.read) * planned.tokens_per_byte
        self.assumed = FIRST_TOKEN_SECONDS + uncached / PREFILL_TOKENS_PER_SECOND
        self.to_first_token = self.assumed * planned.traffic.endpoint.slowness
        self.announced: list[int] = []
        """The prefixes claimed from other processes too."""
        self.departed = time.monotonic()
        writes = {key for key, at in positions.items() if at > planned.plan.read}
        self.claimant = self.store.claims.enter(positions, writes, self.departed)

    async def wait(self) -> float:
        """Returns when the call may be sent, with the seconds that it waited."""
        start, waited = time.monotonic(), False
        deadline = start + self.limit
        try:
            # The rest of a burst on this loop would otherwise use up a leader's time before it had been sent.
            await self.driver.let_others_run()
            while (left := deadline - time.monotonic()) > 0 and await self._wait_once(left):
                waited = True
        finally:
            self.departed = time.monotonic()
            self.store.claims.depart(self.claimant, self.departed + self._patience(self.signals))
        return self.departed - start if waited else 0.0

    async def _wait_once(self, left: float) -> bool:
        """Waits for something to change, if there is anything to wait for."""
        now = time.monotonic()
        ahead = self.store.claims.advance(self.claimant, now)
        if not ahead:
            if not await self._is_claimed_elsewhere():
                return await self._start_warm_up()
            await self.driver.wait(min(POLL_SECONDS, left))
            return True
        leader, changed = ahead
        if left + self.limit < (due_in := leader.due - now) < inf:  # it cannot come in time
            return False
        leader.want()
        await self.driver.wait(min(due_in, left), changed)
        return True

    def _patience(self, signals: bool) -> float:
        """How long followers wait for a request before one of them takes over."""
        return max(self.to_first_token, self.limit / 2) if signals else self.to_first_token

    async def _is_claimed_elsewhere(self) -> bool:
        claimant, planned = self.claimant, self.planned
        # Only its own conversation reads a new turn, so a warm call spends no round trip on announcing one.
        if (planned.match.relation == Relation.APPENDED and planned.plan.read) or not (own := claimant.own):
            return False
        self.announced = keys = [claim.key for claim in own]
        if not (answer := await self.store.claim(keys, self.name, self._patience(self.signals)).result(self.driver)):
            return False
        state, index = answer
        claimant.want()  # whether anyone elsewhere is waiting cannot be known
        if state == "ready":
            self.announced = keys[:index]
            self.store.claims.ready(own[index:])
        elif state == "inherited" or (state == "lapsed" and own[index].waiters):
            claimant.inherited = own[index]
        return state == "wait"

    async def _start_warm_up(self) -> bool:
        """Sends one for what this call inherited, unless the call's own start will do as well."""
        claimant, patience = self.claimant, self._patience(signals=True)
        claim, claimant.inherited = claimant.inherited, None
        if not claim or claim.warmed or self.signals or not may_renew(self.planned):
            return False
        if self.planned.prompt.end >= (stop := self.positions[claim.key]) * MOST_CARRIED:
            return False
        if await self.store.reserve(claim.key, patience).result(self.driver) is False:
            return False
        if not (warm_up := self.store.claims.hand_over(claimant, claim, time.monotonic() + patience)):
            return False
        handed = [claim.key for claim in warm_up.own]
        self.announced = [key for key in self.announced if key not in handed]
        self.driver.spawn(self._warm(warm_up, stop, handed))
        return True

    async def _warm(self, claimant: Claimant, stop: int, keys: list[int]) -> None:
        started, written = time.monotonic(), False
        try:
            with _GUARD:
                usage = await self.own.renew("warm-up", self.planned, stop)
                written = usage is not None
                if usage and not usage.read:
                    self._measure(time.monotonic() - started)
            released = self.store.release(keys, self.name, written)
            if not written:  # or it could undo the claim that this call is about to make
                await released.result(self.driver)
        finally:
            if written:
                self.store.claims.ready(claimant.claims)
            else:
                self.store.claims.withdraw(claimant)

    def release(self, tells_others: bool) -> None:
        """The call's entries are readable."""
        elapsed, leads = time.monotonic() - self.departed, bool(self.claimant.own)
        self.store.claims.ready(self.claimant.claims)
        # A stream that nobody waits for may be read late, and a whole answer only bounds its first token.
        if leads and ((self.signals and self.claimant.wanted) or elapsed * MARGIN < self.to_first_token):
            self._measure(elapsed)
        if self.announced and tells_others:
            self.store.release(self.announced, self.name, written=True)

    def withdraw(self, failed: bool) -> set[int]:
        """The call wrote nothing. Gives the positions that it counted on and nobody has written yet."""
        self.store.claims.withdraw(self.claimant, failed)
        return {self.positions[claim.key] for claim in self.claimant.claims if not claim.written}

    def _measure(self, seconds: float) -> None:
        slowness = MARGIN * seconds / self.assumed
        self.planned.traffic.measure_slowness(min(max(slowness, SLOWNESSES[0]), SLOWNESSES[1]))

    def when_wanted(self, callback: Callable[[], None]) -> None:
        """Calls back as soon as another call waits for this one."""
        self.claimant.on_wanted = callback
        if self.claimant.wanted:
            callback()
