"""What moves, where to, and above all what never does."""

import json

import pytest
from helpers.apis import (
    ALL,
    BINDING,
    CHAT,
    CONVERSE,
    GATEWAY,
    GEMINI,
    MARKING,
    MESSAGES,
    RESPONSES,
    Api,
    clock,
    on,
    prose,
)
from helpers.wire import lines, rows, texts, tool_names

import cachewrap

HANDBOOK = prose(5000, "handbook")


def with_line(line):
    return f"You are a parcel agent.\n\n{line}\n\n{HANDBOOK}"


def history(turn):
    return [prose(300, index) for index in range(2 * turn + 1)]


@on(MESSAGES, CHAT, RESPONSES)
def test_a_clock_is_learned_and_follows_the_history_with_its_current_value(fake, api):
    client = api.client(fake)
    first, _, third = [api.ask(client, with_line(now := clock()), history(turn)) for turn in range(3)]
    assert not any("moved" in change for change in first.changes)
    assert texts(fake.requests[-1])[-1] == ("system", now)
    assert texts(fake.requests[-1])[0] == ("system", f"You are a parcel agent.\n\n{HANDBOOK}")
    assert third.read_tokens > 5900
    assert any("line 3, after the history" in change for change in third.changes)


@on(CONVERSE, GATEWAY, GEMINI)
def test_without_late_system_messages_a_clock_stays_in_the_system_prompt(fake, api):
    client = api.client(fake)
    last = [api.ask(client, with_line(now := clock()), history(turn)) for turn in range(4)][-1]
    role, system = texts(fake.requests[-1])[0]
    assert (role, system.splitlines()[-1]) == ("system", now)
    assert 4900 < last.read_tokens < 5100
    assert "anywhere" in last.miss.fix


@on(CONVERSE, GATEWAY)
def test_what_precedes_a_moved_line_is_marked_by_the_call_that_first_moves_it(fake, api):
    client, turns = api.client(fake), ["Where is it?", "One moment.", prose(300), "Still looking.", prose(300, 1)]
    *_, third = (api.ask(client, with_line(clock()), turns[: 2 * turn + 1]) for turn in range(3))
    assert third.read_tokens > 4900


@on(CONVERSE, GATEWAY, GEMINI)
def test_anywhere_lets_it_ride_on_the_users_turn(fake, api):
    client = api.client(fake, reorder="anywhere")
    last = [api.ask(client, with_line(now := clock()), history(turn)) for turn in range(4)][-1]
    assert texts(fake.requests[-1])[-1] == ("user", f"{history(3)[-1]}\n\n{now}")
    assert last.read_tokens > 6400


@on(*ALL)
def test_declared_text_moves_from_the_first_call(fake, api):
    client = api.client(fake, volatile=r"^Mood: .*")
    for mood in ("calm", "cross"):
        last = api.ask(client, with_line(f"Mood: {mood}"), [f"I am {mood}."])
        assert lines(fake.requests[-1])[-2] == ("system", f"Mood: {mood}")
    assert last.read_tokens > 4900


@on(*ALL)
def test_declared_user_text_goes_to_the_end_of_its_own_message(fake, api):
    client = api.client(fake, volatile=r"^Ticket: .*")
    api.ask(client, "Be brief.", [f"Ticket: one\n{HANDBOOK}", "Noted.", "Ticket: two\nAnd this?"])
    assert texts(fake.requests[0])[1:] == [
        ("user", f"{HANDBOOK}\n\nTicket: one"),
        ("assistant", "Noted."),
        ("user", "And this?\n\nTicket: two"),
    ]


@on(*ALL)
def test_reorder_false_adds_markers_only(fake, api):
    client = api.client(fake, reorder=False, volatile=r"^Current time.*")
    for turn, tools in enumerate(("abc", "cab", "bca")):
        api.ask(client, with_line(now := clock()), history(turn), tools)
    assert texts(fake.requests[-1])[0] == ("system", with_line(now))
    assert tool_names(fake.requests[-1]) == list("bca")


