"""Decides whether a prompt may be edited on a model that binds its reasoning to everything sent before it.

Such a model refuses, or silently drops, reasoning that comes back behind another prefix. An edit would therefore tie
the conversation to cachewrap, so one is made only where nothing can be lost.
"""

from cachewrap._base.data import digest
from cachewrap._core.layout.learned import LayoutStats, Turn
from cachewrap._core.prompt.blocks import last_block
from cachewrap._core.prompt.draft import Draft
from cachewrap._core.prompt.editor import TOOLS

ENOUGH = 3
"""Turns behind a changed prefix that show it to change on every turn. One turn without its reasoning is enough too."""


def reply_digest(draft: Draft, reply: range) -> int:
    return digest(last_block(draft, reply[-1])[-200:]) if reply else 0


def watch_reasoning(learned: LayoutStats, draft: Draft, head: int, earlier: Turn | None) -> None:
    """Notes what a request shows of how its route treats reasoning. `head` is a digest of its tools and system text."""
    if learned.replays_thinking or not draft.reply:
        return
    has_changed = earlier is not None and earlier.head != head
    if holds := draft.holds_reasoning(draft.reply):
        learned.replays_thinking = not has_changed
    if not earlier or earlier.reply != reply_digest(draft, draft.reply_before(draft.reply.start)):
        return  # its replies may be examples
    # Many applications drop the reasoning of finished turns, yet send it back with a tool's result.
    if draft.contents[TOOLS] and not (has_changed or _calls_tool(draft)):
        return
    if holds or (draft.contents[TOOLS] and not _calls_tool(draft)):
        learned.safe_turns += 1
    elif earlier.reasoned:
        learned.safe_turns += ENOUGH


def may_edit(learned: LayoutStats, draft: Draft, head: int, earlier: Turn | None, replays: bool | None) -> bool:
    """`replays` is the caller's word, if they gave it."""
    editor, body = draft.editor, draft.given
    if replays or editor.opens_thread(body):
        return False
    is_safe = (
        replays is False
        or editor.thinking_is_off(body)
        or (learned.safe_turns >= ENOUGH and not learned.replays_thinking)
    )
    if not (is_safe or (earlier and earlier.edited)):
        return False
    if draft.holds_reasoning(range(draft.head_rows, len(draft.rows))):
        # It is bound to whatever was sent last time, unless the caller has changed that.
        return earlier is not None and (earlier.edited or earlier.head != head)
    return is_safe


def _calls_tool(draft: Draft) -> bool:
    parts = (part for row in draft.reply for part in draft.parts(row))
    return any(part.get("tool_calls") or not ("text" in part or draft.editor.is_reasoning(part)) for part in parts)
