"""Connects to whatever is at a Redis URL: one server, or a cluster."""

import os
import re
from concurrent.futures import Future
from typing import Any

from cachewrap._store import jobs

_HOW_TO_CONNECT = re.compile(r"(db|username|password|client_name|protocol|ssl\w*)=")
"""A URL's other options, such as decoding, timeouts and retries, are meant for the application's own client."""


class Server:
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