@on(*ALL)
def test_the_same_tools_keep_their_cached_order_and_none_comes_back(fake, api):
    client = api.client(fake)
    first = api.ask(client, HANDBOOK, history(0), "cab")
    second = api.ask(client, HANDBOOK, history(1), "bca")
    third = api.ask(client, HANDBOOK, history(2), "bc")
    assert [tool_names(request) for request in fake.requests] == [list("cab"), list("cab"), list("bc")]
    assert second.read_tokens == first.input_tokens
    assert third.miss.reason == "tools_changed"


@on(*MARKING)
def test_a_template_is_cut_once_where_its_stable_part_ends(fake, api):
    client = api.client(fake)
    for number in range(3):
        text = f"{HANDBOOK}\n\nGrade this:\n\n{prose(200, number)}"
        last = api.ask(client, None, [text])
    assert [part["text"] for part in rows(fake.requests[-1])[0][1] if "text" in part] == [
        f"{HANDBOOK}\n\nGrade this:\n\n",
        prose(200, 2),
    ]
    assert last.read_tokens > 5000


@on(MESSAGES, BINDING)
@pytest.mark.parametrize("in_system", [True, False], ids=["system", "user"])
def test_a_stable_start_is_read_from_the_third_call_however_much_follows_it(fake, api, in_system):
    client = api.client(fake, replays_thinking=False)
    for number in range(3):
        text = f"{HANDBOOK}\n\n{prose(900, number)}"
        last = (
            api.ask(client, text, [["One.", "Two."]]) if in_system else api.ask(client, None, [[text, "One.", "Two."]])
        )
    assert 5000 < last.read_tokens < 5100


def test_a_string_stays_a_string_for_a_server_without_markers(fake):
    api = Api("chat", "openai", "local-model", "llamacpp")
    client = api.client(fake)
    for turn in range(3):
        last = api.ask(client, with_line(clock()), [f"{HANDBOOK}\n\n{turn}"])
    assert [type(message["content"]) for message in fake.requests[-1].body["messages"]] == [str, str]
    assert last.read_tokens > 4800


@pytest.mark.parametrize(
    ("options", "store", "leaves"),
    [({}, None, False), ({}, False, True), ({"reorder": "anywhere"}, None, True)],
    ids=["stored", "not stored", "anywhere"],
)
def test_text_leaves_instructions_only_if_it_is_not_stored_or_that_is_allowed(fake, options, store, leaves):
    client = RESPONSES.client(fake, **options)
    extra = {} if store is None else {"store": store}
    for turn in range(3):
        RESPONSES.ask(client, None, history(turn), instructions=with_line(now := clock()), **extra)
    assert (now not in fake.requests[-1].body.get("instructions", "")) == leaves
    assert ("system", now) in lines(fake.requests[-1])


def test_anywhere_lets_instructions_be_shared_between_conversations(fake):
    plain, anywhere = (RESPONSES.client(fake, reorder=reorder, scope=str(reorder)) for reorder in (True, "anywhere"))
    for question in ("One?", "Two?", "Three?"):
        missed, hit = (RESPONSES.ask(client, None, [question], instructions=HANDBOOK) for client in (plain, anywhere))
    assert (missed.read_tokens, missed.miss.place, "anywhere" in missed.miss.fix) == (0, "instructions", True)
    assert hit.read_tokens == 5000


def test_a_date_that_never_changes_stays_while_the_clock_beside_it_moves(fake):
    client = MESSAGES.client(fake)
    for turn in range(3):
        MESSAGES.ask(client, with_line(f"Knowledge cutoff: 2026-03-01\n\n{(now := clock())}"), history(turn))
    assert lines(fake.requests[-1])[1] == ("system", "Knowledge cutoff: 2026-03-01")
    assert lines(fake.requests[-1])[-1] == ("system", now)


