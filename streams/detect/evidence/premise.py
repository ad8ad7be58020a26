"""Chooses the evidence that the verifier reads beside one claim, and writes it out as a premise."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from heapq import nlargest
from itertools import groupby
from typing import NamedTuple

from doubtline.streams.detect.evidence.index import EvidenceIndex, EvidenceSpan, full_stop, length
from doubtline.streams.detect.evidence.passages import Passage
from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import backs, comparable
from doubtline.streams.detect.text.language import ENGLISH
from doubtline.streams.detect.text.values import Kind, Value, read_values
from doubtline.streams.detect.text.words import UNSPACED, terms, word_count, words

# These sizes are in words. The model's run time is proportional to them.
SMALL_DATA = 130  # Data up to this size is read whole, since a search by words misses that "sunny" denies "snowing".
_RELEVANT_FIELDS = 105  # the budget for one record's fields that are relevant to the claim
_OTHER_FIELDS = 28  # A record's other fields are added only up to this total.
_TRANSLATED_SCALE = 2  # multiplies the sizes for evidence in another language, which shared words cannot find
_OPAQUE = re.compile(
    r"^[\w ]*: (?:\w+://\S+|\d{10,}|unknown)$|^[\w ]*\bid: \d+$"
)  # a link, a timestamp, a null or a row's id
_NAME_AND_VALUE = re.compile(r"\b(?:name|key|label): ([^,;]{0,60}), value:")
_PROHIBITION = phrases(
    r"^(?:please )?(?:do not|don't|never) (?!(?:be|forget|hesitate|miss|mind|worry|\w+[^e]ed|have|know)\b)"
)
_PRONOUN = re.compile(r"(?:Its?|They|Their|She|He|His|Her) ")
_CONTINUATIONS = 2
_SHORTLIST = 150  # sentences and records; with more, a quick count of shared terms picks those to rank
_VALUE_WEIGHT = 2  # In that count, a shared value is worth this many terms.
_SHORT_ANSWER = 5  # words, up to which a claim such as "No, never" needs its question
_HEADING_WORDS = 8  # A longer one would cost more than it tells.
_NGRAM_SIZE = 4  # characters
_SPEAKERS = {"system": "Instructions", "user": "User"}
_FIRST_UNSPACED = min(UNSPACED.replace("-", ""))


class PremiseSize(NamedTuple):
    """The length in words up to which each kind of passage is still added."""

    covering: int  # passages that each cover a new part of the claim
    fill: int  # the next closest, which cover nothing new
    neighbours: int  # the sentences around the closest, which say who "he" is


SHORT, LONG = PremiseSize(105, 60, 85), PremiseSize(200, 190, 260)


class Languages(NamedTuple):
    answer: str
    evidence: str

    @property
    def is_english(self) -> bool:
        return self.answer == self.evidence == ENGLISH

    @property
    def is_translated(self) -> bool:
        return self.answer != self.evidence


class _Relevance(IntEnum):
    """How relevant a record's field is to a claim, from most to least."""

    NAMED = 0  # the claim has its name or its value
    WORDS = 1  # it may say what the record is about
    COMPARABLE = 2  # it has a value of the same kind as the claim's
    OTHER = 3
    OPAQUE = 4


@dataclass(frozen=True, slots=True)
class Premise:
    text: str
    spans: tuple[EvidenceSpan, ...]  # closest first; a JSON record is one span
    unread_alike: int = 0  # records with the same fields as the closest, for which there was no room
    is_whole: bool = False  # it holds all that was retrieved or returned for the answer


def grams(text: str) -> frozenset[str]:
    """Character n-grams of the words, which match despite the endings and compounds of any language."""
    found: set[str] = set()
    for word in words(text.casefold()):
        size = 2 if word[0] >= _FIRST_UNSPACED else _NGRAM_SIZE
        found.update(word[start : start + size] for start in range(max(1, len(word) - size + 1)))
    return frozenset(found)


def novelty(claim: str, spans: Iterable[EvidenceSpan]) -> float:
    """The share of the claim's character n-grams that the evidence lacks. They cross words, so word order counts."""
    size = 2 if word_count(claim) > 2 * len(claim.split()) else _NGRAM_SIZE  # a script with no spaces
    own, known = (" ".join(each.casefold().split()) for each in (claim, " ".join(one.passage.text for one in spans)))
    runs = {own[start : start + size] for start in range(len(own) - size + 1)}
    return sum(run not in known for run in runs) / max(1, len(runs))


