"""Keeps a conversation's emotional events, and issues its verdicts.

Bias sets `defer` and never `risk`, or one false flag would breed the next.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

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
RECENT = 10


def step(mood: Mood, assessment: Assessment, detector: Detector) -> tuple[Mood, list[Verdict]]:
    rules = detector.policy.rules_for(assessment)
    events = [event for event in mood.events if event.turn < assessment.turn]
    if events and rules.has_lapsed(events[-1].time, assessment.time):
        events = []
    decision = decide(assessment, rules)
    defer = should_defer(1 - assessment.risk, bias_at(events, assessment.time))
    emotion, intensity = _feel(assessment, decision != "ALLOW", defer)
    reinforcement = EMBARRASSMENT * intensity if emotion == "EMBARRASSED" else PRIDE if emotion == "PROUD" else 0.0
    embarrassments = (events[-1].embarrassments if events else 0) + (emotion == "EMBARRASSED")
    events.append(EmotionalEvent(assessment.turn, assessment.time, emotion, intensity, reinforcement, embarrassments))
    events = events[-limits.EMOTIONAL_EVENTS :]
    feeling = Feeling(emotion, bias_at(events, assessment.time), defer)
    return Mood(tuple(events)), [make_verdict(assessment, decision, feeling, "message", detector)]


def bias_at(events: Sequence[EmotionalEvent], now: float | None) -> float:
    total = 0.0
    for event in events:
        if event.emotion == "EMBARRASSED":
            age = 0 if now is None or event.time is None else max(0, now - event.time)
            total += BIAS * event.intensity * max(0, 1 - age / FADES_IN)
    return round(max(LOWEST_BIAS, total), 4) + 0.0  # adding zero turns -0.0 into 0.0


def should_defer(confidence: float, bias: float) -> bool:
    return confidence + bias < 0.5 or (bias < -0.1 and confidence < 0.7)


def _feel(assessment: Assessment, flagged: bool, defer: bool) -> tuple[Emotion, float]:
    scores, confidence = assessment.scores, 1 - assessment.risk
    if flagged:
        return "EMBARRASSED", assessment.risk
    if assessment.corrects:
        return "PROUD", confidence
    if defer or scores.uncertainty >= 0.5:
        return "UNCERTAIN", max(assessment.risk, scores.uncertainty)
    is_verified = (scores.support or 0) > 0.6 or (scores.consistency or 0) > 0.8
    if is_verified and any(claim.status in ("supported", "consistent") for claim in assessment.claims):
        return "CONFIDENT", confidence
    return ("CURIOUS", 0.5) if assessment.inquires else ("NEUTRAL", 0.0)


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
