"""Two workers on real Kafka must end with the embedded engine's verdicts, whatever befalls them.

Kills, pauses and network partitions are in test_chaos.py.
"""

import random
import re
import shutil
import threading
from collections import deque
from contextlib import contextmanager
from itertools import chain

from kafka import KafkaProducer
from rocksdict import Options, Rdict

from doubtline.connectors.kafka.publisher import Publisher
from doubtline.schemas import codec
from doubtline.streams import limits
from doubtline.streams.engines.faust.internals import OFFSET_KEY
from doubtline.streams.engines.faust.roles import ROLES
from helpers.live import assert_same, doubtful, drain, embedded, eventually, issued, requests, send, traffic
from helpers.talk import bot


@contextmanager
def flowing(cluster, transcripts, per_second=20, after=60):
    """Publishes all through the block, and `after` more at its end. Gives the list of those that it has published."""
    publisher, hurry, sent, waiting = Publisher(cluster), threading.Event(), [], deque(transcripts)

    def publish_next():
        sent.append(waiting.popleft())
        publisher.publish("messages", sent[-1])

    def run():
        while len(waiting) > after:
            publish_next()
            if hurry.wait(max(1 / per_second, 40 / len(waiting))):  # it thins out, to last on a slow machine
                break

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield sent
        assert thread.is_alive(), "the traffic ended before the faults did"
    finally:
        hurry.set()
        thread.join()
        for _ in range(after):
            publish_next()
        publisher.close(120)
    assert not publisher.dropped


def until_busy(worker):
    def judged():
        return worker.metric("doubtline_decisions_total")

    before = judged()
    eventually(lambda: judged() > before, "this worker issue a verdict")


def test_a_worker_joins_and_another_leaves(cluster, workers):
    transcripts, first = traffic(500), workers.start()
    with flowing(cluster, transcripts) as sent:
        until_busy(first)
        second = workers.start()
        until_busy(second)
        first.stop()
        until_busy(second)
    assert_same(cluster, embedded(sent))


def test_a_rebalance_that_overtakes_another_leaves_no_role_with_old_partitions(cluster, workers):
    transcripts, worker = traffic(200), workers.start(fault="overtaken", debug=1)
    with flowing(cluster, transcripts) as sent:
        eventually(lambda: "claims is left in peace" in worker.log.read_text(), "every rebalance")
    assert_same(cluster, embedded(sent))
    worker.ready()
    for role in ROLES:
        steps = re.findall(rf"(Revoking|Setting) .* group \S+\.{role}$|{role} is (ready)", worker.log.read_text(), re.M)
        assert "Revokingready" not in "".join(chain.from_iterable(steps))
        assert ("", "ready") in steps


def test_a_rebalance_that_never_ends_starts_the_worker_again(cluster, workers):
    transcripts, worker = traffic(2), workers.start(fault="stuck")
    send(cluster, transcripts)
    assert_same(cluster, embedded(transcripts))
    assert "has been rebalancing for 3 s" in worker.log.read_text()


def test_a_check_that_takes_for_ever_holds_up_no_other_role(cluster, workers):
    worker = workers.start(fault="endless_check")
    send(cluster, requests("endless", bot("Hello.")))
    eventually(lambda: "has begun" in worker.log.read_text(), "the check begin")
    send(cluster, [doubtful("other")], "tokens")
    eventually(lambda: issued(cluster), "an early warning")


def test_a_deleted_state_folder_is_rebuilt_from_the_changelogs(cluster, workers):
    transcripts = traffic(20)
    pair = [workers.start(), workers.start()]
    send(cluster, transcripts[:70])
    assert_same(cluster, embedded(transcripts[:70]))
    for worker in pair:
        worker.ready().stop()
    assert list(cluster.storage.home.glob("tables/*/*/claims/**/CURRENT"))
    shutil.rmtree(cluster.storage.home / "tables")
    workers.start(), workers.start()
    send(cluster, transcripts[70:])
    expected = embedded(transcripts)
    assert any(expected[id] != verdict for id, verdict in embedded(transcripts[70:]).items()), "state must matter"
    assert_same(cluster, expected)


def test_a_fetch_that_faust_drops_loses_no_record_and_no_row(cluster, workers):
    transcripts, first = traffic(20), workers.start()
    send(cluster, transcripts[:70])
    assert_same(cluster, embedded(transcripts[:70]))
    first.ready().stop()
    shutil.rmtree(cluster.storage.home / "tables")
    workers.start(fault="lossy")
    send(cluster, transcripts[70:])
    assert_same(cluster, embedded(transcripts))


def test_a_table_that_is_ahead_of_its_changelog_is_refused(cluster, workers):
    transcripts, first = traffic(2), workers.start()
    send(cluster, transcripts[:7])
    drain(cluster)
    first.ready().stop()
    (folder,) = cluster.storage.home.glob("tables/*/0/claims")
    for current in folder.glob("**/CURRENT"):
        with Rdict(str(current.parent), Options(raw_mode=True)) as database:
            database[OFFSET_KEY] = b"9999"
    second = workers.start()
    assert second.wait(120) == 2
    assert (
        f"the table on disk has reached 10000. If the topic was made again, delete {folder}" in second.log.read_text()
    )
    shutil.rmtree(folder)
    workers.start().ready()
    send(cluster, transcripts[7:])
    assert_same(cluster, embedded(transcripts))


def test_real_gaps_in_the_offsets_are_stepped_over(cluster, workers):
    transcripts = traffic(2)
    workers.start().ready()
    with KafkaProducer(**cluster.client_options(), transactional_id=cluster.prefix) as producer:
        producer.init_transactions()
        for each in transcripts:  # each transaction's marker takes an offset
            producer.begin_transaction()
            producer.send(cluster.topic("messages"), codec.encode(each), each.conversation_id.encode()).get(60)
            producer.commit_transaction()
    assert_same(cluster, embedded(transcripts))


def test_each_event_twice(cluster, workers):
    transcripts = traffic(20)
    send(cluster, [each for transcript in transcripts[:-1] for each in (transcript, transcript)])
    send(cluster, [*transcripts[:-1], transcripts[-1]])  # and all again, late
    workers.start(), workers.start()
    assert_same(cluster, embedded(transcripts))


def test_bad_records_between_good_ones(cluster, workers, doubtline):
    transcripts = traffic(10)
    good = codec.encode(transcripts[0])
    key = transcripts[0].conversation_id.encode()
    bad = {
        "marker is missing": (key, random.Random(0).randbytes(200)),
        "fingerprint 0102030405060708": (key, good[:2] + bytes(range(1, 9)) + good[10:]),
        "damaged Transcript": (key, good[:-9]),
        "over the limit of 16 MB": (key, good + bytes(limits.RECORD_BYTES)),
        "empty": (key, None),
        "key is not its conversation id": (None, good),
        "Faust reserves": requests(OFFSET_KEY.decode(), bot("Hello."))[0],
    }
    mixed = list(transcripts)
    for index, record in enumerate(bad.values()):
        mixed.insert(5 + 8 * index, record)
    for topic in ("tokens", "assessments"):
        send(cluster, [(key, good)], topic)
    send(cluster, mixed)
    workers.start(), workers.start()
    assert_same(cluster, embedded(transcripts))
    listed = doubtline("dead-letters").stdout
    for cause in (*bad, "no TokenChunk", "no Assessment"):
        assert cause in listed
    assert len(listed.splitlines()) == 9
