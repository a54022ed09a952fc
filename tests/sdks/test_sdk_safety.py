"""A wrapped client is still the SDK's own, whatever is done with it."""

import asyncio
import copy
import gc
import inspect
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
import wrapt
from helpers.apis import ALL, CHAT, CONVERSE, GATEWAY, GEMINI, MARKING, MESSAGES, RESPONSES, on, prose
from helpers.sdks import SYSTEM, assert_billed, both, counts, drained, markers, wrapped

import cachewrap
from cachewrap._core.draft import Draft
from cachewrap._sdks import adapter
from cachewrap._sdks.anthropic import ADAPTER as ANTHROPIC
from cachewrap._stats.collector import Record

each_sdk = on(MESSAGES, CHAT, CONVERSE, GEMINI)


def hook(api, client):
    """The object and the name of the method at which requests are intercepted."""
    if api is GEMINI:
        return client._api_client, "request"
    return client, {MESSAGES: ANTHROPIC.method, CHAT: "request", CONVERSE: "_make_api_call"}[api]


@each_sdk
def test_the_client_keeps_its_identity_and_others_are_untouched(fake, api):
    client, other = fake.client(api.kind), fake.client(api.kind)
    kind = type(client)
    assert cachewrap.wrap(client) is client
    assert type(client) is kind
    with pytest.raises(cachewrap.NoStats):
        api.ask(other, SYSTEM)
    assert not markers(fake.requests[0].body)


@each_sdk
def test_a_second_wrap_replaces_the_options_and_counts_once(fake, api):
    earlier, later = [], []
    client = cachewrap.wrap(api.client(fake, on_call=earlier.append, mode="off"), on_call=later.append)
    assert api.ask(client, SYSTEM).mode == "on"
    assert (len(earlier), len(later), len(fake.requests)) == (0, 1, 1)


@each_sdk
def test_unwrap_leaves_nothing_and_can_be_undone(fake, api):
    client = fake.client(api.kind)
    owner, name = hook(api, client)
    assert cachewrap.unwrap(cachewrap.unwrap(cachewrap.wrap(client))) is client
    assert not {name, "_cachewrap"} & vars(owner).keys()
    with pytest.raises(cachewrap.NoStats):
        api.ask(client, SYSTEM)
    assert api.ask(cachewrap.wrap(client), SYSTEM).calls == 1


@pytest.mark.parametrize(
    "derive", [lambda client: client.with_options(timeout=9), lambda client: client.copy().copy(), copy.copy]
)
@on(MESSAGES, CHAT)
def test_a_copy_is_wrapped_and_has_options_of_its_own(fake, api, derive):
    client = api.client(fake, mode="observe")
    derived = derive(client)
    assert api.ask(derived, SYSTEM).mode == "observe"
    cachewrap.wrap(derived, mode="off")
    assert (api.ask(client, SYSTEM).mode, api.ask(derived, SYSTEM).mode) == ("observe", "off")


@on(MESSAGES, CHAT)
def test_a_client_whose_key_is_replaced_reaches_another_cache(fake, api):
    client, routes = api.client(fake), []
    for key in ("ann", "bob", "ann"):
        client.api_key = key
        routes.append(api.ask(client, SYSTEM).route)
    assert routes[0] == routes[2] != routes[1]


def test_a_parsed_raw_response_is_freed_without_the_collector(fake):
    raw = CHAT.client(fake).chat.completions.with_raw_response.create(**CHAT.request(SYSTEM))
    reply, held = raw.parse(), weakref.ref(raw)
    del raw
    assert held() is None
    assert_billed(fake, reply)


def test_a_resource_held_before_wrapping_follows(fake):
    client = fake.client("anthropic")
    create = client.messages.create
    cachewrap.wrap(client)
    assert_billed(fake, create(**MESSAGES.request(SYSTEM)))


def test_a_client_behind_a_proxy_is_wrapped(fake):
    assert_billed(fake, CHAT.ask(cachewrap.wrap(wrapt.ObjectProxy(fake.client("openai"))), SYSTEM))


