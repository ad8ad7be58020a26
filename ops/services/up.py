"""`doubtline up`: the broker, a worker, the feed and the alerts, each in its own process."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from functools import partial
from urllib.parse import urlsplit

from doubtline.connectors.kafka.topics import wait_for_topics
from doubtline.ops.services import alerts, demo, export
from doubtline.ops.services.feed import listen
from doubtline.ops.services.supervisor import Supervisor, print_line
from doubtline.ops.services.threads import run_together
from doubtline.ops.settings import Settings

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
    starts = {name: partial(_service, name, flags, variables) for name, flags in services.items()}
    if own_port := _kafka_port_to_start(settings):  # listed last, so that it is stopped last
        starts["kafka"] = partial(_service, "kafka", ["--port", str(own_port)], variables)
    supervisor = Supervisor(starts)

    def announce(stop: threading.Event) -> None:
        wait_for_topics(settings.cluster)
        demo_note = " Sample traffic starts once the worker is ready." if plays_demo else ""
        print_line("up", f"Kafka is ready. Open {url}, and press Ctrl-C here to stop.{demo_note}")
        if plays_demo:
            demo.play(settings.cluster, stop)
        stop.wait()

    print_line("up", "Starting. This takes about half a minute.")
    try:
        run_together([*(partial(supervisor.keep_running, name) for name in starts), announce], threading.Event())
    finally:
        print_line("up", "Stopping")
        supervisor.end_all()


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
