"""The same generated calls through a bare and a wrapped client, which is unwrapped at a random turn."""

import random
import re
import warnings

import anthropic
import openai
import pytest
from helpers.apis import ALL, BINDING, Api, clock, prose
from helpers.sdks import both, done, drained, wrapped
from helpers.wire import texts, tool_names

import cachewrap

APIS = [*ALL, BINDING, Api("responses", "openai", "gpt-6.2-sol"), Api("chat", "openai", "gpt-4o")]
APIS.append(Api("converse", "bedrock", "us.anthropic.claude-sonnet-5-5"))
OURS = {"prompt_cache_options", "prompt_cache_key", "session_id", "stream_options"}
PROMPT = {"system", "systemInstruction", "messages", "input", "contents", "tools", "toolConfig"}
TURNS = 9


def extras(api, dice):
    if api.kind == "gemini":
        return dice.choice([{}, {"config": {"http_options": {"extra_body": {}}}}, {"config": {"temperature": 0}}])
    if api.kind == "bedrock":
        return dice.choice([{}, {"additionalModelRequestFields": {}}, {"inferenceConfig": {}}] * 3 + [{"bogus": 1}])
    sdk = anthropic if api.kind == "anthropic" else openai
    forms = [{}, {"extra_body": {}}, {"extra_body": None}, {"extra_headers": {}}, {"extra_query": {}}]
    forms += [{"metadata": sdk.NOT_GIVEN}, {"tool_choice": sdk.omit}, {"timeout": sdk.NOT_GIVEN}]
    forms += [{"extra_body": {"metadata": {"user_id": "a"}}}, {"extra_body": {"metadata": sdk.omit}}]
    return dice.choice(forms) | dice.choice(forms)


def said(api, reply):
    """The reply as applications append it: the SDK's own objects."""
    match api.name:
        case "messages":
            return [{"role": "assistant", "content": reply.content}]
        case "responses":
            return reply.output
        case "converse":
            return [reply["output"]["message"]]
        case "gemini":
            return [reply.candidates[0].content]
    return [reply.choices[0].message]


async def play(fake, api, client, seed, now):
    """All that the caller and the model can tell of each call."""
    dice, seen = random.Random(seed), []
    leaves_at, tools = dice.randrange(3, TURNS + 1), dice.choice(["", "abc"])
    template = dice.choice(["{now}\n\n{rules}", "{rules}\nUser {chat}", "Due: 2027-01-0{chat}\n\n{rules}"])
    chats = [api.request(template.format(now=now, rules=prose(4500), chat=n), (), tools) for n in range(1, 4)]
    name = {"responses": "input", "gemini": "contents"}.get(api.name, "messages")
    for turn in range(TURNS):
        if turn == leaves_at:
            cachewrap.unwrap(client)
        chat = dice.choice(chats)
        history = chat.setdefault(name, [])  # one list, reused on every turn
        history += api.request(None, [dice.choice([prose(400, turn), ["One.", prose(50, turn)]])])[name]
        form = dice.choice([lambda turns: turns] * 6 + [tuple, iter if api.kind != "gemini" else list])
        extra, stream, count = extras(api, dice), dice.random() < 0.25, len(fake.requests)
        request = chat | extra | {name: form(history)}
        if "config" in extra:
            request["config"] = chat["config"] | extra["config"]
        try:
            reply = await done(api.open(client, request, stream))
            seen.append([type(event) for event in await drained(api.events(reply))] if stream else type(reply))
        except Exception as error:
            seen.append(type(error))
            stream = True
        if stream:
            history.pop()
        else:
            history += said(api, reply)
            seen.append(getattr(reply, "input_transformations", None))
        for sent in fake.requests[count:]:
            settings = {field: value for field, value in sent.body.items() if field not in OURS | PROMPT}
            seen.append((sent.status, re.sub(r"rs_\w+", "", repr(texts(sent))), tool_names(sent), settings))
    return seen


@pytest.mark.parametrize("api", APIS, ids=lambda api: f"{api.name}-{api.model}")
@pytest.mark.parametrize("seed", range(3))
@both
async def test_the_outcomes_match(fake, api, seed, is_async):
    warnings.filterwarnings("ignore", ".*keep losing the cache|Pydantic serializer")
    outcomes, now = [], clock()
    for is_wrapped in (False, True):
        async with wrapped(fake, api.kind, is_async, provider=api.provider) as client:
            client = client if is_wrapped else cachewrap.unwrap(client)
            outcomes.append(await play(fake, api, client, f"{api}/{seed}/{is_async}", now))
    assert outcomes[0] == outcomes[1]
    assert any(request.read_tokens + request.write_tokens for request in fake.requests)
