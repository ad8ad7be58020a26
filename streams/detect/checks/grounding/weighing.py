"""Turns each claim, and how well the evidence supports it, into a signal."""

from dataclasses import replace
from statistics import fmean

from doubtline.schemas.events import Status
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.grounding.findings import ClaimReading, chunks_of, finding_for
from doubtline.streams.detect.checks.grounding.readings import as_scored, read_claims
from doubtline.streams.detect.checks.grounding.support import Support
from doubtline.streams.detect.evidence.index import EvidenceIndex, excerpts_of
from doubtline.streams.detect.risk import Features
from doubtline.streams.detect.signals import CheckResult, FindingDraft, Signal
from doubtline.streams.detect.text.claims import spoken
from doubtline.streams.detect.text.words import word_count

SURE = 0.8  # above this probability from the verifier, a contradiction needs no other sign
_SURE_OF_PROSE, _SURE_OF_A_RESULT = 0.9, 0.93
_MOSTLY_IN_VIEW = 0.5
_WORDS_OF_A_SENTENCE = 4  # The verifier misreads some fragments, such as a table's cells.
_CLOSE_ENOUGH_TO_BLOCK = 0.4  # A contradiction may block if less than this share of the claim is new text.
_IN_WORDS = 0.6  # with no model, a claim is supported if the evidence has this share of its words


def weigh(
    case: CheckInput, result: CheckResult, family: str, supports: list[Support], looked_up: bool = True
) -> list[Signal]:
    if not supports:
        return []
    needs_support = family != "conversation"
    answers = () if needs_support else case.earlier_answers
    said_before = EvidenceIndex(
        span for turn in answers for span in excerpts_of(spoken(turn.text), "", turn.role, turn.turn)
    )
    new_words = fmean(each.features.get("novel_share", 0) for each in supports)
    shared = {"answer_novelty": new_words, "answer_claims": case.length, "looked_up": looked_up}
    features = [shared | each.features | _conversation_features(each, said_before, looked_up) for each in supports]
    for own, support in zip(features, supports, strict=True) if not needs_support else ():
        own["partial_view"] = support.pool.partial_view(has_exact_sign=bool(support.missing))
    family = family if case.language.is_english else "multilingual"
    verifier = case.verifier(result, case.language.is_english)
    readings = read_claims(case, result, verifier, family, supports, features) if verifier else {}

    signals = []
    for place, (support, own) in enumerate(zip(supports, features, strict=True)):
        signal = _signal(family, support, own, readings.get(place), needs_support)
        if support.is_copied:
            signal = _copied(support)
        elif support.claim.field and support.is_in_evidence and not _is_surely_contradicted(support, signal):
            # A key comes from the schema, so the evidence may lack it. That is no fault, but may leave it unconfirmed.
            signal = replace(_copied(support), otherwise=signal.otherwise if signal.prediction else "supported")
        signals.append(signal)
        is_new = not own["value_said_before"]
        is_obvious_error = signal.status == "contradicted" and (
            support.is_restated or bool(support.hours and support.hours.is_certain) or _is_garbled(support, signal)
        )
        if is_new and (is_obvious_error or (support.claim.field and looked_up and support.is_foreign)):
            signals.append(signal.as_restated())
    return signals


def _is_garbled(support: Support, signal: Signal) -> bool:
    """In a long answer the heads trust shared words, and would outvote a verifier that is sure of a contradiction."""
    contradiction = signal.prediction.labels.contradiction if signal.prediction else 0.0
    if signal.family == "conversation":
        is_reported = any(each.role == "tool" for each in support.closest[:1]) and not signal.features["derived_value"]
        return contradiction > _SURE_OF_A_RESULT and is_reported and signal.features["partial_view"] < _MOSTLY_IN_VIEW
    is_prose = not any(each.passage.key or each.passage.record for each in support.closest)
    is_sentence = word_count(support.claim.quote) >= _WORDS_OF_A_SENTENCE
    is_sure = signal.family == "long_context" and contradiction > _SURE_OF_PROSE
    return is_sure and is_prose and is_sentence and support.is_rearranged


