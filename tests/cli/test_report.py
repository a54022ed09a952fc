import gzip
import html
import json
import os
import re
import shutil
import subprocess
import sys
import types
from copy import replace
from pathlib import Path

import pytest
from helpers.apis import MESSAGES, prose

import cachewrap
from cachewrap._base.stats import CacheStats, Miss, PromptMap
from cachewrap._cli import main
from cachewrap._cli.report import summary
from cachewrap._stats import log as _log

# Written by the first release. Never regenerate it: it stands for the logs that users already have.
FROZEN = Path(__file__).parents[1] / "data" / "calls-v1.jsonl"
AWKWARD = "<img src=x>[/bold]:smile:\x1b[2J\u202e"
AS_TEXT = r"<img src=x>[/bold]:smile:\x1b[2J\u202e"


@pytest.fixture
def report(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments):
        assert main(["report", *map(str, arguments)]) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else re.sub(" +", " ", printed)

    return run


@pytest.fixture
def logged(tmp_path):
    def write(*calls):
        for stats in calls:
            _log.append(tmp_path / "calls.jsonl", stats)
        return tmp_path / "calls.jsonl"

    return write


@pytest.fixture
def awkward(logged):
    miss = Miss(reason="system_changed", detail=AWKWARD, fix=AWKWARD, place=AWKWARD, tokens=1)
    prompt = PromptMap(tools_end=0, system_end=0, end=0, stable_end=0, broke_at=0)
    names = dict.fromkeys(("model", "step", "route", "site"), AWKWARD)
    return logged(CacheStats(**names, started=0, miss=miss, prompt=prompt))


def test_totals_of_a_version_1_log(report):
    assert report(FROZEN, "--json")["total"] == {
        "calls": 5,
        "failed": None,
        "input_tokens": 57_000,
        "uncached_tokens": 8_300,
        "read_tokens": 20_000,
        "write_tokens": 23_700,
        "output_tokens": 400,
        "cost": 5.625,
        "input_cost": None,
        "output_cost": None,
        "saved_per_month": None,
        "could_save_per_month": None,
        "saved": 1.375,
        "upkeep": 0.375,
        "could_save": 0.375,
        "unpriced": 1,
        "unreported": 1,
        "hit_rate": 14_000 / 40_000,  # Neither the keep-alive ping nor the call with no counters takes part.
        "write_to_read": 23_700 / 12_000,  # Nor, here, does the provider that reports no writes.
    }


def test_failed_calls_are_told_apart_from_those_that_reported_nothing(report, logged):
    log = logged(CacheStats(failed=1, cost=0.0, saved=0.0), CacheStats())
    total = report(log, "--json")["total"]
    assert [total[key] for key in ("calls", "failed", "unreported", "unpriced")] == [2, 1, 1, 1]
    assert "1 call failed with no answer" in report(log)
    report(log, "--html", page := log.with_suffix(".html"))
    assert "1 call failed with no answer" in page.read_text("utf-8")


def test_groups_rank_by_cost_and_keep_unknown_apart_from_zero(report):
    figures = report(FROZEN, "--json")
    assert [(row["name"], row["cost"], row["write_tokens"], row["hit_rate"]) for row in figures["models"]["rows"]] == [
        ("claude-a", 5.125, 23_700, 0.4),
        ("gpt-b", 0.5, None, 0.2),
        ("local-c", None, None, None),
    ]
    assert [row["name"] for row in figures["steps"]["rows"]] == ["agent/plan", "résumé", None]
    assert figures["routes"]["rows"][0]["example"]["prompt"]["broke_at"] == 2500


def test_the_terminal_report(report):
    text = report(FROZEN)
    assert text.index("Cost $5.62* Hit rate 35.0% Saved $1.38* Could save $0.3750*") < text.index("What to fix first")
    assert "$2.75 aaaa: System changed" in text
    text = text[text.index("Model") :]
    assert "local-c 1 5,000 unknown unknown unknown unknown" in text
    assert "* 1 call had no known price" in text
    causes = "System changed at system[0], line 3 2 13,800 $2.75", "Expired 1 8,000 $2.00", "Unsupported 1 4,000 unk"
    assert sorted(causes, key=text.index) == list(causes)
    assert "volatile=" not in text  # Each fix is given once.


