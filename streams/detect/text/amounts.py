"""Reads amounts: a number in digits or in words, with its unit, its rate and a hedge such as "about"."""

import math
import re
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache

from doubtline.streams.detect.text.lexicon import Lexicon, Unit, any_of, folded, place_of
from doubtline.streams.detect.text.units import CURRENCIES, DAY, HOUR, SHORT_SCALES, SMALL_NUMBERS, TENS, UNITS, YEAR
from doubtline.streams.detect.text.words import UNSPACED

_SMALL_COUNT = 12  # Up to this, a number with no unit usually counts the answer's own steps or options.
_LONGEST_NUMBER = 40  # characters; a float holds fewer digits than this
_LEAST_SCALE = 100
_LOOK_BACK = 30  # characters before a number that are searched for a hedge
_YEARS_FROM, _YEARS_UNTIL = 1000, 2200  # Outside English, "N years" in this range is a calendar year.


class Kind(StrEnum):
    AMOUNT = "amount"
    DATE = "date"
    TIME = "time"
    PHONE = "phone"
    LINK = "link"  # a URL or an email address
    ID = "id"


@dataclass(frozen=True, slots=True)
class Value:
    kind: Kind
    text: str
    number: float = 0.0  # an amount as written, so 1.5 for "1.5 km"
    step: float = 1  # the place value of its last digit, so 0.1 for "1.5"
    dimension: str = ""
    size: float = 1  # of its unit in the dimension's base unit, so 1000 for km
    per: float = 0  # for a rate, the period in seconds
    rough: bool = False  # "about 40", "over 40"
    bound: int = 0  # 1 for "over 40", and -1 for "under 40"
    spelled: bool = False
    readings: tuple[tuple[int, ...], ...] = ()  # each way to read a date (year, month, day; 0 if absent) or a time
    key: str = ""  # the normal form of a phone number, link or id
    other_number: float = 0  # "1.500" is 1.5 or 1500, depending on the language. This is the less likely one.
    may_be_idiom: bool = False  # "un jour" is "one day" or "some day"
    may_be_moment: bool = False  # "14 h" and "14.35" may be a time of day, and "15日" a date

    @property
    def is_specific(self) -> bool:
        """Small counts, such as "two options" or "3 steps", mostly describe the answer and not the world."""
        is_small = self.number <= _SMALL_COUNT and self.number.is_integer()
        return not self.may_be_idiom and (self.kind != Kind.AMOUNT or bool(self.dimension) or not is_small)


# A letter of a script that puts spaces between words, vowel signs included.
LETTER = r"(?-i:[A-Za-zÀ-ÖØ-öø-\u05ea\u0620-\u065f\u066e-\u06d3\u0900-\u0963\u0971-\u0dff\u1e00-\u1fff])"
TO = r" ?(?:[-–—〜～]|to|through|and) ?"
SPELLED_IN_ENGLISH = (
    r"(?:half |(?:three[- ]quarters|quarter) of )?an?(?= (?:hour|hundred|thousand|[mb]illion))"
    r"|(?<=within )a(?= (?:day|week|month|year))"
    rf"|(?:{any_of(TENS)})(?:[- ](?:{any_of(list(SMALL_NUMBERS)[1:10])}))?|{any_of(SMALL_NUMBERS)}"
)
_FRACTIONS = {"half": 0.5, "quarter": 0.25, "quarters": 0.75}
_NO_UNIT: Unit = ("", 1)
_IS_UNSPACED = re.compile(f"[{UNSPACED}\uac00-\ud7af]")  # Korean is included, since its particles attach to units.
_THAI = re.compile("[\u0e00-\u0e7f]")
_PER = re.compile(r"(?: [a-z]+)?(?: ?/ ?| (?:per|an?|each|every) )([a-z]+)\b(?! (?:ago|later|before|after))", re.I)
_HEDGE = re.compile(
    r"(?:\b(?:about|around|roughly|approx\w*\.?|near(?:ly)?|almost|some|close to|estimated"
    r"|(?P<over>over|above|more than)|(?P<under>under|below|(?:less|fewer) than|shy of)) |[~≈约約] ?"
    r"|(?P<decade>\b(?:the|low|mid|upper|high)[ -]))$",
    re.I,
)
_RANGE = re.compile(TO)
_SHORT_WORD = re.compile(f" {LETTER}{{1,3}} |[到至]|から")
_REFERENCE = re.compile(r"\b(?:passages?|step|option|question) (?:\d+(?:,? and |, | & ))*$", re.I)
_TOP_RATING = re.compile(r"(?:5|five)(?:\.0)?", re.I)
_DOTTED_TIME = re.compile(r"[012]?\d\.[0-5]\d")
_SHORTEST_STEM = 4  # letters; shorter names of units are the start of too many other words
WORD_EDGE = f"(?:(?<!{LETTER})|(?!{LETTER}))"


