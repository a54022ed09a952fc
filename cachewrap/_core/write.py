"""Writes a plan into the request that is sent: its markers, and the few fields that a provider's cache goes by."""

from dataclasses import dataclass, field, replace

from cachewrap._core.pipeline import Barred, Preparation, Target
from cachewrap._core.plan.planner import Plan
from cachewrap._core.prompt.blocks import digest
from cachewrap._core.prompt.editor import FIRST_MESSAGE, Json


@dataclass(slots=True)
class Request:
    body: Json
    headers: dict[str, str] = field(default_factory=dict)
    changes: list[str] = field(default_factory=list)
    hides_usage: bool = False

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
    request, options = Request(body), target.options
    if options.scope is not None and target.rules.scope_field and options.mode == "on" and body:
        request.set_key(target.rules.scope_field, digest(options.scope))
    return request


def write(prepared: Preparation, plan: Plan, asks_usage: bool = False) -> Request:
    dialect, rules, options, changes = prepared.dialect, prepared.rules, prepared.options, list(prepared.changes)
    draft = prepared.prompt.mark(plan.markers, changes) if plan.markers else prepared.sent
    request = Request(draft.body(keep_strings=rules.caching != "markers"), {}, changes)
    if prepared.steers:
        _write_lifetime(prepared, plan, request)
    if prepared.barred < Barred.ALL_BUT_SCOPE:
        if rules.affinity_field:
            request.set_key(rules.affinity_field, prepared.visit.affinity)
        if rules.affinity_header:
            request.headers[rules.affinity_header] = f"cw-{prepared.visit.affinity:016x}"
            changes.append(f"set the header {rules.affinity_header}")
        if asks_usage and rules.stream_usage:
            request.hides_usage = request.change(
                dialect.with_stream_usage(request.body), "asked for the stream's usage"
            )
        if options.diagnostics and rules.diagnostics:
            earlier = prepared.earlier or next(iter(prepared.recent), None)
            asking = dialect.with_diagnostics(request.body, earlier.response_id if earlier else None)
            request.change(asking, "asked for a diagnosis")
    if options.scope is not None and rules.scope_field and prepared.barred < Barred.EVERYTHING:
        request.set_key(rules.scope_field, digest(options.scope))
    return request


def _write_lifetime(prepared: Preparation, plan: Plan, request: Request) -> None:
    rules, asked = prepared.rules, prepared.options.ttl
    if asked != "auto" and (used := {rules.ttl(lifetime) for lifetime in plan.markers.values()} - {asked}):
        request.changes.append(f"used {min(used)} where {asked} was asked for, to keep the request valid")
    if rules.implicit_marker and (prepared.previous_id or prepared.planner.may_be_cached(prepared.prompt.end)):
        ttl = rules.stated_ttl(rules.choices(asked)[0])
        request.change(
            prepared.dialect.with_cache_options(request.body, plan.implicit, ttl), "set prompt_cache_options"
        )


def warm_up(prepared: Preparation, plan: Plan, has_placeholder: bool = False) -> Request:
    """A request that writes or renews what the plan marks, with as little output as the endpoint allows."""
    dialect, rules, request = prepared.dialect, prepared.rules, write(prepared, plan)
    if prepared.endpoint.needs_output:
        rules = replace(rules, zero_output=False)
    if has_placeholder and rules.implicit_marker and rules.zero_output:
        # This API warms without a turn, and its own marker would otherwise land on the placeholder.
        messages = dialect.rows(request.body)[FIRST_MESSAGE : -1 - len(prepared.planned.late)]
        request.body = dialect.with_section(request.body, FIRST_MESSAGE, messages)
    request.body = dialect.warm_up(request.body, rules)
    return request


def renewal(prepared: Preparation, stop: int, has_placeholder: bool) -> Request:
    """A warm-up of a call's own prompt, up to a position."""
    lifetime = next((life for at, life, _ in prepared.visit.entries if at >= stop), prepared.rules.default_lifetime)
    plan = prepared.planner.warm(stop, lifetime) if prepared.steers else prepared.result
    return warm_up(prepared, plan, has_placeholder)
