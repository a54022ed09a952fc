"""Each fix in the table, followed on the fake provider, saves what its misses said."""

import json
import re
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from helpers.agents import Agent, Turn
from helpers.apis import BINDING, CHAT, CONVERSE, GATEWAY, GEMINI, MESSAGES, RESPONSES, Api, prose

import cachewrap
from cachewrap._core.misses import CAUSES, OWN_FORMS

POLICY = prose(6000, "policy")
STEPS = range(8)
MARK = {"cache_control": {"type": "ephemeral"}}
LATEST = Api("responses", "openai", "gpt-6.2-sol")
TRIALS = []


def trial(cause, api=MESSAGES):
    """Lists a function that makes some calls, either with the fault or following the fix for this cause."""

    def listed(function):
        TRIALS.append(pytest.param(cause, api, function, id=f"{function.__name__}-{api.name}"))
        return function

    return listed


class Run:
    def __init__(self, fake, wait, api, cause, follows):
        self.fake, self.wait, self.api = fake, wait, api
        self.cause, self.follows = cause, follows
        self.calls = []
        self.wrap()

    def wrap(self, relay=None, **options):
        """`relay` plays a provider's part: it gets each body and a function that sends one to the fake."""
        given = {}
        if relay:
            http = httpx2.Client(transport=httpx2.MockTransport(lambda request: self._relay(relay, request)))
            given = {"http_options": {"httpx_client": http}} if self.api is GEMINI else {"http_client": http}
        options = {"provider": self.api.provider, "store": cachewrap.MemoryStore()} | options
        self.client = cachewrap.wrap(self.fake.client(self.api.kind, **given), on_call=self.calls.append, **options)

    def _relay(self, relay, request):
        def send(body, key="dummy"):
            url = self.fake.url + request.url.path
            with httpx2.Client(trust_env=False) as loopback:
                reply = loopback.request(request.method, url, json=body, headers={"x-api-key": key})
            return reply.json()

        return httpx2.Response(200, json=relay(json.loads(request.content or "{}"), send))

    def send(self, request):
        self.api.call(self.client, request.request(self.api) if isinstance(request, Agent) else request)

    def ask(self, *arguments, **extra):
        self.send(self.api.request(*arguments, **extra))

    def steps(self, build, count=8):
        """Sends a conversation at each length. Unless the fix is followed, each is first yielded to be damaged."""
        for step in range(count):
            agent = build(step)
            if not self.follows:
                yield step, agent
            self.send(agent)


def worker(steps):
    agent = Agent(POLICY, [])
    agent.ask("task", image="https://files.example/plan.png?expires=0")
    for step in range(steps):
        agent.use_tools(step)
    return agent


def chat(steps):
    agent = Agent(POLICY, [], tools=["look"])
    for step in range(steps):
        agent.ask(step, 1200)
        agent.answer(step)
    agent.ask(steps, 1200)
    return agent


# Tools and settings


@trial("tools_changed", CHAT)
def a_tool_that_varies(run):
    for step, agent in run.steps(worker):
        agent.tools[1] += str(step)


@trial("tool moved")
def tools_in_any_order(run):
    run.wrap(reorder=False)
    for step, agent in run.steps(worker):
        agent.tools = agent.tools[step % 2 :] + agent.tools[: step % 2]
        agent.tools[-2:] = agent.tools[-2:][:: 1 if step < 4 else -1]


@trial("tool added", GATEWAY)
def tools_loaded_late(run):
    for step, agent in run.steps(worker):
        agent.tools = agent.tools[: 2 if step < 5 else 4]


@trial("tool removed", GEMINI)
def a_tool_that_drops_out(run):
    for step, agent in run.steps(worker):
        agent.tools = agent.tools[: 4 if step < 5 else 3]


@trial(("tool added", "messages", "definitions"))
@trial(("tool added", "responses", "definitions"), RESPONSES)
@trial(("tool removed", "messages", "definitions"))
@trial(("tool removed", "converse", "removals"), Api("converse", "bedrock", "us.anthropic.claude-opus-5"))
@trial(("tool removed", "responses", "definitions"), RESPONSES)
def the_providers_own_form(run):
    api, adds = run.api, run.cause[0] == "tool added"
    for step in STEPS:
        agent = chat(step)
        agent.tools = ["look", "find"]
        if step >= 5 and not run.follows:
            agent.tools = ["look", "find", "edit"] if adds else ["look"]
        request = agent.request(api)
        if step >= 5 and run.follows:
            _change_tools(api, request, adds)
        run.send(request)


