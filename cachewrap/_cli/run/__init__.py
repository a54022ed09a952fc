"""`cachewrap run`: runs a command with every Python in it instrumented, and sums up the calls that they logged."""

import os
import sys
from contextlib import suppress
from tempfile import TemporaryDirectory

from cachewrap._cli.console import fail
from cachewrap._cli.run import child

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def run(program: list[str], *, log: str | None = None, mode: str | None = None) -> int:
    if not (command := program[1:] if program[:1] == ["--"] else program):
        fail("give the command to run, as in: cachewrap run -- python app.py")
        return 2
    with TemporaryDirectory(prefix="cachewrap-", ignore_cleanup_errors=True) as folder:
        log = log or os.environ.get("CACHEWRAP_LOG") or os.path.join(folder, "calls.jsonl")
        log = os.path.abspath(os.path.expanduser(log))
        try:
            earlier = _lines_in(log)
        except OSError as error:
            return fail(f"{log}: {error.strerror}. Give --log a file that can be written.")
        except ValueError as error:
            return fail(error)
        try:
            status = child.run(command, _environment(log, mode))
        except OSError as error:
            fail(f"{command[0]}: {error.strerror}")
            return 127 if isinstance(error, FileNotFoundError) else 126  # as a shell does
        _sum_up(log, earlier)
    return child.end_like(status)


def _lines_in(log: str) -> int:
    """How many earlier runs have left. Raises if the file cannot be written, or is something other than a call log."""
    if os.path.exists(log) and not os.path.isfile(log):
        raise ValueError(f"{log}: the log must be a plain file, since the summary is read from it")
    with open(log, "ab") as file:
        if not os.fstat(file.fileno()).st_size:
            return 0
    from cachewrap._stats.log import read

    return sum(1 for _ in read(log))


def _environment(log: str, mode: str | None) -> dict[str, str]:
    path = os.pathsep.join(filter(None, (_STARTUP, os.environ.get("PYTHONPATH"))))
    return {**os.environ, "PYTHONPATH": path, "CACHEWRAP_LOG": log} | ({"CACHEWRAP_MODE": mode} if mode else {})


def _sum_up(log: str, earlier: int) -> None:
    from cachewrap._cli.run.summary import summary  # only now, so that the command starts sooner

    try:
        text = summary(log, earlier)
    except (OSError, ValueError) as error:
        text = f"the call log could not be read: {error}"
    with suppress(OSError):  # the command's status must not depend on our stderr
        if sys.stderr:
            os.write(sys.stderr.fileno(), f"cachewrap: {text}\n".encode(sys.stderr.encoding, "backslashreplace"))
