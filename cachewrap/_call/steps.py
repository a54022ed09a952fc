"""A step is a unit of agent work. It names its calls, totals them, and sets their options."""

from collections.abc import Callable
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, Protocol, Self, overload

import wrapt

from cachewrap._base.context import Binding
from cachewrap._base.stats import CacheStats
from cachewrap._call.options import Options, checked, environment_mode
from cachewrap._stats.attach import linked
from cachewrap._stats.collector import Totals

MOST_KEPT_ALIVE = 8

current: ContextVar[Step | None] = ContextVar("cachewrap.step", default=None)


class Stoppable(Protocol):
    """Whatever keeps a prefix alive."""

    key: int
    position: int

    def stop(self) -> None: ...


class Step:
    """One run of a `with step():` block, or a decorator that makes each run of a function one."""

    def __init__(self, name: str | None, own: dict[str, Any], shared: Totals | None = None) -> None:
        self.name = name
        self._own = own
        self._shared = shared
        self._self_totals = Totals()
        self._outer: Step | None = None
        self.running = False
        self.path: str | None = name
        self.overrides = own
        self.totals = [self._self_totals]
        """A call in this step counts towards each of these sums."""
        self.keeps_alive = self
        """A prefix is kept alive for as long as this step runs."""
        self.keepers: list[Stoppable] = []
        self._resolved: tuple[Options, Options] | None = None

    @property
    def cache_stats(self) -> CacheStats:
        return self._self_totals.stats

    def options(self, base: Options) -> Options:
        if not self.overrides:
            return base
        if not (resolved := self._resolved) or resolved[0] is not base:
            self._resolved = resolved = (base, replace(base, **self.overrides))
        return resolved[1]

    def keep(self, keeper: Stoppable, superseded: Callable[[Stoppable], bool]) -> None:
        earlier = self.keepers
        kept = [other for other in earlier if not superseded(other)][1 - MOST_KEPT_ALIVE :]
        self.keepers = [*kept, keeper]
        for other in earlier:
            if other not in kept:
                other.stop()

    def bind[**P, R](self, function: Callable[P, R]) -> Callable[P, R]:
        """Returns a function that runs in this step, wherever it is called: for thread pools."""
        return bind(self, function)

    def begin(self, outer: Step | None) -> Self:
        if self.running:
            raise RuntimeError("This step is already running. Call step() again for another run.")
        self._outer = outer
        self.running = True
        self._resolved = None
        self.path = "/".join(filter(None, (outer.path if outer else None, self.name))) or None
        self.overrides = outer.overrides | self._own if outer else self._own
        around = outer.totals if outer else []
        self.totals = list(dict.fromkeys(filter(None, (self._self_totals, self._shared, *around))))
        inherited = outer and "keep_alive" in outer.overrides and "keep_alive" not in self._own
        self.keeps_alive = outer.keeps_alive if outer and inherited else self
        return self

    def end(self) -> None:
        self.running = False
        for keeper in self.keepers:
            keeper.stop()
        self.keepers = []

    def __enter__(self) -> Self:
        current.set(self.begin(current.get()))
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.end()
        if current.get() is self:  # not a token: a generator may be closed in another context
            current.set(self._outer)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        self.__exit__()

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        name = self.name or getattr(function, "__name__", type(function).__name__)
        shared = Totals()
        decorated: Any = _running_in(function, lambda: Step(name, self._own, shared).begin(current.get()), Step.end)
        decorated._self_totals = shared
        return decorated  # type: ignore[no-any-return]


def options_in(step: Step | None, client_options: Options, site: str | None = None) -> Options:
    """Returns a client's options at a site, overridden by the step's and then by the environment's mode."""
    options = client_options.at(site or "")
    if step:
        options = step.options(options)
    return replace(options, mode=mode) if (mode := environment_mode()) and mode != options.mode else options


def bind[**P, R](step: Step | None, function: Callable[P, R]) -> Callable[P, R]:
    """Returns a function that runs in this step, or in none, wherever and whenever it is called."""
    return _running_in(function, lambda: step, lambda _: None)  # type: ignore[no-any-return]


def _running_in[S: Step | None](function: Any, begin: Callable[[], S], end: Callable[[S], None]) -> Any:
    def run(wrapped: Any, instance: object, args: Any, kwargs: Any) -> Any:
        step = begin()
        try:
            with Binding(current, step) as binding:
                result = wrapped(*args, **kwargs)
        except BaseException:
            end(step)
            raise
        if linked(result):  # a response, even if it is a generator: a stand-in for it would have no stats
            end(step)
            return result
        return binding.extend(result, partial(end, step))

    return Decorated(function, run)


class _Method(wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
    """wrapt's wrappers refuse to be copied or pickled, which the functions that they stand for allow."""

    def __reduce_ex__(self, protocol: object) -> Any:
        owner = self._self_owner if self._self_instance is None else self._self_instance
        return getattr, (owner, self.__name__)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        find, where = self.__reduce_ex__(None)
        return find(*deepcopy(where, memo))


class Decorated(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    """A step makes a function into this proxy, which has its totals and can be copied and pickled as it could."""

    __bound_function_wrapper__ = _Method

    cache_stats = property(attrgetter("_self_totals.stats"))

    def __reduce_ex__(self, protocol: object) -> str:
        return str(self.__wrapped__.__qualname__)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _Signatures[**P]:
    """Tells type checkers that the `**options` of `wrap` and `step` are the fields of `Options`."""

    def __init__(self, options: Callable[P, Options]) -> None:
        self.wrap: Callable[[Any], _Wrap[P]]
        self.step: Callable[[Any], _Step[P]]
        self.wrap = self.step = lambda function: function


class _Wrap[**P](Protocol):
    def __call__[Client](self, client: Client, *args: P.args, **options: P.kwargs) -> Client: ...


class _Step[**P](Protocol):
    @overload
    def __call__[Function: Callable[..., Any]](self, function: Function, /) -> Function: ...
    @overload
    def __call__(self, name: str | None = None, *args: P.args, **options: P.kwargs) -> Step: ...


typed_as = _Signatures(Options)


@typed_as.step
def step(name: Any = None, **options: Any) -> Any:
    """Marks a unit of agent work, as a decorator or a `with` block.

    The calls inside are named after it and totalled: `stats(s)` for one run of `with step() as s`, `stats(fn)` for
    all runs of a decorated function. Nested steps roll up. `options` are those of `wrap`, for these calls only.
    """
    if callable(name) or isinstance(name, classmethod):
        return Step(None, checked(options))(name)
    if not isinstance(name, str | None):
        raise TypeError(f"A step's name is a string, not {name!r}.")
    return Step(name, checked(options))
