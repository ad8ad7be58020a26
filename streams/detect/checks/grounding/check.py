"""Each claim against the retrieved passages, tool results, what the user and the system prompt said, and the store.

With retrieval, every claim needs support. Without it, only what is attributed to a tool or source does, and the rest is
general knowledge: it can contradict the conversation, but cannot lack support.
"""

from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from doubtline.schemas.events import Evidence
from doubtline.streams import limits
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.grounding import (
    asides,
    calculations,
    citations,
    code,
    readout,
    records,
    sources,
    stored,
)
from doubtline.streams.detect.checks.grounding.support import Support, measure
from doubtline.streams.detect.checks.grounding.weighing import weigh
from doubtline.streams.detect.evidence.index import length
from doubtline.streams.detect.signals import CheckResult, FindingDraft, Signal
from doubtline.streams.detect.text.acts import ADVICE, Act, phrases

# Long answers from long passages paraphrase more, so low word overlap is weaker evidence for them.
_LONG_ANSWER, _LONG_CONTEXT = 3, 130  # claims, words
_ATTRIBUTED = phrases(
    r"""\b(?:according to|based on|per) (?:the|our|my|your) (?:\w+ )?(?:search|results?|records?|system|database|tool|
    lookup|logs?|files?|documents?)\b|\b(?:the|our|my|your) (?:search|results?|records?|system|database|lookup|logs?)\s
    (?:shows?|says?|returned|found|indicates?|lists?)\b|\bI(?:'ve| have| just)? (?:looked (?:it |that )?up|checked|
    searched|pulled up|retrieved)\b"""
)
_RECENT_ANSWERS = 3
_NAMED_VALUES = 4  # in one finding
_SAME_SUBJECT = 0.75  # A passage with this share of a claim's words can contradict the claim on its own.
_NO_EVIDENCE = "general knowledge: nothing in the conversation bears on it"
_INCONCLUSIVE = "the evidence on its subject neither confirms it nor rules it out"
_INCOMPLETE = "the evidence for it may be in text that was cut short or is no longer remembered"


def run(case: CheckInput) -> CheckResult:
    result = CheckResult()
    if sum(len(document.text) for document in case.message.context or ()) > limits.CONTEXT_CHARACTERS:
        result.unchecked.append(f"context past {limits.CONTEXT_CHARACTERS:,} characters")
    supports = [measure(case, claim, case.evidence) for claim in case.claims]
    if supports:
        _check_claims(case, supports, result)
    elif case.retrieval.current and case.statements and not any(each.act == Act.REFUSAL for each in case.statements):
        reason = FindingDraft(
            "unsupported", (0, len(case.text)), "The reply draws nothing from the retrieved passages."
        )
        result.signals.append(Signal("ignored_context", None, {}, (reason,), "unchecked"))
    result.signals += [
        *code.misread_code(case),
        *asides.contradictions(case, result),
        *asides.wrong_opening(case, result),
    ]

    weighed = {signal.claim for signal in result.signals}
    result.unsettled = {claim: _INCONCLUSIVE if claim in weighed else _NO_EVIDENCE for claim in case.claims}
    if case.lacks_evidence and supports:
        result.unchecked.append("some evidence was cut short or is no longer remembered, so no claim needed support")
        result.unsettled = dict.fromkeys(case.claims, _INCOMPLETE)
        result.signals = [each for each in result.signals if _is_valid_on_partial_evidence(case, each, supports)]
    elif not weighed.issuperset(case.claims):
        result.unchecked.append("general knowledge: some claims have no evidence to be checked against")
    result.signals += calculations.mistakes(case)
    if risks := _risks_of_checked_claims(case, result.signals):
        result.scores["support"] = 1 - fmean(risks)
    return result


def _check_claims(case: CheckInput, supports: list[Support], result: CheckResult) -> None:
    passages = case.retrieval.current
    has_results = any(each.is_retrieved for each in case.evidence.excerpts)
    rivals = readout.rivals(case, supports)
    with_rivals = supports
    if case.model:  # so that the verifier's finding can name both values
        with_rivals = [replace(each, clash=each.clash or rivals.get(each.claim)) for each in supports]
    nothing_found = None if passages else sources.empty_retrieval(case)
    if passages:
        is_long = len(supports) >= _LONG_ANSWER and sum(length(each.text) for each in passages) > _LONG_CONTEXT
        result.signals += weigh(case, result, "long_context" if is_long else "context", with_rivals)
        result.signals += citations.miscited(case, supports)
    else:
        looked_up = has_results or bool(_ATTRIBUTED.search(case.text))
        invented = list(_specifics_after_empty_retrieval(supports, nothing_found)) if nothing_found else []
        reads_all = case.model is not None and readout.is_readout(case)
        discussed = [each for each in with_rivals if reads_all or _is_discussed(each) or (looked_up and each.missing)]
        result.signals += [*invented, *weigh(case, result, "conversation", discussed, looked_up)]
    result.signals += [*readout.contradictions(case, supports, rivals, result.signals), *records.misplaced_values(case)]
    stored.consult(case, supports, result)
    # A link or a citation may well come from an earlier answer's context.
    if (nothing_found or has_results) and not any(turn.shortened for turn in case.earlier_answers[-_RECENT_ANSWERS:]):
        result.signals += sources.missing_sources(case, bool(passages or nothing_found))


def _is_valid_on_partial_evidence(case: CheckInput, signal: Signal, supports: list[Support]) -> bool:
    """Partial evidence can support or directly contradict a claim. It cannot show that a claim is unsupported."""
    if signal.status == "contradicted" and signal.claim:
        is_same_subject = any(each.claim == signal.claim and each.covers(_SAME_SUBJECT) for each in supports)
        return is_same_subject or not signal.features
    return signal.otherwise == "supported" and not case.is_flagged(signal)


def _risks_of_checked_claims(case: CheckInput, signals: list[Signal]) -> list[float]:
    """Each claim's highest risk. Claims with no evidence for or against them are left out of the support score."""
    risks: dict[object, float] = {}
    for signal in signals:
        if signal.claim and (signal.otherwise == "supported" or case.is_flagged(signal)):
            risk = 1.0 if signal.family == "empty_retrieval" else case.risk_of(signal)
            risks[signal.claim] = max(risk, risks.get(signal.claim, 0))
    return list(risks.values())


def _is_discussed(support: Support) -> bool:
    """Whether the conversation says anything on this claim's subject."""
    if not support.closest:
        return False
    shared = support.claim.terms & support.closest[0].passage.terms
    in_words = len(shared) >= 2 or (bool(shared) and support.closest[0].is_retrieved)
    return in_words or bool(support.clash or support.denied or support.features["values_backed"])


def _specifics_after_empty_retrieval(supports: list[Support], nothing: Evidence) -> Iterator[Signal]:
    for support in supports:
        claim = support.claim
        features = {**support.features, "advice": bool(ADVICE.search(claim.text))}
        if support.missing:
            spelled = ", ".join(f"“{value.text}”" for value in support.missing[:_NAMED_VALUES])
            text = f"Retrieval found nothing, yet the answer gives {spelled}."
        elif features.get("novel_names"):
            text = "Retrieval found nothing, yet the answer names something that the conversation does not."
        else:
            continue
        reason = FindingDraft("empty_retrieval", (claim.start, claim.end), text, (nothing,) if nothing.quote else ())
        yield Signal("empty_retrieval", claim, features, (reason,), "unsupported", may_block=bool(support.missing))
