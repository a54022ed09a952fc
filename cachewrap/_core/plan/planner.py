"""Chooses the breakpoints.

Breakpoints are free; only the furthest one sets the bill. So the planner first finds how far writing is expected to
pay, and how much of that deserves the longer lifetime. The slots that are left go to reading what is already cached,
and to the places where later requests are likeliest to branch off.
"""

from bisect import bisect_left, bisect_right, insort
from typing import NamedTuple

from cachewrap._core.plan.constants import FAMILIAR, IMPLICIT_LOOKBACK, MOST_ENTRIES, SPARE_CHANCE
from cachewrap._core.plan.forecast import UNWRITTEN, ExpectedCost, Forecast
from cachewrap._core.plan.match import PrefixMatch
from cachewrap._core.plan.memory import Entry, Segment
from cachewrap._core.plan.rates import Kind
from cachewrap._core.prompt.prompt import WORTH_A_CUT, Prompt


class Plan(NamedTuple):
    breakpoints: dict[int, int]
    """Ours: the position and the lifetime of each."""
    implicit: bool
    """Whether the provider's own breakpoint stays on."""
    read: int
    """The position up to which the cache is expected to hit."""
    writes: dict[int, int]
    """The entries that the request is expected to add, by anyone's breakpoint."""
    cuts: tuple[int, ...]

    def entries_after(self, before: list[Entry], now: float) -> list[Entry]:
        entries = []
        for position, lifetime, expires, cuts, touched in before:
            if position not in self.writes:
                is_touched = position == self.read or position in self.breakpoints
                expires = now + lifetime if position <= self.read else expires
                entries.append(Entry(position, lifetime, expires, cuts, now if is_touched else touched))
        for position, lifetime in self.writes.items():
            insort(
                entries, Entry(position, lifetime, now + lifetime, self.cuts[: bisect_left(self.cuts, position)], now)
            )
        while len(entries) > MOST_ENTRIES:  # keep both ends, and the last of the long-lived ones
            del entries[3 + (entries[3].lifetime > entries[4].lifetime)]
        return entries


