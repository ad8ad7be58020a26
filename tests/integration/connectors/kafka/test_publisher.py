"""What a publisher accepted must arrive, however its process ends."""

import errno
import logging
import os
import random
import signal
import subprocess
import sys
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from doubtline.connectors.kafka import spool
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.publisher import Publisher
from doubtline.connectors.kafka.shorten import shorten
from doubtline.schemas import codec
from doubtline.schemas.events import Document, Message, Token, ToolCall, Transcript
from doubtline.streams import limits
from helpers.live import doubtful, events, eventually, records, requests, use_publishers_clocks
from helpers.talk import bot, user

SCRIPT = """
import concurrent.futures, multiprocessing, os, signal, sys, time
from doubtline.connectors.producer import Producer

def say(number):
    global producer
    producer = producer or Producer()
    assert producer.publish([{"role": "assistant", "content": str(number)}], conversation_id="c")

def say_all():
    for number in range(20):
        say(number)

producer, fork = None, multiprocessing.get_context("fork")
if __name__ == "__main__":
"""
ENDINGS = {
    "child": "producer = Producer(); child = fork.Process(target=say_all); child.start(); child.join()",
    "pool that is terminated": "pool = fork.Pool(2); pool.map(say, range(20), 1); pool.terminate()",
    "executor": "list(concurrent.futures.ProcessPoolExecutor(2, fork).map(say, range(20)))",
    "SIGTERM": "say_all(); os.kill(os.getpid(), signal.SIGTERM); time.sleep(600)",
}


def run(line):
    return subprocess.run([sys.executable, "-c", f"{SCRIPT}    {line}"], timeout=120, capture_output=True, text=True)


def said(cluster):
    return [each.messages[-1].content for each in events(cluster, "messages", Transcript)]


def answer(text):
    return requests("c", user("Well?"), bot(text))[0]


def files(cluster):
    return sorted(cluster.storage.home.glob("spool/*/*"))


@pytest.fixture
def outage(monkeypatch):
    """Until it is called, no publisher of this process reaches the broker."""

    def refuse(*_):
        raise ConnectionError("the network is down")

    with monkeypatch.context() as patch:
        patch.setattr("doubtline.connectors.kafka.sender.create_topics", refuse)
        yield patch.undo


def leave(cluster, *texts):
    publisher = Publisher(cluster)
    assert all(publisher.publish("messages", answer(text)) for text in texts)
    publisher.close(0)
    return publisher


@pytest.mark.parametrize("ending", ENDINGS)
def test_answers_arrive_from_a_process_that_runs_no_exit_handlers(cluster, ending, monkeypatch):
    monkeypatch.setenv("DOUBTLINE_SPOOL_BYTES", "0")  # so that nothing is left to a next publisher
    result = run(ENDINGS[ending])
    assert result.returncode == (-signal.SIGTERM if ending == "SIGTERM" else 0), result.stderr
    assert sorted(map(int, said(cluster))) == list(range(20))


def test_an_applications_own_handler_of_sigterm_is_kept(cluster):
    own = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)); "
    assert run(own + ENDINGS["SIGTERM"]).returncode == 7
    assert len(said(cluster)) == 20


def test_after_kill_9_the_next_publisher_sends_them_first_and_leaves_no_file(cluster):
    patient = "from doubtline.connectors.kafka import disk, publisher; disk._SLOW_JOB = publisher._WRITE_SECONDS = 60; "
    assert run(patient + "say_all(); os.kill(os.getpid(), signal.SIGKILL)").returncode == -signal.SIGKILL
    leaver = Publisher(cluster)
    leaver.publish("messages", answer("20"))
    leaver.close(60)
    assert (list(dict.fromkeys(said(cluster))), files(cluster)) == (list(map(str, range(21))), [])


