"""Says why a call read less than it could have, and what to do. The provider's counters decide whether it did."""

from collections.abc import Sequence
from copy import replace
from typing import NamedTuple

from cachewrap._base.stats import Miss, PromptMap, Reason
from cachewrap._base.usage import Evidence, Usage
from cachewrap._core import append_only
from cachewrap._core.changes import CHANGES, Change, Finding, place_at
from cachewrap._core.editor import SYSTEM, TOOLS
from cachewrap._core.memory import Entry, PastRequest
from cachewrap._core.pipeline import Planned
from cachewrap._core.rates import Relation

_MOVE = "Move what varies at {place} behind the identical text that follows it."
_ON_NEWEST_TURN = "Keep {place} as it was first sent. Add what changes to the newest turn, and leave it there."
CAUSES: dict[str, tuple[Reason, str]] = {
    # A conversation was changed.
    "tools_changed": ("tools_changed", "Send the same tools every time, with nothing in them that varies."),
    "tool moved": ("tools_changed", "Send the tools in the same order every time."),
    "tool added": ("tools_changed", "Send every tool that a conversation may need from its first request on."),
    "tool removed": ("tools_changed", "Keep sending that tool, and answer any call of it with an error."),
    "setting_changed": ("setting_changed", "Keep {place} the same in all calls that share a prefix."),
    "images": ("setting_changed", ""),
    "route_switched": ("route_switched", "Keep a conversation on one model, key and endpoint."),
    "system_changed": ("system_changed", _ON_NEWEST_TURN),
    "varies in conversation": ("out_of_order", _ON_NEWEST_TURN),
    "message_changed": ("message_changed", "Send earlier turns again exactly as they were first sent."),
    "inserted": ("message_changed", "Add new text to the newest turn, and leave it there."),
    "left out": ("message_changed", "Send earlier turns back whole, with their reasoning and their files."),
    "shortened": ("message_changed", "Leave old results and reasoning whole, or shorten many at once and seldom."),
    "reordered": ("message_changed", "Store calls and results in the order in which they were first sent."),
    "new id": ("message_changed", "Store each id with the history, rather than making it anew."),
    "signed URL": ("message_changed", "Sign each URL once for the whole conversation, or send the file itself."),
    "rider": ("message_changed", "Leave what was added to a turn in the history, as it was sent."),
    "same rider": ("out_of_order", "Send that text once, in the system prompt, rather than on each newest turn."),
    "key_order": ("key_order", "Store the history and the tools as the very JSON that was first sent."),
    "history_trimmed": ("history_trimmed", "Drop turns seldom and many at once, so that the rest stays the same."),
    "compacted": ("history_trimmed", ""),
    "printed": ("message_changed", "Send the conversation as it was, and ask for what you need in one more message."),
    # A request differs from the others of its route.
    "system differs": ("system_changed", _MOVE),
    "message differs": ("message_changed", ""),
    "out_of_order": ("out_of_order", _MOVE),
    "moved": ("system_changed", ""),
    "late tools": ("system_changed", "Move that text to the first user message."),
    # The provider changed the prompt.
    "cleared": ("history_trimmed", "Raise clear_at_least, so that more is cleared at once and less often."),
    "reasoning_dropped": ("reasoning_dropped", "Send all that is ahead of a turn's reasoning as it was sent then."),
    "foreign reasoning": ("reasoning_dropped", "Keep a conversation with one model, organization and end user."),
    "old reasoning": ("reasoning_dropped", ""),
    # Nothing changed.
    "first_use": ("first_use", ""),
    "below_minimum": ("below_minimum", ""),
    "unsupported": ("unsupported", "If this model does cache, name what is behind it with model= or provider=."),
    "expired": ("expired", ""),
    "short ttl": ("expired", "Add {option} to wrap."),
    "own short ttl": ("expired", "Your own breakpoints last too short a time: add {option} to wrap."),
    "not kept alive": ("expired", "Add {option} to wrap, and make these calls inside one step."),
    "beyond_lookback": ("beyond_lookback", "Mark the end of the previous request too."),
    "too_early": ("too_early", 'Let the first call\'s entry be written: use mode="on", and a longer hold.'),
    "upstream": ("route_switched", "Have the gateway keep to one upstream provider."),
    "provider_miss": ("provider_miss", ""),
    "not stored": ("provider_miss", "Add {option} to wrap."),
    "unmarked": ("unmarked", ""),
    "observed": ("unmarked", 'With mode="on", cachewrap writes this prefix.'),
    "unmarkable": ("unmarked", "Put the shared text in an opening message."),
    "uncut": ("unmarked", "Pass the text as two blocks, the second starting at {place}."),
    "one line": ("unmarked", "Pass the text at {place} as two blocks, or put a line break ahead of what changes."),
    "unknown": ("unknown", ""),
}
"""Each cause's reason, and its fix if it has one."""
OWN_FORMS = {
    ("tool added", "messages", "definitions"): "define it in a system message, with a tool_addition block.",
    ("tool added", "responses", "definitions"): "add it with an additional_tools item in the input.",
    ("tool added", "responses", "additions"): "add it with an additional_tools item in the input.",
    ("tool removed", "messages", "definitions"): "send a system message with a tool_removal block.",
    ("tool removed", "messages", "references"): "send a system message with a tool_removal block.",
    ("tool removed", "converse", "removals"): "send a system message with a toolRemoval block.",
    ("tool removed", "responses", "definitions"): "give tool_choice a list of allowed_tools.",
    ("tool removed", "responses", "additions"): "give tool_choice a list of allowed_tools.",
}
"""The provider's own way to change the tools and keep the cache, by cause, API and the rules' `tool_changes`."""
_APPENDABLE = {"tool added": "addition", "tool removed": "removal", "tools_changed": "redefinition"}

