"""Relates a prompt to the requests before it: who last sent each part, and what they left in the cache.

A visit is indexed under a few *landmarks*, so a lookup costs the same however much traffic has been seen. Any visit
found gives its exact common prefix by bisection, because a key covers everything before it.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._core.plan.memory import Entry, Memory, Stretch, Visit
from cachewrap._core.prompt.prompt import Prompt

FAMILIAR = 3
"""Text sent this often is not told apart from text sent more often."""
_GRID = sorted({1, 2, 3} | {size << power for size in (2, 3) for power in range(1, 17)})


def landmarks(prompt: Prompt) -> list[int]:
    """The keys under which a prompt is remembered: its ends, and ever wider steps into its system and messages."""
    keys = list(map(prompt.keys.__getitem__, _positions(prompt.tools_end, prompt.head_end, prompt.end)))
    return [*keys, reply] if (reply := reply_echo(prompt, prompt.reply_end)) else keys


@lru_cache(512)
def _positions(tools: int, head: int, end: int) -> tuple[int, ...]:
    steps = (origin + step for origin, stop in ((tools, head), (head, end)) for step in _GRID if origin + step < stop)
    return tuple({tools, head, max(end - 1, 0), end, *steps} - {0})


def reply_echo(prompt: Prompt, position: int) -> int:
    """A digest of the reply that ends here, whatever came before; 0 if it is too short to identify a conversation."""
    block = prompt.blocks[position - 1] if position else b""
    return xxh3(block, prompt.keys[0]) if len(block) >= 64 else 0


def turning_points(prompt: Prompt) -> list[int]:
    """Further keys to look up: where the conversation's previous request will have ended."""
    return prompt.keys[max(prompt.reply_start - 1, 1) : prompt.reply_start + 1]


def shared(prompt: Prompt, visit: Visit) -> int:
    ours, theirs = prompt.keys, visit.keys
    limit = min(len(ours), len(theirs)) - 1
    if ours[limit] == theirs[limit]:
        return limit
    return max(bisect_left(range(limit), True, key=lambda position: ours[position] != theirs[position]) - 1, 0)


class Trail:
    def __init__(
        self, prompt: Prompt, memory: Memory, keys: list[int], ending: Callable[[], int], now: float, moved: int = 0
    ) -> None:
        """`ending` gives the echo of the conversation's previous request."""
        self.prompt, self.now = prompt, now
        self.visitors: list[tuple[Visit, int, int]] = []
        """Each visit that was the last to send some part of this prompt, with where that part starts and ends."""
        self.match = 0
        found = dict.fromkeys(filter(None, map(memory.index.get, [*keys, *turning_points(prompt)])))
        for visit in sorted(found, key=attrgetter("time"), reverse=True):
            if (common := shared(prompt, visit)) > self.match:
                self.visitors.append((visit, self.match, common))
                self.match = common
        self.parent = self.visitors[-1][0] if self.visitors else None

        self.previous: Visit | None = None
        """The same conversation's last request, if this one does not simply extend it."""
        self.dropped = 0
        self.situation = self._situation(ending, memory, moved)

        self.entries: list[Entry] = []
        self.lapsed: list[Entry] = []
        self._inherit_entries()

    def _situation(self, ending: Callable[[], int], memory: Memory, moved: int) -> str:
        prompt, match, parent = self.prompt, self.match, self.parent
        if match >= prompt.reply_start:
            extends = match < prompt.reply_end or (parent and prompt.reply_end and parent.end == match < prompt.end)
            return "grows" if extends else "opens"  # a first turn, or a new question after the same examples
        draft, echoed = prompt.draft, memory.index.get(ending())
        earlier_reply = draft.reply_before(draft.reply.start)
        one_turn_on = not earlier_reply or prompt.starts[earlier_reply.start] < match
        if echoed is None and parent and match > prompt.head_end and (one_turn_on or parent.end == prompt.reply_start):
            echoed = parent
        if echoed is None:
            echoed = self._by_earlier_reply(earlier_reply, memory)
        if echoed is None:
            return "strays"  # its previous turn went through another worker, or has been forgotten
        self.previous, self.dropped = echoed, max(echoed.end - match, 0)
        if echoed.keys[0] != prompt.keys[0] or echoed.settings != prompt.settings or echoed.moved != moved:
            return "restarts"
        return "advances" if match > echoed.match else "sticks" if match == echoed.match else "restarts"

    def _by_earlier_reply(self, reply: range, memory: Memory) -> Visit | None:
        """A request whose last reply this one holds too, but behind a prefix that has changed."""
        prompt = self.prompt
        for _ in range(4):
            if not reply or (position := prompt.starts[reply.stop]) <= self.match:
                break
            if visit := memory.index.get(reply_echo(prompt, position)):
                return visit
            reply = prompt.draft.reply_before(reply.start)
        return None

    def _inherit_entries(self) -> None:
        anywhere = self.prompt.rules.caching == "automatic"
        for visit, start, stop in self.visitors:
            for entry in visit.entries:
                position, lifetime, expires = entry
                if position > stop:
                    if not anywhere or (self.entries and self.entries[-1][0] == stop):
                        break
                    entry = (stop, lifetime, expires)  # an automatic cache serves any common prefix
                if position > start:
                    if self.lapsed or expires < self.now:  # an entry is no use without what comes before it
                        self.lapsed.append(entry)
                    else:
                        self.entries.append(entry)

    def last_sender(self, position: int) -> Visit:
        """The visit that last sent the prefix up to this position, which must be within the match."""
        return next(visit for visit, _, stop in self.visitors if stop >= position)

    def stretches(self, is_first: bool = True) -> list[Stretch]:
        """The prompt in runs of blocks that are alike in how likely they are to come back.

        `is_first` says that this is its route's first request, whose head is new for no bad reason.
        """
        prompt, match = self.prompt, self.match
        head, end = prompt.head_end, prompt.end
        stretches: list[Stretch] = []
        for visit, start, stop in self.visitors:
            for position, times, _ in visit.stretches:
                if position > start:
                    position, times = min(position, stop), min(times + 1, FAMILIAR)
                    label = _KNOWN[position <= head, times]
                    if stretches and stretches[-1][2] == label:
                        stretches.pop()
                    stretches.append((position, times, label))
                    if position == stop:
                        break

        if self.situation == "grows":
            return [*stretches, (end, 1, "grows/0")]
        joints = [min(prompt.starts[row] + parts, end) for row, parts in prompt.draft.joints]
        ends = {prompt.tools_end, head - 2, head - 1, head, *joints, end - 1, end - 2, end - self.dropped, end}
        for position in sorted(ends):
            if position <= match:
                continue
            if position in joints:
                label = "shared"
            elif position <= head and self.situation != "strays":
                label = f"changed/{min(head - position, 2)}" if match or not is_first else "cold"
            else:
                left_last_time = self.situation == "advances" and end - position < self.dropped
                label = f"{'trails' if left_last_time else self.situation}/{min(end - position, 2)}"
                if self.situation == "opens":
                    label += f":{(prompt.sizes[end] - prompt.sizes[match]).bit_length() // 2}"
            stretches.append((position, 1, label))
        return stretches


_KNOWN = {(head, times): f"{'head' if head else 'turns'}/{times}" for head in (True, False) for times in (2, 3)}