def test_a_shutdown_in_an_outage_leaves_a_private_encrypted_spool_for_the_right_key(cluster, outage, caplog):
    keyed, wrong = (Cluster.load(state_key=key) for key in ("right", "wrong"))
    assert leave(keyed, "The balance is $7,300.", "Second.").dropped == 0
    [file] = files(cluster)
    assert [each.stat().st_mode & 0o777 for each in (file, file.parent, file.parent.parent)] == [0o600, 0o700, 0o700]
    assert b"balance" not in file.read_bytes()
    assert "left 2 records" in caplog.text
    outage()
    for other in (wrong, cluster, Cluster.load(state_key="right", prefix=f"{cluster.prefix}-other")):
        Publisher(other).close(60)
    assert (said(cluster), files(cluster)) == ([], [file])
    Publisher(keyed).close(60)
    assert (said(cluster), files(cluster)) == (["The balance is $7,300.", "Second."], [])


def test_a_running_publisher_takes_up_what_another_leaves_but_not_what_it_holds(cluster, outage):
    holder, running = Publisher(cluster), Publisher(cluster)
    holder.publish("messages", answer("Held."))
    assert running.flush(0)
    holder.close(0)
    outage()
    eventually(lambda: said(cluster) == ["Held."], "the other publisher send it")
    running.close(60)


@pytest.mark.parametrize("fault", ["read-only", "disk full", "spool full"])
def test_without_a_disk_it_publishes_on_and_counts_what_it_then_loses(cluster, outage, monkeypatch, caplog, fault):
    code = errno.EROFS if fault == "read-only" else errno.ENOSPC

    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    limited = Cluster.load(spool_bytes=100) if fault == "spool full" else cluster
    if fault != "spool full":
        monkeypatch.setattr(*((spool.Path, "mkdir") if fault == "read-only" else (os, "pwrite")), fail)
    publisher = Publisher(limited)
    assert all(publisher.publish("messages", answer(text)) for text in "ab")
    eventually(lambda: publisher.trouble, "the outage")
    publisher.close(0)
    cause = "DOUBTLINE_SPOOL_BYTES" if fault == "spool full" else os.strerror(code)
    assert (publisher.dropped, "the network is down" in caplog.text, cause in caplog.text) == (2, True, True)
    outage()
    publisher = Publisher(limited)
    publisher.publish("messages", answer("c"))
    publisher.close(60)
    assert (said(cluster), publisher.dropped) == (["c"], 0)


def test_a_disk_that_hangs_holds_up_neither_the_caller_nor_the_answers(cluster, monkeypatch):
    recovered, write = threading.Event(), os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *arguments: recovered.wait() and write(*arguments))
    publisher = Publisher(cluster)
    assert all(publisher.publish("messages", answer(str(each))) for each in range(10))
    assert publisher.flush(60)
    assert said(cluster) == list(map(str, range(10)))
    recovered.set()
    publisher.close(60)
    assert (publisher.dropped, files(cluster)) == (0, [])


def test_the_spool_is_bounded_over_all_publishers(cluster, outage):
    limited = Cluster.load(spool_bytes=20_000)
    lost = sum(leave(limited, *["x" * 1000] * 8).dropped for _ in range(4))
    assert 15_000 < sum(each.stat().st_size for each in files(cluster)) <= 20_000
    outage()
    Publisher(limited).close(60)
    assert len(said(cluster)) + lost == 32


def test_damaged_and_expired_records_are_counted_and_the_rest_are_sent(cluster, outage, caplog):
    leave(cluster, "First.", "Damaged.", "Third.", "Cut short.")
    [file] = files(cluster)
    file.write_bytes(file.read_bytes().replace(b"Damaged", b"DAMAGED")[:-5])
    leave(Cluster.load(prefix="abandoned"), "Old.", "Older.")
    [old] = set(files(cluster)) - {file}
    os.utime(old, (0, 0))
    outage()
    caplog.clear()
    publisher = Publisher(cluster)
    publisher.close(60)
    assert (said(cluster), publisher.dropped, files(cluster)) == (["First.", "Third."], 3, [])
    assert ("is damaged" in caplog.text, "for 7 days" in caplog.text) == (True, True)


