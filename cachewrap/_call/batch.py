"""Marks what the requests of a batch share, and picks the few that should run first to write it.

A batch's requests run together and in any order, so on a cold cache any number of them may pay to write one prefix.
"""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import replace
from functools import partial
from math import isclose
from typing import Any, Literal, NamedTuple

from cachewrap._base.data import MALFORMED, Json
from cachewrap._base.guard import warn_once
from cachewrap._base.stats import dollars
from cachewrap._base.usage import Usage
from cachewrap._call import steps
from cachewrap._call.options import Destination, Lifetime, Options, checked
from cachewrap._call.reporter import find_site
from cachewrap._core import pipeline
from cachewrap._core.memory import Memory
from cachewrap._core.pipeline import Planned, Request, Unplannable
from cachewrap._core.prompt import BYTES_PER_TOKEN
from cachewrap._core.schedule import Schedule
from cachewrap._core.tree import JobPrompt, read_prompt, savings, shared_prefixes
from cachewrap._core.write import Outgoing, write
from cachewrap._dialects import api_at
from cachewrap._stats.prices import BATCH_PRICES, Bill

MEMORY_BYTES = 1_000_000
"""Items that share a prefix are planned one after another, so little need be remembered."""
LIMITS = {"params": (100_000, 256_000_000), "body": (50_000, 200_000_000)}
"""Anthropic and OpenAI, known by the field that holds a request, take so many items and bytes in one batch."""


class BadItem(ValueError):
    """Its message starts with the item's place, unless the batch as a whole is at fault."""


class Item(NamedTuple):
    given: Json
    field: str
    """The field that holds the request."""
    destination: Destination
    prompt: JobPrompt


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
    requests: Iterable[Mapping[str, Any]],
    *,
    ttl: Lifetime = "1h",
    replays_thinking: bool | Literal["auto"] | None = None,
) -> PreparedBatch:
    """Splits Anthropic's or OpenAI's batch items into `(primer, rest)`, marked and cut where their prompts part.

    Submit the primer, and the rest as soon as that has ended. Every item is in one of the two, once; the primer is
    empty if nothing pays to cache. Printing the result states the expected saving. Nothing is sent or changed in place.

    `ttl` is the longest lifetime to ask for, and `replays_thinking` is as for `map`. A bad item raises ValueError.
    """
    if isinstance(requests, Mapping | str):
        raise TypeError(f"prepare_batch takes a list of batch items, not one {type(requests).__name__}.")
    if replays_thinking is None:
        replays_thinking = steps.options_in(steps.current.get(), Options(), find_site()).replays_thinking
    return prepare(_numbered(requests), ttl, replays_thinking, "add replays_thinking=False")


def prepare(placed: Iterable[tuple[str, Any]], ttl: Lifetime, replays_thinking: object, how: str) -> PreparedBatch:
    """Each item comes with a name for its place, such as `line 3`. `how` says how to give the word on reasoning."""
    options = Options(**checked({"ttl": ttl, "replays_thinking": replays_thinking}))
    items = _read_items(placed, options)
    warn_of_uncut([item.prompt for item in items], ttl, how, primed=True)

    sent, bills = [item.given for item in items], list[Bill | None]()
    primed_keys, in_primer = set[int](), set[int]()
    for index, planned, shared in _plans(items, ttl, primed=True):
        prompt, plan = planned.prompt, planned.plan
        # A breakpoint that is ours must have a writer, even where the prefix looks too short to be cached.
        marked = plan.breakpoints or (shared if prompt.rules.caches else [])
        if keys := set(map(prompt.key, marked)) - primed_keys:
            primed_keys |= keys
            in_primer.add(index)
        sent[index] = _written(items[index], planned)
        bills.append(_bill(items[index], planned, read=0 if keys else min(plan.read, max(shared, default=0))))
    prepared = _split(sent, in_primer, bills)
    for batch in filter(None, prepared):
        _check_size(batch, *LIMITS[items[0].field])
    return prepared


