"""Divides a prompt into segments, and labels each with what is known of its text."""

from itertools import accumulate, islice

from cachewrap._core.plan.constants import FAMILIAR
from cachewrap._core.plan.match import PrefixMatch
from cachewrap._core.plan.memory import PastRequest, Segment
from cachewrap._core.plan.rates import Kind, Label
from cachewrap._core.plan.traffic import Traffic
from cachewrap._core.prompt.editor import SYSTEM
from cachewrap._core.prompt.lines import line_start
from cachewrap._core.prompt.prompt import WORTH_A_CUT, Prompt

_SEEN = {
    (in_head, times): Label(Kind.SEEN_HEAD if in_head else Kind.SEEN_TURNS, times)
    for in_head in (True, False)
    for times in range(2, FAMILIAR + 1)
}


def divide(
    prompt: Prompt, match: PrefixMatch, traffic: Traffic, latest: PastRequest | None, may_cut: bool
) -> list[Segment]:
    """Each segment ends where a breakpoint could go. `latest` is the last request on the same route."""
    segments: list[Segment] = []
    for past, start, stop in match.senders:
        for end, times, _ in past.segments:
            if end > start:
                end, times = min(end, stop), min(times + 1, FAMILIAR)
                label = _SEEN[end <= prompt.head_end, times]
                if segments and segments[-1].label == label:
                    segments.pop()
                segments.append(Segment(end, times, label))
                if end == stop:
                    break
    labels = _new_labels(prompt, match, traffic, None if may_cut else latest)
    segments += [Segment(end, 1, labels[end]) for end in sorted(labels) if end > match.end]
    if prompt.rules.caching != "markers":
        return segments
    ends = (
        end
        if end in match.cuts or not prompt.is_inside(end) or (may_cut and prompt.markable_part(end))
        else prompt.ends[prompt.count(end)]
        for end, _, _ in segments
    )
    by_end: dict[int, Segment] = {}
    for end, segment in zip(accumulate(ends, max), segments, strict=True):
        if end:  # of those that now end at one place, the first stands for all
            by_end.setdefault(end, segment._replace(end=end))
    return list(by_end.values())


def _new_labels(prompt: Prompt, match: PrefixMatch, traffic: Traffic, latest: PastRequest | None) -> dict[int, Label]:
    """By position. Later requests tend to branch off near the end of the head and near the end of the prompt."""
    if match.situation == Kind.APPENDED:
        return {prompt.end: Label(Kind.APPENDED, size=(prompt.end - match.end).bit_length() // 3)}
    head, last, situation = prompt.count(prompt.head_end), len(prompt.blocks), match.situation
    dropped = max(len(match.previous.keys) - 1 - prompt.count(match.end), 0) if match.previous else 0
    is_first, labels = not (match.end or traffic.route.calls), {}
    changed = Kind.PERSONAL_HEAD if latest and _is_personal(prompt, match, latest) else Kind.CHANGED_HEAD
    long = (index for index in reversed(prompt.texts) if max(head, prompt.count(match.end)) < index < last - 2)
    ranks = {count: rank for rank, count in enumerate([last, last - 1, last - 2, *islice(long, 2)])}
    for count in {prompt.firsts[SYSTEM], head - 2, head - 1, head, last - dropped, *ranks}:
        if count <= head and situation != Kind.ELSEWHERE:
            label = Label(Kind.FIRST_HEAD) if is_first else Label(changed, min(head - count, 2))
        else:
            kind = Kind.DROPPED if situation == Kind.ADVANCING and last - count < dropped else situation
            size = (prompt.end - match.end).bit_length() // 2 if situation == Kind.OPENING else 0
            label = Label(kind, ranks.get(count, 2), size)
        labels[prompt.ends[max(count, 0)]] = label
    # With little fixed text around it, each new document is a new route.
    stats = traffic.route if traffic.route.calls or prompt.head_end >= WORTH_A_CUT else traffic.endpoint
    for endings, start, stop in ((stats.head_endings, 0, head), (stats.turn_endings, head, last)):
        index = next((index for index in reversed(prompt.texts) if start <= index < stop), None) if endings else None
        # A conversation that moves between workers would lose a cut that only this one foresaw.
        if index is not None and situation != Kind.ELSEWHERE and prompt.ends[index + 1] > match.end:
            lines = max(len(prompt.outline(index).lines) - max(endings), 0)
            end = prompt.ends[index] + line_start(prompt.blocks[index], lines)
            if end >= max(match.end, prompt.ends[index]) + WORTH_A_CUT:
                labels.setdefault(end, Label(Kind.BODY, int(start == 0)))
    return labels | dict.fromkeys(prompt.stable_ends, Label(Kind.STABLE))


def _is_personal(prompt: Prompt, match: PrefixMatch, latest: PastRequest) -> bool:
    index = prompt.count(match.end)
    if match.situation != Kind.OPENING or match.end >= prompt.head_end or index not in latest.outlines:
        return False
    lines = set(prompt.outline(index).lines)
    is_alike = len(lines.difference(latest.outlines[index].lines)) <= min(2, len(lines) // 10)
    return is_alike and abs(prompt.head_end - latest.head_end) < 100
