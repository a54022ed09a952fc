"""Healthy conversations on each API get no advice. With one fault, at a random place, they get its cause and cost."""

import os
import random
from typing import NamedTuple

import pytest
from helpers.agents import Agent, Turn
from helpers.apis import ALL, CONVERSE, on, prose

import cachewrap
from cachewrap.testing._prompt import find_model

SEEDS = range(int(os.environ.get("CACHEWRAP_SEEDS", "1")))
URL = "https://files.example/plan.png?expires="
EFFORTS = {
    "messages": ("output_config.effort", {"output_config": {"effort": "low"}}),
    "responses": ("reasoning.effort", {"reasoning": {"effort": "low"}}),
    "gemini": ("generationConfig.thinkingConfig", {"config": {"thinking_config": {"thinking_level": "low"}}}),
    "converse": ("additionalModel", {"additionalModelRequestFields": {"output_config": {"effort": "low"}}}),
}
OTHER_MODELS = {"opus-5": "opus-4-8", "4.6": "4.5", "sonnet-4-6": "opus-4-8", "6.1": "6", "3.8": "3.7"}


class Expected(NamedTuple):
    reason: str
    place: str
    words: str
    """They are in the miss's detail, and tell this cause from the others that have its reason."""


class Scene:
    """A conversation's next request in two forms: `broken`, which a fault damages, and `fixed`."""

    def __init__(self, api, rng, agent):
        self.api, self.rng = api, rng
        self.broken, self.fixed = agent.copy(), agent.copy()
        self.turns = self.broken.turns

    def pick(self, role, has_calls=False):
        """A turn of the history, other than the first and those of the last two exchanges."""
        earlier = range(1, len(self.turns) - 4)
        return self.rng.choice(
            [at for at in earlier if (self.turns[at].role, bool(self.turns[at].calls)) == (role, has_calls)]
        )

    def at(self, index):
        return self.broken.place(self.api, index)

    def tool(self, index):
        return f"{'toolConfig.' if self.api is CONVERSE else ''}tools[{index}]"

    def edit(self, text):
        lines = text.split("\n")
        lines[self.rng.randrange(0, len(lines), 2)] += " Changed."
        return "\n".join(lines)


def system_edited(scene):
    scene.broken.system = scene.edit(scene.broken.system)
    place = {"chat": "messages[0]", "gateway": "messages[0]", "responses": "input[0]"}.get(scene.api.name, "system")
    return Expected("system_changed", place, "changed")


def tool_added(scene):
    scene.broken.tools.insert(at := scene.rng.randrange(5), "extra")
    return Expected("tools_changed", scene.tool(at), "was added")


def tool_removed(scene):
    del scene.broken.tools[at := scene.rng.randrange(1, 4)]
    return Expected("tools_changed", scene.tool(at), "was removed")


def tool_edited(scene):
    scene.broken.tools[at := scene.rng.randrange(1, 4)] += "_v2"
    return Expected("tools_changed", scene.tool(at), "changed")


def effort_changed(scene):
    place, scene.broken.extra = EFFORTS.get(scene.api.name, ("reasoning_effort", {"reasoning_effort": "low"}))
    return Expected("setting_changed", place, "changed")


def model_switched(scene):
    old, new = next(pair for pair in OTHER_MODELS.items() if pair[0] in scene.api.model)
    scene.broken.extra = {"model": scene.api.model.replace(old, new)}
    return Expected("route_switched", "model", "differs")


def question_edited(scene):
    turn = scene.turns[at := scene.pick("user")]
    turn.texts[0] = scene.edit(turn.texts[0])
    return Expected("message_changed", scene.at(at), "changed")


def answer_edited(scene):
    scene.turns[at := scene.pick("assistant")].texts[0] += " "
    return Expected("message_changed", scene.at(at), "changed")


def result_stubbed(scene):
    turn = scene.turns[at := scene.pick("results", has_calls=True)]
    turn.calls = [(key, "[removed]") for key, _ in turn.calls]
    return Expected("message_changed", scene.at(at), "something shorter")


def results_reordered(scene):
    scene.turns[at := scene.pick("results", has_calls=True)].calls.reverse()
    return Expected("message_changed", scene.at(at), "another order")


def calls_reordered(scene):
    scene.turns[at := scene.pick("assistant", has_calls=True)].calls.reverse()
    return Expected("message_changed", scene.at(at), "another order")


def ids_drawn_afresh(scene):
    for turn in scene.turns[(at := scene.pick("assistant", has_calls=True)) :]:
        turn.calls = [(key.upper(), value) for key, value in turn.calls]
    return Expected("message_changed", scene.at(at), "d of")


