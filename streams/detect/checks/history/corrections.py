"""Asks the verifier whether an answer admits that an earlier one was wrong, in any words and any language."""

from collections.abc import Sequence
from statistics import fmean

from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.risk import logit
from doubtline.streams.detect.signals import CheckResult
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.ports.verifier import Probabilities

# A correction contradicts these. Entailment alone shows little, since the verifier was taught that a remark with no
# fact in it needs no support.
_DENIALS = (
    "My earlier answer was correct and needs no correction.",
    "I did not misspeak, and this is not a correction.",
)
_DENIED = 0.4  # the mean probability of a contradiction
# The English verifier takes any apology to contradict the denials, so it must also say whose mistake it was.
_ADMISSIONS, _BLAME = ("I made a mistake.", "What I said earlier was wrong."), "You made a mistake."
_ADMITTED = 1.5  # the log odds of the admissions, less those of the blame
_FIRST_SENTENCES = 4  # These and the last one are read.


def admits_error(case: CheckInput, result: CheckResult, statements: Sequence[Statement]) -> bool:
    if (verifier := case.verifier(result)) is None:
        return False

    def read(sentence: str, *hypotheses: str) -> list[Probabilities]:
        return [each.labels for each in result.read(verifier.read, [(sentence, one) for one in hypotheses])]

    def is_admission(sentence: str) -> bool:
        if fmean(each.contradiction for each in read(sentence, *_DENIALS)) <= _DENIED:
            return False
        if not case.is_english:
            return True
        blame, *admissions = (logit(each.entailment) for each in read(sentence, _BLAME, *_ADMISSIONS))
        return sum(admissions) - blame > _ADMITTED

    return any(is_admission(each.text) for each in dict.fromkeys([*statements[:_FIRST_SENTENCES], *statements[-1:]]))
