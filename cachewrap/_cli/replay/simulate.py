"""Prices a log under one set of options, by running the real planner on the log's own clock.

The model of the provider's cache is observe mode's: the planner's record of what it expects to be read and written.
As sent, the planner adds nothing, and so records only what the caller's and the provider's own breakpoints do.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from cachewrap._base.data import MALFORMED, Json
from cachewrap._base.progress import progress
from cachewrap._base.usage import Usage
from cachewrap._call.options import Options, checked
from cachewrap._cli.replay.calls import Calls, LoggedCall
from cachewrap._cli.replay.formats import LeftOut
from cachewrap._core import feedback, pipeline
from cachewrap._core.memory import Memory
from cachewrap._core.pipeline import Fallback, Planned, Request

UNSEEN_TOKENS = 2000
"""The most that a provider is taken to add to a prompt by itself."""
STORE_BYTES = 64_000_000
"""More than a wrapped client has by default, since here the store also stands for the provider's cache."""


class Size(NamedTuple):
    """A prompt's, as it was sent."""

    tokens: int
    bytes: int


class Simulated(NamedTuple):
    call: LoggedCall
    planned: Planned
    usage: Usage


@dataclass
class Totals:
    """Of the calls that have a price."""

    calls: int = 0
    input_tokens: int = 0
    read_tokens: int = 0
    write_tokens: int = 0
    cost: float = 0.0

    def add(self, call: LoggedCall, usage: Usage) -> None:
        if bill := call.pricing.bill(usage):
            self.calls += 1
            self.input_tokens += usage.total or 0
            self.read_tokens += usage.read or 0
            self.write_tokens += usage.written or 0
            self.cost += bill.input


class Simulation:
    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        self._sizes: list[Size | None] = []
        """Measured once, so that every arm prices the same tokens. None for a call that is left out."""

    def as_sent(self) -> Iterator[Simulated]:
        """To be run first, and once."""
        memory, options = Memory(STORE_BYTES), Options(**self.calls.hints._asdict())
        for call in self._calls("As sent"):
            planned = _plan(call, options, memory, Fallback.UNTOUCHED)
            why = planned and _missing(call, planned)
            if why or not planned:
                self.calls.left_out[why or LeftOut.DAMAGED] += 1
                self._sizes.append(None)
                continue
            estimate = max(round(planned.prompt.end * planned.tokens_per_byte), 1)
            self._sizes.append(size := Size((call.counters and call.counters.total) or estimate, planned.prompt.end))
            yield Simulated(call, planned, _answer(call, planned, size, memory))

    def wrapped(self, given: Json, title: str = "Wrapped", most: int | None = None) -> Iterator[Simulated]:
        memory, options = Memory(STORE_BYTES), Options(**checked(given), **self.calls.hints._asdict())
        for call, size in zip(self._calls(title, most), self._sizes, strict=False):
            # Even a call that is left out is planned: that histories are continued by id bears on other calls.
            planned = _plan(call, options, memory, Fallback.NONE)
            if size and (planned := planned or _plan(call, options, memory, Fallback.UNTOUCHED)):
                yield Simulated(call, planned, _answer(call, planned, size, memory))

    def _calls(self, title: str, most: int | None = None) -> Iterator[LoggedCall]:
        count = min(len(self.calls), most or len(self.calls))
        with progress(title, count) as advance:
            for call in islice(self.calls, count):
                yield call
                advance(1)


def _plan(call: LoggedCall, options: Options, memory: Memory, fallback: Fallback) -> Planned | None:
    request = Request(call.client.destination(options).target, call.body, call.time, call.betas, fallback)
    try:
        planned = pipeline.run(request, memory)
    except (pipeline.Unplannable, *MALFORMED):
        return None
    memory.mark_ready(planned.past, call.time)
    return planned


def _missing(call: LoggedCall, planned: Planned) -> LeftOut | None:
    """Why part of the prompt is not in the log, if any is not."""
    prompt, counted = planned.prompt, (call.counters and call.counters.total) or 0
    if planned.given.previous_id:
        return LeftOut.STORED
    # No text has more tokens than bytes, though tools and files bring tokens of their own.
    is_cut = counted > prompt.end + UNSEEN_TOKENS and not (prompt.tools_end or prompt.blocks.media)
    return LeftOut.TRUNCATED if is_cut else None


def _answer(call: LoggedCall, planned: Planned, size: Size, memory: Memory) -> Usage:
    """The counters that the provider would have given, which the planner then learns from as it does from real ones."""
    usage = feedback.expected_usage(planned, size.tokens / size.bytes, size.tokens)
    feedback.learn(planned, memory, usage, call.response_id)
    return usage
