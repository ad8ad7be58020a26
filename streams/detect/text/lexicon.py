"""A language's words for numbers, units and months, taken from Unicode's CLDR data when first needed."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import product

from doubtline.streams.detect.text.language import ENGLISH
from doubtline.streams.detect.text.units import HOUR, MONTHS, SCALES, UNIT_NAMES, UNITS

Unit = tuple[str, float]  # a dimension, and the size in its base unit

# A short text is often mistaken for a related language, so these languages also get the related one's words.
_RELATED_LANGUAGES = {"zh": "zh_Hant", "ne": "hi", "mr": "hi", "gl": "es", "ms": "id", "nn": "no"}
_NO_NUMBER_WORDS = {"ko"}  # Korean numerals are also common syllables: "사원" is both "employee" and "four won".
_PLURAL_SAMPLES = (1, 2, 3, 11, 100, 1.5)  # Together, these cover every plural form that a language can have.
_SCALE_POWERS = (2, 3, 4, 5, 6, 7, 8, 9, 12)
# CLDR has only full names. The short name is the word that two currencies share, such as "Dollar" for USD and AUD.
_CURRENCY_PAIRS = {"$": ("USD", "AUD"), "€": ("EUR", "EUR"), "¥": ("JPY", "JPY"), "₹": ("INR", "PKR")}
_ACCENT = re.compile("[\u0300-\u036f\u093c]")  # The last is Hindi's nukta.
_TOO_COMMON = re.compile("in|[\0-\u2fff]")  # too ambiguous as units: "in", and any lone letter that is not Chinese
_TOO_SHORT = re.compile("[\0-\u2fff]{0,2}")
_SHORTEST_MONTH = 3  # letters; shorter abbreviations are mostly other words


@dataclass(frozen=True, eq=False)
class Lexicon:
    """All keys are normalised by `folded`. English words are included, since texts often mix them in."""

    units: Mapping[str, Unit]
    scales: Mapping[str, float]  # "million"
    months: Mapping[str, int]
    numerals: Mapping[str, float] = field(default_factory=dict)  # the language's own number words, and its scales
    day_periods: Mapping[str, float] = field(default_factory=dict)  # "evening", and the hour in its middle
    point: str = ""  # the word for the decimal mark
    has_decimal_comma: bool = False
    is_day_first: bool = False  # in a date of figures
    is_english: bool = False

    @cached_property
    def _numeral(self) -> re.Pattern[str]:
        return re.compile(any_of(self.numerals))

    def values_of(self, words: str) -> list[float]:
        return [self.numerals[word] for word in self._numeral.findall(folded(words))]

    def number_in(self, words: str) -> float | None:
        """The value of a run of number words. None if they do not form one number, as in "two three"."""
        parts = self.values_of(words)
        if len(parts) == len(words) == 4 and max(parts) < 10:  # a year, digit by digit: 二〇二四
            return float("".join(f"{part:.0f}" for part in parts))
        terms: list[float] = []  # to be added up: "two hundred five" gives 200 and 5
        for part in filter(None, parts):
            factor = 0.0  # A scale, such as "thousand", multiplies the smaller terms before it.
            while terms and terms[-1] < part and part == place_of(part) >= 100:
                factor += terms.pop()
            terms.append(part * (factor or 1))
            if len(terms) > 1 and terms[-1] >= place_of(terms[-2]):
                return None
        return sum(terms) if parts else None


def place_of(number: float) -> float:
    """The place value of the last digit that is not zero: 100 for 2,500."""
    digits = str(round(abs(number)))
    return 10.0 ** (len(digits) - len(digits.rstrip("0")))


def folded(words: str) -> str:
    """In lower case, with one space for each hyphen or run of spaces. CLDR's Thai has invisible spaces, which go."""
    return " ".join(words.lower().replace("-", " ").replace("\u200b", "").split())


def any_of(words: Iterable[str]) -> str:
    """A pattern for any of these folded words, the longest first."""
    return "|".join(re.escape(word).replace(r"\ ", r"[\s-]") for word in sorted(words, key=len, reverse=True)) or "(?!)"


@cache
def lexicon_of(language: str) -> Lexicon:
    units, scales, months = {folded(name): unit for name, unit in UNITS.items()}, dict(SCALES), dict(MONTHS)
    if language == ENGLISH:
        return Lexicon(units, scales, months, is_english=True)
    from babel import Locale, localedata, numbers  # imported late, since English text does not need it

    numerals: dict[str, float] = {}
    locales = list(filter(localedata.exists, (_RELATED_LANGUAGES.get(language, language), language)))
    for locale in dict.fromkeys(locales):
        units |= {spelling: unit for name, unit in _unit_names(locale) for spelling in _spellings(name)}
        months |= {spelling: month for name, month in month_names(locale).items() for spelling in _spellings(name)}
        for name, number, is_scale in _number_words(locale):
            numerals |= dict.fromkeys(_spellings(name), number)
            scales |= dict.fromkeys(_spellings(name) if is_scale else (), number)
    if not locales:
        return Lexicon(units, scales, months)
    return Lexicon(
        units,
        scales,
        months,
        {} if language in _NO_NUMBER_WORDS else numerals,
        {spelling: hour for each in locales for name, hour in _day_periods(each) for spelling in _spellings(name)},
        _decimal_word(locales[-1]),
        has_decimal_comma=numbers.get_decimal_symbol(locales[-1]) == ",",
        is_day_first=Locale.parse(locales[-1]).date_formats["short"].pattern.startswith("d"),
    )


