"""Sends the guard's verdicts to Kafka and the knowledge store, and receives reviews, all in the background."""

import logging
import queue
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from doubtline.connectors.database import Database
from doubtline.connectors.guard.settings import GuardSettings
from doubtline.connectors.kafka.orders import follow_reviews
from doubtline.connectors.kafka.publisher import Publisher
from doubtline.connectors.knowledge.feedback import log_feedback
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import GUARDED, Forget, Review, Transcript, Verdict

log = logging.getLogger("doubtline")

_MOST_UNLOGGED = 10_000  # verdicts that wait for the knowledge store
_CLOSE_SECONDS = 5  # for each step of closing


class Reports:
    def __init__(self, settings: GuardSettings, on_news: Callable[[Review | Forget], None]) -> None:
        self._stop = threading.Event()
        self._publisher = Publisher(settings.cluster) if settings.publishes else None
        if self._publisher:
            threading.Thread(target=follow_reviews, args=[settings.cluster, self._stop, on_news], daemon=True).start()
        self._unlogged: queue.Queue[Verdict | None] = queue.Queue(_MOST_UNLOGGED)
        store = settings.detection.store()
        self._feedback_thread = store and threading.Thread(
            target=self._write_feedback, args=[store.database], daemon=True
        )
        if self._feedback_thread:
            self._feedback_thread.start()

    def add(self, transcript: Transcript, verdicts: Sequence[Verdict]) -> None:
        if self._publisher:
            messages = tuple(replace(each, origin=GUARDED) for each in transcript.messages)
            self._publisher.publish("messages", replace(transcript, messages=messages))
        for verdict in verdicts:
            if self._publisher:
                self._publisher.publish("verdicts", verdict)
            if self._feedback_thread and verdict.sources:
                with suppress(queue.Full):  # the feedback thread has already logged the cause
                    self._unlogged.put_nowait(verdict)

    def close(self) -> None:
        self._stop.set()
        if self._feedback_thread:
            with suppress(queue.Full):
                self._unlogged.put(None, timeout=_CLOSE_SECONDS)
            self._feedback_thread.join(_CLOSE_SECONDS)
        if self._publisher:
            self._publisher.close(_CLOSE_SECONDS)

    def _write_feedback(self, database: Database) -> None:
        verdicts: list[Verdict | None] = []
        while None not in verdicts:
            verdicts = [self._unlogged.get() for _ in range(1 + self._unlogged.qsize() // 2)]
            try:
                with database.write() as db:
                    for verdict in verdicts:
                        log_feedback(db, verdict)
            except DoubtlineError as error:
                log.warning("Feedback on %d answers was not logged: %s", len(verdicts), error)
