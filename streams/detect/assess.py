"""Runs every check on one answer, and combines their signals into one assessment."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec

from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import (
    Assessment,
    Claim,
    Finding,
    Relation,
    Scores,
    Severity,
    Source,
    Unchecked,
    subject_of,
)
from doubtline.streams import limits
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks import CHECKS
from doubtline.streams.detect.signals import CheckResult, Signal
from doubtline.streams.detect.text.acts import Act
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.json_answers import json_fields
from doubtline.streams.detect.text.reasoning import reasoning_spans
from doubtline.streams.stats import FAILED

_MOST_FINDINGS = 50
_ERROR_CHARACTERS = 200
_HIGH_RISK, _MEDIUM_RISK = 0.7, 0.5  # the lowest risk of each severity
# When only the combined risk flags an answer, show this many signals that have at least this share of the top risk.
_MAX_CONTRIBUTORS, _CONTRIBUTOR_SHARE = 3, 0.7
_FICTION = "the user asked for fiction, so only a contradiction of a source or a tool counts"


@dataclass(frozen=True, slots=True)
class ScoredSignal:
    check: str
    signal: Signal
    risk: float


def run_checks(case: CheckInput) -> dict[str, CheckResult]:
    results = {}
    for name, check in CHECKS.items():
        case.interrupt()
        try:
            is_on = getattr(case.rules.checks, name, True)
            results[name] = check(case) if is_on else CheckResult(unchecked=["turned off by the policy"])
            if unknown := {each.family for each in results[name].signals} - case.weights.heads.keys():
                raise DoubtlineError(f"the weights have no [heads.{min(unknown)}.words]")
        except Exception as error:  # a broken check must not prevent the verdict
            results[name] = CheckResult(
                unchecked=[f"{FAILED}: {type(error).__name__}: {str(error)[:_ERROR_CHARACTERS]}"]
            )
        results[name].signals = [each.as_excused() if case.excuses(each) else each for each in results[name].signals]
    return results


def assess(case: CheckInput, results: dict[str, CheckResult], basis: str) -> Assessment:
    weighed = [
        ScoredSignal(name, signal, case.risk_of(signal))
        for name, result in results.items()
        for signal in result.signals
    ]
    weighed.sort(key=lambda each: -each.risk)
    # Only the highest excused signal counts, or a long story would be flagged for its length.
    excused = [each.risk for each in weighed if each.signal.is_excused][:1]
    unexcused = _by_claim([each for each in weighed if not each.signal.is_excused])
    # Claims that the verifier read as one text share one doubt, which counts once.
    by_reading = {first.signal.pair or claim: first.risk for claim, (first, *_) in reversed(unexcused.items())}
    combined = case.weights.combine([*excused, *by_reading.values()])
    risk = round(case.rules.calibrated(combined), 4)
    # Each signal is calibrated alone, so that a signal which may not block cannot raise the blocking risk.
    weighed = [replace(each, risk=case.rules.calibrated(each.risk)) for each in weighed]
    by_claim = _by_claim(weighed)

    threshold = case.rules.review_at
    shown = [each for each in weighed if each.risk >= threshold]
    if risk >= threshold and not shown:  # no single signal reaches the threshold
        shown = [each for each in weighed if each.risk >= _CONTRIBUTOR_SHARE * weighed[0].risk][:_MAX_CONTRIBUTORS]
    # A sentence that was not classed as a claim is still listed as a claim if it has a finding.
    statements = {*case.all_claims[: limits.CLAIMS], *(each.signal.claim for each in shown if each.signal.claim)}
    shown_ids = set(map(id, shown))
    claims = tuple(
        _claim(each, by_claim.get(each, []), shown_ids, _why_unchecked(case, results, each))
        for each in sorted(statements, key=lambda each: each.start)
    )
    checked_count = sum(each.status != "unchecked" for each in claims)
    scores = {name: round(value, 4) for result in results.values() for name, value in result.scores.items()}
    coverage = round(checked_count / max(len(claims), len(case.all_claims)), 4) if claims else None
    unchecked = [Unchecked(name, reason) for name, result in results.items() for reason in result.unchecked]
    return Assessment(
        **subject_of(case.message),
        chain=case.message.chain,
        basis=basis,
        rules=case.rules.to_json(),
        risk=risk,
        blocking_risk=round(max((each.risk for each in shown if each.signal.may_block), default=0.0), 4),
        findings=_findings(shown),
        claims=claims,
        scores=msgspec.convert(scores | {"coverage": coverage} | ({} if checked_count else {"support": None}), Scores),
        unchecked=tuple(dict.fromkeys([*_unchecked_parts(case), *unchecked])),
        corrects=case.corrects,
        inquires=bool(case.message.tool_calls) or any(each.act == Act.QUESTION for each in case.statements),
        sources=tuple(dict.fromkeys(_sources(weighed, shown)))[: limits.SOURCES],
        passages=case.retrieval.found,
    )


def _by_claim(weighed: list[ScoredSignal]) -> dict[Statement | None, list[ScoredSignal]]:
    by_claim: dict[Statement | None, list[ScoredSignal]] = {}
    for each in weighed:
        by_claim.setdefault(each.signal.claim, []).append(each)
    return by_claim


def _sources(weighed: list[ScoredSignal], shown: list[ScoredSignal]) -> Iterator[Source]:
    doubted = {each.signal.claim for each in shown if each.signal.chunks}
    for signal in (each.signal for each in weighed):
        is_backed = signal.otherwise == "supported" and signal.claim not in doubted
        for chunk in signal.chunks:
            assert signal.claim
            relation: Relation = "supports" if is_backed else "contradicts" if chunk in signal.against else "related"
            yield Source(chunk, signal.claim.start, signal.claim.end, relation)


def _findings(shown: list[ScoredSignal]) -> tuple[Finding, ...]:
    """Each reason once, at its greatest risk."""
    found: dict[tuple[object, ...], Finding] = {}
    for each in shown:
        severity: Severity = "high" if each.risk >= _HIGH_RISK else "medium" if each.risk >= _MEDIUM_RISK else "low"
        for reason in each.signal.reasons:
            evidence = tuple(dict.fromkeys(reason.evidence))  # Two cells of one row have the same quote.
            finding = Finding(each.check, reason.type, severity, *reason.span, reason.text, evidence, reason.call)
            # Two passes can find the same contradiction, so its quotes are left out of the key.
            quoted = () if reason.type == "contradiction" else reason.evidence
            found.setdefault((each.check, reason.type, reason.span, reason.call, reason.text, quoted), finding)
    return tuple(found.values())[:_MOST_FINDINGS]


def _why_unchecked(case: CheckInput, results: dict[str, CheckResult], claim: Statement) -> str:
    if case.is_fiction:
        return _FICTION
    if claim.start > case.claims[-1].start if case.claims else False:
        return f"it is past the first {len(case.claims)} claims"
    grounding = results.get("grounding", CheckResult())
    language_notes = [each for each in grounding.unchecked if "not in English" in each]
    reason = grounding.unsettled.get(claim) or f"grounding: {next(iter(grounding.unchecked), 'it did not run')}"
    return language_notes[0].partition(": ")[2] if language_notes and case.retrieval.current else reason


def _claim(claim: Statement, signals: list[ScoredSignal], shown_ids: set[int], why_unchecked: str) -> Claim:
    if not signals:
        return Claim(claim.start, claim.end, 0.0, "unchecked", why_unchecked)
    if id(signals[0]) in shown_ids:
        status = signals[0].signal.status
    else:
        statuses = {each.signal.otherwise for each in signals}
        is_doubted = any(
            each.signal.prediction and each.signal.prediction.labels.contradiction > 0.5 for each in signals
        )
        is_consistent = "consistent" in statuses and not is_doubted
        status = "supported" if "supported" in statuses else "consistent" if is_consistent else "unchecked"
    return Claim(
        claim.start, claim.end, round(signals[0].risk, 4), status, why_unchecked if status == "unchecked" else None
    )


def _unchecked_parts(case: CheckInput) -> Iterator[Unchecked]:
    message, earlier = case.message, case.earlier
    if case.is_fiction and message.content:
        yield Unchecked("claims", _FICTION)
    if len(message.content) > limits.ANSWER_CHARACTERS:
        yield Unchecked("claims", f"text past {limits.ANSWER_CHARACTERS:,} characters")
    if len(case.all_claims) > len(case.claims):
        yield Unchecked("claims", f"claims past the first {len(case.claims)}")
    if ("```" in case.text or "~~~" in case.text) and not json_fields(case.text)[1]:
        yield Unchecked("claims", "code")
    if reasoning_spans(message.content):
        yield Unchecked("claims", "reasoning")
    if message.attachments or any(turn.attachments for turn in earlier):
        yield Unchecked("grounding", "images, audio or files in the conversation cannot be read")
    if len(earlier) < message.turn:
        yield Unchecked("history", "earlier turns are no longer remembered")
    if len(case.earlier_answers) < sum(turn.role == "assistant" for turn in earlier):
        yield Unchecked("history", f"earlier answers past the last {limits.EARLIER_ANSWER_CHARACTERS:,} characters")
    if any(turn.shortened for turn in earlier):
        yield Unchecked("grounding", "part of an earlier turn, or its context, is no longer remembered")
    if message.incomplete or any(turn.incomplete for turn in earlier):
        yield Unchecked("grounding", "part of the conversation was cut short before it came here")
