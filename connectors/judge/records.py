"""The judge's database: its replies, so that nothing is asked twice, and what it has spent today."""

import time
from collections.abc import Callable
from pathlib import Path
from sqlite3 import Connection

from doubtline.connectors.database import Database
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.engines.cipher import Cipher

_FORMAT_1 = """
CREATE TABLE replies (key BLOB PRIMARY KEY, conversation_id TEXT NOT NULL, at REAL NOT NULL, reply BLOB NOT NULL);
CREATE INDEX replies_by_conversation ON replies (conversation_id);
CREATE INDEX replies_by_time ON replies (at);
CREATE TABLE spent (day INTEGER PRIMARY KEY, tokens INTEGER NOT NULL)
"""
_DAY = 86400
_REPLIES_KEPT = 30 * _DAY


class Records:
    def __init__(self, path: Path, cipher: Cipher) -> None:
        self._database, self._cipher = Database(path, "judge", [_FORMAT_1]), cipher

    def reply_to(self, key: bytes, is_usable: Callable[[str], bool] = bool) -> str | None:
        """The cached reply, if it is usable. A cache from an earlier release can hold replies that are not."""
        with self._database.read() as db:
            return self._cached(db, key, is_usable)

    def _cached(self, db: Connection, key: bytes, is_usable: Callable[[str], bool]) -> str | None:
        row = db.execute("SELECT reply FROM replies WHERE key = ?", [key]).fetchone()
        try:
            reply = self._cipher.open(row["reply"], key)[1:].decode() if row else None
        except DoubtlineError:  # it was encrypted with another state key
            return None
        return reply if reply is not None and is_usable(reply) else None

    def keep(self, key: bytes, conversation_id: str, reply: str, is_usable: Callable[[str], bool] = bool) -> str:
        """Caches a reply. If another process cached one first, returns that one instead."""
        sealed = self._cipher.seal(b" " + reply.encode(), key)  # the space stops a plain value from looking sealed
        with self._database.write() as db:
            if (first := self._cached(db, key, is_usable)) is not None:
                return first
            db.execute("REPLACE INTO replies VALUES (?, ?, ?, ?)", [key, conversation_id, time.time(), sealed])
            db.execute("DELETE FROM replies WHERE at < ?", [time.time() - _REPLIES_KEPT])
        return reply

    def forget(self, conversation_id: str) -> int:
        with self._database.write() as db:
            count = db.execute("DELETE FROM replies WHERE conversation_id = ?", [conversation_id]).rowcount
        self._database.must_scrub |= bool(count)
        self._database.scrub()
        return count

    def spend(self, tokens: int, limit: float = float("inf")) -> bool:
        """Counts tokens against the day's limit, unless they would exceed it. A negative number is a refund."""
        day = int(time.time() // _DAY)
        with self._database.write() as db:
            [spent] = db.execute("SELECT coalesce(max(tokens), 0) FROM spent WHERE day = ?", [day]).fetchone()
            if spent + tokens <= limit:
                db.execute("REPLACE INTO spent VALUES (?, ?)", [day, max(0, spent + tokens)])
            return bool(spent + tokens <= limit)
