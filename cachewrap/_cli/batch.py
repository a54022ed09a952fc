"""`cachewrap batch`: splits a file of batch items into a primer and the rest."""

import json
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cachewrap._call.batch import BadItem, line_of, prepare
from cachewrap._call.options import Lifetime
from cachewrap._cli import Stop, printable

NAMES = ("primer.jsonl", "rest.jsonl")
_NOT_BLANK = re.compile(r"[^\s\ufeff]")  # files that were joined keep their byte-order marks


def run(file: str, output: str, ttl: Lifetime, replays_thinking: bool | str) -> int:
    paths = [Path(output, name) for name in NAMES]
    if any(path.exists() and path.samefile(file) for path in paths):
        raise Stop(f"{file} would be overwritten. Choose another folder with -o.")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            prepared = prepare(_items(file), ttl, replays_thinking, "add --no-replays-thinking")
    except BadItem as error:
        raise Stop(f"{file}, {error} Nothing was written.") from None
    for warning in caught:
        print(warning.message, file=sys.stderr)
    if not any(prepared):
        raise Stop(f"{file} has no batch items.")
    Path(output).mkdir(parents=True, exist_ok=True)
    for path, items in zip(paths, prepared, strict=True):
        with path.open("wb") as written:
            written.writelines(map(line_of, items))
    print(prepared)
    order = f"Submit {paths[0]}, and {paths[1]} as soon as that has ended."
    print(printable(order if prepared.primer else f"Submit {paths[1]} alone."))
    return 0


def _items(file: str) -> Iterator[tuple[str, Any]]:
    """Reads JSON values one after another, each an item or an array of items, and names the place of each item."""
    text = _text(file)
    decoder = json.JSONDecoder(parse_constant=_refuse)  # unlike orjson it keeps every integer exact
    line, start, end = 1, 0, 0
    while found := _NOT_BLANK.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except ValueError as error:
            raise BadItem(f"line {line}: it is not JSON ({error}).") from None
        if isinstance(value, list):
            yield from ((f"item {number} of the array at line {line}", item) for number, item in enumerate(value, 1))
        else:
            yield f"line {line}", value


def _refuse(constant: str) -> None:
    raise ValueError(f"only Python reads {constant}")


def _text(file: str) -> str:
    data = Path(file).read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadItem(f"line {line}: it is not UTF-8. Save the file as UTF-8.") from None
