"""With `append_only=True`, a conversation's changes of tools and effort keep its cache and its reasoning."""

import asyncio
import json
import pickle
import random
from copy import copy, deepcopy
from itertools import pairwise

import anthropic
import pytest
from helpers.apis import Api, clock, prose

import cachewrap
from cachewrap._core.append_only import Conversation

CLAUDE = Api("messages", "anthropic", "claude-sonnet-5-5")
VERTEX = Api("messages", "anthropic", "claude-sonnet-5-5", "vertex")
CONVERSE = Api("converse", "bedrock", "us.anthropic.claude-sonnet-5-5")
GPT = Api("responses", "openai", "gpt-6.2-sol")
OLDER_GPT = Api("responses", "openai", "gpt-5.6")
SYSTEM = prose(4000)
INLINE, EFFORT = "inline-tools-2026-09-15", "mid-conversation-output-config-2026-07-01"

# Each letter is a tool, and a capital is another definition of it.
ADDED = ["ab", "ab", "abc", "abc", "abcd", "abcd"]
REMOVED = ["abcd", "abcd", "abc", "abc", "a", ""]
RETURNS = ["abc", "ac", "ac", "abc", "bc", "abc"]
REDEFINED = ["ab", "ab", "aB", "aB", "ab", "abc", "abC"]


def on(*apis):
    return pytest.mark.parametrize("api", apis, ids=lambda api: f"{api.provider or api.name}-{api.model}")


def in_effect(body):
    """The tools and the effort that the model has for its reply, by the providers' documentation."""
    listed = body.get("tools") or body.get("toolConfig", {}).get("tools", [])
    declared = {tool["name"]: tool for tool in (tool.get("toolSpec", tool) for tool in listed) if "name" in tool}
    tools = {name: tool for name, tool in declared.items() if not tool.get("defer_loading")}
    effort = waiting = (body.get("output_config") or body.get("reasoning") or {}).get("effort")
    has_input = False
    for row in body.get("messages") or body["input"]:
        parts = row["content"] if isinstance(row.get("content"), list) else []
        if row.get("role") == "system":
            waiting = row.get("output_config", {}).get("effort", waiting)
            for part in parts:
                if gone := part.get("toolRemoval") or (part.get("type") == "tool_removal" and part):
                    del tools[gone["tool"]["name"]]
                elif new := part.get("toolAddition") or (part.get("type") == "tool_addition" and part):
                    tool = new["tool"].get("definition") or declared[new["tool"]["name"]]
                    tools[tool["name"]] = tool
        elif row.get("type") == "configuration_update":
            effort = waiting = row.get("reasoning", {}).get("effort", effort)
            for gone in row.get("tools", {}).get("remove", ()):
                del tools[gone["name"]]
            tools |= {new["definition"]["name"]: new["definition"] for new in row.get("tools", {}).get("add", ())}
        elif row.get("type") == "additional_tools":
            tools |= {tool["name"]: tool for tool in row["tools"]}
        else:
            has_input = row.get("role") == "user" and {part.get("type") for part in parts} != {"tool_result"}
        effort = waiting if has_input else effort
    ignored = ("cache_control", "defer_loading")
    return {name: {k: v for k, v in tool.items() if k not in ignored} for name, tool in tools.items()}, effort


