"""Sends a request again if it was refused for what we did to it. A refusal generates nothing."""

import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ._core.layout import AS_GIVEN, Arranger, Layout
from ._core.rules import HOUR
from ._core.signed import recoverable
from ._guard import Guard, warn_once
from ._prepare import Barred, read
from ._request import Request

if TYPE_CHECKING:
    from ._call import Call

_UNBOUND = re.compile(r"bound to a different conversation|invalid `?signature`? in `?thinking", re.IGNORECASE)
_NOT_OUR_DOING = re.compile(
    r"too long|context (length|window)|credit balance|quota|billing|api key|content (filter|policy|management)"
    r"|max_(output_|completion_)?tokens|temperature|top_[pk]|model identifier|usage limit",
    re.IGNORECASE,
)
_GUARD = Guard("a refusal could not be looked into, so it was passed on")


async def resend(call: "Call", error: Exception) -> Any:
    """Returns the result of a request that the provider does take, or raises the error that the caller is due."""
    layout = call.prepared.layout if call.prepared else AS_GIVEN
    others = _other_layouts(call, layout)
    refused: tuple[Request, bool, str] | None = None
    callers_error = None
    while True:
        status, message = _refusal(call, error)
        callers_error = error if layout == AS_GIVEN else callers_error
        if status == 400 and call.target.rules.binds_thinking and _UNBOUND.search(message):
            if (other := next(others, None)) is None:
                raise callers_error or error
            layout = other
        elif call.warming:
            if status != 400 or not call.prepared or not call.needs_output(call.prepared):
                raise error
        elif not refused and call.request.changes and _may_be_our_doing(status, message):
            refused, layout = (call.request, bool(call.prepared and call.prepared.changes), message), AS_GIVEN
            others = _other_layouts(call, layout)
        else:
            raise error
        call.prepare_again(layout, bare=refused is not None)
        try:
            result = await call.send()
        except Exception as again:
            error = again
        else:
            if refused:
                _bar(call, *refused)
            return result


def _refusal(call: "Call", error: Exception) -> tuple[int, str]:
    refusal = None
    with _GUARD:
        refusal = call.exchange.refusal(error)
    return refusal or (0, "")


def _may_be_our_doing(status: int, message: str) -> bool:
    """Refusals often give no hint of their cause, so only those that plainly have another one are left alone."""
    if "cach" in message.lower():
        return status in (400, 403, 422)
    return status in (400, 422) and not _NOT_OUR_DOING.search(message)


def _other_layouts(call: "Call", tried: Layout) -> Iterator[Layout]:
    layouts = []
    with _GUARD:
        draft = read(call.exchange.dialect, call.exchange.body)
        layouts = recoverable(Arranger(draft, call.target.rules, call.options.volatile, anywhere=False))
    yield from (layout for layout in layouts if layout != tried)


def _bar(call: "Call", request: Request, was_reordered: bool, message: str) -> None:
    """The request went through as given, so for an hour the likeliest culprit is left out."""
    if was_reordered and "cach" not in message.lower():
        level, what = Barred.LAYOUT, "reordered"
    elif request.changes != [f"set {call.target.rules.scope_field}"] or call.options.scope is None:
        level, what = Barred.ALL_BUT_SCOPE, "marked"
    else:
        level, what = Barred.EVERYTHING, "scoped"
    if call.prepared:
        call.prepared.endpoint.barred_level, call.prepared.endpoint.barred_until = level, time.time() + HOUR
    refusal = f"{call.target.model} refused a {what} request and took it as given, so for an hour none is {what}."
    warn_once((call.target.endpoint, level), f"{refusal} If it is not the model it seems, set model= or provider=.")
