"""`doubtline up`: the broker, a worker, the feed and the alerts, each in its own process."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from functools import partial
from urllib.parse import urlsplit

from doubtline.connectors.kafka.topics import wait_for_topics
from doubtline.connectors.retries import backoff
from doubtline.ops.services import alerts, demo, export
from doubtline.ops.services.feed import listen
from doubtline.ops.services.threads import run_together
from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError

_START_UP_SECONDS = 120.0  # a service that cannot run this early is taken to have bad settings
_STOP_SECONDS = 40
_MAX_BACKOFF_SECONDS = 60
_STEADY_SECONDS = 600  # After a service has run this long, its earlier stops no longer delay a restart.
_KAFKA_PORT = 9092


def up(host: str, port: int, plays_demo: bool, worker_flags: Sequence[str], settings: Settings) -> None:
    # Check the settings first, since the broker and the model take half a minute to start.
    alerts.configure(settings)
    settings.detection.detector(needs_model=False)
    listen(host, port).close()
    url = settings.feed_address(host, port)
    services = {"worker": worker_flags, "feed": ["--host", host, "--port", str(port)], "alerts": []}
    services |= {"export": []} if export.configure(settings) else {}
    variables = {"DOUBTLINE_FEED_URL": url}
    if plays_demo and not settings.metrics_label:
        variables["DOUBTLINE_METRICS_LABEL"] = "tenant"
    stop, began = threading.Event(), time.monotonic()
    starts = {name: partial(_service, name, flags, variables) for name, flags in services.items()}
    if own_port := _kafka_port_to_start(settings):
        starts["kafka"] = partial(_service, "kafka", ["--port", str(own_port)], variables)
    running: dict[str, subprocess.Popen[str]] = {}
    starting = threading.Lock()

    def keep_running(name: str, stop: threading.Event) -> None:
        """Restarts one service whenever it stops. The others keep running, so the alerts can report it."""
        failures = 0
        while True:
            started = time.monotonic()
            with starting:
                if stop.is_set():
                    return
                process = running[name] = starts[name]()
            for line in process.stdout or ():
                _print_line(name, line.rstrip())
            status = process.wait()
            if stop.wait(0.5):  # Ctrl-C reaches the services too
                return
            failures = 1 if time.monotonic() - started > _STEADY_SECONDS else failures + 1
            if status == 2 and failures == 1 and time.monotonic() - began < _START_UP_SECONDS:
                raise DoubtlineError(f"the {name} could not start, so the rest were stopped too")
            _print_line("up", f"The {name} stopped with status {status}, and will be started again.")
            stop.wait(backoff(failures, _MAX_BACKOFF_SECONDS))

    def announce(stop: threading.Event) -> None:
        wait_for_topics(settings.cluster)
        demo_note = " Sample traffic starts once the worker is ready." if plays_demo else ""
        _print_line("up", f"Kafka is ready. Open {url}, and press Ctrl-C here to stop.{demo_note}")
        if plays_demo:
            demo.play(settings.cluster, stop)
        stop.wait()

    _print_line("up", "Starting. This takes about half a minute.")
    try:
        run_together([*(partial(keep_running, name) for name in starts), announce], stop)
    finally:
        _print_line("up", "Stopping")
        with starting:
            for name in (each for each in starts if each in running):  # the broker last
                _end(running[name])


def _kafka_port_to_start(settings: Settings) -> int | None:
    """The port to start Kafka on, if the settings name one local broker and it is not running."""
    address = urlsplit(f"//{settings.cluster.servers[0]}")
    if len(settings.cluster.servers) > 1 or address.hostname not in ("127.0.0.1", "localhost"):
        return None
    try:
        socket.create_connection(("127.0.0.1", address.port or _KAFKA_PORT), 1).close()
    except OSError:
        return address.port or _KAFKA_PORT
    return None


def _service(name: str, flags: Sequence[str], variables: dict[str, str]) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-m", "doubtline.ops.cli", name, *flags],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )


def _end(process: subprocess.Popen[str]) -> None:
    process.terminate()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()


def _print_line(name: str, line: str) -> None:
    sys.stderr.write(f"{name:7}| {line}\n")
    sys.stderr.flush()