class Planner(NamedTuple):
    prompt: Prompt
    match: PrefixMatch
    segments: list[Segment]
    minimum: float
    """The shortest prefix that is cached, in bytes."""
    implicit_choice: bool | None
    """Whether the caller switched the provider's own breakpoint on or off."""

    def leave(self) -> Plan:
        """What will happen if we add no breakpoint."""
        is_on = self.prompt.draft.editor.implicit_by_default if self.implicit_choice is None else self.implicit_choice
        return self._outcome({}, self.prompt.rules.implicit_marker and is_on)

    def resume(self, lifetime: int) -> Plan:
        """For a request that continues a stored history, which is long however short the request is."""
        prompt = self.prompt
        if prompt.rules.implicit_marker or prompt.breakpoints or not (position := prompt.markable_at(prompt.end)):
            return self.leave()
        return self._outcome({position: lifetime}, False)

    def fixed(self, lifetime: int) -> Plan:
        """Breakpoints that depend on the request alone, and stay the same when a partial answer is appended to it."""
        prompt = self.prompt
        stop = prompt.reply_start if prompt.reply_end == prompt.end else prompt.end
        reply = prompt.draft.reply_before(prompt.locate(stop)[0]) if stop else range(0)
        candidates = [stop, prompt.head_end, prompt.row_start(reply.start) if reply else 0]
        return self._replace(minimum=0)._place(dict.fromkeys(candidates, lifetime), False)

    def up_to(self, stop: int, lifetime: int) -> Plan:
        """Writes up to this position and no further."""
        prompt = self.prompt
        cached = [entry.position for entry in self.match.entries[-1:]]
        before = [*cached, prompt.head_end, *(segment.end for segment in reversed(self.segments))]
        implicit = prompt.rules.implicit_marker and (self.implicit_choice or not prompt.markable_at(stop))
        return self._place(dict.fromkeys([stop, *(end for end in before if end < stop)], lifetime), implicit)

    def only_at(self, positions: list[int], lifetime: int) -> Plan:
        """Marks as many of these positions as there are slots for, in this order, and writes nothing beyond them."""
        prompt, stop = self.prompt, max(positions, default=0)
        is_needed = prompt.markable_at(stop) < self._implicit_position() <= stop
        implicit = prompt.rules.implicit_marker and (self.implicit_choice or is_needed)
        return self._place(dict.fromkeys(positions, lifetime), implicit)

    def choose(self, forecast: Forecast, at_least: int = 0) -> Plan:
        prompt, match, short, long = self.prompt, self.match, forecast.lifetimes[0], forecast.lifetimes[-1]
        read, read_lifetime = match.entries[-1][:2] if match.entries else (0, 0)
        ahead = {
            one.end: forecast.expected_cost(one, one.end <= prompt.head_end) for one in self.segments if one.end > read
        }
        # A long-lived entry is lost with a short-lived one before it, unless other traffic keeps that one warm.
        if read and read_lifetime < long and not (match.situation == Kind.OPENING and self._is_familiar(read)):
            long = short
        long_stop, stop = _cheapest_split(ahead, read, short, long)
        stop = max(stop, at_least)
        if implicit := prompt.rules.implicit_marker and self._keeps_implicit(read, stop):
            stop = max(stop, self._implicit_position())
        reach = max(stop, read, *dict(prompt.breakpoints))

        candidates = [stop, long_stop] if long_stop > read else [stop]
        if prompt.count(candidates[-1]) - prompt.count(read) >= prompt.rules.lookback - 2:  # or that one finds it
            candidates.append(read)
        if match.situation == Kind.ELSEWHERE:
            candidates.append(prompt.reply_start)
        if len(ahead) > 1:
            candidates += _branches({end: cost.chance for end, cost in ahead.items() if end <= reach}, read)
        # What is left guards against our being wrong about what is cached.
        is_appended = 0 < read == prompt.reply_start
        candidates += (
            [prompt.head_end] if is_appended else [read, prompt.head_end, prompt.reply_start, prompt.tools_end]
        )
        long_stop = long_stop if long_stop > read or read_lifetime >= long else 0
        return self._place({at: long if at <= long_stop else short for at in candidates if 0 < at <= reach}, implicit)

    def may_be_cached(self, position: int) -> bool:
        """Our estimate may be far too low, tools bring hidden tokens, and marking under the minimum is harmless."""
        return position * 3 >= self.minimum or (position == self.prompt.end and self.prompt.tools_end > 0)

    def _keeps_implicit(self, read: int, stop: int) -> bool:
        prompt = self.prompt
        if self.implicit_choice is not None or prompt.breakpoints:
            return self.implicit_choice is not False
        newest = self._implicit_position()
        if read < newest <= stop and newest >= prompt.markable_at(stop):
            return True
        # An entry where we cannot mark is found only by the provider's own breakpoint, which also writes the tail.
        return prompt.markable_at(read) < read and read * 3 > newest - read

    def _is_familiar(self, position: int) -> bool:
        return next(segment.times for segment in self.segments if segment.end >= position) >= FAMILIAR

    def _implicit_position(self) -> int:
        """The provider's own breakpoint is on the newest turn of the user's."""
        draft, row = self.prompt.draft, self.prompt.locate(self.prompt.end)[0]
        while row >= draft.head_rows and draft.role(row) != "user":
            row -= 1
        return self.prompt.row_start(row + 1)

    def _place(self, candidates: dict[int, int], implicit: bool) -> Plan:
        """Takes the candidates in order, as far as the slots and the caller's own breakpoints allow."""
        prompt, rules = self.prompt, self.prompt.rules
        taken = {0, *dict(prompt.breakpoints), self._implicit_position() if implicit else 0}
        free = rules.slots - len(prompt.breakpoints) - implicit if rules.caching == "markers" else 0
        ours: dict[int, int] = {}
        for wanted, lifetime in candidates.items():
            if len(ours) < free and self.may_be_cached(wanted):
                position = prompt.markable_at(wanted)
                if position not in taken and self._may_cut(position, ours):
                    ours.setdefault(position, lifetime)
        if prompt.breakpoints and not rules.implicit_marker:
            ours = _in_falling_order(ours, prompt.breakpoints)
        return self._outcome(ours, implicit)

    def _may_cut(self, position: int, ours: dict[int, int]) -> bool:
        """If a cut is needed here: whether it spares the entry to be read, and sets enough text apart."""
        if position in self.match.cuts or not self.prompt.is_inside(position):
            return True
        cached = self.match.entries[-1].position if self.match.entries else 0
        return position >= max(cached + WORTH_A_CUT, self.minimum * 0.8) and all(
            abs(position - other) >= WORTH_A_CUT for other in ours if self.prompt.is_inside(other)
        )

    def _outcome(self, ours: dict[int, int], implicit: bool) -> Plan:
        """Works out what our breakpoints, the caller's and the provider's will read and write."""
        prompt, rules, least = self.prompt, self.prompt.rules, self.minimum * 0.9
        every = dict(prompt.breakpoints) | ours
        if rules.caching == "automatic":
            every = {segment.end: rules.default_lifetime for segment in self.segments}
        if newest := self._implicit_position() if implicit else 0:
            every[newest] = max(ours.values(), default=rules.default_lifetime)
        positions, read = sorted(every), 0
        cuts = tuple(sorted({*self.match.cuts, *filter(prompt.is_inside, ours)}))

        def blocks_between(start: int, stop: int) -> int:
            return prompt.count(stop) - prompt.count(start) + bisect_right(cuts, stop) - bisect_right(cuts, start)

        for entry in reversed(self.match.entries):
            after = positions[bisect_left(positions, entry.position) :]
            if (
                rules.caching == "automatic"
                or (after and blocks_between(entry.position, after[0]) < rules.lookback)
                or (
                    newest >= entry.position
                    and blocks_between(entry.position, newest) < IMPLICIT_LOOKBACK
                    and entry.position == prompt.row_start(prompt.locate(entry.position)[0] + 1)
                )
            ):
                read = entry.position if entry.position >= least else 0
                break
        writes = {at: every[at] for at in positions if at > read and at >= least} if rules.caches else {}
        return Plan(ours, implicit, read, writes, cuts)