class Agent:
    """It sends every reply back whole, and checks that each request leaves the model with the settings it gave."""

    def __init__(self, fake, api, client=None, opening="Begin.", **options):
        self.fake, self.api = fake, api
        self.client = client or api.client(fake, **{"append_only": True} | options)
        self.history = [api._turn("user", opening)]

    def fork(self):
        forked = copy(self)
        forked.history = list(self.history)
        return forked

    def request(self, tools, effort=None, system=SYSTEM, **extra):
        api, schema = self.api, {"type": "object"}
        defined = [api._tool(name.lower(), prose(150, name), schema) for name in tools]
        if api.name == "responses":
            request = api.request(system, [], store=False)
            request |= {"input": request["input"] + self.history, "reasoning": effort and {"effort": effort}}
        else:
            request = api.request(system) | {"messages": self.history, "output_config": effort and {"effort": effort}}
        request |= {"toolConfig": defined and {"tools": defined}} if api.name == "converse" else {"tools": defined}
        return deepcopy({name: value for name, value in request.items() if value not in (None, [])} | extra)

    def step(self, tools, effort=None, calls_tool=True, edit=lambda request: request, **extra):
        request = edit(self.request(tools, effort, **extra))
        before = deepcopy(request)
        self.fake.reply(tool="a" if calls_tool else None, arguments={"turn": len(self.history)})
        response = self.api.open(self.client, request)
        assert request == before
        self.take(request, response)
        return cachewrap.stats(response)

    def take(self, request, response):
        assert in_effect(self.fake.requests[-1].body) == in_effect(request)
        text = prose(300, len(self.history))
        if self.api.name == "responses":
            assert not response.to_dict().get("input_transformations"), "reasoning was dropped"
            reply, call = [item.to_dict() for item in response.output], response.output[-1]
            result = hasattr(call, "call_id") and {
                "type": "function_call_output",
                "call_id": call.call_id,
                "output": text,
            }
        elif self.api.name == "converse":
            reply = [response["output"]["message"]]
            call = reply[0]["content"][-1].get("toolUse")
            part = call and {"toolResult": {"toolUseId": call["toolUseId"], "content": [{"text": text}]}}
            result = part and {"role": "user", "content": [part]}
        else:
            reply, call = [{"role": "assistant", "content": response.to_dict()["content"]}], response.content[-1]
            part = hasattr(call, "id") and {"type": "tool_result", "tool_use_id": call.id, "content": text}
            result = part and {"role": "user", "content": [part]}
        self.history = [*self.history, *reply, result or self.api._turn("user", text)]


def assert_each_reads_the_last(requests):
    """GPT does not write a message of ours until the turn after it."""
    assert {request.status for request in requests} == {200}
    for earlier, later in pairwise(requests):
        assert later.read_tokens >= earlier.read_tokens + earlier.write_tokens > 4000


def rows_of(request):
    return request.body.get("messages") or request.body["input"]


CASES = [
    *((api, turns) for api in (CLAUDE, GPT) for turns in (ADDED, REMOVED, RETURNS, REDEFINED)),
    *((VERTEX, turns) for turns in (ADDED, REMOVED, RETURNS)),
    *((CONVERSE, turns) for turns in (REMOVED, RETURNS)),
    (OLDER_GPT, ADDED),
]


@pytest.mark.parametrize(("api", "turns"), CASES, ids=lambda one: getattr(one, "model", None) or "-".join(one))
def test_a_change_of_tools_keeps_the_cache_and_the_reasoning(fake, api, turns):
    agent = Agent(fake, api)
    calls = [agent.step(tools) for tools in turns]
    assert_each_reads_the_last(fake.requests)
    assert [call.miss for call in calls[1:]] == [None] * len(calls[1:])
    assert any("as messages" in change for change in calls[-1].changes)
    assert not any("removed the request's own" in change for change in calls[-1].changes)


@pytest.mark.parametrize(("api", "calls_tool"), [(CLAUDE, False), (GPT, False), (GPT, True)])
@pytest.mark.parametrize("first", ["high", None])
def test_a_change_of_effort_keeps_the_cache(fake, api, calls_tool, first):
    agent = Agent(fake, api)
    for effort in (first, first, "low", "low", "high", "medium"):
        agent.step("ab", effort, calls_tool)
    assert_each_reads_the_last(fake.requests)


def test_after_tool_results_claudes_effort_goes_in_the_request_since_a_message_would_wait(fake):
    agent = Agent(fake, CLAUDE)
    for tools, effort, calls_tool in [
        ("ab", "high", True),
        ("a", "low", False),
        ("a", "high", True),
        ("ab", "low", True),
    ]:
        agent.step(tools, effort, calls_tool)
        assert fake.requests[-1].body["output_config"] == {"effort": effort}
    assert {request.status for request in fake.requests} == {200}


