import os
import sys

import anthropic

client = anthropic.Anthropic()
for number in range(int(sys.argv[1])):
    text = f"{os.environ['SYSTEM']}\n\nGrade this answer: parcel {number} left the depot on day {number * 7}."
    client.messages.create(model="claude-sonnet-5-5", max_tokens=50, messages=[{"role": "user", "content": text}])
