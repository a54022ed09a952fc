"""A call's dollar figures: at list prices, and brought into line with the cost that its response states."""

from dataclasses import replace
from math import isclose
from typing import NamedTuple

from cachewrap._base.stats import Miss
from cachewrap._base.usage import Usage
from cachewrap._stats.prices import Bill, Pricing, write_rate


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
