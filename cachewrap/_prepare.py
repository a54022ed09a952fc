"""Takes one request through the core: lays it out, relates it to earlier ones, plans it, and writes the new body."""

import random
import re
from array import array
from dataclasses import dataclass, field
from enum import IntEnum
from math import ceil, exp, log2
from typing import NamedTuple

from ._core import explain, volatile
from ._core.dialect import TOOLS, Dialect, Json, Usage
from ._core.draft import Draft
from ._core.forecast import Forecast
from ._core.habits import Endpoint, Route
from ._core.layout import AS_GIVEN, Arranger, Layout
from ._core.memory import Memory, Visit
from ._core.plan import Plan, Planner
from ._core.prompt import BYTES_PER_TOKEN, Prompt, digest, echo
from ._core.rules import Rules
from ._core.trail import Trail, landmarks, turning_points
from ._options import Options
from ._stats import PromptMap

MOST_MESSAGES = 200_000
MOST_BYTES = 64_000_000
REQUESTS_PER_KEY = 15
"""A minute's traffic that one routing key takes before it overflows to machines without the entry."""
_names = random.SystemRandom()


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


@dataclass(slots=True)
class Request:
    body: Json
    headers: dict[str, str] = field(default_factory=dict)
    changes: list[str] = field(default_factory=list)
    hides_usage: bool = False


def read(dialect: Dialect, body: Json) -> Draft:
    try:
        draft = Draft(dialect, body)
    except TypeError:
        raise Unplannable from None
    if len(draft.rows) > MOST_MESSAGES or sum(len(text) for *_, text in draft.system_texts()) > MOST_BYTES:
        raise Unplannable
    return draft


def kind_of(draft: Draft) -> int:
    """Tells one application's prompts from another's by how they open, whatever date or id they open with."""
    texts = draft.system_texts()
    if not texts and draft.contents[TOOLS]:
        return digest(sorted(map(draft.dialect.tool_name, draft.parts(TOOLS))))
    texts = texts or list(draft.texts(*range(draft.head_rows, len(draft.rows))[:1]))
    return digest(re.sub(r"\S*\d\S*", "", volatile.masked(texts[0][2][:160]))[:48] if texts else "")


