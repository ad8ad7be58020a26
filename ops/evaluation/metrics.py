"""Accuracy figures with 95% intervals."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from doubtline.streams.stats import wilson

Floats = NDArray[np.float64]
_RESAMPLES = 1000


@dataclass(frozen=True)
class Figure:
    value: float
    low: float
    high: float


class Sample:
    """Scored rows. The bootstrap resamples whole groups, since rows that share a source have correlated errors."""

    def __init__(
        self,
        wrong: Sequence[bool],
        flagged: Sequence[bool],
        risk: Sequence[float],
        groups: Sequence[str],
        weights: Sequence[float] | None = None,
    ) -> None:
        self.weights = np.ones(len(wrong)) if weights is None else np.array(weights, float)
        self.wrong, self.flagged = np.array(wrong, bool), np.array(flagged, bool)
        self._rank = np.unique(-np.array(risk, float), return_inverse=True)[1]  # 0 is the riskiest; ties share one
        self._group = np.unique(np.array(groups, str), return_inverse=True)[1]

    def proportion(self, hits: NDArray[np.bool_], among: NDArray[np.bool_]) -> Figure | None:
        return self.proportions([(hits, among)])[0]

    def proportions(self, shares: Sequence[tuple[NDArray[np.bool_], NDArray[np.bool_]]]) -> list[Figure | None]:
        """The share of hits in each set of rows. The sets share their resamples, so many cost little more than one."""
        if not len(self.wrong):
            return [None] * len(shares)
        counted = (rows for hits, among in shares for rows in (hits & among, among))
        by_group = np.array([np.bincount(self._group, self.weights * rows) for rows in counted])
        totals, drawn = by_group.sum(axis=1), np.array([by_group @ counts for counts in self._resamples()])
        figures = []
        for index, (_, among) in enumerate(shares):
            hits, rows = drawn[:, 2 * index], drawn[:, 2 * index + 1]
            figure = self._figure(_divide(*totals[2 * index : 2 * index + 2]), hits[rows > 0] / rows[rows > 0])
            figures.append(_widened(figure, int(among.sum())))
        return figures

    def precision(self) -> Figure | None:
        return self.proportion(self.wrong, self.flagged)

    def recall(self) -> Figure | None:
        return self.proportion(self.flagged, self.wrong)

    def false_flags(self) -> Figure | None:
        return self.proportion(self.flagged, ~self.wrong)

    def accuracy(self) -> Figure | None:
        return self.proportion(self.flagged == self.wrong, np.ones_like(self.wrong))

    def balanced_accuracy(self) -> Figure | None:
        def measure(weights: Floats) -> float:
            right = weights * (self.flagged == self.wrong)
            return sum(_divide(right[rows].sum(), weights[rows].sum()) for rows in (self.wrong, ~self.wrong)) / 2

        return _widened(self._bootstrap(measure), len(self.wrong))

    def recall_at(self, false_flags: float) -> Figure | None:
        """Recall at the lowest threshold that flags at most this share of the good rows. Ties are flagged together."""

        def measure(weights: Floats) -> float:
            bad, good = self._by_rank(weights)
            within = good.cumsum() <= false_flags * good.sum() + 1e-9
            return _divide(bad[within].sum(), bad.sum()) if good.any() else math.nan

        return _widened(self._bootstrap(measure), int(self.wrong.sum()))

    def f1(self) -> Figure | None:
        def measure(weights: Floats) -> float:
            both = weights[self.wrong].sum() + weights[self.flagged].sum()
            return _divide(2 * weights[self.wrong & self.flagged].sum(), both)

        return self._bootstrap(measure) if self.wrong.any() else None

    def auroc(self) -> Figure | None:
        def measure(weights: Floats) -> float:
            bad, good = self._by_rank(weights)
            return _divide((good * (bad.cumsum() - bad / 2)).sum(), bad.sum() * good.sum())

        return self._bootstrap(measure)

    def average_precision(self) -> Figure | None:
        def measure(weights: Floats) -> float:
            bad, good = self._by_rank(weights)
            return _divide((bad * bad.cumsum() / np.maximum((bad + good).cumsum(), 1e-9)).sum(), bad.sum())

        return self._bootstrap(measure)

    def recalls_and_precisions(self) -> list[tuple[float, float]]:
        """At each threshold, from the highest down."""
        bad, good = (each.cumsum() for each in self._by_rank(self.weights))
        return list(zip((bad / bad[-1]).tolist(), (bad / (bad + good)).tolist(), strict=True))

    def _by_rank(self, weights: Floats) -> tuple[Floats, Floats]:
        bad, good = (np.bincount(self._rank, weights * rows).astype(float) for rows in (self.wrong, ~self.wrong))
        return bad, good

    def _bootstrap(self, measure: Callable[[Floats], float]) -> Figure | None:
        value = measure(self.weights) if len(self.wrong) else math.nan
        if math.isnan(value):
            return None
        return self._figure(value, np.array([measure(each[self._group] * self.weights) for each in self._resamples()]))

    def _resamples(self) -> Iterator[NDArray[np.intp]]:
        """How often each group is drawn."""
        groups, random = int(self._group.max()) + 1, np.random.default_rng(0)
        return (np.bincount(random.integers(groups, size=groups), minlength=groups) for _ in range(_RESAMPLES))

    def _figure(self, value: float, resampled: Floats) -> Figure | None:
        if math.isnan(value):
            return None
        low, high = np.nanpercentile(resampled, [2.5, 97.5]) if self._group.any() else (0, 1)  # one group has no spread
        return Figure(value, float(low), float(high))


def _widened(figure: Figure | None, count: int) -> Figure | None:
    """Widens an interval to Wilson's, since a bootstrap interval has zero width when no row or every row is a hit."""
    if figure is None:
        return None
    low, high = wilson(figure.value, count)
    return Figure(figure.value, min(low, figure.low), max(high, figure.high))


def _divide(top: float, bottom: float) -> float:
    return float(top / bottom) if bottom else math.nan
