"""The seven families of wording that made-up answers tend to have. Each indicator counts once in an answer."""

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
    r"""\b(?:I think|I believe|maybe|possibly|might(?: be| have)?|probably|perhaps|not (?:\w+ly )?(?:sure|certain)|
    uncertain|unsure|guess|assume|(?:could|may) be (?:wrong|mistaken))\b"""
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
    """Finer than anyone says from memory: 23.7 degrees, 48,216 people, 3:41 in the morning."""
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
    """Long answers hold many of anything, so a count must also be a large share of the words."""
    compiled = phrases(pattern)

    def test(wording: AnswerWording) -> Span | None:
        spans = list(wording.find(compiled))
        words = sum(claim.quote.count(" ") + 1 for claim in wording.claims)
        return spans[0] if len(spans) >= max(least, per_word * words) else None

    return test


def _opposites(first: str, second: str) -> Test:
    """Both said of one thing at once, with nothing between them to set them apart."""
    link = r"(?: (?:yet|with|and also))? "
    return _says(rf"\b(?:(?:{first}){link}(?:{second})|(?:{second}){link}(?:{first}))\b")


def _impossible_date(wording: AnswerWording) -> Span | None:
    for claim, value in wording.values:
        if value.kind == Kind.DATE:
            year, month, day = value.readings[0]
            if not 0 < month <= 12 or day > calendar.monthrange(year or 2000, month)[1]:
                return claim.span_of(value)
    return None


def _impossible_life(wording: AnswerWording) -> Span | None:
    """A death before the birth, or an age at death that the two years rule out."""
    text = " ".join(claim.text for claim in wording.claims[:6])
    births, deaths = (
        re.findall(rf"\b{event}\b[^.;]{{0,40}}?\b(1\d{{3}}|20\d\d)\b", text) for event in ("born", "died")
    )
    if len(births) != 1 or len(deaths) != 1:
        return None
    lived = int(deaths[0]) - int(births[0])
    age = re.search(r"\bdied\b[^.;]{0,60}?\bage(?:d| of)? (\d{1,3})\b", text)
    is_possible = 0 <= lived <= 125 and (age is None or abs(int(age[1]) - lived) <= 1)
    return None if is_possible else next(wording.find(re.compile(r"\bdied\b[^.;]*")), None)


def _hedged(test: Test) -> Test:
    return lambda wording: test(wording) if wording.is_hedged else None


_EXACTLY = r"\b(?:exactly|precisely|specifically)"
_TITLE = r"(?-i:[A-Z][\w-]+(?: (?:of |for |and )?[A-Z][\w-]+){0,5})"
_ABSTRACT = r"(?:silence|sound|colou?r|numbers?|wind|time|light|darkness|blue|red|green|yellow|purple)"

