"""Latencies as histograms, which can be added and subtracted."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Histogram = NDArray[np.int64]  # answers in each bin
# Stored histograms depend on these three, so a change needs a new format of the database.
_LEAST_SECONDS = 0.001
_GROWTH = 1.02  # from one bin to the next, so a percentile is right to within 1%
BINS = 1100  # enough for latencies of up to a month
_STORED_DTYPE = np.dtype("<i4")


class Latency(Struct):
    p50: float
    p95: float
    p99: float


def bins_of(seconds: NDArray[np.float64]) -> NDArray[np.intp]:
    steps = np.log(np.maximum(seconds, _LEAST_SECONDS) / _LEAST_SECONDS) / np.log(_GROWTH)
    bins: NDArray[np.intp] = np.minimum(steps.round(), BINS - 1).astype(np.intp)
    return bins


def pack(histogram: Histogram) -> bytes:
    """Only the bins in use: their numbers, then their counts."""
    [used] = np.nonzero(histogram > 0)
    return np.concatenate([used, histogram[used]]).astype(_STORED_DTYPE).tobytes()


def add_packed(histogram: Histogram, packed: bytes) -> None:
    used, counts = np.frombuffer(packed, _STORED_DTYPE).reshape(2, -1)
    histogram[used] += counts


def percentiles(histogram: Histogram) -> Latency | None:
    running = histogram.cumsum()
    if not running[-1]:
        return None
    bins = running.searchsorted(running[-1] * np.array([0.5, 0.95, 0.99]))
    return Latency(*(_LEAST_SECONDS * _GROWTH**bins).round(4).tolist())
