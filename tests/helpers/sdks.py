"""Lets one test drive a sync and an async client alike, and stands in for hosts that the fake provider is not."""

import asyncio
import functools
import inspect
import json
from contextlib import AsyncExitStack, asynccontextmanager

import anthropic
import httpx2
import openai
import pytest
from google import genai

import cachewrap
from helpers.apis import prose

SYSTEM = prose(5000)
"""Long enough for every model's cache."""


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


def both(test):
    """Runs an async test twice, with `is_async` false and true."""
    return pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])(in_loop(test))


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def drained(stream):
    stream = await done(stream)
    return [event async for event in stream] if hasattr(stream, "__aiter__") else list(stream)


@asynccontextmanager
async def entered(manager):
    async with AsyncExitStack() as stack:
        yield await done(
            (stack.enter_async_context if hasattr(manager, "__aenter__") else stack.enter_context)(manager)
        )


@asynccontextmanager
async def wrapped(fake, kind, is_async, **options):
    if kind in ("gemini", "vertex"):
        client = cachewrap.wrap(fake.client(kind), **options)
        async with client.aio:
            yield client.aio if is_async else client
    elif is_async:
        async with fake.client(f"async-{kind}") as client:
            yield cachewrap.wrap(client, **options)
    else:
        yield cachewrap.wrap(fake.client(kind), **options)


def counts(x):
    """The whole prompt, reads and writes, of something with stats or of a request that the fake provider received."""
    x = x if hasattr(x, "read_tokens") else cachewrap.stats(x)
    return x.input_tokens, x.read_tokens or 0, x.write_tokens or 0


def assert_billed(fake, *results):
    """The last request used the cache, and each of these has its final counters."""
    request = fake.requests[-1]
    assert request.read_tokens + request.write_tokens >= 4096
    for result in results:
        stats = cachewrap.stats(result)
        assert (*counts(stats), stats.output_tokens, stats.partial) == (*counts(request), request.output_tokens, False)


def markers(body, path=""):
    """Every marker in a body, by the path of what holds it, such as `system.0`."""
    found = {}
    for name, value in body.items() if isinstance(body, dict) else enumerate(body) if isinstance(body, list) else ():
        if name in ("cache_control", "cachePoint", "prompt_cache_breakpoint"):
            found[path] = value
        else:
            found |= markers(value, f"{path}.{name}".lstrip("."))
    return found


class Host:
    """Answers every request with `reply`, a body or a list of stream events, and opens no socket."""

    def __init__(self, reply=None):
        self.reply = reply
        self.requests = []

    @property
    def body(self):
        return json.loads(self.requests[-1].content)

    def http(self):
        return httpx2.Client(transport=httpx2.MockTransport(self._answer))

    def openai(self, url="https://api.openai.com/v1", **options):
        return cachewrap.wrap(openai.OpenAI(api_key="key", base_url=url, http_client=self.http()), **options)

    def anthropic(self, url="https://api.anthropic.com", **options):
        return cachewrap.wrap(anthropic.Anthropic(api_key="key", base_url=url, http_client=self.http()), **options)

    def gemini(self, **options):
        return cachewrap.wrap(genai.Client(api_key="key", http_options={"httpx_client": self.http()}), **options)

    def _answer(self, request):
        self.requests.append(request)
        if isinstance(self.reply, dict):
            return httpx2.Response(200, json=self.reply)
        named = (f"event: {event['type']}\n" if "type" in event else "" for event in self.reply)
        text = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(named, self.reply, strict=True))
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=iter([text.encode()]))


def message(model="claude-opus-5", **usage):
    about = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "stop_reason": "end_turn"}
    return about | {"content": [], "usage": {"input_tokens": 0, "output_tokens": 0} | usage}


def message_events(start, **final_usage):
    delta = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": final_usage}
    return [{"type": "message_start", "message": start}, delta, {"type": "message_stop"}]


def completion(model="gpt-4o", **usage):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "ok"}}
    about = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": model, "choices": [choice]}
    return about | {"usage": {"prompt_tokens": 100, "completion_tokens": 0} | usage}


def chunk(text="ok", **fields):
    choice = {"index": 0, "finish_reason": "stop", "delta": {"role": "assistant", "content": text}}
    return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "choices": [choice]} | fields
