"""The stamp topic, which says how the live tables are stored. It is in Kafka so that it outlives any state folder."""

import time
from collections.abc import Iterable
from contextlib import closing

from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.reader import Reader
from doubtline.connectors.kafka.sender import Sender
from doubtline.connectors.kafka.spool import OutgoingRecord
from doubtline.connectors.kafka.topics import check_settings, create_topics, topics_of, when_reachable
from doubtline.schemas import codec
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.state import Stamp
from doubtline.streams.engines.cipher import Cipher
from doubtline.streams.engines.faust.rows import FORMAT


def check_stamp(cluster: Cluster, cipher: Cipher) -> bool:
    """Raises on a later format or a wrong key. Returns whether the stamp already names this format and key."""
    what = f"the state under the prefix {cluster.prefix}"
    with Reader(cluster, "stamp") as reader:
        values = [record.value or b"" for record in reader.between(reader.starts(), reader.ends())]
    stamps = [codec.decode(value, Stamp) for value in values if codec.holds(value, Stamp)]
    if (latest := max((stamp.format for stamp in stamps), default=0)) > FORMAT:
        raise DoubtlineError(f"{what} has format {latest}; this release reads format {FORMAT}")
    # The first key wins, so that of two workers that start at once with different keys, one stops.
    key_check = next((stamp.key_check for stamp in stamps if stamp.key_check), None)
    cipher.verify(key_check, what)
    return latest == FORMAT and key_check == cipher.key_check


def prepare(cluster: Cluster, roles: Iterable[str], cipher: Cipher) -> str:
    """Sets up the topics and the stamp at a worker's start, and retries if Kafka is down. Returns the cluster's id."""
    topics = topics_of(roles)

    def attempt() -> str:
        cluster_id = create_topics(cluster, topics)
        check_settings(cluster, topics)
        stamp(cluster, cipher)
        return cluster_id

    return when_reachable(attempt)


def stamp(cluster: Cluster, cipher: Cipher) -> None:
    if not check_stamp(cluster, cipher):
        record = OutgoingRecord("stamp", b"", codec.encode(Stamp(FORMAT, cipher.key_check)), time.monotonic())
        with closing(Sender(cluster)) as sender:
            for loss in filter(None, sender.send([record])):
                raise DoubtlineError(loss[1])
        check_stamp(cluster, cipher)
