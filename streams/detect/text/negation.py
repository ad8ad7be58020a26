"""Finds which words of a sentence are negated."""

import re

from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.words import NEGATION, terms

_VERB = r"(?:is|are|was|were|has|have|had|do|does|did|can|will|(?:offer|provide|include|allow|accept|feature|come)s)"
_NEW_CLAUSE = phrases(
    rf"""[;.()]\s?|\b(?:but|although|though|while|whereas|however|despite|yet|only|instead)\b
    |(?:,|\band) (?:(?:and|so) )?(?=(?:also )?{_VERB}(?:n't)?\b|(?:I|we|you|he|she|it|they|there)\b|the \w+ {_VERB}\b)
    |, (?:with|which|so|making|given)\b"""
)
_COPULA = phrases(r"\b(?:is|are|was|were)(?: \w+ly| also)? ?$|^(?:is|are|was|were)n")
_HAS_VERB = phrases(rf"\b{_VERB}\b")
_LABELLED_NO = phrases(r": (?:no|none|false|not \w+)\W*$")


def split_by_negation(text: str) -> tuple[str, str]:
    """What the text affirms, and what it denies. "It has a pool, and no gym" denies only the gym."""
    affirmed, denied = [], []
    for clause in _NEW_CLAUSE.split(text):
        start = _start_of_denial(clause)
        affirmed.append(clause[:start])
        denied.append(clause[start:])
    return " . ".join(affirmed), " . ".join(denied)


def _start_of_denial(clause: str) -> int:
    if _LABELLED_NO.search(clause):
        return 0
    negation = NEGATION.search(clause)
    if negation is None:
        return len(clause)
    copula = _COPULA.search(clause[: negation.start()]) or _COPULA.search(negation.group())
    if not copula or len(terms(re.split(r",| (?:and|for|at|in|on) ", clause[negation.end() :])[0])) > 1:
        return negation.start()
    # "Parking is not available" denies its subject, which may follow another clause.
    subject = clause[: negation.start()].removesuffix(copula.group())
    return max(subject.rfind(", "), subject.rfind(" and "), 0) if _HAS_VERB.search(subject) else 0
