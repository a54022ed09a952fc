"""Marks what the requests of a batch share, and picks the few that should run first to write it.

A batch's requests run together and in any order, so on a cold cache any number of them may pay to write one prefix.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import isclose
from typing import Any, cast

from cachewrap._base.data import Json
from cachewrap._base.drivers import SYNC
from cachewrap._base.stats import dollars
from cachewrap._base.usage import Usage
from cachewrap._call.batch_items import BadItem, Item, read_items
from cachewrap._call.options import Lifetime, Options, checked
from cachewrap._core import pipeline
from cachewrap._core.job.schedule import Schedule
from cachewrap._core.job.tree import shared_prefixes
from cachewrap._core.pipeline import Unplannable
from cachewrap._core.prompt.prompt import BYTES_PER_TOKEN
from cachewrap._core.stages import Planned
from cachewrap._core.write import Request, write
from cachewrap._stats.prices import Bill, Pricing, sellers_for
from cachewrap._store.store import MemoryStore


class PreparedBatch(tuple[list[Json], list[Json]]):
    """`(primer, rest)`. Its figures are estimates, and assume that the rest reads all that the primer wrote."""

    input_cost: float | None = None
    """The expected dollars for the prompts, at the Batch API's list prices. None where no price is known."""
    saving: float | None = None
    """The expected dollars saved against no caching at all."""

    @property
    def primer(self) -> list[Json]:
        return self[0]

    @property
    def rest(self) -> list[Json]:
        return self[1]

    def __str__(self) -> str:
        split = f"{len(self.primer):,} in the primer and {len(self.rest):,} in the rest."
        if not self.primer:
            return f"{split} They share nothing that pays to cache, so no saving is expected."
        if self.input_cost is None or self.saving is None:
            return f"{split} No batch price is known for a model, so the saving cannot be estimated."
        uncached = self.input_cost + self.saving
        return (
            f"{split} Expected saving, if the rest reads what the primer writes: about {dollars(self.saving)} "
            f"({self.saving / uncached:.0%}) of the {dollars(uncached)} that the prompts cost uncached."
        )


def prepare_batch(
    requests: Iterable[Mapping[str, Any]], *, ttl: Lifetime = "1h", replays_thinking: bool = False
) -> PreparedBatch:
    """Splits Anthropic's or OpenAI's batch items into `(primer, rest)`, marked and cut where their prompts part.

    Submit the primer, and the rest as soon as that has ended. Every item is in one of the two, once; the primer is
    empty if nothing pays to cache. Printing the result states the expected saving. Nothing is sent or changed in place.

    `ttl` is the longest lifetime to ask for, and `replays_thinking` is as for `map`. A bad item raises ValueError.
    """
    if isinstance(requests, Mapping | str):
        raise TypeError(f"prepare_batch takes a list of batch items, not one {type(requests).__name__}.")
    return prepare(_numbered(requests), ttl, replays_thinking)


def prepare(placed: Iterable[tuple[str, Any]], ttl: Lifetime, replays_thinking: bool) -> PreparedBatch:
    options = Options(**checked({"ttl": ttl, "replays_thinking": replays_thinking}))
    items, bills, primed = read_items(placed, options), list[Bill | None](), set[int]()
    sent, in_primer = [item.given for item in items], set[int]()
    for index, planned, shared in _plans(items, ttl, primed=True):
        prompt, plan = planned.prompt, planned.plan
        # A breakpoint that is ours must have a writer, even where the prefix looks too short to be cached.
        marked = plan.breakpoints or [position for position in shared if prompt.rules.caches]
        if keys := set(map(prompt.key, marked)) - primed:
            primed |= keys
            in_primer.add(index)
        sent[index] = _written(items[index], planned)
        bills.append(_bill(items[index], planned, read=0 if keys else min(plan.read, max(shared, default=0))))
    priced = list(filter(None, bills))
    saving = sum(bill.uncached - bill.input for bill in priced) if len(priced) == len(bills) else None
    if saving is not None and isclose(saving, 0, abs_tol=1e-9):  # some models' batches have no price for a read
        in_primer, saving = set(), 0.0
    primer = [item for index, item in enumerate(sent) if index in in_primer]
    prepared = PreparedBatch((primer, [item for index, item in enumerate(sent) if index not in in_primer]))
    if saving is not None:
        prepared.input_cost, prepared.saving = sum(bill.input for bill in priced), saving
    return prepared


def mark_batch(batch: Json, provider: str, options: Options) -> Request:
    """For a batch that is being submitted. Breakpoints only, since a batch reports no error that could undo an edit.

    It has no primer, but Anthropic documents hit rates of 30 to 98% and the default lifetime breaks even at about 22%.
    """
    try:
        items = read_items(
            _numbered(batch["requests"]), replace(options, provider=options.provider or provider, reorder=False)
        )
    except BadItem:  # the provider will say what is wrong
        raise Unplannable from None
    request, sent = Request(batch), list(batch["requests"])
    for index, planned, _ in _plans(items, options.ttl, primed=False):
        if planned.prompt.breakpoints:  # it has been planned, perhaps by `prepare_batch`, and more could only write
            return request
        sent[index] = _written(items[index], planned)
    if sent != list(batch["requests"]):
        request.change(batch | {"requests": sent}, "marked what the batch's requests share")
    return request


def _numbered(requests: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"requests[{index}]", item) for index, item in enumerate(requests))


def _plans(items: list[Item], ttl: str, primed: bool) -> Iterator[tuple[int, Planned, list[int]]]:
    """Plans the items as if they ran one by one in the best order: each one's index, plan and shared positions."""
    schedule, store = Schedule(shared_prefixes([item.prompt for item in items], ttl, primed), 1), MemoryStore()
    while turn := schedule.start(0.0):
        schedule.answered(turn)
        item = items[turn.request]
        stop = partial(item.prompt.as_sent, turn.positions)
        try:
            planned = cast(Planned, SYNC.run(pipeline.run(item.target, item.given[item.field], 0.0, store, stop=stop)))
        except Unplannable:
            continue
        yield turn.request, planned, stop(planned.arranged)


def _written(item: Item, planned: Planned) -> Json:
    request = write(planned, planned.plan)
    return item.given | {item.field: request.body} if request.changes else item.given


def _bill(item: Item, planned: Planned, read: int) -> Bill | None:
    """The expected one, for an item that reads up to this position and writes whatever else it marks."""
    rules, plan = item.target.rules, planned.plan
    marked = max([plan.read, *plan.writes]) if rules.caching == "markers" else read
    total, cached, written = (size // BYTES_PER_TOKEN for size in (planned.prompt.end, read, marked - read))
    lifetime = max([*plan.writes.values(), *plan.breakpoints.values()], default=rules.default_lifetime)
    sellers, terms = sellers_for(item.provider, False, False), (("processing", "batch"),)
    pricing = Pricing(sellers, (item.target.model,), rules, None, time.time(), context=terms)
    return pricing.bill(Usage(total, cached, written, by_ttl={rules.ttl(lifetime): written}))
