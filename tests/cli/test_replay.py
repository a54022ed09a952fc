"""What `cachewrap replay` says of a log, against what the fake provider bills for really sending it."""

import html
import json
import runpy
import socket
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pytest
from helpers.apis import ALL, BINDING, CONVERSE, MESSAGES, RESPONSES, clock, on, prose

import cachewrap
from cachewrap._cli import main
from cachewrap._cli.replay import arms as pricing

SAMPLE = Path(__file__).parents[2] / "examples" / "replay" / "sample_log.py"
URL = "https://api.anthropic.com/v1/messages"
MARKED = {"cache_control": {"type": "ephemeral"}}
HOSTS = {
    "messages": "api.anthropic.com",
    "gateway": "openrouter.ai",
    "converse": "bedrock-runtime.us-east-1.amazonaws.com",
    "gemini": "generativelanguage.googleapis.com",
}


@pytest.fixture
def replay(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")

    def run(lines, *arguments):
        (log := tmp_path / "log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        assert main(["replay", str(log), *map(str, arguments)]) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return run


def line(at, system, turns=("Hello.",), model="claude-sonnet-4-6", **more):
    request = MESSAGES.request(None, turns, model=model) | {"system": system}
    return {"time": None if at is None else 1_799_000_000 + at, "url": URL, "request": request, **more}


def marked(text):
    return [{"type": "text", "text": text, **MARKED}]


def chats(api, client, fake, wait):
    """Sends three conversations under a clock, one with a long pause. Gives the log and the bill."""
    log, start = [], len(fake.requests)
    for chat in range(3):
        turns = []
        for turn in range(5):
            turns.append(prose(150, (chat, turn)))
            api.open(client, api.request(f"{prose(5000)}\n{clock()}\n{prose(200)}", turns))
            url = f"https://{HOSTS.get(api.name, 'api.openai.com')}{fake.requests[-1].path}"
            log.append({"time": time.time(), "url": url, "request": fake.requests[-1].body})
            turns.append(prose(200, (chat, turn)))
            wait(2000 if (chat, turn) == (1, 2) else 40)
    wait(100_000)
    return log, sum(request.bill for request in fake.requests[start:])


def in_tokens(report, arm):
    """An arm's cost as the fake provider states it, where an uncached token costs 1."""
    uncached = report["arms"]["uncached"]
    return report["arms"][arm]["cost"] * uncached["input_tokens"] / uncached["cost"]


@on(*ALL, BINDING)
def test_each_arm_costs_what_really_sending_it_does(api, fake, wait, replay):
    warnings.filterwarnings("ignore", ".*add replays_thinking=False")
    log, as_sent = chats(api, fake.client(api.kind), fake, wait)
    report = replay(log, "--json")
    assert in_tokens(report, "as_sent") == pytest.approx(as_sent, rel=0.03)
    for arm in ("default", "best"):
        client = api.client(fake, store=cachewrap.MemoryStore(), **report["arms"][arm]["options"])
        assert in_tokens(report, arm) == pytest.approx(chats(api, client, fake, wait)[1], rel=0.03)


def test_the_callers_own_markers_count_and_leave_nothing_to_save(replay):
    log = [line(n * 10, marked(prose(5000)), [f"Question {n}?"]) for n in range(20)]
    arms = replay(log, "--json")["arms"]
    assert arms["as_sent"]["cost"] / arms["uncached"]["cost"] == pytest.approx((1.25 + 19 * 0.1) / 20, rel=0.01)
    printed = replay(log)
    assert printed.startswith("cachewrap would save nothing")
    assert "cachewrap.wrap(" not in printed


def test_a_loss_is_called_one(replay):
    assert "it would add $" in replay([line(n, prose(3000, n), [f"Question {n}?"]) for n in range(3)])


def test_entries_lapse_by_the_logs_clock_in_whatever_order_it_is_written(replay):
    log = [line(at, marked(prose(4000))) for at in (0, 200, 400, 800)]
    report = replay(log, "--json")
    assert report["arms"]["as_sent"]["read_tokens"] == pytest.approx(8000, abs=10)
    assert replay([log[n] for n in (2, 0, 3, 1)], "--json") == report


def test_with_no_times_the_spacing_is_stated_and_can_be_set(replay):
    log = [line(None, marked(prose(4000)))] * 3
    assert "no time for 3 calls. Assumed: ordinary calls 1 s apart" in replay(log)
    assert replay(log, "--json")["arms"]["as_sent"]["read_tokens"] > 7900
    assert replay(log, "--json", "--rate", 0.001)["arms"]["as_sent"]["read_tokens"] == 0


def test_a_prefix_just_under_the_minimum_is_not_cached(replay):
    reads = [replay([line(n, marked(prose(size))) for n in range(2)], "--json") for size in (1000, 1030)]
    assert [report["arms"]["as_sent"]["read_tokens"] > 0 for report in reads] == [False, True]


def usage(plain, read, written):
    counts = {"input_tokens": plain, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"usage": counts | {"output_tokens": 500}}


def test_counters_set_the_tokens_of_their_own_calls_and_of_the_rest(replay):
    system = marked(prose(4000))
    log = [line(0, system, response=usage(3, 0, 6000)), line(9, system, response=usage(3, 6000, 0)), line(20, system)]
    report = replay(log, "--json")
    assert report["arms"]["as_sent"]["input_tokens"] == pytest.approx(3 * 6003, abs=3)
    billed, simulated = report["calibration"]["billed"], report["calibration"]["simulated"]
    assert (billed["calls"], billed["read_tokens"]) == (2, 6000)
    assert billed["cost"] == pytest.approx((6 + 6000 * 1.35) * 3e-6)
    assert simulated["cost"] == pytest.approx(billed["cost"], rel=0.001)
    assert "The real cache did" not in replay(log)


@pytest.mark.parametrize(
    ("counters", "verdict", "price"), [((2, 4000, 0), "better", 0.1), ((2, 0, 4000), "worse", 1.25)]
)
def test_the_counters_are_the_bill_and_what_the_model_cannot_explain_is_no_saving(replay, counters, verdict, price):
    log = [line(n * 10, marked(prose(4000)), response=usage(*counters)) for n in range(3)]
    assert f"The real cache did {verdict}" in replay(log)
    report = replay(log, "--json")
    assert in_tokens(report, "as_sent") == pytest.approx(3 * (2 + 4000 * price))
    assert report["saving"]["share"] == pytest.approx(0, abs=0.005)


def test_counters_that_name_no_lifetime_are_billed_for_the_one_in_the_request(replay):
    system = [{"type": "text", "text": prose(4000), "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    assert in_tokens(replay([line(0, system, response=usage(0, 0, 4000))], "--json"), "as_sent") == pytest.approx(8000)


def test_an_automatic_cache_that_missed_is_not_taken_to_hit_once_wrapped(replay):
    url = "https://generativelanguage.googleapis.com/v1beta/models/gemini-3.8-flash:generateContent"
    body = {"contents": [{"role": "user", "parts": [{"text": prose(8000)}]}]}
    response = {"usageMetadata": {"promptTokenCount": 8000}}
    report = replay(
        [line(n * 10, "") | {"url": url, "request": body, "response": response} for n in range(4)], "--json"
    )
    assert report["arms"]["as_sent"]["read_tokens"] == report["arms"]["best"]["read_tokens"] == 0


@pytest.mark.parametrize(("gap", "writers"), [(0.001, 8), (0.3, 3), (5, 1)])
def test_a_write_is_unreadable_until_its_first_token_and_wrapped_calls_wait_for_it(replay, gap, writers):
    report = replay([line(n * gap, marked(prose(5000)), [f"Clause {n}?"]) for n in range(8)], "--json")
    assert in_tokens(report, "as_sent") == pytest.approx(5000 * (1.25 * writers + 0.1 * (8 - writers)), rel=0.01)
    assert in_tokens(report, "default") == pytest.approx(5000 * (1.25 + 0.1 * 7), rel=0.01)


@pytest.mark.parametrize(("lost", "covered"), [(4000, 0.75), (36_000, 0.25)])
def test_the_share_covered_is_stated_and_under_half_gives_no_saving(replay, lost, covered):
    log = [line(n * 10, prose(4000), response=usage(4000, 0, 0)) for n in range(3)]
    log += [line(40, "", response=usage(lost, 0, 0)) | {"request": None}, line(50, prose(4000), status=500)]
    report, printed = replay(log, "--json"), replay(log)
    assert report["covered"] == covered
    assert f"cover {covered:.0%} of the log's input tokens" in printed
    assert bool(report["saving"]) == bool(report["wrap"]) == ("would save" in printed) == (covered > 0.5)


def test_breakpoints_that_only_ever_write_are_replaced(replay):
    log = [line(n * 5, marked(prose(3000, n))) for n in range(30)]
    assert replay(log, "--json")["wrap"] == "client = cachewrap.wrap(client, breakpoints='replace')"


def test_tools_that_change_in_a_conversation_are_priced_as_append_only_really_sends_them(fake, wait, replay):
    turns, log = [prose(1500, n) for n in range(15)], []
    for n in range(8):
        tools = [
            {"name": f"tool_{k}", "description": prose(100, k), "input_schema": {"type": "object"}}
            for k in range(n + 1)
        ]
        log.append(line(n * 10, prose(3000), turns[: 2 * n + 1], BINDING.model))
        log[-1]["request"]["tools"] = tools
    report = replay(log, "--json")
    assert report["arms"]["best"]["options"] == {"append_only": True}
    client = MESSAGES.client(fake, store=cachewrap.MemoryStore(), append_only=True)
    for entry in log:
        client.messages.create(**entry["request"])
        wait(10)
    assert in_tokens(report, "best") == pytest.approx(sum(request.bill for request in fake.requests), rel=0.03)


def one_shots():
    return [line(n * 5, "Judge.", [f"{prose(3000)}\n{prose(300, n)}"], BINDING.model) for n in range(20)]


def test_an_option_that_needs_a_promise_comes_with_it(replay):
    printed = replay(one_shots())
    assert "client = cachewrap.wrap(client, replays_thinking=False)\n" in printed
    assert "your word that no reply's reasoning is ever sent back" in printed


@on(MESSAGES, RESPONSES)
def test_tools_that_were_removed_are_still_paid_for_under_append_only(api, fake, replay):
    def agent(client):
        turns, start = [], len(fake.requests)
        for turn in range(12):
            turns.append(prose(300, turn))
            api.open(client, api.request(prose(4000), turns, tools="abcdefgh"[: 8 - 2 * (turn // 3)]))
            turns.append(prose(50, turn))
        fake.advance(100_000)
        return fake.requests[start:]

    url = f"https://{HOSTS.get(api.name, 'api.openai.com')}"
    report = replay([{"url": url + one.path, "request": one.body} for one in agent(fake.client(api.kind))], "--json")
    assert report["arms"]["best"]["options"] == {"append_only": True}
    bill = sum(one.bill for one in agent(api.client(fake, append_only=True)))
    assert in_tokens(report, "best") == pytest.approx(bill, rel=0.03)


def test_no_promise_is_suggested_that_the_log_breaks(replay):
    later = line(200, "Chat.", ["Hello.", "Hi.", "And?"], BINDING.model)
    later["request"]["messages"][1]["content"] = [{"type": "thinking", "thinking": "", "signature": "s"}]
    stored = {"url": "https://api.openai.com/v1/responses", "request": RESPONSES.request(previous_response_id="r")}
    for other in (later, stored):
        assert "replays_thinking" not in replay([*one_shots(), other], "--json")["arms"]["best"]["options"]


def test_options_that_suit_only_the_start_of_a_long_log_are_dropped(replay, monkeypatch):
    monkeypatch.setattr(pricing, "SEARCHED", 3)
    start = [line(n * 1000, prose(3000)) for n in range(3)]
    assert replay(start, "--json")["arms"]["best"]["options"] == {"ttl": "1h"}
    turns = [prose(2000, n) for n in range(41)]
    rest = [line(3000 + n, prose(2000), turns[: 2 * n + 1]) for n in range(20)]
    arms = replay(start + rest, "--json")["arms"]
    assert arms["best"] == arms["default"]


def test_prompt_text_is_shown_only_when_asked_for_and_then_as_text(replay, tmp_path):
    label, page = "<b>[bold]Zebra\x1b owner", tmp_path / "page.html"
    log = [line(n * 5, f"Be brief.\n{label}: Quagga{n}\n{prose(3000)}") for n in range(12)]
    hidden = replay(log) + json.dumps(replay(log, "--json", "--html", page)) + page.read_text()
    assert "With --show-text" in hidden
    assert "Zebra" not in hidden and "Quagga" not in hidden

    report = replay(log, "--json", "--show-text", "--html", page)
    assert report["arms"]["best"]["cost"] < report["arms"]["default"]["cost"] / 2
    assert "Zebra" in report["wrap"]
    assert html.escape(report["wrap"], quote=False) in page.read_text()
    printed = replay(log, "--show-text")
    assert report["wrap"] in printed and "\x1b" not in printed


def test_what_is_behind_an_alias_can_be_named(replay):
    url = "https://bedrock-runtime.us-east-1.amazonaws.com/model/arn%3Aaws%3Aprofile%2Fabc/converse"
    body = {"system": [{"text": prose(3000)}], "messages": [{"role": "user", "content": [{"text": "Hello."}]}]}
    log = [{"time": 1_799_000_000 + n, "url": url, "request": body} for n in range(5)]
    assert replay(log, "--json")["arms"]["as_sent"]["cost"] is None
    assert "no call has a known price" in replay(log)
    assert f"wrap(client, model='{CONVERSE.model}')" in replay(log, "--model", CONVERSE.model)


def test_an_unknown_host_is_taken_for_the_apis_maker_and_wrap_is_told(replay):
    printed = replay([line(n, prose(3000)) | {"url": "https://llm.example/v1/messages"} for n in range(5)])
    assert "wrap(client, provider='anthropic')" in printed
    assert "5 calls went to an unknown host" in printed


def test_the_sample_shows_a_saving_with_a_progress_bar_and_no_socket(replay, capsys, monkeypatch, tmp_path):
    runpy.run_path(str(SAMPLE))
    (log := tmp_path / "sample.jsonl").write_text(capsys.readouterr().out)
    monkeypatch.setattr(socket.socket, "connect", None)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["replay", str(log), "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["saving"]["share"] > 0.8
    assert "\rWrapped " in printed.err


def test_it_needs_no_sdk(tmp_path):
    (log := tmp_path / "log.jsonl").write_text(json.dumps(line(0, "Be brief.")))
    absent = "import sys; sys.modules.update(dict.fromkeys('anthropic openai botocore google rich yaml'.split()))"
    command = f"{absent}; from cachewrap._cli import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", command, "replay", log, "--json"], capture_output=True, check=True)
    assert json.loads(done.stdout)["arms"]["as_sent"]["calls"] == 1
