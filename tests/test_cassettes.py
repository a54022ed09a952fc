"""Replays the cassettes with no server. A request that differs from the recorded one by a byte is refused."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from vcr.errors import CannotOverwriteExistingCassetteException

from cachewrap.testing import FakeProvider
from cachewrap.testing._clients import make_client

FOLDER = Path(__file__).parents[1] / "cassettes"
recorder = SimpleNamespace(**runpy.run_path(str(FOLDER / "record.py")))
READ = re.compile(rb'"(?:cache_read_input_tokens|cached_tokens|cachedContentTokenCount|cacheReadInputTokens)": ?(\d+)')
each_cassette = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*/*.yaml")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)


def replay(path):
    with FakeProvider() as closed:
        url = closed.url
    sdk = recorder.APIS[path.stem]
    with recorder.cassette(path, "none") as tape:
        calls = recorder.converse(path.parent.name, sdk, make_client(sdk.name, url, {}))
    assert tape.all_played
    return calls, [response["body"]["string"] for response in tape.responses]


@each_cassette
def test_the_stats_are_the_recorded_counters(path):
    """After a change to what cachewrap sends, record again: see cassettes/README.md."""
    calls, bodies = replay(path)
    assert [call.read_tokens or 0 for call in calls] == [
        max(map(int, READ.findall(body)), default=0) for body in bodies
    ]
    assert calls[-1].read_tokens > calls[0].input_tokens * 0.8


@each_cassette
def test_a_cassette_names_its_origin_and_holds_no_headers(path):
    text = path.read_text("utf-8")
    assert text.splitlines()[0].endswith(recorder.ORIGINS[path.parent.name])
    for interaction in yaml.safe_load(text)["interactions"]:
        assert interaction["request"]["headers"] == {}
        assert [name.lower() for name in interaction["response"]["headers"]] == ["content-type"]


def test_another_request_is_not_answered(monkeypatch):
    monkeypatch.setenv("CACHEWRAP_MODE", "off")
    with pytest.raises(Exception) as raised:
        replay(FOLDER / "fake" / "messages.yaml")
    assert CannotOverwriteExistingCassetteException in (raised.type, type(raised.value.__cause__))


def test_live_recording_uses_the_keys_that_are_set_and_keeps_none(fake, tmp_path, monkeypatch):
    for name, value in fake.environment.items():
        monkeypatch.setenv(name, value)
    for name in (*recorder.APIS["gemini"].keys, *recorder.APIS["chat"].keys):
        monkeypatch.delenv(name, raising=False)
    subprocess.run([sys.executable, shutil.copy(FOLDER / "record.py", tmp_path), "live"], check=True)
    recorded = sorted((tmp_path / "live").iterdir())
    assert [path.name for path in recorded] == ["converse.yaml", "messages.yaml"]
    for path in recorded:
        assert fake.environment["ANTHROPIC_API_KEY"] not in path.read_text("utf-8")
        assert replay(path)[0][-1].read_tokens
