"""The `cachewrap` command. Each subcommand is the `run` function of a module that is imported only when asked for.

Here too is how every command prints text that came from elsewhere, and says that it cannot go on.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module


class Stop(Exception):
    """The command cannot go on. The message is one line for the user."""


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot move the cursor or turn a line around."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def fail(cause: object) -> int:
    """Says why a command cannot go on, and gives its exit status."""
    print(f"cachewrap: {printable(str(cause))}", file=sys.stderr)
    return 1


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(argv))
    try:
        status: int = import_module(f"cachewrap._cli.{options.pop('command')}").run(**options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`; without the redirection, Python's last flush would complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return fail(f"{error.filename or 'output'}: {error.strerror}")
    except Stop as stop:
        return fail(stop)
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cachewrap", description="Makes LLM providers' prompt caches hit.")
    commands = parser.add_subparsers(dest="command", required=True)

    run = commands.add_parser("run", help="run a Python program with its clients wrapped, and sum up its calls")
    run.add_argument("--log", metavar="FILE", help="keep the call log")
    run.add_argument("--mode", choices=("on", "observe", "off"), help="observe changes no request (default: on)")
    run.add_argument(
        "--set",
        action="append",
        default=[],
        dest="settings",
        metavar="[PLACE:]NAME=VALUE",
        help="an option of wrap, for every call or for those from one file or file:line; repeatable",
    )
    run.add_argument("program", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="such as: -- python app.py")

    shown = argparse.ArgumentParser(add_help=False)
    shown.add_argument("--json", action="store_true", help="print JSON instead of tables")
    shown.add_argument("--html", metavar="FILE", help="write a self-contained page instead of tables")
    shown.add_argument("--top", type=_positive, metavar="N", help="rows per table (default: 10, or all in JSON)")

    report = commands.add_parser("report", parents=[shown], help="show what the cache saved, and why calls missed it")
    report.add_argument("logs", nargs="+", metavar="LOG", help="a file written by wrap(client, log=...)")

    replay = commands.add_parser(
        "replay", parents=[shown], help="show what cachewrap would save, from logged requests and offline"
    )
    replay.add_argument("logs", nargs="+", metavar="FILE", help="a log of requests, or a folder of them")
    replay.add_argument("--rate", type=float, default=1.0, help="requests a second, where the log has no times")
    replay.add_argument("--show-text", action="store_true", help="quote changed lines, and try volatile= on them")
    replay.add_argument("--provider", metavar="P", help="the provider behind the log's hosts, as in wrap")
    replay.add_argument("--model", metavar="M", help="the model behind the log's model ids, as in wrap")

    batch = commands.add_parser("batch", help="split a Batch API file into a primer and the rest, marked for the cache")
    batch.add_argument("file", metavar="FILE", help="JSON Lines, or an array, of Anthropic's or OpenAI's batch items")
    batch.add_argument("-o", "--output", required=True, metavar="DIR", help="for primer.jsonl and rest.jsonl")
    batch.add_argument("--ttl", choices=("5m", "30m", "1h", "12h"), default="1h", help="the lifetime (default: 1h)")
    batch.add_argument(
        "--replays-thinking",
        action=argparse.BooleanOptionalAction,
        default="auto",
        help="whether the replies' reasoning will be sent back",
    )

    paid = argparse.ArgumentParser(add_help=False)
    paid.add_argument("--sdk", choices=("anthropic", "openai", "gemini", "bedrock"), help="the client to use")
    paid.add_argument("--model", metavar="M", help="the model to call")
    paid.add_argument("--yes", action="store_true", help="do not ask before spending money")

    demo = commands.add_parser("demo", parents=[paid], help="see cachewrap at work, against a fake provider")
    demo.add_argument("--live", action="store_true", help="call the real provider instead")
    demo.add_argument("--log", metavar="FILE", help="keep the call log")

    commands.add_parser("confirm", parents=[paid], help="check our assumptions against the live API, for a few cents")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)
