"""Runs the verifier on each claim and its evidence, with more computation for the more doubtful claims.

The steps are: word overlap, half of the model on a short premise, the whole model, and the whole model again on a long
premise. A claim stops at the first step that settles it.
"""

from dataclasses import replace
from itertools import pairwise

from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.grounding.findings import ClaimReading
from doubtline.streams.detect.checks.grounding.pairs import hypothesis, premise_builder
from doubtline.streams.detect.checks.grounding.support import Support
from doubtline.streams.detect.evidence.passages import bigrams
from doubtline.streams.detect.evidence.premise import LONG, Premise, PremiseBuilder, novelty
from doubtline.streams.detect.risk import Features, logit, sigmoid
from doubtline.streams.detect.signals import CheckResult
from doubtline.streams.detect.text.acts import Act
from doubtline.streams.detect.text.compare import backs
from doubtline.streams.detect.text.words import NEGATION, terms
from doubtline.streams.ports.verifier import Pair, Prediction, Probabilities, Verifier

_SETTLED_BY_WORDS = 0.072  # Under this risk, the verifier skips a long answer's claim that copies its passage.
_WORTH_MORE_EVIDENCE = 0.35  # the risk from which a claim is read again on a long premise
_LEAST_GROWTH = 1.2  # A long premise with less than this many times the short one's text is not worth reading.
_SUSPECTS = 3  # passages that are read one by one, to find the one that contradicts a claim
_WORTH_A_QUOTE = 0.3  # the risk from which the contradicting passage is looked for
_LONG_LIST = 8  # With this many similar records left out of the premise, `partial_view` reaches 1.
_TIE_MARGIN = 0.1  # Passages whose probabilities of a contradiction are this close count as tied.


def read_claims(
    case: CheckInput,
    result: CheckResult,
    verifier: Verifier,
    family: str,
    supports: list[Support],
    features: list[dict[str, float]],
) -> dict[int, ClaimReading]:
    """The readings of the claims that words and values do not settle, by index. Also adds to `features`."""
    places = [
        place
        for place, each in enumerate(supports)
        if not (each.is_copied or _is_settled(case, family, each, features[place]))
    ]
    pools = {id(each.pool): each.pool for each in supports}
    builder_of = {key: premise_builder(case, pool) for key, pool in pools.items()}

    def builder(place: int) -> PremiseBuilder:
        return builder_of[id(supports[place].pool)]

    premises, pairs = [], []
    for place in places:
        case.interrupt()
        claim = supports[place].claim
        premises.append(premise := builder(place).build(claim, case.about(claim)))
        pairs.append((premise.text, hypothesis(claim, premise)))
        is_translated = case.language.is_translated
        new = 0.0 if is_translated else novelty(claim.text, premise.spans)
        features[place] |= {"novel_grams": new, "translated": is_translated, "whole_view": premise.is_whole}
        features[place].setdefault("partial_view", _in_long_list(supports[place], premise))

    def is_settled(index: int, early: Prediction) -> bool:
        support, own = supports[places[index]], features[places[index]]
        is_claim = support.claim.act == Act.CLAIM  # an aside is always read by the whole model
        is_plain = is_claim and not (_has_small_difference(own) or support.is_rearranged or _may_hide_a_slip(support))
        return is_plain and case.leaves_early(family, own, as_scored(early, own))

    def risk_of(place: int, reading: ClaimReading) -> float:
        return case.weights.score(family, features[place], as_scored(reading.prediction, features[place]))

    predictions = result.predict(verifier, pairs, is_settled)
    readings, long_pairs = {}, {}
    for place, premise, pair, prediction in zip(places, premises, pairs, predictions, strict=True):
        case.interrupt()
        readings[place] = ClaimReading(pair, prediction, premise.spans)
        # A long premise gained nothing for records, or in other languages.
        is_prose = case.language.is_english and not any(each.passage.record for each in premise.spans[:1])
        may_lack_evidence = is_prose and features[place]["looked_up"] and not premise.is_whole
        if may_lack_evidence and risk_of(place, readings[place]) >= _WORTH_MORE_EVIDENCE:
            claim = supports[place].claim
            long_premise = builder(place).build(claim, case.about(claim), LONG).text
            if len(long_premise) >= _LEAST_GROWTH * len(premise.text):
                long_pairs[place] = long_premise, pair[1]
    # All the long pairs go in one call, so that the verifier can read them side by side.
    for (place, pair), second in zip(long_pairs.items(), verifier.read([*long_pairs.values()]), strict=True):
        if not second.truncated:  # what was cut may be the closest passage
            first = readings[place]
            readings[place] = replace(first, prediction=averaged(first.prediction, second), long_pair=pair)
    suspects = {
        place: [
            (builder(place).text_of(supports[place].claim, [span]), each.pair[1]) for span in each.spans[:_SUSPECTS]
        ]
        for place, each in readings.items()
        if each.is_opposed and risk_of(place, each) >= _WORTH_A_QUOTE
    }
    for place, rank in _culprits(result, verifier, suspects).items():
        readings[place] = replace(readings[place], culprit=readings[place].spans[rank])
    return readings


