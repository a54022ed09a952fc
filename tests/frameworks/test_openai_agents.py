import asyncio

import agents
import pytest

import cachewrap

from .common import ANSWER, QUESTIONS, SYSTEM, look_up, own_caching, streaming, tool_loops

CACHING = {"prompt_cache_key": "support", "prompt_cache_options": {"mode": "implicit", "ttl": "30m"}}


@pytest.mark.parametrize("api", ["responses", "chat_completions"])
@own_caching
@streaming
def test_tool_loop(fake, api, own_caching, stream):
    agents.set_trace_processors([])
    agents.set_default_openai_api(api)
    cachewrap.instrument(reorder="anywhere")
    agent = agents.Agent(
        name="Support",
        model="gpt-6.1-sol",
        instructions=SYSTEM,
        tools=[agents.function_tool(look_up)],
        model_settings=agents.ModelSettings(extra_args=CACHING if own_caching else None),
    )

    async def ask(question):
        if not stream:
            return await agents.Runner.run(agent, question)
        result = agents.Runner.run_streamed(agent, question)
        async for _ in result.stream_events():
            pass
        return result

    async def ask_all():
        return [(await ask(question)).final_output for question in QUESTIONS]

    with tool_loops(fake, stream):
        assert asyncio.run(ask_all()) == [ANSWER] * len(QUESTIONS)
    assert {request.api for request in fake.requests} == {api.removesuffix("_completions")}
    assert all(CACHING.items() <= request.body.items() for request in fake.requests if own_caching)
