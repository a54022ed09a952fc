"""What a response says beside its counters, for the explanation of a miss."""

import pytest
from helpers.apis import CHAT, MESSAGES, RESPONSES
from helpers.sdks import Host, chunk, completion, message, message_events

from cachewrap._dialects.gemini import GENERATE
from cachewrap._dialects.reader import evidence
from cachewrap._stats.attach import linked

DROPPED = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch", "path": "messages.1.content.0"}
REMOVED = {"type": "reasoning", "action": "removed", "reason": "prefix_mismatch", "id": "rs_1"}


def record(create, request, stream=False):
    result = create(**request, stream=stream)
    return linked(list(result)[-1] if stream else result)


def dropped(record):
    return evidence(record.about, has_waited=False).dropped


def claude(reply, stream=False):
    create = Host(message_events(reply, output_tokens=1) if stream else reply).anthropic().beta.messages.create
    return record(create, MESSAGES.request("Be brief."), stream)


def gpt(stream=False, **fields):
    reply = {"id": "resp_1", "output": [], "usage": {"input_tokens": 9, "output_tokens": 1}} | fields
    host = Host([{"type": "response.completed", "response": reply}] if stream else reply)
    return record(host.openai().responses.create, RESPONSES.request("Be brief."), stream)


@pytest.mark.parametrize("stream", [False, True])
def test_each_reason_for_dropped_reasoning_is_read(stream):
    others = [DROPPED | {"type": "thinking_mismatch_allowed"}, DROPPED | {"reason": "model_binding_mismatch"}]
    said = dropped(claude(message() | {"input_transformations": [DROPPED, *others]}, stream))
    assert said == ["prefix_binding_mismatch", "model_binding_mismatch"]
    said = dropped(gpt(stream, input_transformations=[REMOVED, REMOVED | {"reason": "turn_boundary"}]))
    assert said == ["prefix_mismatch", "turn_boundary"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_gateway_names_its_upstream(stream):
    reply = completion() | {"provider": "Google"}
    host = Host([chunk(provider="Google", usage=reply["usage"])] if stream else reply)
    create = host.openai("https://openrouter.ai/api/v1").chat.completions.create
    assert record(create, CHAT.request("Be brief."), stream).text("provider") == "Google"


@pytest.mark.parametrize("stream", [False, True])
def test_counters_of_several_passes_are_told_apart(stream):
    one = {"type": "message", "input_tokens": 5, "output_tokens": 1}
    unused = {"web_search_requests": 0, "web_fetch_requests": 0}
    assert not claude(message(iterations=[one], server_tool_use=unused), stream).usage().passes
    assert claude(message(iterations=[one, one]), stream).usage().passes
    assert claude(message(server_tool_use=unused | {"web_fetch_requests": 1}), stream).usage().passes
    assert not gpt(stream, output=[{"type": "function_call"}, {"type": "shell_call"}]).usage().passes
    assert gpt(stream, output=[{"type": "shell_call"}, {"type": "shell_call_output"}]).usage().passes
    assert gpt(stream, output=[{"type": "web_search_call"}]).usage().passes


@pytest.mark.parametrize("fetched", [0, 500])
def test_what_a_gemini_tool_fetched_is_not_the_prompt(fetched):
    reply = {"usageMetadata": {"promptTokenCount": 9, "toolUsePromptTokenCount": fetched}}
    assert GENERATE.reader.has_passes(reply, reply["usageMetadata"]) == bool(fetched)