def test_a_miss_that_cost_nothing_is_only_in_the_json(report, logged):
    log = logged(lost("a.py:1", "first_use", None, None, tokens=0))
    assert "Why calls missed" not in report(log)
    assert "First use" not in report(logged(lost("a.py:1", "provider_miss", None, 1.0)))
    assert "(others)" not in report(log, "--top", 1).partition("Why calls missed")[2]
    assert [row["reason"] for row in report(log, "--json")["causes"]["rows"]] == ["provider_miss", "first_use"]


@pytest.mark.parametrize("fix", ["", "Nothing is needed: later calls will hit."])
def test_a_miss_with_nothing_to_do_is_a_cause_and_no_fix(report, logged, fix):
    """Older releases said so in words."""
    miss = Miss(reason="system_changed", detail="d", fix=fix, tokens=1, cost=1.0)
    figures = report(logged(CacheStats(miss=miss)), "--json")
    assert (figures["fixes"], figures["causes"]["rows"][0]["cost"]) == ([], 1.0)


def test_a_cause_that_moves_with_the_conversation_is_one_cause(report, logged):
    misses = [
        Miss(reason=reason, detail="d", fix="f", place=f"{part}[{n}]", tokens=1, cost=n)
        for reason, part in (("message_changed", "messages"), ("tools_changed", "tools"))
        for n in (2, 1)
    ]
    causes = report(logged(*(CacheStats(miss=miss) for miss in misses)), "--json")["causes"]["rows"]
    assert [(row["place"], row["cost"]) for row in causes] == [("messages[2]", 3), ("tools[2]", 2), ("tools[1]", 1)]


def lost(site, reason, place, cost, tokens=1000):
    miss = Miss(reason=reason, place=place, detail=f"at {place}", fix=f"Fix {place}.", tokens=tokens, cost=cost)
    return CacheStats(site=site, route=f"r{cost}", cost=10.0, miss=miss)


def test_the_report_gives_the_three_fixes_worth_most(report, logged):
    log = logged(
        lost("a.py:1", "out_of_order", "messages[2].content[1], line 9", 2.0),
        lost("a.py:1", "out_of_order", "messages[40], line 3", 3.0),
        lost("b.py:2", "out_of_order", "messages[2], line 9", 0.5),
        lost("a.py:1", "system_changed", "system[0], line 3", 1.0),
        lost("a.py:1", "system_changed", "system[0], line 4", 3.0),
        lost("a.py:1", "system_changed", "system[1], line 3", 0.25),
        lost("a.py:1", "expired", None, 4.5),
        *(lost("a.py:1", reason, None, 9.0) for reason in ("first_use", "provider_miss", "unknown")),
    )
    assert [(fix["site"], fix["place"], fix["cost"], fix["calls"]) for fix in report(log, "--json")["fixes"]] == [
        ("a.py:1", "messages[40], line 3", 5.0, 2),
        ("a.py:1", None, 4.5, 1),
        ("a.py:1", "system[0], line 4", 4.0, 2),
    ]
    assert "$5.00 a.py:1: Out of order at messages[40], line 3 (5% of the cost, 2 calls)" in report(log, "--top", 1)


def test_a_miss_that_lost_nothing_is_no_fix_and_an_unpriced_one_is(report, logged):
    log = logged(lost("a.py:1", "below_minimum", None, None, tokens=0), lost("a.py:1", "expired", None, 0.0))
    assert "What to fix" not in report(log)
    (fix,) = report(logged(lost("a.py:1", "expired", None, None)), "--json")["fixes"]
    assert (fix["cost"], fix["tokens"]) == (None, 1000)


def test_routes_that_lose_money_come_first_however_little_they_cost(report, logged):
    savings = {"big": 50.0, "even": -1e-9, "small": -0.25, "smaller": -0.125}
    log = logged(*(CacheStats(route=name, cost=4 * abs(saved), saved=saved) for name, saved in savings.items()))
    table = report(log, "--top", 1).partition("Routes that cost more than no caching")[2].partition("Route")[0]
    assert table.split()[3:] == ["small", "$1.00", "-$0.2500", "(others)", "$0.5000", "-$0.1250"]
    assert "more than no caching" not in report(FROZEN)


@pytest.mark.parametrize(
    ("hours", "per_month"),
    [
        ([0, 0.001, 0.002], None),
        (range(23), None),
        (range(72), 720),
        ([0, 0.01, 24, 24.01], 60),
        ([day * 24 + hour for day in range(3) for hour in range(9, 17)], 240),
    ],
    ids=["seconds", "under a day", "steady", "nightly", "office hours"],
)
def test_a_month_is_at_the_rate_of_whole_days(report, logged, hours, per_month):
    log = logged(*(CacheStats(started=hour * 3600, cost=1.0, saved=1.0) for hour in hours))
    assert report(log, "--json")["total"]["saved_per_month"] == (per_month and pytest.approx(per_month, rel=0.001))
    assert ("Saved a month $" in report(log)) == bool(per_month)


