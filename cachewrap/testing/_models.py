"""What the fake knows of each model. Kept apart from cachewrap's own data, so that each checks the other."""

import re
from dataclasses import dataclass

# Pattern for the name, minimum cacheable tokens, price of a read. The first match wins.
_TABLE = [
    (r"claude-mythos-0", 2048, 0.1),  # Mythos Preview
    (r"claude-(fable|mythos)-5\.0", 512, 0.1),
    (r"claude-(fable|mythos)", 512, 0.025),
    (r"claude-(opus|sonnet)-(5\.[5-9]|[6-9])", 512, 0.05),
    (r"claude-(opus|haiku)-[5-9]", 512, 0.1),
    (r"claude-(opus-4\.7|haiku-3)", 2048, 0.1),
    (r"claude-(opus-4\.[56]|haiku-4)", 4096, 0.1),
    (r"claude", 1024, 0.1),
    (r"gpt-(6\.[1-9]|[7-9])", 1024, 0.05),
    (r"gpt-[56]", 1024, 0.1),
    (r"gpt-4\.1|o\d", 1024, 0.25),
    (r"gpt", 1024, 0.5),
    (r"gemini-2", 2048, 0.1),
    (r"gemini-[4-9]", 4096, 0.05),
    (r"gemini", 4096, 0.1),
    (r"nova", 1000, 0.25),
    (r"ergo", 1024, 0.03),
    (r"qwen", 1024, 0.1),
    (r"minimax", 512, 0.2),
    (r"deepseek", 128, 0.02),
    (r"grok", 128, 0.25),
    (r"", 128, 0.1),
]
_FAMILY = re.compile(r"\b(claude|gemini|nova|ergo\b|qwen(?=[4-9])|minimax|deepseek|grok|gpt(?=-\d)|o\d\b)")
_TIER = re.compile(r"opus|sonnet|haiku|fable|mythos")
_VERSION = re.compile(r"-(\d)(?!\d)(?:[-.](\d\d?)(?!\d))?")
_ALIASES = {
    r"arn:.*:(application-inference-profile|provisioned-model|prompt|prompt-router)/": "claude-sonnet-4-6",
    r"gemini-helium": "gemini-4",
    r"gpt-daybreak": "gpt-5.6",
}
"""Ids that do not give their version, and the model that each behaves as."""


@dataclass(frozen=True)
class Model:
    id: str
    family: str
    tier: str
    version: tuple[int, int]
    minimum: int
    read_price: float

    @property
    def binds_thinking(self) -> bool:
        return self.version >= ((6, 2) if self.family == "gpt" else (5, 1)) and self.family in ("gpt", "claude")

    @property
    def thinking_off(self) -> str | None:
        """The `thinking.type` that turns Claude's thinking off, unless the model always thinks."""
        if (self.tier, self.version) == ("sonnet", (5, 5)):
            return "between_tools"
        if self.tier in ("fable", "mythos") or (self.tier != "haiku" and self.version >= (5, 5)):
            return None
        return "disabled"

    @property
    def thinks_by_default(self) -> bool:
        if self.tier in ("fable", "mythos"):
            return True
        return self.family == "claude" and self.version >= ((5, 5) if self.tier == "haiku" else (5, 0))

    @property
    def keeps_thinking(self) -> bool:
        """Whether thinking from finished turns stays in the prompt."""
        return self.version >= ((4, 5) if self.tier == "opus" else (4, 6))

    @property
    def takes_system_messages(self) -> bool:
        return self.version >= ((5, 5) if self.tier in ("sonnet", "haiku") else (4, 8))

    @property
    def takes_breakpoints(self) -> bool:
        return self.family == "gpt" and self.version >= (5, 6)

    @property
    def takes_cache_control(self) -> bool:
        """On Chat Completions. MiniMax does under its name on a gateway, and caches by itself on its own API."""
        return self.family in ("claude", "qwen") or self.id.startswith("minimax/")

    @property
    def retentions(self) -> tuple[str, ...]:
        """What `prompt_cache_retention` takes on GPT before 5.6, the default first."""
        if self.version == (5, 5):
            return ("24h",)
        is_extended = self.version >= (4, 1) and self.version != (4, 5) and not re.search("mini|nano", self.id)
        return ("24h", "in_memory") if is_extended else ("in_memory", "24h")

    @property
    def caches_on_bedrock(self) -> bool:
        too_old = self.version < (3, 5) or "claude-3-5-sonnet-20240620" in self.id
        return self.family in ("nova", "ergo") or (self.family == "claude" and not too_old)


def find_model(model_id: str, *, bedrock: bool = False) -> Model:
    """Recognise a model under any host's spelling of its id."""
    aliases = (name for pattern, name in _ALIASES.items() if re.search(pattern, model_id))
    spelling = next(aliases, model_id.lower().rpartition("/")[2])
    family, tier = (found[0] if (found := pattern.search(spelling)) else "" for pattern in (_FAMILY, _TIER))
    major, minor = map(int, found.groups("0")) if (found := _VERSION.search(spelling)) else (0, 0)
    name = "-".join(filter(None, [family, tier, f"{major}.{minor}"]))
    minimum, read_price = next(row[1:] for row in _TABLE if re.match(row[0], name))
    if bedrock and name == "claude-opus-4.7":
        minimum = 4096
    return Model(model_id, re.sub(r"^o\d", "gpt", family), tier, (major, minor), minimum, read_price)
