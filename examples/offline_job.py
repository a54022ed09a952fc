"""Twelve questions about each of five contracts, listed question by question. `map` runs them contract by contract.

Runs with no key against the fake provider. To go live, wrap `anthropic.Anthropic()` instead.
"""

import cachewrap
from cachewrap.testing import FakeProvider

CONTRACTS = [f"Depot {depot} refunds the postage of any parcel that arrives late.\n" * 300 for depot in "ABCDE"]
REQUESTS = [
    {
        "model": "claude-sonnet-5-5",
        "max_tokens": 200,
        "messages": [{"role": "user", "content": f"{contract}\nIs a parcel that is {days} days late refunded?"}],
    }
    for days in range(12)
    for contract in CONTRACTS
]

with FakeProvider() as fake:
    client = cachewrap.wrap(fake.client("anthropic"))
    # Each contract ends inside a string. It may be cut there, since no reply's reasoning is ever sent back.
    replies = cachewrap.map(client.messages.create, REQUESTS, concurrency=4, replays_thinking=False)

for index, reply in enumerate(replies):
    if isinstance(reply, Exception):
        print(f"request {index} failed: {reply}")
print("first:", cachewrap.stats(replies[0]).changes)
print("in all:", cachewrap.stats(replies))
