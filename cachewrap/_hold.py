"""Holds a call while another is writing the prefix that it would write too.

A streaming leader releases its followers at its first output. One that does not stream gives no sign until it ends,
so its claim lapses when its entry *should* be readable. One follower then takes over and, if others are waiting, sends
a warm-up: a cheap read if the estimate was right, and the burst's only further write if it was not.
"""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ._drivers import Signal
from ._gate import Ticket
from ._guard import Guard

if TYPE_CHECKING:
    from ._call import Call
    from ._prepare import Preparation

PREFILL_TOKENS_PER_SECOND = 15_000
FIRST_TOKEN_SECONDS = 1.0
POLL_SECONDS = 0.04
_GUARD = Guard("a warm-up failed, so a waiting call goes first instead")


class Hold:
    @classmethod
    def if_needed(cls, call: "Call", prepared: "Preparation") -> "Hold | None":
        """None for a call that writes too little to wait for and has nothing to wait for. Needs the store's lock."""
        plan, sizes, claims = prepared.result, prepared.prompt.sizes, call.options.store.gate.claims
        worth_it = sizes[plan.read] + prepared.planner.minimum
        writes = [position for position in plan.writes if sizes[position] >= worth_it]
        reads = [position for position, _, _ in prepared.trail.entries if position <= plan.read] if claims else []
        return cls(call, prepared, writes, reads) if (writes or reads) and not prepared.previous_id else None

    def __init__(self, call: "Call", prepared: "Preparation", writes: list[int], reads: list[int]) -> None:
        self.call, self.prepared = call, prepared
        self.store, self.driver = call.options.store, call.exchange.driver
        self.limit = min(call.options.hold, call.exchange.timeout or call.options.hold)
        plan, keys, tokens = prepared.result, prepared.prompt.keys, prepared.tokens
        self.positions = {keys[at]: at for at in sorted({*writes, *reads}, reverse=True)}
        self.ticket = Ticket(list(self.positions), {keys[at] for at in writes})
        self.unscaled = FIRST_TOKEN_SECONDS + (tokens(-1) - tokens(plan.read)) / PREFILL_TOKENS_PER_SECOND
        self.to_first_token = self.unscaled * prepared.endpoint.slowness
        self.announced: list[int] = []
        """The prefixes claimed from the whole fleet."""
        self.departed = time.monotonic()
        self.waits_for = self.store.gate.advance(self.ticket, self.departed)

    async def wait(self) -> float:
        """Returns when the call may be sent, with the seconds that it waited."""
        start, waited = time.monotonic(), False
        deadline = start + self.limit
        try:
            while (now := time.monotonic()) < deadline:
                if self.waits_for:
                    leader, changed = self.waits_for
                    if deadline + self.limit < leader.due < float("inf"):  # it cannot come in time
                        break
                    want(leader)
                    await self.driver.wait(changed, min(leader.due, deadline) - now)
                elif self.ticket.inherited and self._should_warm():
                    self._start_warm_up()
                elif (state := await self._ask_fleet()) == "go":
                    break
                elif state == "wait":
                    await self.driver.wait(Signal(), min(POLL_SECONDS, deadline - now))
                waited = True
                with self.store.lock:
                    self.waits_for = self.store.gate.advance(self.ticket, time.monotonic())
        finally:
            self.departed = time.monotonic()
            with self.store.lock:
                self.store.gate.depart(self.ticket, self.departed + self._patience(self.call.exchange.stream))
        return self.departed - start if waited else 0.0

    def _patience(self, signals: bool) -> float:
        """How long followers wait for a request before one of them takes over."""
        return max(self.to_first_token, self.limit / 2) if signals else self.to_first_token

    async def _ask_fleet(self) -> str:
        ticket, fleet, prepared = self.ticket, self.store.fleet, self.prepared
        # Only its own conversation reads a new turn, so a warm call spends no round trip on announcing one.
        if not fleet or not ticket.writes or (prepared.trail.situation == "grows" and prepared.result.read):
            return "go"
        self.announced = [key for key in ticket.keys if key in ticket.writes]
        patience = self._patience(self.call.exchange.stream)
        state, index = await self.driver.offload(fleet.claim, self.announced, prepared.visit.name, patience)
        if state == "inherited":
            ticket.inherited.append(self.announced[index])
        elif state == "ready":
            done, self.announced = self.announced[index:], self.announced[:index]
            with self.store.lock:
                ticket.writes.difference_update(done)
                self.store.gate.ready(done)
            state = "go"
        ticket.wanted = True  # whether anyone elsewhere is waiting cannot be known
        return state

    def _should_warm(self) -> bool:
        prepared, stop = self.prepared, self.positions[self.ticket.inherited[0]]
        is_cheap = (
            prepared.dialect.warms_cheaply(prepared.given.given) and prepared.tokens(-1) < prepared.tokens(stop) * 1.5
        )
        if self.call.exchange.stream or not is_cheap:  # then this call's own start is the sign
            self.ticket.inherited.clear()
        return bool(self.ticket.inherited)

    def _start_warm_up(self) -> None:
        with self.store.lock:
            ticket = self.store.gate.hand_over(self.ticket)
            self.store.gate.depart(ticket, time.monotonic() + self._patience(signals=True))
        self.ticket.inherited.clear()
        self.announced = [key for key in self.announced if key in self.ticket.writes]
        self.driver.spawn(self._warm(ticket))

    async def _warm(self, ticket: Ticket) -> None:
        started, done = time.monotonic(), False
        try:
            with _GUARD:
                usage = await self.call.renew("warm-up", self.prepared, self.positions[ticket.keys[0]])
                done = True
                if not usage.read:
                    self._measure(time.monotonic() - started)
        finally:
            self._settle(ticket, done)
        if fleet := self.store.fleet:
            await self.driver.offload(fleet.release, list(ticket.writes), self.prepared.visit.name, done)

    def release(self, written: bool) -> None:
        """The call's entries are readable, or never will be."""
        elapsed = time.monotonic() - self.departed
        # A stream that nobody waits for may be read late, and a whole answer only bounds its first token.
        is_exact = self.call.exchange.stream and self.ticket.wanted
        if written and self.ticket.writes and (is_exact or elapsed * 1.5 < self.to_first_token):
            self._measure(elapsed)
        self._settle(self.ticket, written)

    def _settle(self, ticket: Ticket, written: bool) -> None:
        with self.store.lock:
            ticket.on_wanted = None
            if written:
                self.store.gate.ready(ticket.keys)
            else:
                self.store.gate.withdraw(ticket)

    def _measure(self, seconds: float) -> None:
        endpoint = self.prepared.endpoint
        endpoint.slowness += (min(max(1.5 * seconds / self.unscaled, 0.5), 3.0) - endpoint.slowness) / 4

    def when_wanted(self, callback: Callable[[], None]) -> None:
        """Calls back as soon as another call waits for this one."""
        self.ticket.on_wanted = callback
        if self.ticket.wanted:
            callback()


def want(leader: Ticket) -> None:
    leader.wanted = True
    if callback := leader.on_wanted:
        callback()
