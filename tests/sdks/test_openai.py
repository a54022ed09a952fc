import openai
import pydantic
import pytest
from helpers.apis import CHAT, RESPONSES, on, prose
from helpers.sdks import SYSTEM, Host, assert_billed, both, completion, done, drained, entered, markers, wrapped

import cachewrap


class Answer(pydantic.BaseModel):
    value: int


def resource(api, client):
    return client.chat.completions if api is CHAT else client.responses


@on(CHAT, RESPONSES)
@both
async def test_a_plain_call_and_a_stream(fake, api, is_async):
    async with wrapped(fake, "openai", is_async) as client:
        assert_billed(fake, await done(api.open(client, api.request(SYSTEM, ["One?"]))))
        stream = await done(api.open(client, api.request(SYSTEM, ["Two?"]), stream=True))
        assert stream.cache_stats.partial
        assert_billed(fake, (await drained(stream))[-1], stream)
    assert stream.cache_stats.read_tokens == 5000


@on(CHAT, RESPONSES)
@both
async def test_the_stream_helper_stays_native(fake, api, is_async):
    async with (
        wrapped(fake, "openai", is_async) as client,
        entered(resource(api, client).stream(**api.request(SYSTEM))) as stream,
    ):
        events = await drained(stream)
        final = await done(stream.get_final_completion() if api is CHAT else stream.get_final_response())
    assert_billed(fake, final, stream, events[-1] if api is RESPONSES else events[0])
    assert final.cache_stats == stream.cache_stats


@on(CHAT, RESPONSES)
@both
async def test_parse(fake, api, is_async):
    fake.reply('{"value": 7}')
    request = api.request(SYSTEM) | {"response_format" if api is CHAT else "text_format": Answer}
    async with wrapped(fake, "openai", is_async) as client:
        reply = await done(resource(api, client).parse(**request))
    assert (reply.choices[0].message.parsed if api is CHAT else reply.output_parsed) == Answer(value=7)
    assert_billed(fake, reply)


def test_a_raw_parse(fake):
    fake.reply('{"value": 7}')
    raw = CHAT.client(fake).chat.completions.with_raw_response.parse(**CHAT.request(SYSTEM), response_format=Answer)
    assert raw.parse().choices[0].message.parsed == Answer(value=7)
    assert_billed(fake, raw, raw.parse())


@on(CHAT, RESPONSES)
@pytest.mark.parametrize("stream", [False, True])
@both
async def test_raw_and_streaming_responses(fake, api, stream, is_async):
    seen, request = [], api.request(SYSTEM, stream=stream)
    if stream and api is CHAT:
        request["stream_options"] = {"include_usage": True}
    async with wrapped(fake, "openai", is_async, on_call=seen.append) as client:

        async def check(raw):
            parsed = await done(raw.parse())
            if stream:
                await drained(parsed)
            assert_billed(fake, raw, parsed, seen[-1])
            assert raw.cache_stats == parsed.cache_stats

        await check(await done(resource(api, client).with_raw_response.create(**request)))
        async with entered(resource(api, client).with_streaming_response.create(**request)) as raw:
            assert not raw.is_closed
            await check(raw)
    assert len(seen) == 2


def test_the_beta_resources(fake):
    client = CHAT.client(fake)
    assert_billed(fake, client.beta.chat.completions.create(**CHAT.request(SYSTEM)))
    assert_billed(fake, client.beta.responses.create(**RESPONSES.request(SYSTEM)))


@on(CHAT, RESPONSES)
@both
async def test_azure_with_a_named_deployment(fake, api, is_async):
    kind = openai.AsyncAzureOpenAI if is_async else openai.AzureOpenAI
    bare = kind(azure_endpoint=fake.url, api_key="key", api_version="2026-10-01", max_retries=0)
    async with entered(cachewrap.wrap(bare).with_options(timeout=30)) as client:
        reply = await done(api.open(client, api.request(SYSTEM)))
    assert markers(fake.requests[0].body)
    assert_billed(fake, reply)
    assert reply.cache_stats.provider == "azure"


