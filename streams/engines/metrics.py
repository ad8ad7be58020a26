"""Prometheus metrics of decisions and coverage, which the worker and the guard share."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import get_args

from prometheus_client import REGISTRY, CollectorRegistry, Counter

from doubtline.schemas.events import Decision, Verdict
from doubtline.streams.stats import checked_claims

# Callers choose models and labels, and each combination costs five series in Prometheus.
MOST_GROUPS = 200
OTHER = "(other)"
_IDLE_SECONDS = 3600  # a group this idle can be evicted, so that old names cannot fill all the groups
_VALUE_CHARACTERS = 100
_LABELS = "origin", "model", "label"


class VerdictMetrics:
    """Counts each answer once, by its first verdict."""

    def __init__(self, registry: CollectorRegistry = REGISTRY, clock: Callable[[], float] = time.monotonic) -> None:
        self.label: str | None = None  # the name of the answer's label whose value becomes the metrics' `label`
        self._answers = Counter("doubtline_answers", "Answers judged.", [*_LABELS, "decision"], registry=registry)
        self._claims = Counter("doubtline_claims", "Claims in those answers.", _LABELS, registry=registry)
        self._checked = Counter("doubtline_claims_checked", "Claims that were checked.", _LABELS, registry=registry)
        self._last_seen: OrderedDict[tuple[str, ...], float] = OrderedDict()
        self._clock, self._lock = clock, threading.Lock()

    def count(self, verdict: Verdict) -> None:
        if verdict.stage != "message":
            return
        with self._lock:
            group = self._group_of(verdict)
            for decision in get_args(Decision):  # the zeros too, so that a share is 0 and not absent
                self._answers.labels(*group, decision).inc(decision == verdict.decision)
            self._claims.labels(*group).inc(len(verdict.claims))
            self._checked.labels(*group).inc(checked_claims(verdict))

    def _group_of(self, verdict: Verdict) -> tuple[str, ...]:
        origin = "replay" if verdict.origin == "replay" else "live"
        values = verdict.model or "", verdict.labels.get(self.label, "") if self.label else ""
        group = origin, *(each[:_VALUE_CHARACTERS].encode(errors="replace").decode() for each in values)
        if group not in self._last_seen and len(self._last_seen) >= MOST_GROUPS and not self._evict_idle():
            return origin, OTHER, OTHER
        self._last_seen[group] = self._clock()
        self._last_seen.move_to_end(group)
        return group

    def _evict_idle(self) -> bool:
        group, seen = next(iter(self._last_seen.items()))
        if self._clock() - seen < _IDLE_SECONDS:
            return False
        del self._last_seen[group]
        for decision in get_args(Decision):
            self._answers.remove(*group, decision)
        self._claims.remove(*group)
        self._checked.remove(*group)
        return True


VERDICTS = VerdictMetrics()
