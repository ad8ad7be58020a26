"""Three brokers, three workers, two publishers and the feed, under faults. test_chaos.py starts it.

Faults come in rounds of four that overlap. A round starts once the last has healed and verdicts flow again, so that
each fault meets a busy system.
"""

import json
import math
import os
import random
import signal
import sqlite3
import sys
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count, islice
from pathlib import Path

from kafka import KafkaAdminClient
from kafka.errors import KafkaError
from msgspec.structs import replace

from doubtline.connectors.kafka.clients import UnreachableError
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.publisher import Publisher
from doubtline.connectors.kafka.reader import Reader
from doubtline.connectors.kafka.topics import TOPICS, create_topics, wait_for_topics
from doubtline.ops.services.broker import java_command
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Transcript
from helpers.hosts import make_hosts
from helpers.live import COMMAND, drain, embedded, eventually, issued, records, settings_of, traffic
from helpers.ports import free_port

KINDS = [
    *(("kill", each) for each in ("worker", "leader", "publisher", "feed", "every broker")),
    *(("pause", each) for each in ("worker", "leader", "publisher")),
    *(("isolate", each) for each in ("worker", "leader", "publisher")),
    *(("cut one link of", each) for each in ("worker", "leader")),
]
AT_ONCE = 4
SHORT, LONG = (1, 5), (8, 11)  # seconds, on both sides of the 6 after which a worker or a broker is given up
HEALS_WITHIN = 400  # seconds; a worker may take two minutes to give up on a rebalance
CLUSTER_ID = "doubtline0chaos0clusAA"
PER_SECOND = 5  # answers, from each publisher
CLOCKS = {"publisher1": 7200, "publisher2": -300}  # seconds fast


def answers_of(publisher):
    """Endless, and the same each time."""
    base = traffic(20)
    for lap in count():
        for each in base:
            name = f"{publisher}-{lap}-{each.conversation_id}"
            yield Transcript(name, tuple(_moved(message, name) for message in each.messages))


def _moved(message, name):
    return replace(message, conversation_id=name, message_id=f"{name}:{message.turn}", chain=f"{name}:{message.chain}")


def accepted_in(folder):
    return (folder / "accepted").stat().st_size if (folder / "accepted").exists() else 0


def publish(name):
    """Writes a byte for each answer that was accepted, and never publishes one of those again."""
    real, folder = time.time, Path.cwd()
    time.time = lambda: real() + CLOCKS[name]
    publisher = Publisher(Cluster.load())
    with (folder / "accepted").open("ab", buffering=0) as accepted:
        for transcript in islice(answers_of(name), accepted_in(folder), None):
            if (folder / "enough").exists():
                break
            assert publisher.publish("messages", transcript)
            accepted.write(b".")
            time.sleep(1 / PER_SECOND)
    publisher.close(HEALS_WITHIN)


