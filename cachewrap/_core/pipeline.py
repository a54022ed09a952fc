"""Takes one request through the core: lays it out, relates it to earlier ones, plans it and remembers it."""

import re
from array import array
from enum import IntEnum
from math import ceil, exp, log2
from os import urandom
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.rules import Rules
from cachewrap._call.options import Options
from cachewrap._core.explain.evidence import keep_evidence
from cachewrap._core.layout import rewrite
from cachewrap._core.layout.choose import AS_GIVEN, Cuts, cached_order, choose_moves, watch_clocks, watch_conversation
from cachewrap._core.layout.cuts import find_cuts, rows_to_search
from cachewrap._core.layout.movable import find_movable
from cachewrap._core.layout.reasoning import may_edit, reply_digest, watch_reasoning
from cachewrap._core.plan.forecast import Forecast
from cachewrap._core.plan.learning import Lesson, note
from cachewrap._core.plan.match import Trail, landmarks, turning_points
from cachewrap._core.plan.memory import Memory, Visit
from cachewrap._core.plan.planner import Planner
from cachewrap._core.plan.traffic import Endpoint, Feature, Route, route_key
from cachewrap._core.prompt.blocks import digest, echo, tools_block
from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import SYSTEM, TOOLS, Dialect, Json
from cachewrap._core.prompt.prompt import BYTES_PER_TOKEN, Prompt

MOST_MESSAGES = 200_000
MOST_BYTES = 64_000_000
REQUESTS_PER_KEY = 15
"""A minute's traffic that one routing key takes before it overflows to machines without the entry."""


class Barred(IntEnum):
    """What may no longer be added, after a refusal."""

    NOTHING = 0
    LAYOUT = 1
    ALL_BUT_SCOPE = 2
    EVERYTHING = 3


class Unplannable(Exception):
    """The request is too large, or not of a shape that can be read. It is sent as given."""


class Target(NamedTuple):
    dialect: Dialect
    rules: Rules
    options: Options
    model: str
    endpoint: int
    is_shadow: bool = False
    """Planned only to see what would have happened."""
    betas: str = ""


def read(dialect: Dialect, body: Json) -> Draft:
    try:
        draft = Draft(dialect, body)
    except (TypeError, AttributeError):
        raise Unplannable from None
    if len(draft.rows) > MOST_MESSAGES:
        raise Unplannable
    return draft


def kind_of(draft: Draft) -> int:
    """Tells one application's prompts from another's by how they open, whatever date or id they open with."""
    texts = draft.system_texts
    if sum([len(text) for _, _, text in texts]) > MOST_BYTES:
        raise Unplannable
    if not texts and draft.contents[TOOLS]:
        return digest(sorted(map(draft.dialect.tool_name, draft.parts(TOOLS))))
    texts = texts or draft.texts(range(draft.head_rows, len(draft.rows))[:1])
    return digest(re.sub(r"\S*\d\S*", "", texts[0][2][:160] if texts else "")[:48])


