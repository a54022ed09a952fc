"""Finds the lines of a system prompt that do nothing but state the present time.

They are the only text that may move undeclared, so every doubt counts against a line. Finding one moves nothing: its
time must first be seen to follow the real time.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

LONGEST_LINE = 120
MOST_TIMES = 64
"""How many times of day are looked at in one text, so that a pasted log costs little."""
MOST_CLOCKS = 3
ZONE = 900
"""Every time zone is a multiple of this many seconds from UTC."""
HALF_DAY = 43_200
EARLIEST, LATEST = -2, 65
"""The seconds by which a clock may lag: it may show only minutes, and is read before the call is made."""

_MINUTES = re.compile(r":\d\d")
_TIME = re.compile(r"(?<![\d:+-])(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_ZONE_NAME = re.compile(r"\b(?:[A-Z]{1,3}T|UTC|(?:Africa|America|Asia|Atlantic|Australia|Europe|Pacific)/\w+)\b")
_WORD = re.compile(r"[^\W\d_]+")
_MARKUP = re.compile(r"[\"`<>|{}\[\]\u201c\u00ab]|^\W*['#]|^\s*(?:[-*+\u2022]|\d+[.)]) ")
_PRESENT = re.compile(r"current|now|today|present|\bit(?: i|')s\b|\btime is\b")
_ALLOWED = re.compile(
    r"current(ly)?|now|right|today|present|moment|time|date|day|datetime|timestamp|zone|timezone|local"
    r"|system|server|the|it|is|s|and|at|on|of|in|iso|[ap]m?|m|t|z|st|nd|rd|th"
    r"|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|(jan|febr?)(uary)?|mar(ch)?|apr(il)?|may|june?|july?"
    r"|aug(ust)?|sept?(ember)?|oct(ober)?|(nov|dec)(ember)?"
)
_DELIMITER = re.compile(
    r"^[ \t]*(?:[-=*_~`\"'<>#]{3,}[ \t\r]*$|[-=~`\"'<\[]{3}|\W{0,8}(?:BEGIN|START|END)\b)", re.MULTILINE
)
_OPENING_TAG = re.compile(r"<([\w-]{1,40})[ >]")
_EXAMPLE = re.compile(r"example|e\.g\.|sample|template", re.IGNORECASE)
_LEADS_ON = re.compile(r"(?:[:\uff1a]\W{0,8}|<[\w-]+>)\Z")


class TimeOfDay(NamedTuple):
    seconds: float
    resolution: int

    def zone(self, now: float) -> int | None:
        """The offset from UTC at which this is the present time, if there is one. AM and PM count as the same."""
        lag = (now - self.seconds - EARLIEST) % HALF_DAY
        return int(lag // ZONE) if lag % ZONE < LATEST - EARLIEST else None


class Sighting(NamedTuple):
    shown: float
    """The time of day that a line showed, in seconds."""
    now: float


class Clock(NamedTuple):
    line: int
    time: TimeOfDay
    context: str
    """What tells this place in this prompt from another: the lines on both sides."""


def time_of_day(text: str) -> TimeOfDay | None:
    if not (found := _TIME.search(text)):
        return None
    return TimeOfDay(int(found[1]) * 3600 + int(found[2]) * 60 + float(found[3] or 0), 1 if found[3] else 60)


def has_ticked(earlier: Sighting, time: TimeOfDay, now: float) -> bool:
    """Whether a clock has shown two different times, each the present one in the same zone."""
    zone, advance = time.zone(now), (time.seconds - earlier.shown) % HALF_DAY
    is_in_step = 0 < advance <= now - earlier.now + time.resolution - EARLIEST
    return zone is not None and is_in_step and zone == time._replace(seconds=earlier.shown).zone(earlier.now)


def leads_on(text: str) -> bool:
    """Whether whatever comes next would be taken for this text's subject, as after a closing colon."""
    return bool(_LEADS_ON.search(text.rstrip()[-50:]))


def find_clocks(text: str) -> Iterator[Clock]:
    for start, stop, time in islice(_statements(text), MOST_CLOCKS):
        before, after = text[:start], text[stop:]
        above, below = before.rstrip().rpartition("\n")[2], after.lstrip().partition("\n")[0]
        is_referred_to = leads_on(above) or "below" in above[-LONGEST_LINE:] or "above" in below[:LONGEST_LINE]
        if not is_referred_to and not _is_enclosed(before, after):
            yield Clock(before.count("\n"), time, f"{above}\n{below}")


def _statements(text: str) -> Iterator[tuple[int, int, TimeOfDay]]:
    """Each short line that holds a time of day, says that it is the present, and has no word besides."""
    stop = 0
    for found in islice(_MINUTES.finditer(text), MOST_TIMES):
        if found.start() < stop:
            continue
        start = text.rfind("\n", 0, found.start()) + 1
        if (stop := text.find("\n", start)) < 0:
            stop = len(text)
        if stop - start <= LONGEST_LINE and (time := time_of_day(line := text[start:stop])):
            words = _ZONE_NAME.sub("", line).lower()
            if (
                _PRESENT.search(words)
                and all(map(_ALLOWED.fullmatch, _WORD.findall(words)))
                and not _MARKUP.search(line)
            ):
                yield start, stop, time


def _is_enclosed(before: str, after: str) -> bool:
    """Whether the line between these two is inside a quotation, a delimiter, an element or an example."""
    if before.count('"') % 2 or before.count("```") % 2 or before.count("\u201c") > before.count("\u201d"):
        return True
    if _DELIMITER.search(before) and _DELIMITER.search(after):
        return True
    names = list(dict.fromkeys(_OPENING_TAG.findall(before)))
    if len(names) > MOST_TIMES or any(
        before.rfind(f"<{n}") > before.rfind(f"</{n}") and f"</{n}" in after for n in names
    ):
        return True
    heading = before[before.rfind("\n#") + 1 :].partition("\n")[0]
    paragraph = before.rstrip().rpartition("\n\n")[2].partition("\n")[0]
    return bool(_EXAMPLE.search(paragraph[:LONGEST_LINE]) or (heading.startswith("#") and _EXAMPLE.search(heading)))
