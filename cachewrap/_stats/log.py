"""The call log: its format, its writer and its reader. `docs/report.md` describes the format for users.

Logs outlive releases. A field may be added within a version, but never renamed, retyped or given another meaning.
"""

import errno
import zlib
from collections.abc import Callable, Iterator
from gzip import BadGzipFile, GzipFile
from io import TextIOWrapper
from types import NoneType
from typing import Any

import orjson

from cachewrap._base.stats import CacheStats

type Line = dict[str, Any]

VERSION = 1
LINE_START = '{"cachewrap":'

_NUMBER = (int, float)  # Even for counts: JSON has one kind of number, and tools that filter a log may write 5.0.
_TEXT_OR_NONE, _NUMBER_OR_NONE = (str, NoneType), (*_NUMBER, NoneType)

# Only what is listed here is written, which is what keeps `Miss.text` out. The types are those a reader accepts.
_CALL: dict[str, Any] = {
    "started": _NUMBER_OR_NONE,
    **dict.fromkeys(("purpose", "mode", "provider", "model", "route", "site", "step"), _TEXT_OR_NONE),
    "calls": _NUMBER,
    **dict.fromkeys(("input_tokens", "uncached_tokens", "read_tokens", "write_tokens"), _NUMBER_OR_NONE),
    **dict.fromkeys(("output_tokens", "cost", "saved", "upkeep", "could_save", "held", "failed"), _NUMBER_OR_NONE),
    "writes_by_ttl": (dict, NoneType),
    "could_save_with": (dict, NoneType),
    "changes": (list, NoneType),
    "partial": (bool, NoneType),
}
_PARTS: dict[str, dict[str, Any]] = {
    "miss": {
        **dict.fromkeys(("reason", "detail", "fix"), str),
        "option": _TEXT_OR_NONE,
        "place": _TEXT_OR_NONE,
        "tokens": _NUMBER,
        "cost": _NUMBER_OR_NONE,
    },
    "prompt": {
        **dict.fromkeys(("tools_end", "system_end", "end", "stable_end"), _NUMBER),
        "breakpoints": list,
        "broke_at": _NUMBER_OR_NONE,
    },
}


class LogError(ValueError):
    """A file cannot be read as a call log."""


def append(path: str, stats: CacheStats) -> None:
    """Adds one line. The file is opened anew each time, so that it can be rotated."""
    record = {"cachewrap": VERSION} | _known(stats, _CALL)
    for name, fields in _PARTS.items():
        if part := getattr(stats, name):
            record[name] = _known(part, fields)
    line = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
    with open(path, "a+b", buffering=0) as file:
        # One appending write is atomic, so no call ever waits on a lock. Only once ours has landed is it certain what
        # came before it: if that was a line cut off by a crash, ours has ended that line, and is written again.
        for _ in range(2):
            if file.write(line) < len(line):
                raise OSError(errno.ENOSPC, "only part of the line was written", path)
            if not file.seekable() or (start := file.tell() - len(line)) <= 0:
                return
            file.seek(start - 1)
            if file.read(1) in (b"\n", b""):  # Nothing is there if the file has just been truncated.
                return


def read(path: str, advance: Callable[[int], None] = lambda size: None) -> Iterator[Line | None]:
    """Yields each line's record, or `None` for a damaged line. `advance` is told how many bytes were read."""
    ours = foreign = False
    for lines in _batches(path, advance):
        for line in lines:
            if record := _parse(line, path):
                ours = True
            elif line.isspace():
                continue
            elif start := line.strip("\0\n\t ")[: len(LINE_START)]:  # A power cut can leave NULs.
                foreign |= not LINE_START.startswith(start)
            yield record
    if foreign and not ours:
        raise LogError(f"{path}: not a call log (expected the UTF-8 JSON lines that wrap(client, log=...) writes)")


def _batches(path: str, advance: Callable[[int], None]) -> Iterator[list[str]]:
    with open(path, "rb") as raw:
        unpacked = GzipFile(fileobj=raw) if str(path).endswith(".gz") else raw
        file, done = TextIOWrapper(unpacked, encoding="utf-8-sig", errors="replace"), 0
        try:
            while lines := file.readlines(1 << 20):
                yield lines
                if raw.seekable():
                    advance(raw.tell() - done)
                    done = raw.tell()
        except (BadGzipFile, EOFError, zlib.error) as error:
            raise LogError(f"{path}: not a whole gzip file ({error})") from error


def _known(source: object, fields: dict[str, Any]) -> Line:
    return {name: value for name in fields if (value := getattr(source, name)) is not None}


def _parse(line: str, path: str) -> Line | None:
    try:
        record: Line = orjson.loads(line)
        newer = record["cachewrap"] > VERSION
    except orjson.JSONDecodeError, KeyError, TypeError:
        return None
    if newer:
        raise LogError(f"{path}: log format {record['cachewrap']} is newer than this release reads; upgrade cachewrap")
    for name, fields in _PARTS.items():
        if (part := record.get(name)) is not None and not _fits(part, fields):
            return None
    if (miss := record.get("miss")) and miss["fix"].startswith("Nothing"):  # as releases before 0.4 wrote no fix
        miss["fix"] = ""
    return record if _fits(record, _CALL) else None


def _fits(value: object, fields: dict[str, Any]) -> bool:
    return isinstance(value, dict) and all(map(isinstance, map(value.get, fields), fields.values(), strict=False))