class Preparation:
    """Its steps are called in order. Those that take `memory` need the store's lock."""

    def __init__(self, target: Target, body: Json, now: float, barred: Barred = Barred.NOTHING) -> None:
        dialect, options = target.dialect, target.options
        self.target, self.now, self.barred = target, now, barred
        self.dialect, self.rules, self.options = dialect, target.rules, options
        self.given = given = read(dialect, body)
        self.previous_id = dialect.previous(body)
        self.kind = kind_of(given)
        self.route_key = route_key(target.endpoint, self.kind)
        self._scope = xxh3(f"{options.scope!r}{dialect.name}{target.is_shadow}".encode())
        self.ending = echo(given, self._scope, len(given.rows))
        self._previous_ending: int | None = None
        self.tools = tools_block(dialect, given.contents[TOOLS])
        self.head = xxh3(self.tools[0] + "".join(text for _, _, text in given.system_texts).encode())
        self.repeats = dialect.repeats(body, target.betas)
        self.movable = find_movable(given, options.volatile)
        self.changes: list[str] = []
        self.superseded = 0

    def previous_ending(self) -> int:
        """What `ending` was for the conversation's previous request."""
        if self._previous_ending is None:  # most calls never need it
            self._previous_ending = echo(self.given, self._scope, self.given.reply.start) if self.given.reply else 0
        return self._previous_ending

    def suspends(self, feature: Feature) -> bool:
        return self.route.suspends(feature, self.now) or self.endpoint.suspends(feature, self.now)

    def fail(self, feature: Feature, since: float, now: float) -> None:
        for habits in (self.route, self.endpoint):
            habits.fail(feature, since, now)

    def succeed(self, feature: Feature) -> None:
        for habits in (self.route, self.endpoint):
            habits.failures.pop(feature, None)

    def lay_out(self, memory: Memory) -> None:
        options, rules, draft = self.options, self.rules, self.given
        self.endpoint = endpoint = memory.habits(self.target.endpoint, Endpoint)
        self.route = route = memory.habits(self.route_key, Route)
        if self.suspends("additions") or self.suspends("writes"):
            self.barred = max(self.barred, Barred.ALL_BUT_SCOPE)
        elif self.suspends("edits"):
            self.barred = max(self.barred, Barred.LAYOUT)
        endpoint.continued_by_id |= self.previous_id is not None
        found = memory.index.get(self.previous_ending())
        self.before = before = found if found and found.endpoint == endpoint.key else None
        watch_clocks(route, self.movable, self.now)
        if before:
            self._watch(before)

        caches = rules.caches or (rules.caching == "unknown" and (endpoint.has_hit or bool(options.volatile)))
        may_move = (
            caches and options.reorder is not False and not self.barred and not (self.previous_id or self.repeats)
        )
        if may_move and rules.binds_thinking:
            replays = None if options.replays_thinking == "auto" else bool(options.replays_thinking)
            is_stored = replays is None and endpoint.continued_by_id and self.dialect.may_be_continued(draft.given)
            may_move = not is_stored and may_edit(route, draft, self.head, before, replays)
        self.layout, self.sent = AS_GIVEN, draft
        if may_move:
            self._move(options.reorder == "anywhere")
        self.planned = self.sent
        if may_move and (cuts := self._cuts()):
            # An automatic cache finds any common prefix by itself, so there the cut is only in our own books.
            is_real = rules.caching == "markers"
            self.planned = self.sent.fork()
            self.sent = self.planned if is_real else self.sent
            rewrite.cut(self.planned, cuts, self.changes if is_real else [])

    def _watch(self, earlier: Visit | None) -> None:
        if earlier:
            watch_conversation(self.route, self.movable, earlier.values)
        if self.rules.binds_thinking:
            watch_reasoning(self.route, self.given, self.head, earlier)

    def _move(self, anywhere: bool) -> None:
        draft, rules, route, patterns, movable = self.given, self.rules, self.route, self.options.volatile, self.movable
        may_shift = anywhere and rules.implicit_marker and not self.endpoint.continued_by_id
        if may_shift and (body := self.dialect.with_markable_system(draft.given)) is not draft.given:
            self.changes.append("moved instructions into an opening developer message")
            draft = Draft(self.dialect, body)
            movable = tuple(one._replace(row=one.row + 1) for one in movable)
        # Where an answer may be continued on another worker, nothing that was learned may shape the prompt.
        layout = choose_moves(draft, rules, movable, {} if rules.continues else route.moving, anywhere)
        order = () if rules.continues else cached_order(route, draft)
        self.layout = layout._replace(tool_order=order, user_text=bool(patterns))
        self.sent = rewrite.move(draft, rules, self.layout, patterns, anywhere, self.changes)

    def _cuts(self) -> Cuts:
        rows = rows_to_search(self.sent, self.rules, self.route, lambda: self.before is not None)
        is_markable = self.dialect.string_system and self.rules.caching == "markers"
        declared = tuple(cut for cut in self.sent.stable if not (is_markable and cut[0] == SYSTEM))
        rows = [row for row in rows if all(row != cut[0] for cut in declared)]
        return declared + find_cuts(self.sent, self.rules, self.route, rows)

    def digest_blocks(self) -> None:
        root = digest(self.target.endpoint, self.previous_id) if self.previous_id else self.target.endpoint
        self.prompt = Prompt(self.planned, self.rules, root, None if TOOLS in self.planned.edited else self.tools)
        if self.prompt.sizes[-1] > MOST_BYTES or not self.prompt.end:
            raise Unplannable
        self.landmarks = landmarks(self.prompt)
        self.latest = [self.route_key ^ 1, self.target.endpoint ^ 1]
        """The landmarks of whichever request came last on this route, and at this endpoint."""

    def lookups(self) -> list[int]:
        """The keys under which `plan` will look for earlier requests."""
        return [
            *self.landmarks,
            *turning_points(self.prompt),
            self.previous_ending(),
            self.ending,
            *self.latest,
            self.alias(self.previous_id),
        ]

    def plan(self, memory: Memory, *, warm: int | None = None, kept_alive: bool = False) -> None:
        """With `warm`, plans a request that is sent only to write all but that many last rows."""
        prompt, rules = self.prompt, self.rules
        self.trail = trail = Trail(prompt, memory, self.landmarks, self.previous_ending, self.now, self.layout.moved)
        self.stretches = trail.stretches(is_first=not self.route.calls)
        self.tokens_per_byte = self.endpoint.token_scale / BYTES_PER_TOKEN
        self.planner = planner = Planner(trail, self.stretches, self.tokens_per_byte)
        lifetimes = rules.choices(self.options.ttl)
        self.forecast = forecast = Forecast(self.endpoint, self.route, trail, lifetimes, kept_alive)
        self.steers = rules.caching == "markers" and self.barred < Barred.ALL_BUT_SCOPE
        self.continued = memory.index.get(self.alias(self.previous_id)) if self.previous_id else None
        if not self.before:
            self._watch(earlier if (earlier := self.earlier) and earlier.endpoint == self.target.endpoint else None)
        if self.continued:
            note(
                self.endpoint,
                Lesson(self.route, rules, self.now, "grows", [], [(self.continued, 0, self.continued.end)]),
            )
        elif self.previous_id is None and warm is None and rules.caching == "markers":
            note(self.endpoint, Lesson(self.route, rules, self.now, trail.situation, self.stretches, trail.visitors))
        self.endpoint.calls += 1
        self.route.calls += 1

        if not self.steers:
            self.result = planner.leave()
        elif self.previous_id:
            self.result = planner.resume(lifetimes[0])
        elif self.repeats == "prompt and markers" and warm is None:
            self.result = planner.fixed(lifetimes[0])
        elif warm is not None:
            stop = prompt.starts[len(prompt.draft.rows) - warm]
            ends_in_moved_text = stop == prompt.head_end and bool(self.layout.to_end)
            self.result = planner.warm(stop - ends_in_moved_text, lifetimes[0])
        else:
            at_least = prompt.end if self.dialect.opens_thread(self.given.given) else 0
            self.result = planner.choose(forecast.outlook, lifetimes, at_least)
        self._remember(memory)

    def _remember(self, memory: Memory) -> None:
        prompt, trail, parent, is_whole = self.prompt, self.trail, self.trail.parent, self.previous_id is None
        self.twin = memory.index.get(self.ending)
        self.recent = list(filter(None, map(memory.index.get, self.latest)))
        self.visit = Visit(
            name=int.from_bytes(urandom(8)),
            time=self.now,
            keys=array("Q", prompt.keys),
            sizes=array("I", prompt.sizes),
            landmarks=[*self.landmarks, *self.latest, self.ending] if is_whole else [],
            endpoint=self.target.endpoint,
            kind=self.kind,
            model=xxh3(self.target.model.encode()),
            tools_end=prompt.tools_end,
            head_end=prompt.head_end,
            match=trail.match,
            settings=prompt.settings,
            stretches=self.stretches if is_whole else [],
            entries=self.result.entries_after(trail),
            head=self.head,
            reply=reply_digest(self.given, self.given.reply),
            values={one.key: one.value for one in self.movable[:32]},
            moved=self.layout.moved,
            edited=bool(self.changes),
            affinity=self._affinity() if self.rules.affinity_field or self.rules.affinity_header else 0,
        )
        keep_evidence(self.visit, trail, self.options.show_text)
        memory.add(self.visit)
        if parent and trail.match == parent.end < prompt.end and parent.ready is not None:
            self.superseded = parent.name  # all that it knew, this visit knows
            memory.drop(parent.name, self.visit)

    def _affinity(self) -> int:
        """A routing key for this kind of prompt, spread over several once it is busy. A conversation keeps its own."""
        route, prompt, rules = self.route, self.prompt, self.rules
        at, rate = route.rate
        route.rate = [self.now, rate := rate * exp(min(at - self.now, 0) / 60) + 1]
        if (earlier := self.earlier) and earlier.affinity and earlier.endpoint == self.target.endpoint:
            return earlier.affinity
        pays_per_key = rules.caching == "markers" and rules.affinity_field in rules.resets  # each is another write
        shards = 1 if pays_per_key else 1 << max(ceil(log2(rate / REQUESTS_PER_KEY)), 0)
        opening = xxh3(prompt.blocks[min(prompt.head_end, prompt.end - 1)])
        return digest(self.options.scope, self.kind, opening % shards)

    @property
    def earlier(self) -> Visit | None:
        """The conversation's previous request."""
        trail = self.trail
        return self.continued or trail.previous or (trail.parent if trail.situation == "grows" else None)

    def alias(self, response_id: str | None) -> int:
        return digest(self.target.endpoint, response_id)

    def tokens(self, position: int) -> float:
        return self.prompt.sizes[position] * self.tokens_per_byte
