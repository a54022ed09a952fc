"""Runs a command as if we were not in between: its files, signals and exit status pass through."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

_FROM_THE_TERMINAL = ("SIGINT", "SIGQUIT", "SIGWINCH", "SIGBREAK")
_FORWARDED = (*_FROM_THE_TERMINAL, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM")


def run(command: list[str], environment: dict[str, str]) -> int:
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


def end_like(status: int) -> int:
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
