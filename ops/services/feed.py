"""`doubtline feed`: the consumer, the API and the page, in one process."""

import logging
import os
import socket
import threading
import time
from functools import partial
from typing import Any

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import Response
from starlette.routing import Mount, Route, Router

from doubtline.connectors.feed.accounts import Accounts
from doubtline.connectors.feed.api import FeedContext, make_app
from doubtline.connectors.feed.intake import KINDS, Intake
from doubtline.connectors.feed.middleware import is_loopback
from doubtline.connectors.feed.reviews import send_reviews
from doubtline.connectors.feed.tables import open_feed
from doubtline.connectors.kafka.follower import Follower
from doubtline.connectors.kafka.lag import LagWatch
from doubtline.ops.services import monitor
from doubtline.ops.services.threads import run_together
from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError

log = logging.getLogger("doubtline")

_SWEEP_SECONDS = 60.0
_SERVER_STOP_SECONDS = 5


def serve(host: str, port: int, settings: Settings) -> None:
    settings.cluster.client_options()  # bad settings should fail here, and not in a thread
    database = open_feed(settings.database("feed"))
    if not is_loopback(host) and not Accounts(database).exist():
        raise DoubtlineError(
            f"with no users, anyone who can reach {host} could read every conversation; "
            "add one with `doubtline users add NAME`, or leave --host on loopback"
        )
    listener, stop = listen(host, port), threading.Event()
    intake, lag = Intake(database, settings.feed_retention_days, settings.feed_sample), LagWatch(settings.cluster)
    follower = Follower(settings.cluster, "feed", KINDS, database, intake.store)

    def health() -> tuple[bool, dict[str, Any]]:
        return follower.status == "ok", {"status": follower.status, "lag": follower.lag}

    def sweep(stop: threading.Event) -> None:
        swept = -_SWEEP_SECONDS
        while not stop.wait(1):
            database.scrub()
            if time.monotonic() - swept > _SWEEP_SECONDS:
                intake.sweep(time.time())
                swept = time.monotonic()

    url = settings.feed_address(host, listener.getsockname()[1])
    monitor.report_lag(lag)
    # Like /healthz, /metrics holds no conversation data and needs no login.
    metrics = Route("/metrics", lambda _: Response(generate_latest(), media_type=CONTENT_TYPE_LATEST))
    app = Router([metrics, Mount("", make_app(FeedContext(database, host, url, lambda: lag.latest, health, stop)))])
    config = uvicorn.Config(app, log_config=None, access_log=False, server_header=False, timeout_graceful_shutdown=2)
    server = uvicorn.Server(config)
    log.info("The feed is at %s, with its data in %s", url, database.path)
    loops = [
        lambda _: server.run([listener]),
        follower.run,
        partial(send_reviews, database, settings.cluster),
        lag.run,
        sweep,
    ]
    serving, *_ = run_together(loops, stop)  # type: ignore[arg-type]
    server.should_exit = True
    serving.join(_SERVER_STOP_SECONDS)


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise DoubtlineError(f"cannot listen on {host}:{port}: {cause}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets it creates
    return listener
