"""A request being edited. The caller's objects are never changed: whatever is edited is copied first."""

from collections.abc import Iterator
from copy import copy
from typing import Any

from .dialect import FIRST_MESSAGE, SYSTEM, TOOLS, Content, Dialect, Json


class Draft:
    def __init__(self, dialect: Dialect, body: Json) -> None:
        self.dialect, self.given = dialect, body
        self.rows = dialect.rows(body)
        self.contents: list[Content] = list(map(dialect.parts, self.rows))
        if not {str, list, tuple}.issuperset(map(type, self.contents)):
            raise TypeError("some content is neither text nor a list")  # reading an iterator would use it up
        self.edited: set[int] = set()
        self.late: tuple[int, Json] | None = None
        """A message to insert ahead of this row. Like `rider`, it lies outside the prefix that is planned."""
        self.rider: Json | None = None
        """A part to append to the last row."""

        self.head_rows = FIRST_MESSAGE
        while self.head_rows < len(self.rows) and self.role(self.head_rows) == "system":
            self.head_rows += 1

    def fork(self) -> "Draft":
        forked = copy(self)
        forked.contents, forked.edited = list(self.contents), set(self.edited)
        return forked

    def role(self, row: int) -> str:
        return self.dialect.role(self.rows[row])

    def parts(self, row: int) -> list[Any]:
        content = self.contents[row]
        return [self.dialect.text(content)] if isinstance(content, str) else list(content)

    def set(self, row: int, parts: list[Any]) -> None:
        self.contents[row] = parts
        self.edited.add(row)

    def texts(self, *rows: int) -> Iterator[tuple[int, int, str]]:
        """The row, index and text of each part that is plain text, with or without a marker."""
        plain = {"type", "text", self.dialect.marker}
        for row in rows:
            for index, part in enumerate(self.parts(row)):
                if type(part.get("text")) is str and plain.issuperset(part):
                    yield row, index, part["text"]

    def system_texts(self) -> list[tuple[int, int, str]]:
        return list(self.texts(*range(SYSTEM, self.head_rows)))

    def last_reply(self, before: int) -> range:
        """The last run of assistant rows ahead of this row; empty if there is none."""
        stop = before
        while stop > self.head_rows and self.role(stop - 1) != "assistant":
            stop -= 1
        start = stop
        while start > self.head_rows and self.role(start - 1) == "assistant":
            start -= 1
        return range(start, stop)

    def first_signed(self, rows: range | None = None) -> int | None:
        """The first of these rows, or of all, that holds signed thinking."""
        for row in range(self.head_rows, len(self.rows)) if rows is None else rows:
            if not isinstance(content := self.contents[row], str) and any(map(self.dialect.is_signed, content)):
                return row
        return None

    def body(self, keep_strings: bool) -> Json:
        """The edited request, or the given one itself if nothing was edited.

        With `keep_strings`, content given as a string goes out as one, since not every server takes parts.
        """
        dialect, body, rows, last = self.dialect, self.given, list(self.rows), len(self.rows) - 1
        touched = self.edited | {last} if self.rider else self.edited
        for row in touched:
            parts = [*self.parts(row), self.rider] if self.rider and row == last else self.parts(row)
            content: Content = parts
            if isinstance(dialect.parts(rows[row]), str) and (
                keep_strings or (row == SYSTEM and dialect.string_system)
            ):
                content = "".join(part["text"] for part in parts)
            if row in (TOOLS, SYSTEM):
                body = dialect.with_section(body, row, content)
            else:
                rows[row] = dialect.with_parts(rows[row], content)
        if self.late:
            rows.insert(*self.late)
        if self.late or max(touched, default=0) >= FIRST_MESSAGE:
            for row in sorted(touched, reverse=True):
                if row >= FIRST_MESSAGE and not self.contents[row]:  # all of its text has moved
                    del rows[row]
            body = dialect.with_section(body, FIRST_MESSAGE, rows[FIRST_MESSAGE:])
        return body
