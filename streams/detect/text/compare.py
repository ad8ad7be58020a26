"""Whether one value supports or contradicts another, allowing for format, units, rounding and simple arithmetic."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import combinations, permutations

from doubtline.streams.detect.text.lexicon import place_of
from doubtline.streams.detect.text.units import CURRENCIES, DAY, HOUR
from doubtline.streams.detect.text.values import Kind, Value

_TEMPERATURES = {"celsius", "fahrenheit"}
_YEAR = re.compile(r"1[4-9]\d\d|20\d\d")
_ROUGH_MINUTES = 12  # "about 7 pm" covers 6:48 to 7:12
_SHORTEST_PHONE = 7  # digits; fewer may be the end of any number
_SHORT_ID = 3  # characters; an id this short must equal the known id, and not just be part of it
_LARGE_AMOUNT = 1000  # From here up, trailing zeros may be rounding.
_FLOAT_ERROR = 1e-9
# How far a stated amount may be from the known one, as a fraction.
_ROUNDED = 0.02  # "5,000" for 4,950
_CONVERTED = 0.025  # "3 miles" for 4.9 km
_ROUGH = 0.06  # "about 47" for 49
_LAST_DIGIT = 0.1  # "2" for 2.2, but not for 2.4
_ROUGH_AND_ROUND = 0.12  # "about 50" for 45
_BOUNDED = 0.25  # "over 1,000" for 1,200
_FURTHEST = 0.35  # wider than all the tolerances above; it rejects most pairs early
# With more operands than these, nearly any number can be derived by chance.
_MOST_OPERANDS, _MOST_FACTORS, _MOST_SHARES, _MOST_MOMENTS, _MOST_SHIFTS, _MOST_ADDED = 14, 6, 3, 8, 4, 5
_COMMON_YEAR, _DAYS_A_YEAR = 2001, 365  # for dates with no year; any year that is not a leap year would do
_MOST_SUMMED = {2: 14, 3: 10, 4: 9}  # for each number of terms in a sum
_MOST_BARE_HOURS = 2
_DISTINCTIVE = 40  # in units of the last digit; long sums produce smaller numbers by chance
_LARGEST_COUNT = 100  # the largest count in `price * count + fee`
_PERCENT_OR_CENTS = (1, 0.01, 100)
_UNIT_SCALES = (0.001, 1000, 10, 0.1, 1 / 60, 1 / HOUR, 1e-6, 1e-9, 2**-10, 2**-20, 2**-30)


def backs(known: Value, stated: Value) -> bool:
    """Whether `stated` is `known`, perhaps rounded or written another way."""
    if stated.kind == Kind.AMOUNT:
        is_converted = bool(known.dimension and stated.dimension) and _unit(known) != _unit(stated)
        is_converted = is_converted or _differ_in_period(known, stated)
        numbers = _in_unit_of(stated, known)
        return any(_near(number, stated, is_converted) or 0 != number == stated.other_number for number in numbers)
    if known.kind == Kind.AMOUNT:
        if stated.kind == Kind.TIME:  # opening hours such as "9-17"
            time = divmod(round(100 * known.number), 100) if known.may_be_moment else (known.number, 0)
            return (not known.dimension or known.may_be_moment) and time in _in_24_and_12_hours(stated)
        digits = known.text.replace(" ", "").lstrip("0")
        return bool(digits) and stated.key.endswith(digits) and digits == re.sub(r"^[a-z]*0*", "", stated.key)
    if stated.readings:
        is_same = _is_same_day if stated.kind == Kind.DATE else _is_near_time if stated.rough else tuple.__eq__
        return known.kind == stated.kind and any(is_same(a, b) for a in known.readings for b in stated.readings)
    if stated.kind == Kind.PHONE:
        return len(known.key) >= _SHORTEST_PHONE and (known.key.endswith(stated.key) or stated.key.endswith(known.key))
    if stated.kind == Kind.LINK:  # a site is backed by any of its pages, and a page by any of its sections
        return stated.key in known.key and bool(re.search(rf"(?:^|[.@]){re.escape(stated.key)}(?:$|[/#?])", known.key))
    return stated.key == known.key or (len(stated.key) > _SHORT_ID and stated.key in known.key)


class ValueIndex:
    """Finds the known values that back a stated one, without trying each of them."""

    def __init__(self, known: Iterable[Value]) -> None:
        self._known = list(known)
        self._by_unit: dict[tuple[object, ...], list[tuple[float, int]]] = {}

    def backing(self, stated: Value) -> list[Value]:
        """The known values that back `stated`, in their original order."""
        places = self._near(stated) if stated.kind == Kind.AMOUNT else range(len(self._known))
        return [self._known[place] for place in places if backs(self._known[place], stated)]

    def _near(self, stated: Value) -> list[int]:
        unit = *_unit(stated), stated.per, stated.may_be_moment
        if unit not in self._by_unit:
            numbers = ((each, place) for place, known in enumerate(self._known) for each in _in_unit_of(stated, known))
            self._by_unit[unit] = sorted(numbers)
        ordered, size = self._by_unit[unit], abs(stated.number)
        reach = _FURTHEST * size if stated.rough else max(stated.step / 2, 1.1 * _CONVERTED * size)
        ranges = (stated.number - reach, stated.number + reach), (stated.other_number, stated.other_number)
        runs = (ordered[bisect_left(ordered, (low,)) : bisect_right(ordered, (high, math.inf))] for low, high in ranges)
        return sorted({place for run in runs for _, place in run})


def agree(first: Value, second: Value) -> bool:
    return backs(first, second) or backs(second, first)


def comparable(first: Value, second: Value) -> bool:
    """Whether the two could be answers to the same question."""
    if first.kind != Kind.AMOUNT or second.kind != Kind.AMOUNT:
        return first.kind == second.kind
    if not first.dimension and not second.dimension:
        return is_year(first) == is_year(second)
    dimensions = {first.dimension, second.dimension}
    return len(dimensions) == 1 or dimensions <= _TEMPERATURES or dimensions <= CURRENCIES


def is_year(value: Value) -> bool:
    return value.kind == Kind.AMOUNT and bool(_YEAR.fullmatch(value.text))


def _unit(value: Value) -> tuple[str, float]:
    return value.dimension, value.size


def _differ_in_period(known: Value, stated: Value) -> bool:
    return bool(known.per and stated.per) and known.per != stated.per


def _is_same_day(known: tuple[int, ...], stated: tuple[int, ...]) -> bool:
    same_year = known[0] == stated[0] or 0 in (known[0], stated[0])
    return same_year and known[1] == stated[1] and stated[2] in (0, known[2])


def _is_near_time(known: tuple[int, ...], stated: tuple[int, ...]) -> bool:
    return abs(60 * (known[0] - stated[0]) + known[1] - stated[1]) <= _ROUGH_MINUTES


def _in_24_and_12_hours(time: Value) -> list[tuple[int, int]]:
    return [(each, reading[1]) for reading in time.readings for each in (reading[0], reading[0] % 12 or 12)]


def _in_unit_of(stated: Value, known: Value) -> Iterator[float]:
    """Each number that `known` could be, in the unit of `stated`."""
    if known.kind != Kind.AMOUNT:
        if not stated.dimension or stated.may_be_moment:
            yield from _parts_of(known)
        if stated.may_be_moment and not stated.dimension and known.kind == Kind.TIME:  # "14.35"
            yield from (hour + minute / 100 for hour, minute in _in_24_and_12_hours(known))
        return
    if _differ_in_period(known, stated):
        yield known.number * known.size * stated.per / known.per / stated.size
    elif known.dimension == stated.dimension:
        yield known.number * known.size / stated.size
    elif {known.dimension, stated.dimension} == _TEMPERATURES:
        yield _in_other_temperature_units(known.number)[known.dimension == "fahrenheit"]
    elif not stated.dimension or {known.dimension, stated.dimension} == {"mass", "£"}:
        yield known.number
    elif not known.dimension:  # A number with no unit may be in any unit, in cents, or a percentage as a fraction.
        yield from (known.number, abs(known.number))
        if stated.dimension in CURRENCIES and known.number >= 100:
            yield known.number / 100
        if stated.dimension == "percent" and 0 < known.number < 1:
            yield known.number * 100
    if known.other_number:
        yield from _in_unit_of(stated, replace(known, number=known.other_number, other_number=0))


def _parts_of(known: Value) -> Iterator[float]:
    """The numbers in a date, a time or an id, as in "the card ending 4408"."""
    yield from (part for reading in known.readings for part in reading if part)
    if known.kind == Kind.TIME:
        yield from (hour for hour, _ in _in_24_and_12_hours(known))
    for digits in re.findall(r"\d{1,18}", f"{known.text} {known.key}" if known.kind == Kind.PHONE else known.text):
        yield from (int(digits), int(digits[-4:])) if known.key else ()


def _in_other_temperature_units(number: float) -> tuple[float, float]:
    """From Celsius to Fahrenheit, and the other way."""
    return number * 1.8 + 32, (number - 32) / 1.8


def _near(number: float, stated: Value, is_converted: bool = False) -> bool:
    error, size = abs(number - stated.number), abs(number)
    if error <= _FLOAT_ERROR * size:
        return True
    if error > _FURTHEST * abs(stated.number) or is_year(stated):
        return False
    if stated.bound * (number - stated.number) > 0 and error <= _BOUNDED * abs(stated.number):
        return True
    slack = min(stated.step / 2, _LAST_DIGIT * size)
    if stated.rough:
        slack = max(slack, _ROUGH * size, min(place_of(stated.number), _ROUGH_AND_ROUND * size))
    elif is_converted:
        slack = max(slack, _CONVERTED * size)
    elif abs(stated.number) >= _LARGE_AMOUNT:
        slack = max(slack, min(place_of(stated.number) / 2, _ROUNDED * size))
    return error <= slack * (1 + _FLOAT_ERROR)


def derivable(stated: Value, known: Iterable[Value]) -> bool:
    """Whether one or two arithmetic steps on the known values give the stated one. Pass the nearest values first."""
    known = list(known)
    if stated.kind != Kind.AMOUNT:
        return bool(stated.readings) and _is_shifted(stated, known)
    amounts = [value for value in known if value.kind == Kind.AMOUNT and value.number][: 2 * _MOST_OPERANDS]
    results = [*_arithmetic(stated, amounts), *(_gaps(stated, known) if stated.dimension in ("duration", "") else ())]
    return any(_near(result, stated) for result in results if math.isfinite(result))


def is_aggregate(stated: Value, columns: Iterable[Sequence[float]]) -> bool:
    """Whether `stated` is a cell, a sum, a mean or the count of one of these columns, whose units are not known."""
    results: set[float] = set()
    for column in filter(None, columns):
        sizes = range(2, len(column)) if len(column) <= _MOST_ADDED else ()
        results.update(column, _sums(column, sizes), (sum(column), sum(column) / len(column), len(column)))
    if "°" in stated.text:
        results.update(*map(_in_other_temperature_units, list(results)))
    may_be_bytes = max(results, default=0) > 2**20
    scales = _PERCENT_OR_CENTS + _UNIT_SCALES if stated.dimension or may_be_bytes else _PERCENT_OR_CENTS
    slack = max(stated.step / 2, _ROUGH * abs(stated.number) if stated.rough else 0)
    return any(abs(result * scale - stated.number) <= slack for result in results for scale in scales)


def _sums(numbers: Sequence[float], sizes: Iterable[int]) -> Iterator[float]:
    return (sum(terms) for size in sizes for terms in combinations(numbers[: _MOST_SUMMED[size]], size))


def _arithmetic(stated: Value, amounts: Sequence[Value]) -> Iterator[float]:
    if stated.dimension == "percent":
        numbers = list(dict.fromkeys(each.number for each in amounts if each.dimension != "percent"))
        for part, whole in permutations(numbers[:_MOST_FACTORS], 2):
            yield from (100 * part / whole, 100 * abs(part - whole) / whole, 100 * (part - whole) / whole)
        terms = [each.number for each in amounts if each.dimension == "percent"]
        yield from (100 - term for term in terms)
    else:
        same_unit = (v for v in amounts if v.dimension == stated.dimension or (not v.dimension and v.is_specific))
        terms = [next(_in_unit_of(stated, each), each.number) for each in same_unit][:_MOST_OPERANDS]
    is_distinctive = abs(stated.number) / stated.step >= _DISTINCTIVE
    # Debits are often negative in a record, and their total positive in an answer.
    for total in (sum(terms), *_sums(terms, _MOST_SUMMED if is_distinctive else [2])):
        yield from {total, abs(total)}
    yield from (abs(first - second) for first, second in combinations(terms, 2))
    if stated.dimension == "percent":
        return
    factors = _factors(stated, amounts)
    shares = [each.number / 100 for each in amounts if each.dimension == "percent"][:_MOST_SHARES]
    for term in terms:
        for factor in factors:
            yield from (term * factor, term / factor)
            if is_distinctive and factor <= _LARGEST_COUNT:
                yield from (term * factor + other for other in terms[:_MOST_ADDED] if other != term)
        for share in shares:
            yield from (term * share, term * (1 + share), term * (1 - share))


def _factors(stated: Value, amounts: Sequence[Value]) -> list[float]:
    """The numbers that may multiply a term. Their unit must differ from the result's: days times days is not days."""
    excluded = {"percent", *CURRENCIES, stated.dimension} - {""}
    if not stated.dimension:  # A weight or a length cannot multiply a count either.
        excluded |= {each.dimension for each in amounts} - {"", "duration"}
    periods = {each.per for each in (stated, *amounts) if each.per}  # five days can multiply two hours a day
    factors = [
        each.number
        for each in amounts
        if each.dimension not in excluded or (each.dimension == "duration" and each.size in periods - {stated.size})
    ][:_MOST_FACTORS]
    return [*factors, 12] if periods else factors  # months in a year


