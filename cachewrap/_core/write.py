"""Writes a plan into the request that is sent: its breakpoints, and the few fields that a provider's cache goes by."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from cachewrap._base.data import Json, digest
from cachewrap._core.plan.planner import Plan
from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import FIRST_MESSAGE, SYSTEM
from cachewrap._core.prompt.prompt import Prompt
from cachewrap._core.stages import Fallback, Planned, Target


@dataclass(slots=True)
class Request:
    body: Json
    headers: dict[str, str] = field(default_factory=dict)
    changes: list[str] = field(default_factory=list)
    hides_usage: bool = False
    """We asked for a stream's usage, so the caller must not see the event that brings it."""

    def change(self, body: Json, what: str) -> bool:
        if changed := body is not self.body:
            self.body = body
            self.changes.append(what)
        return changed

    def set_key(self, name: str, value: int) -> None:
        if not self.body.get(name):  # the caller's own stays
            self.change(self.body | {name: f"cw-{value:016x}"}, f"set {name}")


def as_given(target: Target, body: Json) -> Request:
    """The caller's own request, and its scope, which no fallback may drop."""
    return _scoped(Request(body), target) if body and target.scope is not None else Request(body)


def write(planned: Planned, plan: Plan, asks_usage: bool = False) -> Request:
    target, arranged, changes = planned.given.target, planned.arranged, list(planned.arranged.moves)
    editor, rules = target.editor, target.rules
    draft = mark(planned.prompt, plan.breakpoints, plan.cuts, changes)
    request = Request(draft.body(keep_strings=rules.caching != "markers"), {}, changes)
    if planned.steers:
        _write_lifetime(planned, plan, request)
    if arranged.fallback < Fallback.SCOPE_ONLY:
        if rules.affinity_field:
            request.set_key(rules.affinity_field, planned.past.affinity)
        if rules.affinity_header:
            request.headers[rules.affinity_header] = f"cw-{planned.past.affinity:016x}"
            changes.append(f"set the header {rules.affinity_header}")
        if asks_usage and rules.stream_usage:
            request.hides_usage = request.change(editor.with_stream_usage(request.body), "asked for the stream's usage")
        if target.diagnostics and rules.diagnostics:
            earlier = planned.earlier or next(iter(planned.recent), None)
            asking = editor.with_diagnostics(request.body, earlier.response_id if earlier else None)
            request.change(asking, "asked for a diagnosis")
    return _scoped(request, target) if target.scope is not None and arranged.fallback < Fallback.UNTOUCHED else request


def write_warm_up(planned: Planned, plan: Plan, has_placeholder: bool) -> Request:
    """A request that writes or renews what the plan marks, with as little output as the endpoint allows."""
    editor, rules, request = planned.given.target.editor, planned.prompt.rules, write(planned, plan)
    if planned.traffic.endpoint.needs_output:
        rules = replace(rules, zero_output=False)
    if has_placeholder and rules.implicit_marker and rules.zero_output:
        # This API warms without a turn, and its own breakpoint would otherwise land on the placeholder.
        messages = editor.rows(request.body)[FIRST_MESSAGE : -1 - len(planned.prompt.draft.late)]
        request.body = editor.with_section(request.body, FIRST_MESSAGE, messages)
    request.body = editor.warm_up(request.body, rules)
    return request


def _scoped(request: Request, target: Target) -> Request:
    if target.rules.scope_field:
        request.set_key(target.rules.scope_field, digest(target.scope))
    return request


def mark(prompt: Prompt, breakpoints: dict[int, int], cuts: Sequence[int], changes: list[str]) -> Draft:
    """A copy of the prompt's draft with these breakpoints and cuts."""
    draft, rules, editor, first = prompt.draft.fork(), prompt.rules, prompt.draft.editor, len(changes)
    by_block: dict[int, list[int]] = {}
    for position in sorted({*breakpoints, *cuts}):
        by_block.setdefault(prompt.count(position - 1), []).append(position)
    for block, positions in reversed(by_block.items()):  # from the end, so that the parts before keep their indexes
        start, stop = prompt.ends[block : block + 2]
        row, index = prompt.markable_part(stop) or prompt.locate(stop)[:2]
        parts, ends = draft.parts(row), sorted({*positions, stop})
        pieces, said = [parts[index]], []
        if len(ends) > 1:
            *texts, last = (
                prompt.blocks[block][one - start : other - start].decode() for one, other in pairwise([start, *ends])
            )
            pieces = [*map(editor.text, texts), {**parts[index], "text": last}]
            where = "a line end" if len(texts) == 1 else f"{len(texts):,} line ends"
            said.append(f"cut {editor.place(row, None)} at {where}")
        sent: list[Json] = []
        for number, (end, piece) in enumerate(zip(ends, pieces, strict=True)):
            if lifetime := breakpoints.get(end):
                said.append(f"marked {editor.place(row, index + number)} for {rules.ttl(lifetime)}")
            sent += editor.marked(piece, rules.stated_ttl(lifetime)) if lifetime else [piece]
        parts[index : index + 1] = sent
        draft.set(row, parts)
        changes[first:first] = said
    if editor.one_shape and by_block:
        for row in range(SYSTEM, len(draft.rows)):
            if isinstance(text := draft.contents[row], str) and text.strip():
                draft.set(row, draft.parts(row))
    return draft


def _write_lifetime(planned: Planned, plan: Plan, request: Request) -> None:
    target, rules = planned.given.target, planned.prompt.rules
    if target.ttl != "auto" and (used := set(map(rules.ttl, plan.breakpoints.values())) - {target.ttl}):
        request.changes.append(f"used {min(used)} where {target.ttl} was asked for, to keep the request valid")
    if rules.implicit_marker and (planned.given.previous_id or planned.planner.may_be_cached(planned.prompt.end)):
        ttl = rules.stated_ttl(rules.choices(target.ttl)[0])
        body = target.editor.with_cache_options(request.body, plan.implicit, ttl)
        request.change(body, f"set {next((name for name in body if body[name] is not request.body.get(name)), '')}")
