"""Each claim against the other answers that the model gave to the same prompt."""

from dataclasses import dataclass
from statistics import fmean

from doubtline.streams import limits
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.evidence.index import EvidenceIndex, EvidenceSpan, excerpts_of, full_stop, length
from doubtline.streams.detect.evidence.premise import written
from doubtline.streams.detect.phrasing import with_subject
from doubtline.streams.detect.signals import CheckResult, FindingDraft, Signal
from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import agree, comparable, derivable
from doubtline.streams.detect.text.words import NEGATION, names, share, terms
from doubtline.streams.ports.verifier import Prediction, Probabilities

_CHANCE_DISAGREEMENT = 1 / 3  # the share of samples that may disagree by chance
_PREMISE_WORDS, _FILL_WORDS = 48, 36
_SHORT_PREMISE_WORDS, _MAX_QUESTION_WORDS = 20, 25
_SAME_WORDS = 0.7  # With a greater share of shared words, a negation on one side only is a disagreement.
_MAX_QUOTES = 3
_ASKS_FOR_IDEAS = phrases(
    r"""\b(?:recommend\w*|suggest\w*|ideas?|tips?|advice|brainstorm|come up with|something (?:\w+ )?to|names? for|
    what (?:can|could|should) (?:I|we)|(?:how|where) should (?:I|we))\b"""
)
_OFFERS_AN_IDEA = phrases(r"^\W*(?:try|(?:how|what) about|consider|I'd (?:go|pick|suggest|recommend)|you could)\b")


@dataclass(slots=True)
class _Opinion:
    """How far one sample agrees with one claim."""

    sample: EvidenceIndex
    closest: list[EvidenceSpan]
    clashes: bool  # the sample gives a different value, and lacks the claim's
    by_words: float  # the disagreement, estimated from words alone
    labels: Probabilities | None = None

    @property
    def disagreement(self) -> float:
        if self.labels is None:
            return self.by_words
        return max(self.labels.contradiction, 0.9 * self.clashes * (1 - self.labels.entailment))


def run(case: CheckInput) -> CheckResult:
    result = CheckResult()
    texts = [text for text in case.message.alternatives if text.strip()]
    if not texts:
        result.unchecked.append("no alternatives")
        return result
    if len(texts) > limits.ALTERNATIVES or max(map(len, texts)) > limits.ANSWER_CHARACTERS:
        result.unchecked.append(f"alternatives past {limits.ALTERNATIVES}, or {limits.ANSWER_CHARACTERS:,} characters")
    samples = [
        EvidenceIndex(
            excerpts_of(text[: limits.ANSWER_CHARACTERS], f"alternative {number}", "assistant", case.message.turn)
        )
        for number, text in enumerate(texts[: limits.ALTERNATIVES], 1)
    ]
    samples = [sample for sample in samples if sample.excerpts]
    if not (case.claims and samples):
        return result

    opinions = {claim: [_opinion(case, claim, sample) for sample in samples] for claim in case.claims}
    if verifier := case.verifier(result):
        asked = [(claim, opinion) for claim, each in opinions.items() for opinion in each]
        pairs = [_pair(case, claim, opinion) for claim, opinion in asked]
        for (_, opinion), prediction in zip(asked, result.read(verifier.read, pairs), strict=True):
            opinion.labels = _as_vote(prediction, opinion.clashes)
    features = {claim: _features(claim, each) for claim, each in opinions.items()}
    # A model that does not know its subject varies in every claim, so each claim also gets the answer's averages.
    answer_features = {f"answer_{name}": fmean(each[name] for each in features.values()) for name in ("lean", "absent")}
    # Suggestions are expected to differ between samples, but a figure in a suggestion can still be made up.
    wants_ideas = _ASKS_FOR_IDEAS.search(case.question) or any(map(_OFFERS_AN_IDEA.match, [case.text, *texts]))
    for claim, own in features.items():
        if wants_ideas and own["clashes"] <= 0.5:
            continue
        # In a short answer the claim is the answer. In a long one, the samples may just be speaking of other things.
        central = {"central_disagreement": max(0, own["disagreement"] - _CHANCE_DISAGREEMENT) / len(features) ** 2}
        result.signals.append(_signal(claim, opinions[claim], own | answer_features | central))
    if len(result.signals) < len(features):
        result.unchecked.append("suggestions, which may differ from sample to sample")
    result.scores["consistency"] = 1 - fmean(opinion.disagreement for each in opinions.values() for opinion in each)
    return result


