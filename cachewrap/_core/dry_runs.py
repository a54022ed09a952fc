"""Finds what an option would save, by planning a call once more as if it were set. Nothing of that is sent.

Each set of options has its own made-up endpoint, so it learns from the traffic and fills a cache as it really would.
"""

from collections.abc import Iterable
from copy import replace
from typing import NamedTuple

from cachewrap._base.data import Json, combine, digest
from cachewrap._base.stats import Miss
from cachewrap._base.usage import Usage
from cachewrap._core import append_only
from cachewrap._core.feedback import expected_usage
from cachewrap._core.misses import NOTICEABLE, miss
from cachewrap._core.pipeline import Fallback, Planned, Request

NO_REPLAY: Json = {"replays_thinking": False}
REPLACE: Json = {"breakpoints": "replace"}
APPEND: Json = {"append_only": True}
MOST_OF_IT = 0.75
"""An option that wins back less than this share of a loss is not the fix for it."""


class DryRun(NamedTuple):
    options: Json
    planned: Planned

    @property
    def words(self) -> str:
        """The options as they are written in a call of `wrap`."""
        return ", ".join(f"{name}={value!r}".replace("'", '"') for name, value in self.options.items())


def as_if(request: Request, options: Json) -> Request:
    """The request as mode "on" would have it with these options."""
    target, label = request.target, digest(options)
    endpoint, tenant = combine(target.endpoint, label), combine(target.tenant, label)
    made_up = replace(target, endpoint=endpoint, tenant=tenant, is_made_up=True, **options)
    return request._replace(target=made_up, fallback=Fallback.NONE)


def worth_trying(planned: Planned, has_sent_reasoning: bool) -> list[Json]:
    """Each option that could change this call's plan and that the caller could truthfully give; then all at once."""
    target, body = planned.target, planned.given.draft.given
    if not target.rules.caches:
        return []
    may_offer = target.replays_thinking == "auto" and not (
        has_sent_reasoning or planned.traffic.route.has_sent_reasoning
    )
    word = NO_REPLAY if planned.arranged.is_bound and may_offer else {}
    found = [word]
    if target.breakpoints == "keep" and (planned.prompt.breakpoints or target.editor.implicit_choice(body)):
        found.append(REPLACE)
    # A stored history would carry forward whatever was moved into a turn.
    if target.reorder is True and (word or planned.prompt.may_cut) and not planned.traffic.endpoint.continued_by_id:
        is_unmarkable = target.rules.implicit_marker and target.editor.with_markable_system(body) is not body
        if is_unmarkable or (planned.given.head.movable and not target.rules.late_system):
            found.append({"reorder": "anywhere"} | word)
    has_settings = planned.prompt.tools_end or target.editor.effort(body)
    if has_settings and not target.append_only and append_only.applies(planned.given.draft, target.rules):
        found.append(APPEND)
    found = list(filter(None, found))
    together = {name: value for options in found for name, value in options.items()}
    return found if together in found or not together else [*found, together]


def estimate(dry_run: Planned, as_sent: Planned, actual: Usage) -> Usage:
    """The counters that a dry run should have given, in the measure of those that were reported."""
    total = actual.total or 0
    scale = total / (as_sent.prompt.end + as_sent.prompt.uncached_bytes)
    would_be = expected_usage(dry_run, scale, max(total, round(dry_run.prompt.end * scale)))  # it may keep old tools
    if would_be.written is None:  # a best-effort cache: only what the layout adds is ours to claim
        gained = (would_be.read or 0) - (expected_usage(as_sent, scale, total).read or 0)
        would_be.read = min(max((actual.read or 0) + gained, 0), total)
    would_be.output = actual.output
    return would_be


def best_run(dry_runs: Iterable[DryRun], default: Planned) -> DryRun | None:
    """The dry run that loses least on this call, if it loses noticeably less than the default does."""
    best = min(dry_runs, key=lambda run: _loss(run.planned), default=None)
    return best if best and (_loss(default) - _loss(best.planned)) * default.tokens_per_byte >= NOTICEABLE else None


def _loss(planned: Planned) -> float:
    """What a plan pays above the read price, in bytes. Writing text that has come back is no loss."""
    plan, prompt = planned.plan, planned.prompt
    shared = max([plan.read, *(end for end in plan.writes if end <= planned.match.end)])
    premium = (max([shared, *plan.writes]) - shared) * (prompt.rules.premiums[prompt.rules.default_lifetime] - 1)
    return (prompt.end + prompt.uncached_bytes - shared) * (1 - prompt.rules.read) + premium


def with_option(found: Miss | None, run: DryRun, planned: Planned) -> Miss:
    """The miss with the option as its first fix if that is enough, since the prompt may belong to a library."""
    if found and found.option == run.words:
        return found
    if found and not (found.tokens or planned.recent):  # nothing is known yet of what will be read again
        return found
    if not (found and found.tokens):
        whose = "your own breakpoints" if planned.prompt.breakpoints else "the provider's own breakpoint"
        found = miss("unmarked", f"{whose} wrote text that is seldom read")
    fix = f"Add {run.words} to wrap."
    if REPLACE.items() <= run.options.items():
        fix = f"Your own breakpoints are in the way: add {run.words} to wrap."
    if NO_REPLAY.items() <= run.options.items():
        fix = f"Is no reply's reasoning ever sent back from here? Then add {run.words} to wrap."
    if found.fix and not found.option:
        gained = (_loss(planned) - _loss(run.planned)) * planned.tokens_per_byte / (1 - planned.prompt.rules.read)
        if gained < found.tokens * MOST_OF_IT:
            return replace(found, fix=f"{found.fix} Or, to save a part of this: {fix}")
        fix += f" Otherwise: {found.fix}"
    return replace(found, option=run.words, fix=fix)
