"""Prints a made-up log for `cachewrap replay`: a morning of support chats whose system prompt states the time.

python examples/replay/sample_log.py > requests.jsonl
cachewrap replay requests.jsonl
"""

import json
import random
from datetime import UTC, datetime, timedelta

HANDBOOK = "\n".join(f"Rule {n}: refund the postage of a parcel that is more than {n} hours late." for n in range(300))
MARKER = {"cache_control": {"type": "ephemeral"}}

chance = random.Random(0)
for chat in range(30):
    now, history = datetime(2027, 1, 4, 9, tzinfo=UTC) + timedelta(minutes=4 * chat), []
    for turn in range(chance.randint(3, 8)):
        history.append({"role": "user", "content": f"Parcel {chat}-{turn} has not come. " * 10})
        system = f"You answer for a parcel depot.\nCurrent time: {now:%Y-%m-%d %H:%M:%S} UTC\n\n{HANDBOOK}"
        request = {
            "model": "claude-sonnet-4-6",
            "max_tokens": 500,
            "system": [{"type": "text", "text": system, **MARKER}],
            "messages": history,
        }
        print(json.dumps({"time": now.isoformat(), "url": "https://api.anthropic.com/v1/messages", "request": request}))
        history.append({"role": "assistant", "content": f"Parcel {chat}-{turn} is on the next van. " * 15})
        now += timedelta(seconds=chance.randint(15, 120))
