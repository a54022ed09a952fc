"""Warm-ups and keep-alive pings. Each is made from a call's prompt, and counted apart from it."""

import time
from typing import Any, NamedTuple, Protocol

from cachewrap._base.data import Json
from cachewrap._base.drivers import Driver
from cachewrap._base.stats import Purpose
from cachewrap._base.usage import Usage
from cachewrap._call.reporter import Reporter
from cachewrap._core.pipeline import Planned
from cachewrap._core.write import write_warm_up
from cachewrap._stats.collector import Record
from cachewrap._store.store import MemoryStore


class Sdk(Protocol):
    """What they need of the call's `SdkRequest`."""

    driver: Driver

    async def send_own(self, body: Json, headers: dict[str, str]) -> Any: ...
    def refusal(self, error: BaseException) -> tuple[int, str]: ...
    def is_closed(self) -> bool: ...


class OwnRequests(NamedTuple):
    sdk: Sdk
    record: Record
    """The call's record, whose labels and prices they share."""
    reporter: Reporter
    store: MemoryStore
    has_placeholder: bool
    """The call is a pre-warm, whose last turn we made up."""

    async def renew(self, purpose: Purpose, planned: Planned, stop: int) -> Usage | None:
        """Writes or reads the prompt up to a position. It gives None if the caller has closed the client."""
        rules, began = planned.target.rules, time.time()
        lifetime = next((one.lifetime for one in planned.past.entries if one.position >= stop), rules.default_lifetime)
        plan = planned.planner.up_to(stop, lifetime) if planned.adds_breakpoints else planned.plan
        outgoing = write_warm_up(planned, plan, self.has_placeholder)
        record = self.record.beside(purpose, began)
        try:
            record.see(await self.sdk.send_own(outgoing.body, outgoing.headers))
        except Exception as error:
            if self.sdk.is_closed():
                return None
            if self.sdk.refusal(error)[0] == 400 and rules.zero_output:
                planned.traffic.require_output()
            planned.traffic.record_failure("warm-ups", began, time.time())
            raise
        planned.traffic.record_success("warm-ups")
        self.reporter.report_own(record)
        return record.usage()


def may_renew(planned: Planned) -> bool:
    """Whether a request of our own may be made from this one unasked. Not if it ends in a partial answer."""
    draft = planned.given.draft
    is_whole = draft.reply.stop < len(draft.rows) or not draft.reply
    is_suspended = "warm-ups" in planned.traffic.suspended(time.time())
    return is_whole and draft.editor.warms_cheaply(draft.given) and not is_suspended
