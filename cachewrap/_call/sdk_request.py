"""What an SDK's adapter hands over for one intercepted request."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from cachewrap._base.data import Json
from cachewrap._base.drivers import Driver
from cachewrap._call.outcome import Outcome
from cachewrap._call.stored_caches import CacheApi, StoredCaches
from cachewrap._dialects.reader import Dialect
from cachewrap._stats.collector import Record

type Headers = Mapping[str, str]
OWN_TIMEOUT = 60.0
"""For requests of our own. Generous, since no call waits for one past its own limit, and one that is cut off is billed
all the same."""
_SHARED_HEADER = re.compile(
    r"authorization|api-?key|beta|version|organization|project|workspace|user-profile|session|affinity|conv-id",
    re.IGNORECASE,
)


def shared_headers(headers: Mapping[str, Any] | None) -> dict[str, Any]:
    """Those of a call's own headers that decide which cache it reaches. A request of our own has no others."""
    return {name: value for name, value in (headers or {}).items() if _SHARED_HEADER.search(name)}


class SdkRequest:
    dialect: Dialect
    body: Json
    model: str
    provider: str
    address: str
    """What, besides the model, decides which cache the request reaches: host, region and credential."""
    url: str = ""
    driver: Driver
    http: Any = None
    """The httpx client, if the SDK has one."""
    stream: bool = False
    betas: str = ""
    """The betas that the request's headers name."""
    timeout: float | None = None
    raw: bool = False
    """The caller may read the response's bytes, so nothing in them can be hidden."""
    billed: bool = True
    is_batch: ClassVar[bool] = False
    """It creates a batch, whose requests are in its body."""
    maker_priced: bool = False
    """A model of this SDK's own vendor is priced at that vendor's rates behind an unknown host too."""

    async def send(self, body: Json, headers: Headers, record: Record) -> Any:
        """Sends the caller's request with this body, and returns what the SDK would."""
        raise NotImplementedError

    async def send_own(self, body: Json, headers: Headers) -> Any:
        """Sends a warm-up or a ping, unstreamed and never retried, and returns the response's body."""
        raise NotImplementedError

    def refusal(self, error: BaseException) -> tuple[int, str]:
        """The status and message if the provider, or the SDK's own validation, turned the request down; else 0."""
        raise NotImplementedError

    def follow(self, outcome: Outcome, result: Any) -> Any:
        """Attaches the stats to the result, and shows the outcome its counters now or as they stream in."""
        raise NotImplementedError

    def settle(self, provider: str, model: str, plans: bool) -> None:
        """Lets the dialect depend on what is behind the endpoint. Unless the call `plans`, its body is not needed."""

    def stored_caches(self) -> tuple[StoredCaches, CacheApi] | None:
        """Those of its client, and the means to manage them, where the provider has such a thing."""
        return None

    def is_closed(self) -> bool:
        """Whether the caller has closed the client since the request was made."""
        return bool(getattr(self.http, "is_closed", False))
