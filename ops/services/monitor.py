"""Serves a service's `/healthz` and `/metrics`, from a thread, so that they answer while its work is stuck."""

import json
import logging
import os
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from doubtline.connectors.kafka.lag import LagWatch
from doubtline.schemas.errors import DoubtlineError

_PORTS_TO_TRY = 50  # the first free one is used, so that services can share a machine

Health = Callable[[], tuple[bool, dict[str, Any]]]


def serve(host: str, port: int | None, health: Health, usual_port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._answer(200, CONTENT_TYPE_LATEST, generate_latest())
            elif path == "/healthz":
                is_healthy, detail = health()
                self._answer(200 if is_healthy else 503, "application/json", json.dumps(detail).encode())
            else:
                self._answer(404, "text/plain", b"There is /healthz and /metrics.\n")

        def _answer(self, status: int, kind: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any, **__: Any) -> None:
            """Logs nothing, since a probe every few seconds would flood the log."""

    for candidate in range(usual_port, usual_port + _PORTS_TO_TRY) if port is None else [port]:
        try:
            server = ThreadingHTTPServer((host, candidate), Handler)
        except OSError as error:
            cause = error.strerror or os.strerror(error.errno or 0)
        else:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            logging.getLogger("doubtline").info("Health and metrics are at http://%s:%d", host, server.server_port)
            return
    raise DoubtlineError(f"cannot listen on {host}:{candidate}: {cause}")


def report_lag(watch: LagWatch) -> None:
    """Adds each consumer group's lag to the metrics. It is measured from outside, so a dead consumer shows too."""

    class LagCollector(Collector):
        def collect(self) -> Iterator[GaugeMetricFamily]:
            records = GaugeMetricFamily("doubtline_consumer_lag_records", "Records not yet read.", labels=["group"])
            seconds = GaugeMetricFamily("doubtline_consumer_lag_seconds", "The next live one's wait.", labels=["group"])
            for group, lag in (watch.latest or {}).items():
                records.add_metric([group], lag.records)
                seconds.add_metric([group], lag.seconds)
            yield from (records, seconds)

    REGISTRY.register(LagCollector())
