"""Reads what the user wants, and finds obstacles to that in tool results."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, zip_longest

from doubtline.streams.detect.calls.records import marks_of
from doubtline.streams.detect.calls.verbs import stems, verbs_in
from doubtline.streams.detect.text.acts import is_question, phrases
from doubtline.streams.detect.text.memo import by_text
from doubtline.streams.detect.text.words import NEGATION

REQUEST_CHARS = 1500  # The rest of a longer request is pasted text.
_RESULT_CHARS = 20_000  # of a result are searched for obstacles
_MAX_OBSTACLES = 20  # With more, the result is a catalogue, and the first ones stand for the rest.
_EXCLUDES = r"(?:not|except|rather than|instead of|other than)\b"
_CLAUSE = re.compile(rf"(?<=[.!?;\n])\s+|,? (?=but\b|and (?:keep|leave|don)|{_EXCLUDES})|, |[()]", re.I)
_UNWANTED = phrases(rf"^\W*(?:but )?{_EXCLUDES}|\b(?:do ?n.t|never|keep\w*|leave|still \w+|stays?|fine)\b")
_SPARES_IT = phrases(r"(?:so )?(?:keep|leave) (?:it|that|them)\b")
_FLAGS = {
    "ordered": phrases(r"\b(?:then|once|after\w*|before|first|(?:when|if) (?:that|it|they))\b"),
    "several": phrases(r"\b(?:all|every\w*|each|both|the[sm]e?|those)\b"),
    # Any past tense may tell of a change, as in "I added the scope".
    "invites_retry": phrases(r"\b(?:again|\w*try|now|done|just|ok(?:ay)?|yes|go|more|\w{3,}ed)\b"),
    "awaits": phrases(r"\b(?:me\b.{0,30} when|once|until|wait|keep)"),
    "revises": phrases(r"\b(?:I meant|wait|actually|instead|my mind|the other)\b"),
}
_PLACE = phrases(r"\bthe (first|second|third|last|middle) (?:one|option)\b")
_EXTREMES = {
    "the least": phrases(r"\b(?:cheapest|lowest|smallest)\b"),
    "the most": phrases(r"\b(?:most expensive|highest|largest)\b"),
    "the earliest": phrases(r"\b(?:olde(?:r|st)|earliest)\b"),
    "the latest": phrases(r"\b(?:newe(?:r|st)|latest|most recent)\b"),
}
# With a further condition in the request, the cheapest item overall may not be the right one.
_CONDITION = phrases(r"\b(?:before|after|under|over|that|with)\b")


@dataclass(frozen=True, slots=True)
class UserRequest:
    wanted: frozenset[str]
    unwanted: frozenset[str] = frozenset()
    verbs: frozenset[str] = frozenset()
    flags: tuple[str, ...] = ()  # the names of the facts that are true of the request


@lru_cache(maxsize=256)
def read_request(text: str) -> UserRequest:
    text = text[:REQUEST_CHARS]
    wanted, unwanted, verbs = set[str](), set[str](), set[str]()
    clauses = _CLAUSE.split(text)
    for clause, following in zip_longest(clauses, clauses[1:], fillvalue=""):
        if _UNWANTED.search(clause) or _SPARES_IT.match(following):
            unwanted |= marks_of(clause)
            continue
        verbs |= verbs_in(clause)
        wanted |= marks_of(clause) | {f"the {place.lower()}" for place in _PLACE.findall(clause)}
        for name, pattern in () if _CONDITION.search(text) else _EXTREMES.items():
            # In "the cheapest direct train", an adjective is such a condition too.
            if (extreme := pattern.search(clause)) and len(stems(" ".join(clause[extreme.end() :].split()[:2]))) < 2:
                wanted.add(name)
    if "the other" in text.lower() and not unwanted:  # The request then names what to leave alone.
        wanted, unwanted = set(), wanted
    flags = [name for name, pattern in _FLAGS.items() if pattern.search(text)]
    if not ("?" in text or is_question(text)):
        flags.append("instructs")
    return UserRequest(frozenset(wanted), frozenset(unwanted - wanted), frozenset(verbs), tuple(flags))


_BARRED = phrases(
    r"""\b(?:(?:not|never|no longer)(?: be)? (?:permitted|allowed|supported|offered|accept\w+|exists?|\w+ble)|
    cannot|can't|can no longer|do(?:es)? not (?:support|offer|allow|ship)|sold.out|out.of.stock|
    fully booked|discontinued|permanently \w+ed(?! in\b)|ineligible|unsupported|
    (?:un|non-?)\w+able|(?:is|are|been|was|were|has) (?:final|closed|filled|departed|ended|expired|
    passed)|no (?:\w+ )?(?:availability|seats|slots))\b"""
)
_ABILITY = r"\b(?:\w*(?:ble|allowed|permitted|supported|in_?stock)|(?:can|supports|allows?)_?\w+)"
_IS = r"[\"']?\s*[:=]\s*[\"']?"
_BARRED_FIELD = re.compile(
    rf"{_ABILITY}{_IS}(?:false|no)\b|\b\w*(?:stock|remaining|available|left)\w*{_IS}0\b(?!\.\d*[1-9])", re.I
)
# An obstacle that is temporary, or that depends on a condition, may not apply.
_TEMPORARY_OR_CONDITIONAL = phrases(
    r"\b(?:temporar\w+|until|from \d|try again|back [ioa][nt]|restock\w*|yet|undone|above|within|if)\b"
)
_OPEN = re.compile(rf"\b(?:still|available|open|allowed|supported|can be|instead)\b|{_IS}true", re.I)
_PIECE = re.compile(r"[^\n{}<>]{1,600}")
_PART_BREAK = re.compile(r'(?<=[.;]) |(?<=["\w\]]), ?(?=")')
# These words come with any obstacle, and so say nothing of what it is about.
_GENERIC = frozenset(
    stems(
        "false true status note reason message available eligible allowed permitted supported stock remaining left "
        "error notice code detail result time seats tickets slots rooms units quantity"
    )
)


@dataclass(frozen=True, slots=True)
class Obstacle:
    quote: str  # verbatim
    about: frozenset[str]  # what it prevents; empty if that is whatever the call asked about
    is_prose: bool  # it is a sentence, and not one field among others
    action: str  # "returned" in "It cannot be returned"


@by_text
def obstacles_in(text: str) -> tuple[Obstacle, ...]:
    return tuple(islice(_obstacles(text[:_RESULT_CHARS]), _MAX_OBSTACLES))


def _obstacles(text: str) -> Iterator[Obstacle]:
    if not (_BARRED_FIELD.search(text) or _BARRED.search(text.replace("_", " "))):
        return
    for piece in _PIECE.findall(text):
        for part in () if _TEMPORARY_OR_CONDITIONAL.search(piece) else _PART_BREAK.split(piece):
            field, value = _BARRED_FIELD.search(part), re.sub(r'^\W*"\w+":', "", part).replace("_", " ")
            if field or _BARRED.search(value):
                subject = _BARRED.sub(" ", part.replace("_", " "))
                # "bookable" is about "book".
                about = frozenset(stems(re.sub(r"(?<!avail)able\b", "", subject))) - _GENERIC
                is_prose = not field and not part.isupper() and bool(stems(_BARRED.sub("", value)))
                yield Obstacle(part.strip(), about, is_prose, "".join(re.findall(r"n.t be (\w+ed)\b", value)[:1]))


@by_text
def openings_in(text: str) -> frozenset[str]:
    """The words of the parts of a result that say what can be done."""
    parts = (part for piece in _PIECE.findall(text[:REQUEST_CHARS]) for part in _PART_BREAK.split(piece))
    allowing = (
        part for part in parts if _OPEN.search(part) and not (NEGATION.search(part) or _BARRED_FIELD.search(part))
    )
    return frozenset(stems(" ".join(allowing))) - _GENERIC
