"""Tells Kafka and the knowledge store of the guard's verdicts, and hears of reviews. No caller waits for any of it."""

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


class Reports:
    def __init__(self, settings: GuardSettings, on_news: Callable[[Review | Forget], None]) -> None:
        self._stop = threading.Event()
        self._publisher = Publisher(settings.cluster) if settings.publishes else None
        if self._publisher:
            threading.Thread(target=follow_reviews, args=[settings.cluster, self._stop, on_news], daemon=True).start()
        self._unlogged: queue.Queue[Verdict | None] = queue.Queue(10_000)
        store = settings.detection.store()
        self._logger = store and threading.Thread(target=self._log, args=[store.database], daemon=True)
        if self._logger:
            self._logger.start()

    def add(self, transcript: Transcript, verdicts: Sequence[Verdict]) -> None:
        if self._publisher:
            messages = tuple(replace(each, origin=GUARDED) for each in transcript.messages)
            self._publisher.publish("messages", replace(transcript, messages=messages))
        for verdict in verdicts:
            if self._publisher:
                self._publisher.publish("verdicts", verdict)
            if self._logger and verdict.sources:
                with suppress(queue.Full):  # the log's thread has said why
                    self._unlogged.put_nowait(verdict)

    def close(self) -> None:
        self._stop.set()
        if self._logger:
            with suppress(queue.Full):
                self._unlogged.put(None, timeout=5)
            self._logger.join(5)
        if self._publisher:
            self._publisher.close(5)

    def _log(self, database: Database) -> None:
        verdicts: list[Verdict | None] = []
        while None not in verdicts:
            verdicts = [self._unlogged.get() for _ in range(1 + self._unlogged.qsize() // 2)]
            try:
                with database.write() as db:
                    for verdict in verdicts:
                        log_feedback(db, verdict)
            except DoubtlineError as error:
                log.warning("Feedback on %d answers was not logged: %s", len(verdicts), error)
