"""Encodes a body that we have changed. orjson is so much faster than the SDKs' encoders that it pays for planning."""

from contextvars import ContextVar

import orjson

is_changed: ContextVar[bool] = ContextVar("cachewrap.is_changed", default=False)
"""True while an SDK is sending such a body. Any other is the SDK's to encode."""


def exact_json(body: object) -> bytes | None:
    """None unless the bytes read back as this very body, so that anything unusual is left to the standard encoder.

    orjson would write NaN as null, take types that an SDK refuses, and lose the order of a dict's subclass.
    """
    try:
        data = orjson.dumps(body, option=orjson.OPT_PASSTHROUGH_SUBCLASS)
        return data if orjson.loads(data) == body else None
    except (TypeError, ValueError, RecursionError):
        return None
