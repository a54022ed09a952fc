"""Checked by `mypy --strict`, never run: `wrap`, `step` and `stats` keep the types that their callers had.

Each `type: ignore` marks a mistake that must be caught, since strict mode reports an ignore that is not needed.
"""

from collections.abc import AsyncIterator, Iterator
from typing import assert_type

import anthropic
import openai
from anthropic.types import Message, MessageParam, RawMessageStreamEvent
from google import genai
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

import cachewrap
from cachewrap import CacheStats, Miss, Step

MESSAGES: list[MessageParam] = [{"role": "user", "content": "Hello."}]


def clients_keep_their_class() -> None:
    assert_type(cachewrap.wrap(anthropic.Anthropic(), ttl="1h", hold=0), anthropic.Anthropic)
    assert_type(cachewrap.wrap(anthropic.AsyncAnthropicBedrock()), anthropic.AsyncAnthropicBedrock)
    assert_type(cachewrap.wrap(openai.AzureOpenAI()), openai.AzureOpenAI)
    assert_type(cachewrap.wrap(genai.Client()), genai.Client)
    assert_type(cachewrap.unwrap(openai.OpenAI()), openai.OpenAI)


async def calls_keep_their_overloads() -> None:
    claude, gpt = cachewrap.wrap(anthropic.Anthropic()), cachewrap.wrap(openai.AsyncOpenAI())
    assert_type(claude.messages.create(model="m", max_tokens=1, messages=MESSAGES), Message)
    stream = claude.messages.create(model="m", max_tokens=1, messages=MESSAGES, stream=True)
    assert_type(stream, anthropic.Stream[RawMessageStreamEvent])
    assert_type(await gpt.chat.completions.create(model="m", messages=[]), ChatCompletion)
    assert_type(await gpt.responses.create(model="m", input="Hello."), Response)
    gemini = cachewrap.wrap(genai.Client())
    assert_type(gemini.models.generate_content(model="m", contents="Hello."), GenerateContentResponse)


def options_are_checked(client: anthropic.Anthropic) -> None:
    cachewrap.wrap(client, mode="sometimes")  # type: ignore[arg-type]
    cachewrap.wrap(client, lifetime="1h")  # type: ignore[call-arg]
    cachewrap.step(hold="long")  # type: ignore[call-overload]
    cachewrap.wrap(client, on_call=lambda stats: assert_type(stats, CacheStats))


def stats_are_typed(reply: Message) -> None:
    stats = assert_type(cachewrap.stats(reply), CacheStats)
    assert_type(stats.read_tokens, int | None)
    assert_type(stats.hit_rate, float | None)
    assert_type(stats.miss, Miss | None)
    assert_type(stats + stats, CacheStats)
    stats.read_tokens = 0  # type: ignore[misc]


@cachewrap.step
def function(question: str, *, depth: int = 1) -> list[str]:
    return [question] * depth


@cachewrap.step(name="named", ttl="1h")
async def coroutine(question: str) -> int:
    return len(question)


@cachewrap.step("named")
def generator() -> Iterator[str]:
    yield ""


@cachewrap.step
async def async_generator() -> AsyncIterator[str]:
    yield ""


class Agent:
    @cachewrap.step
    def method(self, question: str) -> bool:
        return bool(question)


async def steps_keep_signatures() -> None:
    assert_type(function("Why?", depth=2), list[str])
    assert_type(await coroutine("Why?"), int)
    assert_type(generator(), Iterator[str])
    assert_type(async_generator(), AsyncIterator[str])
    assert_type(Agent().method("Why?"), bool)
    assert_type(cachewrap.stats(function), CacheStats)
    function(1)  # type: ignore[arg-type]
    await coroutine()  # type: ignore[call-arg]


async def steps_are_context_managers() -> None:
    with cachewrap.step() as run:
        assert_type(run, Step)
        assert_type(run.bind(function)("Why?", depth=2), list[str])
        run.bind(function)(1)  # type: ignore[arg-type]
    async with cachewrap.step(scope="tenant") as run:
        assert_type(run.cache_stats, CacheStats)
