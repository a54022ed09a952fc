"""The second half of a call: from the provider's first output to its stats, however the caller reads the response."""

import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Any, NamedTuple

from cachewrap._base.drivers import SYNC, Driver
from cachewrap._base.guard import Guard
from cachewrap._base.stats import Miss
from cachewrap._base.usage import Usage
from cachewrap._call.hold import Hold
from cachewrap._call.reporter import Reporter
from cachewrap._core import feedback
from cachewrap._core.changes import CHANGES
from cachewrap._core.dry_runs import NO_REPLAY, DryRun, best_run, estimate, with_option
from cachewrap._core.misses import explain, prompt_map
from cachewrap._core.pipeline import Planned
from cachewrap._core.rates import Relation
from cachewrap._dialects.reader import evidence
from cachewrap._stats.collector import Record
from cachewrap._store.store import MemoryStore

COUNTING = Guard("reading a response's usage failed, so its stats are incomplete")
HOLDING = Guard("holding a call failed, so it was sent at once")
_KEEPING = Guard("keep-alive could not be started")
_SHARING = Guard("sharing what a call taught failed")
COSTLY_SHARE = 0.25
"""A miss of this share of a prompt counts towards a warning."""


class Plans(NamedTuple):
    """Every way in which one call was planned."""

    sent: Planned | None = None
    if_on: Planned | None = None
    """In observe mode, this is the call as mode "on" would have planned it."""
    dry_runs: tuple[DryRun, ...] = ()

    @property
    def every(self) -> list[Planned]:
        return [planned for planned in (self.sent, self.if_on, *(run.planned for run in self.dry_runs)) if planned]


