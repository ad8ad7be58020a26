"""Aligns a claim with the sentence that it was copied from, word by word.

A count of shared words cannot see a name or a figure that was moved, since the source has it somewhere.
"""

import re
from difflib import SequenceMatcher

from doubtline.streams.detect.text.words import NEGATION, terms

_TOKEN = re.compile(r"\d+(?:[.,:]\d+)*|[^\W\d]+(?:['’]t)?")
_CLAUSE_START = re.compile(r"[,;:—] (?:(?:and|but) )?")
_ARTICLES = "a", "an", "the"
_NEAR_COPY = 0.6  # the share of a claim's words that the sentence has in the same order
_SLOT = 5  # words; a longer change rewrites the sentence


def _tokens(text: str) -> list[str]:
    return [each for each in _TOKEN.findall(text) if each.lower() not in _ARTICLES]


def is_quotation(claim: str, sentence: str) -> bool:
    """Whether the sentence or one of its clauses opens with the claim. Other pieces may follow "denied that"."""
    own = _tokens(claim.lower())
    starts = (0, *(each.end() for each in _CLAUSE_START.finditer(sentence)))
    return any(
        _tokens(sentence[start:].lower())[: len(own)] == own and not NEGATION.search(sentence, 0, start)
        for start in starts
    )


def is_altered(claim: str, sentence: str) -> bool:
    """Whether the claim follows the sentence, but replaces a name or a figure, or adds or drops a negation."""
    own, known = _tokens(claim), _tokens(sentence)
    matcher = SequenceMatcher(None, [*map(str.lower, own)], [*map(str.lower, known)], autojunk=False)
    if sum(block.size for block in matcher.get_matching_blocks()) < _NEAR_COPY * len(own):
        return False
    changes = ((own[a:b], known[c:d]) for kind, a, b, c, d in matcher.get_opcodes() if kind != "equal")
    return any(_changes_a_fact(new, old) for new, old in changes if len(new) <= _SLOT)


def _changes_a_fact(new: list[str], old: list[str]) -> bool:
    is_negated, was_negated = (any(map(NEGATION.match, each)) for each in (new, old))
    return (is_negated != was_negated and len(old) <= _SLOT) or (_is_specific(new) and _is_specific(old))


def _is_specific(words: list[str]) -> bool:
    return any(word[0].isdigit() or (word[0].isupper() and terms(word)) for word in words)
