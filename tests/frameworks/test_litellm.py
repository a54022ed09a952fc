import asyncio
import gc
import json
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import litellm
import openai
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from helpers import bursts
from helpers.apis import prose
from helpers.bursts import paused, stays, until, warns_once
from helpers.sdks import done, drained

import cachewrap
from cachewrap._call import hold, own_requests
from cachewrap.testing import _provider

from .common import ANSWER, SYSTEM, cached_and_counted, markers, streaming

fake = bursts.fake
sides = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


class Route(NamedTuple):
    model: str
    api: str
    provider: str
    path: str = ""

    def settings(self, fake):
        settings = {"model": self.model, "api_base": fake.url + self.path}
        if self.provider == "vertex":
            return settings | {"vertex_project": "project", "vertex_location": "us-east5"}
        if self.provider == "azure":
            settings |= {"api_version": "2025-04-01-preview"}
        return settings if self.provider == "bedrock" else settings | {"api_key": "dummy"}


CLAUDE = Route("anthropic/claude-sonnet-4-6", "messages", "anthropic")
CONVERSE = Route("bedrock/converse/us.anthropic.claude-sonnet-4-6", "converse", "bedrock")
INVOKE = Route("bedrock/invoke/us.anthropic.claude-sonnet-4-6", "invoke", "bedrock")
VERTEX = Route("vertex_ai/claude-sonnet-4-6", "messages", "vertex")
GPT = Route("openai/gpt-6.1-sol", "chat", "openai", "/v1")
AZURE = Route("azure/gpt-6.1-sol", "chat", "azure")
GEMINI = Route("gemini/gemini-3.8-flash", "gemini", "gemini", "/v1beta")
VERTEX_GEMINI = Route("vertex_ai/gemini-3.8-flash", "gemini", "vertex")
DEEPSEEK = Route("deepseek/deepseek-chat", "chat", "deepseek", "/v1")
CLAUDES = (CLAUDE, CONVERSE, INVOKE, VERTEX)


def on(*routes):
    return pytest.mark.parametrize("route", routes, ids=lambda route: f"{route.provider}-{route.api}")


@pytest.fixture(autouse=True)
def wrapped(monkeypatch):
    async def token(*args, **kwargs):
        return "dummy", "project"

    vertex = "litellm.llms.vertex_ai.vertex_llm_base.VertexBase"  # which would ask Google for a token
    monkeypatch.setattr(f"{vertex}._ensure_access_token", lambda *args, **kwargs: ("dummy", "project"))
    monkeypatch.setattr(f"{vertex}._ensure_access_token_async", token)
    monkeypatch.setattr(litellm, "suppress_debug_info", True)
    cachewrap.wrap(litellm)
    yield
    cachewrap.unwrap(litellm)
    cachewrap.uninstrument()


def chat(number=0, stream=False, system=SYSTEM):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": f"Question {number}?"}]
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    return {"messages": messages, "max_tokens": 100, "stream": stream, **usage}


def call(owner, name, is_async=False, **request):
    """The result of a function or its async twin, and a stream's events."""

    async def awaited():
        result = await getattr(owner, f"a{name}")(**request)
        return result, [event async for event in result] if request.get("stream") else None

    if is_async:
        return asyncio.run(awaited())
    result = getattr(owner, name)(**request)
    return result, list(result) if request.get("stream") else None


def text_of(result, chunks):
    if chunks is None:
        return result.choices[0].message.content
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def ask(fake, route, number=0, stream=False, is_async=False, **extra):
    return call(litellm, "completion", is_async, **route.settings(fake) | chat(number, stream) | extra)


@on(*CLAUDES, GPT, AZURE, GEMINI, VERTEX_GEMINI)
@sides
@streaming
def test_completion(fake, route, is_async, stream):
    fake.reply(ANSWER, times=None)
    with cached_and_counted(fake, 3, stream):
        answers = [ask(fake, route, number, stream, is_async) for number in range(3)]
    assert [text_of(*answer) for answer in answers] == [ANSWER] * 3
    assert {request.api for request in fake.requests} == {route.api}
    for (result, _), request in zip(answers, fake.requests, strict=True):
        stats = result.cache_stats
        assert (stats.provider, stats.calls, stats.read_tokens or 0) == (route.provider, 1, request.read_tokens)
        assert stats.cost > 0


@on(*CLAUDES, GEMINI, DEEPSEEK)
@sides
def test_a_stream_is_counted_whole_though_its_caller_asks_for_no_usage(fake, route, is_async):
    with cached_and_counted(fake, 3, stream=True):
        for number in range(3):
            ask(fake, route, number, True, is_async, stream_options=None)


