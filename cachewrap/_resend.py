"""Sends a request again if it was refused for what we did to it. A refusal generates nothing."""

import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ._core.layout import AS_GIVEN, Arranger, Layout
from ._core.signed import recoverable
from ._guard import Guard, warn_once
from ._prepare import Barred, read
from ._request import Request
from ._upkeep import needs_output

if TYPE_CHECKING:
    from ._call import Call

_NOT_OUR_DOING = re.compile(
    r"too long|context (length|window)|credit balance|quota|billing|api key|content (filter|policy|management)"
    r"|max_(output_|completion_)?tokens|temperature|top_[pk]|model identifier|usage limit",
    re.IGNORECASE,
)
_GUARD = Guard("a refusal could not be looked into, so it was passed on")


async def send(call: "Call") -> Any:
    """Returns the result of a request that the provider takes, or raises the error that the caller is due."""
    search = None
    try:
        while not (search and search.verdict):
            try:
                result = await call.send()
            except Exception as error:
                search = search or _Search(call)
                if not search.goes_on(error) and not search.verdict:
                    raise
            else:
                if search and search.refused:
                    with _GUARD:
                        _bar(call, *search.refused)
                return result
        raise search.verdict  # outside the handler, so that it is not chained to an error of our making
    finally:
        search = None  # its errors hold this frame, and the cycle would keep the caller's frames and their streams


class _Search:
    """What has been tried since the first error."""

    def __init__(self, call: "Call") -> None:
        self.call = call
        self.layout = call.prepared.layout if call.prepared else AS_GIVEN
        self.others = _other_layouts(call, self.layout)
        self.refused: tuple[Request, bool, str] | None = None
        self.as_given: Exception | None = None
        self.verdict: Exception | None = None
        """An earlier error that the caller is due, in place of the last."""

    def goes_on(self, error: Exception) -> bool:
        """Prepares another request, if one may fare better."""
        with _GUARD:
            if layout := self._next_layout(error):
                self.layout = layout
                self.call.prepare_again(layout, bare=self.refused is not None)
                return True
        return False

    def _next_layout(self, error: Exception) -> Layout | None:
        call, prepared = self.call, self.call.prepared
        status, message = call.exchange.refusal(error)
        if status == 400 and call.target.rules.binds_thinking and _is_unbound(message):
            other = next(self.others, None)
            if self.layout == AS_GIVEN:
                self.as_given = error
            elif not other:
                self.verdict = self.as_given
            return other
        if call.warming:
            return self.layout if status == 400 and prepared and needs_output(prepared) else None
        if self.refused or not call.request.changes or not _may_be_our_doing(status, message):
            return None
        self.refused = call.request, bool(prepared and prepared.changes), message
        self.others = _other_layouts(call, AS_GIVEN)
        return AS_GIVEN


def _is_unbound(message: str) -> bool:
    """Whether signed thinking was refused for what came before it. The exact wording is unconfirmed."""
    words = message.lower()
    is_about_thinking = "thinking" in words and re.search("signature|bound|prefix|conversation", words)
    return "bound to a different conversation" in words or (bool(is_about_thinking) and "cache" not in words)


def _may_be_our_doing(status: int, message: str) -> bool:
    """Refusals often give no hint of their cause, so only those that plainly have another one are left alone."""
    if "cach" in message.lower():
        return status in (400, 403, 422)
    return status in (400, 422) and not _NOT_OUR_DOING.search(message)


def _other_layouts(call: "Call", tried: Layout) -> Iterator[Layout]:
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
        call.prepared.endpoint.bar(level, time.time())
    refusal = f"{call.target.model} refused a {what} request and took it as given, so for an hour none is {what}."
    warn_once((call.target.endpoint, level), f"{refusal} If it is not the model it seems, set model= or provider=.")
