"""The guard's overhead: on the time to the first token, on a check, and on a long streamed answer."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import Any

from doubtline.connectors.guard.checker import Checker
from doubtline.connectors.guard.library import trial_of
from doubtline.connectors.guard.settings import GuardSettings
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.llm.chat import read_context
from doubtline.connectors.logs import Conversation
from doubtline.connectors.settings import Detection
from doubtline.ops.bench.rig import Rig
from doubtline.schemas.errors import DoubtlineError

_CLIENTS = 1, 8
_SENTENCES, _LONG_ANSWERS = 100, 4
_SENTENCE = re.compile(r"(?<=[a-z]\. )[A-Z][^.\n|]{40,160}[a-z]\.(?= )")


def compare(sample: Sequence[Conversation], is_fast: bool) -> None:
    rows = [each.row for each in sample]
    with TemporaryDirectory() as folder, ExitStack() as stack:
        start = partial(_started, Rig("", Path(folder)))
        url = f"http://127.0.0.1:{stack.enter_context(start('bench.relays', 'model'))}/v1"
        bare = stack.enter_context(start("bench.relays", "proxy", url))
        flags = "guard", f"--upstream={url}", "--mode=observe", "--fast" if is_fast else "--no-fast"
        with start("cli", *flags) as guard:
            _time_checks(rows, guard, is_fast)
        for clients in _CLIENTS:  # each in a new process, which has not cached these answers
            with start("cli", *flags) as guard:
                _time_first_tokens(rows, bare, guard, clients)
        Path(folder, "doubtline.toml").write_text("guard_budget = 600")  # so that no check is cut short
        enforcing = partial(start, "cli", *flags[:2], "--mode=enforce", flags[3])
        _time_streams(rows, enforcing, bare)


@contextmanager
def _started(rig: Rig, module: str, *arguments: str) -> Iterator[int]:
    with rig.service(Cluster.model_construct(), module, *arguments) as service:
        while True:
            service.check()
            with suppress(ConnectionError):
                _post(HTTPConnection("127.0.0.1", service.port), "/healthz", b"{}").read()
                break
            time.sleep(0.2)
        yield service.port


def _post(connection: HTTPConnection, path: str, body: bytes) -> HTTPResponse:
    connection.request("POST", path, body)
    if (response := connection.getresponse()).status != 200:
        raise DoubtlineError(f"the service that was being measured answered {response.status}: {response.read()!r}")
    return response


def _time_checks(rows: Sequence[dict[str, Any]], port: int, is_fast: bool) -> None:
    checker = Checker(
        GuardSettings.model_construct(
            detection=Detection.model_construct(fast=is_fast), cluster=Cluster.model_construct()
        )
    )

    def over_http(row: dict[str, Any]) -> object:
        return json.loads(_post(HTTPConnection("127.0.0.1", port), "/v1/check", json.dumps(row).encode()).read())

    ways: dict[str, Callable[[dict[str, Any]], object]] = {
        "in process": lambda row: checker.settle(checker.run(trial_of(row, {}, None))),
        "over HTTP": over_http,
    }
    seconds = timed_in_turn(ways, rows)
    for name, each in seconds.items():
        print(f"A check {name}: median {1000 * median(each):,.1f} ms, mean {1000 * sum(each) / len(each):,.1f} ms")
    print(f"/v1/check takes {median(seconds['over HTTP']) / median(seconds['in process']):.2f} times as long.")


def timed_in_turn(ways: dict[str, Callable[[Any], object]], rows: Sequence[Any]) -> dict[str, list[float]]:
    """Times each function on each row. The order rotates, so that each runs first equally often."""
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for number, row in enumerate(rows):
        for name in [*ways, *ways][number % len(ways) :][: len(ways)]:
            began = time.perf_counter()
            ways[name](row)
            seconds[name].append(time.perf_counter() - began)
    return seconds


def _time_streams(rows: Sequence[dict[str, Any]], start: Callable[[], AbstractContextManager[int]], bare: int) -> None:
    """The guard's CPU time for long answers that pass. Each streaming mode gets a new process, with empty caches."""
    warm_up, *requests = _long_answers(rows)
    ways: dict[str, dict[str, Any]] = {
        "whole": {},
        "a sentence": {"stream": True, "by": "sentence"},
        "a word": {"stream": True},
    }
    seconds = {}
    for name, way in ways.items():
        with start() as guard:
            _cpu_for([warm_up | way], guard)
            seconds[name] = _cpu_for([each | way for each in requests], guard)
    print(f"An answer of {_SENTENCES} sentences, not streamed: {1000 * seconds['whole']:,.0f} ms of the guard's CPU.")
    for name in list(ways)[1:]:
        relaying = _cpu_for([each | ways[name] for each in requests], bare)
        print(
            f"Streamed {name} an event: {1000 * seconds[name]:,.0f} ms, {seconds[name] / seconds['whole']:.2f} times. "
            f"A bare proxy takes {1000 * relaying:,.0f} ms to pass those events on."
        )


