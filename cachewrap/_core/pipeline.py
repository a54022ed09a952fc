"""Takes a request through the core's stages in order: read, lay out, match, plan and remember.

`write` then makes the request to send, and `feedback` takes what the provider's counters say. A call runs the three
public stages one by one, so that it can ask other workers in between. Anything else calls `run`.
"""

import re
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from os import urandom
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.data import Json, combine
from cachewrap._base.rules import Rules
from cachewrap._core import append_only, segments
from cachewrap._core.draft import Draft
from cachewrap._core.editor import Editor, Repeats
from cachewrap._core.forecast import ALLOWANCE, ALLOWANCE_FOR_USERS, ALLOWANCE_IF_GOING_ON, Forecast
from cachewrap._core.head import Head, analyse_head
from cachewrap._core.layout import Layout
from cachewrap._core.match import (
    LAST_TEXTS,
    Match,
    Sender,
    ending_key,
    identified,
    match_prompt,
    prefix_keys,
    previous_ends,
    reply_key,
)
from cachewrap._core.memory import (
    HISTORY,
    LATEST,
    LONGEST_PIECE,
    SAME_ROUTE,
    Memory,
    PastRequest,
    Segment,
    response_key,
)
from cachewrap._core.planner import MOST_ENTRIES, Plan, Planner
from cachewrap._core.prompt import BYTES_PER_TOKEN, Prompt
from cachewrap._core.rates import Relation
from cachewrap._core.routes import find_route, fixed_lines, routing_key
from cachewrap._core.text import WORTH_A_CUT, Outline
from cachewrap._core.traffic import MOST_PLACES, Traffic

MOST_MESSAGES = 200_000
MOST_BYTES = 64_000_000
LOOP_SECONDS = 5
"""Requests that follow each other more quickly are taken for a script's, whose items have no second turn."""
FIRST_TURNS, LAST_BLOCKS, MOST_OUTLINES = 4, 8, 32
"""A request outlines its head, so many blocks after that and so many at its end. It keeps the most at each end."""
LONGEST_TEXT = 32_000
"""How many bytes of each outlined block are kept for `show_text`."""


class Unplannable(Exception):
    """The request is too large, or not of a shape that can be read. It is sent as given."""


class Fallback(IntEnum):
    """How much is left out of a request, after refusals or by the mode."""

    NONE = 0
    NO_EDITS = 1
    SCOPE_ONLY = 2
    UNTOUCHED = 3


@dataclass(frozen=True, kw_only=True)
class Target:
    """Where requests go, and the options that bear on planning them."""

    editor: Editor
    rules: Rules
    model: str
    endpoint: int
    """A digest of whatever decides which cache they reach."""
    tenant: int = 0
    """A digest of the scope and the API, within which a conversation may change its endpoint."""
    scope: str | None = None
    ttl: str = "auto"
    breakpoints: str = "keep"
    reorder: bool | str = True
    volatile: tuple[re.Pattern[str], ...] = ()
    replays_thinking: bool | str = "auto"
    append_only: bool = False
    show_text: bool = False
    diagnostics: bool = False
    is_made_up: bool = False
    """It is a dry run's, so nothing is sent to it."""


class Request(NamedTuple):
    target: Target
    body: Json
    time: float
    betas: str = ""
    fallback: Fallback = Fallback.NONE
    kept_alive: bool = False
    warms_up_to: Callable[[Prompt], int] | None = None
    """For a pre-warm, this gives how far to write."""
    known_breakpoints: Callable[[Prompt], list[int]] | None = None
    """For a request of a job, this gives the positions that the others read. Nothing is then moved."""


class Given(NamedTuple):
    """A request as the caller gave it, and the keys by which it is known."""

    request: Request
    draft: Draft
    head: Head
    previous_id: str | None
    """The id of the stored history that it continues."""
    repeats: Repeats
    route_key: int
    history_key: int
    previous_history_key: int
    """What `history_key` was for the conversation's previous request, if the history has only grown."""
    has_lost_breakpoints: bool
    """The caller's were taken out, under `breakpoints="replace"`."""
    appended: int | None = None
    """Where `append_only` applies, this is how many messages of ours are among the draft's."""


class Arranged(NamedTuple):
    """A request with its stable parts first."""

    given: Given
    traffic: Traffic
    fallback: Fallback
    is_bound: bool
    """It would have been open to edits, but for the reasoning that the model binds to it."""
    layout: Layout
    prompt: Prompt
    prefix_keys: list[int]


