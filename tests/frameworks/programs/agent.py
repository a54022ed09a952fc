import os
import sys

from agents import Agent, Runner, function_tool


def look_up(topic: str) -> str:
    """Finds the records on a topic."""
    return "None."


tools = [function_tool(look_up)] if "--tools" in sys.argv else []
agent = Agent(name="Support", model="gpt-6.3-astra", instructions=os.environ["SYSTEM"], tools=tools)
for number in range(24):
    Runner.run_sync(agent, f"Where is parcel {number}?")
