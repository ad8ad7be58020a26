"""Reads a time that names its part of the day, as in "7 Uhr abends" or 下午3点, in languages other than English."""

import math
import re
from collections.abc import Iterator

from doubtline.streams.detect.text.amounts import WORD_EDGE, Kind, Value
from doubtline.streams.detect.text.lexicon import Lexicon, any_of, folded
from doubtline.streams.detect.text.units import HOUR

HOUR_SIGN = r"[時时点點시](?![間间간])"  # With the second character, it is a duration.
_O_CLOCK = rf"(?:{HOUR_SIGN}|uhr|giờ|बजे)"  # CLDR's units lack these.
_HALF_PAST = "半", "반"
_DAY, _HALF_DAY, _MINUTES = 24, 12, 60


def patterns(lexicon: Lexicon) -> list[str]:
    """The part of the day comes before the hour in some languages, and after it in others."""
    numeral = f"(?:{any_of(word for word, number in lexicon.numerals.items() if number < _MINUTES)})"
    hour = rf"(?<![\d:.,])(?P<hour>\d\d?|{WORD_EDGE}{numeral})"
    period = rf"{WORD_EDGE}(?P<period>{any_of(lexicon.day_periods)}){WORD_EDGE}"
    past = rf"(?: ?(?P<past>{'|'.join(_HALF_PAST)}|[0-5]?\d(?=[分분])|[0-5]\d|{numeral}+(?=分))[分분]?)?"
    hours = any_of(name for name, unit in lexicon.units.items() if unit == ("duration", HOUR))
    # Alone, a number before a one-word period is often a count, as in "2 nights".
    phrase = any_of(name for name in lexicon.day_periods if " " in name)
    minute = r"(?:[:.]| ?h ?)(?P<minute>[0-5]\d)"
    return [
        rf"(?u:{period} ?{hour}(?:{minute}(?: {_O_CLOCK})?| ?{_O_CLOCK}{past})(?!\d|{WORD_EDGE}{numeral}(?<![ -~])))",
        rf"(?u:{hour}(?:{minute}| ?(?={_O_CLOCK}|{hours}|{phrase})) ?(?:(?:{_O_CLOCK}|{hours}) )?{period})",
    ]


def read(match: re.Match[str], lexicon: Lexicon) -> Iterator[Value]:
    parts = match.groupdict("")
    hour, minute = (_number(each, lexicon) for each in (parts["hour"], parts["minute"] or parts.get("past") or "0"))
    middle = lexicon.day_periods.get(folded(parts["period"]))
    if hour is None or minute is None or middle is None or hour > _DAY or minute >= _MINUTES:
        return
    if 0 < hour <= _HALF_DAY:  # of its two places on the clock, the one nearer to the middle of that period
        hour = min(hour, hour + _HALF_DAY, key=lambda each: abs(math.remainder(each - middle, _DAY)))
    # An hour in words may end "halb sieben" or "siete y diez", and 一点 is also "a little".
    is_unsure = not parts["hour"].isdecimal() and (match.start("hour") == match.start() or parts["hour"] == "一")
    yield Value(Kind.TIME, match.group(), readings=((hour % _DAY, minute),), may_be_idiom=is_unsure)


def _number(text: str, lexicon: Lexicon) -> int | None:
    number = _MINUTES / 2 if text in _HALF_PAST else int(text) if text.isdecimal() else lexicon.number_in(text)
    return None if number is None else int(number)
