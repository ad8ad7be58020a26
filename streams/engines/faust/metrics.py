"""A worker's Prometheus metrics."""

import time

from msgspec import Struct
from prometheus_client import Counter, Gauge, Histogram

from doubtline.schemas.events import Verdict
from doubtline.streams.engines.metrics import VERDICTS

_LATENCY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)

EVENTS = Counter("doubtline_events", "Records read, by what became of them.", ["role", "outcome"])
LAG = Gauge("doubtline_lag_records", "Records waiting in this worker's partitions.", ["role"])
_DECISIONS = Counter("doubtline_decisions", "Verdicts issued.", ["stage", "decision"])
_UNCHECKED = Counter("doubtline_unchecked", "Message verdicts in which a check could not run whole.", ["check"])
_LATENCY = Histogram(
    "doubtline_latency_seconds", "From a live event to its verdict.", ["stage"], buckets=_LATENCY_BUCKETS
)


def count_output(output: Struct, accepted: float) -> None:
    """`accepted` is when a publisher accepted the event that led to this output, by the broker's clock."""
    if not isinstance(output, Verdict):
        return
    VERDICTS.count(output)
    _DECISIONS.labels(output.stage, output.decision).inc()
    for check in {each.check for each in output.unchecked if output.stage == "message"}:
        _UNCHECKED.labels(check).inc()
    if output.origin == "live":
        _LATENCY.labels(output.stage).observe(max(0.0, time.time() - accepted))
