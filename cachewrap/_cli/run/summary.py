"""The few lines that `cachewrap run` ends with."""

import os
from itertools import islice

from cachewrap._cli.report.summary import Data, Summary
from cachewrap._cli.report.words import count, figure, fixes, notes
from cachewrap._stats.log import read

NO_CALLS = """saw no call to a model. The likely reasons:
  - The program made none, or ended first.
  - Its Python cannot import cachewrap. Install cachewrap in the program's own environment.
  - Its Python was started with -E, -I or -S, in a container, or with PYTHONPATH replaced.
  - It calls through something other than anthropic, openai, google-genai, boto3 or LiteLLM: see docs/frameworks.md."""


def summary(log: str, earlier: int) -> str:
    """Of the calls in a log, past the lines that it had before this run."""
    sums = Summary()
    for record in islice(read(log), earlier, None) if os.path.isfile(log) else ():
        sums.add(record)
    report = sums.report(0)
    if not (total := report["total"])["calls"]:
        return NO_CALLS
    shown = {"hit rate": "hit_rate", "cost": "cost", "saved": "saved"}
    if total["could_save"] is not None:
        shown["could save"] = "could_save"
    figures = [count(total["calls"], "call"), *(f"{title} {figure(total, key)}" for title, key in shown.items())]
    return "\n  ".join(filter(None, (", ".join(figures), _first_fix(report), *notes(report))))


def _first_fix(report: Data) -> str | None:
    fix = next(fixes(report), None)
    return fix and f"First fix ({fix.cost}): {fix.title}. {fix.fix}"
