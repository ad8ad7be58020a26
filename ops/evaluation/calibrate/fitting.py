"""Fits the calibration and the thresholds, and checks that there are enough labels to do so."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from doubtline.ops.evaluation.calibrate.rows import CalibrationRow
from doubtline.ops.evaluation.labels import HELD_OUT, is_held_out
from doubtline.ops.training.logistic import Floats, fit_logistic
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detect.risk import logit
from doubtline.streams.policy import Calibration, Rules
from doubtline.streams.stats import wilson

SURE = 0.9  # the confidence that a threshold stays within its false-flag rate
_STEP = 0.0001  # risks have four decimals
# The rate must allow this many false flags among the fitted rows. With fewer rows, seeing none would prove nothing.
_MIN_FLAGS = 3
_MIN_COUNTS = {"bad answers": (20, 5), "groups": (20, 10)}  # to fit on, and held out
_SUGGESTED_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)
_L2_PENALTY, _MIN_SLOPE = 0.01, 0.01


def shortfalls(rows: Sequence[CalibrationRow], rate: float) -> list[str]:
    needs = {"good answers": (math.ceil(round(_MIN_FLAGS / rate, 6)), math.ceil(round(1 / rate, 6))), **_MIN_COUNTS}
    found = []
    for is_held, side in enumerate(("to fit on", "held out")):
        subset = [row for row in rows if is_held_out(row.group) == is_held]
        good = np.array([row.weight for row in subset if not row.wrong])
        effective_size = round(good.sum() ** 2 / (good**2).sum()) if len(good) else 0
        counts = {
            "good answers": effective_size,
            "bad answers": len(subset) - len(good),
            "groups": len({r.group for r in subset}),
        }
        for name, count in counts.items():
            if count < needs[name][is_held]:
                was_weighed = name == "good answers" and effective_size != len(good)
                weighed = f" ({len(good):,} before weighing)" if was_weighed else ""
                found.append(f"{name} {side}: {count:,}{weighed}, and it takes {needs[name][is_held]:,}")
    return found


def require_enough(rows: Sequence[CalibrationRow], rate: float) -> None:
    if lacking := shortfalls(rows, rate):
        looser = next((each for each in _SUGGESTED_RATES if not shortfalls(rows, each)), None)
        advice = f"Label more, or ask for --max-false-flags {looser}." if looser else "Label more."
        head = f"too few labels for {percent(rate)} false flags, with {HELD_OUT:.0%} of groups held out"
        raise DoubtlineError("\n".join([head, *(f"  {each}" for each in lacking), advice]))


def percent(rate: float) -> str:
    return f"{100 * rate:g}%"


def fit_calibration(rows: Sequence[CalibrationRow], risks: Floats) -> Calibration:
    doubted = risks > 0  # a risk of 0 stays 0 after calibration
    wrong = np.array([row.wrong for row in rows], float)[doubted]
    weights = np.array([row.weight for row in rows])[doubted]
    if not wrong.any():
        raise DoubtlineError("no check doubts any of the bad answers; `doubtline eval` lists them")
    # Platt's label smoothing keeps the slope finite when risk separates good and bad answers perfectly.
    bad, good = wrong.sum(), (1 - wrong).sum()
    softened = np.where(wrong, (bad + 1) / (bad + 2), weights.min() / weights / (good + 2))
    odds = np.array([[logit(each)] for each in risks[doubted]])
    [slope], bias = fit_logistic(odds, softened, weights / weights.min(), _L2_PENALTY)
    if not good or np.ptp(odds) < 1e-6:  # the slope cannot be fitted
        slope, bias = 1.0, logit(float(np.average(softened, weights=weights))) - float(odds.mean())
    if slope < _MIN_SLOPE:
        raise DoubtlineError(
            "risk is no higher on the bad answers than on the good; `doubtline fit` can refit its weights"
        )
    return Calibration(round(float(slope), 4), round(bias, 4))


def fit_threshold(rows: Sequence[CalibrationRow], risks: Floats, rate: float) -> float | None:
    """The lowest threshold that keeps to the false-flag rate with confidence, or None if it catches nothing."""
    is_good = np.array([not row.wrong for row in rows])
    good, weights = risks[is_good], np.array([row.weight for row in rows])[is_good]
    groups = np.unique([row.group for row in rows], return_inverse=True)[1][is_good]

    def rate_upper_bound(threshold: float) -> float:
        share = float(np.average(good >= threshold, weights=weights))
        variance = (np.bincount(groups, weights * ((good >= threshold) - share)) ** 2).sum() / weights.sum() ** 2
        effective_size = share * (1 - share) / variance if variance > 1e-15 else len(good)
        return wilson(min(share, 1), max(1, round(effective_size)), 2 * SURE - 1)[1]

    too_low = next((each for each in np.unique(good)[::-1] if rate_upper_bound(each) > rate), 0.0)
    caught = risks[~is_good & (risks > too_low)]
    if not caught.size:
        return None
    # Any threshold under the lowest caught risk does as well on these rows. Halfway leaves a margin on both sides.
    below = risks[risks < caught.min()].max(initial=0)
    return round(float(max(below + _STEP, (below + caught.min()) / 2)), 4)


def carried(threshold: float, old: Rules, new: Calibration) -> float:
    """Converts a threshold to the new scale, so that an answer that was under it stays under it."""
    under = threshold - _STEP
    return min(1.0, round(new.apply(under if old.calibration is UNSET else old.calibration.undo(under)) + _STEP, 4))


def fitted_rules(old: Rules, calibration: Calibration, review_at: float) -> Rules:
    """There are too few labels to justify more blocking, so `block_at` can only get stricter."""
    block_at = max(old.block_at, review_at, carried(old.block_at, old, calibration))
    return replace(old, calibration=calibration, review_at=review_at, block_at=block_at)