def _change_tools(api, request, adds):
    """Makes the change behind the sixth question."""
    tools = api.request(tools=["edit"]).get("tools")
    if api is RESPONSES and adds:
        request["input"].insert(12, {"type": "additional_tools", "role": "developer", "tools": tools})
    elif api is RESPONSES:
        allowed = [{"type": "function", "name": "look"}]
        request["tool_choice"] = {"type": "allowed_tools", "mode": "auto", "tools": allowed}
    elif api is MESSAGES:
        block = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "find"}}
        if adds:
            block = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tools[0]}}
        request["messages"].insert(11, {"role": "system", "content": [block]})
        request["extra_headers"] = {"anthropic-beta": "inline-tools-2026-09-15"}
    else:
        request["messages"].insert(11, {"role": "system", "content": [{"toolRemoval": {"tool": {"name": "find"}}}]})
        request["additionalModelRequestFields"] = {"anthropic_beta": ["mid-conversation-tool-changes-2026-07-01"]}


@trial("setting_changed", CHAT)
def effort_lowered(run):
    for step, agent in run.steps(worker):
        agent.extra = {"reasoning_effort": "low"} if step > 4 else {}


@trial("setting_changed", GEMINI)
def a_schema_that_goes_ahead_of_the_prompt(run):
    run.wrap(lambda body, send: send(body, key=json.dumps(body["generationConfig"])))
    for step in STEPS:
        schema = {"type": "object", "properties": {f"field_{0 if run.follows else step}": {"type": "string"}}}
        run.ask(POLICY, [f"Why {step}?"], config={"response_mime_type": "application/json", "response_schema": schema})


@trial("route_switched")
def another_model(run):
    for step, agent in run.steps(worker):
        agent.extra = {"model": "claude-opus-4-8"} if step > 4 else {}


# The history


@trial("system_changed")
@trial("system_changed", GEMINI)
def state_in_the_system_prompt(run):
    for step in STEPS:
        agent = chat(step)
        if run.follows:
            for number, turn in enumerate(agent.turns[::2]):
                turn.texts.append(f"Open tasks: {number}")
        else:
            agent.system = f"Open tasks: {step}\n{POLICY}"
        run.send(agent)


@trial("message_changed")
def an_answer_tidied(run):
    for step, agent in run.steps(chat):
        if step > 4:
            agent.turns[1].texts[0] += " "


@trial("inserted")
def a_note_put_early(run):
    for step in STEPS:
        agent = chat(step)
        if step > 4:
            agent.turns[10 if run.follows else 2].texts.insert(0, prose(300, "note"))
        run.send(agent)


@trial("left out", RESPONSES)
def an_old_image_dropped(run):
    for step, agent in run.steps(worker):
        if step > 5:
            agent.turns[0].image = None


@trial("shortened")
def results_stubbed_one_at_a_time(run):
    for _, agent in run.steps(worker, 12):
        for turn in agent.turns[2:-14:2]:
            turn.calls[0] = (turn.calls[0][0], "[removed]")


@trial("reordered", CONVERSE)
def results_sorted_on_reload(run):
    for step, agent in run.steps(worker):
        if step > 4:
            agent.turns[2].calls.reverse()


@trial("new id")
def ids_drawn_for_each_request(run):
    for step, agent in run.steps(worker):
        for turn in agent.turns:
            turn.calls = [(f"{key}_{step}", value) for key, value in turn.calls]


@trial("signed URL", RESPONSES)
def a_url_signed_for_each_request(run):
    for step, agent in run.steps(worker):
        agent.turns[0].image += str(step)


@trial("rider")
def context_on_the_newest_turn_only(run):
    run.wrap(mode="observe")
    for step in STEPS:
        agent = chat(step)
        agent.extra = MARK
        for number, turn in enumerate(agent.turns[::2]):
            turn.texts += [f"Open tasks: {number}"] if run.follows or number == step else []
        run.send(agent)


@trial("same rider")
def rules_on_each_newest_turn(run):
    for step in range(12):
        agent = chat(step)
        agent.system = POLICY if run.follows else None
        agent.turns[-1].texts += [] if run.follows else [POLICY]
        run.send(agent)


@trial("key_order", CHAT)
def keys_sorted_by_a_database(run):
    for step, agent in run.steps(worker):
        for turn in agent.turns[1::2] if step > 4 else ():
            turn.calls = [(key, dict(sorted(given.items()))) for key, given in turn.calls]


