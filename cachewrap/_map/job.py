"""Makes a job's calls as its schedule says, in threads or in tasks, and hands over their results."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from inspect import isawaitable
from typing import Any

from cachewrap._base.context import Binding
from cachewrap._base.data import Json
from cachewrap._base.drivers import SYNC, Driver, Signal
from cachewrap._base.progress import Advance, progress
from cachewrap._base.stats import dollars
from cachewrap._call import steps
from cachewrap._call.call import known_breakpoints
from cachewrap._core.schedule import Schedule, Scheduled
from cachewrap._core.tree import UNREAD, JobPrompt
from cachewrap._map.errors import fails_every_call
from cachewrap._stats.attach import link

type OnResult = Callable[[int, Any], object]
LONGEST_SLEEP = 0.5
"""Seconds. On Windows, Ctrl-C does not end a wait."""


class Results(list[Any]):
    """A list that can have stats."""


@dataclass
class Job:
    method: Callable[..., Any]
    requests: list[Json]
    prompts: list[JobPrompt]
    schedule: Schedule
    concurrency: int
    on_result: OnResult | None
    step: steps.Step
    driver: Driver

    def __post_init__(self) -> None:
        self._results = Results([None] * len(self.requests))
        link(self._results, self.step.totals[0])
        self._has_one_model = len({str(one.get("model") or one.get("modelId")) for one in self.requests}) == 1
        self._started = self._delivered = 0
        self._threads = ThreadPoolExecutor(self.concurrency, "cachewrap")  # it starts them only as they are needed
        self._tasks: set[asyncio.Task[None]] = set()
        # The calls share these with the caller's thread. None needs a lock, which an interrupt could leave held.
        self._in_flight: set[int] = set()
        self._ended: deque[tuple[Scheduled, Any]] = deque()
        self._changed = Signal()
        self._has_answer = False
        self._stopped_by: BaseException | None = None

    async def run(self) -> Results:
        try:
            with progress("Calling", len(self.requests), note=self._status, stays=True) as advance:
                await self._run_until_stopped(advance)
                while self._in_flight or self._ended:  # they are paid for; a second interrupt gives them up
                    with suppress(Exception):  # of `on_result`, when there is already an error to raise
                        await self._deliver(advance)
            if self._stopped_by:
                raise self._stopped_by
        except BaseException as error:
            vars(error)["results"] = self._results
            error.add_note(f"cachewrap.map stopped after {self._delivered:,} of {len(self.requests):,} calls.")
            raise
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)
            for task in self._tasks:
                task.cancel()
            self.step.end()
        return self._results

    async def _run_until_stopped(self, advance: Advance) -> None:
        try:
            while self._delivered < len(self.requests) and not self._stopped_by:
                while self._started - self._delivered < self.concurrency and (
                    scheduled := self.schedule.start(time.monotonic())
                ):
                    self._start(scheduled)
                await self._deliver(advance)
        except (Exception, KeyboardInterrupt, SystemExit, asyncio.CancelledError) as error:
            self._stopped_by = error

    def _start(self, scheduled: Scheduled) -> None:
        self._started += 1
        if self.driver is SYNC:
            self._threads.submit(copy_context().run, lambda: SYNC.run(self._call(scheduled)))
        else:
            self._tasks.add(task := asyncio.create_task(self._call(scheduled), name="cachewrap"))
            task.add_done_callback(self._tasks.discard)

    async def _call(self, scheduled: Scheduled) -> None:
        self._in_flight.add(
            scheduled.request
        )  # before the check, so that a job which stops either prevents or awaits it
        try:
            if not self._stopped_by:
                self._ended.append((scheduled, await self._result(scheduled)))
        except BaseException as error:  # a hook's sys.exit, say. With no result to come, the job would never end.
            self._stopped_by = self._stopped_by or error
        finally:
            self._in_flight.discard(scheduled.request)
            self._changed.fire()

    async def _result(self, scheduled: Scheduled) -> Any:
        prompt = self.prompts[scheduled.request]
        shared = None if prompt is UNREAD else partial(prompt.as_sent, scheduled.positions)
        try:
            with Binding(steps.current, self.step), Binding(known_breakpoints, shared):
                result = await self.driver.result(self.method(**self.requests[scheduled.request]))
        except Exception as error:
            if fails_every_call(error, may_be_the_model=self._has_one_model and not self._has_answer):
                self._stopped_by = self._stopped_by or error
            return error
        self._has_answer = True
        return result

    async def _deliver(self, advance: Advance) -> None:
        """Hands over the calls that have ended, after a short wait if none has."""
        self._changed = Signal()
        if not self._ended and (self._in_flight or not self._stopped_by):
            await self.driver.wait(LONGEST_SLEEP, self._changed)
        while self._ended:
            scheduled, result = self._ended[0]
            self._results[scheduled.request] = result
            if isinstance(result, Exception):
                self.schedule.failed(scheduled)
            else:
                self.schedule.answered(scheduled)
            self._ended.popleft()  # only now, or an interrupt could lose it
            self._delivered += 1
            if self.on_result and isawaitable(saving := self.on_result(scheduled.request, result)):
                await self.driver.result(saving)
            advance(1)

    def _status(self) -> str:
        stats = self.step.cache_stats
        parts = [f"{self._delivered:,}/{len(self.requests):,} calls"]
        if stats.failed:
            parts.append(f"{stats.failed:,} failed")
        if stats.hit_rate is not None:
            parts.append(f"{int(100 * stats.hit_rate)}% hit")
        parts += [f"{name} {dollars(amount)}" for name in ("cost", "saved") if (amount := getattr(stats, name))]
        return ", ".join(parts)
