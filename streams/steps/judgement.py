"""Part of the emotion step: revises a verdict with the judge's opinion. The judge never overrules a moderator."""

from msgspec.structs import replace

from doubtline.schemas.events import Assessment, Judgement, Verdict
from doubtline.schemas.state import Mood
from doubtline.streams import limits
from doubtline.streams.detector import Detector
from doubtline.streams.policy import Rules
from doubtline.streams.steps.emotion import ancestors_of, verdict_after
from doubtline.streams.steps.review import revise, standing_of

_MAX_RISK = 0.89  # The judge's opinion alone can ask for a review, but cannot block.
_MINOR_RISK_SHARE = 0.9  # of `review_at`, so that low-severity findings alone do not ask for a review


def step(mood: Mood, judgement: Judgement, detector: Detector) -> tuple[Mood, list[Verdict]]:
    standing = standing_of(mood, judgement.assessment)
    if standing.judged or standing.outcome != "open":
        return mood, []
    assessment = _reassessed(judgement, detector.policy.rules_for(judgement.assessment))
    verdict = verdict_after(ancestors_of(mood, assessment), assessment, detector)
    if verdict.decision == "ALLOW" and judgement.opinion and judgement.opinion.support and assessment.findings:
        opinion, support = judgement.opinion, judgement.opinion.support
        verdict = replace(
            verdict,
            recommendation=f"The judge found it borne out by {support.source}, “{support.quote}”: {opinion.reason}",
        )
    standing = replace(standing, revision=standing.revision + 1, judged=True)
    return revise(mood, standing, replace(verdict, stage="judge"), f"{verdict.id} judge", verdict.risk)


def _reassessed(judgement: Judgement, rules: Rules) -> Assessment:
    result, opinion, sampled = judgement.assessment, judgement.opinion, judgement.sampled
    may_clear = rules.judge.clears and result.blocking_risk < rules.block_at
    if opinion and opinion.findings:
        is_serious = any(finding.severity != "low" for finding in opinion.findings)
        risk = min(opinion.confidence, _MAX_RISK if is_serious else _MINOR_RISK_SHARE * rules.review_at)
        result = replace(result, risk=max(result.risk, round(risk, 4)), findings=(*result.findings, *opinion.findings))
    elif opinion and opinion.support and may_clear and opinion.confidence >= rules.judge.clears_from:
        result = replace(result, risk=min(result.risk, round(1 - opinion.confidence, 4)))
    if sampled:
        rechecked = {(claim.start, claim.end): claim for claim in sampled.claims if claim.status != "unchecked"}
        result = replace(
            result,
            risk=max(result.risk, sampled.risk),
            findings=(*result.findings, *sampled.findings),
            claims=tuple(
                rechecked.get((claim.start, claim.end), claim) if claim.status == "unchecked" else claim
                for claim in result.claims
            ),
            scores=replace(result.scores, consistency=sampled.scores.consistency),
            unchecked=(
                *(note for note in result.unchecked if note.check != "samples"),
                *(note for note in sampled.unchecked if note.check == "samples"),
            ),
        )
        checked = sum(claim.status != "unchecked" for claim in result.claims)
        coverage = round(checked / len(result.claims), 4) if result.claims else None
        if len(result.claims) >= limits.CLAIMS:  # claims past the limit are not listed, but both coverages count them
            coverage = max(result.scores.coverage or 0.0, sampled.scores.coverage or 0.0)
        result = replace(result, scores=replace(result.scores, coverage=coverage))
    return replace(result, unchecked=(*result.unchecked, *judgement.unchecked))
