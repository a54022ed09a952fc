"""What moves, where to, and above all what never does."""

import json

import pytest
from apis import ALL, BINDING, CHAT, CONVERSE, GATEWAY, GEMINI, MARKING, MESSAGES, RESPONSES, Api, on, prose
from wire import lines, rows, texts, tool_names

import cachewrap
from cachewrap._core import volatile

HANDBOOK = prose(5000, "handbook")


def with_line(line):
    return f"You are a parcel agent.\n\n{line}\n\n{HANDBOOK}"


def clock(turn):
    return f"Current time: 2027-01-02 10:{turn:02}:00 UTC"


def history(turn):
    return [prose(300, index) for index in range(2 * turn + 1)]


@on(MESSAGES, CHAT, RESPONSES)
def test_b1_a_clock_is_learned_and_follows_the_history_with_its_current_value(fake, api):
    client = api.client(fake)
    first, _, third = (api.ask(client, with_line(clock(turn)), history(turn)) for turn in range(3))
    assert not any("moved" in change for change in first.changes)
    assert texts(fake.requests[-1])[-1] == ("system", clock(2))
    assert texts(fake.requests[-1])[0] == ("system", f"You are a parcel agent.\n\n{HANDBOOK}")
    assert third.read_tokens > 5900
    assert any("line 3, after the history" in change for change in third.changes)


@on(CONVERSE, GATEWAY, GEMINI)
def test_e4_without_late_system_messages_a_clock_stays_in_the_system_prompt(fake, api):
    client = api.client(fake)
    last = [api.ask(client, with_line(clock(turn)), history(turn)) for turn in range(4)][-1]
    role, system = texts(fake.requests[-1])[0]
    assert (role, system.splitlines()[-1]) == ("system", clock(3))
    assert 4900 < last.read_tokens < 5100
    assert "anywhere" in last.miss.fix


@on(CONVERSE, GATEWAY)
def test_what_precedes_a_moved_line_is_marked_by_the_call_that_first_moves_it(fake, api):
    client, turns = api.client(fake), ["Where is it?", "One moment.", prose(300), "Still looking.", prose(300, 1)]
    *_, third = (api.ask(client, with_line(clock(turn)), turns[: 2 * turn + 1]) for turn in range(3))
    assert third.read_tokens > 4900


@on(CONVERSE, GATEWAY, GEMINI)
def test_e4_anywhere_lets_it_ride_on_the_users_turn(fake, api):
    client = api.client(fake, reorder="anywhere")
    last = [api.ask(client, with_line(clock(turn)), history(turn)) for turn in range(4)][-1]
    assert texts(fake.requests[-1])[-1] == ("user", f"{history(3)[-1]}\n\n{clock(3)}")
    assert last.read_tokens > 6400


@on(*ALL)
def test_an_id_that_differs_between_conversations_goes_to_the_end_of_the_system_prompt(fake, api):
    client = api.client(fake)
    last = [api.ask(client, with_line(f"Customer id: {number}4a7"), [f"Question {number}"]) for number in range(3)][-1]
    assert lines(fake.requests[-1])[-2:] == [("system", "Customer id: 24a7"), ("user", "Question 2")]
    assert last.read_tokens > 4900


@on(*ALL)
def test_declared_text_moves_from_the_first_call(fake, api):
    client = api.client(fake, volatile=r"^Mood: .*")
    for mood in ("calm", "cross"):
        last = api.ask(client, with_line(f"Mood: {mood}"), [f"I am {mood}."])
        assert lines(fake.requests[-1])[-2] == ("system", f"Mood: {mood}")
    assert last.read_tokens > 4900


@on(*ALL)
def test_e4_declared_user_text_goes_to_the_end_of_its_own_message(fake, api):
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
        api.ask(client, with_line(clock(turn)), history(turn), tools)
    assert texts(fake.requests[-1])[0] == ("system", with_line(clock(2)))
    assert tool_names(fake.requests[-1]) == list("bca")


@on(*ALL)
def test_b4_the_same_tools_keep_their_cached_order_and_none_comes_back(fake, api):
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
    client = api.client(fake)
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
        last = api.ask(client, with_line(clock(turn)), [f"{HANDBOOK}\n\n{turn}"])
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
        RESPONSES.ask(client, None, history(turn), instructions=with_line(clock(turn)), **extra)
    assert (clock(2) not in fake.requests[-1].body.get("instructions", "")) == leaves
    assert ("system", clock(2)) in lines(fake.requests[-1])


def test_anywhere_lets_instructions_be_shared_between_conversations(fake):
    plain, anywhere = (RESPONSES.client(fake, reorder=reorder, scope=str(reorder)) for reorder in (True, "anywhere"))
    for question in ("One?", "Two?", "Three?"):
        missed, hit = (RESPONSES.ask(client, None, [question], instructions=HANDBOOK) for client in (plain, anywhere))
    assert (missed.read_tokens, missed.miss.place, "anywhere" in missed.miss.fix) == (0, "instructions", True)
    assert hit.read_tokens == 5000


