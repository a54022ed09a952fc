"""The pytest plugin. Pytest loads it in every project that has cachewrap installed, so its imports wait for a test."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from cachewrap.testing import FakeProvider


@pytest.fixture
def fake_provider(monkeypatch: pytest.MonkeyPatch) -> Iterator[FakeProvider]:
    """A running FakeProvider, which SDK clients made during the test call by default."""
    from cachewrap._store.store import PROCESS_STORE
    from cachewrap.testing import FakeProvider

    PROCESS_STORE.clear()  # or an earlier test's requests would steer this one's, and be blamed for its misses
    with FakeProvider() as fake:
        for name, value in fake.environment.items():
            monkeypatch.setenv(name, value)
        yield fake
