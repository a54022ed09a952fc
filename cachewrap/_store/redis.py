"""Shares a store among processes through Redis or Valkey.

Each process still plans from its own memory. Before a call it fetches, in one round trip, what others know about
that prompt; afterwards it saves its own visit. Habits are saved whole and the copy that has seen more calls wins: a
race loses a call's sightings together with its returns, so the odds stay unbiased.

Whatever else is found in a key counts as nothing, and is overwritten. Hence the checksums, and MGET where GET would
refuse a key of another type.
"""

from array import array
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import fields
from functools import cache
from typing import Any

import orjson
from xxhash import xxh3_64_digest

from cachewrap._core.plan.memory import Memory, Visit
from cachewrap._core.plan.traffic import Endpoint, Habits, Route
from cachewrap._core.prompt.blocks import digest
from cachewrap._store import jobs as _errands
from cachewrap._store.jobs import Errand, Errands
from cachewrap._store.store import MemoryStore

PREFIX = "cachewrap:2:"
VISIT_SECONDS, HABIT_SECONDS, READY_MS, WARMED_MS = 3900, 86_400, 30_000, 10_000
_LOCAL = ("response_id", "fingerprints", "new_evidence", "texts")
_SEEDS: dict[type, int] = {kind: digest([spec.name for spec in fields(kind)]) for kind in (Endpoint, Route, Visit)}
"""With these, a release whose fields differ does not take our values for its own."""

# KEYS: two habits, then landmarks. Returns the habits, then each distinct visit.
_FETCH = """
local values, seen = redis.call('MGET', unpack(KEYS)), {}
local found = {values[1], values[2]}
for i = 3, #KEYS do
  local name = values[i]
  if name and not seen[name] then
    seen[name] = true
    found[#found + 1] = redis.call('MGET', ARGV[1] .. name)[1]
  end
end
return found
"""
# KEYS: two habits, the visit, the one it supersedes, then landmarks. ARGV: three values, its name, both expiries.
_SAVE = """
for i = 1, 2 do redis.call('SET', KEYS[i], ARGV[i], 'EX', ARGV[5]) end
redis.call('SET', KEYS[3], ARGV[3], 'EX', ARGV[6])
redis.call('DEL', KEYS[4])
for i = 5, #KEYS do redis.call('SET', KEYS[i], ARGV[4], 'EX', ARGV[6]) end
"""
# KEYS: prefixes, the longest first. ARGV: who asks, for how many ms. Returns a state and the index it applies to.
# Nobody waits for a prefix whose last two leaders have just failed.
_CLAIM = """
local state, index = 'go', 0
for i, key in ipairs(KEYS) do
  local owner, waiting = redis.call('PTTL', key) > 0 and redis.call('MGET', key)[1], key .. ':waiting'
  if tonumber(redis.call('MGET', key .. ':failed')[1] or 0) == 2 then return {'go', 0} end
  if owner == 'ready' then return {'ready', i - 1} end
  if redis.call('TYPE', waiting).ok ~= 'set' then redis.call('DEL', waiting) end
  if owner and owner ~= ARGV[1] then
    redis.call('SADD', waiting, ARGV[1])
    redis.call('PEXPIRE', waiting, 1000)
    return {'wait', i - 1}
  end
  redis.call('SET', key, ARGV[1], 'PX', ARGV[2])
  if redis.call('SREM', waiting, ARGV[1]) == 1 and state == 'go' then
    state, index = redis.call('SCARD', waiting) > 0 and 'inherited' or 'lapsed', i - 1
  end
end
return {state, index}
"""
# KEYS: a prefix. ARGV: for how many ms to extend its claim, and for how many it gets no other warm-up.
_RESERVE = """
if not redis.call('SET', KEYS[1] .. ':warmed', 1, 'NX', 'PX', ARGV[2]) then return 0 end
redis.call('PEXPIRE', KEYS[1], ARGV[1])
return 1
"""
# KEYS: prefixes. ARGV: who asks, and for how many ms to say that they are ready; 0 withdraws.
_RELEASE = """
for _, key in ipairs(KEYS) do
  if ARGV[2] ~= '0' then redis.call('SET', key, 'ready', 'PX', ARGV[2])
  elseif redis.call('MGET', key)[1] == ARGV[1] then
    redis.call('DEL', key)
    redis.call('SET', key .. ':failed', redis.call('EXISTS', key .. ':failed') + 1, 'PX', 2000)
  end
end
"""


