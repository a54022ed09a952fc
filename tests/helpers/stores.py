"""A Redis server and a file, for workers to share."""

import multiprocessing
import socket
import sqlite3
import subprocess
import time
from contextlib import closing, suppress

import redis

from cachewrap._store import store as _store
from helpers.bursts import PATIENCE, until

FORK = multiprocessing.get_context("fork")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Backend:
    """What a test can see and do behind the workers' backs."""

    def new_worker(self):
        """The store of a process that has just started."""
        _store.store_at.cache_clear()
        return _store.store_at(self.url)

    def waiting(self, processes):
        until(
            lambda: sum(len(_store.unpack(list, value) or ()) for value in self.values("hold:*:waiting")) == processes
        )

    def claims(self):
        return [key for key in self.keys("hold:*") if key.count(b":") == 3]


class File(Backend):
    def __init__(self, folder):
        self.path = folder / "store.db"
        self.url = f"sqlite:///{self.path}"

    def connect(self):
        return closing(sqlite3.connect(self.path, timeout=PATIENCE, autocommit=True))

    def sql(self, statement, *values):
        with self.connect() as connection:
            return connection.execute(statement, values).fetchall()

    def _live(self, column, pattern):
        if not self.sql("SELECT 1 FROM sqlite_master"):
            return []
        statement = f"SELECT CAST({column} AS BLOB) FROM store WHERE key GLOB ? AND expires > ?"
        return [found for [found] in self.sql(statement, _store.PREFIX + pattern, time.time())]

    def keys(self, pattern="*"):
        return self._live("key", pattern)

    def values(self, pattern):
        return self._live("value", pattern)

    def seconds_left(self, key):
        return self.sql("SELECT expires FROM store WHERE key = ?", key.decode())[0][0] - time.time()

    def lapse(self):
        keys = [key.decode() for key in self.claims()]
        self.sql(f"UPDATE store SET expires = 0 WHERE key IN ({','.join('?' * len(keys))})", *keys)


class Server(Backend):
    def __init__(self, folder, *settings):
        self.port, self.settings = free_port(), settings
        self.folder, self.url = folder, f"redis://127.0.0.1:{self.port}"
        self.db = redis.Redis.from_url(self.url, retry=None)
        self.start()

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self.settings]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        until(self._answers)

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.db.ping()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def keys(self, pattern="*"):
        return self.db.keys(_store.PREFIX + pattern)

    def values(self, pattern):
        return [self.db.get(key) or b"" for key in self.keys(pattern)]

    def seconds_left(self, key):
        return self.db.pttl(key) / 1000

    def lapse(self):
        self.db.delete(*self.claims())

    def scripts_run(self):
        return self.db.info("commandstats")["cmdstat_eval"]["calls"]


def exit_codes(processes):
    return [process.join(PATIENCE) or process.exitcode for process in processes]