@pytest.mark.parametrize("hint", [None, "gpt-6.1-sol", {"prod": "gpt-6.1-sol"}])
def test_an_azure_deployment_is_marked_only_with_a_hint(hint):
    host = Host(completion("gpt-6.1-sol"))
    client = host.openai("https://mine.openai.azure.com/openai/v1", model=hint)
    stats = CHAT.ask(client, SYSTEM, model="prod")
    assert bool(markers(host.body)) == bool(hint)
    assert host.body["model"] == "prod"
    assert stats.cost == pytest.approx(100 * 2 / 1e6)


def test_gpt_on_bedrock():
    host = Host({"id": "resp_1", "output": [], "usage": {"input_tokens": 100, "output_tokens": 0}})
    client = openai.BedrockOpenAI(api_key="key", aws_region="us-east-1", http_client=host.http())
    stats = RESPONSES.ask(cachewrap.wrap(client).with_options(timeout=30), SYSTEM, model="us.openai.gpt-6.1-sol")
    assert "input.0.content.0" in markers(host.body)
    assert (stats.provider, stats.cost) == ("bedrock", pytest.approx(100 * 2.2 / 1e6))


@on(CHAT, RESPONSES)
def test_older_models_get_a_stable_key_and_no_marker(fake, api):
    for system, question in ((SYSTEM, "One?"), (SYSTEM, "Two?"), (prose(5000, "other"), "One?")):
        api.ask(api.client(fake, store=cachewrap.MemoryStore()), system, [question], model="gpt-4.1")
    one, two, other = (request.body.pop("prompt_cache_key") for request in fake.requests)
    assert one == two != other
    assert fake.requests[0].body == api.request(SYSTEM, ["One?"], model="gpt-4.1")
    assert fake.requests[1].read_tokens > 4096


@on(CHAT, RESPONSES)
@pytest.mark.parametrize(("provider", "is_keyed"), [("azure", True), ("openai", False)])
def test_newer_models_get_one_key_on_azure_however_busy(fake, api, provider, is_keyed):
    client = api.client(fake, provider=provider)
    calls = [api.ask(client, SYSTEM, [f"Question {number}?"]) for number in range(40)]
    [key] = {request.body.get("prompt_cache_key") for request in fake.requests}
    assert bool(key) == is_keyed
    assert all(call.read_tokens >= 5000 for call in calls[1:])


@pytest.mark.parametrize("given", [{"prompt_cache_key": "mine"}, {"extra_body": {"prompt_cache_key": "mine"}}])
def test_the_callers_key_stays(fake, given):
    CHAT.ask(CHAT.client(fake, scope="tenant"), SYSTEM, model="gpt-4.1", **given)
    assert fake.requests[0].body["prompt_cache_key"] == "mine"


@pytest.mark.parametrize("model", ["gpt-4.1", "gpt-6.1-sol"])
def test_a_conversation_continued_by_id_keeps_hitting(fake, model):
    client, extra = RESPONSES.client(fake), {}
    for turn in range(3):
        reply = client.responses.create(model=model, instructions=SYSTEM, input=prose(300, turn), **extra)
        extra = {"previous_response_id": reply.id}
    assert len({request.body.get("prompt_cache_key") for request in fake.requests}) == 1
    assert fake.requests[-1].body["instructions"] == SYSTEM
    assert reply.cache_stats.read_tokens > fake.requests[-2].input_tokens - 128
    assert reply.cache_stats.miss is None
    assert_billed(fake, reply)


def test_a_bare_tool_call_is_part_of_the_prompts_identity(fake):
    client = CHAT.client(fake)
    for arguments in ({"page": 1}, {"page": 2}):
        stats = CHAT.ask(client, SYSTEM, ["Look.", arguments, prose(3000)])
    assert stats.prompt.stable_end < 5100


def test_other_endpoints_pass_through(fake):
    request = RESPONSES.request(SYSTEM)
    count = RESPONSES.client(fake).responses.input_tokens.count(**request)
    assert fake.requests[0].body == request
    with pytest.raises(cachewrap.NoStats):
        cachewrap.stats(count)
