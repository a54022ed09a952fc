"""A fake LLM provider and assertions, for testing prompt caching with real SDK clients and no network."""

from ._assertions import assert_hit_rate, assert_stable_prefix
from ._provider import FakeProvider
from ._wire import Received

__all__ = ["FakeProvider", "Received", "assert_hit_rate", "assert_stable_prefix"]
