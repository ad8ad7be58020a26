"""An order to forget goes by position in the log, so that no publisher's clock can defeat it."""

import json
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.connectors.database import OFFSETS_TABLE, Database
from doubtline.connectors.feed.intake import KINDS, Intake
from doubtline.connectors.feed.tables import open_feed, unpack
from doubtline.connectors.kafka.follower import Follower
from doubtline.connectors.kafka.orders import follow_reviews, give_order
from doubtline.connectors.kafka.reader import origin_in
from doubtline.connectors.kafka.sender import Sender
from doubtline.connectors.kafka.spool import OutgoingRecord
from doubtline.schemas import codec
from doubtline.schemas.events import Forget, Message, Transcript, Verdict
from doubtline.streams.engines.faust.origins import Origin, covers, is_new, origin_of
from helpers.live import drain, eventually, records, requests, running, send, use_publishers_clocks
from helpers.talk import bot, user

SECRET = "The balance is $7,300."


def exchange(text, skew, name="c"):
    return requests(name, user("Well?"), bot(text, context=[SECRET]), began=time.time() + skew)


def forget(cluster, name="c"):
    return give_order(cluster, name, lambda topic, order: send(cluster, [order], topic))


def held_by_a_follower(cluster, path):
    """What a consumer holds in the end, if it does only what `Follower` asks of it."""
    held = []

    def store(db, arrival):
        held.clear() if isinstance(arrival.event, Forget) else held.append(arrival.event)

    database = Database(path, "test", [OFFSETS_TABLE])
    follower, began = (
        Follower(cluster, path.name, {"verdicts": Verdict, "messages": Transcript}, database, store),
        time.time(),
    )
    with running(follower.run):
        eventually(lambda: follower.complete_until > began, "it catch up")
    verdicts = [each.message_id for each in held if isinstance(each, Verdict)]
    return verdicts, [each.messages[-1].message_id for each in held if isinstance(each, Transcript)]


@pytest.mark.parametrize("keeps_publishers_time", [False, True])
def test_a_fast_clock_is_forgotten_and_a_slow_one_is_heard(
    cluster, workers, doubtline, tmp_path, keeps_publishers_time
):
    if keeps_publishers_time:
        use_publishers_clocks(cluster, "messages", "assessments", "verdicts")
    shift = 1 if keeps_publishers_time else 0
    new = requests("c", user("Hi"), bot("Hello."), began=time.time() - 300)
    send(cluster, exchange("The balance is $9.", 120), age=-120 * shift)
    forget(cluster)  # before any worker has read that, so its assessment follows the order's own copy
    send(cluster, new, age=300 * shift)
    if not keeps_publishers_time:
        late = codec.encode(exchange("The balance is $8.", 120)[0])  # accepted before the order, and sent after it
        with closing(Sender(cluster)) as sender:
            assert list(sender.send([OutgoingRecord("messages", b"c", late, time.monotonic() - 600)])) == [None]
    workers.start()
    drain(cluster)
    wanted = [new[0].messages[-1].message_id]
    assert held_by_a_follower(cluster, tmp_path / "follower") == (wanted, wanted)
    for command in (["tail", "--from-start", "--idle", 1], ["replay", "--from-kafka", "--fast", "--out", "-"]):
        assert [json.loads(each)["message_id"] for each in doubtline(*command).stdout.splitlines()] == wanted


@pytest.mark.parametrize("feed_is_behind", [False, True])
def test_the_feed_does_not_store_a_forgotten_log_that_is_published_again(cluster, tmp_path, feed_is_behind):
    database = open_feed(tmp_path / "feed.db")
    follower = Follower(cluster, "feed", KINDS, database, Intake(database, retention_days=30, sample=0).store)

    def stored():
        began = time.time()
        with running(follower.run):
            eventually(lambda: follower.complete_until > began, "it catch up")
        with database.read() as db:
            return [unpack(body, Message).content for (body,) in db.execute("SELECT body FROM messages WHERE judged")]

    log = exchange(SECRET, 0)
    if feed_is_behind:  # it meets the order's copy on another topic before it meets the log
        send(cluster, [Forget("c", time.time(), {"messages": 1})], "verdicts")
        assert stored() == []
    send(cluster, log)
    if not feed_is_behind:
        assert stored() == [SECRET]
        forget(cluster)
    send(cluster, [*log, *exchange("Hello.", 0)])
    assert stored() == ["Hello."]


def test_a_publishers_clock_error_is_measured_against_the_brokers(cluster, monkeypatch):
    slow = SimpleNamespace(time=lambda: time.time() - 3 * 86400, monotonic=time.monotonic)
    monkeypatch.setattr("doubtline.connectors.kafka.sender.time", slow)
    with closing(Sender(cluster)) as sender:
        record = OutgoingRecord("messages", b"c", codec.encode(exchange("Yes.", -3 * 86400)[0]), time.monotonic())
        assert list(sender.send([record])) == [None]
    [stored] = records(cluster, "messages")
    assert origin_in(cluster, stored).clock_error == pytest.approx(3 * 86400, abs=60)


def test_forget_says_when_it_knew_no_such_conversation(cluster, doubtline):
    send(cluster, exchange("Yes.", 0))
    results = [doubtline("forget", name) for name in ("c", "c", "typo")]
    assert [(each.returncode, "know no conversation" in each.stdout) for each in results] == [
        (0, False),
        (0, True),
        (0, True),
    ]


def test_a_service_with_no_database_hears_each_order_once_whatever_its_clock(cluster, monkeypatch):
    heard, real = [], time.time
    monkeypatch.setattr("doubtline.connectors.kafka.orders.time.time", lambda: real() + 1800)
    with running(lambda stop: follow_reviews(cluster, stop, heard.append)):
        eventually(lambda: forget(cluster, "other") and heard, "it start")
        send(cluster, [forget(cluster)], "assessments")  # as the claims role passes it on
        last = forget(cluster)
        eventually(lambda: last in heard, "the last order")
    assert [each.conversation_id for each in heard].count("c") == 2


def test_offsets_are_not_compared_with_those_of_a_topic_that_was_made_again():
    old, week = Forget("c", 1e9, {"messages": 900}), 7 * 86400
    assert covers(old, Origin("messages", 3, 1e9 + 60), None)
    assert not covers(old, Origin("messages", 3, 1e9 + week), None)
    assert is_new(Forget("c", 1e9 + week, {"messages": 4}), old)
    assert not is_new(Forget("c", 1e9 + week, {"messages": 900}), old)


@given(
    st.sampled_from(["doubtline-origin", "doubtline-waited", "doubtline-clock"]),
    st.none() | st.binary() | st.sampled_from([b"1e999", b"-5", b'["a",1,1e300,true]', b'["\xff",1,1]']),
)
def test_a_header_that_cannot_be_read_stops_nothing(name, value):
    origin = origin_of(SimpleNamespace(headers=[(name, value)], offset=7, timestamp_type=1), "messages", 100.0)
    assert (origin.topic, origin.offset, 0 <= origin.time <= 100) == ("messages", 7, True)
