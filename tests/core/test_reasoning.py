"""A conversation never comes to depend on us, on the models that bind reasoning to everything sent before it."""

import re
import warnings

import anthropic
import pytest
from helpers.apis import BINDING, Api, clock, prose
from helpers.bursts import warns_once
from helpers.sdks import Host, completion, message

import cachewrap

HANDBOOK = prose(2000, "handbook")
ON_BEDROCK = Api("converse", "bedrock", "us.anthropic.claude-sonnet-5-5")
HAIKU = Api("messages", "anthropic", "claude-haiku-5-5")
GPT = Api("responses", "openai", "gpt-6.2-sol")
each_api = pytest.mark.parametrize("api", [BINDING, ON_BEDROCK, GPT], ids=lambda api: api.name)
TEMPTATIONS = {
    "declared": lambda n: {"system": f"Customer id: {n}\n\n{HANDBOOK}"},
    "clock": lambda n: {"system": f"{clock()}\n\n{HANDBOOK}"},
    "tools": lambda n: {"system": HANDBOOK, "tools": ("cab", "bca", "cba", "abc")[n]},
    "cut": lambda n: {"system": f"{HANDBOOK}\n\n{prose(100, n)}"},
}


class Conversation:
    def __init__(self, api, system, tools=(), **extra):
        self.api, self.request = api, api.request(system, [prose(60, id(self))], tools, **extra)

    def turn(self, client, replays=True):
        """Says whether the prompt was edited. No reasoning may have been lost."""
        reply = self.api.open(client, self.request)
        if self.api is GPT:
            assert not reply.to_dict().get("input_transformations")
            said = [item.to_dict() for item in reply.output[0 if replays else -1 :]]
        else:
            parts = reply.content if self.api.name == "messages" else reply["output"]["message"]["content"]
            said = [{"role": "assistant", "content": parts[0 if replays else -1 :]}]
        name = "input" if self.api is GPT else "messages"
        self.request[name] += [*said, *self.api.request(None, [prose(60, (id(self), len(self.request[name])))])[name]]
        self.stats = getattr(reply, "cache_stats", None) or (self.api is ON_BEDROCK and _stats(reply))
        edits = ("moved", "cut", "put the tools") if self.api is GPT else ("moved", "cut")
        return bool(self.stats) and any(change.startswith(edits) for change in self.stats.changes)


def _stats(reply):
    try:
        return cachewrap.stats(reply)
    except cachewrap.NoStats:
        return None


@each_api
@pytest.mark.parametrize("kind", TEMPTATIONS)
def test_a_conversation_can_leave_at_any_turn(fake, api, kind):
    warnings.filterwarnings("ignore", "cachewrap: volatile= is set aside")
    client, bare = api.client(fake, volatile="^Customer id.*"), fake.client(api.kind)
    chats = [Conversation(api, **TEMPTATIONS[kind](n)) for n in range(4)]
    for turn in range(4):
        for leaves_at, chat in enumerate(chats, 1):
            assert not chat.turn(client if turn < leaves_at else bare)
    assert [request.status for request in fake.requests] == [200] * 16
    assert chats[-1].stats.read_tokens > 2000


@each_api
def test_one_turn_traffic_needs_the_callers_word(fake, api):
    for word in ("auto", True, False):
        client = api.client(fake, replays_thinking=word, scope=str(word))
        edited = [Conversation(api, **TEMPTATIONS["cut"](n)).turn(client) for n in range(3)]
        assert edited[-1] == (word is False)


@pytest.mark.parametrize(
    ("api", "extra", "is_edited"),
    [
        (HAIKU, {"thinking": {"type": "disabled"}, "tools": "a"}, True),
        (BINDING, {"thinking": {"type": "between_tools"}}, True),
        (ON_BEDROCK, {"additionalModelRequestFields": {"thinking": {"type": "between_tools"}}}, True),
        (BINDING, {"thinking": {"type": "between_tools"}, "tools": "a"}, False),
        (HAIKU, {}, False),
    ],
)
def test_a_prompt_is_edited_where_the_rules_say_that_it_can_get_no_reasoning(fake, api, extra, is_edited):
    client = api.client(fake)
    *_, last = chats = [Conversation(api, **TEMPTATIONS["cut"](n), **extra) for n in range(3)]
    assert [chat.turn(client) for chat in chats][-1] == is_edited
    last.turn(fake.client(api.kind))


@pytest.mark.parametrize(
    ("provider", "model", "extra", "is_edited"),
    [
        ("litellm", "claude-haiku-5-5", {"thinking": {"type": "disabled"}}, False),  # it may strip the setting
        ("litellm", "gpt-6.2-sol", {}, False),  # it may carry reasoning over from Responses
        ("openai", "gpt-6.2-sol", {}, True),
        ("litellm", "prod-chat", {}, False),
        ("vllm", "prod-chat", {}, True),
        ("litellm", "gpt-6.1-sol", {}, True),
    ],
)
def test_which_models_bind_behind_which_hosts(provider, model, extra, is_edited):
    warnings.filterwarnings("ignore", "cachewrap: volatile= is set aside")
    host, system = Host(completion()), TEMPTATIONS["declared"](0)["system"]
    request = Api("chat", "openai", model).request(system, extra_body=extra)
    reply = host.openai(provider=provider, volatile="^Customer id.*").chat.completions.create(**request)
    assert any(change.startswith("moved") for change in reply.cache_stats.changes) == is_edited


def test_behind_an_alias_the_miss_names_the_way_out():
    host = Host(message(input_tokens=2000, cache_read_input_tokens=20))
    client = host.anthropic("https://gateway.example")
    *_, last = (BINDING.ask(client, f"{clock()}\n\n{HANDBOOK}", model="prod-chat") for _ in range(4))
    assert (last.changes, "model=" in last.miss.fix) == ((), True)


