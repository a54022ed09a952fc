"""The order of a job, with no SDK and a simulated clock."""

import heapq
import random
from math import ceil

import pytest
from helpers.apis import MESSAGES, prose

from cachewrap._call.options import Options
from cachewrap._core.schedule import LONGEST_OUTAGE, PATIENCE, Pace, Schedule
from cachewrap._core.tree import read_prompt, shared_prefixes
from cachewrap._dialects.messages import MESSAGES as DIALECT

TARGET = Options().destination(DIALECT.editor, "anthropic", MESSAGES.model).target


def schedule_of(paths, concurrency):
    """A request for each path, with a long paragraph for each name in it and then a line of its own."""
    texts = ("".join(f"{name} {prose(600)}\n" for name in path) + f"{number}?" for number, path in enumerate(paths))
    prompts = [read_prompt(TARGET, MESSAGES.request(None, [text])) for text in texts]
    return Schedule(shared_prefixes(prompts, "auto"), concurrency)


def simulate(paths, concurrency, seconds=lambda: 1, succeeds=lambda: True):
    """Gives each turn with the time at which it started."""
    schedule, now, running, started = schedule_of(paths, concurrency), 0, [], []
    while True:
        while len(running) < concurrency and (turn := schedule.start(now)):
            started.append((now, turn))
            heapq.heappush(running, (now + seconds(), turn.request, turn))
        if not running:
            return started
        now = min(running[0][0], now + 1)
        while running and running[0][0] <= now:
            (schedule.answered if succeeds() else schedule.failed)(heapq.heappop(running)[2])


def test_one_worker_finishes_each_group_before_the_next():
    paths = [(manual, document) for _ in range(3) for document in "abc" for manual in "XY"] + [("X",), ("Y",), ()]
    order = [paths[turn.request] for _, turn in simulate(paths, 1)]
    assert order == [path for manual in "XY" for path in [(manual, one) for one in "aaabbbccc"] + [(manual,)]] + [()]


@pytest.mark.parametrize("documents", [16, 17, 20, 33, 100])
def test_it_takes_no_more_rounds_than_a_plain_pool(documents):
    paths = [(document,) for _ in range(6) for document in range(documents)]
    assert simulate(paths, 16)[-1][0] + 1 == ceil(len(paths) / 16)


def test_no_written_prefix_is_left_unread_for_long():
    """Were the groups finished one by one, the last of those begun together would wait 100 rounds, and lapse."""
    paths, last = [(document,) for _ in range(100) for document in range(20)], {}
    for now, turn in simulate(paths, 16):
        assert now - last.get(paths[turn.request], now) <= 2
        last[paths[turn.request]] = now


def test_a_writer_that_hangs_is_joined_by_one_more():
    schedule = schedule_of([("a",)] * 5, 16)
    first = schedule.start(0)
    assert schedule.start(PATIENCE - 1) is None
    assert schedule.start(PATIENCE).writes == first.writes
    assert schedule.start(PATIENCE) is None
    schedule.answered(first)
    assert [schedule.start(PATIENCE).writes for _ in range(3)] == [()] * 3


@pytest.mark.parametrize("seed", range(30))
def test_every_request_starts_once_whatever_fails_or_is_late(seed):
    chance = random.Random(seed)
    paths = [tuple(chance.choices("abc", k=chance.randrange(6))) for _ in range(60)]
    started = simulate(
        paths, chance.choice([1, 3, 16]), lambda: chance.choice([1, 2, 45]), lambda: chance.random() < 0.6
    )
    assert sorted(turn.request for _, turn in started) == list(range(60))


def started(pace, now):
    found = []
    while scheduled := pace.start(now, len(found)):
        found.append(scheduled)
    return found


def test_refusals_that_come_together_halve_the_calls_once_and_answers_raise_them_slowly():
    pace = Pace(schedule_of([()] * 500, 16))
    refused = started(pace, 0)[:3]
    assert all(pace.slow_down(0, retry_after=7) and pace.try_again(one, 0) for one in refused)
    assert started(pace, 6.9) == []
    rounds = []
    for now in range(7, 20):
        rounds.append(started(pace, now))
        for scheduled in rounds[-1]:
            pace.answered(scheduled)
    assert set(rounds[0][:3]) == set(refused)
    assert list(map(len, rounds)) == [8, 8, 9, 10, 11, 12, 13, 14, 15, 16, 16, 16, 16]


def test_a_writer_that_had_to_wait_is_not_taken_for_one_that_hangs():
    pace = Pace(schedule_of([("a",)] * 5, 16))
    (writer,) = started(pace, 0)
    assert pace.slow_down(0, retry_after=2 * PATIENCE) and pace.try_again(writer, 0)
    assert started(pace, 2 * PATIENCE) == [writer]


def test_pauses_double_until_the_outage_is_too_long():
    pace, now, sent = Pace(schedule_of([()] * 50, 1)), 0, []
    while not pace.start(now, 0) or (sent.append(now) or pace.slow_down(now, retry_after=0)):
        now += 1
    assert sent[:9] == [0, 1, 3, 7, 15, 31, 63, 123, 183]
    assert LONGEST_OUTAGE - 60 < sent[-1] <= LONGEST_OUTAGE
