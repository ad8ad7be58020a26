"""`doubtline kafka`: a real one-node Apache Kafka on loopback, fetched with Maven and run on Java."""

import base64
import fcntl
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from doubtline.connectors.folders import user_folder
from doubtline.connectors.phrases import CAUSE_CHARACTERS
from doubtline.schemas.errors import DoubtlineError

_MAVEN_CHARACTERS = 600  # of its output; the cause comes first, and advice follows
_LOG_LINES = 3  # that an error repeats from the end of the log
VERSION = "4.2.0"
_DEPENDENCIES = {("org.apache.kafka", "kafka_2.13"): VERSION, ("org.slf4j", "slf4j-simple"): "1.7.36"}
_COPY_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_START_SECONDS, _STOP_SECONDS = 120, 30
_MIN_JAVA = 17


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _program(name: str, need: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise DoubtlineError(f"`doubtline kafka` needs {need}, and `{name}` is not on PATH; or set DOUBTLINE_KAFKA")
    return path


def jars(name: str = f"kafka-{VERSION}", dependencies: Mapping[tuple[str, str], str] = _DEPENDENCIES) -> Path:
    """A cached folder of these Maven artifacts and their dependencies. `dependencies` maps each to its version."""
    folder = user_folder("XDG_CACHE_HOME", ".cache") / name
    if folder.is_dir():
        return folder
    maven = _program("mvn", "Maven to fetch Kafka once")
    print(f"Fetching {name} with Maven, once", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    listed = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{jar}</artifactId><version>{version}</version></dependency>"
        for (group, jar), version in dependencies.items()
    )
    with TemporaryDirectory(dir=folder.parent) as work:
        Path(work, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>doubtline</groupId><artifactId>broker</artifactId>"
            f"<version>1</version><packaging>pom</packaging><dependencies>{listed}</dependencies></project>"
        )
        command = [maven, "--batch-mode", "--quiet", _COPY_GOAL, "-DoutputDirectory=jars", "-DincludeScope=runtime"]
        run = subprocess.run(command, cwd=work, capture_output=True, text=True, errors="replace")
        if run.returncode:
            raise DoubtlineError(
                f"Maven could not fetch Kafka: {(run.stdout + run.stderr).strip()[:_MAVEN_CHARACTERS]}"
            )
        if not folder.is_dir():  # unless another process was quicker
            Path(work, "jars").rename(folder)
    return folder


def java_command(*classes: Path) -> list[str]:
    """Java with Kafka on its class path, and these folders too."""
    java = _program("java", "Java 17 or later")
    version_text = subprocess.run([java, "-version"], capture_output=True, text=True, errors="replace").stderr
    if (version := re.search(r'version "(\d+)', version_text)) and int(version[1]) < _MIN_JAVA:
        raise DoubtlineError(f"Kafka {VERSION} needs Java 17 or later, but {java} is {version_text.splitlines()[0]}")
    options = ["-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.showDateTime=true"]
    path = os.pathsep.join(map(str, (jars() / "*", *classes)))
    return [java, *options, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", path]


def _properties(folder: Path, port: int, extra: Mapping[str, str]) -> str:
    controller = f"127.0.0.1:{free_port()}"
    properties = {
        "process.roles": "broker,controller",
        "node.id": "1",
        "listeners": f"PLAINTEXT://127.0.0.1:{port}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "log.dirs": (folder / "data").resolve().as_posix(),
        "auto.create.topics.enable": "false",
        "group.initial.rebalance.delay.ms": "0",
        "offsets.topic.num.partitions": "4",
        "offsets.topic.replication.factor": "1",
        "transaction.state.log.replication.factor": "1",
        "transaction.state.log.min.isr": "1",
        "log.cleaner.dedupe.buffer.size": str(2**24),
        **extra,
    }
    properties["listeners"] += f",CONTROLLER://{controller}"
    return "".join(f"{key}={_escaped(value)}\n" for key, value in properties.items())


def _escaped(value: str) -> str:
    """Java reads these files as Latin-1, with escapes in UTF-16 units."""
    return re.sub(r"[^ -\[\]-~]", lambda m: re.sub("(....)", r"\\u\1", m.group().encode("utf-16-be").hex()), value)


@contextmanager
def broker(folder: Path, port: int, extra: Mapping[str, str] = {}) -> Iterator[subprocess.Popen[bytes]]:
    """Starts Kafka, waits until it accepts connections, and stops it on exit. `extra` adds server properties.

    If those properties name a plug-in, put its classes in `folder / "classes"`.
    """
    java = java_command(folder / "classes")
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    settings, log = folder / "server.properties", folder / "kafka.log"
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise DoubtlineError(f"another Kafka is using {folder}; give this one its own DOUBTLINE_HOME") from None
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            raise DoubtlineError(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from error
        settings.write_text(_properties(folder, port, extra))
        with log.open("wb") as output:
            if not (folder / "data" / "meta.properties").is_file():
                cluster = "d" + base64.urlsafe_b64encode(uuid.uuid4().bytes).decode()[1:22]  # never a leading dash
                storage = [*java, "kafka.tools.StorageTool", "format", "--cluster-id", cluster, "--config", settings]
                if subprocess.run(storage, stdout=output, stderr=output).returncode:  # type: ignore[arg-type]
                    raise failure(folder)
            process = subprocess.Popen([*java, "kafka.Kafka", str(settings)], stdout=output, stderr=output)
        try:
            _wait_until_listening(process, folder, port)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _wait_until_listening(process: subprocess.Popen[bytes], folder: Path, port: int) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return socket.create_connection(("127.0.0.1", port), 1).close()
        except OSError:
            time.sleep(0.1)
    raise failure(folder)


def failure(folder: Path) -> DoubtlineError:
    log = folder / "kafka.log"
    lines = [line for line in log.read_text(errors="replace").splitlines() if not line.startswith("\t")]
    return DoubtlineError(
        "\n".join(
            [f"Kafka is not running. The end of {log}:", *(line[:CAUSE_CHARACTERS] for line in lines[-_LOG_LINES:])]
        )
    )


def run(folder: Path, port: int) -> None:
    with broker(folder, port) as process:
        print(f"Kafka {VERSION} is listening on 127.0.0.1:{port}, with its data in {folder}", file=sys.stderr)
        process.wait()
        raise failure(folder)