def test_a_connection_that_times_out_with_records_in_flight_is_closed_and_replaced(cluster, monkeypatch):
    threads = set(threading.enumerate())
    with monkeypatch.context() as patch:
        patch.setattr("kafka.producer.sender.Sender._send_producer_data", lambda *_, **__: 10)  # nothing goes out
        patch.setattr("doubtline.connectors.kafka.sender._RECEIPT_SECONDS", 0.1)
        publisher = Publisher(cluster)
        publisher.publish("messages", answer("Late."))
        eventually(lambda: "Timeout" in (publisher.trouble or ""), "the timeout")
    publisher.close(60)
    assert set(said(cluster)) == {"Late."}
    eventually(
        lambda: not [each for each in set(threading.enumerate()) - threads if "network" in each.name], "it close"
    )


def test_lost_tokens_are_not_reported_as_unchecked_answers(cluster, outage, caplog):
    publisher = Publisher(cluster)
    publisher.publish("tokens", doubtful("c"))
    with caplog.at_level(logging.WARNING):
        publisher.close(0)
    assert (publisher.dropped, "early warnings are lost" in caplog.text, "unchecked" in caplog.text) == (1, True, False)


@pytest.mark.parametrize("keeps_publishers_time", [False, True])
def test_a_clock_that_is_two_hours_fast_delivers(cluster, keeps_publishers_time):
    if keeps_publishers_time:
        use_publishers_clocks(cluster, "messages")
    began = time.time()
    run("real = time.time; time.time = lambda: real() + 7200; say_all()")
    assert said(cluster) == list(map(str, range(20)))
    assert all(began - 60 < each.timestamp / 1000 < time.time() + 1 for each in records(cluster, "messages"))


def test_a_request_past_the_record_limit_loses_its_oldest_bulk_and_is_compressed(cluster):
    bulk = [user(f"{number} " + "word " * 700_000) for number in range(6)]
    [transcript] = requests("c", *bulk, bot("Done."))
    publisher = Publisher(cluster)
    assert publisher.publish("messages", transcript)
    publisher.close(60)
    [arrived] = events(cluster, "messages", Transcript)
    assert [each.incomplete for each in arrived.messages] == [True, True] + [False] * 5
    assert (arrived.messages[2:], arrived.messages[0].content[:6]) == (transcript.messages[2:], "0 word")
    assert 0.99 * limits.RECORD_BYTES < len(codec.encode(arrived)) <= limits.RECORD_BYTES


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(1, 60), st.integers(4000, 60_000))
def test_any_request_can_be_made_to_fit_and_says_what_it_lost(seed, turns, limit):
    draw = random.Random(seed)

    def text():
        return draw.choice("aé語") * draw.choice([0, 10, 400, 3000, 30_000])

    def message(turn):
        is_last = turn == turns - 1
        return Message(
            conversation_id="c",
            message_id=str(turn),
            turn=turn,
            chain=str(turn),
            role="assistant" if is_last else draw.choice(["user", "assistant", "tool"]),
            judged=is_last,
            content=text(),
            reasoning=draw.choice([None, text()]),
            tool_calls=(ToolCall("1", "f", text()),) * draw.randrange(2),
            context=draw.choice([None, (Document(text()),) * draw.choice([1, 30])]),
            logprobs=(Token("a", -0.1),) * draw.choice([0, 0, 900]),
        )

    whole = Transcript("c", tuple(map(message, range(turns))))
    short = shorten(whole, limit)
    assert len(codec.encode(short)) <= limit
    assert short.messages[-1].chain == whole.messages[-1].chain
    for before, each in zip((None, *short.messages), short.messages, strict=False):
        original, follows_gap = whole.messages[each.turn], each.turn != (before.turn + 1 if before else 0)
        assert each.incomplete == (follows_gap or replace(each, incomplete=False) != original)
        assert original.content.startswith(each.content)
    if len(codec.encode(Transcript("c", whole.messages[-1:]))) < limit / 2:
        assert short.messages[-1].content == whole.messages[-1].content
