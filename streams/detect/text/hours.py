"""Reads weekly hours, such as "9 to 5 from Monday to Friday, and until 2 pm on Saturdays"."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.values import Kind, Value

DAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"
_DAY = r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)days?|(?-i:Mon|Tues?|Wed|Thu(?:rs?)?|Fri|Sat|Sun))\b\.?"
_TO = r" ?(?:[-–—]|to|through|thru|until|till) ?"
_SOME_DAYS = phrases(
    rf"""\b(?:(?P<first>{_DAY})(?:{_TO}(?P<last>{_DAY}))?|(?P<working>weekdays?\b)|(?P<weekend>weekends?\b)
    |(?:daily|every ?day|(?:seven|7) days a week)\b)"""
)
_LOOK_BACK = 30  # characters before a time that are searched for "until" or "from"
_LIST_SEPARATOR = phrases(r"(?:,|,? and|,? as well as| ?[&/]) ?(?:on |from )?")
_RANGE = phrases(rf"\.?(?:{_TO}| and (?:clos\w+ at )?)")
_CLOSES = phrases(r"\b(?:until|till|to|clos\w+(?: \w+)? at) $")
_OPENS = phrases(r"\b(?:from|(?:open|start)\w*(?: \w+)? at) $")
_SHUT = phrases(
    rf"""\b(?:closed|shut|except|not open)(?=(?: on| for| at| all day| every)? (?:{_DAY}|week))
    |(?:{_DAY}|weekends?)(?::|,| being| is| are)? closed\b"""
)


@dataclass(frozen=True, slots=True)
class Times:
    opens: Value | None = None
    closes: Value | None = None
    is_shut: bool = False

    @property
    def is_whole(self) -> bool:
        return self.is_shut or bool(self.opens and self.closes)


Week = dict[int, Times]  # by weekday; Monday is 0


def read_weeks(text: str, values: Sequence[Value]) -> list[Week]:
    """Both readings of the text, since times may come before or after their days. Empty if no day is named."""
    groups = list(_day_groups(text))
    if not groups:
        return []
    shut = [(match.end() - 1, Times(is_shut=True)) for match in _SHUT.finditer(text)]
    parts: list[tuple[int, Times | list[int]]] = [*groups, *_times(text, values), *shut]
    ordered = [part for _, part in sorted(parts, key=lambda each: each[0])]
    return [_week(_paired(ordered)), _week(_paired(ordered[::-1])[::-1])]


def _paired(parts: list[Times | list[int]]) -> list[tuple[list[int], Times]]:
    """Pairs adjacent days and times, from the left. Days that get no times count as open, with unknown hours."""
    pairs, waiting = [], list(parts)
    while waiting:
        part, following = waiting.pop(0), waiting[0] if waiting else None
        if isinstance(part, Times) and isinstance(following, list):
            pairs.append((following, part))
        elif isinstance(part, list) and isinstance(following, Times):
            pairs.append((part, following))
        else:
            pairs += [(part, Times())] if isinstance(part, list) else []
            continue
        waiting.pop(0)
    return pairs


def _week(pairs: list[tuple[list[int], Times]]) -> Week:
    """A later statement about a day overrides an earlier one, as an exception to it."""
    week: Week = {}
    for days, times in pairs:
        is_exception = times != Times() or set(days) < week.keys()
        week |= {day: times for day in days if is_exception or day not in week}
    return week


def _day_groups(text: str) -> Iterator[tuple[int, list[int]]]:
    days: list[int] = []
    start = end = 0
    for match in _SOME_DAYS.finditer(text):
        if days and not _LIST_SEPARATOR.fullmatch(text, end, match.start()):
            yield start, days
            days = []
        start, end = start if days else match.start(), match.end()
        days += _days(match)
    if days:
        yield start, days


def _days(match: re.Match[str]) -> Sequence[int]:
    if not match["first"]:
        return range(5) if match["working"] else range(5, 7) if match["weekend"] else range(7)
    first, last = (
        [day[:3] for day in DAYS].index(name[:3].casefold().title())
        for name in (match["first"], match["last"] or match["first"])
    )
    return [(first + step) % 7 for step in range((last - first) % 7 + 1)]


def _times(text: str, values: Sequence[Value]) -> Iterator[tuple[int, Times]]:
    placed, end = [], 0
    for value in values:
        if value.kind == Kind.TIME and (start := text.find(value.text, end)) >= 0:
            end = start + len(value.text)
            placed.append((start, end, value))
    while placed:
        start, end, value = placed.pop(0)
        if placed and _RANGE.fullmatch(text, end, placed[0][0]):
            yield start, Times(value, placed.pop(0)[2])
        elif _CLOSES.search(text[max(0, start - _LOOK_BACK) : start]):
            yield start, Times(closes=value)
        elif _OPENS.search(text[max(0, start - _LOOK_BACK) : start]):
            yield start, Times(opens=value)
