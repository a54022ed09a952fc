"""Finds the lines of a text that could move without changing what the rest of it says.

Finding them moves nothing: the layout moves only those that were declared, or seen to change. Every pattern here
runs on one short line or is free of nested repetition, so the work is linear in the text.
"""

import re
from collections.abc import Iterable, Sequence

LONGEST_LINE = 200
LONGEST_BLOCK = 10
MOST_SPANS = 16
"""A text with more dated lines than this is data, not a template with a few slots."""

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?: ?[AaPp]\.?[Mm]\b)?(?:Z|[+-]\d\d:?\d\d)?"
_VALUE = re.compile(
    rf"""(?<![\w.])(?:
        \d{{4}}[-/.]\d\d?[-/.]\d\d?(?:T(?=\d))?(?:{_CLOCK.replace(" ", "[ ]")})?
      | \d\d?[-/.]\d\d?[-/.]\d{{4}}
      | {_CLOCK.replace(" ", "[ ]")}
      | {_MONTH}[ ]{{1,2}}{_DAY}\b(?:,?[ ]\d{{4}})?
      | {_DAY}[ ](?:of[ ])?{_MONTH}(?:,?[ ]\d{{4}})?
      | (?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?\b
      | [0-9a-fA-F]{{8}}(?:-[0-9a-fA-F]{{4}}){{3}}-[0-9a-fA-F]{{12}}
      | (?=[a-f]{{0,31}}\d)(?=\d{{0,31}}[a-f])[0-9a-f]{{8,}}\b
      | [a-z]{{2,12}}_(?=[A-Za-z]{{0,31}}\d)[A-Za-z0-9]{{8,}}\b
    )""",
    re.VERBOSE,
)
_LABELLED_ID = re.compile(r"((?:(?:\b|_)(?i:id|uuid|guid|timestamp)|[a-z]Id)\W{0,3}(?::| is|>)\W{0,3})[\w.-]*\w")
_has_digit = re.compile(r"\d").search
_CLOCK_TIME = re.compile(r"\d:\d\d")
_LABEL = re.compile(r"(?:\*\*)?[^\W\d][\w '\u2019/()-]{0,48}(?:\*\*)?:(?:\*\*)? +[^|]+")
_SENTENCE = re.compile(r"[^\W\da-z][^|]*[^,;:|]")
_SECOND_SENTENCE = re.compile(r"[a-z\d)][.!?] +[A-Z]")
_ELEMENT = re.compile(r"<([\w-]+)[^<>]*>[^<>]*</\1>")
_TAG = re.compile(r"<(/?)([\w-]+)[^<>]*(?<!/)>")
_HEADING = re.compile(r"(#{1,6}) ")
_TITLE = re.compile(r"(?:\*\*)?\w+(?: \w+){0,3}(?::\*\*|\*\*:?|:)")
_NOT_A_FRESH_START = re.compile(r"[a-z|>]|[-*+\u2022] |\d+[.)] |[-=]{3}|(?:It|Its|This|That|These|Those|They|Then)\b")
_LIST_OR_TABLE = re.compile(r"[|>]|[-*+\u2022] |\d+[.)] ")


def masked(text: str) -> str:
    """The text with its dates, times and ids blanked."""
    return _VALUE.sub("#", _LABELLED_ID.sub(r"\1#", text)) if _has_digit(text) else text


def has_clock(text: str) -> bool:
    return bool(_CLOCK_TIME.search(text))


def declared(text: str, patterns: Iterable[re.Pattern[str]]) -> list[range]:
    """The runs of whole lines that the patterns touch."""
    spans: list[range] = []
    line = at = 0
    for start, stop in sorted(match.span() for pattern in patterns for match in pattern.finditer(text)):
        found = text[start:stop]
        if not found.strip():
            continue
        line, at = line + text.count("\n", at, start), start
        first = line + len(found) - len(found.lstrip("\n"))
        after = first + found.strip("\n").count("\n") + 1
        if spans and first <= spans[-1].stop:
            joined = spans.pop()
            first, after = min(first, joined.start), max(after, joined.stop)
        spans.append(range(first, after))
    return spans


def standalone(lines: Sequence[str]) -> list[range]:
    """The runs of lines that hold a date, a time or an id and that stand alone."""
    dated = [
        i for i, line in enumerate(lines) if len(line) <= LONGEST_LINE and _has_digit(line) and masked(line) != line
    ]
    if not dated or len(dated) > MOST_SPANS * LONGEST_BLOCK:
        return []
    bare = [line.strip() for line in lines]
    enclosures = _enclosures(bare)
    spans: list[range] = []
    for i in dated:
        if spans and i < spans[-1].stop:
            continue
        enclosure = next((found for found in enclosures if i in found), None)
        span = _small_element(bare, enclosure) if enclosure else _facts_around(bare, i)
        if span and not _is_indented(lines, span.start) and (span := _with_heading(bare, span, i)):
            spans.append(span)
    return spans if len(spans) <= MOST_SPANS else []


