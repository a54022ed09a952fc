"""Divides a prompt into segments, labels each with what is known of its text, and counts what comes back.

Take a request with a known system prompt, a new document and a new question. It has three segments: the system prompt,
labelled as a head seen three times; the document, as an opening's turn of rank 1; and the question, of rank 0. If a
later request has the same document, that counts as a return for the second label and not for the third.
"""

from collections.abc import Iterator
from itertools import islice

from cachewrap._base.data import common_length
from cachewrap._base.rules import Rules
from cachewrap._core.match import Match, Sender
from cachewrap._core.memory import PastRequest, Segment
from cachewrap._core.prompt import Prompt
from cachewrap._core.rates import ANY_NEW, Label, Relation, TextClass
from cachewrap._core.text import WORTH_A_CUT
from cachewrap._core.traffic import Traffic

FAMILIAR = 3
"""Text sent this often is not told apart from text sent more often."""
LAST_BLOCKS = 3
"""Requests tend to branch off near the end of the head or of the prompt, so this many blocks there stand alone."""
LONG_TEXTS = 2
"""So do this many long texts further back, which may be documents."""
OPENING_SIZE_BITS, TURN_SIZE_BITS = 2, 3
"""Sizes are told apart by factors of 4 in an opening, and of 8 in a later turn."""


def divide(prompt: Prompt, match: Match, traffic: Traffic, now: float, is_users_head: bool) -> list[Segment]:
    labels = _new_labels(prompt, match, traffic)
    if is_users_head:
        labels[prompt.head_end] = Label(TextClass.USERS_HEAD)
    new = [Segment(end, 1, labels[end]) for end in sorted(labels) if end > match.end]
    segments = _seen_segments(prompt, match, now) + new
    if prompt.rules.caching != "markers":
        return segments
    # Each must end where a breakpoint could go. Of those that then end at one place, the first stands for all.
    markable: list[Segment] = []
    for end, times, label in segments:
        if (end := prompt.cut_at(end)) > (markable[-1].end if markable else 0):
            markable.append(Segment(end, times, label))
    return markable


def is_for_another_user(prompt: Prompt, match: Match, latest: PastRequest | None) -> bool:
    """Whether a head is the one in the route's latest request, but for a short detail ahead of its end."""
    if not latest or match.relation != Relation.OPENING:
        return False
    index = prompt.count(match.end)
    if match.end + WORTH_A_CUT > prompt.head_end or index not in latest.outlines:
        return False
    theirs = set(latest.outlines[index].pieces)
    pieces = zip(prompt.pieces(index), prompt.outline(index).pieces, strict=True)
    return sum(len(piece) for piece, digest in pieces if digest not in theirs) < WORTH_A_CUT


def _seen_segments(prompt: Prompt, match: Match, now: float) -> list[Segment]:
    """The segments that were sent before, as their last senders had them. Neighbours with one label are joined."""
    segments: list[Segment] = []
    for past, start, stop in match.senders:
        is_stale = _is_stale(past, prompt.rules, now)
        for end, times, _ in past.segments:
            if end <= start:
                continue
            end, times = min(end, stop), min(times + 1, FAMILIAR)
            label = Label(TextClass.SEEN_HEAD if end <= prompt.head_end else TextClass.SEEN_TURNS, times)
            if is_stale:
                times, label = 1, Label(TextClass.STALE, 0 if end <= prompt.head_end else 1)
            if segments and segments[-1].label == label:
                segments.pop()
            segments.append(Segment(end, times, label))
            if end == stop:
                break
    return segments


