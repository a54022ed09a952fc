"""Writes a plan into the request that is sent: its breakpoints, and the few fields that a provider's cache goes by."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from sys import intern

from cachewrap._base.data import Json, digest
from cachewrap._core.draft import Draft
from cachewrap._core.editor import FIRST_MESSAGE, SYSTEM, Editor
from cachewrap._core.pipeline import Fallback, Planned, Target
from cachewrap._core.planner import Plan
from cachewrap._core.prompt import Prompt


@dataclass(slots=True)
class Outgoing:
    body: Json
    headers: dict[str, str] = field(default_factory=dict)
    changes: list[str] = field(default_factory=list)
    """What was done to the request, in words for the caller."""
    has_additions: bool = False
    """It has a breakpoint, a field or a header of ours."""
    hides_usage: bool = False
    """We asked for a stream's usage, so the caller must not see the event that brings it."""

    def change(self, body: Json, what: str) -> bool:
        """Takes this body, and says whether it is another."""
        if body is self.body:
            return False
        self.body = body
        self.changes.append(what)
        self.has_additions = True
        return True

    def set_header(self, name: str, value: str, what: str) -> None:
        self.headers[name] = value
        self.changes.append(what)
        self.has_additions = True

    def set_key(self, name: str, value: int) -> None:
        if not self.body.get(name):  # the caller's own stays
            self.change(self.body | {name: f"cw-{value:016x}"}, f"set {name}")

    def set_scope(self, target: Target) -> None:
        if target.scope is not None and target.rules.scope_field and self.body:
            self.set_key(target.rules.scope_field, digest(target.scope))


def write(planned: Planned, plan: Plan, asks_usage: bool = False) -> Outgoing:
    draft, marks = mark(planned.prompt, plan.breakpoints, plan.cuts)
    outgoing = Outgoing(
        body=draft.body(keep_strings=planned.target.rules.caching != "markers"),
        changes=planned.arranged.layout.moves + marks,
        has_additions=bool(plan.breakpoints),
    )
    if appended := planned.given.appended:
        outgoing.changes.insert(0, f"sent the changes of tools or effort as messages, {appended:,} in all")
    if planned.given.has_lost_breakpoints:
        outgoing.changes.insert(0, "removed the request's own breakpoints")
    if planned.adds_breakpoints:
        _write_lifetime(planned, plan, outgoing)
    if planned.arranged.fallback < Fallback.SCOPE_ONLY:
        _write_extras(planned, outgoing, asks_usage)
    if planned.arranged.fallback < Fallback.UNTOUCHED:
        outgoing.set_scope(planned.target)
    return outgoing


def write_warm_up(planned: Planned, plan: Plan, has_placeholder: bool) -> Outgoing:
    """A request that writes or renews what the plan marks, with as little output as the endpoint allows."""
    editor, rules, outgoing = planned.target.editor, planned.target.rules, write(planned, plan)
    if planned.traffic.endpoint.needs_output:
        rules = replace(rules, zero_output=False)
    if has_placeholder and rules.implicit_marker and rules.zero_output:
        # This API warms without a turn, and its own breakpoint would otherwise land on the placeholder.
        messages = editor.rows(outgoing.body)[FIRST_MESSAGE : -1 - len(planned.prompt.draft.late)]
        outgoing.body = editor.with_section(outgoing.body, FIRST_MESSAGE, messages)
    outgoing.body = editor.warm_up(outgoing.body, rules)
    return outgoing


def without_reasoning(editor: Editor, body: Json) -> Json:
    rows = editor.rows(body)[FIRST_MESSAGE:]
    kept = (editor.without_reasoning(row) if editor.holds_reasoning(row) else row for row in rows)
    return editor.with_section(body, FIRST_MESSAGE, list(filter(None, kept)))


