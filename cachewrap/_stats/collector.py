"""The collector: gathers one call's counters as they arrive, and prices them when someone asks."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any

from cachewrap._base.data import Json, fields, only
from cachewrap._base.guard import Guard
from cachewrap._base.rules import table
from cachewrap._base.stats import NOTHING, CacheStats, Miss, PromptMap, Purpose
from cachewrap._base.usage import Usage
from cachewrap._dialects.reader import ABOUT, Reader, stated_cost, terms
from cachewrap._stats.prices import BATCH_PRICES, Figures, Pricing

_PRICING = Guard("pricing a call failed, so its cost is unknown")


@dataclass(slots=True, eq=False)
class Record:
    """It holds no prompt and no client, so it may live as long as the response does. Only its methods change it."""

    reader: Reader
    asked: Pricing
    """The prices of what was asked for. The response may name another model, or other terms."""
    labels: Json
    """The fields of `CacheStats` that are known before the call is sent."""
    purpose: Purpose = "call"
    trusts_reported_model: bool = False
    counters: Json = field(default_factory=dict)
    reported: Usage = field(default_factory=Usage)
    """Counters from outside the body, which stand in until it has any."""
    earlier: Usage | None = None
    """The counters of the finished passes of a response that the SDK continues by itself."""
    about: Json = field(default_factory=dict)
    """The few top-level fields of the response that bear on its price or its miss. They are read when needed."""
    passes: bool = False
    remarks: Json = field(default_factory=dict)
    streamed: bool = False
    written_for: str | None = None
    """The lifetime that was asked for, where the provider does not say which it billed."""
    held: float = 0.0
    expires: float | None = None
    changes: tuple[str, ...] = ()
    miss: Miss | None = None
    prompt: PromptMap | None = None
    if_on: Usage | None = None
    """In observe mode, the counters that mode "on" should have given."""
    with_options: dict[str, Usage] = field(default_factory=dict)
    """The counters that each set of further options should have given."""
    token_hours: float = 0.0
    partial: bool = True
    failed: bool = False
    _final: CacheStats | None = None
    ended: bool = False

    def note(self, **labels: object) -> None:
        self.labels |= labels

    def note_request(self, changes: Iterable[str], written_for: str | None = None) -> None:
        self.changes = tuple(changes)
        self.written_for = written_for

    def add_wait(self, seconds: float) -> None:
        self.held += seconds

    def note_expiry(self, expires: float) -> None:
        """A stored cache's is noted first, and stays: a call that names one leaves no other entry."""
        self.expires = self.expires or expires

    def note_miss(self, miss: Miss | None, prompt: PromptMap) -> None:
        self.miss = miss
        self.prompt = prompt

    def note_estimates(self, if_on: Usage | None, with_options: dict[str, Usage]) -> None:
        self.if_on = if_on
        self.with_options = with_options

    def fail(self, may_be_billed: bool) -> None:
        self.failed = True
        self.partial = may_be_billed

    def end(self, complete: bool) -> None:
        self.partial &= not complete
        self.ended = True

    def see_outside(self, holder: Json, usage: Usage | None = None) -> None:
        """Takes the terms, and any counters, that a response gives outside its body."""
        self.about |= only(holder, ABOUT)
        self.reported = usage or self.reported

    def see_batch_result(self, message: Any) -> None:
        self.asked = self.asked._replace(models=(message.model,), context=BATCH_PRICES)
        self.note(model=message.model)
        self.see(message)

    def see_storage(self, tokens: int, token_hours: float) -> None:
        self.reported = Usage(tokens)
        self.token_hours = token_hours

    def see(self, event: Any) -> bool:
        """Takes what a response or an event reports, and says whether that was anything."""
        reader, said = self.reader, fields(event)
        envelope = fields(reader.envelope(said))
        self.remarks |= reader.remarks(said)
        if not (counters := reader.counters(envelope)):
            return False
        # Streams repeat running totals, and a later event may leave out what an earlier one had.
        self.counters |= {name: value for name, value in fields(counters).items() if value is not None}
        self.about |= {name: envelope[name] for name in ABOUT.intersection(envelope) if envelope[name] is not None}
        self.passes = self.passes or reader.has_passes(envelope, self.counters)
        self.streamed = envelope is not said
        if reader.is_interim(envelope):
            self.earlier, self.counters = self.usage(), {}
        return True

    def text(self, name: str) -> str | None:
        """A field of the response, such as its id, if it is a string."""
        return value if type(value := self.about.get(name)) is str else None

    @property
    def pricing(self) -> Pricing:
        """The prices of the model that answered, on the terms that the response names."""
        pricing = self.asked
        if model := self.text("model"):
            models = (model, *pricing.models) if self.trusts_reported_model else (*pricing.models, model)
            pricing = pricing._replace(models=tuple(dict.fromkeys(models)), answered_by=model)
        return pricing.on_terms(terms(self.about | self.counters))

    def beside(self, purpose: Purpose, now: float) -> Record:
        """An empty record with the same labels and prices, for a request of our own."""
        pricing, labels = self.asked._replace(when=now), self.labels | {"started": now}
        return Record(self.reader, pricing, labels, purpose, self.trusts_reported_model, partial=False)

    def usage(self) -> Usage:
        try:
            usage = self.reader.usage(self.counters | self.remarks)
        except AttributeError, KeyError, TypeError:  # counters of a shape that no provider documents
            usage = Usage()
        if usage.total is None and self.reported.total is not None:
            usage = self.reported
        if self.earlier:
            usage.add(self.earlier)
        usage.passes = self.passes or self.earlier is not None
        for share in (usage, *(share for _, share in usage.attempts or ())):
            if share.written and not share.by_ttl and self.written_for:
                share.by_ttl = {self.written_for: share.written}
        cached = (usage.read or 0) + (usage.written or 0)
        if self.streamed and self.asked.rules.gross_streams and usage.total and usage.total >= 2 * cached:
            usage.total -= cached
        if table()["providers"].get(self.labels.get("provider"), {}).get("states_cost"):  # others may not mean dollars
            usage.cost, usage.input_cost = stated_cost(self.counters)
        return usage

    @property
    def stats(self) -> CacheStats:
        if self._final:
            return self._final
        ended, usage = self.ended, self.usage()
        priced: Json = {"miss": self.miss}
        with _PRICING:
            figures = Figures.of(self.pricing, usage)
            usage = figures.usage
            priced |= self._priced(figures)
        stats = CacheStats(
            input_tokens=usage.total,
            uncached_tokens=None if usage.total is None else usage.total - (usage.read or 0) - (usage.written or 0),
            read_tokens=usage.read,
            write_tokens=usage.written,
            output_tokens=usage.output,
            writes_by_ttl=dict(usage.by_ttl),
            held=self.held,
            expires=self.expires,
            changes=self.changes,
            partial=self.partial,
            calls=1 if self.purpose == "call" else 0,
            failed=1 if self.failed else 0,
            purpose=self.purpose,
            prompt=self.prompt,
            **priced,
            **self.labels,
        )
        self._final = stats if ended else None
        return stats

    def _priced(self, figures: Figures) -> Json:
        """The fields of `CacheStats` that need a price, as far as one is known."""
        if self.failed:  # or one timeout would leave every sum that holds it without a cost
            return {"cost": 0.0, "input_cost": 0.0, "saved": 0.0}
        priced: Json = {"miss": self.miss and replace(self.miss, cost=figures.loss(self.miss))}
        if (cost := figures.cost) is None:
            return priced
        if self.purpose == "call":
            savings = {words: figures.saving(usage) for words, usage in self.with_options.items()}
            if self.miss and self.miss.option and not self.miss.tokens:  # it lost no tokens, but paid a premium
                priced["miss"] = replace(self.miss, cost=savings.get(self.miss.option))
            return priced | {
                "cost": cost,
                "input_cost": figures.input_cost,
                "saved": figures.saved,
                "could_save": self.if_on and figures.saving(self.if_on),
                "could_save_with": {words: saving for words, saving in savings.items() if saving is not None},
            }
        if self.token_hours:
            cost += self.token_hours * (figures.pricing.rates(0) or {})["storage"]
        return priced | {"cost": cost, "input_cost": cost, "saved": -cost, "upkeep": cost}


class Totals:
    """The sum of any number of records in bounded memory. A stream counts from its start, as far as it has got."""

    BATCH = 16

    def __init__(self, while_empty: CacheStats = NOTHING) -> None:
        self._while_empty, self._sum = while_empty, NOTHING
        self._records: list[Record] = []
        self._fold_at = self.BATCH
        self._lock = Lock()

    def add(self, record: Record) -> None:
        with self._lock:
            self._records.append(record)
            if len(self._records) >= self._fold_at:
                self._fold()

    @property
    def stats(self) -> CacheStats:
        with self._lock:
            self._fold()
            total = sum((record.stats for record in self._records), self._sum)
        return self._while_empty if total is NOTHING else total

    def _fold(self) -> None:
        running = []
        for record in self._records:
            if record.ended:
                self._sum += record.stats
            else:
                running.append(record)
        self._records, self._fold_at = running, 2 * len(running) + self.BATCH
