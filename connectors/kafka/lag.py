"""How far each consumer group is behind, seen from outside, so that a dead consumer shows too."""

import logging
import threading
import time
from contextlib import ExitStack
from typing import Any

from kafka import KafkaAdminClient
from msgspec import Struct

from doubtline.connectors.kafka.clients import UnreachableError, kafka_errors, open_client
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.reader import Reader
from doubtline.connectors.kafka.topics import wait_for_topics
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Forget, JudgeRequest, Transcript, Verdict
from doubtline.streams.engines.faust.records import RecordError, about, read_record
from doubtline.streams.engines.faust.roles import ROLES

log = logging.getLogger("doubtline")

GROUPS: dict[str, tuple[str, Any]] = {
    **{role.name: (role.source, role.events) for role in ROLES.values()},
    "judge": ("judge-requests", (JudgeRequest,)),
    "feed": ("verdicts", (Verdict,)),
}
_ESSENTIAL = ("claims", "emotion")  # a deployment may do without the others
_MEASURE_EVERY = 5.0  # seconds
_STALE_AFTER = 6 * _MEASURE_EVERY
_LOOKAHEAD_RECORDS = 100  # read from each partition, to find the oldest live record


class Lag(Struct, frozen=True):
    records: int
    seconds: float  # how long the next live record has waited; replayed records are not urgent, and do not count


class LagWatch:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._latest: dict[str, Lag] = {}
        self._measured = -float("inf")

    @property
    def latest(self) -> dict[str, Lag] | None:
        """Each group's lag, or None while Kafka cannot be asked."""
        return self._latest if time.monotonic() - self._measured < _STALE_AFTER else None

    def run(self, stop: threading.Event) -> None:
        logged = ""
        while not stop.is_set():
            try:
                wait_for_topics(self._cluster)
                with kafka_errors(self._cluster), ExitStack() as clients:
                    admin = clients.enter_context(open_client(KafkaAdminClient, self._cluster))
                    readers = {name: clients.enter_context(Reader(self._cluster, GROUPS[name][0])) for name in GROUPS}
                    while not stop.is_set():
                        self._latest, self._measured = self._measure(admin, readers), time.monotonic()
                        stop.wait(_MEASURE_EVERY)
            except DoubtlineError as error:
                if not isinstance(error, UnreachableError) and str(error) != logged:  # the consumer logs outages
                    log.warning("Lag cannot be measured: %s", logged := str(error))
                stop.wait(1)

    def _measure(self, admin: Any, readers: dict[str, Reader]) -> dict[str, Lag]:
        groups = admin.list_group_offsets([self._cluster.topic(name) for name in GROUPS])
        lags = {}
        for name, reader in readers.items():
            offsets = groups[self._cluster.topic(name)].items()
            committed = {place.partition: at.offset for place, at in offsets if place.topic == reader.topic}
            if committed or name in _ESSENTIAL:
                starts = {each: max(start, committed.get(each, 0)) for each, start in reader.starts().items()}
                ends = reader.ends()
                ahead = {each: min(end, starts[each] + _LOOKAHEAD_RECORDS) for each, end in ends.items()}
                waiting = sorted(reader.between(starts, ahead), key=lambda record: record.timestamp)
                oldest = next((each.timestamp / 1000 for each in waiting if _is_live(each, GROUPS[name][1])), None)
                lags[name] = Lag(
                    sum(max(0, ends[each] - start) for each, start in starts.items()),
                    0.0 if oldest is None else round(max(0.0, time.time() - oldest), 1),
                )
        return lags


def _is_live(record: Any, kinds: Any) -> bool:
    try:
        event = read_record(record.key, record.value, *kinds)
    except RecordError:
        return False
    if isinstance(event, Forget):
        return False
    return (event.messages[-1] if isinstance(event, Transcript) else about(event)).origin == "live"
