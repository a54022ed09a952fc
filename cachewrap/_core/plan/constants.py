"""Every number that the planner goes by, other than a provider's own rules."""

LIKELY = 0.85
"""The chance that text comes back, before any traffic is seen. It makes a new process write everything, for the
shortest lifetime, as fixed policies do."""
UNSURE = 0.55
"""The same for text that may never be continued. It is still written, but a few losses are enough to stop that."""
UNLIKELY = 0.15
"""The same for text like that which this conversation's last request wrote in vain. It is under the 0.21 at which a
write breaks even."""
LATE = 0.02
"""The share of returns that come after the shortest lifetime, before any is seen. Low, since the longer lifetime
costs 60% more."""

ENDPOINT_STRENGTH, ROUTE_STRENGTH = 2.0, 4.0
"""How many outcomes a prior is worth. The constants above are an endpoint's prior, and the endpoint is its routes'."""
ENDPOINT_PAUSE_STRENGTH, ROUTE_PAUSE_STRENGTH = 10.0, 60.0
"""The same for pauses and for the end of a conversation. The lifetime turns on the ratio of these two rare events, so
one of either must not swing it."""
ENDPOINT_MEMORY, ROUTE_MEMORY = 400.0, 100.0
"""How many outcomes are remembered, so that the rates follow a change in the traffic."""
QUICK, SLOW = 60.0, 900.0
"""The typical seconds until a return within, and beyond, the shortest lifetime."""
ELSEWHERE_STRENGTH = 1.5
"""Low, because workers that do share a conversation read each other's writes nearly every time."""
ELSEWHERE_HALF_LIFE = 1800.0
"""Seconds after which it counts half that other workers did not read our writes. Forgetting makes us try again."""

FAMILIAR = 3
"""Text sent this often is not told apart from text sent more often."""
MOST_CHANCE = 0.98
"""Nothing comes back for ever, and the cost of text that did would have no bound."""
SPARE_CHANCE = 0.02
"""What a spare breakpoint is worth where the rates show no reason for one: rates can be wrong."""
MOST_ENTRIES = 12
"""The cache entries remembered along one prompt. A request can mark only four."""
IMPLICIT_LOOKBACK = 40
"""In blocks: the provider's own breakpoint looks at the ends of twenty earlier turns."""
RECENT_ENDINGS = 4
"""Of how many texts that came back in part it is remembered how many last lines did not. The most is assumed."""
REQUESTS_PER_KEY = 15
"""A minute's traffic that one routing key takes before it overflows to machines without the entry."""
BUSY_SECONDS = 300
"""Traffic is averaged over this long before it is spread over keys: each new key costs a write, so a burst must not."""
