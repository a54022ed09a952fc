"""A LangChain agent that gains, loses and regains a tool as it goes."""

import sys

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.tools import tool

model, system, question = sys.argv[1:]
OFFERED = [["look"], ["look", "refund"], ["look", "refund"], ["look"], ["look", "refund"]]


@tool
def look() -> str:
    """Looks an order up."""
    return "It has shipped."


@tool
def refund() -> str:
    """Refunds an order."""
    return "It is refunded."


@wrap_model_call
def offer_tools(request, handler):
    names = OFFERED[len(request.messages) // 2]
    return handler(request.override(tools=[one for one in request.tools if one.name in names]))


agent = create_agent(model, tools=[look, refund], system_prompt=system, middleware=[offer_tools])
print(agent.invoke({"messages": [("user", question)]})["messages"][-1].text)
