"""Each reason for a miss, planted in each dialect where it applies."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers.apis import ALL, CHAT, CONVERSE, GATEWAY, GEMINI, MESSAGES, RESPONSES, Api, clock, on, prose
from helpers.sdks import Host, message
from helpers.wire import marker_count

import cachewrap

HANDBOOK = prose(5000, "handbook")
TURNS = [prose(500, turn) for turn in range(9)]
SYSTEM_AT = {"messages": "system", "converse": "system[0]", "gemini": "system_instruction[0]", "responses": "input[0]"}
TOOLS_AT = {"converse": "toolConfig.tools"}


def system_place(api):
    return SYSTEM_AT.get(api.name, "messages[0]")


def turn_place(api, index):
    return {
        "messages": f"messages[{index}]",
        "converse": f"messages[{index}].content[0]",
        "gemini": f"contents[{index}].parts[0]",
        "responses": f"input[{index + 1}]",
    }.get(api.name, f"messages[{index + 1}]")


def edited(text, line):
    lines = text.split("\n")
    lines[line - 1] += " Changed."
    return "\n".join(lines)


def named(stats):
    return stats.miss.reason, stats.miss.place


@on(*ALL)
def test_a_first_use_is_named_and_new_turns_are_no_miss(fake, api):
    client = api.client(fake)
    first, *later = (api.ask(client, HANDBOOK, TURNS[:length]) for length in (1, 3, 5))
    assert (named(first), first.miss.tokens) == (("first_use", None), 0)
    assert [stats.miss for stats in later] == [None, None]
    assert api.ask(client, HANDBOOK, ["Another conversation."]).miss is None


@on(*ALL)
def test_below_the_minimum(fake, api):
    assert named(api.ask(api.client(fake), prose(200))) == ("below_minimum", None)


@on(*ALL)
def test_expired_says_after_how_long_and_what_it_cost(fake, wait, api):
    client = api.client(fake)
    api.ask(client, HANDBOOK, TURNS[:1])
    wait(2400)
    miss = api.ask(client, HANDBOOK, TURNS[:3]).miss
    assert (miss.reason, miss.tokens) == ("expired", 5500)
    assert "idle for 40 min" in miss.detail
    assert ('ttl="1h"' in miss.fix) == (api in (MESSAGES, CONVERSE, GATEWAY))
    assert 0.005 < miss.cost < 0.06


@on(*ALL)
@pytest.mark.parametrize(("tools", "what"), [("axc", "changed"), ("axbc", "was added"), ("ac", "was removed")])
def test_which_tool_changed(fake, api, tools, what):
    client = api.client(fake)
    api.ask(client, HANDBOOK, TURNS[:1], "abc")
    miss = api.ask(client, HANDBOOK, TURNS[:3], tools).miss
    assert (miss.reason, miss.detail) == ("tools_changed", f"{TOOLS_AT.get(api.name, 'tools')}[1] {what}")


@on(*ALL)
@pytest.mark.parametrize("line", [3, 41])
@pytest.mark.parametrize("turns", [TURNS[:3], ["Another conversation."]], ids=["same conversation", "another"])
def test_which_system_line_changed(fake, api, line, turns):
    client = api.client(fake)
    api.ask(client, HANDBOOK, TURNS[:1])
    stats = api.ask(client, edited(HANDBOOK, line), turns)
    assert named(stats) == ("system_changed", f"{system_place(api)}, line {line}")


@on(*ALL)
def test_a_line_that_has_just_been_moved_is_named_where_the_caller_has_it(fake, api):
    client = api.client(fake)
    for length in (1, 3):
        stats = api.ask(client, f"Hello.\n\n{clock()}\n\n{HANDBOOK}", TURNS[:length])
    assert named(stats) == ("system_changed", f"{system_place(api)}, line 3")
    assert "now moves it" in stats.miss.detail and not stats.miss.fix


@on(*ALL)
def test_which_earlier_message_changed_among_interleaved_conversations(fake, api):
    client = api.client(fake)
    other = [prose(500, ("other", turn)) for turn in range(7)]
    for length in (3, 5, 7):
        api.ask(client, HANDBOOK, TURNS[:length])
        api.ask(client, HANDBOOK, other[:length])
    stats = api.ask(client, HANDBOOK, [*TURNS[:2], edited(TURNS[2], 5), *TURNS[3:]])
    assert named(stats) == ("message_changed", f"{turn_place(api, 2)}, line 5")
    assert api.ask(client, HANDBOOK, [*other, "Yes.", "Thanks."]).miss is None


@on(*ALL)
def test_only_the_key_order_changed(fake, api):
    client = api.client(fake)
    api.ask(client, HANDBOOK, [TURNS[0], {"z": 1, "a": 2}, *TURNS[2:5]])
    stats = api.ask(client, HANDBOOK, [TURNS[0], {"a": 2, "z": 1}, *TURNS[2:7]])
    assert stats.miss.reason == "key_order"
    assert stats.miss.place.startswith(turn_place(api, 1))


@on(*ALL)
def test_history_trimmed(fake, api):
    client = api.client(fake)
    api.ask(client, HANDBOOK, TURNS[:7])
    assert named(api.ask(client, HANDBOOK, TURNS[2:9])) == ("history_trimmed", turn_place(api, 0))


@pytest.mark.parametrize(
    ("api", "setting", "name"),
    [
        (MESSAGES, lambda level: {"output_config": {"effort": level}}, "output_config.effort"),
        (CHAT, lambda level: {"reasoning_effort": level}, "reasoning_effort"),
        (RESPONSES, lambda level: {"text": {"verbosity": level}}, "text.verbosity"),
        (
            CONVERSE,
            lambda level: {"additionalModelRequestFields": {"output_config": {"effort": level}}},
            "additionalModelRequestFields.output_config",
        ),
        (
            GEMINI,
            lambda level: {"config": {"thinking_config": {"thinking_level": level}}},
            "generationConfig.thinkingConfig",
        ),
    ],
    ids=["messages", "chat", "responses", "converse", "gemini"],
)
def test_which_setting_changed(fake, api, setting, name):
    client = api.client(fake)
    api.ask(client, HANDBOOK, TURNS[:3], **setting("medium"))
    assert named(api.ask(client, HANDBOOK, TURNS[:5], **setting("low"))) == ("setting_changed", name)


@on(MESSAGES, CONVERSE)
def test_beyond_the_lookback_of_the_callers_own_marker(fake, api):
    client = api.client(fake, mode="observe")
    for turns in ([["Hello."]], [["Hello."], "Hi.", [f"Result {number}." for number in range(30)]]):
        request = api.request(HANDBOOK, turns)
        parts = request["messages"][-1]["content"]
        if api is CONVERSE:
            parts.append({"cachePoint": {"type": "default"}})
        else:
            parts[-1]["cache_control"] = {"type": "ephemeral"}
        stats = api.call(client, request)
    assert named(stats) == ("beyond_lookback", "messages[0].content[0]")


@on(CHAT, RESPONSES)
def test_the_providers_own_breakpoint_looks_back_only_to_the_ends_of_messages(fake, api):
    client = api.client(fake, mode="observe")
    api.ask(client, HANDBOOK, [TURNS[:2]])
    stats = api.ask(client, HANDBOOK, [TURNS[:3]])
    assert (stats.read_tokens, stats.miss.reason) == (0, "beyond_lookback")


@on(GEMINI)
def test_shared_text_that_only_seems_to_reach_the_minimum(fake, api):
    """Its characters take three bytes each, so its share of the prompt's tokens is overestimated."""
    client, system = api.client(fake), prose(3500) + "東" * 1600
    api.ask(client, system)
    miss = api.ask(client, system, [prose(2000, "long")]).miss
    assert (fake.requests[0].input_tokens < 4096, miss.reason) == (True, "below_minimum")


