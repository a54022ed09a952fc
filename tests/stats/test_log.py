import json
import os
import subprocess
import sys
from dataclasses import fields, replace

import pytest

from cachewrap._base.stats import CacheStats, Miss, PromptMap
from cachewrap._stats import log as _log

FULL = CacheStats(
    input_tokens=5000,
    uncached_tokens=100,
    read_tokens=900,
    write_tokens=4000,
    output_tokens=50,
    writes_by_ttl={"5m": 4000},
    cost=0.02,
    input_cost=0.015,
    error="429",
    saved=-0.001,
    could_save=0.01,
    could_save_with={"replays_thinking=False": 0.25},
    held=0.5,
    expires=1790000300.5,
    changes=("marked system[0]",),
    miss=Miss(reason="system_changed", detail="d", fix="f", place="system[0]", tokens=4000, cost=0.01, text="SECRET"),
    mode="observe",
    provider="anthropic",
    model="claude",
    route="r1",
    site="app.py:7",
    step="étape\n2",
    started=1790000000.5,
    prompt=PromptMap(tools_end=900, system_end=4000, end=5000, stable_end=950, breakpoints=(900,), broke_at=950),
)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls.jsonl"


def steps(path):
    return [record and record["step"] for record in _log.read(path)]


def test_version_1_is_written_as_documented(log):
    """Changing what this test expects, other than by adding a field, takes a new format version."""
    _log.append(log, FULL)
    assert log.read_text(encoding="utf-8") == (
        '{"cachewrap":1,"started":1790000000.5,"purpose":"call","mode":"observe","provider":"anthropic",'
        '"model":"claude","route":"r1","site":"app.py:7","step":"étape\\n2","calls":1,'
        '"input_tokens":5000,"uncached_tokens":100,'
        '"read_tokens":900,"write_tokens":4000,"output_tokens":50,"cost":0.02,"input_cost":0.015,"saved":-0.001,'
        '"upkeep":0.0,"could_save":0.01,"held":0.5,"expires":1790000300.5,'
        '"failed":0,"error":"429","writes_by_ttl":{"5m":4000},'
        '"could_save_with":{"replays_thinking=False":0.25},"changes":["marked system[0]"],'
        '"partial":false,'
        '"miss":{"reason":"system_changed","detail":"d","fix":"f","place":"system[0]","tokens":4000,"cost":0.01},'
        '"prompt":{"tools_end":900,"system_end":4000,"end":5000,"stable_end":950,"breakpoints":[900],"broke_at":950,'
        '"sends_reasoning":false}}\n'
    )


def test_everything_is_logged_but_prompt_text(log):
    _log.append(log, FULL)
    (record,) = _log.read(log)
    assert "SECRET" not in log.read_text(encoding="utf-8")
    assert set(record) == {"cachewrap", *(field.name for field in fields(CacheStats))}


def test_unknown_is_left_out_and_zero_is_kept(log):
    _log.append(log, CacheStats(read_tokens=0))
    (record,) = _log.read(log)
    assert record["read_tokens"] == 0
    assert "write_tokens" not in record


def test_a_line_cut_anywhere_does_not_swallow_the_next(log):
    _log.append(log, FULL)
    whole = log.read_bytes()
    for length in range(1, len(whole)):
        log.write_bytes(whole[:length])
        _log.append(log, replace(FULL, step="next"))
        assert steps(log) == [None, "next"]


def test_rotation(log):
    _log.append(log, CacheStats(step="before"))
    rotated = log.rename(log.with_suffix(".1"))
    _log.append(log, CacheStats(step="renamed"))
    assert (steps(rotated), steps(log)) == (["before"], ["renamed"])
    os.truncate(log, 0)
    _log.append(log, CacheStats(step="truncated"))
    assert steps(log) == ["truncated"]


WRITER = """
import sys
from concurrent.futures import ThreadPoolExecutor
from cachewrap._stats import log as _log
from cachewrap._base import stats as _stats

def write(n):
    _log.append(sys.argv[1], _stats.CacheStats(step=f"{sys.argv[2]}-{n}", changes=("x" * 5000,)))

with ThreadPoolExecutor(4) as pool:
    list(pool.map(write, range(300)))
"""


@pytest.mark.skipif(os.name != "posix", reason="appends are atomic only on POSIX")
def test_processes_and_threads_share_a_log(log):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, log, name]) for name in "abcd"]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert sorted(steps(log)) == sorted(f"{name}-{n}" for name in "abcd" for n in range(300))


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/stdout")
def test_the_log_can_be_a_pipe():
    code = "import cachewrap as c, cachewrap._stats.log as log; log.append('/dev/stdout', c.CacheStats(step='piped'))"
    assert json.loads(subprocess.check_output([sys.executable, "-c", code]))["step"] == "piped"


@pytest.mark.parametrize(
    "line",
    [
        "\0\0\0",
        "[1]",
        "INFO started",
        '{"cachewrap":"1","calls":1}',
        '{"cachewrap":1,"calls":1,"cost":"0.5"}',
        '{"cachewrap":1,"calls":1,"miss":"expired"}',
        '{"cachewrap":1,"calls":1,"prompt":{"end":5}}',
    ],
)
def test_a_damaged_line_is_skipped(log, line):
    log.write_text(line + "\n")
    _log.append(log, CacheStats(step="good"))
    assert steps(log) == [None, "good"]


def test_fields_from_a_later_release_are_tolerated(log):
    log.write_text('{"cachewrap":1,"calls":1,"step":"s","region":"eu"}\n')
    assert steps(log) == ["s"]


@pytest.mark.parametrize("content", ['{"cach', '{"cachewrap":1,"sta'])
def test_a_log_with_no_whole_line_is_still_a_log(log, content):
    log.write_text(content)
    assert steps(log) == [None]
