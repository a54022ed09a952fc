"""`cachewrap batch`: splits a file of batch items into a primer and the rest."""

import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cachewrap._call.batch import BadItem, prepare
from cachewrap._call.options import Lifetime
from cachewrap._cli.console import fail, printable

NAMES = ("primer.jsonl", "rest.jsonl")


def run(file: str, output: str, ttl: Lifetime, replays_thinking: bool | str) -> int:
    paths = [Path(output, name) for name in NAMES]
    try:
        if any(path.exists() and path.samefile(file) for path in paths):
            return fail(f"{file} would be overwritten. Choose another folder with -o.")
        with warnings.catch_warnings(record=True, action="always") as caught:
            prepared = prepare(_lines(file), ttl, replays_thinking, "add --no-replays-thinking")
        for warning in caught:
            print(warning.message, file=sys.stderr)
        if not any(prepared):
            return fail(f"{file} has no batch items.")
        Path(output).mkdir(parents=True, exist_ok=True)
        for path, items in zip(paths, prepared, strict=True):
            # Half a surrogate pair cannot be UTF-8, and is spelled as JSON's own escape.
            with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as written:
                written.writelines(json.dumps(item, ensure_ascii=False, separators=(",", ":")) + "\n" for item in items)
    except BadItem as error:
        return fail(f"{file}, {error} Nothing was written.")
    except OSError as error:
        return fail(f"{error.filename or output}: {error.strerror}")
    print(prepared)
    order = f"Submit {paths[0]}, and {paths[1]} as soon as that has ended."
    print(printable(order if prepared.primer else f"Submit {paths[1]} alone."))
    return 0


def _lines(file: str) -> Iterator[tuple[str, Any]]:
    with open(file, "rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if text := line.decode("utf-8-sig").strip():
                    yield f"line {number}", json.loads(text)  # unlike orjson it keeps every integer exact
            except UnicodeDecodeError:
                raise BadItem(f"line {number}: it is not UTF-8. Save the file as UTF-8.") from None
            except json.JSONDecodeError as error:
                problem = f"it is not JSON at column {error.colno} ({error.msg}). Each line holds one whole item."
                raise BadItem(f"line {number}: {problem}") from None
