"""`cachewrap run` reaches every Python in a command, and otherwise stays out of its way."""

import json
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
import urllib.request

import pytest
from helpers.apis import prose
from helpers.bursts import PATIENCE

from cachewrap._cli import main, run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these tests use POSIX signals and servers")
RUN, PYTHON = [sys.executable, "-m", "cachewrap", "run"], sys.executable
APP = f"""
import anthropic

client = anthropic.Anthropic()

def ask(number=0, opening=""):
    messages = [{{"role": "user", "content": f"Question {{number}}?"}}]
    system = opening + {prose(5000)!r}
    return client.messages.create(model="claude-sonnet-4-6", max_tokens=9, system=system, messages=messages).id

def test_asking():
    ask(1), ask(2)

def wsgi(environ, start):
    start("200 OK", [])
    return [ask().encode()]

async def asgi(scope, receive, send):
    await send({{"type": "http.response.start", "status": 200}})
    await send({{"type": "http.response.body", "body": ask().encode()}})

if __name__ == "__main__":
    test_asking()
"""


@pytest.fixture
def start(fake, tmp_path):
    """Starts `cachewrap run` beside app.py, in a session of its own, and so with no terminal."""
    (tmp_path / "app.py").write_text(APP)
    started = []

    def start(*arguments, env=(), **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = pipes | {"cwd": tmp_path, "text": True, "start_new_session": True} | options
        started.append(subprocess.Popen([*RUN, *arguments], env=os.environ | fake.environment | dict(env), **options))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def finish(process, given=None):
    output, errors = process.communicate(given, timeout=6 * PATIENCE)
    return process.returncode, output, errors


def next_line(process):
    assert select.select([process.stdout], [], [], 3 * PATIENCE)[0], "the program wrote nothing"
    return process.stdout.readline()


def pool(method):
    return f"""if True:
        import app, multiprocessing
        with multiprocessing.get_context({method!r}).Pool(1, maxtasksperchild=1) as pool:
            pool.apply(app.ask, [1]), pool.apply(app.ask, [2])
    """


COMMANDS = {
    "script": [PYTHON, "app.py"],
    "module": [PYTHON, "-m", "app"],
    "shell": ["sh", "-c", f"'{PYTHON}' app.py; true"],
    "pytest": [PYTHON, "-m", "pytest", "-q", "app.py"],
    "fork": [PYTHON, "-c", pool("fork")],
    "forkserver": [PYTHON, "-c", pool("forkserver")],
    "spawn": [PYTHON, "-c", pool("spawn")],
    "own wrap": [PYTHON, "-c", "import app, cachewrap; cachewrap.wrap(app.client, log='own'); app.test_asking()"],
    "own instrument": [PYTHON, "-c", "import cachewrap; cachewrap.instrument(ttl='5m'); import app; app.test_asking()"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_programs_calls_are_cached_and_summed_up(fake, start, name):
    status, _, errors = finish(start("--", *COMMANDS[name]))
    assert (status, [request.read_tokens for request in fake.requests]) == (0, [0, 5000]), errors
    assert errors.startswith("cachewrap: 2 calls, hit rate 50.0%, cost $0.02")
    assert ", saved $0.0" in errors


@pytest.mark.parametrize("server", ["uvicorn", "gunicorn"])
def test_a_servers_workers_are_reached_and_it_stops_on_sigterm(fake, start, server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, url = listener.fileno(), f"http://127.0.0.1:{listener.getsockname()[1]}"
        arguments = {
            "uvicorn": f"app:asgi --fd {fd} --lifespan off --timeout-worker-healthcheck 99",
            "gunicorn": f"app:wsgi --bind fd://{fd} --preload",
        }
        command = [PYTHON, "-m", server, "--workers", "2", *arguments[server].split()]
        process = start("--", *command, pass_fds=[fd], env={"HOME": ".", "XDG_RUNTIME_DIR": "."})
        for _ in range(3):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=6 * PATIENCE).read()
    process.terminate()
    status, _, errors = finish(process)
    assert (status, "cachewrap: 3 calls" in errors) == (0, True), errors
    assert all(request.read_tokens >= 5000 for request in fake.requests[1:])


def test_observing_changes_no_request_and_says_what_could_be_saved(fake, start):
    program = "import app, cachewrap; cachewrap.wrap(app.client, mode='on'); app.test_asking()"
    _, _, errors = finish(start("--mode", "observe", "--", PYTHON, "-c", program))
    assert [type(request.body["system"]) for request in fake.requests] == [str, str]
    assert "hit rate 0.0%" in errors and "could save $0.0" in errors


def test_the_summary_gives_the_first_fix(start):
    program = "import app; [app.ask(opening=f'Ticket {number}\\n') for number in range(3)]"
    _, _, errors = finish(start("--", PYTHON, "-c", program))
    assert re.search(r"First fix \(\$0\.0\d+\): .* at system, line 1\. \w+", errors), errors


def test_a_log_keeps_every_run_and_the_summary_is_of_the_last(start, tmp_path):
    for _ in range(2):
        _, _, errors = finish(start("--log", "calls.jsonl", "--", "sh", "-c", f"cd /; '{PYTHON}' '{tmp_path}/app.py'"))
    assert errors.startswith("cachewrap: 2 calls")
    assert len((tmp_path / "calls.jsonl").read_text().splitlines()) == 4


def test_arguments_streams_and_status_pass_through(start):
    program = "import json, sys; print(json.dumps([sys.argv[1:], input()])); print('own', file=sys.stderr); exit(7)"
    arguments = ["--log", "a b", "--", "", "-h", "$HOME"]
    status, output, errors = finish(start("--", PYTHON, "-c", program, *arguments), "typed\n")
    assert (status, json.loads(output)) == (7, [arguments, "typed"])
    assert errors.startswith("own\ncachewrap: saw no call to a model. The likely reasons:\n")


WAITING = """if True:
    import os, signal, sys, time
    for name in sys.argv[1:]:
        signal.signal(getattr(signal, name), lambda number, _: os.write(1, b"%d\\n" % number))
    signal.signal(signal.SIGUSR2, lambda *_: sys.exit(3))
    os.write(1, b"ready\\n")
    while True:
        time.sleep(0.01)
"""


@pytest.mark.parametrize("inherited", [signal.SIG_DFL, signal.SIG_IGN], ids=["default", "ignored"])
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_a_signal_reaches_the_program(start, name, inherited):
    number = getattr(signal, name)
    process = start("--", PYTHON, "-c", WAITING, name, preexec_fn=lambda: signal.signal(number, inherited))
    next_line(process)
    process.send_signal(number)
    assert int(next_line(process)) == number
    process.send_signal(signal.SIGUSR2)
    assert finish(process)[:2] == (3, "")


def test_under_nohup_the_program_ignores_a_hangup(start):
    program = "import signal; print(signal.getsignal(signal.SIGHUP).name)"
    process = start("--", PYTHON, "-c", program, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert finish(process)[:2] == (0, "SIG_IGN\n")


def test_ctrl_c_reaches_the_program_once(start):
    import fcntl
    import termios

    keyboard, terminal = os.openpty()
    attach = {"stdin": terminal, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    process = start("--", PYTHON, "-c", WAITING, "SIGINT", **attach)
    next_line(process)
    process.send_signal(signal.SIGSTOP)  # so that a second one could not merge with the first
    os.write(keyboard, b"\x03")
    assert int(next_line(process)) == signal.SIGINT
    process.send_signal(signal.SIGCONT)
    process.send_signal(signal.SIGUSR2)
    assert finish(process)[:2] == (3, "")
    os.close(keyboard), os.close(terminal)


@pytest.mark.parametrize("name", ["TERM", "KILL", "INT"])
def test_it_dies_of_the_signal_that_the_program_died_of(start, name):
    program = f"import os, signal as s; s.signal(s.SIGINT, s.SIG_DFL); os.kill(os.getpid(), s.SIG{name})"
    status, _, errors = finish(start("--", PYTHON, "-c", program))
    assert (status, "saw no call" in errors) == (-getattr(signal, f"SIG{name}"), True)


def test_the_users_own_sitecustomize_runs_and_the_path_is_theirs(fake, start, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "sitecustomize.py").write_text("MINE = 1")
    command = [PYTHON, "-c", "import app, sitecustomize, sys; app.ask(); print(sitecustomize.MINE, sys.path)"]
    env = {"PYTHONPATH": str(tmp_path / "own")}
    bare = subprocess.check_output(command, cwd=tmp_path, env=os.environ | fake.environment | env, text=True)
    _, output, errors = finish(start("--", *command, env=env))
    assert output == bare and output.startswith("1 ")
    assert errors.startswith("cachewrap: 1 call,")


def test_it_works_under_a_launcher_that_puts_its_own_sitecustomize_first(start, tmp_path):
    """Like `opentelemetry-instrument`, this one imports no other, and puts itself first again for child processes."""
    (tmp_path / "own").mkdir()
    first = "import os; os.environ['PYTHONPATH'] = 'own:' + os.environ['PYTHONPATH']"
    (tmp_path / "own" / "sitecustomize.py").write_text(f"{first}; print('theirs', flush=True)")
    program = "import app, subprocess, sys; app.ask(); subprocess.run([sys.executable, 'app.py'])"
    launcher = f"{first}; os.execl({PYTHON!r}, {PYTHON!r}, '-c', {program!r})"
    _, output, errors = finish(start("--", PYTHON, "-c", launcher))
    assert (output, errors.startswith("cachewrap: 3 calls")) == ("theirs\ntheirs\n", True), errors


def test_a_python_without_cachewrap_runs_as_it_would(start, tmp_path):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", tmp_path / "other"], check=True)
    status, output, errors = finish(start("--", "other/bin/python", "-c", "print('hello')"))
    assert (status, output) == (0, "hello\n")
    assert errors.startswith("cachewrap: saw no call") and "cannot import cachewrap" in errors


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--", 2, "give the command to run"),
        ("-- ./missing", 127, "./missing: No such file"),
        ("-- ./app.py", 126, "./app.py: Permission denied"),
        ("--mode watch -- touch ran", 2, "observe"),
        ("--log missing/calls -- touch ran", 1, "Give --log a file that can be written"),
        ("--log . -- touch ran", 1, "must be a plain file"),
        ("--log app.py -- touch ran", 1, "not a call log"),
        ("--set app.py:3:replays_thinkng=false -- touch ran", 1, "Did you mean 'replays_thinking'"),
        ("--set ttl=2h -- touch ran", 1, "'auto', '5m'"),
        ("--set ttl -- touch ran", 1, "[PLACE:]NAME=VALUE"),
        ("--set on_call=print -- touch ran", 1, "plain function"),
        ("--set store=sqlite:///missing/store -- touch ran", 1, "folder that exists"),
    ],
)
def test_bad_input_is_refused_with_its_cause(start, tmp_path, arguments, status, message):
    ended, _, errors = finish(start(*arguments.split()))
    assert (ended, message in errors, (tmp_path / "ran").exists()) == (status, True, False), errors


def test_settings_reach_a_child_in_another_directory(fake, start, tmp_path):
    (tmp_path / "inner").mkdir()
    settings = ["./app.py:ttl=1h", "typo.py:hold=0", "log=own.jsonl", "store=sqlite:///own.db", "scope='7'"]
    flags = [f"--set={setting}" for setting in settings]
    _, _, errors = finish(start(*flags, "--", "sh", "-c", f"cd inner; '{PYTHON}' ../app.py"))
    assert list(json.loads((tmp_path / "own.jsonl").read_text().splitlines()[0])["writes_by_ttl"]) == ["1h"]
    assert (tmp_path / "own.db").exists() and "is kept in" not in errors
    assert re.findall(r"No call came from (\S+),", errors) == ["typo.py"]


@pytest.mark.parametrize(
    ("setting", "parts"),
    [
        ("a.py:7:replays_thinking=false", ("a.py:7", "replays_thinking", False)),
        ("replays_thinking=False", ("", "replays_thinking", False)),
        ("volatile=^Now:x=.*", ("", "volatile", "^Now:x=.*")),
        ("volatile=['^A', '^B']", ("", "volatile", ["^A", "^B"])),
        ("rules={claude={minimum=9}}", ("", "rules", {"claude": {"minimum": 9}})),
        ("store=", ("", "store", None)),
    ],
)
def test_a_value_is_toml_or_a_bare_word(setting, parts):
    assert run._parsed(setting) == parts


def test_each_directory_has_a_store_and_the_summary_says_where(start, tmp_path):
    (tmp_path / "inner").mkdir()
    said = [finish(start("--", PYTHON, tmp_path / "app.py", cwd=tmp_path / name))[2] for name in ("", "inner", "")]
    first, other, again = (re.search(r"is kept in (.*)\.\n", errors)[1] for errors in said)
    assert first == again != other
    assert sorted(map(str, (tmp_path / "cache" / "cachewrap").iterdir())) == sorted([first, other])


def test_with_no_cache_folder_it_learns_in_memory(start):
    _, _, errors = finish(start("--", PYTHON, "app.py", env={"XDG_CACHE_HOME": "app.py"}))
    assert errors.startswith("cachewrap: 2 calls, hit rate 50.0%") and "is kept in" not in errors


NO_REPLAY, REPLACE = "replays_thinking=False", 'breakpoints="replace"'


def call(site="a.py:1", savings=None, could_save=None, **prompt):
    positions = {"tools_end": 0, "system_end": 0, "end": 9, "stable_end": 0, "breakpoints": []}
    line = {"cachewrap": 1, "calls": 1, "cost": 10, "saved": 0, "site": site, "prompt": positions | prompt}
    return line | {"could_save": could_save, "could_save_with": savings}


@pytest.fixture
def summary(tmp_path, capfd):
    """Runs a command that logs these lines, and gives the summary."""

    def summary(lines, *flags, words=()):
        (tmp_path / "lines").write_text("".join(json.dumps(line) + "\n" for line in lines))
        assert main(["run", *flags, "--", "sh", "-c", 'cat "$0" >> "$CACHEWRAP_LOG"', f"{tmp_path}/lines", *words]) == 0
        return capfd.readouterr().err

    return summary


@pytest.mark.parametrize(
    ("lines", "pasted", "promised", "is_asked"),
    [
        ([call(savings={NO_REPLAY: 5})], ["a.py:1:replays_thinking=false"], "5.00", False),
        ([call(savings={NO_REPLAY: 5}), call(tools_end=3)], [], None, True),
        ([call(None, {NO_REPLAY: 5})], [], None, True),
        ([call(None, {REPLACE: 5})], ["breakpoints=replace"], "5.00", False),
        ([call(None, {REPLACE: 5}), call()], [], None, True),
        ([call(savings={NO_REPLAY: 5}), call(sends_reasoning=True)], [], None, False),
        ([call(savings={NO_REPLAY: 5}), call() | {"prompt": None}], [], None, False),
        ([call(None, {NO_REPLAY: 5}), call(sends_reasoning=True)], [], None, False),
        (
            [call(savings={NO_REPLAY: 5}), call("a.py:2", sends_reasoning=True)],
            ["a.py:1:replays_thinking=false"],
            "5.00",
            False,
        ),
        ([call(savings={NO_REPLAY: 5}), call(savings={NO_REPLAY: -4.99})], [], None, False),
        ([call(savings={REPLACE: 5}, could_save=2), call(could_save=1)], ["a.py:1:breakpoints=replace"], "6.00", False),
        ([call(savings={REPLACE: 2, f"{NO_REPLAY}, {REPLACE}": 2.01})], ["a.py:1:breakpoints=replace"], "2.00", False),
        (
            [call(savings={REPLACE: 2, f"{NO_REPLAY}, {REPLACE}": 7}, tools_end=3)],
            ["a.py:1:breakpoints=replace"],
            "2.00",
            True,
        ),
    ],
)
def test_what_is_pasted_and_what_is_only_asked(summary, lines, pasted, promised, is_asked):
    said = summary(lines)
    command = re.search(r"Next, to save about \$(\S+) .*\n(.*)\n\Z", said)
    assert (command and command[1], re.findall(r"--set (\S+)", command[2]) if command else []) == (promised, pasted)
    assert ("Is it true" in said) == is_asked


def test_an_option_that_was_set_and_overruled_is_not_offered_again(summary):
    assert "Next" not in summary([call(savings={REPLACE: 5})], "--set", "a.py:1:breakpoints=replace")


def test_observing_that_finds_nothing_promises_nothing(summary):
    said = summary([call(could_save=-1)], "--mode", "observe")
    assert "saved nothing" in said and "--mode observe --" in said.splitlines()[-1]


def test_a_shell_reads_the_next_command_back_and_a_terminal_obeys_none_of_it(summary, tmp_path):
    words = ["", "a b", "it's $HOME", "two\nlines \\n ' \x1b[2J"]
    flags = ["--log", f"{tmp_path}/my log", "--mode", "observe", "--set", "volatile=^Now: .*"]
    said = summary([call("my \x1b.py:1", {REPLACE: 5}, could_save=1)], *flags, words=words)
    assert "\x1b" not in said
    read = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {said.splitlines()[-1]}"], text=True).split("\0")
    assert read[4:13] == [*flags[:3], "on", *flags[4:], "--set", "my \x1b.py:1:breakpoints=replace", "--"]
    assert read[-5:-1] == words


def test_the_temporary_log_stays_small_and_no_call_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "LOG_BYTES", 2000)
    calls, line = run.Calls(None, str(tmp_path)), json.dumps(call()) + "\n"
    for _ in range(300):
        with open(calls.log, "a") as file:
            calls.rotate()  # between a writer's opening and its writing
            file.write(line)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 5000
    assert calls.sum_up(set(), None, run.Command(["app"], None, None, [])).startswith("300 calls")


def test_the_temporary_log_is_set_aside_while_the_command_runs(monkeypatch, capfd):
    monkeypatch.setattr(run, "LOG_BYTES", 10)
    write = f'echo {shlex.quote(json.dumps(call()))} >> "$CACHEWRAP_LOG"'
    wait = f'for _ in $(seq {PATIENCE}0); do test -s "$CACHEWRAP_LOG" || break; sleep 0.1; done'
    assert main(["run", "--", "sh", "-c", f'{write}; {wait}; test ! -s "$CACHEWRAP_LOG" && {write}']) == 0
    assert capfd.readouterr().err.startswith("cachewrap: 2 calls")
