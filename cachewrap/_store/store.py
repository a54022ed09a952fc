"""The store: what was learned, and who is writing what.

`MemoryStore` is also the protocol. Its last five methods are how a process tells other processes, and hears from them.
There they do nothing. `SharedStore` gives them work, on any `Backend` that can keep keys.
"""

import os
import time
import weakref
from array import array
from collections.abc import Callable, Mapping, Sequence
from copy import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, Protocol

from msgspec import DecodeError, msgpack
from xxhash import xxh3_64_digest

from cachewrap._core.memory import Answer, Memory, PastRequest
from cachewrap._core.traffic import Endpoint, Route, Traffic
from cachewrap._store.claims import MOST_FAILURES, Claims
from cachewrap._store.jobs import Job, Jobs
from cachewrap._store.redis import Server

type ClaimState = Literal["go", "wait", "ready", "lapsed", "inherited"]
type Row = tuple[str, bytes, float]
"""A key, its value, and for how many seconds to keep it."""
_NOTHING: Job[Any] = Job()
PREFIX = "cachewrap:{4}:"
"""In a Redis cluster the braces put every key in one slot, as a script with several keys needs."""
REQUEST_SECONDS, READY_SECONDS, WARMED_SECONDS, FAILED_SECONDS, WAITING_SECONDS = 3900, 30, 10, 2, 1
READY = 0
"""It stands for the owner of a claim whose prefix has been written."""
MEMORY_BYTES, QUEUE_BYTES = 9_000_000, 3_000_000
"""Together, the size of a `MemoryStore`."""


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


class Backend(Protocol):
    """Keys that expire, and two atomic operations on them, which block. A key that is missing has the empty value."""

    name: str
    stats_seconds: int
    """How long to keep what was learned of a route that has no calls."""

    def get(self, keys: Sequence[str], links: Sequence[str] = (), prefix: str = "") -> list[bytes]:
        """Gives the keys' values, and then those of the keys that the links name: each link's value after `prefix`."""

    def put(self, rows: Sequence[Row], expected: Mapping[str, bytes]) -> bool:
        """Writes the rows if these keys still have these values, and says whether it did."""


class SharedStore(MemoryStore):
    """Each process still plans from its own memory, and each method here does its work in the background.

    Before a call it fetches, in one round trip, what others know about that prompt; afterwards it saves its own
    request. Traffic stats are saved whole and the copy that has seen more calls wins: a race loses what a call sent
    together with what it brought back, so the rates stay unbiased. Whatever else is found in a key counts as nothing.
    """

    is_shared = True

    def __init__(self, backend: Backend) -> None:
        super().__init__(MEMORY_BYTES)
        self._backend = backend
        self._jobs = Jobs(backend.name, QUEUE_BYTES)
        self._elsewhere: dict[int, float] = {}
        """The prefixes last heard to be claimed by another process, and when each claim should have lapsed."""

    def after_fork(self) -> None:
        super().after_fork()
        self._jobs = Jobs(self._backend.name, QUEUE_BYTES)

    def fetch(self, endpoint: int, route: int, keys: Sequence[int]) -> Job[None]:
        def job() -> None:
            found = self._backend.get(_names("stats", (endpoint, route)), _names("at", keys), f"{PREFIX}request:")
            levels = (unpack(Endpoint, found[0]), unpack(Route, found[1]))
            requests = (unpack(PastRequest, value) for value in found[2:])
            self.memory.adopt(filter(None, levels), filter(None, requests))

        return self._jobs.start(job)

    def save(self, traffic: Traffic, past: PastRequest, replaced: int = 0, claimed: Sequence[int] = ()) -> Job[None]:
        def job() -> None:
            with self.memory.lock:
                seconds = max([REQUEST_SECONDS, *(entry.lifetime for entry in past.entries)])
                rows = _rows("at", past.index_keys, b"%x" % past.name, seconds)
                rows += _rows("request", [past.name], pack(replace(past, answer=Answer(), texts=None)), seconds)
                for level in traffic.levels:
                    rows += _rows("stats", [level.key], pack(level), self._backend.stats_seconds)
            rows += _rows("request", [replaced], b"", 0)
            self._backend.put(rows + _rows("hold", claimed, pack(READY), READY_SECONDS), {})

        return self._jobs.start(job, past.weight)

    def claim(self, keys: Sequence[int], owner: int, seconds: float) -> Job[tuple[ClaimState, int]]:
        """If the backend fails, a claim that was heard of stands for a while, since its entry is still on its way."""

        def job() -> tuple[ClaimState, int]:
            state, index = self._update(keys, lambda found, rows: _claim(keys, owner, seconds, found, rows))
            with self.memory.lock:
                now = time.monotonic()
                standing = {key: end for key, end in self._elsewhere.items() if end > now and key not in keys}
                self._elsewhere = standing | ({keys[index]: now + seconds} if state == "wait" else {})
            return state, index

        heard = (index for index, key in enumerate(keys) if self._elsewhere.get(key, 0) > time.monotonic())
        index = next(heard, None)
        return self._jobs.start(job, otherwise=None if index is None else ("wait", index))

    def reserve(self, key: int, seconds: float) -> Job[bool]:
        def decide(found: dict[str, bytes], rows: list[Row]) -> bool:
            [name] = _names("hold", [key])
            if unpack(bool, found[f"{name}:warmed"]):
                return False
            rows += [(f"{name}:warmed", pack(True), WARMED_SECONDS), (name, found[name], seconds)]
            return True

        return self._jobs.start(lambda: self._update([key], decide))

    def release(self, keys: Sequence[int], owner: int, written: bool) -> Job[None]:
        def decide(found: dict[str, bytes], rows: list[Row]) -> None:
            for name in _names("hold", keys):
                if written:
                    rows.append((name, pack(READY), READY_SECONDS))
                elif found[name] == pack(owner):
                    failures = unpack(int, found[f"{name}:failed"]) or 0
                    rows += [(name, b"", 0), (f"{name}:failed", pack(failures + 1), FAILED_SECONDS)]

        return self._jobs.start(lambda: self._update(keys, decide)) if keys else _NOTHING

    def _update[R](self, keys: Sequence[int], decide: Callable[[dict[str, bytes], list[Row]], R]) -> R:
        """Shows `decide` what is known of these prefixes' claims, and writes the rows that it adds.

        If another process has changed any of that meanwhile, it decides again.
        """
        names = [name + part for name in _names("hold", keys) for part in ("", ":waiting", ":failed", ":warmed")]
        while True:
            found = dict(zip(names, self._backend.get(names), strict=True))
            rows: list[Row] = []
            result = decide(found, rows)
            if not rows or self._backend.put(rows, found):
                return result


