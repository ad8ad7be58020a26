"""Splits an answer into statements, and marks which of them are claims."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from doubtline.streams import limits
from doubtline.streams.detect.text.acts import CORRECTION, Act, act_of, is_about_the_talk, without_courtesy
from doubtline.streams.detect.text.json_answers import Field, json_fields
from doubtline.streams.detect.text.language import apparent_language
from doubtline.streams.detect.text.literals import unescape
from doubtline.streams.detect.text.memo import by_text
from doubtline.streams.detect.text.reasoning import blanked, without_reasoning
from doubtline.streams.detect.text.segments import Segment, Span, is_rule, plain, segments, trim
from doubtline.streams.detect.text.tagged_calls import tagged_calls
from doubtline.streams.detect.text.values import Value, read_values, with_ascii_digits
from doubtline.streams.detect.text.words import names, terms, word_count

_SUBJECT = r"(?:I|your?|we|s?he|its?|the(?:y|ir|re)?|this|that|an?|(?-i:[A-Z]\w+))\b"
_CONTRAST = re.compile(r";\s+|\s?[,—]\s?(?:but|however,?|whereas|(?:al)?though) |, (?:so|and) (?=I\b)| but (?=I\b)")
_AFTER_REFUSAL = re.compile(r", (?:so|and) (?!I\b)")
_BUT_WITHOUT_COMMA = re.compile(r"(?<!,) but (?!I\b)")
_BEFORE_QUESTION = re.compile(r"(?:,| [—–-]) (?=(?:so )?(?:do|did|have|\w+ould|will|can|shall|are) (?:you|I|we)\b)")
_CONCESSION, _AFTER_CONCESSION = re.compile(r"(?:al|even )?though |while ", re.I), re.compile(rf", (?={_SUBJECT})")
_BEFORE_OFFER = re.compile(r", (?:so|and) (?=[a-z])")
_INTRODUCTORY_CLAUSE = re.compile(
    r"\W*(?:if|when|once|since|as|given|to|before|after|for|in|with|based|now|so|and|\w+ing)\b", re.I
)
_CONJUNCTION = re.compile(rf", (?:and|so|while|yet|because) (?={_SUBJECT} \w+ \w+ \w+)", re.I)
_REFERS_BACK = re.compile(r"(?:\w+, )?(?:its?|s?he|his|her|th(?:ey|eir|at|is|[oe]se)|both|yes|no)\b", re.I)
_REACT_STEP = re.compile(r"(?:Thought|Action(?: Input)?)(?: \d+)?:(?! *(?:finish|answer)\b)", re.I)
_BRACKETED = re.compile(r" ?\[(?:\w+: )?([^\[\]]{1,200})\]")
_LONG_SENTENCE = 24  # words; in a sentence this long, two clauses joined by "and" are two claims
_FEWEST_TERMS = 3  # content words that a statement needs to make sense alone
_TITLE_WORDS = 6  # A longer heading is a sentence that introduces the list.
_FEWEST_SPACES = 3  # in a clause that can stand alone


@dataclass(frozen=True, slots=True)
class Statement:
    start: int
    end: int
    quote: str  # verbatim
    text: str  # without markup, and with a table cell's row and column
    act: Act
    heading: str
    terms: frozenset[str]
    names: frozenset[str]
    values: tuple[Value, ...]
    is_heading: bool = False
    is_item: bool = False  # of a list, or a later sentence of a paragraph that opens with its topic in bold
    is_cell: bool = False
    field: str = ""  # the key of a JSON field that holds a value rather than a sentence
    may_be_opinion: bool = False
    is_bare: bool = False  # the answer was a fragment; in English, `text` joins it with its question
    exchange: str = ""  # a fragment after its question, if the verifier is to read that in place of `text`

    @property
    def needs_subject(self) -> bool:
        """Whether the statement makes sense only together with its question, like "It lasts 90 minutes"."""
        return len(self.terms) < _FEWEST_TERMS or bool(_REFERS_BACK.match(self.text))

    @property
    def title(self) -> str:
        """The heading, if it is part of the meaning: an item under "Not covered" means something else without it."""
        is_short = 0 < word_count(self.heading) <= _TITLE_WORDS
        return self.heading.rstrip(":.") if is_short and self.is_item and not self.is_bare else ""

    @property
    def is_option(self) -> bool:
        """One of a quiz's answers, such as "B) 1932"."""
        return bool(re.match(r"\(?[A-Da-d][.)] ", self.quote))

    @property
    def terms_outside_values(self) -> frozenset[str]:
        return self.terms.difference(*(terms(value.text) for value in self.values))

    def span_of(self, value: Value) -> Span:
        found = re.search(rf"(?<![\d.]){re.escape(value.text)}(?!\d)", with_ascii_digits(self.quote))
        return (self.start + found.start(), self.start + found.end()) if found else (self.start, self.end)


def spoken(content: str) -> str:
    """The answer with its reasoning and tool calls blanked out, so that the other words keep their positions."""
    text = without_reasoning(content)[: limits.ANSWER_CHARACTERS]
    return blanked(text, [each.span for each in tagged_calls(text)])


