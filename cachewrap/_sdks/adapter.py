"""An adapter patches a client's methods so that its requests become calls of ours, and can take the patch off again.

Only a library that has no client has its classes patched.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import lru_cache, partial, update_wrapper
from importlib import import_module
from inspect import iscoroutinefunction, signature, unwrap
from math import isfinite
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson

from cachewrap._base.context import Binding
from cachewrap._base.data import Json, dig, digest, without
from cachewrap._base.drivers import Driver, Work, drive
from cachewrap._base.guard import Guard
from cachewrap._base.rules import provider_at, stand_ins
from cachewrap._base.stats import UNREPORTED
from cachewrap._call.call import Call, Warming, warming
from cachewrap._call.options import Options
from cachewrap._call.sdk_request import SdkRequest, status_of
from cachewrap._dialects.reader import Dialect
from cachewrap._sdks import ADAPTERS, is_async, package_of
from cachewrap._stats.attach import link_response
from cachewrap._stats.collector import Totals

type Method = Callable[..., Any]
type Streamed = Callable[[Json], Work[Any]]
ATTRIBUTE = "_cachewrap"
PLACEHOLDER = "."
_READING = Guard("a request could not be read, so it was sent as given")


class Patch:
    """Holds a wrapped client's options, and remembers how to undo what was put on the client."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.active = True
        self.owners: list[object] = []
        self.on_undo: list[Callable[[], object]] = []

    def set(self, owner: object, name: str, value: object) -> None:
        held = vars(owner)
        put_back = partial(setattr, owner, name, held[name]) if name in held else partial(delattr, owner, name)

        def restore() -> None:
            if vars(owner).get(name) is value:  # if another library has wrapped ours since, ours stays, inactive
                put_back()

        setattr(owner, name, value)
        self.owners.append(owner)
        self.on_undo.append(restore)

    def around(self, owner: Any, name: str, wrapper: Method, takes: tuple[str, ...] = ()) -> None:
        """Replaces a method with `wrapper(original, *args, **kwargs)`.

        It raises AttributeError if the method is gone, or lacks a parameter that `takes` names.
        """
        is_class = isinstance(owner, type)
        kind = owner if is_class else owner.__class__
        method = getattr(owner, name)
        own = vars(owner).get(name)
        if takes and not _takes(getattr(kind, name, method), takes):
            raise AttributeError(f"{kind.__name__}.{name} has changed")

        def patched(*args: Any, **kwargs: Any) -> Any:
            if is_class:
                original = method.__get__(args[0])
                args = args[1:]
            else:  # it is looked up each time, so that instrumentation added to the class later still runs
                original = own or getattr(kind, name).__get__(owner, kind)
            return wrapper(original, *args, **kwargs) if self.active else original(*args, **kwargs)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            return await patched(*args, **kwargs)

        self.set(owner, name, update_wrapper(awaited if iscoroutinefunction(method) else patched, method))

    def intercept(self, owner: Any, name: str, describe: Method, *, awaited: bool, takes: tuple[str, ...] = ()) -> None:
        """Makes a call of ours of each request for which `describe(driver, original, *args, **kwargs)` has one.

        Only `describe` looks at the arguments, so a request that it cannot read still goes out exactly as given.
        """

        async def run(driver: Driver, original: Method, /, *args: Any, **kwargs: Any) -> Any:
            try:
                request: SdkRequest | None = describe(driver, original, *args, **kwargs)
                call = request and Call(request, self.options)
            except Exception as error:
                _READING.report(error)
            else:
                return await (call.run() if call else driver.result(original(*args, **kwargs)))
            result = await driver.result(original(*args, **kwargs))
            with suppress(TypeError):
                link_response(result, Totals(UNREPORTED))
            return result

        self.around(owner, name, partial(drive, awaited, run), takes)

    def undo(self) -> None:
        self.active = False
        while self.on_undo:
            self.on_undo.pop()()


@lru_cache(64)
def _takes(function: Method, names: tuple[str, ...]) -> bool:
    parameters = signature(function).parameters
    is_open = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values())
    return is_open or parameters.keys() >= set(names)


class Adapter:
    clients: tuple[type, ...]

    def accepts(self, client: Any) -> bool:
        return isinstance(client, self.clients)

    def install(self, client: Any, patch: Patch) -> None:
        raise NotImplementedError

    def extend(self, client: Any, patch: Patch) -> None:
        """Covers what the first `wrap` of a shared home could not reach."""

    async def warm(self, client: Any, request: Json, driver: Driver) -> Any:
        """Passes a pre-warm through the SDK, and returns the response."""
        raise NotImplementedError

    def read(self, request: Json, provider: str, model: str) -> tuple[Dialect, Json]:
        """Returns the dialect of a method's arguments, and a body with the same blocks as the SDK will send."""
        raise NotImplementedError

    def streamed(self, method: Method) -> Streamed | None:
        """Returns a way to get this method's result through a stream, if its SDK may insist on one."""
        return None

    def home(self, client: Any) -> Any:
        """Returns the object that holds a client's patch."""
        return client

    def patch_of(self, client: Any) -> Patch | None:
        return vars(self.home(client)).get(ATTRIBUTE)  # type: ignore[no-any-return]

    def cover(self, client: Any, options: Options) -> None:
        """Wraps a client, or gives a wrapped one new options. If that fails, nothing of ours is left on it."""
        patch = self.patch_of(client) or Patch(options)
        patch.options = options
        try:
            if not patch.owners:
                self.install(client, patch)
                patch.set(self.home(client), ATTRIBUTE, patch)
            self.extend(client, patch)
        except Exception:
            patch.undo()
            raise


