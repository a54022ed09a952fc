"""The course of one call: prepare, hold, send, resend if we were the cause of a refusal, and account for it."""

import time
import weakref
from contextlib import suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from threading import Thread
from typing import Any

from . import _log, _outcome, _steps
from ._core.blocks import digest
from ._core.dialect import Usage
from ._core.layout import Layout
from ._core.memory import Memory
from ._drivers import SYNC
from ._exchange import Exchange
from ._guard import Guard
from ._hold import Hold
from ._keepalive import keep_alive
from ._options import Options, environment_mode
from ._prepare import Barred, Preparation, Target, Unplannable
from ._prices import Tariff
from ._record import Record
from ._request import Request, renewal, warm_up, write
from ._resend import resend
from ._rules import rules_for, table
from ._stats import Purpose

_PLANNING = Guard("planning failed, so requests like this one are sent as given")
_HOLDING = Guard("holding a call failed, so it was sent at once")
_COUNTING = Guard("reading a response's usage failed, so its stats are incomplete")
_SHARING = Guard("the shared store gave something unreadable, so local state is used")
_HOOK = Guard("an on_call hook failed")
_LOG = Guard("the call log could not be written")


@dataclass(frozen=True)
class Warming:
    has_placeholder: bool


warming: ContextVar[Warming | None] = ContextVar("cachewrap.warming", default=None)
"""Set while `prewarm` is passing its request through the SDK."""


