"""The first half of a call: plan, hold, send, and send once more if we may have caused a refusal."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from math import inf
from typing import Any, NamedTuple

from cachewrap._base.data import Json, dig
from cachewrap._base.guard import Guard
from cachewrap._call import steps
from cachewrap._call.batch import mark_batch
from cachewrap._call.hold import Hold, worth_holding
from cachewrap._call.options import Options
from cachewrap._call.outcome import COUNTING, HOLDING, Outcome, Plans
from cachewrap._call.own_requests import OwnRequests, keep_alive
from cachewrap._call.reporter import Reporter, find_site
from cachewrap._call.sdk_request import SdkRequest
from cachewrap._call.stored_caches import Stored
from cachewrap._core import pipeline
from cachewrap._core.dry_runs import DryRun, as_if, worth_trying
from cachewrap._core.pipeline import Arranged, Fallback, Planned, Request, Unplannable
from cachewrap._core.prompt import Prompt
from cachewrap._core.routes import fixed_lines
from cachewrap._core.write import Outgoing, without_reasoning, write, write_warm_up
from cachewrap._stats.attach import link_response
from cachewrap._stats.collector import Record

_PLANNING = Guard("planning failed, so requests like this one are sent as given")
_DRY_RUN = Guard("a dry run failed, so what an option would save is not known")
_REFUSAL = Guard("a refusal could not be looked into, so it was passed on")
BY_POLICY = re.compile(
    r"(usage|use|content|our|acceptable).polic|content.(filter|management)|safety|flagged|moderation|guardrail|violat"
    r"|harmful|prohibited|inappropriate|invalid_prompt|data_inspection|content exists risk",
    re.IGNORECASE,
)
_NOT_OUR_DOING = re.compile(
    r"too long|context (length|window)|credit balance|quota|billing|api key|polic(y|ies)"
    r"|max_(output_|completion_)?tokens|temperature|top_[pk]|model identifier|usage limit",
    re.IGNORECASE,
)
_STALE_REASONING = "bound to a different conversation"
"""Claude's refusal of reasoning behind a changed prefix has no error code, only these words."""


class Warming(NamedTuple):
    has_placeholder: bool
    """The last turn is one that we made up, since the API needs one."""

    def stop(self, prompt: Prompt) -> int:
        rows = len(prompt.draft.rows)
        stop = prompt.row_start(rows - 1 if self.has_placeholder else rows)
        return min([stop, *prompt.stable_ends]) if stop == prompt.head_end else stop


# An SDK's methods take no arguments of ours, so these two go around them. Each is meant for one call, which takes it.
warming: ContextVar[Warming | None] = ContextVar("cachewrap.warming", default=None)
"""It is set while `prewarm` is passing its request through the SDK."""
known_breakpoints: ContextVar[Callable[[Prompt], list[int]] | None] = ContextVar("cachewrap.known", default=None)
"""It is set while `map` is passing one of its requests through the SDK."""


def _take[Value](variable: ContextVar[Value | None]) -> Value | None:
    if value := variable.get():
        variable.set(None)
    return value


