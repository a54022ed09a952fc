"""`instrument` wraps the clients that others make, and can be undone."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import anthropic
import boto3
import openai
import pytest
from helpers.apis import ALL, CHAT, CONVERSE, MESSAGES, on
from helpers.sdks import SYSTEM

import cachewrap
from cachewrap import _wrap


@pytest.fixture(autouse=True)
def uninstrumented():
    yield
    cachewrap.uninstrument()


def mode_of(client, api=MESSAGES):
    """None for a client that is not wrapped."""
    try:
        return api.ask(client, SYSTEM).mode
    except cachewrap.NoStats:
        return None


def in_a_new_process(script, fake=None):
    environment = os.environ | (fake.environment if fake else {})
    command = [sys.executable, "-c", f"if True:{script}"]
    ended = subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")


@on(*ALL)
def test_clients_are_wrapped_from_then_on_and_until_it_is_undone(fake, api):
    earlier, seen = fake.client(api.kind), []
    cachewrap.instrument(provider=api.provider, on_call=iter([seen.append]))
    cachewrap.instrument(provider=api.provider, on_call=iter([seen.append]))
    clients = [fake.client(api.kind) for _ in range(2)]
    assert [mode_of(client, api) for client in (earlier, *clients)] == [None, "on", "on"]
    assert [stats.read_tokens for stats in seen[1:]] == [fake.requests[-1].read_tokens] != [0]

    cachewrap.uninstrument()
    assert [mode_of(client, api) for client in (*clients, fake.client(api.kind))] == [None] * 3


@on(MESSAGES, CHAT, CONVERSE)
def test_async_clients_too(fake, api):
    async def ask():
        async with fake.client(f"async-{api.kind}") as client:
            return await api.open(client, api.request(SYSTEM))

    cachewrap.instrument()
    assert cachewrap.stats(asyncio.run(ask())).calls == 1


def test_it_loads_nothing_until_a_client_is_made_and_then_wraps_an_sdk_imported_later(fake):
    script = """
        import sys, cachewrap
        cachewrap.instrument()
        heavy = {"anthropic", "openai", "google.genai", "botocore", "litellm", "asyncio", "ssl", "cachewrap._wrap"}
        assert not heavy & sys.modules.keys()

        import anthropic, boto3
        boto3.client("s3")
        assert not {"cachewrap._wrap", "genai_prices"} & sys.modules.keys()
        module = sys.modules["anthropic._base_client"]
        assert type(module.__loader__) is type(module.__spec__.loader) is type(cachewrap.__loader__)

        import openai
        from google import genai
        from helpers.apis import ALL
        make = {"anthropic": anthropic.Anthropic, "openai": openai.OpenAI, "gemini": genai.Client}
        for api in ALL:
            client = make.get(api.kind, lambda: boto3.client("bedrock-runtime"))()
            assert api.ask(client, "Be brief.").calls == 1
        assert openai.chat.completions.create(model="gpt-5.1", messages=[{"role": "user", "content": "Hi"}]).cache_stats
    """
    in_a_new_process(script, fake)


@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
def test_another_librarys_import_hook_still_runs(fake, order):
    script = f"""
        import cachewrap, wrapt
        seen = []
        hooks = [cachewrap.instrument, lambda: wrapt.register_post_import_hook(seen.append, "openai._client")]
        for install in hooks[::{order}]:
            install()
        import openai
        assert openai.OpenAI().responses.create(model="gpt-5.1", input="Hi").cache_stats.calls == len(seen) == 1
    """
    in_a_new_process(script, fake)


def test_an_explicit_wrap_wins_for_its_client_and_its_copies(fake):
    cachewrap.instrument(mode="observe")
    ours, theirs = fake.client("anthropic"), cachewrap.wrap(fake.client("anthropic"))
    clients = [ours, ours.with_options(timeout=9), theirs, theirs.with_options(timeout=9)]
    assert list(map(mode_of, clients)) == ["observe", "observe", "on", "on"]
    cachewrap.instrument(mode="off")
    assert list(map(mode_of, clients)) == ["off", "off", "on", "on"]
    cachewrap.uninstrument()
    assert list(map(mode_of, clients)) == [None, None, "on", "on"]


def test_a_client_that_was_unwrapped_stays_so(fake):
    cachewrap.instrument()
    client = cachewrap.unwrap(fake.client("anthropic"))
    for options in ({"mode": "observe"}, {}, {}):
        cachewrap.instrument(**options)
        assert mode_of(client) is None


def test_subclasses_and_the_clouds_clients_are_wrapped(fake):
    class Ours(anthropic.Anthropic):
        def __init__(self):
            super().__init__(api_key="key", base_url=fake.url)

    cachewrap.instrument()
    vertex = anthropic.AnthropicVertex(access_token="token", project_id="a", region="us-east5", base_url=fake.url)
    assert [mode_of(Ours()), mode_of(vertex)] == ["on", "on"]


def test_other_aws_clients_are_left_alone():
    def attributes():
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        return set(vars(boto3.client("sqs", region_name="us-east-1", **keys)))

    bare = attributes()
    cachewrap.instrument()
    assert attributes() == bare


def test_undoing_leaves_nothing_but_what_another_library_has_wrapped_since(fake, monkeypatch):
    before = (list(sys.meta_path), openai.AsyncOpenAI.__init__)
    monkeypatch.setattr(openai.OpenAI, "__init__", openai.OpenAI.__init__)
    cachewrap.instrument()
    ours = openai.OpenAI.__init__
    openai.OpenAI.__init__ = theirs = lambda *args, **kwargs: ours(*args, **kwargs)
    cachewrap.uninstrument()
    assert (sys.meta_path, openai.AsyncOpenAI.__init__, openai.OpenAI.__init__) == (*before, theirs)
    assert not _wrap.options_of(fake.client("openai"))


def test_a_bad_option_fails_at_once_and_changes_nothing(fake):
    with pytest.raises(TypeError, match="Did you mean 'mode'"):
        cachewrap.instrument(mod="observe")
    assert mode_of(fake.client("anthropic")) is None


def test_a_fault_of_ours_never_stops_a_client_from_being_made(fake, monkeypatch):
    monkeypatch.setattr(_wrap, "price_list", lambda: 1 / 0)
    with pytest.warns(cachewrap.CacheWarning, match="could not be wrapped"):
        cachewrap.instrument()  # this warns already if another test has imported LiteLLM
        assert mode_of(fake.client("anthropic")) is None


def test_wrap_points_to_instrument():
    with pytest.raises(TypeError, match=r"cachewrap\.instrument\(\)"):
        cachewrap.wrap(object())


def test_every_name_that_a_model_lists_can_be_read(fake):
    """As LiteLLM does with each chunk's delta, which has no stats."""
    cachewrap.wrap(fake.client("openai"))
    assert "cache_stats" not in dir(openai.types.chat.chat_completion_chunk.ChoiceDelta(content="Hi"))
