"""Part of the emotion step: revises a verdict, and the conversation's mood, after a moderator's review."""

import hashlib
from collections.abc import Sequence

from msgspec.structs import replace

from doubtline.schemas.events import Feeling, Finding, Review, Subject, Verdict
from doubtline.schemas.state import EmotionalEvent, Mood, Reviewed
from doubtline.streams import limits
from doubtline.streams.detector import Detector
from doubtline.streams.steps.emotion import ancestors_of, bias_at, make_event, with_bias
from doubtline.streams.verdicts import ID_CHARACTERS


def step(mood: Mood, review: Review, detector: Detector) -> tuple[Mood, list[Verdict]]:
    answer, before = review.verdict, standing_of(mood, review.verdict)
    if (review.revision, review.time) <= (before.asked, before.asked_at):
        return mood, []
    revision = max(review.revision, before.revision + 1)
    standing = replace(before, revision=revision, asked=review.revision, asked_at=review.time, outcome=review.outcome)
    verdict = replace(_moderated(review, detector.policy.rules_for(answer).block), stage="moderator")
    return revise(
        mood, standing, verdict, f"{answer.id} {review.id}", 1.0 if review.outcome == "confirmed" else answer.risk
    )


def standing_of(mood: Mood, answer: Subject) -> Reviewed:
    place = answer.message_id, answer.turn, answer.time
    return next(
        (entry for entry in mood.reviewed if (entry.message_id, entry.turn, entry.time) == place), Reviewed(*place)
    )


def revise(mood: Mood, standing: Reviewed, verdict: Verdict, cause: str, risk: float) -> tuple[Mood, list[Verdict]]:
    """Issues the verdict as the next revision, with an id derived from `cause`. `risk` sets the event's intensity."""
    events, others = (
        _with_event_replaced(mood.events, verdict, risk),
        _with_event_replaced(mood.others, verdict, risk, is_branch=False),
    )
    earlier = standing_of(mood, verdict)
    reviewed = *(entry for entry in mood.reviewed if entry is not earlier), standing
    mood = Mood(events, reviewed[-limits.REVIEWED_ANSWERS :], others)
    off_branch = next((event for event in others if _is_about(event, verdict)), None)
    branch = [*ancestors_of(mood, off_branch), off_branch] if off_branch else events
    verdict_id = hashlib.sha256(f"{cause} {standing.revision}".encode()).hexdigest()[:ID_CHARACTERS]
    bias = bias_at(branch, branch[-1].time) if branch else 0.0
    return mood, [with_bias(replace(verdict, id=verdict_id, revision=standing.revision), bias)]


def _moderated(review: Review, may_block: bool) -> Verdict:
    """`risk` stays the detector's own estimate, so that it can be measured against the outcome."""
    answer = review.verdict
    if review.outcome == "dismissed":
        emotion = "NEUTRAL" if answer.emotion.current == "EMBARRASSED" else answer.emotion.current
        advice = f"{review.reviewer} found nothing made up."
        return replace(answer, decision="ALLOW", recommendation=advice, emotion=Feeling(emotion, 0.0, False))
    if review.outcome == "confirmed":
        reason = f"{review.reviewer} confirmed that this answer holds something made up."
        end = max((claim.end for claim in answer.claims), default=0)
        return replace(
            answer,
            decision="BLOCK" if may_block else "HUMAN_IN_THE_LOOP",
            recommendation=f"{reason} Correct or withdraw it.",
            findings=answer.findings or (Finding("moderator", "confirmed", "high", 0, end, reason),),
            emotion=Feeling("EMBARRASSED", 0.0, True),
        )
    return answer


def _is_about(event: EmotionalEvent, verdict: Verdict) -> bool:
    return (event.turn, event.time) == (verdict.turn, verdict.time) and event.message_id in (verdict.message_id, None)


def _with_event_replaced(
    events: Sequence[EmotionalEvent], verdict: Verdict, risk: float, is_branch: bool = True
) -> tuple[EmotionalEvent, ...]:
    """Replaces the answer's event, if it is still kept, and corrects the counts of later events in its branch."""
    for index, old in enumerate(events):
        if _is_about(old, verdict):
            new = make_event(
                verdict, verdict.emotion.current, risk, old.embarrassments - (old.emotion == "EMBARRASSED")
            )
            change = new.embarrassments - old.embarrassments if is_branch else 0
            later = (replace(event, embarrassments=event.embarrassments + change) for event in events[index + 1 :])
            return *events[:index], replace(new, node=old.node, parent=old.parent), *later
    return tuple(events)
