"""OpenAI's Responses API: the second call reads what the first wrote.

Runs with no key against the fake provider. To go live, wrap `openai.OpenAI()` instead.
"""

import cachewrap
from cachewrap.testing import FakeProvider

HANDBOOK = "Refund the postage of any parcel that arrives late. " * 500

with FakeProvider() as fake:
    client = cachewrap.wrap(fake.client("openai"))

    for question in ("Mine came late. What now?", "Mine came early. What now?"):
        response = client.responses.create(
            model="gpt-6.1-sol",
            input=[{"role": "developer", "content": HANDBOOK}, {"role": "user", "content": question}],
        )
        print(response.cache_stats)
