"""Finds the stats of an object without putting anything on it, so dumps, equality and pickles stay as they were.

Most objects are linked to their stats by a weak reference. Two kinds cannot be: botocore's responses are plain dicts,
and the SDKs' stream helpers build their final message out of our sight, keeping only the string that is its id. Python
has no weak reference to a dict or a string, and a subclass of either would show in pickles and type checks. So those
are anchored instead: we hold the object itself, and let go once nobody else does.
"""

import sys
import weakref
from typing import Any, NamedTuple, Protocol

from cachewrap._base.stats import CacheStats


class Source(Protocol):
    @property
    def stats(self) -> CacheStats: ...


class NoStats(AttributeError, LookupError):
    """The object did not come from a wrapped client."""


class _Link(weakref.ref[Any]):
    __slots__ = ()
    __hash__ = object.__hash__  # not its target's, which may have none


class _Anchor(NamedTuple):
    value: object
    source: Source | None

    def holders(self) -> int:
        return sys.getrefcount(self.value)


_UNHELD = _Anchor(object(), None)
"""Nothing else holds this value, so it shows how many references an anchor itself accounts for."""


_linked: dict[Any, Source] = {}
_unlink = _linked.pop
_anchored: dict[int, _Anchor] = {}
"""Its keys are the objects' identities, which cannot be reused while we hold the objects."""
_FEWEST_SWEPT = 64
_sweep_at = _FEWEST_SWEPT
_WRAPPING = ("_raw_stream", "message", "response", "chunk", "snapshot", "logging_obj", "litellm_custom_stream_wrapper")
"""The SDKs' stream helpers and their events keep an object that we saw in one of these attributes."""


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
    """Ties stats to a string or a dict. The source must not hold the value, or neither is ever freed."""
    global _sweep_at
    _anchored[id(value)] = _Anchor(value, source)
    if len(_anchored) >= _sweep_at:
        for key, entry in _anchored.copy().items():
            if entry.holders() <= _UNHELD.holders():
                _anchored.pop(key, None)
        _sweep_at = 2 * len(_anchored) + _FEWEST_SWEPT  # so that sweeping takes constant time for each anchor


def anchor_id(model: Any, source: Source) -> bool:
    """Ties stats to the string that is a response's id, and says whether it has one.

    The id is first replaced by an equal string of its own. JSON parsers give one object for equal strings, so two
    responses from a host that repeats its ids would otherwise share their stats.
    """
    held = getattr(model, "__dict__", {})
    name = held.get("id")
    if type(name) is not str or len(name) < 2:  # Python always shares shorter strings
        return False
    held["id"] = own = "".join(list(name))
    anchor(own, source)
    return True


def stats(x: object) -> CacheStats:
    """Returns the cache stats of a response, a stream, its final message or last chunk, a raw response or a step."""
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
        return _anchored.get(id(x.get("ResponseMetadata", x)), _UNHELD).source
    if totals := getattr(x, "_self_totals", None):  # a step, or a function decorated as one
        return totals  # type: ignore[no-any-return]
    if (inside := getattr(x, "__wrapped__", None)) is not None:  # a tracing library's proxy
        return _source(inside)
    held = getattr(x, "__dict__", {})
    if found := _anchored.get(id(held.get("id"))):
        return found.source
    inner = (held[name] for name in _WRAPPING if name in held)
    return next(filter(None, map(_source, inner)), None)


def add_property(*classes: type) -> None:
    """Puts a read-only `cache_stats` on the SDKs' response classes."""
    for kind in classes:
        if "cache_stats" not in vars(kind):
            kind.cache_stats = property(stats)  # type: ignore[attr-defined]
            kind.__dir__ = _unlisted(kind.__dir__)  # type: ignore[method-assign]


def _unlisted(listing: Any) -> Any:
    """LiteLLM, for one, reads every name in a model's `dir`, and ours raises where there are no stats."""
    return lambda self: [name for name in listing(self) if name != "cache_stats"]
