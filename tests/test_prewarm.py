import json

import anthropic
import pydantic
import pytest
from helpers.apis import ALL, CHAT, CONVERSE, GEMINI, MARKING, MESSAGES, RESPONSES, on, prose
from helpers.sdks import SYSTEM, both, counts, done, markers, wrapped

import cachewrap
from cachewrap import prewarm


class Answer(pydantic.BaseModel):
    value: int


def head(api, system=SYSTEM, **extra):
    """A request with no turns. Chat Completions and Responses keep their system prompt among them."""
    return api.request(system, (), **extra)


@on(*ALL)
@both
async def test_the_first_real_call_reads_what_was_warmed(fake, api, is_async):
    async with wrapped(fake, api.kind, is_async, provider=api.provider) as client:
        with cachewrap.step() as step:
            warmed = await done(prewarm(client, **head(api, tools=["a"])))
        reply = await done(api.open(client, api.request(SYSTEM, ["Now what?"], tools=["a"])))
    assert counts(warmed) == counts(step) == counts(fake.requests[0])
    assert (warmed.purpose, warmed.calls, warmed.upkeep, -warmed.saved) == ("prewarm", 0, warmed.cost, warmed.cost)
    assert fake.requests[0].generated == (api not in (MESSAGES, RESPONSES))
    assert counts(reply)[1] >= 4096 if api is GEMINI else counts(reply)[1] == warmed.write_tokens > 5000


@on(*MARKING)
def test_a_shared_document_is_warmed_with_its_turn(fake, api):
    client, document = api.client(fake), prose(3000)
    prewarm(client, **api.request(SYSTEM, [[document]]))
    assert api.ask(client, SYSTEM, [[document, "Now what?"]]).read_tokens == 8000


@on(*MARKING)
def test_volatile_text_is_left_out_of_what_is_warmed(fake, api):
    client = api.client(fake, volatile="^Now:.*")
    prewarm(client, **head(api, f"Now: noon\n\n{SYSTEM}"))
    assert api.ask(client, f"Now: one\n\n{SYSTEM}").read_tokens >= 5000


@pytest.mark.parametrize(
    ("extra", "cap"),
    [
        ({"stream": True}, 0),
        ({"betas": ["some-beta"]}, 0),
        ({"tool_choice": {"type": "any"}}, 1),
        ({"output_format": Answer}, 1),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 2000}, 1025),
    ],
    ids=["stream", "beta", "forced tool", "format", "thinking"],
)
def test_claude_generates_only_where_it_must(fake, extra, cap):
    warmed = prewarm(MESSAGES.client(fake), **head(MESSAGES, tools=["a"]) | extra)
    assert [request.body["max_tokens"] for request in fake.requests] == [cap]
    assert warmed.write_tokens > 5000


def test_claude_on_bedrock_is_asked_for_one_token(fake):
    client = cachewrap.wrap(anthropic.AnthropicBedrock(api_key="key", aws_region="us-east-1", base_url=fake.url))
    assert prewarm(client, **head(MESSAGES)).write_tokens == 5000
    assert fake.requests[0].body["max_tokens"] == 1


@pytest.mark.parametrize(
    ("api", "extra", "sent"),
    [
        (RESPONSES, {"text_format": Answer}, {"prompt_cache_options": {"prewarm": True, "mode": "explicit"}}),
        (RESPONSES, {"conversation": "conv_1"}, {"conversation": None}),
        (RESPONSES, {"model": "gpt-4.1"}, {"max_output_tokens": 16, "store": False}),
        (CHAT, {"response_format": Answer, "n": 3}, {"max_completion_tokens": 16, "n": None}),
        (CHAT, {"store": True, "metadata": {"a": "b"}}, {"store": None, "metadata": None}),
        (CHAT, {"model": "deepseek-flash"}, {"max_tokens": 16, "max_completion_tokens": None}),
    ],
)
def test_openai_is_sent_the_smallest_request_that_leaves_no_trace(fake, api, extra, sent):
    prewarm(api.client(fake), **head(api) | extra)
    assert {name: fake.requests[0].body.get(name) for name in sent} == sent


def test_instructions_alone_can_be_warmed(fake):
    client = RESPONSES.client(fake)
    prewarm(client, model=RESPONSES.model, instructions=SYSTEM)
    assert client.responses.create(model=RESPONSES.model, instructions=SYSTEM, input="Well?").cache_stats.read_tokens


@pytest.mark.parametrize("model", [CONVERSE.model, "us.amazon.nova-pro-v1:0"])
@both
async def test_invoke_model(fake, model, is_async):
    body = {"system": [{"text": SYSTEM}]} if "nova" in model else {"anthropic_version": "v", "system": SYSTEM}
    async with wrapped(fake, "bedrock", is_async) as client:
        warmed = await done(prewarm(client, modelId=model, body=json.dumps(body)))
    assert (warmed.write_tokens, warmed.partial) == (5000, False)
    assert list(markers(fake.requests[0].body)) == ["system.0"]


def test_an_invoke_body_of_unknown_format_is_refused_unsent(fake):
    with pytest.raises(ValueError, match="model="):
        prewarm(CONVERSE.client(fake), modelId="meta.llama3-3-70b-instruct-v1:0", body='{"prompt": "Hello."}')
    assert fake.requests == []


def test_gemini_runs_no_tools(fake):
    def look() -> None:
        """Looks."""

    fake.reply(tool="look")
    prewarm(GEMINI.client(fake), model=GEMINI.model, contents=["Hello."], config={"tools": [look]})
    assert [request.body["generationConfig"]["maxOutputTokens"] for request in fake.requests] == [1]


def test_interactions(fake):
    client, request = GEMINI.client(fake), {"model": GEMINI.model, "system_instruction": SYSTEM}
    prewarm(client, **request)
    assert fake.requests[0].body["store"] is False
    assert client.interactions.create(**request, input="Well?").cache_stats.read_tokens >= 4096


@pytest.mark.parametrize("mode", ["observe", "off"])
def test_nothing_is_sent_unless_the_mode_is_on(fake, mode):
    with cachewrap.step(mode=mode):
        assert prewarm(MESSAGES.client(fake), **head(MESSAGES)).cost == 0
    assert fake.requests == []


def test_an_unwrapped_client_names_its_fix(fake):
    with pytest.raises(TypeError, match=r"wrap\(client\)"):
        prewarm(fake.client("anthropic"), **head(MESSAGES))


def test_a_failure_is_raised_and_the_next_call_is_whole(fake):
    client = MESSAGES.client(fake)
    fake.fail(429)
    with pytest.raises(anthropic.RateLimitError):
        prewarm(client, **head(MESSAGES))
    MESSAGES.ask(client, SYSTEM)
    assert [request.body["max_tokens"] for request in fake.requests] == [0, 64]


def test_a_call_made_by_a_hook_is_not_a_prewarm(fake):
    other = MESSAGES.client(fake)
    prewarm(MESSAGES.client(fake, on_call=lambda _: MESSAGES.ask(other)), **head(MESSAGES))
    assert [request.body["max_tokens"] for request in fake.requests] == [0, 64]
