"""Where what was learned, and what is in flight, live."""

import os
from threading import RLock
from typing import TYPE_CHECKING
from weakref import WeakSet

from cachewrap._core.plan.memory import Memory
from cachewrap._store.claims import Gate

if TYPE_CHECKING:
    from cachewrap._store.redis import Fleet


class MemoryStore:
    """Shared by any number of clients, threads and event loops in one process. It holds digests and counts.

    Past about `max_bytes` it forgets what was used longest ago. The default holds some 3,000 live conversations.
    """

    fleet: "Fleet | None" = None

    def __init__(self, max_bytes: int = 12_000_000) -> None:
        if not isinstance(max_bytes, int) or max_bytes < 100_000:
            raise ValueError(f"max_bytes={max_bytes!r} is too small to learn anything. Give at least 100_000.")
        self.max_bytes = max_bytes
        self.memory, self.gate, self.lock = Memory(max_bytes), Gate(), RLock()
        """The lock is reentrant because the collector may close a stream, and so end its call, while it is held."""
        _stores.add(self)

    def clear(self) -> None:
        """Forgets what this process has learned."""
        with self.lock:
            self.memory = Memory(self.max_bytes)

    def _after_fork(self) -> None:
        if not self.lock.acquire(blocking=False):  # a thread that the child does not have was half-way through a change
            self.memory = Memory(self.max_bytes)
        self.gate, self.lock = Gate(), RLock()
        if self.fleet:
            self.fleet.after_fork()


_stores: WeakSet[MemoryStore] = WeakSet()
PROCESS_STORE = MemoryStore()


def _after_fork() -> None:
    for store in _stores:
        store._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
