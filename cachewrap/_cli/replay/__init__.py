"""`cachewrap replay`: prices logged requests offline, as they were sent and as cachewrap would have sent them.

`files`, `formats` and `calls` read the logs. `simulate` runs the planner over them, `search` chooses the options to
try, and `arms` gathers the figures, which `words` and `show` present.
"""

from collections.abc import Sequence
from math import inf
from pathlib import Path
from tempfile import TemporaryFile

from cachewrap._call.options import checked
from cachewrap._cli.console import fail
from cachewrap._cli.progress import progress
from cachewrap._cli.replay import show, words
from cachewrap._cli.replay.arms import compare
from cachewrap._cli.replay.calls import Calls
from cachewrap._cli.replay.endpoints import Hints
from cachewrap._cli.replay.files import Unreadable, find
from cachewrap._cli.replay.formats import SUPPORTED
from cachewrap._cli.report.output import NEEDS_RICH, can_show, present

_SLOWEST = 1 / 86_400


def run(
    logs: Sequence[str],
    *,
    json: bool = False,
    html: str | None = None,
    top: int | None = None,
    rate: float = 1.0,
    show_text: bool = False,
    provider: str | None = None,
    model: str | None = None,
) -> int:
    if not can_show(json, html):
        return fail(NEEDS_RICH)
    if not _SLOWEST <= rate < inf:
        return fail(f"--rate is in requests a second, and must be at least one a day, not {rate:g}")
    if html and Path(html).is_file() and Path(html).suffix not in (".html", ".htm"):  # `--html *.jsonl`
        return fail(f"{html}: this file exists and is not a page; give --html the name of the page to write")
    try:
        checked({"provider": provider})
    except ValueError as error:
        return fail(error)
    try:
        with TemporaryFile() as spool:
            calls = Calls(spool, Hints(provider, model), 1 / rate)
            _read(logs, calls)
            figures, summary = compare(calls, show_text)
        if not summary.report(1)["total"]["calls"]:
            why = words.left_out(figures["left_out"]) if figures["left_out"] else f"Supported: {SUPPORTED}"
            return fail(f"found no model call to replay. {why}")
        figures["wrap"] = words.wrap_line(figures)
        present(lambda rows: figures | summary.report(rows), show.page, show.terminal, json=json, html=html, top=top)
    except BrokenPipeError:
        raise
    except OSError as error:
        return fail(f"{error.filename or 'the temporary file or the output'}: {error.strerror}")
    except Unreadable as error:
        return fail(error)
    return 0


def _read(logs: Sequence[str], calls: Calls) -> None:
    paths = find(logs)
    with progress("Reading", sum(path.stat().st_size for path in paths)) as advance:
        for path, is_named in paths.items():
            try:
                calls.read(path, is_named, advance)
            except Unreadable as error:
                raise Unreadable(f"{path}: {error}") from None