@trial("history_trimmed")
def a_sliding_window(run):
    for step in range(20):
        agent = chat(step)
        del agent.turns[: 2 * (step // 15 * 12 if run.follows else max(step - 8, 0))]
        run.send(agent)


@trial("printed", CHAT)
def a_summary_of_the_printed_history(run):
    for step in STEPS:
        run.send(agent := chat(step))
    agent.answer("last")
    printed = "\n\n".join(f"{turn.role}:\n{turn.texts[0]}" for turn in agent.turns)
    agent.turns.append(Turn("user", ["Summarize this."]))
    run.send(agent if run.follows else Agent("Summarize this.", [Turn("user", [printed])], tools=[]))


# The requests of a route


@trial("out_of_order")
def retrieved_text_first(run):
    for step in range(16):
        texts = [prose(500, step), POLICY]
        run.ask(texts[::-1] if run.follows else texts, [f"Why {step}?"])


@trial("late tools", Api("chat", "openai", "deepseek-v4-flash", "deepseek"))
def a_line_ahead_of_late_tools(run):
    def tools_behind_system(body, send):
        tools = {"role": "user", "content": json.dumps(body.pop("tools"))}
        return send(body | {"messages": [body["messages"][0], tools, *body["messages"][1:]]})

    run.wrap(tools_behind_system)
    for step in STEPS:
        line, tools = f"Folder: {step}", [f"tool_{number}" for number in range(40)]
        run.ask(POLICY if run.follows else f"{POLICY}\n{line}", [line if run.follows else "Go."], tools)


@trial("unmarkable", LATEST)
def instructions_behind_the_input(run):
    for step in range(12):
        run.ask(
            POLICY if run.follows else None,
            [prose(1500), "Yes.", f"Why {step}?"],
            **({} if run.follows else {"instructions": POLICY}),
        )


@trial("uncut", BINDING)
def a_text_that_may_not_be_cut(run):
    for step in range(16):
        run.ask([POLICY, f"Folder: {step}"] if run.follows else f"{POLICY}\nFolder: {step}")


@trial("one line")
def a_line_that_cannot_be_cut(run):
    line = POLICY.replace("\n", " ").replace(" depot ", "|")
    for step in range(16):
        run.ask(line + ("\n" if run.follows else " ") + f"Help {step}.")


@trial("observed")
def nothing_marked(run):
    run.wrap(mode="on" if run.follows else "observe")
    for step in range(16):
        run.ask(POLICY, [f"Why {step}?"])


@trial("beyond_lookback")
def many_blocks_in_one_turn(run):
    run.wrap(mode="observe")
    run.ask(POLICY, [["Hello."]], **MARK)
    request = run.api.request(POLICY, [["Hello."], "Hi.", [f"Result {number}." for number in range(30)]], **MARK)
    request["messages"][0]["content"][0] |= MARK if run.follows else {}
    run.send(request)


# Time


@trial("short ttl")
def long_pauses(run):
    run.wrap(ttl="1h" if run.follows else "5m")
    for step in range(12):
        run.ask(POLICY, [f"Why {step}?"])
        run.wait(400 if step else 1)


@trial("own short ttl")
def long_pauses_with_the_callers_breakpoint(run):
    run.wrap(breakpoints="replace" if run.follows else "keep")
    for step in range(24):
        run.ask(None, [f"Why {step}?"], extra_body={"system": [{"type": "text", "text": POLICY} | MARK]})
        run.wait(400)


@trial("not kept alive", CHAT)
def a_pause_just_beyond_the_lifetime(run):
    pinged = threading.Event()
    run.wrap(keep_alive=run.follows)
    with cachewrap.step(on_call=[run.calls.append, lambda stats: stats.purpose == "keep-alive" and pinged.set()]):
        run.send(chat(0))
        run.wait(1700)
        assert not run.follows or pinged.wait(30)
        run.wait(400)
        run.send(chat(1))


@trial("too_early")
def a_burst(run):
    run.wrap(hold=30 if run.follows else 0)
    run.ask("Load the SDK's lazy modules.")
    run.fake.first_token_delay = 1
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda step: run.ask(POLICY, [f"Why {step}?"]), range(4)))


# The provider


