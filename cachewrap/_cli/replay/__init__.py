"""`cachewrap replay`: prices logged requests offline, as they were sent and as cachewrap would have sent them.

`files`, `formats` and `calls` read the logs, and the other modules run the planner over them. This one says what they
found, ahead of the report's own tables.
"""

from collections.abc import Iterator, Sequence
from math import inf
from tempfile import TemporaryFile
from xml.etree.ElementTree import Element

from cachewrap._base.data import Json
from cachewrap._base.progress import progress
from cachewrap._base.stats import dollars
from cachewrap._call.options import checked
from cachewrap._cli.console import Stop
from cachewrap._cli.replay.arms import compare
from cachewrap._cli.replay.calls import Calls
from cachewrap._cli.replay.endpoints import Hints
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
}
_LEFT_OUT = {
    LeftOut.DAMAGED: "damaged",
    LeftOut.BAD_TIME: "with a time that is neither Unix time nor ISO 8601",
    LeftOut.TRUNCATED: "truncated or redacted by the logger",
    LeftOut.NO_BODY: "whose body is kept elsewhere (such as S3) or was not logged",
    LeftOut.STORED: "whose history is kept by the provider",
    LeftOut.OTHER_API: "in a model's own InvokeModel format",
    LeftOut.FAILED: "that failed",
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
        checked({"provider": provider})
    except ValueError as error:
        raise Stop(error) from None
    paths = find(logs)
    with TemporaryFile() as spool:
        calls = Calls(spool, Hints(provider, model), 1 / rate)
        with progress("Reading", sum(path.stat().st_size for path in paths)) as advance:
            for path, is_named in paths.items():
                calls.read(path, is_named, advance)
        figures, summary = compare(calls, show_text)
    if not summary.report(0)["total"]["calls"]:
        why = _left_out(figures["left_out"]) if figures["left_out"] else f"Supported: {SUPPORTED}"
        raise Stop(f"found no model call to replay. {why}")
    figures["wrap"] = _wrap_line(figures)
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
    if not saving:
        return "No saving can be given: no call has a known price. --model and --provider name what is behind an alias."
    bill = f"the {dollars(as_sent['cost'])} that the input of {count(as_sent['calls'], 'call')} cost as sent"
    if saving["share"] <= -NOTHING:
        return f"cachewrap would save nothing here: it would add {dollars(-saving['cost'])} to {bill}."
    if saving["share"] < NOTHING:
        return f"cachewrap would save nothing on {bill}."
    return f"cachewrap would save about {dollars(saving['cost'])} ({saving['share']:.0%}) of {bill}."


def _wrap_line(report: Json) -> str | None:
    """Gives the line to paste, or None if there is no reason to use it."""
    if not report["saving"] or report["saving"]["share"] < NOTHING:
        return None
    options = report["arms"]["best"]["options"]
    return f"client = cachewrap.wrap(client{''.join(f', {name}={value!r}' for name, value in options.items())})"


def _notes(report: Json) -> Iterator[str]:
    """Says how far to trust the figures."""
    if report["saving"]:
        yield _calibration(report)
    if report["left_out"]:
        yield f"{_left_out(report['left_out'])}. What they cost, and what they left in the cache, is in no figure."
    if report["other_files"]:
        yield f"Skipped {count(report['other_files'], 'file')} in no supported format."
    if untimed := report["untimed"]:
        spacing = f"ordinary calls {untimed['spacing']:g} s apart; --rate sets how many a second"
        yield f"The log gives no time for {count(untimed['calls'], 'call')}. Assumed: {spacing}."
    for provider, calls in report["assumed_providers"].items():
        yield f"{count(calls, 'call')} went to an unknown host, taken for {provider}; --provider names another."
    if report["volatile_untried"]:
        yield "Some labelled system lines change. With --show-text, volatile= patterns that quote them are tried too."
    yield "All of this is simulated, for input only and at list prices. What follows is with the best options."


def _left_out(kinds: dict[str, int]) -> str:
    return "Left out: " + "; ".join(f"{number:,} {_LEFT_OUT[LeftOut(kind)]}" for kind, number in kinds.items())


def _calibration(report: Json) -> str:
    if not (calibration := report["calibration"]):
        return "The log has no usable counters: a token is taken to be four bytes, and nothing checks the simulation."
    billed, simulated = calibration["billed"], calibration["simulated"]
    error = simulated["cost"] / billed["cost"] - 1 if billed["cost"] else 0.0
    text = (
        f"Checked on {count(billed['calls'], 'call')} with the provider's counters: those come to "
        f"{dollars(billed['cost'])} with {billed['read_tokens']:,} tokens read, and the as-sent simulation to "
        f"{dollars(simulated['cost'])} ({error:+.1%}) with {simulated['read_tokens']:,}."
    )
    if error > TRUSTED:
        return f"{text} The real cache did better, perhaps warmed by calls not in the log: the saving may be too high."
    if error < -TRUSTED:
        return f"{text} The real cache did worse, perhaps on parallel calls or several keys: so may the other arms."
    return text
