"""Chooses the breakpoints.

Breakpoints are free; only the furthest one sets the bill. So the planner first finds how far writing is expected to
pay, and how much of that deserves the longer lifetime. The slots that are left go to reading what is already cached,
and to the places where later requests are likeliest to branch off.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from cachewrap._core.forecast import UNWRITTEN, ExpectedCost, Forecast
from cachewrap._core.match import Match
from cachewrap._core.memory import Entry, Segment
from cachewrap._core.prompt import Prompt
from cachewrap._core.rates import Relation
from cachewrap._core.segments import FAMILIAR
from cachewrap._core.text import WORTH_A_CUT

MOST_ENTRIES = 12
"""How many cache entries are remembered along one prompt. A request can mark only four."""
FIRST_ENTRIES = 3
"""So many of them are kept at its start, where other conversations read."""
IMPLICIT_LOOKBACK = 40
"""The provider's own breakpoint looks at the ends of twenty earlier turns, which is about so many blocks."""
LOOKBACK_MARGIN = 2
"""A provider may count so many more blocks than we do, as where we cut a text."""
SPARE_CHANCE = 0.02
"""What a spare breakpoint is worth where the rates show no reason for one, since rates can be wrong."""
MOST_BRANCHES = 4
WORTH_THE_TAIL = 3
"""Reading a byte saves about three times what writing one wastes: 0.9 against 0.25."""

# Sizes in tokens are estimates, so each step asks for only a share of the model's minimum.
MINIMUM_TO_MARK = 1 / 3
"""A breakpoint under the minimum does no harm, and our estimate may be far too low."""
MINIMUM_TO_CUT = 0.8
"""A cut is an edit, so it wants a fair chance of being of use."""
MINIMUM_TO_EXPECT = 0.9
"""An entry that we wrongly believe in is corrected by the counters."""


class Plan(NamedTuple):
    breakpoints: dict[int, int]
    """The position and the lifetime of each of our breakpoints."""
    implicit: bool
    """Whether the provider's own breakpoint stays on."""
    read: int
    """The position up to which the cache is expected to hit."""
    writes: dict[int, int]
    """The entries that the request is expected to add, by anyone's breakpoint."""
    cuts: tuple[int, ...]
    marked: list[int]
    """The position of every breakpoint: ours, the caller's and the provider's."""

    def entries_after(self, before: list[Entry], now: float) -> list[Entry]:
        entries = []
        for position, lifetime, expires, cuts, touched in before:
            if position <= self.read:
                expires = now + lifetime
            if position == self.read or position in self.marked:
                touched = now
            if position not in self.writes:
                entries.append(Entry(position, lifetime, expires, cuts, touched))
        for position, lifetime in self.writes.items():
            cuts = self.cuts[: bisect_right(self.cuts, position)]
            insort(entries, Entry(position, lifetime, now + lifetime, cuts, touched=now))
        while len(entries) > MOST_ENTRIES:
            is_last_long_lived = entries[FIRST_ENTRIES].lifetime > entries[FIRST_ENTRIES + 1].lifetime
            del entries[FIRST_ENTRIES + 1 if is_last_long_lived else FIRST_ENTRIES]
        return entries


class Split(NamedTuple):
    """A way to write what is not cached: long-lived up to one position, and then short-lived up to another."""

    saving: float
    long_stop: int
    stop: int


