"""Decides whether a refusal may be our doing, so that the request is sent once more. A refusal generates nothing."""

import re

from cachewrap._base.guard import warn_once
from cachewrap._core.plan.traffic import Feature
from cachewrap._core.stages import Fallback, Planned
from cachewrap._core.write import Request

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


def may_be_our_doing(status: int, message: str) -> bool:
    """Refusals often give no hint of their cause, so only those that plainly have another one are left alone."""
    if is_by_policy(message):
        return False
    if "cach" in message.lower():
        return status in (400, 403, 422)
    return status in (400, 422) and not _NOT_OUR_DOING.search(message)


def is_by_policy(message: str) -> bool:
    return bool(_POLICY.search(message))


def suspect(planned: Planned | None, message: str) -> Feature:
    """What is likeliest to have been refused."""
    return "edits" if planned and planned.is_edited and "cach" not in message.lower() else "additions"


def acquit(planned: Planned, request: Request) -> None:
    """The request was taken, with all that we did to it. Needs the store's lock."""
    if planned.is_edited:
        planned.traffic.succeed("edits")
    if len(request.changes) > len(planned.arranged.moves) and planned.arranged.fallback < Fallback.SCOPE_ONLY:
        planned.traffic.succeed("additions")


def warn_of_refusal(model: str, feature: Feature) -> None:
    what = "reordered or cut" if feature == "edits" else "marked"
    refusal = f"{model} refused a {what} request and took it as given. While that goes on, fewer are {what}."
    warn_once((model, feature), f"{refusal} If it is not the model it seems, set model= or provider=.")
