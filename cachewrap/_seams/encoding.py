"""Encodes a body that we have changed. orjson is so much faster than the SDKs' encoder that this repays the planning."""

import orjson

from .._core.dialect import Json


def exact_json(body: Json) -> bytes | None:
    """None unless the bytes read back as this very body, so that anything unusual is left to the standard encoder.

    orjson would write NaN as null and take types that an SDK refuses, and it may not keep the order of a dict's subclass.
    """
    try:
        data = orjson.dumps(body, option=orjson.OPT_PASSTHROUGH_SUBCLASS)
        return data if orjson.loads(data) == body else None
    except (TypeError, ValueError, RecursionError):
        return None