def mark(prompt: Prompt, breakpoints: dict[int, int], cuts: Sequence[int]) -> tuple[Draft, list[str]]:
    """A copy of the prompt's draft with these breakpoints and cuts, and what was done to it in words."""
    draft, changes = prompt.draft.fork(), list[str]()
    # The last block goes first, so that the parts before it keep their indexes.
    for index, positions in groupby(sorted({*breakpoints, *cuts}, reverse=True), lambda at: prompt.count(at - 1)):
        changes[:0] = _mark_block(prompt, draft, index, sorted({*positions, prompt.ends[index + 1]}), breakpoints)
    if draft.editor.one_shape and changes:
        for row in range(SYSTEM, len(draft.rows)):
            if isinstance(text := draft.contents[row], str) and text.strip():
                draft.set(row, draft.parts(row))
    return draft, changes


def _mark_block(prompt: Prompt, draft: Draft, index: int, ends: list[int], breakpoints: dict[int, int]) -> list[str]:
    """Puts in a block's place one part for each of these ends, marked where it has a breakpoint."""
    editor, rules, start = draft.editor, prompt.rules, prompt.ends[index]
    row, part = prompt.markable_part(index) or prompt.locate(index)
    parts = draft.parts(row)
    pieces, changes = [parts[part]], []
    if len(ends) > 1:
        *texts, last = (prompt.data(index)[a - start : b - start].decode() for a, b in pairwise([start, *ends]))
        shared = map(intern, texts)  # so that the items of a batch hold one copy of each
        pieces = [*map(editor.text, shared), parts[part] | {"text": last}]
        changes.append(f"cut {editor.place(row, None)} into {len(pieces):,} blocks")
    sent: list[Json] = []
    for number, (end, piece) in enumerate(zip(ends, pieces, strict=True), part):
        if lifetime := breakpoints.get(end):
            changes.append(f"marked {editor.place(row, number)} for {rules.ttl(lifetime)}")
        sent += editor.marked(piece, rules.stated_ttl(lifetime)) if lifetime else [piece]
    parts[part : part + 1] = sent
    draft.set(row, parts)
    return changes


def _write_lifetime(planned: Planned, plan: Plan, outgoing: Outgoing) -> None:
    target, rules = planned.target, planned.target.rules
    if target.ttl != "auto" and (used := set(map(rules.ttl, plan.breakpoints.values())) - {target.ttl}):
        outgoing.changes.append(f"used {min(used)} where {target.ttl} was asked for, to keep the request valid")
    if rules.implicit_marker and (planned.given.previous_id or planned.planner.may_be_cached(planned.prompt.end)):
        ttl = rules.stated_ttl(rules.choices(target.ttl)[0])
        body = target.editor.with_cache_options(outgoing.body, plan.implicit, ttl)
        outgoing.change(body, f"set {next((name for name in body if body[name] is not outgoing.body.get(name)), '')}")


def _write_extras(planned: Planned, outgoing: Outgoing, asks_usage: bool) -> None:
    editor, rules = planned.target.editor, planned.target.rules
    if planned.given.appended is not None and (betas := list(filter(None, [rules.tool_beta, rules.effort_beta]))):
        words = f"added the betas {', '.join(betas)}"
        if not outgoing.change(editor.with_betas(outgoing.body, betas), words):
            outgoing.set_header(editor.beta_header, ",".join(betas), words)
    if rules.affinity_field:
        outgoing.set_key(rules.affinity_field, planned.past.routing_key)
    if rules.affinity_header:
        key = f"cw-{planned.past.routing_key:016x}"
        outgoing.set_header(rules.affinity_header, key, f"set the header {rules.affinity_header}")
    if asks_usage and rules.stream_usage:
        outgoing.hides_usage = outgoing.change(editor.with_stream_usage(outgoing.body), "asked for the stream's usage")
    if planned.target.diagnostics and rules.diagnostics:
        earlier = planned.match.previous or next(iter(planned.recent), None)
        compared = earlier.answer.response_id if earlier else None
        outgoing.change(editor.with_diagnostics(outgoing.body, compared), "asked for a diagnosis")