def _enclosures(lines: Sequence[str]) -> list[range]:
    """Code fences and tagged elements, outermost first."""
    found: list[range] = []
    opened: dict[str, list[int]] = {}
    fence: int | None = None
    for i, line in enumerate(lines):
        if line.startswith(("```", "~~~")):
            if fence is not None:
                found.append(range(fence, i + 1))
            fence = i if fence is None else None
        elif fence is None and "<" in line:
            for closes, name in _TAG.findall(line):
                if not closes:
                    opened.setdefault(name, []).append(i)
                elif opened.get(name):
                    found.append(range(opened[name].pop(), i + 1))
    if fence is not None:
        found.append(range(fence, len(lines)))
    return sorted(found, key=len, reverse=True)


def _small_element(lines: Sequence[str], element: range) -> range | None:
    inside = lines[element.start : element.stop] if len(element) <= LONGEST_BLOCK + 2 else []
    if not inside or not inside[0].startswith("<") or not inside[-1].endswith(">") or "example" in inside[0].lower():
        return None
    plain = all(not line or _is_fact(line) or _is_value(line) or _TAG.fullmatch(line) for line in inside)
    return element if plain else None


def _facts_around(lines: Sequence[str], i: int) -> range | None:
    """The line, with the `Label: value` lines that it sits among."""
    if not (_is_fact(lines[i]) or _is_value(lines[i])):
        return None
    start, stop = i, i + 1
    if _is_label(lines[i]):
        while start and stop - start <= LONGEST_BLOCK and _is_label(lines[start - 1]):
            start -= 1
        while stop < len(lines) and stop - start <= LONGEST_BLOCK and _is_label(lines[stop]):
            stop += 1
    below = lines[stop] if stop < len(lines) else ""
    unfinished = not _is_label(lines[i]) and lines[i][-1] not in ".!"
    if stop - start > LONGEST_BLOCK or (below and (unfinished or _NOT_A_FRESH_START.match(below))):
        return None
    return range(start, stop)


def _with_heading(lines: Sequence[str], span: range, dated: int) -> range | None:
    """The span with a heading of which it is the only content; None if it depends on what precedes it."""
    above = next((i for i in range(span.start - 1, -1, -1) if lines[i]), None)
    below = next((lines[i] for i in range(span.stop, len(lines)) if lines[i]), "")
    before = "" if above is None else lines[above]
    touches = above == span.start - 1
    if above is not None and "example" not in before.lower():
        heading, following = _HEADING.match(before), _HEADING.match(below)
        if heading and (not below or (following and len(following[1]) <= len(heading[1]))):
            return range(above, span.stop)
        if touches and _TITLE.fullmatch(before) and (span.stop == len(lines) or not lines[span.stop]):
            return range(above, span.stop)
    if _is_value(lines[dated]) and len(span) == 1:  # a bare value means nothing away from its heading
        return None
    if before.rstrip("*").endswith(":") or (_HEADING.match(before) and "example" in before.lower()):
        return None
    finished = before.endswith((".", "!", "?", ">", "```")) or _HEADING.match(before) or _is_label(before)
    return None if touches and (not finished or _LIST_OR_TABLE.match(before)) else span


def _is_indented(lines: Sequence[str], i: int) -> bool:
    """Deeper than the text's own margin, which a triple-quoted string has on every line but its first."""
    depth = len(lines[i]) - len(lines[i].lstrip())
    return depth > 0 and any(line.strip() and line[:depth].strip() for line in lines[1:])


def _is_label(line: str) -> bool:
    return len(line) <= LONGEST_LINE and bool(_LABEL.fullmatch(line)) and not _SECOND_SENTENCE.search(line)


def _is_fact(line: str) -> bool:
    if len(line) > LONGEST_LINE or _SECOND_SENTENCE.search(line):
        return False
    return bool(_LABEL.fullmatch(line) or _SENTENCE.fullmatch(line) or _ELEMENT.fullmatch(line))


def _is_value(line: str) -> bool:
    return len(line) <= LONGEST_LINE and bool(re.fullmatch(r"#[#, ]*(?:[A-Z]{2,4})?", masked(line))) and line[0] != "#"