@cache
def _amount_pattern(lexicon: Lexicon) -> re.Pattern[str]:
    separator = r"[,.'’\u202f\u00a0 ]" if lexicon.has_decimal_comma else r"[,.'’\u202f\u00a0]"
    in_groups = rf"(?:\d\d?(?:,\d\d){{1,3}},\d{{3}}|\d{{1,3}}(?:{separator}\d{{3}})+)(?!\d)"  # Indian style: 1,00,000
    initials = re.escape("".join(sorted({word[0] for word in lexicon.numerals})))
    numeral = f"(?>{any_of(lexicon.numerals)})"
    point = f"(?:[ -]?{any_of([lexicon.point])}(?P<decimals>(?:[ -]?{numeral}){{1,4}}))?" if lexicon.point else ""
    words = rf"{WORD_EDGE}(?P<words>{numeral}(?:[ -]?{numeral}){{0,12}}){point}{WORD_EDGE}" if initials else "(?!)"
    scale, unit = _english_suffixes(lexicon) if lexicon.is_english else _other_suffixes(lexicon)
    return re.compile(
        rf"(?=[-−$€£¥￥₹.\d百{initials}]|\b[a-z])"  # a quick test of the first character, for speed
        r"(?P<sign>(?<![^\s(:=])[-−](?=[\d$€£]))?"
        rf"(?:(?P<currency>[$€£¥￥₹]|百分之|\b(?:usd|eur|gbp|jpy|inr)) ?)?"
        r"(?:(?P<whole>\d{1,3} )?(?P<top>(?<![\d/.])[1-7])/(?P<bottom>[2348])(?![\d/])"
        rf"|(?P<digits>(?:{in_groups}|\d+)(?:[.,]\d+)?|(?<![\w.])\.\d+)"
        rf"|{words}|\b(?P<english>{SPELLED_IN_ENGLISH})\b)(?P<half> and a half|½)?"
        rf"(?:{scale}|(?: (?=\w+ ?[$€£](?! ?\d)))?(?P<short>{any_of(SHORT_SCALES)})\b)?"
        rf"(?:[\s-]?{unit}(?P<and_half> and a half)?)?",
        re.I,
    )


def _english_suffixes(lexicon: Lexicon) -> tuple[str, str]:
    """The patterns for a scale and for a unit."""
    adjective = "(?:(?:degrees?|business|working|calendar|extra|more|full) )?"
    unit = rf"{adjective}(?P<unit>{any_of(lexicon.units)}|(?<= )(?-i:[CF]))(?![a-z])"
    return f" ?(?P<scale>{any_of(lexicon.scales)})", unit


def _other_suffixes(lexicon: Lexicon) -> tuple[str, str]:
    """CLDR lists no case endings and no compounds, so "Tage" also stands for "Tagen" and "Werktage"."""
    local_units = {name: unit for name, unit in lexicon.units.items() if name not in UNITS}
    days = [name for name in local_units if local_units[name] == UNITS["day"] and len(name) >= _SHORTEST_STEM - 1]
    stems = any_of([*days, *(name for name in local_units if len(name) >= _SHORTEST_STEM)])
    with_scale = any_of(
        name for name in local_units if name[0] in lexicon.scales
    )  # 千瓦 is a kilowatt, and 千 a thousand
    scales = any_of(lexicon.scales)
    scale = (
        rf"\s?(?!{with_scale})(?P<scale>{scales}){WORD_EDGE}(?: ?(?!{with_scale})(?P<outer>{scales}){WORD_EDGE})?"
        r"(?:\.(?= €| Euro))?"
    )
    inflected = rf"(?:(?-i:[A-Z]){LETTER}{{3,9}}?(?={any_of(days)}))?(?P<stem>{stems}){LETTER}{{0,2}}"
    return scale, rf"(?:d[e'’] ?(?<=\W))?(?:(?P<unit>{any_of(lexicon.units)})|{inflected}){WORD_EDGE}"


