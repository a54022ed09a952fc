"""The fake provider, driven by the real SDKs."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anthropic
import httpx2
import openai
import pytest
from botocore.exceptions import ClientError
from google.genai import errors as google_errors

from cachewrap.testing import FakeProvider

CLAUDE, GPT, GEMINI = "claude-sonnet-4-6", "gpt-5.6-sol", "gemini-3.8-flash"
BEDROCK, NOVA = "us.anthropic.claude-sonnet-4-6", "us.amazon.nova-pro-v1:0"
MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
BREAK = {"prompt_cache_breakpoint": {"mode": "explicit"}}
POINT = {"cachePoint": {"type": "default"}}
TOOL = {"name": "look", "input_schema": {"type": "object"}}
LONG = "s" * 4 * 5120
BINDING_BETA = "thinking-binding-controls-2026-08-01"
INLINE_BETA = "inline-tools-2026-09-15"
TOOL_CHANGES_BETA = "mid-conversation-tool-changes-2026-07-01"
EFFORT_BETA = "mid-conversation-output-config-2026-07-01"
LOW_EFFORT = {"role": "system", "content": [], "output_config": {"effort": "low"}}


def text(tokens, letter="s", **fields):
    return {"type": "text", "text": letter * 4 * tokens, **fields}


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


HI = user(text(1, "h"))
SYSTEM = [text(5120, **MARK)]


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with FakeProvider() as fake:
        yield fake


def counts(fake):
    return fake.requests[-1].read_tokens, fake.requests[-1].write_tokens


def ask(client, *messages, **fields):
    return client.messages.create(**{"model": CLAUDE, "max_tokens": 100, "messages": messages or [HI], **fields})


def converse(client, *content, model=BEDROCK, **fields):
    return client.converse(**{"modelId": model, "messages": [user(*content or [{"text": "hhhh"}])], **fields})


# Each of these sends LONG as the system prompt, and gives the reply's text, the tool called and the tokens read.


def via_messages(fake, stream):
    client, fields = fake.client("anthropic"), {"model": CLAUDE, "max_tokens": 99, "system": SYSTEM, "messages": [HI]}
    if stream:
        with client.messages.stream(**fields) as events:
            message = events.get_final_message()
    else:
        message = client.messages.create(**fields)
    said, called = message.content
    return said.text, (called.name, called.input), message.usage.cache_read_input_tokens


def via_chat(fake, stream):
    chat = fake.client("openai").chat.completions
    fields = {"model": GPT, "messages": [{"role": "system", "content": LONG}]}
    if stream:
        with chat.stream(**fields, stream_options={"include_usage": True}) as events:
            completion = events.get_final_completion()
    else:
        completion = chat.create(**fields)
    message = completion.choices[0].message
    called = message.tool_calls[0].function
    return (
        message.content,
        (called.name, json.loads(called.arguments)),
        completion.usage.prompt_tokens_details.cached_tokens,
    )


def via_responses(fake, stream):
    responses, fields = fake.client("openai").responses, {"model": GPT, "input": LONG}
    if stream:
        with responses.stream(**fields) as events:
            response = events.get_final_response()
    else:
        response = responses.create(**fields)
    called = response.output[1]
    return (
        response.output_text,
        (called.name, json.loads(called.arguments)),
        response.usage.input_tokens_details.cached_tokens,
    )


def via_converse(fake, stream):
    client, fields = fake.client("bedrock"), {"modelId": BEDROCK, "messages": [user({"text": LONG}, POINT)]}
    if not stream:
        response = client.converse(**fields)
        said, called = response["output"]["message"]["content"]
        return (
            said["text"],
            (called["toolUse"]["name"], called["toolUse"]["input"]),
            response["usage"]["cacheReadInputTokens"],
        )
    events = list(client.converse_stream(**fields)["stream"])
    *words, called = (event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event)
    (name,) = (
        event["contentBlockStart"]["start"]["toolUse"]["name"] for event in events if "contentBlockStart" in event
    )
    read = events[-1]["metadata"]["usage"]["cacheReadInputTokens"]
    return "".join(word["text"] for word in words), (name, json.loads(called["toolUse"]["input"])), read


def via_gemini(fake, stream, kind="gemini"):
    with fake.client(kind) as client:
        fields = {"model": GEMINI, "contents": LONG}
        chunks = (
            list(client.models.generate_content_stream(**fields))
            if stream
            else [client.models.generate_content(**fields)]
        )
    *words, last = (part for chunk in chunks for part in chunk.parts)
    called, read = last.function_call, chunks[-1].usage_metadata.cached_content_token_count
    return "".join(word.text for word in words), (called.name, called.args), read or 0


def via_vertex(fake, stream):
    return via_gemini(fake, stream, "vertex")


def via_interactions(fake, stream):
    with fake.client("gemini") as client:
        result = client.interactions.create(model=GEMINI, input=LONG, stream=stream)
        if not stream:
            said, called = result.steps
            return said.content[0].text, (called.name, called.arguments), result.usage.total_cached_tokens
        events = list(result)
    *words, called = (event.delta for event in events if event.event_type == "step.delta")
    name = [event.step for event in events if event.event_type == "step.start"][-1].name
    read = events[-1].interaction.usage.total_cached_tokens
    return "".join(word.text for word in words), (name, json.loads(called.arguments)), read


every_api = pytest.mark.parametrize(
    "via", [via_messages, via_chat, via_responses, via_converse, via_gemini, via_vertex, via_interactions]
)


@every_api
@pytest.mark.parametrize("stream", [False, True])
def test_every_api_replies_caches_and_expires(fake, via, stream):
    fake.reply("let me see", tool="look", arguments={"at": 1}, times=None)
    assert via(fake, stream) == ("let me see", ("look", {"at": 1}), 0)
    assert via(fake, stream)[2] == 5120
    fake.advance(1801)
    assert via(fake, stream)[2] == 0
    assert [(each.stream, each.status, each.generated) for each in fake.requests] == [(stream, 200, True)] * 3


@every_api
def test_failures_reach_the_sdk_once_in_its_own_shape(fake, via):
    fake.fail(429, "slow down")
    with pytest.raises(Exception, match="slow down"):
        via(fake, False)
    assert [(each.status, each.bill) for each in fake.requests] == [(429, 0)]


@every_api
@pytest.mark.parametrize("stream", [False, True])
def test_a_cut_is_a_transport_error(fake, via, stream):
    fake.reply("a b c", tool="look")
    fake.cut()
    with pytest.raises(Exception, match=r"(?i)connection|incomplete|ended prematurely"):
        via(fake, stream)


def test_agent_loop_matches_the_worked_example(fake):
    client, history = fake.client("anthropic"), [user(text(1))]
    for _ in range(40):
        ask(client, *history, system=[text(11_999)], **MARK)
        history += [assistant(text(500)), user({"type": "tool_result", "tool_use_id": "1", "content": "r" * 8000})]
    assert sum(each.read_tokens for each in fake.requests) == 2_320_500
    assert sum(each.write_tokens for each in fake.requests) == 109_500
    assert sum(each.bill for each in fake.requests) == pytest.approx(232_050 + 136_875)


def test_lifetimes_split_a_write_and_reads_renew_them(fake):
    client, fields = fake.client("anthropic"), {"system": [text(2000, **HOUR)]}
    usage = ask(client, user(text(100, **MARK), text(7)), **fields).usage
    assert (usage.input_tokens, usage.cache_creation.ephemeral_1h_input_tokens) == (7, 2000)
    assert (fake.requests[0].writes_by_ttl, fake.requests[0].bill) == ({"1h": 2000, "5m": 100}, 4132)
    for wait, expected in [(299, (2100, 0)), (299, (2100, 0)), (3599, (2000, 100)), (3601, (0, 2100))]:
        fake.advance(wait)
        ask(client, user(text(100, **MARK)), **fields)
        assert counts(fake) == expected


def test_a_patched_monotonic_clock_is_followed(fake, monkeypatch):
    client, real = fake.client("anthropic"), time.monotonic
    ask(client, system=SYSTEM)
    monkeypatch.setattr(time, "monotonic", lambda: real() + 301)
    ask(client, system=SYSTEM)
    assert counts(fake) == (0, 5120)


@pytest.mark.parametrize(
    ("model", "minimum"),
    [
        ("claude-sonnet-4-20250514", 1024),
        ("claude-haiku-4-5-20251001", 4096),
        ("claude-3-5-haiku-latest", 2048),
        ("claude-opus-4-7", 2048),
        ("claude-opus-5-5", 512),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_prefix_under_the_minimum_is_silently_not_cached(fake, model, minimum):
    client = fake.client("anthropic")
    for tokens in (minimum - 1, minimum):
        ask(client, model=model, system=[text(tokens, **MARK)])
    assert [each.write_tokens for each in fake.requests] == [0, minimum]


@pytest.mark.parametrize(("added", "read"), [(19, 2000), (20, 0)])
def test_lookback_is_twenty_positions(fake, added, read):
    client = fake.client("anthropic")
    ask(client, {"role": "user", "content": "s" * 8000}, **MARK)
    ask(client, user(text(2000), *[text(1)] * added), **MARK)
    assert counts(fake)[0] == read


@pytest.mark.parametrize(("bedrock", "read"), [(False, 2000), (True, 0)])
def test_a_run_of_tool_blocks_is_one_position_except_on_bedrock(fake, bedrock, read):
    client = anthropic.AnthropicBedrock(base_url=fake.url, api_key="k", aws_region="us-east-1")
    client = client if bedrock else fake.client("anthropic")
    uses = [{"type": "tool_use", "id": f"{i}", "name": "look", "input": {}} for i in range(15)]
    results = [{"type": "tool_result", "tool_use_id": f"{i}", "content": "r"} for i in range(15)]
    ask(client, user(text(2000, **MARK)))
    ask(client, user(text(2000)), assistant(*uses), user(*results[:-1], results[-1] | MARK))
    assert counts(fake)[0] == read


@pytest.mark.parametrize(
    ("change", "read"),
    [
        ({"max_tokens": 5, "tool_choice": {"type": "auto"}, "output_config": {"effort": "high"}}, 5121),
        ({"tools": [TOOL | {"defer_loading": True}]}, 5121),
        ({"messages": [HI, user({"type": "document", "source": {"type": "file", "file_id": "f"}})]}, 5121),
        ({"messages": [HI, user({"type": "image", "source": {"type": "file", "file_id": "f"}})]}, 5120),
        ({"tool_choice": {"type": "none"}}, 5120),
        ({"thinking": {"type": "adaptive"}}, 5120),
        ({"output_config": {"effort": "low"}}, 5120),
        ({"extra_body": {"speed": "fast"}}, 0),
        ({"tools": [TOOL]}, 0),
        ({"model": "claude-opus-4-8"}, 0),
        ({"extra_headers": {"X-Api-Key": "another"}}, 0),
    ],
)
def test_what_invalidates_claudes_cache(fake, change, read):
    client = fake.client("anthropic")
    ask(client, system=SYSTEM, **MARK)
    ask(client, system=SYSTEM, **MARK, **change)
    assert counts(fake)[0] == read


NOTE = {"role": "system", "content": "Be brief."}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"system": [text(1, **MARK)] * 4, **MARK}, "maximum of 4"),
        ({"tools": [TOOL | MARK], "system": [text(1, **HOUR)]}, "must not come after"),
        ({"messages": [user(text(1, **HOUR))], **MARK}, "different ttl"),
        ({"system": [text(1, " ", **MARK)]}, "empty text"),
        ({"messages": [HI, assistant({"type": "thinking", "thinking": "t", "signature": "s", **MARK})]}, "thinking"),
        ({"tools": [TOOL | MARK | {"defer_loading": True}]}, "defer_loading"),
        ({"max_tokens": 0, "stream": True}, "streaming"),
        ({"max_tokens": 0, "tool_choice": {"type": "any"}}, "tool_choice"),
        ({"messages": [HI, NOTE]}, "not supported on this model"),
        ({"messages": [NOTE, HI], "model": "claude-opus-5"}, "must follow"),
        ({"messages": [HI, NOTE, HI], "model": "claude-opus-5"}, "must follow"),
        ({"model": "claude-haiku-5-5", "thinking": {"type": "disabled"}, "output_config": {"effort": "max"}}, "effort"),
        ({"messages": [user({"text": "no type"})]}, "Malformed"),
    ],
)
def test_claudes_refusals(fake, fields, message):
    with pytest.raises(anthropic.BadRequestError, match=message):
        ask(fake.client("anthropic"), **fields)


def test_prewarming_writes_and_counting_does_not(fake):
    client = fake.client("anthropic")
    assert client.messages.count_tokens(model=CLAUDE, system=SYSTEM, messages=[HI]).input_tokens == 5121
    assert ask(client, system=SYSTEM, max_tokens=0).content == []
    assert (counts(fake), fake.requests[-1].generated) == ((0, 5120), False)
    ask(client, HI, NOTE, model="claude-opus-5")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("AnthropicAWS", {"api_key": "k", "workspace_id": "w", "aws_region": "us-east-1"}),
        ("AnthropicFoundry", {"api_key": "k"}),
        ("AnthropicGoogleCloud", {"token_provider": lambda: "k", "project": "p", "workspace_id": "w"}),
        ("AnthropicBedrockMantle", {"api_key": "k", "aws_region": "us-east-1"}),
        ("AnthropicVertex", {"access_token": "k", "project_id": "p", "region": "us-east5"}),
        ("AnthropicBedrock", {"aws_access_key": "k", "aws_secret_key": "s", "aws_region": "us-east-1"}),
    ],
)
def test_anthropics_cloud_clients(fake, name, options):
    client = getattr(anthropic, name)(base_url=fake.url, **options)
    ask(client, system=SYSTEM)
    assert next(iter(ask(client, system=SYSTEM, stream=True))).message.usage.cache_read_input_tokens == 5120
    assert fake.requests[-1].model == CLAUDE
    if name == "AnthropicBedrock":
        with pytest.raises(anthropic.BadRequestError, match="cache_control"):
            ask(client, **MARK)


def test_claude_diagnostics(fake):
    client = fake.client("anthropic")
    compare = {"diagnostics": {"previous_message_id": ask(client, system=SYSTEM).id}}
    assert ask(client, system=SYSTEM, **compare).diagnostics is None
    reason = ask(client, system="other", **compare).diagnostics.cache_miss_reason
    assert (reason.type, reason.cache_missed_input_tokens) == ("system_changed", 5121)


def test_thinking_is_bound_to_its_prefix(fake):
    client, fields = fake.client("anthropic"), {"model": "claude-opus-5-5", "thinking": {"type": "adaptive"}}
    history = [HI]
    for _ in range(3):
        history += [assistant(*ask(client, *history, system="ssssssss", **fields).content), HI]
    ask(client, *history, system=[text(2, **MARK)], **fields)
    ask(client, *history, system="other", **fields | {"model": CLAUDE})
    gap = [*history[:3], assistant(history[3]["content"][1]), *history[4:]]
    for messages, system in [(history, [text(1), text(1)]), (gap, [text(2)])]:
        with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
            ask(client, *messages, system=system, **fields)
    fields["thinking"]["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    reply = ask(client.beta, *history, system="other", betas=[BINDING_BETA], **fields)
    assert [each.path for each in reply.input_transformations] == [f"messages.{i}.content.0" for i in (1, 3, 5)]


@pytest.mark.parametrize(
    ("model", "off"),
    [
        ("claude-sonnet-5", "disabled"),
        ("claude-opus-5", "disabled"),
        ("claude-haiku-5-5", "disabled"),
        ("claude-sonnet-5-5", "between_tools"),
        ("claude-sonnet-5-6", None),
        ("claude-opus-5-5", None),
        ("claude-opus-5-6", None),
        ("claude-fable-5", None),
        ("claude-mythos-5-2", None),
    ],
)
def test_each_model_has_at_most_one_way_to_turn_thinking_off(fake, model, off):
    client = fake.client("anthropic")
    assert ask(client, model=model).content[0].type == "thinking"
    for mode in ("disabled", "between_tools"):
        if mode == off:
            assert [block.type for block in ask(client, model=model, thinking={"type": mode}).content] == ["text"]
        else:
            with pytest.raises(anthropic.BadRequestError, match="not supported on this model"):
                ask(client, model=model, thinking={"type": mode})


def test_between_tools_thinks_when_there_are_tools(fake):
    reply = ask(fake.client("anthropic"), model="claude-sonnet-5-5", thinking={"type": "between_tools"}, tools=[TOOL])
    assert reply.content[0].type == "thinking"


def test_tool_order_loses_the_cache_but_not_the_thinking(fake):
    client, fields = fake.client("anthropic"), {"model": "claude-sonnet-5-6", "system": SYSTEM}
    tools = [TOOL, TOOL | {"name": "find"}]
    history = [HI, assistant(*ask(client, tools=tools, **fields).content), HI]
    ask(client, *history, tools=tools[::-1], **fields)
    assert counts(fake)[0] == 0
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        ask(client, *history, tools=tools[:1], **fields)


@pytest.mark.parametrize(
    ("sent", "is_accepted"),
    [
        (["", "0", "01", "12"], True),
        (["", "0", "01", "0"], True),
        (["", "0", "01", ""], True),
        (["", "0", "0", "02"], True),
        (["", "0", "01", "02"], False),
        (["", "0", "0", "012"], False),
        (["", "0", "1", "012"], False),
    ],
)
def test_the_oldest_or_newest_thoughts_may_be_left_out_for_good(fake, sent, is_accepted):
    """Each string names the earlier replies whose thinking one request sends back."""
    client, replies = fake.client("anthropic"), []
    with suppress(anthropic.BadRequestError):
        for kept in sent:
            history = [HI]
            for number, (thought, said) in enumerate(replies):
                history += [assistant(thought, said) if str(number) in kept else assistant(said), HI]
            replies.append(ask(client, *history, model="claude-opus-5-6").content)
    assert [each.status for each in fake.requests] == [200, 200, 200, 200 if is_accepted else 400]


def test_block_binding_needs_its_beta_and_thinking(fake):
    client = fake.client("anthropic").beta
    binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    for mode, betas, message in [("adaptive", [], "not permitted"), ("disabled", [BINDING_BETA], "thinking off")]:
        with pytest.raises(anthropic.BadRequestError, match=message):
            ask(client, model="claude-haiku-5-5", thinking={"type": mode, **binding}, betas=betas)
    fields = {"thinking": {"type": "adaptive", **binding}, "anthropic_beta": [BINDING_BETA]}
    converse(fake.client("bedrock"), model="anthropic.claude-haiku-5-5", additionalModelRequestFields=fields)


def test_a_breakpoint_in_an_added_tool_counts(fake):
    client, model = fake.client("anthropic", default_headers={"anthropic-beta": INLINE_BETA}), "claude-opus-5-6"
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": TOOL | MARK}}
    ask(client, HI, {"role": "system", "content": [addition]}, model=model, system=LONG)
    assert counts(fake)[1] == fake.requests[-1].input_tokens
    for block, system, message in [(addition | MARK, SYSTEM, "both"), (addition, SYSTEM * 4, "maximum of 4")]:
        with pytest.raises(anthropic.BadRequestError, match=message):
            ask(client, HI, {"role": "system", "content": [block]}, model=model, system=system)


def changing(kind, tool):
    return {"role": "system", "content": [{"type": kind, "tool": tool}]}


def test_a_later_tool_is_billed_where_it_is_added_and_a_removed_one_stays_billed(fake):
    client = fake.client("anthropic", default_headers={"anthropic-beta": INLINE_BETA})
    late = TOOL | {"name": "late", "description": LONG}
    deferred, named = late | {"defer_loading": True}, {"type": "tool_reference", "name": "late"}
    for tools, messages in [
        ([TOOL], []),
        ([TOOL, deferred], []),
        ([TOOL, late], []),
        ([TOOL, deferred], [changing("tool_addition", named)]),
        ([TOOL], [changing("tool_addition", {"type": "tool_definition", "definition": late})]),
        ([TOOL, late], [changing("tool_removal", named)]),
    ]:
        ask(client, HI, *messages, model="claude-opus-5", tools=tools)
    without, unseen, declared, by_name, by_value, removed = (each.input_tokens for each in fake.requests)
    assert without == unseen < declared == by_name == by_value < removed


@pytest.mark.parametrize(
    ("beta", "model", "message", "refusal"),
    [
        ("", "claude-opus-5", changing("tool_removal", {"name": TOOL["name"]}), "needs a beta"),
        (TOOL_CHANGES_BETA, "claude-opus-5", changing("tool_addition", {"definition": TOOL}), "needs a beta"),
        (INLINE_BETA, "claude-opus-5", changing("tool_removal", {"name": "unknown"}), "not defined"),
        ("", "claude-opus-5", LOW_EFFORT, "not permitted"),
        (EFFORT_BETA, "claude-opus-4-8", LOW_EFFORT, "not permitted"),
    ],
)
def test_a_change_in_a_message_needs_its_beta_its_model_and_its_tool(fake, beta, model, message, refusal):
    with pytest.raises(anthropic.BadRequestError, match=refusal):
        ask(fake.client("anthropic"), HI, message, model=model, tools=[TOOL], extra_headers={"anthropic-beta": beta})


@pytest.mark.parametrize("settings", [{"model": "gpt-5.6"}, {"model": "gpt-6.1-sol", "truncation": "auto"}])
def test_a_configuration_update_needs_gpt_6_and_a_whole_history(fake, settings):
    update = {"type": "configuration_update", "reasoning": {"effort": "low"}}
    with pytest.raises(openai.BadRequestError, match="configuration_update"):
        fake.client("openai").responses.create(input=[HI, update], **settings)


def test_ids_without_a_version_behave_as_their_generation(fake):
    gpt, gemini = fake.client("openai"), fake.client("gemini")
    gpt.responses.create(model="gpt-daybreak-blue-latest", input=LONG)
    for _ in range(2):
        gemini.models.generate_content(model="gemini-helium", contents=LONG)
        fake.advance(600)
    assert [each.bill for each in fake.requests] == [6400, 5120, 256]


def test_thinking_is_bound_on_converse(fake):
    client = fake.client("bedrock")
    fields = {
        "model": "anthropic.claude-sonnet-5-6",
        "additionalModelRequestFields": {"thinking": {"type": "adaptive"}},
    }
    question = user({"text": "hhhh"})
    history = [question, converse(client, **fields)["output"]["message"], question]
    converse(client, messages=history, **fields)
    with pytest.raises(ClientError, match="bound to a different conversation"):
        converse(client, messages=history, system=[{"text": "new"}], **fields)


def test_the_tool_runner_continues_a_thread_and_replays_an_expired_one(fake):
    waits = [0, 301]

    @anthropic.beta_tool
    def look() -> str:
        """Look."""
        fake.advance(waits.pop(0))
        return "seen"

    fake.reply(tool="look", times=2)
    messages = fake.client("anthropic").beta.messages
    messages.tool_runner(model=CLAUDE, max_tokens=99, system=LONG, tools=[look], messages=[HI], **MARK).until_done()
    seen = [(each.body["thread"]["type"], each.status) for each in fake.requests]
    assert seen == [("create", 200), ("continue", 200), ("continue", 404), ("create", 200)]
    assert fake.requests[1].read_tokens == fake.requests[0].input_tokens


def test_thread_refusals(fake):
    beta = fake.client("anthropic").beta
    first = ask(beta, system=[text(1, **MARK)] * 4, thread={"type": "create"})
    thread = {"type": "continue", "previous_message_id": first.id}
    for fields, message in [
        (MARK, "thread_fingerprint_mismatch"),
        ({"system": "s"}, "cannot be sent"),
        ({"messages": [user(text(1, **MARK))]}, "thread_unsupported_request"),
    ]:
        with pytest.raises(anthropic.BadRequestError, match=message):
            ask(beta, thread=thread, **fields)
    ask(beta, thread=thread)
    with pytest.raises(anthropic.BadRequestError, match="thread_already_continued"):
        ask(beta, thread=thread)


def test_batches(fake):
    batches, params = fake.client("anthropic").messages.batches, {"model": CLAUDE, "system": SYSTEM, "messages": [HI]}
    batch = batches.create(requests=[{"custom_id": f"{n}", "params": params | {"max_tokens": n}} for n in (0, 1, 2)])
    assert counts(fake) == (0, 2 * 5120)  # they run together, so neither reads what the other writes
    assert [each.result.type for each in batches.results(batch.id)] == ["errored", "succeeded", "succeeded"]


def developer(*content):
    return {"role": "developer", "content": list(content)}


HEAD = text(2000) | {"type": "input_text"}


@pytest.mark.parametrize(
    ("marker", "mode", "expected"),
    [
        ({}, "implicit", (0, 2001)),
        (BREAK, "implicit", (2000, 1)),
        (BREAK, "explicit", (2000, 0)),
        ({}, "explicit", (0, 0)),
    ],
)
def test_a_shared_head_needs_a_breakpoint(fake, marker, mode, expected):
    responses = fake.client("openai").responses
    for question in "ab":
        items = [developer(HEAD | marker), {"role": "user", "content": question}]
        responses.create(model=GPT, input=items, prompt_cache_options={"mode": mode})
    assert counts(fake) == expected


@pytest.mark.parametrize(("kept", "read"), [(1, 0), (2, 4000)])
def test_only_the_newest_four_breakpoints_are_written(fake, kept, read):
    responses = fake.client("openai").responses
    for parts in (5, kept):
        responses.create(
            model=GPT, input=[developer(*[HEAD | BREAK] * parts)], prompt_cache_options={"mode": "explicit"}
        )
    assert counts(fake)[0] == read


def test_twelve_hours_is_a_fresh_write_that_short_reads_do_not_restart(fake):
    responses = fake.client("openai").responses
    for wait, ttl in [(0, "30m"), (0, "12h"), (40_000, "30m"), (4000, "30m")]:
        fake.advance(wait)
        responses.create(model=GPT, input=[user(HEAD)], prompt_cache_options={"ttl": ttl})
    assert [each.bill for each in fake.requests] == [2500, 5000, 200, 2500]


def test_responses_prewarm_continue_and_diagnose(fake):
    responses, fields = fake.client("openai").responses, {"model": GPT, "instructions": LONG}
    assert responses.create(**fields, prompt_cache_options={"prewarm": True}).output == []
    first = responses.create(**fields, input="a")
    assert counts(fake) == (5120, 1)
    responses.create(**fields, input="b", previous_response_id=first.id)
    assert counts(fake) == (5121, 2)
    compare = {"comparison_response_id": first.id}
    other = responses.create(**fields, input="a", prompt_cache_key="k", prompt_cache_options=compare)
    assert (counts(fake)[0], other.prompt_cache_diagnostics.reason) == (0, "prompt_cache_key_changed")


@pytest.mark.parametrize(
    ("api", "fields", "message"),
    [
        ("responses", {"model": "gpt-5.5", "input": [user(HEAD | BREAK)]}, "not supported"),
        ("responses", {"model": "gpt-4o", "prompt_cache_options": {"mode": "implicit"}}, "not supported"),
        ("responses", {"input": [assistant(HEAD | BREAK | {"type": "output_text"})]}, "Unknown parameter"),
        ("responses", {"tools": [{"type": "function", "name": "f", **BREAK}]}, "Unknown parameter"),
        ("responses", {"prompt_cache_key": "k" * 65}, "too long"),
        ("responses", {"max_output_tokens": 15}, ">= 16"),
        ("responses", {"previous_response_id": "resp_0"}, "not found"),
        ("responses", {"model": "gpt-6.2-sol", "reasoning": {"effort": "none"}}, "'none' is not supported"),
        ("chat", {"model": "gpt-6.3", "reasoning_effort": "none"}, "'none' is not supported"),
        ("chat", {"prompt_cache_options": {"ttl": "12h"}}, "12h"),
        ("chat", {"prompt_cache_options": {"prewarm": True}}, "prewarm"),
        ("chat", {"stream_options": {"include_usage": True}}, "stream_options"),
        ("chat", {"model": "deepseek-flash", "messages": [user(text(1, **BREAK))]}, "not supported"),
    ],
)
def test_openais_refusals(fake, api, fields, message):
    client = fake.client("openai")
    resource, prompt = (
        (client.chat.completions, {"messages": [HI]}) if api == "chat" else (client.responses, {"input": "a"})
    )
    with pytest.raises(openai.BadRequestError, match=message):
        resource.create(**{"model": GPT, **prompt, **fields})


@pytest.mark.parametrize(
    ("model", "tokens", "read"),
    [("gpt-4o", 1023, 0), ("gpt-4o", 1300, 1280), ("o3", 1024, 1024), ("llama-4", 300, 256)],
)
def test_automatic_caches_match_inside_a_text(fake, model, tokens, read):
    chat = openai.AzureOpenAI(azure_endpoint=fake.url, api_key="k", api_version="1").chat.completions
    for tail in "ab":
        chat.create(model=model, messages=[{"role": "user", "content": "s" * 4 * tokens + tail}])
    assert counts(fake) == (read, 0)
    assert fake.requests[0].bill == tokens + 1


def test_cache_salt_isolates(fake):
    chat = fake.client("openai").chat.completions
    for salt in "aab":
        chat.create(model="qwen", messages=[user(text(256))], extra_body={"cache_salt": salt})
    assert [each.read_tokens for each in fake.requests] == [0, 256, 0]


def test_claude_behind_a_gateway_caches_only_when_marked(fake):
    chat = fake.client("openai", base_url=f"{fake.url}/api/v1").chat.completions
    for marker in ({}, MARK, MARK):
        usage = chat.create(model="anthropic/claude-sonnet-4.6", messages=[user(text(2000, **marker))]).usage
    assert [each.bill for each in fake.requests] == [2000, 2500, 200]
    assert usage.prompt_tokens == 2000


def test_a_chat_stream_has_no_usage_unless_asked(fake):
    chunks = list(fake.client("openai").chat.completions.create(model=GPT, messages=[HI], stream=True))
    assert all(chunk.choices and chunk.usage is None for chunk in chunks)


@pytest.mark.parametrize("asked", [{}, {"stream_options": {"include_usage": True}}])
def test_a_gateways_claude_stream_ends_with_usage_beside_a_choice(fake, asked):
    chat = fake.client("openai").chat.completions
    *rest, last = chat.create(model="anthropic/claude-sonnet-4.6", messages=[user(text(2000))], stream=True, **asked)
    assert all(chunk.usage is None for chunk in rest)
    assert (last.usage.prompt_tokens, last.choices[0].finish_reason) == (2000, "stop")


def document(kind):
    return {"document": {"format": kind, "name": "d", "source": {"bytes": b"d"}}}


def test_converse_refusals(fake):
    client, said = fake.client("bedrock"), {"text": "a"}
    tools = {"toolConfig": {"tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": {}}}}, POINT]}}
    hour = {"cachePoint": {"type": "default", "ttl": "1h"}}
    for content, fields, message in [
        ([POINT, said], {}, "nothing available to cache"),
        ([said, POINT] * 5, {}, "maximum of 4"),
        ([said, POINT, said, hour], {}, "must not come after"),
        ([said, document("csv"), POINT], {}, "Field required"),
        ([{"reasoningContent": {"reasoningText": said}}, POINT], {}, "thinking"),
        ([said, POINT], {"model": "meta.llama3-70b-instruct-v1:0"}, "AccessDeniedException"),
        ([said, POINT], {"model": "anthropic.claude-3-haiku-20240307-v1:0"}, "AccessDeniedException"),
        ([said, hour], {"model": "anthropic.claude-3-7-sonnet-20250219-v1:0"}, r"\[ttl\]"),
        ([said], {"model": NOVA, **tools}, r"ValidationException.*\[cachePoint\]"),
    ]:
        with pytest.raises(ClientError, match=message):
            converse(client, *content, **fields)
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
    usage = converse(client, {"text": LONG}, document("pdf"), hour, model=arn)["usage"]
    assert (usage["cacheDetails"], fake.requests[-1].model) == ([{"ttl": "1h", "inputTokens": 6120}], arn)


@pytest.mark.parametrize(
    ("model", "body", "bill"),
    [
        (BEDROCK, {"max_tokens": 9, "system": SYSTEM, "messages": [HI]}, 6401),
        (NOVA, {"system": [{"text": LONG}, POINT], "messages": [user({"text": "a"})]}, 5121),
    ],
)
def test_invoke_model(fake, model, body, bill):
    client, fields = fake.client("bedrock"), {"modelId": model, "body": json.dumps(body)}
    headers = client.invoke_model(**fields)["ResponseMetadata"]["HTTPHeaders"]
    assert (headers["x-amzn-bedrock-cache-write-input-token-count"], fake.requests[0].bill) == ("5120", bill)
    *_, last = client.invoke_model_with_response_stream(**fields)["body"]
    assert json.loads(last["chunk"]["bytes"])["amazon-bedrock-invocationMetrics"]["cacheReadInputTokenCount"] == 5120


@pytest.mark.parametrize("kind", ["gemini", "vertex"])
def test_stored_caches(fake, kind):
    client = fake.client(kind, http_options={"api_version": "v1beta" if kind == "gemini" else "v1"})

    def generate(**config):
        return client.models.generate_content(model=GEMINI, contents="a", config={"cached_content": name, **config})

    for model, system, message in [(GEMINI, "short", "too small"), ("gemini-4-argon", LONG, "not supported")]:
        with pytest.raises(google_errors.ClientError, match=message):
            client.caches.create(model=model, config={"system_instruction": system})
    name = client.caches.create(model=GEMINI, config={"system_instruction": LONG, "ttl": "60s"}).name
    with pytest.raises(google_errors.ClientError, match="can not be used with"):
        generate(system_instruction="s")
    client.caches.update(name=name, config={"ttl": "120s"})
    fake.advance(100)
    usage = generate().usage_metadata
    assert (usage.prompt_token_count, usage.cached_content_token_count) == (5121, 5120)
    assert list(fake.stored_caches) == [client.caches.get(name=name).name]
    fake.advance(21)
    with pytest.raises(google_errors.ClientError, match="403"):
        generate()
    client.caches.delete(name=client.caches.create(model=GEMINI, config={"contents": LONG}).name)
    assert not fake.stored_caches


def test_the_gemini_api_has_no_stored_caches_in_v1(fake):
    beta, stable = (fake.client("gemini", http_options={"api_version": version}) for version in ("v1beta", "v1"))
    name = beta.caches.create(model=GEMINI, config={"contents": LONG}).name
    with pytest.raises(google_errors.ClientError, match="404"):
        stable.caches.get(name=name)
    with pytest.raises(google_errors.ClientError, match="Unknown name"):
        stable.models.generate_content(model=GEMINI, contents="a", config={"cached_content": name})


@pytest.mark.parametrize(
    ("model", "minutes", "hits"),
    [
        ("gemini-4-argon", 14, True),
        ("gemini-4-argon", 16, False),
        (GEMINI, 6, False),
        ("gpt-5.2", 29, True),
        ("gpt-5-mini", 6, False),
    ],
)
def test_automatic_entries_last_as_their_model_keeps_them(fake, model, minutes, hits):
    gemini, gpt = fake.client("gemini"), fake.client("openai")
    for _ in range(2):
        if model.startswith("gpt"):
            gpt.responses.create(model=model, input=LONG)
        else:
            gemini.models.generate_content(model=model, contents=LONG)
        fake.advance(60 * minutes)
    assert bool(fake.requests[-1].read_tokens) == hits


def test_a_busy_key_overflows_to_further_machines():
    with FakeProvider(clock=lambda: 0, overflow_after=3) as fake:
        client = fake.client("openai")

        def hits(keys, model="gpt-5.2"):
            replies = [client.responses.create(model=model, input=LONG, prompt_cache_key=key) for key in keys]
            return "".join("+" if reply.usage.input_tokens_details.cached_tokens else "-" for reply in replies)

        assert hits("aaaaaaab") == "-++-++--"
        fake.advance(60)
        assert hits("a" * 10) == "+++++++++-"  # Three machines are warm by now.
        assert hits("aaaaa", GPT) == "-++++"
        fake.overflow_after = None
        assert hits("ccccc") == "-++++"


def test_qwen_reads_at_twice_the_price_without_breakpoints(fake):
    for content in ([text(5120)], SYSTEM) * 2:
        fake.client("openai").chat.completions.create(model="qwen4-max", messages=[user(*content)])
        fake.advance(1)
    implicit, explicit = fake.requests[2:]
    assert (implicit.bill, explicit.bill) == pytest.approx((5120 * 0.2, 5120 * 0.1))


def test_gemini_can_be_told_not_to_write(fake):
    client = fake.client("gemini")
    for config in ({"cache_control": {"mode": "OFF"}}, {}, {"cache_control": {"mode": "OFF"}}):
        client.models.generate_content(model=GEMINI, contents=LONG, config=config)
    assert [each.read_tokens for each in fake.requests] == [0, 0, 5120]


def test_interactions_continue(fake):
    client = fake.client("gemini")
    first = client.interactions.create(model=GEMINI, input=LONG)
    usage = client.interactions.create(model=GEMINI, input="more", previous_interaction_id=first.id).usage
    assert (usage.total_input_tokens, usage.total_cached_tokens) == (5122, 5120)


def test_async_clients(fake):
    async def main():
        async with fake.client("async-anthropic") as client:
            await ask(client)
        async with fake.client("async-openai") as client:
            await client.responses.create(model=GPT, input="a")
        async with fake.client("async-bedrock") as client:
            await converse(client)
        for kind in ("gemini", "vertex"):
            async with fake.client(kind).aio as client:
                await client.models.generate_content(model=GEMINI, contents="a")

    asyncio.run(main())
    assert [each.api for each in fake.requests] == ["messages", "responses", "converse", "gemini", "gemini"]


def test_an_entry_is_readable_from_the_first_token_not_from_the_headers(fake):
    responses, fields = fake.client("openai").responses, {"model": GPT, "input": LONG, "stream": True}
    fake.first_token_delay, fake.generation_time = 1.0, 600
    leader = responses.create(**fields)
    assert next(leader).type == "response.created"
    responses.create(**fields).close()
    next(leader)
    responses.create(**fields).close()
    assert [each.read_tokens for each in fake.requests] == [0, 0, 5120]


def test_only_long_calls_wait_for_generation(fake):
    client = fake.client("anthropic", timeout=60)
    fake.generation_time = 600
    ask(client, max_tokens=16)
    fake.generation_time = 0.1
    for stream in (False, True):
        list(ask(client, stream=stream))
        assert time.perf_counter() - fake.requests[-1].arrived >= 0.1


def test_scripts_follow_when_and_times(fake):
    client = fake.client("anthropic")
    fake.fail(529, times=2, when=lambda body: "system" in body)
    fake.garble(None)
    fake.garble({"input_tokens": "many"})
    assert ask(client).usage is None
    assert ask(client).usage.input_tokens == "many"
    ask(fake.client("anthropic", max_retries=2), system="s")
    assert [each.status for each in fake.requests] == [200, 200, 529, 529, 200]


def test_close_ends_a_hang_quietly_and_leaves_no_threads(capfd):
    before = set(threading.enumerate())
    with FakeProvider() as fake:
        fake.hang(600)
        with pytest.raises(anthropic.APITimeoutError):
            ask(fake.client("anthropic", timeout=0.2), system=SYSTEM)
        idle = fake.client("anthropic")
        ask(idle, system=SYSTEM)
    assert counts(fake) == (0, 5120)
    assert set(threading.enumerate()) <= before
    assert capfd.readouterr() == ("", "")


def test_parallel_threads_all_miss_together(fake):
    client = fake.client("anthropic")
    fake.first_token_delay = 600
    with ThreadPoolExecutor(256) as pool:
        streams = list(pool.map(lambda _: ask(client, system=SYSTEM, stream=True), range(256)))
    assert [each.write_tokens for each in fake.requests] == [5120] * 256
    for stream in streams:
        stream.close()


def test_a_thousand_parallel_tasks_get_unique_ids(fake):
    async def main():
        async with fake.client("async-anthropic", timeout=120) as client:
            return await asyncio.gather(*(ask(client) for _ in range(1000)))

    assert len({message.id for message in asyncio.run(main())}) == 1000


def test_bad_requests_are_refused_and_recorded(fake):
    assert httpx2.post(f"{fake.url}/v1/messages", content=b"{").status_code == 400
    assert httpx2.get(f"{fake.url}/v1/nothing").status_code == 404
    assert [each.api for each in fake.requests] == ["messages", "unknown"]


def test_no_sdk_is_imported_until_a_client_is_made():
    code = (
        "import sys, cachewrap.testing; assert not {'anthropic', 'openai', 'boto3', 'google.genai'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
