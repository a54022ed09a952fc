"""Says what changed between an earlier request and this one, and what the caller can do about it."""

import re
from dataclasses import replace
from functools import cached_property

from cachewrap._base.data import common_length
from cachewrap._base.stats import Miss, Reason
from cachewrap._core.explain.places import place_of
from cachewrap._core.explain.reasons import miss
from cachewrap._core.explain.repeats import Run, repeated_runs
from cachewrap._core.layout.movable import pattern_for
from cachewrap._core.plan.match import common_prefix
from cachewrap._core.plan.memory import PastRequest
from cachewrap._core.plan.rates import Kind
from cachewrap._core.prompt.editor import SYSTEM, TOOLS
from cachewrap._core.stages import Planned


class Change:
    """Where this request parts from an earlier one, and what the two share behind that place."""

    def __init__(self, planned: Planned, earlier: PastRequest) -> None:
        self.planned, self.earlier, self.prompt = planned, earlier, (prompt := planned.prompt)
        self.position = common_prefix(prompt, earlier)
        self.block = min(prompt.count(self.position), len(prompt.blocks) - 1)
        self.ours, self.theirs = prompt.outline(self.block), earlier.outlines.get(self.block)
        self.line = common_length(self.ours.lines, self.theirs.lines) if self.theirs else 0
        self.in_head = self.position < prompt.head_end
        self.runs: list[Run] = repeated_runs(planned, earlier, max(self.position, planned.match.end))

    @cached_property
    def reusable(self) -> int:
        """The bytes that could have been read had nothing come between."""
        shared = self.planned.match.end + sum(run.size for run in self.runs)
        if self._is_reordered():  # the changed block could have been read as well
            shared = max(
                shared, self.prompt.ends[self.block + 1] + sum(r.size for r in self.runs if r.block > self.block)
            )
        return min(shared, self.prompt.end)

    def describe(self, tokens: float) -> Miss | None:
        prompt, past, earlier = self.prompt, self.planned.past, self.earlier
        if earlier.endpoint != past.endpoint:
            what = "model" if earlier.model != past.model else "API key or endpoint"
            return miss("route_switched", f"the {what} differs from the previous request's", tokens, what)
        if self.position >= min(earlier.end, prompt.end):
            return None
        starts = {"tools": 0, "system": prompt.tools_end, "messages": prompt.head_end}
        for name, section in prompt.rules.resets.items():
            if earlier.settings.get(name) != prompt.settings.get(name) and starts[section] <= self.position:
                return miss("setting_changed", f"{name} changed", tokens, name)
        found = self._tools(tokens) if self._is_in_tools() else self._moved_line(tokens) or self._text(tokens)
        return found if past.texts is None else self._with_text(found)

    def _is_in_tools(self) -> bool:
        return self.block == 0 and bool(self.prompt.tools_end or self.earlier.tools_end)

    def _is_reordered(self) -> bool:
        return self.theirs is not None and self.ours.unordered == self.theirs.unordered != 0

    def _tools(self, tokens: float) -> Miss:
        given, sent = self.planned.given.draft, self.prompt.draft.parts(TOOLS)
        now = self.ours.lines if self.prompt.tools_end else ()
        before = self.theirs.lines if self.theirs and self.earlier.tools_end else ()
        index = given.parts(TOOLS).index(sent[self.line]) if self.line < len(sent) else self.line
        place = given.editor.place(TOOLS, index if now and before else None)
        if sorted(now) == sorted(before):
            return miss("tools_changed", f"{place} is in another place in the list", tokens, place)
        if self._is_reordered():
            return miss("key_order", f"{place} has its JSON keys in another order", tokens, place)
        added = len(now) - len(before) if now and before else 0
        what = "was added" if added > 0 else "was removed" if added else "changed"
        can_add = added > 0 and self.earlier is self.planned.match.previous and self.prompt.rules.late_system
        way = given.editor.late_tool if can_add else ""
        fix = way and f"Add it with {way}, which leaves `tools` as it was."
        return miss("tools_changed", f"{place} {what}", tokens, place, fix)

    def _moved_line(self, tokens: float) -> Miss | None:
        """A line that cachewrap moves, and that cost the cache all the same."""
        planned, layout, before = self.planned, self.planned.arranged.layout, self.earlier.turn.values
        moved = (one for one in (*layout.to_end, *layout.late) if before.get(one.key, one.value) != one.value)
        if not self.in_head or not (one := next(moved, None)):
            return None
        if self.earlier.turn.moved != layout.moved or one in layout.late:
            fix = "Nothing is needed: cachewrap has seen that and now moves it, so later calls will hit."
        elif planned.match.situation == Kind.STUCK and planned.given.target.reorder != "anywhere":
            fix = 'Here it can only go to the end of the system prompt; reorder="anywhere" lets it follow the history.'
        else:
            return None
        place = one.place(planned.given.draft)
        return miss("system_changed", f"{place} changed", tokens, place, fix)

    def _text(self, tokens: float) -> Miss:
        planned, prompt, earlier, block = self.planned, self.prompt, self.earlier, self.block
        head, earlier_head = prompt.count(prompt.head_end), earlier.ends.index(earlier.head_end)
        whole, place = place_of(planned, block), place_of(planned, block, self.line if self.theirs else None)
        if head <= block < earlier_head:
            place = prompt.draft.editor.place(SYSTEM, None)
            return miss("system_changed", f"{place} was shortened", tokens, place)
        if self._is_reordered():
            return miss("key_order", f"{whole} has its JSON keys in another order", tokens, whole)
        if not self.in_head and earlier is planned.match.previous:
            following = earlier.outlines.get(block + 1)
            is_reply = prompt.draft.role(prompt.locate(prompt.ends[block + 1])[0]) == "assistant"
            if is_reply and following and following.lines == self.ours.lines:
                fix = "Send earlier replies back whole, with their reasoning."
                return miss("message_changed", f"the block ahead of {whole} was left out", tokens, whole, fix)
            is_shorter = len(earlier.ends) - 1 - earlier_head > prompt.count(prompt.reply_start) - head
            if is_shorter and self.position < prompt.reply_start:
                return miss("history_trimmed", f"{whole} no longer follows the same history", tokens, whole)
        reason: Reason = "system_changed" if self.in_head else "message_changed"
        if not self.runs:
            return miss(reason, f"{place} changed", tokens, place)
        if len(self.runs) == 1 and self.runs[0][:2] == (block, self.line) and self._starts_alike():
            fix = "Put a line break ahead of the part that changes: a text can be cut only at the end of a line."
            return miss(reason, f"the end of {place} changed", tokens, place, fix)
        return self._out_of_order(reason, place, tokens)

    def _starts_alike(self) -> bool:
        return (
            self.theirs is not None
            and self.ours.sentences[:1] == self.theirs.sentences[:1]
            and bool(self.ours.sentences)
        )

    def _out_of_order(self, reason: Reason, place: str, tokens: float) -> Miss:
        """One change is reported as such. A second at the same place shows that the order is wrong."""
        prompt, route = self.prompt, self.planned.traffic.route
        largest = max(self.runs, key=lambda run: run.size)
        first = next(run for run in self.runs if run.size * 4 >= largest.size)
        same = place_of(self.planned, first.block, first.line)
        places = [self.block, self.block - len(prompt.blocks)]
        is_pattern = not set(places).isdisjoint(route.last_changes)
        route.last_changes = [*route.last_changes[-6:], *places]
        if self.in_head and self.earlier is self.planned.match.previous:
            fix = f"Move what varies at {place} to the newest turn, behind the history."
        elif self.in_head or is_pattern:
            fix = f"Move what varies at {place} behind the identical text, which starts at {same}."
        else:
            fix = ""
        if fix and self._may_be_declared():
            fix += " Or declare that line with volatile=; show_text=True gives the pattern."
        if is_pattern:
            return miss("out_of_order", f"{place} varies, and identical text follows at {same}", tokens, place, fix)
        return miss(reason, f"{place} changed", tokens, place, fix)

    def _may_be_declared(self) -> bool:
        """Whether one line of the system prompt differs, and moving it to the end of that would be enough."""
        if not (self.theirs and self.in_head and self.planned.arranged.may_edit) or self.planned.match.previous:
            return False
        rest = self.ours.lines[self.line + 1 :]
        is_short = len(self.prompt.lines(self.block)[min(self.line, len(self.ours.lines) - 1)]) < 300
        return is_short and bool(rest) and rest == self.theirs.lines[self.line + 1 :]

    def _with_text(self, found: Miss) -> Miss:
        both = ((self.earlier.texts or {}).get(self.block, b"").split(b"\n"), self.prompt.lines(self.block))
        before, after = (b"".join(lines[self.line : self.line + 1]).decode(errors="ignore") for lines in both)
        same = common_length(before, after)
        text = " -> ".join(side[max(same - 60, 0) : same + 60] for side in (before, after))
        # The pattern quotes the prompt, so it goes with the text, which is never logged.
        label = re.match(r"\D{2,40}[^\w]", after[:same]) if self._may_be_declared() else None
        if label and sum(line.startswith(label[0].encode()) for line in both[1]) == 1:
            text += f" (volatile pattern: {pattern_for(label[0])})"
        return replace(found, text=text)
