"""Moves what may move, so that a prompt's stable parts come first: tools, declared text, and clocks seen to tick.

Every line of text is kept verbatim. Only blank lines around a moved one may differ.
"""

import re
from collections.abc import Sequence
from itertools import groupby

from cachewrap._base.rules import Rules
from cachewrap._core.clock import leads_on
from cachewrap._core.draft import Draft
from cachewrap._core.editor import SYSTEM, TOOLS
from cachewrap._core.head import Lines, Movable, declared_lines, tool_names

MOST_NAMED = 8
"""How many moves are described one by one."""


class Layout:
    """Edits a copy of a draft, and keeps an account of what it did."""

    def __init__(self, given: Draft, rules: Rules, anywhere: bool) -> None:
        """`anywhere` lets system text ride on a user's turn, or leave a field that is not stored."""
        self.draft = given
        self.moves: list[str] = []
        """What was done, in words for the caller."""
        self.moved: list[Movable] = []
        """The lines that were to move, including any that were last already."""
        self.late: list[Movable] = []
        """The ones among them that go after the history, and not to the end of the system prompt."""
        self._given = given
        self._rules = rules
        self._anywhere = anywhere
        self._added_rows = 0

    def make_system_markable(self) -> None:
        """Turns a system prompt that cannot carry a breakpoint into an opening message. It precedes any other move."""
        editor, given = self.draft.editor, self.draft.given
        if (body := editor.with_markable_system(given)) is not given:
            self.draft = self._given = Draft(editor, body)
            self._added_rows = 1
            self.moves.append("moved instructions into an opening developer message")

    def order_tools(self, ranks: Sequence[int], cached_ranks: Sequence[int]) -> None:
        """Puts the tools in another order. Each order is given as the tools' ranks by name."""
        tools, slots = self.draft.parts(TOOLS), list(tool_names(self.draft))
        by_rank = {rank: tools[slot] for slot, rank in zip(slots, ranks, strict=True)}
        for slot, rank in zip(slots, cached_ranks, strict=True):
            tools[slot] = by_rank[rank]
        self._own_draft().set(TOOLS, tools)
        self.moves.append("put the tools in their cached order")

    def move_system_text(self, movable: Sequence[Movable], moving: dict[int, bool]) -> None:
        """`moving` has the places that were seen to change, and whether they do so within a conversation."""
        to_end: dict[int, list[Lines]] = {}
        late: list[Lines] = []
        for one in movable:
            if not (one.is_declared or one.key in moving):
                continue
            self.moved.append(one)
            lines = one.lines._replace(row=one.lines.row + self._added_rows)
            changes_each_turn = moving.get(one.key) or (one.is_declared and one.time)
            if changes_each_turn and self._may_go_late(lines.row):
                self.late.append(one)
                late.append(lines)
            else:
                to_end.setdefault(self._last_row_like(lines.row), []).append(lines)
        if self.moved:
            self._carry_out(to_end, late)

    def _carry_out(self, to_end: dict[int, list[Lines]], late: list[Lines]) -> None:
        """`to_end` has the lines that go to the end of each row."""
        draft = self._own_draft()
        for row, runs in list(to_end.items()):
            if size := _size_if_last(draft, row, runs):  # a cut will do
                draft.changing_ends += ((row, size),)
            if size or leads_on(_closing_text(draft, row, runs + late)):
                del to_end[row]
        lifted = _lift(draft, sorted([*late, *(run for runs in to_end.values() for run in runs)]))
        for row, runs in to_end.items():
            if texts := [lifted[run] for run in runs if run in lifted]:
                draft.changing_ends += ((row, _append(draft, row, texts)),)
        self._append_late({run: lifted[run] for run in late if run in lifted})

        behind = "after the history" if self._rules.late_system else "to the end of the last user turn"
        for run in sorted(lifted)[:MOST_NAMED]:
            where = behind if run in late else "to the end of the system prompt"
            self.moves.append(f"moved {run.place(self._given)}, {where}")
        if len(lifted) > MOST_NAMED:
            self.moves.append(f"moved {len(lifted) - MOST_NAMED:,} more runs of lines")

    def _append_late(self, texts: dict[Lines, str]) -> None:
        draft, editor = self.draft, self.draft.editor
        if self._rules.late_system:
            for role, runs in groupby(texts, lambda run: draft.rows[run.row]["role"]):
                draft.late += ({"role": role, editor.content: "\n\n".join(texts[run] for run in runs)},)
        elif texts:
            draft.late_part = editor.text("\n\n".join(["", *texts.values()]))

    def move_user_text(self, patterns: Sequence[re.Pattern[str]]) -> None:
        """Moves declared text to the end of its own message."""
        draft, rows = self._own_draft(), []
        for row in filter(draft.is_users_own, range(draft.head_rows, len(draft.rows))):
            runs = [run for text in draft.texts([row]) for run in declared_lines(*text, patterns)]
            stays = not runs or _size_if_last(draft, row, runs) or leads_on(_closing_text(draft, row, runs))
            if not stays and (lifted := _lift(draft, runs)):
                _append(draft, row, [lifted[run] for run in runs if run in lifted])
                rows.append(row)
        if rows:
            others = f" and of {len(rows) - 1:,} earlier messages" if len(rows) > 1 else ""
            self.moves.append(f"moved declared text to the end of {draft.editor.place(rows[-1], None)}{others}")

    def _own_draft(self) -> Draft:
        if self.draft is self._given:
            self.draft = self._given.fork()
        return self.draft

    def _may_leave(self, row: int) -> bool:
        return self._anywhere or row != SYSTEM or self.draft.editor.may_leave_system(self.draft.given)

    def _may_go_late(self, row: int) -> bool:
        draft = self.draft
        last = len(draft.rows) - 1
        if self._rules.late_system and draft.editor.is_change(draft.rows[last]):
            last -= 1
        if draft.role(last) != "user" or draft.editor.opens_thread(draft.given):
            return False
        if draft.is_users_own(last) and any(leads_on(text) for _, _, text in draft.texts([last])[-1:]):
            return False
        return self._may_leave(row) if self._rules.late_system else self._anywhere and draft.is_users_own(last)

    def _last_row_like(self, source: int) -> int:
        """The end of the system prompt, as far as text from this row may go without changing its role."""
        draft = self.draft
        rows = range(source, draft.head_rows) if self._may_leave(source) else [source]
        return max(row for row in rows if draft.rows[row]["role"] == draft.rows[source]["role"] and draft.texts([row]))


