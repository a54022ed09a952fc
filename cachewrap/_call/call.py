"""The first half of a call: plan, hold, send, and send once more if we may have caused a refusal."""

import time
from collections.abc import Awaitable
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast

from cachewrap._base.data import dig, digest
from cachewrap._base.guard import Guard
from cachewrap._base.rules import rules_for
from cachewrap._call import steps
from cachewrap._call.batch import mark_batch
from cachewrap._call.hold import Hold, worth_holding
from cachewrap._call.keep_alive import keep_alive
from cachewrap._call.options import Options
from cachewrap._call.outcome import COUNTING, HOLDING, Outcome
from cachewrap._call.own_requests import OwnRequests, needs_output
from cachewrap._call.reporter import Reporter
from cachewrap._call.resend import acquit, is_by_policy, may_be_our_doing, suspect, warn_of_refusal
from cachewrap._call.sdk_request import SdkRequest
from cachewrap._call.site import call_site
from cachewrap._core import pipeline
from cachewrap._core.pipeline import Stop, Unplannable
from cachewrap._core.stages import Arranged, Fallback, Planned
from cachewrap._core.write import Request, as_given, write, write_warm_up
from cachewrap._stats.attach import link_response
from cachewrap._stats.collector import Record
from cachewrap._stats.prices import Pricing, is_regional, sellers_for

_PLANNING = Guard("planning failed, so requests like this one are sent as given")
_REFUSAL = Guard("a refusal could not be looked into, so it was passed on")
_endpoint = lru_cache(256)(digest)


class Warming(NamedTuple):
    has_placeholder: bool
    """The last turn is one that we made up, since the API needs one."""

    def stop(self, arranged: Arranged) -> int:
        prompt = arranged.prompt
        stop = prompt.row_start(len(prompt.draft.rows) - self.has_placeholder)
        return min([stop, *prompt.stable_ends]) if stop == prompt.head_end else stop


warming: ContextVar[Warming | None] = ContextVar("cachewrap.warming", default=None)
"""Set while `prewarm` is passing its request through the SDK."""
foreseen: ContextVar[Stop | None] = ContextVar("cachewrap.foreseen", default=None)
"""Set while `map` is passing one of its requests through the SDK."""


