"""Real SDK clients that address the real providers' hosts, on transports that never leave the process.

cachewrap is imported only inside functions, so that a process can use this module and then time the import.
"""

import asyncio
import io
import json
import socket
import sys
import warnings
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any

import _prompts
import httpx2

KEY = "dummy"
Reply = tuple[dict[str, str], Sequence[bytes]]
"""A response's headers and the chunks of its body."""


class Wire:
    """Answers every request with `reply`. Async clients over HTTP first wait for `latency` seconds, if any."""

    reply: Reply
    latency = 0.0

    def answer(self, request: Any) -> Reply:
        return self.reply

    def http_client(self, is_async: bool) -> Any:
        def respond(request: httpx2.Request) -> httpx2.Response:
            headers, chunks = self.answer(request)
            return httpx2.Response(200, headers=headers, content=_each(chunks) if is_async else iter(chunks))

        async def respond_later(request: httpx2.Request) -> httpx2.Response:
            if self.latency:
                await asyncio.sleep(self.latency)
            return respond(request)

        transport = httpx2.MockTransport(respond_later if is_async else respond)
        return (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport)

    def before_send(self, client: Any, response: type, body: type) -> None:
        def respond(request: Any, **_: object) -> Any:
            headers, chunks = self.answer(request)
            return response(request.url, 200, headers, body(chunks))

        client.meta.events.register("before-send", respond)


class Rehearsal(Wire):
    """Has the fake provider work out each reply, so that the counters replayed later are those of real cache hits."""

    def __init__(self) -> None:
        from cachewrap.testing._call import Account

        self.account, self.words = Account(), 1

    def answer(self, request: Any) -> Reply:
        from cachewrap.testing._call import Call, Cue
        from cachewrap.testing._provider import receive

        content = request.content if isinstance(request, httpx2.Request) else request.body
        received, route, _ = receive("POST", httpx2.URL(str(request.url)).raw_path.decode(), {}, content)
        call = Call(received, self.account, 0.0, [Cue((" word" * self.words, None, {}), 1)])
        answer = route.answer(call)
        call.commit()
        self.reply = answer.headers | {"content-type": answer.content_type}, answer.chunks
        return self.reply


class _Body(io.BytesIO):
    """What botocore uses of a urllib3 response."""

    def __init__(self, chunks: Sequence[bytes]) -> None:
        super().__init__(chunks[0])
        self.stream = lambda: iter(chunks)


class _AsyncBody:
    """What aiobotocore uses of an aiohttp response."""

    def __init__(self, chunks: Sequence[bytes]) -> None:
        self.chunks = chunks

    @property
    def content(self) -> _AsyncBody:
        return self

    async def read(self, size: int = -1) -> bytes:
        return self.chunks[0]

    def iter_chunks(self) -> AsyncIterator[tuple[bytes, bool]]:
        return _each((chunk, True) for chunk in self.chunks)

    def close(self) -> None:
        pass


