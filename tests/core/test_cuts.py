"""Prompts built as one string: the planner finds the last stable line, and a cut keeps every character."""

import json
import random

import pytest
from helpers.apis import CHAT, CONVERSE, MARKING, MESSAGES, RESPONSES, on, prose
from helpers.wire import rows, share_of_uncached, texts

RULES = prose(3000, "rules").replace("\n\n", "\n")


@on(*MARKING)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_any_line_end_will_do(fake, api, ending):
    client, rules = api.client(fake), f"Née à 東京 🚚\n{RULES}".replace("\n", ending)
    for name in ("Ann", "Bob", "Cy"):
        last = api.ask(client, system := f"{rules}{ending}You help {name}.")
    assert last.read_tokens > 2990
    assert texts(fake.requests[-1])[0] == ("system", system)
    assert len(rows(fake.requests[-1])[0][1]) == 2 + (api is CONVERSE) * 2  # there a breakpoint is a part too


@on(MESSAGES, RESPONSES, CONVERSE)
def test_a_text_that_grows_is_written_once(fake, wait, api):
    client = api.client(fake)
    for task in range(3):
        text = ""
        for step in range(8):
            text += f"{prose(700, (task, step))}\n"
            last = api.ask(client, RULES, [f"{text}What next?"])
            wait(5)
    assert texts(fake.requests[-1])[-1] == ("user", f"{text}What next?")
    assert last.read_tokens > 3000 + 7 * 695
    assert last.write_tokens < 720


@on(MESSAGES, RESPONSES)
def test_once_documents_have_come_back_a_new_one_is_cut_on_first_sight(fake, wait, api):
    client = api.client(fake)
    for document in range(4):
        calls = [api.ask(client, None, [f"{prose(3000, document)}\nQuestion {n}?"]) for n in range(3)]
        wait(5)
    assert [call.read_tokens >= 3000 for call in calls] == [False, True, True]


def test_many_documents_in_any_order_are_each_written_once(fake, wait):
    client, jobs = MESSAGES.client(fake), [(document, n) for document in range(40) for n in range(5)]
    random.Random(0).shuffle(jobs)
    for document, n in jobs:
        MESSAGES.ask(client, None, [f"Read this.\n{prose(1500, document)}\nQuestion {n}?"])
        wait(0.5)
    assert share_of_uncached(fake.requests) < 0.42  # 0.33 if every document's first use were known for what it is


def test_nothing_is_cut_that_is_too_short_to_be_cached(fake):
    client = MESSAGES.client(fake)
    for n in range(4):
        MESSAGES.ask(client, f"{prose(200)}\n{prose(3000, n)}")
    assert [len(rows(request)[0][1]) for request in fake.requests] == [1] * 4


@on(MESSAGES, RESPONSES)
def test_a_last_message_that_is_not_kept_is_not_written(fake, wait, api):
    client, history = api.client(fake), [prose(1500)]
    for turn in range(6):
        last = api.ask(client, None, [*history[:-1], [history[-1], RULES]])
        history += ["Next.", prose(600, turn)]
        wait(5)
    assert last.uncached_tokens > 2990
    assert last.read_tokens >= 1500 + 4 * 600


def test_spare_breakpoints_go_to_the_system_prompt_before_tiny_blocks(fake):
    client = MESSAGES.client(fake)
    MESSAGES.ask(client, prose(7000), [["One.", "Two.", "Three.", "Four."]])
    assert MESSAGES.ask(client, prose(7000), ["Another."]).read_tokens == 7000


@pytest.mark.filterwarnings("ignore:.*keep losing the cache")
def test_routes_are_told_apart_by_what_stays_the_same(fake):
    client = MESSAGES.client(fake)
    routes = [MESSAGES.ask(client, f"{prose(500, n)}\n\n{prose(2000, f'policy {n % 3}')}").route for n in range(30)]
    assert len(set(routes[15:])) == 3
    assert routes[-3:] == routes[-6:-3]


ARTICLE = prose(1500, "article").replace("\n\n", " ").removesuffix("x.") + " ledger."
QUESTIONS = ["Who wrote it?", "When was that?", "Is it true?"]


def cut_texts(fake, form):
    """The blocks of the last of three texts that differ only in their question."""
    client = MESSAGES.client(fake)
    for question in QUESTIONS:
        MESSAGES.ask(client, None, [form(question)])
    [(_, parts)] = rows(fake.requests[-1])
    assert "".join(part["text"] for part in parts) == form(QUESTIONS[-1])
    return [part["text"] for part in parts]


@pytest.mark.parametrize(
    ("form", "last"),
    [
        (lambda q: f"{ARTICLE} {q}", " Is it true?"),
        (lambda q: json.dumps({"article": ARTICLE, "question": q}), ' "question": "Is it true?"}'),
        (lambda q: "Read: " + json.dumps({"a": {"b": ARTICLE, "c": q}}, separators=(",", ":")), '"c":"Is it true?"}}'),
    ],
    ids=["prose", "JSON", "compact JSON"],
)
def test_a_text_with_no_line_end_is_cut_between_sentences_or_members(fake, form, last):
    assert cut_texts(fake, form)[1:] == [last]
    assert fake.requests[-1].read_tokens > 1400


@pytest.mark.parametrize(
    "form",
    [
        lambda q: json.dumps({"article": f"{ARTICLE} {q}"}),
        lambda q: json.dumps({"text": json.dumps({"article": ARTICLE, "question": q})}),
        lambda q: json.dumps([ARTICLE, q]),
        lambda q: repr({"article": f"{ARTICLE} {q}"}),
        lambda q: f"ask({json.dumps({'article': ARTICLE, 'question': q})})",
        lambda q: f"```\n{ARTICLE} {q}\n```",
        lambda q: f'She wrote "{ARTICLE} {q}"',
        lambda q: f"She wrote '{ARTICLE} {q}'",
        lambda q: f"She wrote \u201c{ARTICLE} {q}\u201d",
        lambda q: f"> {ARTICLE} {q}",
        lambda q: f"seven\t{ARTICLE} {q}\topen",
        lambda q: f"seven,{ARTICLE} {q},open",
    ],
)
def test_nothing_is_cut_inside_a_string_code_a_quotation_or_a_row_of_data(fake, form):
    assert len(cut_texts(fake, form)) == 1


@on(CHAT, RESPONSES)
def test_a_tools_result_is_never_cut(fake, api):
    client = api.client(fake)
    for number in range(4):
        request, result = api.request(None, ["Read the log.", {}]), f"{prose(2000)}\n{prose(200, number)}"
        if api is CHAT:
            request["messages"].append({"role": "tool", "tool_call_id": "c1", "content": result})
        else:
            request["input"].append({"type": "function_call_output", "call_id": "c1", "output": result})
        assert not any(change.startswith("cut") for change in api.call(client, request).changes)