class Planned(NamedTuple):
    """A request with its breakpoints chosen."""

    target: Target
    given: Given
    arranged: Arranged
    traffic: Traffic
    prompt: Prompt
    match: Match
    planner: Planner
    plan: Plan
    adds_breakpoints: bool
    past: PastRequest
    """How it is remembered."""
    recent: list[PastRequest]
    """The last request on its route, at its endpoint, with its messages, and with each of its new texts."""
    replaced: int
    """The name of a past request that this one contains whole, and so replaces; or 0."""

    @property
    def is_edited(self) -> bool:
        return bool(self.arranged.layout.moves or self.plan.cuts)

    @property
    def tokens_per_byte(self) -> float:
        return self.traffic.endpoint.token_scale / BYTES_PER_TOKEN


def run(request: Request, memory: Memory) -> Planned:
    return plan(lay_out(read(request, memory), memory), memory)


# Read


def read(request: Request, memory: Memory) -> Given:
    given = _read(request, request.body, memory)
    return _with_changes_appended(given, memory) if request.target.append_only else given


def _with_changes_appended(given: Given, memory: Memory) -> Given:
    request, target = given.request, given.request.target
    # A resumption must repeat our messages too. A fallback goes to another model, which would not get them.
    may_fall_back = given.repeats == "prompt and breakpoints"
    if given.previous_id or may_fall_back or not append_only.applies(given.draft, target.rules):
        return given
    is_as_given = request.fallback >= Fallback.SCOPE_ONLY
    turn = append_only.Turn(given.draft, given.head, target.rules, target.endpoint, memory, not target.is_made_up)
    conversation = turn.start() if is_as_given else turn.earlier()
    if not request.warms_up_to:  # a pre-warm is no turn
        conversation = turn.advance(conversation)
        turn.remember(conversation)
    if not is_as_given and (body := turn.body(conversation)) is not given.draft.given:
        given = _read(request, body, memory)._replace(has_lost_breakpoints=given.has_lost_breakpoints)
    return given._replace(appended=len(conversation.messages))


def _read(request: Request, body: Json, memory: Memory) -> Given:
    target, editor = request.target, request.target.editor
    previous_id, repeats = editor.previous(body), editor.repeats(body, request.betas)
    # A thread, and a request that must repeat another, could be refused with other breakpoints than they had before.
    may_replace = target.rules.caching == "markers" and not (repeats or editor.opens_thread(body))
    try:
        if target.breakpoints == "replace" and may_replace and request.fallback < Fallback.SCOPE_ONLY:
            body = editor.without_breakpoints(body)
        draft = Draft(editor, body)
    except TypeError, AttributeError:
        raise Unplannable from None
    if len(draft.rows) > MOST_MESSAGES:
        raise Unplannable
    head_digest, messages = xxh3(draft.digests[: draft.head_rows]), draft.digests[draft.head_rows :]
    key = (head_digest, editor, target.volatile)
    head = memory.heads.get(key) or memory.keep_head(key, analyse_head(draft, head_digest, target.volatile))
    identifying = messages[:1] if head.system_size < WORTH_A_CUT else ()
    return Given(
        request=request,
        draft=draft,
        head=head,
        previous_id=previous_id,
        repeats=repeats,
        route_key=combine(SAME_ROUTE, target.endpoint, head_digest, *identifying),
        history_key=combine(HISTORY, target.tenant, xxh3(messages)),
        previous_history_key=combine(HISTORY, target.tenant, xxh3(messages[: draft.reply.start - draft.head_rows])),
        has_lost_breakpoints=body is not request.body,
    )


# Lay out


def lay_out(given: Given, memory: Memory) -> Arranged:
    request, target, draft = given.request, given.request.target, given.draft
    same_route = memory.index.get(given.route_key)
    route = same_route.route if same_route else find_route(memory, fixed_lines(draft, target.endpoint))
    traffic = memory.traffic(target.endpoint, route)
    previous = _previous(given, memory)

    traffic.watch_request(given.head, _shows_reasoning(draft, target), given.previous_id is not None, request.time)
    _watch_conversation(given, traffic, previous)

    fallback = max(request.fallback, _after_failures(traffic, request.time))
    if fallback >= Fallback.SCOPE_ONLY and draft.given is not request.body:  # we add none, so the caller's must stay
        return lay_out(read(request._replace(fallback=fallback), memory), memory)
    is_open = not fallback and _is_open_to_edits(given, traffic)
    is_bound = is_open and not may_edit(draft, target, traffic.route.has_sent_reasoning)
    layout = Layout(draft, target.rules, anywhere=target.reorder == "anywhere")
    if is_open and not request.known_breakpoints:
        _move(layout, given, traffic, is_bound)

    root = response_key(target.endpoint, given.previous_id) if given.previous_id else target.endpoint
    known = previous or memory.index.get(combine(LATEST, route))
    prompt = Prompt(layout.draft, target.rules, root, is_open and not is_bound, known.blocks if known else None)
    if not 0 < prompt.end <= MOST_BYTES:
        raise Unplannable
    return Arranged(given, traffic, fallback, is_bound, layout, prompt, prefix_keys(prompt))