def test_the_miss_says_why_an_effort_was_not_sent_as_a_message(fake):
    agent = Agent(fake, CLAUDE, opening=prose(3000))
    _, second = (agent.step("ab", effort) for effort in ("high", "low"))
    assert "only where the user has just written" in second.miss.detail


def test_an_effort_that_no_message_can_overrule_sends_the_request_as_given(fake):
    agent = Agent(fake, Api("messages", "anthropic", "claude-opus-5"))
    for effort in ("high", "low", None):
        agent.step("ab", effort, calls_tool=False)
    assert [row["role"] for row in rows_of(fake.requests[-2])].count("system") == 1
    assert [row["role"] for row in rows_of(fake.requests[-1])].count("system") == 0


def test_with_thinking_off_the_effort_goes_in_the_request(fake):
    agent = Agent(fake, CLAUDE)
    for effort in ("high", "low"):
        agent.step("ab", effort, calls_tool=False, thinking={"type": "between_tools"})
    assert [request.status for request in fake.requests] == [200, 200]


@on(CLAUDE, CONVERSE, GPT)
@pytest.mark.parametrize("is_async", [False, True])
def test_streamed_and_async_calls_are_turns_like_any_other(fake, api, is_async):
    """A scripted history will do for a stream, which is only read to its end."""

    async def run(client, stream):
        agent = Agent(fake, api, cachewrap.wrap(client, append_only=True), opening=f"Begin {stream}.")
        for tools in RETURNS:
            request = agent.request(tools)
            result = api.open(agent.client, request, stream)
            result = await result if is_async else result
            if stream:
                [event async for event in api.events(result)] if is_async else list(api.events(result))
                assert in_effect(fake.requests[-1].body) == in_effect(request)
                agent.history += [api._turn("assistant", "Done."), api._turn("user", prose(300, len(agent.history)))]
            else:
                agent.take(request, result)
        assert_each_reads_the_last(fake.requests[-len(RETURNS) :])

    async def main():
        for stream in (False, True):
            if is_async:
                async with fake.client(f"async-{api.kind}") as client:
                    await run(client, stream)
            else:
                await run(fake.client(api.kind), stream)

    asyncio.run(main())


@on(CLAUDE, CONVERSE, GPT)
def test_each_fork_keeps_its_own_changes(fake, api):
    trunk = Agent(fake, api)
    for tools in ("abcd", "abc", "abc"):
        trunk.step(tools)
    forks = {"abc": trunk.fork(), "ab": trunk.fork(), "ad": trunk.fork()}
    for _ in range(3):
        for tools, fork in forks.items():
            assert fork.step(tools).read_tokens >= fake.requests[2].input_tokens
    assert {request.status for request in fake.requests} == {200}


@on(CLAUDE, CONVERSE, GPT)
def test_a_retry_says_a_change_once_even_if_the_tools_differ_by_then(fake, api):
    agent = Agent(fake, api)
    agent.step("abc")
    for tools in ("ab", "ab", "a"):
        fake.fail(500)
        with pytest.raises(Exception, match="Scripted failure"):
            api.open(agent.client, agent.request(tools))
    for tools in ("ac", "ac", "abc"):
        agent.step(tools)
    assert_each_reads_the_last([request for request in fake.requests if request.status != 500])
    assert len(rows_of(fake.requests[-1])) == len(rows_of(fake.requests[-2])) + 1 + (3 if api is GPT else 2)


