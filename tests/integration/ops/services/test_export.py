import json
import subprocess
import threading
import time
from contextlib import closing, contextmanager

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from msgspec.structs import replace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from typer.testing import CliRunner

from doubtline.connectors.export.records import answer_id
from doubtline.connectors.verdict_file import to_line
from doubtline.connectors.vllm import Tap
from doubtline.ops.cli import app
from doubtline.ops.commands import export
from doubtline.ops.commands.forget import forget
from doubtline.ops.services import broker
from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError
from helpers.exporting import LOGS, SCORES, TRACED, attributes, serve_backend
from helpers.live import Services, eventually, issued, records, send
from helpers.moderation import exchange
from helpers.ports import free_port
from helpers.served import Server, post, request_of

CONNECT = {("org.apache.kafka", f"connect-{each}"): broker.VERSION for each in ("runtime", "json", "file")}


backend = pytest.fixture(serve_backend, name="backend")


@pytest.fixture
def exporters(tmp_path):
    with closing(Services("export", tmp_path)) as group:
        yield group


def compacted(cluster, name):
    """As a reader of the whole topic ends up, with None for a tombstone."""
    try:
        return {each.key.decode(): each.value for each in records(cluster, name)}
    except DoubtlineError:  # it has not been created yet
        return {}


def run(*arguments):
    return CliRunner().invoke(app, ["export", *map(str, arguments)])


def test_a_trace_goes_through_the_tap_and_nothing_is_lost_to_a_dead_sink_or_a_kill(
    cluster, workers, exporters, backend, monkeypatch
):
    flags = "--otlp", backend.url, "--langfuse", backend.url, "--json-topic", cluster.topic("json")
    workers.start()
    service = exporters.start(*flags)
    monkeypatch.setenv("VLLM_ENABLE_HALLUCINATION_DETECTION", "1")
    with TracerProvider().get_tracer("shop").start_as_current_span("chat") as span:
        headers = {}
        TraceContextTextMapPropagator().inject(headers)
        post(Tap(Server("chat_nonstream")), "/v1/chat/completions", request_of("chat_nonstream"), headers)
    [event], [score] = eventually(lambda: backend.events, "the event"), eventually(lambda: backend.scored("risk"), "it")
    context, [verdict] = span.get_span_context(), [each for each in issued(cluster).values() if each.revision]
    assert (int.from_bytes(event.trace_id), int.from_bytes(event.span_id)) == (context.trace_id, context.span_id)
    assert (int(score.trace_id, 16), int(score.observation_id, 16)) == (context.trace_id, context.span_id)
    assert attributes(event)["gen_ai.evaluation.score.value"] == score.value == verdict.risk

    # Langfuse is down, and OTLP hangs with a request in hand.
    hanging, killed = threading.Event(), threading.Event()

    def fault(path, _):
        if path == LOGS:
            hanging.set()
            killed.wait(150)
        return 503, "", b""

    backend.fault = fault
    _, bad = exchange("gone", **TRACED)
    many = [replace(bad, id=f"v{each}", conversation_id=f"c{each}") for each in range(250)]
    send(cluster, [bad, *many], "verdicts")
    eventually(lambda: len(compacted(cluster, "json")) == 252 and hanging.is_set(), "the topic go on alone")
    eventually(lambda: service.metric("doubtline_export_failures_total", sink="langfuse"), "the failure counted")
    assert service.get("/healthz")[0] == 200
    service.kill()
    service.wait()
    killed.set()

    dismissed = replace(many[0], id="dismissed", stage="moderator", revision=2, decision="ALLOW")
    send(cluster, [dismissed, many[0]], "verdicts")
    backend.fault = lambda *_: None
    service = exporters.start(*flags)
    every = {verdict.id, bad.id, dismissed.id, *(each.id for each in many)}
    eventually(lambda: {attributes(each)["log.record.uid"] for each in backend.events} == every, "every event")
    latest = every - {many[0].id}
    eventually(lambda: {each.metadata["verdict_id"] for each in backend.scored("decision")} == latest, "every score")
    eventually(
        lambda: {json.loads(each)["id"] for each in compacted(cluster, "json").values()} == latest, "each record"
    )

    forget("gone", Settings.load())
    eventually(lambda: compacted(cluster, "json")[answer_id(bad)] is None, "the tombstone")
    eventually(lambda: len(backend.scored("risk")) == 251, "the score deleted")
    service.stop()