def _new_labels(prompt: Prompt, match: Match, traffic: Traffic) -> dict[int, Label]:
    """The label of each segment of new text, by the position at which it ends."""
    if match.relation == Relation.APPENDED:
        return {prompt.end: Label(Relation.APPENDED, size=(prompt.end - match.end).bit_length() // TURN_SIZE_BITS)}
    labels = _turn_labels(prompt, match) | _head_labels(prompt, match, traffic)
    for end, label in _bodies(prompt, match, traffic):
        labels.setdefault(end, label)
    return labels | dict.fromkeys(prompt.stable_ends, Label(TextClass.STABLE))


def _head_labels(prompt: Prompt, match: Match, traffic: Traffic) -> dict[int, Label]:
    head = prompt.count(prompt.head_end)
    labels = {}
    for count in (prompt.count(prompt.tools_end), *range(max(head - LAST_BLOCKS, 0) + 1, head + 1)):
        if match.relation in (Relation.ELSEWHERE, Relation.STUCK):
            labels[prompt.ends[count]] = Label(match.relation, LAST_BLOCKS - 1)
        elif match.end or traffic.route.calls:
            labels[prompt.ends[count]] = Label(TextClass.CHANGED_HEAD, min(head - count, LAST_BLOCKS - 1))
        else:
            labels[prompt.ends[count]] = Label(TextClass.FIRST_HEAD)
    return labels


def _turn_labels(prompt: Prompt, match: Match) -> dict[int, Label]:
    head, shared, last = map(prompt.count, (prompt.head_end, match.end, prompt.end))
    long_texts = (index for index in reversed(prompt.texts) if max(head, shared) < index <= last - LAST_BLOCKS)
    counts = [*range(last, last - LAST_BLOCKS, -1), *islice(long_texts, LONG_TEXTS)]
    ranks = {count: rank for rank, count in enumerate(counts)}
    # A conversation that dropped its last blocks on this turn will probably drop as many on the next.
    kept = last - max(len(match.previous.blocks.digests) - shared, 0) if match.previous else last
    ranks.setdefault(kept, LAST_BLOCKS - 1)
    size = (prompt.end - match.end).bit_length() // OPENING_SIZE_BITS if match.relation == Relation.OPENING else 0
    labels = {}
    for count, rank in ranks.items():
        if count > head:
            is_dropped = match.relation == Relation.ADVANCING and count > kept
            labels[prompt.ends[count]] = Label(TextClass.DROPPED if is_dropped else match.relation, rank, size)
    return labels


def _bodies(prompt: Prompt, match: Match, traffic: Traffic) -> Iterator[tuple[int, Label]]:
    """Where the last text of the head, and of the turns, would end without the ending that others like it lacked."""
    if match.relation == Relation.ELSEWHERE:  # the next worker would lose a cut that only this one foresaw
        return
    # With little fixed text around it, each new document is a new route.
    level = traffic.route if traffic.route.calls or prompt.head_end >= WORTH_A_CUT else traffic.endpoint
    head = prompt.count(prompt.head_end)
    in_turns, in_head = [i for i in prompt.texts if i >= head], [i for i in prompt.texts if i < head]
    for rank, (texts, endings) in enumerate([(in_turns, level.turn_endings), (in_head, level.head_endings)]):
        if texts and endings and prompt.ends[texts[-1] + 1] > match.end:
            index = texts[-1]
            end = prompt.piece_start(index, max(len(prompt.outline(index).pieces) - max(endings), 0))
            if end >= max(match.end, prompt.ends[index]) + WORTH_A_CUT:
                yield end, Label(TextClass.BODY, rank)


# Counting


def count_ending(traffic: Traffic, prompt: Prompt, match: Match) -> None:
    """Notes how many of its last pieces a text lacks, where it comes back for the first time and only in part."""
    parent = match.parent
    is_first_return = parent and parent.route == traffic.route.key and match.end >= parent.match + WORTH_A_CUT
    if parent and is_first_return and prompt.is_inside(match.end):
        index = prompt.count(match.end)
        theirs = parent.outlines[index].pieces
        lacking = len(theirs) - common_length(prompt.outline(index).pieces, theirs)
        traffic.count_ending(match.end < prompt.head_end, lacking)


def count_segments(traffic: Traffic, prompt: Prompt, match: Match, segments: list[Segment], now: float) -> None:
    """Counts what a request brings back from earlier ones, and then what it sends."""
    for sender in match.senders:
        # A history that came from elsewhere was kept warm there, so the time since we last saw it is not a pause.
        count_return(traffic, prompt.rules, sender, now, is_timed=match.relation != Relation.ELSEWHERE)
    labels = [segment.label for segment in segments]
    traffic.count_sent([*labels, ANY_NEW] if match.end < prompt.end else labels, now)


def count_return(traffic: Traffic, rules: Rules, sender: Sender, now: float, is_timed: bool = True) -> None:
    past, start, stop = sender
    gap = max(now - past.time, 0.0)
    is_late = gap > rules.default_lifetime
    if _is_stale(past, rules, now):
        return
    traffic.count_returned(_returned_shares(sender), past.route, now, gap)
    if is_timed and start < past.head_end:
        traffic.count_pause(True, past.route, gap, is_late)
    if is_timed and stop > past.head_end:
        traffic.count_pause(False, past.route, gap, is_late)


def _is_stale(past: PastRequest, rules: Rules, now: float) -> bool:
    """Whether a request was sent so long ago that no entry would have lasted."""
    gap = now - past.time
    return gap > rules.choices("auto")[-1] and all(gap > entry.lifetime for entry in past.entries)


def _returned_shares(sender: Sender) -> Iterator[tuple[Label, float]]:
    past, start, stop = sender
    begin = 0
    for end, times, label in past.segments:
        if times == 1:
            if start < end <= stop:  # new text is read whole or not at all, since its breakpoint is at its end
                yield label, 1.0
        elif (overlap := min(end, stop) - max(begin, start)) > 0:
            yield label, overlap / (end - begin)
        begin = end
    if stop > past.match:
        yield ANY_NEW, (stop - max(start, past.match)) / (past.end - past.match)
