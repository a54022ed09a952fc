"""Oddities of real providers' responses, each rebuilt by hand."""

import base64
import io
import json

import pytest
from botocore.awsrequest import AWSResponse
from helpers.apis import CHAT, CONVERSE, GEMINI, MESSAGES, RESPONSES, prose
from helpers.sdks import Host, chunk, completion, counts, message, message_events
from urllib3 import HTTPResponse

import cachewrap
from cachewrap.testing._wire import aws_events

ELSEWHERE = "https://llm.example.test/v1"
COMPACTION = {"type": "compaction", "input_tokens": 5, "cache_creation_input_tokens": 9000, "output_tokens": 70}
TURN = {"type": "message", "input_tokens": 100, "cache_read_input_tokens": 0, "output_tokens": 10}


def bedrock(fake, content):
    """A client whose every answer is these bytes, without the headers that repeat the counters."""

    def answer(request, **_):
        return AWSResponse(request.url, 200, {}, HTTPResponse(io.BytesIO(content), preload_content=False))

    client = CONVERSE.client(fake)
    client.meta.events.register("before-send", answer)
    return client


@pytest.mark.parametrize(("passes", "expected"), [([COMPACTION, TURN], 9105), ([COMPACTION], 9005)])
def test_compaction_is_counted_though_the_top_level_leaves_it_out(passes, expected):
    reply = message(cache_creation_input_tokens=0, iterations=passes)
    assert counts(MESSAGES.ask(Host(reply).anthropic())) == (expected, 0, 9000)


def test_an_advisor_is_billed_at_its_own_price():
    advisor = {"type": "advisor_message", "model": "claude-fable-5", "input_tokens": 1000, "output_tokens": 0}
    stats = MESSAGES.ask(Host(message(input_tokens=100, iterations=[TURN, advisor])).anthropic())
    assert stats.cost == pytest.approx((100 * 5 + 10 * 25 + 1000 * 10) / 1e6)


@pytest.mark.parametrize(
    ("start", "delta"),
    [
        pytest.param({"input_tokens": 7, "cache_read_input_tokens": 900}, {}, id="only output in the delta"),
        pytest.param(
            {"input_tokens": 7, "cache_read_input_tokens": 900}, {"input_tokens": None}, id="null in the delta"
        ),
        pytest.param(
            {"cache_read_input_tokens": None},
            {"input_tokens": 7, "cache_read_input_tokens": 900},
            id="null at the start",
        ),
        pytest.param({"input_tokens": 2, "cache_read_input_tokens": 900}, {"input_tokens": 7}, id="input grows"),
    ],
)
def test_claudes_stream_counters_merge_field_by_field(start, delta):
    host = Host(message_events(message(**start), output_tokens=3, **delta))
    stats = MESSAGES.ask(host.anthropic(), stream=True)
    assert (*counts(stats), stats.output_tokens) == (907, 900, 0, 3)


def test_a_stream_without_its_closing_event_is_partial_but_counted():
    stats = MESSAGES.ask(Host(message_events(message(input_tokens=7), output_tokens=3)[:-1]).anthropic(), stream=True)
    assert (stats.input_tokens, stats.output_tokens, stats.partial) == (7, 3, True)


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        pytest.param({"cached_tokens": 90, "cache_write_tokens": 90}, (100, 90, 10), id="read and written at once"),
        pytest.param({"cached_tokens": 150}, (250, 150, 0), id="more read than sent"),
    ],
)
def test_impossible_counters_still_add_up(details, expected):
    stats = CHAT.ask(Host(completion(prompt_tokens_details=details)).openai(ELSEWHERE))
    assert counts(stats) == expected
    assert stats.uncached_tokens == expected[0] - sum(expected[1:])


def test_usage_on_a_chunk_with_text_is_never_hidden():
    host = Host([chunk("one"), chunk("two", usage={"prompt_tokens": 9})])
    chunks = list(CHAT.open(host.openai(), CHAT.request(), stream=True))
    assert [part.choices[0].delta.content for part in chunks] == ["one", "two"]
    assert counts(chunks[-1]) == (9, 0, 0)