@pytest.mark.parametrize("on_class", [False, True])
def test_instrumentation_added_later_runs_and_outlasts_unwrap(fake, monkeypatch, on_class):
    client, seen = CHAT.client(fake), []
    owner = type(client) if on_class else client
    inner = owner.request
    monkeypatch.setattr(owner, "request", lambda *args, **kwargs: seen.append(1) or inner(*args, **kwargs))
    assert_billed(fake, CHAT.ask(client, SYSTEM))
    CHAT.open(cachewrap.unwrap(client), CHAT.request(SYSTEM))
    assert len(seen) == 2
    assert not markers(fake.requests[1].body)


@each_sdk
def test_an_sdk_whose_seam_has_changed_is_left_working(fake, api):
    client = fake.client(api.kind)
    owner, name = hook(api, client)
    method = getattr(type(owner), name)

    def renamed(self, one, two, three=None, four=None, **kwargs):
        return method(self, one, two, *([three, four] if api is GEMINI else []), **kwargs)

    owner.__class__ = type("Newer", (type(owner),), {name: renamed})
    before = set(vars(owner))
    with pytest.warns(cachewrap.CacheWarning, match="not supported"):
        assert cachewrap.wrap(client) is client
    assert set(vars(owner)) == before
    api.open(client, api.request(SYSTEM))
    assert fake.requests[0].status == 200


@each_sdk
@pytest.mark.parametrize(("owner", "name"), [(adapter, "Call"), (Draft, "__init__"), (Record, "see")])
def test_a_fault_of_ours_costs_a_warning_and_the_response_still_has_stats(fake, monkeypatch, api, owner, name):
    monkeypatch.setattr(owner, name, lambda *_: 1 / 0)
    with pytest.warns(cachewrap.CacheWarning):
        assert api.ask(api.client(fake), SYSTEM).calls == 1
    assert [request.status for request in fake.requests] == [200]


def test_methods_stay_coroutine_functions_or_not(fake):
    def kinds(client):
        methods = (client.models.generate_content, client.aio.models.generate_content, client.aio.interactions.create)
        return [(inspect.iscoroutinefunction(method), inspect.signature(method)) for method in methods]

    assert kinds(GEMINI.client(fake)) == kinds(fake.client("gemini"))
    assert inspect.iscoroutinefunction(cachewrap.wrap(fake.client("async-openai")).request)


@pytest.mark.parametrize("status", [200, 500])
@on(*ALL)
def test_the_callers_objects_never_change(fake, api, status):
    client = api.client(fake, volatile="^Now:.*")
    api.ask(client, SYSTEM, tools=["a", "b"])
    request = api.request([f"Now: noon\n\n{SYSTEM}"], [[prose(300)], "ok", ["Now: one\nWell?"]], tools=["b", "a"])
    before = copy.deepcopy(request)
    if status == 200:
        assert any("moved" in change for change in api.call(client, request).changes)
    else:
        fake.fail(status)
        with pytest.raises(Exception, match="Scripted failure"):
            api.call(client, request)
    assert repr(request) == repr(before)


@pytest.mark.parametrize("refused", [False, True])
@on(MESSAGES, CHAT, GATEWAY)
def test_generators_are_sent_whole(fake, api, refused, recwarn):
    request = api.request([SYSTEM], [["One.", "Two."]], tools=["a"])
    turns = ({**turn, "content": iter(turn["content"])} for turn in request["messages"])
    fake.fail(400, "No caching", times=int(refused))
    api.call(api.client(fake), request | {"messages": turns, "tools": iter(request["tools"])})
    assert bool(markers(fake.requests[-1].body)) != refused
    api.open(fake.client(api.kind), request)
    assert fake.requests[-2].input_tokens == fake.requests[-1].input_tokens


def test_a_generator_given_to_interactions_is_not_used_up(fake):
    client = GEMINI.client(fake)
    client.interactions.create(model=GEMINI.model, input="Hello.", tools=iter([{"type": "function", "name": "look"}]))
    assert fake.requests[0].body["tools"][0]["name"] == "look"


