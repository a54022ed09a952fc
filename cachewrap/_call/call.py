"""The course of one call: prepare, hold, send, resend if we were the cause of a refusal, and account for it."""

import time
import weakref
from contextlib import suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import lru_cache
from threading import Thread
from typing import Any

from cachewrap._base.drivers import SYNC
from cachewrap._base.guard import Guard
from cachewrap._base.rule_table import rules_for
from cachewrap._call import resend as _resend
from cachewrap._call import steps as _steps
from cachewrap._call.hold import Hold
from cachewrap._call.keep_alive import keep_alive
from cachewrap._call.options import Options
from cachewrap._call.sdk_request import Exchange
from cachewrap._core import feedback as _outcome
from cachewrap._core.pipeline import Barred, Preparation, Target, Unplannable
from cachewrap._core.plan.memory import Memory
from cachewrap._core.prompt.blocks import digest
from cachewrap._core.prompt.editor import Usage
from cachewrap._core.write import Request, as_given, warm_up, write
from cachewrap._stats import log as _log
from cachewrap._stats.attach import link_response
from cachewrap._stats.collector import Record
from cachewrap._stats.prices import Tariff, sellers_for

_PLANNING = Guard("planning failed, so requests like this one are sent as given")
_HOLDING = Guard("holding a call failed, so it was sent at once")
COUNTING = Guard("reading a response's usage failed, so its stats are incomplete")
_KEEPING = Guard("keep-alive could not be started")
_SHARING = Guard("sharing what a call taught failed")
_HOOK = Guard("an on_call hook failed")
_LOG = Guard("the call log could not be written")


@dataclass(frozen=True)
class Warming:
    has_placeholder: bool


warming: ContextVar[Warming | None] = ContextVar("cachewrap.warming", default=None)
"""Set while `prewarm` is passing its request through the SDK."""

_endpoint = lru_cache(256)(digest)


