"""Other people's Kafka: one real broker with every kind of login, with ACLs, and with a managed cluster's limits."""

import base64
import json
import random
import re
import select
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from kafka import KafkaAdminClient
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ResourcePattern,
    ResourceType,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from doubtline.connectors.database import OFFSETS_TABLE, Database
from doubtline.connectors.kafka.clients import UnreachableError
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.follower import Follower
from doubtline.connectors.kafka.history import History
from doubtline.connectors.kafka.lag import LagWatch
from doubtline.connectors.kafka.orders import follow_reviews
from doubtline.connectors.kafka.publisher import Publisher
from doubtline.connectors.kafka.topics import CHANGELOGS, TOPICS, check_settings, create_topics, wait_for_topics
from doubtline.ops.commands import dead_letters
from doubtline.ops.commands.forget import forget
from doubtline.ops.commands.show import show
from doubtline.ops.commands.topics import tail
from doubtline.ops.services.broker import broker, jars
from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Forget, Review, Transcript, Verdict
from helpers.judging import ASK_ALL, DOUBTED
from helpers.live import doubtful, drain, events, eventually, issued, requests, running, send, settings_of
from helpers.ports import free_port
from helpers.talk import bot, user

POLICY = """
import org.apache.kafka.common.errors.PolicyViolationException;

public class Managed implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        if (request.topic().startsWith("__")) return;
        var configs = request.configs();
        if (Integer.parseInt(configs.getOrDefault("max.message.bytes", "0")) > 8 << 20
                || configs.containsKey("segment.ms") || configs.containsKey("segment.bytes")
                || request.numPartitions() > 50)
            throw new PolicyViolationException("This plan does not allow that.");
    }
    public void configure(java.util.Map<String, ?> configs) {}
    public void close() {}
}
"""
COLUMNS = ("TOPIC", "READ"), ("TOPIC", "WRITE"), ("GROUP", "READ"), ("GROUP", "DESCRIBE")


def documented_acls():
    section = (Path(__file__).parents[4] / "docs/kafka.md").read_text().split("## ACLs")[1].split("\n## ")[0]
    rows = [[re.findall("`(.+?)`", cell) for cell in line.split("|")[1:-1]] for line in section.splitlines()]
    return {row[0][0]: dict(zip(COLUMNS, row[1:], strict=True)) for row in rows if row and row[0]}


ACLS = documented_acls()


def certificate(folder, name):
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
    files = folder / f"{name}.key", folder / f"{name}.pem"
    subprocess.run([*request.split(), "-keyout", files[0], "-out", files[1]], check=True, capture_output=True)
    return files


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port, tls_port = tmp_path_factory.mktemp("secured"), free_port(), free_port()
    (key, public), client = certificate(folder, "broker"), certificate(folder, "emotion")
    (folder / "store.pem").write_text(key.read_text() + public.read_text())
    (folder / "trusted.pem").write_text(public.read_text() + client[1].read_text())
    (folder / "Managed.java").write_text(POLICY)
    subprocess.run(["javac", "-cp", jars() / "*", "-d", folder / "kafka/classes", folder / "Managed.java"], check=True)
    module, prefix = "org.apache.kafka.common.security", "listener.name.sasl_ssl"
    users = " ".join(f'user_{name}="pw"' for name in ("ann", *ACLS))
    plain = f'{module}.plain.PlainLoginModule required username="ann" password="pw" {users};'
    properties = {
        "listeners": f"SASL_SSL://127.0.0.1:{port},SSL://127.0.0.1:{tls_port}",
        "listener.security.protocol.map": "SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "SASL_SSL",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        f"{prefix}.plain.sasl.jaas.config": plain,
        f"{prefix}.scram-sha-256.sasl.jaas.config": f"{module}.scram.ScramLoginModule required;",
        f"{prefix}.scram-sha-512.sasl.jaas.config": f"{module}.scram.ScramLoginModule required;",
        f"{prefix}.oauthbearer.sasl.jaas.config": f"{module}.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="ann";',
        "listener.name.ssl.ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "store.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(folder / "trusted.pem"),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ann;User:ANONYMOUS",  # the second is the broker at its own controller
        "create.topic.policy.class.name": "Managed",
    }
    with broker(folder / "kafka", port, properties):
        yield {
            "admin": {
                "address": f"127.0.0.1:{port}",
                "kafka_username": "ann",
                "kafka_password": "pw",
                "kafka_ca": public,
            },
            "certificate": {"kafka": f"127.0.0.1:{tls_port}", "kafka_certificate": client[1], "kafka_key": client[0]},
        }


