import os
import time
import warnings

import pytest

import cachewrap
from cachewrap._base import guard
from cachewrap._store.store import PROCESS_STORE
from cachewrap.testing import FakeProvider

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Or LiteLLM fetches these lists, the first as it is imported.
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True")
os.environ.pop("CACHEWRAP_MODE", None)
os.environ.pop("CACHEWRAP_SET", None)


@pytest.fixture(autouse=True)
def own_cache_folder(monkeypatch, tmp_path):
    """Or `cachewrap run` would keep its store in the user's, and one test would learn from another."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def fresh_and_quiet():
    """Each test starts with nothing learned, and fails on any warning of ours that it did not expect.

    The guards turn our own faults into warnings, so without this a broken stage could pass unnoticed.
    """
    PROCESS_STORE.clear()
    guard._warned.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", cachewrap.CacheWarning)
        yield
    assert [str(warning.message) for warning in caught if warning.category is cachewrap.CacheWarning] == []


@pytest.fixture
def fake():
    with FakeProvider() as provider:
        yield provider


@pytest.fixture
def wait(fake, monkeypatch):
    """Lets seconds pass at once, for cachewrap and the fake provider alike."""
    real, passed = time.time, [0.0]
    monkeypatch.setattr(time, "time", lambda: real() + passed[0])

    def advance(seconds):
        fake.advance(seconds)
        passed[0] += seconds

    return advance


@pytest.fixture
def no_backoff(monkeypatch):
    for sdk in ("anthropic", "openai"):
        monkeypatch.setattr(f"{sdk}._base_client.INITIAL_RETRY_DELAY", 0.001)
    monkeypatch.setattr("botocore.retryhandler.random.random", lambda: 0.001)
