"""What is kept of each prompt of a job in order to compare it with the others.

It refers to the caller's own strings and copies none, so a job of gigabytes is sorted in megabytes.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from cachewrap._base.data import Json, common_length, digest
from cachewrap._base.rules import Rules
from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import SYSTEM, Editor
from cachewrap._core.prompt.prompt import WORTH_A_CUT, build_prompt
from cachewrap._core.stages import Arranged


class JobPrompt(NamedTuple):
    pieces: tuple[str, ...]
    """Each block's text or else a digest of it, with a digest of the settings ahead of each section that they reset."""
    ends: array[int]
    """0, and then the position at which each piece ends."""
    rules: Rules

    def shared_with(self, other: JobPrompt) -> int:
        """The position up to which two prompts are the same: the end of a block, or of a line in a text."""
        count = common_length(self.pieces, other.pieces)
        if count in (len(self.pieces), len(other.pieces)):
            return self.ends[count]
        inside = len(_common_lines(self.pieces[count], other.pieces[count]).encode())
        return self.ends[count] + (inside if inside >= WORTH_A_CUT else 0)

    def as_sent(self, positions: Iterable[int], arranged: Arranged) -> list[int]:
        """The same places in the prompt that the SDK made of this one, where a tool, say, may have another size."""
        ends, prompt, found = sorted(set(self.ends)), arranged.prompt, list[int]()
        for position in positions if len(ends) == len(prompt.ends) else ():
            count = bisect_right(ends, position) - 1
            text = prompt.blocks[count] if arranged.may_edit and count in prompt.texts else b""
            found.append(prompt.ends[count] + text.rfind(b"\n", 0, position - ends[count]) + 1)
        return list(filter(None, found))


UNREAD = JobPrompt((), array("Q", [0]), Rules())
"""Stands for a request that cannot be read. It shares nothing."""


def read_prompt(editor: Editor, rules: Rules, model: str, body: Json) -> JobPrompt:
    draft = Draft(editor, body)
    prompt = build_prompt(draft, rules, digest(model, editor.name, editor.previous(body)))
    firsts = prompt.firsts
    rows = [row for row in range(SYSTEM, len(draft.rows)) if len(draft.parts(row)) == firsts[row + 1] - firsts[row]]
    texts = {firsts[row] + index: text for row, index, text in draft.texts(rows)}
    pieces = [texts.get(index) or f"\0{key:x}" for index, key in enumerate(prompt.keys[1:])]
    ends = array("Q", prompt.ends)
    for section, start in (("messages", firsts[draft.head_rows]), ("system", firsts[SYSTEM]), ("tools", 0)):
        settings = sorted(item for item in prompt.settings.items() if rules.resets[item[0]] == section)
        if settings or section == "tools":
            pieces.insert(start, f"\0{digest(prompt.keys[0], settings):x}")
            ends.insert(start, ends[start])
    return JobPrompt(tuple(pieces), ends, rules)


def _common_lines(one: str, other: str) -> str:
    same, most = 0, min(len(one), len(other))
    while same < most:  # by halves, since a loop over characters is a hundred times slower
        middle = (same + most + 1) // 2
        same, most = (middle, most) if other.startswith(one[same:middle], same) else (same, middle - 1)
    return one[: one.rfind("\n", 0, same) + 1]
