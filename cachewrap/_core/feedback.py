"""What follows from a response's counters: beliefs corrected, the miss explained, and a warning if money leaks."""

import time
from functools import partial

from cachewrap._base.guard import warn_once
from cachewrap._base.stats import Miss, PromptMap
from cachewrap._core.explain.misses import CHANGES, Explainer, with_diagnosis
from cachewrap._core.pipeline import Preparation
from cachewrap._core.plan.memory import Memory
from cachewrap._core.prompt.editor import Usage
from cachewrap._core.prompt.prompt import BYTES_PER_TOKEN
from cachewrap._stats.collector import Record

COSTLY_MISSES, COSTLY_TOKENS = 10, 100_000


def reconcile(prepared: Preparation, memory: Memory, usage: Usage, response_id: object) -> None:
    """The provider's counters are the truth. Needs the store's lock."""
    endpoint, prompt, plan, trail = prepared.endpoint, prepared.prompt, prepared.result, prepared.trail
    if isinstance(response_id, str):
        prepared.visit.response_id = response_id
        if prepared.dialect.may_be_continued(prepared.given.given):
            memory.alias(prepared.visit, prepared.alias(response_id))
    endpoint.has_hit |= bool(usage.read)
    if not usage.total or prepared.previous_id:
        return
    estimate = prompt.sizes[-1] / BYTES_PER_TOKEN
    if estimate >= 500 and not prompt.has_media:
        scale = min(max(usage.total / estimate, 0.4), 3.0)
        endpoint.token_scale += (scale - endpoint.token_scale) / min(endpoint.calls or 1, 8)
    if prepared.rules.caching != "markers" or usage.read is None:
        return
    if not usage.read and usage.written == 0:
        prepared.visit.entries = []
    if trail.situation == "strays":
        half_its_history = (prompt.sizes[trail.match] + prompt.sizes[prompt.reply_start]) / 2 / prompt.sizes[-1]
        was_written = max(plan.writes, default=0) > prompt.head_end
        prepared.forecast.count_stray(was_written, usage.read > usage.total * half_its_history)


def judge(prepared: Preparation, usage: Usage, sent: float, was_held: bool) -> None:
    """Notes whether writing, and waiting for a write, have paid. Needs the store's lock."""
    plan, now = prepared.result, time.time()
    if not usage.total or prepared.previous_id:
        return
    if usage.read or usage.written:
        prepared.succeed("holds")
    if usage.read:
        prepared.succeed("writes")
        return
    writer = prepared.trail.last_sender(plan.read) if plan.read else None
    was_readable = writer is not None and writer.ready is not None and writer.ready <= sent
    if not usage.written:
        is_refused = usage.written == 0 and prepared.steers and plan.writes
        if is_refused or (writer and (was_held or was_readable)):
            prepared.fail("holds", prepared.now, now)
    # A prefix near the minimum may never have been cached at all.
    elif (
        writer and was_readable and prepared.steers and prepared.prompt.sizes[plan.read] >= 2 * prepared.planner.minimum
    ):
        # One flush loses every entry written before it, so only those written since the last loss count again.
        prepared.fail("writes", writer.ready or now, sent)
        if prepared.route.suspends("writes", now) or prepared.endpoint.suspends("writes", now):
            model = prepared.target.model
            stopped = f"{model} writes its cache and never reads it, so for a while no request is marked."
            warn_once((model, "unread"), f"{stopped} Check that no gateway spreads calls over accounts.")


def describe(prepared: Preparation, record: Record, usage: Usage, sent: float) -> None:
    """Gives the record its explanation and its map of the prompt."""
    prompt, plan = prepared.prompt, prepared.result
    explainer = Explainer(
        prepared.given, prepared.trail, plan, prepared.visit, usage, (*prepared.layout.to_end, *prepared.layout.late)
    )
    miss = explainer.explain(prepared.twin, prepared.recent, sent, prepared.endpoint.has_hit)
    if miss and (
        record.purpose == "call" or miss.reason in ("below_minimum", "unsupported")
    ):  # a pre-warm means to write
        record.miss = with_diagnosis(miss, record.verdict) if isinstance(record.verdict, str) else miss
    change = explainer.broke_at or 0  # beyond the match, in a text that has only just been cut
    places = (prompt.tools_end, prompt.head_end, prompt.end, max(prepared.trail.match, change), change)
    marks = {*plan.markers, *dict(prompt.marks), prompt.end * plan.implicit}
    sizes = list(map(prompt.sizes.__getitem__, (*places, *marks)))
    record.prompt = partial(_map, sizes, explainer.per_byte or prepared.tokens_per_byte, explainer.broke_at is not None)


def _map(sizes: list[int], scale: float, broke: bool) -> PromptMap:
    tools, system, end, stable, change, *marks = (round(size * scale) for size in sizes)
    return PromptMap(
        tools_end=tools,
        system_end=system,
        end=end,
        stable_end=stable,
        breakpoints=tuple(sorted(filter(None, marks))),
        broke_at=change if broke else None,
    )


def estimate(shadow: Preparation, as_sent: Preparation, actual: Usage) -> Usage:
    """The counters that the shadow's plan should have given, in the measure of those that were reported."""
    sizes, plan, total = shadow.prompt.sizes, shadow.result, actual.total or 0
    scale = total / (as_sent.prompt.sizes[-1] or 1)
    if shadow.rules.caching != "markers":  # a best-effort cache: only what the layout adds is ours to claim
        gained = (sizes[plan.read] - as_sent.prompt.sizes[as_sent.result.read]) * scale
        return Usage.gross(total, min(max((actual.read or 0) + round(gained), 0), total), None, actual.output)
    by_ttl: dict[str, int] = {}
    done = read = min(round(sizes[plan.read] * scale), total)
    for position, lifetime in plan.writes.items():
        ttl, upto = shadow.rules.ttl(lifetime), min(round(sizes[position] * scale), total)
        by_ttl[ttl], done = by_ttl.get(ttl, 0) + upto - done, upto
    return Usage.gross(total, read, done - read, actual.output, by_ttl)


def warn_of_losses(prepared: Preparation, miss: Miss | None, usage: Usage) -> None:
    route, model = prepared.route, prepared.target.model
    if miss and miss.reason in CHANGES and miss.tokens * 4 > (usage.total or 0):
        route.costly_misses += 1
        route.lost_tokens += miss.tokens
        if route.costly_misses >= COSTLY_MISSES and route.lost_tokens >= COSTLY_TOKENS:
            lost = f"calls to {model} keep losing the cache, {route.lost_tokens:,.0f} tokens lately"
            warn_once(route.key, f"{lost}. Most recently, {miss.detail}. {miss.fix}")
    elif route.costly_misses:  # the odd miss among many hits never adds up to a warning
        route.costly_misses *= 0.95
        route.lost_tokens *= 0.95