def _previous(given: Given, memory: Memory) -> PastRequest | None:
    """The request that had this one's whole history up to its last reply, if just one conversation did."""
    return identified(memory.index, given.previous_history_key) if given.draft.reply else None


def _watch_conversation(given: Given, traffic: Traffic, previous: PastRequest | None) -> None:
    if given.head.movable and previous and previous.endpoint == traffic.endpoint.key:
        traffic.watch_conversation(given.head.movable, previous.values)


def _shows_reasoning(draft: Draft, target: Target) -> bool:
    """The last reply is enough to keep us from offering `replays_thinking=False`. Any row shows it to be false."""
    if not target.rules.binds_thinking:
        return False
    return draft.holds_reasoning if target.replays_thinking is False else draft.reply_holds_reasoning()


def _after_failures(traffic: Traffic, now: float) -> Fallback:
    suspended = traffic.suspended(now)
    if "additions" in suspended or "writes" in suspended:
        return Fallback.SCOPE_ONLY
    return Fallback.NO_EDITS if "edits" in suspended else Fallback.NONE


def _is_open_to_edits(given: Given, traffic: Traffic) -> bool:
    target = given.request.target
    if target.reorder is False or given.previous_id or given.repeats:
        return False
    if target.rules.caching == "unknown":
        return traffic.endpoint.has_hit or bool(target.volatile)
    return target.rules.caches


def may_edit(draft: Draft, target: Target, has_sent_reasoning: bool = False) -> bool:
    """Whether the rules, or the caller, say that no reasoning can come back behind an edit of this prompt.

    Traffic cannot prove that, so what was learned only ever overrules the caller's word.
    """
    if not target.rules.binds_thinking:
        return True
    if target.replays_thinking is True or draft.editor.opens_thread(draft.given):
        return False
    has_word = target.replays_thinking is False and not has_sent_reasoning
    return (has_word or draft.editor.thinking_is_off(draft.given, target.rules)) and not draft.holds_reasoning


def _move(layout: Layout, given: Given, traffic: Traffic, is_bound: bool) -> None:
    target, rules, head, route = given.request.target, given.request.target.rules, given.head, traffic.route
    if not is_bound and target.reorder == "anywhere" and rules.implicit_marker and not traffic.endpoint.continued_by_id:
        layout.make_system_markable()
    # Where an answer may be continued on another worker, nothing that was learned may shape the prompt.
    cached_ranks = head.tool_ranks if rules.continues else route.tool_orders.get(head.tool_set, head.tool_ranks)
    if cached_ranks != head.tool_ranks and not (is_bound and rules.binds_tool_order):
        layout.order_tools(head.tool_ranks, cached_ranks)
    if head.movable and not is_bound:
        layout.move_system_text(head.movable, {} if rules.continues else route.moving)
    if target.volatile and not is_bound:
        layout.move_user_text(target.volatile)


# Match and plan


def lookups(arranged: Arranged) -> list[int]:
    """Every index key that `plan` starts from, for a store that must fetch them from other workers first."""
    given, prompt, target = arranged.given, arranged.prompt, arranged.given.request.target
    return [
        *arranged.prefix_keys,
        *previous_ends(prompt),
        *_latest_keys(arranged),
        given.previous_history_key,
        ending_key(prompt, target.tenant, prompt.draft.reply.start),
        reply_key(prompt, target.tenant, prompt.draft.reply_before(prompt.draft.reply.start)),
        response_key(target.endpoint, given.previous_id),
    ]


