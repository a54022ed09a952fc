"""The collector: gathers one call's counters as they arrive, and prices them when someone asks."""

from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any

from ._core.dialect import Dialect, Json, Usage, fields
from ._prices import Tariff, bill
from ._stats import NOTHING, CacheStats, Miss, PromptMap, Purpose


@dataclass(slots=True, eq=False)
class Record:
    """Holds no prompt and no client, so it may live as long as the response does."""

    dialect: Dialect
    tariff: Tariff
    labels: Json
    """The fields of `CacheStats` that are known before the call is sent."""
    purpose: Purpose = "call"
    trusts_reported_model: bool = False
    counters: Json = field(default_factory=dict)
    reported: Usage = field(default_factory=Usage)
    """Counters from outside the body, which stand in until it has any."""
    response_id: str | None = None
    verdict: str | None = None
    written_for: str | None = None
    """The lifetime that was asked for, where the provider does not say which it billed."""
    held: float = 0.0
    changes: tuple[str, ...] = ()
    miss: Miss | None = None
    prompt: PromptMap | None = None
    would_be: Usage | None = None
    token_hours: float = 0.0
    partial: bool = True
    _final: CacheStats | None = None
    ended: bool = False

    def see(self, event: Any) -> bool:
        """Takes what a response or an event reports, and says whether that was anything."""
        dialect = self.dialect
        envelope = dialect.envelope(event)
        if not (counters := dialect.counters(envelope)):
            return False
        # Streams repeat running totals, and a later event may leave out what an earlier one had.
        self.counters.update({name: value for name, value in fields(counters).items() if value is not None})
        about = fields(envelope)
        self.response_id = about.get("id") or self.response_id
        self.verdict = dialect.diagnosis(envelope) or self.verdict
        model, tier = about.get("model"), about.get("service_tier")
        if type(model) is str and model not in self.tariff.models:
            known = self.tariff.models
            self.tariff = self.tariff._replace(
                models=(model, *known) if self.trusts_reported_model else (*known, model)
            )
        if type(tier) is str and not self.tariff.context:
            self.tariff = self.tariff._replace(context=(("service_tier", tier),))
        return True

    def usage(self) -> Usage:
        try:
            usage = self.dialect.usage(self.counters) if self.counters else self.reported
        except (AttributeError, KeyError, TypeError):  # counters of a shape that no provider documents
            return self.reported
        if usage.written and not usage.by_ttl and self.written_for:
            usage.by_ttl = {self.written_for: usage.written}
        return usage

    @property
    def stats(self) -> CacheStats:
        if self._final:
            return self._final
        ended, usage = self.ended, self.usage()
        rates = self.tariff.rates(usage.total) if usage.total is not None else None
        cost = saved = could_save = None
        if rates and (billed := self._bill(usage, rates)):
            cost = billed[0] + self.token_hours * rates["storage"]
            saved = billed[1] - cost if self.purpose == "call" else -cost
            if self.would_be and (cheaper := bill(self.would_be, rates)):
                could_save = cost - cheaper[0]
        miss = self.miss
        if miss and rates:
            paid = rates["input"] if not usage.written else max(rates["input"], rates["write"])
            miss = replace(miss, cost=miss.tokens * (paid - rates["read"]))
        stats = CacheStats(
            input_tokens=usage.total,
            uncached_tokens=None if usage.total is None else usage.total - (usage.read or 0) - (usage.written or 0),
            read_tokens=usage.read,
            write_tokens=usage.written,
            output_tokens=usage.output,
            writes_by_ttl=dict(usage.by_ttl),
            cost=cost,
            saved=saved,
            upkeep=0.0 if self.purpose == "call" else cost or 0.0,
            could_save=could_save,
            held=self.held,
            changes=self.changes,
            miss=miss,
            partial=self.partial,
            calls=int(self.purpose == "call"),
            purpose=self.purpose,
            prompt=self.prompt,
            **self.labels,
        )
        self._final = stats if ended else None
        return stats

    def _bill(self, usage: Usage, rates: dict[str, float]) -> tuple[float, float] | None:
        billed = bill(usage, rates)
        for model, share in usage.other_models:
            own_rates = self.tariff._replace(models=(model,)).rates(share.total or 0)
            own, counted = own_rates and bill(share, own_rates), bill(share, rates)
            if not (billed and own and counted):
                return None
            billed = (billed[0] + own[0] - counted[0], billed[1] + own[1] - counted[1])
        return billed


class Totals:
    """The sum of any number of records in bounded memory. A stream counts from its start, as far as it has got."""

    BATCH = 128

    def __init__(self) -> None:
        self._sum = NOTHING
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
            return sum((record.stats for record in self._records), self._sum)

    def _fold(self) -> None:
        running = []
        for record in self._records:
            if record.ended:
                self._sum += record.stats
            else:
                running.append(record)
        self._records, self._fold_at = running, 2 * len(running) + self.BATCH
