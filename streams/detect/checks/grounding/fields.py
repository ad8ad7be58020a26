"""A claim against the JSON fields that only affirm, deny or are null."""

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


@dataclass(frozen=True, slots=True)
class Fields:
    denied: EvidenceSpan | None  # a field that says the opposite
    features: dict[str, float]


@dataclass(frozen=True, slots=True)
class _Mention:
    field: EvidenceSpan
    is_whole: bool  # and not just one word of its name
    answers: set[Answer]  # what the claim says of it
    is_in_prose: bool  # other text speaks of it too, and may be what the claim rests on

    @property
    def answer(self) -> Answer | None:
        return self.field.passage.answer


def read_fields(claim: Statement, pool: EvidenceIndex) -> Fields:
    mentions = list(_mentions(claim, pool))
    right = {each.field.passage.key for each in mentions if each.answer in each.answers}  # any one record may be meant
    wrong = [each for each in mentions if each.field.passage.key not in right]
    sure = [each for each in wrong if each.is_whole]
    denied = [each for each in sure if each.answer != Answer.UNKNOWN]
    features = {
        "field_agrees": bool(right),
        "field_denies": bool(denied),
        "field_unknown": len(denied) < len(sure),
        "field_may_differ": len(sure) < len(wrong),
        "fields_differ": len({each.field.passage.key for each in sure}) > 1,
        "field_in_prose": bool(sure) and all(each.is_in_prose for each in sure),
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
    """ "Seating" does not name OutdoorSeating, nor "take" TakeOut. But "pets" names pets_allowed."""
    name = field.name.lower().split()
    if not said.isdisjoint(terms(" ".join(first + second for first, second in pairwise(name)))):
        return True
    own = [word for word in name if pool.telling(field).intersection(terms(word))]
    needed = [word for word in own if not word.endswith(("ed", "able"))] or own
    if name and not terms(name[-1]):
        needed.append(name[-1])
    return all(said.issuperset(terms(word) or [word]) for word in (needed if len(name) < 4 else needed[-1:]))


def _is_in_another_phrase(own: frozenset[str], field: Passage, claim: Statement, pool: EvidenceIndex) -> bool:
    """The "street" of "street food" is not that of a field on street parking, if the evidence has both."""
    pairs = [pair for pair in pairwise(terms(claim.text)) if own.intersection(pair)]
    others = [pair for pair in pairs if not field.terms.issuperset(pair)]
    return len(others) == len(pairs) and any(hash(pair) in pool.prose_bigrams for pair in others)
