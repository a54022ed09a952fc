"""Finds the JSON values in files, and in the responses that they log. What a value means is for `formats` to say."""

import gzip
import json
import re
import zlib
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any

import orjson

from cachewrap._base.progress import Advance
from cachewrap._stats import log

DAMAGED = object()
"""It stands for a line that is not JSON."""

_DOCUMENT_START = re.compile(r"\s*(\[\s*(\{|$)|\{\s*$|\{\s*\"(log|interactions|events)\")")
_EXPORT_TIME = re.compile(r"^\d{4}-\d\d-\d\dT\S+ ")  # CloudWatch's export puts one ahead of each line


def find(names: Sequence[str]) -> dict[Path, bool]:
    """Gives each file once, and whether it was named itself rather than found in a folder."""
    found: dict[Path, tuple[Path, bool]] = {}
    for named in map(Path, names):
        for path in sorted(filter(Path.is_file, named.rglob("*"))) if named.is_dir() else [named]:
            found[path.resolve()] = path, path == named
    return dict(found.values())


def values(path: Path, advance: Advance) -> Iterator[Any]:
    """Yields one value for each line of JSON Lines, or one for a whole document."""
    # A cassette may open with comments.
    lines: Iterator[str] = dropwhile(lambda line: line.isspace() or line.startswith("#"), log.lines(path, advance))
    first = next(lines, "")
    lines = chain([first], lines)
    if first.startswith(("---", "interactions:", "http_interactions:", "version:")):
        yield _yaml(path, "".join(lines))
    elif _DOCUMENT_START.match(first) and _line(first) is DAMAGED:
        yield from _documents(path, "".join(lines))
    else:
        yield from (_line(line) for line in lines if "{" in line)


def _line(line: str) -> Any:
    try:
        return orjson.loads(_EXPORT_TIME.sub("", line.lstrip("\ufeff")))  # joined files keep their BOMs
    except orjson.JSONDecodeError:
        return DAMAGED


def _documents(path: Path, text: str) -> Iterator[Any]:
    """Reads indented JSON: one value, or several in a row as `jq` prints them."""
    end = 0
    while found := re.compile(r"\S").search(text, end):
        try:
            value, end = json.JSONDecoder().raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise log.Unreadable(path, f"the JSON is cut off or damaged at line {error.lineno}") from None
        yield value


def _yaml(path: Path, text: str) -> Any:
    try:
        import yaml  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        raise log.Unreadable(path, "reading a YAML cassette needs PyYAML: pip install pyyaml") from None

    def first_text(_: object, node: Any) -> str:
        """Reads a value with an unknown tag, such as aiohttp's header names, as its text. Nothing is imported."""
        inner = node.value[0] if node.id == "sequence" and node.value else node
        return str(inner.value) if isinstance(inner, yaml.ScalarNode) else ""

    loader: Any = type("Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
    loader.add_constructor(None, first_text)
    loader.add_constructor("!binary", loader.construct_yaml_binary)  # Ruby's spelling
    try:
        return yaml.load(text, loader)
    except yaml.YAMLError, ValueError:
        raise log.Unreadable(path, "the YAML is cut off or damaged") from None


def events(response: Any) -> Iterator[Any]:
    """Yields a response or its events, as far as they can be read. It may be parsed, text or the bytes on the wire."""
    with suppress(EOFError, OSError, ValueError, zlib.error):
        if isinstance(response, str | bytes):
            data = response.encode() if isinstance(response, str) else response
            data = (gzip.decompress(data) if data.startswith(log.GZIP_START) else data).lstrip()
            if data.startswith((b"{", b"[")):
                yield from events(orjson.loads(data))
            elif data.startswith(b"\0"):
                yield from _aws_events(data)
            else:
                yield from (orjson.loads(line[5:]) for line in data.splitlines() if line.startswith(b"data:"))
        elif response:
            yield from response if isinstance(response, list) else [response]


def _aws_events(data: bytes) -> Iterator[Any]:
    """Each frame is its length, its headers' length, a checksum, the headers, the payload and a checksum."""
    start = 0
    while size := int.from_bytes(data[start : start + 4]):
        headers = int.from_bytes(data[start + 4 : start + 8])
        event = orjson.loads(data[start + 12 + headers : start + size - 4])
        # The event's type is in the headers. Of Converse's, the dialect needs only that of a delta.
        yield orjson.loads(b64decode(event["bytes"])) if "bytes" in event else event | {"contentBlockDelta": event}
        start += size
