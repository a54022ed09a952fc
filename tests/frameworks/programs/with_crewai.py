import sys

from crewai import Agent, Crew, Task

model, system, *questions = sys.argv[1:]
agent = Agent(role="Support", goal="Answer customers.", backstory=system, llm=model)
for question in questions:
    task = Task(description=question, expected_output="One sentence.", agent=agent)
    print(Crew(agents=[agent], tasks=[task]).kickoff())