class Deployment:
    def __init__(self, folder, has_namespaces):
        kinds = {"broker": 3, "worker": 3, "publisher": 2, "feed": 1}
        self.hosts = make_hosts(
            [f"{k}{n + 1}" for k, size in kinds.items() for n in range(size)], folder, has_namespaces
        )
        self.of = {kind: [each for each in self.hosts if each.name.startswith(kind)] for kind in kinds}
        self._ports = {each.name: free_port() for each in self.hosts}
        os.environ.update(
            DOUBTLINE_KAFKA=",".join(map(self._place, self.of["broker"])),
            DOUBTLINE_FAST="1",
            DOUBTLINE_SESSION_TIMEOUT="6",
            DOUBTLINE_STATE_KEY="a key for the test",
        )
        self.cluster = Cluster.load()

    def _place(self, host):
        return f"{host.address}:{self._ports[host.name]}"

    def start(self):
        brokers, java = self.of["broker"], java_command()
        controllers = [f"{each.address}:{free_port()}" for each in brokers]
        for number, host in enumerate(brokers):
            properties = {
                "process.roles": "broker,controller",
                "node.id": number,
                "listeners": f"PLAINTEXT://{self._place(host)},CONTROLLER://{controllers[number]}",
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": ",".join(f"{index}@{each}" for index, each in enumerate(controllers)),
                "log.dirs": host.folder / "data",
                "auto.create.topics.enable": "false",
                "offsets.topic.num.partitions": 3,
                "group.initial.rebalance.delay.ms": 0,
                "broker.session.timeout.ms": 6000,
                "broker.heartbeat.interval.ms": 1000,
                "replica.lag.time.max.ms": 6000,
                "leader.imbalance.check.interval.seconds": 20,
                "log.cleaner.dedupe.buffer.size": 2**24,
            }
            (host.folder / "settings").write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
            host.start(
                *java, *["kafka.tools.StorageTool", "format", "--config", "settings", "--cluster-id"], CLUSTER_ID
            )
        assert [each.process.wait() for each in brokers] == [0, 0, 0]
        for host in brokers[:2]:
            host.start(*java, "kafka.Kafka", "settings")
        for host in self.of["worker"]:
            host.start(COMMAND, "worker", "--host", host.address, "--port", self._ports[host.name])
        for host in self.of["publisher"]:
            host.start(sys.executable, __file__, "publish", host.name)
        self.of["feed"][0].start(COMMAND, "feed", "--port", self._ports["feed1"])
        eventually(self._waits_for_the_third_broker, "two brokers refuse to hold the topics", HEALS_WITHIN)
        brokers[2].start(*java, "kafka.Kafka", "settings")
        wait_for_topics(self.cluster, HEALS_WITHIN)
        self.heal()
        with KafkaAdminClient(**self.cluster.client_options()) as admin:
            assert {len(each["replica_nodes"]) for each in self._partitions()} == {3}
            assert settings_of(admin, self.cluster.topic("messages"))["min.insync.replicas"] == "2"

    def _waits_for_the_third_broker(self):
        try:
            create_topics(self.cluster)
        except UnreachableError as error:
            return "need 3 brokers" in str(error)
        raise AssertionError("the topics were made with fewer than three replicas")

    def _partitions(self):
        with KafkaAdminClient(**self.cluster.client_options()) as admin:
            topics = admin.describe_topics(list(map(self.cluster.topic, TOPICS)))
        return [each for topic in topics for each in topic["partitions"]]

    def _verdicts(self):
        with Reader(self.cluster, "verdicts") as reader:
            return sum(reader.ends().values())

    def heal(self):
        """Waits until all is well and verdicts flow. Gives the leader of each partition."""
        first = []

        def leaders():
            for host in self.hosts:
                assert host.process.poll() is None, f"{host.name} stopped by itself"
            time.sleep(0.4)
            with suppress(OSError, KafkaError, DoubtlineError):
                for host in self.of["worker"]:
                    with urllib.request.urlopen(f"http://{self._place(host)}/healthz", timeout=10) as response:
                        if json.load(response)["status"] != "ok":
                            return None
                first[:] = first or [self._verdicts()]
                partitions = self._partitions()
                if all(len(each["isr_nodes"]) == 3 for each in partitions) and self._verdicts() > first[0]:
                    return [self.of["broker"][each["leader_id"]] for each in partitions]
            return None

        return eventually(leaders, "the deployment heal", HEALS_WITHIN)

    def inflict(self, action, host, peers, delay, seconds):
        time.sleep(delay)
        if action == "kill":
            host.kill()
            time.sleep(seconds / 3)  # starting takes the rest
            host.start()
        elif action == "pause":
            host.pause()
            time.sleep(seconds)
            host.resume()
        else:
            for can in (False, True):
                host.reach(peers, can)
                for each in peers if action == "isolate" else ():  # a single link fails in one direction
                    each.reach([host], can)
                time.sleep(0 if can else seconds)

    def finish(self):
        """Gives the answers that were accepted, once they are all on Kafka."""
        for host in self.of["publisher"]:
            (host.folder / "enough").touch()
        for host in self.of["publisher"]:
            assert host.process.wait(HEALS_WITHIN + 60) == 0
            assert "dropping" not in host.log.read_text()
            assert not list(host.folder.glob("spool/*/*.spool"))
        return [
            each for host in self.of["publisher"] for each in islice(answers_of(host.name), accepted_in(host.folder))
        ]

    def in_feed(self):
        with closing(sqlite3.connect(self.of["feed"][0].folder / "feed" / f"{self.cluster.prefix}.db")) as db:
            return sorted(db.execute("SELECT message_id, id FROM items LEFT JOIN verdicts ON item = number"))


