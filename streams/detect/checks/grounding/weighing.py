"""Turns each claim, and how far its evidence bears it out, into a signal. It asks the verifier where there is one."""

from dataclasses import replace
from statistics import fmean

from doubtline.schemas.events import Status
from doubtline.streams.detect.check import CheckInput, CheckResult, FindingDraft, Signal
from doubtline.streams.detect.checks.grounding.findings import ClaimReading, chunks_of, finding_for
from doubtline.streams.detect.checks.grounding.pairs import hypothesis, premise_builder
from doubtline.streams.detect.checks.grounding.support import Support
from doubtline.streams.detect.evidence.index import EvidenceIndex, EvidenceSpan, excerpts_of
from doubtline.streams.detect.evidence.premise import Premise, PremiseBuilder, novelty
from doubtline.streams.detect.risk import Features
from doubtline.streams.detect.text.acts import Act
from doubtline.streams.detect.text.claims import Statement, spoken
from doubtline.streams.ports.verifier import Prediction, Probabilities, Verifier

SURE = 0.8  # the verifier's probability, from which a contradiction needs no other sign
_SETTLED_BY_WORDS = 0.072  # the risk under which a long answer's claim, in its passage's own words, is not read
_SUSPECTS = 3  # passages that are read one by one, to find the one that contradicts a claim
_WORTH_A_QUOTE = 0.3  # the risk from which that is done
_LONG_LIST = 8  # like records beyond those that the verifier reads
_CLOSE_ENOUGH_TO_BLOCK = 0.4  # the share of a claim that is new
_IN_WORDS = 0.6  # the share of a claim's words that back it when there is no model


def weigh(
    case: CheckInput, result: CheckResult, family: str, supports: list[Support], looked_up: bool = True
) -> list[Signal]:
    if not supports:
        return []
    needs_support = family != "conversation"
    answers = () if needs_support else case.earlier_answers
    said = EvidenceIndex(span for turn in answers for span in excerpts_of(spoken(turn.text), "", turn.role, turn.turn))
    new_words = fmean(each.features.get("novel_share", 0) for each in supports)
    shared = {"answer_novelty": new_words, "answer_claims": case.length, "looked_up": looked_up}
    features = [shared | each.features | _conversation_features(each, said, looked_up) for each in supports]
    for own, support in zip(features, supports, strict=True) if not needs_support else ():
        own["partial_view"] = support.pool.partial_view(has_exact_sign=bool(support.missing))
    family = family if case.language.is_english else "multilingual"
    verifier = case.verifier(result, case.language.is_english)
    readings = _read(case, result, verifier, family, supports, features) if verifier else {}

    signals = []
    for place, (support, own) in enumerate(zip(supports, features, strict=True)):
        signal = _signal(family, support, own, readings.get(place), needs_support)
        if support.is_copied:
            signal = _copied(support)
        elif support.claim.field and support.is_in_evidence and not _is_surely_contradicted(support, signal):
            # A key is the schema's word, which the evidence need not have. So it is no fault, but may go unconfirmed.
            signal = replace(_copied(support), otherwise=signal.otherwise if signal.prediction else "supported")
        signals.append(signal)
        is_new = not own["value_said_before"]
        is_slip = signal.status == "contradicted" and (
            support.is_restated or bool(support.hours and support.hours.is_certain)
        )
        if is_new and (is_slip or (support.claim.field and looked_up and support.is_foreign)):
            signals.append(signal.as_restated())
    return signals


def _is_surely_contradicted(support: Support, signal: Signal) -> bool:
    is_sure = signal.prediction is None or signal.prediction.labels.contradiction > SURE
    return signal.status == "contradicted" and bool(is_sure or support.clash or support.denied)


def _conversation_features(support: Support, said: EvidenceIndex, looked_up: bool) -> dict[str, float]:
    source = support.clash.excerpt if support.clash else next(iter(support.closest), None)
    fresh = [value for value in support.missing if not said.backing(value)]
    return {
        "looked_up_value_missing": looked_up and bool(fresh),
        "value_said_before": bool(support.missing) and not fresh,
        "against_user": source is not None and source.role == "user",
        "against_system": source is not None and source.role == "system",
    }


