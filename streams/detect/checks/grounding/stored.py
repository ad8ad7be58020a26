"""The grounding check's second pass: each claim against the chunks that the knowledge store has on its subject.

A store is not all that is true, so its silence is no fault unless the policy calls it complete. What was retrieved for
the answer outranks it.
"""

from dataclasses import replace

from doubtline.streams.detect.check import CheckInput, CheckResult, FindingDraft, Signal
from doubtline.streams.detect.checks.grounding.support import Support, measure
from doubtline.streams.detect.checks.grounding.weighing import SURE, weigh
from doubtline.streams.detect.evidence.index import EvidenceIndex
from doubtline.streams.detect.text.acts import ADVICE
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.stats import FAILED

_ASKED = 20  # of the user's last sentences, whose figures a claim may use


def consult(case: CheckInput, supports: list[Support], result: CheckResult) -> None:
    if case.stored is None:
        result.unchecked.append(f"{FAILED}: the knowledge store cannot be read")
        return
    borne_out = {each.claim for each in result.signals if _holds(case, each)}
    settled = {
        each.claim for each in supports if each.claim in borne_out and each.closest and each.closest[0].role != "user"
    }
    asked = [each for each in case.evidence.excerpts if each.role == "user"][-_ASKED:]
    in_store: dict[Statement | None, Support] = {}
    for claim, spans in case.stored.items():
        if spans and claim not in settled:
            in_store[claim] = measure(case, claim, EvidenceIndex([*asked, *spans]))
        elif case.rules.knowledge.complete and claim not in borne_out:
            reason = FindingDraft("unsupported", (claim.start, claim.end), "The knowledge store has nothing on this.")
            features = {"advice": bool(ADVICE.search(claim.text))}
            result.signals.append(Signal("not_stored", claim, features, (reason,), "unsupported"))

    signals = weigh(case, result, "context", list(in_store.values()))
    kept = list(filter(None, (_if_telling(case, each, in_store[each.claim]) for each in signals)))
    cleared = {each.claim for each in kept if _holds(case, each)}
    result.signals = [each for each in result.signals if each.claim not in cleared or each.status == "contradicted"]
    result.signals += kept


def _holds(case: CheckInput, signal: Signal) -> bool:
    return signal.otherwise == "supported" and not case.is_flagged(signal)


def _if_telling(case: CheckInput, signal: Signal, support: Support) -> Signal | None:
    """The answer may never have seen these chunks, so it takes more to fault it than against its own context."""
    if _holds(case, signal):
        return signal
    if not (support.closest and support.closest[0].chunk):
        return replace(signal, may_block=False) if case.rules.knowledge.complete else None
    labels = signal.prediction.labels if signal.prediction else None
    is_plain = labels.contradiction > SURE if labels else support.is_restated
    invents = support.missing and not (labels and labels.entailment > 0.5) and (labels or support.clash)
    if case.rules.knowledge.complete or invents or signal.status == "contradicted":
        return replace(signal, may_block=signal.may_block and is_plain)
    return None
