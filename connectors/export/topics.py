"""Writes verdicts to a compacted topic, keyed by answer, as JSON or as Avro in Schema Registry's framing."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from kafka import KafkaAdminClient, errors

from doubtline.connectors.delivery import RefusedError, checked_url, open_http, request, with_path
from doubtline.connectors.export.records import ExportRecord
from doubtline.connectors.kafka.clients import kafka_errors, open_client
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.sender import open_producer
from doubtline.connectors.kafka.topics import TOPICS
from doubtline.connectors.verdict_file import to_line
from doubtline.schemas import codec
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Verdict

_COMPACT = {"cleanup.policy": "compact"}
# Without this, a quiet topic would keep a forgotten answer behind its tombstone for ever.
_COMPACT_WITHIN_A_DAY = {"max.compaction.lag.ms": "86400000"}
_ACK_SECONDS = 30  # longer than the producer's own timeout


class JsonTopic:
    kind = "json"
    erases, needs_trace = True, False

    def __init__(self, cluster: Cluster, topic: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,199}", topic):
            raise DoubtlineError(f"--{self.kind}-topic takes up to 200 letters, digits, dots and dashes")
        if topic in map(cluster.topic, TOPICS):
            raise DoubtlineError(f"--{self.kind}-topic {topic}: the pipeline itself uses that topic")
        self._cluster, self._topic, self.name = cluster, topic, f"{self.kind}-{topic}"
        self._producer: Any = None

    def encode(self, verdict: Verdict) -> bytes:
        return to_line(verdict).rstrip(b"\n")

    def send(self, records: Sequence[ExportRecord]) -> None:
        values = [each.verdict and self.encode(each.verdict) for each in records]
        try:
            with kafka_errors(self._cluster):
                if self._producer is None:
                    self._create()
                    self._producer = open_producer(self._cluster)
                receipts = [
                    self._producer.send(self._topic, value, record.answer_id.encode())
                    for record, value in zip(records, values, strict=True)
                ]
                for receipt in receipts:
                    receipt.get(_ACK_SECONDS)
        except DoubtlineError as error:
            if self._producer is not None:  # or its buffered records could arrive after a later revision
                self._producer.close(0)
            self._producer = None
            is_too_large = isinstance(error.__cause__, errors.MessageSizeTooLargeError | errors.RecordListTooLargeError)
            raise RefusedError(str(error), 413 if is_too_large else 500) from error

    def _create(self) -> None:
        """Creates the topic. It gets as many replicas as the verdicts have. A topic that exists is used as it is."""
        with open_client(KafkaAdminClient, self._cluster) as admin:
            source = self._cluster.topic("verdicts")
            found = {each["name"]: each["partitions"] for each in admin.describe_topics([self._topic, source])}
            if found.get(self._topic):
                return
            replicas = len(found[source][0]["replica_nodes"]) if found.get(source) else -1  # -1: the cluster's default
            shape = {"num_partitions": self._cluster.partitions, "replication_factor": replicas}
            try:
                admin.create_topics(
                    {self._topic: shape | {"configs": _COMPACT | _COMPACT_WITHIN_A_DAY}}, wait_for_metadata=True
                )
            except (errors.PolicyViolationError, errors.InvalidConfigurationError):  # managed clusters limit settings
                admin.create_topics({self._topic: shape | {"configs": _COMPACT}}, wait_for_metadata=True)


class _Registered(msgspec.Struct):
    id: int


class AvroTopic(JsonTopic):
    kind = "avro"

    def __init__(self, cluster: Cluster, topic: str, registry: str) -> None:
        super().__init__(cluster, topic)
        self._url = with_path(checked_url("--schema-registry", registry), f"/subjects/{topic}-value/versions")
        self._version, self._prefix = codec.versions("Verdict")[-1], b""

    def encode(self, verdict: Verdict) -> bytes:
        """A zero byte, the schema's id in four bytes, and then the record."""
        self._prefix = self._prefix or b"\0" + self._register().to_bytes(4)
        return self._prefix + codec.encode(verdict).removeprefix(self._version.header)

    def _register(self) -> int:
        """Registers the schema and returns its id. A schema that is already registered keeps its id."""
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        try:
            with open_http() as client:
                reply = request(client, "POST", self._url, headers=headers, json={"schema": str(self._version.schema)})
            return msgspec.json.decode(reply.body, type=_Registered).id
        except (RefusedError, msgspec.DecodeError) as error:  # no verdict is at fault, so all of them must wait
            raise RefusedError(f"the schema registry: {error}") from error