class Call:
    def __init__(self, sdk: SdkRequest, options: Options) -> None:
        self.sdk = sdk
        self.step = step = steps.current.get()
        site = find_site()
        self.options = options = steps.options_in(step, options, site)
        self.store = options.own_store
        self.warming = _take(warming)

        sdk.settle(*options.behind(sdk.provider, sdk.model), plans=options.mode != "off")
        destination = options.destination(
            sdk.dialect.editor, sdk.provider, sdk.model, sdk.address, sdk.url, sdk.maker_priced
        )
        self.target = destination.target
        self.request = Request(
            self.target,
            sdk.body,
            time=time.time(),
            betas=sdk.betas,
            fallback=Fallback.NONE if options.mode == "on" else Fallback.UNTOUCHED,
            kept_alive=options.keep_alive and step is not None,
            warms_up_to=self.warming.stop if self.warming else None,
            known_breakpoints=_take(known_breakpoints),
        )
        self.record = Record(
            sdk.dialect.reader,
            destination.pricing._replace(when=self.request.time),
            labels={
                "mode": options.mode,
                "provider": destination.provider,
                "model": self.target.model,
                "started": self.request.time,
                "site": site,
                "step": step.path if step else None,
            },
            purpose="prewarm" if self.warming else "call",
            trusts_reported_model=destination.trusts_reported_model,
        )
        self.reporter = Reporter(step.totals if step else (), options, self.target.model, site)
        is_storing = options.stored_caches and self.target.rules.storage_price and options.mode == "on"
        self.storage = sdk.stored_caches() if is_storing else None

        self.plans = Plans()
        self.hold: Hold | None = None
        self.outgoing = self._as_given(sdk.body)
        self.sent = 0.0

    async def run(self) -> Any:
        try:
            if self.options.mode != "off":
                await self._prepare()
            if self.warming and not self.plans.sent:  # even unplanned, it must not generate
                self.outgoing.body = self.target.editor.warm_up(self.outgoing.body, self.target.rules)
            if self.hold:
                with HOLDING:
                    self.record.add_wait(await self.hold.wait())
            result = await self._send()
        except BaseException as error:
            outcome = self._outcome()
            outcome.fail(error, self.sdk.refusal)
            await outcome.share(waits=isinstance(error, Exception))
            raise
        outcome = self._outcome()
        outcome.count()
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

    def _outcome(self) -> Outcome:
        planned, on_output = self.plans.sent, None
        if planned and self.step and self.request.kept_alive and self._may_wait():
            on_output = partial(keep_alive, self._own_requests(), self.step.keeps_alive, planned)
        return Outcome(
            self.record,
            self.reporter if self.sdk.billed else None,
            self.store,
            self.sdk.driver,
            plans=self.plans,
            hold=self.hold,
            keep_alive=on_output,
            sent=self.sent,
            hides_usage=self.outgoing.hides_usage,
        )

    # Planning

    async def _prepare(self) -> None:
        try:
            if self.sdk.is_batch and self.options.mode == "on":
                self.outgoing = mark_batch(self.sdk.body, self.sdk.provider, self.options)
            elif self.sdk.billed:
                await self._plan()
        except Exception as error:
            if not isinstance(error, Unplannable):
                _PLANNING.report(error)
            self._outcome().withdraw()  # it goes as given, so nobody should wait for what it planned to write
            self.plans, self.hold = Plans(), None
            self.outgoing = self._as_given(self.sdk.body)
        self._note_changes()

    async def _plan(self) -> None:
        memory, if_on = self.store.memory, None
        if self.options.mode == "observe":
            if_on = pipeline.plan(await self._lay_out(as_if(self.request, {})), memory)
        arranged = await self._lay_out(self.request)
        with memory.lock:  # or two calls could each expect the other to write
            planned = pipeline.plan(arranged, memory)
            self.plans = Plans(planned, if_on)
            self._claim(planned)
        self.outgoing = self._write(planned)
        self.record.note(route=f"{planned.traffic.route.key:016x}")

        default = if_on or planned
        site = memory.site(self.reporter.site, default.traffic.route.has_sent_reasoning)
        self.reporter.warn_of_bound_reasoning(default, site)
        if (if_on or memory.take_dry_run(site)) and not (self.warming or self.request.known_breakpoints):
            with _DRY_RUN:
                for options in worth_trying(default, site.has_sent_reasoning):
                    dry_run = pipeline.plan(await self._lay_out(as_if(self.request, options)), memory)
                    self.plans = self.plans._replace(dry_runs=(*self.plans.dry_runs, DryRun(options, dry_run)))

    async def _lay_out(self, request: Request) -> Arranged:
        """Reads and lays out a request, and brings into memory what other workers know of it."""
        store, driver, endpoint = self.store, self.sdk.driver, request.target.endpoint
        given = pipeline.read(request, store.memory)
        if store.is_shared and given.route_key not in (index := store.memory.index):
            fixed = fixed_lines(given.draft, endpoint)
            if index.keys().isdisjoint(fixed.every):  # a new worker needs what the route has learned of its layout
                keys = [given.route_key, *fixed.sample]
                await store.fetch(endpoint, fixed.new_route, [*keys, given.previous_history_key]).result(driver)
                if other := next(filter(None, map(index.get, keys)), None):
                    await store.fetch(endpoint, other.route, []).result(driver)
        arranged = pipeline.lay_out(given, store.memory)
        if store.is_shared:
            await store.fetch(endpoint, arranged.traffic.route.key, pipeline.lookups(arranged)).result(driver)
        return arranged

    def _claim(self, planned: Planned) -> None:
        if self.options.hold and self._may_wait() and (positions := worth_holding(planned, self.store.claims)):
            signals = self.sdk.stream or self.warming is not None
            self.hold = Hold(planned, positions, self._own_requests(), self._longest_wait(), signals)

    def _may_wait(self) -> bool:
        return self.options.mode == "on" and self.sdk.driver.can_wait and not self.storage

    def _longest_wait(self) -> float:
        timeout: float | None = getattr(self.sdk.timeout, "read", self.sdk.timeout)
        return min(self.options.hold, timeout or inf)

    def _own_requests(self) -> OwnRequests:
        has_placeholder = bool(self.warming and self.warming.has_placeholder)
        return OwnRequests(self.sdk, self.record, self.reporter, self.store, has_placeholder)

    def _write(self, planned: Planned) -> Outgoing:
        if self.warming:
            return write_warm_up(planned, planned.plan, self.warming.has_placeholder)
        return write(planned, planned.plan, asks_usage=self.sdk.stream and not self.sdk.raw)

    def _as_given(self, body: Json) -> Outgoing:
        """The caller's own request, with its scope, which no fallback may drop."""
        outgoing = Outgoing(body)
        if self.options.mode == "on":
            outgoing.set_scope(self.target)
        return outgoing

    def _note_changes(self) -> None:
        planned, rules = self.plans.sent, self.target.rules
        lifetimes = set(planned.plan.writes.values()) if planned else set()
        ttl = rules.ttl(lifetimes.pop()) if len(lifetimes) == 1 else None
        if rules.caching == "automatic":  # Kimi's lifetime is the caller's choice
            ttl = dig(self.sdk.body, "prompt_cache_options", "ttl") or ttl
        shown = self._write(self.plans.if_on) if self.plans.if_on else self.outgoing
        self.record.note_request(shown.changes, written_for=ttl)

    # Sending

    async def _send(self) -> Any:
        """Gives the result of a request that the provider takes, or raises the error that the caller is due."""
        planned, stored, second_try = self.plans.sent, None, None
        if self.storage and planned and not self.warming:
            caches, api = self.storage
            stored = await caches.use(api, planned, self.outgoing, self.record, self.reporter, self._longest_wait())
        try:
            result = await self._send_once()
        except Exception as error:
            with _REFUSAL:
                second_try = self._prepare_second_try(*self.sdk.refusal(error), stored)
            if not second_try:
                raise
        else:
            self._record_success(stored)
            return result
        # This is outside the handler, so that its error is not chained to one of our making.
        result = await (self._send_without_changes() if planned and planned.given.appended else self._send_once())
        with _REFUSAL:
            second_try()
        return result

    async def _send_without_changes(self) -> Any:
        """Reasoning that was made behind the messages of `append_only` may be refused once those are gone."""
        try:
            return await self._send_once()
        except Exception as error:
            if not self._may_drop_reasoning(self.sdk.refusal(error)[1]):
                raise
        self._drop_reasoning(Fallback.SCOPE_ONLY)
        result = await self._send_once()
        self.reporter.warn_of_dropped_reasoning(self.options.append_only)
        return result

    async def _send_once(self) -> Any:
        self.sent = time.time()
        return await self.sdk.send(self.outgoing.body, self.outgoing.headers, self.record)

    def _record_success(self, stored: Stored | None) -> None:
        if stored:
            stored.note_read()
        if (planned := self.plans.sent) and planned.traffic.has_failures:
            if planned.is_edited:
                planned.traffic.record_success("edits")
            if self.outgoing.has_additions and planned.arranged.fallback < Fallback.SCOPE_ONLY:
                planned.traffic.record_success("additions")

    def _prepare_second_try(self, status: int, message: str, stored: Stored | None) -> Callable[[], None] | None:
        """Makes the request anew if its refusal may be our doing, and gives what to do if that one is taken.

        A refusal generates nothing, so nothing is generated twice.
        """
        planned, began, body = self.plans.sent, self.sent, self.sdk.body
        if self.warming:
            may_need_output = status == 400 and self.target.rules.zero_output and not BY_POLICY.search(message)
            if not (planned and may_need_output and planned.traffic.require_output()):
                return None
            self.outgoing = self._write(planned)
            return lambda: None

        if self._may_drop_reasoning(message):
            self._drop_reasoning(Fallback.NO_EDITS)
            return partial(self.reporter.warn_of_dropped_reasoning, self.options.append_only)

        was_changed = self.outgoing.headers or self.outgoing.body != self._as_given(body).body
        if not ((stored and status in (403, 404)) or (was_changed and _may_be_our_doing(status, message))):
            return None
        self._plan_again(body, Fallback.SCOPE_ONLY)
        if stored:
            return lambda: stored.give_up(status)
        return lambda: self._record_refusal(planned, message, began)

    def _may_drop_reasoning(self, message: str) -> bool:
        """Whether reasoning was refused, under an option by which that may be our doing."""
        options = self.options
        may_have_appended = options.append_only and not self.target.editor.opens_thread(self.sdk.body)
        has_leave = options.replays_thinking is False or may_have_appended
        return options.mode == "on" and has_leave and _STALE_REASONING in message

    def _drop_reasoning(self, fallback: Fallback) -> None:
        body = without_reasoning(self.target.editor, self.sdk.body)
        self._plan_again(body, fallback, "dropped the earlier reasoning")

    def _plan_again(self, body: Json, fallback: Fallback, *changes: str) -> None:
        """Plans another request in the place of one that was refused, so that we believe in no unwritten entry."""
        earlier, self.plans = self.plans.sent, Plans()
        self.outgoing = self._as_given(body)
        if earlier:
            self.store.memory.drop(earlier.past.name)
            with _PLANNING:
                request = self.request._replace(body=body, time=time.time(), fallback=fallback)
                self.plans = Plans(planned := pipeline.run(request, self.store.memory))
                self.outgoing = self._write(planned)
        self.outgoing.changes += changes
        self._note_changes()

    def _record_refusal(self, planned: Planned | None, message: str, began: float) -> None:
        """Counts the refusal against whichever of our changes is the likelier cause."""
        suspects_edits = bool(planned and planned.is_edited and "cach" not in message.lower())
        self.reporter.warn_of_refusal("reordered or cut" if suspects_edits else "marked")
        if planned:
            planned.traffic.record_failure("edits" if suspects_edits else "additions", began, time.time())


def _may_be_our_doing(status: int, message: str) -> bool:
    """Refusals often give no hint of their cause, so only those that plainly have another one are left alone."""
    if BY_POLICY.search(message):
        return False
    if "cach" in message.lower():
        return status in (400, 403, 422)
    return status in (400, 422) and not _NOT_OUR_DOING.search(message)
