"""Services, traffic and verdicts on a real broker."""

import json
import os
import random
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.errors import CoordinatorLoadInProgressError, CoordinatorNotAvailableError, NotCoordinatorError
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from doubtline.connectors.kafka.reader import Reader
from doubtline.connectors.kafka.sender import open_producer
from doubtline.schemas import codec
from doubtline.schemas.events import Token, TokenChunk, Transcript, Verdict
from doubtline.streams.detector import Detector
from doubtline.streams.engines.embedded.engine import Engine
from doubtline.streams.engines.embedded.store import StateStore
from doubtline.streams.engines.faust.roles import ROLES
from helpers.ports import free_port
from helpers.talk import bot, messages, user

COMMAND = Path(sys.executable).with_name("doubtline")
UNSTEADY = sys.executable, Path(__file__).with_name("unsteady.py")


def eventually(ask, what, seconds=150):
    deadline = time.monotonic() + seconds
    while not (answer := ask()):
        assert time.monotonic() < deadline, f"never saw {what}"
        time.sleep(0.1)
    return answer


@contextmanager
def running(loop):
    stop = threading.Event()
    thread = threading.Thread(target=loop, args=[stop])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class Service(subprocess.Popen):
    def __init__(self, name, log, flags, variables, port, fault):
        self.log, self.port = log, port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        environment = os.environ | {f"DOUBTLINE_{name.upper()}": str(value) for name, value in variables.items()}
        with log.open("w") as output:
            command = [*([*UNSTEADY, fault] if fault else [COMMAND]), name, "--port", str(self.port), *map(str, flags)]
            super().__init__(command, stdout=output, stderr=output, env=environment, cwd=log.parent)

    def get(self, path):
        try:
            with urllib.request.urlopen(f"{self.url}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            assert self.poll() is None, self.log.read_text()
            return None, ""

    def ready(self):
        eventually(lambda: json.loads(self.get("/healthz")[1] or "{}").get("status") == "ok", "the service ready")
        return self

    def metric(self, name, **labels):
        samples = [s for family in text_string_to_metric_families(self.get("/metrics")[1]) for s in family.samples]
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def stop(self):
        self.terminate()
        assert self.wait(60) == 0, self.log.read_text()


class Services:
    def __init__(self, name, folder):
        self._name, self._folder, self._all = name, folder, []

    def start(self, *flags, port=None, fault=None, **variables):
        log = self._folder / f"{self._name}-{len(self._all)}.log"
        self._all.append(Service(self._name, log, flags, {"fast": 1} | variables, port, fault))
        return self._all[-1]

    def close(self):
        for service in self._all:
            service.kill()
            service.wait()
            print(service.log.name, service.log.read_text(), sep="\n")  # pytest shows it on a failure


def requests(name, *turns, began=1.8e9):
    """One transcript for each answer, as a chat client's requests give them: the history has lost its context."""
    said = [replace(each, origin="live", time=began + each.turn) for each in messages(*turns, id=name)]
    return [
        Transcript(name, (*(replace(each, judged=False, context=None) for each in said[: answer.turn]), answer))
        for answer in said
        if answer.role == "assistant"
    ]


def traffic(conversations, answers=6):
    """Interleaved conversations whose verdicts would change if either table lost or repeated anything."""
    draw, waiting = random.Random(conversations), []
    for number in range(conversations):
        turns = [user("Terms?"), bot("Here they are.", context=["The late fee is $40. Delivery takes 3 days."])]
        for _ in range(answers - 1):
            claim = draw.choice(["The late fee is $40.", "The late fee is $75.", "Delivery takes 14 days.", "Sure."])
            turns += [user("Go on."), bot(claim)]
        waiting.append(requests(f"c{number}", *turns))
    mixed = []
    while waiting:
        mixed.append(draw.choice(waiting[:20]).pop(0))
        waiting = [each for each in waiting if each]
    return mixed


def doubtful(name, index=0):
    tokens = (Token("ab", -3.0),) * 16
    subject = {"conversation_id": name, "message_id": f"{name}:0", "turn": 1, "origin": "live", "time": time.time()}
    return TokenChunk(**subject, index=index, offset=2 * index, tokens=tokens)


def embedded(transcripts, detector=None):
    with TemporaryDirectory() as folder, closing(StateStore(Path(folder))) as store:
        engine, found = Engine(store, detector or Detector()), {}
        for transcript in transcripts:
            found |= {verdict.id: verdict for verdict in engine.replay(transcript.messages)}
            store.commit()
        return found


def use_publishers_clocks(cluster, *topics):
    """As on topics that an administrator made with Kafka's defaults."""
    key = "message.timestamp.type"
    with KafkaAdminClient(**cluster.client_options()) as admin:
        admin.alter_configs([ConfigResource("TOPIC", cluster.topic(each), {key: "CreateTime"}) for each in topics])
        for topic in topics:
            eventually(lambda topic=topic: settings_of(admin, cluster.topic(topic))[key] == "CreateTime", "the change")


def settings_of(admin, topic):
    found = admin.describe_configs([ConfigResource("TOPIC", topic)], config_filter="all")["topic"][topic]
    return {key: each["value"] for key, each in found.items()}


def send(cluster, records, topic="messages", age=0):
    """Each is an event, or a raw key and value. With `age`, they seem to have reached Kafka that long ago."""
    if age:
        use_publishers_clocks(cluster, topic)
    pairs = [
        each if isinstance(each, tuple) else (each.conversation_id.encode(), codec.encode(each)) for each in records
    ]
    with open_producer(cluster) as producer:
        stamp = int(1000 * (time.time() - age))
        for receipt in [producer.send(cluster.topic(topic), value, key, timestamp_ms=stamp) for key, value in pairs]:
            receipt.get(60)


def records(cluster, topic):
    with Reader(cluster, topic) as reader:
        return list(reader.between(reader.starts(), reader.ends()))


def events(cluster, topic, kind):
    return [codec.decode(each.value, kind) for each in records(cluster, topic) if codec.holds(each.value, kind)]


def issued(cluster):
    """By id. Holds every repeat to be identical."""
    found = {}
    for verdict in events(cluster, "verdicts", Verdict):
        assert found.setdefault(verdict.id, verdict) == verdict
    return found


def committed(cluster):
    with KafkaAdminClient(**cluster.client_options()) as admin:
        try:
            groups = admin.list_group_offsets([cluster.topic(role) for role in ROLES])
        except (CoordinatorNotAvailableError, CoordinatorLoadInProgressError, NotCoordinatorError):  # a new broker
            return {}
    return {tuple(place): at.offset for offsets in groups.values() for place, at in offsets.items()}


def drain(cluster):
    """Until every role has committed all that is on its topic. In the pipeline's order, so nothing is in flight."""
    for role in ROLES.values():
        with Reader(cluster, role.source) as reader:
            ends = {(reader.topic, partition): end for partition, end in reader.ends().items() if end}
        eventually(lambda ends=ends: ends.items() <= committed(cluster).items(), f"{role.name} catch up")


def assert_same(cluster, expected):
    drain(cluster)
    assert issued(cluster) == expected
