"""`doubtline alerts`: runs the rules on live verdicts, and a sender for each sink."""

import base64
import logging
import secrets
import threading
import time
import uuid
from collections.abc import Sequence
from typing import Any

from doubtline.connectors.alerts.rules import Rule, default_rules, parse_rules
from doubtline.connectors.alerts.sender import NoticeSender, send
from doubtline.connectors.alerts.sinks import Alertmanager, AlertSink, Slack, Webhook, signing_key
from doubtline.connectors.alerts.store import AlertStore, Batch, NoticeOutbox, open_alerts
from doubtline.connectors.alerts.watch import Alert
from doubtline.connectors.delivery import RefusedError, checked_url
from doubtline.connectors.kafka.follower import Follower
from doubtline.connectors.kafka.lag import LagWatch
from doubtline.connectors.phrases import plural
from doubtline.connectors.reloading import Reloader, can_reload
from doubtline.connectors.settings import read_file
from doubtline.ops.services import monitor
from doubtline.ops.services.threads import run_together, sole_user
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import console, safe
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Verdict

log = logging.getLogger("doubtline")

_MONITOR_PORT = 9520


def watch(host: str, port: int | None, settings: Settings) -> None:
    rules, sinks = configure(settings)
    settings.cluster.client_options()  # bad settings should fail here, and not in a thread
    database = open_alerts(settings.database("alerts"))
    with sole_user(database.path, "alerts"):
        store = AlertStore(database, rules, {sink.key: sink.kind for sink in sinks}, time.time())
        follower, lag = (
            Follower(settings.cluster, "alerts", {"verdicts": Verdict}, database, store.store),
            LagWatch(settings.cluster),
        )
        senders = [NoticeSender(sink, NoticeOutbox(database, sink.key)) for sink in sinks]

        def health() -> tuple[bool, dict[str, Any]]:
            states = {each.sink.name: {"waiting": len(each.outbox), "trouble": each.trouble} for each in senders}
            return follower.status == "ok", {"status": follower.status, "lag": follower.lag, "sinks": states}

        def use(changed: list[Rule]) -> None:
            _check_sinks(changed, sinks)
            store.use(changed)

        def evaluate(stop: threading.Event) -> None:
            path, reloader = settings.alert_rules, None
            if path and can_reload(path):  # polled in this thread, so that no rule changes in the middle of a step
                reloader = Reloader("alert rules", path, lambda path, read: read(path, parse_rules), rules, use)
            while not stop.wait(0.5):
                if reloader:
                    reloader.poll()
                while store.advance(follower.complete_until):
                    pass
                store.check_consumers(time.time(), lag.latest, follower.unreachable)
                database.scrub()

        monitor.report_lag(lag)
        monitor.serve(host, port, health, _MONITOR_PORT)
        names = ", ".join(sink.name for sink in sinks) or "this log alone, since no sink is set"
        log.info("Watching %s; alerts go to %s", plural(len(rules), "rule"), names)
        run_together([follower.run, lag.run, evaluate, *(each.run for each in senders)], threading.Event())


def send_sample(settings: Settings) -> None:
    _, sinks = configure(settings)
    if not sinks:
        raise DoubtlineError("no sink is set; give --webhook, --slack or --alertmanager")
    summary = "This is a test of the alerts. Nothing is wrong."
    sample = Alert(rule="Doubtline test", kind="test", severity="info", summary=summary, started=time.time())
    failed = 0
    for sink in sinks:
        try:
            send(sink, Batch(f"msg_{uuid.uuid4().hex}", [sample]))
            console().print(f"{sink.name} took the sample.")
        except RefusedError as refusal:
            failed += 1
            console(stderr=True).print(safe(f"{sink.name}: {refusal}", "red"), soft_wrap=True)
    if failed:
        raise DoubtlineError(f"{failed} of {plural(len(sinks), 'sink')} did not take the sample")


def configure(settings: Settings) -> tuple[list[Rule], Sequence[AlertSink]]:
    rules = read_file(settings.alert_rules, parse_rules) if settings.alert_rules else parse_rules(default_rules())
    sinks: list[AlertSink] = []
    for kind in (Webhook, Slack, Alertmanager):
        for number, url in enumerate(dict.fromkeys(getattr(settings, kind.kind).get_secret_value().split()), 1):
            name = f"{kind.kind}-{number}" if number > 1 else kind.kind
            checked_url(name, url)
            place = name, url, settings.feed_address()
            sinks.append(Webhook(*place, _webhook_key(settings)) if kind is Webhook else kind(*place))  # type: ignore[call-arg]
    _check_sinks(rules, sinks)
    return rules, sinks


def _check_sinks(rules: Sequence[Rule], sinks: Sequence[AlertSink]) -> None:
    for rule in rules:
        if missing := set(rule.sinks or ()) - {sink.kind for sink in sinks}:
            raise DoubtlineError(f"the rule {rule.name!r} goes to {min(missing)}, and no such sink is set")


def _webhook_key(settings: Settings) -> bytes:
    if settings.webhook_secret:
        return signing_key(settings.webhook_secret.get_secret_value())
    path = settings.storage.home / "alerts" / "webhook-secret"
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        draft = path.with_suffix(".new")
        draft.touch(mode=0o600)
        draft.write_text(f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}\n")
        draft.replace(path)
    log.info("Webhooks are signed with the secret in %s", path)
    return read_file(path, signing_key)
