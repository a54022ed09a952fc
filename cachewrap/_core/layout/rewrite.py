"""Carries a layout out. Every line of text is kept verbatim; only blank lines around a moved one may differ."""

import re
from collections.abc import Sequence

from cachewrap._base.rules import Rules
from cachewrap._core.layout.choose import Layout, may_leave, tool_names
from cachewrap._core.layout.clock import leads_on
from cachewrap._core.layout.movable import Movable, declared_lines
from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import TOOLS

type Lines = tuple[int, int, range]
"""A row, a part in it, and a run of that part's lines."""


def move(
    given: Draft, rules: Rules, layout: Layout, patterns: Sequence[re.Pattern[str]], anywhere: bool, changes: list[str]
) -> Draft:
    """A copy of the draft with the layout's tools and text in their places."""
    if layout.system_as_message and (body := given.editor.with_markable_system(given.given)) is not given.given:
        changes.append("moved instructions into an opening developer message")
        given = Draft(given.editor, body)
        to_end, late = (tuple(one._replace(row=one.row + 1) for one in some) for some in (layout.to_end, layout.late))
        layout = layout._replace(to_end=to_end, late=late)
    draft = given.fork()
    if layout.tool_order:
        _order_tools(draft, layout.tool_order)
        changes.append("put the tools in their cached order")
    if layout.moved:
        changes += _move_system_text(draft, given, rules, layout, anywhere)
    if patterns and (rows := _move_user_text(draft, patterns)):
        others = f" and of {len(rows) - 1:,} earlier messages" * (len(rows) > 1)
        changes.append(f"moved declared text to the end of {draft.editor.place(rows[-1], None)}{others}")
    return draft


def _order_tools(draft: Draft, order: tuple[int, ...]) -> None:
    tools, slots = draft.parts(TOOLS), list(tool_names(draft))
    source = {slot: slots[index] for slot, index in zip(slots, order, strict=True)}
    draft.set(TOOLS, [tools[source.get(index, index)] for index in range(len(tools))])


def _move_system_text(draft: Draft, given: Draft, rules: Rules, layout: Layout, anywhere: bool) -> list[str]:
    by_end: dict[int, list[Movable]] = {}
    for one in layout.to_end:
        by_end.setdefault(_last_row_like(given, one.row, anywhere), []).append(one)
    for row, group in list(by_end.items()):
        runs = [one[:3] for one in group]
        if size := _size_if_last(given, row, runs):  # a cut will do
            draft.changing_ends += ((row, size),)
            del by_end[row]
        elif leads_on(_closing_text(given, row, [*runs, *(one[:3] for one in layout.late)])):
            del by_end[row]

    moved = sorted([*layout.late, *(one for group in by_end.values() for one in group)], key=_order)
    lifted = _lift(draft, [one[:3] for one in moved])
    texts = {one: lifted[one[:3]] for one in moved if one[:3] in lifted}
    for row, group in by_end.items():
        if found := [texts[one] for one in group if one in texts]:
            draft.changing_ends += ((row, _append(draft, row, found)),)
    by_role: dict[str, list[Movable]] = {}
    for one in layout.late:
        if one in texts:
            by_role.setdefault(draft.rows[one.row]["role"], []).append(one)
    joined = {role: "\n\n".join(texts[one] for one in group) for role, group in by_role.items()}
    if rules.late_system:
        draft.late = tuple({"role": role, draft.editor.content: text} for role, text in joined.items())
    elif joined:
        draft.late_part = draft.editor.text("\n\n".join(["", *joined.values()]))

    late = "after the history" if rules.late_system else "to the end of the last user turn"
    changes = [
        f"moved {one.place(given)}, {late if one in layout.late else 'to the end of the system prompt'}"
        for one in list(texts)[:8]
    ]
    return changes + [f"moved {len(texts) - 8:,} more runs of lines"] * (len(texts) > 8)


def _order(one: Movable) -> tuple[int, int, int]:
    return one.row, one.part, one.lines.start


def _last_row_like(draft: Draft, source: int, anywhere: bool) -> int:
    """The end of the system prompt, as far as text from this row may go without changing its role."""
    rows = range(source, draft.head_rows) if may_leave(draft, source, anywhere) else [source]
    alike = (row for row in rows if draft.rows[row]["role"] == draft.rows[source]["role"])
    return max(row for row in alike if draft.texts([row]))


def _move_user_text(draft: Draft, patterns: Sequence[re.Pattern[str]]) -> list[int]:
    """Gives the rows in which something moved."""
    rows = []
    for row in filter(draft.is_users_own, range(draft.head_rows, len(draft.rows))):
        runs = [(row, part, run) for _, part, text in draft.texts([row]) for run in declared_lines(text, patterns)]
        stays = not runs or _size_if_last(draft, row, runs) or leads_on(_closing_text(draft, row, runs))
        if not stays and (lifted := _lift(draft, runs)):
            _append(draft, row, [lifted[run] for run in runs if run in lifted])
            rows.append(row)
    return rows


def _without_lines(text: str, row: int, part: int, runs: Sequence[Lines]) -> list[str]:
    """The text's lines, with those of the runs left blank."""
    gone = {line for at, index, run in runs if (at, index) == (row, part) for line in run}
    return ["" if number in gone else line for number, line in enumerate(text.split("\n"))]


def _size_if_last(draft: Draft, row: int, runs: Sequence[Lines]) -> int:
    """The bytes from the first of these runs to the end of this row, if they are all that is there; otherwise 0."""
    first_row, first_part, first = runs[0]
    size = 0
    for index, part in enumerate(draft.parts(row)[first_part:] if first_row == row else (), first_part):
        if draft.is_plain_text(part):
            start = first.start if index == first_part else 0
            if "".join(_without_lines(part["text"], row, index, runs)[start:]).strip():
                return 0
            size += len(part["text"].split("\n", start)[-1].encode())
        elif draft.editor.unmarked(part)[0] is not None:
            return 0
    return size


def _closing_text(draft: Draft, row: int, runs: Sequence[Lines]) -> str:
    """What would be left of a row, and so precede anything appended to it."""
    return "".join("\n".join(_without_lines(text, row, part, runs)) for _, part, text in draft.texts([row]))


def _lift(draft: Draft, runs: Sequence[Lines]) -> dict[Lines, str]:
    """Takes these runs of lines, which are in order, out of their parts, and returns the text of each."""
    by_part: dict[tuple[int, int], list[range]] = {}
    for row, part, run in runs:
        by_part.setdefault((row, part), []).append(run)
    lifted: dict[Lines, str] = {}
    for (row, part), own in sorted(by_part.items(), reverse=True):
        parts = draft.parts(row)
        lines, kept, at = parts[part]["text"].split("\n"), [], 0
        for run in own:
            kept += lines[at : run.start]
            between_blanks = not "".join([*kept[-1:], *lines[run.stop : run.stop + 1]]).strip()
            at = run.stop + between_blanks
        rest = "\n".join(kept + lines[at:])
        if rest.strip():
            parts[part] = {**parts[part], "text": rest}
        elif any(draft.editor.breakpoint_field in neighbour for neighbour in parts[part : part + 2]):
            continue  # the caller's breakpoint might lose its block
        else:
            del parts[part]
        draft.set(row, parts)
        lifted |= {(row, part, run): "\n".join(lines[run.start : run.stop]) for run in own}
    return lifted


def _append(draft: Draft, row: int, texts: list[str]) -> int:
    """Gives the bytes added."""
    parts = draft.parts(row)
    text = "\n\n".join(["", *texts] if parts else texts)
    draft.set(row, [*parts, draft.editor.text(text)])
    return len(text.encode())