def plan(arranged: Arranged, memory: Memory) -> Planned:
    """It holds the lock throughout, or two calls could each expect the other to write."""
    given, traffic, prompt = arranged.given, arranged.traffic, arranged.prompt
    target = given.request.target
    with memory.lock:
        match = _match(arranged, memory)
        segments.count_ending(traffic, prompt, match)
        latest = None if given.head.movable else memory.index.get(combine(LATEST, traffic.route.key))
        is_users_head = segments.is_for_another_user(prompt, match, latest)
        divided = segments.divide(prompt, match, traffic, given.request.time, is_users_head)
        allowance = _allowance(arranged, match, is_users_head)
        _learn(arranged, match, divided)

        minimum = target.rules.minimum * BYTES_PER_TOKEN / traffic.endpoint.token_scale
        planner = Planner(prompt, match, divided, minimum)
        adds_breakpoints = target.rules.caching == "markers" and arranged.fallback < Fallback.SCOPE_ONLY
        chosen = _choose_breakpoints(arranged, planner, allowance) if adds_breakpoints else planner.leave()

        latest_keys = _latest_keys(arranged) + _text_keys(prompt, match, target.endpoint)
        recent = list(filter(None, map(memory.index.get, latest_keys)))
        past = _as_past(arranged, planner, chosen, latest_keys, memory)
        memory.add(past, replaced := _replaced(prompt, match))
    return Planned(
        target=target,
        given=given,
        arranged=arranged,
        traffic=traffic,
        prompt=prompt,
        match=match,
        planner=planner,
        plan=chosen,
        adds_breakpoints=adds_breakpoints,
        past=past,
        recent=recent,
        replaced=replaced,
    )


def _match(arranged: Arranged, memory: Memory) -> Match:
    given, prompt, target = arranged.given, arranged.prompt, arranged.given.request.target
    match = match_prompt(
        prompt,
        memory.index,
        keys=arranged.prefix_keys + previous_ends(prompt),
        previous=_previous(given, memory),
        scope=target.tenant,
        moved=len(arranged.layout.moved),
        now=given.request.time,
    )
    if given.previous_id:
        return match._replace(previous=memory.index.get(response_key(target.endpoint, given.previous_id)))
    return match


def _learn(arranged: Arranged, match: Match, divided: list[Segment]) -> None:
    given, traffic, prompt, request = arranged.given, arranged.traffic, arranged.prompt, arranged.given.request
    _watch_conversation(given, traffic, match.previous)
    if given.previous_id:
        if match.previous:
            segments.count_return(traffic, prompt.rules, Sender(match.previous, 0, match.previous.end), request.time)
    elif prompt.rules.caching == "markers" and not (request.warms_up_to or request.known_breakpoints):
        segments.count_segments(traffic, prompt, match, divided, request.time)
    traffic.count_call(match.relation, request.time)


def _allowance(arranged: Arranged, match: Match, is_users_head: bool) -> int:
    """How many texts may be written on trust, going by the signs that this request will have a next turn."""
    request, route = arranged.given.request, arranged.traffic.route
    has_gone_on = match.relation != Relation.OPENING or route.calls > route.openings
    is_agent = arranged.prompt.tools_end > 0 and not request.target.editor.forces_tool(request.body)
    if has_gone_on or is_agent:
        return ALLOWANCE_IF_GOING_ON
    return ALLOWANCE_FOR_USERS if is_users_head and request.time - route.last_call >= LOOP_SECONDS else ALLOWANCE


def _choose_breakpoints(arranged: Arranged, planner: Planner, allowance: int) -> Plan:
    given, prompt, request = arranged.given, arranged.prompt, arranged.given.request
    lifetimes = prompt.rules.choices(request.target.ttl)
    if given.previous_id:
        return planner.resume(lifetimes[0])
    if request.warms_up_to:
        return planner.up_to(request.warms_up_to(prompt), lifetimes[0])
    if given.repeats == "prompt and breakpoints":
        return planner.fixed(lifetimes[0])
    if request.known_breakpoints and not given.appended:  # a job knows nothing of our messages
        return planner.only_at(request.known_breakpoints(prompt), lifetimes[0])
    forecast = Forecast(arranged.traffic, prompt.rules, lifetimes, request.kept_alive, allowance, request.time)
    return planner.cheapest(forecast, at_least=prompt.end if request.target.editor.opens_thread(request.body) else 0)


# Remember


def _latest_keys(arranged: Arranged) -> list[int]:
    """The index keys of whichever request came last on this route, at this endpoint and with these messages."""
    traffic = arranged.traffic
    return [combine(LATEST, traffic.route.key), combine(LATEST, traffic.endpoint.key), arranged.given.history_key]


def _text_keys(prompt: Prompt, match: Match, endpoint: int) -> list[int]:
    """The index keys of whichever request last had each of this one's new texts, at both of its ends."""
    texts = {*prompt.texts[:LAST_TEXTS], *prompt.texts[-LAST_TEXTS:]}
    return [
        combine(LONGEST_PIECE, endpoint, prompt.outline(i).longest) for i in texts if prompt.ends[i + 1] > match.end
    ]


