"""Says why a call read less than it could have. The provider's counters decide whether it did; digests say where."""

import re
from dataclasses import replace
from typing import NamedTuple

from cachewrap._base.data import common_length
from cachewrap._base.stats import Miss, PromptMap, Reason
from cachewrap._base.usage import Usage
from cachewrap._core.layout.movable import Movable
from cachewrap._core.plan.match import common_prefix
from cachewrap._core.plan.memory import PastRequest
from cachewrap._core.plan.rates import Kind
from cachewrap._core.prompt.editor import SYSTEM, TOOLS
from cachewrap._core.prompt.lines import Outline
from cachewrap._core.stages import Planned

NOTICEABLE = 200
"""Fewer lost tokens than this, or than a twentieth of what could have been read, are not a miss."""

FIXES: dict[Reason, str] = {
    "first_use": "Nothing is wrong; call cachewrap.prewarm beforehand if the first call must hit too.",
    "below_minimum": "Put more of the shared text in the prompt, or use a model with a lower minimum.",
    "expired": "No lifetime here covers such a pause; keep_alive=True does, inside a step.",
    "tools_changed": "Send the same tools in the same order every time, and restrict them with tool_choice.",
    "system_changed": "Move that text to the end of the prompt, or declare it with volatile=r'^<its label>.*'.",
    "message_changed": "Append to the history rather than editing it.",
    "key_order": "Store the history and tools in a form that keeps the order of JSON keys.",
    "history_trimmed": "Trim rarely and in large steps, so that the start stays the same for many turns.",
    "setting_changed": "Keep that setting the same for the whole conversation.",
    "beyond_lookback": "Mark the end of the previous request too, or leave cachewrap a free breakpoint slot.",
    "too_early": "Raise hold, or call cachewrap.prewarm before the burst.",
    "route_switched": "Keep a conversation on one model, key and endpoint.",
    "unsupported": "If this model does cache, name what is behind it with model= or provider=.",
    "unmarked": 'With mode="on", cachewrap writes a prefix once it is seen to come back.',
    "provider_miss": "Nothing in the request needs fixing; check that no gateway spreads calls over accounts.",
    "unknown": "Turn on diagnostics=True to ask the provider, where it has that.",
}
CHANGES: set[Reason] = {
    *("tools_changed", "system_changed", "message_changed", "key_order", "history_trimmed"),
    *("setting_changed", "route_switched"),
}
"""The reasons that mean the caller changed something."""
_DIAGNOSED: dict[str, Reason] = {
    "model_changed": "route_switched",
    "tools_changed": "tools_changed",
    "system_changed": "system_changed",
    "messages_changed": "message_changed",
    "input_changed": "message_changed",
    "context_compacted": "history_trimmed",
}


def miss(reason: Reason, detail: str, tokens: float = 0, place: str | None = None) -> Miss:
    return Miss(reason=reason, detail=detail, fix=FIXES[reason], tokens=round(tokens), place=place)


def with_diagnosis(found: Miss, verdict: str) -> Miss:
    """The provider's own verdict decides where we have none, and is quoted beside ours otherwise."""
    reason = _DIAGNOSED.get(verdict) or ("setting_changed" if verdict.endswith("_changed") else None)
    if reason and found.reason in ("unknown", "provider_miss"):
        return miss(reason, f"the provider reports {verdict}", found.tokens)
    return replace(found, detail=f"{found.detail}; the provider reports {verdict}") if reason else found


class Explanation(NamedTuple):
    miss: Miss | None
    broke_at: int | None
    """The position of the change that cost the cache."""


def explain(planned: Planned, usage: Usage, sent: float) -> Explanation:
    explainer = _Explainer(planned, usage)
    return Explanation(explainer.explain(sent), explainer.broke_at)


