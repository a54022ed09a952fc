"""Puts methods on one client, never on its class, and takes them off again."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial, update_wrapper
from hashlib import blake2b
from inspect import iscoroutinefunction, signature
from typing import Any
from urllib.parse import urlsplit

from .._call import Call
from .._core.dialect import dig
from .._drivers import SYNC, AsyncDriver, Driver
from .._exchange import Exchange
from .._guard import Guard
from .._options import Options
from .._rules import provider_at, stand_ins

ATTRIBUTE = "_cachewrap"
PLACEHOLDER = "."
_MISSING = object()
_GUARD = Guard("a request could not be read, so it was sent as given")


class SeamChanged(Exception):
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
            if vars(owner).get(name) is value:  # if another library has wrapped ours since, ours stays and does nothing
                delattr(owner, name) if earlier is _MISSING else setattr(owner, name, earlier)

        setattr(owner, name, value)
        self.owners.append(owner)
        self.on_undo.append(restore)

    def around(self, owner: Any, name: str, wrapper: Callable[..., Any], takes: tuple[str, ...] = ()) -> None:
        """Replaces a method with `wrapper(original, *args, **kwargs)`, if it has the parameters named."""
        method = getattr(owner, name, None)
        if method is None or not _takes(getattr(method, "__func__", method), takes):
            raise SeamChanged(f"{type(owner).__name__}.{name}")
        own = vars(owner).get(name)

        def patched(*args: Any, **kwargs: Any) -> Any:
            # Looked up each time, so that instrumentation added to the class later still runs.
            original = own or partial(getattr(type(owner), name), owner)
            return wrapper(original, *args, **kwargs) if self.active else original(*args, **kwargs)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            return await patched(*args, **kwargs)

        self.set(owner, name, update_wrapper(awaited if iscoroutinefunction(method) else patched, method))

    def undo(self) -> None:
        self.active = False
        while self.on_undo:
            self.on_undo.pop()()

    def intercept(
        self, describe: Callable[[Driver], Exchange | None], bypass: Callable[[], Any], is_async: bool
    ) -> Any:
        """Runs a request as a call of ours, or as given if it is not one that we cover."""
        if is_async:
            return self._run(describe, bypass, None)
        return SYNC.run(self._run(describe, bypass, SYNC))

    async def _run(
        self, describe: Callable[[Driver], Exchange | None], bypass: Callable[[], Any], driver: Driver | None
    ) -> Any:
        driver, call = driver or AsyncDriver(), None
        with _GUARD:
            if exchange := describe(driver):
                call = Call(exchange, self.options)
        return await (call.run() if call else driver.result(bypass()))


@lru_cache(64)
def _takes(function: Callable[..., Any], names: tuple[str, ...]) -> bool:
    if not names:
        return True
    parameters = signature(function).parameters
    is_open = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values())
    return is_open or all(name in parameters for name in names)


@lru_cache(256)
def _split(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.netloc


def provider_of(url: str, own: str, only: bool = False) -> str:
    """The provider at a base URL. A client class that serves `only` its own provider needs no recognising."""
    host, address = _split(url)
    return own if only or address in stand_ins else provider_at(host)


def address(*identity: object) -> str:
    """A one-way digest, since a credential is among what is given."""
    return blake2b(repr(identity).encode(), digest_size=12).hexdigest()


def with_placeholder(turns: Any, placeholder: Any) -> tuple[Any, bool]:
    """A pre-warm's turns, ending in a user's since the APIs need one, and whether that had to be added."""
    if turns and not isinstance(turns, Iterator | list | tuple):
        return turns, False
    turns = list(turns or ())
    if turns and dig(turns[-1], "role") not in ("system", "developer", "assistant", "model"):
        return turns, False
    return [*turns, placeholder], True
