"""`cachewrap replay`: prices logged requests offline, as they were sent and as cachewrap would have sent them.

`files`, `formats` and `calls` read the logs, and `simulate` and `arms` run the planner over them. This one says what
they found, ahead of the report's own tables.
"""

import shlex
from collections.abc import Iterator, Sequence
from math import inf
from tempfile import TemporaryFile
from xml.etree.ElementTree import Element

from cachewrap._base.data import Json
from cachewrap._base.progress import progress
from cachewrap._base.stats import dollars
from cachewrap._call.options import Options
from cachewrap._cli import Stop
from cachewrap._cli.replay.arms import compare
from cachewrap._cli.replay.calls import Calls
from cachewrap._cli.replay.files import find
from cachewrap._cli.replay.formats import SUPPORTED, LeftOut
from cachewrap._cli.report import Output
from cachewrap._cli.report.document import count, figure, headline, tag

SLOWEST_RATE = 1 / 86_400
NOTHING = 0.005
"""A smaller share saved than this is no reason to change anything."""
TRUSTED = 0.1
"""The most by which the simulated bill may differ from the real one without a warning."""

_ARMS = {"uncached": "Uncached", "as_sent": "As sent", "default": "Defaults", "best": "Best options"}
_PROMISES = {
    "replays_thinking": "replays_thinking=False is your word that no reply's reasoning is ever sent back. "
    "None is in this log.",
    "volatile": "volatile= is your word that the system lines which match mean the same further down the prompt.",
    "reorder": 'reorder="anywhere" is your word that system text may be sent as a message, or in the newest user turn.',
    "breakpoints": 'breakpoints="replace" takes your own breakpoints out of each request.',
    "append_only": "append_only=True sends later changes of tools and effort inside the conversation, which must then "
    "stay on a wrapped client.",
}
_ASSUMED = {
    "batch": "a batch file. Assumed: batch prices, and that each request reads all that an earlier one wrote.",
    "trace": "traces, which lose the request's shape. Assumed: the messages and tools were sent as they are listed, "
    "with no other setting changing, and with no breakpoint or reasoning but those that the trace kept.",
}
_LEFT_OUT = {
    LeftOut.DAMAGED: "damaged",
    LeftOut.BAD_TIME: "with a time that is neither Unix time nor ISO 8601",
    LeftOut.TRUNCATED: "truncated or redacted by the logger",
    LeftOut.NO_BODY: "whose body is kept elsewhere (such as S3) or was not logged",
    LeftOut.STORED: "whose history is kept by the provider",
    LeftOut.OTHER_API: "in a model's own InvokeModel format",
    LeftOut.FAILED: "that failed",
    LeftOut.COPY: "that another entry holds too",
}


def run(
    logs: Sequence[str],
    *,
    json: bool,
    html: str | None,
    top: int | None,
    rate: float,
    show_text: bool,
    provider: str | None,
    model: str | None,
) -> int:
    output = Output(json, html, top)
    if not SLOWEST_RATE <= rate < inf:
        raise Stop(f"--rate is in requests a second, and must be at least one a day, not {rate:g}")
    try:
        options = Options.of({"provider": provider, "model": model or None})
    except ValueError as error:
        raise Stop(error) from None
    paths = find(logs)
    with TemporaryFile() as spool:
        calls = Calls(spool, options, 1 / rate)
        with progress("Reading", sum(path.stat().st_size for path in paths)) as advance:
            calls.read(paths, advance)
        figures, summary = compare(calls, show_text)
    if not summary.report(0)["total"]["calls"]:
        why = " ".join(_left_out(figures)) or f"Supported: {SUPPORTED}"
        raise Stop(f"found no model call to replay. {why}")
    figures["wrap"] = _line_to_paste(figures, str(*paths) if len(paths) == 1 else "FILE")
    output.give(lambda rows: figures | summary.report(rows), _opening(figures))
    return 0