class Planner:
    """Each public method gives a plan, for one kind of request."""

    def __init__(self, prompt: Prompt, match: Match, segments: list[Segment], minimum: float) -> None:
        self.prompt = prompt
        self.match = match
        self.segments = segments
        self.minimum = minimum
        """The shortest prefix that is cached, in bytes."""
        entries = match.cached.entries
        self._cached_end = entries[-1].position if entries else 0
        self._cached_lifetime = entries[-1].lifetime if entries else 0
        self._implicit_choice = prompt.draft.editor.implicit_choice(prompt.draft.given)

    def leave(self) -> Plan:
        """Adds no breakpoint."""
        is_on = self.prompt.draft.editor.implicit_by_default if self._implicit_choice is None else self._implicit_choice
        return self._predict({}, self.prompt.rules.implicit_marker and is_on)

    def resume(self, lifetime: int) -> Plan:
        """Marks the end of a request that continues a stored history, which is long however short the request is."""
        prompt = self.prompt
        if prompt.rules.implicit_marker or prompt.breakpoints or not (position := prompt.markable_at(prompt.end)):
            return self.leave()
        return self._predict({position: lifetime}, implicit=False)

    def fixed(self, lifetime: int) -> Plan:
        """Marks places that depend on the request alone, and stay the same when a partial answer is appended to it."""
        prompt, draft = self.prompt, self.prompt.draft
        turns = draft.reply.start if prompt.reply_end == prompt.end else len(draft.rows)
        rows = [turns, draft.head_rows, draft.reply_before(turns).start]
        anywhere = Planner(prompt, self.match, self.segments, minimum=0)
        return anywhere._place(dict.fromkeys(map(prompt.row_start, rows), lifetime), implicit=False)

    def up_to(self, stop: int, lifetime: int) -> Plan:
        """Writes up to this position and no further."""
        prompt = self.prompt
        before = [self._cached_end, prompt.head_end, *(segment.end for segment in reversed(self.segments))]
        implicit = prompt.rules.implicit_marker and (self._implicit_choice or not prompt.markable_at(stop))
        return self._place(dict.fromkeys([stop, *(end for end in before if end < stop)], lifetime), implicit)

    def only_at(self, positions: list[int], lifetime: int) -> Plan:
        """Marks as many of these positions as there are slots for, in this order, and writes nothing beyond them."""
        prompt, stop = self.prompt, max(positions, default=0)
        is_needed = prompt.markable_at(stop) < self._implicit_position() <= stop
        implicit = prompt.rules.implicit_marker and (self._implicit_choice or is_needed)
        return self._place(dict.fromkeys(positions, lifetime), implicit)

    def cheapest(self, forecast: Forecast, at_least: int = 0) -> Plan:
        """Writes as far as that is expected to pay, and at least up to this position."""
        prompt, read = self.prompt, self._cached_end
        short = forecast.lifetimes[0]
        long = forecast.lifetimes[-1] if self._may_live_long(forecast.lifetimes[-1]) else short
        ahead = {
            one.end: forecast.expected_cost(one, one.end <= prompt.head_end) for one in self.segments if one.end > read
        }
        split = _cheapest_split(ahead, read, short, long)

        stop = max(split.stop, at_least)
        implicit = prompt.rules.implicit_marker and self._keeps_implicit(stop)
        reach = max(stop, self._implicit_position()) if implicit else stop
        # Marking what is cached with a longer lifetime would not lengthen its life.
        long_stop = split.long_stop if split.long_stop > read or self._cached_lifetime >= long else 0
        wanted = self._by_worth(reach, long_stop, ahead, forecast.traffic.endpoint.unread_kinds)
        return self._place({at: long if at <= long_stop else short for at in wanted}, implicit)

    def may_be_cached(self, position: int) -> bool:
        """Whether a prefix could reach the minimum. One with tools has tokens that we cannot see."""
        return position >= self.minimum * MINIMUM_TO_MARK or (position == self.prompt.end and self.prompt.tools_end > 0)

    def _may_live_long(self, long: int) -> bool:
        """A long-lived entry is lost with a short-lived one before it, unless other traffic keeps that one warm."""
        if not self._cached_end or self._cached_lifetime >= long:
            return True
        if self.match.relation != Relation.OPENING:
            return False
        return next(segment.times for segment in self.segments if segment.end >= self._cached_end) >= FAMILIAR

    def _by_worth(
        self, stop: int, long_stop: int, ahead: dict[int, ExpectedCost], unread_kinds: Container[str]
    ) -> Iterator[int]:
        """The positions that deserve a breakpoint, the most deserving first."""
        prompt, read = self.prompt, self._cached_end
        reach = max(stop, read, *dict(prompt.breakpoints))

        writes = [stop, long_stop] if long_stop > read else [stop]
        last = prompt.count(reach - 1)
        if unread_kinds and reach and prompt.kind(last) in unread_kinds:
            writes.append(prompt.ends[last])
        is_out_of_sight = prompt.count(min(writes)) - prompt.count(read) >= prompt.rules.lookback - LOOKBACK_MARGIN
        reads = [read] if is_out_of_sight else []
        if self.match.relation == Relation.ELSEWHERE:
            reads.append(prompt.reply_start)
        branches = _branches({end: cost.chance for end, cost in ahead.items() if end <= reach}, read)
        # These guard against our being wrong about what is cached.
        guards = [] if read == prompt.reply_start else [read, prompt.reply_start]
        # Other conversations read these, and a read of a longer entry may not renew them.
        shared = [prompt.head_end, prompt.tools_end]
        shared += [entry.position for entry in self.match.cached.entries[:1]]
        if self.match.relation == Relation.ELSEWHERE:
            reads += shared
        return (at for at in (*writes, *reads, *branches, *guards[:1], *shared, *guards[1:]) if 0 < at <= reach)

    def _keeps_implicit(self, stop: int) -> bool:
        prompt, read = self.prompt, self._cached_end
        if self._implicit_choice is not None or prompt.breakpoints:
            return self._implicit_choice is not False
        newest = self._implicit_position()
        if read < newest <= stop and newest >= prompt.markable_at(stop):
            return True
        # An entry where we cannot mark is found only by the provider's own breakpoint, which also writes the tail.
        return prompt.markable_at(read) < read and read * WORTH_THE_TAIL > newest - read

    def _implicit_position(self) -> int:
        """The provider's own breakpoint is on the user's newest turn."""
        draft = self.prompt.draft
        row = len(draft.rows) - 1
        while row >= draft.head_rows and draft.role(row) != "user":
            row -= 1
        return self.prompt.row_start(row + 1)

    def _place(self, wanted: dict[int, int], implicit: bool) -> Plan:
        """Takes the positions in order, as far as the slots and the caller's own breakpoints allow."""
        prompt, rules = self.prompt, self.prompt.rules
        taken = [position for position, _ in prompt.breakpoints]
        if implicit:
            taken.append(self._implicit_position())
        free = rules.slots - len(taken) if rules.caching == "markers" else 0
        ours: dict[int, int] = {}
        for position, lifetime in wanted.items():
            if len(ours) < free and self.may_be_cached(position):
                position = prompt.markable_at(position)
                if position and position not in taken and self._is_worth_its_cut(position, ours):
                    ours.setdefault(position, lifetime)
        if prompt.breakpoints and not rules.implicit_marker:
            ours = _in_falling_order(ours, prompt.breakpoints)
        return self._predict(ours, implicit)

    def _is_worth_its_cut(self, position: int, ours: Iterable[int]) -> bool:
        """A new cut must spare the entry to be read, and set enough text apart."""
        is_inside = self.prompt.is_inside
        if position in self.match.cached.cuts or not is_inside(position):
            return True
        if position < max(self._cached_end + WORTH_A_CUT, self.minimum * MINIMUM_TO_CUT):
            return False
        return all(abs(position - other) >= WORTH_A_CUT for other in filter(is_inside, ours))

    def _predict(self, ours: dict[int, int], implicit: bool) -> Plan:
        """Works out what our breakpoints, the caller's and the provider's will read and write."""
        prompt, rules = self.prompt, self.prompt.rules
        every = dict(prompt.breakpoints) | ours
        if rules.caching == "automatic":
            every = {segment.end: rules.default_lifetime for segment in self.segments}
        if newest := self._implicit_position() if implicit else 0:
            every[newest] = max(ours.values(), default=rules.default_lifetime)
        positions = sorted(every)
        cuts = tuple(sorted({*self.match.cached.cuts, *filter(prompt.is_inside, ours)}))

        least = self.minimum * MINIMUM_TO_EXPECT
        cached = (entry.position for entry in reversed(self.match.cached.entries) if entry.position >= least)
        read = next((at for at in cached if self._is_found(at, positions, newest, cuts)), 0)
        writes = {at: every[at] for at in positions if at > read and at >= least} if rules.caches else {}
        return Plan(ours, implicit, read, writes, cuts, positions)

    def _is_found(self, entry: int, breakpoints: list[int], newest: int, cuts: tuple[int, ...]) -> bool:
        """Whether a breakpoint looks back as far as the entry here. `newest` is the provider's own, or 0."""
        prompt = self.prompt
        if prompt.rules.caching == "automatic":
            return True

        def blocks_up_to(stop: int) -> int:
            return prompt.count(stop) - prompt.count(entry) + bisect_right(cuts, stop) - bisect_right(cuts, entry)

        following = breakpoints[bisect_left(breakpoints, entry) :]
        if following and blocks_up_to(following[0]) < prompt.rules.lookback:
            return True
        ends_a_message = entry == prompt.row_start(prompt.row_of(prompt.count(entry - 1)) + 1)
        return newest >= entry and ends_a_message and blocks_up_to(newest) < IMPLICIT_LOOKBACK


