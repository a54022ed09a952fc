"""What a step makes of a function: a proxy that has its totals, and that can be copied and pickled as it could."""

from copy import deepcopy
from operator import attrgetter
from typing import Any, Self

import wrapt

from cachewrap._base.stats import CacheStats
from cachewrap._stats.collector import Totals


class _Method(wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
    """wrapt's wrappers refuse to be copied or pickled, which the functions that they stand for allow."""

    # Not every wrapt looks for these on the function.
    _self_totals = property(attrgetter("_self_parent._self_totals"))
    cache_stats = property(attrgetter("_self_parent.cache_stats"))

    def __reduce_ex__(self, protocol: object) -> Any:
        owner = self._self_owner if self._self_instance is None else self._self_instance
        return getattr, (owner, self.__name__)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        find, where = self.__reduce_ex__(None)
        return find(*deepcopy(where, memo))


class Decorated(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    __bound_function_wrapper__ = _Method

    @property
    def cache_stats(self) -> CacheStats:
        totals: Totals = self._self_totals
        return totals.stats

    def __reduce_ex__(self, protocol: object) -> str:
        return str(self.__wrapped__.__qualname__)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self
