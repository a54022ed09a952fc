"""`cachewrap.map`, judged by what the fake provider receives and bills."""

import asyncio
import copy
import io
import json
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from functools import partial

import anthropic
import botocore.exceptions
import httpx2
import openai
import pydantic
import pytest
from helpers.apis import ALL, BINDING, CHAT, CONVERSE, GEMINI, MARKING, MESSAGES, RESPONSES, Api, clock, on, prose
from helpers.sdks import both, done, in_loop, markers, wrapped

import cachewrap
from cachewrap._core.schedule import MOST_TRIES
from cachewrap._sdks.adapter import retry_after

RULES = prose(4500)
DOCUMENTS = [f"{name} {prose(4500, name)}\n\n" for name in "ABC"]


def method_of(api, client):
    if api.name in ("converse", "gemini"):
        return client.converse if api.name == "converse" else client.models.generate_content
    return (client.chat.completions if api.name in ("chat", "gateway") else getattr(client, api.name)).create


def questions(api, system=None, documents=DOCUMENTS, **extra):
    """Three about each document, in the worst order."""
    return [api.request(system, [f"{document}Question {n}?"], **extra) for n in range(3) for document in documents]


def run(api, fake, requests, **options):
    return cachewrap.map(method_of(api, api.client(fake)), requests, **options)


def parts(results, counter="read_tokens"):
    """How many of the long texts each call read, or wrote."""
    return [round((getattr(cachewrap.stats(one), counter) or 0) / 4500) for one in results]


