"""Says why a call read less than it could have. The provider's counters decide whether it did; digests say where."""

from typing import NamedTuple

from cachewrap._base.stats import Miss, PromptMap
from cachewrap._base.usage import Usage
from cachewrap._core.explain.changes import Change
from cachewrap._core.explain.places import place_of
from cachewrap._core.explain.reasons import miss
from cachewrap._core.plan.memory import Entry, PastRequest
from cachewrap._core.plan.rates import Kind
from cachewrap._core.prompt.editor import SYSTEM
from cachewrap._core.stages import Planned

NOTICEABLE = 200
"""Fewer lost tokens than this, or than a twentieth of what could have been read, are not a miss."""
ROUGHLY = 1.15
"""The tokens in a part of a prompt are estimated from its bytes, and may be overstated this much."""


class Explanation(NamedTuple):
    miss: Miss | None
    broke_at: int | None
    """The position of the change that cost the cache."""


def explain(planned: Planned, usage: Usage, sent: float) -> Explanation:
    explainer = _Explainer(planned, usage)
    return Explanation(explainer.explain(sent), explainer.broke_at)


def prompt_map(planned: Planned, usage: Usage, broke_at: int | None) -> PromptMap:
    prompt, plan = planned.prompt, planned.plan
    scale = usage.total / prompt.end if usage.total and not usage.passes else planned.tokens_per_byte
    breakpoints = {*plan.breakpoints, *dict(prompt.breakpoints), prompt.end * plan.implicit} - {0}
    return PromptMap(
        tools_end=round(prompt.tools_end * scale),
        system_end=round(prompt.head_end * scale),
        end=round(prompt.end * scale),
        stable_end=round(max(planned.match.end, broke_at or 0) * scale),
        breakpoints=tuple(sorted([round(position * scale) for position in breakpoints])),
        broke_at=None if broke_at is None else round(broke_at * scale),
    )


