"""Running sums by name and by time, in bounded memory. Rows are plain tuples, because each call is added to several."""

from collections.abc import Hashable, Iterable
from math import inf
from operator import add
from typing import Any

Row = tuple[Any, ...]

MAX_GROUPS = 20_000
MAX_BUCKETS = 160
# In microseconds. Each divides the next, so that buckets merge exactly; after the last they double.
_SPANS = [round(s * 1e6) for s in (1e-6, 1e-3, 0.01, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10800)]


class _Unknown(int):
    """Adds and sorts as 0, but a sum of nothing else stays unknown."""

    def __add__(self, other: Any) -> Any:
        return other


UNKNOWN = _Unknown()


def total(rows: Iterable[Row]) -> Row:
    columns = zip(*rows, strict=True)
    return tuple(UNKNOWN if all(value is UNKNOWN for value in column) else sum(column) for column in columns)


def _plus(sums: Row | None, row: Row) -> Row:
    return tuple(map(add, sums, row, strict=False)) if sums else row


class Groups:
    """Sums by key, ranked by the rows' leading columns, with the weightiest example of each key."""

    def __init__(self) -> None:
        self.sums: dict[Hashable, Row] = {}
        self.examples: dict[Hashable, tuple[Row, Any]] = {}
        self.dropped: list[Row] = []
        """What was summed under keys that had to make room."""

    def add(self, key: Hashable, row: Row) -> None:
        sums = self.sums.get(key)
        if sums is None and len(self.sums) >= MAX_GROUPS:
            self._make_room()
        self.sums[key] = _plus(sums, row)

    def offer(self, key: Hashable, weight: Row, example: Any) -> None:
        if key not in self.examples or weight >= self.examples[key][0]:
            self.examples[key] = weight, example

    def top(self, count: int | None) -> tuple[list[tuple[Hashable, Row, Any]], Row]:
        """The leading keys with their sums and examples, and the sum of everything else."""
        keys = sorted(self.sums, key=lambda key: self.sums[key][:2], reverse=True)
        leading = [(key, self.sums[key], self.examples.get(key, (None, None))[1]) for key in keys[:count]]
        return leading, total([*self.dropped, *(self.sums[key] for key in keys[len(leading) :])])

    def _make_room(self) -> None:
        smallest = sorted(self.sums, key=self.sums.__getitem__, reverse=True)[MAX_GROUPS // 5 :]
        self.dropped = [total([*self.dropped, *map(self.sums.pop, smallest)])]
        for key in smallest:
            self.examples.pop(key, None)


class Timeline:
    """Sums by time, in the narrowest buckets of which few enough are occupied. A small log gets one for each call."""

    def __init__(self) -> None:
        self.span = _SPANS[0]
        self.sums: dict[int, Row] = {}
        self.first, self.last = inf, -inf

    def add(self, seconds: float, row: Row) -> None:
        if seconds < self.first:
            self.first = seconds
        if seconds > self.last:
            self.last = seconds
        self._add(int(seconds * 1e6), row)
        while len(self.sums) > MAX_BUCKETS:
            self.span = next((span for span in _SPANS if span > self.span), self.span * 2)
            narrow, self.sums = self.sums, {}
            for start, sums in narrow.items():
                self._add(start, sums)

    def _add(self, time: int, row: Row) -> None:
        start = time - time % self.span
        self.sums[start] = _plus(self.sums.get(start), row)
