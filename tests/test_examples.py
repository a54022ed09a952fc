"""Every example runs with no key and shows a cache hit. test_llamacpp.py runs the one that needs a server."""

import re
import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "examples"
LLAMA_CPP = FOLDER / "llama_cpp.py"


@pytest.mark.parametrize("example", sorted({*FOLDER.glob("*.py")} - {LLAMA_CPP}), ids=lambda path: path.stem)
def test_an_example_ends_on_a_hit_and_says_how_to_go_live(example, capsys):
    doc = runpy.run_path(str(example), run_name="__main__")["__doc__"]
    percent = re.search(r"read [\d,]+ of [\d,]+ tokens \((\d+)%\)", capsys.readouterr().out.splitlines()[-1])
    assert int(percent[1]) >= 80
    assert "To go live" in doc


def test_the_llama_cpp_example_says_what_it_needs(monkeypatch):
    monkeypatch.setattr("sys.argv", [str(LLAMA_CPP)])
    with pytest.raises(SystemExit, match="Needs a running llama-server"):
        runpy.run_path(str(LLAMA_CPP), run_name="__main__")