def test_empty_chunks_in_mid_stream_do_not_end_the_call():
    seen, empty = [], [chunk(choices=[])] * 2000
    host = Host([chunk("one"), *empty, chunk("two"), chunk(choices=[], usage={"prompt_tokens": 9})])
    chunks = list(CHAT.open(host.openai(on_call=seen.append), CHAT.request(), stream=True))
    assert [part.choices[0].delta.content for part in chunks] == ["one", "two"]
    assert [(stats.input_tokens, stats.partial) for stats in seen] == [(9, False)]


def test_groqs_stream_usage_is_nested_and_may_come_twice():
    last = chunk(x_groq={"usage": {"prompt_tokens": 9}})
    assert counts(CHAT.ask(Host([chunk(), last, last]).openai(ELSEWHERE), stream=True)) == (9, 0, 0)


def test_azures_empty_first_chunk_passes_and_the_final_completion_has_stats():
    filters = chunk(id="", object="", choices=[], prompt_filter_results=[])
    client = Host([filters, chunk(), chunk(choices=[], usage={"prompt_tokens": 9})]).openai()
    assert len(list(CHAT.open(client, CHAT.request(), stream=True))) == 2
    with client.chat.completions.stream(**CHAT.request()) as stream:
        assert counts(stream.get_final_completion()) == (9, 0, 0)


def test_a_response_that_fails_inside_its_stream_is_not_taken_to_have_written():
    host = Host([{"type": "response.failed", "response": {"id": "resp_1", "status": "failed", "output": []}}])
    client, system = host.openai(), prose(5000)
    assert RESPONSES.ask(client, system, stream=True).partial
    usage = {"input_tokens": 5002, "input_tokens_details": {"cached_tokens": 0}, "output_tokens": 1}
    host.reply = [{"type": "response.completed", "response": {"id": "resp_2", "output": [], "usage": usage}}]
    assert RESPONSES.ask(client, system, stream=True).miss.reason == "first_use"


def test_an_incomplete_response_is_a_whole_stream():
    response = {"id": "resp_1", "output": [], "usage": {"input_tokens": 9, "output_tokens": 16}}
    stats = RESPONSES.ask(Host([{"type": "response.incomplete", "response": response}]).openai(), stream=True)
    assert (stats.input_tokens, stats.partial) == (9, False)


def test_geminis_last_chunk_is_trusted_and_thoughts_are_output():
    last = {"promptTokenCount": 40, "candidatesTokenCount": 2, "thoughtsTokenCount": 30}
    host = Host([{"usageMetadata": usage} for usage in ({"trafficType": "ON_DEMAND"}, {"promptTokenCount": 44}, last)])
    stats = GEMINI.ask(host.gemini(), stream=True)
    assert (stats.input_tokens, stats.read_tokens, stats.output_tokens) == (40, None, 32)


@pytest.mark.parametrize(
    ("model", "body", "expected"),
    [
        ("amazon.nova-lite-v1:0", {"usage": {"inputTokens": 0, "cacheReadInputTokenCount": 30}}, (30, 30, 0)),
        ("ai21.jamba-1-5-mini-v1:0", {"usage": {"prompt_tokens": 30}}, (30, 0, 0)),
        ("amazon.titan-text-lite-v1", {"results": []}, (None, 0, 0)),
    ],
)
def test_invoke_model_bodies_each_count_in_their_own_way(fake, model, body, expected):
    reply = bedrock(fake, json.dumps(body).encode()).invoke_model(modelId=model, body="{}")
    assert json.load(reply["body"]) == body
    assert (counts(reply), cachewrap.stats(reply).partial) == (expected, False)


def test_a_model_without_usage_is_counted_by_its_streams_metrics(fake):
    last = {"generation": "", "amazon-bedrock-invocationMetrics": {"inputTokenCount": 30, "outputTokenCount": 4}}
    events = [{"chunk": {"bytes": base64.b64encode(json.dumps(one).encode()).decode()}} for one in ({}, last)]
    client = bedrock(fake, b"".join(aws_events(events).chunks))
    reply = client.invoke_model_with_response_stream(modelId="meta.llama3-8b-instruct-v1:0", body="{}")
    stats = cachewrap.stats(list(reply["body"])[-1])
    assert (stats.input_tokens, stats.output_tokens, stats.partial) == (30, 4, False)