def _check_size(batch: list[Json], most_items: int, most_bytes: int) -> None:
    size = sum(len(line_of(item)) for item in batch)
    if len(batch) > most_items or size > most_bytes:
        raise BadItem(
            f"once marked, a batch has {len(batch):,} items in {size / 1e6:,.1f} MB, and the provider takes at most "
            f"{most_items:,} in {most_bytes / 1e6:.0f} MB. Split the job, and prepare each part."
        )


def line_of(item: Json) -> bytes:
    """Returns an item as a line of a batch file. Half a surrogate pair cannot be UTF-8, and keeps JSON's escape."""
    text = json.dumps(item, ensure_ascii=False, separators=(",", ":"), default=repr)
    return f"{text}\n".encode(errors="backslashreplace")


def _split(sent: list[Json], in_primer: set[int], bills: list[Bill | None]) -> PreparedBatch:
    priced = list(filter(None, bills))
    saving = sum(bill.uncached - bill.input for bill in priced) if all(bills) else None
    if saving is not None and isclose(saving, 0, abs_tol=1e-9):  # some models' batches have no price for a read
        in_primer, saving = set(), 0.0
    primer = [item for index, item in enumerate(sent) if index in in_primer]
    prepared = PreparedBatch((primer, [item for index, item in enumerate(sent) if index not in in_primer]))
    if saving is not None:
        prepared.input_cost, prepared.saving = sum(bill.input for bill in priced), saving
    return prepared


def read_priced(destination: Destination, body: Json) -> JobPrompt:
    """Reads one prompt of a job, with its price if there may be a saving to state."""
    prompt = read_prompt(destination.target, body)
    if prompt.needs_word and (rates := destination.pricing._replace(when=time.time()).rates(0)):
        return prompt._replace(price=rates["input"])
    return prompt


def warn_of_uncut(prompts: Sequence[JobPrompt], ttl: str, how: str, primed: bool) -> None:
    """Says what the caller's word on reasoning would save a whole job, unless the job shows that it would be false."""
    if not any(prompt.needs_word for prompt in prompts) or any(prompt.holds_reasoning for prompt in prompts):
        return
    tokens, cost = savings(prompts, ttl, primed)
    cut = [one._replace(may_cut=one.may_cut or one.needs_word) for one in prompts]
    tokens_if_cut, cost_if_cut = savings(cut, ttl, primed)
    if tokens_if_cut > tokens:
        amount = dollars(cost_if_cut - cost) if cost_if_cut else f"the price of {tokens_if_cut - tokens:,.0f} tokens"
        warn_once(
            object(),
            f"these {len(prompts):,} requests share text that ends inside a block, and cutting it there would save "
            f"about {amount}. Is no reply's reasoning ever sent back? Then {how}.",
        )


def mark_batch(batch: Json, provider: str, options: Options) -> Outgoing:
    """Marks a batch that is being submitted. It cuts nothing, since a batch reports no error that could undo that.

    It has no primer, but Anthropic documents hit rates of 30 to 98% and the default lifetime breaks even at about 22%.
    """
    options = replace(options, provider=options.provider or provider, reorder=False, scope=None, diagnostics=False)
    try:
        items = _read_items(_numbered(batch["requests"]), options)
    except BadItem:  # the provider will say what is wrong
        raise Unplannable from None
    outgoing, sent = Outgoing(batch), list(batch["requests"])
    for index, planned, _ in _plans(items, options.ttl, primed=False):
        if planned.prompt.breakpoints:  # it has been planned, perhaps by `prepare_batch`, and more could only write
            return outgoing
        sent[index] = _written(items[index], planned)
    if sent != list(batch["requests"]):
        outgoing.change(batch | {"requests": sent}, "marked what the batch's requests share")
    return outgoing


# Reading the items


def _numbered(requests: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"requests[{index}]", item) for index, item in enumerate(requests))


def _read_items(placed: Iterable[tuple[str, Any]], options: Options) -> list[Item]:
    found: list[Item] = []
    places: dict[str, str] = {}
    for place, given in placed:
        try:
            item = _read_item(given, options)
            _check_acceptable(item, found[0] if found else item)
            if (first := places.setdefault(given["custom_id"], place)) != place:
                raise BadItem(f"its custom_id {given['custom_id']!r} is also that of {first}.")
        except BadItem as error:
            raise BadItem(f"{place}: {error}") from None
        found.append(item)
    return found