@on(CLAUDE, VERTEX, CONVERSE, GPT)
def test_whatever_changes_the_model_has_the_callers_settings(fake, api, recwarn):
    """`Agent.take` checks each request. Where no form says a change, Claude's reasoning is dropped with a warning."""
    chance = random.Random(api.model + str(api.provider))
    api = api if api is not GPT else Api("responses", "openai", "gpt-6.1-sol")
    agents = [Agent(fake, api)]
    for _ in range(60):
        agent = chance.choice(agents)
        tools = [chance.choice([name, name, name, name.upper()]) for name in chance.sample("abcd", chance.randrange(5))]
        effort = chance.choice([None, "low", "low", "high"]) if api is not CONVERSE else None
        if chance.random() < 0.2:
            agents.append(agent.fork())
        agent.step(tools, effort, calls_tool=chance.random() < 0.5)


@on(CLAUDE, CONVERSE, GPT)
def test_a_conversation_that_never_changes_is_sent_as_without_the_option_but_for_the_betas(fake, api):
    agent, plain = Agent(fake, api), api.client(fake, store=cachewrap.MemoryStore())
    for _ in range(3):
        api.open(plain, agent.request("ab"))
        agent.step("ab")
        without, with_option = fake.requests[-2:]
        fields = with_option.body.pop("additionalModelRequestFields", {})
        assert with_option.body == without.body
        betas = with_option.headers.get("anthropic-beta") or fields.get("anthropic_beta")
        assert betas == {CLAUDE: f"{INLINE},{EFFORT}", CONVERSE: ["mid-conversation-tool-changes-2026-07-01"]}.get(api)


def test_the_callers_betas_stay(fake):
    client = fake.client("anthropic", default_headers={"Anthropic-Beta": "of-the-client"})
    agent = Agent(fake, CLAUDE, cachewrap.wrap(client, append_only=True))
    agent.step("ab")
    agent.step("a", extra_headers={"ANTHROPIC-BETA": f"of-the-call, {INLINE}"})
    sent = [request.headers["anthropic-beta"] for request in fake.requests]
    assert sent == [f"of-the-client,{INLINE},{EFFORT}", f"of-the-call,{INLINE},{EFFORT}"]


def test_invoke_model_takes_the_betas_in_its_body(fake):
    agent, client = Agent(fake, CLAUDE), cachewrap.wrap(fake.client("bedrock"), append_only=True)
    for tools in ADDED:
        request = agent.request(tools, anthropic_version="bedrock-2023-05-31", anthropic_beta=["own"])
        response = client.invoke_model(modelId=f"us.anthropic.{request.pop('model')}", body=json.dumps(request))
        agent.take(request, anthropic.types.Message.construct(**json.loads(response["body"].read())))
    assert_each_reads_the_last(fake.requests)
    assert fake.requests[0].body["anthropic_beta"] == ["own", "mid-conversation-tool-changes-2026-07-01"]


@on(CLAUDE, CONVERSE)
@pytest.mark.parametrize("breakpoints", ["keep", "replace"])
def test_the_callers_breakpoints_may_move_with_each_turn(fake, api, breakpoints):
    def mark(request):
        for parts in (request.get("tools") or request["toolConfig"]["tools"], request["messages"][-1]["content"]):
            if api is CONVERSE:
                parts.append({"cachePoint": {"type": "default"}})
            elif isinstance(parts, list):
                parts[-1]["cache_control"] = {"type": "ephemeral"}
        return request

    agent = Agent(fake, api, breakpoints=breakpoints)
    calls = [agent.step(tools, edit=mark) for tools in RETURNS]
    assert_each_reads_the_last(fake.requests)
    assert ("removed the request's own breakpoints" in calls[-1].changes) == (breakpoints == "replace")
    if breakpoints == "keep":
        body = fake.requests[-2].body
        assert {"cache_control", "cachePoint"} & (body.get("tools") or body["toolConfig"]["tools"])[-1].keys()


@on(Api("messages", "anthropic", "claude-opus-5"), Api("responses", "openai", "gpt-6.1-sol"))
def test_a_clock_still_moves_behind_the_history(fake, api):
    agent = Agent(fake, api, volatile="^Current time: .*")
    for tools in RETURNS:
        agent.step(tools, system=f"{clock()}\n\n{SYSTEM}")
    assert_each_reads_the_last(fake.requests)


