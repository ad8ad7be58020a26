"""Records a fixture of each store's current format, where there is none yet: `pytest tests/record_formats.py`.

A live fixture holds every topic's records, one partition each, and a worker's folder of tables, encrypted with `KEY`.
"""

import base64
import gzip
import json
import sqlite3
import tarfile
import time
from contextlib import closing

import httpx
from msgspec.structs import replace

from doubtline.connectors.kafka.spool import OutgoingRecord, Spool
from doubtline.connectors.kafka.topics import CHANGELOGS, wait_for_topics
from doubtline.connectors.settings import Detection
from doubtline.ops.settings import Settings
from doubtline.schemas import codec
from doubtline.schemas.state import Stamp
from helpers.judging import DOUBTED, fine
from helpers.live import doubtful, drain, eventually, issued, records, requests, send
from helpers.talk import FIXTURES, bot, user

KEY = "fixture key"
PASSWORD = "a fixture's password"
ASK = user("How much is the deposit?")
STORED = ASK, bot("Here are the terms.", context=["The deposit is $500."]), ASK, bot("The deposit is $750.")
POLICY = '[checks]\njudge = false\n[[overrides]]\nwhen = { model = "heard" }\nblock_at = 1.0\nchecks.judge = true\n'
RULES = '[[rules]]\nname = "Severe"\nkind = "severe"\nrisk = 0.5\nwindow = "1d"\nhold = "0s"\nquotes = true\n'
TOPICS = "stamp", "tokens", "messages", "assessments", "judge-requests", "verdicts", "dead-letters", *CHANGELOGS


def keep_folder(name, **members):
    def anonymous(entry):
        entry.uname = entry.gname = ""
        return None if entry.name.rpartition("/")[2].startswith("LOG") else entry  # RocksDB's log names the machine

    if not (FIXTURES / name).exists():
        with tarfile.open(FIXTURES / name, "w:gz") as archive:
            for inner, path in members.items():
                archive.add(path, inner, filter=anonymous)


def keep_database(service, path):
    with closing(sqlite3.connect(path)) as db:
        fixture = FIXTURES / f"{service}-{db.execute('PRAGMA user_version').fetchone()[0]}.db.gz"
        if not fixture.exists():
            fixture.write_bytes(gzip.compress(db.serialize()))


def test_record_a_replay(doubtline, log, tmp_path):
    turns = ASK, bot("The deposit is $500."), ASK, bot("The deposit is $750.")
    assert doubtline("replay", log({"id": "kept", "messages": turns}), "--fast", "--state", "state").returncode == 0
    keep_folder(f"state-{(tmp_path / 'state/doubtline-state').read_text().strip()}.tar.gz", state=tmp_path / "state")


def test_record_a_spool(connect):
    spool = Spool(connect("127.0.0.1:1", state_key=KEY), print)
    spool.append(OutgoingRecord("messages", b"kept", codec.encode(requests("kept", *STORED)[-1]), time.monotonic()))
    spool.release()
    keep_folder("spool-1.tar.gz", spool=spool.folder)


def test_record_a_knowledge_store(doubtline, log, tmp_path, monkeypatch):
    monkeypatch.setenv("DOUBTLINE_KNOWLEDGE", "store.db")
    log({"id": "deposit", "title": "Terms", "text": "The deposit is $500."}, name="terms.jsonl")
    turns = {name: {"id": name, "messages": [ASK, bot("The deposit is $500.")]} for name in ("old", "new")}
    for command in (
        ("knowledge", "add", "terms.jsonl"),
        ("replay", "--fast", log(turns["old"], name="old.jsonl")),
        ("knowledge", "consolidate"),
        ("replay", "--fast", log(turns["new"], name="new.jsonl")),
    ):
        assert doubtline(*command).returncode == 0
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:  # so that the fixture names no folder of this machine
        db.executescript("UPDATE files SET path = '/terms.jsonl'; UPDATE chunks SET path = '/terms.jsonl'; VACUUM")
    keep_database("knowledge", tmp_path / "store.db")


def test_record_a_deployment(kafka, connect, workers, feeds, alerters, endpoint, receiver, doubtline, tmp_path):
    cluster = connect(kafka, partitions=1, state_key=KEY, feed_retention_days=36500)
    cluster_id = wait_for_topics(cluster, 60)
    (tmp_path / "policy.toml").write_text(POLICY)
    (tmp_path / "rules.toml").write_text(RULES)
    receiver.otherwise["/hook"], endpoint.say = 500, fine()  # so that the notice stays in the outbox
    services = [
        workers.start(policy="policy.toml").ready(),
        feeds.start().ready(),
        alerters.start("--rules", "rules.toml", "--webhook", f"{receiver.url}/hook").ready(),
    ]
    [heard] = requests("heard", *DOUBTED, began=time.time() - 2)
    heard = replace(heard, messages=tuple(replace(each, model="heard") for each in heard.messages))
    send(cluster, [*requests("kept", *STORED), *requests("forgotten", *STORED[:2]), heard, (b"kept", b"garbage")])
    send(cluster, [doubtful("streaming")], "tokens")

    api = f"{services[1].url}/api/verdicts"
    eventually(lambda: len(httpx.get(api).json()["items"]) == 5, "the feed fill")
    eventually(lambda: len(issued(cluster)) == 6 and receiver.requests, "the judge's revision, and the alert")
    flagged = next(each for each in issued(cluster).values() if (each.conversation_id, each.turn) == ("kept", 3))
    httpx.post(f"{api}/{flagged.id}/review", json={"outcome": "confirmed", "note": "It is $500."}).raise_for_status()
    assert doubtline("users", "add", "moderator", input=PASSWORD).returncode == 0
    assert doubtline("forget", "forgotten").returncode == 0
    eventually(lambda: len(issued(cluster)) == 7, "the review")
    drain(cluster)
    time.sleep(3)  # for the feed to store the last of it
    for service in services:
        service.stop()

    stored = {
        topic: [
            [None if part is None else base64.b64encode(part).decode() for part in (each.key, each.value)]
            for each in found
        ]
        for topic in TOPICS
        for found in [records(cluster, topic)]
    }
    (tmp_path / "topics.json").write_text(json.dumps(stored))
    version = codec.decode(records(cluster, "stamp")[-1].value, Stamp).format
    tables = cluster.storage.home / "tables" / f"{cluster.prefix}-{cluster_id}" / "0"
    keep_folder(f"live-{version}.tar.gz", tables=tables, **{"topics.json": tmp_path / "topics.json"})
    keep_database("feed", Settings.load().database("feed"))
    keep_database("alerts", Settings.load().database("alerts"))
    keep_database("judge", Detection.load().judge_cache)
