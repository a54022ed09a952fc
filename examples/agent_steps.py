"""An agent's tool loop, with its calls totalled by step.

Runs with no key against the fake provider. To go live, wrap `anthropic.Anthropic()` instead and drop `fake.reply`.
"""

import cachewrap
from cachewrap.testing import FakeProvider

HANDBOOK = "Refund the postage of any parcel that arrives late. " * 500
TRACK = {"name": "track", "description": "Lists the parcel's scans.", "input_schema": {"type": "object"}}


@cachewrap.step
def investigate(client, complaint):
    messages = [{"role": "user", "content": complaint}]
    while True:
        reply = client.messages.create(
            model="claude-sonnet-5-5", max_tokens=500, system=HANDBOOK, tools=[TRACK], messages=messages
        )
        if reply.stop_reason != "tool_use":
            return reply
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": "Scanned at the depot, two days late."}
            for block in reply.content
            if block.type == "tool_use"
        ]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


with FakeProvider() as fake:
    client = cachewrap.wrap(fake.client("anthropic"))

    for complaint in ("Where is my parcel?", "Why was mine late?"):
        fake.reply(tool="track", times=3)
        with cachewrap.step("ticket") as ticket:
            investigate(client, complaint)
        print("this ticket:", cachewrap.stats(ticket))
    print("every run of investigate:", cachewrap.stats(investigate))