def test_a_warm_up_has_the_changes_so_far(fake):
    agent = Agent(fake, CLAUDE)
    for tools in ("abc", "ab"):
        agent.step(tools)
    assert cachewrap.prewarm(agent.client, **agent.request("ab")).read_tokens == fake.requests[1].input_tokens
    agent.step("a")
    assert_each_reads_the_last(fake.requests)


def test_the_requests_of_a_job_read_the_conversation_that_they_continue(fake):
    agent = Agent(fake, CLAUDE)
    for tools in ("abc", "ab"):
        agent.step(tools)
    cachewrap.map(agent.client.messages.create, [agent.request(tools) for tools in ("a", "b", "ab")])
    assert [request.read_tokens >= fake.requests[1].input_tokens for request in fake.requests[2:]] == [True] * 3


def test_a_resumption_repeats_our_messages(fake):
    agent = Agent(fake, CLAUDE)
    agent.step("ab")
    first = agent.client.messages.create(**agent.request("a"), extra_body={"resumption": {"type": "enabled"}})
    token = first.to_dict()["stop_details"]["resumption"]["token"]
    agent.client.messages.create(**agent.request("a"), extra_body={"resumption": {"token": token}})
    assert_each_reads_the_last(fake.requests)


# As given


def assert_as_given(request, agent, rows):
    assert len(rows_of(request)) == rows + (agent.api.name == "responses")
    assert "defer_loading" not in json.dumps(request.body)


@pytest.mark.parametrize(
    ("api", "turns", "extra"),
    [
        (Api("messages", "anthropic", "claude-sonnet-4-6"), ["ab", "a"], {}),
        (Api("messages", "anthropic", "claude-opus-5", "openrouter"), ["ab", "a"], {}),
        (Api("messages", "anthropic", "claude-opus-5", "vertex"), ["ab", "aB"], {}),
        (Api("messages", "anthropic", "claude-opus-5"), ["", "a"], {}),
        (Api("converse", "bedrock", "us.anthropic.claude-opus-5"), ["ab", "abc"], {}),
        (OLDER_GPT, ["ab", "a"], {}),
        (OLDER_GPT, ["ab", "aB"], {}),
        (Api("responses", "openai", "gpt-6.1-sol"), ["ab", "a"], {"truncation": "auto"}),
        (Api("responses", "openai", "gpt-6.1-sol"), ["ab", "a"], {"reasoning": {"mode": "pro"}}),
        (Api("responses", "openai", "gpt-6.1-sol"), ["ab", "a"], {"context_management": [{"type": "compaction"}]}),
    ],
)
def test_a_change_that_has_no_form_goes_as_given(fake, api, turns, extra):
    agent = Agent(fake, api)
    for tools in turns:
        rows = len(agent.history)
        call = agent.step(tools, **extra)
    assert_as_given(fake.requests[-1], agent, rows)
    assert (len(fake.requests), call.miss.reason) == (2, "tools_changed")
    assert ("append_only=True could not say so" in call.miss.detail, call.miss.option) == (True, None)


def test_a_servers_tool_is_never_put_in_a_message(fake):
    agent = Agent(fake, Api("messages", "anthropic", "claude-opus-5"))
    agent.step("ab")
    search = {"type": "web_search_20250305", "name": "web_search"}
    for tools, messages in (("ab", 0), ("a", 1)):
        agent.step(tools, edit=lambda request: request | {"tools": [search, *request["tools"]]})
        assert [row["role"] for row in rows_of(fake.requests[-1])].count("system") == messages


def test_a_caller_who_changes_tools_in_messages_is_left_to_it(fake):
    agent = Agent(fake, Api("messages", "anthropic", "claude-opus-5"))
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "b"}}
    agent.history.append({"role": "system", "content": [removal]})
    for tools in ("abc", "ab"):
        agent.step(tools, extra_headers={"anthropic-beta": INLINE})
    assert_as_given(fake.requests[-1], agent, 4)


