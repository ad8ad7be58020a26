import json
import os
import subprocess
import sys
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import settings

from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.topics import wait_for_topics
from doubtline.connectors.model.loading import load_model
from doubtline.ops.services.broker import broker
from doubtline.streams.detector import Detector
from helpers.guarding import Model, Served
from helpers.judging import ScriptedJudge
from helpers.live import Services
from helpers.moderation import Feed, Receiver
from helpers.ports import free_port

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


_UNIT = Path(__file__).with_name("unit")
_INTEGRATION_FIXTURES = {"kafka", "browser", "doubtline", "workers", "feeds", "alerters", "guards"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests that load the model, and keeps brokers, browsers and subprocesses out of tests/unit."""
    items.sort(key=lambda item: item.path.name != "test_chaos.py")  # the longest first, so that no run ends on it alone
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        fixtures = set(item.fixturenames) - set(parameters)
        if "model" in fixtures or parameters.get("either") == "full":
            item.add_marker("model")
        if item.path.is_relative_to(_UNIT) and (heavy := sorted(fixtures & _INTEGRATION_FIXTURES)):
            raise pytest.UsageError(f"{item.nodeid} uses {', '.join(heavy)}, so it belongs in tests/integration")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    """Keeps every test away from the developer's own settings, data and broker."""
    for name in [each for each in os.environ if each.startswith(("DOUBTLINE_", "VLLM_")) and "_TEST_" not in each]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DOUBTLINE_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("DOUBTLINE_KAFKA", f"127.0.0.1:{free_port()}")


@pytest.fixture(scope="session")
def model():
    """The real model. If it cannot be had, the tests that need it fail."""
    return load_model()


@pytest.fixture(scope="session")
def full(model):
    return Detector(model)


@pytest.fixture(scope="session")
def fast():
    return Detector()


@pytest.fixture(params=["full", "fast"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def doubtline(tmp_path):
    """Runs the installed command in an empty folder."""

    def run(*arguments, **options):
        command = [Path(sys.executable).with_name("doubtline"), *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=600, **options)

    return run


@pytest.fixture
def log(tmp_path):
    def write(*rows, name="log.jsonl"):
        lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The address of a real broker. If none can be started, the tests that need one fail."""
    if address := os.environ.get("DOUBTLINE_TEST_KAFKA"):
        yield address
    else:
        port = free_port()
        with broker(tmp_path_factory.mktemp("kafka"), port):
            yield f"127.0.0.1:{port}"


@pytest.fixture
def connect(isolated, monkeypatch):
    """Points this test, and every command that it runs, at topics of its own."""

    def to(address, **variables):
        defaults = {"kafka": address, "prefix": f"test-{uuid.uuid4().hex[:8]}", "partitions": 3, "session_timeout": 6}
        for name, value in (defaults | variables).items():
            monkeypatch.setenv(f"DOUBTLINE_{name.upper()}", str(value))
        return Cluster.load()

    return to


@pytest.fixture
def cluster(kafka, connect):
    connected = connect(kafka)
    wait_for_topics(connected, 60)
    return connected


@pytest.fixture
def workers(tmp_path):
    with closing(Services("worker", tmp_path)) as group:
        yield group


@pytest.fixture
def feeds(tmp_path):
    with closing(Services("feed", tmp_path)) as group:
        yield group


@pytest.fixture
def alerters(tmp_path):
    with closing(Services("alerts", tmp_path)) as group:
        yield group


@pytest.fixture
def feed(tmp_path):
    with closing(Feed(tmp_path / "feed.db")) as served:
        yield served


@pytest.fixture
def endpoint(monkeypatch):
    """A scripted judge, which this test and every command that it runs will use."""
    with closing(ScriptedJudge()) as server:
        for name, value in {"URL": f"{server.url}/v1", "MODEL": "scripted", "KEY": "secret-key"}.items():
            monkeypatch.setenv(f"DOUBTLINE_JUDGE_{name}", value)
        yield server


@pytest.fixture
def receiver():
    with closing(Receiver()) as listening:
        yield listening


@pytest.fixture
def upstream():
    with closing(Model()) as server:
        yield server


@pytest.fixture
def guard(upstream):
    """Starts a guard in front of `upstream`, with these settings."""
    with ExitStack() as stack:
        yield lambda url=upstream.url, **settings: stack.enter_context(closing(Served(url, **settings)))


@pytest.fixture
def guards(tmp_path):
    with closing(Services("guard", tmp_path)) as group:
        yield group
