"""A request being edited. The caller's objects are never changed: whatever is edited is copied first."""

from array import array
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from orjson import dumps
from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.data import Json
from cachewrap._core.editor import FIRST_MESSAGE, SYSTEM, TOOLS, Content, Editor

type Text = tuple[int, int, str]
"""A part that is plain text: its row, its index there, and the text."""
_READABLE = frozenset({str, list, tuple})
_JSON_SEED = 1
"""Seeds the digests of lists, so that a text which spells one out does not get the same digest."""


class Draft:
    def __init__(self, editor: Editor, body: Json) -> None:
        self.editor = editor
        self.given = body
        self.rows = rows = editor.rows(body)
        self.contents: list[Content] = list(map(editor.parts, rows))
        if not _READABLE.issuperset(map(type, self.contents)):
            raise TypeError("some content is neither text nor a list")  # reading an iterator would use it up
        self.digests = digest_contents(self.contents)
        """A digest of each row as it was given. They show which rows an earlier request had, without reading them."""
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
        """The rows of the model's last turn. The conversation's previous request ended where they start."""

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

    def texts(self, rows: Iterable[int]) -> list[Text]:
        parts = ((row, index, part) for row in rows for index, part in enumerate(self.parts(row)))
        return [(row, index, part["text"]) for row, index, part in parts if self.is_plain_text(part)]

    def system_texts(self) -> list[Text]:
        return self.texts(range(SYSTEM, self.head_rows))

    def is_plain_text(self, part: Json) -> bool:
        return type(part.get("text")) is str and part.keys() <= {"type", "text", self.editor.breakpoint_field}

    def is_users_own(self, row: int) -> bool:
        """Whether a row is a user's message, as opposed to a tool's result in a role of its own."""
        message = self.rows[row]
        return self.role(row) == message.get("role", "user") == "user" and bool(message.get(self.editor.content))

    def reply_before(self, stop: int) -> range:
        """The last run of assistant rows ahead of this row. It is empty if there is none."""
        role, rows = self.editor.role, self.rows
        while stop > self.head_rows and role(rows[stop - 1]) != "assistant":
            stop -= 1
        start = max(stop - 1, self.head_rows)
        while start > self.head_rows and role(rows[start - 1]) == "assistant":
            start -= 1
        return range(start, stop)

    @cached_property
    def holds_reasoning(self) -> bool:
        return any(map(self.editor.holds_reasoning, reversed(self.rows[self.head_rows :])))

    def reply_holds_reasoning(self) -> bool:
        return any(map(self.editor.holds_reasoning, self.rows[self.reply.start : self.reply.stop]))

    def body(self, keep_strings: bool) -> Json:
        """The edited request, or the given one itself if nothing was edited.

        With `keep_strings`, content given as a string goes out as one, since not every server takes parts.
        """
        editor, body, rows = self.editor, self.given, list(self.rows)
        edited: dict[int, Any] = {row: self.contents[row] for row in self.edited}
        if self.late_part:
            edited[len(rows) - 1] = [*self.parts(-1), self.late_part]
        for row in sorted(edited, reverse=True):
            content = edited[row]
            if (keep_strings or (row == SYSTEM and editor.string_system)) and type(editor.parts(rows[row])) is str:
                content = "".join(part["text"] for part in content)
            if row in (TOOLS, SYSTEM):
                body = editor.with_section(body, row, content)
            elif content:
                rows[row] = editor.with_parts(rows[row], content)
            else:  # all of its text has moved
                del rows[row]
        if self.late or max(edited, default=0) >= FIRST_MESSAGE:
            body = editor.with_section(body, FIRST_MESSAGE, [*rows[FIRST_MESSAGE:], *self.late])
        return body


def digest_contents(contents: Iterable[Content]) -> array[int]:
    return array(
        "Q", [xxh3(one.encode()) if type(one) is str else xxh3(dumps(one, stand_in), _JSON_SEED) for one in contents]
    )


def stand_in(value: Any) -> str:
    """What stands in a digest for a value that is not JSON, such as the bytes of an image."""
    return f"<bytes {xxh3(value)}>" if isinstance(value, bytes | bytearray) else repr(value)
