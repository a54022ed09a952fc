"""From observing an unmodified program to its saving, taking each command from the summary before it."""

import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from cachewrap.testing import FakeProvider

from .common import SYSTEM

PROGRAMS = Path(__file__).with_name("programs")
PYTHON = shlex.quote(sys.executable)
PAUSE = 900


class Runs(NamedTuple):
    """One or more runs of a line. The dollars are their sums, and the words are the last one's."""

    cost: float
    promised: float
    bill: float
    """The input cost by the fake provider's count, over that with no caching."""
    said: str

    @property
    def next(self):
        assert self.said.splitlines()[-2].startswith("  Next, to save about"), self.said
        return self.said.splitlines()[-1]


@pytest.fixture
def clock(tmp_path):
    (file := tmp_path / "clock").touch()
    return file


@pytest.fixture
def fake(clock):
    with FakeProvider(clock=lambda: time.monotonic() + clock.stat().st_size) as provider:
        yield provider


@pytest.fixture
def paste(fake, clock, tmp_path):
    """Gives a line to a shell, a day after the last line."""
    environment = {"PYTHONPATH": PROGRAMS / "offline", "HOME": tmp_path, "CLOCK_FILE": clock, "SYSTEM": SYSTEM}

    def once(line, pause):
        os.truncate(clock, clock.stat().st_size + pause)
        ended = subprocess.run(
            line, shell=True, env={**os.environ, **environment}, cwd=PROGRAMS, capture_output=True, text=True
        )
        assert ended.returncode == 0 and "Stray request" not in ended.stderr, ended.stderr
        return ended.stderr[re.search(r"^cachewrap: \d+ call", ended.stderr, re.MULTILINE).start() :]

    def paste(line, times=1):
        fake.requests.clear()
        said = [once(line, PAUSE if number else 86_400) for number in range(times)]
        cost, promised = (
            sum(float(amount.replace("$", "")) for amount in re.findall(words + r" (-?\$[\d.]*\d)", "".join(said)))
            for words in (", cost", "to save about")
        )
        bill = sum(request.bill for request in fake.requests) / sum(request.input_tokens for request in fake.requests)
        print(f"$ {line}\n{said[-1]}cost {cost:.4f}, promised {promised:.4f}, bill {bill:.3f}\n")
        return Runs(cost, promised, bill, said[-1])

    return paste


def first_line(mode, provider, program):
    """The provider is named since the fake one is at an address that says nothing."""
    return f"{PYTHON} -m cachewrap run --mode {mode} --set provider={provider} -- {PYTHON} {program}"


def is_as_promised(before, after):
    return before.cost - after.cost == pytest.approx(before.promised, rel=0.15)


@pytest.mark.parametrize(
    ("provider", "program", "option", "word", "bill"),
    [
        ("anthropic", "judge.py 24", "judge.py:9:replays_thinking=false", "no reply's reasoning", 0.25),
        ("openai", "agent.py", "agent.py:15:reorder=anywhere", "no reply's reasoning", 0.2),
        ("anthropic", "slow_chat.py", "slow_chat.py:10:breakpoints=replace", "own breakpoints", 0.4),
    ],
    ids=["judge", "agent", "slow_chat"],
)
def test_the_next_command_saves_what_it_promised(paste, provider, program, option, word, bill):
    observed, on = (paste(first_line(mode, provider, program)) for mode in ("observe", "on"))
    assert observed.next == on.next and option in on.next
    after = paste(on.next)
    for before in observed, on:
        assert word in before.said and before.bill > 0.95
        assert is_as_promised(before, after)
    assert after.bill < bill and "Next" not in after.said


def test_an_agent_with_tools_is_asked_and_the_answer_saves_what_it_promised(paste):
    line = first_line("on", "openai", "agent.py --tools")
    before = paste(line)
    assert "Next" not in before.said
    flags, promised = re.search(r"(--set .*) would save \$(\S+) more. Is it true .*reasoning", before.said).groups()
    after = paste(line.replace(" -- ", f" {flags} -- "))
    assert is_as_promised(before._replace(promised=float(promised)), after)


def test_a_script_that_is_run_twelve_times_saves_what_it_promised(paste):
    before = paste(first_line("observe", "anthropic", "cron_job.py"), times=12)
    after = paste(before.next, times=12)
    assert is_as_promised(before, after)
    assert after.bill < 0.5