def read_amounts(text: str, lexicon: Lexicon) -> list[tuple[int, Value]]:
    """Each amount in the text, as (start position, value)."""
    found: list[tuple[int, Value]] = []
    end, earlier_scale, follows_metres = 0, 1.0, False
    for match in _amount_pattern(lexicon).finditer(text):
        start, value = match.start(), _amount(match, lexicon)
        before = text[max(0, start - _LOOK_BACK) : start]
        if value is None or _is_no_quantity(value, before):
            continue
        value = _with_hedge(_with_rate(value, text, match.end()), before)
        scale = _scale(match, lexicon)
        if found:
            (earlier_start, earlier), between = found[-1], text[end:start]
            if _is_metres(match) and earlier.size == HOUR and between in ("", " "):  # "4h 50m"
                value = replace(value, dimension=earlier.dimension, size=HOUR / 60)
            elif (
                follows_metres and (value.dimension, value.size) == ("duration", 1) and between in ("", " ")
            ):  # "3m 5s"
                earlier = replace(earlier, dimension=value.dimension, size=HOUR / 60)
            if _is_range(earlier, value, between, lexicon):
                earlier = replace(earlier, dimension=value.dimension, size=value.size, per=value.per)
                found[-1] = earlier_start, replace(earlier, may_be_moment=value.may_be_moment)
            if scale > 1 == earlier_scale and _shares_scale(earlier, value, between, scale, lexicon):
                number, step = earlier.number * scale, earlier.step * scale
                found[-1] = earlier_start, replace(found[-1][1], number=number, step=step, other_number=earlier.number)
            elif (total := _joined(earlier, value, between, scale)) is not None:
                start, joined = found.pop()[0], text[earlier_start : match.end()]
                value = replace(value, text=joined, number=total, rough=earlier.rough, bound=earlier.bound)
                value = replace(value, may_be_idiom=False, other_number=0)
        found.append((start, value))
        end, earlier_scale, follows_metres = match.end(), scale, _is_metres(match)
    return found


def _is_no_quantity(value: Value, before: str) -> bool:
    """Whether the number is a reference or a scale, as in "passage 2", "out of 5" and 第二天 ("the second day")."""
    is_top_rating = before.lower().endswith("out of ") and _TOP_RATING.fullmatch(value.text)
    return bool(is_top_rating or (value.spelled and before.endswith("第")) or _REFERENCE.search(before))


def _with_rate(value: Value, text: str, end: int) -> Value:
    rate = _PER.match(text, end)
    dimension, period = UNITS.get(rate[1].lower(), _NO_UNIT) if rate else _NO_UNIT
    if dimension != "duration":
        return value
    if value.dimension == "length" and period == HOUR:  # "15 miles an hour"
        return replace(value, dimension="speed", size=value.size / 1000)
    return replace(value, per=period)


def _with_hedge(value: Value, before: str) -> Value:
    hedge = _HEDGE.search(before)
    if hedge and not hedge["decade"]:
        return replace(value, rough=True, bound=bool(hedge["over"]) - bool(hedge["under"]))
    if hedge and re.fullmatch(r"[2-9]0s", value.text):  # "the mid 70s"
        return replace(value, number=value.number + 4.5, step=10, rough=True)
    return value


def _is_range(first: Value, second: Value, between: str, lexicon: Lexicon) -> bool:
    """As in "5 to 7 days", where the unit applies to both. In other languages, any short word counts as "to"."""
    if first.dimension or not (second.dimension or second.per):
        return False
    if _RANGE.fullmatch(between):
        return "and" not in between
    is_rising = first.number < second.number and second.dimension not in CURRENCIES  # "2 für 5 €" is a price
    return not lexicon.is_english and is_rising and bool(_SHORT_WORD.fullmatch(between))


def _shares_scale(first: Value, second: Value, between: str, scale: float, lexicon: Lexicon) -> bool:
    """Whether the scale at the end of a range may be for both ends, as in "3 to 5 million"."""
    is_joined = _RANGE.fullmatch(between) or (not lexicon.is_english and _SHORT_WORD.fullmatch(between))
    return bool(is_joined) and first.dimension in ("", *CURRENCIES) and 0 < first.number * scale < second.number


