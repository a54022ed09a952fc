"""Nothing that we add is refused. The fake provider refuses what the real ones do, so a lone 200 is the proof."""

import contextlib
import warnings

import anthropic
import openai
import pytest
from botocore.exceptions import ClientError
from helpers.apis import CHAT, CONVERSE, GATEWAY, MARKING, MESSAGES, RESPONSES, Api, on, prose
from helpers.sdks import SYSTEM, both, done, drained, markers, wrapped

import cachewrap

SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
CALL = {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "look", "input": {}}]}
NOVA = "us.amazon.nova-pro-v1:0"


def text(words="Hello.", **marker):
    return {"type": "text", "text": words} | marker


def result(*content):
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": list(content)}]}


def accepted(fake, api, request, **options):
    """Sends a request, checks that it went through at the first try, and returns its markers."""
    api.call(api.client(fake, **options), request)
    assert [received.status for received in fake.requests] == [200]
    return markers(fake.requests[0].body)


def conversation(api, **extra):
    return api.request([SYSTEM, prose(900)], [prose(600, turn) for turn in range(5)], tools=["a", "b"], **extra)


@pytest.mark.parametrize("theirs", range(1, 5))
def test_one_budget_of_four_for_the_whole_request(fake, theirs):
    request = conversation(MESSAGES)
    request["messages"] += [CALL, result(nested := text())]
    for holder in [request, request["tools"][0], nested, request["system"][0]][:theirs]:
        holder["cache_control"] = SHORT
    sent = accepted(fake, MESSAGES, request)
    assert markers(request).items() <= sent.items()
    assert min(theirs + 1, 4) <= len(sent) <= 4


@pytest.mark.parametrize("api", [CONVERSE, GATEWAY, CHAT], ids=lambda api: api.name)
def test_a_request_with_no_slot_left_gains_no_marker(fake, api):
    request = conversation(api)
    for turn in request["messages"][-4:]:
        if api is CONVERSE:
            turn["content"].append({"cachePoint": {"type": "default"}})
        else:
            marker = {"cache_control": SHORT} if api is GATEWAY else {"prompt_cache_breakpoint": {"mode": "explicit"}}
            turn["content"] = [text(turn["content"], **marker)]
    assert accepted(fake, api, request) == markers(request)


@pytest.mark.parametrize("ttl", ["auto", "5m", "1h"])
@pytest.mark.parametrize("theirs", [SHORT, LONG], ids=["5m", "1h"])
def test_lifetimes_never_grow_along_the_prompt(fake, ttl, theirs):
    request = conversation(MESSAGES)
    request["messages"][3]["content"] = [text(prose(600), cache_control=theirs)]
    sent = accepted(fake, MESSAGES, request, ttl=ttl)
    assert sent["messages.3.content.0"] == theirs
    assert sent["messages.2.content.0"] == (LONG if theirs is LONG or ttl == "1h" else SHORT)
    assert sent["messages.4.content.0"] == (LONG if theirs is LONG and ttl == "1h" else SHORT)


def test_a_lowered_lifetime_is_reported(fake):
    request = conversation(CONVERSE)
    request["toolConfig"]["tools"].append({"cachePoint": {"type": "default"}})
    changes = CONVERSE.call(CONVERSE.client(fake, ttl="1h"), request).changes
    assert len(fake.requests) == 1
    assert any("5m where 1h was asked" in change for change in changes)


@pytest.mark.parametrize("empty", ["", " \n"])
def test_empty_text_is_never_marked(fake, empty):
    request = MESSAGES.request(SYSTEM) | {"messages": [{"role": "user", "content": [IMAGE, text(empty)]}]}
    assert list(accepted(fake, MESSAGES, request)) == ["messages.0.content.0", "system.0"]


@on(*MARKING)
def test_an_empty_turn_stays_as_it_is(fake, api):
    request = api.request(SYSTEM, [prose(500), "ok", ""])
    assert accepted(fake, api, request)
    turns = "input" if api is RESPONSES else "messages"
    assert fake.requests[0].body[turns][-1] == request[turns][-1]


@pytest.mark.parametrize(
    ("api", "thought"),
    [
        (MESSAGES, {"type": "thinking", "thinking": "Hm.", "signature": "s"}),
        (MESSAGES, {"type": "redacted_thinking", "data": "s"}),
        (CONVERSE, {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "s"}}}),
    ],
)
def test_reasoning_is_never_marked(fake, api, thought):
    request = api.request(SYSTEM, [[prose(500)]])
    request["messages"].append({"role": "assistant", "content": [thought]})
    sent = accepted(fake, api, request)
    assert {path[:10] for path in sent if path.startswith("messages")} == {"messages.0"}