NOTICEABLE, NOTICEABLE_SHARE = 200, 0.05
"""A loss of fewer tokens than this, or of less than this share of what could have been read, is no miss."""
ROUGHLY, AT_WORST = 1.15, 3
"""The tokens in a part of a prompt are estimated from its bytes, and are overstated by up to so much."""
MOST_UPKEEP = 0.2
"""Keep-alive is offered only where its pings would cost less than this share of the loss."""
_DIAGNOSED = {
    "model_changed": "route_switched",
    "tools_changed": "tools_changed",
    "system_changed": "system_changed",
    "messages_changed": "message_changed",
    "input_changed": "message_changed",
    "context_compacted": "compacted",
}
_DROPPED = {"prefix": "reasoning_dropped", "turn_boundary": "old reasoning"}
_NO_EVIDENCE = Evidence()


class Explanation(NamedTuple):
    miss: Miss | None
    broke_at: int | None
    """The position of the change that cost the cache."""
    changed_blocks: list[int]
    """The block of that change, counted from both ends, for the route to remember."""


def miss(cause: str, detail: str, tokens: float = 0, place: str | None = None, option: str | None = None) -> Miss:
    reason, fix = CAUSES[cause]
    fix = fix.format(place=place or "that part", option=option)
    detail = detail.replace("{place}", place or "")
    return Miss(reason=reason, detail=detail, fix=fix, option=option, tokens=round(tokens), place=place)


def explain(
    planned: Planned, usage: Usage, sent: float, if_on: Planned | None = None, evidence: Evidence = _NO_EVIDENCE
) -> Explanation:
    """In observe mode, `if_on` is the call as mode "on" would have planned it."""
    explainer = _Explainer(planned, usage, sent, if_on or planned, evidence)
    found, change = explainer.explain(), explainer.change
    if evidence.dropped:
        found = _with_dropped_reasoning(found, evidence.dropped)
    if not found:
        return Explanation(None, None, [])
    if evidence.verdict.endswith(("_changed", "_compacted")):
        found = _with_verdict(found, evidence.verdict)
    if found.tokens and planned.arranged.is_bound and planned.target.rules.caching == "unknown":
        alias = "No rule knows this model, so nothing is moved or cut for it: name it with model=."
        found = replace(found, fix=f"{alias} {found.fix}".strip())
    if not change or found.reason == "route_switched":
        return Explanation(found, None, [])
    return Explanation(found, change.position, change.blocks if change.runs else [])


def _with_settings(found: Miss, settings: Sequence[Finding]) -> Miss:
    """Each changed setting would lose the cache by itself, so the miss names them all."""
    for setting in settings:
        if found.reason != "route_switched" and setting.place != found.place:
            other = miss(setting.cause, setting.detail, place=setting.place)
            found = replace(found, detail=f"{found.detail}, and {other.detail}", fix=f"{found.fix} {other.fix}".strip())
    return found


def _with_verdict(found: Miss, verdict: str) -> Miss:
    """The provider's own verdict decides where we have none, and is quoted beside ours otherwise."""
    if found.reason in ("unknown", "provider_miss"):
        return miss(_DIAGNOSED.get(verdict, "setting_changed"), f"the provider reports {verdict}", found.tokens)
    return replace(found, detail=f"{found.detail}; the provider reports {verdict}")