@on(CLAUDE, GPT._replace(api="responses"))
@sides
@streaming
def test_responses(fake, route, is_async, stream):
    def respond(number):
        request = {"input": chat(number)["messages"], "stream": stream, **route.settings(fake)}
        return call(litellm, "responses", is_async, **request)[0]

    with cached_and_counted(fake, 3, stream):
        answers = list(map(respond, range(3)))
    assert {request.api for request in fake.requests} == {route.api}
    assert [answer.cache_stats.read_tokens for answer in answers] == [one.read_tokens for one in fake.requests]


def router(fake, *routes, **settings):
    models = [{"model_name": route.provider, "litellm_params": route.settings(fake)} for route in routes]
    return litellm.Router(models, **settings)


@on(CLAUDE, CONVERSE, GPT, GEMINI)
@sides
@streaming
def test_router(fake, route, is_async, stream):
    models = router(fake, route)
    with cached_and_counted(fake, 3, stream):
        for number in range(3):
            result, _ = call(models, "completion", is_async, model=route.provider, **chat(number, stream))
    assert result.cache_stats.read_tokens == fake.requests[-1].read_tokens


@on(CLAUDE, CONVERSE, GPT, GEMINI)
@streaming
def test_instrument_plans_and_counts_each_call_once(fake, route, stream):
    cachewrap.unwrap(litellm)
    cachewrap.instrument()
    with cached_and_counted(fake, 3, stream):
        for number in range(3):
            ask(fake, route, number, stream)


@on(CLAUDE, GPT)
def test_an_explicit_wrap_wins_over_instrument(fake, route):
    cachewrap.wrap(litellm, mode="observe")
    cachewrap.instrument()
    assert ask(fake, route)[0].cache_stats.mode == "observe"
    cachewrap.uninstrument()
    assert ask(fake, route)[0].cache_stats.mode == "observe"


def test_a_client_of_the_callers_keeps_its_own_options(fake):
    client = cachewrap.wrap(openai.OpenAI(), mode="observe")
    assert ask(fake, GPT, client=client)[0].cache_stats.mode == "observe"


@on(*CLAUDES, GPT, GEMINI)
@streaming
def test_observing_and_unwrapping_leave_the_request_as_it_was(fake, route, stream):
    cachewrap.wrap(litellm, mode="observe")
    assert ask(fake, route, stream=stream)[0].cache_stats.input_tokens == fake.requests[0].input_tokens
    cachewrap.wrap(litellm)
    cachewrap.unwrap(litellm)
    assert not hasattr(ask(fake, route, stream=stream)[0], "cache_stats")
    observed, bare = fake.requests
    assert (observed.body, observed.headers.keys(), markers(bare)) == (bare.body, bare.headers.keys(), 0)


@on(*CLAUDES)
def test_its_own_markers_stay(fake, route):
    points = [{"location": "message", "role": "user", "control": {"type": "ephemeral"}}]
    with cached_and_counted(fake, 3, stream=False):
        for number in range(3):
            ask(fake, route, number, cache_control_injection_points=points)
    for request in fake.requests:
        assert {"cache_control", "cachePoint"} & request.body["messages"][-1]["content"][-1].keys()


@sides
@streaming
def test_its_retries_and_fallbacks_work(fake, is_async, stream):
    models = router(fake, CLAUDE, CONVERSE, num_retries=1, retry_after=0, fallbacks=[{"anthropic": ["bedrock"]}])
    fake.fail(500, times=None, when=lambda body: "model" in body)
    with cachewrap.step() as run:
        answer = call(models, "completion", is_async, model="anthropic", **chat(0, stream))
    assert text_of(*answer) == "ok"
    assert [(one.api, one.status) for one in fake.requests] == [("messages", 500)] * 2 + [("converse", 200)]
    assert all(map(markers, fake.requests))
    assert (run.cache_stats.calls, run.cache_stats.failed) == (3, 2)


@on(*CLAUDES)
@sides
@streaming
def test_a_refused_marker_is_sent_again_as_given(fake, route, is_async, stream):
    fake.fail(400, "cache_control is not allowed")
    with warns_once("refused a marked request"):
        assert text_of(*ask(fake, route, 0, stream, is_async)) == "ok"
    assert [bool(markers(request)) for request in fake.requests] == [True, False]


@on(CLAUDE, CONVERSE, GEMINI)
def test_the_providers_errors_pass(fake, route):
    fake.fail(429, "Slow down")
    with pytest.raises(litellm.RateLimitError, match="Slow down"):
        ask(fake, route)
    assert len(fake.requests) == 1


