"""Prices a log under one set of options, by running the real planner on the log's own clock.

The model of the provider's cache is the planner's record of what it expects to be read and written, except that a
write cannot be read until its first token. As sent, the planner adds nothing, and so records only what the caller's and
the provider's own breakpoints do. Wherever the provider's counters then prove the model wrong, the same error is taken
out of every other arm, so that a saving is only ever what the changes to the requests would bring.
"""

import warnings
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import replace
from itertools import islice
from typing import NamedTuple
from urllib.parse import urlsplit

from cachewrap._base.data import MALFORMED, Json, only
from cachewrap._base.progress import progress
from cachewrap._base.usage import Usage
from cachewrap._call.batch import prepare_batch
from cachewrap._call.options import Options, checked
from cachewrap._cli import Stop
from cachewrap._cli.replay.calls import Calls, LoggedCall, LoggedClient
from cachewrap._cli.replay.formats import LeftOut
from cachewrap._core import feedback, pipeline
from cachewrap._core.dry_runs import NO_REPLAY
from cachewrap._core.memory import Memory
from cachewrap._core.pipeline import Fallback, Planned, Request

UNSEEN_TOKENS = 2000
"""The most that a provider is taken to add to a prompt by itself."""
STORE_BYTES = 64_000_000
"""More than a wrapped client has by default, since here the store also stands for the provider's cache."""
FIRST_TOKEN_SECONDS = 0.5
PREFILL_TOKENS_PER_SECOND = 20_000
"""These two are a quick provider's. A slower one loses more to a burst, so holding would be given more credit."""


class Sent(NamedTuple):
    """A call as it was sent."""

    bytes: int
    usage: Usage
    """The counters that the model gives for it."""


type Measured = tuple[LoggedCall, Sent | None]


class Simulated(NamedTuple):
    call: LoggedCall
    planned: Planned
    usage: Usage
    departed: float
    """When it was sent, after any hold."""


class Cache:
    """One arm's planner and provider."""

    def __init__(self, options: Options, fallback: Fallback) -> None:
        self._options = options
        self._fallback = fallback
        self._hold = 0.0 if fallback else options.hold
        self._memory = Memory(STORE_BYTES)
        self._writing: OrderedDict[int, dict[int, float]] = OrderedDict()
        """For each request that awaits its first token, this has when the text up to each position is readable."""

    def plan(self, call: LoggedCall) -> Planned | None:
        target = call.client.destination(self._options).target
        for fallback in (self._fallback, Fallback.UNTOUCHED):
            with suppress(pipeline.Unplannable, *MALFORMED):
                return pipeline.run(Request(target, call.body, call.time, call.betas, fallback), self._memory)
        return None

    def answer(self, call: LoggedCall, planned: Planned, tokens: int, size: int) -> Simulated:
        """Gives the counters that the provider would have, and lets the planner learn from them as from real ones."""
        plan = planned.plan
        expected = {one.position: one.lifetime for one in planned.match.cached.entries if one.position <= plan.read}
        readable = {position: self._readable(planned, position) for position in expected}
        departed = call.time
        read = 0
        for position, ready in readable.items():
            if ready <= call.time + self._hold and position >= read + planned.planner.minimum:  # It is worth a hold.
                departed = max(departed, ready)
            if ready <= departed:
                read = position
        written_again = {position: lifetime for position, lifetime in expected.items() if position > read}
        as_served = planned._replace(plan=plan._replace(read=read, writes=written_again | plan.writes))
        total = max(tokens, round(planned.prompt.end * tokens / size))  # it may keep tools that were removed
        usage = feedback.expected_usage(as_served, tokens / size, total)

        prefill = (tokens - (usage.read or 0)) / PREFILL_TOKENS_PER_SECOND
        ready = departed + min(FIRST_TOKEN_SECONDS + prefill, call.latency)
        self._writing[planned.past.name] = {planned.prompt.end: ready} | readable
        while self._writing and max(next(iter(self._writing.values())).values()) <= call.time:
            self._writing.popitem(last=False)
        self._memory.mark_ready(planned.past, ready)
        feedback.learn(planned, self._memory, usage, call.response_id)
        return Simulated(call, planned, usage, departed)

    def _readable(self, planned: Planned, position: int) -> float:
        """Gives the time from which the entry here can be read, or 0 if that is long past."""
        times = self._writing.get(planned.match.last_sender(position).name, {})
        return min((ready for stop, ready in times.items() if stop >= position), default=0.0)


