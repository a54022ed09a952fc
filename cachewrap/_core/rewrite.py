"""Carries a layout out. Every line of text is kept verbatim; only blank lines around a moved one may differ."""

from collections import Counter
from itertools import pairwise

from . import volatile
from .cuts import breaks, cuttable, opening_rows
from .dialect import TOOLS
from .draft import Draft
from .layout import Arranger, Cuts, Layout
from .rules import Rules

Lines = tuple[int, int, range]
"""A row, a part in it, and a run of that part's lines."""


def move(arranger: Arranger, layout: Layout, changes: list[str]) -> Draft:
    """A copy of the arranger's draft with the layout's tools and text in their places."""
    draft = arranger.draft.fork()
    draft.layout = layout
    if layout.sort_tools or layout.tool_order:
        _order_tools(draft, arranger.tool_names(), layout, changes)
    if layout.moved:
        _move_system_text(draft, arranger, layout, changes)
    if layout.user_text:
        _move_user_text(draft, arranger, changes)
    return draft


def cut(draft: Draft, rules: Rules, layout: Layout, stable: Cuts, changes: list[str]) -> None:
    """`stable` are the offsets up to which other requests are known to agree, whichever cuts the layout makes."""
    offsets: dict[tuple[int, int], list[int]] = {}
    for row, part, stop in layout.cuts:
        offsets.setdefault((row, part), []).append(stop)
    if layout.split:
        offsets = {(row, part): breaks(text) for row, part, text in cuttable(draft, rules, opening_rows(draft))}
    added: Counter[int] = Counter()
    for (row, part), stops in sorted(offsets.items()):
        if stops:
            parts, index = draft.parts(row), part + added[row]
            text = parts[index]["text"]
            pieces = [draft.dialect.text(text[start:stop]) for start, stop in pairwise([0, *stops])]
            parts[index : index + 1] = [*pieces, {**parts[index], "text": text[stops[-1] :]}]
            draft.set(row, parts)
            added[row] += len(stops)
            draft.joints += tuple(
                (row, count) for count, stop in enumerate(stops, index + 1) if (row, part, stop) in stable
            )
            where = "a paragraph break" if len(stops) == 1 else f"{len(stops)} paragraph breaks"
            changes.append(f"cut {draft.dialect.place(row, None)} at {where}")


def _order_tools(draft: Draft, names: dict[int, str], layout: Layout, changes: list[str]) -> None:
    tools, slots = draft.parts(TOOLS), list(names)
    order = [slots[index] for index in layout.tool_order] or sorted(slots, key=names.__getitem__)
    if order != slots:
        source = dict(zip(slots, order, strict=True))
        draft.set(TOOLS, [tools[source.get(index, index)] for index in range(len(tools))])
        changes.append("put the tools in " + ("their cached order" if layout.tool_order else "order of name"))


def _move_system_text(draft: Draft, arranger: Arranger, layout: Layout, changes: list[str]) -> None:
    rules, dialect = arranger.rules, draft.dialect
    spans = {index: span for index, span in enumerate(arranger.spans) if index in layout.moved}
    lifted = _lift(draft, {index: (span.row, span.part, range(span.start, span.stop)) for index, span in spans.items()})
    at_end: dict[int, list[str]] = {}
    for index, text in lifted.items():
        where = "after the history" if rules.late_system else "to the end of the last user turn"
        if index not in layout.late:
            where = "to the end of the system prompt"
            at_end.setdefault(_last_row_like(arranger, spans[index].row), []).append(text)
        changes.append(f"moved {spans[index].place(arranger.draft)}, {where}")
    for row, texts in at_end.items():
        _append(draft, row, texts)
        draft.joints += ((row + 1, -1),)  # counted from the next row, since this one may yet be cut
    if late := [index for index in lifted if index in layout.late]:
        text = "\n\n".join(lifted[index] for index in late)
        if rules.late_system:
            # Thinking that was signed with this message in front of it needs it there for good.
            signed = draft.first_signed() if rules.binds_thinking else None
            end = draft.reply.start if draft.reply and draft.reply.stop == len(draft.rows) else len(draft.rows)
            draft.late = (signed or end, dialect.late_row(draft.rows[spans[late[0]].row], text))
        else:
            draft.rider = dialect.text("\n\n" + text)


def _last_row_like(arranger: Arranger, source: int) -> int:
    """The end of the system prompt, as far as text from this row may go without changing its role."""
    draft = arranger.draft
    rows = range(source, draft.head_rows) if arranger.may_leave(source) else [source]
    alike = (row for row in rows if draft.rows[row]["role"] == draft.rows[source]["role"])
    return max(row for row in alike if draft.texts([row]))


def _move_user_text(draft: Draft, arranger: Arranger, changes: list[str]) -> None:
    for row in filter(draft.is_users_own, range(draft.head_rows, len(draft.rows))):
        texts = draft.texts([row])
        found = [(row, part, span) for _, part, text in texts for span in volatile.declared(text, arranger.patterns)]
        if found and not _is_at_end(draft, *found[0]) and (lifted := _lift(draft, dict(enumerate(found)))):
            _append(draft, row, list(lifted.values()))
            changes.append(f"moved declared text to the end of {draft.dialect.place(row, None)}")


def _is_at_end(draft: Draft, row: int, part: int, span: range) -> bool:
    parts = draft.parts(row)
    return part == len(parts) - 1 and span.stop > parts[part]["text"].rstrip().count("\n")


def _lift(draft: Draft, spans: dict[int, Lines]) -> dict[int, str]:
    """Takes these runs of lines out of their parts and returns their text, under the same keys."""
    by_part: dict[tuple[int, int], dict[int, range]] = {}
    for key, (row, part, span) in spans.items():
        by_part.setdefault((row, part), {})[key] = span
    lifted: dict[int, str] = {}
    for (row, part), runs in sorted(by_part.items(), reverse=True):
        parts = draft.parts(row)
        lines, kept, at = parts[part]["text"].split("\n"), [], 0
        for span in runs.values():
            kept += lines[at : span.start]
            between_blanks = not "".join([*kept[-1:], *lines[span.stop : span.stop + 1]]).strip()
            at = span.stop + between_blanks
        rest = "\n".join(kept + lines[at:])
        if rest.strip():
            parts[part] = {**parts[part], "text": rest}
        elif any(draft.dialect.marker in neighbour for neighbour in parts[part : part + 2]):
            continue  # the caller's marker might lose its block
        else:
            del parts[part]
        draft.set(row, parts)
        lifted |= {key: "\n".join(lines[span.start : span.stop]) for key, span in runs.items()}
    return dict(sorted(lifted.items()))


def _append(draft: Draft, row: int, texts: list[str]) -> None:
    parts = draft.parts(row)
    draft.set(row, [*parts, draft.dialect.text("\n\n".join(["", *texts] if parts else texts))])
