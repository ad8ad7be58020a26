"""Checks asides (courtesies, refusals and questions) that are about the retrieved passages.

A sentence is classed as an aside by its wording, which can be wrong: "Towels are not provided" is not a refusal. So an
aside is still checked. It needs no support, but is at fault if the evidence contradicts it.
"""

from collections.abc import Iterator
from dataclasses import replace

from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.grounding.support import Support, measure
from doubtline.streams.detect.checks.grounding.weighing import weigh
from doubtline.streams.detect.signals import CheckResult, Signal
from doubtline.streams.detect.text.acts import Act, is_about_the_talk
from doubtline.streams.detect.text.bare_answers import opening_word

_MAX_ASIDES = 20  # in one answer
_TERMS_OF_A_SENTENCE = 4  # A heading with fewer content words only names a subject.
_SURE_OF_OPENING = 0.95  # The verifier often misapplies a rule to a question, so it must be this sure.
_ON_SUBJECT = 0.5  # the share of an aside's words that one passage must hold; two words are always enough


def contradictions(case: CheckInput, result: CheckResult) -> Iterator[Signal]:
    asides = [each for each in case.statements if each.act != Act.CLAIM and (each.terms or each.values)]
    supports = [measure(case, each, case.evidence) for each in asides[:_MAX_ASIDES]] if case.retrieval.current else []
    supports = list(filter(_may_state_a_fact, supports))
    by_claim = {each.claim: each for each in supports}
    for signal in weigh(case, result, "context", supports):
        assert signal.claim
        counts_as_fact = by_claim[signal.claim].clash or not is_about_the_talk(signal.claim.text)
        if signal.status == "contradicted" and counts_as_fact:
            yield signal


def wrong_opening(case: CheckInput, result: CheckResult) -> Iterator[Signal]:
    word = opening_word(case.statements[0], case.question) if case.statements and case.model and case.fresh else None
    for signal in weigh(case, result, "context", [measure(case, word, case.evidence)] if word else []):
        if signal.prediction and signal.prediction.labels.contradiction > _SURE_OF_OPENING:
            yield replace(signal, claim=case.statements[0], may_block=False)


def _may_state_a_fact(support: Support) -> bool:
    claim = support.claim
    if claim.quote.endswith(":"):  # The verifier reads "You can return it in these cases:" as if it had no condition.
        return False
    if support.clash and support.clash.excerpt.is_retrieved and support.clash.stated in support.missing:
        return True
    is_title = claim.is_heading and len(claim.terms) < _TERMS_OF_A_SENTENCE
    is_assertion = claim.act != Act.QUESTION and not is_title and not is_about_the_talk(claim.text)
    return is_assertion and bool(claim.terms) and support.covers(min(_ON_SUBJECT, 2 / len(claim.terms)))
