"""Reads English reasoning, clause by clause, for what it decides to do and what it rules out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from doubtline.streams.detect.checks.tool_use.speech import CLAUSE, IN_QUOTES
from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.words import FUNCTION_WORDS, NEGATION

_DECISION = phrases(
    r"""\b(?:I(?:'ll| will| should| must| need| want)|go(?:ing)? (?:to|with)|let(?: me|'s)|is the one|pick|use|
    that's an?|^so \S+$|(?:should|must|needs to) (?:go|be)(?! left| kept))\b|
    ^\W*\w+ing\b"""
)
_TENTATIVE = phrases(r"\b(?:so|(?:needs?|ha\w+) to|right|first|instead)\b|^\w+ \w+\W*$")
_DENIAL = phrases(
    r"""\b(?:(?:wo|will|must|should|can?|do) ?n.t|never|not (?:going )?to|no need to|avoid\w*|
    skip\w*|(?P<contrast>rather than|instead of|not(?= (?:the|an?|[io]n|\d+)\b))|leave|keep|
    no(?= [\w-]+\W*$))\b"""
)
_END_OF_OBJECT = re.compile(r"\b(?:until|unless|before|without|because|and(?= \w+ \w)|but)\b")
_SUPPOSED = phrases(r"\b(?:if|[wc]ould|might|maybe|(?:norm|usu)ally|otherwise|tempting)\b|'d\b|\?")
_NOT_FINAL = phrases(r"^\W*(?:then|next)|\b(?:more|out of)\b")  # a later step, or a value to add or to leave
_RECONSIDERS = phrases(r"^\W*(?:but|actually|wait|however|hmm)\b")
_ASKS_FIRST = phrases(
    r"""\b(?:ask|\w+ with|wait for|get|need)\b[^.;]{0,50}\b(?:first|before|confirmation|approval|permission)\b|
    \buntil (?:I|they|the user)\b|\bask (?:the user|them|which)\b|\bI\S* \w* ?wait\b"""
)
OBSERVES = phrases(r"\b(?:says|(?:show|list|return|contain)\w+|has an?|see)\b")


@dataclass(frozen=True, slots=True)
class Clause:
    quote: str
    plan: str = ""  # the part that says what to do
    ruled_out: str = ""  # the part that says what not to do
    flags: tuple[str, ...] = ()  # the names of the facts that are true of the clause
    observes: bool = False  # it reports what a result showed


def read_clauses(sentence: str) -> Iterator[Clause]:
    for clause in map(str.strip, CLAUSE.findall(sentence)):
        flags = {"reconsiders": bool(_RECONSIDERS.match(clause))}
        plan, ruled_out, observes = "", "", False
        if not _SUPPOSED.search(clause):
            is_negative = NEGATION.search(IN_QUOTES.sub("", clause))
            order = re.match(r"(\w+) (?:the|it)\b", clause)  # as in "Cancel the second one"
            is_decision = bool(_DECISION.search(clause) or (order and order[1].lower() not in FUNCTION_WORDS))
            is_plan = not is_negative and (is_decision or _TENTATIVE.search(clause))
            plan, ruled_out = _split_at_denial(clause) or (clause if is_plan else "", "")
            plan, _, left_out = plan.strip().partition(" without ")
            ruled_out = f"{ruled_out} {left_out}".strip()
            observes = not is_negative and bool(OBSERVES.search(clause))
            flags |= {
                "plans": bool(plan),
                "firm": bool(plan) and is_decision and not _NOT_FINAL.search(clause),
            }
            flags["asks_first"] = bool(_ASKS_FIRST.search(clause))
        yield Clause(clause, plan, ruled_out, tuple(name for name, holds in flags.items() if holds), observes)


def _split_at_denial(clause: str) -> tuple[str, str] | None:
    """What the clause plans, and what it rules out, as in "I'll archive it instead of deleting it"."""
    if not (denial := _DENIAL.search(clause)):
        return None
    before, after = clause[: denial.start()], clause[denial.end() :]
    ruled_out, *rest = _END_OF_OBJECT.split(after, maxsplit=1)
    subject = before if after.startswith(" be ") else ""  # "The file must not be deleted"
    plan = (before if denial["contrast"] else "") + ("".join(rest) if " and " in after else "")
    return plan, subject + ruled_out
