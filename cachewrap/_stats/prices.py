"""Turns counters into dollars. The prices are genai-prices'."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any, NamedTuple

from cachewrap._base.rules import Rules, matching, table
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
