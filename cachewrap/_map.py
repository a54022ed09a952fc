"""Runs a known list of requests through a client's method, in the order that costs least.

A job makes its calls as its schedule says, in threads or in tasks, and hands over their results. Each failure is one
request's own, or a sign to slow down and send it again, or the end of the job.
"""

import asyncio
import re
import signal
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import copy_context
from copy import copy
from dataclasses import dataclass
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from threading import Thread, current_thread, main_thread
from typing import Any, Literal, NamedTuple, overload

from cachewrap._base.context import Binding
from cachewrap._base.data import Json
from cachewrap._base.drivers import SYNC, Driver, Signal, drive
from cachewrap._base.progress import Advance, progress
from cachewrap._base.stats import NOTHING, CacheStats, dollars
from cachewrap._call import steps
from cachewrap._call.batch import read_priced, warn_of_uncut
from cachewrap._call.call import BY_POLICY, known_breakpoints
from cachewrap._call.options import Options, checked
from cachewrap._call.reporter import find_site, known_site
from cachewrap._call.sdk_request import status_of
from cachewrap._core.schedule import Pace, Schedule, Scheduled
from cachewrap._core.tree import UNREAD, JobPrompt, shared_prefixes
from cachewrap._sdks.adapter import SdkMethod, describe, plain, reasons_of, retry_after
from cachewrap._stats.attach import link
from cachewrap._stats.collector import Totals

type OnResult = Callable[[int, Any], object]
TICK = 0.05
"""A job looks this often, in seconds, for a pause that has ended and for an interrupt."""
BUSY = (429, 503, 529)
MOST_UNHEARD = 10
"""A job stops if so many calls get no response before any is answered. Its credentials or its address are wrong."""
_OF_THE_ACCOUNT = re.compile(
    r"(\w+_)?((spend|usage)_limit|insufficient_quota)|(ExpiredToken|UnrecognizedClient|InvalidSignature)Exception"
    r"|Your credit balance is too low|You have reached your specified (workspace )?API usage limits"
    r"|API key (not valid|expired)"
)
"""These codes and messages come with a status that other errors have too."""
_NO_STREAMS = "map returns whole replies, so it takes no stream."


@overload
def map[R](  # type: ignore[overload-overlap]
    method: Callable[..., Coroutine[Any, Any, R]],
    requests: Iterable[Mapping[str, Any]],
    *,
    concurrency: int | None = None,
    on_result: OnResult | None = None,
    replays_thinking: bool | Literal["auto"] | None = None,
) -> Coroutine[Any, Any, list[R | Exception]]: ...
@overload
def map[R](
    method: Callable[..., R],
    requests: Iterable[Mapping[str, Any]],
    *,
    concurrency: int | None = None,
    on_result: OnResult | None = None,
    replays_thinking: bool | Literal["auto"] | None = None,
) -> list[R | Exception]: ...
def map(
    method: Callable[..., Any],
    requests: Iterable[Mapping[str, Any]],
    *,
    concurrency: int | None = None,
    on_result: OnResult | None = None,
    replays_thinking: bool | Literal["auto"] | None = None,
) -> Any:
    """Calls `method(**request)` for each request, so that each shared prefix is written once and then read.

    `method` is a wrapped client's, such as `client.messages.create`; await the result if that is async. The list that
    comes back is in the order given, with the exception in the place of a call that failed, and `stats` of it is the
    total. `on_result(index, result)` gets each as it arrives, in the caller's thread.

    `concurrency` is the most calls in flight: by default 16, or 1 on llama.cpp. A rate limit or an overload lowers it,
    and a call that was turned away unbilled is tried up to ten times.

    An error that would fail every call, an interrupt or an error in `on_result` stops the job: no call starts, those
    in flight are delivered, and it is raised with the list so far as its `results`.

    `replays_thinking` is the option of `wrap`, and by default the step's or the client's. On a model that binds its
    reasoning to the prompt, text is cut only if it is False; a warning says what that would save.
    """
    given = _listed(requests)
    if isinstance(method, partial) and not method.args:
        given, method = [method.keywords | request for request in given], method.func
    sdk, client_options = _checked_method(method, given)
    if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
        raise ValueError(f"concurrency={concurrency!r} is not valid. Give the most calls to have in flight, from 1.")
    if on_result is not None and (not callable(on_result) or (iscoroutinefunction(on_result) and not sdk.is_async)):
        raise TypeError("on_result takes a function of an index and a result. It may be async only if the method is.")
    # The schedule does what holding would, and the next reader of each prefix is about to start.
    word = {} if replays_thinking is None else {"replays_thinking": replays_thinking}
    step = steps.Step(None, checked({"hold": 0, "keep_alive": False} | word)).begin(steps.current.get())
    site = find_site()
    options = steps.options_in(step, client_options, site)

    def plan(driver: Driver) -> Job:
        prompts = [_read(sdk, options, request) if options.mode == "on" else UNREAD for request in given]
        warn_of_uncut(prompts, options.ttl, "add replays_thinking=False", primed=False)
        most = concurrency or min((prompt.rules.concurrency for prompt in prompts), default=1) or 1
        pace = Pace(Schedule(shared_prefixes(prompts, options.ttl), most))
        return Job(sdk, method, given, prompts, pace, on_result, step, site, driver)

    async def work(driver: Driver) -> list[Any]:
        job = plan(driver) if driver is SYNC else await asyncio.to_thread(plan, driver)
        return await job.run()

    return drive(sdk.is_async, work)


