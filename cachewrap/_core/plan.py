"""Chooses the markers.

Markers are free; only the furthest one sets the bill. So the planner first finds the *frontier*, the position up to
which writing is expected to pay, and the part of that which deserves the longer lifetime. The slots that are left
go to reading what is already cached, and to the places where later requests are likeliest to branch off.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from .forecast import Outlook
from .memory import Entry, Stretch
from .prompt import Prompt
from .trail import FAMILIAR, Trail

MOST_ENTRIES = 12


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
        now, read = trail.now, self.read
        kept = [
            (at, life, now + life if at <= read else ends) for at, life, ends in trail.entries if at not in self.writes
        ]
        entries = sorted(kept + [(at, life, now + life) for at, life in self.writes.items()])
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
        return self.settle({}, self.rules.implicit_marker and self.implicit_choice is not False)

    def resume(self, lifetime: int) -> Plan:
        """For a request that continues a stored history, which is long however short the request is."""
        position = self.prompt.markable_at(self.prompt.end)
        if self.rules.implicit_marker or self.prompt.marks or not position:
            return self.leave()
        return self.settle({position: lifetime}, False)

    def warm(self, stop: int, lifetime: int) -> Plan:
        """Writes up to this position and no further."""
        prompt = self.prompt
        entries = [position for position, _, _ in self.trail.entries[-1:]]
        behind = [*entries, prompt.head_end, *(end for end, _, _ in reversed(self.stretches))]
        implicit = self.rules.implicit_marker and (self.implicit_choice or not prompt.markable_at(stop))
        return self._place(dict.fromkeys([stop, *(end for end in behind if end < stop)], lifetime), implicit)

    def choose(self, outlook: Callable[[Stretch], Outlook], lifetimes: list[int], at_least: int) -> Plan:
        prompt, trail, sizes = self.prompt, self.trail, self.prompt.sizes
        read, held = trail.entries[-1][:2] if trail.entries else (0, 0)
        ahead = [(stretch[0], outlook(stretch)) for stretch in self.stretches if stretch[0] > read]
        # A long-lived entry is lost with a short-lived one before it, unless other traffic keeps that one warm.
        upheld = not read or held >= lifetimes[-1] or (trail.situation == "opens" and self._is_familiar(read))
        longest = lifetimes[-1] if upheld else lifetimes[0]
        long_stop, stop = _frontiers(ahead, sizes, read, lifetimes[0], longest)

        theirs = max((position for position, _ in prompt.marks), default=0)
        implicit = self.rules.implicit_marker and self.implicit_choice is not False
        if implicit and self.implicit_choice is None and not prompt.marks:
            newest = self._implicit_position()
            # An entry where no marker can go is found only by the provider's own, which also writes the tail.
            needed = prompt.markable_at(read) < read and sizes[read] * 3 > sizes[newest] - sizes[read]
            implicit = needed or newest == prompt.markable_at(max(stop, at_least)) > read
        stop = max(stop, at_least, self._implicit_position() if implicit else 0)

        def lifetime(position: int) -> int:
            if position <= read:
                return longest if long_stop > read or held >= longest else lifetimes[0]
            return longest if position <= long_stop else lifetimes[0]

        reach = max(stop, theirs, read)
        nearest = min((position for position in (long_stop, stop) if position > read), default=read)
        is_seen_from_there = nearest - read < self.rules.lookback - 2
        wishes = [stop, long_stop, *([] if is_seen_from_there else [read])]
        if trail.situation == "strays":
            wishes.append(prompt.reply_start)
        wishes += _branches([(end, view.chance) for end, view in ahead if end <= reach], sizes, read)
        wishes += [read, prompt.head_end, prompt.reply_start, prompt.tools_end]
        return self._place({position: lifetime(position) for position in wishes if 0 < position <= reach}, implicit)

    def _is_familiar(self, position: int) -> bool:
        return next(times for end, times, _ in self.stretches if end >= position) >= FAMILIAR

    def _implicit_position(self) -> int:
        prompt = self.prompt
        row = prompt.row_of(prompt.end)
        while row >= prompt.draft.head_rows and prompt.draft.role(row) != "user":
            row -= 1
        return prompt.starts[row + 1]

    def _place(self, wishes: dict[int, int], implicit: bool) -> Plan:
        """Grants the wishes in order, as far as the slots and the caller's own markers allow."""
        prompt, rules = self.prompt, self.rules
        taken = {position for position, _ in prompt.marks} | ({self._implicit_position()} if implicit else set())
        free = rules.slots - len(prompt.marks) - implicit if rules.caching == "markers" else 0
        markers: dict[int, int] = {}
        for wish, lifetime in wishes.items():
            if len(markers) >= free:
                break
            # The estimate may be far too low, and a marker under the minimum does no harm.
            if prompt.sizes[wish] * 3 < self.minimum and not (prompt.tools_end and wish == prompt.end):
                continue
            if (position := prompt.markable_at(wish)) and position not in taken:
                taken.add(position)
                markers[position] = lifetime
        return self.settle(markers if rules.implicit_marker else _in_falling_order(markers, prompt), implicit)

    def settle(self, markers: dict[int, int], implicit: bool) -> Plan:
        """Works out what these markers, the caller's and the provider's will read and write."""
        prompt, rules, entries = self.prompt, self.rules, self.trail.entries
        marks = dict(prompt.marks) | markers
        if rules.caching == "automatic":
            marks = {end: rules.default_lifetime for end, _, _ in self.stretches}
            read = entries[-1][0] if entries else 0
        else:
            reaches = dict.fromkeys(marks, rules.lookback)
            if implicit:
                position = self._implicit_position()
                marks[position], reaches[position] = max(markers.values(), default=rules.default_lifetime), 40
            found = (at for at, _, _ in reversed(entries) if any(0 <= end - at < far for end, far in reaches.items()))
            read = next(found, 0)
        if prompt.sizes[read] < self.minimum * 0.9:
            read = 0
        writes = {
            at: life for at, life in sorted(marks.items()) if at > read and prompt.sizes[at] >= self.minimum * 0.9
        }
        return Plan(markers, implicit, read, writes if rules.caches else {})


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