def text_of(request):
    content = request.body["messages"][0]["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


# Order and breakpoints


@on(*ALL, BINDING)
@both
async def test_each_nested_prefix_is_paid_for_once(fake, api, is_async):
    fake.first_token_delay, requests = 0.02, questions(api, RULES)
    given = copy.deepcopy(requests)
    async with wrapped(fake, api.kind, is_async, provider=api.provider) as client:
        results = await done(cachewrap.map(method_of(api, client), requests, replays_thinking=False))
    total = cachewrap.stats(results)
    assert sorted(parts(results)) == [0, 1, 1] + [2] * 6
    assert (total.calls, total.held, len(fake.requests)) == (9, 0, 9)
    assert total.read_tokens == sum(request.read_tokens for request in fake.requests)
    assert api is GEMINI or total.write_tokens == pytest.approx(4 * 4500, abs=10)
    assert requests == given


def test_results_are_in_the_order_given_and_only_cuts_change_the_text(fake):
    texts = [f"{RULES}\n{document}{'é?' * 4 * n}" for n in range(1, 4) for document in DOCUMENTS]
    random.Random(0).shuffle(texts)
    requests = [BINDING.request(None, [text], metadata={"user_id": str(n)}) for n, text in enumerate(texts)]
    client = BINDING.client(fake, replays_thinking=False)
    results = cachewrap.map(client.messages.with_raw_response.create, requests)
    assert [json.loads(raw.http_request.content)["metadata"] for raw in results] == [
        one["metadata"] for one in requests
    ]
    assert sorted(map(text_of, fake.requests)) == sorted(texts)
    assert all(list(markers(one.body)) == ["messages.0.content.0", "messages.0.content.1"] for one in fake.requests)
    assert sorted(parts(results)) == [0, 1, 1] + [2] * 6


@on(*MARKING)
def test_what_no_other_request_reads_is_not_written(fake, api):
    run(api, fake, [api.request(None, [document]) for document in DOCUMENTS])
    assert [request.write_tokens for request in fake.requests] == [0, 0, 0]


def test_a_job_slower_than_the_lifetime_still_reads(fake, wait):
    results = run(MESSAGES, fake, questions(MESSAGES, RULES), concurrency=1, on_result=lambda *_: wait(200))
    assert sorted(parts(results)) == [0, 1, 1] + [2] * 6


def test_nothing_moves_whatever_the_client_declares(fake):
    requests = [MESSAGES.request(f"{clock()}\n{RULES}", [f"Id: {n}\n{DOCUMENTS[0]}"]) for n in range(3)]
    cachewrap.map(MESSAGES.client(fake, volatile="^Id: .*").messages.create, requests, concurrency=1)
    assert sorted((request.body for request in fake.requests), key=str) == requests


@pytest.mark.parametrize(
    ("of_client", "of_job"),
    [({}, {"replays_thinking": True}), ({"replays_thinking": True}, {}), ({"reorder": False}, {})],
)
def test_where_no_cut_is_allowed_whole_blocks_are_still_shared(fake, of_client, of_job):
    results = cachewrap.map(BINDING.client(fake, **of_client).messages.create, questions(BINDING, RULES), **of_job)
    assert all(isinstance(request.body["messages"][0]["content"], str) for request in fake.requests)
    assert sorted(parts(results)) == [0] + [1] * 8


def test_a_job_warns_before_it_sends_of_what_the_word_on_reasoning_would_save(fake):
    requests, client = questions(BINDING, RULES), BINDING.client(fake)
    with pytest.warns(cachewrap.CacheWarning, match="add replays_thinking=False") as caught:
        warned_first = []
        uncut = cachewrap.map(client.messages.create, requests, on_result=lambda *_: warned_first.append(len(caught)))
    assert set(warned_first) == {1}
    assert all(isinstance(request.body["messages"][0]["content"], str) for request in fake.requests)
    fake.advance(4000)
    with cachewrap.step(replays_thinking=False, store=cachewrap.MemoryStore()):
        cut = cachewrap.map(client.messages.create, requests)
    said = float(str(caught[0].message).partition("about $")[2].partition(". ")[0])
    assert said == pytest.approx(cachewrap.stats(uncut).cost - cachewrap.stats(cut).cost, rel=0.05)


def test_questions_about_one_article_in_json_share_it(fake):
    texts = [json.dumps({"article": document, "question": f"Is {n}?"}) for n in range(3) for document in DOCUMENTS]
    results = run(MESSAGES, fake, [MESSAGES.request(None, [text]) for text in texts])
    assert sorted(map(text_of, fake.requests)) == sorted(texts)
    assert sorted(parts(results)) == [0] * 3 + [1] * 6


def test_requests_share_only_what_their_model_and_settings_let_them(fake):
    def request(model, tool):
        return MESSAGES.request(RULES, DOCUMENTS[:1], "ab", model=model, tool_choice={"type": "tool", "name": tool})

    models = ("claude-opus-5", "claude-sonnet-4-6")
    results = run(MESSAGES, fake, [request(model, tool) for tool in "aab" for model in models])
    assert parts(results) == [0, 0, 2, 2, 1, 1]
    assert parts(results, "write_tokens") == [2, 2, 0, 0, 0, 0]


def test_the_turns_of_one_conversation_are_each_written_once(fake):
    turns = [prose(1000, turn) for turn in range(17)]
    results = run(MESSAGES, fake, [MESSAGES.request(None, turns[:count]) for count in range(17, 0, -2)])
    assert cachewrap.stats(results).write_tokens == 15_000


def test_a_long_lifetime_is_not_paid_for_a_single_read(fake):
    requests = questions(MESSAGES)[:7]  # the first document three times, the others twice
    results = cachewrap.map(MESSAGES.client(fake, ttl="1h").messages.create, requests)
    assert cachewrap.stats(results).writes_by_ttl == {"1h": 4501}


def test_readers_keep_their_writers_routing_key(fake):
    api, documents = Api("chat", "openai", "gpt-5.4"), [f"{n} {prose(4500, n)}\n" for n in range(40)]
    results = run(api, fake, questions(api, RULES, documents))
    assert parts(results).count(2) == 80


@pytest.mark.parametrize("mode", ["off", "observe"])
def test_unless_the_mode_is_on_the_requests_go_as_given(fake, mode):
    requests = questions(MESSAGES)
    cachewrap.map(MESSAGES.client(fake, mode=mode).messages.create, requests, concurrency=1)
    assert [request.body for request in fake.requests] == requests


# The SDKs' other ways to ask


class Answer(pydantic.BaseModel):
    text: str


def test_parse_through_a_partial(fake):
    fake.reply('{"text": "ok"}', times=None)
    tool = openai.pydantic_function_tool(Answer)  # which the SDK rewrites for this API, to another length
    requests = [one | {"tools": [tool]} for one in questions(RESPONSES)]
    results = cachewrap.map(
        partial(RESPONSES.client(fake).responses.parse, text_format=Answer), requests, concurrency=1
    )
    assert [one.output_parsed for one in results] == [Answer(text="ok")] * 9
    assert parts(results) == [0] * 3 + [1] * 6
    assert {request.body["input"][0]["content"][0]["text"] for request in fake.requests} == set(DOCUMENTS)


def test_a_history_of_the_sdks_own_objects(fake):
    reply = {"role": "assistant", "content": [anthropic.types.TextBlock(type="text", text="Read.")]}
    requests = [MESSAGES.request(None, [DOCUMENTS[0], "", f"{n}?"]) for n in range(3)]
    for request in requests:
        request["messages"][1] = reply
        request["system"] = anthropic.omit
    assert sorted(parts(run(MESSAGES, fake, requests))) == [0, 1, 1]


def test_invoke_model(fake):
    bodies = [one | {"anthropic_version": "bedrock-2023-05-31"} for one in questions(MESSAGES)]
    requests = [{"modelId": body.pop("model") and CONVERSE.model, "body": json.dumps(body)} for body in bodies]
    assert parts(cachewrap.map(CONVERSE.client(fake).invoke_model, requests)) == [0] * 3 + [1] * 6


@pytest.mark.parametrize("field", ["contents", "input"])
@both
async def test_geminis_plain_strings(fake, field, is_async):
    fake.first_token_delay = 0.02
    requests = [{"model": GEMINI.model, field: f"{document}{n}?"} for n in range(3) for document in DOCUMENTS]
    async with wrapped(fake, "gemini", is_async) as client:
        method = client.models.generate_content if field == "contents" else client.interactions.create
        assert parts(await done(cachewrap.map(method, requests))) == [0] * 3 + [1] * 6


def test_reading_a_request_ahead_uses_up_no_iterator(fake):
    contents = [{"role": "user", "parts": iter([{"text": "Hello."}])}]
    run(GEMINI, fake, [{"model": GEMINI.model, "contents": contents}])
    assert fake.requests[0].body["contents"][0]["parts"] == [{"text": "Hello."}]


@pytest.mark.parametrize("name", ["create", "parse"])
@both
async def test_a_long_output_is_streamed_where_the_sdk_demands_it(fake, name, is_async):
    fake.reply('{"text": "ok"}', times=None)
    more = {"output_format": Answer} if name == "parse" else {"stream": False}
    requests = [one | more | {"max_tokens": 64_000 if n % 2 else 99} for n, one in enumerate(questions(MESSAGES))]
    async with wrapped(fake, "anthropic", is_async) as client:
        results = await done(cachewrap.map(getattr(client.messages, name), requests))
    assert all(one.stream == (one.body["max_tokens"] > 99) for one in fake.requests)
    assert [one.content[-1].text for one in results] == ['{"text": "ok"}'] * 9
    assert name == "create" or [one.parsed_output for one in results] == [Answer(text="ok")] * 9
    assert parts(results) == [0] * 3 + [1] * 6
    assert cachewrap.stats(results).output_tokens == sum(one.output_tokens for one in fake.requests)


@both
async def test_each_call_has_the_site_of_the_map(fake, tmp_path, is_async):
    async with wrapped(fake, "anthropic", is_async, log=tmp_path / "log") as client:
        job, line = cachewrap.map(client.messages.create, questions(MESSAGES)), sys._getframe().f_lineno
        await done(job)
    sites = [json.loads(call)["site"].rpartition("/")[2] for call in (tmp_path / "log").read_text().splitlines()]
    assert sites == [f"test_map.py:{line}"] * 9


def test_a_job_counts_towards_the_step_around_it(fake):
    with cachewrap.step("grading") as step:
        results = run(MESSAGES, fake, iter(questions(MESSAGES)))
    assert (step.cache_stats.calls, cachewrap.stats(results).step) == (9, "grading")
    assert pickle.loads(pickle.dumps(results)) == results


# Failures


@both
async def test_a_failed_writer_leaves_its_error_and_the_next_request_writes(fake, is_async):
    fake.fail(500)
    fake.first_token_delay, seen = 0.02, {}
    requests = [*questions(MESSAGES, RULES), {"model": MESSAGES.model, "messages": 3, "oops": 1}]
    async with wrapped(fake, "anthropic", is_async) as client:
        results = await done(cachewrap.map(client.messages.create, requests, on_result=seen.__setitem__))
    assert [type(one) for one in results if isinstance(one, Exception)] == [anthropic.InternalServerError, TypeError]
    assert seen == dict(enumerate(results))
    assert cachewrap.stats(results).failed == 1
    assert cachewrap.stats(results).write_tokens == pytest.approx(4 * 4500, abs=10)


@pytest.mark.parametrize(
    ("api", "status", "message"),
    [
        (MESSAGES, 401, "invalid x-api-key"),
        (MESSAGES, 400, "Your credit balance is too low"),
        (MESSAGES, 400, "You have reached your specified API usage limits."),
        (CHAT, 404, "The model does not exist"),
        (CONVERSE, 403, "You don't have access"),
        (GEMINI, 400, "API key not valid. Please pass a valid API key."),
    ],
)
@both
async def test_an_error_that_would_fail_every_call_stops_the_job(fake, api, status, message, is_async):
    fake.fail(status, message, times=None)
    async with wrapped(fake, api.kind, is_async) as client:
        with pytest.raises(Exception, match=message):
            await done(cachewrap.map(method_of(api, client), questions(api), concurrency=2))
    assert len(fake.requests) <= 2


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "No tool is named 'Your credit balance is too low'"),
        (403, "Flagged by moderation"),
        (404, "File not found for this model"),
    ],
)
def test_an_error_of_one_request_does_not(fake, status, message):
    fake.fail(status, message)
    results = run(MESSAGES, fake, questions(MESSAGES), concurrency=1)
    assert [isinstance(one, Exception) for one in results] == [True] + [False] * 8


