"""Writes the cache before anyone asks, so that even the first call reads it.

Runs with no key against the fake provider. To go live, wrap `anthropic.Anthropic()` instead.
"""

import cachewrap
from cachewrap.testing import FakeProvider

HANDBOOK = "Refund the postage of any parcel that arrives late. " * 500
SHARED = {"model": "claude-sonnet-5-5", "system": HANDBOOK}

with FakeProvider() as fake:
    client = cachewrap.wrap(fake.client("anthropic"))

    print("pre-warm:", cachewrap.prewarm(client, **SHARED))
    reply = client.messages.create(**SHARED, max_tokens=200, messages=[{"role": "user", "content": "Mine came late."}])
    print("first call:", reply.cache_stats)
