import asyncio
import json
import re

import anthropic
import boto3
import pytest
from helpers.apis import ALL, CHAT, MESSAGES, on
from helpers.sdks import SYSTEM, Host, completion, markers, message

import cachewrap


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"tll": "1h"}, "Did you mean 'ttl'"),
        ({"zzz": 1}, "Use one of: mode, ttl"),
        ({"ttl": "2h"}, "'auto', '5m'"),
        ({"ttl": 300}, "'auto', '5m'"),
        ({"mode": True}, "'on', 'observe', 'off'"),
        ({"reorder": 1}, "True, False, 'anywhere'"),
        ({"keep_alive": "yes"}, "True, False"),
        ({"volatile": "("}, "re.escape"),
        ({"volatile": ".*"}, "matches empty text"),
        ({"volatile": b"Now"}, "as strings"),
        ({"volatile": [re.compile(b"Now")]}, "as strings"),
        ({"hold": -1}, "seconds"),
        ({"hold": True}, "seconds"),
        ({"hold": float("nan")}, "seconds"),
        ({"store": "memcached://here"}, "MemoryStore"),
        ({"scope": 7}, "str()"),
        ({"model": {"prod": 7}}, "str()"),
        ({"provider": "OpenAI"}, "'openai'"),
        ({"rules": {"minimum": 5}}, "as in rules="),
        ({"rules": {re.compile("claude"): {}}}, "string pattern"),
        ({"rules": {"claude": {"minimun": 5}}}, "Did you mean 'minimum'"),
        ({"rules": {"claude": {"minimum": "5"}}}, "not valid"),
        ({"rules": {"claude": {"lifetimes": {"soon": 1}}}}, "not valid"),
        ({"rules": {"claude": {"resets": {"speed": ["tools"]}}}}, "not valid"),
        ({"prices": {"(": {"input": 1}}}, "re.escape"),
        ({"prices": {"claude": {"input": -1}}}, "not valid"),
        ({"on_call": "print"}, "plain function"),
        ({"on_call": asyncio.sleep}, "none may be async"),
        ({"log": 7}, "path of a file"),
        ({"log": "no/such/folder/calls.jsonl"}, "folder that exists"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_bad_option_names_its_fix_and_changes_nothing(options, fix):
    client = Host(message()).anthropic(mode="observe")
    with pytest.raises((TypeError, ValueError), match=re.escape(fix)):
        cachewrap.wrap(client, **options)
    assert MESSAGES.ask(client).mode == "observe"


def test_an_unknown_client_names_its_fix(fake):
    keys = {"region_name": "us-east-1", "aws_access_key_id": "key", "aws_secret_access_key": "key"}
    for client, fix in [
        (None, "Pass a client of"),
        (anthropic.Anthropic, "Pass an instance"),
        (fake.client("anthropic").messages, "Pass a client of"),
        (boto3.client("bedrock", endpoint_url=fake.url, **keys), "bedrock-runtime"),
    ]:
        with pytest.raises(TypeError, match=fix):
            cachewrap.wrap(client)


def test_an_unentered_aiobotocore_client_names_its_fix(fake):
    manager = fake.client("async-bedrock")
    with pytest.raises(TypeError, match="async with"):
        cachewrap.wrap(manager)
    manager._coro.close()


@pytest.mark.parametrize("mode", ["observe", "off"])
@pytest.mark.parametrize("stream", [False, True])
@on(*ALL)
def test_other_modes_send_what_a_bare_client_does(fake, api, mode, stream):
    request, bare = api.request(f"Now: noon\n\n{SYSTEM}"), fake.client(api.kind)
    stats = api.call(api.client(fake, mode=mode, volatile="^Now:.*", scope="ann", diagnostics=True), request, stream)
    reply = api.open(bare, request, stream)
    assert not stream or list(api.events(reply))
    assert fake.requests[0].body == fake.requests[1].body
    assert (stats.mode, bool(stats.changes)) == (mode, mode == "observe")


def test_observing_estimates_what_would_be_saved(fake):
    client = MESSAGES.client(fake, mode="observe")
    _, again = (MESSAGES.ask(client, SYSTEM, ["Hi"]) for _ in range(2))
    assert (again.saved, again.could_save) == (0, pytest.approx(5001 * 4.5 / 1e6))


def test_the_environment_comes_before_steps_and_clients(fake, monkeypatch):
    client = MESSAGES.client(fake, mode="on")
    monkeypatch.setenv("CACHEWRAP_MODE", " OFF ")
    with cachewrap.step(mode="on"):
        assert MESSAGES.ask(client, SYSTEM).mode == "off"
    monkeypatch.setenv("CACHEWRAP_MODE", "")
    assert MESSAGES.ask(client, SYSTEM).mode == "on"
    assert [bool(markers(request.body)) for request in fake.requests] == [False, True]


def test_a_mistyped_mode_in_the_environment_counts_as_off(fake, monkeypatch):
    monkeypatch.setenv("CACHEWRAP_MODE", "disabled")
    with pytest.warns(cachewrap.CacheWarning, match="counts as off"):
        assert MESSAGES.ask(MESSAGES.client(fake), SYSTEM).mode == "off"


@pytest.mark.parametrize("model", ["gpt-4.1", "gpt-6.1-sol"])
def test_scopes_share_no_openai_cache(fake, model):
    client, calls = CHAT.client(fake), []
    for tenant in ("ann@example.test", "bob@example.test", "ann@example.test"):
        with cachewrap.step(scope=tenant):
            calls.append(CHAT.ask(client, SYSTEM, model=model))
    assert [bool(call.read_tokens) for call in calls] == [False, False, True]
    assert calls[0].route == calls[2].route != calls[1].route
    assert re.fullmatch(r"[\w-]{8,64}", fake.requests[0].body["prompt_cache_key"])


def test_nothing_learned_crosses_scopes_or_credentials(fake):
    MESSAGES.ask(MESSAGES.client(fake, scope="ann"), SYSTEM, tools=["a", "b"])
    other_key = cachewrap.wrap(fake.client("anthropic", api_key="other"), scope="ann")
    for client in (MESSAGES.client(fake, scope="bob"), other_key, MESSAGES.client(fake, scope="ann")):
        MESSAGES.ask(client, SYSTEM, tools=["b", "a"])
    assert [request.body["tools"][0]["name"] for request in fake.requests] == ["a", "b", "b", "a"]


@pytest.mark.parametrize(
    ("rules", "marked"),
    [({"opus": {"slots": 1}}, 1), ({"OPUS": {"caching": "none"}}, 0), ({"haiku": {"caching": "none"}}, 2)],
)
def test_rules_override_the_models_that_they_match(fake, rules, marked):
    MESSAGES.ask(MESSAGES.client(fake, rules=rules), SYSTEM)
    assert len(markers(fake.requests[0].body)) == marked


def test_rules_can_opt_an_unknown_host_in():
    host = Host(completion())
    CHAT.ask(host.openai("https://llm.example.test", rules={"": {"affinity_field": "prompt_cache_key"}}), SYSTEM)
    assert "prompt_cache_key" in host.body


@pytest.mark.parametrize(
    ("model", "prices", "cost"),
    [
        ("claude-opus-5", {"input": 1}, 100 + 1000 * 0.1 + 10 * 25),  # a read keeps its ratio
        ("claude-opus-5", {"read": 0, "output": 1}, 100 * 5 + 10),
        ("claude-mine", {"input": 2, "output": 3, "read": 1}, 200 + 1000 + 30),
        ("claude-mine", {"input": 2}, None),
    ],
)
def test_prices_can_be_overridden(model, prices, cost):
    host = Host(message(model, input_tokens=100, cache_read_input_tokens=1000, output_tokens=10))
    stats = MESSAGES.ask(host.anthropic(prices={"claude": prices}), model=model)
    assert stats.cost == (cost and pytest.approx(cost / 1e6))


@pytest.mark.parametrize("pattern", ["^prod$", "^gpt-4o"])
def test_a_price_matches_the_name_sent_or_the_name_reported(pattern):
    client = Host(completion("gpt-4o-2024-08-06")).openai(
        "https://mine.openai.azure.com", prices={pattern: {"input": 1}}
    )
    assert CHAT.ask(client, model="prod").cost == pytest.approx(100 / 1e6)


def test_a_failing_hook_harms_neither_the_call_nor_the_next_hook():
    seen = []
    with pytest.warns(cachewrap.CacheWarning, match="hook"):
        stats = MESSAGES.ask(Host(message()).anthropic(on_call=[lambda _: 1 / 0, seen.append]))
    assert seen == [stats]


def ask_here(client):
    return cachewrap.stats(client.messages.create(**MESSAGES.request(SYSTEM, ["Why?"])))


@pytest.mark.parametrize(
    ("settings", "wrapped", "stepped", "ttl"),
    [
        ({"": "1h"}, {}, {}, "1h"),
        ({"": "1h"}, {"hold": 1}, {"reorder": False}, "1h"),
        ({"": "1h"}, {"ttl": "auto"}, {}, "5m"),
        ({"FILE:LINE": "1h"}, {"ttl": "5m"}, {}, "5m"),
        ({"FILE:LINE": "1h"}, {}, {"ttl": "5m"}, "5m"),
        ({"FILE": "1h", "": "5m"}, {}, {}, "1h"),
        ({"FILE:LINE": "1h", "FILE": "5m"}, {}, {}, "1h"),
        ({"FILE:LINE0": "1h", "other.py": "1h"}, {}, {}, "5m"),
    ],
)
def test_the_program_wins_over_a_setting_and_then_the_narrowest_place(
    fake, monkeypatch, settings, wrapped, stepped, ttl
):
    file, line = ask_here(MESSAGES.client(fake, mode="off")).site.split(":")
    rows = [(place.replace("LINE", line).replace("FILE", file), "ttl", value) for place, value in settings.items()]
    monkeypatch.setenv("CACHEWRAP_SET", json.dumps(rows))
    with cachewrap.step(**stepped):
        assert list(ask_here(MESSAGES.client(fake, **wrapped)).writes_by_ttl) == [ttl]


def test_a_setting_that_this_process_cannot_use_costs_a_warning_and_no_other(fake, monkeypatch):
    monkeypatch.setenv("CACHEWRAP_SET", json.dumps([("", "log", "no/such/folder/calls"), ("", "ttl", "1h")]))
    with pytest.warns(cachewrap.CacheWarning, match="left out"):
        assert list(ask_here(MESSAGES.client(fake)).writes_by_ttl) == ["1h"]
