"""Eight calls start together on a cold cache. One writes the prefix, and the others wait for it and read it.

Runs with no key against the fake provider. To go live, wrap `anthropic.AsyncAnthropic()` instead.
"""

import asyncio

import cachewrap
from cachewrap.testing import FakeProvider

HANDBOOK = "Refund the postage of any parcel that arrives late. " * 500


async def review(client, parcel):
    reply = await client.messages.create(
        model="claude-sonnet-5-5",
        max_tokens=200,
        system=HANDBOOK,
        messages=[{"role": "user", "content": f"Is parcel {parcel} owed a refund?"}],
    )
    print(f"parcel {parcel}: {reply.cache_stats}")


async def main(client):
    async with client, cachewrap.step("reviews") as reviews:
        await asyncio.gather(*(review(client, parcel) for parcel in range(8)))
    print("in all:", cachewrap.stats(reviews))


with FakeProvider(first_token_delay=0.3) as fake:
    asyncio.run(main(cachewrap.wrap(fake.client("async-anthropic"))))
