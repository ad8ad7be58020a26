"""The two ends of the live pipeline on the command line: `replay --to-kafka` and `tail`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from cachetools import FIFOCache

from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.publisher import Publisher
from doubtline.connectors.kafka.reader import Reader, place_of
from doubtline.connectors.kafka.topics import wait_for_topics
from doubtline.connectors.logs import LogSource
from doubtline.connectors.phrases import plural
from doubtline.connectors.verdict_file import to_line
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import LogReader, console, safe
from doubtline.schemas import codec
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Transcript, Verdict
from doubtline.streams import limits
from doubtline.streams.engines.faust.records import RecordError, read_record

PATIENCE = 20.0  # seconds that a command waits for the broker
_FLUSH_SECONDS = 120.0
_MAX_UNSENT_BYTES = 8 * 2**20
_REMEMBERED_IDS = 200_000  # of verdicts, so that `tail` skips one that is delivered twice


@contextmanager
def publishing(cluster: Cluster) -> Iterator[Publisher]:
    """The block ends only once Kafka has stored all that it published."""
    wait_for_topics(cluster, PATIENCE, needed=["messages"])
    publisher = Publisher(cluster, spools=False)
    try:
        yield publisher
        keep_pace(publisher, 0)
    finally:
        publisher.close(0)
    if publisher.dropped:
        raise DoubtlineError(f"Kafka refused {plural(publisher.dropped, 'record')}")


def keep_pace(publisher: Publisher, down_to: int = _MAX_UNSENT_BYTES) -> None:
    if not publisher.flush(_FLUSH_SECONDS, down_to):
        raise DoubtlineError(f"Kafka has stopped taking records ({publisher.trouble}); it is safe to run this again")


def publish_log(source: LogSource, last_only: bool, settings: Settings, is_apart: bool = False) -> int:
    answers = 0
    with publishing(settings.cluster) as publisher, LogReader(source) as reading:
        for conversation in reading:
            messages = conversation.last_only() if last_only else conversation.messages
            value = codec.encode(Transcript(messages[0].conversation_id, tuple(messages)))
            if len(value) > limits.RECORD_BYTES:
                reading.reject(conversation.place, f"as a record it is over {limits.RECORD_BYTES // 2**20} MB")
                continue
            publisher.put("messages", messages[0].conversation_id.encode(), value)
            keep_pace(publisher)
            for _ in (each for each in messages if each.gets_verdict):
                answers += 1
                reading.count_answer()
    reading.refuse_if_empty()
    console().print(f"Published {plural(answers, 'answer')} to {settings.cluster.topic('messages')}.")
    if is_apart:
        variable = f"DOUBTLINE_PREFIX={settings.cluster.prefix}"
        console().print("Only workers with that prefix read it. Start any number, and collect the verdicts:")
        console().print(f"  {variable} doubtline worker\n  {variable} doubtline tail --from-start", soft_wrap=True)
    return 1 if reading.rejected else 0


def tail(from_start: bool, idle: float | None, settings: Settings) -> None:
    wait_for_topics(settings.cluster, None if idle is None else max(idle, PATIENCE), needed=["verdicts"])
    with Reader(settings.cluster, "verdicts") as reader:
        starts = reader.starts() if from_start else reader.ends()
        forgotten = reader.forgotten(starts)
        recent: FIFOCache[str, None] = FIFOCache(_REMEMBERED_IDS)
        for record in reader.follow(starts, idle):
            try:
                verdict = read_record(record.key, record.value, Verdict)
            except RecordError as error:
                console(stderr=True).print(safe(f"{place_of(record)}: {error}", "red"), soft_wrap=True)
                continue
            if isinstance(verdict, Verdict) and verdict.id not in recent and not forgotten.covers(record, verdict.time):
                recent[verdict.id] = None
                sys.stdout.buffer.write(to_line(verdict))
                sys.stdout.buffer.flush()
