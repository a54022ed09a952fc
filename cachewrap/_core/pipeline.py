"""Takes a request through the core's stages in order: read, lay out, match, plan and remember.

Calls, resends and batches all come through `run`. `write` then makes the request to send, and `feedback` takes what
the provider's counters say.
"""

import re
from array import array
from collections.abc import Awaitable, Callable
from math import ceil, exp, log2
from os import urandom
from threading import RLock
from typing import Protocol

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.data import Json, digest
from cachewrap._core.explain.evidence import keep_evidence
from cachewrap._core.layout.choose import (
    MOST_PLACES,
    Layout,
    cached_order,
    choose_moves,
    watch_clocks,
    watch_conversation,
)
from cachewrap._core.layout.cuts import find_cuts, rows_to_search
from cachewrap._core.layout.learned import Turn
from cachewrap._core.layout.movable import find_movable
from cachewrap._core.layout.reasoning import may_edit, reply_digest, watch_reasoning
from cachewrap._core.layout.rewrite import cut, move
from cachewrap._core.plan.constants import REQUESTS_PER_KEY
from cachewrap._core.plan.forecast import Forecast
from cachewrap._core.plan.learning import count_return, observe
from cachewrap._core.plan.match import Sender, divide, index_keys, match_prefix, previous_ends
from cachewrap._core.plan.memory import Memory, PastRequest
from cachewrap._core.plan.planner import Plan, Planner
from cachewrap._core.plan.rates import Kind
from cachewrap._core.plan.traffic import Endpoint, Route, Traffic
from cachewrap._core.prompt.blocks import tail_digest, tools_block
from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import SYSTEM, TOOLS
from cachewrap._core.prompt.prompt import BYTES_PER_TOKEN, build_prompt
from cachewrap._core.stages import Arranged, Fallback, Given, Planned, Target

MOST_MESSAGES = 200_000
MOST_BYTES = 64_000_000
_WITH_A_DIGIT = re.compile(r"\S*\d\S*")


class Unplannable(Exception):
    """The request is too large, or not of a shape that can be read. It is sent as given."""


class Knowledge(Protocol):
    """What the pipeline needs of a store."""

    memory: Memory
    lock: RLock


Fetch = Callable[[int, int, list[int]], Awaitable[object]]
"""Brings into memory what other workers know of an endpoint, a route and some index keys."""
Stop = Callable[[Arranged], int]
"""For a request whose future is known: how far to write."""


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
    if fetch and given.route not in store.memory:  # a new worker needs what its route has learned for the layout
        await fetch(target.endpoint, given.route, [given.previous_tail])
    with store.lock:
        traffic = Traffic(store.memory.stats(target.endpoint, Endpoint), store.memory.stats(given.route, Route))
        if suspended := traffic.suspended(now) & {"edits", "additions", "writes"}:
            fallback = max(fallback, Fallback.NO_EDITS if suspended == {"edits"} else Fallback.SCOPE_ONLY)
        before = store.memory.index.get(given.previous_tail)
        before = before if before and before.endpoint == target.endpoint else None
        layout = _choose_layout(given, traffic, before, fallback, now)
    arranged = _arrange(given, traffic, fallback, layout, before, store)
    keys = index_keys(arranged.prompt)
    lookups = keys + previous_ends(arranged.prompt)
    if fetch:
        others = [given.previous_tail, given.tail, *_latest_keys(given), response_key(target, given.previous_id)]
        await fetch(target.endpoint, given.route, lookups + others)
    with store.lock:
        planned = _plan(arranged, store.memory, keys, lookups, now, stop)
        if not before:
            _watch(given, traffic, planned.earlier)
        if claim:
            claim(planned)
    return planned


