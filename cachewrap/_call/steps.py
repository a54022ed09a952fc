"""Steps: units of agent work that name their calls, total them, and set their options."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, Self, overload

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
        self.name, self._own, self._shared = name, own, shared
        self._self_totals = Totals()
        self._outer: Step | None = None
        self.running = False
        self.path: str | None = name
        self.overrides = own
        self.totals = [self._self_totals]
        """Every sum that a call in this step counts towards."""
        self.keeps_alive = self
        """The step for whose duration a prefix is kept alive."""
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
        self._outer, self.running, self._resolved = outer, True, None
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


def options_in(step: Step | None, client_options: Options) -> Options:
    """A client's options as a step, and then the environment, override them."""
    options = step.options(client_options) if step else client_options
    return replace(options, mode=mode) if (mode := environment_mode()) and mode != options.mode else options


def bind[**P, R](step: Step | None, function: Callable[P, R]) -> Callable[P, R]:
    """Returns a function that runs in this step, or in none, wherever and whenever it is called."""
    return _running_in(function, lambda: step, lambda _: None)  # type: ignore[no-any-return]


def _running_in[S: Step | None](function: Any, begin: Callable[[], S], end: Callable[[S], None]) -> Any:
    from cachewrap._call.decorated import Decorated  # it loads wrapt, which a client alone does not need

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


class _TakesOptions[**P](Protocol):
    @overload
    def __call__[Function: Callable[..., Any]](self, function: Function, /) -> Function: ...
    @overload
    def __call__(self, name: str | None = None, *args: P.args, **options: P.kwargs) -> Step: ...


def _typed_by[**P](options: Callable[P, Options]) -> Callable[[Any], _TakesOptions[P]]:
    """Gives a function's `**options` the names and types of the fields of `Options`."""
    return lambda function: function


@_typed_by(Options)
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
