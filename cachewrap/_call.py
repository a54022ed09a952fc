"""The course of one call: prepare, hold, send, resend if we were the cause of a refusal, and account for it."""

import re
import time
import weakref
from collections.abc import Iterator
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from threading import Thread
from typing import Any

from . import _log, _steps
from ._core.dialect import FIRST_MESSAGE, Usage
from ._core.explain import CHANGES, Explainer
from ._core.layout import AS_GIVEN, Arranger, Layout
from ._core.memory import Memory
from ._core.prompt import digest
from ._core.rules import HOUR
from ._drivers import SYNC
from ._exchange import Exchange
from ._guard import Guard, warn_once
from ._hold import Hold
from ._keepalive import keep_alive
from ._options import Options, environment_mode
from ._prepare import Barred, Preparation, Request, Target, Unplannable, read
from ._prices import Tariff
from ._record import Record
from ._rules import rules_for, table
from ._stats import Purpose

UNREAD_WRITES = 8
COSTLY_MISSES, COSTLY_TOKENS = 10, 100_000
_UNBOUND = re.compile(r"bound to a different conversation|invalid `?signature`? in `?thinking", re.IGNORECASE)
_NOT_OUR_DOING = re.compile(
    r"too long|context (length|window)|credit balance|quota|billing|api key|content (filter|policy|management)"
    r"|max_(output_|completion_)?tokens|temperature|top_[pk]|model identifier|usage limit",
    re.IGNORECASE,
)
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
        try:
            if self.options.mode != "off" and self.exchange.billed:
                with _PLANNING:
                    await self._prepare()
            elif self.options.mode == "on":
                with _PLANNING:
                    self.exchange.rewrite(self)
            if self.warming:
                self.request.body = self.exchange.dialect.warm_up(self.request.body, self.target.rules)
            if self.hold and self.hold.ticket.keys:
                with _HOLDING:
                    self.record.held = await self.hold.wait()
            result = await self._send()
        except BaseException as error:
            if self.record.counters:  # it was answered and billed, and then the caller's own parser failed
                self._count()
            self.conclude(complete=bool(self.record.counters), answered=bool(self.record.counters))
            if isinstance(error, Exception):
                await self.flush()
            else:
                self.flush_soon()
            raise
        if self.exchange.billed:
            self._count()
        with _COUNTING:
            result = self.exchange.follow(self, result)
        if not self.pending:
            self.conclude(complete=True, answered=self.exchange.billed)
            await self.flush()
        return result

    # Before

    async def _prepare(self) -> None:
        options, exchange = self.options, self.exchange
        observing = options.mode == "observe"
        try:
            if observing:
                as_if = replace(options, mode="on")
                self.shadow = await self._plan(self.target._replace(options=as_if, endpoint=self.target.endpoint ^ 2))
            prepared = await self._plan(
                self.target, Barred.EVERYTHING if observing else Barred.NOTHING, holds=not observing
            )
        except Unplannable:
            return
        request = self._write(prepared)
        self.record.labels["route"] = f"{prepared.route_key:016x}"
        self.record.changes = tuple(self._write(self.shadow).changes if self.shadow else request.changes)
        self.request = Request(exchange.body) if observing else request

    async def _plan(self, target: Target, barred: Barred = Barred.NOTHING, holds: bool = False) -> Preparation:
        store, driver = self.options.store, self.exchange.driver
        fleet = store.fleet if target is self.target else None
        prepared = Preparation(target, self.exchange.body, time.time(), barred)
        if fleet and prepared.route_key not in store.memory:  # a new worker needs the route's habits for its layout
            with _SHARING:
                await driver.offload(fleet.fetch, target.endpoint, prepared.route_key, prepared.echoes)
        with store.lock:
            prepared.recall(store.memory)
            prepared.lay_out(store.memory)
        keys = prepared.digest_blocks()
        if fleet:
            with _SHARING:
                await driver.offload(fleet.fetch, target.endpoint, prepared.route_key, keys)
        limit = min(self.options.hold, self.exchange.timeout or float("inf"))
        holds = holds and limit > 0 and driver.can_wait and not self.exchange.caches_by_itself(self)
        warm = int(self.warming.has_placeholder) if self.warming else None
        with store.lock:  # planning and claiming are one step, or two calls could each expect the other to write
            prepared.plan(store.memory, warm=warm, kept_alive=self.options.keep_alive and self.step is not None)
            if target is self.target:
                self.prepared = prepared
            if holds and prepared.previous_id is None and (prepared.result.writes or store.gate.claims):
                self.hold = Hold(self, prepared, limit)
        return prepared

    def _write(self, prepared: Preparation) -> Request:
        exchange, rules = self.exchange, self.target.rules
        request = prepared.request(
            prepared.result, asks_usage=exchange.stream and not exchange.raw and not self.warming
        )
        if self.warming and self.warming.has_placeholder and rules.implicit_marker and rules.zero_output:
            # This API warms without a turn, and its own marker would otherwise land on the placeholder.
            dialect, late = exchange.dialect, bool(prepared.planned.late)
            request.body = dialect.with_section(
                request.body, FIRST_MESSAGE, dialect.rows(request.body)[FIRST_MESSAGE : -1 - late]
            )
        return request

    # Sending

    async def _send(self) -> Any:
        """Sends the request, and again if it was refused for what we did to it. A refusal generates nothing."""
        exchange, rules = self.exchange, self.target.rules
        layout = self.prepared.layout if self.prepared else AS_GIVEN
        others = self._other_layouts(layout)
        refused: tuple[Request, Layout, str] | None = None
        callers_error = None
        while True:
            try:
                self.sent = time.time()
                result = await exchange.send(self, self.request.body, self.request.headers)
                break
            except Exception as error:
                status, message = exchange.refusal(error) or (0, "")
                unbound = status == 400 and rules.binds_thinking and bool(_UNBOUND.search(message))
                callers_error = error if layout == AS_GIVEN else callers_error
                if unbound and not self.warming and (other := next(others, None)) is not None:
                    layout = other
                elif not unbound and not refused and self._is_altered() and _may_be_our_doing(status, message):
                    refused, layout = (self.request, layout, message), AS_GIVEN
                    others = self._other_layouts(layout)
                elif unbound and callers_error:
                    raise callers_error from None
                else:
                    raise
            self._prepare_again(layout, bare=refused is not None)
        if refused and self.prepared:
            self._bar(self.prepared, *refused)
        return result

    def _is_altered(self) -> bool:
        return bool(self.request.changes) and not self.warming

    def _other_layouts(self, tried: Layout) -> Iterator[Layout]:
        with _PLANNING:
            draft = read(self.exchange.dialect, self.exchange.body)
            layouts = Arranger(draft, self.target.rules, self.options.volatile, anywhere=False).recoverable()
            yield from (layout for layout in layouts if layout != tried)

    def _prepare_again(self, layout: Layout, bare: bool) -> None:
        earlier, store = self.prepared, self.options.store
        self.request, self.prepared = Request(self.exchange.body), None
        with _PLANNING:
            barred = Barred.EVERYTHING if bare or not earlier or self.options.mode != "on" else Barred.NOTHING
            prepared = Preparation(self.target, self.exchange.body, time.time(), barred)
            with store.lock:
                memory = store.memory if earlier else Memory(1_000_000)  # when off, nothing is learned
                if earlier:
                    memory.drop(earlier.visit.name)
                prepared.recall(memory)
                prepared.lay_out(memory, forced=layout)
                prepared.digest_blocks()
                prepared.plan(memory)
            self.request, self.prepared = self._write(prepared), earlier and prepared
        self.record.changes = tuple(self.request.changes)

    def _bar(self, prepared: Preparation, request: Request, layout: Layout, message: str) -> None:
        scope_field = self.target.rules.scope_field
        if layout != AS_GIVEN and "cach" not in message.lower():
            level, what = Barred.LAYOUT, "reordered"
        elif request.changes != [f"set {scope_field}"]:
            level, what = Barred.ALL_BUT_SCOPE, "marked"
        else:
            level, what = Barred.EVERYTHING, "scoped"
        prepared.endpoint.barred_level, prepared.endpoint.barred_until = level, time.time() + HOUR
        advice = "Check model= and provider=." if what == "marked" else ""
        warn_once(
            (self.target.endpoint, level),
            f"{self.target.model} refused a {what} request and took it as given, so for an hour none is {what}. {advice}",
        )

    # After

    def _count(self) -> None:
        self._add_to_steps(self.record)
        if self.prepared and (lifetimes := set(self.prepared.result.writes.values())) and len(lifetimes) == 1:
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
                    prepared.forget()
        if answered:
            self.record.partial = not complete
            if self.prepared:
                with _COUNTING:
                    self._learn(self.prepared, self.record.usage())
            self.publish(self.record)

    def _learn(self, prepared: Preparation, usage: Usage) -> None:
        store, record = self.options.store, self.record
        with store.lock:
            prepared.reconcile(store.memory, usage, record.response_id)
        explainer = Explainer(prepared.given, prepared.trail, prepared.result, prepared.visit, prepared.similar)
        if prepared.previous_id is None:
            record.miss = explainer.explain(usage, self.sent, record.verdict)
            record.prompt = prepared.map(usage, explainer.broke_at)
        if self.shadow and usage.total and not prepared.previous_id:
            record.would_be = self.shadow.expected(usage, prepared)
        self._warn_of_losses(prepared, usage)

    def _warn_of_losses(self, prepared: Preparation, usage: Usage) -> None:
        endpoint, route, miss, model = prepared.endpoint, prepared.route, self.record.miss, self.target.model
        if endpoint.unread_writes >= UNREAD_WRITES and prepared.steers:
            endpoint.unread_writes = 0
            endpoint.barred_level, endpoint.barred_until = Barred.ALL_BUT_SCOPE, time.time() + HOUR
            warn_once(
                (endpoint.key, "unread"),
                f"{model} keeps writing its cache and never reads it, so for an hour no request is marked. Check that no gateway spreads calls over accounts.",
            )
        if (
            miss
            and (miss.reason in CHANGES or miss.reason == "setting_changed")
            and miss.tokens * 4 > (usage.total or 0)
        ):
            route.costly_misses += 1
            route.lost_tokens += miss.tokens
            if route.costly_misses >= COSTLY_MISSES and route.lost_tokens >= COSTLY_TOKENS:
                lost = f"{route.costly_misses} calls to {model} have lost {route.lost_tokens:,} cacheable tokens"
                warn_once(route.key, f"{lost}. Most recently, {miss.detail}. {miss.fix}")
        elif route.costly_misses and usage.read:
            route.lost_tokens -= route.lost_tokens // 10
            route.costly_misses -= route.lost_tokens < COSTLY_TOKENS / COSTLY_MISSES

    def publish(self, record: Record) -> None:
        record.ended = True
        for hook in self.options.on_call:
            with _HOOK:
                self.context.copy().run(hook, record.stats)
        if self.options.log:
            with _LOG:
                _log.append(self.options.log, record.stats)

    async def flush(self) -> None:
        """Finishes what the fleet must know, since a serverless process may be frozen once the call returns."""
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

    async def upkeep(self, purpose: Purpose, request: Request) -> Usage:
        """Sends a warm-up or a ping, and counts it apart from the call."""
        record = self.upkeep_record(purpose)
        record.see(await self.exchange.probe(request.body, request.headers))
        self.account(record)
        return record.usage()


def _may_be_our_doing(status: int, message: str) -> bool:
    """Refusals often give no hint of their cause, so only those that plainly have another one are left alone."""
    if "cach" in message.lower():
        return status in (400, 403, 422)
    return status in (400, 422) and not _NOT_OUR_DOING.search(message)