class Call:
    def __init__(self, exchange: Exchange, options: Options) -> None:
        self.step = _steps.current.get()
        options = self.step.options(options) if self.step else options
        if (mode := environment_mode()) and mode != options.mode:
            options = replace(options, mode=mode)
        self.exchange, self.options, self.warming = exchange, options, warming.get()
        if self.warming:
            warming.set(None)  # a call that a hook makes meanwhile is no pre-warm
        self.context = copy_context()

        hint = options.hinted_model(exchange.model)
        provider, model = options.provider or exchange.provider, hint or exchange.model
        exchange.settle(provider, model)
        rules = exchange.limit(rules_for(provider, exchange.dialect.name, model, options.rules))
        endpoint = digest(exchange.address, exchange.model, exchange.dialect.name, options.scope)
        self.target = Target(exchange.dialect, rules, options, model, endpoint)

        seller = table()["providers"][provider].get("prices")
        sellers = (seller,) * bool(seller) + (None,) * bool(exchange.maker_priced or (hint and seller))
        now = time.time()
        labels = {"mode": options.mode, "provider": provider, "model": model, "started": now}
        self.record = Record(
            exchange.dialect,
            Tariff(sellers, (model,), rules, options.prices, now),
            labels | {"step": self.step.path if self.step else None},
            "prewarm" if self.warming else "call",
            trusts_reported_model=not hint and provider != "bedrock",  # Bedrock's answer omits the dearer region
        )
        self.request = Request(exchange.body)
        self.prepared: Preparation | None = None
        self.shadow: Preparation | None = None
        """In observe mode, the call as it would have been."""
        self.hold: Hold | None = None
        self.sent = now
        self.started = False
        self.pending = False
        """The response is still being read."""
        self._watcher: weakref.finalize[Any, Any] | None = None
        self._once = [True]

    async def run(self) -> Any:
        exchange = self.exchange
        try:
            if self.options.mode != "off":
                with _PLANNING:
                    await self._prepare()
            if self.warming and self.request.body is exchange.body:  # even unplanned, it must not generate
                self.request.body = exchange.dialect.warm_up(exchange.body, self.target.rules)
            if self.hold:
                with _HOLDING:
                    self.record.held = await self.hold.wait()
            try:
                result, refusal = await self.send(), None
            except Exception as error:
                refusal = error
            if refusal:  # outside the handler, so that a later error is not chained to one of our making
                result = await resend(self, refusal)
        except BaseException as error:
            # Counters mean that it was answered and billed, and that the caller's own parser then failed.
            if answered := bool(self.record.counters):
                self._count()
            self.conclude(complete=answered, answered=answered)
            await self.flush(error)
            raise
        if exchange.billed:
            self._count()
        with _COUNTING:
            result = exchange.follow(self, result)
        if not self.pending:
            self.conclude(complete=True, answered=exchange.billed)
            await self.flush()
        return result

    async def send(self) -> Any:
        self.sent = time.time()
        return await self.exchange.send(self, self.request.body, self.request.headers)

    # Before

    async def _prepare(self) -> None:
        options, observing = self.options, self.options.mode == "observe"
        if not self.exchange.billed:
            if not observing:
                self.exchange.rewrite(self)
            return
        try:
            if observing:
                as_if = self.target._replace(options=replace(options, mode="on"), endpoint=self.target.endpoint ^ 2)
                self.shadow = await self._plan(as_if, Barred.NOTHING)
            prepared = await self._plan(self.target, Barred.EVERYTHING if observing else Barred.NOTHING)
        except Unplannable:
            return
        self.request = self._write(prepared)
        self.record.changes = tuple((self._write(self.shadow) if self.shadow else self.request).changes)

    async def _plan(self, target: Target, barred: Barred) -> Preparation:
        options, exchange, is_real = self.options, self.exchange, target is self.target
        store, driver = options.store, exchange.driver
        fleet = store.fleet if is_real else None
        prepared = Preparation(target, exchange.body, time.time(), barred)
        if fleet and prepared.route_key not in store.memory:  # a new worker needs the route's habits for its layout
            with _SHARING:
                await driver.offload(fleet.fetch, target.endpoint, prepared.route_key, [prepared.previous_ending()])
        with store.lock:
            prepared.lay_out(store.memory)
        prepared.digest_blocks()
        if fleet:
            with _SHARING:
                await driver.offload(fleet.fetch, target.endpoint, prepared.route_key, prepared.lookups())
        with store.lock:  # planning and claiming are one step, or two calls could each expect the other to write
            self._finish_plan(prepared, store.memory)
            if is_real:
                self.prepared = prepared
                self.record.labels["route"] = f"{prepared.route_key:016x}"
                if options.hold and options.mode == "on" and driver.can_wait and not exchange.caches_by_itself(self):
                    self.hold = Hold.if_needed(self, prepared)
        return prepared

    def _finish_plan(self, prepared: Preparation, memory: Memory) -> None:
        warm = int(self.warming.has_placeholder) if self.warming else None
        prepared.plan(memory, warm=warm, kept_alive=self.options.keep_alive and self.step is not None)

    def _write(self, prepared: Preparation) -> Request:
        if self.warming:
            return warm_up(prepared, prepared.result, self.warming.has_placeholder)
        return write(prepared, prepared.result, asks_usage=self.exchange.stream and not self.exchange.raw)

    def prepare_again(self, layout: Layout, bare: bool) -> None:
        """Makes the request anew in this layout; if `bare`, with nothing added."""
        earlier, store = self.prepared, self.options.store
        self.prepared = None
        if not self.warming:
            self.request = Request(self.exchange.body)
        with _PLANNING, suppress(Unplannable):
            barred = Barred.EVERYTHING if bare or not earlier or self.options.mode != "on" else Barred.NOTHING
            prepared = Preparation(self.target, self.exchange.body, time.time(), barred)
            with store.lock:
                memory = store.memory if earlier else Memory(1_000_000)  # when off, nothing is learned
                memory.drop(earlier.visit.name if earlier else 0)
                prepared.lay_out(memory, forced=layout)
                prepared.digest_blocks()
                self._finish_plan(prepared, memory)
            self.request, self.prepared = self._write(prepared), earlier and prepared
        self.record.changes = tuple(self.request.changes)

    def needs_output(self, prepared: Preparation) -> bool:
        """Notes that a warm-up without output was refused, and says whether that is news."""
        is_news = prepared.rules.zero_output and not prepared.endpoint.needs_output
        prepared.endpoint.needs_output |= is_news
        return is_news

    # After

    def _count(self) -> None:
        self._add_to_steps(self.record)
        if self.prepared and len(lifetimes := set(self.prepared.result.writes.values())) == 1:
            self.record.written_for = self.target.rules.ttl(lifetimes.pop())

    def _add_to_steps(self, record: Record) -> None:
        for totals in self.step.totals if self.step else ():
            totals.add(record)

    def watch(self, reader: object) -> None:
        """The response is read through this object from now on. If it is dropped, the call ends there."""
        self.pending = True
        if self._watcher:
            self._watcher.detach()
        self._watcher = weakref.finalize(reader, self._abandon)

    def _abandon(self) -> None:
        def end() -> None:
            self.conclude(complete=False)
            self._share()

        try:  # the collector may have interrupted code that holds one of our locks, or a hook's
            Thread(target=end, name="cachewrap", daemon=False).start()
        except RuntimeError:  # the interpreter is exiting
            end()

    def begin_output(self) -> None:
        """The provider has processed the prompt, so what this call wrote is readable."""
        self.started = True
        with _HOLDING:
            for prepared in filter(None, (self.prepared, self.shadow)):
                prepared.visit.ready = time.time()
            if self.hold:
                self.hold.release(written=True)
                if self.pending and self.hold.announced:
                    self.exchange.driver.spawn(self.exchange.driver.offload(self._announce, self.hold))
            if self.options.keep_alive and self.options.mode == "on" and self.step and self.prepared:
                keep_alive(self, self.prepared, self.step.keeps_alive)

    def conclude(self, complete: bool, answered: bool = True) -> None:
        """Ends the call, however it went. Only the first time counts."""
        try:
            self._once.pop()
        except IndexError:
            return
        if self._watcher:
            self._watcher.detach()
        self.pending = False
        if not self.started and complete:
            self.begin_output()
        elif not self.started:
            with _HOLDING:
                if self.hold:
                    self.hold.release(written=False)
                for prepared in filter(None, (self.prepared, self.shadow)):
                    prepared.visit.entries = prepared.trail.entries  # it wrote and renewed nothing
        if answered:
            self.record.partial = not complete
            if self.prepared:
                with _COUNTING:
                    self._learn(self.prepared, self.record.usage())
            self.publish(self.record)

    def _learn(self, prepared: Preparation, usage: Usage) -> None:
        store, record = self.options.store, self.record
        with store.lock:
            _outcome.reconcile(prepared, store.memory, usage, record.response_id)
        if prepared.previous_id is None:
            _outcome.describe(prepared, record, usage, self.sent)
            _outcome.warn_of_losses(prepared, record.miss, usage)
            if self.shadow and usage.total:
                record.would_be = _outcome.estimate(self.shadow, prepared, usage)

    def publish(self, record: Record) -> None:
        record.ended = True
        for hook in self.options.on_call:
            with _HOOK:
                self.context.copy().run(hook, record.stats)
        if self.options.log:
            with _LOG:
                _log.append(self.options.log, record.stats)

    async def flush(self, error: BaseException | None = None) -> None:
        """Finishes what the fleet must know, since a serverless process may be frozen once the call returns."""
        if error is not None and not isinstance(error, Exception):  # a cancellation must not be kept waiting
            self.flush_soon()
            return
        if self.options.store.fleet and self.prepared:
            await self.exchange.driver.offload(self._share)
        self.prepared = self.shadow = self.hold = None  # a stream that is kept must not keep its prompt's blocks

    def flush_soon(self) -> None:
        """For code that cannot await: at once on a sync client, in the background on an async one."""
        if self.exchange.driver is SYNC or not self.options.store.fleet:
            SYNC.run(self.flush())
        else:
            self.exchange.driver.spawn(self.flush())

    def _share(self) -> None:
        if (fleet := self.options.store.fleet) and (prepared := self.prepared):
            with _SHARING:
                if self.hold:
                    self._announce(self.hold)
                if self.started:
                    fleet.save(prepared.endpoint, prepared.route, prepared.visit, prepared.superseded)

    def _announce(self, hold: Hold) -> None:
        if (fleet := self.options.store.fleet) and hold.announced:
            fleet.release(hold.announced, hold.prepared.visit.name, self.started)
            hold.announced = []

    # Requests of our own

    def upkeep_record(self, purpose: Purpose) -> Record:
        now, record = time.time(), self.record
        tariff = record.tariff._replace(when=now)
        return Record(
            record.dialect,
            tariff,
            record.labels | {"started": now},
            purpose,
            record.trusts_reported_model,
            partial=False,
        )

    def account(self, record: Record) -> None:
        self._add_to_steps(record)
        self.publish(record)

    async def renew(self, purpose: Purpose, prepared: Preparation, stop: int) -> Usage:
        """Sends a warm-up or a ping for this call's prompt up to a position, and counts it apart from the call."""
        record = self.upkeep_record(purpose)
        request = renewal(prepared, stop, has_placeholder=bool(self.warming and self.warming.has_placeholder))
        try:
            record.see(await self.exchange.probe(request.body, request.headers))
        except Exception as error:
            if (self.exchange.refusal(error) or (0,))[0] == 400:
                self.needs_output(prepared)
            raise
        self.account(record)
        return record.usage()
