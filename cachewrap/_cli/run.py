"""`cachewrap run`: runs a command with every Python in it instrumented, sums up its calls and gives the next command.

The command runs as if we were not in between: its files, signals and exit status pass through. The rest of cachewrap is
imported only once it is needed, so that the command starts sooner.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

from cachewrap._cli import Stop, fail, printable

if TYPE_CHECKING:
    from cachewrap._cli.report.summary import Summary

NO_CALLS = """saw no call to a model. The likely reasons:
  - The program made none, or ended first.
  - Its Python cannot import cachewrap. Install cachewrap in the program's own environment.
  - Its Python was started with -E, -I or -S, in a container, or with PYTHONPATH replaced.
  - Another launcher put its own sitecustomize first. Put that launcher ahead of cachewrap run.
  - It uses DSPy, which has its own transport. Make its model with dspy.LM(..., engine="litellm").
  - It calls through something other than anthropic, openai, google-genai, boto3 or LiteLLM: see docs/frameworks.md."""
NO_REPLAY = "replays_thinking=false"
VOUCHED = {
    NO_REPLAY: "no reply's reasoning is ever sent back from there",
    "breakpoints=replace": "the program's own breakpoints may be dropped",
    "reorder=anywhere": "system text may take another role and no call uses previous_response_id",
    "append_only=true": "no conversation from there is ever continued without cachewrap",
}
"""This says what is taken to be true by someone who sets each option that a summary may offer."""
LEAST_SAVING = 0.01
"""An option is offered only if it saves this share of the run's cost."""
LOG_BYTES = 1_000_000
"""The temporary log is begun anew at this size."""
_STARTUP = str(Path(__file__).absolute().with_name("startup"))
_FROM_THE_TERMINAL = ("SIGINT", "SIGQUIT", "SIGWINCH", "SIGBREAK")
_FORWARDED = (*_FROM_THE_TERMINAL, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM")


def run(program: list[str], log: str | None, mode: str | None, settings: list[str]) -> int:
    if not (command := program[1:] if program[:1] == ["--"] else program):
        fail("give the command to run, as in: cachewrap run -- python app.py")
        return 2
    options = list(map(_parsed, settings))
    places = {place for place, _, _ in options if place}
    if store := _default_store():
        options.insert(0, ("", "store", f"sqlite:///{store}"))
    with TemporaryDirectory(prefix="cachewrap-", ignore_cleanup_errors=True) as folder:
        calls = Calls(log or os.environ.get("CACHEWRAP_LOG"), folder)
        path = os.pathsep.join(filter(None, (_STARTUP, os.environ.get("PYTHONPATH"))))
        environment = os.environ | {"PYTHONPATH": path, "CACHEWRAP_LOG": calls.log}
        environment["CACHEWRAP_SET"] = json.dumps(options)
        if mode:
            environment["CACHEWRAP_MODE"] = mode
        try:
            status = _run_child(command, environment, calls.rotate)
        except OSError as error:
            fail(f"{command[0]}: {error.strerror}")
            return 127 if isinstance(error, FileNotFoundError) else 126  # as a shell does
        text = f"cachewrap: {calls.sum_up(places, store, Command(command, log, mode, settings))}\n"
        with suppress(OSError):  # the command's status must not depend on our stderr
            if sys.stderr:
                os.write(sys.stderr.fileno(), text.encode(sys.stderr.encoding, "backslashreplace"))
    return _end_like(status)


# Options


def _parsed(setting: str) -> tuple[str, str, Any]:
    """Checks `[PLACE:]NAME=VALUE`, and gives its parts. Paths become absolute, since the command may go elsewhere."""
    import tomllib

    from cachewrap._call.options import checked
    from cachewrap._store.store import absolute

    target, equals, text = setting.partition("=")
    place, _, name = target.rpartition(":")
    if not equals:
        raise Stop("--set takes [PLACE:]NAME=VALUE, as in: --set judge.py:replays_thinking=false")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = {"True": True, "False": False, "": None}.get(text, text)
    try:
        usable = checked({name: value})[name]
    except (TypeError, ValueError, ImportError) as error:
        raise Stop(f"--set {target}: {error}") from None
    if name == "log":
        value = usable
    elif name == "store" and value:
        value = absolute(value)
    return place and Path(os.path.relpath(place)).as_posix(), name, value


def _default_store() -> Path | None:
    """Gives the working directory's file in the user's cache folder, unless there can be no such folder."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    with suppress(OSError, RuntimeError):  # the second is for a user with no home
        folder = Path(caches, "cachewrap").expanduser().absolute()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return folder / f"{crc32(os.getcwdb()):08x}.db"
    return None


# The summary


class Command(NamedTuple):
    program: list[str]
    log: str | None
    mode: str | None
    settings: list[str]

    def __str__(self) -> str:
        is_on_path = shutil.which("cachewrap") == sys.argv[0]
        words = ["cachewrap", "run"] if is_on_path else [sys.executable, "-m", "cachewrap", "run"]
        for flag, value in ("--log", self.log), ("--mode", self.mode), *(("--set", one) for one in self.settings):
            if value:
                words += [flag, value]
        return " ".join(map(_quoted, [*words, "--", *self.program]))


def _quoted(word: str) -> str:
    """Writes a word so that a shell reads it back, and so that a terminal obeys nothing in it."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = printable(word.replace("\\", "\\\\").replace("'", "\\'"))
    return f"$'{escaped}'"


class Place:
    """What the calls from one site have shown."""

    def __init__(self) -> None:
        self.has_tools = False
        self.has_reasoning = False
        self.savings: dict[str, float] = defaultdict(float)
        """By the words to add to `wrap`, the dollars that they would have saved beyond mode "on"."""

    def add(self, line: dict[str, Any]) -> None:
        if prompt := line.get("prompt"):
            self.has_tools |= prompt["tools_end"] > 0
            self.has_reasoning |= prompt.get("sends_reasoning", False)
        elif line["calls"] and not line.get("failed"):  # a stored history, for one, may hold reasoning unseen
            self.has_reasoning = True
        for words, saving in (line.get("could_save_with") or {}).items():
            self.savings[words] += saving - (line.get("could_save") or 0)

    def offers(self, least: float) -> dict[frozenset[str], float]:
        """Gives each set of options, written as for `--set`, that saves noticeably more than any part of it."""
        found: dict[frozenset[str], float] = {}
        for words in sorted(self.savings, key=len):
            options = frozenset(words.replace('"', "").lower().split(", "))
            of_parts = max([saving for part, saving in found.items() if part < options], default=0)
            if self.savings[words] > of_parts + least and not (self.has_reasoning and NO_REPLAY in options):
                found[options] = self.savings[words]
        return found


class Calls:
    """Sums up the calls that the command logs."""

    def __init__(self, log: str | None, folder: str) -> None:
        self.log = os.path.abspath(os.path.expanduser(log or os.path.join(folder, "calls.jsonl")))
        self._is_temporary = not log
        self._older = os.path.join(folder, "older.jsonl")
        self._earlier = _lines_in(self.log)
        self._places: dict[str, Place] = defaultdict(Place)

    @cached_property
    def _summary(self) -> Summary:
        from cachewrap._cli.report.summary import Summary

        return Summary()

    def rotate(self) -> None:
        """Sets a large temporary log aside. It is read only at the next turn, since a writer may still have it open."""
        with suppress(OSError):
            if self._is_temporary and os.path.getsize(self.log) > LOG_BYTES:
                self._read_older()
                os.rename(self.log, self._older)
                Path(self.log).touch()

    def _read_older(self) -> None:
        if os.path.exists(self._older):
            self._read(self._older)
            os.remove(self._older)

    def _read(self, path: str) -> None:
        from cachewrap._stats.log import read

        for line in islice(read(path), self._earlier, None):
            if line:
                self._places[line.get("site") or ""].add(line)
                if line.get("miss") and line["miss"].get("option") in (line.get("could_save_with") or {}):
                    del line["miss"]  # its fix is offered by place, as part of a command
            self._summary.add(line)

    def sum_up(self, places: set[str], store: Path | None, command: Command) -> str:
        from cachewrap._cli.report.document import count, figure, fix_title, notes

        try:
            self._read_older()
            self._read(self.log)
        except OSError as error:
            return f"the call log could not be read: {error.strerror}"
        report = self._summary.report(0)
        total = report["total"]
        if not total["calls"]:
            return NO_CALLS
        keys = ["hit_rate", "cost", "saved"]
        if total["could_save"] is not None:
            keys.append("could_save")
        figures = ", ".join(f"{key.replace('_', ' ')} {figure(total, key)}" for key in keys)
        lines = [f"{count(total['calls'], 'call')}, {figures}", *notes(report)]
        if store and os.path.exists(store):
            lines.append(f"What was learned in this directory is kept in {store}.")
        for place in sorted(places.difference(self._places, (site.rpartition(":")[0] for site in self._places))):
            lines.append(f"No call came from {place}, so what was set for it had no effect.")
        lines += [f"First fix ({figure(row, 'cost')}): {fix_title(row)}. {row['fix']}" for row in report["fixes"][:1]]
        lines += self._advice(command, (total["cost"] or 0) * LEAST_SAVING, total["could_save"])
        return "\n  ".join(map(printable, lines))

    def _advice(self, command: Command, least: float, could_save: float | None) -> Iterator[str]:
        """Prices each place's options, and ends with the command that has the best of those that may be pasted."""
        from cachewrap._base.stats import dollars

        settings, saving = list(command.settings), could_save or 0.0
        for site, place in self._places.items():
            if not site:  # what is set for it is set for every call
                place.has_reasoning = any(other.has_reasoning for other in self._places.values())
            best, most = list[str](), 0.0
            for options, gain in place.offers(least).items():
                added = [f"{site}:{option}".removeprefix(":") for option in sorted(options)]
                if set(added) & set(command.settings):  # the program's own option has overruled it
                    continue
                flags = " ".join(f"--set {_quoted(one)}" for one in added)
                word = ", and that ".join(VOUCHED.get(option, f"{option} suits it") for option in sorted(options))
                price = f"At {site or 'every call'}, {flags} would save {dollars(gain)} more."
                is_unsure = NO_REPLAY in options and (place.has_tools or not site)
                if is_unsure or (not site and len(self._places) > 1):
                    yield f"{price} Is it true that {word}? Then add that to the command."
                    continue
                yield f"{price} It is your word that {word}."
                if gain > most:
                    best, most = added, gain
            settings += best
            saving += most
        if saving > 0:
            yield f"Next, to save about {dollars(saving)} more on the same calls:"
            yield f"  {command._replace(mode=command.mode if could_save is None else 'on', settings=settings)}"
        elif could_save is not None:
            yield 'Mode "on" alone would have saved nothing. If the prompts repeat between runs, the next will show it:'
            yield f"  {command}"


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


# The command


def _run_child(command: list[str], environment: dict[str, str], each_second: Callable[[], None]) -> int:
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
        waiter = Thread(target=process.wait)  # with a timeout, `wait` would poll, and so end late
        waiter.start()
        while waiter.is_alive():
            each_second()
            waiter.join(1)
        return process.returncode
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
