"""Helpers for the plain data that requests and responses are made of."""

from bisect import bisect_left
from collections.abc import Container, MutableMapping, Sequence
from copy import copy
from typing import Any

from xxhash import xxh3_64_intdigest as xxh3

type Json = dict[str, Any]
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What reading a body of the wrong shape raises."""


def dig(holder: Any, *path: str) -> Any:
    """Follows a path through dicts and SDK models alike; None where it ends early."""
    for name in path:
        if type(holder) is not dict:
            if holder is None:
                return None
            holder = fields(holder)
        holder = holder.get(name)
    return holder


def fields(holder: Any) -> Json:
    if isinstance(holder, dict):
        return holder
    declared: Json = getattr(holder, "__dict__", {})
    extra = getattr(holder, "__pydantic_extra__", None)
    return declared | extra if extra else declared


def without(body: Json, *names: str) -> Json:
    return {name: value for name, value in body.items() if name not in names}


def only(body: Json, names: Container[str]) -> Json:
    return {name: value for name, value in body.items() if name in names}


def digest(*values: object) -> int:
    """The same in every process, unlike `hash`."""
    return xxh3(repr(values).encode())


def combine(*keys: int) -> int:
    """One digest of several. Python's hash of integers, unlike that of strings, is the same in every process."""
    return hash(keys) % 2**64


def common_length[Item](first: Sequence[Item], second: Sequence[Item]) -> int:
    """How many items two sequences of one type start with alike. Comparing slices is far quicker than a loop."""
    shorter = min(len(first), len(second))
    if first[:shorter] == second[:shorter]:
        return shorter
    return bisect_left(range(shorter), True, key=lambda last: first[: last + 1] != second[: last + 1])


def snapshot(value: Any) -> Any:
    """A copy that later changes to the caller's containers cannot reach. Whatever is immutable is shared.

    A bare SDK has read its arguments before it first suspends, while a call of ours may wait, or be sent again.
    """
    if (kind := type(value)) is dict:
        return {name: inner if type(inner) is str else snapshot(inner) for name, inner in value.items()}
    if kind is list or kind is tuple:
        return kind(map(snapshot, value))
    if isinstance(value, dict):
        (clone := copy(value)).update({name: snapshot(inner) for name, inner in value.items()})
        return clone
    if hasattr(kind, "model_fields"):
        vars(clone := copy(value)).update(snapshot(vars(value)))
        return clone
    return copy(value) if isinstance(value, list | bytearray | MutableMapping) else value
