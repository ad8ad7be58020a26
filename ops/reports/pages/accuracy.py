"""What `eval --report` draws."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from doubtline.ops.evaluation.metrics import Sample
from doubtline.schemas.events import Verdict
from doubtline.streams.detect.checks import CHECKS
from doubtline.streams.stats import wilson

_CURVE_POINTS, _BINS = 300, 10
Labelled = Sequence[tuple[bool, Verdict]]  # whether each is wrong


@dataclass(frozen=True)
class Curve:
    points: list[tuple[float, float]]  # recall and precision
    chosen: tuple[float, float] | None  # at the policy's threshold
    chance: float


@dataclass(frozen=True)
class Bin:
    answers: int
    risk: float
    wrong: float
    interval: tuple[float, float]


def curve_of(sample: Sample) -> Curve | None:
    if sample.wrong.all() or not sample.wrong.any():
        return None
    points = sample.recalls_and_precisions()
    kept = np.unique(np.linspace(0, len(points) - 1, _CURVE_POINTS).round().astype(int))
    caught = int((sample.wrong & sample.flagged).sum())
    chosen = (caught / sample.wrong.sum(), caught / sample.flagged.sum()) if sample.flagged.any() else None
    return Curve([(0.0, points[0][1]), *(points[each] for each in kept)], chosen, float(sample.wrong.mean()))


def bins_of(rows: Labelled) -> Iterator[Bin]:
    for number in range(_BINS):
        inside = [(wrong, each.risk) for wrong, each in rows if min(int(each.risk * _BINS), _BINS - 1) == number]
        if inside:
            wrong, risk = np.mean(inside, axis=0).tolist()
            yield Bin(len(inside), risk, wrong, wilson(wrong, len(inside)))


def contributions(rows: Labelled) -> dict[str, Counter[str]]:
    """For each check, the flagged answers in which it has a finding, and those in which only it has one."""
    counts = {name: Counter[str]() for name in CHECKS}
    for wrong, verdict in rows:
        checks = {each.check for each in verdict.findings if verdict.decision != "ALLOW"}
        side = "bad" if wrong else "good"
        for name in checks:
            counts.setdefault(name, Counter()).update({side: 1, f"{side} alone": len(checks) == 1})
        for name in {each.check for each in verdict.unchecked} & counts.keys():
            counts[name]["limited"] += 1
    return dict(sorted(counts.items(), key=lambda each: (-each[1]["bad"], -each[1]["good"])))