def adapter_of(package: str) -> Adapter:
    return import_module(f"{__package__}.{ADAPTERS[package]}").ADAPTER  # type: ignore[no-any-return]


class SdkMethod(NamedTuple):
    """Describes a method of a client before it is called."""

    read: Callable[[Json, str, str], tuple[Dialect, Json]]
    provider: str
    options: Options | None
    """It is None if the client is not wrapped."""
    is_async: bool
    streams: bool
    streamed: Streamed | None


def describe(method: Method) -> SdkMethod | None:
    """Returns None for anything but a method of one of the SDKs' clients, however it is decorated."""
    owner = getattr(unwrap(method, stop=lambda inner: hasattr(inner, "__self__")), "__self__", None)
    package = package_of(owner)
    if package is None or package == "litellm":
        return None
    adapter = adapter_of(package)
    client: Any = getattr(owner, "_client", owner)  # anthropic's and openai's methods are those of a resource
    patch = adapter.patch_of(client)
    # Behind a gateway the openai SDK reaches other models, with other rules. The other SDKs' differ little by host.
    provider = provider_of(str(client.base_url), package) if package == "openai" else ADAPTERS[package]
    # What `with_streaming_response` gives is named as the plain method is, and only its code tells them apart.
    names = getattr(method, "__name__", "") + getattr(getattr(method, "__code__", None), "co_qualname", "")
    options = patch.options if patch else None
    return SdkMethod(adapter.read, provider, options, is_async(owner), "stream" in names, adapter.streamed(method))


def reasons_of(error: BaseException) -> list[str]:
    """Returns the codes and the message in the body of a provider's refusal, from any SDK's error."""
    if not status_of(error):
        return []
    body = dig(error, "body") or dig(error, "details") or dig(error, "response", "Error")
    body = dig(body, "error") or body
    reasons = [dig(body, name) for name in ("code", "Code", "message", "Message")]
    return [reason for reason in (dig(body, "details", "error_code"), *reasons) if isinstance(reason, str)]


def retry_after(error: BaseException) -> float:
    """Returns the seconds for which a provider's refusal asks us to wait, or else 0."""
    response = getattr(error, "response", None)
    headers = getattr(response, "headers", None) or dig(response, "ResponseMetadata", "HTTPHeaders") or {}
    with suppress(KeyError, ValueError):
        if (asked := headers["retry-after"]).endswith("GMT"):
            return max(0, parsedate_to_datetime(asked).timestamp() - time.time())
        return max(0, float(asked))
    return 0


async def send_prewarm(driver: Driver, method: Method, request: Json, field: str, placeholder: Json) -> Any:
    """Calls the method as a pre-warm. The APIs need a user's turn last, so one is added to `field` if it has none."""
    turns = request.get(field) or []
    is_open = False
    if isinstance(turns, Iterator | list | tuple):
        turns = list(turns)
        is_open = not turns or dig(turns[-1], "role") in ("system", "developer", "assistant", "model")
    if is_open:
        turns.append(placeholder)
    with Binding(warming, Warming(has_placeholder=is_open)):
        return await driver.result(method(**without(request, "stream", "stream_options") | {field: turns}))


def provider_of(url: str, own: str) -> str:
    """Returns the provider at a base URL, for a client class that can be pointed at others than its `own`."""
    parts = urlsplit(url)
    return own if parts.netloc in stand_ins else provider_at(parts.hostname or "")


def address(*identity: object) -> str:
    """Returns a digest that is far shorter than the credential among what it is given."""
    return str(digest([part if isinstance(part, str) else None for part in identity]))  # a sentinel's repr varies


def plain(request: Json) -> Any:
    """Copies a method's arguments with dicts in place of the SDKs' models, such as the blocks of an earlier reply."""
    return _plain(request | (request.get("extra_body") or {}))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: inner if type(inner) is str else _plain(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Iterator):
        raise TypeError("reading it would leave nothing to send")
    if hasattr(type(value), "model_dump"):
        return value.model_dump(by_alias=True, exclude_none=True, warnings=False)
    return None if type(value).__name__ in ("Omit", "NotGiven") else value


def parsed(body: Any) -> Any:
    """Reads a body that is JSON text or a file of it, so that `encoded` can write every value back as it was."""
    text = body
    if hasattr(body, "read"):
        start = body.tell()
        body.seek(start)  # this raises for a stream that could not be read again
        text = body.read()
        body.seek(start)
    return json.loads(text, parse_float=_finite, parse_constant=_finite)  # unlike orjson it keeps every integer exact


def _finite(text: str) -> float:
    if not isfinite(number := float(text)):
        raise ValueError("this number would be written back as null")
    return number


def encoded(body: Json) -> bytes:
    try:
        return orjson.dumps(body)
    except TypeError:  # it has a huge integer or half a surrogate pair
        return json.dumps(body).encode()