@pytest.mark.parametrize("absent", ["omit", "NOT_GIVEN"])
@on(MESSAGES, CHAT, RESPONSES)
def test_sentinels_are_absent(fake, api, absent):
    sdk = anthropic if api is MESSAGES else openai
    request = api.request(SYSTEM) | {"tools": getattr(sdk, absent), "metadata": {"user_id": "ann"}}
    assert_billed(fake, api.open(api.client(fake), request | {"extra_body": {"metadata": sdk.omit}}))
    assert not {"tools", "metadata"} & fake.requests[0].body.keys()


@on(MESSAGES, RESPONSES)
def test_sdk_objects_in_the_history_gain_no_fields(fake, api):
    fake.reply("Looking.", tool="look")
    client, request = api.client(fake), api.request(SYSTEM)
    reply = api.open(client, request)
    name = "messages" if api is MESSAGES else "input"
    said = [{"role": "assistant", "content": reply.content}] if api is MESSAGES else reply.output
    request[name] += [*said, {"role": "user", "content": "And?"}]
    assert api.call(client, request).read_tokens >= 5000
    api.open(fake.client(api.kind), request)
    ours, bare = (received.body[name][-1 - len(said) : -1] for received in fake.requests[1:])
    assert ours == bare


@on(*ALL)
def test_a_stream_read_in_another_thread_belongs_to_its_step(fake, api):
    client = api.client(fake)
    with cachewrap.step("asking", scope="ann") as step:
        stream = api.open(client, api.request(SYSTEM), stream=True)
    with ThreadPoolExecutor() as pool:
        pool.submit(list, api.events(stream)).result()
    assert counts(step) == counts(stream) == counts(fake.requests[0])
    assert step.cache_stats.step == "asking"
    assert step.cache_stats.route != api.ask(client, SYSTEM).route


@on(*MARKING)
def test_a_client_made_per_request_learns_and_is_freed(fake, api):
    replies, clients = [], []
    for _ in range(2):
        client = api.client(fake)
        clients.append(weakref.ref(client))
        replies.append(api.open(client, api.request(SYSTEM)))
    del client
    gc.collect()
    assert [client() for client in clients] == [None, None]
    assert cachewrap.stats(replies[1]).prompt.stable_end >= 5000


def test_one_client_serves_many_event_loops(fake):
    client = cachewrap.wrap(fake.client("async-anthropic", default_headers={"Connection": "close"}))
    for _ in range(2):
        assert_billed(fake, asyncio.run(MESSAGES.open(client, MESSAGES.request(SYSTEM))))


@both
async def test_a_usage_chunk_that_we_asked_for_is_hidden(fake, is_async):
    async with wrapped(fake, "openai", is_async) as client:
        chunks = await drained(CHAT.open(client, CHAT.request(SYSTEM), stream=True))
    assert all(chunk.choices for chunk in chunks)
    assert_billed(fake, chunks[-1])


@pytest.mark.parametrize("wanted", [False, True])
def test_the_callers_choice_stands(fake, wanted):
    request = CHAT.request(SYSTEM, stream_options={"include_usage": wanted})
    chunks = list(CHAT.open(CHAT.client(fake), request, stream=True))
    assert fake.requests[0].body["stream_options"] == {"include_usage": wanted}
    assert bool(chunks[-1].usage) == bool(chunks[-1].cache_stats.input_tokens) == wanted


def test_a_raw_stream_gains_no_chunk(fake):
    with CHAT.client(fake).chat.completions.with_streaming_response.create(**CHAT.request(SYSTEM), stream=True) as raw:
        assert b"usage" not in raw.read()


def test_the_public_names_are_those_listed():
    homes = {name for names in cachewrap._HOMES.values() for name in names}
    assert sorted(homes) == sorted(cachewrap.__all__) == dir(cachewrap)
    assert all(getattr(cachewrap, name).__doc__ for name in homes)


def test_importing_the_package_loads_no_sdk_and_no_price_list():
    code = "import sys, cachewrap; cachewrap.wrap, cachewrap.prewarm; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"anthropic", "openai", "google.genai", "botocore", "genai_prices"} & set(loaded)
