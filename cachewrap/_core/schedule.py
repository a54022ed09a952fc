"""Says which request of a job to send next, and when.

The first request under a prefix writes it, and the others start only once it has been answered. Meanwhile free workers
take other prefixes. Of the prefixes that are written, the one used longest ago goes next, so none lapses while it has
readers to come. Using a prefix uses those that it extends too, so a group is finished before the next is begun.
"""

from collections import Counter, OrderedDict
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

from cachewrap._core.tree import Prefix

MOST_WRITTEN = 3
"""Prefixes by one request, which has four breakpoints and needs one for what it reads."""
PATIENCE = 30.0
"""Seconds after which a writer that has not been answered is joined by another. It may be hanging, or so slow that its
entry would lapse before anyone read it."""
MOST_TRIES = 10
FIRST_WAIT, LONGEST_WAIT = 1.0, 60.0
"""After a refusal that names no time, the seconds to wait double from the one to the other."""
LONGEST_OUTAGE = 600.0
"""A job waits no more than so many seconds for a provider that turns every call away."""


class Scheduled(NamedTuple):
    request: int
    writes: tuple[Prefix, ...]
    """The shortest first."""
    positions: tuple[int, ...]
    """Where its shared prefixes end, those first that most need a breakpoint."""


class Schedule:
    """It uses the tree up: a prefix keeps only the requests and the children that have not been started."""

    def __init__(self, root: Prefix, concurrency: int) -> None:
        self.concurrency = concurrency
        self._available: OrderedDict[Prefix, None] = OrderedDict({root: None})
        """The written prefixes that have requests to come, the one used longest ago first."""
        self._written = {root}
        self._writing: dict[Scheduled, float] = {}
        """When each writer that others wait for runs out of time."""
        self._unopened = len(root.walk()) - 1

    @property
    def due(self) -> float:
        """When a request may start even if no call has ended."""
        return next(iter(self._writing.values()), inf)

    def start(self, now: float) -> Scheduled | None:
        """None if every request that is left should wait."""
        while self.due <= now:
            self._hand_over(next(iter(self._writing)))
        if not (prefix := self._next_prefix()):
            return None
        writes: list[Prefix] = []
        while prefix.children and (len(writes) < MOST_WRITTEN or not prefix.requests):
            writes.append(prefix := prefix.children.popleft())
            self._unopened -= 1
        path = self._use(prefix)
        new, known = [one for one in path[: len(writes)] if one.count > 1], path[len(writes) :]
        positions = tuple(one.end for one in new[:1] + known[:1] + new[1:] + known[1:])
        scheduled = Scheduled(prefix.requests.popleft(), tuple(writes), positions)
        if writes:
            self._writing[scheduled] = now + PATIENCE
        return scheduled

    def restart(self, scheduled: Scheduled, now: float) -> None:
        """A writer that is sent again gets its full time again."""
        if self._writing.pop(scheduled, None):
            self._writing[scheduled] = now + PATIENCE

    def answered(self, scheduled: Scheduled) -> None:
        is_late = self._writing.pop(scheduled, None) is None
        for prefix in scheduled.writes:
            if is_late and prefix.parent and prefix in prefix.parent.children:  # nobody has taken over yet
                prefix.parent.children.remove(prefix)
                self._unopened -= 1
            self._written.add(prefix)
            self._offer(prefix)

    def failed(self, scheduled: Scheduled) -> None:
        for prefix in scheduled.writes:
            prefix.count -= 1
        if scheduled in self._writing:
            self._hand_over(scheduled)

    def _hand_over(self, scheduled: Scheduled) -> None:
        """Puts back what a request was to write, for the next one to write instead."""
        del self._writing[scheduled]
        for prefix in reversed(scheduled.writes):
            if (parent := prefix.parent) and prefix not in self._written and (prefix.requests or prefix.children):
                parent.children.appendleft(prefix)
                self._unopened += 1
                if parent in self._written:
                    self._offer(parent)

    def _offer(self, prefix: Prefix) -> None:
        self._available[prefix] = None
        self._available.move_to_end(prefix, last=False)

    def _next_prefix(self) -> Prefix | None:
        while self._available and not ((first := next(iter(self._available))).requests or first.children):
            del self._available[first]
        if not self._available:
            return None
        if 0 < self._unopened < self.concurrency:  # the last writers go early, or most workers would wait for them
            return next((prefix for prefix in self._available if prefix.children), first)
        return first

    def _use(self, prefix: Prefix) -> list[Prefix]:
        """Gives the prefix and those that it extends, the longest first, without the root."""
        path = [prefix]
        while path[-1].parent:
            path.append(path[-1].parent)
        for one in filter(self._available.__contains__, path):
            self._available.move_to_end(one)
        return path[:-1]


class Pace:
    """Follows a schedule as fast as the provider allows.

    A refusal pauses the job and halves the calls in flight. Each round of answers then adds one.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._limit = float(schedule.concurrency)
        self._resumes = -inf
        self._pauses: list[float] = []
        """These are the times at which the job has paused since its last answer."""
        self._refusals = Counter[int]()
        self._retries: list[tuple[float, Scheduled]] = []
        """This is a heap, by the time at which each is due."""

    def start(self, now: float, in_flight: int) -> Scheduled | None:
        if now < self._resumes or in_flight + 1 > self._limit:
            return None
        if self._retries and self._retries[0][0] <= now:
            _, scheduled = heappop(self._retries)
            self.schedule.restart(scheduled, now)
            return scheduled
        return self.schedule.start(now)

    def answered(self, scheduled: Scheduled) -> None:
        self.schedule.answered(scheduled)
        self._limit = min(self._limit + 1 / self._limit, self.schedule.concurrency)
        self._pauses.clear()

    def slow_down(self, now: float, retry_after: float) -> bool:
        """Takes note of a refusal, and says whether the job should go on."""
        if now >= self._resumes:  # calls that are turned away together count once
            self._limit = max(self._limit / 2, 1)
            self._pauses.append(now)
            self._resumes = now + (retry_after or _wait(len(self._pauses)))
        self._resumes = max(self._resumes, now + retry_after)
        return self._resumes - min(self._pauses, default=now) <= LONGEST_OUTAGE

    def try_again(self, scheduled: Scheduled, now: float) -> bool:
        """Queues a request that was turned away, unless it has had its tries.

        It has a wait of its own, so that one which is always refused does not hold up the others.
        """
        self._refusals[scheduled.request] += 1
        if (refusals := self._refusals[scheduled.request]) < MOST_TRIES:
            heappush(self._retries, (now + _wait(refusals), scheduled))
        return refusals < MOST_TRIES


def _wait(refusals: int) -> float:
    return min(FIRST_WAIT * 2.0 ** (refusals - 1), LONGEST_WAIT)