def _long_answers(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Requests whose answers are made of their passages' own sentences."""
    requests: list[dict[str, Any]] = []
    passages: list[str] = []
    sentences: dict[str, None] = {}
    documents = (each for row in rows for each in read_context(row["messages"][-1].get("context"), "context") or ())
    for passage in dict.fromkeys(each.text for each in documents):
        passages.append(passage)
        sentences |= dict.fromkeys(_SENTENCE.findall(passage))
        if len(sentences) >= _SENTENCES:
            asked = {"messages": [{"role": "user", "content": "What do the passages say?"}], "pace": 0.002}
            requests.append(asked | {"say": " ".join(list(sentences)[:_SENTENCES]), "doubtline": {"context": passages}})
            passages, sentences = [], {}
    if len(requests) < 2:
        raise DoubtlineError(f"the rows' passages hold fewer than {2 * _SENTENCES} sentences; give more --rows")
    return requests[: 1 + _LONG_ANSWERS]


def _cpu_for(requests: Sequence[dict[str, Any]], port: int) -> float:
    """Mean CPU seconds per request, read from the service's /metrics."""

    def used() -> float:
        metrics = _post(HTTPConnection("127.0.0.1", port), "/metrics", b"").read()
        if not (found := re.search(rb"^process_cpu_seconds_total (\S+)", metrics, re.M)):
            raise DoubtlineError("a process's CPU time can be measured only on Linux")
        return float(found[1])

    before = used()
    for each in requests:
        reply = _post(HTTPConnection("127.0.0.1", port), "/v1/chat/completions", json.dumps(each).encode()).read()
        if re.search(rb'"action": "(?!passed)', reply):
            raise DoubtlineError("a long answer was held or went unchecked, so its cost says nothing")
    return (used() - before) / len(requests)


def _time_first_tokens(rows: Sequence[dict[str, Any]], bare: int, guard: int, clients: int) -> None:
    """Clients read each stream to its end, so the guard's checks never run while the bare proxy is being timed."""
    seconds: dict[int, list[float]] = defaultdict(list)

    def stream(port: int, row: dict[str, Any]) -> None:
        *history, answer = row["messages"]
        fields = {"messages": history, "stream": True, "say": answer["content"]}
        body = json.dumps(fields | {"doubtline": {"context": answer.get("context")}}).encode()
        began, first = time.perf_counter(), None
        for _ in _post(HTTPConnection("127.0.0.1", port), "/v1/chat/completions", body):
            first = first or time.perf_counter() - began
        seconds[port].append(first or 0)

    for first in range(0, len(rows), 4 * clients):
        for port in (guard, bare):
            with ThreadPoolExecutor(clients) as pool:
                list(pool.map(partial(stream, port), rows[first : first + 4 * clients]))
    times = [f"{1000 * median(each):.1f} ms (p90 {1000 * quantiles(each, n=10)[-1]:.1f})" for each in seconds.values()]
    ratio = median(seconds[guard]) / median(seconds[bare])
    print(f"First token, {clients} at a time: observe {times[0]}, a bare proxy {times[1]}; {ratio:.3f} times.")
