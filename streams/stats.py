"""What the rates in the overview and the alerts count, and a rate's confidence interval."""

import math
from statistics import NormalDist

from doubtline.schemas.events import Verdict

FAILED = "the check failed"
BEHIND = "the worker was behind"


def is_unchecked(verdict: Verdict) -> bool:
    """Whether the answer has claims and all are unchecked. A skipped check is not enough: most verdicts have one."""
    return bool(verdict.claims) and all(claim.status == "unchecked" for claim in verdict.claims)


def checked_claims(verdict: Verdict) -> int:
    return sum(claim.status != "unchecked" for claim in verdict.claims)


def has_fault(verdict: Verdict) -> bool:
    """Whether a check should have run, but failed or was skipped because the worker was behind."""
    return any(each.reason.startswith((FAILED, BEHIND)) for each in verdict.unchecked)


def wilson(share: float, count: int, confidence: float = 0.95) -> tuple[float, float]:
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    middle = (share + z**2 / (2 * count)) / (1 + z**2 / count)
    spread = z * math.sqrt(share * (1 - share) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)
    return max(0.0, middle - spread), min(1.0, middle + spread)