@trial("cleared")
def results_cleared_by_the_provider(run):
    def clear(body, send):
        at_once = body.pop("context_management")["edits"][0]["clear_at_least"]["value"] // 600
        results = [part for row in body["messages"] for part in row["content"] if part["type"] == "tool_result"]
        count = -(-max(len(results) - 20, 0) // at_once) * at_once
        for part in results[:count]:
            part["content"] = "[cleared]"
        edit = {"type": "clear_tool_uses_20250919", "cleared_tool_uses": count, "cleared_input_tokens": count * 598}
        return send(body) | {"context_management": {"applied_edits": [edit] if count else []}}

    run.wrap(clear)
    least = {"type": "input_tokens", "value": 9600 if run.follows else 1200}
    editing = {"context_management": {"edits": [{"type": "clear_tool_uses_20250919", "clear_at_least": least}]}}
    for step in range(19):
        run.send(worker(step).request(run.api) | {"extra_body": editing})


def _reasoning_chat(run, change):
    history = [{"role": "developer", "content": POLICY}]
    for step in STEPS:
        history.append({"role": "user", "content": prose(1500, step)})
        extra = change(history) if step == 7 and not run.follows else {}
        reply = run.client.responses.create(model=run.api.model, input=history, store=False, **extra)
        history += [item.to_dict() for item in reply.output]


@trial("reasoning_dropped", LATEST)
def an_edit_that_only_the_provider_sees(run):
    def edit_on_the_way(body, send):
        body["input"][1]["content"] = body.pop("user", None) or body["input"][1]["content"]
        return send(body)

    run.wrap(edit_on_the_way)
    _reasoning_chat(run, lambda _: {"user": prose(1500, "edited")})


@trial("foreign reasoning", LATEST)
def another_end_user(run):
    def drop(body, send):
        gone = [item for item in body["input"] if item.get("type") == "reasoning" and "safety_identifier" in body]
        listed = [{"type": "reasoning", "action": "removed", "reason": "end_user_mismatch"} for _ in gone]
        kept = [item for item in body["input"] if item not in gone]
        return send(body | {"input": kept}) | {"input_transformations": listed}

    run.wrap(drop)
    _reasoning_chat(run, lambda _: {"safety_identifier": "bob"})


@trial("upstream", GATEWAY)
def a_gateway_that_changes_its_upstream(run):
    def route(body, send):
        upstream = "Google" if len(body["messages"]) > 10 and not run.follows else "Anthropic"
        return send(body, key=upstream) | {"provider": upstream}

    run.wrap(route)
    for step in STEPS:
        run.send(chat(step))


@trial("not stored", GEMINI)
def an_implicit_cache_that_never_hits(run):
    def never_hit(body, send):
        return send(body | {"cacheControl": {"mode": "OFF"}} if "generationConfig" in body else body)

    run.wrap(never_hit, stored_caches=run.follows)
    for step in range(24):
        run.ask(POLICY, [f"Why {step}?"], config={"max_output_tokens": 50})
    run.client.close()


def _fix(cause):
    return OWN_FORMS[cause] if cause in OWN_FORMS else CAUSES[cause][1]


@pytest.mark.parametrize(("cause", "api", "function"), TRIALS)
def test_following_the_fix_saves_what_was_said(fake, wait, cause, api, function):
    warnings.filterwarnings("ignore", ".*(keep losing the cache|would have saved)")
    runs = [Run(fake, wait, api, cause, follows) for follows in (False, True)]
    for run in runs:
        function(run)
        wait(86_400)
    before, after = (sum(call.cost for call in run.calls) for run in runs)
    words = re.sub(r"\\\{\w+\\\}", ".+", re.escape(_fix(cause)))
    misses = [call.miss for call in runs[0].calls if call.miss]
    said = sum(miss.cost for miss in misses if re.search(words, miss.fix))
    assert {request.status for request in fake.requests} == {200}
    assert said and said / 1.25 <= before - after <= said * 1.25, (said, before - after, str(misses[-1]))


def test_naming_what_is_behind_an_unknown_host_gets_hits(fake):
    def last(provider):
        client = GATEWAY.client(fake, provider=provider)
        return [GATEWAY.ask(client, POLICY) for _ in range(2)][-1]

    assert last("unknown").miss.fix == _fix("unsupported")
    assert last("openrouter").hit_rate > 0.99


def test_every_fix_is_followed():
    followed = {_fix(one.values[0]) for one in TRIALS} | {_fix("unsupported"), ""}
    assert {_fix(cause) for cause in CAUSES | OWN_FORMS} == followed
