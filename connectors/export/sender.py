"""Empties one sink's outbox, in a thread of its own. A record is removed only once the sink has taken it."""

import logging
import threading
import time

from prometheus_client import Counter, Gauge

from doubtline.connectors.delivery import RefusedError
from doubtline.connectors.export.outbox import ExportOutbox
from doubtline.connectors.retries import backoff

log = logging.getLogger("doubtline")

BATCH = 100  # records
_GATHER_SECONDS = 0.5  # between requests when nothing is waiting, so that light traffic is batched too
_TIDY_SECONDS = 3600
_RECORDS = Counter("doubtline_export_records", "Records sent, refused by the sink, or untraced.", ["sink", "outcome"])
_FAILURES = Counter("doubtline_export_failures", "Attempts that a sink failed.", ["sink"])
_WAITING = Gauge("doubtline_export_waiting", "Records that a sink has yet to take.", ["sink"])


class ExportSender:
    def __init__(self, outbox: ExportOutbox) -> None:
        self.outbox, self._kind = outbox, outbox.sink.kind
        self.trouble: str | None = None
        self._to_send_singly = 0  # records to send one at a time, to find the one that the sink refuses
        self._untraced = 0
        _WAITING.labels(self._kind).set_function(outbox.__len__)
        _FAILURES.labels(self._kind)
        _RECORDS.labels(self._kind, "sent")

    def run(self, stop: threading.Event) -> None:
        failures, pause, tidied = 0, 0.0, -float("inf")
        while not stop.wait(pause):
            if time.monotonic() - tidied > _TIDY_SECONDS:
                self.outbox.tidy()
                tidied = time.monotonic()
            self.outbox.database.scrub()
            self._count_untraced()
            try:
                pause = 0.0 if self.send_next() else _GATHER_SECONDS
                failures = 0
            except RefusedError as refusal:
                _FAILURES.labels(self._kind).inc()
                self._report(refusal, "failed, so its records wait")
                failures += 1
                pause = max(refusal.at_least, backoff(failures, refusal.at_most))

    def send_next(self) -> bool:
        """Sends one batch. Returns whether the next can be sent with no pause."""
        most = 1 if self._to_send_singly else BATCH
        batch = self.outbox.next_batch(most)
        if not batch:
            return False
        try:
            self.outbox.sink.send(list(batch.values()))
        except RefusedError as refusal:
            if not refusal.blames_body:
                raise
            if len(batch) > 1:
                self._to_send_singly = len(batch)
                return True
            self.outbox.set_aside(list(batch))  # or it would hold up every later record
            _RECORDS.labels(self._kind, "refused").inc()
            self._report(refusal, "refused a record, which is kept and tried again each hour")
        else:
            self.outbox.remove(batch)
            _RECORDS.labels(self._kind, "sent").inc(len(batch))
            if self.trouble:
                log.warning("The sink %s is taking records again", self._kind)
                self.trouble = None
        self._to_send_singly = max(0, self._to_send_singly - 1)
        return len(batch) == most

    def _report(self, refusal: RefusedError, what: str) -> None:
        if str(refusal) != self.trouble:
            log.warning("The sink %s %s: %a", self._kind, what, str(refusal))
        self.trouble = str(refusal)

    def _count_untraced(self) -> None:
        if new := self.outbox.untraced - self._untraced:
            if not self._untraced:
                log.warning("Answers with no trace id are not sent to %s; pass `traceparent` with each", self._kind)
            self._untraced += new
            _RECORDS.labels(self._kind, "untraced").inc(new)