def _listed(requests: Iterable[Any]) -> list[Json]:
    if isinstance(requests, Mapping | str) or not isinstance(requests, Iterable):
        raise TypeError(f"map takes a list of requests, not one {type(requests).__name__}.")
    listed = list(requests)
    for index, request in enumerate(listed):
        if not isinstance(request, Mapping):
            kind = type(request).__name__
            raise TypeError(f"requests[{index}] is a {kind}. Each request is a dict of the method's arguments.")
    return [request if isinstance(request, dict) else dict(request) for request in listed]


def _checked_method(method: Any, requests: list[Json]) -> tuple[SdkMethod, Options]:
    if not callable(method) or not (sdk := describe(method)):
        raise TypeError(
            f"map takes a method of an anthropic, openai, google-genai or Bedrock client, not a {type(method).__name__}"
            ". Pass it uncalled, as in map(client.messages.create, requests)."
        )
    if not sdk.options:
        raise TypeError("map needs a wrapped client, so that it can mark what is shared. Call wrap(client) first.")
    if sdk.streams:
        raise ValueError(f"{_NO_STREAMS} Pass the method that does not stream.")
    for index, request in enumerate(requests):
        if request.get("stream"):
            raise ValueError(f"{_NO_STREAMS} Remove stream=True from requests[{index}].")
    return sdk, sdk.options


def _read(sdk: SdkMethod, options: Options, request: Json) -> JobPrompt:
    requested = str(request.get("model") or request.get("modelId"))
    try:
        (editor, _), body = sdk.read(request, *options.behind(sdk.provider, requested))
        return read_priced(options.destination(editor, sdk.provider, requested), body)
    except Exception:  # it is sent all the same, and the SDK or the provider will say what is wrong with it
        return UNREAD


class Results(list[Any]):
    """This is a list that can have stats."""


@dataclass
class Tally:
    stats: CacheStats = NOTHING


class Ended(NamedTuple):
    scheduled: Scheduled
    result: Any
    stats: CacheStats
    """They total every request that the call made."""


