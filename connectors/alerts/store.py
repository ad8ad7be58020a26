"""The alerts' database: verdicts to count, alerts that are firing, and notices that a sink has yet to take.

An alert and its notices are written in the transaction that moves the clock past them, so none is lost or doubled.
"""

import logging
import time
import uuid
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from doubtline.connectors.alerts.rules import Counting, Fact, Rule, fact_of
from doubtline.connectors.alerts.watch import Alert, RuleEvaluator
from doubtline.connectors.database import OFFSETS_TABLE, Connection, Database
from doubtline.connectors.kafka.follower import Arrival
from doubtline.connectors.kafka.lag import Lag
from doubtline.connectors.phrases import truncated
from doubtline.schemas.events import Forget, Verdict

log = logging.getLogger("doubtline")

_FORMAT_1 = f"""
{OFFSETS_TABLE};
CREATE TABLE clock (now REAL NOT NULL);
CREATE TABLE last_seen (rule TEXT PRIMARY KEY, at REAL NOT NULL);
CREATE TABLE inbox (id TEXT NOT NULL UNIQUE, at REAL NOT NULL, body BLOB NOT NULL);
CREATE INDEX inbox_by_time ON inbox (at);
CREATE TABLE counted (key BLOB PRIMARY KEY, at REAL NOT NULL, body BLOB NOT NULL);
CREATE INDEX counted_by_time ON counted (at);
CREATE TABLE quotes (id TEXT PRIMARY KEY, conversation_id TEXT NOT NULL, at REAL NOT NULL, text TEXT NOT NULL);
CREATE INDEX quotes_by_time ON quotes (at);
CREATE TABLE alerts (rule TEXT, grouping TEXT, ended REAL, body BLOB NOT NULL, PRIMARY KEY (rule, grouping));
CREATE TABLE notices (
    number INTEGER PRIMARY KEY AUTOINCREMENT, sink TEXT NOT NULL, rule TEXT NOT NULL, status TEXT NOT NULL,
    queued REAL NOT NULL, batch TEXT, refused INTEGER NOT NULL, body BLOB NOT NULL
);
CREATE INDEX notices_by_sink ON notices (sink, refused, number);
CREATE TABLE sinks (key TEXT PRIMARY KEY)
"""
_DAY = 86400
_TRANSACTION_SECONDS = 120  # one transaction moves the clock by at most this much
_LEAST_KEPT_SECONDS = 3600  # counted verdicts are kept, so that a repeat is recognised
_WINDOW_MARGIN = 1.1  # verdicts are kept a little longer than the longest window
_RESOLVED_KEPT_SECONDS = 300
_QUOTE_CHARACTERS = 300
_QUOTE_KEPT_SECONDS = 7 * _DAY


class Batch(NamedTuple):
    id: str  # the same on every try
    alerts: list[Alert]


def open_alerts(path: Path) -> Database:
    return Database(path, "alerts", [_FORMAT_1])


