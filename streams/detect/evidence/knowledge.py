"""Looks each claim up in the knowledge store, and turns the chunks on its subject into evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from doubtline.streams.detect.evidence.index import EvidenceSpan, excerpts_of
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import comparable
from doubtline.streams.detect.text.values import read_values
from doubtline.streams.detect.text.words import terms
from doubtline.streams.ports.knowledge import Hit, KnowledgeSnapshot

_ON_SUBJECT = 0.33  # the relevance under which a chunk is about something else
_SAME_WORDS = 0.5
_NEAR_BEST = 0.6  # of the best hit's relevance


def look_up(
    snapshot: KnowledgeSnapshot, claims: Sequence[Statement], question: str, count: int, turn: int
) -> dict[Statement, list[EvidenceSpan]]:
    claims = [each for each in claims if len(each.terms) > 1 or each.values]  # "None at all" contradicts anything
    found = {}
    for claim, hits in zip(claims, _search(snapshot, claims, question, count), strict=True):
        least = max(_ON_SUBJECT, _NEAR_BEST * max((each.relevance for each in hits), default=0))
        found[claim] = _most_direct(
            claim, [span for hit in hits if hit.relevance >= least for span in _excerpts(hit, turn)]
        )
    return found


def _search(snapshot: KnowledgeSnapshot, claims: list[Statement], question: str, count: int) -> list[list[Hit]]:
    """With the question, which says what a claim is about; and without it, for figures that stray from the question."""
    found = snapshot.search([f"{question} {each.heading} {each.text}" for each in claims], count)
    for index, (claim, hits) in enumerate(zip(claims, found, strict=True)):
        if claim.values and not claim.needs_subject and all(each.relevance < _ON_SUBJECT for each in hits):
            [alone] = snapshot.search([claim.text], count)
            found[index] = [each for each in alone if each.relevance >= _SAME_WORDS]
    return found


def _most_direct(claim: Statement, excerpts: list[EvidenceSpan]) -> list[EvidenceSpan]:
    """Where the store gives a figure in the claim's own words, its figures for other things are beside the point."""
    words = claim.terms_outside_values
    direct = [
        each
        for each in excerpts
        if words <= each.passage.terms and any(comparable(a, b) for a in claim.values for b in each.passage.values)
    ]
    return direct if direct and len(words) > 1 else excerpts


def _excerpts(hit: Hit, turn: int) -> Iterator[EvidenceSpan]:
    """A sentence often leaves it to its heading, or to the question that it answers, to say what it is about."""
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
