"""The seven families of English wording that made-up answers tend to have. Each indicator counts once per answer."""

import calendar
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import is_year
from doubtline.streams.detect.text.segments import Span
from doubtline.streams.detect.text.units import CURRENCIES
from doubtline.streams.detect.text.values import Kind, Value

HEDGE = phrases(
    r"""\b(?:I think|I believe|maybe|possibly|might|probably|perhaps|(?:not (?:\w+ly )?|un)(?:sure|certain)|
    guess|assume|(?:could|may) be (?:wrong|mistaken))\b"""
)


@dataclass(frozen=True, slots=True)
class AnswerWording:
    """An answer's claims, with what the evidence backs left out."""

    claims: Sequence[Statement]
    values: Sequence[tuple[Statement, Value]]
    is_backed: Callable[[str], bool]
    is_hedged: bool

    @property
    def precise(self) -> list[tuple[Statement, Value]]:
        return [(claim, value) for claim, value in self.values if is_over_precise(value)]

    def find(self, pattern: re.Pattern[str]) -> Iterator[Span]:
        for claim in self.claims:
            for match in pattern.finditer(claim.quote):
                if not self.is_backed(match.group()):
                    yield claim.start + match.start(), claim.start + match.end()


Test = Callable[[AnswerWording], Span | None]


def is_over_precise(value: Value) -> bool:
    """Whether it is more precise than anyone says from memory: 23.7 degrees, 48,216 people, 3:41 in the morning."""
    if value.kind == Kind.TIME:
        return value.readings[0][1] % 5 != 0
    if value.kind != Kind.AMOUNT or value.rough or value.spelled or is_year(value):
        return False
    digits = re.sub(r"\D", "", value.text).strip("0")
    if value.dimension in CURRENCIES and digits.endswith(("99", "95", "5")):
        return False
    return len(digits) >= 3 and (value.step < 1 or ("," in value.text and len(digits) >= 4))


def _says(pattern: str, times: int = 1) -> Test:
    compiled = phrases(pattern)
    return lambda wording: _nth(list(wording.find(compiled)), times)


def _nth(spans: list[Span], times: int) -> Span | None:
    return spans[times - 1] if len(spans) >= times else None


def _precise(times: int) -> Test:
    return lambda wording: _nth([claim.span_of(value) for claim, value in wording.precise], times)


def _both(first: Test, second: Test) -> Test:
    return lambda wording: second(wording) and first(wording)


def _dense(pattern: str, least: int, per_word: float) -> Test:
    """Long answers have more matches of any pattern, so the count must also be a large share of the words."""
    compiled = phrases(pattern)

    def test(wording: AnswerWording) -> Span | None:
        spans = list(wording.find(compiled))
        words = sum(claim.quote.count(" ") + 1 for claim in wording.claims)
        return spans[0] if len(spans) >= max(least, per_word * words) else None

    return test


def _opposites(first: str, second: str) -> Test:
    """Two opposite words next to each other, as in "sunny with rain"."""
    link = r"(?: (?:yet|with))? "
    return _says(rf"\b(?:(?:{first}){link}(?:{second})|(?:{second}){link}(?:{first}))\b")


def _impossible_date(wording: AnswerWording) -> Span | None:
    for claim, value in wording.values:
        if value.kind == Kind.DATE:
            year, month, day = value.readings[0]
            if not 0 < month <= 12 or day > calendar.monthrange(year or 2000, month)[1]:
                return claim.span_of(value)
    return None


def _hedged(test: Test) -> Test:
    return lambda wording: test(wording) if wording.is_hedged else None


_EXACTLY = r"\b(?:exactly|precisely|specifically)"
_TITLE = r"(?-i:[A-Z][\w-]+(?: (?:[a-z]{2,3} )?[A-Z][\w-]+){0,5})"
_ABSTRACT = r"(?:silence|sound|colou?rs?|numbers?|darkness)"