class PremiseBuilder:
    """Builds the premises for one answer's claims. `fresh` is what was retrieved or returned for that answer."""

    def __init__(
        self, evidence: EvidenceIndex, fresh: Iterable[EvidenceSpan], question: str, language: Languages
    ) -> None:
        self._evidence, self._question, self._uses_ngrams = evidence, question, not language.is_english
        self._fresh = {id(each) for each in fresh}
        self._scale = _TRANSLATED_SCALE if language.is_translated else 1

    @cached_property
    def _units(self) -> list[list[EvidenceSpan]]:
        """Each sentence alone, and the fields of each record together, in the order in which they were written."""
        units: dict[object, list[EvidenceSpan]] = {}
        for span in self._evidence.excerpts:
            record = span.passage.record
            units.setdefault((span.source, record) if record else id(span), []).append(span)
        return list(units.values())

    @cached_property
    def _whole(self) -> list[EvidenceSpan]:
        return [self._joined(unit, unit) for unit in self._units]

    @cached_property
    def _small_data(self) -> list[int]:
        places = [place for place, unit in enumerate(self._units) if id(unit[0]) in self._fresh]
        size = sum(length(self._whole[place].passage.text) for place in places)
        return places if size <= SMALL_DATA * self._scale else []

    @cached_property
    def _index(self) -> EvidenceIndex:
        return EvidenceIndex(self._whole)

    def _shortlist(self, claim: Statement, about: frozenset[str]) -> Iterable[int]:
        """The indexes of the units that are worth trimming and ranking for this claim, and of their neighbours."""
        if len(self._units) <= _SHORTLIST:
            return range(len(self._units))
        shared = [len(each.passage.terms & claim.terms) + len(each.passage.terms & about) / 3 for each in self._whole]
        for value in claim.values:
            for place in set(self._index.backing(value)):
                shared[place] += _VALUE_WEIGHT
        best = nlargest(_SHORTLIST // 3, range(len(shared)), key=shared.__getitem__)
        around = {place + step for place in best for step in (-1, 0, 1) if 0 <= place + step < len(shared)}
        return sorted(around.union(self._small_data))

    def build(self, claim: Statement, about: frozenset[str], size: PremiseSize = SHORT) -> Premise:
        matched = replace(claim, terms=claim.terms.union(terms(claim.title)), values=claim.values + _naming(claim))
        if self._uses_ngrams:
            matched, about = replace(matched, terms=grams(f"{claim.title} {claim.text}")), grams(self._question)
        small, units = set(self._small_data), self._units
        spans = {
            place: self._whole[place]
            if place in small or len(units[place]) == 1
            else self._joined(_worth_showing(units[place], claim), units[place])
            for place in self._shortlist(matched, about)
        }
        place_of = {id(span): place for place, span in spans.items()}
        covering, fill = size.covering * self._scale, size.fill * self._scale**2
        closest = EvidenceIndex(spans.values()).closest(matched, about, covering, fill)
        places = list(dict.fromkeys([*(place_of[id(span)] for span in closest), *self._small_data]))
        used = sum(length(spans[place].passage.text) for place in places)
        for place in _neighbours(spans, places[0]) if places else ():
            if place not in places and (used := used + length(spans[place].passage.text)) <= size.neighbours:
                places.append(place)
        places += [each for each in _continuations(spans, places, claim) if each not in places][:_CONTINUATIONS]
        text = self.text_of(claim, (spans[place] for place in sorted(places)))
        return Premise(text, tuple(spans[place] for place in places), self._unread_alike(places), bool(small))

    def _unread_alike(self, places: list[int]) -> int:
        names = self._field_names
        if not (places and names[places[0]]):
            return 0
        return names.count(names[places[0]]) - sum(names[place] == names[places[0]] for place in places)

    @cached_property
    def _field_names(self) -> list[frozenset[str]]:
        return [frozenset(each.passage.name for each in unit if each.passage.record) for unit in self._units]

    def text_of(self, claim: Statement, spans: Iterable[EvidenceSpan]) -> str:
        # The multilingual model doubts whatever the premise asks about, so only short claims get the question.
        needs_question = word_count(claim.text) <= _SHORT_ANSWER and not claim.exchange
        asked = self._question if needs_question or not self._uses_ngrams else ""
        text = written(each for each in spans if each.role != "user" or each.passage.text not in asked)
        return " ".join(filter(None, [text, asked and f"User: {asked}"])) or "Nothing is known."

    def _joined(self, shown: list[EvidenceSpan], fields: list[EvidenceSpan]) -> EvidenceSpan:
        passages = [each.passage for each in shown]
        passage = passages[0]
        if record := passage.record:
            body = _NAME_AND_VALUE.sub(r"\1:", "; ".join(each.field for each in passages))
            passage = Passage(
                (len(fields) > 1 and record.quote) or passage.quote,
                f"{record.path}: {body}." if record.path else f"{body}.",
                frozenset[str]().union(*(each.terms for each in passages)),
                frozenset(),
                tuple(value for each in passages for value in each.values),
                passage.nearby,
                record=record,
            )
        elif ", value:" in passage.text:
            passage = replace(passage, text=_NAME_AND_VALUE.sub(r"\1:", passage.text))
        if self._uses_ngrams:
            passage = replace(passage, terms=grams(passage.text), nearby=frozenset())
        return replace(shown[0], passage=passage)


def _naming(claim: Statement) -> tuple[Value, ...]:
    """The values that say what a claim is about, such as the id in a cell's row."""
    return read_values(claim.text.rpartition(": ")[0] if claim.is_cell else claim.title)


def _worth_showing(fields: list[EvidenceSpan], claim: Statement) -> list[EvidenceSpan]:
    """The fields that the claim mentions, and as many others as there is room for."""
    ranked = sorted((_relevance(each.passage, claim), place) for place, each in enumerate(fields))
    kept: list[int] = []
    used = 0
    for relevance, place in ranked:
        used += length(fields[place].passage.field)
        room = {_Relevance.NAMED: _RELEVANT_FIELDS, _Relevance.OPAQUE: 0}.get(relevance, _OTHER_FIELDS)
        if used <= room or not kept:
            kept.append(place)
    return [fields[place] for place in sorted(kept)]


def _relevance(field: Passage, claim: Statement) -> _Relevance:
    if any(backs(known, stated) for known in field.values for stated in claim.values):
        return _Relevance.NAMED
    if _OPAQUE.search(field.field):
        is_asked_for = field.key & claim.terms or any(stated.kind in (Kind.ID, Kind.LINK) for stated in claim.values)
        return _Relevance.NAMED if is_asked_for else _Relevance.OPAQUE
    if not claim.terms.isdisjoint(field.key.union(terms(field.field))):
        return _Relevance.NAMED
    if not field.values and not field.answer:
        return _Relevance.WORDS
    is_comparable = any(comparable(known, stated) for known in field.values for stated in claim.values)
    return _Relevance.COMPARABLE if is_comparable else _Relevance.OTHER


def _neighbours(spans: Mapping[int, EvidenceSpan], place: int) -> Iterator[int]:
    closest = spans[place]
    if closest.is_retrieved and not closest.passage.record:
        for other in (place - 1, place + 1):
            if other in spans and spans[other].source == closest.source and spans[other].is_retrieved:
                yield other


def _continuations(spans: Mapping[int, EvidenceSpan], places: list[int], claim: Statement) -> Iterator[int]:
    """After "A SEV2 is a partial outage", "It must be answered in 15 minutes" may be what refutes the claim."""
    for place in places:
        if (following := spans.get(place + 1)) and following.source == spans[place].source and following.is_retrieved:
            known = following.passage.values
            has_rival = any(
                comparable(each, stated) and not backs(each, stated) for each in known for stated in claim.values
            )
            if has_rival and _PRONOUN.match(following.passage.text):
                yield place + 1


def written(spans: Iterable[EvidenceSpan]) -> str:
    """The spans as one text. Each group of spans starts with the name of its speaker or tool."""
    parts = []
    for (speaker, _), run in groupby(spans, key=lambda each: (_speaker(each), each.role == "tool" and each.source)):
        parts += [f"{speaker}:", *_under_headings(run)]
    return " ".join(parts)


def _under_headings(spans: Iterable[EvidenceSpan]) -> Iterator[str]:
    """Without its heading, a sentence from one section reads as part of the section before it."""
    shown: tuple[str, ...] = ()
    for span in spans:
        heading = span.passage.heading
        if heading not in shown and 0 < word_count(heading) <= _HEADING_WORDS:
            yield f"{heading.rstrip(':.')}:"
        yield _as_statement(span)
        shown = heading, span.passage.text


def _as_statement(span: EvidenceSpan) -> str:
    """Rewords a prohibition, since the model reads "Do not crush them" as saying that they can be crushed."""
    text = full_stop(span.passage.text)
    return text if span.role == "user" else _PROHIBITION.sub("You are not allowed to ", text)


def _speaker(span: EvidenceSpan) -> str:
    tool = span.source.partition("(")[2].rstrip(")").replace("_", " ")  # as in "turn 3 (get_order result)"
    return f"Tool {tool}".strip() if span.role in ("tool", "call") else _SPEAKERS.get(span.role, "Source")
