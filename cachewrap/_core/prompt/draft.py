"""A request being edited. The caller's objects are never changed: whatever is edited is copied first."""

from typing import Any

from cachewrap._base.data import Json
from cachewrap._core.prompt.editor import FIRST_MESSAGE, SYSTEM, TOOLS, Content, Editor

type Text = tuple[int, int, str]
"""A part that is plain text: its row, its index there, and the text."""
_READABLE = frozenset({str, list, tuple})


class Draft:
    def __init__(self, editor: Editor, body: Json) -> None:
        self.editor, self.given = editor, body
        self.rows = rows = editor.rows(body)
        self.contents: list[Content] = list(map(editor.parts, rows))
        if not _READABLE.issuperset(map(type, self.contents)):
            raise TypeError("some content is neither text nor a list")  # reading an iterator would use it up
        self.edited: set[int] = set()
        self.late: tuple[Json, ...] = ()
        """Messages to append. Like `late_part`, they lie outside the prefix that is planned."""
        self.late_part: Json | None = None
        """A part to append to the last row."""
        self.changing_ends: tuple[tuple[int, int], ...] = ()
        """Each row that ends in text known to change, and the bytes of that text."""

        self.head_rows = FIRST_MESSAGE
        while self.head_rows < len(rows) and editor.role(rows[self.head_rows]) == "system":
            self.head_rows += 1
        self.reply = self.reply_before(len(rows))
        """The model's last turn. The conversation's previous request ended where it starts."""
        self.system_texts = self.texts(range(SYSTEM, self.head_rows))
        """As given, whatever is edited."""

    def fork(self) -> Draft:
        forked = object.__new__(Draft)
        forked.__dict__ = self.__dict__ | {"contents": list(self.contents), "edited": set(self.edited)}
        return forked

    def role(self, row: int) -> str:
        return self.editor.role(self.rows[row])

    def parts(self, row: int) -> list[Any]:
        content = self.contents[row]
        return [self.editor.text(content)] if isinstance(content, str) else list(content)

    def set(self, row: int, parts: list[Any]) -> None:
        self.contents[row] = parts
        self.edited.add(row)

    def texts(self, rows: range | list[int]) -> list[Text]:
        found: list[Text] = []
        for row in rows:
            content: Any = self.contents[row]
            if isinstance(content, str):
                found.append((row, 0, content))
            elif content:
                found += [(row, index, part["text"]) for index, part in enumerate(content) if self.is_plain_text(part)]
        return found

    def is_plain_text(self, part: Json) -> bool:
        return type(part.get("text")) is str and part.keys() <= {"type", "text", self.editor.breakpoint_field}

    def is_users_own(self, row: int) -> bool:
        """A user's message, as opposed to a tool's result in a role of its own."""
        message = self.rows[row]
        return self.role(row) == message.get("role", "user") == "user" and bool(message.get(self.editor.content))

    def reply_before(self, stop: int) -> range:
        """The last run of assistant rows ahead of this row; empty if there is none."""
        role, rows = self.editor.role, self.rows
        while stop > self.head_rows and role(rows[stop - 1]) != "assistant":
            stop -= 1
        start = max(stop - 1, self.head_rows)
        while start > self.head_rows and role(rows[start - 1]) == "assistant":
            start -= 1
        return range(start, stop)

    def holds_reasoning(self) -> bool:
        return any(map(self.editor.holds_reasoning, reversed(self.rows[self.head_rows :])))

    def body(self, keep_strings: bool) -> Json:
        """The edited request, or the given one itself if nothing was edited.

        With `keep_strings`, content given as a string goes out as one, since not every server takes parts.
        """
        editor, body, rows, last = self.editor, self.given, list(self.rows), len(self.rows) - 1
        touched = sorted(self.edited | {last} if self.late_part else self.edited, reverse=True)
        for row in touched:
            content: Any = [*self.parts(row), self.late_part] if self.late_part and row == last else self.contents[row]
            if (keep_strings or (row == SYSTEM and editor.string_system)) and type(editor.parts(rows[row])) is str:
                content = "".join(part["text"] for part in content)
            if row in (TOOLS, SYSTEM):
                body = editor.with_section(body, row, content)
            else:
                rows[row] = editor.with_parts(rows[row], content)
        if self.late or (touched and touched[0] >= FIRST_MESSAGE):
            rows += self.late
            for row in touched:
                if row >= FIRST_MESSAGE and not self.contents[row]:  # all of its text has moved
                    del rows[row]
            body = editor.with_section(body, FIRST_MESSAGE, rows[FIRST_MESSAGE:])
        return body
