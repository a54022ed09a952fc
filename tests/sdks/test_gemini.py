import asyncio
import gc
from concurrent.futures import Future

import pytest
from google.genai import interactions
from helpers.apis import GEMINI
from helpers.sdks import SYSTEM, Host, assert_billed, both, counts, done, drained, entered, wrapped

import cachewrap

MODEL, CONFIG = GEMINI.model, {"system_instruction": SYSTEM}
INTERACTION = {"model": MODEL, "system_instruction": SYSTEM, "input": "Hello."}


def look() -> str:
    """Looks."""
    return "Nothing."


@pytest.mark.parametrize("kind", ["gemini", "vertex"])
@both
async def test_a_plain_call_and_a_stream(fake, kind, is_async):
    async with wrapped(fake, kind, is_async) as client:
        cold = await done(GEMINI.open(client, GEMINI.request(SYSTEM, ["One?"])))
        assert counts(cold) == (5001, 0, 0)
        assert cold.cache_stats.provider == kind

        fake.reply("one two three")
        stream = await done(GEMINI.open(client, GEMINI.request(SYSTEM, ["Two?"]), stream=True))
        assert cachewrap.stats(stream).partial
        chunks = await drained(stream)
    assert "".join(chunk.text for chunk in chunks) == "one two three"
    assert_billed(fake, stream, chunks[-1])
    assert chunks[-1].cache_stats.saved > 0


@both
async def test_chats(fake, is_async):
    async with wrapped(fake, "gemini", is_async) as client:
        chat = client.chats.create(model=MODEL, config=CONFIG)
        await done(chat.send_message("One?"))
        assert_billed(fake, await done(chat.send_message("Two?")))
        assert_billed(fake, (await drained(chat.send_message_stream("Three?")))[-1])
    assert len(fake.requests[-1].body["contents"]) == 5


@pytest.mark.parametrize("stream", [False, True])
@both
async def test_automatic_function_calling_totals_its_requests(fake, stream, is_async):
    fake.reply(tool="look", times=2)
    request = {"model": MODEL, "contents": "Look.", "config": CONFIG | {"tools": [look]}}
    async with wrapped(fake, "gemini", is_async) as client:
        result = GEMINI.open(client, request, stream)
        stats = ((await drained(result))[-1] if stream else await done(result)).cache_stats
    assert stats.calls == len(fake.requests) == 3
    assert counts(stats) == tuple(map(sum, zip(*map(counts, fake.requests), strict=True)))


def test_a_stream_belongs_to_the_step_that_made_it_and_keeps_its_stats(fake):
    client = GEMINI.client(fake)

    @cachewrap.step
    def ask():
        return GEMINI.open(client, GEMINI.request(SYSTEM), stream=True)

    list(stream := ask())
    assert counts(stream) == counts(ask) == counts(fake.requests[0])


@both
async def test_a_closed_stream_ends_its_call_without_a_collection(fake, is_async):
    fake.reply("one two three")
    ended = Future()
    async with wrapped(fake, "gemini", is_async, on_call=ended.set_result) as client:
        stream = await done(GEMINI.open(client, GEMINI.request(SYSTEM), stream=True))
        gc.disable()
        try:
            await done((anext if is_async else next)(stream))
            await done(stream.aclose() if is_async else stream.close())
            assert (await asyncio.wait_for(asyncio.wrap_future(ended), 10)).partial
        finally:
            gc.enable()


def test_wrapping_either_side_wraps_the_client_once(fake):
    client, seen = fake.client("gemini"), []
    cachewrap.wrap(client.aio)
    cachewrap.wrap(client, on_call=seen.append)
    assert GEMINI.ask(client, SYSTEM) == seen[0]
    assert len(seen) == 1


def test_a_prompt_in_extra_body_is_sent_as_given(fake):
    override = {"systemInstruction": {"parts": [{"text": "Today: 1\nBe brief."}]}}
    request = GEMINI.request(f"Today: 2\n\n{SYSTEM}", config={"http_options": {"extra_body": override}})
    stats = GEMINI.call(GEMINI.client(fake, volatile="^Today", reorder="anywhere"), request)
    assert fake.requests[0].body["systemInstruction"]["parts"] == override["systemInstruction"]["parts"]
    assert fake.requests[0].body["contents"] == request["contents"]
    assert stats.changes == ()


def test_counting_tokens_passes_through(fake):
    client = GEMINI.client(fake)
    with cachewrap.step() as step:
        assert client.models.count_tokens(model=MODEL, contents=SYSTEM).total_tokens == 5000
    assert step.cache_stats.calls == 0


@pytest.mark.parametrize("kind", ["gemini", "vertex"])
@both
async def test_interactions(fake, kind, is_async):
    async with wrapped(fake, kind, is_async) as client:
        opening = await done(client.interactions.create(**INTERACTION))
        assert counts(opening) == counts(fake.requests[0])
        stream = await done(client.interactions.create(**INTERACTION, previous_interaction_id=opening.id, stream=True))
        assert stream.cache_stats.partial
        events = await drained(stream)
    assert_billed(fake, stream, events[-1], events[-1].interaction)


@pytest.mark.parametrize("stream", [False, True])
@both
async def test_raw_interactions(fake, stream, is_async):
    seen = []
    async with wrapped(fake, "gemini", is_async, on_call=seen.append) as client:

        async def check(raw):
            await done(raw.parse())
            parsed = await done(raw.parse())
            if stream:
                await drained(parsed)
            assert_billed(fake, raw, parsed, seen[-1])

        await done(client.interactions.create(**INTERACTION))
        await check(await done(client.interactions.with_raw_response.create(**INTERACTION, stream=stream)))
        async with entered(client.interactions.with_streaming_response.create(**INTERACTION, stream=stream)) as raw:
            await check(raw)
    assert len(seen) == 3


@pytest.mark.parametrize(
    "shape",
    [
        lambda text: text,
        lambda text: [{"type": "text", "text": text}],
        lambda text: [{"text": text}],
        lambda text: [interactions.TextContent(text=text)],
        lambda text: [{"type": "user_input", "content": [{"type": "text", "text": text}]}],
        lambda text: [interactions.UserInputStep(content=[interactions.TextContent(text=text)])],
    ],
    ids=["string", "content", "untyped content", "content models", "steps", "step models"],
)
def test_text_moves_within_every_shape_of_an_interactions_input(fake, shape):
    client = GEMINI.client(fake, volatile="^Now:.*")
    client.interactions.create(model=MODEL, input=shape("Now: noon\nWhat time is it?"))
    (request,) = fake.requests
    if not isinstance(sent := request.body["input"], str):
        (step,) = sent
        assert (step["type"], {part["type"] for part in step["content"]}) == ("user_input", {"text"})
        sent = "".join(part["text"] for part in step["content"])
    assert " ".join(sent.split()) == "What time is it? Now: noon"


def test_an_interaction_that_the_sdk_continues_adds_up_its_passes():
    def completed(status, tokens):
        usage = {"total_input_tokens": tokens, "total_cached_tokens": tokens // 2, "total_output_tokens": 10}
        interaction = {"id": f"v1_{tokens}", "status": status, "usage": usage, "continuation_token": "more"}
        return [{"event_type": "interaction.completed", "interaction": interaction}]

    host = Host(completed("requires_continuation", 100))
    client = host.gemini()
    stream = client.interactions.create(model=MODEL, input="Hello.", stream=True)
    host.reply = completed("completed", 200)
    list(stream)
    assert len(host.requests) == 2
    assert (*counts(stream), stream.cache_stats.output_tokens) == (300, 150, 0, 20)