def _is_surely_contradicted(support: Support, signal: Signal) -> bool:
    is_sure = signal.prediction is None or signal.prediction.labels.contradiction > SURE
    return signal.status == "contradicted" and bool(is_sure or support.clash or support.denied)


def _conversation_features(support: Support, said_before: EvidenceIndex, looked_up: bool) -> dict[str, float]:
    source = support.clash.excerpt if support.clash else next(iter(support.closest), None)
    fresh = [value for value in support.missing if not said_before.backing(value)]
    return {
        "looked_up_value_missing": looked_up and bool(fresh),
        "value_said_before": bool(support.missing) and not fresh,
        "against_user": source is not None and source.role == "user",
        "against_system": source is not None and source.role == "system",
    }


def _copied(support: Support) -> Signal:
    reason = FindingDraft("unsupported", (support.claim.start, support.claim.end), "The record may not mean this.")
    chunks = chunks_of(support.closest)
    return Signal("no_signal", support.claim, {}, (reason,), "unsupported", "supported", chunks=chunks)


def _signal(
    family: str, support: Support, features: dict[str, float], reading: ClaimReading | None, needs_support: bool
) -> Signal:
    finding = finding_for(support, reading, needs_support)
    is_contradicted = finding.draft.type == "contradiction"
    if reading:
        # The verifier also passes a harmless remark that has no related evidence. Such a remark is not supported.
        is_close = features["novel_grams"] < _IN_WORDS and not features["translated"]
        is_in_words = needs_support or is_close or features["values_backed"]
        # The multilingual verifier catches some wrong fragments, but passes others.
        is_fragment = family == "multilingual" and support.claim.is_bare and not features["values_backed"]
        is_backed = reading.prediction.labels.entailment > 0.5 and is_in_words and not is_fragment
    else:
        is_backed = family != "multilingual" and (features["in_premise"] >= _IN_WORDS or features["values_backed"])
    otherwise: Status = "supported" if is_backed and not support.missing else "unchecked"
    if not needs_support and not _is_checkable(support, features, reading, finding.is_exact):
        family = "no_signal"
    elif needs_support and reading is None and support.clash and support.missing:
        family = "values"  # with no model to judge the wording, a conflicting value is enough
    # Without retrieved context, the model alone is too often wrong to block on: it misreads rules and wishes.
    is_plain = is_contradicted and needs_support and (reading is None or _is_plain(reading, features))
    # The model can take a passage about a similar thing for a contradiction.
    may_be_mismatched = needs_support and reading and finding.may_be_off_subject
    return Signal(
        family,
        support.claim,
        features,
        (finding.draft,),
        "contradicted" if is_contradicted else "unsupported",
        otherwise,
        as_scored(reading.prediction, features) if reading else None,
        may_block=(finding.is_exact or is_plain) and not may_be_mismatched,
        chunks=finding.chunks,
        against=finding.against,
        is_firm=is_contradicted and support.is_about(support.clash),
        pair=reading.pair if reading else None,
        long_pair=reading.long_pair if reading else None,
    )


def _is_plain(reading: ClaimReading, features: Features) -> bool:
    """Whether the model alone may block on a contradiction. A loose paraphrase of a long text misleads it."""
    is_close = features["novel_grams"] < _CLOSE_ENOUGH_TO_BLOCK and reading.culprit is not None
    return reading.is_opposed and (is_close or bool(features["whole_view"]))


def _is_checkable(support: Support, features: dict[str, float], reading: ClaimReading | None, is_exact: bool) -> bool:
    """Without context, a claim may go beyond the conversation. But specifics from a look-up must be in its result."""
    return bool(is_exact or reading or (features["looked_up"] and support.missing))