@pytest.fixture
def secured(server):
    return server["admin"]


@pytest.fixture
def cluster(secured, connect):
    return connect(**secured)


@pytest.fixture
def admin(cluster):
    wait_for_topics(Cluster.load(prefix="first"), 60)  # the broker listens before it takes logins
    with KafkaAdminClient(**cluster.client_options()) as client:
        yield client


def grant(admin, cluster, *names):
    acls = [
        ACL(
            f"User:{name}",
            "*",
            ACLOperation[right],
            ACLPermissionType.ALLOW,
            ResourcePattern(ResourceType[kind], cluster.topic(each)),
        )
        for name in names
        for (kind, right), resources in ACLS[name].items()
        for each in resources
    ]
    assert not admin.create_acls(acls)["failed"]


def make_topics(admin, cluster, changelog_policy="compact"):
    """As an administrator might, with all else left at Kafka's defaults."""
    topics = {
        cluster.topic(name): {
            "num_partitions": 2,
            "configs": {"cleanup.policy": changelog_policy} if name in CHANGELOGS else {},
        }
        for name in TOPICS
    }
    admin.create_topics(topics, wait_for_metadata=True)


def unsigned_token(name="ann", seconds=600):
    """The kind that Kafka's built-in validator takes."""
    parts = {"alg": "none"}, {"sub": name, "iat": int(time.time()) - 5, "exp": int(time.time()) + seconds}
    return "".join(base64.urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=") + "." for each in parts)


@pytest.fixture
def issuer():
    """A token endpoint that knows one client."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.forms.append(self.rfile.read(int(self.headers["content-length"])))
            is_known = self.headers["authorization"] == f"Basic {base64.b64encode(b'claims:pw').decode()}"
            self.send_response_only(200 if is_known else 401)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": unsigned_token("claims"), "expires_in": 600}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.forms = f"http://127.0.0.1:{server.server_port}/token", []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def login(name):
    return Cluster.load(kafka_username=name)


def test_each_role_works_with_only_its_documented_acls_and_by_every_kind_of_login(
    server, cluster, admin, workers, endpoint, issuer, tmp_path, capfd, caplog
):
    make_topics(admin, cluster)
    grant(admin, cluster, *ACLS)
    for name, mechanism in (("publisher", ScramMechanism.SCRAM_SHA_512), ("tokens", ScramMechanism.SCRAM_SHA_256)):
        admin.alter_user_scram_credentials(
            [UserScramCredentialUpsertion(name, mechanism, iterations=4096, password="scram")]
        )
    (tmp_path / "policy.toml").write_text(ASK_ALL)
    with ExitStack() as stack:
        for role, variables in {
            "tokens": {"kafka_mechanism": "SCRAM-SHA-256", "kafka_password": "scram"},
            "claims": {"kafka_token_url": issuer.url, "kafka_token_scope": "kafka"},
            "emotion": server["certificate"] | {"kafka_username": "", "kafka_password": ""},
            "judge": {},
        }.items():
            workers.start("--role", role, "--policy", "policy.toml", **{"kafka_username": role} | variables)
        publisher = Publisher(
            Cluster.load(kafka_username="publisher", kafka_mechanism="SCRAM-SHA-512", kafka_password="scram")
        )
        publisher.publish("messages", requests("c", *DOUBTED)[0])
        publisher.publish("tokens", doubtful("c"))
        for topic in ("messages", "tokens", "assessments", "judge-requests"):
            send(cluster, [(b"c", b"garbage")], topic)
        publisher.close(60)
        eventually(lambda: {each.stage for each in issued(cluster).values()} == {"token", "message", "judge"}, "all")
        drain(cluster)
        assert issuer.forms == [b"grant_type=client_credentials&scope=kafka"]

        heard, verdict = {}, next(iter(issued(cluster).values()))
        for name, group, kinds in (
            ("feed", "feed", {"verdicts": Verdict, "messages": Transcript, "assessments": Review}),
            ("alerts", "alerts", {"verdicts": Verdict}),
            ("export", "export-json", {"verdicts": Verdict}),
            ("knowledge", "knowledge", {"verdicts": Verdict, "assessments": Review}),
        ):
            database, heard[name] = Database(tmp_path / name, name, [OFFSETS_TABLE]), []
            follower = Follower(
                login(name), group, kinds, database, lambda _, new, to=heard[name]: to.append(new.event)
            )
            stack.enter_context(running(follower.run))
        watches, heard["guard"] = [LagWatch(login(name)) for name in ("feed", "alerts")], []
        for loop in (
            *(each.run for each in watches),
            lambda stop: follow_reviews(login("guard"), stop, heard["guard"].append),
        ):
            stack.enter_context(running(loop))
        eventually(lambda: all(len(each.latest or ()) == 5 for each in watches), "the lag of every group")
        for name in ("feed", "guard"):
            publisher = Publisher(login(name), spools=False)
            for topic in ACLS[name]["TOPIC", "WRITE"]:
                publisher.publish(topic, verdict)
            assert publisher.flush(60)
            publisher.close(0)

        operator = Settings.load().model_copy(update={"cluster": login("operator")})
        show("c", operator)
        tail(True, 0.5, operator)
        dead_letters.list_all(operator)
        list(History(operator.cluster, None, None))
        forget("c", operator)
        eventually(lambda: all(any(isinstance(each, Forget) for each in some) for some in heard.values()), "the order")
        drain(cluster)
    printed = capfd.readouterr().out
    assert all(each in printed for each in ("The late fee is $75.", verdict.id, "judge-requests[", "will forget c"))
    assert "uthoriz" not in caplog.text + "".join(each.read_text() for each in tmp_path.glob("worker-*.log"))


def test_a_missing_acl_or_topic_is_named_and_an_answer_waits_for_it(cluster, admin):
    publisher = Publisher(login("guard"))
    publisher.publish("tokens", doubtful("c"))  # which this user may never write
    publisher.publish("messages", requests("c", bot("Hello."))[0])
    eventually(lambda: f"{cluster.prefix}.messages" in (publisher.trouble or ""), "it say what it lacks")
    grant(admin, cluster, "guard")
    with pytest.raises(DoubtlineError, match=f"no ACL for {cluster.prefix}.stamp"):
        create_topics(login("guard"), ["stamp"])
    with pytest.raises(UnreachableError, match="messages is missing, and this user may not make it"):
        create_topics(login("guard"), ["messages"])
    make_topics(admin, cluster)
    publisher.close(120)
    assert (len(events(cluster, "messages", Transcript)), publisher.dropped) == (1, 1)


def test_topics_are_made_within_a_managed_clusters_limits(cluster, admin, caplog):
    create_topics(cluster)
    messages, changelog = (settings_of(admin, cluster.topic(name)) for name in ("messages", "claims-changelog"))
    assert (messages["max.message.bytes"], messages["message.timestamp.type"]) == (str(8 * 2**20), "LogAppendTime")
    assert (changelog["cleanup.policy"], changelog["max.compaction.lag.ms"]) == ("compact", "86400000")
    assert "refused our max.message.bytes, segment.bytes, segment.ms" in caplog.text
    with pytest.raises(DoubtlineError, match=r"would not create other.messages: This plan does not allow that.$"):
        create_topics(Cluster.load(prefix="other", partitions=51))
    with pytest.raises(UnreachableError, match="need 3 brokers, and 1 are up"):
        create_topics(Cluster.load(prefix="other", replication=3))


def test_a_request_over_the_topics_limit_is_shortened_and_keeps_its_place(cluster, admin):
    make_topics(admin, cluster)
    noise = base64.b64encode(random.Random(0).randbytes(1_600_000)).decode()  # which does not compress
    publisher = Publisher(cluster)
    for transcript in requests("c", user(noise), bot("First.")) + requests("c", user("Hi"), bot("Second.")):
        publisher.publish("messages", transcript)
    publisher.close(120)
    first, second = (each.messages for each in events(cluster, "messages", Transcript))
    assert (first[0].incomplete, first[1].content, second[1].content) == (True, "First.", "Second.")
    assert len(first[0].content) > 900_000


def test_an_administrators_topics_are_checked_and_get_the_brokers_clock(cluster, admin):
    make_topics(admin, cluster, changelog_policy="delete")
    check_settings(cluster, ["messages"])
    eventually(lambda: settings_of(admin, cluster.topic("messages"))["message.timestamp.type"] == "LogAppendTime", "it")
    check_settings(login("publisher"), TOPICS)  # which may not read the settings
    with pytest.raises(DoubtlineError, match=r"changelog needs cleanup\.policy=compact"):
        check_settings(cluster, TOPICS)


def test_a_token_from_your_own_function_and_tokens_that_are_refused(admin, issuer, tmp_path, monkeypatch):
    (tmp_path / "my_tokens.py").write_text(
        f"good = lambda: {unsigned_token()!r}\nexpired = lambda: {unsigned_token(seconds=-3)!r}\n"
        "failing = lambda: 1 / 0"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert create_topics(Cluster.load(kafka_password="unused", kafka_token_provider="my_tokens:good"))
    for variables, cause in (
        ({"kafka_token_provider": "my_tokens:expired"}, "Authentication"),
        ({"kafka_token_provider": "my_tokens:failing"}, "a token for Kafka: ZeroDivisionError"),
        ({"kafka_token_provider": "my_tokens:absent"}, "cannot load my_tokens:absent"),
        ({"kafka_token_url": issuer.url}, "the token endpoint answered HTTP 401"),
        ({"kafka_mechanism": "OAUTHBEARER"}, "OAUTHBEARER needs"),
    ):
        with pytest.raises(DoubtlineError, match=cause):
            create_topics(Cluster.load(**variables))


def test_the_hook_for_msk_signs_with_awss_own_library_for_the_brokers_region(monkeypatch):
    """Signing is local, and no client is opened."""
    for name, value in {
        "ACCESS_KEY_ID": "AKIDEXAMPLE",
        "SECRET_ACCESS_KEY": "x",
        "EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    address = "boot-example.c1.kafka-serverless.eu-west-2.amazonaws.com:9098"
    options = Cluster.load(kafka=address, kafka_token_provider="aws-msk").client_options()
    url = urlsplit(base64.urlsafe_b64decode(options["sasl_oauth_token_provider"].token() + "==").decode())
    query = parse_qs(url.query)
    assert (options["security_protocol"], options["sasl_mechanism"]) == ("SASL_SSL", "OAUTHBEARER")
    assert (query["Action"], "/eu-west-2/" in query["X-Amz-Credential"][0]) == (["kafka-cluster:Connect"], True)


def test_a_wrong_password_stops_a_worker(secured, connect, workers):
    connect(**secured | {"kafka_password": "not this one"})
    worker = workers.start()
    assert worker.wait(40) == 2
    assert "Authentication" in worker.log.read_text()
    assert "not this one" not in worker.log.read_text()


@contextmanager
def hanging_up_with_the_last_bytes(address):
    """A proxy that sends the broker's last bytes and TLS's notice of closing in one piece, as a network may."""
    host, port = address.split(":")

    def relay(client, upstream):
        held, data = b"", b"open"
        while data:
            ready = select.select([client, upstream], [], [], 0.05)[0]
            if upstream in ready:
                held += (data := upstream.recv(2**16))
            elif client in ready:
                upstream.sendall(data := client.recv(2**16))
            if not (ready and data):
                client.sendall(held)
                held = b""

    def serve():
        with suppress(OSError):
            while True:
                with server.accept()[0] as client, socket.create_connection((host, port)) as upstream:
                    relay(client, upstream)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}"
        server.shutdown(socket.SHUT_RDWR)


def test_a_refusal_that_comes_with_the_hang_up_is_still_a_refusal(secured, connect, doubtline):
    with hanging_up_with_the_last_bytes(secured["address"]) as address:
        connect(**secured | {"address": address, "kafka_password": "not this one"})
        result = doubtline("dead-letters")
    assert (result.returncode, "hangs up at each login" in result.stderr) == (2, True), result.stderr


def test_a_broker_that_is_not_trusted_is_refused(secured, connect, doubtline, tmp_path):
    connect(**secured | {"kafka_ca": certificate(tmp_path, "other")[1]})
    result = doubtline("dead-letters")
    assert result.returncode == 2
    assert "certificate" in result.stderr.lower()
