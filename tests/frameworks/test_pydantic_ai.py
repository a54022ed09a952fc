import asyncio

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel

import cachewrap

from .common import ANSWER, QUESTIONS, SYSTEM, look_up, own_caching, streaming, tool_loops

MODELS = {
    "anthropic:claude-sonnet-5-5": {},
    "openai-responses:gpt-6.1-sol": {"reorder": "anywhere"},
    "bedrock:us.anthropic.claude-sonnet-4-6": {},
    "google:gemini-3.8-flash": {},
}


def run_agent(fake, model, own_caching, stream):
    settings = {"cache": own_caching, "max_tokens": 1024}  # with a higher cap it streams even when not asked to
    agent = Agent(model, instructions=SYSTEM, tools=[look_up], model_settings=settings)

    async def ask(question):
        if not stream:
            return (await agent.run(question)).output
        async with agent.run_stream(question) as result:
            return await result.get_output()

    async def ask_all():
        return [await ask(question) for question in QUESTIONS]

    with tool_loops(fake, stream):
        assert asyncio.run(ask_all()) == [ANSWER] * len(QUESTIONS)


@pytest.mark.parametrize("model", MODELS)
@own_caching
@streaming
def test_tool_loop(fake, model, own_caching, stream):
    cachewrap.instrument(**MODELS[model])
    run_agent(fake, model, own_caching, stream)


@own_caching
@streaming
def test_tool_loop_on_chat_completions(fake, own_caching, stream):
    model = OpenAIChatModel("gpt-5.6", settings={"openai_reasoning_effort": "none"})
    cachewrap.wrap(model.client)
    run_agent(fake, model, own_caching, stream)