@on(*ALL)
def test_sent_before_the_first_write_was_readable(fake, api):
    client, fake.first_token_delay = api.client(fake, hold=0), 0.5
    api.ask(client, "Load the SDK's lazy modules.")
    first = threading.Thread(target=api.ask, args=(client, HANDBOOK, ["One?"]))
    first.start()
    while len(fake.requests) < 2:
        first.join(0.005)
    stats = api.ask(client, HANDBOOK, ["Two?"])
    first.join()
    assert (stats.miss.reason, stats.read_tokens or 0) == ("too_early", 0)


OTHER_MODELS = {
    "messages": "claude-opus-4-8",
    "gateway": "anthropic/claude-opus-4.8",
    "gemini": "gemini-3.7-flash",
    "converse": "us.anthropic.claude-opus-4-8",
}


@on(*ALL)
def test_the_model_was_switched(fake, api):
    client = api.client(fake)
    api.ask(client, HANDBOOK, TURNS[:1])
    stats = api.ask(client, HANDBOOK, TURNS[:3], model=OTHER_MODELS.get(api.name, "gpt-6-sol"))
    assert named(stats) == ("route_switched", "model")


@on(MESSAGES, CHAT, RESPONSES, GEMINI)
def test_the_key_was_switched(fake, api):
    for key in ("one", "two"):
        stats = api.ask(cachewrap.wrap(fake.client(api.kind, api_key=key)), HANDBOOK, TURNS[:1])
    assert named(stats) == ("route_switched", "API key or endpoint")


