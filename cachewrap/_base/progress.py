"""A progress bar on standard error, if that is a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

type Advance = Callable[[int], None]

_FORMAT = "{desc} {percentage:3.0f}% |{bar:10}| {remaining}{postfix}"


@contextmanager
def progress(title: str, total: int, *, note: Callable[[], str] = str, stays: bool = False) -> Iterator[Advance]:
    """Yields a function that moves the bar on by some steps. `note` gives the text that follows the bar."""
    if not (total and _is_terminal()):
        yield lambda steps: None
        return
    from tqdm import tqdm

    # This runs in users' programs. tqdm itself would leave a thread there, and its lock would fix the way in which
    # multiprocessing starts processes.
    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0

    def advance(steps: int) -> None:
        bar.set_postfix_str(note(), refresh=False)
        bar.update(steps)

    Bar.set_lock(threading.RLock())
    with Bar(
        file=_Terminal(), desc=title, total=total, leave=stays, miniters=0, dynamic_ncols=True, bar_format=_FORMAT
    ) as bar:
        yield advance


class _Terminal:
    """This is standard error, except that the work goes on if it cannot be written to."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)

    def write(self, text: str) -> None:
        with suppress(OSError):
            print(text, end="", file=sys.stderr, flush=True)

    def flush(self) -> None:
        """Each write has flushed already."""


def _is_terminal() -> bool:
    with suppress(AttributeError, ValueError):  # There may be no standard error, or a closed one.
        return sys.stderr.isatty()
    return False