class _Explainer:
    def __init__(self, planned: Planned, usage: Usage) -> None:
        self.planned, self.usage, self.match, self.read = planned, usage, planned.match, usage.read or 0
        self.prompt, self.rules, self.past = planned.prompt, planned.prompt.rules, planned.past
        late = self.prompt.draft.texts([SYSTEM]) if self.rules.late_instructions else ()
        self.uncached = sum([len(text.encode()) for _, _, text in late])
        """The bytes that the provider puts behind every breakpoint."""
        measured = (usage.total or 0) / (self.prompt.end + self.uncached)
        self.per_byte = planned.tokens_per_byte if usage.passes else measured
        self.broke_at: int | None = None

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
        if match.situation != Kind.APPENDED and (found := self._changed()):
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
        if match.situation == Kind.ELSEWHERE:
            return miss("unknown", "this conversation's earlier requests did not pass through here")
        return miss("first_use", "first use of this prefix")

    def _lost(self, position: int) -> float:
        """The tokens up to a position that were not read, if they are enough to count."""
        tokens = position * self.per_byte
        lost = tokens - self.read
        return lost if tokens >= self.rules.minimum and lost >= max(NOTICEABLE, tokens / 20) else 0

    def _has_read_its_entry(self, sent: float) -> bool:
        """Bytes are a poor measure of tokens, so a read is taken to be the one expected unless something shows not."""
        position = self.planned.plan.read
        if self.read >= position * self.per_byte or self.rules.late_tools:
            return False
        writer = self.match.last_sender(position)
        if writer.cached and writer.entries and writer.entries[-1].position == position:
            return self.read >= writer.cached * 0.9
        return self._unread(0, sent).reason == "provider_miss"

    def _changed(self) -> Miss | None:
        """The change from an earlier request that cost most."""
        end = self.match.end
        if (self.prompt.end - end) * self.per_byte < NOTICEABLE:
            return None
        changes = [Change(self.planned, earlier) for earlier in self._comparisons()]
        for change in sorted(changes, key=lambda change: change.reusable, reverse=True):
            gained = (change.reusable - end) * self.per_byte
            is_costly = gained >= max(NOTICEABLE, change.reusable * self.per_byte / 20)
            if is_costly and (tokens := self._lost(change.reusable)) and (found := change.describe(tokens)):
                self.broke_at = None if found.reason == "route_switched" else change.position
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
            if past.time >= oldest and (past.endpoint == self.past.endpoint or past.turn.head == self.past.turn.head)
        ]

    def _unchanged(self, tokens: float, sent: float) -> Miss:
        prompt, match, plan, rules = self.prompt, self.match, self.planned.plan, self.rules
        if rules.late_tools and 0 < prompt.tools_end <= match.end < prompt.head_end:
            place, fix = self._place(match.end), "Move that text to the first user message."
            detail = f"{place} changed, and this provider puts the tools behind it"
            return miss("system_changed", detail, tokens, place, fix)
        if plan.read and self._lost(plan.read):
            return self._unread(tokens, sent)
        if match.entries and self._lost(match.entries[-1].position):
            place = place_of(self.planned, prompt.count(match.entries[-1].position - 1))
            return miss("beyond_lookback", f"the cached prefix ends at {place}, beyond the lookback", tokens, place)
        if match.lapsed and self._lost(match.lapsed[-1].position):
            return self._expired(match.lapsed[0], match.lapsed[0].expires - match.lapsed[0].lifetime, tokens)
        if not rules.caches:
            return miss("unknown", "an unchanged prefix was not read, and this endpoint's rules are not known", tokens)
        return self._unwritten(tokens)

    def _unread(self, tokens: float, sent: float) -> Miss:
        """The entry was written, and we took it to be alive."""
        past, position = self.past, self.planned.plan.read
        writer, entry = self.match.last_sender(position), next(e for e in self.match.entries if e.position == position)
        if writer.ready is None or writer.ready > sent:
            return miss("too_early", "sent before the first write of this prefix was readable", tokens)
        if writer.betas not in (None, past.betas):
            return miss("setting_changed", "the anthropic-beta header changed", tokens, "anthropic-beta")
        if writer.upstream and past.upstream and writer.upstream != past.upstream:
            detail = f"the gateway went from {writer.upstream} to {past.upstream}"
            return miss("route_switched", detail, tokens, "upstream", "Have the gateway keep to one upstream provider.")
        if past.time > entry.touched + entry.lifetime:
            return self._expired(entry, entry.touched, tokens)
        size, least = round(position * self.per_byte), self.rules.minimum
        if not self.read and position < self.prompt.end and size < least * ROUGHLY:
            return miss("below_minimum", f"about {size:,} shared tokens may be under the minimum of {least:,}")
        return miss("provider_miss", "the provider missed a prefix that had not changed", tokens)

    def _expired(self, entry: Entry, since: float, tokens: float) -> Miss:
        rules, idle = self.rules, self.past.time - since
        longer = next((life for life in rules.premiums if life > idle), None)
        detail = f"the entry expired: idle for {_duration(idle)}, kept for {rules.ttl(entry.lifetime)}"
        fix = f'Use ttl="{rules.ttl(longer)}", or keep_alive=True inside a step.' if longer else ""
        return miss("expired", detail, tokens, fix=fix)

    def _unwritten(self, tokens: float) -> Miss:
        planned, prompt, end, target = self.planned, self.prompt, self.match.end, self.planned.given.target
        if self.rules.caching == "markers" and not prompt.markable_at(end):
            place = place_of(planned, prompt.count(end - 1)).partition("[")[0]
            fix = 'Put the shared text in an opening message, or set reorder="anywhere".'
            return miss("unmarked", f"{place} cannot carry a breakpoint", tokens, place, fix)
        if any(position <= end and self._lost(position) for position in planned.plan.writes):
            return miss("first_use", "this prefix is shared for the first time, and has now been written", tokens)
        if planned.steers and prompt.is_inside(end) and not planned.arranged.may_edit:
            place = self._place(end)
            fix = f"Pass the text as two blocks, the second starting at {place}."
            if self.rules.binds_thinking and target.reorder and target.replays_thinking == "auto":
                fix += " If no reasoning is ever sent back, replays_thinking=False lets cachewrap do that."
            return miss("unmarked", f"the shared text ends inside a block, ahead of {place}", tokens, place, fix)
        fix = "Nothing is wrong: such text comes back too seldom here for a write to pay." if planned.steers else ""
        return miss("unmarked", "this prefix was sent before, but no breakpoint wrote it", tokens, fix=fix)

    def _place(self, position: int) -> str:
        block = self.prompt.count(position)
        line = self.prompt.blocks[block].count(b"\n", 0, position - self.prompt.ends[block])
        return place_of(self.planned, block, line)


def _duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"
