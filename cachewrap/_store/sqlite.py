"""Keeps a shared store's keys in a SQLite file, for the processes of one machine.

Each operation is one statement. So it is atomic, and no process waits for Python's lock while it holds the file's.
"""

import atexit
import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock

from cachewrap._store import jobs
from cachewrap._store.jobs import StoreError

FORMAT = 0x63770001
"""This is the file's `user_version`: "cw", to tell it from an application's own database, and then 1."""
RETRY_SECONDS = 0.001
MOST_PAGES = 16_000

_RECOGNIZE = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
_CREATE = f"""
PRAGMA page_size = 1024;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS store (key TEXT PRIMARY KEY, value BLOB, expires REAL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_GET = """
SELECT key, value FROM store WHERE expires > ?1 AND key IN (
  SELECT ?2 || CAST(value AS TEXT) FROM store WHERE expires > ?1 AND key IN ({links}) UNION VALUES {keys}
)
"""
_PUT = "INSERT OR REPLACE INTO store SELECT column1, column2, ?1 + column3 FROM (VALUES {rows}) WHERE 1"
_IF_IT_HOLDS = " AND coalesce((SELECT value FROM store WHERE key = ? AND expires > ?1), x'') = ?"
# A row that is replaced gets the highest rowid, so these are the ones that were written longest ago.
_MAKE_ROOM = "DELETE FROM store WHERE rowid IN (SELECT rowid FROM store ORDER BY rowid LIMIT 500)"


class File:
    stats_seconds = 40 * 86_400
    """The file's size is bounded anyway, so even a monthly job may learn."""

    def __init__(self, path: Path) -> None:
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"The store {str(path)!r} must be a file in a folder that exists.")
        self.name = f"the store in {path}"
        self._path = path
        self._lock = Lock()
        self._connection: sqlite3.Connection | None = None
        self._has_failed = False
        atexit.register(self._close)
        # SQLite's record of its locks would be false in a child, so no connection may be open at a fork.
        if hasattr(os, "register_at_fork"):
            release = self._lock.release
            os.register_at_fork(before=self._lock_and_close, after_in_parent=release, after_in_child=release)

    def get(self, keys: Sequence[str], links: Sequence[str] = (), prefix: str = "") -> list[bytes]:
        statement = _GET.format(links=",".join("?" * len(links)), keys=",".join(["(?)"] * len(keys)))
        found = dict(self._run(lambda file: file.execute(statement, [time.time(), prefix, *links, *keys]).fetchall()))
        return [found.pop(key, b"") for key in keys] + list(found.values())

    def put(self, rows: Sequence[tuple[str, bytes, float]], expected: Mapping[str, bytes]) -> bool:
        statement = _PUT.format(rows=",".join(["(?,?,?)"] * len(rows))) + _IF_IT_HOLDS * len(expected)
        values = [value for row in (*rows, *expected.items()) for value in row]
        written = self._run(lambda file: file.execute(statement, [time.time(), *values]).rowcount)
        self._has_failed = False
        return written > 0

    def _run[R](self, work: Callable[[sqlite3.Connection], R]) -> R:
        """Waits for other processes itself, since SQLite would sleep for longer, and would block gevent's loop.

        After a failure nothing waits until a write has succeeded, since a file that stays locked can still be read.
        """
        deadline = time.monotonic() + jobs.TIMEOUT
        is_full = False
        while True:
            try:
                with self._lock:
                    self._connection = self._connection or self._connect()
                    if is_full and not self._connection.execute(_MAKE_ROOM).rowcount:
                        raise StoreError("the disk is full")
                    return work(self._connection)
            except (sqlite3.Error, OSError) as error:
                code = getattr(error, "sqlite_errorname", "")
                is_full = code == "SQLITE_FULL"
                is_busy = code.startswith("SQLITE_BUSY") and not self._has_failed
                if not (is_full or is_busy) or time.monotonic() > deadline:
                    self._has_failed = True
                    raise StoreError(error) from None
            time.sleep(RETRY_SECONDS)

    def _connect(self) -> sqlite3.Connection:
        with suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)
        connection = sqlite3.connect(self._path, timeout=0, autocommit=True, check_same_thread=False)
        try:
            version, tables = connection.execute(_RECOGNIZE).fetchone()
            if not (version or tables):
                self._path.chmod(0o600)  # someone else may have made the empty file
                connection.executescript(_CREATE)
            elif version != FORMAT:
                raise StoreError("the file is a newer release's, or another program's")
            connection.executescript(f"PRAGMA synchronous = NORMAL; PRAGMA max_page_count = {MOST_PAGES}")
        except BaseException:
            connection.close()
            raise
        return connection

    def _lock_and_close(self) -> None:
        self._lock.acquire()
        self._close()

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
