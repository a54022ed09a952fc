"""A job's progress bar: one line on standard error, if that is a terminal."""

import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from cachewrap._base.stats import CacheStats, dollars

BAR_WIDTH = 20
REDRAW_SECONDS = 0.1


class Progress:
    def __init__(self, total: int, stats: Callable[[], CacheStats]) -> None:
        self._total, self._stats, self._next = total, stats, 0.0
        self._is_shown = False
        with suppress(AttributeError, ValueError):  # there may be no standard error, or a closed one
            self._is_shown = total > 0 and sys.stderr.isatty()

    def show(self, done: int) -> None:
        if (now := time.monotonic()) >= self._next:
            self._next = now + REDRAW_SECONDS
            self._draw(done, end="")

    def close(self, done: int) -> None:
        self._draw(done, end="\n")

    def _draw(self, done: int, end: str) -> None:
        if not self._is_shown:
            return
        stats, bar = self._stats(), "#" * (BAR_WIDTH * done // self._total)
        parts = [f"[{bar:<{BAR_WIDTH}}] {done:,}/{self._total:,} calls"]
        if stats.failed:
            parts.append(f"{stats.failed:,} failed")
        if stats.hit_rate is not None:
            parts.append(f"{int(100 * stats.hit_rate)}% hit")
        if stats.input_tokens:
            parts += [f"{name} {dollars(amount)}" for name in ("cost", "saved") if (amount := getattr(stats, name))]
        width = shutil.get_terminal_size().columns - 1  # a line that wrapped could not be drawn over
        with suppress(OSError):  # the terminal has gone, and the job goes on
            print(f"\r{', '.join(parts):<{width}.{width}}", end=end, file=sys.stderr, flush=True)
