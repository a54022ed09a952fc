"""Checks a log's entries, and keeps its calls so that they can be gone through in order of time, more than once."""

import pickle
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import IO, Any, NamedTuple

import orjson

from cachewrap._base.data import MALFORMED, Json
from cachewrap._base.progress import Advance
from cachewrap._base.usage import Usage
from cachewrap._call.options import Options
from cachewrap._cli.replay import files, formats
from cachewrap._cli.replay.endpoints import Hints, LoggedClient, client_at, is_model_call
from cachewrap._cli.replay.formats import Found, LeftOut, LogEntry
from cachewrap._cli.report.summary import YEAR_5000
from cachewrap._dialects.converse import OPAQUE
from cachewrap._stats.collector import Record
from cachewrap._stats.log import Unreadable
from cachewrap._stats.prices import Pricing


class LoggedCall(NamedTuple):
    time: float
    client: LoggedClient
    body: Json
    betas: str
    pricing: Pricing
    counters: Usage | None
    """The provider's, if the log has them and they measure this prompt."""
    response_id: str | None


class Calls:
    """The bodies are in a temporary file, since a log may be far larger than memory. Only their order is held."""

    def __init__(self, spool: IO[bytes], hints: Hints, spacing: float) -> None:
        self.hints = hints
        self._options = Options(**hints._asdict())
        self.spacing = spacing
        self.left_out: Counter[LeftOut] = Counter()
        self.other_files = 0
        """This counts the files in folders that are in no known format."""
        self.untimed = 0
        self.assumed: Counter[str] = Counter()
        """Calls to hosts that we do not know, by the provider that those were taken for."""
        self._spool = spool
        self._order: list[tuple[float, int]] = []
        """Each call's time, and its offset in the spool."""
        self._latest = time.time() // 60 * 60

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[LoggedCall]:
        self._order.sort()
        for _, offset in self._order:
            self._spool.seek(offset)
            yield pickle.load(self._spool)

    def read(self, path: Path, is_named: bool, advance: Advance) -> None:
        has_entries = False
        damaged = 0
        for value in files.values(path, advance):
            if value is files.DAMAGED:
                damaged += 1
            for entry in formats.entries(value):
                has_entries = True
                self._add(entry)
        if has_entries:
            self.left_out[LeftOut.DAMAGED] += damaged
        elif is_named:
            raise Unreadable(path, f"no entry is in a supported format: {formats.SUPPORTED}")
        else:
            self.other_files += 1

    def _add(self, entry: Found) -> None:
        try:
            call = self._call(entry) if isinstance(entry, LogEntry) else entry
        except MALFORMED:
            call = LeftOut.DAMAGED
        if isinstance(call, LoggedCall):
            self._latest = call.time
            self._order.append((call.time, self._spool.tell()))
            pickle.dump(call, self._spool)
            self.assumed[call.client.provider] += call.client.is_assumed
        elif call:
            self.left_out[call] += 1

    def _call(self, entry: LogEntry) -> LoggedCall | LeftOut | None:
        if not is_model_call(entry.url):
            return None
        if entry.status is not None and int(entry.status) // 100 != 2:  # HAR has 0 for no answer
            return LeftOut.FAILED
        if not entry.request:
            return LeftOut.NO_BODY
        body = orjson.loads(entry.request) if isinstance(entry.request, str | bytes) else entry.request
        model = str(body.get("model") or "")
        client = client_at(entry.url, model, entry.account, entry.provider, self.hints)
        destination = client.destination(self._options)
        if client.dialect is OPAQUE or ("/invoke" in entry.url and "messages" not in body):
            return None if "embed" in destination.target.model else LeftOut.OTHER_API
        if entry.time in (None, ""):
            self.untimed += 1
            now = self._latest + self.spacing
        elif not 0 <= (now := _seconds(entry.time)) < YEAR_5000:
            return LeftOut.BAD_TIME

        reader, pricing = client.dialect.reader, destination.pricing._replace(when=now)
        record = Record(reader, pricing, {}, trusts_reported_model=destination.trusts_reported_model)
        with suppress(*MALFORMED):  # the request is of use without its response
            for event in files.events(entry.response):
                record.see(event)
        usage = record.usage()
        counters = usage if usage.total else entry.counters
        return LoggedCall(
            time=now,
            client=client,
            body=body,
            betas=entry.betas,
            pricing=record.pricing,
            counters=counters if counters and counters.total and not usage.passes else None,
            # The models for which it matters reason unless told not to.
            response_id=record.text("id"),
        )


def _seconds(logged: Any) -> float:
    """Unix seconds or milliseconds, ISO 8601 (UTC unless it says) or an HTTP date. Negative if it is none of them."""
    with suppress(TypeError, ValueError):
        return number / 1000 if (number := float(logged)) > YEAR_5000 else number
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError):
            moment = parse(str(logged).strip())
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return -1.0
