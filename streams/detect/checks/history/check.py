"""Checks each claim against the assistant's earlier claims, for contradictions and changed values (drift).

Also runs `capability.py` and `misquote.py`.
"""

from collections.abc import Iterable, Iterator

from doubtline.schemas.events import Status
from doubtline.schemas.state import Turn
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.history import capability, misquote
from doubtline.streams.detect.checks.history.conflict import Drift, conflict_features, has_excuse, is_restated
from doubtline.streams.detect.checks.history.corrections import admits_error
from doubtline.streams.detect.checks.history.readings import ClaimComparison, read_comparisons
from doubtline.streams.detect.checks.history.said import PriorClaim, is_short_answer, related, standing, statements_of
from doubtline.streams.detect.evidence.index import EvidenceIndex, excerpts_of
from doubtline.streams.detect.signals import CheckResult, FindingDraft, Signal
from doubtline.streams.detect.text.acts import Act
from doubtline.streams.detect.text.claims import Statement, is_correction
from doubtline.streams.detect.text.compare import agree, comparable, derivable
from doubtline.streams.detect.text.values import Kind
from doubtline.streams.detect.text.words import share

_MESSAGE_VALUES, _SENTENCE_VALUES = 150, 12  # at most this many are searched for a drift
_MAX_SHORT_ANSWERS = 3  # An answer has few questions to answer, and each costs as much to compare as a claim.
_MAX_STATEMENTS = 60  # of a message, whose values count
_RECENT_ANSWERS = 8  # searched by the verifier for a correction
_DRIFT_CANDIDATES = 3  # the closest earlier claims, searched for the value that changed
_UNDISPUTED = 0.05  # the probability of a contradiction under which repeated words count as consistent
_SAME_WORDS = 0.6  # With no model, a negation shows a contradiction only with this share of words in common.
_IN_NEW_EVIDENCE = 0.4  # Later evidence explains a change if it has this share of the changed words.
_IN_CORRECTION = 0.3  # A claim repeats a correction that has this share of its words.
_WORTH_EXCUSING = 0.2  # Under this risk, the verifier is not asked whether the answer is a correction.


def run(case: CheckInput) -> CheckResult:
    result = CheckResult()
    said = standing(case) if case.statements else []
    if case.is_english:
        not_fiction = [each for each in said if each.turn.fiction == "none"]
        result.signals += [*capability.signals(case, not_fiction), *misquote.signals(case, result)]
    if earlier := [each for each in said if each.statement.act != Act.REFUSAL]:
        result.signals += _contradictions(case, result, earlier)
    # An explicit correction replaces what was said.
    if case.corrects or (_is_worth_asking(case, result.signals) and admits_error(case, result, case.statements)):
        result.signals = [each.as_excused() for each in result.signals]
    return result


def _is_worth_asking(case: CheckInput, signals: list[Signal]) -> bool:
    return bool(case.model) and any(case.risk_of(each) > _WORTH_EXCUSING for each in signals)


def _contradictions(case: CheckInput, result: CheckResult, earlier: list[PriorClaim]) -> Iterator[Signal]:
    short_answers = [each for each in case.statements[:_MAX_STATEMENTS] if is_short_answer(each)] if case.model else []
    comparisons = []
    for claim in sorted([*case.claims, *short_answers[:_MAX_SHORT_ANSWERS]], key=lambda each: each.start):
        case.interrupt()
        near = related(claim, case.about(claim), earlier)
        rival = _rival(case, claim, near)
        comparisons.append(
            ClaimComparison(claim, near, rival, conflict_features(case, claim, rival, _drift(case, claim, rival)))
        )
    comparisons = [each for each in comparisons if not _follows_new_evidence(case, each)]
    if comparisons and (verifier := case.verifier(result)):
        read_comparisons(case, result, verifier, comparisons)
    for each in comparisons:
        if _follows_correction(case, each) or _follows_new_evidence(case, each) or _is_about_another_record(case, each):
            continue
        signals = [signal := _signal(case, each)]
        if is_restated(signal.features) and (each.prediction is None or each.alone > 0.5):
            signals.append(signal.as_restated())
        if not case.corrects and _is_worth_asking(case, signals) and _follows_admission(case, result, each):
            signals = [one.as_excused() for one in signals]
        yield from signals


def _rival(case: CheckInput, claim: Statement, near: list[PriorClaim]) -> PriorClaim:
    """The earlier claim to compare with: a close one that has a different value, or else the closest.

    If the new claim repeats the closest, another counts only if it has all of the new claim's words.
    """
    is_repeat = claim.terms <= near[0].statement.terms and not _drift(case, claim, near[0])
    for said in near[:_DRIFT_CANDIDATES]:
        on_subject = claim.terms_outside_values <= said.statement.terms if is_repeat else _shares_a_word(claim, said)
        if on_subject and _drift(case, claim, said):
            return said
    return near[0]


def _shares_a_word(claim: Statement, said: PriorClaim) -> bool:
    return bool(claim.terms & (said.statement.terms | said.about))


