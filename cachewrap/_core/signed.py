"""Layouts for models that bind signed thinking to everything sent before it.

There a conversation must keep the layout that it began with, even in a process that has never seen it. So only the
layouts of `recoverable` are used: each is a pure function of the request, and the right one is found again by trying
them. **What those layouts produce must never change**, nor may one leave the list, or an upgrade would strand live
conversations. That binds `volatile`, `cuts.breaks` and `rewrite` too.
"""

from collections.abc import Callable
from itertools import product

from .cuts import cuttable, opening_rows
from .habits import Route
from .layout import AS_GIVEN, Arranger, Layout
from .memory import Visit

MOST_LAYOUTS = 12


def recoverable(arranger: Arranger) -> list[Layout]:
    """Every layout that this conversation may have begun with, the plainest first."""
    draft, rules, spans = arranger.draft, arranger.rules, arranger.spans
    named = tuple(index for index, span in enumerate(spans) if span.declared)
    found = [index for index, span in enumerate(spans) if not span.declared]
    singles = [tuple(sorted((*named, index))) for index in found] if len(found) <= 3 else []
    moves = [
        (moved, late)
        for moved in dict.fromkeys([named, tuple(range(len(spans))), *singles])
        for late in dict.fromkeys([(), moved if rules.late_system else ()])
    ]
    names = list(arranger.tool_names().values())
    sorts = {False, names != sorted(names)}
    splits = {False, any("\n" in text for _, _, text in cuttable(draft, rules, opening_rows(draft)))}
    choices = product(sorted(sorts), sorted(splits), moves)
    layouts = [Layout(sort, split, *move, bool(arranger.patterns)) for sort, split, move in choices]
    layouts.sort(key=lambda layout: layout.sort_tools + layout.split + (layout.moved != named))
    return list(dict.fromkeys([AS_GIVEN, *layouts]))[:MOST_LAYOUTS]


def choose(arranger: Arranger, wanted: Layout, route: Route, previous: Callable[[], Visit | None]) -> Layout:
    """As much of the wanted layout as is safe. `previous` finds the conversation's last request, if it is known."""
    draft = arranger.draft
    dialect, body = draft.dialect, draft.given
    if draft.first_signed(draft.reply if wanted == AS_GIVEN and not route.rewrites else None) is not None:
        before = previous()
        # A caller whose own system prompt changes every turn has nothing left to break.
        is_broken = bool(before and before.system and arranger.system and before.system != arranger.system)
        route.replays_thinking |= not is_broken
        if not is_broken or dialect.drops_stale_thinking(body):
            return Layout(*before.layout) if before else AS_GIVEN
    # A thread replays its thinking on the server, and where stale thinking is dropped no error would tell us.
    if wanted == AS_GIVEN or route.replays_thinking or dialect.opens_thread(body) or dialect.drops_stale_thinking(body):
        return AS_GIVEN
    fitting = [
        layout
        for layout in recoverable(arranger)
        if set(layout.moved) <= set(wanted.moved)
        and (wanted.late or not layout.late)
        and (wanted.sort_tools or not layout.sort_tools)
        and (wanted.cuts or not layout.split)
        and layout.user_text <= wanted.user_text
    ]
    return max(fitting, key=lambda layout: (layout.sort_tools, len(layout.moved), len(layout.late), layout))
