"""`doubtline guard`: the blocking check and the proxy."""

import logging
import sys
from urllib.parse import urlsplit

import uvicorn

from doubtline.connectors.feed.middleware import is_loopback
from doubtline.connectors.guard.app import App
from doubtline.connectors.guard.checker import Checker
from doubtline.connectors.guard.upstream import Upstream
from doubtline.ops.services.feed import listen
from doubtline.ops.settings import Settings
from doubtline.streams.engines.metrics import VERDICTS

log = logging.getLogger("doubtline")


def serve(host: str, port: int, settings: Settings) -> None:
    url = settings.guard.guard_upstream
    upstream = Upstream(url) if url else None
    # Only test the port now. Listening starts after the model has loaded, so that no request waits for the load.
    listen(host, port).close()
    VERDICTS.label = settings.metrics_label
    checker = Checker(settings.guard)
    checker.follow_policy()
    app = App(checker, upstream)
    listener = listen(host, port)
    role = f"the proxy to {url}, in {settings.guard.guard_mode} mode" if url else "no proxy"
    log.info("The guard is at http://%s:%d/v1, with /v1/check and %s", host, port, role)
    if url and not urlsplit(url).path.strip("/"):
        log.warning("The upstream has no path. That suits Anthropic's clients; for OpenAI's, it usually ends in /v1")
    if not (settings.guard.guard_key or is_loopback(host)):
        log.warning("Anyone who can reach %s can use the guard; DOUBTLINE_GUARD_KEY sets a key", host)
    sys.setswitchinterval(0.0005)  # by default, a token would wait 5 ms for the GIL for each running check
    options = {"server_header": False, "date_header": False, "access_log": False, "proxy_headers": False}
    config = uvicorn.Config(app, log_config=None, ws="none", lifespan="on", timeout_graceful_shutdown=10, **options)  # type: ignore[arg-type]
    uvicorn.Server(config).run([listener])
