"""What every SDK's adapter provides, and the few things that they all need."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from xxhash import xxh3_64_hexdigest

from cachewrap._base.context import Binding
from cachewrap._base.data import Json, dig
from cachewrap._base.drivers import Driver
from cachewrap._base.rules import provider_at, stand_ins
from cachewrap._call.call import Warming, warming
from cachewrap._call.options import Options
from cachewrap._sdks.patch import Patch

ATTRIBUTE = "_cachewrap"
PLACEHOLDER = "."


class Adapter:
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
