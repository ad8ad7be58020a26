"""Stores what comes from Kafka. Any record may come twice, and the topics in any order."""

import hashlib
import time
from dataclasses import dataclass

from doubtline.connectors.database import Connection, Database
from doubtline.connectors.feed import items, tallies
from doubtline.connectors.feed.reviews import add_review
from doubtline.connectors.feed.tables import next_change, unpack
from doubtline.connectors.feed.transcripts import REFRESHED_AFTER, add_transcript
from doubtline.connectors.kafka.follower import Arrival
from doubtline.connectors.kafka.orders import StoredOrders
from doubtline.schemas.events import Forget, Message, Review, Transcript, Verdict

KINDS = {"verdicts": Verdict, "messages": Transcript, "assessments": Review}
_DAY = 86400
_ABANDONED_SECONDS = 600  # after which an early warning with no verdict leaves the queue
_TOMBSTONE_SECONDS = 30 * _DAY
_SWEEP_ROWS = 500  # rows that a sweep deletes before it lets others write
_FOLD_EVERY = 2000  # new items, so that a backlog leaves the overview little to add up
_PAUSE_SECONDS = 0.01  # between transactions, so that other writers can take the lock
_COVERED_BY_FORGET = "conversation_id = ?1 AND (?2 IS NULL OR time IS NULL OR time <= ?2 OR received <= ?2)"


@dataclass
class Intake:
    database: Database
    retention_days: float
    sample: float

    def store(self, db: Connection, arrival: Arrival) -> None:
        event, received = arrival.event, arrival.received
        if isinstance(event, Forget):
            return self._forget(db, event, received)
        if received < time.time() - self.retention_days * _DAY:
            return None
        until = _forgotten_until(db, event.conversation_id)

        def is_kept(when: float | None) -> bool:
            return until is None or (when is not None and min(when, received) > until)

        if isinstance(event, Transcript):
            add_transcript(db, [each for each in event.messages if is_kept(each.time)], received)
        elif isinstance(event, Verdict) and is_kept(event.time):
            self._add_verdict(db, event, received, _latency_of(event, arrival))
        elif isinstance(event, Review) and is_kept(event.verdict.time):
            number = self._add_verdict(db, event.verdict, received, None)
            add_review(db, number, event, is_sent=True)
        return None

    def _add_verdict(self, db: Connection, verdict: Verdict, received: float, latency: float | None) -> int:
        known = db.execute("SELECT item FROM verdicts WHERE id = ?", [verdict.id]).fetchone()
        found = (
            known
            or db.execute(
                "SELECT number FROM items WHERE conversation_id = ? AND message_id = ? AND turn = ? "
                "AND (time IS ?4 OR warning OR ?5) ORDER BY warning, number DESC",
                [verdict.conversation_id, verdict.message_id, verdict.turn, verdict.time, verdict.stage == "token"],
            ).fetchone()
        )
        number = int(found[0]) if found else items.create(db, verdict, received, latency, self._is_sampled(verdict))
        if not found and number % _FOLD_EVERY == 0:
            tallies.fold(db, time.time())
        if found and latency is not None:
            db.execute("UPDATE items SET latency = min(coalesce(latency, ?1), ?1) WHERE number = ?2", [latency, number])
        if found and not known:
            items.add_verdict(db, number, verdict)
            items.refresh(db, number)
        return number

    def _is_sampled(self, verdict: Verdict) -> bool:
        """Whether the answer is in the random sample. A hash decides, so a rebuilt database has the same sample."""
        digest = hashlib.sha256(f"{verdict.conversation_id}\0{verdict.message_id}".encode()).digest()
        return int.from_bytes(digest[:4]) / 2**32 < self.sample

    def _forget(self, db: Connection, order: Forget, received: float) -> None:
        """Erases a conversation.

        The follower filters later records by offset; orders of older formats go by event time.
        """
        name, until = order.conversation_id, None if order.offsets else order.time
        known = _forgotten_until(db, name)
        if until is not None and known is not None and until <= known:
            return
        db.execute("REPLACE INTO forgotten VALUES (?, ?, ?, ?)", [name, received, next_change(db), until or known])
        answers = db.execute(f"SELECT body FROM messages WHERE judged AND {_COVERED_BY_FORGET}", [name, until])
        StoredOrders(db).note_forgotten([unpack(body, Message) for (body,) in answers.fetchall()])
        for table in ("items", "messages"):
            db.execute(f"DELETE FROM {table} WHERE {_COVERED_BY_FORGET}", [name, until])
        while tallies.fold(db, time.time()):  # empties `uncounted`, whose rows still name the answer's model
            pass
        self.database.must_scrub = True

    def sweep(self, now: float) -> None:
        database, oldest = self.database, now - self.retention_days * _DAY
        with database.write() as db:
            query = (
                "SELECT number FROM items INDEXED BY open_warnings WHERE warning AND status = 'open' AND received < ?"
            )
            for (number,) in db.execute(query, [now - _ABANDONED_SECONDS]).fetchall():
                retire = "UPDATE items SET status = 'unqueued', revised = 1, changed = ? WHERE number = ?"
                db.execute(retire, [next_change(db), number])
            db.execute("DELETE FROM forgotten WHERE time < ?", [min(oldest, now - _TOMBSTONE_SECONDS)])
            db.execute("DELETE FROM keys WHERE expires < ?", [now])
        has_unsent = "AND number NOT IN (SELECT item FROM reviews WHERE unsent IS NOT NULL)"
        for table, before, unless in (("items", oldest, has_unsent), ("messages", oldest - REFRESHED_AFTER, "")):
            due = f"SELECT number FROM {table} WHERE received < ? {unless} LIMIT {_SWEEP_ROWS}"
            while True:
                with database.write() as db:
                    if db.execute(f"DELETE FROM {table} WHERE number IN ({due})", [before]).rowcount < _SWEEP_ROWS:
                        break
                time.sleep(_PAUSE_SECONDS)
        self._update_tallies(now)

    def _update_tallies(self, now: float) -> None:
        while True:
            with self.database.write() as db:
                if not tallies.fold(db, now):
                    return tallies.drop_old(db, now)
            time.sleep(_PAUSE_SECONDS)


def _forgotten_until(db: Connection, conversation_id: str) -> float | None:
    row = db.execute("SELECT until FROM forgotten WHERE conversation_id = ?", [conversation_id]).fetchone()
    return row["until"] if row else None


def _latency_of(verdict: Verdict, arrival: Arrival) -> float | None:
    """Seconds from an answer to its verdict, by the broker's clock if possible, since a publisher's may be wrong."""
    began = verdict.time if arrival.accepted is None else arrival.accepted
    is_timed = verdict.stage == "message" and verdict.origin == "live"
    return max(0.0, arrival.received - began) if is_timed and began is not None else None
