"""The assertions and the pytest plugin that users put in their own tests."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers.apis import ALL, MESSAGES, on, prose

import cachewrap
from cachewrap.testing import assert_hit_rate, assert_stable_prefix

pytest_plugins = ["pytester"]

SYSTEM = prose(5000)
EDITED = SYSTEM.replace("\n\n", "\n\nMind the gap. ", 1)
TURNS = ["Hello.", "Hi.", "And then?"]


@on(*ALL)
def test_a_growing_conversation_passes(fake, api):
    client = api.client(fake)
    with assert_stable_prefix() as block:
        api.ask(client, SYSTEM, TURNS[:1])
        last = api.ask(client, SYSTEM, TURNS, stream=True)
    assert_hit_rate(block, 0.45)
    assert_hit_rate(last, at_least=0.9)
    with pytest.raises(AssertionError, match=r"hit rate is (49|50)\.\d%, below 80\.0%: 2 calls"):
        assert_hit_rate(block, 0.8)


@on(*ALL)
def test_a_changed_line_is_named(fake, api):
    client = api.client(fake)
    with pytest.raises(AssertionError, match=r"call 2 of 2 \(in answer\): \S+, line 3 changed"), assert_stable_prefix():
        api.ask(client, SYSTEM, TURNS[:1])
        with cachewrap.step("answer"):
            api.ask(client, EDITED, TURNS)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"tools": ["look", "leap"]}, r"tools\[1\]"),
        ({"model": "claude-opus-4-8"}, "the model differs"),
        ({"tool_choice": {"type": "any"}}, "tool_choice changed"),
    ],
)
def test_other_changes_are_named(fake, change, named):
    client, turns = MESSAGES.client(fake), [prose(3000), *TURNS[1:]]
    MESSAGES.ask(client, SYSTEM, turns[:1], tools=["look"])
    with pytest.raises(AssertionError, match=named), assert_stable_prefix():
        MESSAGES.ask(client, SYSTEM, turns, **{"tools": ["look"]} | change)


def test_a_larger_harmless_miss_hides_no_change_and_hooks_still_run(fake, wait):
    seen = []
    client = MESSAGES.client(fake, on_call=seen.append, ttl="5m")
    with pytest.raises(AssertionError, match="call 4 of 4") as raised, assert_stable_prefix() as block:
        for _ in range(2):
            wait(1000)
            MESSAGES.ask(client, prose(20_000), ["Good day."])
        MESSAGES.ask(client, SYSTEM, TURNS[:1])
        MESSAGES.ask(client, EDITED, TURNS)
    assert cachewrap.stats(block).miss.reason == "expired"
    assert len(str(raised.value).splitlines()) == 2
    assert len(seen) == 4


def test_calls_in_other_threads_count_once_bound(fake):
    client = MESSAGES.client(fake)
    with ThreadPoolExecutor() as pool:
        with pytest.raises(AssertionError, match="no wrapped client was called"), assert_stable_prefix():
            pool.submit(MESSAGES.ask, client, SYSTEM).result()
        with pytest.raises(AssertionError, match="line 3 changed"), assert_stable_prefix() as block:
            pool.submit(block.bind(MESSAGES.ask), client, EDITED, TURNS).result()


@pytest.mark.parametrize(
    ("mode", "system", "why"), [("off", SYSTEM, '"off"'), ("on", "Be brief.", "minimum")], ids=["off", "short"]
)
def test_a_block_that_could_show_no_change_fails(fake, mode, system, why):
    with pytest.raises(AssertionError, match=f"No prefix could be checked: .*{why}"), assert_stable_prefix():
        MESSAGES.ask(MESSAGES.client(fake, mode=mode), system)


def test_an_unread_stream_is_not_taken_for_a_pass(fake):
    client = MESSAGES.client(fake)
    MESSAGES.ask(client, SYSTEM)
    with pytest.raises(AssertionError, match="Read each stream"), assert_stable_prefix():
        MESSAGES.ask(client, SYSTEM)
        stream = MESSAGES.open(client, MESSAGES.request(EDITED, TURNS), stream=True)
    stream.close()


def test_the_blocks_own_error_passes_through():
    with pytest.raises(KeyError), assert_stable_prefix():
        raise KeyError


def test_a_hit_rate_needs_a_share_and_counters():
    with pytest.raises(ValueError, match=r"such as 0\.8"):
        assert_hit_rate(cachewrap.CacheStats(input_tokens=10, read_tokens=9), 80)
    with pytest.raises(AssertionError, match="no cache read reported"):
        assert_hit_rate(cachewrap.CacheStats(input_tokens=10), 0)


USERS_TESTS = """
import sys

import pytest

LOADED_BY_THE_PLUGIN = {name for name in sys.modules if name.startswith("cachewrap")}


def test_nothing_is_loaded_until_asked_for():
    assert LOADED_BY_THE_PLUGIN == {"cachewrap", "cachewrap._pytest"}


@pytest.mark.parametrize("second", ["Be kind.", "Be kind.", "Be curt."])
def test_prompt(fake_provider, second):
    import anthropic
    import cachewrap
    from cachewrap.testing import assert_stable_prefix

    client = cachewrap.wrap(anthropic.Anthropic())
    with assert_stable_prefix():
        for tone in ("Be kind.", second):
            system = f"You are a clerk.\\n{tone}\\n" + "Refund late parcels.\\n" * 500
            messages = [{"role": "user", "content": "Hello."}]
            client.messages.create(model="claude-opus-5", max_tokens=9, system=system, messages=messages)
    assert len(fake_provider.requests) == 2
"""


def test_the_installed_plugin_serves_a_users_tests(pytester, fake, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", fake.url)  # the user's own setting, which the fixture must replace
    page = (Path(__file__).parents[2] / "docs" / "testing.md").read_text("utf-8")
    pytester.makepyfile(test_a=USERS_TESTS, test_docs=re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=4, failed=1)
    result.stdout.fnmatch_lines(["E *call 2 of 2: system, line 2 changed*", "test_a.py:*: AssertionError"])
    result.stdout.no_fnmatch_line("*_assertions.py*")
    assert not fake.requests
