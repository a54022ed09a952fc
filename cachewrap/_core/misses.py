"""Says why a call read less than it could have. The provider's counters decide whether it did; digests say where."""

from copy import replace
from typing import NamedTuple

from cachewrap._base.stats import Miss, PromptMap, Reason
from cachewrap._base.usage import Usage
from cachewrap._core.changes import CHANGES, Change, miss, place_at
from cachewrap._core.editor import SYSTEM
from cachewrap._core.memory import Entry, PastRequest
from cachewrap._core.pipeline import Planned
from cachewrap._core.rates import Relation

NOTICEABLE, NOTICEABLE_SHARE = 200, 0.05
"""A loss of fewer tokens than this, or of less than this share of what could have been read, is no miss."""
ROUGHLY = 1.15
"""The tokens in a part of a prompt are estimated from its bytes, and may be overstated this much."""
_UNMARKABLE = "Put the shared text in an opening message."
_DIAGNOSED: dict[str, Reason] = {
    "model_changed": "route_switched",
    "tools_changed": "tools_changed",
    "system_changed": "system_changed",
    "messages_changed": "message_changed",
    "input_changed": "message_changed",
    "context_compacted": "history_trimmed",
}


class Explanation(NamedTuple):
    miss: Miss | None
    broke_at: int | None
    """The position of the change that cost the cache."""
    changed_blocks: list[int]
    """The block of that change, counted from both ends, for the route to remember."""


def explain(planned: Planned, usage: Usage, sent: float, if_on: Planned | None = None) -> Explanation:
    """In observe mode, `if_on` is the call as mode "on" would have planned it."""
    explainer = _Explainer(planned, usage, if_on or planned)
    found, change = explainer.explain(sent), explainer.change
    if found and found.tokens and planned.arranged.is_bound and planned.target.rules.caching == "unknown":
        alias = "No rule knows this model, so nothing is moved or cut for it: name it with model=."
        found = replace(found, fix=f"{alias} {found.fix}".strip())
    if not (found and change) or found.reason == "route_switched":
        return Explanation(found, None, [])
    return Explanation(found, change.position, change.blocks if change.runs else [])


def with_diagnosis(found: Miss, verdict: str) -> Miss:
    """The provider's own verdict decides where we have none, and is quoted beside ours otherwise."""
    reason = _DIAGNOSED.get(verdict) or ("setting_changed" if verdict.endswith("_changed") else None)
    if reason and found.reason in ("unknown", "provider_miss"):
        return miss(reason, f"the provider reports {verdict}", found.tokens)
    return replace(found, detail=f"{found.detail}; the provider reports {verdict}") if reason else found