def keys_sorted(scene):
    for turn in scene.turns[(at := scene.pick("assistant", has_calls=True)) :]:
        if turn.role == "assistant":
            turn.calls = [(key, dict(sorted(given.items()))) for key, given in turn.calls]
    return Expected("key_order", scene.at(at), "keys")


def url_signed_again(scene):
    scene.turns[0].image = f"{URL}2"
    return Expected("message_changed", scene.at(0), "URL's query")


def text_inserted(scene):
    note = prose(scene.rng.randrange(20, 600), "note")
    scene.turns[at := scene.pick("user")].texts.insert(0, note)
    scene.fixed.turns[-1].texts.append(note)
    return Expected("message_changed", scene.at(at), "inserted")


def text_left_out(scene):
    del scene.turns[0].texts[0]
    return Expected("message_changed", scene.at(0), "left out")


def oldest_turns_dropped(scene):
    del scene.turns[: scene.pick("user")]
    scene.turns[0].image = f"{URL}1"
    return Expected("history_trimmed", scene.at(0), "dropped")


def calls_dropped(scene):
    at = scene.pick("assistant", has_calls=True)
    del scene.turns[at : at + 2]
    return Expected("history_trimmed", scene.at(at), "dropped")


def rider_taken_back(scene):
    del scene.turns[-3].texts[-1]
    return Expected("message_changed", scene.at(len(scene.turns) - 3), "is gone")


def printed_for_a_summary(scene):
    said = [text for turn in scene.turns for text in turn.texts or [str(value) for _, value in turn.calls]]
    scene.broken = Agent("Summarize this.", [Turn("user", ["\n\n".join(f"Next:\n{text}" for text in said)])], [])
    return Expected("message_changed", scene.at(0), "printed")


FAULTS = [
    system_edited,
    tool_added,
    tool_removed,
    tool_edited,
    effort_changed,
    model_switched,
    question_edited,
    answer_edited,
    result_stubbed,
    results_reordered,
    calls_reordered,
    ids_drawn_afresh,
    keys_sorted,
    url_signed_again,
    text_inserted,
    text_left_out,
    oldest_turns_dropped,
    calls_dropped,
    rider_taken_back,
    printed_for_a_summary,
]


def healthy(rng):
    """Yields the agent whenever it would make a call. The last time is for the request that a fault damages."""
    agent = Agent(prose(rng.randrange(4500, 7000), rng.random()), [])
    agent.ask(rng.random(), rng.randrange(100, 900), image=f"{URL}1")
    agent.turns[0].texts.insert(0, prose(80, "preamble"))
    yield agent
    for uses_tools in [*rng.sample([True, False, rng.random() < 0.5], 3), True, False, False]:
        seed = rng.randrange(10**9)
        if uses_tools:
            agent.use_tools(seed, rng.randrange(400, 1500))
        else:
            agent.answer(seed, rng.randrange(20, 400))
            agent.ask(seed, rng.randrange(800, 2000))
            agent.turns[-1].texts.append(f"Note {seed}.")
        yield agent


def judge(fake, api, fault, seed):
    """Gives `right`, `silent`, or what was wrong."""
    rng = random.Random(f"{api.name}/{fault.__name__}/{seed}")
    client = api.client(fake, store=cachewrap.MemoryStore())
    *earlier, last = (agent.copy() for agent in healthy(rng))
    for agent in earlier:
        miss = api.call(client, agent.request(api)).miss
        assert not (miss and miss.fix), "a healthy conversation got advice"
    scene = Scene(api, rng, last)
    expected = fault(scene)
    stats = api.call(client, scene.broken.request(api))
    api.call(client, scene.fixed.request(api))

    # The loss is what the fake billed above its read price, beyond what it did for the same call without the fault.
    broken, fixed = (one.bill - one.input_tokens * find_model(one.model).read_price for one in fake.requests[-2:])
    dollars = (broken - fixed) * (stats.cost + stats.saved) / stats.input_tokens
    if not (miss := stats.miss):
        return "right" if broken - fixed < 0.05 * stats.input_tokens else "silent"
    if miss.reason != expected.reason or expected.words not in miss.detail:
        return f"wrong cause: {miss}"
    if not miss.place.startswith(expected.place):
        return f"not at {expected.place}: {miss}"
    return "right" if dollars / 1.25 <= miss.cost <= dollars * 1.25 else f"not ${dollars:.4f}: {miss}"


@on(*ALL)
@pytest.mark.parametrize("seed", SEEDS)
def test_one_fault_gets_its_cause_its_place_and_its_dollars(fake, api, seed):
    faults = [fault for fault in FAULTS if (api, fault) != (CONVERSE, url_signed_again)]
    verdicts = {fault.__name__: judge(fake, api, fault, seed) for fault in faults}
    wrong = [f"{name}: {verdict}" for name, verdict in verdicts.items() if verdict != "right"]
    assert not wrong, "\n".join(wrong)