def test_input_is_split_from_output_only_if_every_priced_call_was(report, logged):
    log = logged(CacheStats(cost=5.0, input_cost=2.0), CacheStats(cost=4.0, input_cost=3.0), CacheStats())
    assert "Cost $9.00* Input cost $5.00* Output cost $4.00*" in report(log)
    assert "Input cost" not in report(log, FROZEN)


def test_each_option_is_priced_once_and_only_where_it_is_true_and_saves(report, logged):
    word, replacing = "replays_thinking=False", 'breakpoints="replace"'
    miss = Miss(reason="unmarked", detail="d", fix=f"Add {word}.", option=word, tokens=1, cost=9.0)
    judge = CacheStats(site="judge.py:1", miss=miss, could_save_with={word: 2.0, replacing: 1.0, "reorder": -1.0})
    reasoning = PromptMap(tools_end=0, system_end=0, end=1, stable_end=0, sends_reasoning=True)
    log = logged(judge, judge, replace(judge, site="chat.py:1"), CacheStats(site="chat.py:1", prompt=reasoning))
    assert [(fix["site"], fix["cost"]) for fix in report(log, "--json")["fixes"]] == [("judge.py:1", 4.0)]
    rows = re.findall(r"(\w+)\.py:1: (\S+) \d \$(\S+)", report(log))
    assert rows == [("judge", replacing, "2.00"), ("chat", replacing, "1.00")]


@pytest.mark.parametrize("gap", [900, 86_400])
def test_short_lived_processes_are_told_of_a_store_which_saves_what_was_said(report, fake, wait, tmp_path, gap):
    def runs(name, store):
        for n in range(20):
            client = MESSAGES.client(fake, log=tmp_path / name, store=store or cachewrap.MemoryStore())
            MESSAGES.ask(client, prose(4000, name), [prose(30, n)])
            wait(gap)
        return report(tmp_path / name, "--json")

    before, after = runs("forgetful", None), runs("remembering", cachewrap.MemoryStore())
    (fix,) = before["fixes"]
    assert (fix["calls"], 'store="sqlite:///' in fix["fix"], "ttl=" in fix["fix"]) == (16, True, True)
    assert before["total"]["cost"] - after["total"]["cost"] > fix["cost"] / 1.25
    assert "new_process" not in [row["reason"] for row in after["causes"]["rows"]]


def test_one_process_that_tries_a_few_writes_is_not_told_of_a_store(report, fake, tmp_path):
    client = MESSAGES.client(fake, log=tmp_path / "log")
    for n in range(10):
        MESSAGES.ask(client, None, [f"{prose(3000, n)}\n\nSummarise the document above."])
    assert report(tmp_path / "log", "--json")["fixes"] == []


def test_processes_that_read_their_own_writes_are_not_told_of_a_store(report, fake, wait, tmp_path):
    for _ in range(6):
        client = MESSAGES.client(fake, log=tmp_path / "log", store=cachewrap.MemoryStore())
        MESSAGES.ask(client, prose(4000))
        MESSAGES.ask(client, prose(4000))
        wait(900)
    assert report(tmp_path / "log", "--json")["fixes"] == []


def test_a_route_with_no_hits_has_no_green_bar(report, logged):
    prompt = PromptMap(tools_end=0, system_end=9, end=10, stable_end=9)
    for read in (None, 0, 9):
        log = logged(CacheStats(input_tokens=10, read_tokens=read, prompt=prompt))
        report(log, "--html", page := log.with_suffix(".html"))
        assert bool(re.search('<div [^>]*class="stable"', page.read_text("utf-8"))) == bool(read)


def test_a_route_is_named_by_its_site(report, logged):
    sites = {"1111111111": "a.py:1", "2222222222": "b.py:2", "3333333333": "b.py:2", "4444444444": None}
    log = logged(*(CacheStats(route=route, site=site) for route, site in sites.items()))
    assert {row["name"]: row["site"] for row in report(log, "--json")["routes"]["rows"]} == sites
    names = re.findall(r"^ ?(.*?) 1 ?$", report(log).partition("Route")[2], re.MULTILINE)
    assert names == ["a.py:1", "b.py:2 (222222)", "b.py:2 (333333)", "4444444444"]


