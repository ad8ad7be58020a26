"""Checks a claim against the JSON fields whose value is yes, no or null."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from doubtline.streams.detect.evidence.index import EvidenceIndex, EvidenceSpan
from doubtline.streams.detect.evidence.passages import Answer, Passage
from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.negation import split_by_negation
from doubtline.streams.detect.text.words import terms, words

_ADMITS_IGNORANCE = phrases(r"\b(?:information|details|unknown|unclear|(?:un|not )(?:specified|listed|stated|known))\b")
_LONG_NAME_WORDS = 4  # A field name this long is matched by its last significant word alone.


@dataclass(frozen=True, slots=True)
class Fields:
    denied: EvidenceSpan | None  # a field that says the opposite
    features: dict[str, float]


@dataclass(frozen=True, slots=True)
class _Mention:
    field: EvidenceSpan
    is_whole: bool  # the claim names the field, and not just one word of its name
    answers: set[Answer]  # what the claim says about the field
    is_in_prose: bool  # other text covers the subject too, and may be the claim's source

    @property
    def answer(self) -> Answer | None:
        return self.field.passage.answer


def read_fields(claim: Statement, pool: EvidenceIndex) -> Fields:
    mentions = list(_mentions(claim, pool))
    agreeing_keys = {
        each.field.passage.key for each in mentions if each.answer in each.answers
    }  # any one record may be meant
    differing = [each for each in mentions if each.field.passage.key not in agreeing_keys]
    fully_named = [each for each in differing if each.is_whole]
    denied = [each for each in fully_named if each.answer != Answer.UNKNOWN]
    features = {
        "field_agrees": bool(agreeing_keys),
        "field_denies": bool(denied),
        "field_unknown": len(denied) < len(fully_named),
        "field_may_differ": len(fully_named) < len(differing),
        "fields_differ": len({each.field.passage.key for each in fully_named}) > 1,
        "field_in_prose": bool(fully_named) and all(each.is_in_prose for each in fully_named),
    }
    return Fields(denied[0].field if denied else None, dict(features))


def _mentions(claim: Statement, pool: EvidenceIndex) -> Iterator[_Mention]:
    fields = [each for each in pool.excerpts if each.passage.answer and pool.telling(each.passage) & claim.terms]
    if not fields:
        return
    affirmed, denied = (frozenset(terms(part)) for part in split_by_negation(claim.text))
    said = claim.terms.union(words(claim.text.lower()))
    for field in fields:
        own = pool.telling(field.passage) & claim.terms
        meanings = {Answer.YES: own & affirmed, Answer.NO: own & denied}
        answers = {answer for answer, reached in meanings.items() if reached}
        answers |= {Answer.UNKNOWN} if _ADMITS_IGNORANCE.search(claim.text) else set()
        is_whole = _is_named(field.passage, said, pool) and not _is_in_another_phrase(own, field.passage, claim, pool)
        yield _Mention(field, is_whole, answers, own <= pool.prose_terms)


def _is_named(field: Passage, said: frozenset[str], pool: EvidenceIndex) -> bool:
    """Whether the words name the field: "pets" names pets_allowed, but "seating" does not name OutdoorSeating.

    Likewise, "take" does not name TakeOut.
    """
    name = field.name.lower().split()
    if not said.isdisjoint(terms(" ".join(first + second for first, second in pairwise(name)))):
        return True
    own = [word for word in name if pool.telling(field).intersection(terms(word))]
    needed = [word for word in own if not word.endswith(("ed", "able"))] or own
    if name and not terms(name[-1]):
        needed.append(name[-1])
    return all(
        said.issuperset(terms(word) or [word]) for word in (needed if len(name) < _LONG_NAME_WORDS else needed[-1:])
    )


def _is_in_another_phrase(own: frozenset[str], field: Passage, claim: Statement, pool: EvidenceIndex) -> bool:
    """If the evidence also has "street food", those words in a claim do not refer to a field on street parking."""
    pairs = [pair for pair in pairwise(terms(claim.text)) if own.intersection(pair)]
    others = [pair for pair in pairs if not field.terms.issuperset(pair)]
    return len(others) == len(pairs) and any(hash(pair) in pool.prose_bigrams for pair in others)