def with_dropped_reasoning(found: Miss | None, count: int) -> Miss:
    """Lost reasoning changes the answer as well as the bill, so it comes before the change that caused it."""
    detail = f"the provider dropped {count} earlier reasoning {'item' if count == 1 else 'items'}"
    if found and found.reason in CHANGES:
        return replace(found, reason="reasoning_dropped", detail=f"{found.detail}, and {detail}")
    return miss("reasoning_dropped", detail, found.tokens if found else 0)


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
    def __init__(self, planned: Planned, usage: Usage, if_on: Planned) -> None:
        self.planned = planned
        self.if_on = if_on
        self.usage = usage
        self.prompt = planned.prompt
        self.rules = planned.prompt.rules
        self.match = planned.match
        self.past = planned.past
        self.read = usage.read or 0
        self.uncached = planned.prompt.uncached_bytes
        measured = (usage.total or 0) / (self.prompt.end + self.uncached)
        self.per_byte = planned.tokens_per_byte if usage.passes else measured
        self.change: Change | None = None

    def explain(self, sent: float) -> Miss | None:
        prompt, match, rules, usage = self.prompt, self.match, self.rules, self.usage
        if not usage.total or (self.read and usage.passes):  # each pass counts its reads again
            return None
        untouched = not self.read and not usage.written
        if untouched and (
            rules.caching == "none" or (rules.caching == "unknown" and not self.planned.traffic.endpoint.has_hit)
        ):
            return miss("unsupported", "no prompt cache is known for this model at this endpoint")
        if untouched and rules.caches and usage.total < rules.minimum:
            return miss("below_minimum", f"{usage.total:,} tokens is under this model's minimum of {rules.minimum:,}")

        if self.read and self._has_read_its_entry(sent):
            self.read = round(self.planned.plan.read * self.per_byte)
        if match.relation != Relation.APPENDED and (found := self._changed()):
            return found
        if tokens := self._lost(match.end):
            return self._unchanged(tokens, sent)
        if self.uncached * self.per_byte >= NOTICEABLE and self.planned.recent:
            place = prompt.draft.editor.place(SYSTEM, None)
            detail = f"this model puts {place} after the input, where they are never cached"
            fix = "Send that text as an opening developer message instead."
            return miss("unmarked", detail, self.uncached * self.per_byte, place, fix)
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

    def _has_read_its_entry(self, sent: float) -> bool:
        """Bytes are a poor measure of tokens, so a read is taken to be the one expected unless something shows not."""
        position = self.planned.plan.read
        if self.read >= position * self.per_byte or self.rules.late_tools:
            return False
        writer = self.match.last_sender(position)
        if writer.answer.cached and writer.entries and writer.entries[-1].position == position:
            return self.read >= writer.answer.cached / ROUGHLY
        return self._unread(0, sent).reason == "provider_miss"

    def _changed(self) -> Miss | None:
        """The change from an earlier request that cost most."""
        end = self.match.end
        if (self.prompt.end - end) * self.per_byte < NOTICEABLE:
            return None
        changes = [Change(self.planned, earlier) for earlier in self._comparisons()]
        for change in sorted(changes, key=lambda change: change.reusable, reverse=True):
            gained = (change.reusable - end) * self.per_byte
            is_costly = gained >= max(NOTICEABLE, change.reusable * self.per_byte * NOTICEABLE_SHARE)
            if is_costly and (tokens := self._lost(change.reusable)) and (found := change.describe(tokens)):
                self.change = change
                return found
        return None

    def _comparisons(self) -> list[PastRequest]:
        """Earlier requests whose text this one might have read, had it been arranged as they were."""
        if self.match.previous:
            return [self.match.previous]
        oldest = self.past.time - max(self.rules.premiums)
        return [
            past
            for past in dict.fromkeys(self.planned.recent)
            if past.time >= oldest and (past.endpoint == self.past.endpoint or past.head == self.past.head)
        ]

    def _unchanged(self, tokens: float, sent: float) -> Miss:
        prompt, match, plan, rules = self.prompt, self.match, self.planned.plan, self.rules
        if rules.late_tools and 0 < prompt.tools_end <= match.end < prompt.head_end:
            place, fix = place_at(self.planned, match.end), "Move that text to the first user message."
            detail = f"{place} changed, and this provider puts the tools behind it"
            return miss("system_changed", detail, tokens, place, fix)
        if plan.read and self._lost(plan.read):
            return self._unread(tokens, sent)
        if match.cached.entries and self._lost(match.cached.entries[-1].position):
            place = place_at(self.planned, match.cached.entries[-1].position - 1, has_line=False)
            return miss("beyond_lookback", f"the cached prefix ends at {place}, beyond the lookback", tokens, place)
        if match.cached.lapsed and self._lost(match.cached.lapsed[-1].position):
            return self._expired(match.cached.lapsed[0], tokens)
        if not rules.caches:
            return miss("unknown", "an unchanged prefix was not read, and this endpoint's rules are not known", tokens)
        return self._unwritten(tokens)

    def _unread(self, tokens: float, sent: float) -> Miss:
        """The entry was written, and we took it to be alive."""
        past, position = self.past, self.planned.plan.read
        writer = self.match.last_sender(position)
        if writer.ready is None or writer.ready > sent:
            return miss("too_early", "sent before the first write of this prefix was readable", tokens)
        if writer.betas != past.betas and (header := self.prompt.draft.editor.beta_header):
            return miss("setting_changed", f"the {header} header changed", tokens, header)
        if writer.answer.upstream and past.answer.upstream and writer.answer.upstream != past.answer.upstream:
            detail = f"the gateway went from {writer.answer.upstream} to {past.answer.upstream}"
            return miss("route_switched", detail, tokens, "upstream", "Have the gateway keep to one upstream provider.")
        size, least = round(position * self.per_byte), self.rules.minimum
        if not self.read and position < self.prompt.end and size < least * ROUGHLY:
            return miss("below_minimum", f"about {size:,} shared tokens may be under the minimum of {least:,}")
        return miss("provider_miss", "the provider missed a prefix that had not changed", tokens)

    def _expired(self, entry: Entry, tokens: float) -> Miss:
        rules, idle = self.rules, self.past.time - entry.touched
        longer = next((life for life in rules.premiums if life > idle), None)
        detail = f"the entry expired: idle for {_duration(idle)}, kept for {rules.ttl(entry.lifetime)}"
        if longer and any(lifetime < longer for _, lifetime in self.prompt.breakpoints):
            option = 'breakpoints="replace"'
            fix = f"Your own breakpoints last too short a time: add {option} to wrap, or give them a longer ttl."
            return replace(miss("expired", detail, tokens, fix=fix), option=option)
        fix = f'Use ttl="{rules.ttl(longer)}", or keep_alive=True inside a step.' if longer else ""
        return miss("expired", detail, tokens, fix=fix)

    def _unwritten(self, tokens: float) -> Miss:
        planned, prompt, end = self.planned, self.prompt, self.match.end
        if self.rules.caching == "markers" and not self.if_on.prompt.markable_at(end) and prompt.count(end):
            place = place_at(planned, end - 1, has_line=False).partition("[")[0]
            return miss("unmarked", f"{place} cannot carry a breakpoint", tokens, place, _UNMARKABLE)
        if any(position <= end and self._lost(position) for position in planned.plan.writes):
            return miss("first_use", "this prefix is shared for the first time, and has now been written", tokens)
        if self.if_on.adds_breakpoints and self._lost_between(self.if_on.prompt.cut_at(end), end):
            place = place_at(planned, end)
            fix = f"Pass the text as two blocks, the second starting at {place}."
            if not prompt.data(index := prompt.count(end))[: end - prompt.ends[index]].endswith(b"\n"):
                fix = f"Pass the text at {place} as two blocks, or put a line break ahead of the part that changes."
            if not prompt.markable_part(index):
                fix = _UNMARKABLE
            return miss("unmarked", f"the shared text ends inside a block, ahead of {place}", tokens, place, fix)
        is_ours_to_fix = self.if_on is not planned and (self.if_on.plan.read or self.if_on.plan.writes)
        fix = 'With mode="on", cachewrap writes this prefix.' if is_ours_to_fix else ""
        return miss("unmarked", "this prefix was sent before, but no breakpoint wrote it", tokens, fix=fix)

    def _lost_between(self, start: int, stop: int) -> bool:
        return (stop - start) * self.per_byte >= NOTICEABLE


def _duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"