@pytest.mark.parametrize("started", [1_790_000_000_000, -1e18, 1e308])
def test_a_call_with_an_impossible_time_counts_but_is_not_charted(report, logged, started):
    log = logged(CacheStats(started=1_790_000_000, cost=1.0, saved=0.0), CacheStats(started=started, cost=2.0))
    figures = report(log, "--json", "--html", log.with_suffix(".html"))
    assert (figures["total"]["cost"], figures["period"]) == (3.0, [1_790_000_000] * 2)


def test_a_rotated_and_compressed_log_is_read_directly(report, tmp_path, capsys):
    (log := tmp_path / "calls.jsonl.1.gz").write_bytes(packed := gzip.compress(FROZEN.read_bytes()))
    assert report(log, "--json") == report(FROZEN, "--json")
    assert main(["report", "--html", str(log), str(FROZEN)]) == 1
    assert log.read_bytes() == packed
    for damaged in (packed[:-20], packed[:20] + bytes(20) + packed[40:]):
        log.write_bytes(damaged)
        assert main(["report", str(log)]) == 1
        assert f"{log}: not a whole gzip file" in capsys.readouterr().err


def test_top_sums_the_remaining_rows(report):
    text = report(FROZEN, "--top", 1)
    assert "gpt-b" not in text.partition("Model")[2]
    assert "(others) 2 15,000 20.0% unknown $0.5000*" in text
    assert "(others) 2 12,000 $2.00*" in text


def test_too_many_routes_keep_the_costliest_and_the_totals(report, logged, monkeypatch):
    monkeypatch.setattr(summary, "MAX_GROUPS", 10)
    log = logged(*(CacheStats(route=f"r{n}", cost=500.0 if n == 42 else 1.0) for n in range(100)))
    routes = report(log, "--json")["routes"]
    assert len(routes["rows"]) <= 10
    assert routes["rows"][0]["name"] == "r42"
    assert sum(row["cost"] for row in [*routes["rows"], routes["others"]]) == 599
    assert "routes: some of a row's calls may be counted under others" in report(log)


def test_a_long_log_is_bucketed_whatever_its_order(report, logged):
    log = logged(*(CacheStats(started=1_790_000_400 + n * 7 % 1000 * 60, read_tokens=1) for n in range(1000)))
    figures = report(log, "--json")
    assert (figures["period"], figures["bucket_seconds"]) == ([1_790_000_400, 1_790_060_340], 600)
    assert [(row["start"], row["read_tokens"]) for row in figures["timeline"]] == [
        (1_790_000_400 + n * 600, 10) for n in range(100)
    ]


def test_logs_split_or_saved_on_windows_read_the_same(report, tmp_path):
    lines = FROZEN.read_bytes().splitlines()
    (first := tmp_path / "1").write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(lines[:3]) + b"\r\n")
    (second := tmp_path / "2").write_bytes(b"\n".join(lines[3:]))
    assert report(second, first, second, "--json") == report(FROZEN, "--json")


def test_counts_that_another_tool_rewrote_as_floats_read_the_same(report, tmp_path):
    lines = [json.dumps(json.loads(line, parse_int=float)) for line in FROZEN.read_bytes().splitlines()]
    (log := tmp_path / "log").write_text("\n".join(lines))
    assert report(log) == report(FROZEN)


def test_cut_off_lines_are_counted_and_blank_ones_are_not(report, tmp_path):
    (log := tmp_path / "log").write_bytes(b"\n \r\n" + FROZEN.read_bytes() + FROZEN.read_bytes()[:90])
    assert "5 calls" in (text := report(log))
    assert "Skipped 1 line:" in text


def test_an_empty_log_has_no_calls(report, tmp_path):
    (log := tmp_path / "log").touch()
    assert "0 calls" in report(log)
    report(log, "--html", tmp_path / "page.html")
    assert "0 calls" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (Path.mkdir, "Is a directory" if os.name == "posix" else "Permission denied"),
        (lambda path: path.write_text('{"level": "info"}\n'), "not a call log"),
        (lambda path: path.write_bytes(bytes(range(256))), "not a call log"),
        (lambda path: path.write_text('{"cachewrap":2,"calls":[]}\n'), "upgrade cachewrap"),
    ],
)
def test_a_bad_file_gets_one_line(make, cause, tmp_path, capsys):
    make(path := tmp_path / "bad")
    assert main(["report", str(FROZEN), str(path)]) == 1
    printed, complaint = capsys.readouterr()
    assert (printed, complaint.count("\n")) == ("", 1)
    assert f"{path}: " in complaint
    assert cause in complaint


