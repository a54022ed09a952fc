import sys

from langchain.chat_models import init_chat_model
from langgraph.graph import START, MessagesState, StateGraph

model, system, *questions = sys.argv[1:]
llm = init_chat_model(model, max_tokens=1024)
graph = StateGraph(MessagesState)
graph.add_node("answer", lambda state: {"messages": llm.invoke([("system", system), *state["messages"]])})
agent = graph.add_edge(START, "answer").compile()
for question in questions:
    print(agent.invoke({"messages": [("user", question)]})["messages"][-1].text)
