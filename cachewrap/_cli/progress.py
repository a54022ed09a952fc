"""A progress bar on a terminal's stderr. It is drawn without rich, which `--json` and `--html` do not require."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_BAR = 30


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    done, shown = 0, ""

    def draw(text: str) -> None:
        nonlocal shown
        if total and text != shown and sys.stderr.isatty():
            print(f"\r{text:{len(shown)}}\r", end="", file=sys.stderr, flush=True)
        shown = text

    def advance(size: int) -> None:
        nonlocal done
        done += size
        share = done / max(done, total, 1)
        draw(f"{title} [{'#' * int(share * _BAR):{_BAR}}] {share:.0%}")

    try:
        yield advance
    finally:
        draw("")
