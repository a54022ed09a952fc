import sys

from llama_index.core.llms import ChatMessage
from llama_index.llms.anthropic import Anthropic

model, system, *questions = sys.argv[1:]
llm = Anthropic(model=model)
for question in questions:
    print(llm.chat([ChatMessage(system, role="system"), ChatMessage(question)]).message.content)