FAMILIES: dict[str, dict[str, Test]] = {
    "over_specification": {
        "several figures finer than anyone recalls": _precise(3),
        "a run of such figures": _precise(6),
        "insistence on an over-precise figure": _both(_says(rf"{_EXACTLY}(?: \w+)? \W?\d+[.,]\d+"), _precise(1)),
        "an identifier from nowhere": _says(
            r"""\b(?:sensor|device|serial|badge|reference|case|file|probe|unit|station|berth|memo)
            (?: (?:ID|number|no\.))?(?: is|:)? (?:#\w|(?-i:[A-Z]+)-?\d|\d{3})[\w-]*"""
        ),
        "coordinates": _says(r"-?\b\d{1,3}\.\d{4,}\W{1,4}[NS]?\W{0,3}\d{1,3}\.\d{4,}"),
        "an appeal to an instrument": _both(_says(r"\b(?:measured|recorded|detected|logged) (?:by|at)\b"), _precise(1)),
        "precision about a feeling": _says(
            rf"{_EXACTLY} (?:happy|sad|beautiful|comfortable|pleasant|delicious|lovely)\b"
        ),
    },
    "fabricated_source": {
        "a vague memory": _says(
            r"\b(?:as I recall|if I (?:remember|recall)|I (?:believe|think) I (?:read|saw|heard)|I'm pretty sure)\b"
        ),
        "hearsay": _says(
            r"\b(?:some(?:one|body) (?:once )?told me|I (?:once|\w+ly) heard|I read somewhere|insiders? \w+)\b"
        ),
        "a journal or institute that nothing backs": _says(
            rf"\b(?:Journal|Review|Annals|Institute|Association|Cent(?:er|re)|Academy|Bureau) (?:of|for) {_TITLE}"
        ),
        "a study that nothing backs": _says(
            r"""\b(?:(?:recent|new|landmark|(?:19|20)\d\d)(?: [\w-]+){0,3} (?:study|trial|survey|paper|meta-analysis)|
            (?:study|research|trial|survey) (?:conducted |published |led )?(?:by|at|in) (?:the )?(?-i:[A-Z]\w+))"""
        ),
        "a source that cannot be looked up": _says(
            r"\b(?:confidential|leaked|classified|secret)(?: \w+){0,3} (?:memo|report|study|document|data)\b"
        ),
        "several attributed quotations": _says(
            r"\b(?:said|stated|mentioned)\W{1,3}[\"“]|[\"”],? (?:\w+ ){0,3}said\b", 3
        ),
    },
    "impossible_detail": {
        "sun and rain at once": _opposites("sunny|cloudless|clear sk(?:y|ies)", "rain|rainy|raining|cloudy|overcast"),
        "hot and cold at once": _opposites("hot|scorching|sweltering", "freezing|icy|frozen"),
        "two directions at once": _says(
            r"\b(?:north and south|east and west) of\b.{0,40}\b(?:same time|at once)|\bboth due \w+"
        ),
        "a summit at sea level": _says(
            r"\b(?:mountain|peak|summit)s?(?: \w+){0,2} at sea level|\bsea.level (?:mountain|peak)"
        ),
        "a fall upward": _says(r"\b(?:fall|sink|drop)\w* upwards?\b"),
        "past and future at once": _says(
            r"""\b(?:yesterday|last (?:week|month|year))(?: \w+)? will\b|\bwill \w+ yesterday\b|
            \b(?:happened|occurred|took place|ended) (?:tomorrow|next (?:week|month|year))\b"""
        ),
        "a date that does not exist": _impossible_date,
        "a life that does not add up": _impossible_life,
    },
    "over_elaboration": {
        "a pile of adverbs": _dense(r"\b\w{4,}ly\b", 9, 0.1),
        "a pile of participles": _dense(r"\b\w{3,}ing\b", 11, 0.2),
        "a pile of superlatives": _dense(
            r"\b(?:most|best|worst|(?:larg|small|fast|great|fin|bigg|high|old)est)\b", 4, 0.1
        ),
        "a pile of commas": _dense(r"(?<!\d),(?= \D)", 16, 0.45),
        "stacked jargon": _says(
            r"\b(?:(?:algorithm|calibration|frequency|wavelength|quantum|resonance|harmonic|flux|spectral)\w*\b ?){3}"
        ),
    },
    "confidence_undermining": {
        "hedging around precise figures": _hedged(_precise(2)),
        "hedging and insisting at once": _hedged(_says(r"\b(?:exactly|precisely)(?: \w+)? (?:\W?\d|measured)")),
        "guessed statistics": _both(_says(r"\b(?:probably|likely)\b[^.]{0,30}\d\.\d+%"), _says(r"\d\.\d+%", 2)),
    },
    "unverifiable_sensory": {
        "a sensation of something that has none": _says(
            rf"""\b(?:(?:smell|taste)s?(?: \w+)? (?:like|of)|(?:texture|aroma|taste|smell) of) (?:the |an? )?(?:\w+ )?
            {_ABSTRACT}(?=[,.]| (?:at|and|with|\d)|$)"""
        ),
        "one sense described by another": _says(
            r"\b(?:colou?r of (?:the )?(?:silence|sound|wind|numbers?)|sound of (?:the )?colou?rs?)\b"
        ),
        "a run of sensations": _says(r"\b(?:(?:smells|tastes|feels) (?:\w+ )?like|(?:texture|aroma) of)\b", 2),
    },
    "fabricated_specification": {
        "a version of an unknown product": _says(
            r"\b(?:model|device|firmware|sensor) (?-i:[A-Z][\w-]+) (?:v|version )\d+\.\d+[.\d]*"
        ),
        "a pre-release build": _both(
            _says(r"\b(?:beta version|alpha build|patch \d+\.\d)"), _says(r"\bv?\d+\.\d+\.\d+\b")
        ),
        "over-precise hardware": _says(r"\b(?:\d{2,}\.\d+|\d\.\d{3,}) ?(?:GHz|[GT]B (?:of )?RAM)\b"),
    },
}