def test_threads_and_batches_are_left_alone(fake):
    agent = Agent(fake, CLAUDE)
    agent.step("ab", extra_body={"thread": {"type": "create"}})
    first = agent.request("ab")
    agent.history += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "More."}]
    items = [{"custom_id": "one", "params": first}, {"custom_id": "two", "params": agent.request("a")}]
    agent.client.messages.batches.create(requests=items)
    assert not any("anthropic-beta" in request.headers for request in fake.requests)
    assert "tool_removal" not in json.dumps(fake.requests[-1].body)


def test_where_responses_are_continued_by_id_a_stored_one_gets_no_message(fake):
    agent = Agent(fake, Api("responses", "openai", "gpt-6.1-sol"))
    stored = agent.client.responses.create(model=agent.api.model, input="Hello.")
    agent.client.responses.create(model=agent.api.model, input="More.", previous_response_id=stored.id)
    for tools in ("ab", "a"):
        agent.step(tools, store=True)
    assert_as_given(fake.requests[-1], agent, 3)


def test_conversations_that_open_alike_are_told_apart_by_their_settings_or_else_go_as_given(fake):
    api = Api("messages", "anthropic", "claude-opus-5")
    first, second, third = (Agent(fake, api) for _ in range(3))
    for agent, tools in ((first, "ab"), (second, "cd"), (third, "ef"), (first, "ab"), (third, "e")):
        agent.step(tools)
    for request in fake.requests[-2:]:
        assert_as_given(request, first, 3)
    assert first.step("a").read_tokens == fake.requests[3].input_tokens


@pytest.mark.parametrize("other", [{"scope": "another"}, {"system": prose(4000, "another")}])
def test_another_scope_or_system_prompt_never_gets_a_conversations_tools(fake, other):
    agent = Agent(fake, Api("messages", "anthropic", "claude-opus-5"), scope="one")
    agent.step("ab")
    with cachewrap.step(scope=other.get("scope", "one")):
        agent.step("a", system=other.get("system", SYSTEM))
    assert_as_given(fake.requests[-1], agent, 3)


@on(CLAUDE, CONVERSE)
def test_once_the_knowledge_is_lost_the_reasoning_is_dropped_with_a_warning(fake, api):
    agent = Agent(fake, api, store=(store := cachewrap.MemoryStore()))
    for tools in ("ab", "a"):
        agent.step(tools)
    store.clear()
    with pytest.warns(cachewrap.CacheWarning, match="went through without it.*append_only=True"):
        call = agent.step("a")
    assert [request.status for request in fake.requests] == [200, 200, 400, 200]
    assert "dropped the earlier reasoning" in call.changes


def test_a_refused_message_is_taken_out_and_then_the_reasoning_behind_it(fake):
    agent = Agent(fake, CLAUDE)
    for effort in ("high", "low"):
        agent.step("ab", effort, calls_tool=False)
    fake.fail(
        400, "No such message", times=None, when=lambda body: any("output_config" in row for row in body["messages"])
    )
    with pytest.warns(cachewrap.CacheWarning) as caught:
        agent.step("ab", "low")
    assert [request.status for request in fake.requests] == [200, 200, 400, 400, 200]
    assert any("went through without it" in str(warning.message) for warning in caught)


def test_without_the_option_the_refusal_is_the_callers(fake):
    agent = Agent(fake, CLAUDE, append_only=False)
    agent.step("ab")
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        agent.step("a")


# What is kept


def held(store):
    return [item for item, _ in store.memory._items.values() if isinstance(item, Conversation)]