def _claim(
    keys: Sequence[int], owner: int, seconds: float, found: dict[str, bytes], rows: list[Row]
) -> tuple[ClaimState, int]:
    result: tuple[ClaimState, int] = ("go", 0)
    for index, name in enumerate(_names("hold", keys)):
        holder = unpack(int, found[name])
        waiters = set(unpack(list[int], found[f"{name}:waiting"]) or ())
        if (unpack(int, found[f"{name}:failed"]) or 0) >= MOST_FAILURES:
            return "go", 0
        if holder == READY:
            return "ready", index
        if holder not in (None, owner):
            rows.append((f"{name}:waiting", pack(sorted(waiters | {owner})), WAITING_SECONDS))
            return "wait", index
        rows.append((name, pack(owner), seconds))
        if owner in waiters:
            rows.append((f"{name}:waiting", pack(sorted(waiters - {owner})), WAITING_SECONDS))
            if result[0] == "go":
                result = ("inherited" if len(waiters) > 1 else "lapsed", index)
    return result


def _names(kind: str, keys: Sequence[int]) -> list[str]:
    return [f"{PREFIX}{kind}:{key:x}" for key in keys]


def _rows(kind: str, keys: Sequence[int], value: bytes, seconds: float) -> list[Row]:
    return [(name, value, seconds) for name in _names(kind, keys)]


def pack(value: object) -> bytes:
    """A value with a checksum ahead of it, which covers the name of its class."""
    data = msgpack.encode(value, enc_hook=lambda numbers: (numbers.typecode, numbers.tobytes()))
    return xxh3_64_digest(type(value).__name__.encode() + data) + data


def unpack[Value](kind: type[Value], packed: bytes) -> Value | None:
    """It gives None for anything that was not packed as that class."""
    if packed[:8] != xxh3_64_digest(kind.__name__.encode() + packed[8:]):
        return None
    try:
        return msgpack.decode(packed[8:], type=kind, dec_hook=lambda _, parts: array(*parts))
    except DecodeError:
        return None


def absolute(url: str) -> str:
    """Gives a store's URL in a form that does not depend on the working directory."""
    path = url.removeprefix("sqlite:///")
    return url if path == url else f"sqlite:///{Path(path).expanduser().absolute()}"


@cache
def store_at(url: str) -> SharedStore:
    """There is one store for each URL, so that a client made for each request shares its connections and memory."""
    if not url.startswith("sqlite:"):
        return SharedStore(Server(url))
    from cachewrap._store.sqlite import File  # not every Python is built with sqlite3

    return SharedStore(File(Path(url.removeprefix("sqlite:///"))))


_stores: weakref.WeakSet[MemoryStore] = weakref.WeakSet()
PROCESS_STORE = MemoryStore()


def _after_fork() -> None:
    for store in _stores:
        store.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
