"""A broker and services of the benchmark's own, so that no benchmark can touch a deployment."""

import os
import subprocess
import sys
import time
import urllib.request
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from prometheus_client.parser import text_string_to_metric_families

from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.topics import wait_for_topics
from doubtline.connectors.phrases import CAUSE_CHARACTERS
from doubtline.ops.commands.topics import keep_pace, publishing
from doubtline.ops.services.broker import broker, free_port
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import TokenChunk, Transcript

_STALL_SECONDS = 120.0


@dataclass(frozen=True)
class MeasuredService:
    process: subprocess.Popen[bytes]
    port: int
    log: Path

    def check(self) -> None:
        if self.process.poll() is not None:
            raise DoubtlineError(
                f"the service that was being measured stopped: {self.log.read_text()[-CAUSE_CHARACTERS:]}"
            )

    def metric(self, name: str, **labels: str) -> float:
        self.check()
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics", timeout=10) as response:
                lines = [line for line in response.read().decode().splitlines() if line.startswith(name)]
        except OSError:
            return 0.0
        samples = (each for family in text_string_to_metric_families("\n".join(lines)) for each in family.samples)
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def wait_until_ready(self) -> None:
        while True:
            self.check()
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{self.port}/healthz", timeout=10):
                return
            time.sleep(0.1)

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def progress(self, role: str, total: float) -> Iterator[tuple[float, float]]:
        """Yields the time and the number of records read, a few times a second, until that number reaches `total`."""
        count, last_progress = 0.0, time.monotonic()
        while count < total:
            time.sleep(0.2)
            before, count = count, self.metric("doubtline_events_total", role=role)
            if count > before:
                last_progress = time.monotonic()
                yield last_progress, count
            elif time.monotonic() - last_progress > _STALL_SECONDS:
                raise DoubtlineError(
                    f"the service that was being measured stalled: {self.log.read_text()[-CAUSE_CHARACTERS:]}"
                )

    def rate(self, role: str, total: int) -> float:
        """Records a second, measured from the first progress, so that start-up does not count."""
        (began, first), *_, (ended, last) = self.progress(role, total)
        return (last - first) / (ended - began)


@dataclass(frozen=True)
class Rig:
    address: str
    folder: Path

    def topics(self) -> Cluster:
        cluster = Cluster.model_construct(kafka=self.address, prefix=f"bench-{uuid.uuid4().hex[:8]}")
        wait_for_topics(cluster, 60)
        return cluster

    def variables(self, cluster: Cluster) -> dict[str, str]:
        return {"DOUBTLINE_KAFKA": self.address, "DOUBTLINE_PREFIX": cluster.prefix, "DOUBTLINE_HOME": str(self.folder)}

    @contextmanager
    def service(self, cluster: Cluster, module: str, *arguments: str) -> Iterator[MeasuredService]:
        port = free_port()
        log = self.folder / f"{cluster.prefix}-{port}.log"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("DOUBTLINE_")}
        command = [sys.executable, "-m", f"doubtline.ops.{module}", *arguments, "--port", str(port)]
        with log.open("w") as output:
            variables = inherited | self.variables(cluster)
            process = subprocess.Popen(command, env=variables, cwd=self.folder, stdout=output, stderr=output)
        try:
            yield MeasuredService(process, port, log)
        finally:
            process.kill()
            process.wait()


@contextmanager
def open_rig() -> Iterator[Rig]:
    port = free_port()
    with TemporaryDirectory(prefix="doubtline-") as folder, broker(Path(folder, "kafka"), port):
        yield Rig(f"127.0.0.1:{port}", Path(folder))


def load(cluster: Cluster, topic: str, events: Iterable[Transcript | TokenChunk]) -> None:
    with publishing(cluster) as publisher:
        for event in events:
            publisher.publish(topic, event)
            keep_pace(publisher)
