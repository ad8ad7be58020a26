"""The live commands, as an operator uses them."""

import json
import subprocess
import time
from types import SimpleNamespace

import pytest
from kafka import KafkaProducer
from msgspec.structs import replace

from doubtline.connectors.kafka.reader import Reader
from doubtline.ops.services import worker as worker_module
from doubtline.schemas import codec
from doubtline.schemas.events import Forget, Transcript
from helpers.live import (
    COMMAND,
    assert_same,
    committed,
    doubtful,
    drain,
    embedded,
    events,
    eventually,
    issued,
    records,
    requests,
    send,
)
from helpers.talk import ROOT, bot, unchecked, user

ASK = user("How much is the deposit?")
TURNS = ASK, bot("The deposit is $500."), ASK, bot("The deposit is $750.")


def lines(result):
    assert result.returncode == 0, result.stderr
    return sorted(result.stdout.splitlines())


def test_with_the_model_and_a_worker_for_each_role_live_equals_replay(cluster, workers, doubtline):
    demo = ROOT / "ops" / "data" / "demo.jsonl"
    claims, _ = workers.start("--role", "claims", fast=0), workers.start("--role", "tokens,emotion", fast=0)
    assert "Published 13 answers" in doubtline("replay", demo, "--to-kafka").stdout
    drain(cluster)
    assert lines(doubtline("tail", "--from-start", "--idle", 1)) == lines(doubtline("replay", demo, "--out", "-"))
    assert list(json.loads(claims.get("/healthz")[1])["roles"]) == ["claims"]
    shown = doubtline("show", "plan-renewal").stdout
    assert "contradicted" in shown
    assert "EMBARRASSED" in shown


def test_a_backfill_under_its_own_prefix_leaves_the_live_topics_alone(cluster, doubtline, log):
    own = f"{cluster.prefix}-march"
    published = doubtline("replay", log({"id": "old", "messages": TURNS}), "--to-kafka", "--prefix", own)
    assert f"DOUBTLINE_PREFIX={own} doubtline worker" in published.stdout
    assert len(lines(doubtline("replay", "--from-kafka", "--prefix", own, "--fast", "--out", "-"))) == 2
    with Reader(cluster, "messages") as live:
        assert not any(live.ends().values())


def test_tail_shows_an_early_warning_and_the_metrics_count_it(cluster, workers):
    worker = workers.start().ready()
    send(cluster, requests("old", *TURNS))
    drain(cluster)
    with subprocess.Popen([COMMAND, "tail"], stdout=subprocess.PIPE, text=True) as tail:
        try:
            for number in range(8):  # it starts at the end, at a moment that we cannot know
                send(cluster, [doubtful(f"new{number}")], "tokens")
                time.sleep(1)
            warning = json.loads(tail.stdout.readline())
        finally:
            tail.terminate()
    assert (warning["conversation_id"][:3], warning["stage"], warning["revision"]) == ("new", "token", 0)
    drain(cluster)
    assert worker.metric("doubtline_events_total", role="tokens", outcome="processed") == 8
    assert worker.metric("doubtline_decisions_total", stage="message", decision="ALLOW") == 1
    assert worker.metric("doubtline_unchecked_total", check="tokens") == 2
    assert worker.metric("doubtline_latency_seconds_count", stage="token") == 8
    assert 'doubtline_lag_records{role="claims"} 0.0' in worker.get("/metrics")[1]
    assert worker.get("/table/")[0] == 404


def test_state_is_encrypted_and_a_wrong_key_erases_nothing(cluster, workers, doubtline, monkeypatch):
    transcripts = requests("secret", *TURNS)
    monkeypatch.setenv("DOUBTLINE_STATE_KEY", "first key")
    worker = workers.start()
    send(cluster, transcripts[:1])
    drain(cluster)
    worker.stop()

    def stored():
        files = [each.read_bytes() for each in sorted(cluster.storage.home.rglob("*")) if each.is_file()]
        return files, [each.value for each in records(cluster, "claims-changelog")]

    before = stored()
    assert all(any(len(each) > 100 for each in place) for place in before)
    assert not any(b"deposit" in each for place in before for each in place)
    for key in ("second key", ""):
        refused = workers.start(state_key=key)
        assert refused.wait(60) == 2
        assert "DOUBTLINE_STATE_KEY is not" in refused.log.read_text()
    assert stored() == before
    workers.start()
    send(cluster, transcripts[1:])
    assert_same(cluster, embedded(transcripts))
    assert "The deposit is $500." in doubtline("show", "secret").stdout


def test_forget_reaches_every_table_and_consumer(cluster, workers, doubtline):
    gone, kept = (requests(name, *TURNS, began=time.time() - 60) for name in ("gone", "kept"))
    workers.start()
    send(cluster, [*gone, *kept, *requests("gone", user("Hi"), bot("Hello."), began=time.time() + 9000)])
    send(cluster, [doubtful("gone")], "tokens")
    drain(cluster)
    assert doubtline("forget", "gone").returncode == 0
    send(cluster, gone)  # delivered again
    drain(cluster)
    assert "no conversation 'gone'" in doubtline("show", "gone").stderr
    assert doubtline("show", "kept").returncode == 0
    for role in ("tokens", "claims", "emotion"):
        latest = [each.value for each in records(cluster, f"{role}-changelog") if each.key == b"gone"][-1]
        assert len(latest) < 150  # a tombstone, and digests
    assert {each.conversation_id for each in events(cluster, "verdicts", Forget)} == {"gone"}
    for command in (["tail", "--from-start", "--idle", 1], ["replay", "--from-kafka", "--fast", "--out", "-"]):
        assert [json.loads(each)["conversation_id"] for each in lines(doubtline(*command))] == ["kept"] * 2


