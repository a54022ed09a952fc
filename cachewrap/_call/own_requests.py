"""Warm-ups and keep-alive pings. Each is made from a call's prompt, and counted apart from it."""

import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from cachewrap._base.data import Json
from cachewrap._base.stats import Purpose
from cachewrap._base.usage import Usage
from cachewrap._call.reporter import Reporter
from cachewrap._core.stages import Planned
from cachewrap._core.write import write_warm_up
from cachewrap._stats.collector import Record
from cachewrap._store.store import MemoryStore


class OwnRequests(NamedTuple):
    send: Callable[[Json, dict[str, str]], Awaitable[Any]]
    refusal: Callable[[BaseException], tuple[int, str]]
    is_closed: Callable[[], bool]
    record: Record
    """The call's, whose labels and prices they share."""
    reporter: Reporter
    store: MemoryStore
    has_placeholder: bool
    """The call is a pre-warm, whose last turn we made up."""

    async def renew(self, purpose: Purpose, planned: Planned, stop: int) -> Usage | None:
        """Writes or reads the prompt up to a position. It gives None if the caller has closed the client."""
        record, entries = self.record.beside(purpose, began := time.time()), planned.past.entries
        lifetime = next(
            (one.lifetime for one in entries if one.position >= stop), planned.prompt.rules.default_lifetime
        )
        plan = planned.planner.up_to(stop, lifetime) if planned.steers else planned.plan
        request = write_warm_up(planned, plan, self.has_placeholder)
        try:
            record.see(await self.send(request.body, request.headers))
        except Exception as error:
            if self.is_closed():
                return None
            if self.refusal(error)[0] == 400:
                needs_output(planned)
            with self.store.lock:
                planned.traffic.fail("warm-ups", began, time.time())
            raise
        with self.store.lock:
            planned.traffic.succeed("warm-ups")
        self.reporter.count(record)
        self.reporter.publish(record)
        return record.usage()


def may_renew(planned: Planned) -> bool:
    """Whether a request of our own may be made from this one unasked. Not from one that ends in a partial answer."""
    draft = planned.given.draft
    is_whole = draft.reply.stop < len(draft.rows) or not draft.reply
    return (
        is_whole
        and draft.editor.warms_cheaply(draft.given)
        and "warm-ups" not in planned.traffic.suspended(time.time())
    )


def needs_output(planned: Planned) -> bool:
    """Notes that a warm-up without output was refused, and says whether that is news."""
    endpoint = planned.traffic.endpoint
    is_news = planned.prompt.rules.zero_output and not endpoint.needs_output
    endpoint.needs_output |= is_news
    return is_news
