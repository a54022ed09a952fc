"""Checks a log's entries, and keeps its calls so that they can be gone through in order of time, more than once."""

import pickle
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

import orjson
from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.data import MALFORMED, Json, digest
from cachewrap._base.progress import Advance
from cachewrap._base.rules import provider_at
from cachewrap._base.usage import Usage
from cachewrap._call.options import Destination, Options
from cachewrap._cli.replay import files, formats
from cachewrap._cli.replay.formats import LeftOut, LogEntry
from cachewrap._cli.report.summary import YEAR_5000
from cachewrap._dialects import api_at
from cachewrap._dialects.converse import OPAQUE
from cachewrap._dialects.reader import Dialect
from cachewrap._stats import log
from cachewrap._stats.collector import Record
from cachewrap._stats.prices import BATCH_PRICES, Pricing

_UNTIMED = (None, "")


class LoggedClient(NamedTuple):
    dialect: Dialect
    provider: str
    model: str
    address: str
    url: str
    maker_priced: bool
    is_assumed: bool = False
    """The host is not one that we know, and was taken for that of the API's maker."""

    def destination(self, options: Options) -> Destination:
        editor = self.dialect.editor
        return options.destination(editor, self.provider, self.model, self.address, self.url, self.maker_priced)


class LoggedCall(NamedTuple):
    time: float
    latency: float
    """The most seconds that it can have taken to its first token."""
    client: LoggedClient
    body: Json
    betas: str
    pricing: Pricing
    counters: Usage | None
    """The provider's, if the log has them and they measure this prompt."""
    response_id: str | None


class Identity(NamedTuple):
    """Digests by which a call is known in another export. Each has its size in it, since some logs blank their ids."""

    own: set[int]
    parent: int


class Calls:
    """The bodies are in a temporary file, since a log may be far larger than memory. Only their order is held."""

    def __init__(self, spool: IO[bytes], options: Options, spacing: float) -> None:
        self.options = options
        """They hold the user's word on what is behind the log's hosts and model ids."""
        self.spacing = spacing
        self.left_out: list[tuple[LeftOut, int | None]] = []
        """Why each call was left out, and its tokens if the log has them."""
        self.other_files: set[Path] = set()
        """The files in folders that are in no known format."""
        self.damaged_files: dict[str, str | None] = {}
        """The files in folders that could not be read to the end, and why."""
        self.untimed = 0
        self.sources: Counter[str] = Counter()
        self.assumed: Counter[str] = Counter()
        """Calls to hosts that we do not know, by the provider that those were taken for."""
        self._spool = spool
        self._order: list[tuple[float, int, LoggedClient]] = []
        """Each call's time, its offset in the spool, and its client, since a copy of that would count as another."""
        self._latest = time.time() // 60 * 60
        self._paths: dict[str, Path] = {}
        self._bodies: set[Path] = set()
        self._seen: set[int] = set()
        self._parents: set[int] = set()
        self._repeats: Counter[int] = Counter()
        """How often the file being read has had each call that has no id."""
        self._unusable: list[tuple[LeftOut, int | None, Identity]] = []

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[LoggedCall]:
        for _, offset, client in sorted(self._order):
            self._spool.seek(offset)
            yield pickle.load(self._spool)._replace(client=client)

    def leave_out(self, why: LeftOut, tokens: int | None = None) -> None:
        self.left_out.append((why, tokens))

    def read(self, paths: dict[Path, bool], advance: Advance) -> None:
        """A file that the user named must be readable. One in a folder need not be."""
        self._paths = {path.name: path for path in paths}
        for path, is_named in paths.items():
            try:
                if not self._read_file(path, advance):
                    if is_named:
                        raise log.Unreadable(path, f"no entry is in a supported format: {formats.SUPPORTED}")
                    self.other_files.add(path)
            except OSError as error:
                if is_named:
                    raise
                self.damaged_files[str(path)] = error.strerror
        self.other_files -= self._bodies
        for why, tokens, identity in self._unusable:  # They come last, since another export may have had them whole.
            self.leave_out(why if self._is_new(identity) else LeftOut.COPY, tokens)

    def _read_file(self, path: Path, advance: Advance) -> bool:
        """Says whether the file had any entry."""
        self._repeats.clear()
        has_entries = False
        damaged = 0
        for value in files.values(path, advance):
            if value is files.DAMAGED:
                damaged += 1
            for entry in formats.entries(value):
                has_entries = True
                try:
                    if isinstance(entry, LogEntry):
                        self._add(entry)
                    elif entry:
                        self.leave_out(entry)
                except (*MALFORMED, OverflowError, log.Unreadable):
                    self.leave_out(LeftOut.DAMAGED)
        if has_entries:
            self.left_out += [(LeftOut.DAMAGED, None)] * damaged
        return has_entries

    def _add(self, entry: LogEntry) -> None:
        if not api_at(entry.url):
            return
        if entry.status is not None and int(entry.status) // 100 != 2:  # HAR has 0 for no answer
            self.leave_out(LeftOut.FAILED)
            return
        call = self._call(entry)
        if "embed" in call.client.model:
            return
        tokens = call.counters.total if call.counters else None
        names: list[object] = [name for name in (*entry.ids, call.response_id) if name]
        if not names:  # Calls that are alike in one file were each sent, and in two files are one.
            self._repeats[content := xxh3(orjson.dumps([entry.time, entry.url, call.body], repr))] += 1
            names = [(content, self._repeats[content])]
        identity = Identity({digest(name, tokens) for name in names}, digest(entry.parent, tokens))

        if why := _why_unusable(entry, call):
            self._unusable.append((why, tokens, identity))
        elif not self._is_new(identity):
            self.leave_out(LeftOut.COPY)
        else:
            self._latest = call.time
            self._order.append((call.time, self._spool.tell(), call.client))
            pickle.dump(call, self._spool)
            self.sources[entry.source] += 1
            if entry.time in _UNTIMED and entry.source != "batch":
                self.untimed += 1
            if call.client.is_assumed:
                self.assumed[call.client.provider] += 1

    def _is_new(self, identity: Identity) -> bool:
        is_new = self._seen.isdisjoint([*identity.own, identity.parent]) and self._parents.isdisjoint(identity.own)
        self._seen |= identity.own
        self._parents.add(identity.parent)
        return is_new

    def _call(self, entry: LogEntry) -> LoggedCall:
        request = entry.request or {}
        if path := self._paths.get(entry.body_path.rpartition("/")[2]):
            self._bodies.add(path)
            request = "".join(log.lines(path))
        body = orjson.loads(request) if isinstance(request, str | bytes) else request
        client = _client_at(entry.url, str(body.get("model") or ""), entry.account, entry.provider, self.options)
        destination = client.destination(self.options)

        pricing = destination.pricing
        now = self._latest
        latency = 0.0  # With no times, each call is taken to follow the last one's answer.
        if entry.source == "batch":
            pricing = pricing._replace(context=BATCH_PRICES)
        elif entry.time not in _UNTIMED:
            now = _seconds(entry.time)
            latency = _seconds(entry.answered or inf) - now
        else:
            now += self.spacing
        record = Record(
            client.dialect.reader,
            pricing._replace(when=now),
            labels={},
            trusts_reported_model=destination.trusts_reported_model,
        )
        with suppress(*MALFORMED):  # the request is of use without its response
            for event in files.events(entry.response):
                record.see(event)
        record.see_outside({}, entry.counters)
        usage = record.usage()
        if record.counters:  # A response that names no read had none, while a tracer may have dropped the count.
            usage.read = usage.read or 0
        return LoggedCall(
            time=now,
            latency=latency,
            client=client,
            body=body,
            betas=entry.betas,
            pricing=record.pricing,
            counters=usage if usage.total and not usage.passes else None,
            response_id=record.text("id"),
        )


