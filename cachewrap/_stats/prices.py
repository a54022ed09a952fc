"""Turns counters into dollars. The prices are genai-prices'."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any, NamedTuple

from cachewrap._base.rules import Rules, matching, table
from cachewrap._base.usage import Usage

MILLION = 1_000_000
_LISTED = {
    "input": "input_mtok",
    "output": "output_mtok",
    "read": "cache_read_mtok",
    "write": "cache_write_mtok",
    "write_1h": "cache_write_1h_mtok",
}


@cache
def sellers_for(provider: str, maker_priced: bool, is_hinted: bool) -> tuple[str | None, ...]:
    """Whose price lists to try, in turn. None stands for the model's maker."""
    seller = table()["providers"][provider].get("prices")
    return (seller,) * bool(seller) + (None,) * bool(maker_priced or (is_hinted and seller))


class Bill(NamedTuple):
    cost: float
    uncached: float
    """What the same tokens would cost with no caching."""


class Tariff(NamedTuple):
    """Everything that selects a price but the size of the prompt."""

    sellers: tuple[str | None, ...]
    """Provider ids in genai-prices to try in turn; None stands for the model's maker."""
    models: tuple[str, ...]
    """Names of the model to try in turn."""
    rules: Rules
    overrides: Mapping[str, Mapping[str, float]] | None
    when: float
    context: tuple[tuple[str, str], ...] = ()

    def on_terms(self, reported: Mapping[str, object]) -> "Tariff":
        """With the service tier or speed that a response says it was billed at."""
        terms = tuple((name, value.lower()) for name, value in reported.items() if isinstance(value, str))
        return self._replace(context=self.context + terms)

    def rates(self, prompt_tokens: int) -> dict[str, float] | None:
        """Dollars per token of each kind. The length tier is chosen by the whole prompt and applies to all."""
        listed = _listed(self.sellers, self.models, self.context, int(self.when // 60))
        rates = {
            name: next(price for start, price in reversed(tiers) if prompt_tokens > start)
            for name, tiers in listed.items()
        }
        changed = matching(self.overrides, *self.models)
        if "input" in changed and rates.get("input"):  # a negotiated price keeps the cache's ratios
            ratio = changed["input"] / rates["input"]
            rates = {name: price if name == "output" else price * ratio for name, price in rates.items()}
        rates |= changed
        if "input" not in rates:
            return None
        lifetimes = self.rules.lifetimes
        default = self.rules.ttl(self.rules.default_lifetime)
        rates.setdefault("write", rates["input"] * lifetimes[default])
        for ttl, premium in lifetimes.items():
            rates.setdefault(f"write_{ttl}", rates["write"] if ttl == default else rates["input"] * premium)
        rates.setdefault("read", rates["input"])
        rates.setdefault("storage", self.rules.storage_price)
        return {name: price / MILLION for name, price in rates.items()}

    def bill(self, usage: Usage, rates: Mapping[str, float]) -> Bill | None:
        """At these rates, but for the shares that other models served, which go at theirs."""
        total = _bill(usage, rates)
        for model, share in usage.other_models:
            own_rates = rates if model in self.models else self._replace(models=(model,)).rates(share.total or 0)
            own, counted = own_rates and _bill(share, own_rates), _bill(share, rates)
            if not (total and own and counted):
                return None
            total = Bill(total.cost + own.cost - counted.cost, total.uncached + own.uncached - counted.uncached)
        return total


def _bill(usage: Usage, rates: Mapping[str, float]) -> Bill | None:
    if usage.total is None or (usage.output and "output" not in rates):
        return None
    read, written = usage.read or 0, usage.written or 0
    output = (usage.output or 0) * rates.get("output", 0)
    writes = sum(tokens * rates.get(f"write_{ttl}", rates["write"]) for ttl, tokens in usage.by_ttl.items())
    writes += (written - sum(usage.by_ttl.values())) * rates["write"]
    cost = (usage.total - read - written) * rates["input"] + read * rates["read"] + writes
    return Bill(cost + output, usage.total * rates["input"] + output)


@lru_cache(256)
def _listed(
    sellers: tuple[str | None, ...], models: tuple[str, ...], context: tuple[tuple[str, str], ...], minute: int
) -> dict[str, list[tuple[int, float]]]:
    """Each listed price as tiers: the prompt length above which it applies, and dollars per million."""
    for model in models:
        for seller in sellers:
            try:
                _, found = price_list().find_provider_model(model.removeprefix("models/"), None, seller, None)
            except LookupError:
                continue
            prices = found.get_prices(datetime.fromtimestamp(minute * 60, UTC), dict(context))
            return {name: _tiers(price) for name, key in _LISTED.items() if (price := getattr(prices, key)) is not None}
    return {}


def price_list() -> Any:
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


def _tiers(price: Any) -> list[tuple[int, float]]:
    return [
        (-1, float(getattr(price, "base", price))),
        *((t.start, float(t.price)) for t in getattr(price, "tiers", ())),
    ]
