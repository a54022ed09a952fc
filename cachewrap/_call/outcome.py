"""The second half of a call: from the provider's first output to its stats, however the caller reads the response."""

import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Any

from cachewrap._base.drivers import SYNC, Driver
from cachewrap._base.guard import Guard
from cachewrap._base.usage import Usage
from cachewrap._call.hold import Hold
from cachewrap._call.reporter import Reporter
from cachewrap._core import feedback
from cachewrap._core.explain.misses import explain, prompt_map
from cachewrap._core.explain.reasons import with_diagnosis, with_dropped_reasoning
from cachewrap._core.stages import Planned
from cachewrap._stats.collector import Record
from cachewrap._store.store import MemoryStore

COUNTING = Guard("reading a response's usage failed, so its stats are incomplete")
HOLDING = Guard("holding a call failed, so it was sent at once")
_KEEPING = Guard("keep-alive could not be started")
_SHARING = Guard("sharing what a call taught failed")


class Outcome:
    def __init__(self, record: Record, reporter: Reporter | None, store: MemoryStore, driver: Driver) -> None:
        """With no `reporter`, the request is not billed as one call, and is counted nowhere."""
        self.record, self.reporter, self.store, self.driver = record, reporter, store, driver
        self.planned: Planned | None = None
        self.shadow: Planned | None = None
        """In observe mode, the call as it would have been."""
        self.hold: Hold | None = None
        self.keep_alive: Callable[[Planned], None] | None = None
        self.hides_usage = False
        self.sent = 0.0
        self.started = False
        """The provider has begun its output."""
        self.pending = False
        """The response is still being read."""
        self._watcher: weakref.finalize[Any, Any] | None = None
        self._once = [True]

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
        if not (planned := self.planned):
            return
        planned.past.ready = time.time()
        if shadow := self.shadow:
            shadow.past.ready = planned.past.ready
        if hold := self.hold:
            with HOLDING:
                hold.release(tells_others=self.pending)  # otherwise `share` is about to
        if self.keep_alive:
            with _KEEPING:
                self.keep_alive(planned)

    def withdraw(self, failed: bool = False) -> None:
        """The call wrote and renewed nothing, and no longer vouches for what others were about to write."""
        with HOLDING:
            unwritten = self.hold.withdraw(failed) if self.hold else ()
            for planned in filter(None, (self.planned, self.shadow)):
                planned.past.entries = [entry for entry in planned.match.entries if entry.position not in unwritten]

    def conclude(self, complete: bool, failed: bool = False) -> None:
        """Ends the call, however it went. Only the first time counts."""
        try:
            self._once.pop()
        except IndexError:
            return
        if self._watcher:
            self._watcher.detach()
        self.pending = False
        if not self.started:
            self.begin_output() if complete else self.withdraw(failed)
        if not self.reporter:
            return
        if not self.record.failed:
            self.record.partial = not complete
            if planned := self.planned:
                with COUNTING:
                    self._learn(planned, self.record.usage())
        self.reporter.publish(self.record)

    def _learn(self, planned: Planned, usage: Usage) -> None:
        record = self.record
        with self.store.lock:
            feedback.reconcile(planned, self.store.memory, usage, record.response_id)
            feedback.judge(planned, usage, self.sent, time.time(), bool(record.held))
        if planned.given.previous_id:
            return
        planned.past.upstream = record.upstream
        miss, broke_at = explain(planned, usage, self.sent)
        if record.dropped_reasoning:
            miss = with_dropped_reasoning(miss, record.dropped_reasoning)
        means_to_write = record.purpose != "call"
        if miss and (not means_to_write or miss.reason in ("below_minimum", "unsupported")):
            record.miss = with_diagnosis(miss, record.verdict) if isinstance(record.verdict, str) else miss
        record.prompt = prompt_map(planned, usage, broke_at)
        feedback.warn_of_losses(planned.traffic.route, planned.given.target.model, record.miss, usage)
        if self.shadow and usage.total:
            record.would_be = feedback.estimate(self.shadow, planned, usage)

    async def share(self, waits: bool = True) -> None:
        """Finishes what other workers must know, since a serverless process may be frozen once the call returns.

        A cancellation or an interrupt must not be kept waiting, so then it is only started.
        """
        planned, hold = self.planned, self.hold
        self.planned = self.shadow = self.hold = self.keep_alive = (
            None  # a stream that is kept must not keep its prompt
        )
        if not planned or not (self.started or (hold and hold.announced)):
            return
        with _SHARING:
            if hold and not self.started:
                job = self.store.release(hold.announced, hold.name, written=False)
            else:
                job = self.store.save(planned.traffic, planned.past, planned.superseded, hold.announced if hold else ())
            if waits:
                await job.result(self.driver)

    def share_soon(self) -> None:
        """For code that cannot await: at once on a sync client, in the background on an async one."""
        SYNC.run(self.share(waits=self.driver is SYNC))
