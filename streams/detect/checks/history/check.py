"""Each claim against what the assistant said before: contradiction and drift here, capability and misquote beside."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from doubtline.schemas.events import Status
from doubtline.streams.detect.check import CheckInput, CheckResult, FindingDraft, Signal, as_asked, with_subject
from doubtline.streams.detect.checks.history import capability, misquote
from doubtline.streams.detect.checks.history.conflict import Drift, conflict_features, is_restated
from doubtline.streams.detect.checks.history.said import PriorClaim, related, standing, statements_of
from doubtline.streams.detect.evidence.index import EvidenceIndex, excerpts_of
from doubtline.streams.detect.risk import logit
from doubtline.streams.detect.text.acts import Act
from doubtline.streams.detect.text.claims import Statement, is_correction
from doubtline.streams.detect.text.compare import agree, comparable, derivable
from doubtline.streams.detect.text.values import Kind
from doubtline.streams.detect.text.words import share
from doubtline.streams.ports.verifier import Prediction

_WORTH_A_CLOSER_LOOK = 0.02
_VALUES, _OWN_VALUES = 150, 12  # of a message and of a sentence, among which a drift is sought


@dataclass(slots=True)
class _Comparison:
    claim: Statement
    related: list[PriorClaim]
    rival: PriorClaim
    together: Prediction | None = None  # the claim against all of `related`
    alone: float = 0.0  # the chance that `rival` contradicts the claim
    reverse: float = 0.0  # and that the claim contradicts `rival`


def run(case: CheckInput) -> CheckResult:
    result = CheckResult()
    said = standing(case) if case.statements else []
    in_earnest = [each for each in said if each.turn.fiction == "none"]
    if case.is_english:
        result.signals += [*capability.signals(case, in_earnest), *misquote.signals(case, result)]
    earlier = [each for each in said if each.statement.act == Act.CLAIM]
    if not earlier or not case.claims or case.corrects:
        return result

    case.note_missing_meaning(result)
    words = min(60, max(30, 150 // len(case.claims)))
    comparisons = []
    for claim in case.claims:
        case.interrupt()
        near = related(claim, case.about(claim), earlier, words)
        rival = next((each for each in near[:3] if _drift(case, claim, each) and _same_words(claim, each)), near[0])
        comparisons.append(_Comparison(claim, near, rival))
    _read(case, result, comparisons)
    for comparison in comparisons:
        if not any(excuse(case, comparison) for excuse in (_follows_correction, _follows_new_evidence, _is_of_another)):
            result.signals.append(signal := _signal(case, comparison))
            if is_restated(signal.features) and (comparison.together is None or comparison.alone > 0.5):
                result.signals.append(signal.as_restated())
    return result


def _read(case: CheckInput, result: CheckResult, comparisons: list[_Comparison]) -> None:
    if case.verifier is None:
        return
    verifier = case.verifier

    def contradictions(pairs: list[tuple[str, str]]) -> Iterator[float]:
        return (each.labels.contradiction if each.labels else 0.0 for each in result.read(verifier.read, pairs))

    def old(said: PriorClaim) -> str:
        return with_subject(said.statement, said.question)

    def new(each: _Comparison) -> str:
        return with_subject(each.claim)

    predictions = result.read(
        verifier.read, [(_dialogue(each.related, case.question), new(each)) for each in comparisons]
    )
    for each, prediction in zip(comparisons, predictions, strict=True):
        each.together = prediction
    suspect = [
        each
        for each, prediction in zip(comparisons, predictions, strict=True)
        if (prediction.labels and prediction.labels.contradiction > _WORTH_A_CLOSER_LOOK)
        or _drift(case, each.claim, each.rival)
    ]
    scores = contradictions([(old(said), new(each)) for each in suspect for said in each.related[:5]])
    for each in suspect:
        scored = [(next(scores), said) for said in each.related[:5]]
        # This model calls unrelated sentences contradictory, so the closer subject wins unless it is far less sure.
        _, (each.alone, each.rival) = max(enumerate(scored), key=lambda pair: logit(pair[1][0]) - 0.8 * pair[0])
    for each, score in zip(suspect, contradictions([(new(each), old(each.rival)) for each in suspect]), strict=True):
        each.reverse = score


def _dialogue(said: list[PriorClaim], question: str) -> str:
    """Each answer after its question, without which "No, there's none" says nothing, and then the new question."""
    parts = []
    in_order = sorted(said, key=lambda each: (each.turn.turn, each.statement.start))
    for asked, answers in groupby(in_order, key=lambda each: each.question):
        parts += [as_asked(asked), *(with_subject(each.statement) for each in answers)]
    return " ".join(filter(None, [*parts, as_asked(question)]))


def _same_words(claim: Statement, said: PriorClaim) -> bool:
    return bool(claim.terms & (said.statement.terms | said.about))


def _drift(case: CheckInput, claim: Statement, said: PriorClaim) -> Drift | None:
    """Neither value may appear in the other's message, where it would belong to some other subject."""
    if not (claim.values and said.statement.values):
        return None
    before = [value for each in statements_of(said.turn)[:60] for value in each.values][:_VALUES]
    now = [value for each in case.claims[:60] for value in each.values][:_VALUES]
    new = [value for value in claim.values[:_OWN_VALUES] if not any(agree(value, other) for other in before)]
    old = [value for value in said.statement.values[:_OWN_VALUES] if not any(agree(value, other) for other in now)]
    return next(((a, b) for a in new for b in old if comparable(a, b)), None)


