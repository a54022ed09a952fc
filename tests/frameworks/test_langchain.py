import asyncio

import pytest
from langchain.agents import create_agent
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_aws.middleware.prompt_caching import BedrockPromptCachingMiddleware

from .common import ANSWER, QUESTIONS, SYSTEM, look_up, own_caching, recipe, streaming, tool_loops

MIDDLEWARE = {"Anthropic": AnthropicPromptCachingMiddleware, "Bedrock": BedrockPromptCachingMiddleware}
either_way = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


def run_agent(fake, model, stream, is_async, middleware=()):
    agent = create_agent(model, [look_up], system_prompt=SYSTEM, middleware=middleware)
    inputs = [{"messages": [("user", question)]} for question in QUESTIONS]
    modes = ["values", "messages"] if stream else ["values"]  # asking for messages makes the model stream

    async def run_async():
        return [[event async for event in agent.astream(each, stream_mode=modes)] for each in inputs]

    with tool_loops(fake, stream):
        runs = (
            asyncio.run(run_async()) if is_async else [list(agent.stream(each, stream_mode=modes)) for each in inputs]
        )
    assert [dict(events)["values"]["messages"][-1].text for events in runs] == [ANSWER] * len(QUESTIONS)


@pytest.mark.parametrize("vendor", MIDDLEWARE)
@own_caching
@streaming
@either_way
def test_claude(fake, vendor, own_caching, stream, is_async):
    model = recipe(f"LangChain with {vendor}")["model"]
    run_agent(fake, model, stream, is_async, [MIDDLEWARE[vendor]()] * own_caching)


@pytest.mark.parametrize("api", ["chat", "responses"])
@own_caching
@streaming
@either_way
def test_openai(fake, api, own_caching, stream, is_async):
    model = recipe("LangChain with OpenAI")["model"]
    model.use_responses_api = api == "responses"
    if own_caching:  # all that its middleware does, which it does only for OpenAI's own host
        model.model_kwargs["prompt_cache_key"] = "support"
    run_agent(fake, model, stream, is_async)
    assert {request.api for request in fake.requests} == {api}
    assert all(request.body["prompt_cache_key"] == "support" for request in fake.requests if own_caching)


@streaming
@either_way
def test_gemini(fake, stream, is_async):
    run_agent(fake, recipe("LangChain with Gemini")["model"], stream, is_async)


def test_a_step_gives_the_stats(fake, capsys):
    recipe("Stats", model=recipe("LangChain with Anthropic")["model"])
    assert f"read 0 of {fake.requests[0].input_tokens} tokens" in capsys.readouterr().out