def _cheapest_split(ahead: dict[int, ExpectedCost], read: int, short: int, long: int) -> tuple[int, int]:
    """Where the long-lived part of what is not cached should end, and where all that is written should."""
    # Each of these is a split of the segments so far: its saving, and those two positions.
    all_long = long_then_short = best = (0.0, read, read)
    start = read
    for end, (_, costs) in ahead.items():
        size = end - start
        long_then_short = (long_then_short[0] + size * (costs[UNWRITTEN] - costs[short]), long_then_short[1], end)
        if long > short:
            all_long = (all_long[0] + size * (costs[UNWRITTEN] - costs[long]), end, end)
            long_then_short = max(long_then_short, all_long)
        best, start = max(best, long_then_short), end
    return best[1], best[2]


def _branches(chances: dict[int, float], read: int) -> list[int]:
    """The ends of segments inside the part being written, those first that later requests would gain most from."""
    chosen, left = [read, *list(chances)[-1:]], list(chances)[:-1]

    def gain(end: int) -> float:
        before, after = max(at for at in chosen if at < end), min(at for at in chosen if at > end)
        return (end - before) * (max(chances[end] - chances[after], 0) + SPARE_CHANCE)

    while left and len(chosen) < 6:
        chosen.append(max(left, key=gain))
        left.remove(chosen[-1])
    return chosen[2:]


def _in_falling_order(ours: dict[int, int], theirs: list[tuple[int, int]]) -> dict[int, int]:
    """Lifetimes may not grow along a prompt, so ours give way to the caller's on either side."""
    ordered: dict[int, int] = {}
    floor = 0
    for position in sorted(ours, reverse=True):
        floor = max([floor, *(lifetime for at, lifetime in theirs if at > position)])
        ceiling = min((lifetime for at, lifetime in theirs if at < position), default=max(floor, ours[position]))
        floor = ordered[position] = min(max(ours[position], floor), ceiling)
    return ordered
