"""Generated traffic in every dialect: it works wrapped, its content survives, and its markers are legal."""

import copy
import json
import random
import re
import warnings
from collections import Counter

import pytest
from helpers.apis import ALL, BINDING, Api, on, prose
from helpers.wire import MARKERS, lines, marker_count, tool_names

OTHERS = (Api("converse", "bedrock", "us.amazon.nova-pro-v1:0"), Api("chat", "openai", "gpt-5.2"))
FREE = {"system", "systemInstruction", "messages", "input", "contents", "tools", "toolConfig", "stream_options"}
FREE |= {"prompt_cache_options", "prompt_cache_key", "session_id"}
MOVABLE = re.compile(r"(Now|User id|Mood|Ticket): ")


def traffic(api, dice):
    """Requests of a few interleaved conversations that grow, are edited, and carry every kind of changing text."""
    body = [prose(dice.choice([50, 700, 2500]), index) for index in range(dice.randint(1, 3))]
    newline, tools, conversations = dice.choice(["\n", "\r\n"]), list("abcd")[: dice.choice([0, 2, 4])], [[], [], []]
    slots = dice.sample(
        ["Now: 10:{tick:02}", "User id: {user}", "Mood: {tick}x", "Born on 2026-01-01."], dice.randint(0, 3)
    )
    for tick in range(14):
        user = dice.randrange(3)
        turns = conversations[user]
        if turns:
            turns.append(dice.choice([prose(150, tick), {"n": tick}, [prose(20, tick), "Also this."]]))
        question = f"{prose(600, 'template')}\n\nTicket: {tick}\n\n{prose(30, tick)}"
        turns.append(dice.choice([question, "Yes.", [question, "é🙂 and so on"], [f"Part {n}." for n in range(25)]]))
        if len(turns) > 4 and dice.random() < 0.3:
            del turns[:2]
        filled = [slot.format(tick=tick, user=user) for slot in slots]
        system = (
            [f"{line}\n\n{text}" for line, text in zip(filled, body, strict=False)]
            + body[len(filled) :]
            + filled[len(body) :]
        )
        system = [text.replace("\n", newline) for text in system]
        system = system if len(body) == 2 else (newline * 2).join(system)
        request = api.request(system, copy.deepcopy(turns), dice.sample(tools, len(tools)))
        yield with_callers_markers(api, request, dice) if dice.random() < 0.4 else request


def with_callers_markers(api, request, dice):
    turns = [turn for turn in request.get("messages") or request.get("input") or () if turn.get("role") == "user"]
    lists = [turn["content"] for turn in turns if isinstance(turn["content"], list)]
    chosen = sorted(dice.sample(range(len(lists)), min(len(lists), dice.randint(1, 4))))
    long = dice.randint(0, len(chosen)) if "claude" in api.model else 0
    for rank, index in enumerate(chosen):
        ttl = {"ttl": "1h"} if rank < long else {}
        if api.name == "converse":
            lists[index].append({"cachePoint": {"type": "default"} | ttl})
        elif "claude" in api.model:
            lists[index][-1]["cache_control"] = {"type": "ephemeral"} | ttl
        elif "gpt-6" in api.model:
            lists[index][-1]["prompt_cache_breakpoint"] = {"mode": "explicit"}
    return request


def content(received, by_role):
    """Lines that may move, in any order; every other line, in order."""
    found = lines(received)
    movable = Counter((role if by_role else "", line) for role, line in found if MOVABLE.match(line) or "Born" in line)
    return movable, [(role, line) for role, line in found if not (MOVABLE.match(line) or "Born" in line)]


def markers_of(received):
    return Counter(re.findall(rf'"(?:{"|".join(MARKERS)})": {{[^}}]*}}', json.dumps(received.body)))


@pytest.mark.parametrize("api", [*ALL, BINDING, *OTHERS], ids=lambda api: f"{api.name}-{api.model}")
@pytest.mark.parametrize("seed", range(6))
def test_generated_traffic_keeps_the_promises(fake, wait, api, seed):
    dice = random.Random(f"{api.name}/{api.model}/{seed}")
    options = {
        "reorder": dice.choice([True, True, "anywhere"]),
        "volatile": dice.choice([None, [r"^Mood: .*", r"^Ticket: \d+"]]),
        "ttl": dice.choice(["auto", "auto", "5m", "1h"]),
    }
    bare, wrapped = fake.client(api.kind), api.client(fake, **options)
    warnings.filterwarnings("ignore", ".*(keep losing the cache|replays_thinking=False|is set aside)")
    for request in traffic(api, dice):
        before, stream, count = copy.deepcopy(request), dice.random() < 0.3, len(fake.requests)
        reply = api.open(bare, request, stream)
        list(api.events(reply)) if stream else None
        stats = api.call(wrapped, request, stream)
        given, sent = fake.requests[count:]  # one request each, so ours was not refused
        assert json.dumps(request) == json.dumps(before)
        assert content(sent, options["reorder"] is True) == content(given, options["reorder"] is True)
        assert sorted(tool_names(sent)) == sorted(tool_names(given))
        assert {k: v for k, v in sent.body.items() if k not in FREE} == {
            k: v for k, v in given.body.items() if k not in FREE
        }
        assert markers_of(sent) >= markers_of(given)
        assert marker_count(sent) <= 4
        assert (stats.input_tokens, stats.read_tokens or 0) == (sent.input_tokens, sent.read_tokens)
        wait(dice.choice([1, 30, 400]))


@pytest.mark.parametrize(
    "text",
    [
        "1" * 200_000,
        "\n" * 200_000,
        "<a>\n" * 50_000,
        "A: 10:00\n" * 25_000,
        "\n \t" * 70_000,
        "<" * 200_000,
        "a1\n```\n" * 30_000,
        "<" + "ACGT" * 50_000,
        "\nCurrent time: 10:00" * 10_000,
    ],
    ids=["digits", "newlines", "open tags", "labels", "blanks", "brackets", "fences", "one word", "clocks"],
)
@on(BINDING)
def test_prompts_made_to_strain_our_patterns_go_through_unchanged(fake, api, text):
    client = api.client(fake, replays_thinking=False)
    for number in range(3):
        system = f"Start.\n{text}\nend {'x' * number}"
        api.ask(client, system)
        assert lines(fake.requests[-1])[:-1] == [("system", line) for line in system.split("\n") if line.strip()]