def prompt_map(planned: Planned, usage: Usage, broke_at: int | None) -> PromptMap:
    prompt, plan = planned.prompt, planned.plan
    scale = usage.total / prompt.end if usage.total else planned.tokens_per_byte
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
        self.planned, self.usage, self.given, self.match = planned, usage, planned.given.draft, planned.match
        self.prompt, self.rules, self.past = planned.prompt, planned.prompt.rules, planned.past
        self.read, self.per_byte = usage.read or 0, (usage.total or 0) / self.prompt.end
        self.broke_at: int | None = None

    def explain(self, sent: float) -> Miss | None:
        prompt, match, rules, usage = self.prompt, self.match, self.rules, self.usage
        if not usage.total or (self.read and match.situation == Kind.APPENDED and not self._lost(match.end)):
            return None
        untouched = not self.read and not usage.written
        if untouched and (
            rules.caching == "none" or (rules.caching == "unknown" and not self.planned.traffic.endpoint.has_hit)
        ):
            return miss("unsupported", "no prompt cache is known for this model at this endpoint")
        if untouched and rules.caches and usage.total < rules.minimum:
            return miss("below_minimum", f"{usage.total:,} tokens is under this model's minimum of {rules.minimum:,}")

        for earlier, position in self._comparisons():
            is_costly = (position - match.end) * self.per_byte >= NOTICEABLE
            if is_costly and (tokens := self._lost(position)) and (found := self._change(earlier, tokens)):
                return found
        if tokens := self._lost(match.end):
            return self._unchanged(tokens, sent)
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

    def _comparisons(self) -> list[tuple[PastRequest, int]]:
        """Earlier requests that this one should have shared a prefix with, and how long a prefix."""
        prompt, same_tail = self.prompt, self.planned.same_tail
        if self.match.previous:
            return [(self.match.previous, prompt.reply_start)]
        pairs = [(past, prompt.head_end) for past in self.planned.recent]
        if same_tail and self._repeats(same_tail):
            pairs.insert(0, (same_tail, prompt.end))
        return [(past, stop) for past, stop in pairs if past.route == self.past.route or self._has_like_head(past)]

    def _repeats(self, other: PastRequest) -> bool:
        """The same turns behind another head, setting or route, rather than one question about another document."""
        prompt = self.prompt
        if other.end - other.head_end != prompt.end - prompt.head_end:
            return False
        is_elsewhere = other.endpoint != self.past.endpoint or other.settings != prompt.settings
        return is_elsewhere or common_prefix(prompt, other) < prompt.head_end

    def _has_like_head(self, earlier: PastRequest) -> bool:
        def lines(past: PastRequest) -> set[int]:
            head = (outline for index, outline in past.outlines.items() if past.ends[index] < past.head_end)
            return {line for outline in head for line in outline.lines}

        ours, theirs = lines(self.past), lines(earlier)
        return len(ours & theirs) > len(ours ^ theirs)

    def _change(self, earlier: PastRequest, tokens: float) -> Miss | None:
        prompt, past = self.prompt, self.past
        if earlier.endpoint != past.endpoint:
            what = "model" if earlier.model != past.model else "API key or endpoint"
            return miss("route_switched", f"the {what} differs from the previous request's", tokens, what)
        common = common_prefix(prompt, earlier)
        if common >= min(earlier.end, prompt.end):
            return None
        self.broke_at = common
        starts = {"tools": 0, "system": prompt.tools_end, "messages": prompt.head_end}
        for name, section in self.rules.resets.items():
            if earlier.settings.get(name) != prompt.settings.get(name) and starts[section] <= common:
                return miss("setting_changed", f"{name} changed", tokens, name)

        position = prompt.count(common) + 1
        ours, theirs = prompt.outline(position - 1), earlier.outlines.get(position - 1)
        line = common_length(ours.lines, theirs.lines) if theirs else 0
        if position == 1 and (prompt.tools_end or earlier.tools_end):
            reason, place, what = self._tools_change(ours, theirs, line)
        elif common < prompt.head_end and (span := self._changed_span(earlier)):
            return self._line_change(span, position, tokens)
        else:
            reason, place, what = self._text_change(earlier, position, ours, theirs, line)
        found = miss(reason, f"{place} {what}", tokens, place)
        return found if past.texts is None else self._with_text(found, earlier, position, line)

    def _changed_span(self, earlier: PastRequest) -> Movable | None:
        """The first line that was to move and that differs from the earlier request's."""
        layout = self.planned.arranged.layout
        if self.prompt.draft.rows is not self.given.rows:
            return None
        return next(
            (one for one in (*layout.to_end, *layout.late) if earlier.turn.values.get(one.key, one.value) != one.value),
            None,
        )

    def _line_change(self, span: Movable, position: int, tokens: float) -> Miss:
        place = span.place(self.given)
        fix = "cachewrap has seen that and now moves it, so later calls will hit."
        if self.prompt.ends[position] == self.prompt.head_end and self.match.situation == Kind.STUCK:
            fix = 'Here it can only go to the end of the system prompt; reorder="anywhere" lets it follow the history.'
        return replace(miss("system_changed", f"{place} changed", tokens, place), fix=fix)

    def _tools_change(self, ours: Outline, theirs: Outline | None, index: int) -> tuple[Reason, str, str]:
        sent, now, before = self.prompt.draft.parts(TOOLS), ours.lines, theirs.lines if theirs else ()
        index = self.given.parts(TOOLS).index(sent[index]) if index < len(sent) else index
        place = self.given.editor.place(TOOLS, index if now and before else None)
        if sorted(now) == sorted(before):
            return "tools_changed", place, "is in another place in the list"
        if theirs and ours.unordered == theirs.unordered != 0:
            return "key_order", place, "has its JSON keys in another order"
        added = len(now) - len(before) if now and before else 0
        return "tools_changed", place, "was added" if added > 0 else "was removed" if added else "changed"

    def _text_change(
        self, earlier: PastRequest, position: int, ours: Outline, theirs: Outline | None, line: int
    ) -> tuple[Reason, str, str]:
        prompt = self.prompt
        head, earlier_head = prompt.count(prompt.head_end), earlier.ends.index(earlier.head_end)
        if head < position <= earlier_head:
            return "system_changed", self.given.editor.place(SYSTEM, None), "was shortened"
        if theirs and ours.unordered == theirs.unordered != 0:
            return "key_order", self._place(position, None), "has its JSON keys in another order"
        turns_before, turns_now = len(earlier.ends) - 1 - earlier_head, prompt.count(prompt.reply_start) - head
        if position > head and self.match.previous and turns_before > turns_now:
            return "history_trimmed", self._place(position, None), "no longer follows the same history"
        has_lines = theirs and max(len(ours.lines), len(theirs.lines)) > 1
        place = self._place(position, line if has_lines else None)
        return "system_changed" if position <= head else "message_changed", place, "changed"

    def _place(self, position: int, line: int | None) -> str:
        """In terms of the request as the caller wrote it, before anything was moved or cut."""
        prompt, given = self.prompt, self.given
        row, part, _ = prompt.locate(prompt.ends[position])
        if row in prompt.draft.edited or prompt.draft.rows is not given.rows:
            lines = [text.decode(errors="replace") for text in prompt.lines(position - 1)]
            wanted = next((text for text in lines[line or 0 :] if text.strip()), lines[0])
            row -= len(prompt.draft.rows) - len(given.rows)
            for row_there, part_there, text in given.texts([row, *range(SYSTEM, given.head_rows)]):
                if (found := f"\n{text}\n".find(f"\n{wanted}\n")) >= 0:
                    row, part, line = row_there, part_there, text.count("\n", 0, found) if "\n" in text else None
                    break
        content = given.contents[row]
        is_whole = isinstance(content, str) or not content or content[0] is given.rows[row]
        return given.editor.place(row, None if is_whole else part) + ("" if line is None else f", line {line + 1}")

    def _with_text(self, found: Miss, earlier: PastRequest, position: int, line: int) -> Miss:
        both = ((earlier.texts or {}).get(position - 1, b"").split(b"\n"), self.prompt.lines(position - 1))
        before, after = (b"".join(lines[line : line + 1]).decode(errors="ignore") for lines in both)
        same = common_length(before, after)
        text = " -> ".join(side[max(same - 60, 0) : same + 60] for side in (before, after))
        # The pattern quotes the prompt, so it goes with the text, which is never logged.
        if found.reason == "system_changed" and (label := re.match(r"\D{3,40}", after[:same])):
            pattern = re.escape(label[0]).replace("\\ ", " ")
            text += f" (volatile pattern: ^{pattern}.*)"
        return replace(found, text=text)

    def _unchanged(self, tokens: float, sent: float) -> Miss:
        match, plan, rules = self.match, self.planned.plan, self.rules
        if plan.read and self._lost(plan.read):
            writer = match.last_sender(plan.read)
            if writer.ready is None or writer.ready > sent:
                return miss("too_early", "sent before the first write of this prefix was readable", tokens)
            return miss("provider_miss", "the provider missed a prefix that had not changed", tokens)
        if match.entries and self._lost(match.entries[-1][0]):
            place = self._place(self.prompt.count(match.entries[-1][0]), None)
            return miss("beyond_lookback", f"the cached prefix ends at {place}, beyond the lookback", tokens, place)
        if match.lapsed and self._lost(match.lapsed[-1][0]):
            _, lifetime, expires, *_ = match.lapsed[0]
            idle = self.past.time - expires + lifetime
            found = miss(
                "expired", f"the entry expired: idle for {_duration(idle)}, kept for {rules.ttl(lifetime)}", tokens
            )
            longer = next((life for life in rules.premiums if life > idle), None)
            return (
                replace(found, fix=f'Use ttl="{rules.ttl(longer)}", or keep_alive=True inside a step.')
                if longer
                else found
            )
        if not rules.caches:
            return miss("unknown", "an unchanged prefix was not read, and this endpoint's rules are not known", tokens)
        if rules.caching == "markers" and not self.prompt.markable_at(match.end):
            place = self._place(self.prompt.count(match.end), None).partition("[")[0]
            fix = 'Put the shared text in an opening message, or set reorder="anywhere".'
            return replace(miss("unmarked", f"{place} cannot carry a marker", tokens, place), fix=fix)
        if any(position <= match.end and self._lost(position) for position in plan.writes):
            return miss("first_use", "this prefix is shared for the first time, and has now been written", tokens)
        return miss("unmarked", "this prefix was sent before, but no breakpoint wrote it", tokens)


def _duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"
