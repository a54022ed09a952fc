"""The caller's own breakpoints: kept by default, counted wherever they are, and replaced on request."""

import copy

import pytest
from helpers.apis import CHAT, CONVERSE, GATEWAY, MARKING, MESSAGES, RESPONSES, on, prose
from helpers.sdks import markers

import cachewrap

HANDBOOK = prose(4000, "handbook")
REPLACE = 'breakpoints="replace"'
MARK = {"cache_control": {"type": "ephemeral"}}


def marked(api, turns, system=HANDBOOK):
    """A request with five-minute breakpoints on its system prompt and its newest turn, as frameworks place them."""
    request = api.request([system], [[turn] for turn in turns], tools="a")
    messages = request.get("messages") or request["input"]
    for parts in (request.get("system") or messages[0]["content"], messages[-1]["content"]):
        if api is CONVERSE:
            parts.append({"cachePoint": {"type": "default"}})
        else:
            parts[-1] |= {"prompt_cache_breakpoint": {"mode": "explicit"}} if api in (CHAT, RESPONSES) else MARK
    return request


def slow_chat(api, client, wait, request=marked):
    calls = []
    for length in range(1, 32, 2):
        calls.append(api.call(client, request(api, [prose(200, turn) for turn in range(length)])))
        wait(600)
    return calls


@on(*MARKING)
def test_replaced_they_leave_the_request_that_would_have_been_sent_without_them(fake, api):
    given = marked(api, ["Hello.", "Hi.", "Go on."])
    before = copy.deepcopy(given)
    stats = api.call(api.client(fake, breakpoints="replace"), given)
    plain = api.request([HANDBOOK], [["Hello."], ["Hi."], ["Go on."]], tools="a")
    api.call(api.client(fake, store=cachewrap.MemoryStore()), plain)
    assert fake.requests[0].body == fake.requests[1].body
    assert (given, stats.changes[0]) == (before, "removed the request's own breakpoints")


def test_so_do_those_on_the_request_on_a_tool_and_inside_a_result(fake):
    def request(mark):
        built = MESSAGES.request(HANDBOOK, ["Look.", {}], tools="a") | mark
        built["tools"][0] |= mark
        inner = [{"type": "text", "text": "Found."} | mark]
        result = {"type": "tool_result", "tool_use_id": "c1", "content": inner}
        built["messages"].append({"role": "user", "content": [result]})
        return built

    for mark in (MARK, {}):
        MESSAGES.call(MESSAGES.client(fake, breakpoints="replace", store=cachewrap.MemoryStore()), request(mark))
    assert fake.requests[0].body == fake.requests[1].body


def test_they_stay_wherever_we_add_none_of_our_own(fake):
    given = marked(MESSAGES, ["Hello."])
    MESSAGES.call(MESSAGES.client(fake, breakpoints="replace", mode="observe"), given)
    fake.fail(400, "No cache_control there")
    with pytest.warns(cachewrap.CacheWarning, match="took it as given"):
        MESSAGES.call(MESSAGES.client(fake, breakpoints="replace", ttl="1h"), given)
    assert fake.requests[0].body == fake.requests[2].body == given != fake.requests[1].body


@on(MESSAGES, CONVERSE, GATEWAY)
def test_where_they_lapse_the_miss_names_the_option_and_it_saves_what_was_said(fake, wait, api):
    kept = slow_chat(api, api.client(fake), wait)
    for stats in kept[1:]:
        assert (stats.miss.reason, stats.miss.option) == ("expired", REPLACE)
        assert "Your own breakpoints" in stats.miss.fix
    wait(4000)
    replaced = slow_chat(api, api.client(fake, breakpoints="replace", store=cachewrap.MemoryStore()), wait)
    saved = sum(kept).cost - sum(replaced).cost
    assert saved > sum(kept).cost / 2
    assert sum(kept).could_save_with[REPLACE] == pytest.approx(saved, rel=0.05)


def test_where_they_are_never_read_the_miss_gives_the_premium(fake, wait):
    client = MESSAGES.client(fake)
    for number in range(20):
        last = MESSAGES.call(client, marked(MESSAGES, [prose(8000, number)]))
        wait(30)
    assert (last.miss.option, "your own breakpoints wrote" in last.miss.detail) == (REPLACE, True)
    assert last.miss.cost == pytest.approx(8000 * 0.25 * 5e-6, rel=0.05)


def test_one_inside_a_tools_definition_is_counted(fake):
    tool = {"name": "refund", "input_schema": {"type": "object"}, **MARK}
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}
    request = MESSAGES.request([prose(1000, n) for n in range(3)], [prose(1000)], tools="a")
    request["system"] = [part | MARK for part in request["system"]]
    request["messages"].append({"role": "system", "content": [addition]})
    MESSAGES.client(fake).beta.messages.create(**request, betas=["inline-tools-2026-09-15"])
    assert [markers(one.body) for one in fake.requests] == [markers(request)]
