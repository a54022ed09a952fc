"""Takes a request through the core's stages in order: read, lay out, match, plan and remember.

Calls, resends and batches all come through `run`. `write` then makes the request to send, and `feedback` takes what
the provider's counters say.
"""

from array import array
from collections.abc import Awaitable, Callable
from os import urandom
from threading import RLock
from typing import Protocol

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.data import Json, digest
from cachewrap._core.layout.choose import (
    MOST_PLACES,
    Layout,
    cached_order,
    choose_moves,
    watch_clocks,
    watch_conversation,
)
from cachewrap._core.layout.learned import Turn
from cachewrap._core.layout.movable import find_movable
from cachewrap._core.layout.rewrite import move
from cachewrap._core.plan.constants import MOST_ENTRIES
from cachewrap._core.plan.forecast import Forecast
from cachewrap._core.plan.learning import count_return, observe, observe_ending
from cachewrap._core.plan.match import PrefixMatch, Sender, index_keys, match_prefix, previous_ends
from cachewrap._core.plan.memory import Memory, PastRequest
from cachewrap._core.plan.planner import Plan, Planner
from cachewrap._core.plan.rates import Kind
from cachewrap._core.plan.routes import find_route, fixed_lines, identifying_text, new_route, routing_key
from cachewrap._core.plan.segments import divide
from cachewrap._core.plan.traffic import Endpoint, Route, Traffic
from cachewrap._core.prompt.blocks import tail_digest, tools_block
from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import TOOLS
from cachewrap._core.prompt.lines import Outline
from cachewrap._core.prompt.prompt import BYTES_PER_TOKEN, Prompt, build_prompt
from cachewrap._core.stages import Arranged, Fallback, Given, Planned, Target

MOST_MESSAGES = 200_000
MOST_BYTES = 64_000_000
MOST_OUTLINES = 32
"""How many blocks at each end of a prompt have their lines remembered."""
LONGEST_TEXT = 32_000
"""Of each that is kept for `show_text`."""


class Unplannable(Exception):
    """The request is too large, or not of a shape that can be read. It is sent as given."""


class Knowledge(Protocol):
    """What the pipeline needs of a store."""

    memory: Memory
    lock: RLock


type Fetch = Callable[[int, int, list[int]], Awaitable[object]]
"""Brings into memory what other workers know of an endpoint, a route and some index keys."""
type Stop = Callable[[Arranged], int | list[int]]
"""For a request whose future is known: how far to write, or the very positions that other requests read."""


async def run(
    target: Target,
    body: Json,
    now: float,
    store: Knowledge,
    *,
    fallback: Fallback = Fallback.NONE,
    stop: Stop | None = None,
    fetch: Fetch | None = None,
    claim: Callable[[Planned], object] | None = None,
) -> Planned:
    """`claim` runs under the same lock as planning, or two calls could each expect the other to write."""
    given = read(target, body)
    route_key = xxh3(given.identity.encode(), target.endpoint ^ 3)
    route = await _find_route(given, route_key, store, fetch)
    with store.lock:
        traffic = Traffic(store.memory.stats(target.endpoint, Endpoint), store.memory.stats(route, Route))
        if suspended := traffic.suspended(now) & {"edits", "additions", "writes"}:
            fallback = max(fallback, Fallback.NO_EDITS if suspended == {"edits"} else Fallback.SCOPE_ONLY)
        before = store.memory.index.get(given.previous_tail)
        before = before if before and before.endpoint == target.endpoint else None
        layout = _choose_layout(given, traffic, before, fallback, now)
    arranged = _arrange(given, traffic, fallback, layout)
    keys = index_keys(arranged.prompt)
    lookups = keys + previous_ends(arranged.prompt)
    if fetch:
        others = [given.previous_tail, given.tail, *_latest_keys(traffic), response_key(target, given.previous_id)]
        await fetch(target.endpoint, route, lookups + others)
    with store.lock:
        planned = _plan(arranged, store.memory, [*keys, route_key], lookups, now, stop)
        if not before:
            _watch(given, traffic, planned.earlier)
        if claim:
            claim(planned)
    return planned


def read(target: Target, body: Json) -> Given:
    editor = target.editor
    try:
        draft = Draft(editor, body)
    except TypeError, AttributeError:
        raise Unplannable from None
    system = "\n".join([text for _, _, text in draft.system_texts])
    if len(draft.rows) > MOST_MESSAGES or len(system) > MOST_BYTES:
        raise Unplannable
    tools, movable = tools_block(editor, draft.contents[TOOLS]), find_movable(draft, target.volatile)
    scope = xxh3(f"{target.scope!r}{editor.name}{target.is_shadow}".encode())
    values = {one.key: one.value for one in movable[:MOST_PLACES]}
    return Given(
        *(target, draft, tools, identifying_text(draft, system)),
        *(editor.previous(body), editor.repeats(body, target.betas), movable),
        turn=Turn(xxh3(system.encode(), xxh3(tools.data or b"")), values),
        tail=tail_digest(draft, scope, len(draft.rows)),
        previous_tail=tail_digest(draft, scope, draft.reply.start) if draft.reply else 0,
    )


