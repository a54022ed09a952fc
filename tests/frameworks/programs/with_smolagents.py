import sys

from smolagents import LiteLLMModel, ToolCallingAgent

model, system, *questions = sys.argv[1:]
agent = ToolCallingAgent(tools=[], model=LiteLLMModel(model), instructions=system, verbosity_level=-1)
for question in questions:
    print(agent.run(question))