def read(target: Target, body: Json) -> Given:
    editor = target.editor
    try:
        draft = Draft(editor, body)
    except (TypeError, AttributeError):
        raise Unplannable from None
    system = "".join([text for _, _, text in draft.system_texts])
    if len(draft.rows) > MOST_MESSAGES or len(system) > MOST_BYTES:
        raise Unplannable
    tools, movable = tools_block(editor, draft.contents[TOOLS]), find_movable(draft, target.volatile)
    scope, opening = xxh3(f"{target.scope!r}{editor.name}{target.is_shadow}".encode()), _opening(draft)
    values = {one.key: one.value for one in movable[:MOST_PLACES]}
    return Given(
        *(target, draft, tools, opening, xxh3(opening.to_bytes(8), target.endpoint)),
        *(editor.previous(body), editor.repeats(body, target.betas), movable),
        turn=Turn(xxh3(system.encode(), xxh3(tools.data or b"")), reply_digest(draft, draft.reply), values),
        tail=tail_digest(draft, scope, len(draft.rows)),
        previous_tail=tail_digest(draft, scope, draft.reply.start) if draft.reply else 0,
    )


def _opening(draft: Draft) -> int:
    """Tells one application's prompts from another's by how they open, whatever date or id they open with."""
    if not draft.system_texts and draft.contents[TOOLS]:
        return digest(sorted(map(draft.editor.tool_name, draft.parts(TOOLS))))
    texts = draft.system_texts or draft.texts(range(draft.head_rows, len(draft.rows))[:1])
    return digest(_WITH_A_DIGIT.sub("", texts[0][2][:160] if texts else "")[:48])


def _watch(given: Given, traffic: Traffic, earlier: PastRequest | None) -> None:
    """Learns from how a request differs from its conversation's previous one."""
    turn = earlier.turn if earlier and earlier.endpoint == given.target.endpoint else None
    if turn and given.movable:
        watch_conversation(traffic.route.layout, given.movable, turn.values)
    if given.target.rules.binds_thinking:
        watch_reasoning(traffic.route.layout, given.draft, given.turn.head, turn)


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
        replays = None if target.replays_thinking == "auto" else bool(target.replays_thinking)
        is_stored = replays is None and endpoint.continued_by_id and target.editor.may_be_continued(draft.given)
        if is_stored or not may_edit(route.layout, draft, given.turn.head, before.turn if before else None, replays):
            return None
    anywhere = target.reorder == "anywhere"
    # Where an answer may be continued on another worker, nothing that was learned may shape the prompt.
    return Layout(
        () if rules.continues else cached_order(route.layout, draft),
        *choose_moves(draft, rules, given.movable, {} if rules.continues else route.layout.moving, anywhere),
        system_as_message=anywhere and rules.implicit_marker and not endpoint.continued_by_id,
    )


def _arrange(
    given: Given,
    traffic: Traffic,
    fallback: Fallback,
    layout: Layout | None,
    before: PastRequest | None,
    store: Knowledge,
) -> Arranged:
    target, rules, changes = given.target, given.target.rules, list[str]()
    sent = planned = given.draft
    if layout is not None:
        sent = planned = move(given.draft, rules, layout, target.volatile, target.reorder == "anywhere", changes)
        with store.lock:
            rows = rows_to_search(sent, rules, traffic.route.layout, lambda: before is not None)
            is_markable = target.editor.string_system and rules.caching == "markers"
            cuts = tuple(one for one in sent.cuts if not (is_markable and one[0] == SYSTEM))
            cuts += find_cuts(
                sent, rules, traffic.route.layout, [row for row in rows if all(row != one[0] for one in cuts)]
            )
        if cuts:
            planned = sent.fork()
            sent = planned if rules.caching == "markers" else sent
            cut(planned, cuts, changes if rules.caching == "markers" else [])
    root = response_key(target, given.previous_id) if given.previous_id else target.endpoint
    prompt = build_prompt(planned, rules, root, None if TOOLS in planned.edited else given.tools)
    if not 0 < prompt.end <= MOST_BYTES:
        raise Unplannable
    return Arranged(given, traffic, fallback, layout or Layout(), sent, tuple(changes), prompt)


