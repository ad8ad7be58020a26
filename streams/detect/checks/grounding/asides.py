"""Checks asides (courtesies, refusals and questions) that are about the retrieved passages.

A sentence is classed as an aside by its wording, which can be wrong: "Towels are not provided" is not a refusal. So an
aside is still checked. It needs no support, but is at fault if the evidence contradicts it.
"""

from collections.abc import Iterator

from doubtline.streams.detect.check import CheckInput, CheckResult, Signal
from doubtline.streams.detect.checks.grounding.support import Support, measure
from doubtline.streams.detect.checks.grounding.weighing import weigh
from doubtline.streams.detect.text.acts import Act, is_about_the_talk

_MAX_ASIDES = 20  # in one answer
_TERMS_OF_A_SENTENCE = 4  # A heading with fewer content words only names a subject.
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


def _may_state_a_fact(support: Support) -> bool:
    claim = support.claim
    if claim.quote.endswith(":"):
        return False
    if support.clash and support.clash.excerpt.is_retrieved and support.clash.stated in support.missing:
        return True
    is_title = claim.is_heading and len(claim.terms) < _TERMS_OF_A_SENTENCE
    is_assertion = claim.act != Act.QUESTION and not is_title and not is_about_the_talk(claim.text)
    return is_assertion and bool(claim.terms) and support.covers(min(_ON_SUBJECT, 2 / len(claim.terms)))
