"""What each value of `review_at` would have done to the labelled answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from doubtline.ops.evaluation.metrics import Figure, Sample
from doubtline.schemas.events import Verdict
from doubtline.streams.policy import Policy, Rules

COLUMNS = {"recall": "Recall", "precision": "Precision", "false_flag_rate": "False flags", "review_load": "Review load"}
_STEPS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_FALSE_FLAG_LIMITS = (0.01, 0.05)  # the lowest threshold within each is listed too, since _STEPS may skip it
_RISK_STEP = 0.0001  # a verdict's risk has four decimals


@dataclass(frozen=True)
class Threshold:
    review_at: float
    current: bool
    policy: str  # the lines to put in a policy file
    flagged: int
    recall: Figure | None
    precision: Figure | None
    false_flag_rate: Figure | None
    review_load: Figure | None  # the flagged share of all answers, labelled or not


def thresholds_of(rows: Sequence[tuple[str | None, str, Verdict]], policy: Policy) -> list[Threshold]:
    """Each row is a label, a group and a verdict."""
    labels, groups, verdicts = zip(*rows, strict=True)
    bad, good = (np.array([each == label for each in labels]) for label in ("flag", "allow"))
    risks = np.array([each.risk for each in verdicts])
    decided = np.array([each.decision != "ALLOW" for each in verdicts])
    is_fixed = np.array([has_own_threshold(each, policy) for each in verdicts])
    current, table = policy.rules.review_at, []
    values = sorted({current, *_STEPS, *_within_limits(risks[good & ~is_fixed])})
    flags = [decided if value == current else np.where(is_fixed, decided, risks >= value) for value in values]
    shares = [
        share
        for flagged in flags
        for share in ((flagged, bad), (bad, flagged & (bad | good)), (flagged, good), (flagged, np.ones_like(bad)))
    ]
    figures = iter(Sample(list(bad), list(decided), list(risks), groups).proportions(shares))
    for value, flagged in zip(values, flags, strict=True):
        measured = {name: next(figures) for name in COLUMNS}
        table.append(Threshold(value, value == current, _lines(value, policy.rules), int(flagged.sum()), **measured))
    return table


def has_own_threshold(verdict: Verdict, policy: Policy) -> bool:
    return any("review_at" in each.settings and each.matches(verdict) for each in policy.overrides)


def _within_limits(good_risks: np.ndarray) -> list[float]:
    """The lowest threshold for each false-flag limit. Skips a limit if one false flag would already exceed it."""
    ranked = np.sort(good_risks)[::-1]
    allowed = (int(limit * len(ranked)) for limit in _FALSE_FLAG_LIMITS)
    return [round(float(ranked[count]) + _RISK_STEP, 4) for count in allowed if count and 0 < ranked[count] < 1]


def _lines(review_at: float, rules: Rules) -> str:
    """The policy lines for a threshold. They raise `block_at` if needed, since it may not be below `review_at`."""
    if rules.block and review_at > rules.block_at:
        return f"review_at = {review_at:g}\nblock_at = {review_at:g}"
    return f"review_at = {review_at:g}"