async def _find_route(given: Given, key: int, store: Knowledge, fetch: Fetch | None) -> int:
    """`key` is the index key of a request with the very same identifying text."""
    if same := store.memory.index.get(key):
        return same.route
    endpoint = given.target.endpoint
    fixed = fixed_lines(given.identity, endpoint)
    with store.lock:
        route = find_route(store.memory, fixed)
    if not route and fetch:  # a new worker needs what the route has learned before it chooses a layout
        await fetch(endpoint, digest(fixed.sample), [key, given.previous_tail, *fixed.sample])
        if other := next(filter(None, map(store.memory.index.get, [key, *fixed.sample])), None):
            await fetch(endpoint, other.route, [])
    with store.lock:
        return (route or find_route(store.memory, fixed) or new_route(store.memory, fixed)).key


def _watch(given: Given, traffic: Traffic, earlier: PastRequest | None) -> None:
    """Learns from how a request differs from its conversation's previous one."""
    turn = earlier.turn if earlier and earlier.endpoint == given.target.endpoint else None
    if turn and given.movable:
        watch_conversation(traffic.route.layout, given.movable, turn.values)


def _choose_layout(
    given: Given, traffic: Traffic, before: PastRequest | None, fallback: Fallback, now: float
) -> Layout | None:
    """None where the prompt may not be edited at all."""
    target, draft, rules, (endpoint, route) = given.target, given.draft, given.target.rules, traffic
    endpoint.continued_by_id |= given.previous_id is not None
    watch_clocks(route.layout, given.movable, now)
    if before:
        _watch(given, traffic, before)

    caches = rules.caches or (rules.caching == "unknown" and (endpoint.has_hit or bool(target.volatile)))
    if not caches or target.reorder is False or fallback or given.previous_id or given.repeats:
        return None
    if rules.binds_thinking:
        is_safe = target.replays_thinking is False or (
            target.replays_thinking == "auto" and target.editor.thinking_is_off(draft.given, rules)
        )
        if not is_safe or draft.holds_reasoning() or target.editor.opens_thread(draft.given):
            return None
    if target.reorder == "cuts":
        return Layout()
    anywhere = target.reorder == "anywhere"
    # Where an answer may be continued on another worker, nothing that was learned may shape the prompt.
    return Layout(
        () if rules.continues else cached_order(route.layout, draft),
        *choose_moves(draft, rules, given.movable, {} if rules.continues else route.layout.moving, anywhere),
        system_as_message=anywhere and rules.implicit_marker and not endpoint.continued_by_id,
    )


def _arrange(given: Given, traffic: Traffic, fallback: Fallback, layout: Layout | None) -> Arranged:
    target, draft, moves = given.target, given.draft, list[str]()
    if layout is not None:
        draft = move(draft, target.rules, layout, target.volatile, target.reorder == "anywhere", moves)
    root = response_key(target, given.previous_id) if given.previous_id else target.endpoint
    prompt = build_prompt(draft, target.rules, root, None if TOOLS in draft.edited else given.tools)
    if not 0 < prompt.end <= MOST_BYTES:
        raise Unplannable
    return Arranged(given, traffic, fallback, layout is not None, layout or Layout(), tuple(moves), prompt)