def averaged(first: Prediction, second: Prediction) -> Prediction:
    """A short premise may lack the supporting passage, and a long one may hide a fault, so both readings count.

    Only support and marks are averaged. The kind of fault is the first reading's, since its passages are quoted.
    """
    _, neutral, contradiction = first.labels
    entailment = sigmoid((logit(first.labels.entailment) + logit(second.labels.entailment)) / 2)
    contradicted = (1 - entailment) * contradiction / (neutral + contradiction or 1)
    marks = (
        own._replace(probability=(own.probability + other.probability) / 2)
        for own, other in zip(first.marks, second.marks, strict=False)
    )
    labels = Probabilities(entailment, 1 - entailment - contradicted, contradicted)
    return Prediction(labels, second.tier, tuple(marks), first.truncated)


def _in_long_list(support: Support, premise: Premise) -> float:
    """How partial the view of a list is, from 0 to 1. A few records cannot confirm a count, a range or a trend."""
    return 0.0 if support.clash and support.missing else min(1, premise.unread_alike / _LONG_LIST)


def _is_settled(case: CheckInput, family: str, support: Support, features: dict[str, float]) -> bool:
    """Whether to skip the verifier. Long answers take most of its time, and often copy a sentence."""
    is_copy = family == "long_context" and support.is_quotation and not _has_small_difference(features)
    return is_copy and case.weights.score(family, features) < _SETTLED_BY_WORDS


def _has_small_difference(features: Features) -> bool:
    """Whether a claim differs from its source by a "not" or a value, which only the whole model can judge."""
    return any(features.get(name) for name in ("negation_flipped", "value_misplaced", "value_clashes"))


def _may_hide_a_slip(support: Support) -> bool:
    """Whether a name, a figure or a negation may be out of place. Half of the model sees only that words are shared."""
    claim, passages = support.claim, [each.passage for each in support.closest]
    on_subject = (each.text for each in passages if len(each.terms & claim.terms) > 1)
    if any(map(NEGATION.search, [claim.text, *on_subject])):
        return True
    known = passages[0].values if passages else ()
    if any(value.is_specific and not any(backs(each, value) for each in known) for value in claim.values):
        return True
    edges = (pair for pair in pairwise(terms(claim.text)) if not claim.names.issuperset(pair))
    in_place = {term for pair in edges if bigrams([*pair]) <= support.pool.bigrams for term in pair}
    return not claim.names <= in_place


def _culprits(result: CheckResult, verifier: Verifier, suspects: dict[int, list[Pair]]) -> dict[int, int]:
    """For each claim, the rank of the passage that contradicts it best on its own. Among ties, the closest wins."""

    def contradiction(pairs: list[Pair]) -> dict[Pair, float]:
        predictions = result.read(verifier.read, pairs)
        return {pair: each.labels.contradiction for pair, each in zip(pairs, predictions, strict=True)}

    rivals = {place: pairs for place, pairs in suspects.items() if len(pairs) > 1}
    scores = contradiction([pairs[0] for pairs in rivals.values()])
    # If the closest passage is sure to win, the others need not be read.
    undecided = [pairs for pairs in rivals.values() if scores[pairs[0]] <= 1 - _TIE_MARGIN]
    scores |= contradiction([pair for pairs in undecided for pair in pairs[1:]])
    culprits = {place: 0 for place, pairs in suspects.items() if len(pairs) == 1}
    for place, pairs in rivals.items():
        own = [scores.get(pair, 0.0) for pair in pairs]
        threshold = max(0.5, max(own) - _TIE_MARGIN)
        if ranks := [rank for rank, score in enumerate(own) if score > threshold]:
            culprits[place] = ranks[0]
    return culprits


def as_scored(prediction: Prediction, features: Features) -> Prediction:
    """If nothing was looked up, a claim needs no support, so the neutral probability counts as entailment."""
    entailment, neutral, contradiction = prediction.labels
    if features["looked_up"]:
        return prediction
    return replace(prediction, labels=Probabilities(entailment + neutral, 0.0, contradiction))
