"""The values that the pipeline's stages hand on. Each holds the one before it."""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from cachewrap._base.rules import Rules
from cachewrap._core.layout.choose import Layout
from cachewrap._core.layout.learned import Turn
from cachewrap._core.layout.movable import Movable
from cachewrap._core.plan.match import PrefixMatch
from cachewrap._core.plan.memory import PastRequest
from cachewrap._core.plan.planner import Plan, Planner
from cachewrap._core.plan.traffic import Traffic
from cachewrap._core.prompt.blocks import Block
from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import Editor, Repeats
from cachewrap._core.prompt.prompt import Prompt


class Fallback(IntEnum):
    """How much is left out of a request, after refusals or by the mode."""

    NONE = 0
    NO_EDITS = 1
    SCOPE_ONLY = 2
    UNTOUCHED = 3


class Target(NamedTuple):
    """Where a request goes, and the options that bear on planning it."""

    editor: Editor
    rules: Rules
    model: str
    endpoint: int
    """A digest of whatever decides which cache it reaches."""
    betas: str = ""
    ttl: str = "auto"
    reorder: bool | str = True
    """As the option, or "cuts" for a request of a job, in which nothing moves."""
    volatile: Sequence[re.Pattern[str]] = ()
    replays_thinking: bool | str = "auto"
    scope: str | None = None
    show_text: bool = False
    diagnostics: bool = False
    kept_alive: bool = False
    is_shadow: bool = False
    """It is planned only to see what would have happened."""

    def without_moves(self) -> Target:
        return self._replace(reorder=self.reorder and "cuts", volatile=())


class Given(NamedTuple):
    """The request as the caller gave it."""

    target: Target
    draft: Draft
    tools: Block
    identity: str
    """The text by which its route is found."""
    previous_id: str | None
    """That of the stored history which it continues."""
    repeats: Repeats
    movable: tuple[Movable, ...]
    turn: Turn
    tail: int
    previous_tail: int
    """What `tail` was for the conversation's previous request."""


class Arranged(NamedTuple):
    """The request with its stable parts first."""

    given: Given
    traffic: Traffic
    fallback: Fallback
    may_edit: bool
    layout: Layout
    moves: tuple[str, ...]
    prompt: Prompt


class Planned(NamedTuple):
    """The request with its breakpoints chosen."""

    given: Given
    arranged: Arranged
    traffic: Traffic
    prompt: Prompt
    match: PrefixMatch
    planner: Planner
    plan: Plan
    past: PastRequest
    """How it is remembered."""
    tokens_per_byte: float
    steers: bool
    """We may add breakpoints."""
    earlier: PastRequest | None
    """The conversation's previous request."""
    recent: list[PastRequest]
    """The last request on its route, at its endpoint, with its ending, and with each of its new texts."""
    superseded: int
    """The name of a past request that this one contains whole, and replaces; or 0."""

    @property
    def is_edited(self) -> bool:
        return self.past.turn.edited
