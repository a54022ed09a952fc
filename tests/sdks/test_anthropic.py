import copy
from operator import attrgetter

import anthropic
import pydantic
import pytest
from helpers.apis import MESSAGES, prose
from helpers.sdks import SYSTEM, assert_billed, both, counts, done, drained, entered, markers, wrapped

import cachewrap

REQUEST = MESSAGES.request(SYSTEM)
AWS = {"aws_access_key": "key", "aws_secret_key": "secret", "aws_region": "us-east-1"}
CLASSES = {
    "Anthropic": ("anthropic", {"api_key": "key"}),
    "AnthropicAWS": ("anthropic", AWS | {"workspace_id": "space"}),
    "AnthropicBedrock": ("bedrock", AWS),
    "AnthropicBedrockMantle": ("bedrock", AWS),
    "AnthropicFoundry": ("azure", {"api_key": "key"}),
    "AnthropicGoogleCloud": ("anthropic", {"token_provider": lambda: "token", "workspace_id": "space"}),
    "AnthropicVertex": ("vertex", {"access_token": "token", "project_id": "project", "region": "us-east5"}),
}
stable_and_beta = pytest.mark.parametrize("resource", [attrgetter("messages"), attrgetter("beta.messages")])


class Answer(pydantic.BaseModel):
    value: int


@pytest.mark.parametrize("name", CLASSES)
@both
async def test_every_client_class(fake, name, is_async):
    provider, credentials = CLASSES[name]
    bare = getattr(anthropic, "Async" * is_async + name)(base_url=fake.url, max_retries=0, **credentials)
    async with entered(cachewrap.wrap(bare)) as client:
        reply = await done(client.messages.create(**REQUEST))
        assert_billed(fake, reply)
        assert reply.cache_stats.provider == provider
        assert reply.cache_stats.cost > 0

        async with entered(client.with_options(timeout=30).messages.stream(**REQUEST)) as stream:
            assert_billed(fake, await done(stream.get_final_message()))
        assert fake.requests[-1].read_tokens >= 5000

        fake.reply('{"value": 1}')
        assert_billed(fake, await done(client.messages.parse(**REQUEST, output_format=Answer)))


@stable_and_beta
@both
async def test_a_stream_and_its_last_event(fake, resource, is_async):
    async with wrapped(fake, "anthropic", is_async) as client:
        stream = await done(resource(client).create(**REQUEST, stream=True))
        assert stream.cache_stats.partial
        events = await drained(stream)
        assert_billed(fake, stream, events[-1], events[0].message)


@stable_and_beta
@both
async def test_the_stream_helper_stays_native(fake, resource, is_async):
    fake.reply("one two three")
    async with wrapped(fake, "anthropic", is_async) as client, entered(resource(client).stream(**REQUEST)) as stream:
        assert "".join(await drained(stream.text_stream)) == "one two three"
        final = await done(stream.get_final_message())
    assert_billed(fake, final, stream)
    assert final.cache_stats == stream.cache_stats


@stable_and_beta
def test_the_stream_helpers_last_event(fake, resource):
    with resource(MESSAGES.client(fake)).stream(**REQUEST) as stream:
        assert_billed(fake, list(stream)[-1])


@stable_and_beta
@both
async def test_parse(fake, resource, is_async):
    fake.reply('{"value": 7}')
    async with wrapped(fake, "anthropic", is_async) as client:
        reply = await done(resource(client).parse(**REQUEST, output_format=Answer))
    assert reply.parsed_output == Answer(value=7)
    assert_billed(fake, reply)


def test_an_answer_that_fails_to_parse_is_still_counted(fake):
    with cachewrap.step() as step, pytest.raises(pydantic.ValidationError):
        MESSAGES.client(fake).messages.parse(**REQUEST, output_format=Answer)
    assert len(fake.requests) == 1
    assert_billed(fake, step)


@pytest.mark.parametrize("stream", [False, True])
@both
async def test_raw_and_streaming_responses(fake, stream, is_async):
    seen = []
    async with wrapped(fake, "anthropic", is_async, on_call=seen.append) as client:

        async def check(raw):
            parsed = await done(raw.parse())
            if stream:
                assert (await drained(parsed))[-1].type == "message_stop"
            assert raw.status_code == 200
            assert_billed(fake, raw, parsed, seen[-1])

        await check(await done(client.messages.with_raw_response.create(**REQUEST, stream=stream)))
        async with entered(client.messages.with_streaming_response.create(**REQUEST, stream=stream)) as raw:
            assert not raw.is_closed
            await check(raw)
    assert len(seen) == 2