def _joined(first: Value, second: Value, between: str, scale: float) -> float | None:
    """The total if two amounts are parts of one, as in "two hundred and ten", "1万5000" or "4 hours 55 minutes"."""
    if between not in ("", " ", " and "):
        return None
    myriad = 1e4 ** (round(math.log10(scale)) // 4) if _IS_UNSPACED.search(second.text) else 1
    if not first.dimension and second.number / myriad < first.step < myriad:  # In "2천5백만", 만 is for both parts.
        return first.number + first.number % myriad * (myriad - 1) + second.number
    if not first.dimension and first.step >= 100 and first.step > second.number:
        is_large = second.step >= 100 or (second.number >= 100 and not first.text.isascii())
        is_one_number = not between or (first.spelled and second.spelled) or (between == " " and is_large)
        return first.number + second.number if is_one_number else None
    is_same_dimension = first.dimension == second.dimension and first.dimension in ("duration", "length", "mass")
    is_smaller = first.size > second.size * second.number
    return first.number * first.size / second.size + second.number if is_same_dimension and is_smaller else None


def _is_metres(match: re.Match[str]) -> bool:
    """As in "5m", but not in "$5m"."""
    return match["short"] == "m" and not (match["currency"] or match["unit"] or match.groupdict().get("stem"))


def _scale(match: re.Match[str], lexicon: Lexicon) -> float:
    """A scale may have a scale of its own, as in "2 mil millones"."""
    parts = match.groupdict("")
    short = 1 if _is_metres(match) else SHORT_SCALES.get(parts["short"].lower(), 1)
    return lexicon.scales.get(folded(parts["scale"]), short) * lexicon.scales.get(folded(parts.get("outer", "")), 1)


def _amount(match: re.Match[str], lexicon: Lexicon) -> Value | None:
    parts = {"words": ""} | match.groupdict("")
    text = match.group()
    name = "m" if _is_metres(match) else parts["currency"] or parts["unit"] or parts.get("stem", "")
    name = name and folded(name)
    dimension, size = lexicon.units.get(name) or UNITS.get(f"°{name}", _NO_UNIT)
    scale = _scale(match, lexicon)
    number, step, other_number = _number(parts, lexicon)
    is_spelled = bool(parts["words"] or parts["english"])
    # 四 is also the start of 四川, Sichuan, and Thai has no spaces to show where a word ends.
    is_in_word = is_spelled and (
        len(text) == 1 or (bool(_THAI.match(text)) and (number or 0) <= _SMALL_COUNT and not name)
    )
    if number is None or is_in_word or (is_spelled and number == 1 == scale and not name):
        return None  # "one" is mostly a pronoun or an article
    if parts["half"] or parts["and_half"]:
        number, step = number + 0.5, 0.1
    if name == "s" and number >= 20 and number % 10 == 0:  # "the 1990s"
        dimension, size = _NO_UNIT
    elif size == YEAR and not lexicon.is_english and _YEARS_FROM <= number < _YEARS_UNTIL:  # "1962年"
        text, (dimension, size) = parts["digits"] or parts["words"] or text, _NO_UNIT
    sign = -1 if parts["sign"] and dimension not in CURRENCIES else 1
    is_unspaced = bool(_IS_UNSPACED.match(name or text))
    # "un jour" is also "some day", "mil gracias" is "many thanks", and 十分 is "enough".
    is_idiom = bool(parts["words"]) and (
        number == 1 or (folded(text[:1] if is_unspaced else text) in lexicon.scales and not name) or text == "十分"
    )
    is_moment = dimension == "duration" and (size == DAY if is_unspaced else size == HOUR and not lexicon.is_english)
    is_moment |= bool(_DOTTED_TIME.fullmatch(text))
    return Value(
        Kind.AMOUNT,
        text,
        float(sign * number * scale),
        step * scale,
        dimension,
        size,
        spelled=is_spelled,
        other_number=sign * other_number * scale,
        may_be_idiom=is_idiom,
        may_be_moment=is_moment,
    )


def _number(parts: dict[str, str], lexicon: Lexicon) -> tuple[float | None, float, float]:
    """The number before its scale is applied, the place value of its last digit, and its other reading or 0."""
    if parts["digits"]:
        return _in_digits(parts["digits"][:_LONGEST_NUMBER], "," if lexicon.has_decimal_comma else ".")
    if parts["top"]:
        return int(parts["whole"] or 0) + int(parts["top"]) / int(parts["bottom"]), 0.01, 0
    if parts["words"]:
        number = lexicon.number_in(parts["words"])
        if number is not None and parts.get("decimals"):
            values = lexicon.values_of(parts["decimals"])
            digits = "".join(f"{each:.0f}" for each in values if each < _LEAST_SCALE)
            scale = math.prod(each for each in values if each >= _LEAST_SCALE)  # as in 三点五万
            return float(f"{number:.0f}.{digits}") * scale, 10.0 ** -len(digits) * scale, 0
        return number, place_of(number) if number and number % 1000 == 0 else 1, 0
    words = re.split("[- ]", parts["english"].casefold())
    whole = sum(TENS.get(word, SMALL_NUMBERS.get(word, 1)) for word in words)
    number = next((_FRACTIONS[word] for word in words if word in _FRACTIONS), whole)
    return number, 1.0 if number >= 1 else 0.1, 0


def _in_digits(digits: str, decimal_mark: str) -> tuple[float, float, float]:
    """Reads both "1,234.5" and "1.234,5". The language matters only for a single separator before three digits."""
    *groups, last = re.split(r"\D", digits)
    marks = re.findall(r"\D", digits)
    if not marks:
        return float(digits), 1, 0
    whole, decimal = float("".join(groups) + last), float(f"0{''.join(groups)}.{last}")
    if len(last) != 3 or marks[-1] != marks[0] or groups[0] in ("", "0") or len(groups[0]) > 3:
        return decimal, 10.0 ** -len(last), 0
    if marks == [decimal_mark]:
        return decimal, 0.001, whole
    return whole, 1, decimal if marks == ["."] else 0
