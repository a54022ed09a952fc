"""How often, and how soon, each class of prompt text comes back.

Text that has not come back yet is not text that never will. So a sighting starts as *pending* and turns into *lost*
by degrees, as fast as returns usually arrive; a return takes it out of both. Two such clocks run side by side, one
for quick traffic and one for slow, and are mixed by how slow the route's returns have been. Every update is O(1).
"""

from collections.abc import Iterable
from math import exp

Table = dict[str, list[float]]

QUICK, SLOW = 60.0, 900.0
"""The typical seconds until a return within, and beyond, the shortest lifetime."""
_AT, _RETURNED, _PENDING_QUICK, _LOST_QUICK, _PENDING_SLOW, _LOST_SLOW = range(6)


def sent(table: Table, labels: Iterable[str], now: float, memory: float) -> None:
    """Counts sightings. About `memory` outcomes are remembered, so the odds follow a change in the traffic."""
    for label in labels:
        cell = table.get(label) or table.setdefault(label, [now, 0.0, 0.0, 0.0, 0.0, 0.0])
        if not 0 <= now - cell[_AT] < 1:
            _age(cell, now)
        cell[_PENDING_QUICK] += 1
        cell[_PENDING_SLOW] += 1
        if (outcomes := cell[_RETURNED] + cell[_LOST_QUICK]) > memory * 1.1:
            for count in (_RETURNED, _LOST_QUICK, _LOST_SLOW):
                cell[count] *= memory / outcomes


def returned(table: Table, shares: Iterable[tuple[str, float]], now: float, gap: float) -> None:
    """Counts these shares of sightings as having come back after `gap` seconds."""
    quick, slow = exp(-gap / QUICK), exp(-gap / SLOW)
    for label, share in shares:
        if cell := table.get(label):
            if not 0 <= now - cell[_AT] < 1:
                _age(cell, now)
            cell[_RETURNED] += share
            cell[_PENDING_QUICK] -= share * quick
            cell[_LOST_QUICK] -= share - share * quick
            cell[_PENDING_SLOW] -= share * slow
            cell[_LOST_SLOW] -= share - share * slow


def chance(table: Table, label: str, now: float, late_share: float, prior: float, strength: float) -> float:
    """The chance of a return, starting from a prior worth `strength` sightings."""
    if (cell := table.get(label)) is None:
        return prior
    _age(cell, now)
    lost = cell[_LOST_QUICK] + late_share * (cell[_LOST_SLOW] - cell[_LOST_QUICK])
    return (cell[_RETURNED] + prior * strength) / (cell[_RETURNED] + lost + strength)


def _age(cell: list[float], now: float) -> None:
    elapsed, cell[_AT] = max(now - cell[_AT], 0.0), now
    for pending, lost, typical in ((_PENDING_QUICK, _LOST_QUICK, QUICK), (_PENDING_SLOW, _LOST_SLOW, SLOW)):
        # A return whose sighting was forgotten, or counted by another worker, may have left either below zero.
        waiting = max(cell[pending], 0.0)
        cell[pending] = waiting * exp(-elapsed / typical)
        cell[lost] = max(cell[lost], 0.0) + waiting - cell[pending]


def paused(table: Table, section: str, gap: float, late: bool, memory: float) -> None:
    """Counts how long a return took; `late` is beyond the shortest lifetime."""
    count, lates, late_seconds = table.get(section, (0.0, 0.0, 0.0))
    keep = 1.0 if count < memory else memory / (count + 1)
    table[section] = [(count + 1) * keep, (lates + late) * keep, (late_seconds + gap * late) * keep]


def late_share(table: Table, section: str, prior: float, strength: float) -> float:
    count, lates, _ = table.get(section, (0.0, 0.0, 0.0))
    return (lates + prior * strength) / (count + strength)


def late_gap(table: Table, section: str) -> float:
    _, lates, late_seconds = table.get(section, (0.0, 0.0, 0.0))
    return (late_seconds + SLOW) / (lates + 1)
