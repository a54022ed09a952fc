"""The store: what was learned, and who is writing what.

`MemoryStore` is also the protocol. Its last five methods are how a process tells other processes, and hears from them.
Here there are none, so they do nothing; `RedisStore` gives them work.
"""

import os
import weakref
from collections.abc import Sequence
from typing import Any, Literal

from cachewrap._core.memory import Memory, PastRequest
from cachewrap._core.traffic import Traffic
from cachewrap._store.claims import Claims
from cachewrap._store.jobs import Job

type ClaimState = Literal["go", "wait", "ready", "lapsed", "inherited"]
_NOTHING: Job[Any] = Job()


class MemoryStore:
    """Shared by any number of clients, threads and event loops in one process. It holds digests and counts.

    Past about `max_bytes` it forgets what was used longest ago. The default holds some 3,000 live conversations.
    """

    is_shared = False

    def __init__(self, max_bytes: int = 12_000_000) -> None:
        if not isinstance(max_bytes, int) or max_bytes < 100_000:
            raise ValueError(f"max_bytes={max_bytes!r} is too small to learn anything. Give at least 100_000.")
        self._max_bytes = max_bytes
        self.memory = Memory(max_bytes)
        self.claims = Claims(self.memory.lock)
        _stores.add(self)

    def clear(self) -> None:
        """Forgets what this process has learned."""
        self.memory.clear()

    def after_fork(self) -> None:
        if self.memory.lock.acquire(blocking=False):
            self.memory.lock.release()
        else:  # a thread that the child does not have was half-way through a change
            self.memory = Memory(self._max_bytes)
        self.claims = Claims(self.memory.lock)

    def fetch(self, endpoint: int, route: int, keys: Sequence[int]) -> Job[None]:
        """Adds to `memory` what others know of an endpoint, a route and these index keys."""
        return _NOTHING

    def save(self, traffic: Traffic, past: PastRequest, replaced: int = 0, claimed: Sequence[int] = ()) -> Job[None]:
        """Shares what an answered call taught, and says that the prefixes which it claimed are ready."""
        return _NOTHING

    def claim(self, keys: Sequence[int], owner: int, seconds: float) -> Job[tuple[ClaimState, int]]:
        """Claims prefixes, the longest first. Gives a state and the index of the key concerned.

        `go`: all are ours. `wait`: another process is writing it. `ready`: one has written it. `lapsed`: one gave it
        up and it is now ours. `inherited`: the same, with yet others waiting.
        """
        return _NOTHING

    def reserve(self, key: int, seconds: float) -> Job[bool]:
        """Reserves the one warm-up or ping for a key, and extends its claim. Gives False if another process has it."""
        return _NOTHING

    def release(self, keys: Sequence[int], owner: int, written: bool) -> Job[None]:
        return _NOTHING


_stores: weakref.WeakSet[MemoryStore] = weakref.WeakSet()
PROCESS_STORE = MemoryStore()


def _after_fork() -> None:
    for store in _stores:
        store.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
