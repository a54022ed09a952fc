"""Tells one application's prompts from another's by the lines that stay the same, wherever those are."""

import re
from math import ceil, exp, log2
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.data import digest
from cachewrap._core.plan.constants import BUSY_SECONDS, REQUESTS_PER_KEY
from cachewrap._core.plan.match import PrefixMatch
from cachewrap._core.plan.memory import Memory, PastRequest
from cachewrap._core.plan.traffic import Route
from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import TOOLS
from cachewrap._core.prompt.prompt import WORTH_A_CUT, Prompt

SAMPLE = 6
SHORTEST_LINE = 16
"""Shorter ones, such as rules and tags, are in everyone's prompts."""
LOOKED_AT = 32_000
"""The characters at each end of a long text."""
_WITH_A_DIGIT = re.compile(r"\S*\d\S*")


class Fixed(NamedTuple):
    """Digests of the text that would be the same in every prompt of one kind, if any of it is."""

    lines: set[int]
    sample: list[int]
    """A few of them, chosen so that two prompts with much in common choose some of the same."""


def identifying_text(draft: Draft, system: str) -> str:
    """The system prompt or, where that says little, the tools' names and the first message as well."""
    if len(system) >= WORTH_A_CUT:
        return system
    tools = " ".join(sorted(map(draft.editor.tool_name, draft.parts(TOOLS))))
    first = draft.texts(range(draft.head_rows, len(draft.rows))[:1])
    return "\n".join([system or tools, *(text[:LOOKED_AT] + text[LOOKED_AT:][-LOOKED_AT:] for _, _, text in first)])


def fixed_lines(text: str, endpoint: int) -> Fixed:
    text = text[:LOOKED_AT] + text[LOOKED_AT:][-LOOKED_AT:]
    lines = [xxh3(line, endpoint) for line in text.encode().split(b"\n") if len(line) >= SHORTEST_LINE]
    # A prompt of one line may differ only in a date or an id.
    opening = xxh3(_WITH_A_DIGIT.sub("", text[:160].lstrip().partition("\n")[0])[:48].encode(), ~endpoint)
    every = {opening, *lines}
    return Fixed(every, list(dict.fromkeys([opening, *lines[-1:], *sorted(every)[:SAMPLE]])))


def find_route(memory: Memory, fixed: Fixed) -> Route | None:
    """The route with the most lines in common, which then keeps only those. Needs the store's lock."""
    found = {memory.index[line].route for line in memory.index.keys() & fixed.lines}
    routes = [memory.stats(key, Route) for key in sorted(found)]
    for route in sorted(routes, key=lambda route: len(fixed.lines.intersection(route.lines)), reverse=True):
        common = [line for line in route.lines if line in fixed.lines]
        is_alike = 2 * len(common) >= len(route.lines)
        # Until a second conversation has shown what stays the same, any line in common will do.
        if common and (is_alike or route.openings < 2):
            route.lines = common
            return route
    return None


def new_route(memory: Memory, fixed: Fixed) -> Route:
    route = memory.stats(digest(fixed.sample), Route)
    route.lines = route.lines or fixed.sample
    return route


def routing_key(
    prompt: Prompt,
    match: PrefixMatch,
    route: Route,
    earlier: PastRequest | None,
    endpoint: int,
    scope: object,
    now: float,
) -> int:
    """What sends a request to the machine that has its prefix, at providers that route by a key.

    Prompts that start alike share a key. A busy key overflows to machines without the entry, and each further key
    costs a write of the head. So traffic is spread only where it is busy and has more than a head to lose.
    """
    rules, decay = prompt.rules, exp(min(route.last_call - now, 0) / BUSY_SECONDS)
    route.calls_a_minute, route.last_call = route.calls_a_minute * decay + 60 / BUSY_SECONDS, now
    # A conversation keeps its key, and so does a document, unless so many send it that it is as good as a head.
    if not earlier and match.parent and match.end >= prompt.head_end + WORTH_A_CUT:
        earlier = (
            match.parent if now - match.parent.time > 60 / REQUESTS_PER_KEY or match.parent.match < match.end else None
        )
    if earlier and earlier.affinity and earlier.endpoint == endpoint:
        route.shares_turns = True
        return earlier.affinity
    is_free = not (rules.caching == "markers" and rules.affinity_field in rules.resets)  # or a key never overflows
    keys = 1 << max(ceil(log2(route.calls_a_minute / REQUESTS_PER_KEY)), 0) if route.shares_turns and is_free else 1
    first_turn = prompt.blocks[min(prompt.count(prompt.head_end), len(prompt.blocks) - 1)]
    return digest(scope, xxh3(prompt.blocks[0][:WORTH_A_CUT]), xxh3(first_turn) % keys)