@pytest.mark.parametrize("model", ["meta.llama3-70b-instruct-v1:0", "anthropic.claude-3-haiku-20240307-v1:0"])
def test_unsupported(fake, model):
    assert named(CONVERSE.ask(CONVERSE.client(fake), HANDBOOK, model=model)) == ("unsupported", None)


@on(*ALL)
def test_the_provider_missed_an_unchanged_prefix(fake, api):
    client = api.client(fake)
    api.ask(client, HANDBOOK, TURNS[:1])
    fake.advance(4000)  # for the provider only
    assert named(api.ask(client, HANDBOOK, TURNS[:3])) == ("provider_miss", None)


@on(*ALL)
def test_unknown_when_the_conversation_was_never_seen(fake, api):
    assert named(api.ask(api.client(fake), HANDBOOK, TURNS[:5])) == ("unknown", None)


@pytest.mark.parametrize("diagnostics", [False, True])
def test_claudes_own_diagnosis_is_asked_for_only_when_turned_on_and_is_quoted(diagnostics):
    host = Host(message(cache_read_input_tokens=0, cache_creation_input_tokens=5600))
    client = host.anthropic(diagnostics=diagnostics)
    MESSAGES.ask(client, HANDBOOK, TURNS[:1], "ab")
    host.reply |= {"id": "msg_2", "diagnostics": {"cache_miss_reason": {"type": "tools_changed"}}}
    assert "the provider reports tools_changed" in MESSAGES.ask(client, HANDBOOK, TURNS[:3], "ax").miss.detail
    assert host.body.get("diagnostics") == ({"previous_message_id": "msg_1"} if diagnostics else None)


@pytest.mark.parametrize("diagnostics", [False, True])
def test_gpts_own_diagnosis_is_asked_for_only_when_turned_on_and_is_quoted(diagnostics):
    usage = {"input_tokens": 5600, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 5600}}
    host = Host({"id": "resp_1", "output": [], "usage": usage})
    client = host.openai(diagnostics=diagnostics)
    RESPONSES.ask(client, HANDBOOK, TURNS[:1], "ab")
    host.reply |= {"id": "resp_2", "prompt_cache_diagnostics": {"type": "cache_miss", "reason": "tools_changed"}}
    assert "the provider reports tools_changed" in RESPONSES.ask(client, HANDBOOK, TURNS[:3], "ax").miss.detail
    compared = host.body.get("prompt_cache_options", {}).get("comparison_response_id")
    assert compared == ("resp_1" if diagnostics else None)


def test_text_is_shown_only_when_asked_for_and_never_logged(fake, tmp_path):
    log = tmp_path / "calls.jsonl"

    def second_miss(**options):
        client = MESSAGES.client(fake, store=cachewrap.MemoryStore(), log=log, **options)
        fake.advance(4000)
        prompts = (f"{HANDBOOK[:80]}\nYou are serving {name} today.\n{HANDBOOK}" for name in ("Ann", "Bob"))
        return [MESSAGES.ask(client, prompt).miss for prompt in prompts][1]

    hidden, shown = second_miss(), second_miss(show_text=True)
    assert (hidden.text, "Ann" in repr(hidden)) == (None, False)
    assert (
        shown.text == "You are serving Ann today. -> You are serving Bob today. (volatile pattern: ^You are serving .*)"
    )
    assert not any(word in log.read_text() for word in ("Ann", "serving", HANDBOOK[:20]))


def test_a_route_that_keeps_losing_money_warns_once_without_its_text(fake):
    client = MESSAGES.client(fake)
    with pytest.warns(cachewrap.CacheWarning, match="keep losing the cache.*system, line 2 varies") as caught:
        for number in range(40):
            MESSAGES.ask(client, f"{HANDBOOK[:80]}\nYou are serving {'x' * number} today.\n{HANDBOOK}")
    assert len(caught) == 1
    assert "serving" not in str(caught[0].message)


def agent_with_a_clock(api, client, wait):
    wait(86_400 - time.time() % 86_400 + 1)
    with cachewrap.step() as run:
        for turn in range(5):
            last = api.ask(client, f"{clock(form='%H:%M')}\n\n{HANDBOOK}", TURNS[: 2 * turn + 1], stream=turn % 2)
            wait(60)
    return run.cache_stats, last


@on(*ALL)
def test_observe_sends_requests_untouched_and_estimates_what_on_saves(fake, wait, api):
    agent_with_a_clock(api, api.client(fake, mode="off"), wait)
    observed, last = agent_with_a_clock(api, api.client(fake, mode="observe"), wait)
    assert [request.body for request in fake.requests[:5]] == [request.body for request in fake.requests[5:]]
    assert marker_count(fake.requests[-1]) == 0
    assert any(change.startswith("moved") for change in last.changes)
    if api is not CHAT:  # whose untouched streams report no usage
        actual, _ = agent_with_a_clock(api, api.client(fake, scope="new"), wait)
        assert observed.could_save == pytest.approx(observed.cost - actual.cost, rel=0.1)