@pytest.fixture
def signatures(monkeypatch):
    """For each request, whether AWS would take its signature."""
    verdicts, receive = [], _provider.receive

    def check(method, path, headers, content):
        fields = dict(field.split("=") for field in headers["authorization"].replace(",", "").split()[1:])
        signed = {name: headers[name] for name in fields["SignedHeaders"].split(";")}
        request = AWSRequest(method, f"http://{headers['host']}{path}", signed, content)
        request.context["timestamp"] = headers["x-amz-date"]
        auth = SigV4Auth(Credentials("dummy", "dummy"), "bedrock", "us-east-1")
        expected = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
        verdicts.append(fields["Signature"] == expected)
        return receive(method, path, headers, content)

    monkeypatch.setattr(_provider, "receive", check)
    return verdicts


@on(CONVERSE, INVOKE)
@sides
@streaming
def test_a_marked_request_is_signed_again(fake, signatures, route, is_async, stream):
    ask(fake, route, 0, stream, is_async, aws_session_token="temporary" if stream else None)
    assert markers(fake.requests[0])
    assert signatures == [True]


def test_a_request_that_cannot_be_signed_again_is_sent_as_given(fake, signatures, monkeypatch):
    monkeypatch.setattr("cachewrap._sdks.litellm.Signature.again", lambda *_: 1 / 0)
    with warns_once("took it as given"):
        ask(fake, CONVERSE)
    assert (signatures, markers(fake.requests[0])) == ([True], 0)


def test_a_signature_that_is_not_litellms_is_kept_valid_and_the_call_counted(fake):
    headers = {"Authorization": "Custom Signature=abc"}
    stats = ask(fake, CLAUDE, extra_headers=headers)[0].cache_stats
    assert (markers(fake.requests[0]), stats.input_tokens) == (0, fake.requests[0].input_tokens)


def test_a_bedrock_api_key_needs_no_signature(fake):
    ask(fake, CONVERSE, api_key="token")
    assert (fake.requests[0].headers["authorization"], bool(markers(fake.requests[0]))) == ("Bearer token", True)


@on(CLAUDE, CONVERSE, GPT, GEMINI)
@streaming
def test_a_burst_makes_one_write(fake, route, stream, monkeypatch):
    monkeypatch.setattr(hold, "FIRST_TOKEN_SECONDS", 2 * bursts.PATIENCE)
    cachewrap.wrap(litellm, hold=4 * bursts.PATIENCE)
    with ThreadPoolExecutor(6) as pool, paused(fake.first_tokens):
        calls = [pool.submit(ask, fake, route, number, stream) for number in range(6)]
        bursts.waiting(5)
        fake.arrived(1)
        stays(lambda: len(fake.requests) == 1)
    bursts.results(calls)
    assert (len(fake.requests), len(fake.writers)) == (6, 1)


@on(CLAUDE, CONVERSE)
def test_streams_that_are_opened_together_and_read_later_make_one_write(fake, route):
    async def burst():
        opening = [litellm.acompletion(**route.settings(fake), **chat(number, stream=True)) for number in range(4)]
        return [text_of(one, [chunk async for chunk in one]) for one in await asyncio.gather(*opening)]

    cachewrap.wrap(litellm, hold=4 * bursts.PATIENCE)
    fake.reply(ANSWER, times=None)
    assert asyncio.run(asyncio.wait_for(burst(), bursts.PATIENCE)) == [ANSWER] * 4
    assert (len(fake.requests), len(fake.writers)) == (4, 1)


@on(*CLAUDES, GPT)
def test_a_streamed_calls_prefix_is_kept_alive(fake, route, wait, monkeypatch, request):
    signatures = request.getfixturevalue("signatures") if route.provider == "bedrock" else [True] * 2
    monkeypatch.setattr(own_requests, "LOOK_EVERY", 0.005)
    with cachewrap.step(keep_alive=True, ttl="5m") as run:
        ask(fake, route, stream=True)
        wait(1780 if route is GPT else 280)
        until(lambda: run.cache_stats.upkeep)
    ping = fake.requests[1]
    assert (ping.stream, ping.read_tokens >= 6000, signatures) == (False, True, [True] * 2)


@on(CLAUDE, CONVERSE, GEMINI)
@pytest.mark.parametrize("ending", ["dropped", "closed", "cut"])
def test_a_stream_that_ends_early_is_counted_as_partial(fake, route, ending):
    seen = []
    cachewrap.wrap(litellm, on_call=seen.append)
    fake.reply(prose(200))
    if ending == "cut":
        fake.cut(4)
        with pytest.raises(openai.APIError):
            ask(fake, route, stream=True)
    else:
        stream = litellm.completion(**route.settings(fake), **chat(stream=True))
        next(stream)
        if ending == "closed":
            stream.close()
        else:
            del stream
    until(lambda: gc.collect() * 0 or seen)
    assert [stats.partial for stats in seen] == [True]


