"""Says why a call read less than it could have. The provider's counters decide whether it did; digests say where."""

import re
from array import array
from collections.abc import Callable
from dataclasses import replace
from zlib import crc32

from xxhash import xxh3_64_digest

from .._stats import Miss, Reason
from .dialect import SYSTEM, TOOLS, Usage
from .draft import Draft
from .memory import Visit
from .plan import Plan
from .prompt import Prompt, common_length
from .trail import Trail, shared

NOTICEABLE = 200
"""Fewer lost tokens than this, or than a twentieth of what could have been read, are not a miss."""
MOST_FINGERPRINTS = 96
LONGEST_TEXT = 32_000
_JSON_PUNCTUATION = bytes.maketrans(b"{}", b",,")

FIXES: dict[Reason, str] = {
    "first_use": "Nothing is wrong; call cachewrap.prewarm beforehand if the first call must hit too.",
    "below_minimum": "Put more of the shared text in the prompt, or use a model with a lower minimum.",
    "expired": 'Use a longer ttl, such as ttl="1h", or keep_alive=True inside a step.',
    "tools_changed": "Send the same tools every time, and restrict them with tool_choice.",
    "system_changed": "Move that text to the end of the prompt, or declare it with volatile=[r'^<its label>.*'].",
    "message_changed": "Append to the history rather than editing it.",
    "key_order": "Store the history in a form that keeps the order of JSON keys.",
    "history_trimmed": "Trim rarely and in large steps, so that the start stays the same for many turns.",
    "setting_changed": "Keep that setting the same for the whole conversation.",
    "beyond_lookback": "Mark the end of the previous request too, or leave cachewrap a free marker slot.",
    "too_early": "Raise hold, or call cachewrap.prewarm before the burst.",
    "route_switched": "Keep a conversation on one model, key and endpoint.",
    "unsupported": "If this model does cache, name what is behind it with model= or provider=.",
    "unmarked": 'With mode="on", cachewrap writes a prefix once it is seen to come back.',
    "provider_miss": "Nothing in the request needs fixing; check that no gateway spreads calls over accounts.",
    "unknown": "Turn on diagnostics=True to ask the provider, where it has that.",
}
CHANGES: set[Reason] = {"tools_changed", "system_changed", "message_changed", "key_order", "history_trimmed"}
"""The reasons that mean the caller changed a prefix."""


def fingerprint(block: bytes) -> bytes:
    """Eight bytes that ignore the order of JSON keys, then four for each line."""
    if block.startswith(b"{"):
        pieces = sorted(block[:LONGEST_TEXT].translate(_JSON_PUNCTUATION).replace(b'"', b"").split(b","))
        unordered = xxh3_64_digest(b",".join(pieces), len(block))
        return unordered + _line_digests(block) if b"\\n" in block else unordered
    return bytes(8) + _line_digests(block)


def _lines(block: bytes) -> list[bytes]:
    return block.split(b"\\n" if block.startswith(b"{") else b"\n", 4000)


def _line_digests(block: bytes) -> bytes:
    return array("I", map(crc32, _lines(block))).tobytes()


