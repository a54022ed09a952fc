"""Where markers go, and for how long, judged by what the fake provider bills."""

import contextlib
import warnings

import pytest
from helpers.apis import CHAT, CONVERSE, GATEWAY, MARKING, MESSAGES, RESPONSES, Api, on, prose
from helpers.wire import marker_count, share_of_uncached, texts

import cachewrap

HANDBOOK = prose(3000, "handbook")


def chat(turns, seed=0, tokens=400):
    """The histories of a conversation that only ever appends."""
    history = [prose(tokens, (seed, turn)) for turn in range(2 * turns - 1)]
    return [history[: 2 * turn + 1] for turn in range(turns)]


@contextlib.contextmanager
def losing_the_cache():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*keep losing the cache")
        yield


@on(*MARKING)
def test_the_forty_turn_loop_writes_each_token_once_and_reads_it_ever_after(fake, wait, api):
    client, system, history = api.client(fake), prose(11_900), [prose(100)]
    with cachewrap.step() as loop:
        for turn in range(40):
            api.ask(client, system, history)
            history = [*history, prose(500, turn), prose(2000, turn)]
            wait(20)
    assert (loop.cache_stats.read_tokens, loop.cache_stats.write_tokens) == (2_320_500, 109_500)
    assert sum(request.read_tokens for request in fake.requests) == 2_320_500


@on(*MARKING)
def test_unique_documents_stop_being_written_and_their_instructions_are_read(fake, wait, api):
    client = api.client(fake)
    for number in range(15):
        last = api.ask(client, HANDBOOK, [prose(2000, number)])
        wait(15)
    assert (last.read_tokens, last.write_tokens) == (3000, 0)


def test_writing_starts_again_when_one_shot_traffic_turns_into_conversations(fake, wait):
    client = MESSAGES.client(fake)
    for number in range(15):
        MESSAGES.ask(client, HANDBOOK, [prose(400, number)])
        wait(15)
    assert fake.requests[-1].write_tokens == 0
    for seed in range(12):
        opener, follow_up = (MESSAGES.ask(client, HANDBOOK, history) for history in chat(2, ("again", seed)))
        wait(15)
    assert (opener.write_tokens, follow_up.read_tokens) == (400, 3400)


@on(*MARKING)
def test_a_second_question_about_a_document_reads_it_with_nothing_learned(fake, api):
    client, document = api.client(fake), prose(4000, "document")
    api.ask(client, HANDBOOK, [[document, "What is it about?"]])
    assert api.ask(client, HANDBOOK, [[document, "Who wrote it?"]]).read_tokens == 7000


@on(MESSAGES, CONVERSE)
def test_text_that_rides_on_the_newest_turn_is_left_unwritten(fake, wait, api):
    client = api.client(fake)
    for turn, history in enumerate(chat(10)):
        last = api.ask(client, HANDBOOK, [*history[:-1], [prose(2000, turn), history[-1]]])
        wait(30)
    assert last.uncached_tokens == 2400
    assert last.write_tokens == 800  # the previous question and its answer


@on(*MARKING)
def test_history_behind_a_block_that_always_changes_is_not_written(fake, wait, api):
    client = api.client(fake)
    with losing_the_cache():
        for turn, history in enumerate(chat(10)):
            last = api.ask(client, [HANDBOOK, prose(300, ("memories", turn))], history)
            wait(30)
    assert (last.read_tokens, last.write_tokens) == (3000, 0)
    assert last.miss.reason == "out_of_order"
    assert "[1]" in last.miss.place


@on(*MARKING)
def test_a_sliding_window_keeps_its_head_and_stops_writing_the_rest(fake, wait, api):
    client = api.client(fake)
    with losing_the_cache():
        for history in chat(12):
            last = api.ask(client, HANDBOOK, history[-5:])
            wait(30)
    assert (last.read_tokens, last.write_tokens, last.miss.reason) == (3000, 0, "history_trimmed")
    assert len(texts(fake.requests[-1])) == 6  # nothing that was dropped came back