def _gaps(stated: Value, known: Sequence[Value]) -> Iterator[float]:
    unit = stated.size if stated.dimension else DAY
    for first, second in combinations([value for value in known if value.readings][:_MOST_MOMENTS], 2):
        for seconds in _seconds_between(first, second) if first.kind == second.kind else ():
            gap = seconds / unit
            yield from (gap, gap + 1) if first.kind == Kind.DATE and unit == DAY else (gap,)  # + 1 counts both ends
    years = [value.number for value in known if is_year(value)][:_MOST_FACTORS]
    yield from (abs(first - second) for first, second in combinations(years, 2))


def _seconds_between(first: Value, second: Value) -> tuple[float, ...]:
    """The seconds between two times or two dates. If a date has no year, New Year may lie between them."""
    if first.kind == Kind.TIME:
        return (abs(_since_midnight(first) - _since_midnight(second)),)
    dates = first.readings[0], second.readings[0]
    known_year = dates[0][0] or dates[1][0] or _COMMON_YEAR
    # A text may hold a date that does not exist, such as 31/31/2024.
    start, end = (
        date(min(year or known_year, date.max.year), min(month or 1, 12), 1).toordinal() + day
        for year, month, day in dates
    )
    days = abs(end - start)
    return (days * DAY,) if dates[0][0] and dates[1][0] else (days * DAY, (_DAYS_A_YEAR - days) * DAY)


def _since_midnight(time: Value) -> float:
    return time.readings[0][0] * HOUR + time.readings[0][1] * 60


def _is_shifted(stated: Value, known: Sequence[Value]) -> bool:
    """Whether `stated` is a known time or date, moved by a known duration."""
    is_time = stated.kind == Kind.TIME
    starts = [value for value in known if value.kind == stated.kind][:_MOST_SHIFTS]
    gaps = {gap for start in starts for gap in _seconds_between(stated, start)}
    if is_time:  # a bare hour, as in "from 9"
        hours = [each.number for each in known if each.kind == Kind.AMOUNT and not each.is_specific]
        gaps |= {abs(_since_midnight(stated) - hour * HOUR) for hour in hours[:_MOST_BARE_HOURS]}
    durations = [each for each in known if each.dimension == "duration" and (each.size < DAY) == is_time]
    return any(each.number * each.size in gaps for each in durations[:_MOST_SHIFTS])
