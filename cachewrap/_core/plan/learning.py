"""Counts what each request says about the traffic: what it sends, and what it brings back from earlier requests."""

from functools import cache

from cachewrap._base.data import common_length
from cachewrap._base.rules import Rules
from cachewrap._core.plan.constants import RECENT_ENDINGS
from cachewrap._core.plan.match import PrefixMatch, Sender
from cachewrap._core.plan.memory import Segment
from cachewrap._core.plan.rates import ANY_NEW, Kind, Label, ReuseRate
from cachewrap._core.plan.traffic import Traffic
from cachewrap._core.prompt.prompt import WORTH_A_CUT, Prompt


def observe(traffic: Traffic, prompt: Prompt, match: PrefixMatch, segments: list[Segment], now: float) -> None:
    for sender in match.senders:
        # A history that came from elsewhere was kept warm there, so the time since we last saw it is not a pause.
        count_return(traffic, prompt.rules, sender, now, is_timed=match.situation != Kind.ELSEWHERE)
    if match.situation != Kind.OPENING:
        elsewhere = traffic.route.elsewhere
        elsewhere.share += ((match.situation == Kind.ELSEWHERE) - elsewhere.share) / 10
    if match.end < prompt.end:
        rates = traffic.route.rates
        (rates.get(ANY_NEW) or rates.setdefault(ANY_NEW, ReuseRate(now))).count_sent(now, traffic.route.memory)
    for segment in segments:
        for stats, label in zip(traffic, levels(segment.label), strict=True):
            rate = stats.rates.get(label) or stats.rates.setdefault(label, ReuseRate(now))
            rate.count_sent(now, stats.memory)


def observe_ending(traffic: Traffic, prompt: Prompt, match: PrefixMatch) -> None:
    """Notes how many of its last lines a text lacks, where it comes back for the first time and only in part."""
    parent, index = match.parent, prompt.count(match.end)
    if not parent or parent.route != traffic.route.key or match.end < parent.match + WORTH_A_CUT:
        return
    for stats in traffic if prompt.is_inside(match.end) else ():
        theirs = parent.outlines[index].lines
        endings = stats.head_endings if match.end < prompt.head_end else stats.turn_endings
        endings[:] = [*endings, len(theirs) - common_length(prompt.outline(index).lines, theirs)][-RECENT_ENDINGS:]


def count_return(traffic: Traffic, rules: Rules, sender: Sender, now: float, is_timed: bool = True) -> None:
    past, start, stop = sender
    gap = max(now - past.time, 0.0)
    is_late = gap > rules.default_lifetime
    if is_late and gap > max(*rules.choices("auto"), *(entry.lifetime for entry in past.entries), 0):
        return  # no entry would have lasted
    for level, stats in enumerate(traffic if past.route == traffic.route.key else traffic[:1]):
        begin = 0
        for end, times, label in past.segments:
            # New text is read whole or not at all, since its breakpoint is at its end.
            share = (min(end, stop) - max(begin, start)) / (end - begin) if times > 1 else start < end <= stop
            if share > 0 and (rate := stats.rates.get(levels(label)[level])):
                rate.count_returned(share, now, gap)
            begin = end
        if level and stop > past.match and (rate := stats.rates.get(ANY_NEW)):
            rate.count_returned((stop - max(start, past.match)) / (past.end - past.match), now, gap)
        if is_timed and start < past.head_end:
            stats.head_pauses.count(gap, is_late, stats.memory)
        if is_timed and stop > past.head_end:
            stats.turn_pauses.count(gap, is_late, stats.memory)


@cache
def levels(label: Label) -> tuple[Label, Label]:
    """A label as the endpoint counts it, and as the route does: sizes mean something only within one application."""
    return label._replace(size=0), label
