"""Turns the classes that processes share into JSON and back, by their type annotations."""

from array import array
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cache
from types import NoneType
from typing import Any, ClassVar, Literal, Union, get_args, get_origin, get_type_hints

import orjson
from xxhash import xxh3_64_digest

from cachewrap._base.data import digest


def pack(value: Any) -> bytes:
    data = orjson.dumps(_plain(value))
    return xxh3_64_digest(data, _seed(value.__class__)) + data


def unpack(kind: Any, packed: bytes | None) -> Any:
    """None for anything that this release did not pack as that class."""
    if not packed or packed[:8] != xxh3_64_digest(packed[8:], _seed(kind)):
        return None
    return _builder(kind)(orjson.loads(packed[8:]))


@cache
def _seed(kind: Any) -> int:
    return digest(list(kind.__dataclass_fields__))


def _plain(value: Any) -> Any:
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, array):
        return [value.typecode, b64encode(value).decode()]
    if hasattr(value, "__dataclass_fields__"):
        return [_plain(getattr(value, name)) for name in _field_types(value.__class__)]
    return list(map(_plain, value.items() if isinstance(value, dict) else value))


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}


@cache
def _builder(kind: Any) -> Callable[[Any], Any]:
    """The inverse of `_plain`, for one type."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is Union:
        build = _builder(next(one for one in inner if one is not NoneType))
        return lambda plain: None if plain is None else build(plain)
    if origin is dict:
        key, value = map(_builder, inner)
        return lambda plain: {key(name): value(item) for name, item in plain}
    if origin in (list, tuple):
        return lambda plain: origin(map(_builder(inner[0]), plain))
    if is_dataclass(kind) or hasattr(kind, "_fields"):
        builders = list(map(_builder, _field_types(kind).values()))
        return lambda plain: kind(*(build(item) for build, item in zip(builders, plain, strict=True)))
    if origin is array:
        return lambda plain: array(plain[0], b64decode(plain[1]))
    return b64decode if kind is bytes else str if origin is Literal else kind
