"""The pytest plugin. Pytest loads it in every project that has cachewrap installed, so its imports wait for a test."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .testing import FakeProvider


@pytest.fixture
def fake_provider(monkeypatch: pytest.MonkeyPatch) -> Iterator[FakeProvider]:
    """A running FakeProvider, which SDK clients made during the test call by default."""
    from ._store import PROCESS_STORE
    from .testing import FakeProvider

    PROCESS_STORE.clear()  # or an earlier test's requests would steer this one's, and be blamed for its misses
    with FakeProvider() as fake:
        for name, value in fake.environment.items():
            monkeypatch.setenv(name, value)
        yield fake
