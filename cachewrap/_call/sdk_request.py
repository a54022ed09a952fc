"""An SDK's adapter hands over each request that it intercepts in this form."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, ClassVar

from cachewrap._base.data import Json, dig, without
from cachewrap._base.drivers import Driver
from cachewrap._call.outcome import Outcome
from cachewrap._call.stored_caches import CacheApi, StoredCaches
from cachewrap._dialects.reader import Dialect
from cachewrap._stats.collector import Record

type Headers = Mapping[str, str]
OWN_TIMEOUT = 60.0
"""Requests of our own get this long. It is generous, since no call waits for one past its own limit, and one that is
cut off is billed all the same."""
_BETAS = "anthropic-beta"
_SHARED_HEADER = re.compile(
    r"authorization|api-?key|beta|version|organization|project|workspace|user-profile|session|affinity|conv-id",
    re.IGNORECASE,
)


def shared_headers(headers: Mapping[str, Any] | None) -> dict[str, Any]:
    """Returns those of a call's headers that decide which cache it reaches. A request of our own has no others."""
    return {name: value for name, value in (headers or {}).items() if _SHARED_HEADER.search(name)}


def added_headers(ours: Headers, theirs: Mapping[str, Any]) -> Json:
    """Returns the headers to set over a call's own, whose names are lowered. Those stay, and their betas gain ours."""
    added = without(dict(ours), *theirs)
    if betas := ours.get(_BETAS):
        own = theirs[_BETAS].split(",") if isinstance(theirs.get(_BETAS), str) else []
        added[_BETAS] = ",".join(filter(None, dict.fromkeys([*map(str.strip, own), *betas.split(",")])))
    return added


def lowered(headers: Mapping[str, Any]) -> Json:
    return {name.lower(): value for name, value in headers.items()}


def status_of(error: object) -> int:
    """Returns the HTTP status with which a provider turned a request down, from any SDK's error, or else 0."""
    of_botocore = dig(getattr(error, "response", None), "ResponseMetadata", "HTTPStatusCode")
    status = getattr(error, "status_code", None) or of_botocore or getattr(error, "code", None)
    return status if isinstance(status, int) and status >= HTTPStatus.MULTIPLE_CHOICES else 0


class SdkRequest:
    dialect: Dialect
    body: Json
    model: str
    provider: str
    address: str
    """It digests the host, region and credential, which with the model decide what cache the request reaches."""
    url: str = ""
    driver: Driver
    http: Any = None
    """This is the httpx client, if the SDK has one."""
    stream: bool = False
    betas: str = ""
    """These are the betas that the request's headers name."""
    timeout: Any = None
    """It is in seconds, or else an httpx `Timeout`."""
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
        """Returns the status and message if the provider or the SDK's validation turned the request down; else 0."""
        status = status_of(error)
        return status, str(error) if status else ""

    def follow(self, outcome: Outcome, result: Any) -> Any:
        """Attaches the stats to the result, and shows the outcome its counters now or as they stream in."""
        raise NotImplementedError

    def settle(self, provider: str, model: str, plans: bool) -> None:
        """Lets the dialect depend on what is behind the endpoint. Unless the call `plans`, its body is not needed."""

    def stored_caches(self) -> tuple[StoredCaches, CacheApi] | None:
        """Returns its client's stored caches and the means to manage them, where the provider has such a thing."""
        return None

    def is_closed(self) -> bool:
        """Says whether the caller has closed the client since the request was made."""
        return bool(getattr(self.http, "is_closed", False))