class Preparation:
    """Its steps are called in order. Those that take `memory` need the store's lock."""

    def __init__(self, target: Target, body: Json, now: float, barred: Barred = Barred.NOTHING) -> None:
        self.target, self.now, self.barred = target, now, barred
        self.dialect, self.rules, self.options = target.dialect, target.rules, target.options
        self.given = read(self.dialect, body)
        self.previous_id = self.dialect.previous(body)
        self.kind = kind_of(self.given)
        self.route_key = digest(target.endpoint, self.kind)
        scope = digest(self.options.scope, self.dialect.name, self.options.mode)
        rows = len(self.given.rows)
        reply = self.given.last_reply(rows)
        self.echoes = (echo(self.given, scope, reply.start) if reply else 0, echo(self.given, scope, rows) or scope)
        """How the conversation's previous request ended, and how this one does."""
        self.layout = AS_GIVEN
        self.changes: list[str] = []
        self.superseded = 0

    def recall(self, memory: Memory) -> None:
        self.endpoint = memory.habits(self.target.endpoint, Endpoint)
        self.route = memory.habits(self.route_key, Route)
        if self.now < self.endpoint.barred_until:
            self.barred = max(self.barred, Barred(self.endpoint.barred_level))
        self.endpoint.continued_by_id |= self.previous_id is not None

    def lay_out(self, memory: Memory, forced: Layout | None = None) -> None:
        options, rules, draft = self.options, self.rules, self.given
        known = rules.caches or (rules.caching == "unknown" and (self.endpoint.reports_cache or bool(options.volatile)))
        may_move = bool(options.reorder) and known and self.barred < Barred.LAYOUT and self.previous_id is None
        anywhere = options.reorder == "anywhere"
        if may_move and anywhere and rules.implicit_marker and not self.endpoint.continued_by_id:
            if (body := self.dialect.with_markable_system(draft.given)) is not draft.given:
                draft = Draft(self.dialect, body)
                self.changes.append("moved instructions into an opening developer message")
        self.arranger = arranger = Arranger(draft, rules, options.volatile, anywhere)
        before = self._conversation(memory)
        if may_move:
            arranger.learn_lines(self.route)
            if before:
                arranger.compare(self.route, before.system, within=True)
        layout = forced or (self._choose(before, may_move) if may_move or rules.binds_thinking else AS_GIVEN)

        self.sent = self.planned = arranger.move(layout, self.changes) if layout != AS_GIVEN else draft
        if may_move and not forced and not rules.binds_thinking:
            layout = layout._replace(cuts=arranger.find_cuts(self.sent, self.route))
        if layout.cuts or layout.split:
            self.planned = self.sent.fork()
            if rules.caching == "markers":
                self.sent = self.planned
            # An automatic cache finds any common prefix by itself, so there the cut is only in our own books.
            arranger.cut(self.planned, layout, self.changes if self.sent is self.planned else [])
        self.layout = layout

    def _conversation(self, memory: Memory) -> Visit | None:
        before = memory.index.get(self.echoes[0])
        return before if before and before.endpoint == self.target.endpoint else None

    def _choose(self, before: Visit | None, may_move: bool) -> Layout:
        arranger, route, draft = self.arranger, self.route, self.given
        wanted = arranger.wanted(route) if may_move else AS_GIVEN
        if not self.rules.binds_thinking:
            return wanted
        if may_move and not route.replays_thinking:
            moved = arranger.move(wanted, []) if wanted.moved else draft
            wanted = wanted._replace(cuts=arranger.find_cuts(moved, route), sort_tools=route.shuffles_tools)
        began_as = (
            Layout(*(tuple(value) if isinstance(value, list) else value for value in before.layout))
            if before
            else AS_GIVEN
        )
        everywhere = wanted != AS_GIVEN or began_as != AS_GIVEN
        silent = self.dialect.drops_stale_thinking(draft.given)  # no error would tell us of a wrong layout
        if draft.first_signed(None if everywhere else draft.last_reply(len(draft.rows))) is not None:
            # A caller whose own system prompt changes every turn has nothing left to break.
            already_broken = before and before.system and arranger.system and before.system != arranger.system
            if silent or not already_broken:
                route.replays_thinking |= not already_broken
                return began_as
        if wanted == AS_GIVEN or route.replays_thinking or silent:
            return AS_GIVEN
        return arranger.nearest_recoverable(wanted)

    def digest_blocks(self) -> list[int]:
        """Returns the keys under which earlier requests are looked up."""
        self.prompt = Prompt(self.planned, self.rules, digest(self.target.endpoint, self.previous_id))
        if self.prompt.sizes[-1] > MOST_BYTES or not self.prompt.end:
            raise Unplannable
        self.landmarks = landmarks(self.prompt)
        return [*self.landmarks, *turning_points(self.prompt), *self.echoes, self._last_on(self.route_key)]

    def plan(self, memory: Memory, *, warm: int | None = None, kept_alive: bool = False) -> None:
        """With `warm`, plans a request that is sent only to write all but that many last rows."""
        prompt, rules, options = self.prompt, self.rules, self.options
        self.trail = trail = Trail(prompt, memory, self.landmarks, memory.index.get(self.echoes[0]), self.now)
        if trail.previous and trail.previous.endpoint == self.target.endpoint:
            self.arranger.compare(self.route, trail.previous.system, within=True)
        self.stretches = trail.stretches()
        self.tokens_per_byte = self.endpoint.token_scale / BYTES_PER_TOKEN
        self.planner = planner = Planner(trail, self.stretches, self.tokens_per_byte)
        lifetimes = rules.choices(options.ttl)
        self.forecast = forecast = Forecast(self.endpoint, self.route, trail, lifetimes, kept_alive)
        self.continued = memory.index.get(self._alias(self.previous_id)) if self.previous_id else None
        if self.continued:
            forecast.credit(self.continued, 0, self.continued.end)
        elif self.previous_id is None and warm is None:
            forecast.learn(self.stretches)

        self.steers = rules.caching == "markers" and self.barred < Barred.ALL_BUT_SCOPE
        if not self.steers:
            self.result = planner.leave()
        elif self.previous_id:
            self.result = planner.resume(lifetimes[0])
        elif warm is not None:
            self.result = planner.warm(self._stable_end(prompt.starts[len(prompt.draft.rows) - warm]), lifetimes[0])
        else:
            at_least = prompt.end if self.dialect.opens_thread(self.given.given) else 0
            self.result = planner.choose(forecast.outlook, lifetimes, at_least)
        self._remember(memory)

    def _stable_end(self, stop: int) -> int:
        """Leaves out text that was moved to the end of the system prompt, if nothing follows it."""
        has_moved = stop == self.prompt.head_end and len(self.layout.moved) > len(self.layout.late)
        return stop - has_moved

    def _remember(self, memory: Memory) -> None:
        prompt, trail, parent = self.prompt, self.trail, self.trail.parent
        lasts = [self._last_on(self.route_key), self._last_on(self.target.endpoint)]
        self.similar = list(filter(None, map(memory.index.get, [self.echoes[1], *lasts])))
        self.visit = Visit(
            name=_names.getrandbits(63),
            time=self.now,
            keys=array("Q", prompt.keys),
            sizes=array("I", prompt.sizes),
            landmarks=[] if self.previous_id else [*self.landmarks, *lasts, self.echoes[1]],
            endpoint=self.target.endpoint,
            route=self.route_key,
            model=digest(self.target.model),
            tools_end=prompt.tools_end,
            head_end=prompt.head_end,
            match=trail.match,
            settings=prompt.settings,
            stretches=[] if self.previous_id else self.stretches,
            entries=self.result.entries_after(trail),
            system=self.arranger.system,
            layout=list(self.layout[:5]),
            affinity=self._affinity() if self.rules.affinity_field or self.rules.affinity_header else 0,
        )
        explain.keep_evidence(self.visit, trail, self.options.show_text)
        if parent and trail.match == parent.end < prompt.end and parent.ready is not None:
            self.superseded = parent.name  # all that it knew, this visit knows
            memory.drop(parent.name)
        memory.add(self.visit)

    def _affinity(self) -> int:
        """A routing key for this kind of prompt, spread over several once it is busy. A conversation keeps its own."""
        route, trail, prompt = self.route, self.trail, self.prompt
        at, rate = route.rate
        route.rate = [self.now, rate := rate * exp(min(at - self.now, 0) / 60) + 1]
        earlier = self.continued or trail.previous or (trail.parent if trail.situation == "grows" else None)
        if earlier and earlier.affinity:
            return earlier.affinity
        shards = 1 << max(ceil(log2(rate / REQUESTS_PER_KEY)), 0)
        opening = digest(prompt.blocks[min(prompt.head_end, prompt.end - 1)][-256:])
        return digest(self.options.scope, self.kind, opening % shards)

    def _last_on(self, key: int) -> int:
        return key ^ 1

    def _alias(self, response_id: str) -> int:
        return digest(self.target.endpoint, response_id)

    def request(self, plan: Plan, asks_usage: bool = False) -> Request:
        """The body and headers for a plan."""
        dialect, rules, options = self.dialect, self.rules, self.options
        draft = self.prompt.mark(plan.markers) if plan.markers else self.sent
        request = Request(draft.body(keep_strings=rules.caching != "markers"))
        request.changes = list(self.changes)
        for position, lifetime in sorted(plan.markers.items()):
            row, part, _ = self.prompt.locate(position)
            request.changes.append(f"marked {dialect.place(row, part)} for {rules.ttl(lifetime)}")

        def add(body: Json, change: str) -> bool:
            if changed := body is not request.body:
                request.body = body
                request.changes.append(change)
            return changed

        if self.steers:
            lifetime = rules.choices(options.ttl)[0]
            used = {rules.ttl(life) for life in plan.markers.values()} - {options.ttl}
            if options.ttl != "auto" and used:
                request.changes.append(f"used {min(used)} where {options.ttl} was asked for, to keep the request valid")
            if rules.implicit_marker and self.prompt.sizes[-1] * 3 >= self.planner.minimum * (not self.previous_id):
                ttl = None if lifetime == rules.default_lifetime else rules.ttl(lifetime)
                add(dialect.with_cache_options(request.body, plan.implicit, ttl), "set prompt_cache_options")
        fields = {}
        if options.scope is not None and rules.scope_field and self.barred < Barred.EVERYTHING:
            fields[rules.scope_field] = digest(options.scope)
        if self.barred < Barred.ALL_BUT_SCOPE:
            fields |= {rules.affinity_field: self.visit.affinity} if rules.affinity_field else {}
            if rules.affinity_header:
                request.headers[rules.affinity_header] = f"cw-{self.visit.affinity:016x}"
                request.changes.append(f"set the header {rules.affinity_header}")
            if asks_usage and rules.stream_usage:
                request.hides_usage = add(dialect.with_stream_usage(request.body), "asked for the stream's usage")
            if options.diagnostics and rules.diagnostics:
                earlier = self.continued or self.trail.previous or next(iter(self.similar), None)
                earlier = self.trail.parent if self.trail.situation == "grows" else earlier
                add(
                    dialect.with_diagnostics(request.body, earlier.response_id if earlier else None),
                    "asked for a diagnosis",
                )
        for name, value in fields.items():
            if name not in request.body:
                add(request.body | {name: f"cw-{value:016x}"}, f"set {name}")
        return request

    def warm_up(self, stop: int) -> Request:
        """A request of our own that writes or renews this prompt up to a position."""
        lifetime = next((life for at, life, _ in self.visit.entries if at >= stop), self.rules.default_lifetime)
        request = self.request(self.planner.warm(stop, lifetime) if self.steers else self.result)
        request.body = self.dialect.warm_up(request.body, self.rules)
        return request

    def tokens(self, position: int) -> float:
        return self.prompt.sizes[position] * self.tokens_per_byte

    def reconcile(self, memory: Memory, usage: Usage, response_id: str | None) -> None:
        """Corrects what we believe by what the provider reports."""
        endpoint, prompt, plan, visit = self.endpoint, self.prompt, self.result, self.visit
        if type(response_id) is str:
            visit.response_id = response_id
            if self.dialect.may_be_continued(self.given.given):
                memory.alias(visit, self._alias(response_id))
        endpoint.reports_cache |= usage.read is not None
        if not usage.total or self.previous_id:
            return
        estimate = prompt.sizes[-1] / BYTES_PER_TOKEN
        if estimate >= 500 and not prompt.has_media:
            endpoint.token_scale += (min(max(usage.total / estimate, 0.4), 3) - endpoint.token_scale) / min(
                endpoint.calls or 1, 8
            )
        if self.rules.caching != "markers" or usage.read is None:
            return
        if not usage.read and usage.written == 0:
            visit.entries = []
        per_byte = usage.total / prompt.sizes[-1]
        if self.trail.situation == "strays":
            history = (prompt.sizes[self.trail.match] + prompt.sizes[prompt.reply_start]) / 2 * per_byte
            self.forecast.count_stray(max(plan.writes, default=0) > prompt.head_end, usage.read > history)
        if usage.read:
            endpoint.unread_writes = 0
        elif usage.written and plan.read and self.trail.parent and (self.trail.parent.ready or self.now + 1) < self.now:
            endpoint.unread_writes += 1

    def forget(self) -> None:
        """The request failed, so it wrote and renewed nothing."""
        self.visit.entries = self.trail.entries

    def map(self, usage: Usage, broke_at: int | None) -> PromptMap:
        prompt, plan, sizes = self.prompt, self.result, self.prompt.sizes
        scale = usage.total / sizes[-1] if usage.total and sizes[-1] else self.tokens_per_byte
        marks = {*plan.markers, *(position for position, _ in prompt.marks), *[prompt.end] * plan.implicit}
        return PromptMap(
            tools_end=round(sizes[prompt.tools_end] * scale),
            system_end=round(sizes[prompt.head_end] * scale),
            end=round(sizes[-1] * scale),
            stable_end=round(sizes[self.trail.match] * scale),
            breakpoints=tuple(round(sizes[position] * scale) for position in sorted(marks)),
            broke_at=None if broke_at is None else round(sizes[broke_at] * scale),
        )

    def expected(self, actual: Usage, as_sent: "Preparation") -> Usage:
        """The counters that this plan should have given, in the measure of those that `as_sent` did give."""
        sizes, plan, total = self.prompt.sizes, self.result, actual.total or 0
        scale = total / as_sent.prompt.sizes[-1]
        if self.rules.caching != "markers":  # best effort: only what the layout adds is ours to claim
            gained = (sizes[plan.read] - as_sent.prompt.sizes[as_sent.result.read]) * scale
            return Usage.gross(total, min(max((actual.read or 0) + round(gained), 0), total), None, actual.output)
        by_ttl: dict[str, int] = {}
        done = read = min(round(sizes[plan.read] * scale), total)
        for position, lifetime in plan.writes.items():
            ttl, upto = self.rules.ttl(lifetime), min(round(sizes[position] * scale), total)
            by_ttl[ttl], done = by_ttl.get(ttl, 0) + upto - done, upto
        return Usage.gross(total, read, done - read, actual.output, by_ttl)
