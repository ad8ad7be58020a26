"""Sends one sink's notices, in a thread of its own. A notice is deleted only once the sink has taken it."""

import logging
import threading
import time

from prometheus_client import Counter, Gauge

from doubtline.connectors.alerts.sinks import AlertSink
from doubtline.connectors.alerts.store import Batch, NoticeOutbox
from doubtline.connectors.delivery import RefusedError, open_http, request
from doubtline.connectors.retries import backoff

log = logging.getLogger("doubtline")

_REQUESTS = Counter("doubtline_alert_requests", "Requests to a sink, by whether it took them.", ["sink", "outcome"])
_WAITING = Gauge("doubtline_alert_notices_waiting", "Notices that a sink has yet to take.", ["sink"])
_TRIES_BEFORE_SET_ASIDE = 3  # a batch that the sink always refuses would hold up every later alert
_POLL_SECONDS = 0.25


def send(sink: AlertSink, batch: Batch) -> None:
    url, headers, body = sink.request(batch)
    with open_http() as client:
        request(client, "POST", url, headers=headers | {"Content-Type": "application/json"}, content=body)


class NoticeSender:
    def __init__(self, sink: AlertSink, outbox: NoticeOutbox) -> None:
        self.sink, self.outbox = sink, outbox
        self.trouble: str | None = None
        self._resent_at = -float("inf")
        _WAITING.labels(sink.name).set_function(outbox.__len__)

    def run(self, stop: threading.Event) -> None:
        failures, rejections, pause = 0, 0, 0.0
        while not stop.wait(pause):
            try:
                if batch := self.outbox.next_batch(self.sink.most, self.sink.gathers):
                    self._send(batch)
                    self.outbox.strike(batch)
                else:
                    self._resend_standing()
            except RefusedError as refusal:
                _REQUESTS.labels(self.sink.name, "failed").inc()
                if str(refusal) != self.trouble:
                    log.warning("The sink %s failed, so its alerts wait: %a", self.sink.name, str(refusal))
                failures, self.trouble = failures + 1, str(refusal)
                pause = max(refusal.at_least, backoff(failures, refusal.at_most), self.sink.spacing)
                rejections += refusal.blames_body  # an outage says nothing against the batch
                if batch and rejections >= _TRIES_BEFORE_SET_ASIDE:
                    log.warning(
                        "The sink %s will not take %s, which is set aside until the next start",
                        self.sink.name,
                        batch.id,
                    )
                    self.outbox.set_aside(batch)
                    failures = rejections = 0
            else:
                failures, rejections, pause = 0, 0, self.sink.spacing if batch else _POLL_SECONDS

    def _send(self, batch: Batch) -> None:
        send(self.sink, batch)
        _REQUESTS.labels(self.sink.name, "taken").inc()
        if self.trouble:
            log.warning("The sink %s is taking alerts again", self.sink.name)
        self.trouble = None

    def _resend_standing(self) -> None:
        if self.sink.resends and time.monotonic() - self._resent_at > self.sink.resends:
            alerts = [each for each in self.outbox.standing() if each.sinks is None or self.sink.kind in each.sinks]
            for first in range(0, len(alerts), self.sink.most):
                self._send(Batch("", alerts[first : first + self.sink.most]))
            self._resent_at, self.trouble = time.monotonic(), None
