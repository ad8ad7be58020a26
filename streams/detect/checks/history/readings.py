"""Runs the verifier on new and earlier claims, and finds which earlier claim a new one contradicts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from heapq import nlargest

from doubtline.schemas.state import Turn
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.history.conflict import is_restated
from doubtline.streams.detect.checks.history.dialogue import dialogue_of
from doubtline.streams.detect.checks.history.said import PriorClaim
from doubtline.streams.detect.evidence.index import length
from doubtline.streams.detect.phrasing import with_subject
from doubtline.streams.detect.risk import Features, logit, sigmoid
from doubtline.streams.detect.signals import CheckResult
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.segments import Span
from doubtline.streams.ports.verifier import Pair, Prediction, Probabilities, Verifier

_GROUP_WORDS = 45  # of the claims that are read together
_CLOSEST_WORDS = 120  # of their closest earlier claims, all of which are shown
# The closest earlier claims are read again one by one, since the others can distract the model.
_SUSPECTS, _SUSPECTS_IN_ANSWER = 3, 2
_SUSPICIOUS = 0.05  # They are read again only above this probability of a contradiction,
_WORTH_READING_AGAIN = 0.04  # and above this risk.
_SHARE_OF_ALONE = 0.3  # the weight of the one-by-one reading in the log odds; the group's reading has the rest
_LEAD_OF_CLOSER = 0.5  # in log odds: a less close claim is quoted only if it scores this much higher for each rank


@dataclass(slots=True)
class ClaimComparison:
    claim: Statement
    related: list[PriorClaim]  # closest first
    rival: PriorClaim
    features: Features  # against the rival that words and values chose
    pair: Pair | None = None
    prediction: Prediction | None = None  # of the claim against all of `related`
    alone: float = 0.0  # the probability that `rival` alone contradicts the claim


def read_comparisons(
    case: CheckInput, result: CheckResult, verifier: Verifier, comparisons: list[ClaimComparison]
) -> None:
    """Fills in each comparison's prediction, and may change its rival."""
    # Only marks show which claim of a group is at fault, and only the English verifier was trained on groups.
    groups = list(_groups(comparisons, _GROUP_WORDS if verifier.is_trained and case.is_english else 0))
    dialogues = [dialogue_of(case, [one.claim for one in each], [one.related for one in each]) for each in groups]

    def is_settled(place: int, early: Prediction) -> bool:
        return case.is_english and all(
            not is_restated(each.features) and case.leaves_early("history", each.features, early)
            for each in groups[place]
        )

    predictions = result.predict(verifier, [each.pair for each in dialogues], is_settled)
    for group, dialogue, prediction in zip(groups, dialogues, predictions, strict=True):
        for each, own in zip(group, _per_claim(prediction, dialogue.places), strict=True):
            each.pair, each.prediction = dialogue.pair, own
            may_matter = (
                is_restated(each.features) or case.weights.score("history", each.features, own) > _WORTH_READING_AGAIN
            )
            if own.tier != "early" and own.labels.contradiction > _SUSPICIOUS and may_matter:
                _read_alone(case, result, verifier, each, _suspects(case, each, group))


def _groups(comparisons: list[ClaimComparison], words: int) -> Iterator[list[ClaimComparison]]:
    group: list[ClaimComparison] = []
    for each in comparisons:
        own = sum(length(one.claim.text) for one in (*group, each))
        closest = sum(map(length, {one.related[0].statement.text for one in (*group, each)}))
        if group and (own > words or closest > _CLOSEST_WORDS):
            yield group
            group = []
        group.append(each)
    yield group


def _per_claim(prediction: Prediction, places: tuple[Span, ...]) -> list[Prediction]:
    """The claim with the highest mark gets the group's odds of a contradiction. Lower marks give lower odds."""
    marked = [
        logit(max((mark.probability for mark in prediction.marks if start < mark.end <= end), default=0.0))
        for start, end in places
    ]
    odds = logit(prediction.labels.contradiction)
    return [_with_contradiction(prediction, odds + own - max(marked)) for own in marked]


def _suspects(case: CheckInput, comparison: ClaimComparison, group: list[ClaimComparison]) -> list[PriorClaim]:
    """The closest earlier claims. Unless a changed value points to one, the group's other claims are suspects too."""
    claim, message = comparison.claim, case.message
    is_alone = comparison.features["drift"] or _is_listed(claim)
    others = [] if is_alone else [each.claim for each in group if each is not comparison]
    closest = nlargest(
        _SUSPECTS_IN_ANSWER, others, key=lambda each: (len(each.terms & claim.terms), -abs(each.start - claim.start))
    )
    turn = Turn(message.turn, message.message_id, "", "assistant", message.content)
    in_answer = (PriorClaim(turn, each, case.question, message.turn - 1, case.about(each)) for each in closest)
    return [*comparison.related[:_SUSPECTS], *in_answer]


def _read_alone(
    case: CheckInput, result: CheckResult, verifier: Verifier, comparison: ClaimComparison, suspects: list[PriorClaim]
) -> None:
    together, claim = comparison.prediction, comparison.claim
    assert together
    hypothesis = with_subject(claim, "" if claim.terms else case.question)
    alone = result.read(verifier.read, [(with_subject(each.statement, each.question), hypothesis) for each in suspects])
    odds = [logit(each.labels.contradiction) for each in alone]
    # The answer is quoted against itself only if the model finds that pair contradictory.
    places = [place for place, each in enumerate(suspects) if each.turn.turn < case.message.turn or odds[place] > 0]
    best = max(places, key=lambda place: odds[place] - _LEAD_OF_CLOSER * place)
    comparison.alone, comparison.rival = alone[best].labels.contradiction, suspects[best]
    blend = (1 - _SHARE_OF_ALONE) * logit(together.labels.contradiction) + _SHARE_OF_ALONE * max(odds)
    comparison.prediction = _with_contradiction(together, min(blend, max(odds)) if _is_listed(claim) else blend)


def _is_listed(claim: Statement) -> bool:
    """Read together, items such as "Seat: 14C" and "Seat: 41A" seem to contradict each other."""
    return claim.is_cell or (claim.is_item and ": " in claim.text)


def _with_contradiction(prediction: Prediction, odds: float) -> Prediction:
    """Entailment never rises: a claim that is not at fault is not thereby confirmed."""
    contradiction = sigmoid(odds)
    entailment = min(prediction.labels.entailment, 1 - contradiction)
    return replace(prediction, labels=Probabilities(entailment, 1 - contradiction - entailment, contradiction))
