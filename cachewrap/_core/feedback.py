"""What follows from a response's counters, which are the truth: beliefs corrected, and a warning if money leaks."""

from dataclasses import replace

from cachewrap._base.guard import warn_once
from cachewrap._base.stats import Miss
from cachewrap._base.usage import Usage
from cachewrap._core.explain.reasons import CHANGES
from cachewrap._core.pipeline import response_key
from cachewrap._core.plan.memory import Memory
from cachewrap._core.plan.rates import Kind
from cachewrap._core.plan.traffic import Route
from cachewrap._core.prompt.prompt import BYTES_PER_TOKEN
from cachewrap._core.stages import Planned

COSTLY_MISSES, COSTLY_TOKENS = 10, 100_000
STEP = 128
"""An automatic cache serves part of a text only in steps. These are OpenAI's, in tokens; others publish none."""


def reconcile(planned: Planned, memory: Memory, usage: Usage, response_id: str | None) -> None:
    """Needs the store's lock."""
    given, prompt, match, past, endpoint = (
        planned.given,
        planned.prompt,
        planned.match,
        planned.past,
        planned.traffic.endpoint,
    )
    past.response_id = response_id
    if response_id and given.target.editor.may_be_continued(given.draft.given):
        memory.alias(past, response_key(given.target, response_id))
    endpoint.has_hit |= bool(usage.read)
    if not usage.total or given.previous_id:
        return
    if not usage.passes:
        past.cached = usage.total if usage.written is None else (usage.read or 0) + usage.written
    estimate = prompt.end / BYTES_PER_TOKEN
    if estimate >= 500 and not (prompt.has_media or usage.passes or prompt.rules.late_instructions):
        scale = min(max(usage.total / estimate, 0.4), 3.0)
        endpoint.token_scale += (scale - endpoint.token_scale) / min(endpoint.calls or 1, 8)
    if prompt.rules.caching != "markers" or usage.read is None:
        return
    if not usage.read and usage.written == 0:
        past.entries = []
    if match.situation == Kind.ELSEWHERE:
        half_its_history = (match.end + prompt.reply_start) / 2 / prompt.end
        was_written = max(planned.plan.writes, default=0) > prompt.head_end
        # A second turn says little by missing, since the opening before it may rightly have gone unwritten.
        weight = 1.0 if prompt.draft.reply_before(prompt.draft.reply.start) else 0.25
        planned.traffic.route.elsewhere.count(
            past.time, was_written * weight, usage.read > usage.total * half_its_history
        )


def judge(planned: Planned, usage: Usage, sent: float, now: float, was_held: bool) -> None:
    """Notes whether writing, and waiting for a write, have paid. Needs the store's lock."""
    plan, traffic = planned.plan, planned.traffic
    if not usage.total or planned.given.previous_id:
        return
    if usage.read:
        traffic.succeed("holds", "writes")
        return
    ready = planned.match.last_sender(plan.read).ready if plan.read else None
    was_readable = ready is not None and ready <= sent
    if not usage.written:
        if (usage.written == 0 and planned.steers and plan.writes) or (plan.read and (was_held or was_readable)):
            traffic.fail("holds", planned.past.time, now)
        return
    traffic.succeed("holds")
    # A prefix near the minimum may never have been cached at all.
    if ready and was_readable and planned.steers and plan.read >= 2 * planned.planner.minimum:
        # One flush loses every entry written before it, so only those written since the last loss count again.
        traffic.fail("writes", ready, sent)
        if "writes" in traffic.suspended(now):
            model = planned.given.target.model
            stopped = f"{model} writes its cache and never reads it, so for a while no request is marked."
            warn_once((model, "unread"), f"{stopped} Check that no gateway spreads calls over accounts.")


def estimate(shadow: Planned, as_sent: Planned, actual: Usage) -> Usage:
    """The counters that the shadow's plan should have given, in the measure of those that were reported."""
    total = actual.total or 0
    would_be, as_is = (expected_usage(one, total / as_sent.prompt.end, total) for one in (shadow, as_sent))
    if would_be.written is None:  # a best-effort cache: only what the layout adds is ours to claim
        gained = (would_be.read or 0) - (as_is.read or 0)
        would_be = replace(would_be, read=min(max((actual.read or 0) + gained, 0), total))
    return replace(would_be, output=actual.output)


def expected_usage(planned: Planned, scale: float, total: int) -> Usage:
    """The counters that a cache which follows its rules gives for a plan. `scale` is in tokens a byte."""
    plan, rules = planned.plan, planned.prompt.rules

    def tokens(position: int) -> int:
        """The planner gives a prefix near the minimum the benefit of the doubt. The provider does not."""
        return min(round(position * scale), total) if position * scale >= rules.minimum else 0

    done = read = tokens(plan.read)
    if rules.caching != "markers":
        return Usage.gross(total, read - read % STEP * planned.prompt.is_inside(plan.read), None, None)
    by_ttl: dict[str, int] = {}
    for position, lifetime in plan.writes.items():
        if upto := tokens(position):
            by_ttl[rules.ttl(lifetime)], done = by_ttl.get(rules.ttl(lifetime), 0) + upto - done, upto
    return Usage.gross(total, read, done - read, None, by_ttl)


def warn_of_losses(route: Route, model: str, miss: Miss | None, usage: Usage) -> None:
    if miss and miss.reason in CHANGES and miss.tokens * 4 > (usage.total or 0):
        route.costly_misses += 1
        route.lost_tokens += miss.tokens
        if route.costly_misses >= COSTLY_MISSES and route.lost_tokens >= COSTLY_TOKENS:
            lost = f"calls to {model} keep losing the cache, {route.lost_tokens:,.0f} tokens lately"
            warn_once(route.key, f"{lost}. Most recently, {miss.detail}. {miss.fix}")
    elif route.costly_misses:  # the odd miss among many hits never adds up to a warning
        route.costly_misses *= 0.95
        route.lost_tokens *= 0.95