def _plan(
    arranged: Arranged, memory: Memory, keys: list[int], lookups: list[int], now: float, stop: Stop | None
) -> Planned:
    given, traffic, prompt, index = arranged.given, arranged.traffic, arranged.prompt, memory.index
    target, rules, is_whole = given.target, given.target.rules, given.previous_id is None
    match = match_prefix(prompt, index, lookups, given.previous_tail, arranged.layout.moved, now)
    segments, parent = divide(prompt, match, is_first=not traffic.route.calls), match.parent
    continued = None if is_whole else index.get(response_key(target, given.previous_id))
    if continued:
        count_return(traffic, rules, Sender(continued, 0, continued.end), now)
    elif is_whole and not stop and rules.caching == "markers":
        observe(traffic, rules, match, segments, now)
    for stats in traffic:
        stats.calls += 1

    tokens_per_byte = traffic.endpoint.token_scale / BYTES_PER_TOKEN
    planner = Planner(
        prompt, match, segments, rules.minimum / tokens_per_byte, target.editor.implicit_choice(given.draft.given)
    )
    steers = rules.caching == "markers" and arranged.fallback < Fallback.SCOPE_ONLY
    plan = _choose_breakpoints(arranged, planner, now, stop) if steers else planner.leave()

    earlier = continued or match.previous or (parent if match.situation == Kind.APPENDED else None)
    latest = _latest_keys(given)
    same_tail, recent = index.get(given.tail), list(filter(None, map(index.get, latest)))
    past = PastRequest(
        *(int.from_bytes(urandom(8)), now, target.endpoint, given.route, xxh3(target.model.encode())),
        index_keys=[*keys, *latest, given.tail] if is_whole else [],
        keys=array("Q", prompt.keys),
        ends=array("I", prompt.ends),
        tools_end=prompt.tools_end,
        head_end=prompt.head_end,
        end=prompt.end,
        settings=prompt.settings,
        match=match.end,
        segments=segments if is_whole else [],
        entries=plan.entries_after(match.entries, now),
        turn=given.turn._replace(moved=arranged.layout.moved, edited=bool(arranged.edits)),
        affinity=_affinity(arranged, earlier, now) if rules.affinity_field or rules.affinity_header else 0,
    )
    keep_evidence(past, prompt, match, target.show_text)
    memory.add(past)
    superseded = parent.name if parent and match.end == parent.end < prompt.end and parent.ready is not None else 0
    memory.drop(superseded)
    return Planned(
        *(given, arranged, traffic, prompt, match, planner, plan, past),
        *(tokens_per_byte, steers, earlier, same_tail, recent, superseded),
    )


def _choose_breakpoints(arranged: Arranged, planner: Planner, now: float, stop: Stop | None) -> Plan:
    given, target = arranged.given, arranged.given.target
    lifetimes = target.rules.choices(target.ttl)
    if given.previous_id:
        return planner.resume(lifetimes[0])
    if stop:
        return planner.up_to(stop(arranged), lifetimes[0])
    if given.repeats == "prompt and breakpoints":
        return planner.fixed(lifetimes[0])
    forecast = Forecast(arranged.traffic, target.rules, lifetimes, target.kept_alive, now)
    return planner.choose(
        forecast, at_least=arranged.prompt.end if target.editor.opens_thread(given.draft.given) else 0
    )


def _affinity(arranged: Arranged, earlier: PastRequest | None, now: float) -> int:
    """A routing key for this kind of prompt, spread over several once it is busy. A conversation keeps its own."""
    target, route, prompt = arranged.given.target, arranged.traffic.route, arranged.prompt
    route.calls_a_minute, route.last_call = route.calls_a_minute * exp(min(route.last_call - now, 0) / 60) + 1, now
    if earlier and earlier.affinity and earlier.endpoint == target.endpoint:
        return earlier.affinity
    pays_per_key = target.rules.caching == "markers" and target.rules.affinity_field in target.rules.resets
    shards = 1 if pays_per_key else 1 << max(ceil(log2(route.calls_a_minute / REQUESTS_PER_KEY)), 0)
    first_turn = xxh3(prompt.blocks[min(prompt.count(prompt.head_end), len(prompt.blocks) - 1)])
    return digest(target.scope, arranged.given.opening, first_turn % shards)


def _latest_keys(given: Given) -> list[int]:
    """The index keys of whichever request came last on this route, and at this endpoint."""
    return [given.route ^ 1, given.target.endpoint ^ 1]


def response_key(target: Target, response_id: str | None) -> int:
    """The index key of the request that had this response."""
    return xxh3(str(response_id).encode(), target.endpoint)
