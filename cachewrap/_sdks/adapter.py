"""What every SDK's seam provides, and the few things that they all need."""

import re
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from copy import copy
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from xxhash import xxh3_64_hexdigest

from cachewrap._base.context import Binding
from cachewrap._base.drivers import Driver
from cachewrap._base.rule_table import provider_at, stand_ins
from cachewrap._call.call import Warming, warming
from cachewrap._call.options import Options
from cachewrap._core.prompt.editor import Json, dig
from cachewrap._sdks.patch import Patch

ATTRIBUTE = "_cachewrap"
PLACEHOLDER = "."
_SHARED_HEADER = re.compile(
    r"authorization|api-?key|beta|version|organization|project|workspace|user-profile|session|affinity|conv-id",
    re.IGNORECASE,
)


class Seam:
    def accepts(self, client: Any) -> bool:
        raise NotImplementedError

    def is_async(self, client: Any) -> bool:
        raise NotImplementedError

    def install(self, client: Any, patch: Patch) -> None:
        raise NotImplementedError

    async def warm(self, client: Any, request: Json, driver: Driver) -> Any:
        """Passes a pre-warm through the SDK within `warming_up`, and returns the response."""
        raise NotImplementedError

    def home(self, client: Any) -> Any:
        """The object that holds a client's patch."""
        return client

    def extend(self, client: Any, patch: Patch) -> None:
        """Covers what the first `wrap` of a shared home could not reach."""

    def patch_of(self, client: Any) -> Patch | None:
        patch: Patch | None = vars(self.home(client)).get(ATTRIBUTE)
        return patch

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


@contextmanager
def warming_up(turns: Any, placeholder: Any) -> Iterator[Any]:
    """Makes the call inside a pre-warm, and gives its turns, ending in a user's since the APIs need one."""
    is_open = False
    if not turns or isinstance(turns, Iterator | list | tuple):
        turns = list(turns or ())
        is_open = not turns or dig(turns[-1], "role") in ("system", "developer", "assistant", "model")
    with Binding(warming, Warming(has_placeholder=is_open)):
        yield [*turns, placeholder] if is_open else turns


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


def shared_headers(headers: Mapping[str, Any] | None) -> dict[str, Any]:
    """Those of a call's own headers that decide which cache it reaches. A warm-up has no others."""
    return {name: value for name, value in (headers or {}).items() if _SHARED_HEADER.search(name)}


def provider_of(url: str, own: str) -> str:
    """The provider at a base URL, for a client class that can be pointed at others than its `own`."""
    host, location = _split(url)
    return own if location in stand_ins else provider_at(host)


@lru_cache(256)
def _split(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.netloc


def address(*identity: object) -> str:
    """A digest, far shorter than the credential that is among what is given."""
    texts = [part if isinstance(part, str) else None for part in identity]  # a sentinel's repr differs by process
    return xxh3_64_hexdigest(repr(texts).encode())