@pytest.mark.parametrize(
    "template",
    [
        "Customer name: {word}",
        "Credit limit: {number}000000",
        "Order {id} was placed on {date}. It must be refunded.",
        "Refund the order\nplaced on {date} unless\nit has shipped.",
        "Deadlines:\n- Filing: {date}\n- Review: soon",
        "| id | date |\n|---|---|\n| 7 | {date} |",
        "```\nCreated: {date}\n```",
        "Reply in this format:\n\nDate: {date}",
        "<example>\nDate: {date}\n</example>",
        "The meeting is on {date}.\nIt cannot be moved.",
        "Current time: {date}\nYou are talking to {word}.",
    ],
)
def test_e2_changing_text_that_is_not_a_standalone_date_time_or_id_never_moves(fake, template):
    client = MESSAGES.client(fake)
    for number, word in enumerate(("Ann", "Bob", "Cyd"), 1):
        system = with_line(template.format(word=word, number=number, date=f"2027-01-0{number}", id=f"a1b2c3d{number}"))
        MESSAGES.ask(client, system, [f"Question {number}"])
        assert texts(fake.requests[-1])[0] == ("system", system)


def test_e2_a_date_that_never_changes_stays_while_the_clock_beside_it_moves(fake):
    client = MESSAGES.client(fake)
    for turn in range(3):
        MESSAGES.ask(client, with_line(f"Knowledge cutoff: 2026-03-01\n\n{clock(turn)}"), history(turn))
    assert lines(fake.requests[-1])[1] == ("system", "Knowledge cutoff: 2026-03-01")
    assert lines(fake.requests[-1])[-1] == ("system", clock(2))


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Be kind.\nCurrent time: 10:05\nBe brief.", "Current time: 10:05"),
        ("Be kind.\r\n\r\nCurrent time: 10:05\r\n\r\nBe brief.", "Current time: 10:05\r"),
        (
            "Be kind.\n    Today is Saturday, January 2nd, 2027.\n    Be brief.",
            "    Today is Saturday, January 2nd, 2027.",
        ),
        ("**Date:** 02/01/2027\n\nBe brief.", "**Date:** 02/01/2027"),
        ("Now: 2027-01-02T10:05:00.123+01:00\n\nBe brief.", "Now: 2027-01-02T10:05:00.123+01:00"),
        ("Be kind.\n\nPlan: gold\nsession_id: 81\n\nBe brief.", "Plan: gold\nsession_id: 81"),
        ("Request: req_8fa3K2m9Qz\n\nBe brief.", "Request: req_8fa3K2m9Qz"),
        ("# Role\nBe kind.\n\n# Time\n2027-01-02 10:05 UTC\n\n# Rules\nBe brief.", "# Time\n2027-01-02 10:05 UTC"),
        ("# Context\nDate: 2027-01-02\n\nBe brief.", "Date: 2027-01-02"),
        (
            "Be kind.\n<env>\nOS: linux\nDate: 2027-01-02\n</env>\nBe brief.",
            "<env>\nOS: linux\nDate: 2027-01-02\n</env>",
        ),
        ("<now>10:05</now>\nBe brief.", "<now>10:05</now>"),
        ("Be kind.\n\n2027-01-02\n\nBe brief.", None),
        ("Run this.\n\n    Date: 2027-01-02\n\nBe brief.", None),
        ("Be kind.\n\n1. Today is 2027-01-02.\n2. Be brief.", None),
        ("<notes>\n" + "Some prose. And more.\n" * 3 + "Date: 2027-01-02\n</notes>", None),
    ],
)
def test_what_stands_alone(text, found):
    split = text.split("\n")
    assert ["\n".join(split[span.start : span.stop]) for span in volatile.standalone(split)] == [found] * bool(found)


@on(*ALL)
def test_e1_b5_key_order_in_schemas_and_arguments_is_untouched(fake, api):
    request = api.request(HANDBOOK, ["Go.", {"zeta": 1, "alpha": 2}, "Done."], "ba")
    request = json.loads(json.dumps(request).replace('"properties": {}', '"properties": {"steps": {}, "answer": {}}'))
    api.call(api.client(fake), request)
    sent = json.dumps(fake.requests[0].body)
    assert sent.index("steps") < sent.index("answer")
    assert sent.index("zeta") < sent.index("alpha")


@on(MESSAGES, CHAT)
def test_e5_a_system_message_in_mid_conversation_stays_where_it_is(fake, api):
    client = api.client(fake, volatile=r"^Reminder.*")
    request = api.request(HANDBOOK, history(1))
    request["messages"].insert(-2, {"role": "system", "content": "Reminder: 10:05"})
    api.call(client, request)
    assert [role for role, _ in texts(fake.requests[0])] == ["system", "user", "system", "assistant", "user"]


def test_e6_nothing_learned_in_one_scope_is_used_in_another(fake):
    client = MESSAGES.client(fake)
    for tenant, turn in (("a", 0), ("a", 1), ("b", 2)):
        with cachewrap.step(scope=tenant):
            last = MESSAGES.ask(client, with_line(clock(turn)), history(turn), "cab" if tenant == "a" else "abc")
    assert [change for change in last.changes if not change.startswith("marked")] == []


@pytest.mark.parametrize("partial", [[], ["I can"]], ids=["same body", "continued"])
def test_a_retry_with_a_fallback_credit_is_laid_out_as_the_refused_request_was(fake, partial):
    client = MESSAGES.client(fake)
    for turn, tools in enumerate(("cab", "bca", "abc")):
        MESSAGES.ask(client, with_line(clock(turn)), history(turn), tools)
    retry = {"model": "claude-opus-4-8", "extra_body": {"fallback_credit_token": "credit"}}
    MESSAGES.ask(client, with_line(clock(2)), [*history(2), *partial], "abc", **retry)
    refused, retried = fake.requests[-2:]
    assert texts(retried) == [*texts(refused), *(("assistant", text) for text in partial)]
    assert tool_names(retried) == tool_names(refused) == list("cab")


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
