"""Corrects what we believe from a response's counters, which are the truth, and says what counters a plan expects."""

from cachewrap._base.usage import Usage
from cachewrap._core.memory import Answer, Memory
from cachewrap._core.pipeline import Planned
from cachewrap._core.prompt import BYTES_PER_TOKEN
from cachewrap._core.rates import Relation

LEAST_MEASURED = 500
"""In a prompt of fewer tokens, those that the provider adds would distort the measure."""
SCALES = (0.4, 3.0)
"""The fewest and the most tokens that a text can have, over our estimate."""
SECOND_TURN_WEIGHT = 0.25
"""A second turn says little by missing, since the opening before it may rightly have gone unwritten."""


def learn(
    planned: Planned,
    memory: Memory,
    usage: Usage,
    response_id: str | None,
    upstream: str | None = None,
    cleared: int = 0,
) -> None:
    """`cleared` is how many tokens the provider took out of the prompt before counting it."""
    prompt, past = planned.prompt, planned.past
    cached = (usage.total or 0) if usage.written is None else (usage.read or 0) + usage.written
    answer = Answer(response_id, 0 if usage.passes else cached, upstream, usage.read or 0)
    memory.record_answer(past, answer, planned.target.editor.may_be_continued(planned.given.draft.given))
    if usage.read:
        planned.traffic.record_hit()
    if not usage.total or planned.given.previous_id:
        return

    estimate = prompt.end / BYTES_PER_TOKEN
    if estimate >= LEAST_MEASURED and not (prompt.blocks.media or usage.passes or prompt.rules.late_instructions):
        planned.traffic.measure_tokens(min(max((usage.total + cleared) / estimate, SCALES[0]), SCALES[1]))
    if prompt.rules.caching == "markers" and usage.read is not None:
        if not usage.read and usage.written == 0:
            memory.withdraw(past, before=[])
        if planned.match.relation == Relation.ELSEWHERE:
            _count_elsewhere(planned, usage.read / usage.total)


def _count_elsewhere(planned: Planned, share_read: float) -> None:
    """Notes whether a request read the turns that another worker sent, which it did if it read half of them."""
    prompt = planned.prompt
    weight = 1.0 if prompt.draft.reply_before(prompt.draft.reply.start) else SECOND_TURN_WEIGHT
    written = weight if max(planned.plan.writes, default=0) > prompt.head_end else 0.0
    read = 1.0 if share_read * prompt.end > (planned.match.end + prompt.reply_start) / 2 else 0.0
    planned.traffic.count_elsewhere(planned.past.time, written, read)


def judge_entry(planned: Planned, usage: Usage, sent: float) -> None:
    """Notes whether the last entry of an earlier request was read in full, by the provider's counts for both."""
    position = planned.plan.read
    if not (position and planned.adds_breakpoints and usage.read is not None) or usage.passes:
        return
    writer = planned.match.last_sender(position)
    was_readable = writer.ready is not None and writer.ready <= sent
    if was_readable and writer.answer.cached and writer.entries and writer.entries[-1].position == position:
        was_read = usage.read >= writer.answer.cached
        if not was_read or planned.traffic.endpoint.unread_kinds:
            planned.traffic.record_entry(planned.prompt.kind(planned.prompt.count(position - 1)), was_read)


def judge_miss(planned: Planned, usage: Usage, sent: float, now: float, was_held: bool) -> None:
    """Counts a call that read nothing against writing, or against waiting for a write, if either should have paid."""
    plan, traffic = planned.plan, planned.traffic
    if usage.read or not usage.total or planned.given.previous_id:
        return
    ready = planned.match.last_sender(plan.read).ready if plan.read else None
    was_readable = ready is not None and ready <= sent
    if not usage.written:
        should_have_written = usage.written == 0 and planned.adds_breakpoints and plan.writes
        if should_have_written or (plan.read and (was_held or was_readable)):
            traffic.record_failure("holds", planned.past.time, now)
        return
    traffic.record_success("holds")
    # A prefix near the minimum may never have been cached at all.
    if ready and was_readable and planned.adds_breakpoints and plan.read >= 2 * planned.planner.minimum:
        # One flush loses every entry written before it, so only those written since the last loss count again.
        traffic.record_failure("writes", ready, sent)


def expected_usage(planned: Planned, scale: float, total: int) -> Usage:
    """The counters that a cache which follows its rules gives for a plan. `scale` is in tokens a byte."""
    plan, rules = planned.plan, planned.prompt.rules

    def tokens(position: int) -> int:
        """The planner gives a prefix near the minimum the benefit of the doubt. The provider does not."""
        return min(round(position * scale), total) if position * scale >= rules.minimum else 0

    done = read = tokens(plan.read)
    if rules.caching != "markers":
        return Usage.gross(total, read - read % rules.step if planned.prompt.is_inside(plan.read) else read, None, None)
    by_ttl: dict[str, int] = {}
    for position, lifetime in plan.writes.items():
        if up_to := tokens(position):
            by_ttl[rules.ttl(lifetime)] = by_ttl.get(rules.ttl(lifetime), 0) + up_to - done
            done = up_to
    return Usage.gross(total, read, done - read, None, by_ttl)
