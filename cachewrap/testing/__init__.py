"""A fake LLM provider, for testing prompt caching with real SDK clients and no network."""

from ._provider import FakeProvider
from ._wire import Received

__all__ = ["FakeProvider", "Received"]