def _as_vote(prediction: Prediction, has_other_value: bool) -> Probabilities:
    """Sharpens the verifier's probabilities, so each sample is a clear vote. A plain NLI model's are sharp already."""
    if has_other_value and prediction.labels.contradiction > 0.5:  # an exact comparison confirms it
        return Probabilities(0.0, 0.0, 1.0)
    sharp = [each ** (2 if prediction.tier == "verifier" else 1) for each in prediction.labels]
    return Probabilities(*(each / sum(sharp) for each in sharp))


def _opinion(case: CheckInput, claim: Statement, sample: EvidenceIndex) -> _Opinion:
    about = case.about(claim)
    closest = sample.closest(claim, about, _PREMISE_WORDS, _FILL_WORDS) or sample.excerpts[:1]
    best = closest[0].passage
    on_subject = bool(claim.terms & best.terms) or len(case.claims) == 1
    missing = [value for value in claim.values if not sample.backing(value)]
    rivals = [value for value in best.values if not any(agree(value, own) for own in claim.values)]
    clashes = on_subject and any(
        comparable(value, rival) and not (value.dimension and derivable(value, sample.values))
        for value in missing
        for rival in rivals
    )
    own_terms = frozenset(terms(case.question)).union(*(each.terms for each in case.claims))
    other_name = on_subject and bool(claim.names - sample.terms - about) and bool(names(best.text) - own_terms)
    has_same_words = share(claim.terms, best.terms) > _SAME_WORDS
    flipped = has_same_words and bool(NEGATION.search(claim.text)) != bool(NEGATION.search(best.text))
    return _Opinion(sample, closest, clashes, max(clashes, 0.75 * other_name, 0.75 * flipped))


def _pair(case: CheckInput, claim: Statement, opinion: _Opinion) -> tuple[str, str]:
    premise = written(opinion.sample.in_order(opinion.closest))
    # A short answer, such as "Titan.", has a meaning only together with its question.
    if length(premise) < _SHORT_PREMISE_WORDS and 0 < length(case.question) <= _MAX_QUESTION_WORDS:
        premise = f"{full_stop(case.question)} {premise}"
    return premise, with_subject(claim)


def _features(claim: Statement, opinions: list[_Opinion]) -> dict[str, float]:
    def lean(opinion: _Opinion) -> float:
        if opinion.labels is None:
            return opinion.by_words
        return opinion.labels.contradiction / (opinion.labels.contradiction + opinion.labels.entailment + 1e-9)

    echoes = [all(map(each.sample.backing, claim.values)) for each in opinions]
    return {
        "disagreement": fmean(opinion.disagreement for opinion in opinions),
        "clashes": fmean(opinion.clashes for opinion in opinions),
        "absent": 1 - fmean(share(claim.terms, opinion.sample.terms) for opinion in opinions),
        "lean": fmean(map(lean, opinions)),
        "values_echoed": fmean(echoes) if claim.values and not any(each.clashes for each in opinions) else 0.0,
    }


def _signal(claim: Statement, opinions: list[_Opinion], features: dict[str, float]) -> Signal:
    labels = [opinion.labels for opinion in opinions if opinion.labels]
    against = [opinion for opinion in opinions if opinion.disagreement >= 0.5]
    if against:
        text = f"{len(against)} of {len(opinions)} other samples say otherwise."
    else:
        text = "The other samples do not bear this out."
    quotes = tuple(opinion.closest[0].evidence for opinion in (against or opinions)[:_MAX_QUOTES])
    reason = FindingDraft("inconsistent", (claim.start, claim.end), text, quotes)
    echoed = any(each.entailment > 0.5 for each in labels) if labels else features["absent"] < 0.5
    return Signal("samples", claim, features, (reason,), "inconsistent", "consistent" if echoed else "unchecked")