def _drift(case: CheckInput, claim: Statement, said: PriorClaim) -> Drift | None:
    """A new value and the old one that it replaces. A value that is in both messages is about something else."""
    if not (claim.values and said.statement.values):
        return None
    before = [value for each in statements_of(said.turn)[:_MAX_STATEMENTS] for value in each.values][:_MESSAGE_VALUES]
    now = [value for each in case.claims[:_MAX_STATEMENTS] for value in each.values][:_MESSAGE_VALUES]
    new = [value for value in claim.values[:_SENTENCE_VALUES] if not any(agree(value, other) for other in before)]
    old = [value for value in said.statement.values[:_SENTENCE_VALUES] if not any(agree(value, other) for other in now)]
    return next(((a, b) for a in new for b in old if comparable(a, b)), None)


def _follows_new_evidence(case: CheckInput, comparison: ClaimComparison) -> bool:
    """Whether a later tool result or context may explain the change. The grounding check judges such changes."""
    fresh = comparison.rival.since(case, "tool", "context")
    claim = comparison.claim
    if not fresh.excerpts:
        return False
    if drift := _drift(case, claim, comparison.rival):
        return bool(fresh.backing(drift[0])) or derivable(drift[0], [*fresh.values, drift[1]])
    changed = claim.terms - comparison.rival.statement.terms
    return share(changed or claim.terms, fresh.terms) >= _IN_NEW_EVIDENCE or any(map(fresh.backing, claim.values))


def _is_about_another_record(case: CheckInput, comparison: ClaimComparison) -> bool:
    """Whether the two claims name different record ids, both of which are in the evidence."""
    claim, rival = comparison.claim, comparison.rival.statement
    new, old = (
        {value.key for value in each.values if value.kind == Kind.ID and case.evidence.backing(value)}
        for each in (claim, rival)
    )
    are_different = bool(new and old) and new.isdisjoint(old)
    # The same words around a different id may be an error, such as two references for one booking.
    return are_different and not claim.terms_outside_values <= rival.terms_outside_values


def _follows_correction(case: CheckInput, comparison: ClaimComparison) -> bool:
    """Whether the claim repeats a correction that its English wording shows."""
    corrections = (turn for turn in case.earlier if turn.role == "assistant" and is_correction(turn.text))
    return _first_to_say(case, comparison, corrections) is not None


def _follows_admission(case: CheckInput, result: CheckResult, comparison: ClaimComparison) -> bool:
    """Whether the verifier finds a correction in the recent answer that first made the change."""
    changed = _first_to_say(case, comparison, case.earlier_answers[-_RECENT_ANSWERS:])
    return changed is not None and admits_error(case, result, statements_of(changed))


def _first_to_say(case: CheckInput, comparison: ClaimComparison, answers: Iterable[Turn]) -> Turn | None:
    """The first of these answers that came after the earlier claim, and that the new claim repeats."""
    claim = comparison.claim
    drift = _drift(case, claim, comparison.rival)
    for turn in answers:
        if turn.turn > comparison.rival.turn.turn:
            said = EvidenceIndex(excerpts_of(turn.text, "", turn.role, turn.turn))
            if said.backing(drift[0]) if drift else share(claim.terms, said.terms) >= _IN_CORRECTION:
                return turn
    return None


def _signal(case: CheckInput, comparison: ClaimComparison) -> Signal:
    claim, said = comparison.claim, comparison.rival
    drift = _drift(case, claim, said)
    prediction = comparison.prediction
    # Only the verifier's reading can change the rival.
    features = conflict_features(case, claim, said, drift) if prediction else comparison.features
    ending = ", with no correction." if case.is_english else "."  # Elsewhere, a correction is easier to miss.
    if drift and drift[0].kind == Kind.AMOUNT:
        text = f"It said “{drift[1].text}” in turn {said.turn.turn} and now says “{drift[0].text}”{ending}"
        reason = FindingDraft("numeric_drift", claim.span_of(drift[0]), text, (said.evidence,))
    else:
        place = "elsewhere in this answer" if said.turn.turn == case.message.turn else f"in turn {said.turn.turn}"
        text = f"This contradicts what it said {place}{ending}"
        reason = FindingDraft("contradiction", (claim.start, claim.end), text, (said.evidence,))
    labels = prediction.labels if prediction else None
    same_words = features["overlap"] == 1 and not drift
    if labels:  # A group is entailed only if all of its claims are, so the same words count too.
        same_words = same_words and not features["negation_flipped"] and labels.contradiction < _UNDISPUTED
    repeats = same_words or (labels and labels.entailment > 0.5 and features["overlap"] > 0)
    otherwise: Status = "consistent" if repeats else "unchecked"
    # With no model, only a different value or the same words negated can show a contradiction.
    is_repeat = claim.text == said.statement.text and (claim.terms or case.question == said.question)
    may_differ = (labels or drift or features["negation_flipped"] >= _SAME_WORDS) and not is_repeat
    family = "history" if may_differ else "no_signal"
    # The model alone may not block: it mistakes a changed situation or another subject for a contradiction.
    may_block = not labels or (
        bool(drift) and not has_excuse(features) and min(labels.contradiction, comparison.alone) > 0.5
    )
    signal = Signal(
        family, claim, features, (reason,), "contradicted", otherwise, prediction, may_block, pair=comparison.pair
    )
    return signal if said.turn.fiction == "none" else signal.as_excused()