def _cheapest_split(ahead: dict[int, ExpectedCost], read: int, short: int, long: int) -> Split:
    """Goes through the segments once, with the best split so far that is all long-lived, and that writes them all."""
    all_long = all_written = best = Split(0.0, read, read)
    start = read
    for end, (_, costs) in ahead.items():
        size = end - start
        all_written = Split(all_written.saving + size * (costs[UNWRITTEN] - costs[short]), all_written.long_stop, end)
        if long > short:
            all_long = Split(all_long.saving + size * (costs[UNWRITTEN] - costs[long]), end, end)
            all_written = max(all_written, all_long)
        best = max(best, all_written)
        start = end
    return best


def _branches(chances: dict[int, float], read: int) -> list[int]:
    """The ends of segments inside the part being written, those first that later requests would gain most from."""
    left = list(chances)
    chosen: list[int] = []

    def gain(end: int) -> float:
        """A request that branches off here gains the bytes since the breakpoint before."""
        before = max(at for at in (read, *chosen) if at < end)
        after = min(at for at in (max(chances), *chosen) if at > end)
        return (end - before) * (max(chances[end] - chances[after], 0) + SPARE_CHANCE)

    while len(left) > 1 and len(chosen) < MOST_BRANCHES:
        chosen.append(max(left[:-1], key=gain))
        left.remove(chosen[-1])
    return chosen


def _in_falling_order(ours: dict[int, int], theirs: list[tuple[int, int]]) -> dict[int, int]:
    """Lifetimes may not grow along a prompt, so ours give way to the caller's on either side."""
    ordered: dict[int, int] = {}
    floor = 0
    for position in sorted(ours, reverse=True):
        floor = max([floor, *(lifetime for at, lifetime in theirs if at > position)])
        ceiling = min((lifetime for at, lifetime in theirs if at < position), default=max(floor, ours[position]))
        floor = ordered[position] = min(max(ours[position], floor), ceiling)
    return ordered