class AlertStore:
    def __init__(self, database: Database, rules: Sequence[Rule], sinks: Mapping[str, str], now: float) -> None:
        """`sinks` maps each sink's key to its kind."""
        self._database, self._sinks = database, sinks
        with database.write() as db:
            db.execute("INSERT INTO clock SELECT ? WHERE NOT EXISTS (SELECT 1 FROM clock)", [now])
            self.clock = float(db.execute("SELECT min(now, ?) FROM clock", [now]).fetchone()[0])
            _reassign_notices(db, sinks)
        self.use(rules)

    def use(self, rules: Sequence[Rule]) -> None:
        """Replaces the rules.

        A firing alert continues under the rule of the same name, or resolves if there is none.
        """
        with self._database.write() as db:
            self._counting = [rule for rule in rules if isinstance(rule, Counting)]
            self._kept_seconds = max([_LEAST_KEPT_SECONDS, *(_WINDOW_MARGIN * rule.window for rule in self._counting)])
            firing = _alerts(db.execute("SELECT body FROM alerts WHERE ended IS NULL"))
            self._evaluator = RuleEvaluator(
                rules, firing, dict(map(tuple, db.execute("SELECT * FROM last_seen"))), self.clock
            )
            for at, body in db.execute("SELECT at, body FROM counted ORDER BY at"):
                self._evaluator.count(msgpack.decode(body, type=Fact), at)

    def store(self, db: Connection, arrival: Arrival) -> None:
        event, at = arrival.event, arrival.received
        if isinstance(event, Forget):
            db.execute("DELETE FROM quotes WHERE conversation_id = ?", [event.conversation_id])
            self._database.must_scrub = True
        elif _is_live(arrival) and at > self.clock - self._kept_seconds:
            fact = fact_of(event)
            db.execute("INSERT OR IGNORE INTO inbox VALUES (?, ?, ?)", [fact.id, at, msgpack.encode(fact)])
            if event.findings and any(rule.quotes and rule.applies_to(fact) for rule in self._counting):
                first = event.findings[0]
                text = " ".join([first.reason, *(f"{each.source}: “{each.quote}”" for each in first.evidence[:1])])
                text = truncated(text, _QUOTE_CHARACTERS)
                db.execute("REPLACE INTO quotes VALUES (?, ?, ?, ?)", [fact.id, fact.conversation_id, at, text])

    def advance(self, complete_until: float) -> bool:
        """Evaluates the rules for each second since the last call. Returns False once it has caught up."""
        until = min(complete_until, self.clock + _TRANSACTION_SECONDS)
        if until <= self.clock:
            return False
        with self._database.write() as db:
            due = deque(db.execute("SELECT at, body FROM inbox WHERE at <= ? ORDER BY at, rowid", [until]))
            now = self.clock
            while now < until:
                now = min(until, now + 1)
                while due and due[0]["at"] <= now:
                    self._count(db, *due.popleft())
                self._record(db, self._evaluator.tick(now))
            db.execute("UPDATE clock SET now = ?", [until])
            db.execute("DELETE FROM last_seen")
            db.executemany("INSERT INTO last_seen VALUES (?, ?)", self._evaluator.last_seen.items())
            db.execute("DELETE FROM inbox WHERE at <= ?", [until])
            db.execute("DELETE FROM counted WHERE at < ?", [until - self._kept_seconds])
            db.execute("DELETE FROM quotes WHERE at < ?", [until - _QUOTE_KEPT_SECONDS])
            db.execute("DELETE FROM alerts WHERE ended < ?", [until - _RESOLVED_KEPT_SECONDS])
        self.clock = until
        return True

    def check_consumers(self, now: float, lags: Mapping[str, Lag] | None, unreachable: float) -> None:
        if changes := list(self._evaluator.check_consumers(now, lags, unreachable)):
            with self._database.write() as db:
                self._record(db, changes)

    def _count(self, db: Connection, at: float, body: bytes) -> None:
        fact = msgpack.decode(body, type=Fact)
        row = db.execute("SELECT at, body FROM counted WHERE key = ?", [fact.key]).fetchone()
        before = msgpack.decode(row["body"], type=Fact) if row else None
        if fact.revision > before.revision if before else fact.revision == 1:
            at = row["at"] if row else at
            db.execute("REPLACE INTO counted VALUES (?, ?, ?)", [fact.key, at, body])
            self._evaluator.count(fact, at, before)

    def _record(self, db: Connection, changes: Iterable[Alert]) -> None:
        for alert in changes:
            log.warning("%s %s %a: %s", alert.rule, alert.status, dict(alert.group), alert.summary)
            body = msgpack.encode(alert)
            db.execute("REPLACE INTO alerts VALUES (?, ?, ?, ?)", [alert.rule, repr(alert.group), alert.ended, body])
            for name, kind in self._sinks.items():
                if alert.sinks is None or kind in alert.sinks:
                    notice = [name, alert.rule, alert.status, time.time(), body]
                    db.execute("INSERT INTO notices VALUES (NULL, ?, ?, ?, ?, NULL, 0, ?)", notice)


