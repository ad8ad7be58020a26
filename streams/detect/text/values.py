"""Reads the values in a sentence: amounts, dates, times, phone numbers, links and ids."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from doubtline.streams.detect.text import clock
from doubtline.streams.detect.text.amounts import LETTER, SPELLED_IN_ENGLISH, TO, Kind, Value, read_amounts
from doubtline.streams.detect.text.language import ENGLISH, language_of
from doubtline.streams.detect.text.lexicon import Lexicon, any_of, folded, lexicon_of, month_names
from doubtline.streams.detect.text.phones import phone_at_start
from doubtline.streams.detect.text.units import SHORT_SCALES, UNITS

__all__ = ["Kind", "Value", "read_values", "with_ascii_digits"]

_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_MONTH = r"(?:1[0-2]|0?[1-9])"
_YEAR = r"(?:1\d|2[01])\d\d"
_HOUR = r"(?P<hour>2[0-4]|[01]?\d)"
_ORDINAL = r"(?:st|nd|rd|th|er|º)?"
_HAN_NUMBER = "[〇一二三四五六七八九十]{1,4}"
_CONSUMED = "\0"  # replaces each character that a reader has matched
_ROUGH_TIME = re.compile(r"\b(?:about|around|roughly|nearly|almost|(?:just|shortly|a little) (?:before|after)) $", re.I)
_LOOK_BACK = 20  # characters before a time that are searched for a hedge
_MAY_HAVE_VALUE = re.compile(rf"[\d@]|\.[a-z]{{2}}|\b(?:{SPELLED_IN_ENGLISH}|noon|midnight)\b", re.I)
_OTHER_SCRIPT = re.compile("[\u0400-\u1dff\u3040-\u9fff\uac00-\ud7af]")
_OTHER_DIGIT = re.compile(r"(?![0-9])\d|[٫٬]|(?<=\d)[．：](?=\d)|(?<=[０-９])，(?=[０-９]{3})")
_SEPARATORS = {"٫": ".", "٬": ",", "．": ".", "：": ":", "，": ","}
# The year before each era's first, for calendars that Babel lacks: those of Japan, Taiwan and Thailand.
_ERAS = {"令和": 2018, "平成": 1988, "昭和": 1925, "民國": 1911, "民国": 1911, "พ.ศ.": -543}
_THAI_CENTURY = 2500  # which is left out in "พ.ศ. 68"
_ERA = rf"(?P<era>{any_of(_ERAS)}) ?"
# A lone date in a record is too short to show its language, so these languages' months are tried on it.
_COMMON_LOCALES = ("de", "fr", "es", "it", "pt", "nl")


class _ValueReader(NamedTuple):
    read: Callable[[re.Match[str], Lexicon], Iterator[Value]]
    hint: re.Pattern[str]  # a quick test that most texts fail, which saves trying the pattern
    pattern: re.Pattern[str]


def read_values(text: str, language: str = ENGLISH) -> tuple[Value, ...]:
    """`language` is the language of the whole document. If it is English, a non-Latin script in `text` overrides it."""
    if not text.isascii():
        text = with_ascii_digits(text)
        if language == ENGLISH and _OTHER_SCRIPT.search(text):
            language = language_of(text)
    if language == ENGLISH and not _MAY_HAVE_VALUE.search(text):
        return ()
    lexicon = lexicon_of(language)
    found: list[tuple[int, Value]] = []
    for reader in _readers(lexicon):
        for match in list(reader.pattern.finditer(text)) if reader.hint.search(text) else ():
            for value in reader.read(match, lexicon):
                start, size = match.start(), len(value.text)
                found.append((start, value))
                text = text[:start] + _CONSUMED * size + text[start + size :]
    found += read_amounts(text, lexicon)
    return tuple(value for _, value in sorted(found, key=lambda each: each[0]))


def with_ascii_digits(text: str) -> str:
    """Converts other scripts' digits to ASCII, and keeps the text's length. `Value.text` is in this form."""
    return _OTHER_DIGIT.sub(lambda match: _SEPARATORS.get(match[0]) or str(unicodedata.digit(match[0])), text)


@cache
def _readers(lexicon: Lexicon) -> list[_ValueReader]:
    """In order of precedence: text that one reader has matched is hidden from the later ones."""
    letter = "[a-z]" if lexicon.is_english else LETTER
    not_a_verb = r"(?!(?-i:may|mar|march)\b(?! \d{4}|,? \d\d?(?:st|nd|rd|th)))" if lexicon.is_english else ""
    month = rf"(?<!{letter})(?P<month>{not_a_verb}(?u:{any_of(lexicon.months)})(?!{letter}|\d)\.?)"
    days = rf"(?P<day>{_DAY}){_ORDINAL}(?:{TO}(?P<last>{_DAY}){_ORDINAL})?"
    year = rf"(?:{_ERA})?(?P<year>(?(era)\d{{4}}|{_YEAR}))\b"
    # Elsewhere, "4.3.25" is more often a version.
    after_date = r"(?:(?<=/)|(?<=\d\d\.[01]\d\.))" if lexicon.is_day_first else "(?<=/)"
    path = r"[^\s<>\"'`)\]\u3000-\uffff]"
    readers = [
        (_link, r"://|www\.|@", rf"\b(?:https?://|www\.){path}+|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"),
        (_link, r"\.[a-z]{2}", rf"(?<![\w.-])(?:[a-z0-9-]+\.)+(?:com|org|net|gov|edu|io)\b(?:/{path}*)?"),
        (_date, r"\d[-/.]\d", rf"(?<!\d)(?P<year>{_YEAR})[-/.](?P<month>{_MONTH})[-/.](?P<day>{_DAY})(?:T|(?!\d))"),
        (_date, r"\d\. \d", rf"(?<!\d)(?P<year>{_YEAR})\. (?P<month>{_MONTH})\. (?P<day>{_DAY})\."),
        (
            _date,
            "[月월]",
            rf"(?:(?:{_ERA})?(?P<year>{_YEAR}|{_HAN_NUMBER}|(?(era)(?:\d{{1,3}}|元)|(?!)))[年년] ?)?"
            rf"(?P<month>{_MONTH}|十[一二]?|[一二三四五六七八九])[月월]"
            rf"(?: ?(?P<day>{_DAY}|{_HAN_NUMBER})[日号일])?",
        ),
        (_phone, r"\+\d|\b0\d", r"(?<![\w.,/:-])(?:\+[1-9]|\(?0[1-9](?=\d{0,3}[ .)/-]))(?:[ .()/-]{0,2}\d){7,18}"),
        (_numeric_date, r"\d[-/.]\d", rf"(?<![\d./])({_DAY})([-/.])({_DAY})\2({_YEAR}|{after_date}\d\d)\b"),
        (
            _date,
            r"\d",
            rf"(?<![\w:.,$]){days}(?:\.| of| de)? {month}(?! {_DAY}\b(?![:.]\d))(?:(?:,| del?)? {year})?",
        ),
        (
            _date,
            r" \d",
            rf"{month} (?:the )?(?P<day>{_DAY}){_ORDINAL}\b(?![:.]\d)"
            rf"(?:{TO}(?P<last>{_DAY}){_ORDINAL}\b(?![:.]\d| ?[ap]m))?(?: ?,? {year})?",
        ),
        (_date, r" \d{4}", rf"{month}(?:,| of| del?)? {year}"),
        (_date, r" \d{4}", rf"(?<![\w:.,$]){days}(?:\.| de)? (?P<month>[a-zäçéû]{{3,10}})(?: de)? {year}"),
        (
            _local_phone,
            r"\d[ .-]\d{4}",
            r"(?<![\w.-])(?:(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}|\d{3}-(?!\d\d00)\d{4})(?![\w-])",
        ),
        (_era_year, any_of(_ERAS), rf"{_ERA}(?P<year>\d{{1,4}}|{_HAN_NUMBER}|元)年?"),
        *((clock.read, any_of(lexicon.day_periods), each) for each in clock.patterns(lexicon)),
        (_time, r"\d ?[ap]", rf"(?<![\d:.]){_HOUR}(?:[:.](?P<minute>[0-5]\d))?(?::\d\d)? ?(?P<half>[ap]\.?m\b\.?)"),
        (_time, r":\d", rf"(?<![\d:]){_HOUR}:(?P<minute>[0-5]\d|0)(?::\d\d(?:\.\d+)?Z?)?(?!\d)"),
        (_time, r"\0|o'c", r"(?<![\w:.$])(?P<hour>1[0-2]|[1-9])(?= ?(?:[-–]|to|and|until) ?\0| o'clock)"),
        (_time, "noon|mid", r"\b(?:12 )?(?P<word>noon|midday|midnight)\b"),
    ]
    if not lexicon.is_english:  # "14h30", "14時30分" and "14.30 Uhr"
        joined = rf"(?<![\d:.]){_HOUR}(?: ?(?:h|{clock.HOUR_SIGN}) ?|\.(?=\d\d Uhr))(?P<minute>[0-5]\d)(?![\d%])[分분]?"
        readers.append((_time, r"\d", joined))
    ids = (
        r"(?<![\w.])(?!(?:usd|eur|gbp|chf|(?-i:R[ps]))\d)(?:(?-i:[A-Z]+-)|[a-z]{1,2}-|[a-z][a-z_]*)\d(?:\w|[-.](?=\w*\d))*"
        r"|(?<![\w.])\d+(?:\.\d+){2,}(?<!\.\d{3})\b"
        rf"|(?<![\w.,])\d+(?=-?[a-z])(?!(?:{any_of([*UNITS, *SHORT_SCALES])})\b)"
        rf"(?-i:-?[A-Z][A-Z\d]*\b(?!{letter})|[a-z]+\d\w*)"
    )
    readers.append((_id, r"\d(?<=[a-z_-]\d)|\d[a-z-]|\.\d+\.\d", ids))
    return [
        _ValueReader(read, re.compile(hint, re.I), re.compile(pattern, re.I | re.A)) for read, hint, pattern in readers
    ]


def _link(match: re.Match[str], _: Lexicon) -> Iterator[Value]:
    text = match.group().rstrip(".,;:!?*_")
    yield Value(Kind.LINK, text, key=re.sub(r"^(?:https?://)?(?:www\.)?", "", text.lower()).rstrip("/"))


def _phone(match: re.Match[str], _: Lexicon) -> Iterator[Value]:
    is_date = re.match(rf"{_DAY}([-/.]){_DAY}\1{_YEAR}\b", match.group())
    if not is_date and (phone := phone_at_start(match.group())):
        yield Value(Kind.PHONE, phone[0], key=phone[1])


def _local_phone(match: re.Match[str], _: Lexicon) -> Iterator[Value]:
    """North American digit grouping is proof enough. The numbering plan would reject a made-up number."""
    yield Value(Kind.PHONE, match.group(), key=re.sub(r"\D", "", match.group()).lstrip("0"))


def _date(match: re.Match[str], lexicon: Lexicon) -> Iterator[Value]:
    parts = match.groupdict("")
    name = folded(parts["month"].rstrip("."))
    month = lexicon.months.get(name) or _whole_number(name)
    month = month or next((month_names(each)[name] for each in _COMMON_LOCALES if name in month_names(each)), 0)
    days = [parts.get("day", ""), parts["last"]] if parts.get("last") else [parts.get("day", "")]
    for day in days if month else ():
        reading = _year(parts), month, _whole_number(day)
        yield Value(Kind.DATE, match.group().rstrip("."), readings=(reading,))


def _era_year(match: re.Match[str], _: Lexicon) -> Iterator[Value]:
    yield Value(Kind.AMOUNT, match.group(), float(_year(match.groupdict(""))))


def _year(parts: dict[str, str]) -> int:
    """In the Western calendar, or 0 if there is none. 元 is an era's first year."""
    before, year = _ERAS.get(parts.get("era", ""), 0), 1 if parts["year"] == "元" else _whole_number(parts["year"])
    if before < 0:
        return before + year + _THAI_CENTURY * (year < 100)
    return year if year > before else before + year  # 民國 also ends the name of Korea, before a Western year.