def test_when_old_tool_output_is_elided_only_what_stays_is_written(fake, wait):
    client = MESSAGES.client(fake)
    with losing_the_cache():
        for history in chat(14):
            old = range(2, len(history) - 6, 2)
            last = MESSAGES.ask(
                client, HANDBOOK, [f"(elided {i})" if i in old else text for i, text in enumerate(history)]
            )
            wait(10)
    assert last.read_tokens > 6000
    assert last.write_tokens < 500


@on(MESSAGES, CONVERSE, RESPONSES)
@pytest.mark.parametrize("shared", [True, False], ids=["one worker", "a new worker"])
def test_a_turn_wider_than_the_lookback_still_reads_the_history(fake, api, shared):
    history = chat(2)[-1]
    api.ask(api.client(fake), HANDBOOK, history)
    client = api.client(fake, store=None if shared else cachewrap.MemoryStore())
    wide = [*history, "On it.", [f"Result number {number}." for number in range(30)]]
    assert api.ask(client, HANDBOOK, wide).read_tokens == 4200


def test_workers_that_share_nothing_keep_writing_for_each_other(fake, wait):
    clients = [MESSAGES.client(fake, store=cachewrap.MemoryStore()) for _ in range(5)]
    for seed in range(25):
        for turn, history in enumerate(chat(4, seed)):
            MESSAGES.ask(clients[(seed + turn) % 5], HANDBOOK, history)
            wait(10)
    assert [request.read_tokens for request in fake.requests[-4:]] == [3000, 3400, 4200, 5000]


def test_a_judge_and_an_agent_on_one_client_are_each_planned_for_what_they_do(fake, wait):
    client, rubric = MESSAGES.client(fake), prose(2000, "rubric")
    for turn, history in enumerate(chat(20)):
        agent = MESSAGES.ask(client, HANDBOOK, history)
        judge = MESSAGES.ask(client, rubric, [prose(1500, turn)])
        wait(15)
    assert (agent.uncached_tokens, agent.write_tokens) == (0, 800)
    assert (judge.read_tokens, judge.write_tokens) == (2000, 0)


def test_a_route_that_never_hits_does_not_cost_a_new_route_its_first_write(fake, wait):
    client = MESSAGES.client(fake)
    with losing_the_cache():
        for number in range(15):
            MESSAGES.ask(
                client, f"You answer from the notes below and from nothing else at all. {prose(2000, number)[:70] * 99}"
            )
            wait(20)
    assert fake.requests[-1].write_tokens == 0
    assert MESSAGES.ask(client, HANDBOOK).write_tokens >= 3000


@on(MESSAGES, CONVERSE)
def test_slow_conversations_get_the_long_lifetime_after_one_lapse(fake, wait, api):
    client = api.client(fake)
    for history in chat(6):
        api.ask(client, HANDBOOK, history)
        wait(600)
    assert [list(request.writes_by_ttl) for request in fake.requests] == [["5m"], *[["1h"]] * 5]
    assert all(request.read_tokens for request in fake.requests[2:])


def test_one_pause_among_many_quick_conversations_does_not_buy_the_long_lifetime(fake, wait):
    client = MESSAGES.client(fake)
    for seed in range(15):
        for turn, history in enumerate(chat(4, seed, tokens=100)):
            wait(400 if (seed, turn) == (12, 2) else 15)
            MESSAGES.ask(client, HANDBOOK, history)
    assert all(request.writes_by_ttl.get("1h", 0) in (0, 3000) for request in fake.requests)  # the head at most


def test_a_rarely_used_head_lives_long_while_its_quick_turns_do_not(fake, wait):
    client = MESSAGES.client(fake)
    for seed in range(6):
        wait(1200)
        for history in chat(3, seed):
            MESSAGES.ask(client, HANDBOOK, history)
            wait(20)
    assert [request.read_tokens for request in fake.requests[-3:]] == [3000, 3400, 4200]
    assert [request.writes_by_ttl for request in fake.requests[-3:]] == [{"5m": 400}, {"5m": 800}, {"5m": 800}]


