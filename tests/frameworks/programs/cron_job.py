import os
import time

import anthropic

messages = [{"role": "user", "content": f"Check the parcels of batch {time.time():.0f}."}]
anthropic.Anthropic().messages.create(
    model="claude-sonnet-5-5", max_tokens=50, system=os.environ["SYSTEM"], messages=messages
)
