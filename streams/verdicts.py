"""Turns an assessment into a verdict under the policy."""

import hashlib
from collections.abc import Sequence

from doubtline.schemas.events import Assessment, Decision, Feeling, Level, Stage, Verdict, answer_key, subject_of
from doubtline.streams.detector import Detector
from doubtline.streams.policy import Rules

_LEVELS: tuple[tuple[float, Level], ...] = ((0.2, "minimal"), (0.5, "mild"), (0.7, "moderate"), (0.9, "high"))
ID_CHARACTERS = 32  # of every verdict's id
RECOMMENDATIONS = {
    "contradiction": "Correct the answer to match the quoted evidence.",
    "numeric_drift": "Find out which figure is right, and correct the other openly.",
    "capability_inconsistency": "Withdraw what the assistant had no way to know.",
    "misquote": "Repeat what was really said.",
    "unsupported": "Retrieve more context, or admit uncertainty.",
    "empty_retrieval": "Say that nothing was found, and where the user could look.",
    "fabricated_url": "Remove the link, or take one from the evidence.",
    "fabricated_citation": "Remove the citation, or take one from the evidence.",
    "inconsistent": "Regenerate the answer, or express uncertainty.",
    "overspecific": "Simplify the answer, or verify each detail.",
    "uncertain_generation": "Say “I don't know” instead of guessing.",
    "repeated_failure": "Change the call, or tell the user why it cannot work.",
    "false_success": "Tell the user what really happened.",
    "ignored_error": "Deal with the error, or tell the user of it, before going on.",
    "uncalled_action": "Make the call, or withdraw the claim.",
    "fabricated_value": "Look the value up, or ask for it.",
    "unknown_tool": "Call one of the tools that the request offers, or say that none fits.",
    "wrong_entity": "Check which one the user meant, and undo what was done to the other.",
    "impossible_task": "Stop, and tell the user what stands in the way.",
    "against_reasoning": "Check the call against the plan before it runs.",
    "doubtful_action": "Compare what it does with the quoted request and result.",
}


def level_of(risk: float) -> Level:
    return next((level for ceiling, level in _LEVELS if risk < ceiling), "severe")


def decide(assessment: Assessment, rules: Rules) -> Decision:
    if assessment.risk < rules.review_at or not assessment.findings:
        return "ALLOW"
    return "BLOCK" if rules.block and assessment.blocking_risk >= rules.block_at else "HUMAN_IN_THE_LOOP"


def _recommend(assessment: Assessment, decision: Decision) -> str:
    if decision != "ALLOW":
        return RECOMMENDATIONS.get(assessment.findings[0].type, "Verify the marked words before relying on them.")
    unchecked = sum(claim.status == "unchecked" for claim in assessment.claims)
    if unchecked:
        return f"Nothing found, but {unchecked} of {len(assessment.claims)} claims could not be confirmed."
    return "Nothing found in what was checked." if assessment.claims else "No claims were checked."


def make_verdict(
    assessment: Assessment, decision: Decision, feeling: Feeling, stage: Stage, detector: Detector
) -> Verdict:
    revision = 0 if stage == "token" else 1
    policy = assessment.basis if assessment.rules else detector.digest_over(assessment.basis)
    identity = "\0".join((assessment.conversation_id, answer_key(assessment), str(revision), policy))
    return Verdict(
        **subject_of(assessment),
        id=hashlib.sha256(identity.encode()).hexdigest()[:ID_CHARACTERS],
        stage=stage,
        revision=revision,
        policy=policy,
        decision=decision,
        risk=assessment.risk,
        level=level_of(assessment.risk),
        recommendation=_recommend(assessment, decision),
        findings=assessment.findings,
        claims=assessment.claims,
        scores=assessment.scores,
        unchecked=assessment.unchecked,
        emotion=feeling,
        sources=assessment.sources,
        passages=assessment.passages,
    )


def latest(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """The last verdict of each message. That is the judge's revision, if there is one."""
    return list({each.message_id: each for each in verdicts}.values())
