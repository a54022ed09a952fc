"""Tells one application's prompts from another's by the lines that stay the same, wherever those are."""

import re
from math import ceil, log2
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.data import digest
from cachewrap._core.draft import Draft
from cachewrap._core.editor import TOOLS
from cachewrap._core.match import Match
from cachewrap._core.memory import Memory, PastRequest
from cachewrap._core.prompt import Prompt
from cachewrap._core.text import WORTH_A_CUT
from cachewrap._core.traffic import Route, Traffic

SAMPLE = 6
"""How many of a prompt's lines stand for it, besides its first and last."""
SHORTEST_LINE = 16
"""Shorter ones, such as rules and tags, are in everyone's prompts."""
LOOKED_AT = 32_000
"""How many characters are looked at, at each end of a long text."""
OPENING_CHARACTERS = 48
REQUESTS_PER_KEY = 15
"""A minute's traffic that one routing key takes before it overflows to machines without the entry."""
_WITH_A_DIGIT = re.compile(r"\S*\d\S*")


class FixedLines(NamedTuple):
    """Digests of the text that would be the same in every prompt of one kind, if any of it is."""

    every: set[int]
    sample: list[int]
    """A few of them, chosen so that two prompts with much in common choose some of the same."""

    @property
    def new_route(self) -> int:
        return digest(self.sample)


def fixed_lines(draft: Draft, endpoint: int) -> FixedLines:
    """Looks at the system prompt or, where that says little, at the tools' names and the first message as well."""
    text = "\n".join(text for _, _, text in draft.system_texts())
    if len(text) < WORTH_A_CUT:
        tools = " ".join(sorted(map(draft.editor.tool_name, draft.parts(TOOLS))))
        first = draft.texts(range(draft.head_rows, len(draft.rows))[:1])
        text = "\n".join([text or tools, *(text for _, _, text in first)])
    text = text[:LOOKED_AT] + text[LOOKED_AT:][-LOOKED_AT:]
    lines = [xxh3(line, endpoint) for line in text.encode().split(b"\n") if len(line) >= SHORTEST_LINE]
    # A prompt of one line may differ only in a date or an id.
    words = _WITH_A_DIGIT.sub("", text[: 4 * OPENING_CHARACTERS].lstrip().partition("\n")[0])
    opening = digest(endpoint, words[:OPENING_CHARACTERS])
    every = {opening, *lines}
    return FixedLines(every, list(dict.fromkeys([opening, *lines[-1:], *sorted(every)[:SAMPLE]])))


def find_route(memory: Memory, fixed: FixedLines) -> int:
    """The known route with the most lines in common, which then keeps only those; or else a new one."""
    with memory.lock:
        found = {memory.index[line].route for line in memory.index.keys() & fixed.every}
        routes = [memory.learned(key, Route) for key in sorted(found)]
        for route in sorted(routes, key=lambda route: len(fixed.every.intersection(route.lines)), reverse=True):
            common = [line for line in route.lines if line in fixed.every]
            # Until a second conversation has shown what stays the same, any line in common will do.
            if common and (2 * len(common) >= len(route.lines) or route.openings < 2):
                memory.set_route_lines(route.key, common)
                return route.key
        memory.set_route_lines(fixed.new_route, memory.learned(fixed.new_route, Route).lines or fixed.sample)
    return fixed.new_route


def routing_key(
    prompt: Prompt, match: Match, traffic: Traffic, follows: PastRequest | None, scope: str | None, now: float
) -> int:
    """What sends a request to the machine that has its prefix, at providers that route by a key.

    Prompts that start alike share a key. A busy key overflows to machines without the entry, and each further key
    costs a write of the head. So traffic is spread only where it is busy and has more than a head to lose.
    """
    rules, route, parent = prompt.rules, traffic.route, match.parent
    # A conversation keeps its key, and so does a document, unless so many send it that it is as good as a head.
    if not follows and parent and match.end >= prompt.head_end + WORTH_A_CUT:
        is_busy = now - parent.time <= 60 / REQUESTS_PER_KEY and parent.match >= match.end
        follows = None if is_busy else parent
    if follows and follows.routing_key and follows.endpoint == traffic.endpoint.key:
        traffic.note_shared_turns()
        return follows.routing_key
    may_overflow = not (rules.caching == "markers" and rules.affinity_field in rules.resets)
    doublings = ceil(log2(route.calls_a_minute / REQUESTS_PER_KEY)) if route.shares_turns and may_overflow else 0
    first_turn = prompt.blocks.digests[prompt.count(min(prompt.head_end, prompt.end - 1))]
    return digest(scope, xxh3(prompt.data(0)[:WORTH_A_CUT]), first_turn % 2 ** max(doublings, 0))
