"""Reads a topic with no consumer group, so that no live offset moves."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka.partitioner import murmur2

from doubtline.connectors.kafka.clients import UnreachableError, kafka_errors, open_client
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.schemas import codec
from doubtline.schemas.events import Forget
from doubtline.streams.engines.faust.origins import Origin, as_stored, covers, is_new, origin_of
from doubtline.streams.engines.faust.records import RecordError, read_record

Offsets = Mapping[int, int]
_SILENCE_SECONDS = 60.0  # the longest wait for a record that is known to exist


def place_of(record: Any) -> str:
    return f"{record.topic}[{record.partition}] offset {record.offset}"


def origin_in(cluster: Cluster, record: Any) -> Origin:
    return origin_of(record, record.topic.removeprefix(cluster.topic("")), record.timestamp / 1000)


class Reader(AbstractContextManager["Reader"]):
    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster, self.topic = cluster, cluster.topic(name)
        with kafka_errors(cluster):
            self._consumer = open_client(
                KafkaConsumer,
                cluster,
                enable_auto_commit=False,
                auto_offset_reset="earliest",
                allow_auto_create_topics=False,
                metrics_enabled=False,
                fetch_max_wait_ms=100,
            )
            self.partitions: list[int] = sorted(self._consumer.partitions_for_topic(self.topic) or ())
        if not self.partitions:
            self._consumer.close()
            raise UnreachableError(f"Kafka at {cluster.kafka} has no topic {self.topic} that this user may read")

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def starts(self) -> Offsets:
        return self._offsets(self._consumer.beginning_offsets)

    def ends(self) -> Offsets:
        return self._offsets(self._consumer.end_offsets)

    def at_time(self, seconds: float) -> Offsets:
        ends = self.ends()
        with kafka_errors(self._cluster):
            found = self._consumer.offsets_for_times({self._place(each): max(0, int(seconds * 1000)) for each in ends})
        return {place.partition: at.offset if at else ends[place.partition] for place, at in found.items()}

    def within(self, seconds: float) -> Offsets:
        """Offsets at or before the last `seconds` of records. It counts from the newest record, so needs no clock."""
        starts, ends = self.starts(), self.ends()
        last = self.between({each: max(starts[each], end - 1) for each, end in ends.items()}, ends)
        newest = max((record.timestamp / 1000 for record in last), default=None)
        return ends if newest is None else self.at_time(newest - seconds)

    def partition_of(self, key: bytes) -> int:
        return self.partitions[int(murmur2(key) & 0x7FFFFFFF) % len(self.partitions)]

    def between(self, starts: Offsets, ends: Offsets) -> Iterator[Any]:
        due = [partition for partition in starts if starts[partition] < ends[partition]]
        self._seek({partition: starts[partition] for partition in due})
        last_record_at = time.monotonic()
        while due:
            records = self._poll()
            yield from (record for record in records if record.offset < ends[record.partition])
            with kafka_errors(self._cluster):
                done = [each for each in due if (self._consumer.position(self._place(each), 5000) or 0) >= ends[each]]
            self._consumer.pause(*map(self._place, done))
            due = [each for each in due if each not in done]
            if records:
                last_record_at = time.monotonic()
            elif time.monotonic() - last_record_at > _SILENCE_SECONDS:
                raise UnreachableError(f"Kafka at {self._cluster.kafka} stopped answering while {self.topic} was read")

    def follow(self, starts: Offsets, idle: float | None = None) -> Iterator[Any]:
        self._seek(starts)
        last_record_at = time.monotonic()
        while True:
            if records := self._poll():
                yield from records
                last_record_at = time.monotonic()
            elif idle is not None and time.monotonic() - last_record_at >= idle:
                return

    def latest(self, key: bytes, before: int | None = None, deadline: float = float("inf")) -> bytes | None:
        """The key's latest value. Searches backwards, since active conversations are near the end.

        `deadline` is by `time.monotonic()`.
        """
        partition = self.partition_of(key)
        first, end, step = self.starts()[partition], self.ends()[partition] if before is None else before, 100
        while end > first:
            start = max(first, end - step)
            found = []
            for record in self.between({partition: start}, {partition: end}):
                if record.key == key:
                    found = [record.value]
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{self.topic} is too long to search")
            if found:
                return found[-1] and bytes(found[-1])
            end, step = start, step * 4
        return None

    def forgotten(self, starts: Offsets) -> "Forgotten":
        found = Forgotten(self._cluster)
        for record in self.between(starts, self.ends()):
            if codec.holds(record.value or b"", Forget):
                with suppress(RecordError):  # the caller's own pass reports it
                    found.add(record, read_record(record.key, record.value, Forget))
        return found

    def _place(self, partition: int) -> Any:
        return TopicPartition(self.topic, partition)

    def _offsets(self, ask: Any) -> Offsets:
        with kafka_errors(self._cluster):
            return {place.partition: at for place, at in ask(list(map(self._place, self.partitions))).items()}

    def _seek(self, starts: Offsets) -> None:
        if starts:
            self._consumer.assign(list(map(self._place, starts)))
            self._consumer.resume(*map(self._place, starts))
        for partition, offset in starts.items():
            self._consumer.seek(self._place(partition), offset)

    def _poll(self) -> list[Any]:
        with kafka_errors(self._cluster):
            return [record for records in self._consumer.poll(200).values() for record in records]


class Forgotten:
    """The orders in a range of one topic, for a second pass over it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._latest: dict[bytes, tuple[int, Forget]] = {}

    def add(self, record: Any, order: Forget) -> None:
        order = as_stored(order, origin_in(self._cluster, record), record.timestamp / 1000)
        known = self._latest.get(record.key)
        if is_new(order, known and known[1]):
            self._latest[record.key] = record.offset, order

    def covers(self, record: Any, time: float | None) -> bool:
        """`time` is the event's own time, which the orders of formats 1 and 2 were compared with."""
        offset, order = self._latest.get(record.key, (-1, None))
        return record.offset < offset or covers(order, origin_in(self._cluster, record), time)