@cache
def month_names(locale: str) -> dict[str, int]:
    from babel import Locale

    months = Locale.parse(locale).months
    tables = (months[context][width] for context in ("format", "stand-alone") for width in ("abbreviated", "wide"))
    names = {folded(name).rstrip(".").removeprefix("de "): month for table in tables for month, name in table.items()}
    return {name: month for name, month in names.items() if len(name) >= _SHORTEST_MONTH and not name[0].isdigit()}


def _spellings(name: str) -> set[str]:
    """The name with and without its accents. Hindi is often typed with a plain dot for its nasal sign."""
    name = folded(name)
    bare = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", name)))
    return {name, bare, name.replace("\u0901", "\u0902")} - {""}


def _unit_names(locale: str) -> Iterator[tuple[str, Unit]]:
    from babel.numbers import get_currency_name
    from babel.units import UnknownUnitError, format_unit

    for name in UNIT_NAMES:
        for count in _PLURAL_SAMPLES:
            with suppress(UnknownUnitError):
                for length in ("short", "long"):
                    written = re.fullmatch(r"[\d.,]+\s*(\D+?)\.?", format_unit(count, f"-{name}", length, None, locale))
                    if written and not _TOO_COMMON.fullmatch(written[1]):
                        yield written[1], UNITS[name]
    for symbol, codes in _CURRENCY_PAIRS.items():
        for count in _PLURAL_SAMPLES:
            own, namesake = (get_currency_name(code, count, locale) for code in codes)
            shared = [word for word in namesake.split() if word in own and word != namesake]
            yield from ((name, UNITS[symbol]) for name in (own, *(shared if own != namesake else ())))


def _day_periods(locale: str) -> Iterator[tuple[str, float]]:
    from babel import Locale
    from babel.dates import get_period_names

    middles = {"am": 5.5, "pm": 17.5}
    for period, [rule, *_] in Locale.parse(locale).day_period_rules.get(None, {}).items():
        start, end = (rule.get(edge, rule.get("at", 0)) / HOUR for edge in ("from", "before"))
        middles[period] = start + (end - start) % 24 / 2
    for width in ("abbreviated", "wide"):
        names = get_period_names(width, "format", locale)
        # An abbreviation of one or two letters is also a unit or a word.
        yield from (
            (names[each], hour) for each, hour in middles.items() if not _TOO_SHORT.fullmatch(names.get(each, ""))
        )


def _decimal_word(locale: str) -> str:
    from unicode_rbnf import RbnfEngine
    from unicode_rbnf.engine import RbnfError

    with suppress(RbnfError, ValueError):
        whole, three, five = (folded(RbnfEngine.for_language(locale).format_number(each).text) for each in (3.5, 3, 5))
        return whole.removeprefix(three).removesuffix(five).strip()
    return ""


def _number_words(locale: str) -> Iterator[tuple[str, float, bool]]:
    """Each word that numbers are built from, its value, and whether it multiplies what comes before it."""
    from babel.numbers import format_compact_decimal
    from unicode_rbnf import RbnfEngine
    from unicode_rbnf.engine import RbnfError

    for power in _SCALE_POWERS:
        if short := re.fullmatch(r"2\s*(\D{3,}?)\.?", format_compact_decimal(2 * 10**power, locale=locale)):
            yield short[1], 10**power, True  # "Mio."
    if locale not in RbnfEngine.get_supported_languages():
        return
    engine = RbnfEngine.for_language(locale)

    @cache
    def spelled(number: int) -> list[str]:
        with suppress(RbnfError):
            return sorted(set(map(folded, engine.format_number(number).text_by_ruleset.values())))
        return []

    def word_after(start: int, whole: int) -> list[str]:
        pairs = product(spelled(whole), spelled(start))
        rests = (words.removeprefix(first).strip() for words, first in pairs if words.startswith(first))
        return [rest for rest in rests if " " not in rest and not rest.startswith(tuple(spelled(0)))]

    for number in range(100):  # Some are spelled differently after a hundred: 15 is 十五, but 115 is 一百一十五.
        yield from ((word, number, False) for word in (*word_after(100, 100 + number), *spelled(number)))
    for number in (*range(100, 1000, 100), 1000, 2000):  # Some change before a smaller number: "cien", "ciento cinco".
        pairs = product(spelled(number + 5), spelled(5))
        starts = (words.removesuffix(five) for words, five in pairs if words.endswith(five))
        yield from ((word, number, False) for word in (*spelled(number), *starts))
    for power in _SCALE_POWERS:
        yield from ((word, 10**power, False) for word in spelled(10**power) if " " not in word)
        for count in (1, 2, 5):  # Slavic languages have a form of "thousand" for each of these.
            yield from ((word, 10**power, True) for word in word_after(count, count * 10**power))
