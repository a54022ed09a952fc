"""What a seam hands over for one intercepted request."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from cachewrap._base.drivers import Driver
from cachewrap._base.rules import Rules
from cachewrap._core.prompt.editor import Dialect, Json

if TYPE_CHECKING:
    from cachewrap._call.call import Call

Headers = Mapping[str, str]
PROBE_TIMEOUT = 60.0
"""Generous, since no call waits for a probe past its own limit, and one that is cut off is billed all the same."""


class Exchange:
    dialect: Dialect
    body: Json
    model: str
    provider: str
    address: str
    """What, besides the model, decides which cache the request reaches: host, region and credential."""
    driver: Driver
    http: Any = None
    """The SDK's httpx client, if it has one."""
    stream: bool = False
    betas: str = ""
    """The betas that the request's headers name."""
    timeout: float | None = None
    raw: bool = False
    """The caller may read the response's bytes, so nothing in them can be hidden."""
    billed: bool = True
    maker_priced: ClassVar[bool] = False
    """A model of this SDK's own vendor is priced at that vendor's rates behind an unknown host too."""

    async def send(self, call: "Call", body: Json, headers: Headers) -> Any:
        """Sends the caller's request with this body, and returns what the SDK would."""
        raise NotImplementedError

    async def probe(self, body: Json, headers: Headers) -> Any:
        """Sends a request of our own, unstreamed and never retried, and returns the response's body."""
        raise NotImplementedError

    def refusal(self, error: BaseException) -> tuple[int, str]:
        """The status and message if the provider, or the SDK's own validation, turned the request down; else 0."""
        raise NotImplementedError

    def follow(self, call: "Call", result: Any) -> Any:
        """Attaches the call's stats to the result, and shows the call its counters now or as they stream in."""
        raise NotImplementedError

    def settle(self, provider: str, model: str, plans: bool) -> None:
        """Lets the dialect depend on what is behind the endpoint. Unless the call `plans`, its body is not needed."""

    def rewrite(self, call: "Call") -> None:
        """For a request that is not billed as one call: changes `call.request`, if there is anything to do."""

    def limit(self, rules: Rules) -> Rules:
        """Leaves out what the installed SDK cannot send."""
        return rules

    def caches_by_itself(self, call: "Call") -> bool:
        """Whether `send` makes its own arrangements for a burst."""
        return False