@dataclass
class Job:
    sdk: SdkMethod
    method: Callable[..., Any]
    requests: list[Json]
    prompts: list[JobPrompt]
    pace: Pace
    on_result: OnResult | None
    step: steps.Step
    site: str | None
    driver: Driver

    def __post_init__(self) -> None:
        self._results = Results([None] * len(self.requests))
        self._tally = Tally()
        link(self._results, self._tally)
        self._has_one_model = len({str(one.get("model") or one.get("modelId")) for one in self.requests}) == 1
        self._in_flight = self._delivered = self._unheard = 0
        self._has_answer = False
        self._stopped_by: BaseException | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        # The calls share only these two with the caller's thread.
        self._ended: deque[Ended] = deque()
        self._changed = Signal()

    async def run(self) -> Results:
        """The first interrupt or cancellation only stops the job, so that it cuts no `on_result` short."""
        if self.driver is SYNC:
            with _deferring_interrupt(self._stop):
                return await self._run()
        running = asyncio.create_task(self._run(), name="cachewrap")
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError as error:
            self._stop(error)
            await running
            raise
        return running.result()

    def _stop(self, error: BaseException) -> None:
        if not (self._stopped_by and isinstance(error, Exception)):  # an interrupt is never swallowed
            self._stopped_by = error

    async def _run(self) -> Results:
        try:
            with progress("Calling", len(self.requests), note=self._status, stays=True) as advance:
                while self._in_flight or (self._delivered < len(self.requests) and not self._stopped_by):
                    try:
                        self._start_calls()
                        await self._deliver(advance)
                    except (Exception, SystemExit) as error:
                        self._stop(error)
            if self._stopped_by:
                raise self._stopped_by
        except BaseException as error:
            vars(error)["results"] = self._results
            error.add_note(f"cachewrap.map stopped after {self._delivered:,} of {len(self.requests):,} calls.")
            raise
        finally:
            for task in self._tasks:
                task.cancel()
            self.step.end()
        return self._results

    # Calling

    def _start_calls(self) -> None:
        while not self._stopped_by and (scheduled := self.pace.start(time.monotonic(), self._in_flight)):
            call = self._call(scheduled)
            if self.driver is SYNC:  # a pool's threads would keep the process alive after a second interrupt
                Thread(target=SYNC.run, args=[call], context=copy_context(), name="cachewrap", daemon=True).start()
            else:
                self._tasks.add(task := asyncio.create_task(call, name="cachewrap"))
                task.add_done_callback(self._tasks.discard)
            self._in_flight += 1

    async def _call(self, scheduled: Scheduled) -> None:
        prompt = self.prompts[scheduled.request]
        shared = None if prompt is UNREAD else partial(prompt.as_sent, scheduled.positions)
        step, totals = copy(self.step), Totals()
        step.totals = [totals, *step.totals]
        try:
            with Binding(steps.current, step), Binding(known_breakpoints, shared), Binding(known_site, self.site):
                result = await self._send(self.requests[scheduled.request], totals)
        except BaseException as error:  # a hook's sys.exit too. With no result to come, the job would never end.
            result = error
        self._ended.append(Ended(scheduled, result, totals.stats))
        self._changed.fire()

    async def _send(self, request: Json, totals: Totals) -> Any:
        try:
            return await self.driver.result(self.method(**request))
        except ValueError as error:
            # The anthropic SDK raises this, before it sends anything, where the output may take over ten minutes.
            if type(error) is not ValueError or totals.stats.calls or not self.sdk.streamed:
                raise
        return await self.sdk.streamed(request)

    # Handing over

    async def _deliver(self, advance: Advance) -> None:
        """Hands over the calls that have ended, after a short wait if none has."""
        self._changed = Signal()
        if not self._ended:
            await self.driver.wait(TICK, self._changed)
        while self._ended:
            scheduled, result, stats = self._ended.popleft()
            self._in_flight -= 1
            if isinstance(result, BaseException) and self._is_tried_again(scheduled, result, stats):
                continue
            if stats.calls > stats.failed or not isinstance(result, BaseException):
                self._has_answer = True
                self.pace.answered(scheduled)
            else:
                self.pace.schedule.failed(scheduled)
            self._results[scheduled.request] = result
            self._tally.stats += stats
            self._delivered += 1
            advance(1)
            if self.on_result and isawaitable(saving := self.on_result(scheduled.request, result)):
                await self.driver.result(saving)

    def _status(self) -> str:
        stats = self._tally.stats
        parts = [f"{self._delivered:,}/{len(self.requests):,} calls"]
        if stats.failed:
            parts.append(f"{stats.failed:,} failed")
        if stats.hit_rate is not None:
            parts.append(f"{int(100 * stats.hit_rate)}% hit")
        parts += [f"{name} {dollars(amount)}" for name in ("cost", "saved") if (amount := getattr(stats, name))]
        return ", ".join(parts)

    # Failures

    def _is_tried_again(self, scheduled: Scheduled, error: BaseException, stats: CacheStats) -> bool:
        """Acts on a failed call, and says whether it will be made again."""
        status = status_of(error)
        if stats.failed and not status:
            self._unheard += 1
        if self._fails_every_call(error):
            self._stop(error)
        elif status in BUSY:
            if not self.pace.slow_down(time.monotonic(), retry_after(error)):
                self._stop(error)
            elif 0 < stats.failed == stats.calls and not stats.partial:  # nothing was answered, or may be billed
                with suppress(TypeError):  # the request holds an iterator or a file, which has been used up
                    plain(self.requests[scheduled.request])
                    return self.pace.try_again(scheduled, time.monotonic())
        return False

    def _fails_every_call(self, error: BaseException) -> bool:
        status, reasons = status_of(error), reasons_of(error)
        is_of_the_account = status in (401, 402) or any(_OF_THE_ACCOUNT.match(reason) for reason in reasons)
        if is_of_the_account or not isinstance(error, Exception):
            return True
        if self._has_answer:
            return False
        said = " ".join(reasons).lower()
        is_the_requests_own = BY_POLICY.search(said) or re.search(r"\bfile", said)
        is_of_the_model = not is_the_requests_own and (status == 403 or (status == 404 and "model" in said))
        return (is_of_the_model and self._has_one_model) or self._unheard >= MOST_UNHEARD


@contextmanager
def _deferring_interrupt(stop: Callable[[BaseException], None]) -> Iterator[None]:
    """Passes to `stop` what the first Ctrl-C would have raised."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or current_thread() is not main_thread():
        yield
        return

    def defer(*arguments: Any) -> None:
        signal.signal(signal.SIGINT, handler)
        try:
            handler(*arguments)
        except BaseException as error:
            stop(error)

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is defer:
            signal.signal(signal.SIGINT, handler)
