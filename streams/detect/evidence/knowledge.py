"""Looks each claim up in the knowledge store, and turns the chunks on its subject into evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from doubtline.streams.detect.evidence.index import EvidenceSpan, excerpts_of
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import comparable
from doubtline.streams.detect.text.values import read_values
from doubtline.streams.detect.text.words import terms
from doubtline.streams.ports.knowledge import Hit, KnowledgeSnapshot

_MIN_RELEVANCE = 0.33  # A chunk with less is about another subject.
_MIN_RELEVANCE_ALONE = 0.5  # for a claim that is searched without its question
_MIN_SHARE_OF_BEST = 0.6  # of the best hit's relevance


def look_up(
    snapshot: KnowledgeSnapshot, claims: Sequence[Statement], question: str, count: int, turn: int
) -> dict[Statement, list[EvidenceSpan]]:
    # Very short claims are skipped, since "None at all" would seem to contradict any chunk.
    claims = [each for each in claims if len(each.terms) > 1 or each.values]
    found = {}
    for claim, hits in zip(claims, _search(snapshot, claims, question, count), strict=True):
        threshold = max(_MIN_RELEVANCE, _MIN_SHARE_OF_BEST * max((each.relevance for each in hits), default=0))
        found[claim] = _most_direct(
            claim, [span for hit in hits if hit.relevance >= threshold for span in _excerpts(hit, turn)]
        )
    return found


def _search(snapshot: KnowledgeSnapshot, claims: list[Statement], question: str, count: int) -> list[list[Hit]]:
    """Searches each claim with the question, which gives its subject.

    A claim with figures may be off the question's subject, so it is searched again alone if nothing relevant is found.
    """
    found = snapshot.search([f"{question} {each.heading} {each.text}" for each in claims], count)
    for index, (claim, hits) in enumerate(zip(claims, found, strict=True)):
        if claim.values and not claim.needs_subject and all(each.relevance < _MIN_RELEVANCE for each in hits):
            [alone] = snapshot.search([claim.text], count)
            found[index] = [each for each in alone if each.relevance >= _MIN_RELEVANCE_ALONE]
    return found


def _most_direct(claim: Statement, excerpts: list[EvidenceSpan]) -> list[EvidenceSpan]:
    """If some excerpts have all the claim's words and a comparable figure, the other excerpts are dropped."""
    words = claim.terms_outside_values
    direct = [
        each
        for each in excerpts
        if words <= each.passage.terms and any(comparable(a, b) for a in claim.values for b in each.passage.values)
    ]
    return direct if direct and len(words) > 1 else excerpts


def _excerpts(hit: Hit, turn: int) -> Iterator[EvidenceSpan]:
    """Adds the heading, or the question that it answers, to each sentence, since a sentence often omits its subject."""
    subject, above = hit.heading.rpartition(" > ")[2], frozenset(terms(hit.heading))
    for each in excerpts_of(hit.text, f"knowledge {hit.id}", "context", turn, hit.id):
        passage, named = each.passage, frozenset(terms(subject))
        if passage.text.endswith("?"):
            subject = passage.text
            continue
        text = passage.text if named <= passage.terms else f"{subject}{':' * subject[-1].isalnum()} {passage.text}"
        values = tuple(dict.fromkeys((*passage.values, *read_values(subject))))
        passage = replace(passage, text=text, terms=passage.terms | named, values=values, nearby=passage.nearby | above)
        yield replace(each, passage=passage)
