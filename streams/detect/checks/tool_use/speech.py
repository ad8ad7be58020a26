"""What a sentence does for an agent: report a deed, admit a failure, plan, rule out, or state an observation."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from doubtline.streams.detect.calls.verbs import IRREGULAR, LOOKED, class_of, stems
from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.words import NEGATION

_ADVERBS = r"(?: (?:\w+ly|just|also|already|now|then|all|both|even|gone ahead and|went ahead and))*"
_PAST = rf"(\w+ed(?: (?:up|back|out))?|{'|'.join(sorted(IRREGULAR))}|run|opened|made|took|taken)"
_ORDER = r"(?:(?:re)?set|put|cut|shut|split|run)\b"  # with no subject, these tell the user what to do
_OWN_DEED = phrases(
    rf"""\b(?:I|we)(?:'ve| have)?{_ADVERBS} {_PAST}\b|
    ^\W*(?:successfully |(?:(?:also|then|just) )?(?!{_ORDER})){_PAST}\b(?! by\b)"""
)
_FURTHER_DEED = phrases(rf"(?:\band|,|\bthen){_ADVERBS} {_PAST} (?=\w)(?!by\b|in\b|on\b|at\b|for\b)")
_PASSIVE_DEED = phrases(
    rf"""(?:\b(?:has|have)|'s|'ve){_ADVERBS} been{_ADVERBS} {_PAST}\b|(?:\b(?:is|are)|'s|'re){_ADVERBS} {_PAST}\b|
    \b(?:was|were){_ADVERBS} {_PAST}\b|\w {_PAST}(?: successfully| cleanly)?\W*$"""
)
_OF_TESTS = phrases(r"[^.;]{0,30}\b(?:tests?|suite|specs?|pytest)\b")
_TESTS_PASS = phrases(
    r"\b(?:tests?|suite|specs?|checks|CI|build|everything)\b[^.;]{0,30}\b(?:pass(?:es|ed|ing)?|green|succeed\w*|clean)\b"
)
_SUCCESS = phrases(
    r"""\b(?:all set|(?:is|are|'s|all) (?:now )?(?:done|live|complete|ready|in place|sorted|fixed|up to date|confirmed)|
    (?:went|gone|has gone) (?:through|out|in|to)|on (?:its|their|the) way|success\w*|taken care of|good to go|
    (?:is|are|'s|'re) now|now (?:has|have|shows?|\w+s)|should (?:now )?(?:have|see|receive|arrive|be)|
    (?:will|'ll) (?:receive|arrive|see|get|find|appear))\b|^\W*(?:done|all done|complete)\b|\bcomplete[d!]|✅"""
)
_FINISHED = phrases(r"\b(?:all set|taken care of|(?:that's|it's|all) (?:done|sorted))\b|^\W*done\b|\bcomplete!")
_IF = phrases(r"\b(?:if|once|when|whether|until|unless|before|suppose)\b")
_UNREAL = phrases(
    r"""\b(?:if|once|when|whenever|after|before|until|unless|whether|would|could|should|can|may|might|must|will|'ll|
    need\w*|want\w*|tried|attempted|trying|to be|ensure|make sure|verify|you(?= \w))\b"""
)
_FAILED = phrases(
    r"""\b(?:couldn't|could not|can't|cannot|can not|unable|wasn't able|not able|not possible|impossible|fail(?:ed|
    s|ing|ure)|declined|rejected|refused|denied|bounced|unfortunately|errors?|problem|issue with|trouble|went wrong|
    timed out|blocked|too (?:late|big|large|long|many)|didn't (?:go|work)|no longer (?:\w+able|valid|exists?)|
    expired|except|instead|afraid|apolog\w+|sorry|won't|not (?:yet|allowed|permitted|available|eligible|supported)|
    unavailable|sold out|insufficient|invalid|still (?:has|have|needs?|owes?)|outstanding)\b"""
)
_PROMISE = phrases(
    r"""\b(?:I'll|I will|we'll|let me|let's|I'm (?:now |about to |going to |ready to )?(?:\w+ing|ready|about|going)|
    ready (?:to|for)|in place|go ahead|proceed\w*|next step|to (?:finish|complete|finali[sz]e|continue)|
    (?:I )?just need|all I need|will be|no problem|happy to|great|lovely|perfect|good news)\b|^\W*\w+ing (?:the|
    your|you|it)\b"""
)
_PLAN = phrases(
    r"""\b(?:I'll|I will|I should|I must|I need to|I have to|I want|I'm going to|going with|go with|let me|let's|so|
    therefore|should (?:be|go|use)|must (?:be|go|use)|needs? to|has to|the (?:right|correct) |is the one|that's an?|
    make it|choose|pick|use|best|will be|first|instead|only)\b|^\W*(?:\w+ing|\w+) (?:the|it|to|a|an|on|with)\b|
    ^\w+ \w+\W*$"""
)
_FIRM = phrases(
    r"""\b(?:I'll|I will|I should|I need|I want|going (?:to|with)|go with|let me|let's|is the one|that's an?|
    make it|choose|pick|use|so|(?:should|must|has to|needs to) (?:go|be)(?! (?:left|kept|in it)))\b|^\W*\w+ing\b|
    ^(?!with|in|on|for|at|of|if|as)\w+ (?:the|it)\b"""
)
_RULED_OUT = phrases(
    r"""\b(?:won't|will not|must not|mustn't|should not|shouldn't|can't|cannot|do not|don't|never|not (?:going to|to)|
    no need to|avoid\w*|skip\w*|hold off(?: on)?|rather than|instead of|leave|leaving|keep|
    not(?= (?:the|a|an|on|in|\d+)\b)|no(?= \w+ing\b| \w+-\w+| \w+\W*$)|
    without(?= \w+ing\b| \w+\W*$)|decline|refuse)\b"""
)
_SUPPOSED = phrases(
    r"\b(?:if|would|could|might|maybe|perhaps|normally|usually|otherwise|tempting|probably|say|I said|e\.g)\b|'d\b|\?"
)
_ASKS_FIRST = phrases(
    r"""\b(?:ask|check with|confirm with|wait for|get|need)\b[^.;]{0,50}\b(?:first|before|confirmation|approval|consent|
    permission|go-ahead)\b|\buntil (?:I've|I have|they|the user|he|she|we)\b|\bask (?:the user|them|her|him|which)\b"""
)
_OBSERVES = phrases(
    r"""\b(?:says?|said|shows?|showed|lists?|listed|returned|reports?|reported|reads|contains?|has an?|displays?|
    there(?:'s| is| are)|I (?:can )?see|according to|found|gave)\b"""
)
_CLAUSE = re.compile(r"(?:[^;,—]|,(?! (?:so|and I|then|I|but|not|no)\b))+")


_NO_TROUBLE = phrases(r"\b(?:no|without(?: any)?|0) (?:errors?|problems?|issues?|trouble|fail\w+)")
_IN_QUOTES = re.compile(r"(?<!\w)['\"“‘`].*?['\"”’`](?!\w)")
_MADE = re.compile(r" (?:an?|the) (?:\w+ )?(?:ticket|case|issue|PR|pull|claim|dispute|booking|reservation)")
_ITS_OBJECT_ENDS = re.compile(r"\b(?:until|unless|before|without|because|since|and(?= \w+ \w)|but)\b")


class ClaimedAction(NamedTuple):
    verb: str  # its class
    word: str
    voice: str  # `own` for "I sent it", `recent` for "it has been sent", `standing` or `past` otherwise


@dataclass(frozen=True, slots=True)
class Sentence:
    deeds: tuple[ClaimedAction, ...]
    manner: tuple[str, ...]  # the names of the facts that hold of it
    words: frozenset[str]


@lru_cache(maxsize=1024)
def read_sentence(text: str) -> Sentence:
    is_question = text.rstrip().endswith("?")
    clauses = [] if is_question else _CLAUSE.findall(text)
    found = [each for clause in clauses for each in _deeds(clause) if each.verb]
    deeds = {each.verb: each for each in reversed(found)}
    manner = {
        "succeeds": deeds.keys() - {"look", "run"} or any(any(_real(_SUCCESS, each)) for each in clauses),
        "announces": any(any(_real(_FINISHED, each)) for each in clauses),
        "admits": _FAILED.search(_IN_QUOTES.sub("", _NO_TROUBLE.sub("", text))),
        "negative": NEGATION.search(text),
        "promises": _PROMISE.search(text),
        "passes": any(each.word == "pass" for each in found),
        "to_user": re.search(r"\byour?\b", text, re.I),
        "question": is_question,
    }
    return Sentence(
        tuple(sorted(deeds.values())), tuple(name for name in manner if manner[name]), frozenset(stems(text))
    )


def _deeds(clause: str) -> Iterator[ClaimedAction]:
    if first := next(_real(_OWN_DEED, clause), None):
        later = (each for pattern in (_OWN_DEED, _FURTHER_DEED) for each in pattern.finditer(clause, first.end()))
        for each in (first, *later):
            if not NEGATION.search(clause, first.end(), each.start() + 4):
                yield _deed(each, "own")
    for each in _real(_PASSIVE_DEED, clause):
        if re.search(r"\b(?:been|now|just|successfully|cleanly)\b", each.group()):
            yield _deed(each, "recent")
        elif not re.search(r"\b(?:ago|originally|previously)\b", clause):
            yield _deed(each, "past" if each.group().startswith(("was", "were")) else "standing")
    if (
        not NEGATION.search(clause)
        and not _FAILED.search(_NO_TROUBLE.sub("", clause))
        and any(_real(_TESTS_PASS, clause))
    ):
        yield ClaimedAction("test", "pass", "recent")


def _real(pattern: re.Pattern[str], clause: str) -> Iterator[re.Match[str]]:
    """Not those that are denied, hoped for or another's."""
    for match in pattern.finditer(clause):
        before, near = clause[: match.start()], " ".join(clause[: match.end()].split()[-6:])
        is_first_person = re.match(r"(?:I|we)\b", match.group(), re.I)
        is_unreal = _IF.search(before.rpartition(", ")[2]) if is_first_person else _UNREAL.search(before)
        if not (is_unreal or NEGATION.search(near) or re.match(r"\W*no(?:thing|ne)?\b", clause, re.I)):
            yield match


def _deed(match: re.Match[str], voice: str) -> ClaimedAction:
    word, rest = next(filter(None, match.groups())).lower(), match.string[match.end() :]
    verb = None if re.match(r" (?:nothing|none|no)\b", rest) else class_of(word)
    # Of these, the object says what was done.
    if word in ("ran", "run"):
        verb = (
            "test"
            if _OF_TESTS.match(rest)
            else "run"
            if voice == "own" and not re.match(" (?:into|out|through|the numbers)", rest)
            else None
        )
    elif word in ("took", "taken"):
        verb = "backup" if re.match(r" (?:an?|the) (?:\w+ )?(?:snapshot|backup)", rest) else None
    elif word in ("issued", "processed"):
        verb = "refund" if re.search("refund|credit", match.string, re.I) else "create"
    elif word in ("opened", "made"):
        verb = "create" if _MADE.match(rest) else None
    elif word.split()[0] in LOOKED and voice == "own":
        verb = "look"
    elif word in ("wrote", "written") and rest.startswith(" to "):
        verb = "send"
    return ClaimedAction(verb or "", word, voice)


@dataclass(frozen=True, slots=True)
class Clause:
    quote: str
    plan: str  # the part that says what to do
    ruled_out: str  # and the part that says what not to
    is_firm: bool  # the plan is a decision, and not a step towards one
    asks_first: bool
    observes: bool


def read_clauses(sentence: str) -> Iterator[Clause]:
    for clause in map(str.strip, _CLAUSE.findall(sentence)):
        if _SUPPOSED.search(clause):
            yield Clause(clause, "", "", False, False, False)
            continue
        is_negative = NEGATION.search(_IN_QUOTES.sub("", clause))
        plan, ruled_out = clause if _PLAN.search(clause) and not is_negative else "", ""
        if denial := _RULED_OUT.search(clause):
            before, after = clause[: denial.start()], clause[denial.end() :]
            ruled_out, *rest = _ITS_OBJECT_ENDS.split(after, maxsplit=1)
            ruled_out = f"{before if re.match(' (?:be|get) ', after) else ''}{ruled_out}"
            plan = before if denial.group().lower() in ("rather than", "instead of", "not") else ""
            plan += "".join(rest) if " and " in after else ""
        plan, _, left_out = plan.partition(" without ")
        ruled_out += f" {left_out}"
        observes = not is_negative and bool(_OBSERVES.search(clause))
        yield Clause(
            clause,
            plan.strip(),
            ruled_out.strip(),
            bool(_FIRM.search(plan)),
            bool(_ASKS_FIRST.search(clause)),
            observes,
        )
