"""The fake provider: its controls, the API that each path leads to, and the timing of each answer."""

import json
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

from cachewrap._base.rules import stand_ins
from cachewrap.testing import _anthropic, _bedrock, _gemini, _openai
from cachewrap.testing._call import Account, Call, Cue, When, take
from cachewrap.testing._clients import ClientKind, environment, make_client
from cachewrap.testing._wire import Answer, Connection, Json, Received, Refusal, Server


class FakeProvider:
    """A loopback server that speaks the providers' APIs, refuses what they refuse and bills by their cache rules.

    ```python
    with FakeProvider() as fake:
        client = fake.client("anthropic")
        ...
        assert fake.requests[-1].read_tokens == 12_000
    ```

    A token is four characters, rounded up in each block; tools and tool calls count as compact JSON, and an image or
    a file as 1,000 tokens. Each credential and model has a cache of its own.

    `fail`, `hang`, `cut` and `garble` each apply to the next `times` requests (None: to all) whose parsed body
    satisfies `when` (None: any does).

    Args:
        clock: Gives the seconds by which entries expire. By default `time.monotonic`, even if patched later.
        first_token_delay: Real seconds before the first event. What a request writes is readable only from then on,
            although a stream's headers go out at once.
        generation_time: Real seconds from the first event to the last. A plain call waits for both delays.
            Pre-warming, and calls capped at 16 output tokens or fewer, skip this one.
        overflow_after: On GPT before 5.6, how many requests a minute, by `clock`, one machine takes for one
            `prompt_cache_key` and start of a prompt. The rest go to further machines, each with a cache of its own.
            OpenAI documents about 15. By default there is no limit, since tests send far faster than applications.
    """

    def __init__(
        self,
        clock: Callable[[], float] | None = None,
        first_token_delay: float = 0.0,
        generation_time: float = 0.0,
        overflow_after: int | None = None,
    ) -> None:
        self.overflow_after = overflow_after
        self.first_token_delay = first_token_delay
        self.generation_time = generation_time
        self.requests: list[Received] = []
        """Every request in order of arrival, refused ones included."""
        self._clock = clock or (lambda: time.monotonic())
        self._advanced = 0.0
        self._server: Server | None = None
        self._lock = threading.RLock()
        self._accounts: defaultdict[str, Account] = defaultdict(Account)
        self._failures: list[Cue] = []
        self._hangs: list[Cue] = []
        self._cuts: list[Cue] = []
        self._garbles: list[Cue] = []
        self._replies: list[Cue] = []

    def start(self) -> Self:
        """Start listening, unless already started."""
        self._server = self._server or Server(self._serve)
        stand_ins.add(self.url.removeprefix("http://"))
        return self

    def close(self) -> None:
        """Drop every connection and stop every thread. `requests` stays readable."""
        if self._server:
            stand_ins.discard(self.url.removeprefix("http://"))
            self._server.close()
            self._server = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def url(self) -> str:
        """The base URL for any client. A path may be added to it."""
        return "http://{}:{}".format(*self._running.server_address)

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point each SDK's default client here, with dummy credentials."""
        return environment(self.url)

    @property
    def stored_caches(self) -> dict[str, Json]:
        """Gemini's `cachedContents` now alive, by name: the fields each was created with and those reported for it."""
        with self._lock:
            return {
                stored.resource["name"]: stored.body | stored.resource
                for account in self._accounts.values()
                for stored in account.stored.values()
                if self._now() < stored.expires
            }

    def client(self, kind: ClientKind, **kwargs: Any) -> Any:
        """Make a real SDK client for this server, with dummy credentials and no retries unless `kwargs` differ.

        The `gemini` and `vertex` clients have their async side under `.aio`. `async-bedrock` gives aiobotocore's
        async context manager.
        """
        return make_client(kind, self.url, kwargs)

    def advance(self, seconds: float) -> None:
        """Move the clock by which entries expire forward."""
        with self._lock:
            self._advanced += seconds

    def fail(
        self, status: int = 429, message: str = "Scripted failure", times: int | None = 1, when: When = None
    ) -> None:
        """Answer with this error, in the shape of the API called."""
        self._failures.append(Cue((message, status), times, when))

    def hang(self, seconds: float, times: int | None = 1, when: When = None) -> None:
        """Wait this many real seconds, or until `close`, before touching the cache or answering."""
        self._hangs.append(Cue(seconds, times, when))

    def cut(self, after_events: int = 1, times: int | None = 1, when: When = None) -> None:
        """Drop the connection after this many events of a stream, or halfway through a plain body."""
        self._cuts.append(Cue(after_events, times, when))

    def garble(self, usage: object, times: int | None = 1, when: When = None) -> None:
        """Send this in place of the usage object; None leaves it out. `requests` still holds the true counts."""
        self._garbles.append(Cue(usage, times, when))

    def reply(
        self, text: str | None = None, tool: str | None = None, arguments: Json | None = None, times: int | None = 1
    ) -> None:
        """Queue a reply in place of "ok": some text, a call of `tool`, or both.

        Text is streamed a word an event, and is not shortened to fit an output cap. On Gemini 4, text that ends in
        three dots pauses with a continuation token.
        """
        self._replies.append(Cue((text, tool, arguments or {}), times))

    @property
    def _running(self) -> Server:
        if not self._server:
            raise RuntimeError("The fake provider is not running: use it in a `with` block or call start()")
        return self._server

    def _now(self) -> float:
        return self._clock() + self._advanced

    def _serve(self, connection: Connection) -> None:
        headers = {name.lower(): value for name, value in connection.headers.items()}
        with self._lock:
            request, route, path = receive(connection.command, connection.path, headers, connection.content)
            self.requests.append(request)
            hang = take(self._hangs, request.body)
            failure = take(self._failures, request.body)
        if hang:
            self._running.wait(hang.value)
        with self._lock:
            call = Call(request, self._accounts[_credential(headers)], self._now(), self._replies)
            call.path = path
            call.overflow_after = self.overflow_after
            cut = None
            try:
                if failure:
                    raise Refusal(*failure.value)
                cut = take(self._cuts, request.body)
                call.garbled = take(self._garbles, request.body)
                answer = _answer(route, call)
                request.status = 200
            except Refusal as refusal:
                answer = route.error(refusal)
                request.status = refusal.status
        if cut:
            connection.close_connection = True
        if answer.streamed:
            self._stream(connection, call, answer, cut)
        else:
            self._send(connection, call, answer, cut)

    def _prefill(self, call: Call) -> float:
        """Wait for the first token and make the call's writes readable. Give the time left to generate."""
        if call.prefills:
            self._running.wait(self.first_token_delay)
        with self._lock:
            call.commit()
        return self.generation_time if call.generates else 0

    def _send(self, connection: Connection, call: Call, answer: Answer, cut: Cue | None) -> None:
        self._running.wait(self._prefill(call))
        connection.begin(call.request.status, answer)
        (body,) = answer.chunks
        connection.send(body[: len(body) // 2] if cut else body)

    def _stream(self, connection: Connection, call: Call, answer: Answer, cut: Cue | None) -> None:
        chunks = answer.chunks[: cut.value if cut else None]
        connection.begin(200, answer)
        for chunk in chunks[: answer.early]:
            connection.send_chunk(chunk)
        duration = self._prefill(call)
        start = time.perf_counter()
        gaps = max(len(answer.chunks) - answer.early - 1, 1)
        for index, chunk in enumerate(chunks[answer.early :]):
            self._running.wait(start + duration * index / gaps - time.perf_counter())
            connection.send_chunk(chunk)
        if not cut:
            self._running.wait(start + duration - time.perf_counter())  # A one-event stream lasts as long as any.
            connection.send_chunk(b"")


class Route(NamedTuple):
    pattern: str
    """It matches the end of the path, so that any base URL works."""
    api: str
    answer: Callable[[Call], Answer]
    error: Callable[[Refusal], Answer] = _openai.error


def _unknown(call: Call) -> Answer:
    raise Refusal("The fake provider does not serve this path", 404)


_BEDROCK = r"/model/(?P<model>.+)/"
_GOOGLE = r"/models/(?P<model>[^/]+):"
_ROUTES = [
    Route(
        r"/messages/count_tokens|/count-tokens:rawPredict", "count_tokens", _anthropic.count_tokens, _anthropic.error
    ),
    Route(r"/messages/batches(/(?P<id>\w+)(?P<results>/results)?)?", "batches", _anthropic.batches, _anthropic.error),
    Route(rf"/messages|{_GOOGLE}(raw|(?P<stream>streamRaw))Predict", "messages", _anthropic.messages, _anthropic.error),
    Route(r"(/deployments/(?P<model>[^/]+))?/chat/completions", "chat", _openai.completions),
    Route(r"(/deployments/(?P<model>[^/]+))?/responses", "responses", _openai.responses),
    Route(r"/responses/input_tokens", "count_tokens", _openai.count_tokens),
    Route(rf"{_BEDROCK}converse(?P<stream>-stream)?", "converse", _bedrock.converse, _bedrock.error),
    Route(rf"{_BEDROCK}invoke(?P<stream>-with-response-stream)?", "invoke", _bedrock.invoke, _bedrock.error),
    Route(rf"{_BEDROCK}count-tokens", "count_tokens", _bedrock.count_tokens, _bedrock.error),
    Route(rf"{_GOOGLE}(g|(?P<stream>streamG))enerateContent", "gemini", _gemini.generate_content, _gemini.error),
    Route(rf"{_GOOGLE}countTokens", "count_tokens", _gemini.count_tokens, _gemini.error),
    Route(r"/(?P<parent>projects/.+/)?cachedContents(/(?P<id>[^/]+))?", "caches", _gemini.caches, _gemini.error),
    Route(r"/interactions", "interactions", _gemini.interactions, _gemini.error),
    Route(r"", "unknown", _unknown),
]


def receive(method: str, path: str, headers: dict[str, str], content: bytes) -> tuple[Received, Route, Json]:
    """Record a request, and find its route and the named parts of its path."""
    bare = unquote(path.partition("?")[0])
    route, found = next((route, found) for route in _ROUTES if (found := re.search(f"(?:{route.pattern})$", bare)))
    named = {name: value for name, value in found.groupdict().items() if value}
    body = _parse(content)
    model = str(body.get("model") or named.get("model", ""))
    request = Received(
        api=route.api,
        method=method,
        path=path,
        headers=headers,
        body=body,
        model=model.rpartition("/")[2] if route.error is _gemini.error else model,
        stream="stream" in named or bool(body.get("stream")),
        arrived=time.perf_counter(),
    )
    return request, route, named


def _credential(headers: dict[str, str]) -> str:
    value = next(filter(None, map(headers.get, ("x-api-key", "api-key", "x-goog-api-key", "authorization"))), "")
    signed = re.search(r"Credential=([^/]+)", value)  # The rest of an AWS signature changes with every request.
    return signed[1] if signed else value.removeprefix("Bearer ")


def _parse(content: bytes) -> Json:
    try:
        body = json.loads(content)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def _answer(route: Route, call: Call) -> Answer:
    try:
        return route.answer(call)
    except (LookupError, TypeError, ValueError, AttributeError) as error:  # Readers assume a well-formed body.
        raise Refusal(f"Malformed request: {error!r}") from error
