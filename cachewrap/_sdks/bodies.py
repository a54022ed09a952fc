"""For requests that reach us as JSON text: reading one, and writing it back with every value as it was."""

import json
from math import isfinite
from typing import Any

import orjson

from cachewrap._base.data import Json


def parsed(body: Any) -> Any:
    if hasattr(body, "read"):
        file, start = body, body.tell()
        file.seek(start)  # raises for a stream that could not be read again
        body = file.read()
        file.seek(start)
    return json.loads(body, parse_float=_finite, parse_constant=_finite)  # unlike orjson it keeps every integer exact


def _finite(text: str) -> float:
    if not isfinite(number := float(text)):
        raise ValueError("this number would be written back as null")
    return number


def encoded(body: Json) -> bytes:
    try:
        return orjson.dumps(body)
    except TypeError:  # a huge integer or half a surrogate pair
        return json.dumps(body).encode()