def _plan(
    arranged: Arranged, memory: Memory, keys: list[int], lookups: list[int], now: float, stop: Stop | None
) -> Planned:
    given, traffic, prompt, index = arranged.given, arranged.traffic, arranged.prompt, memory.index
    target, rules, is_whole = given.target, given.target.rules, given.previous_id is None
    match = match_prefix(prompt, index, lookups, given.previous_tail, arranged.layout.moved, arranged.may_edit, now)
    observe_ending(traffic, prompt, match)
    latest, parent = _latest_keys(traffic), match.parent
    segments = divide(prompt, match, traffic, index.get(latest[0]), arranged.may_edit)
    continued = None if is_whole else index.get(response_key(target, given.previous_id))
    if continued:
        count_return(traffic, rules, Sender(continued, 0, continued.end), now)
    elif is_whole and not stop and rules.caching == "markers":
        observe(traffic, prompt, match, segments, now)
    for stats in traffic:
        stats.calls += 1
    traffic.route.openings += match.situation == Kind.OPENING

    tokens_per_byte = traffic.endpoint.token_scale / BYTES_PER_TOKEN
    planner = Planner(
        prompt, match, segments, rules.minimum / tokens_per_byte, target.editor.implicit_choice(given.draft.given)
    )
    steers = rules.caching == "markers" and arranged.fallback < Fallback.SCOPE_ONLY
    plan = _choose_breakpoints(arranged, planner, now, stop) if steers else planner.leave()

    earlier = continued or match.previous or (parent if match.situation == Kind.APPENDED else None)
    outlines, own_bytes = _outlines(prompt, match)
    new_texts = [index for index in prompt.texts[:2] + prompt.texts[-2:] if prompt.ends[index + 1] > match.end]
    latest += [given.tail, *{prompt.outline(i).landmark ^ target.endpoint for i in new_texts}]
    recent = list(filter(None, map(index.get, latest)))
    past = PastRequest(
        *(int.from_bytes(urandom(8)), now, target.endpoint, traffic.route.key, xxh3(target.model.encode())),
        index_keys=array("Q", [*keys, *latest, *traffic.route.lines] if is_whole else []),
        keys=array("Q", prompt.keys),
        ends=array("I", prompt.ends),
        tools_end=prompt.tools_end,
        head_end=prompt.head_end,
        reply_end=prompt.reply_end,
        end=prompt.end,
        settings=prompt.settings,
        match=match.end,
        segments=segments if is_whole else [],
        entries=plan.entries_after(match.entries, now),
        other_entries=match.other_entries[-MOST_ENTRIES:],
        turn=given.turn._replace(moved=arranged.layout.moved, edited=bool(arranged.moves or plan.cuts)),
        outlines=outlines,
        own_bytes=own_bytes,
        betas=target.betas,
    )
    if rules.affinity_field or rules.affinity_header:
        # A job's request goes where its prefix was written, however quickly it follows.
        reads = stop and isinstance(known := stop(arranged), list) and match.end >= max(known, default=0) > 0
        follows = earlier or (parent if reads and match.end > prompt.head_end else None)
        past.affinity = routing_key(prompt, match, traffic.route, follows, target.endpoint, target.scope, now)
    if target.show_text:
        past.texts = {index: b"\n".join(prompt.lines(index))[:LONGEST_TEXT] for index in outlines}
    if target.kept_alive and past.entries:  # all who keep this entry alive look for its last sender
        past.index_keys.append(prompt.key(past.entries[-1].position))
    memory.add(past)
    superseded = parent.name if parent and match.end == parent.end < prompt.end and parent.ready is not None else 0
    memory.drop(superseded)
    return Planned(
        *(given, arranged, traffic, prompt, match, planner, plan, past),
        *(tokens_per_byte, steers, earlier, recent, superseded),
    )


def _choose_breakpoints(arranged: Arranged, planner: Planner, now: float, stop: Stop | None) -> Plan:
    given, target = arranged.given, arranged.given.target
    lifetimes = target.rules.choices(target.ttl)
    if given.previous_id:
        return planner.resume(lifetimes[0])
    if isinstance(known := stop(arranged) if stop else None, int):
        return planner.up_to(known, lifetimes[0])
    if given.repeats == "prompt and breakpoints":
        return planner.fixed(lifetimes[0])
    if known is not None:
        return planner.only_at(known, lifetimes[0])
    forecast = Forecast(arranged.traffic, target.rules, lifetimes, target.kept_alive, now)
    return planner.choose(
        forecast, at_least=arranged.prompt.end if target.editor.opens_thread(given.draft.given) else 0
    )


def _outlines(prompt: Prompt, match: PrefixMatch) -> tuple[dict[int, Outline], int]:
    """Those of the blocks at both ends, and the bytes of those that are new. The rest are an earlier request's."""
    parent, known, count = match.parent, prompt.count(match.end), len(prompt.blocks)
    kept = {index: outline for index, outline in parent.outlines.items() if index < known} if parent else {}
    own_bytes = parent.own_bytes if parent and match.end == parent.end else 0  # it is about to be dropped
    opening = range(min(prompt.count(prompt.head_end) + 4, count, MOST_OUTLINES))
    for index in {*opening, *range(max(known, count - 8), count), *prompt.texts[-2:]} - kept.keys():
        kept[index] = prompt.outline(index)
        own_bytes += kept[index].weight
    for index in sorted(kept)[MOST_OUTLINES:-MOST_OUTLINES] if len(kept) > 2 * MOST_OUTLINES else ():
        own_bytes -= kept.pop(index).weight
    return kept, max(own_bytes, 0)


def _latest_keys(traffic: Traffic) -> list[int]:
    """The index keys of whichever request came last on this route, and at this endpoint."""
    return [traffic.route.key ^ 1, traffic.endpoint.key ^ 1]


def response_key(target: Target, response_id: str | None) -> int:
    """The index key of the request that had this response."""
    return xxh3(str(response_id).encode(), target.endpoint)
