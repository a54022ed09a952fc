import os
import time

from pydantic_ai import Agent

settings = {"cache": True, "max_tokens": 1024}
agent = Agent("anthropic:claude-sonnet-5-5", instructions=os.environ["SYSTEM"], model_settings=settings)
history = []
for number in range(16):
    history = agent.run_sync(f"And where is parcel {number}?", message_history=history).all_messages()
    time.sleep(480)
