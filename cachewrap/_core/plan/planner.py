"""Chooses the markers.

Markers are free; only the furthest one sets the bill. So the planner first finds the *frontier*, the position up to
which writing is expected to pay, and the part of that which deserves the longer lifetime. The slots that are left
go to reading what is already cached, and to the places where later requests are likeliest to branch off.
"""

from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import dataclass, field

from cachewrap._core.plan.forecast import Outlook
from cachewrap._core.plan.match import FAMILIAR, Trail
from cachewrap._core.plan.memory import Entry, Stretch
from cachewrap._core.prompt.prompt import Prompt

MOST_ENTRIES = 12
IMPLICIT_LOOKBACK = 40
"""In blocks: the provider's own marker looks at twenty earlier turns."""


@dataclass(slots=True)
class Plan:
    markers: dict[int, int] = field(default_factory=dict)
    """Our own markers: position and lifetime."""
    implicit: bool = False
    """Whether the provider's own marker stays on."""
    read: int = 0
    """The position up to which the cache is expected to hit."""
    writes: dict[int, int] = field(default_factory=dict)
    """The entries that the request is expected to add, by any marker."""

    def entries_after(self, trail: Trail) -> list[Entry]:
        now = trail.now
        entries: list[Entry] = []
        for position, lifetime, expires in trail.entries:
            if position not in self.writes:
                entries.append((position, lifetime, now + lifetime if position <= self.read else expires))
        for position, lifetime in self.writes.items():
            insort(entries, (position, lifetime, now + lifetime))
        while len(entries) > MOST_ENTRIES:  # keep both ends, and the last of the long-lived ones
            del entries[3 + (entries[3][1] > entries[4][1])]
        return entries


class Planner:
    def __init__(self, trail: Trail, stretches: list[Stretch], tokens_per_byte: float) -> None:
        self.trail, self.prompt, self.rules, self.stretches = trail, trail.prompt, trail.prompt.rules, stretches
        self.minimum = self.rules.minimum / tokens_per_byte
        """In bytes, like every size here."""
        self.implicit_choice = self.prompt.draft.dialect.implicit_choice(self.prompt.draft.given)

    def leave(self) -> Plan:
        """What will happen if no marker is added."""
        return self._settle({}, self.rules.implicit_marker and self.implicit_choice is not False)

    def resume(self, lifetime: int) -> Plan:
        """For a request that continues a stored history, which is long however short the request is."""
        position = self.prompt.markable_at(self.prompt.end)
        if self.rules.implicit_marker or self.prompt.marks or not position:
            return self.leave()
        return self._settle({position: lifetime}, False)

    def fixed(self, lifetime: int) -> Plan:
        """Markers that depend on the request alone, and stay the same when a partial answer is appended to it."""
        prompt = self.prompt
        stop = prompt.reply_start if prompt.reply_end == prompt.end else prompt.end
        previous = prompt.draft.reply_before(prompt.row_of(stop)) if stop else range(0)
        wishes = [stop, prompt.head_end, prompt.starts[previous.start] if previous else 0]
        return self._place(dict.fromkeys(wishes, lifetime), False, whatever_the_size=True)

    def warm(self, stop: int, lifetime: int) -> Plan:
        """Writes up to this position and no further."""
        prompt = self.prompt
        entries = [position for position, _, _ in self.trail.entries[-1:]]
        behind = [*entries, prompt.head_end, *(end for end, _, _ in reversed(self.stretches))]
        implicit = self.rules.implicit_marker and (self.implicit_choice or not prompt.markable_at(stop))
        return self._place(dict.fromkeys([stop, *(end for end in behind if end < stop)], lifetime), implicit)

    def choose(self, outlook: Callable[[Stretch], Outlook], lifetimes: tuple[int, ...], at_least: int) -> Plan:
        prompt, trail, sizes, short = self.prompt, self.trail, self.prompt.sizes, lifetimes[0]
        read, held, _ = trail.entries[-1] if trail.entries else (0, 0, 0)
        ahead = [(stretch[0], outlook(stretch)) for stretch in self.stretches if stretch[0] > read]
        # A long-lived entry is lost with a short-lived one before it, unless other traffic keeps that one warm.
        upheld = not read or held >= lifetimes[-1] or (trail.situation == "opens" and self._is_familiar(read))
        long = lifetimes[-1] if upheld else short
        long_stop, stop = _frontiers(ahead, sizes, read, short, long)
        stop = max(stop, at_least)
        if implicit := self.rules.implicit_marker and self._keeps_implicit(read, stop):
            stop = max(stop, self._implicit_position())
        reach = max(stop, read, *dict(prompt.marks))

        wishes = [stop, long_stop] if long_stop > read else [stop]
        if wishes[-1] - read >= self.rules.lookback - 2:  # or a marker that is being written finds it anyway
            wishes.append(read)
        if trail.situation == "strays":
            wishes.append(prompt.reply_start)
        if len(ahead) > 1:
            wishes += _branches([(end, view.chance) for end, view in ahead if end <= reach], sizes, read)
        # What is left guards against our being wrong about what is cached.
        wishes += (
            [prompt.head_end]
            if 0 < read == prompt.reply_start
            else [read, prompt.head_end, prompt.reply_start, prompt.tools_end]
        )
        long_stop = long_stop if long_stop > read or held >= long else 0
        return self._place({at: long if at <= long_stop else short for at in wishes if 0 < at <= reach}, implicit)

    def _keeps_implicit(self, read: int, stop: int) -> bool:
        prompt, sizes = self.prompt, self.prompt.sizes
        if self.implicit_choice is not None or prompt.marks:
            return self.implicit_choice is not False
        newest = self._implicit_position()
        if newest == prompt.markable_at(stop) > read:
            return True
        # An entry where no marker can go is found only by the provider's own, which also writes the tail.
        return prompt.markable_at(read) < read and sizes[read] * 3 > sizes[newest] - sizes[read]

    def may_be_cached(self, position: int) -> bool:
        """The estimate may be far too low, tools bring hidden tokens, and a marker under the minimum does no harm."""
        prompt = self.prompt
        return prompt.sizes[position] * 3 >= self.minimum or (position == prompt.end and prompt.tools_end > 0)

    def _is_familiar(self, position: int) -> bool:
        return next(times for end, times, _ in self.stretches if end >= position) >= FAMILIAR

    def _implicit_position(self) -> int:
        prompt = self.prompt
        row = prompt.row_of(prompt.end)
        while row >= prompt.draft.head_rows and prompt.draft.role(row) != "user":
            row -= 1
        return prompt.starts[row + 1]

    def _place(self, wishes: dict[int, int], implicit: bool, whatever_the_size: bool = False) -> Plan:
        """Grants the wishes in order, as far as the slots and the caller's own markers allow."""
        prompt, rules = self.prompt, self.rules
        taken = {0, *dict(prompt.marks), self._implicit_position() if implicit else 0}
        free = rules.slots - len(prompt.marks) - implicit if rules.caching == "markers" else 0
        markers: dict[int, int] = {}
        for wish, lifetime in wishes.items():
            is_worth_it = len(markers) < free and (whatever_the_size or self.may_be_cached(wish))
            if is_worth_it and (position := prompt.markable_at(wish)) not in taken:
                markers.setdefault(position, lifetime)
        if prompt.marks and not rules.implicit_marker:
            markers = _in_falling_order(markers, prompt)
        return self._settle(markers, implicit)

    def _settle(self, markers: dict[int, int], implicit: bool) -> Plan:
        """Works out what these markers, the caller's and the provider's will read and write."""
        prompt, rules, sizes, least = self.prompt, self.rules, self.prompt.sizes, self.minimum * 0.9
        marks = dict(prompt.marks) | markers
        if rules.caching == "automatic":
            marks = {end: rules.default_lifetime for end, _, _ in self.stretches}
        if newest := self._implicit_position() if implicit else 0:
            marks[newest] = max(markers.values(), default=rules.default_lifetime)
        positions, read = sorted(marks), 0
        for position, _, _ in reversed(self.trail.entries):
            after = bisect_left(positions, position)
            is_found = after < len(positions) and positions[after] - position < rules.lookback
            if is_found or 0 <= newest - position < IMPLICIT_LOOKBACK or rules.caching == "automatic":
                read = position if sizes[position] >= least else 0
                break
        writes = {at: marks[at] for at in positions if at > read and sizes[at] >= least} if rules.caches else {}
        return Plan(markers, implicit, read, writes)


