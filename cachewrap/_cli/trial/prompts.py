"""Made-up prompts for a parcel depot's assistant."""

import random
from datetime import datetime
from itertools import cycle, islice, product
from string import ascii_lowercase

from cachewrap._core.prompt.prompt import BYTES_PER_TOKEN

CLOCK = r"^Current time: .*"
_GOODS = ("fragile", "chilled", "oversized", "insured", "perishable", "unlabelled")
_EVENTS = ("arrives late", "is refused at the door", "misses its van", "is found damaged", "is held at customs")
_ACTIONS = ("tell the sender", "refund the postage", "book the next van", "call the depot manager")


def handbook(tokens: int, depot: str | None = None) -> str:
    """A system prompt of about this size. Unless `depot` is given it opens like no other, so no cache holds it."""
    depot = depot or "".join(random.choices(ascii_lowercase, k=10)).title()
    rules = (
        f"When a parcel that is {goods} {event}, {action} and note it in the ledger."
        for action, event, goods in cycle(product(_ACTIONS, _EVENTS, _GOODS))
    )
    text = f"{depot} is a parcel depot, and you are its assistant. Answer in one sentence, by the rules below."
    while len(text) < tokens * BYTES_PER_TOKEN:
        text += "\n\n" + " ".join(islice(rules, 3))
    return text


def with_clock(system: str, now: datetime | None = None) -> str:
    """The commonest way to break a cache: a line at the top that changes on every turn."""
    return f"Current time: {now or datetime.now()}\n\n{system}"


def question(number: int) -> str:
    return f"Parcel {number} is {_GOODS[number % len(_GOODS)]} and {_EVENTS[number % len(_EVENTS)]}. What do I do?"


def history(turn: int) -> list[str]:
    """An agent's conversation at this turn, from 0. Its replies are scripted, so every run sends the same."""
    turns = ["Find out why the morning's parcels were late."]
    for van in range(1, turn + 1):
        scans = (f"Van {van}, stop {stop}: delivered {van * stop % 17} minutes late." for stop in range(1, 31))
        turns += [f"Show me the scans of van {van}.", "\n".join(scans)]
    return turns
