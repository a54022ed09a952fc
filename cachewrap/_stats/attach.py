"""Finds the stats of an object without putting anything on it, so dumps, equality and pickles stay as they were."""

import sys
import weakref
from typing import Any, Protocol

from cachewrap._base.stats import CacheStats


class Source(Protocol):
    @property
    def stats(self) -> CacheStats: ...


class NoStats(AttributeError, LookupError):
    """The object did not come from a wrapped client."""


class _Link(weakref.ref[Any]):
    __slots__ = ()
    __hash__ = object.__hash__  # not its target's, which may have none


_linked: dict[Any, Source] = {}
_unlink = _linked.pop
_anchored: dict[int, tuple[object, Source]] = {}
_sweep_at = 64
wrapping_attributes: list[str] = []
"""Where the SDKs' stream helpers and their events keep an object that we saw. The adapters add to it."""


def link(target: object, source: Source) -> None:
    """Ties stats to an object for as long as it lives."""
    _linked[_Link(target, _unlink)] = source


def linked(target: object) -> Source | None:
    for reference in weakref.getweakrefs(target):
        if type(reference) is _Link:
            return _linked[reference]
    return None


def link_response(response: Any, source: Source) -> None:
    """botocore's responses are dicts, whose metadata stays the same object in a shallow copy."""
    if isinstance(response, dict):
        anchor(response.get("ResponseMetadata", response), source)
    else:
        link(response, source)


def anchor(value: object, source: Source) -> None:
    """`link` for a string or a dict, which cannot be referred to weakly: it is kept until only we hold it.

    So the source must not hold the value, or neither is ever freed.
    """
    global _sweep_at
    _anchored[id(value)] = (value, source)
    if len(_anchored) >= _sweep_at:
        for key, entry in _anchored.copy().items():
            if sys.getrefcount(entry[0]) <= _ONLY_OURS:
                _anchored.pop(key, None)
        _sweep_at = 2 * len(_anchored) + 64


_probe = (object(),)
_ONLY_OURS = sys.getrefcount(_probe[0])


def anchor_id(model: Any, source: Source) -> bool:
    """Ties stats to the very string object of a response's id, if it has one, once the source has seen the response.

    The SDKs' stream helpers rebuild their final message but keep that object, and equal ids cannot be confused.
    """
    holder = getattr(model, "__dict__", {})
    if type(name := holder.get("id")) is not str or len(name) < 2:
        return False
    holder["id"] = name = name[:1] + name[1:]  # an object that no parser's cache and no record shares
    anchor(name, source)
    return True


def stats(x: object) -> CacheStats:
    """The cache stats of a response, a stream, a stream's final message or last chunk, a raw response or a step."""
    if isinstance(x, CacheStats):
        return source.stats if (source := linked(x)) else x
    if found := _source(x):
        return found.stats
    if hasattr(type(x), "__await__"):
        raise NoStats("This call has not been awaited yet. Use stats(await ...).")
    raise NoStats(
        f"This {type(x).__name__} has no cache stats: it is not a model response from a client that was wrapped when "
        "the call was made. Call cachewrap.wrap(client) first. Stats do not survive pickling; keep stats(x) instead."
    )


def _source(x: Any) -> Source | None:
    if source := linked(x):
        return source
    if isinstance(x, dict):
        return _anchored.get(id(x.get("ResponseMetadata", x)), (None, None))[1]
    if totals := getattr(x, "_self_totals", None):  # a step, or a function decorated as one
        return totals  # type: ignore[no-any-return]
    if (inside := getattr(x, "__wrapped__", None)) is not None:  # a tracing library's proxy
        return _source(inside)
    held = getattr(x, "__dict__", {})
    if found := _anchored.get(id(held.get("id"))):
        return found[1]
    inner = (held[name] for name in wrapping_attributes if name in held)
    return next(filter(None, map(_source, inner)), None)


def add_property(*classes: type) -> None:
    """The one global patch: a read-only `cache_stats` on the SDKs' response classes."""
    for kind in classes:
        if "cache_stats" not in vars(kind):
            kind.cache_stats = property(stats)  # type: ignore[attr-defined]
            kind.__dir__ = _unlisted(kind.__dir__)  # type: ignore[method-assign]


def _unlisted(listing: Any) -> Any:
    """LiteLLM, for one, reads every name in a model's `dir`, and ours raises where there are no stats."""
    return lambda self: [name for name in listing(self) if name != "cache_stats"]
