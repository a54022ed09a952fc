"""Requests of our own, such as warm-ups and pings. Each is made for a call, and counted apart from it."""

import time
from typing import TYPE_CHECKING

from cachewrap._base.stats import Purpose
from cachewrap._core.pipeline import Preparation
from cachewrap._core.prompt.editor import Usage
from cachewrap._core.write import renewal
from cachewrap._stats.collector import Record

if TYPE_CHECKING:
    from cachewrap._call.call import Call


def record_beside(call: "Call", purpose: Purpose) -> Record:
    """An empty one with the call's labels and prices."""
    now, own = time.time(), call.record
    tariff, labels = own.tariff._replace(when=now), own.labels | {"started": now}
    return Record(own.dialect, tariff, labels, purpose, own.trusts_reported_model, partial=False)


def account(call: "Call", record: Record) -> None:
    call.add_to_steps(record)
    call.publish(record)


def may_renew(prepared: Preparation) -> bool:
    """Whether a request of our own may be made from this call's. One that ends in a partial answer is its own."""
    draft = prepared.given
    is_whole = draft.reply.stop < len(draft.rows) or not draft.reply
    return is_whole and prepared.dialect.warms_cheaply(draft.given) and not prepared.suspends("warm-ups")


async def renew(call: "Call", purpose: Purpose, prepared: Preparation, stop: int) -> Usage:
    """Sends a warm-up or a ping for the call's prompt up to a position."""
    record = record_beside(call, purpose)
    request = renewal(prepared, stop, has_placeholder=bool(call.warming and call.warming.has_placeholder))
    try:
        record.see(await call.exchange.probe(request.body, request.headers))
    except Exception as error:
        if call.exchange.refusal(error)[0] == 400:
            needs_output(prepared)
        with call.options.store.lock:
            prepared.fail("warm-ups", record.labels["started"], time.time())
        raise
    with call.options.store.lock:
        prepared.succeed("warm-ups")
    account(call, record)
    return record.usage()


def needs_output(prepared: Preparation) -> bool:
    """Notes that a warm-up without output was refused, and says whether that is news."""
    is_news = prepared.rules.zero_output and not prepared.endpoint.needs_output
    prepared.endpoint.needs_output |= is_news
    return is_news