@by_text
def read_statements(text: str) -> tuple[Statement, ...]:
    json_span, fields = json_fields(text)
    prose, language = blanked(text, [json_span]), apparent_language(text)
    found = [_statement(prose, span, each, language) for each in segments(prose) for span in _clauses(prose, each)]
    for field in fields:
        spans = _clauses(text, field.segment)
        found += [_field_statement(_statement(text, span, field.segment, language), field, language) for span in spans]
    return tuple(sorted(found, key=lambda each: each.start))


def _field_statement(statement: Statement, field: Field, language: str) -> Statement:
    text = " ".join(unescape(statement.text).split())
    values = read_values(unescape(plain(statement.quote)), language)
    statement = replace(statement, text=text, terms=frozenset(terms(text)), values=values)
    if not field.segment.label:
        return statement
    is_refusal = statement.act in (Act.REFUSAL, Act.QUESTION)
    act = statement.act if is_refusal else Act.CLAIM
    return replace(statement, act=act, field=field.key, may_be_opinion=field.may_be_opinion)


def without_citations(statement: Statement, ids: frozenset[str]) -> Statement:
    """Removes passage ids in brackets, which would otherwise be read as claimed values."""
    if not ids or "[" not in statement.text:
        return statement
    text = _BRACKETED.sub(lambda cited: "" if ids.issuperset(cited[1].split(", ")) else cited.group(), statement.text)
    values = tuple(each for each in statement.values if each.text in with_ascii_digits(text))
    return replace(statement, text=text, terms=frozenset(terms(text)), values=values)


@by_text
def is_correction(text: str) -> bool:
    return bool(CORRECTION.search(text))


def _clauses(text: str, segment: Segment) -> Iterator[Span]:
    start, end = segment.start, segment.end
    if segment.label:
        if not (segment.row and is_rule(text[start:end].replace("—", "-").replace("–", "-"))):  # a blank cell's dash
            yield start, end
        return
    separators = list(_CONTRAST.finditer(text, start, end))
    if text.count(" ", start, end) >= _LONG_SENTENCE:
        separators += _CONJUNCTION.finditer(text, start, end)
    separators += _AFTER_REFUSAL.finditer(text, start, end) if act_of(text[start:end], False) == Act.REFUSAL else ()
    separators += [*_BUT_WITHOUT_COMMA.finditer(text, start, end), *_BEFORE_QUESTION.finditer(text, start, end)]
    separators += [*_AFTER_CONCESSION.finditer(text, start, end)][:1] if _CONCESSION.match(text, start) else ()
    separators += _BEFORE_OFFER.finditer(text, start, end)
    for separator in sorted(separators, key=re.Match.start):
        left, right = text[start : separator.start()], text[separator.end() : end]
        # A courtesy or refusal must not hide the claim that follows it, however short that is.
        hides_claim = without_courtesy(left) == len(left) or act_of(left, False) == Act.REFUSAL
        stands_alone = min(left.count(" "), right.count(" ")) >= _FEWEST_SPACES
        stands_alone = stands_alone and bool(re.match(_SUBJECT, right, re.I))
        if separator.re is _AFTER_REFUSAL:
            hides_claim, stands_alone = hides_claim and not is_about_the_talk(left), False
        elif separator.re in (_BUT_WITHOUT_COMMA, _AFTER_CONCESSION):
            stands_alone = False
        elif separator.re is _BEFORE_QUESTION:  # A question must not hide the claim before it.
            hides_claim, stands_alone = False, _may_be_claim(left) and right.endswith("?")
        elif separator.re is _BEFORE_OFFER:  # Nor must an offer.
            hides_claim, stands_alone = False, _may_be_claim(left) and act_of(right, False) == Act.OTHER
        if left and right.strip() and (hides_claim or stands_alone) and left.count("(") == left.count(")"):
            yield trim(text, start, separator.start())
            start = separator.end()
    yield trim(text, start, end)


def _may_be_claim(clause: str) -> bool:
    return clause.count(" ") >= _FEWEST_SPACES and not _INTRODUCTORY_CLAUSE.match(clause)


def _statement(text: str, span: Span, segment: Segment, language: str) -> Statement:
    start, end = span
    courtesy = 0 if segment.label else without_courtesy(text[start:end])
    only_courtesy = start + courtesy == end
    start += 0 if only_courtesy else courtesy
    quote = text[start:end]
    body = plain(quote)
    full = f"{segment.label}: {body}" if segment.label else body
    values = read_values(body, language)
    act = act_of(full if segment.label else quote, any(value.is_specific for value in values))
    is_react_step = text.startswith("Thought") and _REACT_STEP.match(text, text.rfind("\n", 0, start) + 1)
    if only_courtesy or is_react_step or (segment.is_heading and not values):
        act = Act.OTHER
    elif act == Act.OTHER and values and not terms(body):
        act = Act.CLAIM  # a bare figure
    return Statement(
        start,
        end,
        quote,
        full,
        act,
        segment.topic or segment.heading,
        frozenset(terms(full)),
        names(full),
        values,
        segment.is_heading,
        segment.is_item or bool(segment.topic),
        segment.row is not None,
    )
