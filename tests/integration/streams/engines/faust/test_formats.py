"""What a deployment stored in each released format must open in this release. record_formats.py makes the fixtures."""

import base64
import json
import shutil
import tarfile

import pytest

from doubtline.connectors.kafka.spool import Spool
from doubtline.connectors.kafka.topics import wait_for_topics
from doubtline.schemas import codec
from doubtline.schemas.events import Transcript
from doubtline.schemas.state import Stamp
from helpers.live import drain, issued, requests, send
from helpers.talk import FIXTURES, bot, types
from record_formats import ASK, KEY, STORED

STAGES = {1: ["message"] * 3 + ["token"], 2: ["judge"] + ["message"] * 4 + ["moderator", "token"]}
STAGES[3] = STAGES[2]


@pytest.mark.parametrize("version", STAGES)
@pytest.mark.parametrize("has_folder", [True, False])
def test_each_format_opens_whole(kafka, connect, workers, doubtline, tmp_path, has_folder, version):
    cluster = connect(kafka, partitions=1, state_key=KEY)
    cluster_id = wait_for_topics(cluster, 60)
    with tarfile.open(FIXTURES / f"live-{version}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    for topic, stored in json.loads((tmp_path / "topics.json").read_text()).items():
        send(
            cluster,
            [tuple(None if each is None else base64.b64decode(each) for each in record) for record in stored],
            topic,
        )
    if has_folder:
        folder = cluster.storage.home / "tables" / f"{cluster.prefix}-{cluster_id}"
        folder.mkdir(parents=True)
        (tmp_path / "tables").rename(folder / "0")
    before = issued(cluster)
    assert sorted(each.stage for each in before.values()) == STAGES[version]
    assert "The deposit is $750." in doubtline("show", "kept").stdout
    assert "marker is missing" in doubtline("dead-letters").stdout

    workers.start()  # with no committed offsets, it meets every old record again
    send(cluster, requests("kept", *STORED, ASK, bot("The deposit is $900."))[-1:])
    drain(cluster)
    [verdict] = [each for name, each in issued(cluster).items() if name not in before]
    assert "turn 1 context 1" in [each.source for finding in verdict.findings for each in finding.evidence]
    assert ("contradiction" in types(verdict), verdict.emotion.bias < -0.2) == (True, True)
    assert "no conversation" in doubtline("show", "forgotten").stderr


def test_a_spool_of_each_format_is_read_whole(connect, tmp_path):
    spool = Spool(connect("127.0.0.1:1", state_key=KEY), lambda *loss: pytest.fail(str(loss)))
    with tarfile.open(FIXTURES / "spool-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copytree(tmp_path / "spool", spool.folder, copy_function=shutil.copy)  # with a new time, or it has expired
    spool.claim()
    [record] = spool.inherit()
    spool.release()
    assert codec.decode(record.value, Transcript).messages[-1].content == "The deposit is $750."


def test_a_later_format_is_refused(cluster, workers):
    send(cluster, [(None, codec.encode(Stamp(4)))], "stamp")
    worker = workers.start()
    assert worker.wait(60) == 2
    assert "has format 4" in worker.log.read_text()