@on(*ALL)
def test_key_order_in_schemas_and_arguments_is_untouched(fake, api):
    request = api.request(HANDBOOK, ["Go.", {"zeta": 1, "alpha": 2}, "Done."], "ba")
    request = json.loads(json.dumps(request).replace('"properties": {}', '"properties": {"steps": {}, "answer": {}}'))
    api.call(api.client(fake), request)
    sent = json.dumps(fake.requests[0].body)
    assert sent.index("steps") < sent.index("answer")
    assert sent.index("zeta") < sent.index("alpha")


@on(MESSAGES, CHAT)
def test_a_system_message_in_mid_conversation_stays_where_it_is(fake, api):
    client = api.client(fake, volatile=r"^Reminder.*")
    request = api.request(HANDBOOK, history(1))
    request["messages"].insert(-2, {"role": "system", "content": "Reminder: 10:05"})
    api.call(client, request)
    assert [role for role, _ in texts(fake.requests[0])] == ["system", "user", "system", "assistant", "user"]


def test_nothing_learned_in_one_scope_is_used_in_another(fake):
    client = MESSAGES.client(fake)
    for tenant, turn in (("a", 0), ("a", 1), ("b", 2)):
        with cachewrap.step(scope=tenant):
            last = MESSAGES.ask(client, with_line(clock()), history(turn), "cab" if tenant == "a" else "abc")
    assert [change for change in last.changes if not change.startswith("marked")] == []


def test_a_question_that_follows_examples_is_cut_too(fake):
    client = MESSAGES.client(fake)
    for number in range(3):
        last = MESSAGES.ask(client, None, ["An example.", "Its answer.", f"{HANDBOOK}\n\nGrade number {number}."])
    assert last.read_tokens > 5000


@pytest.mark.parametrize("workers", [1, 2])
def test_conversations_whose_turns_share_a_template_keep_their_own_prefix(fake, workers):
    clients = [MESSAGES.client(fake, store=cachewrap.MemoryStore()) for _ in range(workers)]
    for number in range(4):
        turns = []
        for turn in range(4):
            turns.append(f"{prose(600, 'template')}\n\n{prose(100, (number, turn))}")
            last = MESSAGES.ask(clients[turn % workers], HANDBOOK, turns)
            turns.append(prose(100, ("reply", number, turn)))
    assert last.read_tokens == fake.requests[-2].input_tokens


@on(CHAT, RESPONSES)
def test_lines_of_two_roles_each_follow_the_history_in_their_own(fake, api):
    request = api.request(None, history(1))
    turns = request.get("messages") or request["input"]
    turns[:0] = [{"role": role, "content": with_line(f"{role} time: 10:00")} for role in ("system", "developer")]
    api.call(api.client(fake, volatile=r"^\w+ time: .*"), request)
    sent = fake.requests[0].body.get("messages") or fake.requests[0].body["input"]
    assert sent[-2:] == [{"role": role, "content": f"{role} time: 10:00"} for role in ("system", "developer")]


@on(*MARKING)
def test_changing_text_that_is_last_already_is_cut_off_and_not_moved(fake, api):
    client = api.client(fake, volatile="^Mood: .*")
    for mood in ("calm", "cross"):
        last = api.ask(client, system := f"{HANDBOOK}\nMood: {mood}\n")
        assert texts(fake.requests[-1])[0] == ("system", system)
    assert last.read_tokens > 4900


@on(*ALL)
@pytest.mark.parametrize("ending", ["Translate this into French:", "**Input:**\n", "<document>"])
def test_nothing_lands_where_it_would_be_taken_for_the_subject(fake, api, ending):
    text = f"Mood: 10:00\n\n{HANDBOOK}\n\n{ending}"
    api.ask(api.client(fake, volatile="^Mood: .*", reorder="anywhere"), text, [text])
    assert texts(fake.requests[0]) == [("system", text), ("user", text)]
