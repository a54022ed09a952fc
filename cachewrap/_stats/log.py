"""The call log: its format, its writer and its reader. `docs/report.md` describes the format for users.

Logs outlive releases. A field may be added within a version, but never renamed, retyped or given another meaning.
"""

import errno
import re
import zlib
from collections.abc import Iterator
from gzip import BadGzipFile, GzipFile
from io import TextIOWrapper
from json import detect_encoding
from pathlib import Path
from typing import Any, NotRequired, Required, TypedDict

import msgspec
import orjson

from cachewrap._base.data import Json
from cachewrap._base.progress import Advance
from cachewrap._base.stats import CacheStats

VERSION = 1
LINE_START = '{"cachewrap":'
GZIP_START = b"\x1f\x8b"
_LATER_VERSION = re.compile(r'\{"cachewrap": ?(?![01]\b)(\d+)')

# A count may be a float, since JSON has one kind of number, and tools that filter a log may write 5.0.
type Number = int | float
type Amount = Number | None
type Label = str | None


# Only the fields of these three classes are written, which is what keeps `Miss.text` out.
class _Miss(TypedDict):
    reason: str
    detail: str
    fix: str
    option: NotRequired[Label]
    place: NotRequired[Label]
    tokens: Number
    cost: NotRequired[Amount]


class _Prompt(TypedDict):
    tools_end: Number
    system_end: Number
    end: Number
    stable_end: Number
    breakpoints: list[Number]
    broke_at: NotRequired[Amount]
    sends_reasoning: NotRequired[bool]


class _Line(TypedDict, total=False):
    cachewrap: Required[Number]
    started: Amount
    purpose: Label
    mode: Label
    provider: Label
    model: Label
    route: Label
    site: Label
    step: Label
    calls: Required[Number]
    input_tokens: Amount
    uncached_tokens: Amount
    read_tokens: Amount
    write_tokens: Amount
    output_tokens: Amount
    cost: Amount
    input_cost: Amount
    saved: Amount
    upkeep: Amount
    could_save: Amount
    held: Amount
    expires: Amount
    failed: Amount
    error: Label
    writes_by_ttl: dict[str, Number] | None
    could_save_with: dict[str, Number] | None
    changes: list[str] | None
    partial: bool | None
    miss: _Miss | None
    prompt: _Prompt | None


class Unreadable(OSError):
    """A whole file cannot be used. The reason never quotes it."""

    def __init__(self, path: str | Path, reason: str) -> None:
        super().__init__(errno.EINVAL, reason, path)


def append(path: str, stats: CacheStats) -> None:
    """Adds one line. The file is opened anew each time, so that it can be rotated."""
    record = {"cachewrap": VERSION} | _known(stats, _Line)
    if stats.miss:
        record["miss"] = _known(stats.miss, _Miss)
    if stats.prompt:
        record["prompt"] = _known(stats.prompt, _Prompt)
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


def _known(source: object, schema: type) -> Json:
    return {name: value for name in schema.__annotations__ if (value := getattr(source, name, None)) is not None}


def read(path: str, advance: Advance | None = None) -> Iterator[Json | None]:
    """Yields each line's record, or `None` for a damaged line."""
    decoder = msgspec.json.Decoder[Any](_Line)
    has_calls = has_foreign_lines = False
    for line in lines(path, advance):
        if later := _LATER_VERSION.match(line):
            raise Unreadable(path, f"log format {later[1]} is newer than this release reads; upgrade cachewrap")
        try:
            record = decoder.decode(line)
        except msgspec.DecodeError:
            start = line.strip("\0\n\t ")[: len(LINE_START)]  # A power cut can leave NULs.
            has_foreign_lines |= not LINE_START.startswith(start)
            if not line.isspace():
                yield None
            continue
        if (miss := record.get("miss")) and miss["fix"].startswith("Nothing"):  # Releases before 0.4 said so in words.
            miss["fix"] = ""
        has_calls = True
        yield record
    if has_foreign_lines and not has_calls:
        raise Unreadable(path, "not a call log (expected the JSON lines that wrap(client, log=...) writes)")


def lines(path: str | Path, advance: Advance | None = None) -> Iterator[str]:
    """Yields the lines of any text file, plain or gzipped. `advance` is told how many of its bytes were read."""
    with open(path, "rb") as raw:
        unpacked = GzipFile(fileobj=raw) if raw.peek().startswith(GZIP_START) else raw
        done = 0
        try:
            encoding = detect_encoding(unpacked.peek(3)[:3])  # Given more, it takes a power cut's NULs for UTF-32.
            text = TextIOWrapper(unpacked, encoding, errors="replace")
            while batch := text.readlines(1 << 20):
                yield from batch
                if advance and raw.seekable():
                    advance(raw.tell() - done)
                    done = raw.tell()
        except (BadGzipFile, EOFError, zlib.error) as error:
            raise Unreadable(path, "not a whole gzip file") from error