def refusing(sdk, status, error, headers=None):
    """The method of a client whose every request is refused, and the list of those requests."""
    sent = []

    def handle(request):
        sent.append(request)
        return httpx2.Response(status, headers=headers, json={"error": error})

    kind = anthropic.Anthropic if sdk is anthropic else openai.OpenAI
    http = httpx2.Client(transport=httpx2.MockTransport(handle), trust_env=False)
    client = cachewrap.wrap(kind(api_key="dummy", max_retries=0, http_client=http))
    return (client.messages if sdk is anthropic else client.chat.completions).create, sent


@pytest.mark.parametrize(
    ("sdk", "error", "headers"),
    [
        (anthropic, {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}, {}),
        (openai, {"code": "insufficient_quota"}, {}),
        (openai, {"code": "rate_limit_exceeded"}, {"Retry-After": "86400"}),
    ],
)
def test_a_429_that_will_not_pass_soon_stops_the_job(sdk, error, headers):
    method, sent = refusing(sdk, 429, error, headers)
    with pytest.raises(sdk.RateLimitError):
        cachewrap.map(method, questions(MESSAGES), concurrency=1)
    assert len(sent) == 1


def test_words_in_a_reply_stop_nothing(fake):
    fake.reply('{"text": ["Your credit balance is too low"]}', times=None)
    results = cachewrap.map(
        partial(MESSAGES.client(fake).messages.parse, output_format=Answer), questions(MESSAGES) * 2
    )
    assert [type(one) for one in results] == [pydantic.ValidationError] * len(fake.requests)


