"""Assertions on wrapped calls. They read only the calls' stats, so they serve real providers as well as the fake."""

from contextlib import AbstractContextManager

from cachewrap._base.stats import CacheStats
from cachewrap._call.steps import Step, step
from cachewrap._core.changes import CHANGES
from cachewrap._stats.attach import stats
from cachewrap._stats.collector import Record, Totals

__tracebackhide__ = True  # pytest then points at the test's own line


def assert_hit_rate(x: object, at_least: float) -> None:
    """Fails unless this share of the prompt tokens was read from the cache. `x` is anything that `stats` accepts."""
    if not 0 <= at_least <= 1:
        raise ValueError(f"at_least={at_least!r} is not valid. Give a share from 0 to 1, such as 0.8.")
    found = stats(x)
    if found.hit_rate is None:
        raise AssertionError(f"There is no cache hit rate to check: {found}")
    if found.hit_rate < at_least:
        raise AssertionError(f"The cache hit rate is {found.hit_rate:.1%}, below {at_least:.1%}: {found}")


def assert_stable_prefix() -> AbstractContextManager[Step, None]:
    """Fails if a wrapped call in the block missed the cache because its request changed, and names each place.

    It also fails if no call could have shown a change. The block is a step, and is given to `as`.
    """
    return _Watch()


class _Watch(Totals):
    """A total that keeps each call apart, since a sum keeps only its largest miss.

    It is not a generator, because pytest would then report a failure at a line of contextlib.
    """

    def __init__(self) -> None:
        super().__init__()
        self._step = step()
        self._seen: list[Record] = []

    def add(self, record: Record) -> None:
        self._seen.append(record)

    def __enter__(self) -> Step:
        self._step.__enter__().totals.append(self)
        return self._step

    def __exit__(self, error_type: object, *_: object) -> None:
        self._step.__exit__()
        if error_type is None:
            _judge(self._seen)


def _judge(records: list[Record]) -> None:
    calls = [record.stats for record in records if record.purpose == "call"]
    changes = [
        f"call {number} of {len(calls)}{f' (in {call.step})' if call.step else ''}: {call.miss}"
        for number, call in enumerate(calls, 1)
        if call.miss and call.miss.reason in CHANGES
    ]
    if changes:
        raise AssertionError("\n  ".join(["A cached prefix changed:", *changes]))
    if not all(record.ended for record in records):
        raise AssertionError("A call had not ended, so it could not be checked. Read each stream inside the block.")
    if all(obstacles := [_obstacle(call) for call in calls]):
        why = obstacles[0] if calls else "no wrapped client was called in the block. In other threads, use its bind()."
        raise AssertionError(f"No prefix could be checked: {why}")


def _obstacle(call: CacheStats) -> str | None:
    """What would have kept a change in this call from being seen."""
    if call.mode == "off":
        return 'the mode is "off".'
    if call.miss and call.miss.reason in ("below_minimum", "unsupported"):
        return str(call.miss)
    if call.prompt is None or call.input_tokens is None:
        return "no whole prompt was seen, or no usage was reported for it."
    return None
