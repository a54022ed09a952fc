"""Turns a body into bytes for an SDK. orjson is so much faster than their encoder that this pays for planning."""

from contextvars import ContextVar
from types import NoneType
from typing import Any

import orjson

encoding: ContextVar[bool] = ContextVar("cachewrap.encoding", default=False)
"""True while an SDK is sending a body that is ours to encode."""


def exact_json(body: object) -> bytes | None:
    """The very bytes of the standard library's compact UTF-8 JSON, or None where orjson's might differ.

    It would write NaN as null, spell exponents otherwise, take types that SDKs refuse, and reorder a dict's subclass.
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
        elif kind is float:
            if value and not 1e-4 <= abs(value) < 1e16:
                return None
        elif kind not in (int, bool, NoneType):
            return None
    return data
