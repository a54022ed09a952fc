"""OpenAI's Chat Completions, streamed: a stream has its stats once it has been read.

Runs with no key against the fake provider. To go live, wrap `openai.OpenAI()` instead.
"""

import cachewrap
from cachewrap.testing import FakeProvider

HANDBOOK = "Refund the postage of any parcel that arrives late. " * 500

with FakeProvider() as fake:
    client = cachewrap.wrap(fake.client("openai"))

    for question in ("Mine came late. What now?", "Mine came early. What now?"):
        stream = client.chat.completions.create(
            model="gpt-6.1-sol",
            messages=[{"role": "developer", "content": HANDBOOK}, {"role": "user", "content": question}],
            stream=True,
        )
        for chunk in stream:
            print(chunk.choices[0].delta.content or "", end="")
        print(f"\n{stream.cache_stats}")
