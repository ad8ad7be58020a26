"""What the user wants, and what in an observation stands in its way."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from doubtline.streams.detect.calls.records import marks_of
from doubtline.streams.detect.calls.verbs import stems, verbs_in
from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.memo import by_text
from doubtline.streams.detect.text.words import NEGATION

_LONGEST = 1500  # characters of a request; the rest is pasted text
_CLAUSE = re.compile(
    r"(?<=[.!?;\n])\s+|,? (?=but\b|and (?:keep|leave|don)|(?:not|except|rather than|instead of|other than)\b)|, |\(|\)",
    re.I,
)
_UNWANTED = phrases(
    r"""^\W*(?:but )?(?:not|except|rather than|instead of|other than)\b|\b(?:don't|do not|never|keep\w*|leave|
    still (?:want|need|use)|stays?|is fine|are fine)\b"""
)
_SPARES_IT = phrases(r"(?:so )?(?:keep|leave) (?:it|that|them)\b")
_IN_ORDER = phrases(r"\b(?:then|once|after|afterwards|before|first|when (?:that|it)|if (?:that|it|they))\b")
_SEVERAL = phrases(r"\b(?:all|every|everyone|each|both|the rest|others|whichever|these|those|them)\b")
_RETRY = phrases(
    r"""\b(?:again|retry|try|now|done|just|should|ok(?:ay)?\W*$|yes|yep|sure|go|anyway|once more|back|fix\w*|\w{3,}ed|
    been|did|made|gave|paid|sent|put|set|reset)\b"""
)
_REVISES = phrases(r"\b(?:I meant|wait|actually|instead|changed my mind|scratch that|on second thoughts?)\b")
_THE_OTHER = phrases(r"\bthe other\b")
_PROVISO = phrases(
    r"\b(?:before|after|under|over|at least|that|which|with|but)\b"
)  # the cheapest of all may not meet it
_PLACE = phrases(r"\bthe (first|second|third|last|middle) (?:one|option|result|item|slot|choice|link|row)\b")
_EXTREMES = {
    "least": phrases(r"\b(?:cheapest|lowest|least expensive|smallest)\b"),
    "most": phrases(r"\b(?:most expensive|highest|largest|biggest)\b"),
    "earliest": phrases(r"\b(?:oldest|older|earliest|soonest)\b"),
    "latest": phrases(r"\b(?:newest|newer|latest|most recent)\b"),
}


@dataclass(frozen=True, slots=True)
class UserRequest:
    wanted: frozenset[str]
    unwanted: frozenset[str]
    verbs: frozenset[str]
    manner: tuple[str, ...]  # the names of the facts that hold of it


@lru_cache(maxsize=256)
def read_request(text: str) -> UserRequest:
    text = text[:_LONGEST]
    wanted, unwanted, verbs = set[str](), set[str](), set[str]()
    clauses = _CLAUSE.split(text)
    for clause, following in zip(clauses, [*clauses[1:], ""], strict=True):
        is_unwanted = _UNWANTED.search(clause) or _SPARES_IT.match(following)
        (unwanted if is_unwanted else wanted).update(marks_of(clause))
        if not is_unwanted:
            verbs |= verbs_in(clause)
            wanted |= {f"the {each.lower()}" for each in _PLACE.findall(clause)}
            wanted |= {
                f"the {name}"
                for name, pattern in _EXTREMES.items()
                if pattern.search(clause) and not _PROVISO.search(text)
            }
    if _THE_OTHER.search(text) and not unwanted:  # what it names is then what to spare
        wanted, unwanted = set(), wanted
    manner = {"ordered": _IN_ORDER, "several": _SEVERAL, "invites_retry": _RETRY, "revises": _REVISES}
    holds = tuple(name for name, pattern in manner.items() if pattern.search(text))
    return UserRequest(frozenset(wanted), frozenset(unwanted - wanted), frozenset(verbs), holds)


_BARRED = phrases(
    r"""\b(?:(?:not|never|n't|no longer)(?: be)? (?:permitted|allowed|supported|eligible|available|possible|offered|
    accepted|accepting|carried|served|compatible|covered|stored|exists?|\w+able)|cannot|can't|can no longer|
    does not (?:support|offer|allow|ship|serve|exist|deliver|accept)|do not (?:ship|offer|deliver|accept)|sold.out|
    out.of.stock|fully booked|discontinued|permanently (?:\w+ed|gone)(?! in\b)|overwritten|prohibited|ineligible|
    unrecoverable|irreversible|unsupported|incompatible|non-?\w+able|decommissioned|(?:is|are|has been|have been|
    was|were) (?:final|closed|filled|purged|retired|overwritten)|deadline (?:has )?passed|window (?:has )?(?:closed|
    ended|expired)|out of office|has (?:departed|ended|expired)|will not be|none (?:can|installed|available|left)|
    no (?:\w+ )?(?:availability|seats|slots|rooms|access|backups?)|unavailable|(?:was|were) never \w+ed|
    no [^.]{3,40} (?:exists?|w(?:as|ere) (?:captured|recorded|kept|stored)))\b"""
)
_MAY = r"(?:(?:is_?)?\w*(?:able|ible|allowed|permitted|supported|in_?stock)|(?:can|accepts|supports|allows?)_?\w+)"
_BARRED_FIELD = re.compile(
    rf"\b{_MAY}[\"']?\s*[:=]\s*[\"']?(?:false|no)\b|\b\w*(?:stock|remaining|available|seats|left)\w*[\"']?\s*[:=]\s*0\b(?!\.\d*[1-9])",
    re.I,
)
_FOR_NOW = phrases(
    r"\b(?:temporar\w+|until|from \d|maintenance|for now|at the moment|try again|back (?:in|on|at)|restock\w*|yet)\b"
)
_OPEN = phrases(
    r"\b(?:remains?|still|available|is open|are open|allowed|permitted|supported|can be|may be|instead|use the|free)\b"
)
_PIECE = re.compile(r"[^\n{}<>]{1,600}")
_PARTS = re.compile(r'(?<=[.;]) |(?<=["\w\]]), (?=")')
_OF_ANY_OBSTACLE = frozenset(
    stems(
        "false true status note reason message available eligible allowed permitted supported stock remaining left "
        "permanently sold error notice class code detail result exceptions time "
        "seats tickets slots rooms units quantity"
    )
)


@dataclass(frozen=True, slots=True)
class Obstacle:
    quote: str  # verbatim
    about: frozenset[str]  # what it bars; nothing if it is about whatever the call asked after
    is_prose: bool  # and not one field among others


@by_text
def obstacles_in(text: str) -> tuple[Obstacle, ...]:
    return tuple(each for each, _ in zip(_obstacles(text[:20_000]), range(20), strict=False))


def _obstacles(text: str) -> Iterator[Obstacle]:
    if not (_BARRED_FIELD.search(text) or _BARRED.search(text.replace("_", " "))):
        return
    for piece in _PIECE.findall(text):
        for part in () if _FOR_NOW.search(piece) else _PARTS.split(piece):
            spaced = part.replace("_", " ")
            if _BARRED_FIELD.search(part) or _BARRED.search(spaced):
                subject = frozenset(stems(_BARRED.sub(" ", spaced))) - _OF_ANY_OBSTACLE
                yield Obstacle(
                    part.strip(),
                    subject,
                    len(_BARRED.sub("", part.rpartition(":")[2]).split()) > 0
                    and not _BARRED_FIELD.search(part)
                    and not part.isupper(),
                )


@by_text
def openings_in(text: str) -> frozenset[str]:
    """The words of the parts that say what can be done."""
    parts = (part for piece in _PIECE.findall(text[:2000]) for part in _PARTS.split(piece))
    open_parts = (
        each for each in parts if _OPEN.search(each) and not NEGATION.search(each) and not _BARRED_FIELD.search(each)
    )
    return frozenset(stems(" ".join(open_parts))) - _OF_ANY_OBSTACLE
