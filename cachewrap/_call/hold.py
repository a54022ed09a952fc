"""Holds a call while another is writing the prefix that it would write too.

A streaming leader releases its followers at its first output. One that does not stream gives no sign until it ends,
so its claim lapses when its entry *should* be readable. One follower then takes over and, if others are waiting, sends
a warm-up: a cheap read if the estimate was right, and the burst's only further write if it was not.

With a shared store, only the call that is first in its own process goes on to ask the fleet.
"""

import time
from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING

from cachewrap._base.guard import Guard
from cachewrap._call.own_requests import may_renew, renew
from cachewrap._store.claims import Ticket

if TYPE_CHECKING:
    from cachewrap._call.call import Call
    from cachewrap._core.pipeline import Preparation

PREFILL_TOKENS_PER_SECOND = 15_000
FIRST_TOKEN_SECONDS = 1.0
POLL_SECONDS = 0.04
MARGIN = 1.5
"""How much longer than a measured first token the next is given."""
_GUARD = Guard("a warm-up failed, so a waiting call goes first instead")


class Hold:
    @classmethod
    def if_needed(cls, call: "Call", prepared: "Preparation") -> "Hold | None":
        """None for a call that writes too little to wait for and has nothing to wait for. Needs the store's lock."""
        plan, prompt, claims = prepared.result, prepared.prompt, call.options.store.gate.claims
        worth_it = prompt.sizes[plan.read] + prepared.planner.minimum
        writes = [at for at in plan.writes if prompt.sizes[at] >= worth_it]
        entries = prepared.trail.entries if claims else ()
        reads = [at for at, _, _ in entries if at <= plan.read and prompt.keys[at] in claims]
        return (
            cls(call, prepared, writes, reads)
            if (writes or reads) and not (prepared.previous_id or prepared.suspends("holds"))
            else None
        )

    def __init__(self, call: "Call", prepared: "Preparation", writes: list[int], reads: list[int]) -> None:
        self.call, self.prepared = call, prepared
        self.store, self.driver = call.options.store, call.exchange.driver
        self.limit = call.longest_wait
        self.signals = call.exchange.stream or call.warming is not None
        """Whether the call's response begins as soon as its entries are readable."""
        keys, tokens = prepared.prompt.keys, prepared.tokens
        self.assumed = FIRST_TOKEN_SECONDS + (tokens(-1) - tokens(prepared.result.read)) / PREFILL_TOKENS_PER_SECOND
        self.to_first_token = self.assumed * prepared.endpoint.slowness
        self.announced: list[int] = []
        """The prefixes claimed from the whole fleet."""
        self.departed = time.monotonic()
        self.positions = {keys[at]: at for at in sorted({*writes, *reads}, reverse=True)}
        self.ticket = self.store.gate.enter(self.positions, {keys[at] for at in writes}, self.departed)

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
            with self.store.lock:
                self.store.gate.depart(self.ticket, self.departed + self._patience(self.signals))
        return self.departed - start if waited else 0.0

    async def _wait_once(self, left: float) -> bool:
        """Waits for something to change, if there is anything to wait for."""
        now = time.monotonic()
        with self.store.lock:
            ahead = self.store.gate.advance(self.ticket, now)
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
        ticket, fleet, prepared = self.ticket, self.store.fleet, self.prepared
        # Only its own conversation reads a new turn, so a warm call spends no round trip on announcing one.
        if not fleet or (prepared.trail.situation == "grows" and prepared.result.read) or not (own := ticket.own):
            return False
        self.announced = keys = [claim.key for claim in own]
        ticket.wanted = True  # whether anyone elsewhere is waiting cannot be known
        asked = fleet.claim(keys, prepared.visit.name, self._patience(self.signals))
        state, index = await asked.result(self.driver) or ("go", 0)
        if state == "ready":
            self.announced = keys[:index]
            with self.store.lock:
                self.store.gate.ready(own[index:])
        elif state == "inherited" or (state == "lapsed" and own[index].waiters):
            ticket.inherited = own[index]
        return state == "wait"

    async def _start_warm_up(self) -> bool:
        """Sends one for what this call inherited, unless the call's own start will do as well."""
        ticket, fleet, patience = self.ticket, self.store.fleet, self._patience(signals=True)
        claim, ticket.inherited = ticket.inherited, None
        if not claim or claim.warmed or self.signals or not self._warms_cheaply(self.positions[claim.key]):
            return False
        if fleet and await fleet.reserve_warm_up(claim.key, patience).result(self.driver) is False:
            return False
        with self.store.lock:
            if claim.owner is not ticket:  # written meanwhile
                return False
            warm_up = self.store.gate.hand_over(ticket, claim, time.monotonic() + patience)
            handed = [claim.key for claim in warm_up.own]
        self.announced = [key for key in self.announced if key not in handed]
        self.driver.spawn(self._warm(warm_up, self.positions[claim.key], handed))
        return True

    def _warms_cheaply(self, stop: int) -> bool:
        """A warm-up carries the whole prompt, so most of that must be shared."""
        prepared = self.prepared
        return may_renew(prepared) and prepared.tokens(-1) < prepared.tokens(stop) * 1.5

    async def _warm(self, ticket: Ticket, stop: int, keys: list[int]) -> None:
        started, written = time.monotonic(), False
        try:
            with _GUARD:
                usage = await renew(self.call, "warm-up", self.prepared, stop)
                written = True
                if not usage.read:
                    self._measure(time.monotonic() - started)
            if fleet := self.store.fleet:
                released = fleet.release(keys, self.prepared.visit.name, written)
                if not written:  # or it could undo the claim that this call is about to make
                    await released.result(self.driver)
        finally:
            self._settle(ticket, written)

    def release(self) -> None:
        """The call's entries are readable."""
        elapsed, leads = time.monotonic() - self.departed, bool(self.ticket.own)
        self._settle(self.ticket, written=True)
        # A stream that nobody waits for may be read late, and a whole answer only bounds its first token.
        if leads and ((self.signals and self.ticket.wanted) or elapsed * MARGIN < self.to_first_token):
            self._measure(elapsed)
        if self.announced and self.call.pending and (fleet := self.store.fleet):  # or its end, now, tells the fleet
            fleet.release(self.announced, self.prepared.visit.name, written=True)

    def withdraw(self, failed: bool) -> set[int]:
        """The call wrote nothing. Gives the positions that it counted on and nobody has written yet."""
        with self.store.lock:
            self.store.gate.withdraw(self.ticket, failed)
        return {self.positions[claim.key] for claim in self.ticket.claims if not claim.written}

    def _settle(self, ticket: Ticket, written: bool) -> None:
        with self.store.lock:
            if written:
                self.store.gate.ready(ticket.claims)
            else:
                self.store.gate.withdraw(ticket)

    def _measure(self, seconds: float) -> None:
        endpoint = self.prepared.endpoint
        endpoint.slowness += (min(max(MARGIN * seconds / self.assumed, 0.5), 3.0) - endpoint.slowness) / 4

    def when_wanted(self, callback: Callable[[], None]) -> None:
        """Calls back as soon as another call waits for this one."""
        self.ticket.on_wanted = callback
        if self.ticket.wanted:
            callback()
