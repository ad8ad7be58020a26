"""Does a publisher's disk work in order on a thread of its own, so that a disk that stalls cannot stall a chat."""

import logging
import queue
import threading
import time
from collections.abc import Callable

log = logging.getLogger("doubtline")

_SLOW_JOB = 0.05  # seconds; a write to the page cache is a thousand times quicker
_SLOW_JOBS = 3  # in a row; a single slow job may only be a pause of the whole process
_MOST_JOBS = 100_000  # in the queue, which grows while the disk hangs


class DiskThread:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], object] | None, threading.Event]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="doubtline-spool", daemon=True)
        self._is_stuck, self._slow_jobs = False, 0

    def start(self) -> None:
        self._thread.start()

    def submit(self, job: Callable[[], object] | None) -> threading.Event:
        """Queues a job for the disk's thread. None ends the thread."""
        done = threading.Event()
        if self._jobs.qsize() < _MOST_JOBS:
            self._jobs.put((job, done))
        return done

    def wait(self, done: threading.Event, seconds: float) -> None:
        """Returns at once while the disk is known to be slow. The job is still done, only later."""
        if not self._is_stuck and self._slow_jobs < _SLOW_JOBS and not done.wait(seconds):
            self._is_stuck = not done.is_set()

    def _run(self) -> None:
        while True:
            job, done = self._jobs.get()
            if job is None:
                return
            began = time.monotonic()
            try:
                job()
            except Exception:  # the later jobs must still be done
                log.exception("Doubtline's spool failed")
            self._slow_jobs = self._slow_jobs + 1 if time.monotonic() - began > _SLOW_JOB else 0
            self._is_stuck &= not self._jobs.empty()
            done.set()
