import json
import os
import random
import signal
import socket
import time
from pathlib import Path

import httpx
import pytest

from doubtline.ops.services.broker import broker
from doubtline.ops.settings import Settings
from doubtline.schemas.events import Review
from helpers.docs import blocks_of, run_blocks
from helpers.live import Services, embedded, events, eventually, send, traffic
from helpers.moderation import exchange
from helpers.ports import free_port
from helpers.talk import rows

KILLS = int(os.environ.get("DOUBTLINE_TEST_KILLS", "3"))


def stored(feed):
    items, query = {}, {"limit": 1000}
    while query.get("after", True):
        page = httpx.get(f"{feed.url}/api/verdicts", params=query, timeout=30).json()
        items |= {each["id"]: each["feed"] for each in page["items"]}
        query["after"] = page["next"]
    return items


def dismiss(feed, verdict_id):
    httpx.post(
        f"{feed.url}/api/verdicts/{verdict_id}/review", json={"outcome": "dismissed"}, timeout=30
    ).raise_for_status()


def test_kill_9_loses_no_verdict_and_no_review_and_a_lost_database_is_rebuilt(cluster, feeds):
    draw, transcripts = random.Random(1), traffic(40 * KILLS)
    verdicts = list(embedded(transcripts).values())
    send(cluster, [(b"c0", b"garbage"), (b"c0", None)], "verdicts")
    dismissed = set()
    for part in range(KILLS):
        feed = feeds.start().ready()
        send(cluster, transcripts[part::KILLS])
        send(cluster, verdicts[part::KILLS], "verdicts")
        time.sleep(draw.uniform(0, 0.2))
        dismiss(
            feed, chosen := draw.choice(sorted(eventually(lambda feed=feed: stored(feed).keys() - dismissed, "one")))
        )
        feed.kill()
        feed.wait()
        dismissed.add(chosen)

    def is_whole(feed):
        items = stored(feed)
        have_text = {name for name, each in items.items() if each["excerpt"]}
        reviewed = {name for name, each in items.items() if len(each["reviews"]) == 1}
        return (have_text, reviewed) == ({each.id for each in verdicts}, dismissed)

    feed = feeds.start().ready()
    eventually(lambda: is_whole(feed), "every verdict and review")
    eventually(
        lambda: {each.verdict.id for each in events(cluster, "assessments", Review)} == dismissed, "each on Kafka"
    )
    feed.stop()
    for file in Settings.load().database("feed").parent.iterdir():
        file.unlink()
    feed = feeds.start().ready()
    eventually(lambda: is_whole(feed), "it all read again")
    assert "verdicts[" in feed.log.read_text()


def test_moderators_work_on_while_the_broker_is_away(connect, feeds, tmp_path):
    cluster = connect(f"127.0.0.1:{(port := free_port())}")
    feed = feeds.start()
    assert eventually(lambda: feed.get("/healthz")[0], "it listen") == 503
    (_, first), (_, second) = exchange("first"), exchange("second")
    with broker(tmp_path / "kafka", port) as process:
        feed.ready()
        send(cluster, [first], "verdicts")
        eventually(lambda: stored(feed), "the first")
        process.kill()
    dismiss(feed, first.id)
    eventually(lambda: feed.get("/healthz")[0] == 503, "it notice")
    with broker(tmp_path / "kafka", port):
        feed.ready()
        send(cluster, [second], "verdicts")
        eventually(lambda: len(stored(feed)) == 2 and events(cluster, "assessments", Review), "both ways flow again")


def follow_the_tutorial(up, folder):
    blocks = [
        each._replace(code=each.code.replace("http://127.0.0.1:8470", up.url)) for each in blocks_of("docs/tutorial.md")
    ]
    publish, *review = [each for each in blocks if each.comment == "needs the pipeline"]
    run_blocks([*(each for each in blocks if each.language == "python"), publish], folder)
    eventually(lambda: json.loads(up.get("/api/verdicts?conversation_id=tutorial")[1])["items"], "the tutorial's flag")
    run_blocks(review, folder)
    assert [each["expect"] for each in rows(folder / "labels.jsonl")] == ["flag"]


def test_up_starts_everything_plays_the_demo_and_the_tutorial_and_stops_everything(tmp_path):
    group = Services("up", tmp_path)
    up = group.start("--demo")
    try:
        up.ready()
        reasons = {"flagged", "disputed"}
        eventually(lambda: reasons <= {each["reason"] for each in stored(up).values()}, "the sample traffic")
        assert "Watching 4 rules" in up.log.read_text()
        follow_the_tutorial(up, tmp_path)
        children = Path(f"/proc/{up.pid}/task").glob("*/children")
        pids = [int(pid) for each in children for pid in each.read_text().split()]
        os.kill(next(pid for pid in pids if b"\0feed\0" in Path(f"/proc/{pid}/cmdline").read_bytes()), signal.SIGKILL)
        eventually(lambda: "will be started again" in up.log.read_text(), "it notice")
        up.ready()
    finally:
        up.send_signal(signal.SIGINT)
        status = up.wait(90)
        group.close()
    assert (status, "Traceback" in up.log.read_text()) == (0, False)
    for port in (up.port, int(os.environ["DOUBTLINE_KAFKA"].split(":")[1])):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))