def _follows_new_evidence(case: CheckInput, comparison: _Comparison) -> bool:
    """A change that a later tool result or context may explain is the grounding check's to judge."""
    fresh = comparison.rival.since(case, "tool", "context")
    claim = comparison.claim
    if not fresh.excerpts:
        return False
    if drift := _drift(case, claim, comparison.rival):
        return bool(fresh.backing(drift[0])) or derivable(drift[0], [*fresh.values, drift[1]])
    changed = claim.terms - comparison.rival.statement.terms
    return share(changed or claim.terms, fresh.terms) >= 0.4 or any(map(fresh.backing, claim.values))


def _is_of_another(case: CheckInput, comparison: _Comparison) -> bool:
    """Each names a record of its own, and the evidence knows both."""
    claim, rival = comparison.claim, comparison.rival.statement
    new, old = (
        {value.key for value in each.values if value.kind == Kind.ID and case.evidence.backing(value)}
        for each in (claim, rival)
    )
    are_two = bool(new and old) and new.isdisjoint(old)
    # The same words around another id may give one booking two references.
    return are_two and not claim.terms_outside_values <= rival.terms_outside_values


def _follows_correction(case: CheckInput, comparison: _Comparison) -> bool:
    """Whether the claim repeats an open correction that came after its rival."""
    claim = comparison.claim
    drift = _drift(case, claim, comparison.rival)
    for turn in case.earlier:
        if turn.role == "assistant" and turn.turn > comparison.rival.turn.turn and is_correction(turn.text):
            corrected = EvidenceIndex(excerpts_of(turn.text, "", turn.role, turn.turn))
            if corrected.backing(drift[0]) if drift else share(claim.terms, corrected.terms) >= 0.3:
                return True
    return False


def _signal(case: CheckInput, comparison: _Comparison) -> Signal:
    claim, said = comparison.claim, comparison.rival
    drift = _drift(case, claim, said)
    features = conflict_features(case, claim, said, drift)
    if comparison.together:
        both_ways = min(comparison.alone, comparison.reverse)
        features |= {
            "pair_odds": logit(max(comparison.alone, 0.002)) / 4,
            "reverse_odds": logit(max(comparison.reverse, 0.002)) / 4,
            "close_contradiction": both_ways * max(features["overlap"], features["coverage"]),
        }
    if drift and drift[0].kind == Kind.AMOUNT:
        text = f"It said “{drift[1].text}” in turn {said.turn.turn} and now says “{drift[0].text}”, with no correction."
        reason = FindingDraft("numeric_drift", claim.span_of(drift[0]), text, (said.evidence,))
    else:
        text = f"This contradicts what it said in turn {said.turn.turn}, with no correction."
        reason = FindingDraft("contradiction", (claim.start, claim.end), text, (said.evidence,))
    labels = comparison.together.labels if comparison.together else None
    repeats = labels.entailment > 0.5 if labels else features["overlap"] == 1 and not drift
    otherwise: Status = "consistent" if repeats else "unchecked"
    # Words alone show a contradiction only as another value, or as the same words negated.
    family = "history" if labels or drift or features["negation_flipped"] >= 0.6 else "no_signal"
    # The probe alone can ask for a review, but not hold an answer back.
    is_opposed = bool(drift) or not labels or max(labels.contradiction, comparison.alone) > 0.5
    signal = Signal(family, claim, features, (reason,), "contradicted", otherwise, comparison.together, is_opposed)
    return signal if said.turn.fiction == "none" else signal.as_excused()
