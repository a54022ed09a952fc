"""Puts methods on one client, and takes them off again. Only a library with no client has its classes patched."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial, update_wrapper
from inspect import iscoroutinefunction, signature
from typing import Any

from cachewrap._base.drivers import SYNC, AsyncDriver, Driver, Work
from cachewrap._base.guard import Guard
from cachewrap._base.stats import UNREPORTED
from cachewrap._call.call import Call
from cachewrap._call.options import Options
from cachewrap._call.sdk_request import SdkRequest
from cachewrap._stats.attach import link_response
from cachewrap._stats.collector import Totals

type Method = Callable[..., Any]
_MISSING = object()
_READING = Guard("a request could not be read, so it was sent as given")


class SdkChanged(Exception):
    """The installed SDK lacks a private name that we rely on."""


class Patch:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.active = True
        self.owners: list[object] = []
        self.on_undo: list[Callable[[], object]] = []

    def set(self, owner: object, name: str, value: object) -> None:
        earlier = vars(owner).get(name, _MISSING)

        def restore() -> None:
            if vars(owner).get(name) is not value:  # another library has wrapped ours since, so ours stays, inactive
                return
            if earlier is _MISSING:
                delattr(owner, name)
            else:
                setattr(owner, name, earlier)

        setattr(owner, name, value)
        self.owners.append(owner)
        self.on_undo.append(restore)

    def around(self, owner: Any, name: str, wrapper: Method, takes: tuple[str, ...] = ()) -> None:
        """Replaces a method with `wrapper(original, *args, **kwargs)`, if it has the parameters named."""
        kind, method, own = owner.__class__, getattr(owner, name, None), vars(owner).get(name)
        if isinstance(owner, type):
            kind, own = owner, method
        if method is None or (takes and not _takes(getattr(kind, name, method), takes)):
            raise SdkChanged(f"{kind.__name__}.{name} has changed")

        def patched(*args: Any, **kwargs: Any) -> Any:
            # Looked up each time, so that instrumentation added to the class later still runs.
            original = own or getattr(kind, name).__get__(owner, kind)
            if isinstance(owner, type):
                original, args = original.__get__(args[0]), args[1:]
            return wrapper(original, *args, **kwargs) if self.active else original(*args, **kwargs)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            return await patched(*args, **kwargs)

        self.set(owner, name, update_wrapper(awaited if iscoroutinefunction(method) else patched, method))

    def intercept(
        self,
        owner: Any,
        name: str,
        describe: Callable[..., SdkRequest | None],
        is_async: bool,
        takes: tuple[str, ...] = (),
    ) -> None:
        """Makes a call of ours of each request for which `describe(driver, original, *args, **kwargs)` has one.

        Only `describe` looks at the arguments, so a request that it cannot read still goes out exactly as given.
        """

        async def run(original: Method, args: Any, kwargs: Any, driver: Driver) -> Any:
            try:
                request = describe(driver, original, *args, **kwargs)
                call = request and Call(request, self.options)
            except Exception as error:
                _READING.report(error)
            else:
                return await (call.run() if call else driver.result(original(*args, **kwargs)))
            result = await driver.result(original(*args, **kwargs))
            with suppress(TypeError):
                link_response(result, Totals(UNREPORTED))
            return result

        def wrapper(original: Method, /, *args: Any, **kwargs: Any) -> Any:
            return drive(is_async, partial(run, original, args, kwargs))

        self.around(owner, name, wrapper, takes)

    def undo(self) -> None:
        self.active = False
        while self.on_undo:
            self.on_undo.pop()()


def drive(is_async: bool, work: Callable[[Driver], Work[Any]]) -> Any:
    """The work's result or, for an async client, something to await for it."""
    return _in_loop(work) if is_async else SYNC.run(work(SYNC))


async def _in_loop(work: Callable[[Driver], Work[Any]]) -> Any:
    return await work(AsyncDriver())  # made only now, since it belongs to the loop that awaits it


@lru_cache(64)
def _takes(function: Method, names: tuple[str, ...]) -> bool:
    parameters = signature(function).parameters
    is_open = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values())
    return is_open or all(name in parameters for name in names)