def take_round(waiting, deployment, leaders, draw):
    """Takes the first faults that have hosts to themselves. Gives those faults, and a plan for each host."""
    faults, plans = [], {}
    for action, victim, span in list(waiting):
        hosts = {"leader": leaders, "every broker": deployment.of["broker"]}.get(victim) or deployment.of[victim]
        free = [each for each in hosts if each not in plans]
        if len(faults) == AT_ONCE or not free or (victim == "every broker" and free != hosts):
            continue
        waiting.remove((action, victim, span))
        faults.append(f"{action} {victim}")
        times = draw.uniform(0, 3), draw.uniform(*span)
        for host in free if victim == "every broker" else [draw.choice(free)]:
            others = deployment.hosts if action == "isolate" else deployment.of["broker"]
            peers = [each for each in others if each is not host]
            plans[host] = action, host, peers if action == "isolate" else [draw.choice(peers)], *times
    return faults, list(plans.values())


def run(deployment, faults, seed, has_namespaces):
    draw, done, began = random.Random(seed), Counter(), time.monotonic()
    kinds = [each for each in KINDS if has_namespaces or each[0] in ("kill", "pause")]
    waiting = [
        (*each, draw.choice([SHORT, LONG]) if lap else LONG)
        for lap in range(math.ceil(faults / (len(KINDS) - 1)))
        for each in draw.sample(kinds, len(kinds))
        if each[1] != "every broker" or lap % 4 == 0  # which is slow to heal
    ]
    deployment.start()
    while waiting:
        taken, plans = take_round(waiting, deployment, deployment.heal(), draw)
        done.update(taken)
        told = ", ".join(f"{action} {host.name} ({seconds:.0f} s)" for action, host, *_, seconds in plans)
        print(f"{time.strftime('%X')} {done.total():3} faults: {told}", flush=True)
        with ThreadPoolExecutor(len(plans)) as pool:
            list(pool.map(lambda plan: deployment.inflict(*plan), plans))
    deployment.heal()
    expected = embedded(accepted := deployment.finish())
    assert len(expected) == len(accepted)
    drain(deployment.cluster)
    found = issued(deployment.cluster)
    wrong = [expected[name].message_id for name in expected if found.get(name) != expected[name]]
    assert (wrong, len(found)) == ([], len(expected)), f"{len(wrong)} verdicts are missing or differ: {wrong[:20]}"
    once_each = sorted((each.message_id, each.id) for each in expected.values())
    eventually(lambda: deployment.in_feed() == once_each, "the feed hold each verdict once")
    repeats = [len(records(deployment.cluster, topic)) - len(expected) for topic in ("messages", "verdicts")]
    print(", ".join(f"{kind}: {times}" for kind, times in sorted(done.items())))
    print(f"{done.total()} faults in {time.monotonic() - began:.0f} s, with {len(expected):,} accepted answers.")
    print("Each has the embedded engine's verdict, and is in the feed once.")
    print(f"Kafka holds {repeats[0]:,} repeated messages and {repeats[1]:,} repeated verdicts.")


def main(folder, faults, seed, network):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    deployment = Deployment(Path(folder), network == "namespaces")
    try:
        run(deployment, int(faults), int(seed), network == "namespaces")
    except BaseException:
        for host in (each for each in deployment.hosts if each.log.exists()):
            print(f"\n{host.log} ends with:\n{host.log.read_text(errors='replace')[-1500:]}")
        raise
    finally:
        for host in deployment.hosts:
            host.kill()


if __name__ == "__main__":
    {"publish": publish, "run": main}[sys.argv[1]](*sys.argv[2:])
