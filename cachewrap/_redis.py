"""Shares a store among processes through Redis or Valkey.

Each process still plans from its own memory. Before a call it fetches, in one round trip, what others know about
that prompt; afterwards it saves its own visit. Habits are saved whole and the copy that has seen more calls wins: a
race loses a call's sightings together with its returns, so the odds stay unbiased. Every method here blocks, never
raises, and does nothing while the server is failing.
"""

import time
from array import array
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import fields
from functools import cache
from typing import Any

import orjson

from ._core.habits import Endpoint, Habits, Route
from ._core.memory import Visit
from ._guard import warn_once
from ._store import MemoryStore

PREFIX = "cachewrap:1:"
TIMEOUT = 0.25
RETRY_AFTER = 2.0
VISIT_SECONDS, HABIT_SECONDS, READY_MS = 3900, 86_400, 30_000
_LOCAL = ("response_id", "fingerprints", "texts")

# KEYS: two habits, then landmarks. Returns the habits, then each distinct visit.
_FETCH = """
local found, seen = {redis.call('GET', KEYS[1]) or '', redis.call('GET', KEYS[2]) or ''}, {}
for i = 3, #KEYS do
  local name = redis.call('GET', KEYS[i])
  if name and not seen[name] then
    seen[name] = true
    found[#found + 1] = redis.call('GET', name) or ''
  end
end
return found
"""
# KEYS: two habits, the visit, then its landmarks. ARGV: both expiries, the three values, a visit to delete.
_SAVE = """
for i = 1, 2 do redis.call('SET', KEYS[i], ARGV[i + 2], 'EX', ARGV[1]) end
redis.call('SET', KEYS[3], ARGV[5], 'EX', ARGV[2])
for i = 4, #KEYS do redis.call('SET', KEYS[i], KEYS[3], 'EX', ARGV[2]) end
redis.call('DEL', ARGV[6])
"""
# KEYS: prefixes, the longest first. ARGV: who asks, for how many ms. Returns a state and the index it applies to.
_CLAIM = """
local state, index = 'go', 0
for i, key in ipairs(KEYS) do
  local owner, waiting = redis.call('GET', key), key .. ':waiting'
  if owner == 'ready' then return {'ready', i - 1} end
  if owner and owner ~= ARGV[1] then
    redis.call('SADD', waiting, ARGV[1])
    redis.call('PEXPIRE', waiting, 1000)
    return {'wait', i - 1}
  end
  redis.call('SET', key, ARGV[1], 'PX', ARGV[2])
  if redis.call('SREM', waiting, ARGV[1]) == 1 and state == 'go' and redis.call('SCARD', waiting) > 0
      and redis.call('SET', key .. ':warmed', 1, 'NX', 'PX', 10000) then
    state, index = 'inherited', i - 1
  end
end
return {state, index}
"""
# KEYS: prefixes. ARGV: who asks, and for how many ms to say that they are ready; 0 withdraws.
_RELEASE = """
for _, key in ipairs(KEYS) do
  if ARGV[2] ~= '0' then redis.call('SET', key, 'ready', 'PX', ARGV[2])
  elseif redis.call('GET', key) == ARGV[1] then redis.call('DEL', key) end
end
"""


class Fleet:
    def __init__(self, store: MemoryStore, url: str) -> None:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise ImportError("A Redis store needs redis-py: install cachewrap's [redis] extra.") from None
        self._store, self._resume_at = store, 0.0
        limits = {"socket_timeout": TIMEOUT, "socket_connect_timeout": TIMEOUT, "retry": Retry(NoBackoff(), 0)}
        self._client: Any = redis.Redis.from_url(url.replace("valkey", "redis", url.startswith("valkey")), **limits)
        self._client.connection_pool.max_connections = 4096
        self._failures = (redis.RedisError, OSError)

    def fetch(self, endpoint: int, route: int, landmarks: Sequence[int]) -> None:
        found = self._run(_FETCH, [*_names("habits", (endpoint, route)), *_names("at", landmarks)])
        if not found:
            return
        visits = [_visit(orjson.loads(saved)) for saved in found[2:] if saved]
        with self._store.lock:
            memory = self._store.memory
            for key, kind, saved in ((endpoint, Endpoint, found[0]), (route, Route, found[1])):
                if saved:
                    memory.habits(key, kind).adopt(kind(**orjson.loads(saved)))
            for visit in visits:
                memory.add_shared(visit)

    def save(self, endpoint: Habits, route: Habits, visit: Visit, superseded: int) -> None:
        with self._store.lock:
            shared = {spec.name: getattr(visit, spec.name) for spec in fields(visit) if spec.name not in _LOCAL}
            values = [
                orjson.dumps(value, lambda packed: b64encode(packed).decode()) for value in (endpoint, route, shared)
            ]
            keys = [
                *_names("habits", (endpoint.key, route.key)),
                *_names("visit", [visit.name]),
                *_names("at", visit.landmarks),
            ]
        seconds = max([VISIT_SECONDS, *(lifetime for _, lifetime, _ in visit.entries)])
        self._run(_SAVE, keys, HABIT_SECONDS, seconds, *values, *_names("visit", [superseded]))

    def claim(self, keys: Sequence[int], owner: int, seconds: float) -> tuple[str, int]:
        """`go`, or `wait`, `ready` or `inherited` with the index of the key concerned."""
        state, index = self._run(_CLAIM, _names("hold", keys), owner, max(round(seconds * 1000), 200)) or (b"go", 0)
        return state.decode(), index

    def release(self, keys: Sequence[int], owner: int, written: bool) -> None:
        self._run(_RELEASE, _names("hold", keys), owner, READY_MS if written else 0)

    def _run(self, script: str, keys: list[str], *args: Any) -> Any:
        now = time.monotonic()
        if now < self._resume_at:
            return None
        if self._resume_at:  # one call finds out whether the server is back
            self._resume_at = now + RETRY_AFTER
        try:
            result = self._client.eval(script, len(keys), *keys, *args)
        except self._failures as error:
            self._resume_at = time.monotonic() + RETRY_AFTER
            message = f"the Redis store failed ({type(error).__name__}). Calls go on with local state until it is back."
            warn_once(self, message)
            return None
        self._resume_at = 0.0
        return result


def _names(kind: str, keys: Sequence[int]) -> list[str]:
    return [f"{PREFIX}{kind}:{key:x}" for key in keys]


def _visit(saved: dict[str, Any]) -> Visit:
    saved |= {name: array(code, b64decode(saved[name])) for name, code in (("keys", "Q"), ("sizes", "I"))}
    saved |= {name: list(map(tuple, saved[name])) for name in ("entries", "stretches")}
    saved["layout"] = tuple(tuple(value) if isinstance(value, list) else value for value in saved["layout"])
    return Visit(**saved)


@cache
def store_at(url: str) -> MemoryStore:
    """One store per URL, so that a client made for each request shares its connections and memory."""
    store = MemoryStore()
    store.fleet = Fleet(store, url)
    return store
