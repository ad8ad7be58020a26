"""One sink's database: the records waiting to be sent, and the answers that `forget` may have to erase there."""

import hashlib
import time
from collections.abc import Sequence
from pathlib import Path

from doubtline.connectors.database import OFFSETS_TABLE, Connection, Database
from doubtline.connectors.export.records import ExportRecord, ExportSink, answer_id, without_quotes
from doubtline.connectors.identifiers import DIGEST_BYTES
from doubtline.connectors.kafka.follower import Arrival
from doubtline.schemas import codec
from doubtline.schemas.events import Forget, Verdict

_FORMAT_1 = f"""
{OFFSETS_TABLE};
CREATE TABLE answers (
    id TEXT PRIMARY KEY, conversation BLOB NOT NULL, first_seen REAL NOT NULL,
    revision INTEGER NOT NULL, verdict_id TEXT
) WITHOUT ROWID;
CREATE INDEX answers_by_conversation ON answers (conversation);
CREATE TABLE outbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT, answer_id TEXT NOT NULL, time REAL NOT NULL, verdict BLOB,
    refused INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX outbox_by_answer ON outbox (answer_id);
CREATE INDEX outbox_in_order ON outbox (refused, number)
"""
_BATCH_BYTES = 2**20
_REPEATS_WITHIN = 8 * 86400  # seconds; past the retention of the verdicts topic


class ExportOutbox:
    def __init__(self, path: Path, sink: ExportSink, quotes: bool) -> None:
        self.database, self.sink, self._quotes = Database(path, "export", [_FORMAT_1]), sink, quotes
        self.untraced = 0  # verdicts left out, since the sink has no place for one without a trace

    def store(self, db: Connection, arrival: Arrival) -> None:
        """Queues a verdict unless it is a repeat, or acts on an order to forget."""
        event = arrival.event
        if isinstance(event, Forget):
            self._forget(db, _digest(event.conversation_id))
        elif record := self.record_of(db, event):
            query = "UPDATE answers SET verdict_id = :verdict WHERE id = :answer AND verdict_id IS NOT :verdict"
            if db.execute(query, {"verdict": event.id, "answer": record.answer_id}).rowcount:
                row = record.answer_id, record.time, codec.encode(self._exportable(event))
                db.execute("INSERT INTO outbox (answer_id, time, verdict) VALUES (?, ?, ?)", row)

    def record_of(self, db: Connection, verdict: Verdict) -> ExportRecord | None:
        """Notes the answer for a later `forget`. None for an early warning, and for a revision that is out of date."""
        if verdict.stage == "token":
            return None
        if self.sink.needs_trace and not verdict.trace_id:
            self.untraced += 1
            return None
        name = answer_id(verdict)
        db.execute(
            "INSERT INTO answers VALUES (?, ?, ?, ?, NULL) "
            "ON CONFLICT (id) DO UPDATE SET revision = max(revision, excluded.revision)",
            [name, _digest(verdict.conversation_id), time.time(), verdict.revision],
        )
        first_seen, latest = db.execute("SELECT first_seen, revision FROM answers WHERE id = ?", [name]).fetchone()
        if verdict.revision < latest:
            return None
        return ExportRecord(name, first_seen if verdict.time is None else verdict.time, self._exportable(verdict))

    def _exportable(self, verdict: Verdict) -> Verdict:
        return verdict if self._quotes else without_quotes(verdict)

    def _forget(self, db: Connection, conversation: bytes) -> None:
        answers = "FROM answers WHERE conversation = ?"
        db.execute(f"DELETE FROM outbox WHERE answer_id IN (SELECT id {answers})", [conversation])
        if self.sink.erases:
            db.execute(f"INSERT INTO outbox (answer_id, time) SELECT id, first_seen {answers}", [conversation])
        db.execute(f"DELETE {answers}", [conversation])
        self.database.must_scrub = True

    def __len__(self) -> int:
        with self.database.read() as db:
            return int(db.execute("SELECT count(*) FROM outbox").fetchone()[0])

    def next_batch(self, most: int) -> dict[int, ExportRecord]:
        """The oldest records by their numbers. Quotes are removed again, since the setting may have changed."""
        batch, size = {}, 0
        with self.database.read() as db:
            query = "SELECT number, answer_id, time, verdict FROM outbox WHERE refused = 0 ORDER BY number LIMIT ?"
            for number, name, at, body in db.execute(query, [most]):
                batch[number] = ExportRecord(name, at, self._exportable(codec.decode(body, Verdict)) if body else None)
                if (size := size + len(body or b"")) > _BATCH_BYTES:
                    break
        return batch

    def remove(self, batch: dict[int, ExportRecord]) -> None:
        """Removes sent records. Their earlier refused revisions go too, or a restart would send those last."""
        with self.database.write() as db:
            rows = [(record.answer_id, number) for number, record in batch.items()]
            db.executemany("DELETE FROM outbox WHERE answer_id = ? AND number <= ?", rows)

    def set_aside(self, numbers: Sequence[int]) -> None:
        with self.database.write() as db:
            db.executemany("UPDATE outbox SET refused = 1 WHERE number = ?", [[each] for each in numbers])

    def tidy(self) -> None:
        """Gives refused records another try. For a sink that cannot erase, answers serve only to recognise repeats."""
        with self.database.write() as db:
            db.execute("UPDATE outbox SET refused = 0 WHERE refused = 1")
            if not self.sink.erases:
                query = "DELETE FROM answers WHERE first_seen < ? AND id NOT IN (SELECT answer_id FROM outbox)"
                db.execute(query, [time.time() - _REPEATS_WITHIN])


def _digest(conversation_id: str) -> bytes:
    return hashlib.sha256(conversation_id.encode()).digest()[:DIGEST_BYTES]
