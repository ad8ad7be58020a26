"""Builds the verifier's input: a premise from the evidence, and a hypothesis from the claim."""

import math
import re
from dataclasses import replace

from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.evidence.index import EvidenceIndex, full_stop
from doubtline.streams.detect.evidence.premise import Premise, PremiseBuilder
from doubtline.streams.detect.phrasing import as_asked, with_subject
from doubtline.streams.detect.text.acts import is_question
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import backs
from doubtline.streams.detect.text.values import Value, read_values
from doubtline.streams.detect.text.words import terms

_MOST_ROUNDING = 0.5  # Figures that differ by a larger share are in different units, as cents and dollars are.
_DIGITS = re.compile(r"\d+")
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)*")
_YES_OR_NO = re.compile(r"^(?:yes|no|yeah|yep|nope) ?[,.!:—] ?(\w)", re.I)


def premise_builder(case: CheckInput, evidence: EvidenceIndex) -> PremiseBuilder:
    fresh = case.fresh if evidence is case.evidence else []
    return PremiseBuilder(evidence, fresh, _question(case), case.language)


def _question(case: CheckInput) -> str:
    """The question for the premise. A task such as "Summarize the text" is left out, so it cannot bias the model."""
    if not case.is_english:  # questions and requests are told apart by English wording
        return as_asked(case.question)
    is_task = case.retrieval.current and not (is_question(case.question) or read_values(case.question))
    asked = frozenset(terms(case.question))
    is_answered = any(each.needs_subject or each.terms & asked for each in case.claims)
    return as_asked(case.question) if is_answered and not is_task else ""


def hypothesis(claim: Statement, premise: Premise) -> str:
    """The claim, with each rounded or converted value as the evidence spells it, and with no opening "Yes," or "No,".

    The model would read such a value as a different value, and an opening "No," as a denial.
    """
    text = claim.exchange or (f"{claim.title}: {full_stop(claim.text)}" if claim.title else with_subject(claim))
    if len(claim.terms) > 2:
        text = _YES_OR_NO.sub(lambda opening: opening[1].upper(), text)
    known = [value for span in premise.spans for value in span.passage.values]
    for value in claim.values:
        same = [each for each in known if _may_be_meant(each, value)]
        if same and not any(value.text in each.text or _is_plainly_equal(each, value) for each in same):
            alone = re.compile(rf"(?<![\d.,]){re.escape(value.text)}(?![.,]?\d)")
            text = alone.sub(_respelled(value, same).replace("\\", r"\\"), text, count=1)
    return text


def _may_be_meant(known: Value, stated: Value) -> bool:
    """Stricter than `backs`: a doubt may keep a rule silent, but the model must see the difference."""
    is_other_sign = known.number * stated.number < 0
    is_count_of_something_else = stated.spelled and not known.dimension and known.number != stated.number
    if known.kind != stated.kind or is_other_sign or is_count_of_something_else:
        return False
    return backs(replace(known, other_number=0), replace(stated, other_number=0))


def _respelled(stated: Value, known: list[Value]) -> str:
    """In the spelling of the nearest known value. "5:00" backs "5 pm", but "17:00" is nearer."""
    nearest = min(known, key=lambda each: (each.readings[:1] != stated.readings[:1], abs(each.number - stated.number)))
    spelled = nearest.text.removesuffix("T")  # the separator in an ISO date and time
    is_rounded = stated.step <= 1 and math.isclose(nearest.number, stated.number, rel_tol=_MOST_ROUNDING)
    if (
        stated.dimension and is_rounded and _NUMBER.fullmatch(spelled)
    ):  # The evidence has no unit, so the claim's stays.
        return _NUMBER.sub(spelled, stated.text, count=1)
    return spelled


def _is_plainly_equal(known: Value, stated: Value) -> bool:
    """Whether the model can see that two values are equal. The multilingual one cannot for "1万" and 10,000."""
    has_other_script = any(char.isalpha() and not char.isascii() for char in known.text + stated.text)
    has_same_digits = _DIGITS.findall(known.text) == _DIGITS.findall(stated.text) != []
    has_parts = any(len(_NUMBER.findall(each.text)) > 1 for each in (known, stated))  # as "3m 5s" has
    return 0 != known.number == stated.number and (has_same_digits or not (has_other_script or has_parts))
