import io
import json

import pytest
from botocore.eventstream import EventStream
from botocore.response import StreamingBody
from helpers.apis import CONVERSE, MESSAGES
from helpers.sdks import SYSTEM, assert_billed, both, counts, done, drained, markers, wrapped

import cachewrap

CLAUDE, NOVA, LLAMA = CONVERSE.model, "us.amazon.nova-pro-v1:0", "meta.llama3-3-70b-instruct-v1:0"
ARN = "arn:aws:bedrock:us-east-1:123456789012"
OPAQUE = f"{ARN}:application-inference-profile/abc123"
models = pytest.mark.parametrize(
    ("model", "hint"),
    [(CLAUDE, None), (NOVA, None), (f"{ARN}:inference-profile/{CLAUDE}", None), (OPAQUE, CLAUDE)],
    ids=["claude", "nova", "profile", "hinted"],
)


def native(model, **extra):
    request = (CONVERSE if model in (NOVA, LLAMA) else MESSAGES).request(SYSTEM)
    if request.pop("model", None):
        request["anthropic_version"] = "bedrock-2023-05-31"
    request.pop("modelId", None)
    return json.dumps(request | extra)


@models
@both
async def test_converse_and_its_stream(fake, model, hint, is_async):
    async with wrapped(fake, "bedrock", is_async, model=hint) as client:
        reply = await done(client.converse(**CONVERSE.request(SYSTEM, model=model)))
        assert_billed(fake, reply, dict(reply))
        assert json.loads(json.dumps(reply)) == reply

        streamed = await done(client.converse_stream(**CONVERSE.request(SYSTEM, model=model)))
        assert cachewrap.stats(streamed).partial
        events = await drained(streamed["stream"])
    assert_billed(fake, streamed, streamed["stream"], events[-1])
    assert streamed["stream"].cache_stats.saved > 0
    assert isinstance(streamed["stream"], EventStream)
    assert hasattr(streamed["stream"], "__aiter__") == is_async
    assert fake.requests[-1].model == model


@models
@both
async def test_invoke_model_and_its_stream(fake, model, hint, is_async):
    async with wrapped(fake, "bedrock", is_async, model=hint) as client:
        reply = await done(client.invoke_model(modelId=model, body=native(model)))
        assert "usage" in json.loads(await done(reply["body"].read()))
        assert_billed(fake, reply, reply["body"])

        streamed = await done(client.invoke_model_with_response_stream(modelId=model, body=native(model)))
        events = await drained(streamed["body"])
    assert_billed(fake, streamed, streamed["body"], events[-1])
    assert cachewrap.stats(streamed).saved > 0


@pytest.mark.parametrize("model", [OPAQUE, LLAMA])
def test_an_unknown_model_is_counted_and_left_alone(fake, model):
    client, request, body = CONVERSE.client(fake), CONVERSE.request(SYSTEM, model=model), native(model)
    results = [client.converse(**request), client.invoke_model(modelId=model, body=body)]
    results.append(client.invoke_model_with_response_stream(modelId=model, body=body))
    last = list(results[-1]["body"])[-1]
    assert [request.body for request in fake.requests[1:]] == [json.loads(body)] * 2
    assert not markers(fake.requests[0].body)
    assert {counts(result) for result in (*results, last)} == {(5002, 0, 0)}


@pytest.mark.parametrize(
    "form", [str.encode, lambda text: bytearray(text.encode()), lambda text: io.BytesIO(text.encode())]
)
def test_invoke_model_takes_bytes_and_files(fake, form):
    reply = CONVERSE.client(fake).invoke_model(modelId=CLAUDE, body=form(native(CLAUDE)))
    reply["body"].read()
    assert_billed(fake, reply)


@pytest.mark.parametrize("odd", [10**30, "\ud83d"], ids=["huge integer", "lone surrogate"])
def test_an_invoke_body_keeps_values_that_a_fast_encoder_refuses(fake, odd):
    CONVERSE.client(fake).invoke_model(modelId=CLAUDE, body=native(CLAUDE, metadata={"user_id": odd}))
    assert fake.requests[0].body["metadata"] == {"user_id": odd}
    assert markers(fake.requests[0].body)


@pytest.mark.parametrize("body", ["not json", "[]", "{}"])
def test_a_malformed_invoke_body_gets_the_providers_own_error(fake, body):
    client = CONVERSE.client(fake)
    with pytest.raises(client.exceptions.ValidationException):
        client.invoke_model(modelId=CLAUDE, body=body)
    assert len(fake.requests) == 1


@pytest.mark.parametrize(
    "read",
    [
        lambda body, size: json.dumps(json.load(body)).encode(),
        lambda body, size: body.read(size),
        lambda body, size: body.read(10) + body.read(amt=None),
        lambda body, size: b"".join(body.iter_chunks(7)),
        lambda body, size: b"".join(body.iter_lines()),
    ],
    ids=["load", "exact size", "in parts", "chunks", "lines"],
)
def test_the_body_is_seen_as_the_caller_reads_it(fake, read):
    seen = []
    reply = CONVERSE.client(fake, ttl="1h", on_call=seen.append).invoke_model(modelId=CLAUDE, body=native(CLAUDE))
    assert type(reply["body"]) is StreamingBody
    assert reply["body"].tell() == 0
    content = read(reply["body"], int(reply["ResponseMetadata"]["HTTPHeaders"]["content-length"]))
    assert json.loads(content)["content"] == [{"type": "text", "text": "ok"}]
    assert_billed(fake, reply, *seen)
    assert seen[0].writes_by_ttl == fake.requests[0].writes_by_ttl


@both
async def test_a_body_that_is_closed_unread_counts_by_its_headers(fake, is_async):
    async with wrapped(fake, "bedrock", is_async) as client:
        reply = await done(client.invoke_model(modelId=CLAUDE, body=native(CLAUDE)))
        reply["body"].close()
    assert_billed(fake, reply)


def test_other_operations_pass_through(fake):
    given = {"converse": {name: CONVERSE.request(SYSTEM)[name] for name in ("system", "messages")}}
    assert CONVERSE.client(fake).count_tokens(modelId=CLAUDE, input=given)["inputTokens"] == 5002
    assert fake.requests[0].body == {"input": given}
