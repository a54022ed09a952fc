"""The tutorial's code runs, and prints what the tutorial shows."""

import re
from pathlib import Path

from cachewrap._cli import main

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")


def blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", TUTORIAL, re.DOTALL))


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks("python"), {})
    assert capsys.readouterr().out.split() == blocks("text").split()
    main(["report", "calls.jsonl"])
    assert "identical text follows" in " ".join(capsys.readouterr().out.split())