@pytest.mark.parametrize("read", [lambda raw: raw.json(), lambda raw: raw.parse(to=dict[str, object])])
def test_a_streaming_response_read_as_json(fake, read):
    with MESSAGES.client(fake).messages.with_streaming_response.create(**REQUEST) as raw:
        assert read(raw)["role"] == "assistant"
    assert_billed(fake, raw)


@pytest.mark.parametrize("options", [{}, {"stream": True}, {"thread": False}], ids=str)
@both
async def test_the_tool_runner_reads_each_turn_in_the_next(fake, options, is_async):
    def look() -> str:
        """Looks."""
        return prose(700)

    async def look_async() -> str:
        return look()

    tool = anthropic.beta_async_tool(look_async, name="look") if is_async else anthropic.beta_tool(look)
    fake.reply(tool="look", times=5)
    async with wrapped(fake, "anthropic", is_async) as client:
        final = await done(client.beta.messages.tool_runner(**REQUEST, tools=[tool], **options).until_done())
        has_threads = hasattr(client.beta.messages, "thread")
    assert [request.status for request in fake.requests] == [200] * 6
    assert ("thread" in fake.requests[-1].body) == (has_threads and "thread" not in options)
    assert [request.read_tokens for request in fake.requests[1:]] == [r.input_tokens for r in fake.requests[:-1]]
    assert_billed(fake, final)


@stable_and_beta
@both
async def test_a_batch_marks_what_its_requests_share(fake, resource, is_async):
    bodies = [MESSAGES.request(SYSTEM, ["One?"]), MESSAGES.request(SYSTEM, ["Two?"]), MESSAGES.request(prose(900))]
    requests = [{"custom_id": str(n), "params": body} for n, body in enumerate(bodies)]
    async with wrapped(fake, "anthropic", is_async) as client:
        batch = await done(resource(client).batches.create(requests=requests))
        results = await drained(resource(client).batches.results(batch.id))
    assert list(markers(fake.requests[0].body)) == ["requests.0.params.system.0", "requests.1.params.system.0"]
    assert batch.cache_stats.changes
    assert [counts(result)[1:] for result in results] == [(0, 5000), (0, 5000), (0, 0)]  # they run together
    assert results[2].result.message.cache_stats.cost == pytest.approx((902 * 2.5 + 5 * 12.5) / 1e6)  # half price


def test_a_batch_is_left_alone_in_observe_mode(fake):
    requests = [{"custom_id": name, "params": REQUEST} for name in "ab"]
    MESSAGES.client(fake, mode="observe").messages.batches.create(requests=requests)
    assert fake.requests[0].body == {"requests": requests}


def test_counting_tokens_passes_through(fake):
    request = {name: REQUEST[name] for name in ("model", "system", "messages")}
    with cachewrap.step() as step:
        assert MESSAGES.client(fake).messages.count_tokens(**request).input_tokens > 5000
    assert fake.requests[0].body == request
    assert step.cache_stats.calls == 0


def test_middleware_sees_the_marked_request(fake):
    seen = []

    def middleware(request, call_next):
        seen.append(request.json)
        return call_next(request)

    assert_billed(fake, MESSAGES.client(fake).with_middleware(middleware).messages.create(**REQUEST))
    assert "system.0" in markers(seen[0])


def test_the_sdks_own_retries_are_one_call(fake):
    seen = []
    fake.fail(529)
    client = cachewrap.wrap(fake.client("anthropic", max_retries=1), on_call=seen.append)
    client.messages.create(**REQUEST)
    assert fake.requests[0].body == fake.requests[1].body
    assert len(seen) == 1


def test_extra_body_is_planned_with_the_rest(fake):
    reply = MESSAGES.client(fake).messages.create(**MESSAGES.request("Replaced."), extra_body={"system": SYSTEM})
    assert fake.requests[0].body["system"][0]["text"] == SYSTEM
    assert_billed(fake, reply)


def test_a_shallow_copy_is_wrapped_apart_from_its_original(fake):
    client = MESSAGES.client(fake)
    twin = copy.copy(client)
    cachewrap.unwrap(client)
    assert_billed(fake, twin.messages.create(**REQUEST))