class Call:
    def __init__(self, sdk: SdkRequest, options: Options) -> None:
        self.sdk, self.step, self.warming = sdk, steps.current.get(), warming.get()
        self.options = options = steps.options_in(self.step, options)
        if self.warming:
            warming.set(None)  # a call that a hook makes meanwhile is no pre-warm

        hint = options.hinted_model(sdk.model)
        provider, model = options.provider or sdk.provider, hint or sdk.model
        sdk.settle(provider, model, plans=options.mode != "off")
        editor, reader = sdk.dialect
        rules = rules_for(provider, editor.name, model, options.rules)
        endpoint = _endpoint(sdk.address, sdk.model, editor.name, options.scope)
        self.target = options.target(editor, rules, model, endpoint, sdk.betas, in_step=self.step is not None)
        self.stop = self.warming.stop if self.warming else foreseen.get()
        if self.stop and not self.warming:
            self.target = self.target.without_moves()
            foreseen.set(None)  # nothing is known of a further call, such as a hook's or the SDK's own

        now, path = time.time(), self.step.path if self.step else None
        sellers = sellers_for(provider, sdk.maker_priced, bool(hint))
        self.record = Record(
            reader,
            Pricing(sellers, (model,), rules, options.prices, now, is_regional(provider, sdk.url)),
            {"mode": options.mode, "provider": provider, "model": model, "started": now, "step": path},
            "prewarm" if self.warming else "call",
            trusts_reported_model=not hint and provider != "bedrock",  # Bedrock's answer omits the dearer region
        )
        self.store = options.own_store
        self.reporter = Reporter(self.step.totals if self.step else (), options.hooks, cast(str | None, options.log))
        self.outcome = Outcome(self.record, self.reporter if sdk.billed else None, self.store, sdk.driver)
        self.request = self._as_given()
        is_storing = options.stored_caches and rules.storage_price and options.mode == "on"
        self.storage = sdk.stored_caches() if is_storing else None

    async def run(self) -> Any:
        outcome = self.outcome
        try:
            if self.options.mode != "off":
                await self._prepare()
            if self.warming and not outcome.planned:  # even unplanned, it must not generate
                self.request.body = self.target.editor.warm_up(self.request.body, self.target.rules)
            if outcome.hold:
                with HOLDING:
                    self.record.held = await outcome.hold.wait()
            result = await self._send()
        except BaseException as error:
            self._fail(error)
            await outcome.share(waits=isinstance(error, Exception))
            raise
        self._count()
        try:
            result = self.sdk.follow(outcome, result)
        except Exception as error:
            COUNTING.report(error)
            with suppress(TypeError):
                link_response(result, self.record)
        if not outcome.pending:
            outcome.conclude(complete=True)
            await outcome.share()
        return result

    def _as_given(self) -> Request:
        return as_given(self.target, self.sdk.body) if self.options.mode == "on" else Request(self.sdk.body)

    async def _prepare(self) -> None:
        sdk, target, outcome, is_on = self.sdk, self.target, self.outcome, self.options.mode == "on"
        try:
            self.record.labels["site"] = call_site()
            if sdk.is_batch and is_on:
                self.request = mark_batch(sdk.body, sdk.provider, self.options)
            elif sdk.billed:
                if not is_on:
                    as_if = target._replace(endpoint=target.endpoint ^ 2, is_shadow=True)
                    outcome.shadow = await pipeline.run(as_if, sdk.body, time.time(), self.store)
                await self._plan(Fallback.NONE if is_on else Fallback.UNTOUCHED)
            self.record.changes = tuple((self._write(outcome.shadow) if outcome.shadow else self.request).changes)
        except Exception as error:
            if not isinstance(error, Unplannable):
                _PLANNING.report(error)
            outcome.withdraw()  # it goes as given, so nobody should wait for what it planned to write
            outcome.planned = outcome.shadow = outcome.hold = None
            self.request = self._as_given()
            self.record.changes = tuple(self.request.changes)

    async def _plan(self, fallback: Fallback) -> None:
        planned = await pipeline.run(
            *(self.target, self.sdk.body, time.time(), self.store),
            fallback=fallback,
            stop=self.stop,
            fetch=lambda *keys: self.store.fetch(*keys).result(self.sdk.driver),
            claim=self._claim,
        )
        self.record.labels["route"] = f"{planned.traffic.route.key:016x}"
        self.request = self._write(planned)

    def _claim(self, planned: Planned) -> None:
        sdk, outcome, step = self.sdk, self.outcome, self.step
        outcome.planned = planned
        if self.options.mode != "on" or not sdk.driver.can_wait or self.storage:
            return
        if self.target.kept_alive and step:
            outcome.keep_alive = partial(keep_alive, self._own_requests(), step.keeps_alive, sdk.driver)
        if self.options.hold and not outcome.hold and (positions := worth_holding(planned, self.store.claims)):
            signals = sdk.stream or self.warming is not None
            outcome.hold = Hold(planned, positions, self._own_requests(), sdk.driver, self._longest_wait(), signals)

    def _own_requests(self) -> OwnRequests:
        has_placeholder = bool(self.warming and self.warming.has_placeholder)
        return OwnRequests(
            self.sdk.send_own,
            self.sdk.refusal,
            self.sdk.is_closed,
            self.record,
            self.reporter,
            self.store,
            has_placeholder,
        )

    def _longest_wait(self) -> float:
        return min(self.options.hold, self.sdk.timeout or self.options.hold)

    def _write(self, planned: Planned) -> Request:
        if self.warming:
            return write_warm_up(planned, planned.plan, self.warming.has_placeholder)
        return write(planned, planned.plan, asks_usage=self.sdk.stream and not self.sdk.raw)

    async def _send(self) -> Any:
        """Gives the result of a request that the provider takes, or raises the error that the caller is due."""
        planned, stored, refusal = self.outcome.planned, None, None
        if self.storage and planned and not self.warming:
            caches, api = self.storage
            stored = await caches.use(api, planned, self.request, self.record, self.reporter, self._longest_wait())
        try:
            result = await self._send_once()
        except Exception as error:
            with _REFUSAL:
                refusal = self._worth_resending(error, uses_stored=stored is not None)
            if not refusal:
                raise
        else:
            if stored:
                stored.was_read = True
            if planned and (planned.traffic.route.failures or planned.traffic.endpoint.failures):
                with _REFUSAL, self.store.lock:
                    acquit(planned, self.request)
            return result

        # This is outside the handler, so that a second error is not chained to one of our making.
        began, (status, message) = self.outcome.sent, refusal
        await self._prepare_again()
        result = await self._send_once()
        with _REFUSAL:
            if stored:
                stored.give_up(status)
            elif not self.warming:
                warn_of_refusal(self.target.model, feature := suspect(planned, message))
                if planned:
                    with self.store.lock:
                        planned.traffic.fail(feature, began, time.time())
        return result

    def _send_once(self) -> Awaitable[Any]:
        self.outcome.sent, self.outcome.hides_usage = time.time(), self.request.hides_usage
        return self.sdk.send(self.request.body, self.request.headers, self.record)

    def _worth_resending(self, error: Exception, uses_stored: bool) -> tuple[int, str] | None:
        status, message = self.sdk.refusal(error)
        if self.warming:  # only one that asked for no output at all
            planned = self.outcome.planned
            is_ours = status == 400 and not is_by_policy(message) and planned is not None and needs_output(planned)
        else:
            was_changed = bool(self.request.headers) or self.request.body != self._as_given().body
            is_ours = (uses_stored and status in (403, 404)) or (was_changed and may_be_our_doing(status, message))
        return (status, message) if is_ours else None

    async def _prepare_again(self) -> None:
        """Makes the request anew: a pre-warm with some output, and any other as given."""
        outcome, earlier = self.outcome, self.outcome.planned
        if earlier and self.warming:
            self.request = self._write(earlier)
            return
        outcome.planned, self.request = None, self._as_given()
        self.record.changes = tuple(self.request.changes)
        if earlier:  # so that the store believes in no entry that was not written
            with self.store.lock:
                self.store.memory.drop(earlier.past.name)
            with _PLANNING:
                again = pipeline.run(self.target, self.sdk.body, time.time(), self.store, fallback=Fallback.SCOPE_ONLY)
                outcome.planned = await again

    def _fail(self, error: BaseException) -> None:
        # Counters mean that it was answered and billed, and that the caller's own parser then failed.
        self.record.failed = not self.record.counters
        # A pre-warm is no call. The garbage collector, closing a coroutine, may have interrupted a hook or a sum.
        if (self.warming and self.record.failed) or isinstance(error, GeneratorExit):
            self.outcome.withdraw()
            return
        with COUNTING:
            self.record.partial = not self.sdk.refusal(error)[0]  # short of a refusal, it may have been billed
        self._count()
        self.outcome.conclude(complete=not self.record.failed, failed=isinstance(error, Exception))

    def _count(self) -> None:
        if self.sdk.billed:
            with COUNTING:
                self.reporter.count(self.record)
                if (planned := self.outcome.planned) and len(lifetimes := set(planned.plan.writes.values())) == 1:
                    self.record.written_for = self.target.rules.ttl(lifetimes.pop())
                if self.target.rules.caching == "automatic":  # Kimi's lifetime is the caller's choice
                    asked = dig(self.sdk.body, "prompt_cache_options", "ttl")
                    self.record.written_for = asked or self.record.written_for
