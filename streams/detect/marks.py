"""Finds the words of an answer that the verifier marked as being at fault."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.segments import Span
from doubtline.streams.ports.verifier import Mark

# A token is at fault from this share of the highest probability in its claim, unless it is further than this below it.
_OF_THE_HIGHEST, _FURTHEST_BELOW = 0.4, 0.4
_NEARLY_ALL = 0.8  # of a claim's characters, from which all of it is marked


def marked_span(claim: Statement, hypothesis: str, marks: Sequence[Mark]) -> Span:
    """From the first word at fault to the last, as positions in the answer. With no marks, it is the whole claim."""
    highest = max((each.probability for each in marks), default=0)
    least = max(_OF_THE_HIGHEST * highest, highest - _FURTHEST_BELOW)
    places = aligned(hypothesis, claim.quote) if marks else {}
    faulty = [
        places[own]
        for mark in marks
        if mark.probability >= least
        for own in range(mark.start, mark.end)
        if own in places and hypothesis[own].isalnum()
    ]
    if not faulty or max(faulty) - min(faulty) >= _NEARLY_ALL * len(claim.quote):
        return claim.start, claim.end
    start, end = min(faulty), max(faulty) + 1
    if " " in claim.quote:  # a token may be part of a word
        while start and claim.quote[start - 1].isalnum():
            start -= 1
        while end < len(claim.quote) and claim.quote[end].isalnum():
            end += 1
    return claim.start + start, claim.start + end


def aligned(hypothesis: str, quote: str) -> dict[int, int]:
    """Where each character of the hypothesis stands in the claim as it was written, which may have markup."""
    if (offset := hypothesis.find(quote)) >= 0:
        return {offset + place: place for place in range(len(quote))}
    places: dict[int, int] = {}
    for kind, start, end, first, last in SequenceMatcher(None, hypothesis, quote, autojunk=False).get_opcodes():
        if kind in ("equal", "replace"):
            places |= {own: min(first + own - start, last - 1) for own in range(start, end)}
    return places