@pytest.mark.parametrize(
    "deferred",
    [
        {"name": "late", "input_schema": {"type": "object"}, "defer_loading": True},
        {"type": "mcp_toolset", "mcp_server_name": "late", "default_config": {"defer_loading": True}},
    ],
)
def test_a_deferred_tool_is_never_marked(fake, deferred):
    request = MESSAGES.request(tools=[f"tool{n}" for n in range(20)])
    request["tools"].append(deferred)
    assert [path for path in accepted(fake, MESSAGES, request) if path.startswith("tools")] == ["tools.19"]


def test_a_result_is_marked_as_a_whole(fake):
    request = MESSAGES.request(SYSTEM)
    request["messages"] += [CALL, result(text(prose(500)))]
    assert [path for path in accepted(fake, MESSAGES, request) if path.startswith("messages.2")] == [
        "messages.2.content.0"
    ]


@pytest.mark.parametrize(
    "holding",
    [
        lambda parts: {"type": "search_result", "source": "s", "title": "t", "content": parts},
        lambda parts: {"type": "document", "source": {"type": "content", "content": parts}},
    ],
)
def test_markers_deep_inside_a_result_are_counted(fake, holding):
    request = conversation(MESSAGES)
    request["messages"] += [CALL, result(holding([text(cache_control=SHORT)] * 3))]
    assert len(accepted(fake, MESSAGES, request)) == 4


def test_bedrock_gets_markers_on_blocks_only(fake):
    client = cachewrap.wrap(anthropic.AnthropicBedrock(api_key="key", aws_region="us-east-1", base_url=fake.url))
    assert MESSAGES.call(client, conversation(MESSAGES)).write_tokens
    assert "cache_control" not in fake.requests[0].body


def test_no_point_follows_a_document(fake):
    request = CONVERSE.request(SYSTEM, [prose(500)])
    request["messages"][0]["content"].append({"document": {"format": "csv", "name": "a", "source": {"bytes": b"1,2"}}})
    assert list(accepted(fake, CONVERSE, request)) == ["system.1", "messages.0.content.1"]


@pytest.mark.parametrize(
    "model",
    ["meta.llama3-3-70b-instruct-v1:0", "us.deepseek.r1-v1:0", "anthropic.claude-3-5-sonnet-20240620-v1:0"],
)
def test_a_model_that_takes_no_points_gets_none(fake, model):
    assert accepted(fake, CONVERSE, conversation(CONVERSE, model=model)) == {}


@pytest.mark.parametrize("stream", [False, True])
@on(*MARKING)
@both
async def test_a_marker_that_keeps_being_refused_is_left_out_for_a_while(fake, wait, api, stream, is_async):
    fake.fail(403 if api is CONVERSE else 400, "Your request did not allow prompt caching.", None, when=markers)
    async with wrapped(fake, api.kind, is_async, provider=api.provider) as client:

        async def ask():
            reply = await done(api.open(client, api.request(SYSTEM), stream))
            assert not stream or await drained(api.events(reply))
            return cachewrap.stats(reply)

        with pytest.warns(cachewrap.CacheWarning, match="refused") as warned:
            assert (await ask()).changes == ()
            for _ in range(3):
                await ask()
            wait(61)
            await ask()
    assert [request.status == 200 for request in fake.requests] == [False, True] * 3 + [True, False, True]
    assert sum(warning.category is cachewrap.CacheWarning for warning in warned) == 1


@pytest.mark.parametrize(
    ("status", "message", "sent"),
    [
        (429, "Slow down", 1),
        (500, "Oops", 1),
        (403, "No access", 1),
        (400, "Prompt is too long", 1),
        (400, "Bad", 2),
        (400, "Your prompt was flagged by our usage policy", 1),
        (400, "The safety system refused a cached prompt", 1),
    ],
)
@on(MESSAGES, CHAT, CONVERSE)
def test_the_providers_own_errors_pass_and_teach_nothing(fake, api, status, message, sent):
    client = api.client(fake)
    fake.fail(status, message, times=sent)
    with pytest.raises((anthropic.APIStatusError, openai.APIStatusError, ClientError), match=message):
        api.ask(client, SYSTEM)
    assert len(fake.requests) == sent
    assert api.ask(client, SYSTEM).write_tokens