def _why_unusable(entry: LogEntry, call: LoggedCall) -> LeftOut | None:
    if entry.is_cut:
        return LeftOut.TRUNCATED
    if not call.body:
        return LeftOut.NO_BODY
    if call.client.dialect is OPAQUE or ("/invoke" in entry.url and "messages" not in call.body):
        return LeftOut.OTHER_API
    return None if 0 <= call.time < YEAR_5000 else LeftOut.BAD_TIME


@lru_cache(1024)
def _client_at(url: str, model: str, account: str, named: str | None, options: Options) -> LoggedClient:
    """Works out what an SDK's adapter would know of its client. `named` is the provider, if the log names one."""
    api, parts = api_at(url), urlsplit(url)
    assert api, "only a model call has a client"

    def client_of(provider: str) -> LoggedClient:
        provider, behind = options.behind(provider, model or api.model)
        return LoggedClient(
            dialect=api.dialect("litellm" if named else provider, behind),
            provider=provider,
            model=model or api.model,
            address=f"{parts.netloc} {account}",
            url=url,
            maker_priced=api.maker in ("anthropic", "gemini"),
        )

    client = client_of(named or provider_at(parts.hostname or ""))
    if client.provider == "unknown" and not options.provider:
        makers = client_of(api.maker)._replace(maker_priced=False)
        if makers.destination(options).pricing.rates(0):
            return makers._replace(is_assumed=True)
    return client


def _seconds(logged: Any) -> float:
    """Unix seconds or milliseconds, ISO 8601 (UTC unless it says) or an HTTP date. Negative if it is none of them."""
    with suppress(TypeError, ValueError):
        return number / 1000 if (number := float(logged)) > YEAR_5000 else number
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError):
            moment = parse(str(logged).strip())
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return -1.0
