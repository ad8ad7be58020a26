"""The judge as a worker's role. It keeps no table and waits on several requests at once, so it is not a Faust agent.

Offsets are committed once a batch's judgements are on Kafka. After a crash, judgements are rebuilt from the cache.
"""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import groupby
from typing import Any

from kafka import KafkaConsumer
from kafka.errors import CommitFailedError, RebalanceInProgressError

from doubtline.connectors.judge.hearing import EndpointJudge
from doubtline.connectors.kafka.clients import UnreachableError, kafka_errors, open_client
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.orders import Orders
from doubtline.connectors.kafka.publisher import Publisher
from doubtline.connectors.kafka.reader import origin_in, place_of
from doubtline.schemas import codec
from doubtline.schemas.events import DeadLetter, Forget, Judgement, JudgeRequest
from doubtline.streams.detector import Detector
from doubtline.streams.engines.faust import metrics
from doubtline.streams.engines.faust.origins import Origin
from doubtline.streams.engines.faust.records import LETTER_CAUSE_CHARACTERS, LETTER_KEY_BYTES, RecordError, read_record

log = logging.getLogger("doubtline")


class JudgeRole:
    def __init__(self, cluster: Cluster, judge: EndpointJudge, detector: Detector, session_seconds: float) -> None:
        self._cluster, self._judge, self._detector, self._session = cluster, judge, detector, session_seconds
        self._concurrency = judge.endpoint.limits.concurrency
        self._publisher = Publisher(cluster, spools=False)
        self._orders = Orders()
        self.is_ready, self.lag = False, 0

    def run(self) -> None:
        while True:
            try:
                with (
                    kafka_errors(self._cluster),
                    closing(self._open()) as consumer,
                    ThreadPoolExecutor(self._concurrency) as pool,
                ):
                    consumer.subscribe([self._cluster.topic("judge-requests")])
                    while True:
                        self._take_batch(consumer, pool)
            except UnreachableError as error:
                log.warning("The judge lost %s", error)
                time.sleep(1)

    def _open(self) -> Any:
        return open_client(
            KafkaConsumer,
            self._cluster,
            group_id=self._cluster.topic("judge"),
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            allow_auto_create_topics=False,
            metrics_enabled=False,
            max_poll_records=2 * self._concurrency,
            max_poll_interval_ms=3_600_000,
            session_timeout_ms=int(1000 * self._session),
            heartbeat_interval_ms=1000,
        )

    def _take_batch(self, consumer: Any, pool: ThreadPoolExecutor) -> None:
        records = [record for each in consumer.poll(500).values() for record in each]
        for is_order, events in groupby(self._events(records), key=lambda each: isinstance(each[0], Forget)):
            if is_order:  # the earlier requests are answered by now, so their cached replies are deleted too
                for order, _ in events:
                    self._judge.endpoint.records.forget(order.conversation_id)
            else:
                for judgement, origin in pool.map(self._evaluate, events):
                    self._publisher.publish("assessments", judgement, origin)
                    metrics.EVENTS.labels("judge", "processed").inc()
        if records:
            self._publisher.flush(None)
            try:
                consumer.commit(timeout_ms=30_000)
            except (CommitFailedError, RebalanceInProgressError):  # the partition's next owner will judge them again
                log.info("The judge's partitions moved before it could commit")
        behind = (
            (consumer.highwater(each) or 0) - (consumer.position(each, 5000) or 0) for each in consumer.assignment()
        )
        self.lag = sum(max(0, each) for each in behind)
        metrics.LAG.labels("judge").set(self.lag)
        self.is_ready = True

    def _evaluate(self, item: tuple[Any, Origin]) -> tuple[Judgement, Origin]:
        return self._judge.evaluate(item[0], self._detector), item[1]

    def _events(self, records: list[Any]) -> Iterator[tuple[JudgeRequest | Forget, Origin]]:
        """Yields every copy of an order, since after a restart a covered request can arrive between two copies."""
        for record in records:
            try:
                event, origin = read_record(record.key, record.value, JudgeRequest), origin_in(self._cluster, record)
                if self._orders.admits(event, origin, record.timestamp / 1000) or isinstance(event, Forget):
                    yield event, origin
            except RecordError as error:
                log.warning("%s is a dead letter: %a", place_of(record), str(error))
                place = record.topic, record.partition, record.offset, record.timestamp / 1000
                letter = DeadLetter(
                    *place, str(error)[:LETTER_CAUSE_CHARACTERS], record.key and record.key[:LETTER_KEY_BYTES], None
                )
                self._publisher.put("dead-letters", record.topic.encode(), codec.encode(letter))
                metrics.EVENTS.labels("judge", "dead_letter").inc()
