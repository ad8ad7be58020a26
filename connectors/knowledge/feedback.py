"""Logs what verdicts and reviews say of each chunk, and publishes Q-values from that log when asked."""

import hashlib
import time
from collections import defaultdict
from typing import NamedTuple

from msgspec import Struct, msgpack

from doubtline.connectors.database import Connection, Database
from doubtline.connectors.identifiers import DIGEST_BYTES
from doubtline.schemas.events import Outcome, Review, Verdict
from doubtline.streams.ports.knowledge import START, QValueUpdate, lessons_of

_OUTCOMES: tuple[Outcome, ...] = "open", "confirmed", "dismissed"
_LATEST = "SELECT id, value, answers, blamed, confirmed, max(version) FROM q_values GROUP BY id"


class ChunkValue(Struct):
    q_value: float = START
    answers: int = 0
    blamed: int = 0
    confirmed: int = 0


class Consolidation(NamedTuple):
    version: int
    answers: int  # with new feedback
    moved: dict[str, tuple[float, float]]


def log_feedback(db: Connection, event: object) -> None:
    """Keeps one row for each answer, whatever repeats, replays and revisions arrive, and in whatever order."""
    verdict = event.verdict if isinstance(event, Review) else event
    if not isinstance(verdict, Verdict) or not verdict.sources or verdict.stage == "moderator":
        return
    identity = repr((verdict.conversation_id, verdict.message_id, verdict.turn))
    answer = hashlib.sha256(identity.encode()).digest()[:DIGEST_BYTES]
    lessons = msgpack.encode({outcome: list(lessons_of(verdict, outcome)) for outcome in _OUTCOMES})
    db.execute(
        "INSERT INTO feedback VALUES (NULL, ?1, ?2, ?3, ?4, 0, 'open', 1) "
        "ON CONFLICT (answer) DO UPDATE SET revision = ?3, lessons = ?4, is_new = 1 WHERE revision < ?3",
        [answer, verdict.time, verdict.revision, lessons],
    )
    if isinstance(event, Review):
        db.execute(
            "UPDATE feedback SET review_revision = ?1, outcome = ?2, lessons = ?3, revision = ?4, is_new = 1 "
            "WHERE answer = ?5 AND review_revision < ?1",
            [event.revision, event.outcome, lessons, verdict.revision, answer],
        )


def consolidate(database: Database) -> Consolidation:
    """Recomputes the Q-values from the whole log each time, so that an undone review leaves no trace."""
    with database.write() as db:
        before = standings(db)
        after: dict[str, ChunkValue] = defaultdict(ChunkValue)
        query = "SELECT lessons, outcome FROM feedback ORDER BY time, number"
        for packed, outcome in db.execute(query):
            _learn(after, msgpack.decode(packed, type=dict[str, list[QValueUpdate]])[outcome])
        changed = {
            name: after[name] for name in sorted({*before, *after}) if after[name] != before.get(name, ChunkValue())
        }
        answers = db.execute("UPDATE feedback SET is_new = 0 WHERE is_new").rowcount
        version, digest = db.execute("SELECT max(version), digest FROM versions").fetchone()
        if changed:
            version += 1
            digest = hashlib.sha256(msgpack.encode([digest, changed])).digest()[:DIGEST_BYTES].hex()
            db.execute("INSERT INTO versions VALUES (?, ?, ?)", [version, time.time(), digest])
            rows = [(name, version, s.q_value, s.answers, s.blamed, s.confirmed) for name, s in changed.items()]
            db.executemany("INSERT INTO q_values VALUES (?, ?, ?, ?, ?, ?)", rows)
    moved = {name: (before.get(name, ChunkValue()).q_value, each.q_value) for name, each in changed.items()}
    return Consolidation(version, answers, moved)


def _learn(chunks: dict[str, ChunkValue], lessons: list[QValueUpdate]) -> None:
    for lesson in lessons:
        chunks[lesson.chunk].q_value = round(lesson.applied_to(chunks[lesson.chunk].q_value), 6)
        chunks[lesson.chunk].confirmed += lesson.is_confirmed_fault
    for name in {each.chunk for each in lessons}:
        chunks[name].answers += 1
    for name in {each.chunk for each in lessons if not each.reward}:
        chunks[name].blamed += 1


def standings(db: Connection) -> dict[str, ChunkValue]:
    """Each chunk's Q-value in the latest version."""
    return {row[0]: ChunkValue(*row[1:5]) for row in db.execute(_LATEST)}
