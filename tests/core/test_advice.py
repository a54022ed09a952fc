"""Advice names the real loss, and following it lowers the bill."""

import base64
import json
import re
import sys

import pytest
from helpers.apis import ALL, BINDING, CHAT, GEMINI, MESSAGES, Api, on, prose
from helpers.wire import share_of_uncached

import cachewrap
from cachewrap.testing import assert_stable_prefix

pytestmark = pytest.mark.filterwarnings("ignore:.*keep losing the cache")
POLICY = prose(5000, "policy")
SHAPES = {
    "retrieved text": (lambda n: (f"{prose(1000, n)}\n\n{POLICY}", [f"Why {n}?"]), "system, line 1", "system, line 21"),
    "a name": (lambda n: (f"You help {'AB' * n}.\n{POLICY}", [f"Why {n}?"]), "system, line 1", "system, line 2"),
    "one long line": (lambda n: (f"Help {n}. {POLICY}".replace("\n", " "), ["Why?"]), "system", "system"),
    "blocks": (lambda n: ([prose(1000, n), POLICY], [f"Why {n}?"]), "system[0], line 1", "system[1], line 1"),
    "in a turn": (lambda n: (None, [f"Case {n}.\n{POLICY}\nWhy {n}?"]), "messages[0], line 1", "messages[0], line 2"),
    "in a later turn": (lambda n: (None, [f"Case {n}.", "Go on.", POLICY]), "messages[0]", "messages[2], line 1"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_identical_text_behind_what_varies_is_out_of_order(fake, shape):
    client, (arguments, varies, same) = MESSAGES.client(fake), SHAPES[shape]
    *_, last = (MESSAGES.ask(client, *arguments(n)) for n in range(4))
    assert (last.miss.reason, last.miss.place) == ("out_of_order", varies)
    assert re.search(rf"follows at {re.escape(same.partition(', ')[0])}", last.miss.detail)
    assert last.miss.tokens == pytest.approx(5000, rel=0.05)


@on(*ALL)
def test_the_dollars_are_what_moving_the_text_saves(fake, wait, api):
    def run(arrange):
        client = api.client(fake, store=cachewrap.MemoryStore())
        calls = [(api.ask(client, arrange(prose(500, n)), [f"Why {n}?"]), wait(20))[0] for n in range(20)]
        return sum(call.cost for call in calls), sum(call.miss.cost for call in calls if call.miss)

    before, claimed = run(lambda found: f"{found}\n\n{POLICY}")
    after, _ = run(lambda found: f"{POLICY}\n\n{found}")
    assert claimed == pytest.approx(before - after, rel=0.2)


def test_a_question_ahead_of_a_document_that_recurs(fake):
    client = MESSAGES.client(fake)
    asked = (f"Question {n}?\n\n{prose(4000, n % 5)}" for n in range(15))
    misses = [MESSAGES.ask(client, "Answer briefly, from the text.", [text]).miss for text in asked]
    assert {(miss.reason, miss.tokens // 100) for miss in misses[10:]} == {("out_of_order", 40)}


@pytest.mark.parametrize("join", [list, "\n\n".join])
def test_new_text_that_is_already_last_is_no_miss_and_passes_the_guard(fake, join):
    client = MESSAGES.client(fake)
    with assert_stable_prefix():
        calls = [MESSAGES.ask(client, join([POLICY, prose(1000, n)]), [f"Why {n}?"]) for n in range(6)]
    assert [call.miss for call in calls[2:]] == [None] * 4


def test_the_guard_fails_text_that_is_out_of_order(fake):
    client = MESSAGES.client(fake)
    with pytest.raises(AssertionError, match="identical text follows"), assert_stable_prefix():
        [MESSAGES.ask(client, [prose(1000, n), POLICY]) for n in range(3)]


def test_the_frame_of_a_table_is_not_taken_for_text_that_could_move(fake):
    client = MESSAGES.client(fake)
    tables = (json.dumps([{"id": f"{n}/{row}", "state": "open"} for row in range(300)], indent=1) for n in range(5))
    *_, last = (MESSAGES.ask(client, POLICY, [table]) for table in tables)
    assert last.miss is None


def test_a_long_line_that_changes_at_its_end_is_told_to_break(fake):
    client, line = MESSAGES.client(fake), POLICY.replace("\n", " ").replace(" depot ", "|")
    *_, last = (MESSAGES.ask(client, f"{line} Help {name}.") for name in "ABC")
    assert "line break" in last.miss.fix
    *_, last = (MESSAGES.ask(client, f"{line}\nHelp {name}.") for name in "ABC")
    assert last.miss is None


def test_the_pattern_that_is_offered_works(fake):
    def last(**options):
        client = MESSAGES.client(fake, store=cachewrap.MemoryStore(), **options)
        return [MESSAGES.ask(client, f"Customer (name): {name}\n{POLICY}") for name in ("Ann", "Bob", "Cy")][-1]

    pattern = re.search(r"volatile pattern: (.*)\)$", last(show_text=True).miss.text)[1]
    assert last(volatile=pattern).read_tokens >= 4990


def test_a_cut_that_is_withheld_gives_both_ways_out(fake):
    def last(system, **options):
        client = BINDING.client(fake, store=cachewrap.MemoryStore(), **options)
        return [BINDING.ask(client, system(f"Folder: {name}")) for name in "ABC"][-1]

    miss = last(lambda line: f"{POLICY}\n{line}").miss
    assert (miss.reason, miss.place) == ("unmarked", f"system, line {len(POLICY.splitlines()) + 1}")
    assert "replays_thinking=False" in miss.fix
    assert last(lambda line: [POLICY, line]).miss is None
    assert last(lambda line: f"{POLICY}\n{line}", replays_thinking=False).miss is None


def test_thinking_that_the_caller_strips_is_not_a_trimmed_history(fake):
    client = MESSAGES.client(fake)
    for step in range(1, 4):
        messages = [{"role": "user", "content": "Go."}]
        for n in range(step):
            thought = [{"type": "thinking", "thinking": prose(300, n), "signature": "s"}] * (n == step - 1)
            reply = {"role": "assistant", "content": [*thought, {"type": "text", "text": prose(50, n)}]}
            messages += [reply, {"role": "user", "content": prose(2000, n)}]
        last = MESSAGES.call(client, MESSAGES.request(POLICY) | {"messages": messages})
    assert (last.miss.reason, last.miss.place) == ("message_changed", "messages[3].content[0]")
    assert "reasoning" in last.miss.fix


def test_the_first_entry_is_kept_alive_behind_longer_ones(fake, wait):
    client = MESSAGES.client(fake, ttl="5m")
    for name in "AAAAB":
        last = MESSAGES.ask(client, [POLICY, f"You help {name}."], [prose(300, name)])
        wait(100)
    assert (last.miss, last.read_tokens) == (None, 5000)


def test_one_changed_byte_of_a_file_is_a_changed_message(fake):
    client, pdf = MESSAGES.client(fake), b"%PDF-1.4 " + b"total 100 " * 20_000
    for data in (pdf, pdf, pdf[:77_777] + b"9" + pdf[77_778:]):
        source = {"type": "base64", "media_type": "application/pdf", "data": base64.b64encode(data).decode()}
        content = [{"type": "document", "source": source}, {"type": "text", "text": POLICY}]
        last = MESSAGES.call(client, MESSAGES.request() | {"messages": [{"role": "user", "content": content}]})
    assert (last.miss.reason, last.miss.place) == ("message_changed", "messages[0].content[0]")


def test_a_changed_beta_header_is_named_if_the_cache_was_lost_with_it(fake):
    client = MESSAGES.client(fake)
    client.beta.messages.create(**MESSAGES.request(POLICY), betas=["one"])
    fake.garble({"input_tokens": 2, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 5000})
    miss = client.beta.messages.create(**MESSAGES.request(POLICY), betas=["one", "two"]).cache_stats.miss
    assert (miss.reason, miss.place) == ("setting_changed", "anthropic-beta")


def test_a_server_tools_results_are_no_miss(fake):
    client = MESSAGES.client(fake)
    MESSAGES.ask(client, POLICY)
    fake.garble(
        {"input_tokens": 30_000, "cache_read_input_tokens": 10_000, "server_tool_use": {"web_search_requests": 1}}
    )
    assert MESSAGES.ask(client, POLICY).miss is None


def test_instructions_that_go_behind_the_input_are_named(fake):
    api = Api("responses", "openai", "gpt-6.2-sol")
    client = api.client(fake)
    *_, last = (api.ask(client, None, [prose(2000)], instructions=POLICY) for _ in range(2))
    assert (last.miss.reason, last.miss.place) == ("unmarked", "instructions")
    assert last.miss.tokens == pytest.approx(5000, rel=0.05)
    [api.ask(client, POLICY, [prose(2000)]) for _ in range(2)]
    assert share_of_uncached(fake.requests[-1:]) < 0.15


def test_where_tools_follow_the_system_prompt_a_change_in_it_is_told_to_leave(fake):
    api = Api("chat", "openai", "deepseek-v4-flash", "deepseek")
    client, tools = api.client(fake), [f"tool_{n}" for n in range(40)]
    api.ask(client, f"{POLICY}\nFolder: a", tools=tools)
    fake.garble({"prompt_tokens": 9000, "prompt_cache_hit_tokens": 4992, "completion_tokens": 1})
    miss = api.ask(client, f"{POLICY}\nFolder: b", tools=tools).miss
    assert (miss.reason, "first user message" in miss.fix) == ("system_changed", True)


def test_a_call_is_named_by_the_applications_line(fake):
    client, request = MESSAGES.client(fake), MESSAGES.request(POLICY)
    stats, line = client.messages.create(**request).cache_stats, sys._getframe().f_lineno
    assert stats.site.endswith(f"test_advice.py:{line}")


def test_another_application_on_the_same_client_is_not_a_change(fake):
    client = MESSAGES.client(fake)
    for n in range(3):
        MESSAGES.ask(client, POLICY, [f"Task {n}."], tools=["a", "b"])
        summary = MESSAGES.ask(client, None, [prose(4000, n)])
    assert summary.miss.reason == "first_use"


def test_a_closing_message_that_is_not_kept_is_out_of_order_and_no_trimmed_history(fake):
    client, history = MESSAGES.client(fake), [prose(1500)]
    for turn in range(4):
        last = MESSAGES.ask(client, None, [*history[:-1], [history[-1], POLICY]])
        history += ["Next.", prose(600, turn)]
    assert (last.miss.reason, round(last.miss.tokens, -2)) == ("out_of_order", 5000)


@on(*ALL)
def test_text_with_many_bytes_a_token_is_not_taken_for_a_miss(fake, api):
    client, system = api.client(fake), "東京の倉庫から荷物を送ります。\n" * 1500
    first = api.ask(client, system, [prose(3000, 1)])
    calls = [api.ask(client, system, turns) for turns in ([prose(3000, 1), "Yes.", prose(3000, 2)], [prose(9000)])]
    assert (first.miss.reason, [call.miss for call in calls]) == ("first_use", [None, None])


def test_an_option_that_wins_back_only_a_part_of_the_loss_comes_second(fake):
    client, history = BINDING.client(fake), [prose(4000, turn) for turn in range(7)]
    *_, last = (BINDING.ask(client, f"{POLICY}\nBudget: {n}", history[: 2 * n + 1]) for n in range(4))
    assert last.miss.option is None
    assert re.match(r"Keep system.*a part of this.*replays_thinking=False", last.miss.fix)


def test_a_first_call_gets_no_advice_about_its_own_breakpoints(fake):
    miss = MESSAGES.ask(MESSAGES.client(fake), POLICY, [prose(9000)], cache_control={"type": "ephemeral"}).miss
    assert (miss.reason, miss.fix) == ("first_use", "")


def test_keep_alive_is_not_offered_for_a_pause_that_its_pings_would_not_pay_for(fake, wait):
    client = CHAT.client(fake)
    CHAT.ask(client, POLICY)
    wait(6 * 3600)
    miss = CHAT.ask(client, POLICY).miss
    assert (miss.reason, miss.fix) == ("expired", "")


def test_a_stored_cache_is_not_offered_for_one_miss_among_hits(fake):
    client = GEMINI.client(fake)
    [GEMINI.ask(client, POLICY, [f"Why {n}?"]) for n in range(3)]
    fake.advance(4000)
    miss = GEMINI.ask(client, POLICY).miss
    assert (miss.reason, miss.fix) == ("provider_miss", "")


def test_a_history_that_was_cut_in_one_large_step_is_not_told_to_do_so(fake):
    client, history = MESSAGES.client(fake), [prose(1500, turn) for turn in range(13)]
    MESSAGES.ask(client, POLICY, history[:11])
    miss = MESSAGES.ask(client, POLICY, ["A summary.", *history[9:]]).miss
    assert (miss.reason, miss.fix) == ("history_trimmed", "")


@pytest.mark.parametrize("edit", [{"tools": ()}, {"system": f"Be brief.\n{POLICY}"}], ids=["tools", "system"])
def test_a_changed_setting_does_not_hide_an_edit(fake, edit):
    client, history = CHAT.client(fake), [prose(500, turn) for turn in range(5)]
    request = {"system": POLICY, "tools": ["look"]}
    CHAT.ask(client, turns=history[:3], parallel_tool_calls=True, **request)
    miss = CHAT.ask(client, turns=history, **request | edit).miss
    assert miss.reason == ("tools_changed" if "tools" in edit else "system_changed")
    assert miss.detail.endswith(", and parallel_tool_calls changed")
    assert miss.fix.endswith(". Keep parallel_tool_calls the same in all calls that share a prefix.")


def test_settings_that_change_together_are_each_named_once(fake):
    client, history = CHAT.client(fake), [prose(500, turn) for turn in range(5)]
    CHAT.ask(client, POLICY, history[:3], ["look"], parallel_tool_calls=True, prompt_cache_key="a")
    miss = CHAT.ask(client, POLICY, history, ["look"], prompt_cache_key="b").miss
    assert miss.fix.count("parallel_tool_calls") == miss.fix.count("prompt_cache_key") == 1


def test_a_first_image_has_no_fix_and_taking_it_out_again_has_a_place(fake):
    client, history = MESSAGES.client(fake), [[prose(1000, turn)] for turn in range(7)]
    MESSAGES.ask(client, POLICY, history[:3])
    request = MESSAGES.request(POLICY, history[:5])
    image = {"type": "image", "source": {"type": "url", "url": "https://files.example/plan.png"}}
    request["messages"][4]["content"].append(image)
    added = MESSAGES.call(client, request).miss
    assert (added.place, added.fix) == ("images", "")
    removed = MESSAGES.ask(client, POLICY, history).miss
    assert removed.reason == "message_changed"
    assert removed.place.startswith("messages[4]")


def test_a_reminder_on_the_newest_turn_is_not_blamed_for_a_changed_setting(fake):
    client, history = CHAT.client(fake), [prose(500, turn) for turn in range(5)]
    CHAT.ask(client, POLICY, [*history[:2], [history[2], "Be brief."]], prompt_cache_key="a")
    miss = CHAT.ask(client, POLICY, history, prompt_cache_key="b").miss
    assert (miss.reason, miss.place) == ("setting_changed", "prompt_cache_key")
