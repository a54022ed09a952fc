"""Tells an error that would fail every call of a job from one that is a single request's own."""

import re

from cachewrap._call.call import BY_POLICY
from cachewrap._call.sdk_request import status_of

_OF_THE_ACCOUNT = re.compile(
    r"api.key (is )?(not valid|expired|invalid)|credit balance|insufficient_quota|resolve authentication"
    r"|(locate|default) credentials|security token|InvalidSignature",
    re.IGNORECASE,
)
"""Those that come with a status which other errors have too, or with none."""


def fails_every_call(error: Exception, may_be_the_model: bool) -> bool:
    """`may_be_the_model` says that all the requests name one model, and that it has answered none."""
    status, message = status_of(error), str(error).lower()
    if status in (401, 402) or _OF_THE_ACCOUNT.search(message):
        return True
    if not may_be_the_model or BY_POLICY.search(message) or re.search(r"\bfile", message):
        return False
    return status == 403 or (status == 404 and "model" in message)
