"""Writes the cache ahead of the calls that will read it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from cachewrap._base.context import Binding
from cachewrap._base.drivers import Driver, drive
from cachewrap._base.stats import NOTHING, CacheStats
from cachewrap._call import steps
from cachewrap._call.steps import Step
from cachewrap._sdks import is_async
from cachewrap._stats.attach import link, stats
from cachewrap._wrap import adapter_for


class KeptWarm(CacheStats, AbstractContextManager["KeptWarm"]):
    """The stats of a pre-warm whose prefix is being kept alive. `stats(kept)` includes the pings so far."""

    _end: Callable[[], None]

    def close(self) -> None:
        """Stops the pings."""
        self._end()

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def prewarm(client: Any, *, keep_alive: bool = False, **request: Any) -> Any:
    """Writes the cache for a request without generating, and returns its `CacheStats`; await it for an async client.

    `request` is the SDK's own arguments, as the real calls will give them: everything that they will share, and no
    more. With `keep_alive=True` the result is a `KeptWarm`, and the prefix is renewed until that is closed.
    Unless the mode is "on", nothing is sent.
    """
    adapter = adapter_for(client)
    if not (patch := adapter.patch_of(client)):
        raise TypeError("prewarm needs a wrapped client, so that it warms what will be sent. Call wrap(client) first.")
    outer = steps.current.get()
    mode = steps.options_in(outer, patch.options).mode

    async def work(driver: Driver) -> CacheStats:
        step = Step(None, {"keep_alive": True}).begin(outer) if keep_alive else outer
        result = NOTHING
        if mode == "on":
            with Binding(steps.current, step):
                result = stats(await adapter.warm(client, request, driver))
        if not keep_alive or not step:
            return result
        kept = KeptWarm(**vars(result))
        object.__setattr__(kept, "_end", step.end)
        link(kept, step.totals[0])
        return kept

    return drive(is_async(client), work)