def keep_evidence(visit: Visit, trail: Trail, show_text: bool) -> None:
    """Keeps enough about a visit's blocks to say later which line of which one changed."""
    prompt, parent, match = trail.prompt, trail.parent, trail.match
    kept = {at: mark for at, mark in parent.fingerprints.items() if at <= match} if parent else {}
    head = min(prompt.head_end + 4, prompt.end, MOST_FINGERPRINTS // 2)
    for position in {*range(1, head + 1), *range(max(match, prompt.end - 8) + 1, prompt.end + 1)} - kept.keys():
        kept[position] = fingerprint(prompt.blocks[position - 1])
    for position in sorted(kept)[MOST_FINGERPRINTS // 2 : -MOST_FINGERPRINTS // 2]:
        del kept[position]
    visit.fingerprints = kept
    if show_text:
        visit.texts = {position: prompt.blocks[position - 1][:LONGEST_TEXT] for position in kept}


def miss(reason: Reason, detail: str, tokens: float = 0, place: str | None = None) -> Miss:
    return Miss(reason=reason, detail=detail, fix=FIXES[reason], tokens=round(tokens), place=place)


class Explainer:
    def __init__(self, given: Draft, trail: Trail, plan: Plan, visit: Visit, similar: list[Visit]) -> None:
        """`similar` are visits to fall back on when the conversation has no earlier request, the likeliest first."""
        self.given, self.trail, self.plan, self.visit, self.similar = given, trail, plan, visit, similar
        self.prompt: Prompt = trail.prompt
        self.broke_at: int | None = None

    def explain(self, usage: Usage, sent: float, verdict: str | None) -> Miss | None:
        found = self._find(usage, sent)
        if found is None or verdict is None:
            return found
        if found.reason in ("unknown", "provider_miss", "first_use") and (reason := _reason_of(verdict)):
            return miss(reason, f"the provider reports {verdict}", found.tokens)
        return replace(found, detail=f"{found.detail}; the provider reports {verdict}")

    def _find(self, usage: Usage, sent: float) -> Miss | None:
        prompt, trail, rules = self.prompt, self.trail, self.prompt.rules
        if not usage.total or not prompt.sizes[-1]:
            return None
        read, per_byte = usage.read or 0, usage.total / prompt.sizes[-1]
        if not read and not usage.written:
            if rules.caching == "none" or (rules.caching == "unknown" and usage.read is None):
                return miss("unsupported", "no prompt cache is known for this model at this endpoint")
            if rules.caches and usage.total < rules.minimum:
                return miss(
                    "below_minimum", f"{usage.total:,} tokens is under this model's minimum of {rules.minimum:,}"
                )

        def lost(position: int) -> float:
            tokens = prompt.sizes[position] * per_byte
            return tokens - read if tokens >= rules.minimum and tokens - read >= max(NOTICEABLE, tokens / 20) else 0

        if read and trail.situation == "grows" and not lost(trail.match):
            return None
        for earlier, position in self._comparisons():
            if position > trail.match and (tokens := lost(position)) and (change := self._change(earlier, tokens)):
                return change
        if tokens := lost(trail.match):
            return self._unchanged(tokens, lost, sent)
        if read:
            return None
        if trail.match and rules.caches and not usage.written and trail.match >= prompt.head_end:
            size = round(prompt.sizes[trail.match] * per_byte)
            return miss("below_minimum", f"about {size:,} shared tokens is under the minimum of {rules.minimum:,}")
        if trail.situation == "strays":
            return miss("unknown", "this conversation's earlier requests did not pass through here")
        return miss("first_use", "first use of this prefix")

    def _comparisons(self) -> list[tuple[Visit, int]]:
        """Earlier requests that this one should have shared a prefix with, and how long a prefix."""
        prompt, trail = self.prompt, self.trail
        if trail.previous:
            return [(trail.previous, prompt.reply_start)]
        same_ending = self.visit.landmarks[-1]
        return [
            (
                visit,
                prompt.end
                if same_ending in visit.landmarks and visit.end - visit.head_end == prompt.end - prompt.head_end
                else prompt.head_end,
            )
            for visit in self.similar
            if same_ending in visit.landmarks or visit.route == self.visit.route or self._has_a_like_head(visit)
        ]

    def _has_a_like_head(self, earlier: Visit) -> bool:
        def lines(visit: Visit) -> set[int]:
            marks = (visit.fingerprints.get(at, b"")[8:] for at in range(visit.tools_end + 1, visit.head_end + 1))
            return set(array("I", b"".join(marks)))

        ours, theirs = lines(self.visit), lines(earlier)
        return len(ours & theirs) > max(len(ours ^ theirs), 2)

    def _change(self, earlier: Visit, tokens: float) -> Miss | None:
        prompt, visit = self.prompt, self.visit
        if earlier.endpoint != visit.endpoint:
            what = "model" if earlier.model != visit.model else "API key or endpoint"
            return miss("route_switched", f"the {what} differs from the previous request's", tokens, what)
        common = shared(prompt, earlier)
        if common >= min(earlier.end, prompt.end):
            return None
        self.broke_at = common
        starts = {"tools": 0, "system": prompt.tools_end, "messages": prompt.head_end}
        for name in prompt.rules.resets:
            if earlier.settings.get(name) != prompt.settings.get(name) and starts[prompt.rules.resets[name]] <= common:
                return miss("setting_changed", f"{name} changed", tokens, name)

        position = common + 1
        ours, theirs = fingerprint(prompt.blocks[common]), earlier.fingerprints.get(position, b"")
        line = None
        if theirs and max(len(ours), len(theirs)) > 12:
            line = common_length(array("I", ours[8:]), array("I", theirs[8:]))
        if common < max(prompt.tools_end, earlier.tools_end):
            reason: Reason = "tools_changed"
            place, line = prompt.draft.dialect.place(TOOLS, min(common, prompt.tools_end)), None
            difference = prompt.tools_end - earlier.tools_end
            what = "was added or moved" if difference > 0 else "was removed or moved" if difference else "changed"
        elif common >= prompt.head_end and common < earlier.head_end:
            reason, place, what, line = (
                "system_changed",
                prompt.draft.dialect.place(SYSTEM, None),
                "was shortened",
                None,
            )
        else:
            reason, what = "system_changed" if common < prompt.head_end else "message_changed", "changed"
            if reason == "message_changed" and self.trail.previous and self._was_trimmed(earlier):
                reason, what, line = "history_trimmed", "no longer follows the same history", None
            place = self._place(position, line)
        if ours[:8] == theirs[:8] != bytes(8):
            reason, what, place = "key_order", "has its JSON keys in another order", place.partition(", line")[0]
        found = miss(reason, f"{place} {what}", tokens, place)
        return self._with_text(found, earlier, position, line or 0) if visit.texts is not None else found

    def _was_trimmed(self, earlier: Visit) -> bool:
        return earlier.end - earlier.head_end > self.prompt.reply_start - self.prompt.head_end

    def _place(self, position: int, line: int | None) -> str:
        """In terms of the request as the caller wrote it, before anything was moved or cut."""
        prompt, given = self.prompt, self.given
        row, part, _ = prompt.locate(position)
        if row in prompt.draft.edited:
            lines = prompt.blocks[position - 1].decode(errors="replace").split("\n")
            wanted = next((text for text in lines[line or 0 :] if text.strip()), lines[0])
            for row_there, part_there, text in given.texts(row, *range(SYSTEM, given.head_rows)):
                if (found := f"\n{text}\n".find(f"\n{wanted}\n")) >= 0:
                    row, part, line = row_there, part_there, text.count("\n", 0, found) if "\n" in text else None
                    break
        is_whole = isinstance(given.contents[row], str) or given.contents[row][:1] == [given.rows[row]]
        return given.dialect.place(row, None if is_whole else part) + ("" if line is None else f", line {line + 1}")

    def _with_text(self, found: Miss, earlier: Visit, position: int, line: int) -> Miss:
        before, after = (
            b"".join(_lines(block)[line : line + 1])
            for block in ((earlier.texts or {}).get(position, b""), self.prompt.blocks[position - 1])
        )
        start = common_length(before, after)
        old, new = (text[max(start - 60, 0) : start + 60].decode(errors="ignore") for text in (before, after))
        fix = found.fix
        if found.reason == "system_changed" and (label := re.match(r"\D{3,40}", after[:start].decode(errors="ignore"))):
            fix = fix.replace("^<its label>", "^" + re.escape(label[0]).replace("\\ ", " ").replace("'", "\\'"))
        # The pattern quotes the prompt, so it goes with the text, which is never logged.
        return replace(found, text=f"{old} -> {new}" + ("" if fix == found.fix else f" ({fix})"))

    def _unchanged(self, tokens: float, lost: Callable[[int], float], sent: float) -> Miss:
        trail, plan, rules = self.trail, self.plan, self.prompt.rules
        if plan.read and lost(plan.read):
            writer = next(visit for visit, _, stop in trail.visitors if stop >= plan.read)
            if writer.ready is None or writer.ready > sent:
                return miss("too_early", "sent before the first write of this prefix was readable", tokens)
            return miss("provider_miss", "the provider missed a prefix that had not changed", tokens)
        if trail.entries and lost(trail.entries[-1][0]):
            place = self._place(trail.entries[-1][0], None)
            return miss(
                "beyond_lookback", f"the cached prefix ends at {place}, out of every marker's reach", tokens, place
            )
        if trail.lapsed and lost(trail.lapsed[-1][0][0]):
            (_, lifetime, expires), _ = trail.lapsed[0]
            idle = _duration(trail.now - expires + lifetime)
            return miss("expired", f"the cache entry expired: idle for {idle}, kept for {rules.ttl(lifetime)}", tokens)
        if not rules.caches:
            return miss("unknown", "an unchanged prefix was not read, and this endpoint's rules are not known", tokens)
        if plan.writes:
            return miss("first_use", "this prefix is shared for the first time, and has now been written", tokens)
        return miss("unmarked", "this prefix was sent before, but no marker wrote it", tokens)


def _reason_of(verdict: str) -> Reason | None:
    """Providers' diagnoses share one vocabulary: `<what>_changed`."""
    what, changed, _ = verdict.partition("_changed")
    sections: dict[str, Reason] = {
        "model": "route_switched",
        "tools": "tools_changed",
        "system": "system_changed",
        "messages": "message_changed",
        "input": "message_changed",
    }
    if changed:
        return sections.get(what, "setting_changed")
    return "history_trimmed" if "compacted" in verdict else None


def _duration(seconds: float) -> str:
    return (
        f"{seconds / 3600:.1f} h"
        if seconds >= 7200
        else f"{seconds / 60:.0f} min"
        if seconds >= 120
        else f"{seconds:.0f} s"
    )
