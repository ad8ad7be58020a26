"""The worker against no-op Faust agents, on a real broker."""

import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from statistics import median

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.reader import Reader
from doubtline.connectors.kafka.sender import open_producer
from doubtline.connectors.llm.chat import read_conversation
from doubtline.ops.bench.rig import MeasuredService, Rig, load, open_rig
from doubtline.ops.commands.topics import keep_pace, publishing
from doubtline.schemas import codec
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Token, TokenChunk, Transcript
from doubtline.streams.detector import Detector
from doubtline.streams.engines.cipher import PLAIN
from doubtline.streams.engines.faust.roles import CLAIMS, EMOTION
from doubtline.streams.engines.faust.rows import Row, pack

_ROUNDS = 3  # the worker and the baseline alternate, so that machine noise affects both
_CHUNKS = 60_000
_IN_FLIGHT, _CHUNKS_AN_ANSWER = 200, 20
_BACKLOG, _TIMED_SECONDS = 2500, 15
_WARM_UP_ANSWERS = 200
_RESTORED = 100_000  # conversations
WORKER = ("cli", "worker", "--fast")
_SPLIT_WORKERS = (*WORKER, "--role", "claims"), (*WORKER, "--role", "tokens,emotion")
_RELAY = ("bench.noop", "messages:assessments"), ("bench.noop", "assessments:verdicts")
_GOODS = ("lamp", "desk", "kettle", "tent", "drill", "sofa", "camera", "printer")


