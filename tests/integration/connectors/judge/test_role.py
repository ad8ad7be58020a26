import json
import threading
import time

from doubtline.connectors.settings import Detection
from helpers.judging import ASK_ALL, DOUBTED, fine
from helpers.live import embedded, eventually, issued, requests, send


def test_live_the_judge_is_a_role_of_its_own_that_survives_a_kill_and_forgets(
    cluster, workers, feeds, endpoint, doubtline, tmp_path
):
    (policy := tmp_path / "policy.toml").write_text(ASK_ALL)
    may_answer = threading.Event()
    endpoint.say = lambda _: may_answer.wait(120) and fine()
    transcripts = [each for number in range(6) for each in requests(f"c{number}", *DOUBTED, began=time.time() - 9)]
    send(cluster, [(b"c0", b"garbage")], "judge-requests")
    send(cluster, transcripts)
    workers.start("--role", "claims,emotion", policy=policy)
    doomed = workers.start("--role", "judge", policy=policy)
    eventually(lambda: len(issued(cluster)) == 6 and endpoint.requests, "each verdict, while the judge says nothing")
    doomed.kill()
    may_answer.set()
    workers.start("--role", "judge", policy=policy).ready()
    eventually(lambda: len(issued(cluster)) == 12, "each revision")
    asked = len(endpoint.requests)
    assert issued(cluster) == embedded(transcripts, Detection.load(fast=True, policy=policy).detector())
    assert len(endpoint.requests) == asked, "the replay is served from the worker's cache"
    assert "judge-requests" in doubtline("dead-letters").stdout

    feed = feeds.start().ready()
    eventually(
        lambda: [each["stage"] for each in json.loads(feed.get("/api/verdicts")[1])["items"]] == ["judge"] * 6,
        "the feed show them",
    )
    assert (
        json.loads(feed.get("/api/verdicts?status=open&reason=flagged")[1])["items"],
        "skipped" in feed.log.read_text(),
    ) == ([], False)

    records = Detection.load().judge().endpoint.records
    records.keep(b"key", "c1", "A reply.")
    assert (
        doubtline(
            "forget",
            "c1",
            env={"DOUBTLINE_KAFKA": cluster.kafka, "DOUBTLINE_PREFIX": cluster.prefix, "DOUBTLINE_HOME": tmp_path},
        ).returncode
        == 0
    )
    eventually(lambda: records.reply_to(b"key") is None, "the worker purge its cache")
