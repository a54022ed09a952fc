"""Runs a known list of requests through a client's method, in the order that costs least."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, Literal, overload

from cachewrap._base.data import Json
from cachewrap._base.drivers import SYNC, Driver, drive
from cachewrap._call import steps
from cachewrap._call.batch import read_priced, warn_of_uncut
from cachewrap._call.options import Options, checked
from cachewrap._call.reporter import find_site
from cachewrap._core.schedule import Pace, Schedule
from cachewrap._core.tree import UNREAD, JobPrompt, shared_prefixes
from cachewrap._map.job import Job, OnResult
from cachewrap._sdks.adapter import SdkMethod, describe

_NO_STREAMS = "map returns whole replies, so it takes no stream."


@overload
def map[R](  # type: ignore[overload-overlap]
    method: Callable[..., Coroutine[Any, Any, R]],
    requests: Iterable[Mapping[str, Any]],
    *,
    concurrency: int | None = None,
    on_result: OnResult | None = None,
    replays_thinking: bool | Literal["auto"] | None = None,
) -> Coroutine[Any, Any, list[R | Exception]]: ...
@overload
def map[R](
    method: Callable[..., R],
    requests: Iterable[Mapping[str, Any]],
    *,
    concurrency: int | None = None,
    on_result: OnResult | None = None,
    replays_thinking: bool | Literal["auto"] | None = None,
) -> list[R | Exception]: ...
def map(
    method: Callable[..., Any],
    requests: Iterable[Mapping[str, Any]],
    *,
    concurrency: int | None = None,
    on_result: OnResult | None = None,
    replays_thinking: bool | Literal["auto"] | None = None,
) -> Any:
    """Calls `method(**request)` for each request, so that each shared prefix is written once and then read.

    `method` is a wrapped client's, such as `client.messages.create`; await the result if that is async. The list that
    comes back is in the order given, with the exception in the place of a call that failed, and `stats` of it is the
    total. `on_result(index, result)` gets each as it arrives, in the caller's thread.

    `concurrency` is the most calls in flight: by default 16, or 1 on llama.cpp. A rate limit or an overload lowers it,
    and a call that was turned away unbilled is tried up to ten times.

    An error that would fail every call, an interrupt or an error in `on_result` stops the job: no call starts, those
    in flight are delivered, and it is raised with the list so far as its `results`.

    `replays_thinking` is the option of `wrap`, and by default the step's or the client's. On a model that binds its
    reasoning to the prompt, text is cut only if it is False; a warning says what that would save.
    """
    given = _listed(requests)
    if isinstance(method, partial) and not method.args:
        given, method = [method.keywords | request for request in given], method.func
    sdk, client_options = _checked_method(method, given)
    if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
        raise ValueError(f"concurrency={concurrency!r} is not valid. Give the most calls to have in flight, from 1.")
    if on_result is not None and (not callable(on_result) or (iscoroutinefunction(on_result) and not sdk.is_async)):
        raise TypeError("on_result takes a function of an index and a result. It may be async only if the method is.")
    # The schedule does what holding would, and the next reader of each prefix is about to start.
    word = {} if replays_thinking is None else {"replays_thinking": replays_thinking}
    step = steps.Step(None, checked({"hold": 0, "keep_alive": False} | word)).begin(steps.current.get())
    site = find_site()
    options = steps.options_in(step, client_options, site)

    def plan(driver: Driver) -> Job:
        prompts = [_read(sdk, options, request) if options.mode == "on" else UNREAD for request in given]
        warn_of_uncut(prompts, options.ttl, "add replays_thinking=False", primed=False)
        most = concurrency or min((prompt.rules.concurrency for prompt in prompts), default=1) or 1
        pace = Pace(Schedule(shared_prefixes(prompts, options.ttl), most))
        return Job(sdk, method, given, prompts, pace, on_result, step, site, driver)

    async def work(driver: Driver) -> list[Any]:
        job = plan(driver) if driver is SYNC else await asyncio.to_thread(plan, driver)
        return await job.run()

    return drive(sdk.is_async, work)


def _listed(requests: Iterable[Any]) -> list[Json]:
    if isinstance(requests, Mapping | str) or not isinstance(requests, Iterable):
        raise TypeError(f"map takes a list of requests, not one {type(requests).__name__}.")
    listed = list(requests)
    for index, request in enumerate(listed):
        if not isinstance(request, Mapping):
            kind = type(request).__name__
            raise TypeError(f"requests[{index}] is a {kind}. Each request is a dict of the method's arguments.")
    return [request if isinstance(request, dict) else dict(request) for request in listed]


def _checked_method(method: Any, requests: list[Json]) -> tuple[SdkMethod, Options]:
    if not callable(method) or not (sdk := describe(method)):
        raise TypeError(
            f"map takes a method of an anthropic, openai, google-genai or Bedrock client, not a {type(method).__name__}"
            ". Pass it uncalled, as in map(client.messages.create, requests)."
        )
    if not sdk.options:
        raise TypeError("map needs a wrapped client, so that it can mark what is shared. Call wrap(client) first.")
    if sdk.streams:
        raise ValueError(f"{_NO_STREAMS} Pass the method that does not stream.")
    for index, request in enumerate(requests):
        if request.get("stream"):
            raise ValueError(f"{_NO_STREAMS} Remove stream=True from requests[{index}].")
    return sdk, sdk.options


def _read(sdk: SdkMethod, options: Options, request: Json) -> JobPrompt:
    requested = str(request.get("model") or request.get("modelId"))
    try:
        (editor, _), body = sdk.read(request, *options.behind(sdk.provider, requested))
        return read_priced(options.destination(editor, sdk.provider, requested), body)
    except Exception:  # it is sent all the same, and the SDK or the provider will say what is wrong with it
        return UNREAD
