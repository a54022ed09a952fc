"""Shares a store among processes through Redis or Valkey.

Each process still plans from its own memory. Before a call it fetches, in one round trip, what others know about
that prompt; afterwards it saves its own request. Traffic stats are saved whole and the copy that has seen more calls
wins: a race loses what a call sent together with what it brought back, so the rates stay unbiased.

Whatever else is found in a key counts as nothing, and is overwritten. Hence MGET, where GET would refuse a key of
another type.
"""

import os
import re
import time
from array import array
from collections.abc import Sequence
from concurrent.futures import Future
from copy import replace
from functools import cache
from typing import Any

from msgspec import DecodeError, msgpack
from xxhash import xxh3_64_digest

from cachewrap._core.memory import Answer, PastRequest
from cachewrap._core.traffic import Endpoint, Route, Traffic
from cachewrap._store import jobs
from cachewrap._store.jobs import Job, Jobs
from cachewrap._store.store import ClaimState, MemoryStore

PREFIX = "cachewrap:{3}:"
"""In a cluster the braces put every key in one slot, as a script with several keys needs."""
REQUEST_SECONDS, STATS_SECONDS, READY_MS, WARMED_MS = 3900, 86_400, 30_000, 10_000
MEMORY_BYTES, QUEUE_BYTES = 9_000_000, 3_000_000
"""Together, the size of a `MemoryStore`."""

# KEYS: two stats, then index keys. Returns the stats, then each distinct request.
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
# KEYS: two stats, the request, the one it replaces, then index keys. ARGV: three values, its name, both expiries.
_SAVE = """
for i = 1, 2 do redis.call('SET', KEYS[i], ARGV[i], 'EX', ARGV[5]) end
redis.call('SET', KEYS[3], ARGV[3], 'EX', ARGV[6])
redis.call('DEL', KEYS[4])
for i = 5, #KEYS do redis.call('SET', KEYS[i], ARGV[4], 'EX', ARGV[6]) end
"""
# KEYS: prefixes, the longest first. ARGV: who asks, for how many ms. Returns a state and the index it applies to,
# and for `wait` the ms that the claim has left. Nobody waits for a prefix whose last two leaders have just failed.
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
    return {'wait', i - 1, redis.call('PTTL', key)}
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


_HOW_TO_CONNECT = re.compile(r"(db|username|password|client_name|protocol|ssl\w*)=")
"""A URL's other options, such as decoding, timeouts and retries, are meant for the application's own client."""


class Server:
    """Whatever is at a Redis URL: one server, or a cluster."""

    def __init__(self, url: str) -> None:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise ImportError("A Redis store needs redis-py: install cachewrap's [redis] extra.") from None
        address, _, query = re.sub("^valkey", "redis", url).partition("?")
        query = re.sub("=CERT_([A-Z]+)", lambda named: f"={named[1].lower()}", query)  # as Celery spells them
        self._url = f"{address}?{'&'.join(filter(_HOW_TO_CONNECT.match, query.split('&')))}"
        self._settings: dict[str, Any] = {
            "socket_timeout": jobs.TIMEOUT,
            "socket_connect_timeout": jobs.TIMEOUT,
            "retry": Retry(NoBackoff(), 0),
        }
        self._single: Any = redis.Redis.from_url(self._url, **self._settings)  # now, so that a bad URL raises now
        self._clients: dict[int, Future[Any]] = {}
        """By process, since a cluster's client has locks that may be held at a fork."""

    def client(self) -> Any:
        """Blocks the first time, to ask what the server is. Threads that come meanwhile share that one attempt."""
        attempt, process = Future[Any](), os.getpid()
        if (first := self._clients.setdefault(process, attempt)) is attempt:
            try:
                attempt.set_result(self._connect())
            except BaseException as error:
                del self._clients[process]
                attempt.set_exception(error)
        return first.result()

    def _connect(self) -> Any:
        import redis

        try:
            self._single.execute_command("CLUSTER", "SLOTS")  # not INFO, which users are often denied
        except redis.ResponseError:
            return self._single
        self._single.connection_pool.disconnect(inuse_connections=False)
        return redis.RedisCluster.from_url(self._url, require_full_coverage=False, **self._settings)


