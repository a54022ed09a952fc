"""Turns counters into dollars, at genai-prices' list prices and in line with any cost that a response states."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, lru_cache
from math import isclose
from typing import Any, NamedTuple

from cachewrap._base.rules import Rules, matching, table
from cachewrap._base.stats import Miss
from cachewrap._base.usage import Usage

type Rates = Mapping[str, float]
type Terms = tuple[tuple[str, str], ...]

BATCH_PRICES: Terms = (("processing", "batch"),)
MILLION = 1_000_000
_LISTED = {
    "input": "input_mtok",
    "output": "output_mtok",
    "read": "cache_read_mtok",
    "write": "cache_write_mtok",
    "write_1h": "cache_write_1h_mtok",
}
_STANDARD = ("standard", "default", "auto", "on_demand", "unspecified", "traffic_type_unspecified")


@cache
def sellers_for(provider: str, maker_priced: bool, is_hinted: bool) -> tuple[str | None, ...]:
    """Says whose price lists to try, in turn. None stands for the model's maker."""
    if not (seller := table()["providers"][provider].get("prices")):
        return (None,) if maker_priced else ()
    return (seller, None) if maker_priced or is_hinted else (seller,)


@lru_cache(256)
def is_regional(provider: str, url: str) -> bool:
    pattern = table()["providers"][provider].get("regional")
    return bool(pattern and re.search(pattern, url))


class Bill(NamedTuple):
    input: float
    output: float
    uncached: float
    """What the input would cost with no caching."""

    @property
    def cost(self) -> float:
        return self.input + self.output