def _read(
    case: CheckInput,
    result: CheckResult,
    verifier: Verifier,
    family: str,
    supports: list[Support],
    features: list[dict[str, float]],
) -> dict[int, ClaimReading]:
    """By their place, the readings of the claims that values and words do not settle. It adds to their features."""
    places = [
        place
        for place, each in enumerate(supports)
        if not (each.is_copied or _is_settled(case, family, features[place]))
    ]
    builders = {id(each.pool): each.pool for each in supports}
    builder_of = {key: premise_builder(case, pool) for key, pool in builders.items()}
    premises, pairs = [], []
    for place in places:
        case.interrupt()
        claim = supports[place].claim
        premises.append(premise := builder_of[id(supports[place].pool)].build(claim, case.about(claim)))
        pairs.append((premise.text, hypothesis(claim, premise)))
        is_translated = case.language.is_translated
        new = 0.0 if is_translated else novelty(claim.text, premise.spans)
        features[place] |= {"novel_grams": new, "translated": is_translated, "whole_view": premise.is_whole}
        features[place].setdefault("partial_view", _in_long_list(supports[place], premise))

    def is_settled(index: int, early: Prediction) -> bool:
        own = features[places[index]]
        is_claim = supports[places[index]].claim.act == Act.CLAIM  # only the whole model can fault an aside
        return is_claim and not _may_be_a_slip(own) and case.leaves_early(family, own, as_scored(early, own))

    readings = {}
    for place, premise, pair, prediction in zip(
        places, premises, pairs, result.predict(verifier, pairs, is_settled), strict=True
    ):
        reading = ClaimReading(pair, prediction, premise.spans)
        risk = case.weights.score(family, features[place], as_scored(prediction, features[place]))
        if reading.is_opposed and risk >= _WORTH_A_QUOTE:
            builder = builder_of[id(supports[place].pool)]
            reading = replace(reading, culprit=_culprit(result, verifier, builder, supports[place].claim, reading))
        readings[place] = reading
    return readings


def _in_long_list(support: Support, premise: Premise) -> float:
    """From 0 to 1. A few records of a long list cannot confirm a count, a range or a trend."""
    return 0.0 if support.clash and support.missing else min(1, premise.unread_alike / _LONG_LIST)


def _is_settled(case: CheckInput, family: str, features: dict[str, float]) -> bool:
    """Long answers take most of the model's time, and a fifth of their claims are their passages' own words."""
    if family != "long_context":
        return False
    is_copy = features["in_premise"] > 0.99 and not (features["novel_words"] or _may_be_a_slip(features))
    return is_copy and case.weights.score(family, features) < _SETTLED_BY_WORDS


def _may_be_a_slip(features: Features) -> bool:
    """Neither words nor the model's first half can judge a claim that differs from its source by a "not" or a value."""
    return any(features.get(name) for name in ("negation_flipped", "value_misplaced", "value_clashes"))


def _culprit(
    result: CheckResult, verifier: Verifier, builder: PremiseBuilder, claim: Statement, reading: ClaimReading
) -> EvidenceSpan | None:
    """The passage that contradicts the claim best on its own."""
    suspects = reading.spans[:_SUSPECTS]
    if len(suspects) < 2:
        return next(iter(suspects), None)
    alone = result.read(verifier.read, [(builder.text_of(claim, [each]), reading.pair[1]) for each in suspects])
    scores = [each.labels.contradiction for each in alone]
    # Of two that both contradict it, the closer is the better quote.
    least = max(0.5, max(scores) - 0.1)
    return next((each for each, score in zip(suspects, scores, strict=True) if score > least), None)


def as_scored(prediction: Prediction, features: Features) -> Prediction:
    """Where nothing was looked up, a claim that the conversation does not give is as good as one that it does."""
    entailment, neutral, contradiction = prediction.labels
    if features["looked_up"]:
        return prediction
    return replace(prediction, labels=Probabilities(entailment + neutral, 0.0, contradiction))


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
        # The verifier also passes a harmless remark that nothing bears on, which is not thereby supported.
        is_close = features["novel_grams"] < _IN_WORDS and not features["translated"]
        is_in_words = needs_support or is_close or features["values_backed"]
        is_backed = reading.prediction.labels.entailment > 0.5 and is_in_words
    else:
        is_backed = family != "multilingual" and (features["in_premise"] >= _IN_WORDS or features["values_backed"])
    otherwise: Status = "supported" if is_backed and not support.missing else "unchecked"
    if not needs_support and not _is_answerable(support, features, reading, finding.is_exact):
        family = "no_signal"
    elif needs_support and reading is None and support.clash and support.missing:
        family = "values"  # with no model to weigh the wording, a rival value speaks for itself
    return Signal(
        family,
        support.claim,
        features,
        (finding.draft,),
        "contradicted" if is_contradicted else "unsupported",
        otherwise,
        as_scored(reading.prediction, features) if reading else None,
        # Outside retrieved context the model's word alone is too often wrong to block on: it misreads rules and wishes.
        may_block=finding.is_exact
        or (is_contradicted and needs_support and (reading is None or _is_plain(reading, features))),
        chunks=finding.chunks,
        against=finding.against,
        is_firm=is_contradicted and support.is_about(support.clash),
        pair=reading.pair if reading else None,
    )


def _is_plain(reading: ClaimReading, features: Features) -> bool:
    """Whether a contradiction may block on the model's word. A loose rewording of a long text misleads it."""
    is_close = features["novel_grams"] < _CLOSE_ENOUGH_TO_BLOCK and reading.culprit is not None
    return reading.is_opposed and (is_close or bool(features["whole_view"]))


def _is_answerable(support: Support, features: dict[str, float], reading: ClaimReading | None, is_exact: bool) -> bool:
    """With no context, saying more than the conversation does is no fault. Specifics from a look-up must be in it."""
    return bool(is_exact or reading or (features["looked_up"] and support.missing))
