"""`doubtline export`: reads the verdicts topic, and sends each verdict to every sink."""

import logging
import threading
from contextlib import ExitStack
from typing import Any

from doubtline.connectors.export.langfuse import Langfuse
from doubtline.connectors.export.outbox import ExportOutbox
from doubtline.connectors.export.records import ExportSink
from doubtline.connectors.export.sender import ExportSender
from doubtline.connectors.export.topics import AvroTopic, JsonTopic
from doubtline.connectors.kafka.follower import Follower
from doubtline.ops.services import monitor
from doubtline.ops.services.threads import run_together, sole_user
from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Verdict

log = logging.getLogger("doubtline")

_MONITOR_PORT = 9570


def configure(settings: Settings) -> list[ExportSink]:
    sinks: list[ExportSink] = []
    if url := settings.export_otlp.get_secret_value():
        try:
            from doubtline.connectors.export.otlp import Otlp
        except ModuleNotFoundError:
            raise DoubtlineError("--otlp needs an extra: install Doubtline as `doubtline[export]`") from None
        sinks.append(Otlp(url))
    if settings.export_langfuse:
        sinks.append(Langfuse(settings.export_langfuse))
    if settings.export_json_topic:
        sinks.append(JsonTopic(settings.cluster, settings.export_json_topic))
    if settings.export_avro_topic:
        if not settings.schema_registry or settings.export_avro_topic == settings.export_json_topic:
            raise DoubtlineError("--avro-topic needs --schema-registry, and a topic that is not --json-topic's")
        sinks.append(
            AvroTopic(settings.cluster, settings.export_avro_topic, settings.schema_registry.get_secret_value())
        )
    return sinks


def open_outboxes(settings: Settings) -> list[ExportOutbox]:
    sinks = configure(settings)
    if not sinks:
        raise DoubtlineError("no sink is set; give --otlp, --langfuse, --json-topic or --avro-topic")
    return [ExportOutbox(settings.database(f"export/{sink.name}"), sink, settings.export_quotes) for sink in sinks]


def follow(host: str, port: int | None, settings: Settings) -> None:
    """Each sink has its own consumer and database, so that none waits for another."""
    settings.cluster.client_options()  # bad settings should fail here, and not in a thread
    senders = {each.sink.kind: ExportSender(each) for each in open_outboxes(settings)}
    followers = {
        kind: Follower(
            settings.cluster, f"export-{kind}", {"verdicts": Verdict}, each.outbox.database, each.outbox.store
        )
        for kind, each in senders.items()
    }

    def health() -> tuple[bool, dict[str, Any]]:
        """A failing sink is reported but does not make the service unhealthy, since a restart would not fix it."""
        status = next((each.status for each in followers.values() if each.status != "ok"), "ok")
        sinks = {
            kind: {"lag": followers[kind].lag, "waiting": len(each.outbox), "trouble": each.trouble}
            for kind, each in senders.items()
        }
        return status == "ok", {"status": status, "sinks": sinks}

    with ExitStack() as locks:
        for sender in senders.values():
            locks.enter_context(sole_user(sender.outbox.database.path, "export"))
        monitor.serve(host, port, health, _MONITOR_PORT)
        log.info("Exporting to %s, %s quotes", ", ".join(senders), "with" if settings.export_quotes else "without")
        run_together(
            [*(each.run for each in followers.values()), *(each.run for each in senders.values())], threading.Event()
        )