class Outcome:
    def __init__(
        self,
        record: Record,
        reporter: Reporter | None,
        store: MemoryStore,
        driver: Driver,
        *,
        plans: Plans,
        hold: Hold | None,
        keep_alive: Callable[[], None] | None,
        sent: float,
        hides_usage: bool,
    ) -> None:
        """With no `reporter`, the request is not billed as one call, and is counted nowhere."""
        self.record = record
        self.driver = driver
        self.hold = hold
        self.hides_usage = hides_usage
        self.started = False
        """The provider has begun its output."""
        self.pending = False
        """The response is still being read."""
        self._reporter = reporter
        self._store = store
        self._plans = plans
        self._keep_alive = keep_alive
        self._sent = sent
        self._watcher: weakref.finalize[Any, Any] | None = None
        self._once = [True]

    def count(self) -> None:
        """Adds the call to its steps, in which a stream counts as far as it has got."""
        if self._reporter:
            with COUNTING:
                self._reporter.count(self.record)

    def watch(self, reader: object) -> None:
        """The response is read through this object from now on. If it is dropped, the call ends there."""
        self.pending = True
        if self._watcher:
            self._watcher.detach()
        self._watcher = weakref.finalize(reader, self._abandon, weakref.ref(reader))

    def _abandon(self, reader: weakref.ref[object]) -> None:
        def end() -> None:
            self.conclude(complete=False)
            SYNC.run(self.share(waits=False))

        if reader() is None:  # otherwise the interpreter is exiting, and would not wait for a thread
            with suppress(RuntimeError):  # the garbage collector may have interrupted code that holds a hook's lock
                Thread(target=end, name="cachewrap", daemon=False).start()
                return
        end()

    def begin_output(self) -> None:
        """The provider has processed the prompt, so what this call wrote is readable."""
        self.started = True
        for planned in self._plans.every:
            self._store.memory.mark_ready(planned.past, time.time())
        if hold := self.hold:
            with HOLDING:
                hold.release(tells_others=self.pending)  # otherwise `share` is about to
        if keep_alive := self._keep_alive:
            with _KEEPING:
                keep_alive()

    def withdraw(self, failed: bool = False) -> None:
        """The call wrote and renewed nothing, and no longer vouches for what others were about to write."""
        with HOLDING:
            unwritten = self.hold.withdraw(failed) if self.hold else ()
            for planned in self._plans.every:
                self._store.memory.withdraw(planned.past, planned.match.cached.entries, unwritten)

    def fail(self, error: BaseException, refusal: Callable[[BaseException], tuple[int, str]]) -> None:
        """Ends a call that raised. If it has counters, it was answered and billed, and the caller's parser failed."""
        was_answered = bool(self.record.counters)
        # A pre-warm is no call. The garbage collector, closing a coroutine, may have interrupted a hook or a sum.
        if (self.record.purpose == "prewarm" and not was_answered) or isinstance(error, GeneratorExit):
            self.withdraw()
            return
        if not was_answered:
            with COUNTING:
                status, _ = refusal(error)
                self.record.fail(may_be_billed=not status)
                self.record.note(error=str(status or type(error).__name__))
        self.count()
        self.conclude(complete=was_answered, failed=isinstance(error, Exception))

    def conclude(self, complete: bool, failed: bool = False) -> None:
        """Ends the call, however it went. Only the first time counts."""
        try:
            self._once.pop()
        except IndexError:
            return
        if self._watcher:
            self._watcher.detach()
        self.pending = False
        if complete and not self.started:
            self.begin_output()
        elif not self.started:
            self.withdraw(failed)
        if not self._reporter:
            return
        if (planned := self._plans.sent) and not self.record.failed:
            with COUNTING:
                self._learn(planned, self.record.usage(), self._reporter)
        self.record.end(complete)
        self._reporter.publish(self.record)

    def _learn(self, planned: Planned, usage: Usage, reporter: Reporter) -> None:
        record, traffic, now = self.record, planned.traffic, time.time()
        has_waited = self.hold is not None and 0 < record.held < self.hold.limit
        known = evidence(record.about, has_waited)
        feedback.learn(planned, self._store.memory, usage, record.text("id"), record.text("provider"), known.cleared)
        if not known.cleared:  # a prompt that the provider has edited says nothing of our entries
            feedback.judge_entry(planned, usage, self._sent)
        if not (usage.read or known.cleared):
            feedback.judge_miss(planned, usage, self._sent, now, was_held=bool(record.held))
            if usage.written and "writes" in traffic.suspended(now):
                reporter.warn_of_unread_writes()
        if planned.past.entries and (usage.read or usage.written or (usage.total or 0) >= planned.target.rules.minimum):
            record.note_expiry(planned.past.entries[-1].expires)
        if planned.given.previous_id:
            return
        miss, broke_at, changed_blocks = explain(planned, usage, self._sent, self._plans.if_on, known)
        if miss and record.purpose == "prewarm" and miss.reason not in ("below_minimum", "unsupported"):
            miss = None  # it is meant to write
        if usage.total and (miss or self._plans.if_on or self._plans.dry_runs):
            miss = self._weigh_options(planned, usage, miss, reporter)
        record.note_miss(miss, prompt_map(planned, usage, broke_at))

        is_costly = miss and miss.reason in CHANGES and miss.tokens > (usage.total or 0) * COSTLY_SHARE
        if miss or traffic.route.costly_misses:
            traffic.count_loss(miss.tokens if miss and is_costly else 0, changed_blocks)
        if miss and is_costly:
            reporter.warn_of_losses(traffic.route, miss)

    def _weigh_options(self, planned: Planned, usage: Usage, miss: Miss | None, reporter: Reporter) -> Miss | None:
        """Prices the dry runs, and names in the miss an option that would have done better."""
        _, if_on, dry_runs = self._plans
        memory, record = self._store.memory, self.record
        would_be = {run.words: estimate(run.planned, planned, usage) for run in dry_runs}
        record.note_estimates(estimate(if_on, planned, usage) if if_on else None, would_be)

        best, site = best_run(dry_runs, if_on or planned), memory.site(reporter.site)
        may_have_wasted = planned.prompt.breakpoints and usage.written and planned.match.relation == Relation.OPENING
        has_lost = bool((miss and miss.tokens) or may_have_wasted)
        memory.count_outcome(site, bool(dry_runs), has_lost, has_found=best is not None)
        if not best:
            return miss
        if NO_REPLAY.items() <= best.options.items():
            memory.count_saving(site, record.stats.could_save_with.get(best.words, 0.0))
            reporter.warn_of_saving(site, best.words)
        return with_option(miss, best, planned)

    async def share(self, waits: bool = True) -> None:
        """Finishes what other workers must know, since a serverless process may be frozen once the call returns.

        A cancellation or an interrupt must not be kept waiting, so then it is only started.
        """
        store, plans, hold = self._store, self._plans, self.hold
        self._plans, self.hold, self._keep_alive = Plans(), None, None  # a stream that is kept must not keep its prompt
        if not store.is_shared:
            return
        with _SHARING:
            jobs = []
            if self.started:
                for planned in plans.every:
                    claimed = hold.announced if hold and planned is plans.sent else ()
                    jobs.append(store.save(planned.traffic, planned.past, planned.replaced, claimed))
            elif hold and hold.announced:
                jobs.append(store.release(hold.announced, hold.name, written=False))
            for job in jobs if waits else ():
                await job.result(self.driver)

    def share_soon(self) -> None:
        """For code that cannot await: at once on a sync client, in the background on an async one."""
        SYNC.run(self.share(waits=self.driver is SYNC))