def _reassign_notices(db: Connection, sinks: Mapping[str, str]) -> None:
    """Moves waiting notices from a removed sink to a new sink of the same kind, as when a user corrects a URL."""
    known = {key for (key,) in db.execute("SELECT key FROM sinks")}
    new_sinks = [key for key in sinks if key not in known]
    for key, count in db.execute("SELECT sink, count(*) FROM notices GROUP BY sink ORDER BY min(number)").fetchall():
        if key not in sinks:
            if successor := next((each for each in new_sinks if key.startswith(sinks[each])), None):
                new_sinks.remove(successor)
                db.execute("UPDATE notices SET sink = ? WHERE sink = ?", [successor, key])
            else:
                log.warning("%d notices are waiting for a %s that is no longer set", count, key.partition(":")[0])
    db.execute("DELETE FROM sinks")
    db.executemany("INSERT INTO sinks VALUES (?)", [[key] for key in sinks])
    # Refused notices are tried again, except a firing notice whose sink has already been told that it resolved.
    waiting = {
        (row["sink"], alert.id)
        for row in db.execute("SELECT * FROM notices WHERE status = 'resolved'")
        for alert in _alerts([[row["body"]]])
    }
    firing = {each.id for each in _alerts(db.execute("SELECT body FROM alerts WHERE ended IS NULL"))}
    for row in db.execute("SELECT * FROM notices WHERE refused AND status = 'firing'").fetchall():
        name = msgpack.decode(row["body"], type=Alert).id
        if name not in firing and (row["sink"], name) not in waiting:
            db.execute("DELETE FROM notices WHERE number = ?", [row["number"]])
    db.execute("UPDATE notices SET refused = 0")


def _is_live(arrival: Arrival) -> bool:
    """An answer over a day old is not live, whatever its origin. Its age is corrected for the publisher's clock."""
    verdict: Verdict = arrival.event
    age = 0.0 if verdict.time is None else arrival.received - (verdict.time + arrival.clock_error)
    return verdict.origin == "live" and verdict.stage != "token" and age < _DAY


def _alerts(rows: Iterable[Sequence[bytes]]) -> list[Alert]:
    return [msgpack.decode(row[0], type=Alert) for row in rows]


class NoticeOutbox:
    """One sink's notices, in order."""

    def __init__(self, database: Database, sink: str) -> None:
        self._database, self._sink = database, sink

    def __len__(self) -> int:
        with self._database.read() as db:
            return int(db.execute("SELECT count(*) FROM notices WHERE sink = ?", [self._sink]).fetchone()[0])

    def next_batch(self, most: int, gathers: float) -> Batch | None:
        """The oldest notice, once it has waited `gathers` seconds for others with the same rule and status."""
        with self._database.read() as db:
            head = db.execute(
                "SELECT * FROM notices WHERE sink = ? AND NOT refused ORDER BY number", [self._sink]
            ).fetchone()
        if head is None or 0 <= time.time() - head["queued"] < gathers:
            return None
        name = head["batch"] or f"msg_{uuid.uuid4().hex}"
        with self._database.write() as db:
            if not head["batch"]:
                query = "SELECT number, status FROM notices WHERE sink = ? AND rule = ? AND batch IS NULL "
                query += "ORDER BY number LIMIT ?"
                for number, status in db.execute(query, [self._sink, head["rule"], most]).fetchall():
                    if status != head["status"]:
                        break
                    db.execute("UPDATE notices SET batch = ? WHERE number = ?", [name, number])
            rows = db.execute(
                "SELECT body FROM notices WHERE sink = ? AND batch = ? ORDER BY number", [self._sink, name]
            )
            return Batch(name, [_with_quotes(db, each) for each in _alerts(rows)])

    def strike(self, batch: Batch) -> None:
        with self._database.write() as db:
            db.execute("DELETE FROM notices WHERE sink = ? AND batch = ?", [self._sink, batch.id])

    def set_aside(self, batch: Batch) -> None:
        """Skips a batch that the sink refused, until the service starts again."""
        with self._database.write() as db:
            db.execute("UPDATE notices SET refused = 1 WHERE sink = ? AND batch = ?", [self._sink, batch.id])

    def standing(self) -> list[Alert]:
        """The alerts that are firing, or resolved recently."""
        with self._database.read() as db:
            return [_with_quotes(db, each) for each in _alerts(db.execute("SELECT body FROM alerts"))]


def _with_quotes(db: Connection, alert: Alert) -> Alert:
    def quote(verdict_id: str) -> str | None:
        row = db.execute("SELECT text FROM quotes WHERE id = ?", [verdict_id]).fetchone()
        return str(row["text"]) if row and alert.quotes else None

    return replace(alert, examples=tuple(replace(each, quote=quote(each.id)) for each in alert.examples))