@pytest.mark.parametrize(
    ("api", "ttl"), [(MESSAGES, "5m"), (MESSAGES, "1h"), (CONVERSE, "1h"), (RESPONSES, "12h")], ids=str
)
def test_a_fixed_ttl_is_the_only_one_used(fake, wait, api, ttl):
    client = api.client(fake, ttl=ttl)
    for history in chat(4):
        api.ask(client, HANDBOOK, history)
        wait(600)
    assert {name for request in fake.requests for name in request.writes_by_ttl} == {ttl}


def test_a_lifetime_over_an_hour_is_never_chosen_unasked(fake, wait):
    client = RESPONSES.client(fake)
    for history in chat(6):
        RESPONSES.ask(client, HANDBOOK, history)
        wait(3000)
    assert "12h" not in str([request.body for request in fake.requests])


@on(CHAT, RESPONSES)
def test_a_conversation_keeps_implicit_mode_and_gains_a_breakpoint_after_its_head(fake, wait, api):
    client = api.client(fake)
    for history in chat(5):
        api.ask(client, HANDBOOK, history)
        wait(20)
    assert all("prompt_cache_options" not in request.body for request in fake.requests)
    assert api.ask(client, HANDBOOK, ["A new conversation."]).read_tokens == 3000


def test_a_changed_setting_is_sent_as_given_and_the_head_is_still_read(fake):
    client, history = MESSAGES.client(fake), chat(2)
    first = MESSAGES.ask(client, HANDBOOK, history[0], ["look"], tool_choice={"type": "auto"})
    second = MESSAGES.ask(client, HANDBOOK, history[1], ["look"], tool_choice={"type": "any"})
    assert fake.requests[-1].body["tool_choice"] == {"type": "any"}
    assert second.read_tokens == first.input_tokens - 400
    assert (second.miss.reason, second.miss.place) == ("setting_changed", "tool_choice")


def test_a_prefix_near_the_minimum_is_marked_and_never_padded(fake):
    stats = CONVERSE.ask(CONVERSE.client(fake), prose(700))
    assert marker_count(fake.requests[0]) > 0
    assert (stats.input_tokens, stats.miss.reason) == (702, "below_minimum")
    assert "1,024" in stats.miss.detail


def test_an_opaque_arn_is_left_alone_until_its_model_is_named(fake):
    arn = "arn:aws:bedrock:us-east-1:111122223333:application-inference-profile/abc123"
    unknown = CONVERSE.ask(CONVERSE.client(fake), HANDBOOK, model=arn)
    named = CONVERSE.ask(CONVERSE.client(fake, model="claude-sonnet-4-6"), HANDBOOK, model=arn)
    assert (marker_count(fake.requests[0]), unknown.miss.reason) == (0, "unsupported")
    assert named.write_tokens > 3000
    assert fake.requests[0].path == fake.requests[1].path


def test_through_a_gateway_a_message_has_one_shape_on_every_turn(fake):
    client = GATEWAY.client(fake)
    for history in chat(4):
        GATEWAY.ask(client, HANDBOOK, history)
    assert {type(message["content"]) for request in fake.requests for message in request.body["messages"]} == {list}


OLDER = Api("chat", "openai", "gpt-5.2")


def test_a_key_is_short_the_same_in_every_worker_and_yields_to_the_callers(fake):
    for number in range(2):
        OLDER.ask(
            OLDER.client(fake, store=cachewrap.MemoryStore(), scope="alice@example.com"), HANDBOOK, [f"Q{number}"]
        )
    OLDER.ask(OLDER.client(fake), HANDBOOK, prompt_cache_key="mine")
    first, second, theirs = (request.body["prompt_cache_key"] for request in fake.requests)
    assert first == second
    assert len(first) <= 64
    assert "alice" not in first
    assert theirs == "mine"


def test_a_busy_prefix_is_spread_over_keys_and_each_conversation_keeps_its_own(fake, wait):
    client, keys = OLDER.client(fake), {}
    for seed in range(150):
        for turns in chat(3, seed, tokens=60):
            OLDER.ask(client, HANDBOOK, turns)
            keys.setdefault(seed, set()).add(fake.requests[-1].body["prompt_cache_key"])
            wait(1)
    assert all(len(own) == 1 for own in keys.values())
    assert 3 <= len(set.union(*keys.values())) <= 4  # sixty calls a minute


