"""What follows from a response's counters, which are the truth: beliefs corrected, and a warning if money leaks."""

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
    plan, rules, total = shadow.plan, shadow.prompt.rules, actual.total or 0
    scale = total / as_sent.prompt.end
    if rules.caching != "markers":  # a best-effort cache: only what the layout adds is ours to claim
        gained = (plan.read - as_sent.plan.read) * scale
        return Usage.gross(total, min(max((actual.read or 0) + round(gained), 0), total), None, actual.output)
    by_ttl: dict[str, int] = {}
    done = read = min(round(plan.read * scale), total)
    for position, lifetime in plan.writes.items():
        ttl, upto = rules.ttl(lifetime), min(round(position * scale), total)
        by_ttl[ttl], done = by_ttl.get(ttl, 0) + upto - done, upto
    return Usage.gross(total, read, done - read, actual.output, by_ttl)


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