def without_lines(text: str, row: int, part: int, runs: Sequence[Lines]) -> list[str]:
    """The text's lines, with those of the runs left blank."""
    gone = {line for run in runs if (run.row, run.part) == (row, part) for line in range(run.start, run.stop)}
    return ["" if number in gone else line for number, line in enumerate(text.split("\n"))]


def _size_if_last(draft: Draft, row: int, runs: Sequence[Lines]) -> int:
    """The bytes from the first of these runs to the end of this row, if they are all that is there; otherwise 0."""
    first, size = runs[0], 0
    if first.row != row:
        return 0
    for index, part in enumerate(draft.parts(row)[first.part :], first.part):
        if draft.is_plain_text(part):
            start = first.start if index == first.part else 0
            if "".join(without_lines(part["text"], row, index, runs)[start:]).strip():
                return 0
            size += len(part["text"].split("\n", start)[-1].encode())
        elif draft.editor.unmarked(part)[0] is not None:
            return 0
    return size


def _closing_text(draft: Draft, row: int, runs: Sequence[Lines]) -> str:
    """What would be left of a row, and so precede anything appended to it."""
    return "".join("\n".join(without_lines(text, row, part, runs)) for _, part, text in draft.texts([row]))


def _lift(draft: Draft, runs: Sequence[Lines]) -> dict[Lines, str]:
    """Takes these runs of lines, which are in order, out of their parts, and returns the text of each."""
    lifted: dict[Lines, str] = {}
    # The last part goes first, so that those before it keep their indexes.
    for (row, part), group in groupby(reversed(runs), lambda run: (run.row, run.part)):
        own, parts = sorted(group), draft.parts(row)
        lines = parts[part]["text"].split("\n")
        if (rest := _remainder(lines, own)).strip():
            parts[part] = parts[part] | {"text": rest}
        elif any(draft.editor.breakpoint_field in neighbour for neighbour in parts[part : part + 2]):
            continue  # the caller's breakpoint might lose its block
        else:
            del parts[part]
        draft.set(row, parts)
        lifted |= {run: "\n".join(lines[run.start : run.stop]) for run in own}
    return lifted


def _remainder(lines: list[str], runs: Sequence[Lines]) -> str:
    """The text without these runs. One that stood between two blank lines takes the second with it."""
    kept: list[str] = []
    start = 0
    for run in runs:
        kept += lines[start : run.start]
        neighbours = "".join(kept[-1:] + lines[run.stop : run.stop + 1])
        start = run.stop if neighbours.strip() else run.stop + 1
    return "\n".join(kept + lines[start:])


def _append(draft: Draft, row: int, texts: list[str]) -> int:
    """Adds texts to the end of a row, and returns their bytes."""
    parts = draft.parts(row)
    text = "\n\n".join(["", *texts] if parts else texts)
    draft.set(row, [*parts, draft.editor.text(text)])
    return len(text.encode())
