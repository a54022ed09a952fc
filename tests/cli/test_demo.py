"""`cachewrap demo` and `cachewrap confirm`. Here, "live" means a fake provider named by the SDKs' own variables."""

import io
import json
import re
import subprocess
import sys
from subprocess import PIPE

import pytest

from cachewrap._cli import demo as _demo
from cachewrap._cli import main
from cachewrap._cli import trial as _trial
from cachewrap._cli.trial import SDKS

each_sdk = pytest.mark.parametrize("sdk", SDKS)
paid_commands = pytest.mark.parametrize("command", ["demo --live", "confirm"])
ROW = re.compile(r"^(agent loop|fan-out) +\d+ +\$([\d.]+) +\d+% +\$([\d.]+)", re.MULTILINE)


@pytest.fixture(autouse=True)
def live(fake_provider, monkeypatch):
    monkeypatch.setattr(_trial, "FIRST_TOKEN_SECONDS", 0)
    monkeypatch.setattr(_demo, "TURNS", 5)
    return fake_provider


@pytest.fixture
def run(capsys, monkeypatch):
    def run(command, *more, typed=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        return main([*command.split(), *map(str, more)]), *capsys.readouterr()

    return run


def bills(out):
    return {name: (float(bare), float(wrapped)) for name, bare, wrapped in ROW.findall(out)}


def verdicts(out, verdict):
    return [line.removeprefix(verdict).strip() for line in out.splitlines() if line.startswith(verdict)]


def assert_stopped(result, words):
    status, _, err = result
    assert status == 1
    assert words in err
    assert len(err.splitlines()) == 1


def forget_keys(monkeypatch, *sdks):
    for sdk in sdks:
        for name in SDKS[sdk].keys:
            monkeypatch.delenv(name, raising=False)


@each_sdk
def test_the_demo_is_simulated_and_shows_a_saving_a_hit_and_a_miss(run, live, sdk, monkeypatch):
    monkeypatch.setitem(sys.modules, "rich", None)
    status, out, err = run("demo --sdk", sdk)
    assert (status, err, live.requests) == (0, "", [])
    assert out.startswith("Simulated")
    bare, wrapped = bills(out)["agent loop"]
    assert wrapped < bare * 0.8
    assert re.search(r"read [\d,]+ of [\d,]+ tokens \(9\d%\)", out)
    assert "line 3 changed" in out


def test_the_demo_logs_its_wrapped_calls_as_simulated(run, tmp_path):
    run("demo --log", log := tmp_path / "calls.jsonl")
    calls = [json.loads(line) for line in log.read_text().splitlines()]
    assert {(call["mode"], call["step"].partition("/")[0]) for call in calls} == {("on", "simulated")}
    assert_stopped(run("demo --log", tmp_path / "missing" / "calls.jsonl"), "a folder that exists")


def test_the_first_sdk_installed_is_used_or_the_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    assert "through the openai SDK" in run("demo")[1]
    for sdk in SDKS.values():
        monkeypatch.setitem(sys.modules, sdk.package, None)
    assert_stopped(run("demo"), 'pip install ".[anthropic]"')
    assert_stopped(run("demo --sdk gemini"), 'pip install ".[gemini]"')


def test_a_reader_that_leaves_early_gets_no_traceback():
    with subprocess.Popen([sys.executable, "-m", "cachewrap", "demo"], stdout=PIPE, stderr=PIPE) as demo:
        demo.stdout.close()
        assert demo.stderr.read() == b""


def test_a_mode_in_the_environment_would_falsify_the_comparison(run, monkeypatch):
    monkeypatch.setenv("CACHEWRAP_MODE", "on")
    assert_stopped(run("demo"), "CACHEWRAP_MODE")


def test_the_live_demo_bills_by_the_providers_counters_and_as_it_said(run, live):
    status, out, _ = run("demo --live --sdk anthropic", typed="y\n")
    assert status == 0
    assert "Live" in out
    assert "Simulated" not in out
    assert f"This makes {sum(request.body['max_tokens'] > 0 for request in live.requests)} calls" in out
    bare = live.requests[: _demo.TURNS]
    assert not any("cache_control" in json.dumps(request.body) for request in bare)
    per_token = 2e-6
    assert bills(out)["agent loop"][0] == pytest.approx(sum(request.bill for request in bare) * per_token, rel=0.01)
    quoted = float(re.search(r"about \$([\d.]+)", out)[1])
    assert quoted == pytest.approx(sum(request.bill for request in live.requests) * per_token, rel=0.1)


@paid_commands
@pytest.mark.parametrize("typed", ["n\n", "\n", ""])
def test_nothing_is_sent_without_consent(run, live, command, typed):
    assert_stopped(run(command, typed=typed), "nothing was sent")
    assert not live.requests


@paid_commands
def test_a_missing_key_is_one_line(run, command, monkeypatch):
    forget_keys(monkeypatch, "openai")
    assert_stopped(run(command, "--sdk", "openai", "--yes"), "Set OPENAI_API_KEY")


@pytest.mark.parametrize(("command", "sdk"), [("demo --live", "anthropic"), *(("confirm", sdk) for sdk in SDKS)])
def test_a_providers_error_is_one_line(run, live, command, sdk):
    live.fail(401, "Bad\nkey\x1b[2J", times=None)
    assert_stopped(run(command, "--sdk", sdk, "--yes"), r"key\x1b[2J")
    assert len(live.requests) == 1


def test_live_calls_go_through_the_sdk_whose_key_is_set(run, live, monkeypatch):
    forget_keys(monkeypatch, "anthropic", "openai")
    run("confirm --yes")
    assert {request.api for request in live.requests} == {"gemini"}


@pytest.mark.parametrize(("sdk", "passes"), [("anthropic", 9), ("openai", 7), ("gemini", 3), ("bedrock", 5)])
def test_confirm_passes_where_the_assumptions_hold_for_a_few_cents(run, sdk, passes):
    status, out, err = run("confirm --yes --sdk", sdk)
    assert (status, err) == (0, "")
    assert (len(verdicts(out, "pass")), len(verdicts(out, "skip"))) == (passes, 9 - passes)
    assert 0 < float(re.search(r"Spent \$([\d.]+)", out)[1]) < 0.1


@pytest.mark.parametrize(("sdk", "model"), [("bedrock", "global.anthropic.claude-opus-5"), ("openai", "gpt-5.6")])
def test_confirm_tries_only_the_changes_of_tools_that_a_host_takes(run, sdk, model):
    status, out, _ = run("confirm --yes --sdk", sdk, "--model", model)
    assert status == 0
    assert "a change of tools in a message keeps the cache" in verdicts(out, "pass")


def test_confirm_fails_every_check_on_a_provider_that_never_caches(run, live):
    live.garble({"input_tokens": 2000, "output_tokens": 1, "cache_read_input_tokens": 0}, times=None)
    status, out, _ = run("confirm --yes --sdk anthropic")
    assert (status, len(verdicts(out, "FAIL"))) == (1, 9)


@pytest.mark.parametrize(
    ("refused", "claim"),
    [
        (lambda body: body["max_tokens"] == 0, "a pre-warm"),
        (lambda body: body["messages"][-1]["role"] == "system" and "tools" not in body, "a system message"),
        (lambda body: '"1h"' in json.dumps(body), "a 1h lifetime"),
        (lambda body: "previous_message_id" in body.get("thread", {}), "a thread"),
        (lambda body: "tool_addition" in json.dumps(body), "a change of tools"),
        (lambda body: "output_config" in body["messages"][-1], "a change of effort"),
    ],
    ids=["prewarm", "late system", "1h", "thread", "tools", "effort"],
)
def test_confirm_fails_what_is_refused_even_if_a_resend_succeeds(run, live, refused, claim, recwarn):
    live.fail(400, "Not supported", times=None, when=refused)
    status, out, _ = run("confirm --yes --sdk anthropic")
    (failure,) = verdicts(out, "FAIL")
    assert status == 1
    assert failure.startswith(claim)


def test_confirm_spends_nothing_on_a_model_with_no_cache(run, live):
    assert_stopped(run("confirm --yes --sdk openai --model gpt-3.5-turbo"), "no prompt cache is known")
    assert not live.requests