def _with_dropped_reasoning(found: Miss | None, reasons: Sequence[str]) -> Miss | None:
    """Lost reasoning changes the answer as well as the bill, so it comes before the change that caused it."""
    detail = f"the provider dropped {len(reasons)} of the earlier reasoning items ({reasons[0]})"
    if found and found.reason in CHANGES:
        return replace(found, reason="reasoning_dropped", detail=f"{found.detail}, and {detail}")
    cause = _DROPPED.get(reasons[0].removesuffix("_mismatch").removesuffix("_binding"), "foreign reasoning")
    if cause == "reasoning_dropped" or (found and found.reason == "provider_miss"):
        return miss(cause, detail, found.tokens if found else 0)
    return found


def prompt_map(planned: Planned, usage: Usage, broke_at: int | None) -> PromptMap:
    prompt, plan = planned.prompt, planned.plan
    scale = usage.total / prompt.end if usage.total and not usage.passes else planned.tokens_per_byte
    breakpoints = {*plan.breakpoints, *dict(prompt.breakpoints), prompt.end if plan.implicit else 0} - {0}
    return PromptMap(
        tools_end=round(prompt.tools_end * scale),
        system_end=round(prompt.head_end * scale),
        end=round(prompt.end * scale),
        stable_end=round(max(planned.match.end, broke_at or 0) * scale),
        breakpoints=tuple(sorted([round(position * scale) for position in breakpoints])),
        broke_at=None if broke_at is None else round(broke_at * scale),
        sends_reasoning=planned.traffic.route.has_sent_reasoning,
    )


