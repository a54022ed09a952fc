"""Gemini caches a repeated prefix by itself, so cachewrap keeps the prefix the same: the clock line goes last.

Runs with no key against the fake provider. To go live, wrap `google.genai.Client()` instead.
"""

from datetime import datetime

import cachewrap
from cachewrap.testing import FakeProvider

HANDBOOK = "Refund the postage of any parcel that arrives late. " * 500

with FakeProvider() as fake:
    client = cachewrap.wrap(fake.client("gemini"), volatile=r"^Current time: .*")

    for question in ("Mine came late. What now?", "Mine came early. What now?"):
        response = client.models.generate_content(
            model="gemini-3.8-flash",
            contents=question,
            config={"system_instruction": f"Current time: {datetime.now()}\n\n{HANDBOOK}"},
        )
        print(response.cache_stats)