class Simulation:
    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        self.is_batch = calls.sources.keys() == {"batch"}
        self._sent: list[Sent | None] = []
        """Every arm prices the tokens that were measured here. A call that is left out has None."""

    def as_sent(self) -> Iterator[Simulated]:
        """It must be run first, and once. Its counters are the model's alone."""
        cache = Cache(self.calls.options, Fallback.UNTOUCHED)
        for call in self._calls("As sent"):
            planned, counted = cache.plan(call), call.counters.total if call.counters else None
            why = planned and _missing(planned, counted or 0)
            if why or not planned:
                self.calls.leave_out(why or LeftOut.DAMAGED, counted)
                self._sent.append(None)
                continue
            size = planned.prompt.end
            one = cache.answer(call, planned, counted or max(round(size * planned.tokens_per_byte), 1), size)
            self._sent.append(Sent(size, one.usage))
            yield one

    def wrapped(self, given: Json, title: str = "Wrapped", most: int | None = None) -> Iterator[Simulated]:
        options = replace(self.calls.options, **checked(given))
        cache = Cache(options, Fallback.UNTOUCHED if self.is_batch else Fallback.NONE)
        calls = zip(self._calls(title, most), self._sent, strict=False)
        for call, sent in _prepared(calls, given) if self.is_batch else calls:
            # Even a call that is left out is planned: that histories are continued by id bears on other calls.
            if (planned := cache.plan(call)) and sent:
                one = cache.answer(call, planned, sent.usage.total or 0, sent.bytes)
                yield one._replace(usage=corrected(one.usage, sent.usage, proven(call)))

    def _calls(self, title: str, most: int | None = None) -> Iterator[LoggedCall]:
        count = min(len(self.calls), most or len(self.calls))
        with progress(title, count) as advance:
            for call in islice(self.calls, count):
                yield call
                advance(1)


def proven(call: LoggedCall) -> Usage | None:
    """Gives a call's counters if they say what the cache did. Some logs keep only the total."""
    counters = call.counters
    return counters if counters and (counters.read, counters.written) != (None, None) else None


def corrected(usage: Usage, as_sent: Usage, real: Usage | None) -> Usage:
    """Takes out of an arm's counters the error that the model made on the same call as it was sent.

    What the real cache lost, as to a second key, is lost in every arm. What it had from calls outside the log, or by
    breakpoints that the log dropped, every arm has too.
    """
    if not real:
        return usage

    def moved(ours: int, modelled: int, counted: int) -> int:
        return max(min(ours + counted - modelled, max(ours, counted)), 0)

    read = moved(usage.read or 0, as_sent.read or 0, real.read or 0)
    written = max(moved(_cached(usage), _cached(as_sent), _cached(real)) - read, 0)
    if usage.written is None:
        written = min(written, real.written or 0)
    like = real if real.by_ttl and usage.by_ttl in ({}, as_sent.by_ttl) else usage
    by_ttl = {ttl: tokens * written // (like.written or 1) for ttl, tokens in like.by_ttl.items()}
    return Usage.gross(usage.total, read, written, output=None, by_ttl=by_ttl)


def _cached(usage: Usage) -> int:
    return (usage.read or 0) + (usage.written or 0)


def _missing(planned: Planned, counted: int) -> LeftOut | None:
    """Says why part of the prompt is not in the log, if any is not."""
    prompt = planned.prompt
    if planned.given.previous_id:
        return LeftOut.STORED
    # No text has more tokens than bytes, though tools and files bring tokens of their own.
    is_cut = counted > prompt.end + UNSEEN_TOKENS and not (prompt.tools_end or prompt.blocks.media)
    return LeftOut.TRUNCATED if is_cut else None


def _prepared(calls: Iterable[Measured], given: Json) -> Iterator[Measured]:
    """Gives the calls of each batch as `cachewrap batch` would write them, with the primer first."""
    batches: dict[LoggedClient, list[Measured]] = {}
    for call, sent in calls:
        if sent:
            batches.setdefault(call.client, []).append((call, sent))
    for client, batch in batches.items():
        path = urlsplit(client.url).path
        field = "params" if path == "/v1/messages" else "body"
        items = [{"custom_id": str(number), "url": path, field: call.body} for number, (call, _) in enumerate(batch)]
        try:
            with warnings.catch_warnings(action="ignore"):  # We try for ourselves the option that it would ask for.
                primer, rest = prepare_batch(items, **only(given, NO_REPLAY))
        except ValueError as error:
            raise Stop(f"this batch cannot be prepared: {error}") from None
        for item in primer + rest:
            call, sent = batch[int(item["custom_id"])]
            yield call._replace(body=item[field]), sent
