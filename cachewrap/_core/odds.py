"""How often, and how soon, each class of prompt text comes back.

Text that has not come back yet is not text that never will. So a sighting starts as *pending* and turns into *lost*
by degrees, as fast as returns usually arrive; a return takes it out of both. Two such clocks run side by side, one
for quick traffic and one for slow, and are mixed by how slow the route's returns have been. Every update is O(1).
"""

from math import exp

Table = dict[str, list[float]]

QUICK, SLOW = 60.0, 900.0
"""The typical seconds until a return within, and beyond, the shortest lifetime."""
_AT, _RETURNED, _PENDING_QUICK, _LOST_QUICK, _PENDING_SLOW, _LOST_SLOW = range(6)


def sent(table: Table, label: str, now: float, memory: float) -> None:
    """Counts a sighting. About `memory` outcomes are remembered, so the odds follow a change in the traffic."""
    cell = table.get(label) or table.setdefault(label, [now, 0.0, 0.0, 0.0, 0.0, 0.0])
    _age(cell, now)
    cell[_PENDING_QUICK] += 1
    cell[_PENDING_SLOW] += 1
    if (outcomes := cell[_RETURNED] + cell[_LOST_QUICK]) > memory:
        for count in (_RETURNED, _LOST_QUICK, _LOST_SLOW):
            cell[count] *= memory / outcomes


def returned(table: Table, label: str, now: float, gap: float, share: float) -> None:
    """Counts this share of a sighting as having come back after `gap` seconds."""
    if (cell := table.get(label)) is None:
        return
    _age(cell, now)
    quick, slow = share * exp(-gap / QUICK), share * exp(-gap / SLOW)
    cell[_RETURNED] += share
    cell[_PENDING_QUICK] = max(cell[_PENDING_QUICK] - quick, 0.0)
    cell[_LOST_QUICK] = max(cell[_LOST_QUICK] - share + quick, 0.0)
    cell[_PENDING_SLOW] = max(cell[_PENDING_SLOW] - slow, 0.0)
    cell[_LOST_SLOW] = max(cell[_LOST_SLOW] - share + slow, 0.0)


def chance(table: Table, label: str, now: float, late_share: float, prior: float, strength: float) -> float:
    """The chance of a return, starting from a prior worth `strength` sightings."""
    if (cell := table.get(label)) is None:
        return prior
    _age(cell, now)
    lost = cell[_LOST_QUICK] + late_share * (cell[_LOST_SLOW] - cell[_LOST_QUICK])
    return (cell[_RETURNED] + prior * strength) / (cell[_RETURNED] + lost + strength)


def _age(cell: list[float], now: float) -> None:
    elapsed, cell[_AT] = now - cell[_AT], now
    if elapsed > 0:
        quick = cell[_PENDING_QUICK] * (1 - exp(-elapsed / QUICK))
        slow = cell[_PENDING_SLOW] * (1 - exp(-elapsed / SLOW))
        cell[_PENDING_QUICK] -= quick
        cell[_LOST_QUICK] += quick
        cell[_PENDING_SLOW] -= slow
        cell[_LOST_SLOW] += slow


def paused(table: Table, section: str, gap: float, late: bool, memory: float) -> None:
    """Counts how long a return took; `late` is beyond the shortest lifetime."""
    count, lates, late_seconds = table.get(section, (0.0, 0.0, 0.0))
    keep = min(1.0, memory / (count + 1))
    table[section] = [(count + 1) * keep, (lates + late) * keep, (late_seconds + gap * late) * keep]


def late_share(table: Table, section: str, prior: float, strength: float) -> float:
    count, lates, _ = table.get(section, (0.0, 0.0, 0.0))
    return (lates + prior * strength) / (count + strength)


def late_gap(table: Table, section: str) -> float:
    _, lates, late_seconds = table.get(section, (0.0, 0.0, 0.0))
    return (late_seconds + SLOW) / (lates + 1)