class Pricing(NamedTuple):
    """Everything that selects a price but the size of the prompt."""

    sellers: tuple[str | None, ...]
    """Provider ids in genai-prices to try in turn; None stands for the model's maker."""
    models: tuple[str, ...]
    """Names of the model to try in turn."""
    rules: Rules
    overrides: Mapping[str, Rates] | None
    when: float
    regional: bool = False
    context: Terms = ()
    """The terms that differ from the standard ones, as genai-prices names them."""
    answered_by: str | None = None
    """The response's name for the model."""

    def on_terms(self, reported: Mapping[str, str]) -> Pricing:
        """Gives the pricing for the service tier, speed and region that a response says it was billed at."""
        terms = dict(self.context)
        for name in ("service_tier", "speed"):
            if (value := reported.get(name, "standard").lower().removeprefix("on_demand_")) not in _STANDARD:
                terms["processing" if value == "batch" else name] = value
        regional = self.regional or reported.get("inference_geo") == "us"
        return self._replace(context=tuple(terms.items()), regional=regional)

    @property
    def own_prices(self) -> Rates:
        """The prices that the caller gave for this model."""
        return matching(self.overrides, *self.models)

    def rates(self, prompt_tokens: int) -> dict[str, float] | None:
        """Dollars per token of each kind. The length tier is chosen by the whole prompt and applies to all."""
        listed = _listed(self.sellers, self.models, self.context, int(self.when // 60))
        premium = self.rules.regional_price if self.regional else 1
        rates = {
            name: premium * next(price for start, price in reversed(tiers) if prompt_tokens > start)
            for name, tiers in listed.items()
        }
        changed = self.own_prices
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

    def bill(self, usage: Usage) -> Bill | None:
        """Bills counters at list prices, with each attempt at those of its own model and length."""
        paid = output = uncached = 0.0
        for model, share in [(None, usage)] if usage.attempts is None else usage.attempts:
            pricing = self if model in (None, self.answered_by) else self._of(str(model))
            if share.total is None or not (rates := pricing.rates(share.total)):
                return None
            if share.output and "output" not in rates:
                return None
            read, written = share.read or 0, share.written or 0
            paid += (share.total - read - written) * rates["input"] + read * rates["read"]
            paid += written * write_rate(share, rates)
            output += (share.output or 0) * rates.get("output", 0)
            uncached += share.total * rates["input"]
        return Bill(paid, output, uncached)

    def _of(self, model: str) -> Pricing:
        """Gives another model's pricing. A response gives the speed of the model that answered, and of no other."""
        context = tuple((name, "unknown" if name == "speed" else value) for name, value in self.context)
        return self._replace(models=(model,), context=context)


def write_rate(usage: Usage, rates: Rates) -> float:
    """The mean price of a written token, over the lifetimes that were written."""
    extra = sum(n * (rates.get(f"write_{ttl}", rates["write"]) - rates["write"]) for ttl, n in usage.by_ttl.items())
    return rates["write"] + extra / (usage.written or 1)


@lru_cache(256)
def _listed(
    sellers: tuple[str | None, ...], models: tuple[str, ...], context: Terms, minute: int
) -> dict[str, list[tuple[int, float]]]:
    """Each listed price as tiers: the prompt length above which it applies, and dollars per million."""
    when = datetime.fromtimestamp(minute * 60, UTC)
    for model in models:
        for seller in sellers:
            try:
                owner, found = price_list().find_provider_model(model.removeprefix("models/"), None, seller, None)
            except LookupError:
                continue
            if context and not _is_offered(owner, found, dict(context), when):
                return {}  # genai-prices would answer with the standard price
            prices = found.get_prices(when, dict(context))
            return {name: _tiers(price) for name, key in _LISTED.items() if (price := getattr(prices, key)) is not None}
    return {}


def _is_offered(seller: Any, model: Any, terms: dict[str, str], when: datetime) -> bool:
    """Whether a price is listed for just these terms. A seller that borrows a maker's prices has only the standard."""
    return any(model is own for own in seller.models) and any(
        variant.when == terms and (variant.constraint is None or variant.constraint.active(when))
        for variant in model.price_variants or ()
    )


def price_list() -> Any:
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


def _tiers(price: Any) -> list[tuple[int, float]]:
    return [
        (-1, float(getattr(price, "base", price))),
        *((t.start, float(t.price)) for t in getattr(price, "tiers", ())),
    ]


class Figures(NamedTuple):
    pricing: Pricing
    usage: Usage
    listed: Bill | None

    @classmethod
    def of(cls, pricing: Pricing, usage: Usage) -> Figures:
        if pricing.own_prices:  # the caller's word comes before the provider's
            usage = replace(usage, cost=None, input_cost=None)
        if usage.cost and usage.written and len(usage.by_ttl) < 2:  # a gateway may show the lifetime only in its cost
            for ttl in pricing.rules.lifetimes:
                trial = replace(usage, by_ttl={ttl: usage.written})
                if (listed := pricing.bill(trial)) and isclose(listed.cost, usage.cost, rel_tol=1e-4):
                    return cls(pricing, trial, listed)
        return cls(pricing, usage, pricing.bill(usage))

    @property
    def cost(self) -> float | None:
        return self.listed.cost if self.usage.cost is None and self.listed else self.usage.cost

    @property
    def input_cost(self) -> float | None:
        stated = self.usage.input_cost
        return self.listed.input * self._scale if stated is None and self.listed else stated

    @property
    def saved(self) -> float | None:
        usage, listed = self.usage, self.listed
        if self.cost is not None and not (usage.read or usage.written):
            return 0.0
        return listed.uncached * self._scale - (self.input_cost or 0) if listed else None

    def saving(self, would_be: Usage) -> float | None:
        """How much less the input would have cost with these counters."""
        other = self.pricing.bill(would_be)
        return (self.listed.input - other.input) * self._scale if self.listed and other and self.cost else None

    def loss(self, miss: Miss) -> float | None:
        """What was paid above the read price for the tokens that were lost."""
        usage = self.usage
        if usage.total is None or not (rates := self.pricing.rates(usage.total)):
            return None
        if self.cost == 0:
            return 0.0
        written = usage.written or 0
        lost_written = miss.tokens
        if miss.reason == "out_of_order":  # These are among the last tokens, where others follow those that were read.
            lost_written -= usage.total - (usage.read or 0) - written
        lost_written = min(max(lost_written, 0), written)
        premium = max(write_rate(usage, rates) - rates["input"], 0)
        return (miss.tokens * (rates["input"] - rates["read"]) + lost_written * premium) * self._scale

    @property
    def _scale(self) -> float:
        """The price of input as billed over its list price. They differ when a gateway chooses among upstreams."""
        usage, listed = self.usage, self.listed
        if usage.cost is None or not (listed and listed.input):
            return 1.0
        if usage.input_cost is None:
            return 1.0 if usage.passes else usage.cost / listed.cost  # a tool's fee is no price of tokens
        # Output at its list price shows that the list applies, and that any difference is in the cache's own prices.
        is_listed = listed.output and isclose(usage.cost - usage.input_cost, listed.output, rel_tol=1e-4)
        return 1.0 if is_listed else usage.input_cost / listed.input
