"""Encodes a body that we have changed. orjson is so much faster than the SDKs' encoders that it pays for planning."""

from contextvars import ContextVar
from math import isfinite
from types import NoneType
from typing import Any

import orjson

is_changed: ContextVar[bool] = ContextVar("cachewrap.is_changed", default=False)
"""True while an SDK is sending such a body. Any other is the SDK's to encode."""


def exact_json(body: object) -> bytes | None:
    """None for anything but plain JSON data, which is left to the standard encoder.

    orjson would write NaN as null, take types that an SDK refuses, and lose the order of a dict's subclass.
    """
    try:
        data = orjson.dumps(body)
    except TypeError:  # such as a huge integer, half a surrogate pair or a cycle
        return None
    values: list[Any] = [body]
    for value in values:
        if (kind := type(value)) is str:
            continue
        if kind is dict:
            values += value.values()
        elif kind is list:
            values += value
        elif not (isfinite(value) if kind is float else kind in (int, bool, NoneType)):
            return None
    return data
