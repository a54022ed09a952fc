import asyncio
import sys

from google.adk import Agent
from google.adk.runners import InMemoryRunner


async def main(model, system, *questions):
    runner = InMemoryRunner(Agent(name="support", model=model, instruction=system))
    for number, question in enumerate(questions):
        events = await runner.run_debug(question, session_id=str(number), quiet=True)
        print(events[-1].content.parts[0].text)


asyncio.run(main(*sys.argv[1:]))