@contextmanager
def kafka_connect(cluster, topic, folder):
    worker = {
        "bootstrap.servers": cluster.kafka,
        "listeners": f"http://127.0.0.1:{free_port()}",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "false",
        "offset.storage.file.filename": "offsets",
        "offset.flush.interval.ms": "200",
        "plugin.discovery": "service_load",
    }
    sink = {"name": topic, "connector.class": "FileStreamSink", "topics": topic, "file": "landed.txt"}
    for name, properties in (("worker", worker), ("sink", sink)):
        (folder / name).write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    jars = broker.jars(f"connect-{broker.VERSION}", CONNECT | {("org.slf4j", "slf4j-simple"): "1.7.36"})
    java = "java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    command = [*java, "-cp", jars / "*", "org.apache.kafka.connect.cli.ConnectStandalone", "worker", "sink"]
    (landed := folder / "landed.txt").touch()
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            yield lambda: landed.read_text().splitlines() if process.poll() is None else pytest.fail("Connect ended")
        finally:
            process.kill()


def test_kafka_connect_and_confluents_deserializer_read_a_files_export(cluster, backend, tmp_path):
    verdicts = [exchange(f"c{each}", labels={"tenant": "acme"})[1] for each in range(3)]
    (tmp_path / "out.jsonl").write_bytes(b"".join(map(to_line, verdicts)))
    plain, framed = cluster.topic("json"), cluster.topic("avro")
    result = run(
        tmp_path / "out.jsonl", "--json-topic", plain, "--avro-topic", framed, "--schema-registry", backend.url
    )
    assert (result.exit_code, result.output) == (0, "json took 3 verdicts.\navro took 3 verdicts.\n"), result.exception

    read = AvroDeserializer(SchemaRegistryClient({"url": backend.url}))
    context = SerializationContext(framed, MessageField.VALUE)
    avro = {key: read(value, context) for key, value in compacted(cluster, "avro").items()}
    assert avro == {key: json.loads(value) for key, value in compacted(cluster, "json").items()}
    assert {key: each["id"] for key, each in avro.items()} == {answer_id(each): each.id for each in verdicts}
    assert list(backend.schemas) == [f"{framed}-value"]
    with KafkaAdminClient(**cluster.client_options()) as admin:
        described = admin.describe_configs([ConfigResource("TOPIC", plain)])
    assert described["topic"][plain]["cleanup.policy"]["value"] == "compact"

    with kafka_connect(cluster, plain, tmp_path) as landed:
        eventually(lambda: len(landed()) == 3 and landed()[-1].endswith("}"), "Connect write its file")
        lines = landed()
    for verdict in verdicts:  # Connect writes each parsed record as a Java map
        [line] = [each for each in lines if f"id={verdict.id}" in each]
        assert (f"decision={verdict.decision}" in line, "tenant=acme" in line, "$" in line) == (True, True, False)


def test_a_file_goes_to_the_sinks_that_work_and_says_what_did_not_go(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(export.time, "sleep", lambda _: None)
    traced, untraced = replace(exchange("a", **TRACED)[1], time=None), exchange("b")[1]
    (file := tmp_path / "out.jsonl").write_bytes(to_line(traced) + b'{"id": \n' + to_line(untraced))
    backend.fault = lambda path, _: path == LOGS and (503, "", b"")
    result = run(file, "--otlp", backend.url, "--langfuse", backend.url)
    assert str(result.exception).startswith("otlp failed: HTTP 503\nIt is safe to run this again")
    assert "out.jsonl:2: not a verdict" in result.output
    assert "langfuse took 1 verdict; 1 had no trace id" in result.output
    backend.fault = lambda *_: None
    assert run(file, "--otlp", backend.url, "--langfuse", backend.url + SCORES).exit_code == 1
    assert (len(backend.events), len(backend.scored("risk"))) == (2, 1), "a second run replaces the scores"
    file.write_bytes(to_line(replace(traced, id="reviewed", revision=2, decision="ALLOW")) + to_line(traced))
    assert run(file, "--langfuse", backend.url).exit_code == 0
    assert [each.value for each in backend.scored("decision")] == ["ALLOW"], "an old revision replaces no later one"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "no sink is set"),
        ("--otlp 127.0.0.1:4318", "not an http:// or https:// URL"),
        ("--langfuse http://127.0.0.1:1", "needs the variables LANGFUSE_PUBLIC_KEY"),
        ("--avro-topic a", "needs --schema-registry"),
        ("--json-topic doubtline.verdicts", "the pipeline itself uses that topic"),
        ("--json-topic ../up", "takes up to 200 letters"),
        ("--json-topic fine", "is not the JSON Lines that `doubtline replay --out` writes"),
    ],
)
def test_what_cannot_be_exported_says_why(log, monkeypatch, flags, cause):
    monkeypatch.delenv("LANGFUSE_PUBLIC_KEY", raising=False)
    assert cause in str(run(log(*[{"messages": [], "time": time.time()}] * 5), *flags.split()).exception)
