"""Turns files into the JSON values that they hold. What a value means is for `formats` to say."""

import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from io import TextIOWrapper
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any

import orjson

GZIP = b"\x1f\x8b"
DAMAGED = object()
"""Stands for a line that is not JSON."""

_DOCUMENT_START = re.compile(r"\s*(\[\s*(\{|$)|\{\s*$|\{\s*\"(log|interactions|events)\")")
_EXPORT_TIME = re.compile(r"^\d{4}-\d\d-\d\dT\S+ ")  # CloudWatch's export puts one ahead of each line


class Unreadable(ValueError):
    """A whole file cannot be used. The message never quotes it."""


def find(names: Sequence[str]) -> dict[Path, bool]:
    """Each file once, and whether it was named itself rather than found in a folder."""
    found: dict[Path, tuple[Path, bool]] = {}
    for named in map(Path, names):
        for path in sorted(filter(Path.is_file, named.rglob("*"))) if named.is_dir() else [named]:
            found[path.resolve()] = path, path == named
    return dict(found.values())


def values(path: Path, advance: Callable[[int], None]) -> Iterator[Any]:
    """One for each line of JSON Lines, or one for a whole document. `advance` is told of the bytes read."""
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP) else raw
        try:
            text, done = TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors="replace"), 0
            for value in _parse(text):
                yield value
                if raw.seekable():
                    advance(raw.tell() - done)
                    done = raw.tell()
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Unreadable("not a whole gzip file") from error


def _parse(lines: Iterator[str]) -> Iterator[Any]:
    lines = dropwhile(lambda line: line.isspace() or line.startswith("#"), lines)  # a cassette may open with comments
    first = next(lines, "")
    lines = chain([first], lines)
    if first.startswith(("---", "interactions:", "version:")):
        yield _yaml("".join(lines))
    elif _DOCUMENT_START.match(first) and _line(first) is DAMAGED:
        yield from _documents("".join(lines))
    else:
        yield from (_line(line) for line in lines if line.strip())


def _line(line: str) -> Any:
    try:
        return orjson.loads(_EXPORT_TIME.sub("", line.lstrip("\ufeff")))  # joined files keep their BOMs
    except orjson.JSONDecodeError:
        return DAMAGED


def _documents(text: str) -> Iterator[Any]:
    """Indented JSON: one value, or several in a row as `jq` prints them."""
    decoder, start, end = json.JSONDecoder(), re.compile(r"\S"), 0
    while found := start.search(text, end):
        try:
            value, end = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise Unreadable(f"the JSON is cut off or damaged at line {error.lineno}") from None
        yield value


def _yaml(text: str) -> Any:
    try:
        import yaml  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        raise Unreadable("reading a YAML cassette needs PyYAML: pip install pyyaml") from None
    try:
        return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError:
        raise Unreadable("the YAML is cut off or damaged, or holds Python objects") from None