def _frontiers(ahead: list[tuple[int, Outlook]], sizes: list[int], read: int, short: int, long: int) -> tuple[int, int]:
    """The cheapest split of what is not cached into a long-lived, a short-lived and an unwritten part."""
    # Each holds the saving so far, and where the long-lived part and the written part end.
    all_long = best = long_then_short = (0.0, read, read)
    start = read
    for end, (_, costs) in ahead:
        size = sizes[end] - sizes[start]
        long_then_short = (long_then_short[0] + size * (costs[0] - costs[short]), long_then_short[1], end)
        if long > short:
            all_long = (all_long[0] + size * (costs[0] - costs[long]), end, end)
            long_then_short = max(long_then_short, all_long)
        best, start = max(best, long_then_short), end
    return best[1], best[2]


def _branches(ahead: list[tuple[int, float]], sizes: list[int], read: int) -> list[int]:
    """The stretch ends inside the part being written, those first that later requests would gain most from."""
    chosen, open_ends = [read, *(end for end, _ in ahead[-1:])], [end for end, _ in ahead[:-1]]
    chances = dict(ahead)

    def gain(end: int) -> float:
        before, after = max(at for at in chosen if at < end), min(at for at in chosen if at > end)
        return (sizes[end] - sizes[before]) * (max(chances[end] - chances[after], 0) + 0.02)

    while open_ends and len(chosen) < 6:
        chosen.append(max(open_ends, key=gain) if len(open_ends) > 1 else open_ends[0])
        open_ends.remove(chosen[-1])
    return chosen[2:]


def _in_falling_order(markers: dict[int, int], prompt: Prompt) -> dict[int, int]:
    """Lifetimes may not grow along a prompt, so ours give way to the caller's on either side."""
    ordered: dict[int, int] = {}
    floor = 0
    for position in sorted(markers, reverse=True):
        floor = max([floor, *(life for at, life in prompt.marks if at > position)])
        ceiling = min((life for at, life in prompt.marks if at < position), default=max(floor, markers[position]))
        floor = ordered[position] = min(max(markers[position], floor), ceiling)
    return ordered