def _as_past(arranged: Arranged, planner: Planner, chosen: Plan, latest_keys: list[int], memory: Memory) -> PastRequest:
    given, traffic, prompt, match = arranged.given, arranged.traffic, arranged.prompt, planner.match
    request, target, is_whole = given.request, given.request.target, given.previous_id is None
    entries = chosen.entries_after(match.cached.entries, request.time)
    outlines, own_bytes = _outlines(prompt, match)

    endings = (
        ending_key(prompt, target.tenant, len(prompt.draft.rows)),
        reply_key(prompt, target.tenant, prompt.draft.reply),
    )
    identifying = [given.history_key, *filter(None, endings)]
    keys = [*arranged.prefix_keys, *latest_keys, *identifying, given.route_key, *traffic.route.lines]
    if request.kept_alive and entries:  # all who keep this entry alive look for its last sender
        keys.append(prompt.key(entries[-1].position))
    return PastRequest(
        name=int.from_bytes(urandom(8)),
        time=request.time,
        endpoint=target.endpoint,
        route=traffic.route.key,
        model=xxh3(target.model.encode()),
        betas=xxh3(request.betas.encode()),
        head=given.head.digest,
        history=given.history_key,
        values={one.key: one.value for one in given.head.movable[:MOST_PLACES]},
        moved=len(arranged.layout.moved),
        blocks=prompt.blocks,
        roots=prompt.roots,
        settings=prompt.settings,
        tools_end=prompt.tools_end,
        head_end=prompt.head_end,
        reply_end=prompt.reply_end,
        end=prompt.end,
        outlines=outlines,
        own_bytes=own_bytes,
        match=match.end,
        segments=planner.segments if is_whole else [],
        entries=entries,
        other_entries=match.cached.others[-MOST_ENTRIES:],
        routing_key=_routing_key(arranged, match),
        index_keys=array("Q", keys if is_whole else []),
        ambiguous_keys=[key for key in identifying if _is_anothers(key, memory, given, match)],
        texts=_texts(prompt, outlines) if target.show_text else None,
    )


def _is_anothers(key: int, memory: Memory, given: Given, match: Match) -> bool:
    """Whether another conversation has this key too, as all do that open with "Hello" behind their own heads."""
    if not (other := memory.index.get(key)):
        return False
    is_ours = other is match.previous or (other.head, other.history) == (given.head.digest, given.history_key)
    return not is_ours or key in other.ambiguous_keys


def _routing_key(arranged: Arranged, match: Match) -> int:
    prompt, request = arranged.prompt, arranged.given.request
    if not (prompt.rules.affinity_field or prompt.rules.affinity_header):
        return 0
    # A job's request goes where its prefix was written, however quickly it follows.
    known = max(request.known_breakpoints(prompt), default=0) if request.known_breakpoints else 0
    only_reads = match.end >= known > 0 and match.end > prompt.head_end
    follows = match.previous or (match.parent if only_reads else None)
    return routing_key(prompt, match, arranged.traffic, follows, request.target.scope, request.time)


def _outlines(prompt: Prompt, match: Match) -> tuple[dict[int, Outline], int]:
    """The outlines of the blocks at both ends, and the bytes of those that no earlier request has."""
    parent, shared, count = match.parent, prompt.count(match.end), len(prompt.blocks.digests)
    kept = parent.outlines.copy() if parent else {}
    if parent and shared < len(parent.blocks.digests):
        kept = {index: outline for index, outline in kept.items() if index < shared}
    own_bytes = parent.own_bytes if parent and match.end == parent.end else 0  # it is about to be replaced
    opening = range(min(prompt.count(prompt.head_end) + FIRST_TURNS, count, MOST_OUTLINES))
    for index in {*opening, *range(max(shared, count - LAST_BLOCKS), count), *prompt.texts[-LAST_TEXTS:]} - kept.keys():
        kept[index] = prompt.outline(index)
        own_bytes += kept[index].weight
    for index in sorted(kept)[MOST_OUTLINES:-MOST_OUTLINES]:
        own_bytes -= kept.pop(index).weight
    return kept, max(own_bytes, 0)


def _texts(prompt: Prompt, blocks: Iterable[int]) -> dict[int, bytes]:
    return {index: b"".join(prompt.pieces(index))[:LONGEST_TEXT] for index in blocks}


def _replaced(prompt: Prompt, match: Match) -> int:
    parent = match.parent
    return parent.name if parent and parent.ready is not None and match.end == parent.end < prompt.end else 0