class RedisStore(MemoryStore):
    """Each method does its work in the background."""

    is_shared = True

    def __init__(self, url: str) -> None:
        self._server = Server(url)
        super().__init__(MEMORY_BYTES)
        self._jobs = Jobs(QUEUE_BYTES)
        self._elsewhere: dict[int, float] = {}
        """The prefixes last heard to be claimed by another process, and when each claim lapses."""

    def after_fork(self) -> None:
        super().after_fork()
        self._jobs = Jobs(QUEUE_BYTES)

    def fetch(self, endpoint: int, route: int, keys: Sequence[int]) -> Job[None]:
        def job() -> None:
            names = [*_names("stats", (endpoint, route)), *_names("at", keys)]
            found = _run(self._server, _FETCH, names, f"{PREFIX}request:")
            levels = (unpack(Endpoint, found[0]), unpack(Route, found[1]))
            requests = (unpack(PastRequest, value) for value in found[2:])
            self.memory.adopt(filter(None, levels), filter(None, requests))

        return self._jobs.start(job)

    def save(self, traffic: Traffic, past: PastRequest, replaced: int = 0, claimed: Sequence[int] = ()) -> Job[None]:
        def job() -> None:
            with self.memory.lock:
                values = list(map(pack, (*traffic.levels, replace(past, answer=Answer(), texts=None))))
                keys = _names("stats", [level.key for level in traffic.levels]) + _names(
                    "request", (past.name, replaced)
                )
                keys += _names("at", past.index_keys)
            seconds = max([REQUEST_SECONDS, *(entry.lifetime for entry in past.entries)])
            _run(self._server, _SAVE, keys, *values, f"{past.name:x}", STATS_SECONDS, seconds)
            if claimed:
                _run(self._server, _RELEASE, _names("hold", claimed), past.name, READY_MS)

        return self._jobs.start(job, past.weight)

    def claim(self, keys: Sequence[int], owner: int, seconds: float) -> Job[tuple[ClaimState, int]]:
        """If Redis fails, a claim that was heard of stands until it lapses, since its entry is still on its way."""

        def job() -> tuple[ClaimState, int]:
            state, index, *left = _run(self._server, _CLAIM, _names("hold", keys), owner, _ms(seconds))
            with self.memory.lock:
                now = time.monotonic()
                standing = {key: end for key, end in self._elsewhere.items() if end > now and key not in keys}
                self._elsewhere = standing | ({keys[index]: now + left[0] / 1000} if left else {})
            return state.decode(), index

        heard = (index for index, key in enumerate(keys) if self._elsewhere.get(key, 0) > time.monotonic())
        index = next(heard, None)
        return self._jobs.start(job, otherwise=None if index is None else ("wait", index))

    def reserve(self, key: int, seconds: float) -> Job[bool]:
        return self._jobs.start(
            lambda: bool(_run(self._server, _RESERVE, _names("hold", [key]), _ms(seconds), WARMED_MS))
        )

    def release(self, keys: Sequence[int], owner: int, written: bool) -> Job[None]:
        names = _names("hold", keys)
        return self._jobs.start(lambda: _run(self._server, _RELEASE, names, owner, READY_MS if written else 0))


@cache
def store_at(url: str) -> RedisStore:
    """One store per URL, so that a client made for each request shares its connections and memory."""
    return RedisStore(url)


def pack(value: object) -> bytes:
    """A value with a checksum ahead of it, which covers the name of its class."""
    data = msgpack.encode(value, enc_hook=lambda numbers: (numbers.typecode, numbers.tobytes()))
    return xxh3_64_digest(type(value).__name__.encode() + data) + data


def unpack[Value](kind: type[Value], packed: bytes | None) -> Value | None:
    """It gives None for anything that was not packed as that class."""
    if not packed or packed[:8] != xxh3_64_digest(kind.__name__.encode() + packed[8:]):
        return None
    try:
        return msgpack.decode(packed[8:], type=kind, dec_hook=lambda _, parts: array(*parts))
    except DecodeError:
        return None


def _run(server: Server, script: str, keys: list[str], *args: Any) -> Any:
    return server.client().eval(script, len(keys), *keys, *args)


def _names(kind: str, keys: Sequence[int]) -> list[str]:
    return [f"{PREFIX}{kind}:{key:x}" for key in keys]


def _ms(seconds: float) -> int:
    return round(seconds * 1000) + 1
