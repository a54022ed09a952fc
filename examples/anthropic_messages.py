"""Anthropic: the second call reads what the first wrote.

Runs with no key against the fake provider. To go live, wrap `anthropic.Anthropic()` instead.
"""

import cachewrap
from cachewrap.testing import FakeProvider

HANDBOOK = "Refund the postage of any parcel that arrives late. " * 500

with FakeProvider() as fake:
    client = cachewrap.wrap(fake.client("anthropic"))

    for question in ("Mine came late. What now?", "Mine came early. What now?"):
        reply = client.messages.create(
            model="claude-sonnet-5-5",
            max_tokens=200,
            system=HANDBOOK,
            messages=[{"role": "user", "content": question}],
        )
        print(reply.cache_stats)
