"""Makes docs/report.png: python docs/make_pictures.py. Needs the `anthropic` extra, and chromium on PATH.

The calls are real wrapped calls, but to the fake provider, so the figures in the picture are simulated.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import cachewrap
from cachewrap._cli import main
from cachewrap._cli.trial import SDKS, Trial, handbook, history, question
from cachewrap.testing import FakeProvider

PICTURE = Path(__file__).with_name("report.png")
WIDTH, HEIGHT = 1200, 1440
START = 1_799_053_200  # a Monday morning


def agent(trial, wait):
    """Healthy: each turn reads the one before."""
    system = handbook(9000, "Northgate")
    for turn in range(24):
        trial.ask(system, *history(turn))
        wait(20)


def triage(trial, wait):
    """Broken partway by a sentence that changes, which is prose and so is never moved."""
    before, after = handbook(3000, "Eastfield"), handbook(6000, "Westfield")
    for number in range(12):
        trial.ask(f"{before}\n\nThe queue holds {40 - number} parcels, so be quick.\n\n{after}", question(1))
        wait(20)


def review(trial, wait):
    """Expires while a person is away."""
    system = handbook(12_000, "Southbank")
    for turn in range(12):
        trial.ask(system, *history(turn))
        wait(1200 if turn == 6 else 30)


def write_log(log):
    with patch("time.time", return_value=START) as clock, FakeProvider(clock=time.time) as fake:

        def wait(seconds):
            clock.return_value += seconds

        client = cachewrap.wrap(fake.client("anthropic"), log=log)
        for work, model in ((agent, "claude-opus-5-5"), (triage, "claude-opus-5"), (review, "claude-sonnet-4-6")):
            cachewrap.step(work)(Trial(SDKS["anthropic"], model, client), wait)


def screenshot(chromium, page):
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--hide-scrollbars", "--disable-lcd-text"]
    flags += ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    flags += [
        f"--user-data-dir={page.parent / 'profile'}",
        f"--window-size={WIDTH},{HEIGHT}",
        f"--screenshot={PICTURE}",
    ]
    subprocess.run([chromium, *flags, page.as_uri()], check=True, capture_output=True)


if __name__ == "__main__":
    chromium = shutil.which("chromium") or sys.exit("This needs chromium on PATH.")
    with TemporaryDirectory() as folder:
        log, page = Path(folder, "calls.jsonl"), Path(folder, "report.html")
        write_log(log)
        if status := main(["report", str(log), "--html", str(page)]):
            sys.exit(status)
        screenshot(chromium, page)
    print(f"Wrote {PICTURE}")