class Call:
    def __init__(self, exchange: Exchange, options: Options) -> None:
        self.step = _steps.current.get()
        options = _steps.options_in(self.step, options)
        self.exchange, self.options, self.warming = exchange, options, warming.get()
        if self.warming:
            warming.set(None)  # a call that a hook makes meanwhile is no pre-warm
        self.context = copy_context() if options.on_call else None
        """The hooks run in it, whichever thread ends the call."""

        hint = options.hinted_model(exchange.model)
        provider, model = options.provider or exchange.provider, hint or exchange.model
        exchange.settle(provider, model, plans=options.mode != "off")
        rules = exchange.limit(rules_for(provider, exchange.dialect.name, model, options.rules))
        endpoint = _endpoint(exchange.address, exchange.model, exchange.dialect.name, options.scope)
        self.target = Target(exchange.dialect, rules, options, model, endpoint, betas=exchange.betas)

        self.sent = now = time.time()
        path = self.step.path if self.step else None
        self.record = Record(
            exchange.dialect,
            Tariff(sellers_for(provider, exchange.maker_priced, bool(hint)), (model,), rules, options.prices, now),
            {"mode": options.mode, "provider": provider, "model": model, "started": now, "step": path},
            "prewarm" if self.warming else "call",
            trusts_reported_model=not hint and provider != "bedrock",  # Bedrock's answer omits the dearer region
        )
        self.request = as_given(self.target, exchange.body)
        self.resent = False
        self.prepared: Preparation | None = None
        self.shadow: Preparation | None = None
        """In observe mode, the call as it would have been."""
        self.hold: Hold | None = None
        self.started = False
        self.pending = False
        """The response is still being read."""
        self._watcher: weakref.finalize[Any, Any] | None = None
        self._once = [True]
        self._was_refused = False

    @property
    def longest_wait(self) -> float:
        return min(self.options.hold, self.exchange.timeout or self.options.hold)

    async def run(self) -> Any:
        exchange = self.exchange
        try:
            if self.options.mode != "off":
                await self._prepare()
            if self.warming and not self.prepared:  # even unplanned, it must not generate
                self.request.body = exchange.dialect.warm_up(self.request.body, self.target.rules)
            if self.hold:
                with _HOLDING:
                    self.record.held = await self.hold.wait()
            result = await _resend.send(self)
        except BaseException as error:
            self._fail(error)
            await self.flush(waits=isinstance(error, Exception))
            raise
        self._count()
        try:
            result = exchange.follow(self, result)
        except Exception as error:
            COUNTING.report(error)
            with suppress(TypeError):
                link_response(result, self.record)
        if not self.pending:
            self.conclude(complete=True)
            await self.flush()
        return result

    async def send(self) -> Any:
        self.sent = time.time()
        return await self.exchange.send(self, self.request.body, self.request.headers)

    # Before

    async def _prepare(self) -> None:
        observing = self.options.mode == "observe"
        try:
            if not self.exchange.billed:
                if not observing:
                    self.exchange.rewrite(self)
                return
            if observing:
                as_if = self.target._replace(endpoint=self.target.endpoint ^ 2, is_shadow=True)
                self.shadow = await self._plan(as_if, Barred.NOTHING)
            self.prepared = await self._plan(self.target, Barred.EVERYTHING if observing else Barred.NOTHING)
            self.request = self._write(self.prepared)
            self.record.changes = tuple((self._write(self.shadow) if self.shadow else self.request).changes)
        except Exception as error:
            if not isinstance(error, Unplannable):
                _PLANNING.report(error)
            self._withdraw()  # it goes as given, so nobody should wait for what it planned to write
            self.prepared = self.shadow = self.hold = None
            self.request = as_given(self.target, self.exchange.body)
            self.record.changes = tuple(self.request.changes)

    async def _plan(self, target: Target, barred: Barred) -> Preparation:
        options, exchange, is_real = self.options, self.exchange, not target.is_shadow
        store, driver = options.store, exchange.driver
        fleet = store.fleet if is_real else None
        prepared = Preparation(target, exchange.body, time.time(), barred)
        if fleet and prepared.route_key not in store.memory:  # a new worker needs the route's habits for its layout
            await fleet.fetch(target.endpoint, prepared.route_key, [prepared.previous_ending()]).result(driver)
        with store.lock:
            prepared.lay_out(store.memory)
        prepared.digest_blocks()
        if fleet:
            await fleet.fetch(target.endpoint, prepared.route_key, prepared.lookups()).result(driver)
        with store.lock:  # planning and claiming are one step, or two calls could each expect the other to write
            self._finish_plan(prepared, store.memory)
            if is_real:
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

    def prepare_again(self) -> None:
        """Makes the request anew: a pre-warm with some output, and any other as given."""
        earlier, store, self.resent = self.prepared, self.options.store, True
        if earlier and self.warming:
            self.request = self._write(earlier)
            return
        self.prepared, self.request = None, as_given(self.target, self.exchange.body)
        if earlier:
            with _PLANNING, store.lock:
                prepared = Preparation(self.target, self.exchange.body, time.time(), Barred.ALL_BUT_SCOPE)
                store.memory.drop(earlier.visit.name)
                prepared.lay_out(store.memory)
                prepared.digest_blocks()
                self._finish_plan(prepared, store.memory)
                self.prepared = prepared
        self.record.changes = tuple(self.request.changes)

    # After

    def _fail(self, error: BaseException) -> None:
        # Counters mean that it was answered and billed, and that the caller's own parser then failed.
        self.record.failed = not self.record.counters
        self._was_refused = isinstance(error, Exception)
        # A pre-warm is no call. The collector, closing a coroutine, may have interrupted a hook or a sum.
        if (self.warming and self.record.failed) or isinstance(error, GeneratorExit):
            self._withdraw()
            return
        with COUNTING:
            self.record.partial = not self.exchange.refusal(error)[0]  # short of a refusal, it may have been billed
        self._count()
        self.conclude(complete=not self.record.failed)

    def _count(self) -> None:
        if not self.exchange.billed:
            return
        with COUNTING:
            self.add_to_steps(self.record)
            if self.prepared and len(lifetimes := set(self.prepared.result.writes.values())) == 1:
                self.record.written_for = self.target.rules.ttl(lifetimes.pop())

    def add_to_steps(self, record: Record) -> None:
        for totals in self.step.totals if self.step else ():
            totals.add(record)

    def watch(self, reader: object) -> None:
        """The response is read through this object from now on. If it is dropped, the call ends there."""
        self.pending = True
        if self._watcher:
            self._watcher.detach()
        self._watcher = weakref.finalize(reader, self._abandon, weakref.ref(reader))

    def _abandon(self, reader: weakref.ref[object]) -> None:
        def end() -> None:
            self.conclude(complete=False)
            SYNC.run(self.flush(waits=False))

        if reader() is None:  # otherwise the interpreter is exiting, and would not wait for a thread
            with suppress(RuntimeError):  # the collector may have interrupted code that holds a hook's lock
                Thread(target=end, name="cachewrap", daemon=False).start()
                return
        end()

    def begin_output(self) -> None:
        """The provider has processed the prompt, so what this call wrote is readable."""
        self.started = True
        if not (prepared := self.prepared):
            return
        prepared.visit.ready = time.time()
        if shadow := self.shadow:
            shadow.visit.ready = prepared.visit.ready
        if hold := self.hold:
            with _HOLDING:
                hold.release()
        if self.options.keep_alive and self.options.mode == "on" and self.step:
            with _KEEPING:
                keep_alive(self, prepared, self.step.keeps_alive)

    def _withdraw(self, failed: bool = False) -> None:
        """The call wrote and renewed nothing, and no longer vouches for what others were about to write."""
        with _HOLDING:
            unwritten = self.hold.withdraw(failed) if self.hold else ()
            for prepared in filter(None, (self.prepared, self.shadow)):
                prepared.visit.entries = [entry for entry in prepared.trail.entries if entry[0] not in unwritten]

    def conclude(self, complete: bool) -> None:
        """Ends the call, however it went. Only the first time counts."""
        try:
            self._once.pop()
        except IndexError:
            return
        if self._watcher:
            self._watcher.detach()
        self.pending = False
        if not self.started:
            self.begin_output() if complete else self._withdraw(self._was_refused)
        if not self.exchange.billed:
            return
        if not self.record.failed:
            self.record.partial = not complete
            if prepared := self.prepared:
                with COUNTING:
                    self._learn(prepared, self.record.usage())
        self.publish(self.record)

    def _learn(self, prepared: Preparation, usage: Usage) -> None:
        store, record = self.options.store, self.record
        with store.lock:
            _outcome.reconcile(prepared, store.memory, usage, record.response_id)
            _outcome.judge(prepared, usage, self.sent, bool(record.held))
            for one in filter(None, (prepared, self.shadow)):
                one.visit.reasoned = record.reasoned
        if prepared.previous_id is None:
            _outcome.describe(prepared, record, usage, self.sent)
            _outcome.warn_of_losses(prepared, record.miss, usage)
            if self.shadow and usage.total:
                record.would_be = _outcome.estimate(self.shadow, prepared, usage)

    def publish(self, record: Record) -> None:
        record.ended = True
        if self.context is not None:
            for hook in self.options.on_call:
                with _HOOK:
                    self.context.copy().run(hook, record.stats)
        if self.options.log:
            with _LOG:
                _log.append(self.options.log, record.stats)

    async def flush(self, waits: bool = True) -> None:
        """Finishes what the fleet must know, since a serverless process may be frozen once the call returns.

        A cancellation or an interrupt must not be kept waiting, so then it is only started.
        """
        prepared, hold, fleet = self.prepared, self.hold, self.options.store.fleet
        self.prepared = self.shadow = self.hold = None  # a stream that is kept must not keep its prompt's blocks
        if fleet and prepared:
            claimed = hold.announced if hold else []
            with _SHARING:
                if self.started:
                    errand = fleet.save(prepared.endpoint, prepared.route, prepared.visit, prepared.superseded, claimed)
                elif hold and claimed:
                    errand = fleet.release(claimed, hold.prepared.visit.name, written=False)
                else:
                    return
                if waits:
                    await errand.result(self.exchange.driver)

    def flush_soon(self) -> None:
        """For code that cannot await: at once on a sync client, in the background on an async one."""
        SYNC.run(self.flush(waits=self.exchange.driver is SYNC))