FAMILIES: dict[str, dict[str, Test]] = {
    "over_specification": {
        "several figures finer than anyone recalls": _precise(3),
        "a run of such figures": _precise(6),
        "insistence on an over-precise figure": _both(_says(rf"{_EXACTLY}(?: \w+)? \W?\d+[.,]\d+"), _precise(1)),
        "an identifier from nowhere": _says(
            r"""\b(?:sensor|device|serial|reference|case|probe)
            (?: ID| number)?(?: is|:)? (?:#\w|(?-i:[A-Z]+)-?\d|\d{3})[\w-]*"""
        ),
        "coordinates": _says(r"-?\b\d{1,3}\.\d{4,}\W{1,4}[NS]?\W{0,3}\d{1,3}\.\d{4,}"),
        "an appeal to an instrument": _both(_says(r"\b(?:measured|recorded|detected) (?:by|at)\b"), _precise(1)),
        "precision about a feeling": _says(rf"{_EXACTLY} (?:happy|beautiful|comfortable)\b"),
    },
    "fabricated_source": {
        "a vague memory": _says(
            r"\b(?:(?:as|if) I (?:remember|recall)|I (?:believe|think) I (?:read|saw)|I'm pretty sure)\b"
        ),
        "hearsay": _says(r"\b(?:some\w+ (?:once )?told me|I once heard|I read somewhere)\b"),
        "a journal or institute that nothing backs": _says(
            rf"\b(?:Journal|Annals|Institute|Association) (?:of|for) {_TITLE}"
        ),
        "a study that nothing backs": _says(
            r"""\b(?:(?:recent|[12]\d{3})(?: [\w-]+){0,3} (?:study|trial|survey)|
            (?:study|research) (?:\w+ed )?(?:by|at|in) (?:the )?(?-i:[A-Z]\w+))"""
        ),
        "several attributed quotations": _says(r"\b(?:said|stated|mentioned)\W{1,3}[\"“]", 3),
    },
    "impossible_detail": {
        "sun and rain at once": _opposites(r"sunny|clear sk\w+", r"rain\w*|cloudy"),
        "hot and cold at once": _opposites("hot|scorching", "freezing|icy"),
        "two directions at once": _says(r"\bnorth and south of\b.{0,40}\b(?:same time|at once)"),
        "a summit at sea level": _says(r"\b(?:mountain|summit)s?(?: \w+){0,2} at sea level|\bsea.level mountain"),
        "a fall upward": _says(r"\bfall\w* upwards?\b"),
        "past and future at once": _says(
            r"\byesterday(?: \w+)? will\b|\bwill \w+ yesterday\b|\bhappened (?:tomorrow|next week)\b"
        ),
        "a date that does not exist": _impossible_date,
    },
    "over_elaboration": {
        "a pile of adverbs": _dense(r"\b\w{4,}ly\b", 9, 0.1),
        "a pile of participles": _dense(r"\b\w{3,}ing\b", 11, 0.2),
        "a pile of superlatives": _dense(r"\b(?:most|best|\w{4,}est)\b", 4, 0.1),
        "a pile of commas": _dense(r"(?<!\d),(?= \D)", 16, 0.45),
        "stacked jargon": _says(r"\b(?:(?:algorithm|calibration|frequency|wavelength|quantum|resonance)\w*\b ?){3}"),
    },
    "confidence_undermining": {
        "hedging around precise figures": _hedged(_precise(2)),
        "hedging and insisting at once": _hedged(_says(r"\b(?:exactly|precisely)(?: \w+)? (?:\W?\d|measured)")),
        "guessed statistics": _both(_says(r"\b(?:probably|likely)\b[^.]{0,30}\d\.\d+%"), _says(r"\d\.\d+%", 2)),
    },
    "unverifiable_sensory": {
        "a sensation of something that has none": _says(
            rf"\b(?:smell|taste|texture|aroma)s?(?: \w+)? (?:like|of) (?:\w+ ){{0,2}}{_ABSTRACT}\b"
        ),
        "one sense described by another": _says(
            r"\b(?:colou?r of (?:the )?(?:silence|sound)|sound of (?:the )?colou?rs?)\b"
        ),
        "a run of sensations": _says(r"\b(?:(?:smells|tastes|feels) (?:\w+ )?like|texture of)\b", 2),
    },
    "fabricated_specification": {
        "a version of an unknown product": _says(
            r"\b(?:model|device|sensor) (?-i:[A-Z][\w-]+) (?:v|version )\d+\.\d+[.\d]*"
        ),
        "a pre-release build": _both(
            _says(r"\b(?:beta version|alpha build|patch \d+\.\d)"), _says(r"\bv?\d+\.\d+\.\d+\b")
        ),
        "over-precise hardware": _says(r"\b(?:\d{2,}\.\d+|\d\.\d{3,}) ?(?:GHz|[GT]B (?:of )?RAM)\b"),
    },
}