def test_a_refused_batch_is_resent_as_given(fake):
    fake.fail(400, "Bad cache_control", when=markers)
    requests = [{"custom_id": name, "params": MESSAGES.request(SYSTEM)} for name in "ab"]
    with pytest.warns(cachewrap.CacheWarning, match="refused"):
        MESSAGES.client(fake).messages.batches.create(requests=requests)
    assert fake.requests[1].body == {"requests": requests}


def test_nova_gets_no_point_on_tools_and_no_lifetime(fake):
    request = CONVERSE.request(SYSTEM, ["Look.", {}], tools=[f"tool{n}" for n in range(20)], model=NOVA)
    request["messages"].append({"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": []}}]})
    sent = accepted(fake, CONVERSE, request, ttl="1h")
    assert sent == {"system.1": {"type": "default"}, "messages.0.content.1": {"type": "default"}}


@pytest.mark.parametrize(
    ("model", "ttl"), [("us.anthropic.claude-sonnet-4-20250514-v1:0", None), (CONVERSE.model, "1h")]
)
def test_only_newer_claude_gets_an_hour_on_bedrock(fake, model, ttl):
    sent = accepted(fake, CONVERSE, conversation(CONVERSE, model=model), ttl="1h")
    assert {point.get("ttl") for point in sent.values()} == {ttl}


@on(CHAT, RESPONSES)
def test_twelve_hours_only_on_responses(fake, api):
    sent = accepted(fake, api, conversation(api), ttl="12h")
    assert {marker.get("ttl") for marker in sent.values()} == {"12h" if api is RESPONSES else None}


@pytest.mark.parametrize(("model", "marked"), [("gpt-5.5", False), ("gpt-5.6-sol", True), ("gpt-5.10", True)])
@on(CHAT, RESPONSES)
def test_versions_are_compared_as_numbers(fake, api, model, marked):
    assert bool(accepted(fake, api, conversation(api, model=model))) == marked


def test_a_refused_key_is_dropped(fake):
    fake.fail(422, "Extra inputs are not permitted", None, when=lambda body: "prompt_cache_key" in body)
    client, request = CHAT.client(fake), CHAT.request(SYSTEM, model="gpt-4.1")
    with pytest.warns(cachewrap.CacheWarning, match="refused"):
        for _ in range(4):
            CHAT.call(client, request)
    assert [received.body for received in fake.requests[5:]] == [request, request]


@on(*MARKING)
def test_passing_refusals_stop_nothing(fake, api):
    client = api.client(fake)
    with pytest.warns(cachewrap.CacheWarning, match="refused"):
        for _ in range(5):
            fake.fail(400, "Unable to download the file.")
            api.ask(client, SYSTEM)
            assert any(change.startswith("marked") for change in api.ask(client, SYSTEM).changes)


def test_refusals_of_one_kind_of_prompt_leave_the_others_marked(fake):
    client = MESSAGES.client(fake)
    fake.fail(400, "No cache_control here", None, when=lambda body: markers(body) and "Odd" in str(body))
    with pytest.warns(cachewrap.CacheWarning, match="refused"):
        changes = [MESSAGES.ask(client, system).changes for system in [f"Odd. {prose(2000, 1)}"] * 4 + [SYSTEM]]
    assert [request.status for request in fake.requests] == [400, 200] * 3 + [200, 200]
    assert list(map(bool, changes)) == [False] * 4 + [True]


@pytest.mark.parametrize(
    ("api", "field"), [(Api("chat", "openai", "llama", "vllm"), "cache_salt"), (CHAT, "prompt_cache_key")]
)
def test_a_scope_is_on_every_request_whatever_is_refused(fake, api, field):
    warnings.filterwarnings("ignore", ".*refused a")
    client = api.client(fake, scope="tenant")
    fake.fail(400, "Bad", times=9)
    for request in [api.request(SYSTEM)] * 12 + [api.request(SYSTEM) | {"messages": [{"role": "user", "content": 7}]}]:
        with contextlib.suppress(openai.BadRequestError):
            api.open(client, request)
    assert len({request.body[field] for request in fake.requests}) == 1


def test_what_code_execution_called_is_never_marked(fake):
    request = MESSAGES.request(SYSTEM)
    by_code = CALL["content"][0] | {"caller": {"type": "code_execution_20260120", "tool_id": "s1"}}
    request["messages"] += [CALL | {"content": [by_code]}, result(text(prose(500)))]
    assert list(accepted(fake, MESSAGES, request)) == ["messages.0.content.0", "system.0"]
