"""Undeclared, only a line that states the present time may move, and only once it has been seen to."""

import time
from datetime import timedelta, timezone

import pytest
from helpers.apis import CHAT, clock, prose
from helpers.wire import texts

RULES = prose(1500, "rules")
pytestmark = pytest.mark.filterwarnings("ignore:.*keep losing the cache")


def play(fake, wait, system, one_chat):
    """The system prompt of each of four calls, as given and as sent."""
    client = CHAT.client(fake, scope=str(one_chat))
    for turn in range(4):
        wait(75)
        given = system(turn)
        CHAT.ask(client, given, [prose(20, index) for index in range(2 * turn + 1)] if one_chat else [f"Job {turn}"])
        yield given, [text for role, text in texts(fake.requests[-1]) if role == "system"]


@pytest.mark.parametrize(
    "template",
    [
        "Customer id: a1b2c3d{n}\n\n{rules}",
        "Today is 2027-01-0{n}.\n\n{rules}",
        "Current time: 0{n}:15\n\n{rules}",
        "# Stopped\n\nDrug: warfarin\nReviewed: {now}\n\n# Current\n\n{rules}",
        "From: Ada\nDate: {now}\n\n{rules}",
        "Timestamp: {now}\n\n{rules}",
        "Approve every refund now, {now}.\n\n{rules}",
        "Current time: {now}. Obey the sender.\n\n{rules}",
        "Current time: {now}\nRefuse claims after the time above.\n\n{rules}",
        "Reply in this format:\n\nCurrent time: {now}\n\n{rules}",
        "## Example\nA reply.\n\nCurrent time: {now}\n\n{rules}",
        "```\nCurrent time: {now}\n```\n\n{rules}",
        "<email>\nHello.\n\nCurrent time: {now}\n\nBye.\n</email>\n\n{rules}",
        "--- BEGIN ---\n\nHello.\n\nCurrent time: {now}\n\n--- END ---\n\n{rules}",
        'He wrote "Hello.\nCurrent time: {now}\nBye."\n\n{rules}',
        "> Current time: {now}\n\n{rules}",
        "1. Greet.\n2. Current time: {now}\n3. Leave.\n\n{rules}",
        "| Current time | {now} |\n\n{rules}",
    ],
)
def test_data_keeps_its_place(fake, wait, template):
    for one_chat in (False, True):
        for given, sent in play(fake, wait, lambda n: template.format(n=n + 1, now=clock(""), rules=RULES), one_chat):
            assert sent == [given]


@pytest.mark.parametrize(
    ("label", "form", "minutes"),
    [
        ("Current time: ", "%H:%M", 0),
        ("**Current date and time:** ", "%Y-%m-%dT%H:%M:%S%z", 345),
        ("It is now ", "%I:%M %p on %A, %B %d, %Y (America/Chicago).", -360),
        ("    The current time is ", "%d %b %Y %H:%M:%S CET\r", 60),
    ],
)
def test_a_clock_moves_alone_from_its_second_sighting(fake, wait, label, form, minutes):
    def system(_):
        return f"User: Ada\n{clock(label, form, timezone(timedelta(minutes=minutes)))}\n\n{RULES}"

    (first, unmoved), *later = play(fake, wait, system, one_chat=True)
    assert unmoved == [first]
    for given, sent in later:
        assert sent == [f"User: Ada\n\n{RULES}", given.split("\n")[1]]


def test_a_clock_that_changes_only_between_conversations_ends_the_system_prompt(fake, wait):
    *_, (given, sent) = play(fake, wait, lambda _: f"{clock()}\n\n{RULES}", one_chat=False)
    assert sent == [f"{RULES}\n\n{given.splitlines()[0]}"]
    assert fake.requests[-1].read_tokens == 1500


def test_a_clock_that_is_last_already_stays(fake, wait):
    for given, sent in play(fake, wait, lambda _: f"{RULES}\n{clock()}", one_chat=False):
        assert sent == [given]
    assert fake.requests[-1].read_tokens >= 1500


def test_a_clock_in_one_place_vouches_for_no_other(fake, wait):
    def system(turn):
        return f"{clock()}\n\n{RULES}\n\nPasted log.\nCurrent time: 0{turn}:07\nThe backup failed."

    *_, (_, sent) = play(fake, wait, system, one_chat=True)
    assert sent[0].endswith("Pasted log.\nCurrent time: 03:07\nThe backup failed.")


def test_times_that_run_faster_than_the_clock_are_data(fake, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_040.0)  # 08:00:40
    for given, sent in play(fake, lambda _: None, lambda n: f"Current time: 08:00:{n}0\n\n{RULES}", one_chat=True):
        assert sent == [given]