def test_the_page_never_replaces_a_log(tmp_path):
    log = shutil.copy(FROZEN, tmp_path)
    assert main(["report", "--html", log, str(FROZEN)]) == 1
    assert Path(log).read_bytes() == FROZEN.read_bytes()


def test_names_stay_text_in_the_terminal(report, awkward):
    text = report(awkward)
    assert text.count(AS_TEXT) == 9
    assert "\x1b" not in text


def test_a_narrow_ascii_terminal_loses_nothing():
    command = [sys.executable, "-m", "cachewrap", "report", FROZEN]
    text = subprocess.check_output(command, env=os.environ | {"COLUMNS": "40", "PYTHONIOENCODING": "ascii"}, text=True)
    assert r"r\xe9sum\xe9 1 10,000 20.0% unknown $0.5000 $0.2500 $0.3750" in re.sub("[ |]+", " ", text)


def test_only_the_terminal_report_needs_rich(tmp_path):
    def run(*options):
        code = "import runpy, sys; sys.modules['rich'] = None; runpy.run_module('cachewrap')"
        return subprocess.run([sys.executable, "-c", code, "report", FROZEN, *options], capture_output=True, text=True)

    refused = run()
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "cachewrap[report]" in refused.stderr
    assert json.loads(run("--json", "--html", tmp_path / "page.html").stdout)["total"]["calls"] == 5
    assert (tmp_path / "page.html").exists()


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal(terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    main(["report", str(FROZEN), "--json"])
    assert ("Reading" in capsys.readouterr().err) is terminal


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("demo --live --sdk openai --log f", {"sdk": "openai", "live": True, "model": None, "log": "f", "yes": False}),
        ("confirm --sdk gemini --model m --yes", {"sdk": "gemini", "model": "m", "yes": True}),
    ],
)
def test_other_commands_get_their_options(line, options, monkeypatch):
    command = types.SimpleNamespace(run=lambda **given: 7 if given == options else given)
    monkeypatch.setitem(sys.modules, f"cachewrap._cli.{line.split()[0]}", command)
    assert main(line.split()) == 7


PROBE = """<!doctype html><iframe src="page.html" width="%d" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, root = page.documentElement;
  const boxes = selector => [...page.querySelectorAll(selector)].map(element => element.getBoundingClientRect());
  document.querySelector("pre").textContent = JSON.stringify({
    text: page.body.innerText,
    foreign: page.querySelectorAll("script, link, [src], [href]").length,
    overflow: root.scrollWidth - root.clientWidth,
    boxes: Object.fromEntries(%s.map(selector => [selector, boxes(selector)])),
  });
};
</script>"""


@pytest.fixture
def browse(report, tmp_path):
    """Opens a log's page in Chromium, and returns what was laid out."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--allow-file-access-from-files", "--dump-dom"]
    flags += ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []

    def visit(log, width, *selectors):
        report(log, "--html", tmp_path / "page.html")
        (probe := tmp_path / "probe.html").write_text(PROBE % (width, list(selectors)))
        command = [chromium, *flags, f"--user-data-dir={tmp_path / 'profile'}", probe.as_uri()]
        dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
        return json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom)[1]))

    return visit


def test_the_page_is_drawn_to_scale_in_a_browser(browse):
    seen = browse(FROZEN, 1200, ".bar .unreported", ".bar .read", "polyline", ".track", ".track .breakpoint", ".break")
    bars, reads, (plain, paid), (track,), breakpoints, (broke,) = seen["boxes"].values()
    assert len(bars) == 7
    assert next(read["height"] for read in reads if read["height"]) / bars[1]["height"] == pytest.approx(0.6, abs=0.01)
    assert paid["height"] / plain["height"] == pytest.approx(5.625 / 7, abs=0.01)
    places = [(pin["x"] + pin["width"] / 2 - track["x"]) / track["width"] for pin in (*breakpoints, broke)]
    assert places == pytest.approx([0.6, 0.99, 0.25], abs=0.01)
    assert seen["text"].count("the system prompt changed at system[0], line 3") == 1
    assert (seen["foreign"], seen["overflow"]) == (0, 0)


def test_names_stay_text_in_a_narrow_browser(browse, awkward):
    seen = browse(awkward, 380)
    assert seen["text"].count(AS_TEXT) == 13
    assert (seen["foreign"], seen["overflow"]) == (0, 0)