def test_a_job_that_never_reaches_the_provider_stops(fake):
    client = MESSAGES.client(fake)
    client.api_key = None
    with pytest.raises(TypeError, match="authentication") as raised:
        cachewrap.map(client.messages.create, questions(MESSAGES) * 3, concurrency=1)
    assert raised.value.results.count(None) == 17


def test_a_stopped_job_keeps_what_was_paid_for(fake):
    with pytest.raises(anthropic.AuthenticationError) as raised:
        run(MESSAGES, fake, questions(MESSAGES), concurrency=1, on_result=lambda *_: fake.fail(401))
    assert [type(one).__name__ for one in raised.value.results if one] == ["Message", "AuthenticationError"]


def test_an_error_in_on_result_stops_the_job(fake):
    with pytest.raises(ZeroDivisionError):
        run(MESSAGES, fake, questions(MESSAGES), concurrency=1, on_result=lambda *_: 1 / 0)
    assert len(fake.requests) == 1


def test_after_ctrl_c_no_call_starts_and_those_in_flight_are_delivered(fake):
    interrupted, seen = threading.Event(), []

    def interrupt(*_):
        interrupted.set()
        raise KeyboardInterrupt

    # No call ends until all three have been sent and the signal has been handled.
    sent = threading.Barrier(3, lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
    client = MESSAGES.client(fake, on_call=lambda _: (sent.wait(30), interrupted.wait(30)))
    earlier = signal.signal(signal.SIGINT, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            cachewrap.map(client.messages.create, questions(MESSAGES), on_result=lambda index, _: seen.append(index))
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert (sorted(seen), len(fake.requests)) == ([0, 1, 2], 3)


@in_loop
async def test_a_cancelled_job_does_the_same(fake):
    fake.first_token_delay, seen = 0.05, []

    async def save(index, _):
        seen.append(index)

    async with wrapped(fake, "anthropic", True, on_call=lambda _: job.cancelling() or job.cancel()) as client:
        job = asyncio.create_task(cachewrap.map(client.messages.create, questions(MESSAGES), on_result=save))
        with pytest.raises(asyncio.CancelledError):
            await job
    assert (sorted(seen), len(fake.requests)) == ([0, 1, 2], 3)


def test_ctrl_c_cuts_no_on_result_short_unless_it_is_the_second(fake):
    def save(presses, index, _):
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)
        seen.append(index)

    earlier, seen = signal.signal(signal.SIGINT, signal.default_int_handler), []
    try:
        for presses in (1, 2):
            with pytest.raises(KeyboardInterrupt):
                run(MESSAGES, fake, questions(MESSAGES), concurrency=1, on_result=partial(save, presses))
            assert (seen, len(fake.requests)) == ([0], presses)
        run(MESSAGES, fake, [])
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("times", [1, 2])
@in_loop
async def test_nor_does_a_cancellation(fake, times):
    async def save(index, _):
        for _ in range(times):
            job.cancel()
            await asyncio.sleep(0.01)
        seen.append(index)

    async with wrapped(fake, "anthropic", True) as client:
        seen, method = [], client.messages.create
        job = asyncio.create_task(cachewrap.map(method, questions(MESSAGES), concurrency=1, on_result=save))
        with pytest.raises(asyncio.CancelledError) as raised:
            await job
    assert (seen, raised.value.results.count(None)) == ([0] if times == 1 else [], 8)


def test_no_call_keeps_the_process_alive(fake):
    daemons = []
    client = MESSAGES.client(fake, on_call=lambda _: daemons.append(threading.current_thread().daemon))
    cachewrap.map(client.messages.create, questions(MESSAGES))
    assert daemons == [True] * 9


# Rate limits


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr("cachewrap._core.schedule.FIRST_WAIT", 1e-6)
    monkeypatch.setattr("cachewrap._map.TICK", 0.001)


@on(*ALL)
@pytest.mark.parametrize("status", [429, 503])
@both
async def test_what_was_turned_away_is_sent_again_and_still_written_once(fake, short_waits, api, status, is_async):
    fake.fail(status, times=4)
    seen = []
    async with wrapped(fake, api.kind, is_async, provider=api.provider) as client:
        method, requests = method_of(api, client), questions(api, RULES)
        results = await done(cachewrap.map(method, requests, on_result=lambda index, _: seen.append(index)))
    assert (sorted(seen), len(fake.requests)) == (list(range(9)), 13)
    assert sorted(parts(results)) == [0, 1, 1] + [2] * 6
    assert (cachewrap.stats(results).calls, cachewrap.stats(results).failed) == (9, 0)


def test_a_request_that_is_always_turned_away_fails_alone(fake, short_waits):
    fake.fail(429, times=None, when=lambda body: "Too large" in str(body))
    results = run(MESSAGES, fake, [MESSAGES.request(None, [f"{DOCUMENTS[0]}Too large"]), *questions(MESSAGES)])
    assert [isinstance(one, anthropic.RateLimitError) for one in results] == [True] + [False] * 9
    assert len(fake.requests) == MOST_TRIES + 9


def test_a_call_that_has_run_a_tool_is_not_made_again(fake, short_waits):
    def refund() -> str:
        refunds.append(fake.fail(429))
        return "Done."

    refunds = []
    fake.reply(tool="refund", arguments={})
    (result,) = run(GEMINI, fake, [{"model": GEMINI.model, "contents": "Refund it.", "config": {"tools": [refund]}}])
    assert (result.code, len(refunds), len(fake.requests)) == (429, 1, 2)


def test_nor_is_one_whose_iterator_is_used_up(fake, short_waits):
    fake.fail(429)
    (result,) = run(MESSAGES, fake, [MESSAGES.request() | {"system": iter([{"type": "text", "text": "Be brief."}])}])
    assert (result.status_code, len(fake.requests)) == (429, 1)


def test_retry_after_is_read_in_each_form():
    def asked(value):
        return retry_after(botocore.exceptions.ClientError({"ResponseMetadata": {"HTTPHeaders": value}}, "Converse"))

    assert [asked({"retry-after": value}) for value in ("7", "0.5", "-1", "soon", "soon GMT")] == [7, 0.5, 0, 0, 0]
    assert 3000 < asked({"retry-after": formatdate(time.time() + 3600, usegmt=True)}) <= 3600
    assert asked({}) == 0


@pytest.mark.parametrize(("concurrency", "first"), [(None, [0, 3, 6]), (3, [0, 1, 2])])
def test_on_llama_cpp_one_call_is_in_flight_unless_more_are_asked_for(fake, concurrency, first):
    together, seen = threading.Barrier(concurrency or 1), []
    client = cachewrap.wrap(fake.client("openai"), provider="llamacpp", on_call=lambda _: together.wait(30))
    method, note = client.chat.completions.create, lambda index, _: seen.append(index)
    cachewrap.map(method, questions(CHAT), concurrency=concurrency, on_result=note)
    assert sorted(seen[:3]) == first


# Before anything is sent


@both
async def test_an_empty_job(fake, is_async):
    async with wrapped(fake, "anthropic", is_async) as client:
        results = await done(cachewrap.map(client.messages.create, []))
    assert (results, cachewrap.stats(results).calls) == ([], 0)


def test_each_mistake_is_named(fake):
    good, messages = MESSAGES.request(), MESSAGES.client(fake).messages
    streaming = (
        messages.stream,
        messages.with_streaming_response.create,
        CONVERSE.client(fake).converse_stream,
        GEMINI.client(fake).models.generate_content_stream,
    )
    for method, requests, options, words in [
        (messages.create, [good, "Hello."], {}, r"requests\[1\] is a str"),
        (messages.create, good, {}, "a list of requests, not one dict"),
        (messages.create, [good, good | {"stream": True}], {}, r"stream=True from requests\[1\]"),
        (messages.create, [good], {"concurrency": 0}, "concurrency=0"),
        (messages.create, [good], {"on_result": asyncio.sleep}, "async only if"),
        (messages.create, [good], {"replays_thinking": "no"}, "replays_thinking='no'"),
        (lambda **request: messages.create(**request), [good], {}, "a method of"),
        (messages, [good], {}, "a method of"),
        *((method, [good], {}, "takes no stream") for method in streaming),
        *((method_of(api, fake.client(api.kind)), [good], {}, r"wrap\(client\) first") for api in ALL),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            cachewrap.map(method, requests, **options)
    assert not fake.requests


# Progress


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_bar_is_drawn_only_on_a_terminal(fake, monkeypatch, is_terminal):
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr("sys.stderr", screen := type("Screen", (io.StringIO,), {"isatty": lambda _: is_terminal})())
    total = cachewrap.stats(run(MESSAGES, fake, questions(MESSAGES)))
    expected = f"9/9 calls, 66% hit, cost ${total.cost:.4f}, saved ${total.saved:.4f}"
    assert screen.getvalue().rpartition("\r")[2].partition(", ")[2].strip() == (expected if is_terminal else "")


def test_the_job_outlasts_its_terminal(fake, monkeypatch):
    class Broken(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            raise BlockingIOError

    monkeypatch.setattr("sys.stderr", Broken())
    assert cachewrap.stats(run(MESSAGES, fake, questions(MESSAGES))).calls == 9


def test_the_bar_leaves_no_thread_and_no_start_method_behind():
    code = """
import multiprocessing, sys, threading
from cachewrap._base.progress import progress

sys.stderr.isatty = lambda: True
with progress("Calling", 1) as advance:
    advance(1)
assert "tqdm" in sys.modules and threading.active_count() == 1
multiprocessing.set_start_method("spawn")
"""
    subprocess.run([sys.executable, "-c", code], check=True)
