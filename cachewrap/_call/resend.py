"""Sends a request once more, as given, if it may have been refused for our changes. A refusal generates nothing."""

import re
import time
from typing import TYPE_CHECKING, Any

from cachewrap._base.guard import Guard, warn_once
from cachewrap._call.own_requests import needs_output
from cachewrap._core.plan.traffic import Feature
from cachewrap._core.write import as_given

if TYPE_CHECKING:
    from cachewrap._call.call import Call

_POLICY = re.compile(
    r"(usage|use|content|our|acceptable).polic|content.(filter|management)|safety|flagged|moderation|guardrail|violat"
    r"|harmful|prohibited|inappropriate|invalid_prompt|data_inspection|content exists risk",
    re.IGNORECASE,
)
_NOT_OUR_DOING = re.compile(
    r"too long|context (length|window)|credit balance|quota|billing|api key|polic(y|ies)"
    r"|max_(output_|completion_)?tokens|temperature|top_[pk]|model identifier|usage limit",
    re.IGNORECASE,
)
_GUARD = Guard("a refusal could not be looked into, so it was passed on")


async def send(call: "Call") -> Any:
    """Returns the result of a request that the provider takes, or raises the error that the caller is due."""
    suspect = None
    try:
        result = await call.send()
    except Exception as error:
        with _GUARD:
            suspect = _suspect(call, error)
        if not suspect:
            raise
    else:
        with _GUARD:
            _acquit(call)
        return result
    call.prepare_again()  # outside the handler, so that a second error is not chained to one of our making
    began = call.sent
    result = await call.send()
    if not call.warming:
        with _GUARD:
            _blame(call, suspect, began)
    return result


def may_be_our_doing(status: int, message: str) -> bool:
    """Refusals often give no hint of their cause, so only those that plainly have another one are left alone."""
    if _POLICY.search(message):
        return False
    if "cach" in message.lower():
        return status in (400, 403, 422)
    return status in (400, 422) and not _NOT_OUR_DOING.search(message)


def _suspect(call: "Call", error: Exception) -> Feature | None:
    """What is likeliest to have been refused, if the request is to be sent again."""
    prepared, (status, message) = call.prepared, call.exchange.refusal(error)
    if call.warming:
        is_resent = status == 400 and not _POLICY.search(message) and prepared and needs_output(prepared)
        return "warm-ups" if is_resent else None
    if call.resent or call.options.mode != "on" or not may_be_our_doing(status, message):
        return None
    if call.request.body == as_given(call.target, call.exchange.body).body and not call.request.headers:
        return None
    return "edits" if prepared and prepared.changes and "cach" not in message.lower() else "additions"


def _acquit(call: "Call") -> None:
    if (prepared := call.prepared) and (prepared.endpoint.failures or prepared.route.failures):
        with call.options.store.lock:
            if prepared.changes:
                prepared.succeed("edits")
            if len(call.request.changes) > len(prepared.changes) and not prepared.barred > 1:
                prepared.succeed("additions")


def _blame(call: "Call", feature: Feature, began: float) -> None:
    if call.prepared:
        with call.options.store.lock:
            call.prepared.fail(feature, began, time.time())
    model, what = call.target.model, "reordered or cut" if feature == "edits" else "marked"
    refusal = f"{model} refused a {what} request and took it as given. While that goes on, fewer are {what}."
    warn_once((model, feature), f"{refusal} If it is not the model it seems, set model= or provider=.")