def _check_acceptable(item: Item, first: Item) -> None:
    """Refuses what the provider would, since by then the primer would have been paid for."""
    body = item.given[item.field]
    if (item.field, item.given.get("url")) != (first.field, first.given.get("url")):
        raise BadItem("it is for another API than the first item is. A batch goes to one API.")
    if item.field == "body":
        if body["model"] != first.given["body"]["model"]:
            raise BadItem("it is for another model than the first item is. OpenAI takes one model in a batch.")
    elif not re.fullmatch(r"[\w-]{1,64}", item.given["custom_id"], re.ASCII):
        raise BadItem("Anthropic takes a custom_id of up to 64 of the characters a-z, A-Z, 0-9, _ and -.")
    elif name := next(filter(body.get, ("stream", "speed", "thread")), None):
        raise BadItem(f"Anthropic takes no {name} in a batch. Remove it.")
    elif body.get("max_tokens") == 0:
        raise BadItem("Anthropic takes no max_tokens of 0 in a batch.")


def _read_item(given: Any, options: Options) -> Item:
    if not isinstance(given, dict):
        raise BadItem(f"an item is an object with a custom_id, not a {type(given).__name__}.")
    if not isinstance(given.get("custom_id"), str) or not given["custom_id"]:
        raise BadItem("it needs a custom_id that is a string.")
    field, provider = ("params", "anthropic") if "params" in given else ("body", "openai")
    if not isinstance(body := given.get(field), dict):
        raise BadItem("it needs its request as an object, under params for Anthropic or under body for OpenAI.")
    if not isinstance(body.get("model"), str):
        raise BadItem(f"its {field} has no model.")
    api = api_at("/v1/messages" if field == "params" else str(given.get("url")))
    if not api or api.maker != provider:
        raise BadItem("its url must be /v1/chat/completions or /v1/responses. No other has a prompt cache.")
    editor = api.dialect(*options.behind(provider, body["model"])).editor
    destination = options.destination(editor, provider, body["model"])
    destination = destination._replace(pricing=destination.pricing._replace(when=time.time(), context=BATCH_PRICES))
    try:
        prompt = read_priced(destination, body)
    except MALFORMED:
        raise BadItem(f"its {field} holds messages, tools or a system prompt of the wrong shape.") from None
    if not prompt.ends[-1] and not body.get("prompt"):  # which names one that OpenAI has stored
        raise BadItem(f"its {field} has no {editor.keys[-1]}.")
    return Item(given, field, destination, prompt)


# Planning them


def _plans(items: list[Item], ttl: str, primed: bool) -> Iterator[tuple[int, Planned, list[int]]]:
    """Plans the items as if they ran one by one in the best order: each one's index, plan and shared positions."""
    schedule = Schedule(shared_prefixes([item.prompt for item in items], ttl, primed), concurrency=1)
    memory = Memory(MEMORY_BYTES)
    while scheduled := schedule.start(0.0):
        schedule.answered(scheduled)
        item = items[scheduled.request]
        shared = partial(item.prompt.as_sent, scheduled.positions)
        target = replace(item.destination.target, append_only=False)  # no later turn would know of its changes
        request = Request(target, item.given[item.field], time=0.0, known_breakpoints=shared)
        try:
            planned = pipeline.run(request, memory)
        except Unplannable:
            continue
        yield scheduled.request, planned, shared(planned.prompt)


def _written(item: Item, planned: Planned) -> Json:
    outgoing = write(planned, planned.plan)
    return item.given | {item.field: outgoing.body} if outgoing.changes else item.given


def _bill(item: Item, planned: Planned, read: int) -> Bill | None:
    """The expected bill of an item that reads up to this position and writes whatever else it marks."""
    rules, plan = planned.target.rules, planned.plan
    marked = max([plan.read, *plan.writes]) if rules.caching == "markers" else read
    total, cached, written = (size // BYTES_PER_TOKEN for size in (planned.prompt.end, read, marked - read))
    lifetime = max([*plan.writes.values(), *plan.breakpoints.values()], default=rules.default_lifetime)
    return item.destination.pricing.bill(Usage(total, cached, written, by_ttl={rules.ttl(lifetime): written}))
