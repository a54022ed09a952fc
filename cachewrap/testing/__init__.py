"""A fake LLM provider and assertions, for testing prompt caching with real SDK clients and no network."""

from cachewrap.testing._assertions import assert_hit_rate, assert_stable_prefix
from cachewrap.testing._provider import FakeProvider
from cachewrap.testing._wire import Received

__all__ = ["FakeProvider", "Received", "assert_hit_rate", "assert_stable_prefix"]