def test_definitions_count_against_the_stores_size(fake):
    api, store = Api("messages", "anthropic", "claude-opus-5"), cachewrap.MemoryStore(max_bytes=100_000)
    client = api.client(fake, append_only=True, store=store)
    for number in range(30):
        tool = api._tool("a", prose(2000, number), {"type": "object"})
        api.call(client, api.request("Be brief.", [f"Begin {number}."]) | {"tools": [tool]})
    assert 0 < len(pickle.dumps(held(store))) < 100_000


def test_the_token_of_an_mcp_server_is_not_kept(fake):
    agent = Agent(fake, GPT, store=(store := cachewrap.MemoryStore()))
    server = {"type": "mcp", "server_label": "docs", "server_url": "https://example.com", "authorization": "secret"}
    for tools in ("ab", "a"):
        agent.step(tools, edit=lambda request: request | {"tools": [server, *request["tools"]]})
    assert_each_reads_the_last(fake.requests)
    assert fake.requests[-1].body["tools"][0] == server
    assert b"secret" not in pickle.dumps(held(store))


def test_no_definition_reaches_a_shared_store(fake, tmp_path):
    agent = Agent(fake, CLAUDE, store=f"sqlite:///{tmp_path}/store.db")
    for tools in RETURNS:
        agent.step(tools)
    assert_each_reads_the_last(fake.requests)
    written = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*"))
    assert written
    assert prose(150, "b")[:40].encode() not in written


# Without the option

OPTION = "append_only=True"
UNBOUND = (
    Api("messages", "anthropic", "claude-opus-5"),
    Api("converse", "bedrock", "us.anthropic.claude-opus-5"),
    Api("responses", "openai", "gpt-6.1-sol"),
)


def shrinking(fake, api, **options):
    agent = Agent(fake, api, opening=f"Begin {options}.", scope=str(options), **options)
    return [agent.step("abcdefgh"[: 8 - turn // 3]) for turn in range(12)]


@on(*UNBOUND)
def test_observe_mode_prices_the_option(fake, api):
    observed = sum(shrinking(fake, api, append_only=False, mode="observe"))
    saved = observed.cost - sum(shrinking(fake, api)).cost
    assert observed.could_save_with[OPTION] == pytest.approx(saved, rel=0.05)


@on(*UNBOUND)
def test_a_miss_names_the_option_and_no_definition_is_kept_to_price_it(fake, api):
    store = cachewrap.MemoryStore()
    for call in shrinking(fake, api, append_only=False, store=store)[3::3]:
        assert (call.miss.reason, call.miss.option) == ("tools_changed", OPTION)
        assert call.could_save_with[OPTION] == pytest.approx(call.miss.cost, rel=0.1)
    assert held(store)
    assert prose(150, "a")[:40].encode() not in pickle.dumps(held(store))


@on(*UNBOUND)
@pytest.mark.parametrize(
    ("system", "option"), [(SYSTEM, OPTION), (prose(4000, "another"), None)], ids=["same", "other"]
)
def test_a_first_change_that_comes_late_names_the_option_if_nothing_else_changed(fake, api, system, option):
    agent = Agent(fake, api, append_only=False)
    for _ in range(8):
        agent.step("abc")
    miss = agent.step("ab", system=system).miss
    assert (miss.option, miss.cost > 0) == (option, True)


@pytest.mark.parametrize(("calls_tool", "option"), [(False, OPTION), (True, None)])
def test_a_miss_for_effort_names_the_option_only_where_a_message_would_hold(fake, calls_tool, option):
    agent = Agent(fake, UNBOUND[0], opening=prose(3000), append_only=False)
    *_, last = (agent.step("ab", effort, calls_tool) for effort in ("high", "high", "low"))
    assert (last.miss.reason, last.miss.option) == ("setting_changed", option)


def test_the_option_is_not_offered_for_an_order_of_tools_that_it_would_not_keep(fake):
    agent = Agent(fake, UNBOUND[0], append_only=False, reorder=False)
    _, second = (agent.step(tools) for tools in ("abc", "cba"))
    assert (second.miss.reason, second.miss.option) == ("tools_changed", None)
