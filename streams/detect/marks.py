"""Finds the words of an answer that the verifier marked as being at fault."""

import math
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from doubtline.streams.detect.risk import logit, sigmoid
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.segments import Span
from doubtline.streams.detect.text.values import with_ascii_digits
from doubtline.streams.detect.text.words import UNSPACED, VOWEL_SIGNS
from doubtline.streams.ports.verifier import Mark

# A token is at fault if its odds are at least this share of the claim's highest. So a sure mark stands out from weak
# ones, and an unsure mark takes its neighbours with it.
_SHARE_OF_HIGHEST_ODDS = 0.1
_SURE = 0.9  # A token with this probability is at fault, however high another is.
_THAI_SIGNS = "\u0e31\u0e33-\u0e3a\u0e47-\u0e4e"
# A word or, in a script with no spaces, a letter with the signs above and below it.
_WORD = re.compile(rf"[{UNSPACED}][{_THAI_SIGNS}]*|(?:[^\W_{UNSPACED}]|[{VOWEL_SIGNS}]|(?<=\w)['’](?=\w))+")
_NEARLY_ALL = 0.8  # If the marks span this share of a claim's characters, the whole claim is marked.


def marked_span(claim: Statement, hypothesis: str, marks: Sequence[Mark]) -> Span:
    """From the first word at fault to the last, as positions in the answer. With no marks, it is the whole claim."""
    highest = max((each.probability for each in marks), default=0)
    threshold = min(highest, _SURE, sigmoid(logit(highest) + math.log(_SHARE_OF_HIGHEST_ODDS)))
    places = aligned(hypothesis, claim.quote) if marks else {}
    faulty = [
        places[position]
        for mark in marks
        if mark.probability >= threshold
        for position in range(mark.start, mark.end)
        if position in places and _WORD.match(hypothesis[position])
    ]
    if not faulty or max(faulty) - min(faulty) >= _NEARLY_ALL * len(claim.quote):
        return claim.start, claim.end
    start, end = min(faulty), max(faulty) + 1
    # A token may be part of a word or of a value.
    for first, last in (*(each.span() for each in _WORD.finditer(claim.quote)), *_places_of_values(claim)):
        start, end = first if first < start < last else start, last if first < end < last else end
    return claim.start + start, claim.start + end


def _places_of_values(claim: Statement) -> Iterator[Span]:
    spans = (claim.span_of(each) for each in claim.values if each.text in with_ascii_digits(claim.quote))
    return ((start - claim.start, end - claim.start) for start, end in spans)


def aligned(hypothesis: str, quote: str) -> dict[int, int]:
    """Maps each position in the hypothesis to its position in the claim as written, which may have markup."""
    if (offset := hypothesis.find(quote)) >= 0:
        return {offset + place: place for place in range(len(quote))}
    places: dict[int, int] = {}
    for kind, start, end, first, last in SequenceMatcher(None, hypothesis, quote, autojunk=False).get_opcodes():
        if kind in ("equal", "replace"):
            places |= {position: min(first + position - start, last - 1) for position in range(start, end)}
    return places