class _Explainer:
    def __init__(self, planned: Planned, usage: Usage, sent: float, if_on: Planned, evidence: Evidence) -> None:
        self.planned = planned
        self.usage = usage
        self.sent = sent
        self.if_on = if_on
        self.evidence = evidence
        self.prompt = planned.prompt
        self.rules = planned.prompt.rules
        self.match = planned.match
        self.past = planned.past
        self.read = (usage.read or 0) + evidence.cleared
        """What the provider cleared from the prompt is no loss, so it counts as read."""
        self.uncached = planned.prompt.uncached_bytes
        measured = ((usage.total or 0) + evidence.cleared) / (self.prompt.end + self.uncached)
        self.per_byte = planned.tokens_per_byte if usage.passes else measured
        self.change: Change | None = None

    def explain(self) -> Miss | None:
        prompt, match, rules, usage = self.prompt, self.match, self.rules, self.usage
        if not usage.total or (self.read and usage.passes):  # each pass counts its reads again
            return None
        if self.read and match.relation == Relation.APPENDED and not (self.uncached or self._lost(match.end)):
            return None
        untouched = not self.read and not usage.written
        if untouched and (
            rules.caching == "none" or (rules.caching == "unknown" and not self.planned.traffic.endpoint.has_hit)
        ):
            return miss("unsupported", "no prompt cache is known for this model at this endpoint")
        if untouched and rules.caches and usage.total < rules.minimum:
            return miss("below_minimum", f"{usage.total:,} tokens is under this model's minimum of {rules.minimum:,}")

        if self.read < min(rules.minimum, NOTICEABLE):  # a chat template's first tokens are in every prompt
            self.read = 0
        elif self._has_read_its_entry():
            self.read = round(self.planned.plan.read * self.per_byte)
        if match.relation != Relation.APPENDED and (found := self._changed()):
            return found
        if tokens := self._lost(match.end):
            return self._unchanged(tokens)
        if self.uncached * self.per_byte >= NOTICEABLE and self.planned.recent:
            detail = "this model puts {place} after the input, where they are never cached"
            return miss("unmarkable", detail, self.uncached * self.per_byte, prompt.draft.editor.place(SYSTEM, None))
        if self.read:
            return None
        if untouched and rules.caches and match.end and match.end >= prompt.head_end:
            size = round(match.end * self.per_byte)
            return miss("below_minimum", f"about {size:,} shared tokens is under the minimum of {rules.minimum:,}")
        if match.relation == Relation.ELSEWHERE:
            return miss("unknown", "this conversation's earlier requests did not pass through here")
        return miss("first_use", "first use of this prefix")

    def _lost(self, position: int) -> float:
        """The tokens up to a position that were not read, if they are enough to count."""
        tokens = position * self.per_byte
        lost = tokens - self.read
        return lost if tokens >= self.rules.minimum and lost >= max(NOTICEABLE, tokens * NOTICEABLE_SHARE) else 0

    def _has_read_its_entry(self) -> bool:
        """Bytes are a poor measure of tokens, so a read is taken to be the one expected unless something shows not."""
        position = self.planned.plan.read
        if not self.read < position * self.per_byte < self.read * AT_WORST or self.rules.late_tools:
            return False
        writer = self.match.last_sender(position)
        if self.evidence.cleared or self.evidence.dropped:
            return False
        if writer.answer.cached and writer.entries and writer.entries[-1].position == position:
            return self.read >= writer.answer.cached / ROUGHLY
        return self._unread(0).reason == "provider_miss"

    # The request changed

    def _changed(self) -> Miss | None:
        """The change from an earlier request that cost most."""
        changes = [Change(self.planned, earlier) for earlier in self._comparisons()]
        for change in sorted(changes, key=lambda change: change.reusable, reverse=True):
            gained = (change.reusable - self.match.end) * self.per_byte
            is_costly = gained >= max(NOTICEABLE, change.reusable * self.per_byte * NOTICEABLE_SHARE)
            # However little follows a change, it loses the entry at the end of the previous request.
            is_costly = is_costly or (change.continues and not self._lost(self.planned.plan.read))
            if is_costly and (finding := change.find()) and (tokens := self._lost(change.reusable)):
                self.change = change
                found = self._with_fix(finding, change, tokens)
                return _with_settings(found, change.settings)
        return None

    def _comparisons(self) -> list[PastRequest]:
        """Earlier requests whose text this one might have read, had it been arranged as they were."""
        oldest = self.past.time - max(self.rules.premiums)
        if previous := self.match.previous:
            has_lapsed = previous.entries and previous.entries[-1].expires < self.past.time
            return [] if has_lapsed and self.match.cached.lapsed else [previous]
        if (self.prompt.end - self.match.end) * self.per_byte < NOTICEABLE:
            return []
        return [
            past
            for past in dict.fromkeys(self.planned.recent)
            if past.time >= oldest and (past.endpoint == self.past.endpoint or past.head == self.past.head)
        ]

    def _with_fix(self, finding: Finding, change: Change, tokens: float) -> Miss:
        found = miss(finding.cause, finding.detail, tokens, finding.place)
        fix = found.fix
        if form := OWN_FORMS.get((finding.cause, self.planned.target.editor.name, self.rules.tool_changes)):
            fix = f"Leave the tools as they were, and {form}"
        if fix and change.may_be_declared():
            fix += " Or declare that line with volatile=; show_text=True gives the pattern."
        is_quoted = self.past.texts is not None and found.reason not in ("route_switched", "setting_changed")
        found = replace(found, fix=fix, text=change.text() if is_quoted else None)
        kind = "effort" if str(finding.place).endswith("effort") else _APPENDABLE.get(finding.cause)
        return self._with_append_only(found, kind, change.earlier) if kind and change.continues else found

    def _with_append_only(self, found: Miss, kind: str, earlier: PastRequest) -> Miss:
        """Says why that option did not help; or names it, since the first change may come with no dry run."""
        draft, before = self.planned.given.draft, earlier.blocks.digests
        obstacle = append_only.obstacle({kind}, draft, self.rules)
        if self.planned.target.append_only and self.planned is self.if_on:
            why = obstacle or "it does not cover this request, or did not know the conversation"
            return replace(found, detail=f"{found.detail}, and append_only=True could not say so: {why}")
        is_the_only_change = self.prompt.blocks.digests[1 : len(before)] == before[1:]
        has_only_functions = all(map(draft.editor.is_function, draft.parts(TOOLS)))
        if obstacle or not (is_the_only_change and has_only_functions and append_only.applies(draft, self.rules)):
            return found
        return replace(found, option="append_only=True", fix=f"Add append_only=True to wrap. Otherwise: {found.fix}")

    # The request did not change

    def _unchanged(self, tokens: float) -> Miss:
        prompt, match, plan, rules = self.prompt, self.match, self.planned.plan, self.rules
        if rules.late_tools and 0 < prompt.tools_end <= match.end < prompt.head_end:
            detail = "{place} changed, and this provider puts the tools behind it"
            return miss("late tools", detail, tokens, place_at(self.planned, match.end))
        if plan.read and self._lost(plan.read):
            return self._unread(tokens)
        if match.cached.entries and self._lost(match.cached.entries[-1].position):
            place = place_at(self.planned, match.cached.entries[-1].position - 1, has_line=False)
            return miss("beyond_lookback", "the cached prefix ends at {place}, beyond the lookback", tokens, place)
        if match.cached.lapsed and self._lost(match.cached.lapsed[-1].position):
            return self._expired(match.cached.lapsed[0], tokens)
        if not rules.caches:
            return miss("unknown", "an unchanged prefix was not read, and this endpoint's rules are not known", tokens)
        return self._unwritten(tokens)

    def _unread(self, tokens: float) -> Miss:
        """The entry was written, and we took it to be alive."""
        prompt, past, position = self.prompt, self.past, self.planned.plan.read
        writer = self.match.last_sender(position)
        if self.evidence.cleared:
            return miss("cleared", "the provider's context editing cleared earlier turns", tokens, "context_management")
        if (writer.ready is None or writer.ready > self.sent) and not self.evidence.has_waited:
            return miss("too_early", "sent before the first write of this prefix was readable", tokens)
        header = prompt.draft.editor.beta_header if writer.betas != past.betas else ""
        if setting := header or next(prompt.settings_unlike(writer.settings), ""):
            return miss("setting_changed", "{place} changed", tokens, setting)
        if writer.answer.upstream and past.answer.upstream and writer.answer.upstream != past.answer.upstream:
            detail = f"the gateway went from {writer.answer.upstream} to {past.answer.upstream}"
            return miss("upstream", detail, tokens, "upstream")
        size, least = round(position * self.per_byte), self.rules.minimum
        if not self.read and position < prompt.end and size < least * ROUGHLY:
            return miss("below_minimum", f"about {size:,} shared tokens may be under the minimum of {least:,}")
        detail = (
            "the provider missed a prefix that had not changed: it was evicted, or is on another machine or account"
        )
        # A stored cache turns the implicit one off, so it must hold most of the prompt, and that one must keep missing.
        stored = position if self.match.relation == Relation.OPENING else prompt.head_end
        keeps_missing = writer.match >= position and not writer.answer.read
        if self.rules.storage_price and keeps_missing and 2 * stored > prompt.end:
            return miss("not stored", detail, tokens, option="stored_caches=True")
        return miss("provider_miss", detail, tokens)

    def _expired(self, entry: Entry, tokens: float) -> Miss:
        rules, request, idle = self.rules, self.planned.given.request, self.past.time - entry.touched
        detail = f"the entry expired: idle for {idle / 60:,.0f} min, kept for {rules.ttl(entry.lifetime)}"
        if longer := next((life for life in rules.premiums if life > idle), None):
            if any(lifetime < longer for _, lifetime in self.prompt.breakpoints):
                return miss("own short ttl", detail, tokens, option='breakpoints="replace"')
            return miss("short ttl", detail, tokens, option=f'ttl="{rules.ttl(longer)}"')
        pings = idle // entry.lifetime * rules.read
        would_pay = pings <= (rules.premiums[rules.default_lifetime] - rules.read) * MOST_UPKEEP
        if would_pay and not request.kept_alive and request.target.editor.warms_cheaply(request.body):
            return miss("not kept alive", detail, tokens, option="keep_alive=True")
        return miss("expired", detail, tokens)

    def _unwritten(self, tokens: float) -> Miss:
        planned, prompt, end = self.planned, self.prompt, self.match.end
        if self.rules.caching == "markers" and not self.if_on.prompt.markable_at(end) and prompt.count(end):
            place = place_at(planned, end - 1, has_line=False).partition("[")[0]
            return miss("unmarkable", "{place} cannot carry a breakpoint", tokens, place)
        if any(position <= end and self._lost(position) for position in planned.plan.writes):
            return miss("first_use", "this prefix is shared for the first time, and has now been written", tokens)
        if self.if_on.adds_breakpoints and (end - self.if_on.prompt.cut_at(end)) * self.per_byte >= NOTICEABLE:
            index = prompt.count(end)
            cause = "uncut" if prompt.data(index)[: end - prompt.ends[index]].endswith(b"\n") else "one line"
            detail = "the shared text ends inside a block, ahead of {place}"
            return miss(cause if prompt.markable_part(index) else "unmarkable", detail, tokens, place_at(planned, end))
        is_ours_to_fix = self.if_on is not planned and (self.if_on.plan.read or self.if_on.plan.writes)
        detail = "this prefix was sent before, but no breakpoint wrote it"
        return miss("observed" if is_ours_to_fix else "unmarked", detail, tokens)
