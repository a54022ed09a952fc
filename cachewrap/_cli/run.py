"""`cachewrap run`: runs a command with every Python in it instrumented, and sums up the calls that they logged.

The command runs as if we were not in between: its files, signals and exit status pass through. The report's modules are
imported only once they are needed, so that the command starts sooner.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from cachewrap._cli.console import Stop, fail, printable

NO_CALLS = """saw no call to a model. The likely reasons:
  - The program made none, or ended first.
  - Its Python cannot import cachewrap. Install cachewrap in the program's own environment.
  - Its Python was started with -E, -I or -S, in a container, or with PYTHONPATH replaced.
  - It calls through something other than anthropic, openai, google-genai, boto3 or LiteLLM: see docs/frameworks.md."""
_STARTUP = str(Path(__file__).absolute().with_name("startup"))
_FROM_THE_TERMINAL = ("SIGINT", "SIGQUIT", "SIGWINCH", "SIGBREAK")
_FORWARDED = (*_FROM_THE_TERMINAL, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM")


def run(program: list[str], log: str | None, mode: str | None) -> int:
    if not (command := program[1:] if program[:1] == ["--"] else program):
        fail("give the command to run, as in: cachewrap run -- python app.py")
        return 2
    with TemporaryDirectory(prefix="cachewrap-", ignore_cleanup_errors=True) as folder:
        log = log or os.environ.get("CACHEWRAP_LOG") or os.path.join(folder, "calls.jsonl")
        log = os.path.abspath(os.path.expanduser(log))
        earlier = _lines_in(log)
        path = os.pathsep.join(filter(None, (_STARTUP, os.environ.get("PYTHONPATH"))))
        environment = os.environ | {"PYTHONPATH": path, "CACHEWRAP_LOG": log}
        if mode:
            environment["CACHEWRAP_MODE"] = mode
        try:
            status = _run_child(command, environment)
        except OSError as error:
            fail(f"{command[0]}: {error.strerror}")
            return 127 if isinstance(error, FileNotFoundError) else 126  # as a shell does
        with suppress(OSError):  # the command's status must not depend on our stderr
            if sys.stderr:
                text = f"cachewrap: {_summary(log, earlier)}\n"
                os.write(sys.stderr.fileno(), text.encode(sys.stderr.encoding, "backslashreplace"))
    return _end_like(status)


def _lines_in(log: str) -> int:
    """Counts the lines that earlier runs have left, and checks that the file is a call log which can be written."""
    if os.path.exists(log) and not os.path.isfile(log):
        raise Stop(f"{log}: the log must be a plain file, since the summary is read from it")
    try:
        open(log, "ab").close()
    except OSError as error:
        raise Stop(f"{log}: {error.strerror}. Give --log a file that can be written.") from None
    if not os.path.getsize(log):
        return 0
    from cachewrap._stats.log import read

    return sum(1 for _ in read(log))


def _summary(log: str, earlier: int) -> str:
    """Sums up the calls in a log, past the lines that it had before this run."""
    from cachewrap._cli.report.document import count, figure, fix_title, notes
    from cachewrap._cli.report.summary import Summary
    from cachewrap._stats.log import read

    summary = Summary()
    try:
        for line in islice(read(log), earlier, None):
            summary.add(line)
    except OSError as error:
        return f"the call log could not be read: {error.strerror}"
    report = summary.report(0)
    total = report["total"]
    if not total["calls"]:
        return NO_CALLS
    keys = ["hit_rate", "cost", "saved"]
    if total["could_save"] is not None:
        keys.append("could_save")
    figures = ", ".join(f"{key.replace('_', ' ')} {figure(total, key)}" for key in keys)
    fixes = [f"First fix ({figure(row, 'cost')}): {fix_title(row)}. {row['fix']}" for row in report["fixes"][:1]]
    return "\n  ".join([f"{count(total['calls'], 'call')}, {figures}", *map(printable, fixes), *notes(report)])


def _run_child(command: list[str], environment: dict[str, str]) -> int:
    """Gives the exit status, or minus the signal that ended the command."""
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, frame: object = None) -> None:
        if not process:
            early.append(number)
        # A terminal signals the command as well as us, and many servers take a second Ctrl-C for "stop at once".
        elif signal.Signals(number).name not in _FROM_THE_TERMINAL or not _has_the_terminal():
            process.send_signal(number)

    numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
    handlers = {one: signal.signal(one, forward) for one in numbers}
    ignored = [one for one, handler in handlers.items() if handler == signal.SIG_IGN]

    def ignore_again() -> None:
        """As under nohup. They are forwarded all the same, since the command may set a handler of its own."""
        for one in ignored:
            signal.signal(one, signal.SIG_IGN)

    try:
        before = ignore_again if ignored else None
        process = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=before)
        for number in early:
            process.send_signal(number)
        return process.wait()
    finally:
        for one, handler in handlers.items():
            signal.signal(one, handler)


def _end_like(status: int) -> int:
    """Dies of the signal that the command died of, if any. Otherwise gives the status to exit with."""
    if status >= 0 or sys.platform == "win32":
        return status
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # or our core dump would replace the command's
    with suppress(OSError):  # SIGKILL has no handler
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
    return 128 - status  # a container's first process outlives its own signals


def _has_the_terminal() -> bool:
    if sys.platform == "win32":
        return True
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
