"""The planner by itself: no SDK, no provider and no clock."""

import pytest
from helpers.apis import prose

from cachewrap._base.rules import Rules
from cachewrap._core import pipeline, prompt
from cachewrap._core.forecast import UNWRITTEN, costs_now, familiar_costs
from cachewrap._core.memory import Memory
from cachewrap._core.pipeline import Request, Target
from cachewrap._core.rates import Relation, ReuseRate
from cachewrap._dialects.messages import MESSAGES

RULES = Rules(caching="markers", lifetimes={"5m": 1.25, "1h": 2.0}, binds_thinking=False)
TARGET = Target(editor=MESSAGES.editor, rules=RULES, model="model", endpoint=1)
SYSTEM = prose(2000, "system")


@pytest.fixture
def plan():
    memory = Memory(1_000_000)

    def run(now, *turns, system=SYSTEM):
        messages = [{"role": ("user", "assistant")[n % 2], "content": turn} for n, turn in enumerate(turns)]
        return pipeline.run(Request(TARGET, {"system": system, "messages": messages}, now), memory)

    return run


def test_with_nothing_learned_everything_is_written_for_the_shortest_lifetime(plan):
    assert plan(0, prose(500)).plan.breakpoints == {8000: 300, 10_000: 300}


def test_a_next_turn_reads_the_last_request_until_that_has_expired(plan):
    turns = [prose(500, n) for n in range(5)]
    plan(0, *turns[:1])
    second, third = plan(299, *turns[:3]), plan(600, *turns)
    assert (second.match.relation, second.plan.read) == (Relation.APPENDED, 10_000)
    assert (third.match.end, third.plan.read) == (14_000, 0)


def test_a_next_turn_reads_only_the_rows_that_are_new(plan, monkeypatch):
    turns, read, read_part = [prose(200, n) for n in range(41)], [], prompt._read_part
    plan(0, *turns[:39])
    monkeypatch.setattr(prompt, "_read_part", lambda editor, part: read.append(part["text"]) or read_part(editor, part))
    monkeypatch.setattr(pipeline, "analyse_head", None)
    assert plan(1, *turns).prompt.end == 8000 + 41 * 800
    assert read == turns[39:]


def test_an_edit_anywhere_in_the_history_is_seen(plan):
    turns = [prose(200, n) for n in range(41)]
    plan(0, *turns[:39])
    turns[20] = turns[20].replace("a", "b", 1)
    assert plan(1, *turns).match.end == 8000 + 20 * 800


def test_a_conversation_is_known_by_its_whole_history_and_not_at_all_where_two_have_it(plan):
    def head(name):
        return f"{SYSTEM}\nThe customer is {name}."

    plan(0, "Hello.", system=head("Ann"))
    plan(1, "Hello.", system=head("Bob"))
    other = plan(2, "Where is my parcel?", system=head("Cy"))
    assert plan(3, "Hello.", "Hi.", "Yes.", system=head("Ann, later")).match.previous is None
    assert plan(4, "Where is my parcel?", "Hi.", "Yes.", system=head("Cy, later")).match.previous is other.past


def test_text_that_never_comes_back_stops_being_written(plan):
    *_, last = (plan(20 * n, prose(2000, n)).plan for n in range(12))
    assert (last.read, last.writes) == (8000, {})


def test_a_match_ends_at_the_last_line_in_common(plan):
    document = prose(1000, "document")
    plan(0, f"{document}\nWho wrote it?")
    assert plan(1, f"{document}\nWho read it?").plan.cuts == (8000 + len(document) + 1,)


def test_segments_stay_in_order_where_the_last_shared_line_cannot_be_cut(plan):
    """No block may end in so many blank lines."""
    start, first = ("Hello.", "Hi."), prose(1000, "first") + "\n"
    both = first + prose(1000, "second") + "\n" * 300
    for now, text in enumerate([first, first, both, first, both]):
        planned = plan(now, *start, f"{text}Question {now}?")
    assert [segment.end for segment in planned.planner.segments] == [8000, 8009 + len(first), planned.prompt.end]


@pytest.mark.parametrize("chance", [0.3, 0.6, 0.9])
def test_the_closed_form_is_where_the_recursion_settles(chance):
    terms = [(300, 1.25, 0.1, 0.2)]
    later = familiar_costs(chance, terms)
    costs = costs_now(chance, terms, later)
    assert later == pytest.approx({UNWRITTEN: min(costs.values()), 300: costs[300] - 1.25 + 0.1})


def test_text_counts_as_lost_only_by_degrees_and_not_at_all_once_it_returns():
    rate = ReuseRate(updated=0, typical=60)
    rate.count_sent(0, window=100)
    assert rate.chance(0, prior=0.5, strength=1) == 0.5
    assert 0.5 > rate.chance(30, prior=0.5, strength=1) > rate.chance(600, prior=0.5, strength=1) > 0.25
    rate.count_returned(1, 600, gap=600)
    assert rate.chance(600, prior=0.5, strength=1) == pytest.approx(0.75)
