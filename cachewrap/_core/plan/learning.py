"""Counts what each request says about the traffic: what it sends, and what it brings back from earlier requests.

A stretch's class is a label such as `opens/0:7`: the request's situation, the blocks from its end, and after the colon
its size. Odds are kept for the endpoint without the size, and for the route with it.
"""

from functools import cache
from typing import NamedTuple

from cachewrap._base.rules import Rules
from cachewrap._core.plan import rates as odds
from cachewrap._core.plan.memory import Stretch, Visit
from cachewrap._core.plan.traffic import Endpoint, Route, route_key

ENDPOINT_MEMORY, ROUTE_MEMORY = 400.0, 100.0
"""How many outcomes each level remembers."""


@cache
def general(label: str) -> str:
    return label.partition(":")[0]


class Lesson(NamedTuple):
    route: Route
    rules: Rules
    now: float
    situation: str
    stretches: list[Stretch]
    visitors: list[tuple[Visit, int, int]]


def note(endpoint: Endpoint, lesson: Lesson) -> None:
    route, labels = lesson.route, [label for _, _, label in lesson.stretches]
    for visitor in lesson.visitors:
        _credit(endpoint, lesson, *visitor)
    if lesson.situation != "opens":
        route.unseen += ((lesson.situation == "strays") - route.unseen) / 10
    odds.sent(endpoint.returns, map(general, labels), lesson.now, ENDPOINT_MEMORY)
    odds.sent(route.returns, labels, lesson.now, ROUTE_MEMORY)


def _credit(endpoint: Endpoint, lesson: Lesson, visit: Visit, start: int, stop: int) -> None:
    now, rules, sizes = lesson.now, lesson.rules, visit.sizes
    gap = max(now - visit.time, 0.0)
    late = gap > rules.default_lifetime
    if late and gap > max(*rules.choices("auto"), *(lifetime for _, lifetime, _ in visit.entries), 0):
        return  # as good as never
    shares, begin = [], 0
    for end, _, label in visit.stretches:
        if (overlap := sizes[min(end, stop)] - sizes[max(begin, start)]) > 0:
            shares.append((label, overlap / (sizes[end] - sizes[begin])))
        begin = end
    route = lesson.route if route_key(visit.endpoint, visit.kind) == lesson.route.key else None
    odds.returned(endpoint.returns, [(general(label), share) for label, share in shares], now, gap)
    if route:
        odds.returned(route.returns, shares, now, gap)
    if lesson.situation != "strays":  # whose history was kept warm elsewhere, so that its gap is no pause
        for section in ["head"] * (start < visit.head_end) + ["turns"] * (stop > visit.head_end):
            odds.paused(endpoint.pauses, section, gap, late, ENDPOINT_MEMORY)
            if route:
                odds.paused(route.pauses, section, gap, late, ROUTE_MEMORY)
