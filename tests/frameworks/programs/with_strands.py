import sys

from strands import Agent

model, system, *questions = sys.argv[1:]
for question in questions:
    print(str(Agent(model=model, system_prompt=system, callback_handler=None)(question)).strip())