@each_api
def test_no_amount_of_traffic_without_reasoning_allows_an_edit(fake, api):
    warnings.filterwarnings("ignore", ".*add replays_thinking=False")
    client = api.client(fake)
    chats = [Conversation(api, **TEMPTATIONS["cut"](n)) for n in range(5)]
    assert not any(chat.turn(client, replays=False) for chat in chats for _ in range(3))


@pytest.mark.parametrize("api", [BINDING, ON_BEDROCK], ids=lambda api: api.name)
def test_claudes_tools_get_their_cached_order_even_under_reasoning(fake, api):
    client, bare = api.client(fake), fake.client(api.kind)
    Conversation(api, **TEMPTATIONS["tools"](0)).turn(client)
    chat = Conversation(api, **TEMPTATIONS["tools"](1))
    chat.turn(bare), chat.turn(client)
    assert "put the tools in their cached order" in chat.stats.changes
    chat.turn(bare)
    assert {request.status for request in fake.requests} == {200}


@pytest.mark.parametrize("api", [BINDING, ON_BEDROCK], ids=lambda api: api.name)
def test_a_false_word_is_caught_and_the_refused_call_goes_through(fake, api):
    client = api.client(fake, volatile="^Customer id.*", replays_thinking=False)
    chat = Conversation(api, **TEMPTATIONS["declared"](0))
    assert chat.turn(client)
    with pytest.warns(cachewrap.CacheWarning, match=r"from tests/helpers/apis.py:\d+ .*replays_thinking=False"):
        chat.turn(client)
    assert [request.status for request in fake.requests] == [200, 400, 200]
    assert "dropped the earlier reasoning" in chat.stats.changes
    assert not re.search("thinking|reasoning", str(fake.requests[-1].body["messages"]))
    assert not Conversation(api, **TEMPTATIONS["declared"](1)).turn(client)


def test_a_false_word_stops_the_edits_on_gpt_too(fake):
    client = GPT.client(fake, replays_thinking=False)
    chat = Conversation(GPT, **TEMPTATIONS["cut"](0))
    chat.turn(client)
    with warns_once("send reasoning back"):
        chat.turn(client)
    assert not any(Conversation(GPT, **TEMPTATIONS["cut"](n)).turn(client) for n in range(1, 4))


@pytest.mark.parametrize("mode", ["on", "observe"])
@pytest.mark.parametrize("kind", ["cut", "clock"])
def test_the_word_is_asked_for_with_the_dollars_that_it_then_saves(fake, kind, mode):
    def judge(**options):
        client = BINDING.client(fake, store=cachewrap.MemoryStore(), **options)
        fake.advance(4000)
        return [BINDING.ask(client, TEMPTATIONS[kind](n)["system"], [f"Item {n}"]) for n in range(30)]

    with warns_once(r"would have saved about \$0\.0\d+ .* add replays_thinking=False to wrap"):
        *_, last = calls = judge(mode=mode)
    assert last.miss.option == "replays_thinking=False" and last.miss.option in last.miss.fix and last.miss.cost > 0
    saved = sum(calls).cost - sum(judge(replays_thinking=False)).cost
    assert sum(calls).could_save_with == {"replays_thinking=False": pytest.approx(saved, rel=0.05)}


def test_the_word_is_not_asked_of_a_place_that_has_sent_reasoning_back(fake):
    client, other = BINDING.client(fake), Conversation(BINDING, prose(2000, "another route"))
    other.turn(client), other.turn(client)
    for n in range(8):
        (chat := Conversation(BINDING, **TEMPTATIONS["cut"](n))).turn(client)
    assert (chat.stats.miss.option, chat.stats.could_save_with) == (None, {})
    assert "two blocks" in chat.stats.miss.fix


@pytest.mark.parametrize(("api", "option"), [(BINDING, {"volatile": "^Customer id.*"}), (GPT, {"reorder": "anywhere"})])
def test_an_option_that_is_set_aside_says_so_once(fake, api, option):
    client = api.client(fake, **option)
    with warns_once(f"{next(iter(option))}=.* is set aside .* add replays_thinking=False"):
        assert not any(Conversation(api, **TEMPTATIONS["declared"](n)).turn(client) for n in range(3))


@pytest.mark.parametrize(("mode", "requests"), [("on", 2), ("observe", 1), ("off", 1)])
def test_a_caller_who_breaks_their_own_prefix_gets_the_providers_error(fake, mode, requests):
    chat = Conversation(BINDING, HANDBOOK)
    chat.turn(fake.client("anthropic"))
    chat.request["system"] += " Edited."
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        chat.turn(BINDING.client(fake, mode=mode))
    assert len(fake.requests) == 1 + requests


def test_the_fake_drops_reasoning_behind_a_changed_prefix_and_never_caches_instructions(fake):
    client, turns = fake.client("openai"), [{"role": "user", "content": HANDBOOK}]
    first = client.responses.create(model=GPT.model, instructions=prose(1500), input=turns)
    turns += [*(item.to_dict() for item in first.output), {"role": "user", "content": "Go on."}]
    kept = client.responses.create(model=GPT.model, instructions=prose(1500, "other"), input=turns)
    assert (fake.requests[-1].read_tokens, kept.to_dict().get("input_transformations")) == (2000, None)
    lost = client.responses.create(model=GPT.model, input=[{"role": "user", "content": "Hi."}, *turns])
    assert [one["reason"] for one in lost.to_dict()["input_transformations"]] == ["prefix_mismatch"]