async def _each(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


async def resolved(value: Any) -> Any:
    return await value if isawaitable(value) else value


@dataclass(frozen=True)
class Api:
    name: str
    model: str
    request: Callable[[_prompts.Prompt], dict]
    late_system: bool = True
    """Whether system text can follow the history, which is what lets a clock tick within a cached conversation."""

    @asynccontextmanager
    async def client(self, wire: Wire, is_async: bool) -> AsyncIterator[Any]:
        aws = {"region_name": "us-east-1", "aws_access_key_id": KEY, "aws_secret_access_key": KEY}
        if self.name == "anthropic":
            from anthropic import Anthropic, AsyncAnthropic

            yield (AsyncAnthropic if is_async else Anthropic)(api_key=KEY, http_client=wire.http_client(is_async))
        elif self.name in ("chat", "responses"):
            from openai import AsyncOpenAI, OpenAI

            yield (AsyncOpenAI if is_async else OpenAI)(api_key=KEY, http_client=wire.http_client(is_async))
        elif self.name == "gemini":
            from google.genai import Client

            http = {"httpx_client": wire.http_client(False), "httpx_async_client": wire.http_client(True)}
            client = Client(vertexai=False, api_key=KEY, http_options=http)
            yield client.aio if is_async else client
        elif is_async:
            from aiobotocore.awsrequest import AioAWSResponse
            from aiobotocore.session import get_session

            async with get_session().create_client("bedrock-runtime", **aws) as client:
                wire.before_send(client, AioAWSResponse, _AsyncBody)
                yield client
        else:
            import boto3
            from botocore.awsrequest import AWSResponse

            client = boto3.client("bedrock-runtime", **aws)
            wire.before_send(client, AWSResponse, _Body)
            yield client

    async def call(self, client: Any, request: dict, stream: bool = False) -> Any:
        """Makes one call and reads all of it. On a sync client this never suspends."""
        opened = self._open(client, request, stream)
        is_async, result = isawaitable(opened), await resolved(opened)
        events = result.get("stream") or result.get("body") if isinstance(result, dict) else result
        if stream and is_async:
            async for _ in events:
                pass
        elif stream:
            for _ in events:
                pass
        elif self.name == "invoke":
            json.loads(await resolved(events.read()))
        return result

    def _open(self, client: Any, request: dict, stream: bool) -> Any:
        match self.name:
            case "gemini":
                method = client.models.generate_content_stream if stream else client.models.generate_content
                return method(model=self.model, **request)
            case "converse":
                return (client.converse_stream if stream else client.converse)(modelId=self.model, **request)
            case "invoke":  # The other SDKs do their own JSON, so here the caller's is part of the call.
                method = client.invoke_model_with_response_stream if stream else client.invoke_model
                body = json.dumps(request | {"anthropic_version": "bedrock-2023-05-31"})
                return method(modelId=self.model, body=body)
            case "anthropic":
                resource = client.messages
            case "chat":
                resource = client.chat.completions
            case _:
                resource = client.responses
        return resource.create(model=self.model, **request, **({"stream": True} if stream else {}))


ANTHROPIC = Api("anthropic", "claude-opus-5", _prompts.messages)
APIS = (
    ANTHROPIC,
    Api("chat", "gpt-6.1-sol", _prompts.chat),
    Api("responses", "gpt-6.1-sol", _prompts.responses),
    Api("gemini", "gemini-3.8-flash", _prompts.gemini, late_system=False),
    Api("converse", "us.anthropic.claude-opus-5", _prompts.converse, late_system=False),
    Api("invoke", "us.anthropic.claude-opus-5", _prompts.messages),
)


async def rehearse(api: Api, conversation: Callable[[int], Iterator[_prompts.Prompt]], events: int = 0) -> list[Reply]:
    """The replies to each call of a conversation that follows others like it. With `events`, streams that long."""
    import cachewrap

    wire = Rehearsal()
    wire.words = events or 1
    async with api.client(wire, is_async=False) as client:
        cachewrap.wrap(client, store=cachewrap.MemoryStore())
        for number in range(3):
            replies = []
            for prompt in conversation(number):
                await api.call(client, api.request(prompt), stream=bool(events))
                replies.append(wire.reply)
    return replies


def check(api: Api, result: Any, moved: bool = False) -> None:
    """Stops the run unless cachewrap did its whole job on this call, so that a no-op is never timed."""
    import cachewrap

    stats = cachewrap.stats(result)
    expectations = {
        "was planned": stats.mode == "on" and stats.route and stats.prompt,
        "went to a known provider": stats.provider != "unknown" and stats.cost is not None,
        "had breakpoints": api.name == "gemini" or (stats.prompt and stats.prompt.breakpoints),
        "had its clock moved": not moved or any(change.startswith("moved") for change in stats.changes),
        "hit the cache": (stats.hit_rate or 0) > 0.7 and not stats.miss,
        "was read to its end": not stats.partial,
    }
    if unmet := [name for name, is_met in expectations.items() if not is_met]:
        sys.exit(f"Expected a call to {api.name} that {' and '.join(unmet)}, but got {stats!r}")


def be_strict() -> None:
    """From now on a warning from cachewrap, or a request that gets past its mock, stops the run."""
    import cachewrap

    def show(message: Warning, category: type, *rest: Any) -> None:
        sys.exit(str(message)) if category is cachewrap.CacheWarning else original(message, category, *rest)

    original, warnings.showwarning = warnings.showwarning, show
    warnings.simplefilter("always", cachewrap.CacheWarning)
    socket.getaddrinfo = lambda host, *_, **__: sys.exit(f"A request for {host} got past its mock.")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)
