"""Keeps a shared store's keys in Redis or Valkey. Each operation is one script, and so one round trip.

The scripts read with MGET, where GET would refuse a key of another type.
"""

import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from cachewrap._store import jobs

# KEYS: keys, then links. ARGV: how many are keys, and the prefix.
_GET = """
local values, found, seen = redis.call('MGET', unpack(KEYS)), {}, {}
for i, value in ipairs(values) do
  if i <= tonumber(ARGV[1]) then found[i] = value
  elseif value and not seen[value] then
    seen[value] = true
    found[#found + 1] = redis.call('MGET', ARGV[2] .. value)[1]
  end
end
return found
"""
# KEYS: those to check, then those to write. ARGV: a value for each key, then the ms for each of those to write.
_PUT = """
local written = #ARGV - #KEYS
for i, key in ipairs(KEYS) do
  if i <= #KEYS - written then
    if (redis.call('MGET', key)[1] or '') ~= ARGV[i] then return 0 end
  elseif ARGV[i] == '' then redis.call('DEL', key)
  else redis.call('SET', key, ARGV[i], 'PX', ARGV[i + written]) end
end
return 1
"""
_HOW_TO_CONNECT = re.compile(r"(db|username|password|client_name|protocol|ssl\w*)=")
"""A URL's other options, such as decoding, timeouts and retries, are meant for the application's own client."""


class Server:
    """Whatever is at a Redis URL: one server, or a cluster."""

    name = "the Redis store"
    stats_seconds = 86_400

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

    def get(self, keys: Sequence[str], links: Sequence[str] = (), prefix: str = "") -> list[bytes]:
        found = self._client().eval(_GET, len(keys) + len(links), *keys, *links, len(keys), prefix)
        return [value or b"" for value in found]

    def put(self, rows: Sequence[tuple[str, bytes, float]], expected: Mapping[str, bytes]) -> bool:
        keys, values, seconds = zip(*rows, strict=True)
        milliseconds = [round(one * 1000) + 1 for one in seconds]
        arguments = [*expected, *keys, *expected.values(), *values, *milliseconds]
        return bool(self._client().eval(_PUT, len(expected) + len(keys), *arguments))

    def _client(self) -> Any:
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
