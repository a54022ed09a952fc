"""A request in no API's terms: a model, a list of blocks, and the prefixes by which a cache knows them."""

import hashlib
import math
import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.resources import read_text
from typing import Any, NamedTuple

from cachewrap.testing._wire import Json, compact

CHARS_PER_TOKEN = 4
MEDIA_TOKENS = 1000
SECTIONS = ("tools", "system", "messages")

_KNOWN = tomllib.loads(read_text("cachewrap.testing", "models.toml", encoding="utf-8"))
_MEDIA = re.compile(r"(input_)?(image|audio|video|file)|document|image_url|inlineData|fileData")


@dataclass
class Model:
    """The facts that `models.toml` has on one model."""

    id: str
    family: str = ""
    minimum: int = 128
    """A prefix of fewer tokens is not cached."""
    read_price: float = 0.1
    lifetime: str = "5m"
    """An entry that the provider writes by itself lasts this long."""
    takes_cache_control: bool = False
    """Chat Completions takes Claude's breakpoints for this model."""
    caches_on_bedrock: bool = False
    takes_ttl_on_bedrock: bool = False
    takes_system_messages: bool = False
    takes_effort_messages: bool = False
    """A message can change the effort: Claude's system message, or GPT's `configuration_update`."""
    thinks_by_default: bool = False
    thinking_off: str = "disabled"
    """This `thinking.type` turns Claude's thinking off. It is empty if the model always thinks."""
    keeps_thinking: bool = False
    """Thinking from finished turns stays in the prompt."""
    binds_thinking: bool = False
    """Claude refuses thinking whose prefix was edited."""
    binds_reasoning: bool = False
    """GPT always reasons, drops reasoning whose prefix was edited, and puts `instructions` after the input."""
    takes_breakpoints: bool = False
    retentions: Sequence[str] = ("in_memory", "24h")
    """GPT before 5.6 takes these for `prompt_cache_retention`. The first is the default."""
    stored_minimum: int = 0
    """Gemini's smallest stored cache has this many tokens. It is 0 if the model has no stored caches."""
    pauses: bool = False
    """Gemini may pause a long reply with a continuation token."""


def find_model(model_id: str) -> Model:
    """Recognise a model under any host's spelling of its id."""
    aliases = (name for pattern, name in _KNOWN["aliases"].items() if re.search(pattern, model_id))
    name = next(aliases, model_id.lower())
    found = re.search(r"-(\d)(?!\d)(?:[-.](\d\d?)(?!\d))?[^/]*$", name)
    version = [int(number) for number in found.groups("0")] if found else []
    facts: Json = {}
    for row in _KNOWN["models"]:
        if re.search(row["id"], name) and version >= row.get("since", []):
            facts |= row["facts"]
    return Model(model_id, **facts)


@dataclass
class Block:
    role: str
    """It is `tools` or `instructions` ahead of the messages, and after that the message's own role."""
    kind: str
    """It is one of text, media, tool, call, result, thinking and other."""
    text: str = ""
    """This text is counted as tokens."""
    detail: Any = None
    """This holds whatever else tells the block from another, such as a thought's signature."""
    media: Sequence[Json] = ()
    marks: tuple[str, ...] = ()
    """Each breakpoint on the block has its lifetime here. They are never part of its identity."""
    ends_message: bool = False

    @property
    def section(self) -> str:
        return {"tools": "tools", "instructions": "system"}.get(self.role, "messages")

    @property
    def tokens(self) -> int:
        return count(self.text) + len(self.media) * MEDIA_TOKENS


class Prefix(NamedTuple):
    tokens: int
    key: str


@dataclass
class Prompt:
    model: Model
    blocks: list[Block]
    settings: Json
    """Each request setting is under the first section that a change in it invalidates."""
    declared: dict[str, Json] = field(default_factory=dict)
    """These are the tools that a later message of its thread may name."""

    @property
    def tokens(self) -> int:
        return sum(block.tokens for block in self.blocks)

    def prefixes(self, step: int = 0) -> Iterator[Prefix]:
        """Yield the prefix that ends with each block and, given a `step`, those at its multiples inside a text."""
        digest = hashlib.sha256()
        tokens = 0
        for block in self.blocks:
            in_force = SECTIONS[: SECTIONS.index(block.section) + 1]
            settings = [self.settings.get(section) for section in in_force]
            digest.update(ascii([settings, block.role, block.kind, block.detail, block.media]).encode())
            text = block.text.encode("utf-32-le", "surrogatepass")  # Each character takes four bytes.
            start = 0
            for inside in range(step - tokens % step, count(block.text), step) if step else ():
                end = inside * CHARS_PER_TOKEN * 4
                digest.update(text[start:end])
                start = end
                yield Prefix(tokens + inside, digest.hexdigest())
            digest.update(text[start:])
            tokens += block.tokens
            yield Prefix(tokens, digest.hexdigest())

    def change_from(self, earlier: Prompt) -> tuple[str, int] | None:
        """Name what first differs, the model or a section, and count the tokens lost. Give None if nothing does."""
        if self.model.id != earlier.model.id:
            return "model", earlier.tokens
        lost = earlier.tokens
        pairs = zip(self.blocks, earlier.blocks, self.prefixes(), earlier.prefixes(), strict=False)
        for new, old, new_prefix, old_prefix in pairs:
            if new_prefix != old_prefix:
                return min(new.section, old.section, key=SECTIONS.index), lost
            lost -= old.tokens
        return None


def bound_prefixes(model: Model, blocks: list[Block]) -> list[tuple[Block, str]]:
    """Pair each thought with a key for all that was said before it. The last pair stands for the reply's thought."""
    keys = Prompt(model, [block for block in blocks if block.kind != "thinking"], {}).prefixes()
    key = ""
    thoughts = []
    for block in [*blocks, Block("assistant", "thinking")]:
        if block.kind == "thinking":
            thoughts.append((block, key))
        else:
            key = next(keys).key[:24]
    return thoughts


def count(text: str) -> int:
    return math.ceil(len(text) / CHARS_PER_TOKEN)


def canonical(item: Json, *ignored: str) -> Json:
    """Drop breakpoints, empty fields and field order. Deeper key order stays: models see it in schemas and calls."""
    ignored += ("cache_control", "prompt_cache_breakpoint")
    return {key: value for key, value in sorted(item.items()) if key not in ignored and value not in (None, [])}


def json_block(role: str, kind: str, item: Json, *ignored: str) -> Block:
    return Block(role, kind, compact(canonical(item, *ignored)))


def read_block(role: str, part: Json) -> Block:
    """Read text or media as any API spells them, and anything else as its JSON."""
    if "text" in part:
        return Block(role, "text", part["text"])
    names = [part["type"]] if "type" in part else part  # Converse and Gemini give the type as a key.
    if any(map(_MEDIA.fullmatch, names)):
        return Block(role, "media", media=[canonical(part)])
    return json_block(role, "other", part)


def result_block(role: str, result: Json, inner: list[Block]) -> Block:
    """Make one block of a tool result and the parts inside it."""
    return Block(
        role,
        "result",
        text="".join(block.text for block in inner),
        detail=[canonical(result, "content"), [len(block.text) for block in inner]],
        media=[item for block in inner for item in block.media],
        marks=tuple(ttl for block in inner for ttl in block.marks),
    )


def parts_of(content: Any) -> list[Json]:
    """Treat string content as the single text part that it stands for."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def dig(item: Any, *path: str) -> Any:
    """Follow a path of fields, and give None if one is absent or null."""
    for name in path:
        item = (item or {}).get(name)
    return item
