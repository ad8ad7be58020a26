"""The feed's database. Verdicts, reviews and messages are kept as they came, and an item is derived from them."""

from pathlib import Path
from typing import TypeVar

import msgspec

from doubtline.connectors.database import OFFSETS_TABLE, Connection, Database

Stored = TypeVar("Stored")

_FORMAT_1 = f"""
{OFFSETS_TABLE};
CREATE TABLE changes (latest INTEGER NOT NULL);
INSERT INTO changes VALUES (0);
CREATE TABLE items (  -- one for each answer, and narrow, since filters and the overview scan it
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation_id TEXT NOT NULL, message_id TEXT NOT NULL, turn INTEGER NOT NULL, time REAL,
    received REAL NOT NULL, latency REAL, changed INTEGER NOT NULL, revised INTEGER NOT NULL,
    origin TEXT NOT NULL, model TEXT, labels TEXT NOT NULL, types TEXT NOT NULL,
    decision TEXT NOT NULL, risk REAL NOT NULL, emotion TEXT NOT NULL, status TEXT NOT NULL,
    warning INTEGER NOT NULL, flagged INTEGER NOT NULL, sampled INTEGER NOT NULL, disputed INTEGER NOT NULL,
    unchecked INTEGER NOT NULL
);
CREATE INDEX items_by_message ON items (conversation_id, message_id);
CREATE INDEX items_by_time ON items (received);
CREATE INDEX items_by_risk ON items (risk);
CREATE INDEX items_by_change ON items (changed);
CREATE INDEX queue_by_time ON items (status, received);
CREATE INDEX queue_by_risk ON items (status, risk);
CREATE INDEX open_warnings ON items (received) WHERE warning AND status = 'open';
CREATE TABLE texts (item INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE, excerpt TEXT, words TEXT NOT NULL);
CREATE TABLE verdicts (
    id TEXT NOT NULL UNIQUE, item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE,
    revision INTEGER NOT NULL, body BLOB NOT NULL
);
CREATE INDEX verdicts_by_item ON verdicts (item, revision);
CREATE TABLE reviews (
    id TEXT NOT NULL UNIQUE, item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE,
    revision INTEGER NOT NULL, time REAL NOT NULL, reviewer TEXT NOT NULL, action TEXT NOT NULL,
    outcome TEXT NOT NULL, note TEXT NOT NULL,
    unsent BLOB  -- the event, until Kafka has it
);
CREATE INDEX reviews_by_item ON reviews (item, revision, time);
CREATE INDEX unsent_reviews ON reviews (time) WHERE unsent IS NOT NULL;
CREATE TABLE messages (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation_id TEXT NOT NULL, message_id TEXT NOT NULL, chain TEXT NOT NULL, parent TEXT,
    turn INTEGER NOT NULL, time REAL, received REAL NOT NULL, judged INTEGER NOT NULL,
    exchange BLOB,  -- of a judged answer: a digest of it and its question
    objects_to BLOB,  -- of a user's objection: that digest, until the answer has come
    question INTEGER, disputed_by INTEGER, body BLOB NOT NULL
);
CREATE INDEX messages_by_id ON messages (conversation_id, message_id);
CREATE INDEX messages_by_chain ON messages (conversation_id, chain);
CREATE INDEX messages_by_time ON messages (received);
CREATE INDEX messages_by_exchange ON messages (exchange) WHERE exchange IS NOT NULL;
CREATE INDEX open_objections ON messages (objects_to) WHERE objects_to IS NOT NULL;
CREATE TABLE forgotten (conversation_id TEXT PRIMARY KEY, time REAL NOT NULL, changed INTEGER NOT NULL);
CREATE INDEX forgotten_by_change ON forgotten (changed);
CREATE TABLE users (name TEXT PRIMARY KEY COLLATE NOCASE, password TEXT NOT NULL);
CREATE TABLE keys (  -- sessions and API tokens
    digest BLOB PRIMARY KEY, user TEXT NOT NULL REFERENCES users ON DELETE CASCADE, kind TEXT NOT NULL, expires REAL
)
"""

_COUNTED = "received, latency, model, origin, types, emotion, status, sampled, flagged, disputed, unchecked"
_OLD, _NEW = (", ".join(f"{row}.{name}" for name in _COUNTED.split(", ")) for row in ("old", "new"))
_SUBTRACT_OLD = f"INSERT INTO uncounted SELECT -1, {_OLD} WHERE NOT old.warning"
_ADD_NEW = f"INSERT INTO uncounted SELECT 1, {_NEW} WHERE NOT new.warning"
# Adds the overview's running counts (see tallies.py), the mark in an excerpt, and `access`, which keeps logins
# on after the last user is removed.
# `forgotten.until` is the event time up to which an order to forget applies, if the order has no offsets (old format).
_FORMAT_2 = f"""
CREATE TABLE tallies (
    step INTEGER, scope TEXT, period INTEGER, origin TEXT, facet TEXT, name TEXT,  -- scope: a model, or '' for all
    answers INTEGER, flagged INTEGER, confirmed INTEGER, dismissed INTEGER, disputed INTEGER, unchecked INTEGER,
    samples_confirmed INTEGER, samples_dismissed INTEGER,
    PRIMARY KEY (step, scope, facet, name, period, origin)
) WITHOUT ROWID;
CREATE TABLE latencies (
    step INTEGER, scope TEXT, period INTEGER, origin TEXT, histogram BLOB, PRIMARY KEY (step, scope, period, origin)
);
CREATE INDEX empty_tallies ON tallies (answers) WHERE answers <= 0;
CREATE TABLE uncounted AS SELECT 1 AS weight, {_COUNTED} FROM items WHERE NOT warning;
CREATE TRIGGER item_added AFTER INSERT ON items BEGIN {_ADD_NEW}; END;
CREATE TRIGGER item_deleted AFTER DELETE ON items BEGIN {_SUBTRACT_OLD}; END;
CREATE TRIGGER item_changed AFTER UPDATE ON items WHEN (old.warning, {_OLD}) IS NOT (new.warning, {_NEW})
BEGIN {_SUBTRACT_OLD}; {_ADD_NEW}; END;
ALTER TABLE texts ADD mark_start INTEGER;
ALTER TABLE texts ADD mark_end INTEGER;
ALTER TABLE forgotten ADD until REAL;
UPDATE forgotten SET until = time;
CREATE INDEX reviews_by_time ON reviews (time);
CREATE TABLE access (needs_login INTEGER NOT NULL);
INSERT INTO access SELECT EXISTS (SELECT 1 FROM users)
"""


def open_feed(path: Path) -> Database:
    return Database(path, "feed", [_FORMAT_1, _FORMAT_2])


def pack(event: msgspec.Struct) -> bytes:
    return msgspec.msgpack.encode(event)


def unpack(body: bytes, kind: type[Stored]) -> Stored:
    return msgspec.msgpack.decode(body, type=kind)


def next_change(db: Connection) -> int:
    """Changes are numbered, so that a page can ask for those that it missed."""
    return int(db.execute("UPDATE changes SET latest = latest + 1 RETURNING latest").fetchall()[0][0])


def latest_change(db: Connection) -> int:
    return int(db.execute("SELECT latest FROM changes").fetchone()[0])
