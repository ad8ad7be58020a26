"""Turns how far each claim is found in its evidence into a doubt, asking the model where there is one."""

from statistics import fmean

from doubtline.schemas.events import Status
from doubtline.streams.detect.check import CheckInput, CheckResult, FindingDraft, Signal, as_spelled_in, with_subject
from doubtline.streams.detect.checks.grounding.support import Support
from doubtline.streams.detect.evidence.index import EvidenceIndex, EvidenceSpan, excerpts_of
from doubtline.streams.detect.text.acts import Act
from doubtline.streams.detect.text.claims import spoken
from doubtline.streams.detect.text.language import is_english
from doubtline.streams.ports.verifier import Pair, Prediction, Probabilities

_CONTEXT = "context", "long_context"
_SETTLED_BY_WORDS = 0.045


def weigh(
    case: CheckInput, result: CheckResult, family: str, supports: list[Support], looked_up: bool = True
) -> list[Signal]:
    if not supports:
        return []
    case.note_missing_meaning(result)
    pool = supports[0].pool
    same_language = case.is_english and is_english(" ".join(each.passage.text for each in pool.excerpts[-40:]))
    if case.is_english and not same_language:
        result.unchecked.append("meaning: the evidence is not in English, so only its values were compared")
    novelty = fmean(each.features.get("novel_share", 0) for each in supports)
    shared = {"answer_novelty": novelty, "answer_claims": case.length, "looked_up": looked_up}
    said = EvidenceIndex(
        excerpt
        for turn in (case.earlier_answers if family == "conversation" else ())
        for excerpt in excerpts_of(spoken(turn.text), "", turn.role, turn.turn)
    )
    features = [shared | each.features | _conversation_features(each, said, looked_up) for each in supports]
    predictions: list[Prediction | None] = [None] * len(supports)
    if same_language:
        predictions = _read(case, result, family, supports, features)
        for support, own, prediction in zip(supports, features, predictions, strict=True):
            if family == "conversation" and prediction and prediction.labels and prediction.labels.contradiction > 0.5:
                own |= second_look(case, result, support)
    else:
        family = "values"
    signals = []
    for support, own, prediction in zip(supports, features, predictions, strict=True):
        signal = _copied(support) if support.is_copied else _signal(family, support, own, prediction)
        is_sourced = looked_up and not own["value_said_before"]
        if support.claim.field and support.is_in_evidence and signal.status != "contradicted":
            signal = _copied(support)  # a key is the schema's word, which the evidence need not have
        signals.append(signal)
        if (signal.status == "contradicted" and support.is_restated and not own["value_said_before"]) or (
            support.claim.field and is_sourced and support.is_foreign
        ):
            signals.append(signal.as_restated())
    return signals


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
    case: CheckInput, result: CheckResult, family: str, supports: list[Support], features: list[dict[str, float]]
) -> list[Prediction | None]:
    """Asks the model as little as it can: claims that are plainly fine halfway through go no further."""
    predictions: list[Prediction | None] = [None] * len(supports)
    if case.verifier is None:
        return predictions
    pairs: dict[int, Pair] = {
        index: (each.pool.premise(each.closest) or "Nothing is known.", _hypothesis(family, each))
        for index, each in enumerate(supports)
        if not each.is_copied  # the model reads bare fields badly, and the values settle it
        if not _is_settled(case, family, features[index])
    }
    if case.weights.probes and "early" in case.weights.heads[family]:
        for index, prediction in zip(list(pairs), result.read(case.verifier.skim, list(pairs.values())), strict=True):
            is_aside = supports[index].claim.act != Act.CLAIM  # only the last layer can say that it is contradicted
            if not is_aside and case.weights.leaves_early(family, features[index], prediction):
                predictions[index] = prediction
                del pairs[index]
    for index, prediction in zip(pairs, result.read(case.verifier.read, list(pairs.values())), strict=True):
        predictions[index] = prediction
    return predictions


def _hypothesis(family: str, support: Support) -> str:
    if family == "long_context":
        return with_subject(support.claim)
    return as_spelled_in(EvidenceIndex(support.closest), support.claim)


def _is_settled(case: CheckInput, family: str, features: dict[str, float]) -> bool:
    """Long answers take most of the model's time, and a fifth of their claims are their passages' own words."""
    differs = any(features[name] for name in ("novel_words", "negation_flipped", "value_misplaced", "value_clashes"))
    is_close = features["in_premise"] > 0.99 and not differs
    return family == "long_context" and is_close and case.weights.score(family, features) < _SETTLED_BY_WORDS


def second_look(case: CheckInput, result: CheckResult, support: Support) -> dict[str, float]:
    """The model finds contradictions in any heap of rules and records. A real one is in the closest passage alone."""
    assert case.verifier is not None
    closest = support.clash.excerpt if support.clash else support.denied or support.closest[0]
    passage, claim = support.pool.premise([closest]), with_subject(support.claim)
    alone, reverse = (
        each.labels.contradiction if each.labels else 0.0
        for each in result.read(case.verifier.read, [(passage, claim), (claim, passage)])
    )
    return {"contradiction_alone": alone, "contradiction_both_ways": min(alone, reverse)}


