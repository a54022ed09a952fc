import asyncio

import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_aws.middleware.prompt_caching import BedrockPromptCachingMiddleware

import cachewrap

from .common import ANSWER, QUESTIONS, SYSTEM, look_up, own_caching, recipe, streaming, tool_loops

MIDDLEWARE = {"Anthropic": AnthropicPromptCachingMiddleware, "Bedrock": BedrockPromptCachingMiddleware}
MODELS = {
    "Anthropic": "anthropic:claude-sonnet-5-5",
    "Bedrock": "bedrock_converse:us.anthropic.claude-sonnet-4-6",
    "OpenAI": "openai:gpt-6.1-sol",
    "Gemini": "google_genai:gemini-3.8-flash",
}
either_way = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


def model_of(vendor):
    cachewrap.instrument()
    return init_chat_model(MODELS[vendor], max_tokens=4096)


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
    model = model_of(vendor)
    run_agent(fake, model, stream, is_async, [MIDDLEWARE[vendor]()] * own_caching)


@pytest.mark.parametrize("api", ["chat", "responses"])
@own_caching
@streaming
@either_way
def test_openai(fake, api, own_caching, stream, is_async):
    model = model_of("OpenAI")
    model.use_responses_api = api == "responses"
    if own_caching:  # all that its middleware does, which it does only for OpenAI's own host
        model.model_kwargs["prompt_cache_key"] = "support"
    run_agent(fake, model, stream, is_async)
    assert {request.api for request in fake.requests} == {api}
    assert all(request.body["prompt_cache_key"] == "support" for request in fake.requests if own_caching)


@streaming
@either_way
def test_gemini(fake, stream, is_async):
    run_agent(fake, model_of("Gemini"), stream, is_async)


def test_a_step_gives_the_stats(fake, capsys):
    recipe("Stats", model=model_of("Anthropic"))
    assert f"read 0 of {fake.requests[0].input_tokens} tokens" in capsys.readouterr().out
