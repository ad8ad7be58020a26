"""A publisher's connection. It waits for Kafka, and works around what a cluster refuses."""

import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from kafka import KafkaProducer
from kafka.errors import (
    AuthorizationError,
    InvalidRecordError,
    InvalidTimestampError,
    KafkaError,
    KafkaTimeoutError,
    MessageSizeTooLargeError,
    RecordListTooLargeError,
)

from doubtline.connectors.kafka.clients import kafka_errors, may_pass, open_client
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.shorten import shorten
from doubtline.connectors.kafka.spool import OutgoingRecord
from doubtline.connectors.kafka.topics import LARGEST_RECORD, ForbiddenTopicError, MissingTopicError, create_topics
from doubtline.schemas import codec
from doubtline.schemas.events import Transcript
from doubtline.streams.engines.faust.origins import origin_header, publisher_headers

Loss = tuple[str, str]  # a cause for the metric, and a sentence for the log

_RECEIPT_SECONDS = 20  # longer than the producer's own `delivery_timeout_ms`
_ASK_AGAIN_AFTER = 60.0  # seconds for which tokens are dropped once their topic has refused them
_SHRINKS_TO = 0.7  # of its size, each time that the broker finds a transcript too large
_ALLOWED_TIMES = re.compile(r"\[(-?\d+), (-?\d+)\]")  # in milliseconds, in the broker's refusal of a timestamp
_AHEAD_BY_DEFAULT = 3600  # seconds; Kafka 4's log.message.timestamp.after.max.ms


class _Producer(KafkaProducer):  # type: ignore[misc]
    """A Kafka producer that always closes on `close`, and never from the library's own exit handler."""

    def flush(self, timeout: float | None = None) -> None:
        # `close` calls this first. If it raised, the producer would stay open and go on sending old records.
        with suppress(KafkaTimeoutError):
            super().flush(timeout)

    def close(self, timeout: float | None = None, null_logger: bool = False) -> None:
        if not null_logger:  # only the library's exit handler sets this, and it runs before the publisher's
            super().close(timeout)


def open_producer(cluster: Cluster, compression: str | None = None, kind: Any = KafkaProducer) -> Any:
    return open_client(
        kind,
        cluster,
        compression_type=compression,
        max_request_size=LARGEST_RECORD,
        batch_size=2**17,
        allow_auto_create_topics=False,
        metrics_enabled=False,
        max_block_ms=5000,
        request_timeout_ms=10_000,
        delivery_timeout_ms=15_000,
    )


class Sender:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._producers: dict[str | None, Any] = {}  # by compression
        self._topics: set[str] | None = None  # known to exist; None until the broker has answered
        self._tokens_refused = "", 0.0  # why, and until when
        self._clock_error = 0.0  # seconds to add to this machine's time, once a topic has refused its timestamps

    def connect(self, topics: Collection[str] = ()) -> None:
        if self._topics is None or not self._topics.issuperset(topics):
            create_topics(self._cluster, topics)
            self._topics = {*(self._topics or ()), *topics}

    def close(self, seconds: float = 0) -> None:
        producers, self._producers, self._topics = self._producers, {}, None
        for producer in producers.values():
            producer.close(seconds)

    def send(self, records: Sequence[OutgoingRecord]) -> Iterator[Loss | None]:
        """Yields each record's loss, or None if it was stored. May stop early, and raises on a temporary error."""
        topics = {each.topic for each in records}
        self.connect(topics - {"tokens"})
        refusal = self._refusal_of_tokens() if "tokens" in topics else None
        with kafka_errors(self._cluster):
            receipts = [
                None if refusal and each.topic == "tokens" else self._start(each, each.value) for each in records
            ]
            for record, receipt in zip(records, receipts, strict=True):
                try:
                    if receipt is not None:
                        receipt.get(_RECEIPT_SECONDS)
                except KafkaError as error:
                    if may_pass(error):
                        raise
                    yield self._send_alone(record)  # a refusal of one record fails its whole batch
                    return
                yield refusal if receipt is None else None

    def _refusal_of_tokens(self) -> Loss | None:
        """Why tokens cannot be sent, if so. They are then dropped, so that they do not hold up the answers."""
        if time.monotonic() >= self._tokens_refused[1]:
            try:
                self.connect(["tokens"])
                return None
            except (ForbiddenTopicError, MissingTopicError) as error:
                self._refuse_tokens(str(error))
        return "refused", self._tokens_refused[0]

    def _refuse_tokens(self, cause: str) -> Loss:
        self._tokens_refused = cause, time.monotonic() + _ASK_AGAIN_AFTER
        return "refused", cause

    def _start(self, record: OutgoingRecord, value: bytes) -> Any:
        # Only transcripts are compressed. They are the bulk, and users' own consumers may lack the codec.
        chosen = self._cluster.kafka_compression
        compression = chosen if record.topic == "messages" and chosen != "none" else None
        if compression not in self._producers:
            self._producers[compression] = open_producer(self._cluster, compression, _Producer)
        waited = time.monotonic() - record.accepted
        headers = origin_header(record.origin) if record.origin else publisher_headers(waited, time.time())
        now = int(1000 * (time.time() + self._clock_error))
        topic = self._cluster.topic(record.topic)
        return self._producers[compression].send(topic, value, record.key, headers, timestamp_ms=now)

    def _send_alone(self, record: OutgoingRecord) -> Loss | None:
        topic, value, has_set_clock = self._cluster.topic(record.topic), record.value, False
        while True:
            self.close()  # a producer can be unusable after a refusal
            try:
                self._start(record, value).get(_RECEIPT_SECONDS)
                return None
            except (MessageSizeTooLargeError, RecordListTooLargeError):
                if not codec.holds(value, Transcript) or len(shorter := _shorter(value)) >= len(value):
                    return "too_large", f"a record of {len(value):,} bytes is over max.message.bytes of {topic}"
                value = shorter
            except InvalidTimestampError as error:
                if has_set_clock or not (allowed := _ALLOWED_TIMES.search(str(error))):
                    raise
                earliest, latest = (int(each) / 1000 for each in allowed.groups())
                self._clock_error = max(latest - _AHEAD_BY_DEFAULT, (earliest + latest) / 2) - time.time()
                has_set_clock = True
            except InvalidRecordError as error:
                return "refused", f"{topic} refused a record: {error}"
            except AuthorizationError:
                if record.topic != "tokens":
                    raise
                return self._refuse_tokens(f"this user may not write to {topic}")


def _shorter(value: bytes) -> bytes:
    return codec.encode(shorten(codec.decode(value, Transcript), int(_SHRINKS_TO * len(value))))