def _opening(report: Json) -> list[Element]:
    saving = tag("section", tag("h2", _verdict(report)))
    if report["wrap"]:
        saving.append(tag("code", report["wrap"]))
        saving.extend(tag("p", text) for name, text in _PROMISES.items() if name in report["arms"]["best"]["options"])
    arms = headline({title: figure(report["arms"][name], "cost") for name, title in _ARMS.items()})
    return [saving, arms, tag("section", *(tag("p.caption", note) for note in _notes(report)))]


def _verdict(report: Json) -> str:
    saving, as_sent = report["saving"], report["arms"]["as_sent"]
    if not as_sent["cost"]:
        return "No saving can be given: no call has a known price. --model and --provider name what is behind an alias."
    if not saving:
        return "No saving can be given: under half of the log's tokens could be replayed and priced."
    bill = f"the {dollars(as_sent['cost'])} that the input of {count(as_sent['calls'], 'call')} cost as sent"
    if saving["share"] <= -NOTHING:
        return f"cachewrap would save nothing here: it would add {dollars(-saving['cost'])} to {bill}."
    if saving["share"] < NOTHING:
        return f"cachewrap would save nothing on {bill}."
    return f"cachewrap would save about {dollars(saving['cost'])} ({saving['share']:.0%}) of {bill}."


def _line_to_paste(report: Json, file: str) -> str | None:
    """Gives the line that fits most of the log's calls, or None if there is no reason to use it."""
    if not report["saving"] or report["saving"]["share"] < NOTHING:
        return None
    options = report["arms"]["best"]["options"]
    if report["sources"].keys() == {"batch"}:
        word = " --no-replays-thinking" if "replays_thinking" in options else ""
        return f"cachewrap batch {shlex.quote(file)} -o prepared{word}"
    start = "cachewrap.wrap(litellm" if next(iter(report["sources"])) == "litellm" else "client = cachewrap.wrap(client"
    return f"{start}{''.join(f', {name}={value!r}' for name, value in options.items())})"


def _notes(report: Json) -> Iterator[str]:
    """Says how far to trust the figures."""
    if report["covered"]:
        yield f"The figures cover {report['covered']:.0%} of the log's input tokens. {_calibration(report)}"
    yield from _left_out(report)
    for source, assumed in _ASSUMED.items():
        if calls := report["sources"].get(source):
            yield f"{count(calls, 'call')} came from {assumed}"
    if report["other_files"]:
        yield f"Skipped {count(report['other_files'], 'file')} in no supported format."
    if untimed := report["untimed"]:
        spacing = f"ordinary calls {untimed['spacing']:g} s apart; --rate sets how many a second"
        yield f"The log gives no time for {count(untimed['calls'], 'call')}. Assumed: {spacing}."
    for provider, calls in report["assumed_providers"].items():
        yield f"{count(calls, 'call')} went to an unknown host, taken for {provider}; --provider names another."
    if report["volatile_untried"]:
        yield "Some labelled system lines change. With --show-text, volatile= patterns that quote them are tried too."
    yield "The saving is simulated, for input only and at list prices. What follows is with the best options."


def _left_out(report: Json) -> Iterator[str]:
    if kinds := report["left_out"]:
        yield f"Left out: {'; '.join(f'{number:,} {_LEFT_OUT[kind]}' for kind, number in kinds.items())}."
    for path, reason in report["damaged_files"].items():
        yield f"Could not read all of {path}: {reason}."


def _calibration(report: Json) -> str:
    if not (calibration := report["calibration"]):
        return "The log has no usable counters: a token is taken to be four bytes, and nothing checks the simulation."
    billed, simulated = calibration["billed"], calibration["simulated"]
    error = simulated["cost"] / billed["cost"] - 1 if billed["cost"] else 0.0
    text = (
        f"The provider's counters put {count(billed['calls'], 'call')} at {dollars(billed['cost'])} with "
        f"{billed['read_tokens']:,} tokens read, and simulating them as sent gives {dollars(simulated['cost'])} "
        f"({error:+.1%}) with {simulated['read_tokens']:,}."
    )
    if error > TRUSTED:
        return f"{text} The real cache did better, by calls or breakpoints not in the log, and so does every arm."
    if error < -TRUSTED:
        return f"{text} The real cache did worse, perhaps on several keys, and so does every arm."
    return text