def test_idle_conversations_and_abandoned_streams_are_swept(cluster, workers, tmp_path):
    (tmp_path / "brief.toml").write_text('[[overrides]]\nwhen = { model = "brief" }\nidle_days = 0.00001')
    [brief] = requests("brief", *TURNS[:2])
    brief = Transcript("brief", tuple(replace(each, model="brief") for each in brief.messages))
    send(cluster, [brief, *requests("lasting", *TURNS[:2])])
    send(cluster, [doubtful("abandoned")], "tokens", age=700)
    send(cluster, [doubtful("flowing")], "tokens")
    workers.start("--policy", "brief.toml")

    def rows_left():
        roles = ("tokens", "claims", "emotion")
        latest = {(role, each.key): each.value for role in roles for each in records(cluster, f"{role}-changelog")}
        return len(latest) == 6 and {key for (_, key), value in latest.items() if value}

    eventually(lambda: rows_left() == {b"lasting", b"flowing"}, "the sweep")


def test_a_worker_that_is_behind_sheds_live_traffic_only(cluster, workers):
    [live], [old] = requests("live", *TURNS[:1], bot("It is $5.", context=["It is $5."])), requests("old", *TURNS[:2])
    replayed = Transcript("old", tuple(replace(each, origin="replay") for each in old.messages))
    send(cluster, [live, replayed], age=700)
    workers.start("--shed-after", "600", fast=0)
    send(cluster, requests("fresh", *TURNS[:2]))
    drain(cluster)
    shed = {each.conversation_id: "the worker was behind" in unchecked(each) for each in issued(cluster).values()}
    assert shed == {"live": True, "old": False, "fresh": False}


@pytest.mark.parametrize("compression", ["lz4", "snappy", "zstd"])
def test_compressed_records_are_read(cluster, doubtline, compression):
    with KafkaProducer(**cluster.client_options(), compression_type=compression) as producer:
        producer.send(cluster.topic("messages"), codec.encode(requests("c", *TURNS)[1]), b"c").get(60)
    assert json.loads(doubtline("replay", "--from-kafka", "--fast", "--out", "-").stdout)["turn"] == 3


def test_a_dead_letter_is_listed_and_resent(cluster, workers, doubtline):
    [transcript] = requests("astray", *TURNS[:2])
    workers.start()
    send(cluster, [(b"\x1b[2Jwrong key", codec.encode(transcript))])
    drain(cluster)
    send(cluster, [(b"x", b"garbage")])
    drain(cluster)
    listed = doubtline("dead-letters", "list").stdout
    assert "key is not its conversation id" in listed
    assert "\x1b" not in listed
    resent = doubtline("dead-letters", "resend")
    assert (resent.returncode, resent.stdout, "1 is still unreadable" in resent.stderr) == (
        1,
        "Resent 1 record.\n",
        True,
    )
    assert_same(cluster, embedded([transcript]))


def test_replaying_a_time_range_touches_nothing_live(cluster, workers, doubtline):
    for name, age in (("early", 9000), ("within", 5000), ("late", 0)):
        send(cluster, requests(name, *TURNS), age=age)
    worker = workers.start()
    drain(cluster)
    worker.stop()
    before = committed(cluster), len(records(cluster, "verdicts")), len(records(cluster, "claims-changelog"))
    found = map(json.loads, lines(doubtline("replay", "--since", "2h", "--until", "1h", "--fast", "--out", "-")))
    live = issued(cluster)
    assert [(each["conversation_id"], each["risk"] - live[each["id"]].risk) for each in found] == [("within", 0)] * 2
    assert (committed(cluster), len(records(cluster, "verdicts")), len(records(cluster, "claims-changelog"))) == before


@pytest.mark.parametrize(("waited", "expected"), [(5, (True, "ok")), (500, (False, "stalled"))])
def test_health_means_progress_and_not_low_lag(waited, expected):
    progressed = time.monotonic() - waited
    agent = SimpleNamespace(role=SimpleNamespace(name="claims"), progressed=progressed, is_ready=True, lag=10**6)
    is_well, detail = worker_module.health([agent])
    assert (is_well, detail["status"]) == expected


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["worker", "--role", "judges"], {}, "there is no role 'judges'"),
        (["worker"], {"KAFKA": "http://broker"}, "expected HOST:PORT"),
        (["worker"], {"KAFKA_USERNAME": "me"}, "SASL needs both"),
        (["worker"], {"KAFKA_CA": "absent.pem"}, "cannot load the TLS files absent.pem"),
        (["replay", "--since", "yesterday"], {}, "expected a time such as"),
    ],
)
def test_what_cannot_start_says_why(doubtline, monkeypatch, arguments, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(f"DOUBTLINE_{name}", value)
    result = doubtline(*arguments)
    assert (result.returncode, cause in result.stderr) == (2, True)
