"""Follows whole topics into a SQLite database, and commits offsets only after the write.

It reads every partition itself, so a restart waits for no rebalance.
"""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition

from doubtline.connectors.database import Connection, Database
from doubtline.connectors.kafka.clients import UnreachableError, kafka_errors, open_client
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.orders import StoredOrders
from doubtline.connectors.kafka.reader import origin_in, place_of
from doubtline.connectors.kafka.topics import wait_for_topics
from doubtline.schemas import codec
from doubtline.schemas.events import Assessment, Judgement
from doubtline.streams.engines.faust.records import RecordError, read_record

log = logging.getLogger("doubtline")

_TIMEOUT_MS = 10_000
_SILENT_AFTER = 15.0  # seconds


class Arrival(NamedTuple):
    event: Any
    received: float  # when it reached Kafka
    accepted: float | None = None  # when a publisher accepted the event's answer, by the broker's clock
    clock_error: float = 0.0  # seconds to add to the event's own time, to get the broker's time


class Follower:
    def __init__(
        self,
        cluster: Cluster,
        name: str,
        kinds: Mapping[str, type[Any]],
        database: Database,
        store: Callable[[Connection, Arrival], None],
    ) -> None:
        """`kinds` is what to read from each topic. `store` may get a record twice, but never a forgotten one.

        `store` gets each order to forget once, and must then delete all that it holds of that conversation.
        """
        self._cluster, self._group, self._database, self._store = cluster, cluster.topic(name), database, store
        self._names = list(kinds)
        self._kinds = {cluster.topic(topic): kind for topic, kind in kinds.items()}
        self._last_response, self._has_connected = time.monotonic(), False
        self.complete_until = 0.0  # every record from before this time is stored
        self.lag = 0

    @property
    def unreachable(self) -> float:
        """Seconds for which the broker has not answered, or 0 while that is no longer than usual."""
        silence = time.monotonic() - self._last_response
        return silence if silence > _SILENT_AFTER else 0.0

    @property
    def status(self) -> str:
        return "starting" if not self._has_connected else "no broker" if self.unreachable else "ok"

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            wait_for_topics(self._cluster, needed=self._names)
            try:
                with kafka_errors(self._cluster), closing(self._open()) as consumer:
                    self._follow(consumer, stop)
            except UnreachableError as error:
                log.warning("Lost %s", error)
                stop.wait(1)

    def _open(self) -> Any:
        return open_client(
            KafkaConsumer,
            self._cluster,
            group_id=self._group,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            allow_auto_create_topics=False,
            metrics_enabled=False,
            fetch_max_wait_ms=100,
            max_poll_records=500,
        )

    def _follow(self, consumer: Any, stop: threading.Event) -> None:
        places = [TopicPartition(t, each) for t in self._kinds for each in consumer.partitions_for_topic(t) or ()]
        if {place.topic for place in places} != set(self._kinds):
            raise UnreachableError(f"Kafka at {self._cluster.kafka}: the topics are not there yet")
        consumer.assign(places)
        positions, committed = self._resume(consumer, places), dict[Any, int]()
        complete, ends, asked_at = dict.fromkeys(places, 0.0), {}, 0.0
        while not stop.is_set():
            if abs(time.time() - asked_at) > 1:
                if positions != committed:
                    committed = dict(positions)
                    offsets = {place: OffsetAndMetadata(offset, "", -1) for place, offset in positions.items()}
                    consumer.commit(offsets, timeout_ms=_TIMEOUT_MS)
                asked_at, ends = time.time(), consumer.end_offsets(places, timeout_ms=_TIMEOUT_MS)
                self._last_response = time.monotonic()
            fetched = {place: records for place, records in consumer.poll(100).items() if records}
            if fetched:
                reached = {place: records[-1].offset + 1 for place, records in fetched.items()}
                self._write([record for records in fetched.values() for record in records], reached)
                positions |= reached
            for place in places:
                if place in fetched:
                    complete[place] = max(complete[place], min(asked_at, fetched[place][-1].timestamp / 1000))
                if max(positions[place], consumer.position(place, _TIMEOUT_MS) or 0) >= ends[place]:
                    complete[place] = asked_at
            self.complete_until = min(complete.values())
            self.lag = sum(max(0, ends[place] - positions[place]) for place in places)
            self._has_connected = True

    def _resume(self, consumer: Any, places: Sequence[Any]) -> dict[Any, int]:
        """Seeks to the earlier of the stored and committed offsets: the database may be a backup, or the topic new."""
        with self._database.read() as db:
            stored = {(topic, part): offset for topic, part, offset in db.execute("SELECT * FROM offsets")}
        starts = consumer.beginning_offsets(places, timeout_ms=_TIMEOUT_MS)
        positions = {}
        for place in places:
            known = min(stored.get(tuple(place), 0), consumer.committed(place, timeout_ms=_TIMEOUT_MS) or 0)
            positions[place] = max(known, starts[place])
            consumer.seek(place, positions[place])
        return positions

    def _write(self, records: Sequence[Any], reached: Mapping[Any, int]) -> None:
        arrivals = [(record, arrival) for record in records if (arrival := self._read(record))]
        with self._database.write() as db:
            orders = StoredOrders(db)
            for record, arrival in arrivals:
                db.execute("SAVEPOINT record")
                try:
                    if orders.admits(arrival.event, origin_in(self._cluster, record), record.timestamp / 1000):
                        self._store(db, arrival)
                except (sqlite3.OperationalError, MemoryError):  # the machine is at fault, so do not skip the record
                    raise
                except Exception as error:
                    if getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
                        raise
                    db.execute("ROLLBACK TO record")
                    log.warning("%s could not be stored, and is skipped: %a", place_of(record), error)
                db.execute("RELEASE record")
            db.executemany("REPLACE INTO offsets VALUES (?, ?, ?)", [(*place, at) for place, at in reached.items()])

    def _read(self, record: Any) -> Arrival | None:
        # Assessments and judgements share a topic with the reviews.
        if any(codec.holds(record.value or b"", each) for each in (Assessment, Judgement)):
            return None
        try:
            event = read_record(record.key, record.value, self._kinds[record.topic])
        except RecordError as error:
            log.warning("%s is skipped: %a", place_of(record), str(error))
            return None
        received = min(record.timestamp / 1000, time.time())
        origin = origin_in(self._cluster, record)
        return Arrival(event, received, min(received, origin.time), origin.clock_error)
