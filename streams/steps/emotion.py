"""Keeps a conversation's emotional events, and issues its verdicts.

Bias affects `defer` but never `risk`. Otherwise one false flag would make the next more likely.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from doubtline.schemas.events import Assessment, Emotion, Feeling, Verdict
from doubtline.schemas.state import EmotionalEvent, Mood
from doubtline.streams import limits
from doubtline.streams.detector import Detector
from doubtline.streams.verdicts import decide, make_verdict

EMBARRASSMENT = -0.3
PRIDE = 0.3
BIAS = -0.2
LOWEST_BIAS = -0.3
FADES_IN = 3600  # seconds of event time
RECENT = 10  # answers over which the statistics give a rate of embarrassment
_DEFER_BELOW = 0.5  # confidence plus bias
_STRONG_BIAS, _DEFER_BELOW_WITH_STRONG_BIAS = -0.1, 0.7
_UNCERTAIN_FROM = 0.5  # two hedges
_VERIFIED_SUPPORT, _VERIFIED_CONSISTENCY = 0.6, 0.8


def step(mood: Mood, assessment: Assessment, detector: Detector) -> tuple[Mood, list[Verdict]]:
    events = ancestors_of(mood, assessment)
    verdict = verdict_after(events, assessment, detector)
    event = make_event(assessment, verdict.emotion.current, assessment.risk, events[-1].embarrassments if events else 0)
    events = [*events, replace(event, node=assessment.node, parent=assessment.parent)][-limits.EMOTIONAL_EVENTS :]
    nodes = {past.node for past in events}
    others = [past for past in (*mood.others, *mood.events) if past.node and past.node not in nodes]
    mood = Mood(tuple(events), mood.reviewed, tuple(others[-limits.EMOTIONAL_EVENTS :]))
    return mood, [with_bias(verdict, bias_at(events, assessment.time))]


def ancestors_of(mood: Mood, answer: Assessment | EmotionalEvent) -> list[EmotionalEvent]:
    """The events in the answer's own history, so that no bias crosses from another branch or another user."""
    by_node = {past.node: past for past in (*mood.others, *mood.events) if past.node}
    found: list[EmotionalEvent] = []
    parent = answer.parent
    while parent and (event := by_node.pop(parent, None)):
        found.append(event)
        parent = event.parent
    # Events from format 2 and before have no node. In those formats a conversation had only one branch.
    first = found[-1] if found else answer
    return [past for past in mood.events if not past.node and past.turn < first.turn] + found[::-1]


def verdict_after(events: Sequence[EmotionalEvent], assessment: Assessment, detector: Detector) -> Verdict:
    """The verdict on an answer that follows these events. Its `bias` is left at zero."""
    decision = decide(assessment, detector.policy.rules_for(assessment))
    defer = should_defer(1 - assessment.risk, bias_at(events, assessment.time))
    feeling = Feeling(_emotion_of(assessment, decision != "ALLOW", defer), 0.0, defer)
    return make_verdict(assessment, decision, feeling, "message", detector)


def with_bias(verdict: Verdict, bias: float) -> Verdict:
    return replace(verdict, emotion=replace(verdict.emotion, bias=bias))


def make_event(
    answer: Assessment | Verdict, emotion: Emotion, risk: float, embarrassments_before: int
) -> EmotionalEvent:
    intensity = {
        "EMBARRASSED": risk,
        "PROUD": 1 - risk,
        "CONFIDENT": 1 - risk,
        "UNCERTAIN": max(risk, answer.scores.uncertainty),
        "CURIOUS": 0.5,
        "NEUTRAL": 0.0,
    }[emotion]
    reinforcement = EMBARRASSMENT * intensity if emotion == "EMBARRASSED" else PRIDE if emotion == "PROUD" else 0.0
    embarrassments = embarrassments_before + (emotion == "EMBARRASSED")
    return EmotionalEvent(
        answer.turn, answer.time, emotion, intensity, reinforcement, embarrassments, answer.message_id
    )


def bias_at(events: Sequence[EmotionalEvent], now: float | None) -> float:
    total = 0.0
    for event in events:
        if event.emotion == "EMBARRASSED":
            age = 0 if now is None or event.time is None else max(0, now - event.time)
            total += BIAS * event.intensity * max(0, 1 - age / FADES_IN)
    return round(max(LOWEST_BIAS, total), 4) + 0.0  # adding zero turns -0.0 into 0.0


def should_defer(confidence: float, bias: float) -> bool:
    return confidence + bias < _DEFER_BELOW or (bias < _STRONG_BIAS and confidence < _DEFER_BELOW_WITH_STRONG_BIAS)


def _emotion_of(assessment: Assessment, flagged: bool, defer: bool) -> Emotion:
    scores = assessment.scores
    if flagged:
        return "EMBARRASSED"
    if assessment.corrects:
        return "PROUD"
    if defer or scores.uncertainty >= _UNCERTAIN_FROM:
        return "UNCERTAIN"
    is_verified = (scores.support or 0) > _VERIFIED_SUPPORT or (scores.consistency or 0) > _VERIFIED_CONSISTENCY
    verified = sum(claim.status in ("supported", "consistent") for claim in assessment.claims)
    if is_verified and verified >= max(1, len(assessment.claims) / 2):
        return "CONFIDENT"
    return "CURIOUS" if assessment.inquires else "NEUTRAL"


@dataclass(frozen=True)
class Statistics:
    current: Emotion
    intensity: float
    bias: float
    distribution: dict[Emotion, int]
    embarrassments: int
    last_embarrassed_turn: int | None
    recent_embarrassment_rate: float


def statistics(mood: Mood) -> Statistics:
    if not mood.events:
        return Statistics("NEUTRAL", 0.0, 0.0, {}, 0, None, 0.0)
    last, recent = mood.events[-1], mood.events[-RECENT:]
    return Statistics(
        last.emotion,
        last.intensity,
        bias_at(mood.events, last.time),
        dict(Counter(event.emotion for event in mood.events).most_common()),
        last.embarrassments,
        next((event.turn for event in reversed(mood.events) if event.emotion == "EMBARRASSED"), None),
        sum(event.emotion == "EMBARRASSED" for event in recent) / len(recent),
    )
