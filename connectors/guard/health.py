"""Whether the guard is checking its answers, for its log and for /healthz."""

import logging
import threading
import time
from collections import Counter, deque
from typing import NamedTuple

from doubtline.connectors.llm.entries import Json

log = logging.getLogger("doubtline")

_WINDOW = 60  # seconds that the health looks back, and the least time between two warnings for one cause
_FAILING_FROM = 3  # answers; one odd answer must not make a load balancer drop a guard that works
_MOST_CAUSES_LOGGED = 20


class _CountsInSecond(NamedTuple):
    time: int
    counts: Counter[str]


class Health:
    def __init__(self, consequence: str) -> None:
        self._consequence, self._lock = consequence, threading.Lock()
        self._seconds: deque[_CountsInSecond] = deque(maxlen=_WINDOW)
        self._warned: dict[str, float] = {}

    def checked(self) -> None:
        self._count("checked")

    def unchecked(self, cause: str, is_partial: bool = False) -> None:
        """`is_partial` means that only the judge failed, which does not make this process unhealthy."""
        self._count("partial" if is_partial else "unchecked")
        now = time.monotonic()
        with self._lock:
            self._warned = {each: at for each, at in self._warned.items() if now - at < _WINDOW}
            if cause in self._warned or len(self._warned) >= _MOST_CAUSES_LOGGED:
                return
            self._warned[cause] = now
        failure = "could not ask its judge about" if is_partial else "could not check"
        log.warning("The guard %s an answer, and %s: %a (said once a minute)", failure, self._consequence, cause)

    def report(self, is_stuck: bool) -> Json:
        since = time.monotonic() - _WINDOW
        with self._lock:
            counts = sum((each.counts for each in self._seconds if each.time >= since), Counter[str]())
        missed = counts["unchecked"] + counts["partial"]
        is_failing = is_stuck or (counts["unchecked"] >= _FAILING_FROM and 2 * counts["unchecked"] > counts.total())
        if not (missed or is_failing):
            return {"status": "ok"}
        status = "failing" if is_failing else "degraded"
        return {"status": status, "seconds": _WINDOW, "answers": counts.total(), "unchecked": missed}

    def _count(self, outcome: str) -> None:
        now = int(time.monotonic())
        with self._lock:
            if not self._seconds or self._seconds[-1].time < now:
                self._seconds.append(_CountsInSecond(now, Counter()))
            self._seconds[-1].counts[outcome] += 1
