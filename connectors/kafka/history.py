"""A time range of the messages topic, read as a log."""

from collections.abc import Iterator

from msgspec.structs import replace

from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.reader import Reader, place_of
from doubtline.connectors.logs import Conversation, Rejected
from doubtline.schemas.events import Transcript, answer_key
from doubtline.streams.engines.faust.records import RecordError, read_record


class History:
    """Selects records by the time that they reached Kafka, and leaves out conversations that were forgotten since."""

    def __init__(self, cluster: Cluster, since: float | None, until: float | None) -> None:
        self._cluster = cluster
        self.name = f"that range of {cluster.topic('messages')}"
        with Reader(cluster, "messages") as reader:
            self._starts = reader.starts() if since is None else reader.at_time(since)
            self._ends = reader.ends() if until is None else reader.at_time(until)
            self._forgotten = reader.forgotten(self._starts)
        self.size: int | None = sum(max(0, self._ends[each] - start) for each, start in self._starts.items())
        self.position = 0

    def __iter__(self) -> Iterator[Conversation | Rejected]:
        erased: set[tuple[str, str]] = set()
        with Reader(self._cluster, "messages") as reader:
            for record in reader.between(self._starts, self._ends):
                self.position += 1
                place = place_of(record)
                try:
                    event = read_record(record.key, record.value, Transcript)
                except RecordError as error:
                    yield Rejected(place, str(error))
                    continue
                if not isinstance(event, Transcript):
                    continue
                answers = {(event.conversation_id, answer_key(each)) for each in event.messages if each.gets_verdict}
                if self._forgotten.covers(record, event.messages[-1].time):
                    erased |= answers
                elif not answers or answers - erased:  # otherwise it repeats a forgotten record
                    yield Conversation(place, {}, [replace(each, origin="replay") for each in event.messages])
