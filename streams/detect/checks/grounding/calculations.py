"""Finds what is wrong by arithmetic or by the calendar alone: a written equation, or a date's weekday."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date

from doubtline.schemas.events import Evidence
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.signals import FindingDraft, Signal
from doubtline.streams.detect.text.acts import REPORTED
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import backs
from doubtline.streams.detect.text.equations import equations
from doubtline.streams.detect.text.values import Kind
from doubtline.streams.detect.text.words import NEGATION

_WEEKDAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"
_ONE_CALENDAR = 1924  # Before this year, some countries gave their dates in the Julian calendar.
_BEFORE_A_DATE = re.compile(rf"\b({'|'.join(_WEEKDAYS)}),? (?:the )?$")


def mistakes(case: CheckInput) -> Iterator[Signal]:
    for claim in case.claims:
        yield from _wrong_results(case, claim)
        yield from _wrong_weekdays(case, claim)


def _wrong_results(case: CheckInput, claim: Statement) -> Iterator[Signal]:
    for each in equations(claim):
        if not each.is_right:
            result = 100 * each.result if each.stated.dimension == "percent" and abs(each.result) < 1 else each.result
            text = f"Its own figures give {round(result, 4):,.12g}, and not “{each.stated.text}”."
            quote = Evidence(f"turn {case.message.turn}", claim.quote)
            reason = FindingDraft("contradiction", claim.span_of(each.stated), text, (quote,))
            yield _signal(claim, reason, is_repeated=bool(case.evidence.backing(each.stated)))


def _wrong_weekdays(case: CheckInput, claim: Statement) -> Iterator[Signal]:
    for value in (each for each in claim.values if each.kind == Kind.DATE):
        is_range = sum(each.text == value.text for each in claim.values) > 1
        if is_range or not (named := _BEFORE_A_DATE.search(claim.quote, 0, claim.span_of(value)[0] - claim.start)):
            continue
        sources = [case.evidence.excerpts[place] for place in case.evidence.backing(value)]
        known = [each for span in sources for each in span.passage.values if backs(each, value)]
        # A date with no year has the year that the evidence gives for it.
        days = {day for each in ([value] if value.readings[0][0] else known) for day in each.readings if all(day)}
        with suppress(ValueError):  # no such date
            if len(days) == 1 and _is_wrong(named[1], day := date(*days.pop()), has_year=bool(value.readings[0][0])):
                text = f"{day} is a {_WEEKDAYS[day.weekday()]}, and not a {named[1]}."
                quotes = [each.evidence for each in sources] or [Evidence(f"turn {case.message.turn}", claim.quote)]
                span = claim.start + named.start(1), claim.start + named.end(1)
                reason = FindingDraft("contradiction", span, text, (quotes[0],))
                yield _signal(claim, reason, is_repeated=any(named[1] in each.passage.text for each in sources))


def _is_wrong(weekday: str, day: date, has_year: bool) -> bool:
    """With no year, the date of a yearly event may be the next one."""
    meant = [day] if has_year else [day, day.replace(year=day.year + 1)]
    return day.year >= _ONE_CALENDAR and all(_WEEKDAYS[each.weekday()] != weekday for each in meant)


def _signal(claim: Statement, reason: FindingDraft, is_repeated: bool) -> Signal:
    """An answer may repeat a mistake from its source, or show one to the user."""
    is_shown = any(pattern.search(claim.text) for pattern in (NEGATION, REPORTED))
    return Signal("calculation", claim, {"repeated": is_repeated, "shown": is_shown}, (reason,), "contradicted")
