"""Records the fixture of the export's current format, if there is none: `pytest tests/record_export.py`."""

from types import SimpleNamespace

from doubtline.connectors.export.outbox import ExportOutbox
from doubtline.connectors.kafka.follower import Arrival
from helpers.moderation import exchange
from record_formats import keep_database


def test_record_an_outbox(tmp_path):
    outbox = ExportOutbox(tmp_path / "export.db", SimpleNamespace(needs_trace=False), quotes=True)
    with outbox.database.write() as db:
        for name in ("sent", "waiting"):
            outbox.store(db, Arrival(exchange(name)[1], 0))
    outbox.remove(outbox.next_batch(1))
    keep_database("export", outbox.database.path)
