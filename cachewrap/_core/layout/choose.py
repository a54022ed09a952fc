"""Decides what moves so that a prompt's stable parts come first: tools, declared text, and clocks seen to tick."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.rules import Rules
from cachewrap._core.layout.clock import has_ticked, leads_on
from cachewrap._core.layout.learned import LayoutStats, Sighting, remember
from cachewrap._core.layout.movable import Movable
from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import SYSTEM, TOOLS

MOST_PLACES = 32


class Layout(NamedTuple):
    tool_order: tuple[int, ...] = ()
    to_end: tuple[Movable, ...] = ()
    """What goes to the end of the system prompt."""
    late: tuple[Movable, ...] = ()
    """What goes after the history."""
    system_as_message: bool = False
    """A system prompt that cannot carry a breakpoint becomes an opening message that can."""

    @property
    def moved(self) -> int:
        """How many runs of lines leave their place."""
        return len(self.to_end) + len(self.late)


def watch_clocks(learned: LayoutStats, movable: Sequence[Movable], now: float) -> None:
    for one in movable:
        if one.time and not one.declared and one.key not in learned.moving:
            if (earlier := learned.clocks.get(one.key)) and has_ticked(earlier, one.time, now):
                remember(learned.moving, one.key, False, MOST_PLACES)
            elif one.time.zone(now) is not None:
                remember(learned.clocks, one.key, Sighting(one.time.seconds, now), MOST_PLACES)


def watch_conversation(learned: LayoutStats, movable: Sequence[Movable], before: dict[str, int]) -> None:
    """Notes what differs from the same conversation's previous request, whose values these are."""
    for one in movable:
        if before.get(one.key, one.value) != one.value and (one.declared or one.key in learned.moving):
            remember(learned.moving, one.key, True, MOST_PLACES)


def choose_moves(
    draft: Draft, rules: Rules, movable: Sequence[Movable], moving: dict[str, bool], anywhere: bool
) -> tuple[tuple[Movable, ...], tuple[Movable, ...]]:
    """What goes to the end of the system prompt, and what after the history.

    `moving` has the places that were seen to change, and whether they do so within a conversation.
    """
    to_end: list[Movable] = []
    late: list[Movable] = []
    for one in movable:
        if one.declared or one.key in moving:
            changes_each_turn = moving.get(one.key) or (one.declared and one.time)
            (late if changes_each_turn and _may_go_late(draft, rules, one.row, anywhere) else to_end).append(one)
    return tuple(to_end), tuple(late)


def may_leave(draft: Draft, row: int, anywhere: bool) -> bool:
    return anywhere or row != SYSTEM or draft.editor.may_leave_system(draft.given)


def _may_go_late(draft: Draft, rules: Rules, row: int, anywhere: bool) -> bool:
    last = len(draft.rows) - 1
    if draft.role(last) != "user" or draft.editor.opens_thread(draft.given):
        return False
    if draft.is_users_own(last) and any(leads_on(text) for _, _, text in draft.texts([last])[-1:]):
        return False
    return may_leave(draft, row, anywhere) if rules.late_system else anywhere and draft.is_users_own(last)


def cached_order(learned: LayoutStats, draft: Draft) -> tuple[int, ...]:
    """The order in which this set of tools was first seen; empty if they are in it."""
    if len(draft.contents[TOOLS]) < 2:
        return ()
    names = list(tool_names(draft).values())
    key = str(xxh3("\n".join(sorted(names)).encode()))
    order, known = xxh3("\n".join(names).encode()), learned.tool_orders.get(key)
    if known and known[0] == order:
        return ()
    by_name = sorted(range(len(names)), key=names.__getitem__)
    if not known:  # the order is kept as each tool's rank by name, which needs no names
        remember(learned.tool_orders, key, [order, *sorted(range(len(names)), key=by_name.__getitem__)], 16)
        return ()
    return tuple(by_name[rank] for rank in known[1:])


def tool_names(draft: Draft) -> dict[int, str]:
    """By index; empty if the caller's breakpoints would change their order along with the tools."""
    editor = draft.editor
    tools: Sequence[Any] = draft.contents[TOOLS]
    names, breakpoint = dict(enumerate(map(editor.tool_name, tools))), editor.breakpoint_field
    if marked := [index for index, tool in enumerate(tools) if breakpoint in tool]:
        if len(marked) > 1:
            return {}
        if editor.unmarked(tools[marked[0]])[0] is None:
            del names[marked[0]]
    return names