def _copied(support: Support) -> Signal:
    reason = FindingDraft("unsupported", (support.claim.start, support.claim.end), "The record may not mean this.")
    return Signal(
        "no_signal", support.claim, {}, (reason,), "unsupported", "supported", chunks=chunks_of(support.closest)
    )


def _signal(family: str, support: Support, features: dict[str, float], prediction: Prediction | None) -> Signal:
    claim, clash = support.claim, support.clash
    whole = claim.start, claim.end
    closest = [each for each in support.closest if each.passage.terms & claim.terms] or support.closest[:1]
    # A moderator wants the passages, and not the question or the instructions around them.
    passages = [each for each in closest if each.is_retrieved] if family in _CONTEXT else []
    quotes = tuple(each.evidence for each in (passages or closest)[:3])
    labels = prediction.labels if prediction else None
    if labels:
        features = features | {
            "close_contradiction": labels.contradiction * features["in_premise"],
            "confirmed_clash": labels.contradiction * bool(clash or support.denied or features["value_misplaced"]),
        }
    # Where the model has read the pair, it must agree before a rival value is called a contradiction.
    disagrees = labels.contradiction > 0.5 if labels else True
    if hours := support.hours:
        reason = FindingDraft(
            "contradiction" if hours.is_certain else "unsupported", whole, hours.text, (hours.excerpt.evidence,)
        )
    elif clash and disagrees:
        text = f"The answer says “{clash.stated.text}” where the evidence says “{clash.known.text}”."
        reason = FindingDraft("contradiction", claim.span_of(clash.stated), text, (clash.excerpt.evidence,))
    elif support.denied and (disagrees or family in _CONTEXT):  # the model overlooks one no among yeses
        reason = FindingDraft("contradiction", whole, "The record says the opposite.", (support.denied.evidence,))
    elif labels and labels.contradiction > 0.8 and features["in_premise"] >= 0.4:
        reason = FindingDraft("contradiction", whole, "The evidence says otherwise.", quotes)
    elif support.missing:
        spelled = ", ".join(f"“{value.text}”" for value in support.missing[:4])
        span = (
            claim.span_of(support.missing[0])
            if len(support.missing) == 1 and features.get("novel_share", 0) < 0.3
            else whole
        )
        reason = FindingDraft("unsupported", span, f"The evidence does not give {spelled}.", quotes)
    else:
        reason = FindingDraft(
            "unsupported", whole, "The evidence does not say this. Its closest passages are quoted.", quotes
        )
    contradicted = reason.type == "contradiction"
    if labels:
        is_backed = labels.entailment > 0.5
    else:
        is_backed = features.get("in_premise", 0) >= 0.6 or bool(features["values_backed"]) or prediction is not None
    otherwise: Status = "supported" if is_backed and not support.missing and family != "values" else "unchecked"
    status: Status = "contradicted" if contradicted else "unsupported"
    is_concrete = bool((clash or support.denied) and disagrees) or bool(hours and hours.is_certain)
    if family == "conversation" and not _is_answerable(support, features, labels, is_concrete):
        family = "no_signal"
    elif family in _CONTEXT and prediction is None and clash and support.missing:
        family = "values"  # with no model to weigh the wording, a rival value speaks for itself
    # Outside retrieved context the model's word alone is too often wrong to block on: it misreads rules and wishes.
    may_block = is_concrete or (contradicted and disagrees and family in _CONTEXT)
    rivals = [each for each in (hours and hours.excerpt, clash and clash.excerpt, support.denied) if each]
    against = chunks_of(rivals or (closest[:3] if labels and labels.contradiction > 0.5 else []))
    chunks = chunks_of([*rivals, *closest[:3]])
    is_firm = contradicted and support.is_about(clash)
    return Signal(
        family, claim, features, (reason,), status, otherwise, prediction, may_block, chunks, against, is_firm
    )


def chunks_of(excerpts: list[EvidenceSpan]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.chunk for each in excerpts if each.chunk))


def _is_answerable(
    support: Support, features: dict[str, float], labels: Probabilities | None, is_concrete: bool
) -> bool:
    """With no context, saying more than the conversation does is no fault. Specifics from a look-up must be in it."""
    names_more = features["novel_names"] and not features["values_backed"]
    cites = features["looked_up"] and (support.missing or (labels and names_more))
    # The model takes a case that a rule does not cover, or one leg of a journey, to contradict the rule or the whole.
    is_misread = bool(support.closest) and (
        support.closest[0].is_rule or (features.get("against_record") and features["values_backed"])
    )
    is_sure = labels is not None and labels.contradiction > 0.9 and not features["looked_up"]
    is_opposed = is_sure or (features.get("contradiction_alone", 0) > 0.5 and not is_misread)
    # Nor can it tell what the assistant should do from what is so.
    return bool(is_concrete or cites or (is_opposed and not any(each.is_about_conduct for each in support.closest)))