def with_fallbacks_inside_a_loop(request):
    async def blocking():
        litellm.completion(**request, fallbacks=[request["model"]])

    asyncio.run(blocking())


def through_a_router(send):
    def route(request):
        settings = {name: request.pop(name) for name in ("model", "api_base", "api_key")}
        send(litellm.Router([{"model_name": "gpt", "litellm_params": settings}]), request)

    return route


async def route_inside_a_loop(models, request):
    models.completion("gpt", **request)


THREADED = {
    "batch": lambda request: litellm.batch_completion(**request | {"messages": [request["messages"]]}),
    "first model": lambda request: litellm.batch_completion_models(**request, models=[GPT.model]),
    "all models": lambda request: litellm.batch_completion_models_all_responses(**request, models=[GPT.model]),
    "fallbacks": with_fallbacks_inside_a_loop,
    "router": through_a_router(lambda models, request: asyncio.run(route_inside_a_loop(models, request))),
    "router batch": through_a_router(lambda models, request: asyncio.run(models.abatch_completion(["gpt"], **request))),
}


@pytest.mark.parametrize("name", THREADED)
def test_its_own_threads_keep_the_step_and_its_scope(fake, name):
    with cachewrap.step(scope="ann"):
        ask(fake, GPT)
    with cachewrap.step(scope="ann") as run:
        THREADED[name](GPT.settings(fake) | chat())
    direct, threaded = (request.body["prompt_cache_key"] for request in fake.requests)
    assert (run.cache_stats.calls, threaded) == (1, direct)


def test_the_callers_own_functions_still_need_binding(fake):
    with cachewrap.step() as run, ThreadPoolExecutor() as pool:
        pool.submit(ask, fake, GPT).result()
    assert run.cache_stats.calls == 0


async def open_and_read_elsewhere(owner, is_async, **request):
    """The steps in which a stream was opened and read."""
    with cachewrap.step(scope="ann") as opening:
        stream = await owner.acompletion(**request) if is_async else owner.completion(**request)
    with cachewrap.step(scope="bob") as reading:
        await drained(stream) if is_async else list(stream)
    return opening.cache_stats, reading.cache_stats


@on(CLAUDE, CONVERSE, GPT, GEMINI, VERTEX_GEMINI)
@sides
def test_a_stream_belongs_to_the_step_that_opened_it(fake, route, is_async):
    request = route.settings(fake) | chat(stream=True)
    opening, reading = asyncio.run(open_and_read_elsewhere(litellm, is_async, **request))
    assert (opening.calls, opening.input_tokens, reading.calls) == (1, fake.requests[0].input_tokens, 0)


@sides
def test_so_does_the_fallback_of_a_stream_that_fails(fake, is_async):
    models = router(fake, CLAUDE, GPT, num_retries=0, fallbacks=[{"anthropic": ["openai"]}])
    fake.cut(1)
    opening, reading = asyncio.run(open_and_read_elsewhere(models, is_async, model="anthropic", **chat(stream=True)))
    assert [request.api for request in fake.requests] == ["messages", "chat"]
    assert (opening.calls, reading.calls) == (2, 0)


@pytest.mark.parametrize("name", ["completion", "responses"])
@sides
@streaming
def test_a_reply_from_its_own_cache_has_stats_and_no_cost(fake, monkeypatch, name, is_async, stream):
    async def answer():
        result = await done(getattr(litellm, "a" * is_async + name)(**request))
        if stream:
            await drained(result) if is_async else list(result)
        return result.cache_stats

    async def twice():
        first = await answer()
        await asyncio.to_thread(until, lambda: litellm.cache.cache.cache_dict)
        return first, await answer()

    monkeypatch.setattr(litellm, "cache", litellm.Cache())
    request = GPT.settings(fake) | {"messages" if name == "completion" else "input": chat()["messages"]}
    request["stream"] = stream
    first, cached = asyncio.run(twice())
    assert (len(fake.requests), first.calls, cached.calls, cached.cost) == (1, 1, 0, 0)


def test_the_callers_messages_are_not_changed(fake):
    request = chat()
    before = json.dumps(request)
    litellm.completion(**CLAUDE.settings(fake), **request)
    assert markers(fake.requests[0]) and json.dumps(request) == before


def test_a_router_or_a_prewarm_is_refused_with_the_fix(fake):
    with pytest.raises(TypeError, match=r"wrap\(litellm\)"):
        cachewrap.wrap(router(fake, CLAUDE))
    with pytest.raises(TypeError, match="keep_alive"):
        cachewrap.prewarm(litellm, **chat())
