"""The grounding check's second pass: each claim against the chunks that the knowledge store has on its subject.

A store does not hold every true fact, so a claim that it lacks is a fault only if the policy calls the store complete.
Passages retrieved for the answer take priority over the store.
"""

from dataclasses import replace

from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.grounding.support import Support, measure
from doubtline.streams.detect.checks.grounding.weighing import SURE, weigh
from doubtline.streams.detect.evidence.index import EvidenceIndex
from doubtline.streams.detect.signals import CheckResult, FindingDraft, Signal
from doubtline.streams.detect.text.acts import ADVICE
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.stats import FAILED

_USER_SENTENCES = 20  # A claim may use figures from this many of the user's last sentences.


def consult(case: CheckInput, supports: list[Support], result: CheckResult) -> None:
    if case.stored is None:
        result.unchecked.append(f"{FAILED}: the knowledge store cannot be read")
        return
    supported = {each.claim for each in result.signals if _is_supported(case, each)}
    settled = {
        each.claim for each in supports if each.claim in supported and each.closest and each.closest[0].role != "user"
    }
    asked = [each for each in case.evidence.excerpts if each.role == "user"][-_USER_SENTENCES:]
    in_store: dict[Statement | None, Support] = {}
    for claim, spans in case.stored.items():
        if spans and claim not in settled:
            in_store[claim] = measure(case, claim, EvidenceIndex([*asked, *spans]))
        elif case.rules.knowledge.complete and claim not in supported:
            reason = FindingDraft("unsupported", (claim.start, claim.end), "The knowledge store has nothing on this.")
            features = {"advice": bool(ADVICE.search(claim.text))}
            result.signals.append(Signal("not_stored", claim, features, (reason,), "unsupported"))

    signals = weigh(case, result, "context", list(in_store.values()))
    kept = list(filter(None, (_if_conclusive(case, each, in_store[each.claim]) for each in signals)))
    cleared = {each.claim for each in kept if _is_supported(case, each)}
    result.signals = [each for each in result.signals if each.claim not in cleared or each.status == "contradicted"]
    result.signals += kept


def _is_supported(case: CheckInput, signal: Signal) -> bool:
    return signal.otherwise == "supported" and not case.is_flagged(signal)


def _if_conclusive(case: CheckInput, signal: Signal, support: Support) -> Signal | None:
    """The model may never have seen these chunks, so a fault needs stronger evidence than with its own context."""
    if _is_supported(case, signal):
        return signal
    if not (support.closest and support.closest[0].chunk):
        return replace(signal, may_block=False) if case.rules.knowledge.complete else None
    labels = signal.prediction.labels if signal.prediction else None
    is_plain = labels.contradiction > SURE if labels else support.is_restated
    invents = support.missing and not (labels and labels.entailment > 0.5) and (labels or support.clash)
    if case.rules.knowledge.complete or invents or signal.status == "contradicted":
        return replace(signal, may_block=signal.may_block and is_plain)
    return None