def test_a_gateway_that_writes_and_never_reads_stops_being_marked(fake, wait):
    client = MESSAGES.client(fake)
    never_read = {
        "input_tokens": 2,
        "cache_creation_input_tokens": 3000,
        "cache_read_input_tokens": 0,
        "output_tokens": 1,
    }
    fake.garble(never_read, times=None)
    with pytest.warns(cachewrap.CacheWarning, match="never reads") as caught:
        for _ in range(12):
            MESSAGES.ask(client, HANDBOOK)
            wait(5)
    assert (len(caught), marker_count(fake.requests[-1])) == (1, 0)
    wait(60)
    MESSAGES.ask(client, HANDBOOK)
    assert marker_count(fake.requests[-1]) > 0


def test_one_flush_of_the_providers_cache_stops_nothing(fake):
    client = MESSAGES.client(fake)
    for turn in range(3):
        fake.advance(4000 * (turn == 1))
        last = [MESSAGES.ask(client, None, chat(3, seed, tokens=1500)[turn]) for seed in range(10)]
    assert [stats.read_tokens for stats in last] == [4500] * 10


def test_a_store_too_small_for_the_traffic_stays_bounded_and_costs_no_more_than_fixed_markers(fake, wait):
    store = cachewrap.MemoryStore(max_bytes=100_000)
    client = MESSAGES.client(fake, store=store)
    for turn in range(3):
        for seed in range(70):
            MESSAGES.ask(client, HANDBOOK, chat(3, seed, tokens=200)[turn])
            wait(1)
    assert len(set(store.memory.index.values())) < 50
    assert share_of_uncached(fake.requests[-70:]) < 0.25
    assert all(request.read_tokens == 3600 for request in fake.requests[-70:])


def test_a_head_just_under_the_minimum_is_not_taken_for_a_gateway_that_never_reads(fake):
    client = MESSAGES.client(fake)
    for seed in range(12):
        MESSAGES.ask(client, prose(500), chat(1, seed)[0])
    *_, last = [MESSAGES.ask(client, prose(500), history) for history in chat(3, 11)[1:]]
    assert last.read_tokens == 1700


def test_a_history_behind_deferred_tools_is_read(fake):
    client = MESSAGES.client(fake)
    for turns in chat(3):
        request = MESSAGES.request(HANDBOOK, turns, tools=["a", "b"])
        request["tools"][-1]["defer_loading"] = True
        last = MESSAGES.call(client, request)
    assert last.read_tokens == fake.requests[-2].input_tokens


def test_a_pdf_on_converse_is_read_under_another_question(fake):
    client = CONVERSE.client(fake)
    for question in ("Who wrote it?", "Who read it?"):
        document = {"document": {"name": "a", "format": "pdf", "source": {"bytes": b"%PDF" + bytes(50_000)}}}
        messages = [{"role": "user", "content": [document, {"text": question}]}]
        last = CONVERSE.call(client, CONVERSE.request(HANDBOOK) | {"messages": messages})
    assert last.read_tokens >= 4000


@pytest.mark.parametrize(
    "api",
    [
        Api("responses", "openai", "anthropic/claude-sonnet-4.6", "openrouter"),
        Api("chat", "openai", "anthropic/claude-sonnet-4.6", "vercel"),
    ],
    ids=lambda api: api.provider,
)
def test_claude_is_cached_through_other_gateways(fake, api):
    client = api.client(fake)
    *_, last = (api.ask(client, HANDBOOK, turns) for turns in chat(3))
    assert last.read_tokens == fake.requests[-2].input_tokens


def test_a_busy_prompt_that_shares_only_its_head_keeps_one_routing_key(fake, wait):
    client = OLDER.client(fake)
    for seed in range(150):
        OLDER.ask(client, HANDBOOK, [prose(60, seed)])
        wait(0.5)
    assert len({request.body["prompt_cache_key"] for request in fake.requests}) == 1