def _whole_number(text: str) -> int:
    """0 for anything but digits or Chinese numerals."""
    if text.isdecimal():
        return int(text)
    return int(lexicon_of("zh").number_in(text) or 0) if re.fullmatch(_HAN_NUMBER, text) else 0


def _numeric_date(match: re.Match[str], lexicon: Lexicon) -> Iterator[Value]:
    first, second, year = int(match[1]), int(match[3]), int(match[4])
    year = year + 2000 if year < 100 else year
    readings = tuple((year, month, day) for month, day in ((first, second), (second, first)) if month <= 12)
    readings = readings[-1:] if lexicon.is_day_first else readings
    yield Value(Kind.DATE, match.group(), readings=readings or ((year, first, second),))


def _time(match: re.Match[str], _: Lexicon) -> Iterator[Value]:
    parts = match.groupdict("")
    hour, minute, half = int(parts.get("hour", 0)), int(parts.get("minute") or 0), parts.get("half", "").lower()
    if "word" in parts:
        hours = [0 if "night" in parts["word"].lower() else 12]
    elif half and hour <= 12:
        hours = [hour % 12 + 12 if half.startswith("p") else hour % 12]
    else:
        hours = [hour % 24] if hour > 12 or parts["hour"].startswith("0") else [hour, (hour + 12) % 24]
    rough = bool(_ROUGH_TIME.search(match.string[max(0, match.start() - _LOOK_BACK) : match.start()]))
    yield Value(Kind.TIME, match.group().rstrip("."), rough=rough, readings=tuple((each, minute) for each in hours))


def _id(match: re.Match[str], _: Lexicon) -> Iterator[Value]:
    yield Value(Kind.ID, match.group(), key=re.sub(r"[\W_]", "", match.group()).lower())