class Fleet:
    """Each method is one round trip, made in the background."""

    def __init__(self, store: MemoryStore, url: str) -> None:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise ImportError("A Redis store needs redis-py: install cachewrap's [redis] extra.") from None
        self._store, self._errands = store, Errands(store.max_bytes // 4)
        self._client: Any = redis.Redis.from_url(
            url.replace("valkey", "redis", 1) if url.startswith("valkey") else url,
            socket_timeout=_errands.TIMEOUT,
            socket_connect_timeout=_errands.TIMEOUT,
            retry=Retry(NoBackoff(), 0),
        )

    def after_fork(self) -> None:
        self._errands = Errands(self._store.max_bytes // 4)  # redis-py renews its own connections

    def fetch(self, endpoint: int, route: int, landmarks: Sequence[int]) -> Errand[None]:
        """Adds to the store's memory what the fleet knows under these keys."""

        def job() -> None:
            keys = [*_names("habits", (endpoint, route)), *_names("at", landmarks)]
            found = _run(self._client, _FETCH, keys, f"{PREFIX}visit:")
            visits = [_visit(saved) for value in found[2:] if (saved := _unpacked(Visit, value))]
            with self._store.lock:
                memory = self._store.memory
                for key, kind, value in ((endpoint, Endpoint, found[0]), (route, Route, found[1])):
                    if (saved := _unpacked(kind, value)) and saved["key"] == key:
                        memory.habits(key, kind).adopt(kind(**saved))
                for visit in visits:
                    memory.add_shared(visit)

        return self._errands.start(job)

    def save(
        self, endpoint: Habits, route: Habits, visit: Visit, superseded: int = 0, claimed: Sequence[int] = ()
    ) -> Errand[None]:
        """Shares what an answered call taught, and says that the prefixes it claimed are ready."""

        def job() -> None:
            with self._store.lock:
                shared = {spec.name: getattr(visit, spec.name) for spec in fields(visit) if spec.name not in _LOCAL}
                values = [_packed(Endpoint, endpoint), _packed(Route, route), _packed(Visit, shared)]
                keys = _names("habits", (endpoint.key, route.key)) + _names("visit", (visit.name, superseded))
                keys += _names("at", visit.landmarks)
            seconds = max([VISIT_SECONDS, *(lifetime for _, lifetime, _ in visit.entries)])
            together = self._client.pipeline(transaction=False)
            _run(together, _SAVE, keys, *values, f"{visit.name:x}", HABIT_SECONDS, seconds)
            if claimed:
                _run(together, _RELEASE, _names("hold", claimed), visit.name, READY_MS)
            together.execute()

        return self._errands.start(job, visit.weight)

    def claim(self, keys: Sequence[int], owner: int, seconds: float) -> Errand[tuple[str, int]]:
        """Gives a state and the index of the key concerned.

        `go`: all are ours. `wait`: another process is writing it. `ready`: one has written it. `lapsed`: one gave it
        up and it is now ours. `inherited`: the same, with yet others waiting.
        """

        def job() -> tuple[str, int]:
            state, index = _run(self._client, _CLAIM, _names("hold", keys), owner, _ms(seconds))
            return state.decode(), index

        return self._errands.start(job)

    def reserve_warm_up(self, key: int, seconds: float) -> Errand[bool]:
        """Gives False if another process has sent this burst's."""
        names = _names("hold", [key])
        return self._errands.start(lambda: bool(_run(self._client, _RESERVE, names, _ms(seconds), WARMED_MS)))

    def release(self, keys: Sequence[int], owner: int, written: bool) -> Errand[None]:
        names = _names("hold", keys)
        return self._errands.start(lambda: _run(self._client, _RELEASE, names, owner, READY_MS if written else 0))


def _run(client: Any, script: str, keys: list[str], *args: Any) -> Any:
    return client.eval(script, len(keys), *keys, *args)


def _names(kind: str, keys: Sequence[int]) -> list[str]:
    return [f"{PREFIX}{kind}:{key:x}" for key in keys]


def _ms(seconds: float) -> int:
    return round(seconds * 1000) + 1


def _packed(kind: type, value: object) -> bytes:
    data = orjson.dumps(value, lambda odd: b64encode(odd).decode() if isinstance(odd, array) else list(odd))
    return xxh3_64_digest(data, _SEEDS[kind]) + data


def _unpacked(kind: type, value: bytes | None) -> Any:
    return orjson.loads(value[8:]) if value and value[:8] == xxh3_64_digest(value[8:], _SEEDS[kind]) else None


def _visit(saved: dict[str, Any]) -> Visit:
    saved |= {name: array(code, b64decode(saved[name])) for name, code in (("keys", "Q"), ("sizes", "I"))}
    saved |= {name: list(map(tuple, saved[name])) for name in ("entries", "stretches")}
    return Visit(**saved)


@cache
def store_at(url: str) -> MemoryStore:
    """One store per URL, so that a client made for each request shares its connections and memory."""
    store = MemoryStore()
    store.memory = Memory(store.max_bytes * 3 // 4)  # the rest is for work that waits for Redis
    store.fleet = Fleet(store, url)
    return store