def test_observe_names_a_prefix_that_nothing_marks(fake):
    client = MESSAGES.client(fake, mode="observe")
    assert [MESSAGES.ask(client, HANDBOOK).miss.reason for _ in range(2)] == ["first_use", "unmarked"]


@on(MESSAGES, CONVERSE)
def test_a_start_that_is_shared_for_the_first_time_is_no_fault(fake, api):
    client = api.client(fake)
    systems = (f"{HANDBOOK}\n\n{prose(3000, version)}" for version in ("one", "two"))
    _, second = (api.ask(client, system, ["A question."]) for system in systems)
    assert any(change.startswith("cut") for change in second.changes)
    assert named(second) == ("first_use", None)
    assert 4900 < second.prompt.stable_end < 5100


def test_a_read_of_only_the_chat_template_is_no_hit(fake):
    api = Api("chat", "openai", "local", "llamacpp")
    client, misses = api.client(fake), []
    for question in ("One?", "Two?"):
        fake.garble({"prompt_tokens": 5010, "prompt_tokens_details": {"cached_tokens": 4}, "completion_tokens": 1})
        misses.append(api.ask(client, HANDBOOK, [question]).miss)
    assert [(miss.reason, round(miss.tokens, -2)) for miss in misses] == [("first_use", 0), ("provider_miss", 5000)]


def test_a_call_that_waited_for_its_writer_was_not_too_early(fake):
    client, fake.first_token_delay = MESSAGES.client(fake), 0.5
    MESSAGES.ask(client, "Load the SDK's lazy modules.")
    fake.garble({"input_tokens": 2, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 5000}, times=None)
    with ThreadPoolExecutor(4) as pool:
        calls = list(pool.map(lambda n: MESSAGES.ask(client, HANDBOOK, [f"Why {n}?"], stream=True), range(4)))
    assert {call.miss.reason for call in calls if call.held} == {"provider_miss"}


def test_a_change_to_a_conversation_that_had_expired_anyway_is_not_the_cause(fake, wait):
    client = MESSAGES.client(fake)
    MESSAGES.ask(client, HANDBOOK, TURNS[:5])
    wait(2400)
    assert MESSAGES.ask(client, HANDBOOK, [edited(TURNS[0], 1), *TURNS[1:7]]).miss.reason == "expired"


def test_reasoning_content_that_is_taken_out_of_a_reply_is_a_changed_message(fake):
    api = Api("chat", "openai", "deepseek-v4-flash", "deepseek")
    client, request = api.client(fake), api.request(HANDBOOK, TURNS[:5])
    request["messages"][2]["reasoning_content"] = prose(900)
    api.call(client, request)
    fake.garble({"prompt_tokens": 8500, "prompt_cache_hit_tokens": 5500, "completion_tokens": 1})
    assert named(api.ask(client, HANDBOOK, TURNS[:7])) == ("message_changed", "messages[2]")


@pytest.mark.parametrize(
    "again",
    [
        {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": TURNS[2]}]},
        {"content": TURNS[2], "is_error": None, "tool_use_id": "c1", "type": "tool_result"},
    ],
)
def test_shapes_that_the_provider_treats_alike_are_alike(fake, again):
    client = MESSAGES.client(fake)
    for length, result in ((5, {"type": "tool_result", "tool_use_id": "c1", "content": TURNS[2]}), (7, again)):
        request = MESSAGES.request(HANDBOOK, [TURNS[0], {"a": 1}, *TURNS[2:length]])
        request["messages"][2]["content"] = [result]
        stats = MESSAGES.call(client, request)
    assert stats.prompt.stable_end == pytest.approx(fake.requests[0].input_tokens, rel=0.01)


@on(*ALL)
def test_the_cache_is_warm_until_it_expires(fake, wait, api):
    client = api.client(fake)
    with cachewrap.step() as run:
        first = api.ask(client, HANDBOOK, TURNS[:1])
        wait(first.expires - time.time() - 20)
        second = api.ask(client, HANDBOOK, TURNS[:3])
    assert second.read_tokens >= 5000
    assert run.cache_stats.expires == second.expires > first.expires
    wait(second.expires - time.time() + 20)
    assert not api.ask(client, HANDBOOK, TURNS[:5]).read_tokens


@on(*ALL)
def test_a_call_that_left_no_entry_has_no_expiry(fake, api):
    assert api.ask(api.client(fake), prose(200)).expires is None
