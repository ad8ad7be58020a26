"""How fast the feed stores verdicts compared with a worker's output, and its query times as the database grows."""

import random
import shutil
import threading
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
from fastapi.testclient import TestClient
from msgspec.structs import replace

from doubtline.connectors.feed import api
from doubtline.connectors.feed.intake import Intake
from doubtline.connectors.feed.tables import open_feed
from doubtline.connectors.kafka.follower import Arrival
from doubtline.ops.bench.live import WORKER, answers
from doubtline.ops.bench.rig import MeasuredService, Rig, load, open_rig
from doubtline.streams.detector import Detector
from doubtline.streams.engines.embedded.engine import verdicts_of

_BACKLOG, _ROUNDS = 10_000, 3
_LARGE_DATABASE, _BATCH = 1_000_000, 10_000
_MODELS, _TENANTS = 30, 10
_DAYS = 29
_QUERIES = {  # the URL of each, and how many times to run it
    "first page by risk": ("verdicts?status=open&sort=risk", 100),
    "first page by time": ("verdicts?status=open&sort=newest", 100),
    "text that no open answer has": ("verdicts?status=open&text=zebra", 3),
    "overview of 30 days": ("overview?hours=720", 100),
    "overview of one model": ("overview?hours=720&model=model-1", 100),
    "overview of one label": ("overview?hours=720&label=tenant=1", 3),
}


def compare() -> None:
    with open_rig() as rig:
        _compare_store_rate(rig)
    paging()


def _compare_store_rate(rig: Rig) -> None:
    ratios = []
    for _ in range(_ROUNDS):
        load(cluster := rig.topics(), "messages", islice(answers(), _BACKLOG))
        with rig.service(cluster, *WORKER) as worker:
            next(worker.progress("emotion", 1))
            made = worker.rate("claims", _BACKLOG)
            list(worker.progress("emotion", _BACKLOG))
        with rig.service(cluster, "cli", "feed") as feed:
            while (first := _lag(feed)) is None:
                time.sleep(0.02)
            began = time.monotonic()
            while _lag(feed) != 0:
                time.sleep(0.1)
            stored = first / 3 / (time.monotonic() - began)  # an answer is a record on each of three topics
        ratios.append(stored / made)
        print(f"A --fast worker makes {made:,.0f} verdicts a second; the feed stores {stored:,.0f}, with their text")
    print(f"The feed stores {median(ratios):.1f} times as fast as the worker makes.")


def _lag(feed: MeasuredService) -> int | None:
    feed.check()
    try:
        health = httpx.get(f"http://127.0.0.1:{feed.port}/healthz").json()
    except httpx.TransportError:
        return None
    return int(health["lag"]) if health["status"] == "ok" else None


def paging(large: int = _LARGE_DATABASE) -> None:
    """Compares a large database with two that are a tenth of its size: one with fewer days, one with less traffic."""
    with TemporaryDirectory() as folder, ExitStack() as stack:
        early, quiet, full = paths = [Path(folder, f"{name}.db") for name in ("early", "quiet", "full")]
        _fill(quiet, large // 10)
        _fill(full, large, early)
        clients = [stack.enter_context(_client(each)) for each in paths]
        sizes = f"{large // 10:,} in {_DAYS / 10:.0f} days", f"{large // 10:,} in {_DAYS}", f"{large:,} in {_DAYS}"
        print(f"{'Milliseconds of CPU at':30}{''.join(f'{each:>20}' for each in sizes)}  ratios")
        for name, (query, times) in _QUERIES.items():
            rounds = [[_cpu_seconds(each, query) for each in clients] for _ in range(times)]
            *small, big = medians = [1000 * median(column) for column in zip(*rounds, strict=True)]
            ratios = ", ".join(f"{big / each:.2f}" for each in small)
            print(f"{name:30}{''.join(f'{each:20,.1f}' for each in medians)}  {ratios}")


def _client(path: Path) -> TestClient:
    """The whole API in this process, so that its CPU time can be read."""
    url, database = "http://127.0.0.1", open_feed(path)
    Intake(database, 30, 0).sweep(time.time())  # as a running feed does each minute
    service = api.FeedContext(database, "127.0.0.1", url, lambda: None, lambda: (True, {}), threading.Event())
    return TestClient(api.make_app(service), url)


def _cpu_seconds(client: TestClient, query: str) -> float:
    began = time.process_time()
    client.get(f"/api/{query}").raise_for_status()
    return time.process_time() - began


def _fill(path: Path, size: int, first_tenth: Path | None = None) -> None:
    """Stores `size` verdicts through the feed's intake. None is reviewed, so the queue is as long as possible."""
    database = open_feed(path)
    intake, rng = Intake(database, 30, 0.01), random.Random(0)
    templates = [next(verdicts_of(each.messages, Detector())) for each in islice(answers(), 100)]
    now, batch = time.time(), min(_BATCH, size // 10)
    for first in range(0, size, batch):
        with database.write() as db:
            for number in range(first, first + batch):
                template, at = rng.choice(templates), now - _DAYS * 86400 * (1 - number / size)
                verdict = replace(
                    template,
                    **{name: f"{rng.getrandbits(128):032x}" for name in ("id", "conversation_id", "message_id")},
                    model=f"model-{rng.randrange(_MODELS)}",
                    labels={"tenant": str(rng.randrange(_TENANTS))},
                    time=at - rng.lognormvariate(-1, 1),
                    risk=template.risk * rng.uniform(0.9, 1),
                )
                intake.store(db, Arrival(verdict, at))
        if first_tenth and first + batch == size // 10:
            database.must_scrub = True  # so that the write-ahead log is merged into the file before the copy
            database.scrub()
            shutil.copy(path, first_tenth)
