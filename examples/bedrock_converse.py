"""Amazon Bedrock: responses stay plain dicts, so their stats come from `cachewrap.stats`.

Runs with no key against the fake provider. To go live, wrap `boto3.client("bedrock-runtime")` instead.
"""

import cachewrap
from cachewrap.testing import FakeProvider

HANDBOOK = "Refund the postage of any parcel that arrives late. " * 500

with FakeProvider() as fake:
    client = cachewrap.wrap(fake.client("bedrock"))

    for question in ("Mine came late. What now?", "Mine came early. What now?"):
        response = client.converse(
            modelId="global.anthropic.claude-sonnet-4-6",
            system=[{"text": HANDBOOK}],
            messages=[{"role": "user", "content": [{"text": question}]}],
        )
        print(cachewrap.stats(response))
