"""Sends orders to forget a conversation, and tells which records an order covers."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec
from cachetools import LRUCache

from doubtline.connectors.database import Connection
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.reader import Reader, origin_in
from doubtline.schemas import codec
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Forget, Message, Review, Transcript, answer_key
from doubtline.streams.engines.faust.origins import Origin, as_stored, covers, is_new
from doubtline.streams.engines.faust.records import RecordError, event_time, read_record

_OTHER_TOPICS = "verdicts", "assessments", "judge-requests", "tokens"
_ORDERS_KEPT = 90 * 86400  # seconds; far longer than a topic or a spool keeps what an order covers
_ANSWERS_KEPT = 30 * 86400  # seconds; the default `idle_days`, after which workers judge a forgotten answer again
_ORDERS_IN_MEMORY = 100_000  # for a consumer with no database


def end_for(cluster: Cluster, name: str, key: bytes) -> int:
    with Reader(cluster, name) as reader:
        return reader.ends()[reader.partition_of(key)]


def give_order(cluster: Cluster, conversation_id: str, send: Callable[[str, Forget], None]) -> Forget:
    """`send` returns once Kafka has stored the record. Each topic gets a copy, so nobody waits for a worker."""
    key = conversation_id.encode()
    ends = {name: end_for(cluster, name, key) for name in ("messages", *_OTHER_TOPICS)}
    send("messages", order := Forget(conversation_id, time.time(), ends))
    # A message can arrive just before the order, and its verdict could quote earlier text. So the other copies
    # carry the exact offset of the first copy.
    with Reader(cluster, "messages") as reader:
        for record in reader.between({reader.partition_of(key): ends["messages"]}, reader.ends()):
            if record.value == codec.encode(order):
                order = as_stored(order, origin_in(cluster, record), record.timestamp / 1000)
                break
    for name in _OTHER_TOPICS:
        send(name, order)
    return order


class Orders:
    """The latest order for each conversation, in memory."""

    def __init__(self) -> None:
        self._latest: LRUCache[str, Forget] = LRUCache(_ORDERS_IN_MEMORY)

    def get(self, conversation_id: str) -> Forget | None:
        return self._latest.get(conversation_id)

    def put(self, order: Forget) -> None:
        self._latest[order.conversation_id] = order

    def admits(self, event: Any, origin: Origin, timestamp: float) -> bool:
        """True for an order that is seen for the first time, and for any other event that no order covers."""
        known = self.get(event.conversation_id)
        if not isinstance(event, Forget):
            return not covers(known, origin, event_time(event))
        if is_first := is_new(order := as_stored(event, origin, timestamp), known):
            self.put(order)
        return is_first


class StoredOrders(Orders):
    """The latest orders in a follower's database, written in the same transaction that acts on them."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        db.execute("CREATE TABLE IF NOT EXISTS orders (conversation_id TEXT PRIMARY KEY, at REAL, body BLOB NOT NULL)")
        db.execute("CREATE INDEX IF NOT EXISTS orders_by_time ON orders (at)")
        db.execute("CREATE TABLE IF NOT EXISTS forgotten_answers (digest BLOB PRIMARY KEY, at REAL NOT NULL)")

    def admits(self, event: Any, origin: Origin, timestamp: float) -> bool:
        """Also refuses a transcript whose answers were all forgotten, as when an old log is published again."""
        is_admitted = super().admits(event, origin, timestamp)
        if not isinstance(event, Transcript) or self.get(event.conversation_id) is None:
            return is_admitted
        if not is_admitted:
            self.note_forgotten(event.messages)
            return False
        answers = [each for each in event.messages if each.gets_verdict]
        return not answers or not all(map(self._was_forgotten, answers))

    def note_forgotten(self, messages: Iterable[Message]) -> None:
        now = time.time()
        rows = [(_digest(each), now) for each in messages if each.gets_verdict]
        self._db.executemany("INSERT OR IGNORE INTO forgotten_answers VALUES (?, ?)", rows)

    def _was_forgotten(self, answer: Message) -> bool:
        query = "SELECT 1 FROM forgotten_answers WHERE digest = ? AND at > ?"
        return bool(self._db.execute(query, [_digest(answer), time.time() - _ANSWERS_KEPT]).fetchone())

    def get(self, conversation_id: str) -> Forget | None:
        row = self._db.execute("SELECT body FROM orders WHERE conversation_id = ?", [conversation_id]).fetchone()
        return msgspec.msgpack.decode(row[0], type=Forget) if row else None

    def put(self, order: Forget) -> None:
        now, body = time.time(), msgspec.msgpack.encode(order)
        self._db.execute("REPLACE INTO orders VALUES (?, ?, ?)", [order.conversation_id, now, body])
        self._db.execute("DELETE FROM orders WHERE at < ?", [now - _ORDERS_KEPT])
        self._db.execute("DELETE FROM forgotten_answers WHERE at < ?", [now - _ANSWERS_KEPT])


def _digest(answer: Message) -> bytes:
    return hashlib.sha256(repr((answer.conversation_id, answer_key(answer))).encode()).digest()


def follow_reviews(cluster: Cluster, stop: threading.Event, on_event: Callable[[Review | Forget], None]) -> None:
    """Calls `on_event` with each new review and order to forget, for a service that keeps its state in memory."""
    began, orders, offsets = time.monotonic(), Orders(), dict[int, int]()
    while not stop.is_set():
        with suppress(DoubtlineError), Reader(cluster, "assessments") as reader:  # the service's publisher logs errors
            offsets = offsets or dict(reader.within(time.monotonic() - began))
            while not stop.is_set():
                for record in reader.follow(dict(offsets), idle=5):
                    offsets[record.partition] = record.offset + 1
                    if codec.holds(record.value or b"", Review) or codec.holds(record.value or b"", Forget):
                        with suppress(RecordError):
                            event = read_record(record.key, record.value, Review)
                            if orders.admits(event, origin_in(cluster, record), record.timestamp / 1000):
                                on_event(event)
        stop.wait(2)
