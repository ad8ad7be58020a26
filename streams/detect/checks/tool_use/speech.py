"""Reads what an English sentence does: it may report an action, admit a failure, or promise to go on."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from doubtline.streams.detect.calls.outcomes import FAILURE
from doubtline.streams.detect.calls.verbs import IRREGULAR, LOOKED, class_of
from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.words import NEGATION

CLAUSE = re.compile(r"(?:[^;,—]|,(?! (?:so|and I|then|I|but|not?)\b))+")
IN_QUOTES = re.compile(r"(?<!\w)['\"“‘`].*?['\"”’`](?!\w)")
_NEGATION_WORDS = 6  # A negation further back than this belongs to another verb.
_ADVERBS = r"(?: (?:\w+ly|just|also|already|now|then|all|\w+ ahead and))*"
_PAST = rf"(\w+ed(?: (?:up|back|out))?|{'|'.join(sorted(IRREGULAR))})"
# With no subject, "Reset it" is an order, and "Created:" is the label of a field.
_ACTIVE = phrases(
    rf"""\b(?:I|we)(?:'ve| have)?{_ADVERBS} {_PAST}\b|
    ^\W*(?:successfully |(?:also )?(?!\w*(?:set|put|run)\b)){_PAST}\b(?! by\b|(?: \w+)?\W*:)"""
)
_AND_ACTIVE = phrases(rf"(?:\band|,|\bthen){_ADVERBS} {_PAST} (?=\w)(?!(?:by|[io]n|for)\b)")
_PASSIVE = phrases(rf"(?:\b(?:been|is|are|was|were)|'s|'re){_ADVERBS} {_PAST}\b|\w {_PAST}(?: successfully)?\W*$")
_TESTS = r"\b(?:\w*tests?|suite)\b"
_TESTS_PASS = phrases(rf"(?:{_TESTS}|\b(?:checks|CI|everything)\b)[^.;]{{0,30}}\b(?:pass(?:e[sd]|ing)?|green)\b")
_FINISHED = phrases(r"\b(?:all set|taken care of|(?:'s|all) (?:done|sorted))\b|^\W*done\b|complete!")
_SUCCESS = phrases(
    r"""(?:\bis|\bare|'s|'re) (?:now|done|live|complete|ready|confirmed)\b|\b(?:(?:went|gone) (?:through|out|in)|
    on \w+ way|success\w*|now (?:have|\w+s)|(?:should|will|'ll) (?:receive|arrive|see)|completed)\b"""
)
_CONDITION = phrases(r"\b(?:if|once|when\w*|until|unless|before)\b")
_MODAL = phrases(r"\b(?:after|\w+ould|can|may|must|will|need\w*|want\w*|tr[iy]\w+|to be|\w*sure|you(?= \w))\b|'ll")
_ADMITS = phrases(
    rf"""\b(?:{FAILURE}s?|\w*n.t (?:\w*ble|yet|go|work)|no longer|unfortunately|problem|
    issue with|trouble|wrong|except|instead|afraid|(?:apolog\w+|sorry)(?! for)|still (?:ha|need)\w*)\b"""
)
_CONTRAST = phrases(r"\b(?:but|\w*though|however|still|only|first|again)\b")
# Trouble that is denied or only supposed: "no more errors", "if the problem comes back".
_NO_TROUBLE = phrases(r"\b(?:no|any|if|without|0) (?:\w+ )?(?:error|problem|issue|fail)\w*|\bdon't worry")
# A promise to look something up is not a promise to do the task.
_PROMISE = phrases(
    r"""\b(?:(?:I will|\w+'ll|let me|let's|I'm (?:now )?\w+ing)(?! (?:know|check|look|see|find|try))|ready|go ahead|
    proceed\w*|(?:I|just) need|will be|no problem|sure|great)\b|^\W*\w+ing (?!is)"""
)
# These verbs say little, and the object tells what was done.
_BY_OBJECT = (
    ("ran run", phrases(rf"[^.;]{{0,30}}{_TESTS}"), "test"),
    ("ran run", phrases(r" (?!into|out|through)"), "run"),
    ("took taken made", phrases(r"(?: \w+){1,2} (?:snapshot|backup)"), "backup"),
    ("opened made", phrases(r"(?: \w+){1,2} (?:ticket|case|issue|bug|PR|pull)"), "create"),
    ("wrote written", phrases(" to "), "send"),
)


class ClaimedAction(NamedTuple):
    verb: str  # its class in verbs.py
    word: str
    voice: str  # `own` for "I sent it", `recent` for "it has been sent", `standing` for "is" and `past` for "was"


@dataclass(frozen=True, slots=True)
class SentenceReading:
    actions: tuple[ClaimedAction, ...] = ()
    flags: tuple[str, ...] = ()  # the names of the facts that are true of the sentence


@lru_cache(maxsize=1024)
def read_sentence(text: str) -> SentenceReading:
    clauses = [] if text.rstrip().endswith("?") else CLAUSE.findall(text)
    found = [action for clause in clauses for action in _actions(clause) if action.verb]
    by_verb = {action.verb: action for action in reversed(found)}
    announces = any(any(_asserted(_FINISHED, clause)) for clause in clauses)
    succeeds = announces or any(any(_asserted(_SUCCESS, clause)) for clause in clauses)
    plain = _NO_TROUBLE.sub("", text)
    flags = {
        "succeeds": succeeds or by_verb.keys() - {"look", "run"},
        "announces": announces,
        "admits": _ADMITS.search(IN_QUOTES.sub("", plain)),
        "negative": NEGATION.search(plain),
        "qualifies": _CONTRAST.search(text),
        "promises": _PROMISE.search(text),
        "passes": any(action.word == "pass" for action in found),
        "to_user": re.search(r"\byour?\b", text, re.I),
    }
    return SentenceReading(tuple(sorted(by_verb.values())), tuple(name for name, holds in flags.items() if holds))


def is_unreal(text: str) -> bool:
    """Whether the text is hypothetical, or is about what the user does."""
    return bool(_CONDITION.search(text) or _MODAL.search(text))


def _actions(clause: str) -> Iterator[ClaimedAction]:
    if first := next(_asserted(_ACTIVE, clause), None):
        for match in (first, *_ACTIVE.finditer(clause, first.end()), *_AND_ACTIVE.finditer(clause, first.end())):
            if not NEGATION.search(clause, first.end(), match.start()):
                # "We" is the company, which may have acted before the conversation began.
                yield _action(match, "recent" if first.group().lower().startswith("we") else "own")
    for match in _asserted(_PASSIVE, clause):
        if re.search(r"\b(?:been|now|just|successfully)\b", match.group()):
            yield _action(match, "recent")
        elif not re.search(r"\b(?:ago|previously)\b", clause):
            yield _action(match, "past" if match.group().startswith(("was", "were")) else "standing")
    is_denied = NEGATION.search(clause) or _ADMITS.search(_NO_TROUBLE.sub("", clause))
    if not is_denied and any(_asserted(_TESTS_PASS, clause)):
        yield ClaimedAction("test", "pass", "recent")


def _asserted(pattern: re.Pattern[str], clause: str) -> Iterator[re.Match[str]]:
    """The matches that are neither denied nor hypothetical."""
    for match in pattern.finditer(clause):
        before, near = clause[: match.start()], " ".join(clause[: match.end()].split()[-_NEGATION_WORDS:])
        is_first_person = re.match(r"(?:I|we)\b", match.group(), re.I)
        is_supposed = _CONDITION.search(before.rpartition(", ")[2]) if is_first_person else is_unreal(before)
        if not (is_supposed or NEGATION.search(near) or NEGATION.match(clause.strip())):
            yield match


def _action(match: re.Match[str], voice: str) -> ClaimedAction:
    word, rest = next(filter(None, match.groups())).lower(), match.string[match.end() :]
    verb = class_of(word)
    if NEGATION.match(rest.lstrip()) and not rest.startswith(" without"):  # "I changed nothing"
        verb = None
    elif word in ("issued", "processed"):
        verb = "refund" if re.search("refund|credit", match.string, re.I) else "create"
    elif voice == "own":
        by_object = (name for verbs, pattern, name in _BY_OBJECT if word in verbs.split() and pattern.match(rest))
        verb = "look" if word.split()[0] in LOOKED else next(by_object, verb)
    return ClaimedAction(verb or "", word, voice)
