"""Finds a replaced value in a readout: an answer that reports a small piece of newly retrieved data.

Choosing passages by word overlap fails here, since "it is 25 degrees" shares no word with `{"temp": 18}`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from doubtline.streams.detect.calls.outcomes import effect_of, outcome_of
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.grounding.findings import chunks_of
from doubtline.streams.detect.checks.grounding.support import Support, ValueMismatch, is_same_magnitude, ratio
from doubtline.streams.detect.evidence.index import EvidenceIndex, EvidenceSpan, length
from doubtline.streams.detect.evidence.premise import SMALL_DATA
from doubtline.streams.detect.risk import Features
from doubtline.streams.detect.signals import FindingDraft, Signal
from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import agree, comparable
from doubtline.streams.detect.text.values import Kind, Value
from doubtline.streams.detect.text.words import NEGATION, share

_MAX_DATA_VALUES = 14  # With more, an answer always omits some value, so an omitted one may not be the one replaced.
_MAX_CLAIMS = 12  # a readout is short
_SURE = 0.9  # An obvious swap may block if the verifier's probability of a contradiction is above this.
_NEAR_RATIOS = 0.4, 2.5  # two values with a ratio outside this range are far apart
_TERSE_TERMS = 3
_EXCUSES = "advice", "hypothetical", "general", "reckoned", "offer", "rough", "negated", "figure_from_elsewhere"
_GENERAL = phrases(r"\b(?:usually|typically|generally|normally|often|most|tends?|considered|comparison|reference)\b")
_CALCULATED = phrases(r"\b(?:total|altogether|in all|so|which is|that's|or|leaves?|left|each|per|than|difference)\b")
_OFFER = phrases(r"\b(?:I|we)(?: can| could|'ll| will)\b|\byou (?:can|could|may|might|should)\b")


def is_readout(case: CheckInput) -> bool:
    return 0 < sum(length(each.passage.text) for each in case.fresh) <= SMALL_DATA


def rivals(case: CheckInput, supports: Sequence[Support]) -> dict[Statement, ValueMismatch | None]:
    """For each claim that reports the data, the value in the data that the claim seems to have replaced."""
    if not is_readout(case):
        return {}
    data = EvidenceIndex(case.fresh)
    is_simple = (
        len(data.values) <= _MAX_DATA_VALUES and any(map(str.isalpha, data.terms)) and not _has_write_or_failure(case)
    )
    found = ((each.claim, _rival(case, each, data)) for each in supports[:_MAX_CLAIMS] if not each.is_copied)
    return {claim: clash for claim, clash in found if is_simple or (clash and _has_same_unit(clash))}


def contradictions(
    case: CheckInput,
    supports: Sequence[Support],
    found: Mapping[Statement, ValueMismatch | None],
    weighed: Sequence[Signal],
) -> Iterator[Signal]:
    """For a claim that the verifier has read, its prediction is kept, and this adds only the most obvious swaps."""
    data = EvidenceIndex(case.fresh)
    predictions = {each.claim: each.prediction for each in weighed}
    for support in (each for each in supports if each.claim in found):
        clash, prediction = found[support.claim], predictions.get(support.claim)
        if not (clash or support.denied):
            continue
        if not case.is_english:  # The excuses are read in English only, so this never blocks.
            if clash and clash.stated in support.missing and _is_sole_rival(clash, data):
                yield _signal(support, clash, {}).as_restated()
            continue
        signal = _signal(support, clash, _features(case, support, data, clash))
        if prediction is None:
            yield signal
        is_agreed = prediction is None or prediction.labels.contradiction > _SURE
        if clash and is_agreed and _is_plain(clash, support, data, signal.features):
            yield replace(signal, family="swapped")


def _has_write_or_failure(case: CheckInput) -> bool:
    """After a write or a failure, earlier results may describe a state that no longer holds."""
    asked = max((turn.turn for turn in case.earlier if turn.role == "user"), default=-1)
    calls = [each for each in case.trace.history if each.turn > asked and each.result_turn not in case.retrieval.turns]
    return bool(case.message.tool_calls) or any(
        effect_of(each) == "write" or outcome_of(each.result or "", each.reading).failed for each in calls
    )


def _rival(case: CheckInput, support: Support, data: EvidenceIndex) -> ValueMismatch | None:
    """The value that a wrong one replaced: it is in the data, is of the same kind, and the answer omits it."""
    claim, stated = support.claim, [value for each in case.claims for value in each.values]
    about = claim.terms | case.about(claim)
    wrong = [value for value in claim.values if not support.pool.backing(value)]
    wrong = [value for value in wrong if value in support.missing or not value.is_specific]
    rivals = [
        ValueMismatch(value, known, data.excerpts[place])
        for value in wrong
        for known, places in data.values.items()
        if _could_replace(value, known) and not any(agree(known, each) for each in stated)
        for place in places
        if not (value.dimension and _counts_something(known, data.excerpts[place]))
    ]

    def likeness(each: ValueMismatch) -> float:
        passage = each.excerpt.passage
        named = 2 * bool(passage.key & claim.terms) + bool(passage.terms & claim.terms) + bool(passage.terms & about)
        return (
            named
            + share(claim.terms, passage.terms)
            + 2 * _has_same_unit(each)
            - abs(math.log(ratio(each.known, each.stated)))
        )

    return max(rivals, key=likeness, default=None)


def _could_replace(stated: Value, known: Value) -> bool:
    is_bare = stated.kind == known.kind == Kind.AMOUNT and not (stated.dimension and known.dimension)
    return is_same_magnitude(known, stated) if is_bare else comparable(known, stated)


def _counts_something(known: Value, excerpt: EvidenceSpan) -> bool:
    """A field may omit its unit, but a sentence does not: "a 24-room hotel" is no rival of "€12"."""
    is_sentence = not excerpt.passage.key and excerpt.passage.quote.endswith(".") and ":" not in excerpt.passage.quote
    return is_sentence and known.kind == Kind.AMOUNT and not known.dimension


def _has_same_unit(clash: ValueMismatch) -> bool:
    return comparable(clash.known, clash.stated) and bool(clash.stated.dimension or clash.stated.kind != Kind.AMOUNT)


def _is_plain(clash: ValueMismatch, support: Support, data: EvidenceIndex, features: Features) -> bool:
    """Whether the data has one figure of this kind and the answer simply states another. That needs no model."""
    rivals = {known.number or known.readings for known in data.values if comparable(known, clash.stated)}
    is_alike = clash.known.dimension == clash.stated.dimension and clash.stated.kind != Kind.TIME  # times have zones
    is_sole = bool(features["rival_in_same_unit"]) and is_alike and len(rivals) == 1 and clash.stated in support.missing
    return is_sole and not any(features[name] for name in _EXCUSES)


def _is_sole_rival(clash: ValueMismatch, data: EvidenceIndex) -> bool:
    """Whether the data has one figure that could be meant. A number in words may hold a fraction that was not read."""
    stated, known = clash.stated, clash.known
    rivals = {each.number or each.readings for each in data.values if _could_replace(stated, each)}
    is_alike = (_has_same_unit(clash) or bool(clash.excerpt.passage.key)) and is_same_magnitude(known, stated)
    zeros = len(digits := f"{stated.number:.0f}") - len(digits.rstrip("0"))
    may_be_hedged = zeros > 0 and abs(stated.number - known.number) < 10**zeros  # "knapp 20" for 19
    return len(rivals) == 1 and is_alike and not (stated.spelled or known.spelled or may_be_hedged)


def _features(case: CheckInput, support: Support, data: EvidenceIndex, clash: ValueMismatch | None) -> Features:
    claim, own = support.claim, support.features
    prompt_terms = frozenset[str]().union(
        *(each.passage.terms for each in case.evidence.excerpts if each.role == "system")
    )
    return {
        **{name: own[name] for name in ("derived_value", "values_backed", "value_misplaced", "field_denies")},
        **{name: own[name] for name in ("advice", "hypothetical", "novel_names", "first_person", "length")},
        "value_missing": bool(support.missing),
        "rival": bool(clash),
        "rival_in_same_unit": bool(clash and _has_same_unit(clash)),
        "rival_on_subject": bool(clash and clash.excerpt.passage.terms & claim.terms),
        "rival_restated": bool(support.clash) * own["in_premise"],
        "rough": any(value.rough for value in support.missing),
        "general": bool(_GENERAL.search(claim.text)),
        "reckoned": bool(_CALCULATED.search(claim.text)) and bool(support.missing or own["derived_value"]),
        "offer": bool(_OFFER.search(claim.text)),
        "negated": bool(NEGATION.search(claim.text)),
        "in_data": share(claim.terms, data.terms),
        "in_prompt": share(claim.terms - data.terms, prompt_terms) * bool(claim.terms - data.terms),
        "all_else_agrees": bool(own["values_backed"] and not own["value_misplaced"] and not support.denied),
        "no_rival": bool(support.missing) and not clash,
        "data_values": math.log1p(len(data.values)) / 2,
        "answer_claims": case.length,
        "figure_from_elsewhere": any(support.pool.backing(each) and not data.backing(each) for each in claim.values),
        "terse": len(claim.terms) < _TERSE_TERMS,
        "rival_is_far": clash is not None and not _NEAR_RATIOS[0] < ratio(clash.known, clash.stated) < _NEAR_RATIOS[1],
    }


def _signal(support: Support, clash: ValueMismatch | None, features: Features) -> Signal:
    claim = support.claim
    if clash:
        text = f"The answer says “{clash.stated.text}” where the evidence says “{clash.known.text}”."
        span, quoted = claim.span_of(clash.stated), clash.excerpt
    else:
        assert support.denied
        text, span, quoted = "The record says the opposite.", (claim.start, claim.end), support.denied
    reason, chunks = FindingDraft("contradiction", span, text, (quoted.evidence,)), chunks_of([quoted])
    is_firm = support.is_about(clash)
    return Signal(
        "readout",
        claim,
        features,
        (reason,),
        "contradicted",
        may_block=True,
        chunks=chunks,
        against=chunks,
        is_firm=is_firm,
    )