def _chunks() -> Iterator[TokenChunk]:
    """Answers of 320 tokens, 200 at a time. One answer in fifty has low logprobs after its first 100 tokens."""
    rng = random.Random(0)
    for first in range(0, _CHUNKS // _CHUNKS_AN_ANSWER, _IN_FLIGHT):
        for index in range(0, 16 * _CHUNKS_AN_ANSWER, 16):
            for number in range(first, first + _IN_FLIGHT):
                confidence = 1 if number % 50 == 0 and index > 100 else 8
                yield TokenChunk(
                    conversation_id=f"c{number}",
                    message_id=f"chatcmpl-{number:016x}:0",
                    turn=1,
                    origin="live",
                    time=time.time(),
                    index=index,
                    offset=5 * index,
                    tokens=tuple(Token(" word", -rng.expovariate(confidence)) for _ in range(16)),
                    final=index == 16 * (_CHUNKS_AN_ANSWER - 1),
                )


def answers(first: int = 0) -> Iterator[Transcript]:
    """One answer per conversation, with two claims and three sentences of context. One in ten has a wrong price."""
    rng = random.Random(first)
    for order in range(first, 10**9):
        item, price, day = rng.choice(_GOODS), rng.randrange(20, 900), rng.randrange(1, 29)
        context = f"Order {order} holds one {item}. Its price is ${price}. The warehouse will ship it on {day} May."
        answer = (
            f"Your {item}, order {order}, costs ${price + 40 if order % 10 == 0 else price}. It ships on {day} May."
        )
        turns = [
            {"role": "user", "content": f"What about order {order}?"},
            {"role": "assistant", "content": answer, "context": [context]},
        ]
        messages = read_conversation({"messages": turns, "time": time.time()}, f"c{order}")
        yield Transcript(f"c{order}", tuple(replace(each, origin="live") for each in messages))


def tokens() -> None:
    ratios = []
    with open_rig() as rig:
        chunks = list(_chunks())
        for _ in range(_ROUNDS):
            load(cluster := rig.topics(), "tokens", chunks)
            with rig.service(cluster, "bench.noop", "tokens") as service:
                idle = service.rate("tokens", _CHUNKS)
            with rig.service(cluster, *WORKER, "--role", "tokens") as service:
                ours = service.rate("tokens", _CHUNKS)
            ratios.append(ours / idle)
            print(f"No-op agent {idle:,.0f} chunks a second, token agent {ours:,.0f}")
    print(f"The token agent does {median(ratios):.2f} times the events a second of a no-op agent.")


def latency() -> None:
    """Each hop has a process of its own, in the worker and in the relay alike."""
    ratios = []
    with open_rig() as rig:

        def p99(name: str, commands: Sequence[Sequence[str]], last_role: str) -> float:
            with _running(rig, cluster := rig.topics(), commands) as services:
                found = 1000 * np.percentile(_delays(cluster, services[-1], last_role, rate), [50, 95, 99])
            print(f"  {name:23}p50 {found[0]:.0f} ms, p95 {found[1]:.0f} ms, p99 {found[2]:.0f} ms")
            return float(found[2])

        for _ in range(_ROUNDS):
            load(cluster := rig.topics(), "messages", islice(answers(), _BACKLOG))
            with _running(rig, cluster, _SPLIT_WORKERS) as (claims, others):
                # Measure `claims`, not `emotion`, which may start late and then seem fast while it catches up.
                next(others.progress("emotion", 1))
                rate = claims.rate("claims", _BACKLOG) / 2
            print(f"The roles clear a backlog at {2 * rate:,.0f} answers a second. At half that:")
            ratios.append(p99("roles apart", _SPLIT_WORKERS, "emotion") / p99("no-op relay", _RELAY, "assessments"))
        p99("roles in one process", [WORKER], "emotion")
    print(f"From message to verdict, with the roles apart, p99 is {median(ratios):.2f} times the relay's.")


@contextmanager
def _running(rig: Rig, cluster: Cluster, commands: Sequence[Sequence[str]]) -> Iterator[list[MeasuredService]]:
    with ExitStack() as stack:
        yield [stack.enter_context(rig.service(cluster, *each)) for each in commands]


def _delays(cluster: Cluster, service: MeasuredService, last_role: str, rate: float) -> list[float]:
    """Latencies from each message's scheduled send time, so that a stall that also delays the sender still counts."""
    load(cluster, "messages", islice(answers(), _WARM_UP_ANSWERS))
    list(service.progress(last_role, _WARM_UP_ANSWERS))
    time.sleep(1)
    timed = islice(answers(_WARM_UP_ANSWERS), int(rate * _TIMED_SECONDS))
    waiting = {each.conversation_id.encode(): codec.encode(each) for each in timed}
    with open_producer(cluster) as producer, Reader(cluster, "verdicts") as reader:
        producer.partitions_for(cluster.topic("messages"))
        began = time.monotonic() + 1
        due = {key: began + number / rate for number, key in enumerate(waiting)}

        def send() -> None:
            for key, value in waiting.items():
                time.sleep(max(0.0, due[key] - time.monotonic()))
                producer.send(cluster.topic("messages"), value, key)

        arrivals = reader.follow(reader.ends(), idle=30)
        threading.Thread(target=send, daemon=True).start()
        delays = [time.monotonic() - due[record.key] for record in islice(arrivals, len(due))]
    if len(delays) < len(due):
        raise DoubtlineError(f"only {len(delays):,} of {len(due):,} messages came through")
    return delays


def memory() -> None:
    with open_rig() as rig, rig.service(cluster := rig.topics(), *WORKER) as service:
        peak, sent = 0.0, 0
        for total in (10_000, 100_000):
            load(cluster, "messages", islice(answers(sent), total - sent))
            for _ in service.progress("emotion", sent := total):
                peak = max(peak, service.metric("process_resident_memory_bytes"))
            if not peak:
                raise DoubtlineError("this benchmark reads a process's memory as Linux reports it")
            print(f"{total:>8,} conversations: {peak / 2**20:,.0f} MB at most")


def restore() -> None:
    """Times a worker's restore. The changelogs are filled directly, by repeating the rows of 1,000 conversations."""
    detector, stored = Detector(), list[list[bytes]]()
    for transcript in islice(answers(), 1000):
        events: Sequence[Struct] = [transcript]
        stored.append([])
        for role in (CLAIMS, EMOTION):
            made = [each for event in events for each in role.advance(Row(role.state()), event, detector, time.time())]
            events = [output for _, outputs in made for output in outputs]
            stored[-1].append(pack(made[-1][0], b"", PLAIN))
    with open_rig() as rig:
        with publishing(cluster := rig.topics()) as publisher:
            for number, rows in zip(range(_RESTORED), cycle(stored)):
                for role, row in zip((CLAIMS, EMOTION), rows, strict=True):
                    publisher.put(f"{role.name}-changelog", f"c{number}".encode(), row)
                keep_pace(publisher)
        lost, kept = _seconds_to_start(rig, cluster), _seconds_to_start(rig, cluster)
    size = _RESTORED * sum(len(row) for rows in stored for row in rows) / len(stored)
    print(f"A worker restores {_RESTORED:,} conversations ({size / 1e6:.0f} MB) and is ready in {lost:.1f} s.")
    print(f"With its tables on disk it is ready in {kept:.1f} s, so {lost / kept:.1f} times sooner.")


def _seconds_to_start(rig: Rig, cluster: Cluster) -> float:
    began = time.monotonic()
    with rig.service(cluster, *WORKER) as service:
        service.wait_until_ready()
        seconds = time.monotonic() - began
        service.stop()  # a clean stop, so that the next worker need not wait for a Kafka session timeout
    return seconds
