"""Names a place in terms of the request as the caller wrote it, before anything was moved."""

from cachewrap._core.prompt.editor import SYSTEM
from cachewrap._core.stages import Planned


def place_of(planned: Planned, block: int, line: int | None = None) -> str:
    """The line is left out for a block that has only one."""
    prompt, given = planned.prompt, planned.given.draft
    row, part, _ = prompt.locate(prompt.ends[block + 1])
    lines = prompt.lines(block)
    line = min(line, len(lines) - 1) if line is not None and len(lines) > 1 else None
    if row in prompt.draft.edited or prompt.draft.rows is not given.rows:
        wanted = next(filter(bytes.strip, lines[line or 0 :]), lines[0]).decode(errors="replace")
        row -= len(prompt.draft.rows) - len(given.rows)
        for row_there, part_there, text in given.texts([row, *range(SYSTEM, given.head_rows)]):
            if (found := f"\n{text}\n".find(f"\n{wanted}\n")) >= 0:
                row, part, line = row_there, part_there, text.count("\n", 0, found) if "\n" in text else None
                break
    content = given.contents[row]
    is_whole = isinstance(content, str) or not content or content[0] is given.rows[row]
    return given.editor.place(row, None if is_whole else part) + ("" if line is None else f", line {line + 1}")
