"""A prompt in no API's terms: a list of blocks, and the prefixes by which a cache knows them."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cachewrap.testing._models import Model
from cachewrap.testing._wire import Json, compact

CHARS_PER_TOKEN = 4
MEDIA_TOKENS = 1000
SECTIONS = ("tools", "system", "messages")

Kind = Literal["text", "media", "tool", "call", "result", "thinking", "other"]


@dataclass(frozen=True)
class Block:
    role: str
    """`tools` or `instructions` ahead of the messages; after that, the message's own role."""
    kind: Kind
    text: str = ""
    """What is counted."""
    detail: Any = None
    """Whatever else tells this block from another."""
    media: tuple[Json, ...] = ()
    """The images and files in the block."""
    marks: tuple[str, ...] = ()
    """The lifetime of each breakpoint on the block. Never part of its identity."""
    ends_message: bool = False

    @property
    def section(self) -> str:
        return {"tools": "tools", "instructions": "system"}.get(self.role, "messages")

    @property
    def tokens(self) -> int:
        return count(self.text) + len(self.media) * MEDIA_TOKENS


class Prefix(NamedTuple):
    key: str
    tokens: int


@dataclass
class Prompt:
    model: Model
    blocks: list[Block]
    settings: dict[str, Json] = field(default_factory=dict)
    """Request settings, under the first section that a change in them invalidates."""

    @property
    def tokens(self) -> int:
        return sum(block.tokens for block in self.blocks)

    def prefixes(self, step: int = 0) -> Iterator[Prefix]:
        """Yield the prefix that ends with each block and, given a `step`, those at its multiples inside a text."""
        digest, tokens = hashlib.sha256(), 0
        for block in self.blocks:
            in_force = SECTIONS[: SECTIONS.index(block.section) + 1]
            settings = [self.settings.get(section) for section in in_force]
            head = [settings, block.role, block.kind, block.detail, block.media]
            digest.update(b"\0" + _bytes(compact(head)))
            start = 0
            for inside in range(step - tokens % step, count(block.text), step) if step else ():
                digest.update(_bytes(block.text[start : inside * CHARS_PER_TOKEN]))
                start = inside * CHARS_PER_TOKEN
                yield Prefix(digest.hexdigest(), tokens + inside)
            digest.update(_bytes(block.text[start:]))
            tokens += block.tokens
            yield Prefix(digest.hexdigest(), tokens)

    def change_from(self, earlier: Prompt) -> tuple[str, int] | None:
        """Name what first differs (the model or a section) and count the tokens lost; None if nothing was."""
        if self.model.id != earlier.model.id:
            return "model", earlier.tokens
        pairs = zip(self.blocks, earlier.blocks, self.prefixes(), earlier.prefixes(), strict=False)
        for new, old, new_prefix, old_prefix in pairs:
            if new_prefix != old_prefix:
                return min(
                    new.section, old.section, key=SECTIONS.index
                ), earlier.tokens - old_prefix.tokens + old.tokens
        return None


def count(text: str) -> int:
    return -(-len(text) // CHARS_PER_TOKEN)


def canonical(item: Json, *ignored: str) -> Json:
    """Drop breakpoints, empty fields and field order. Deeper key order stays: models see it in schemas and calls."""
    ignored = ("cache_control", "prompt_cache_breakpoint", *ignored)
    return {key: value for key, value in sorted(item.items()) if key not in ignored and value not in (None, [])}


def json_block(role: str, kind: Kind, item: Json, *ignored: str) -> Block:
    return Block(role, kind, compact(canonical(item, *ignored)))


def media_block(role: str, item: Json) -> Block:
    return Block(role, "media", media=(canonical(item),))


def result_block(role: str, fields: Json, inner: list[Block]) -> Block:
    """Make one block of a tool result and the parts inside it."""
    detail = [fields, [len(block.text) for block in inner]]
    media = tuple(item for block in inner for item in block.media)
    marks = tuple(ttl for block in inner for ttl in block.marks)
    return Block(role, "result", "".join(block.text for block in inner), detail, media, marks)


def parts_of(content: str | list[Json] | None, text_type: str = "text") -> list[Json]:
    """Treat string content as the single text part that it stands for."""
    return [{"type": text_type, "text": content}] if isinstance(content, str) else content or []


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
