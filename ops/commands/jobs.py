"""`replay --jobs`: other processes judge, and this one keeps the state and the order of the log.

A job borrows its conversations' rows and gives back the changes. A conversation is with one job at a time, so the
verdicts, their order and the state are those of a single process.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager
from functools import cache
from typing import NamedTuple, Self

from doubtline.connectors.settings import Detection
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Message, Verdict
from doubtline.streams.detector import Detector
from doubtline.streams.engines.embedded.engine import Engine, rows_read
from doubtline.streams.engines.embedded.store import StateStore, Tables

Row = Sequence[Message]
_TASKS = 4  # for each job in a round, so that one slow task leaves the others work
_FAST_ROWS = 16  # in a task; with no model, one row costs less to judge than to send to a job
_CHARACTERS = 2**21  # for each job in a round


class Done(NamedTuple):
    verdicts: list[Verdict]
    seconds: list[float]  # of each answer
    skipped: list[bool]
    changes: dict[bytes, bytes]


_Pending = dict[str, Future[dict[str, list[Done]]]]  # by conversation, as is each task's result


def skipped_of(engine: Engine, row: Row) -> list[bool]:
    """For each answer that was judged before, whether that was under this policy."""
    earlier = filter(None, (engine.judged_under(each) for each in row if each.gets_verdict))
    return [policy == engine.detector.digest for policy in earlier]


def timed(answers: Iterable[list[Verdict]]) -> Iterator[tuple[list[Verdict], float]]:
    began = time.perf_counter()
    for revisions in answers:
        yield revisions, time.perf_counter() - began
        began = time.perf_counter()


class Jobs(AbstractContextManager["Jobs"]):
    def __init__(self, count: int, settings: Detection) -> None:
        self._count = count
        self._rows = count * _TASKS * (_FAST_ROWS if settings.fast else 1)
        self._others = set(multiprocessing.active_children())
        # A fork would inherit RocksDB's threads in whatever state they were.
        self._pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _begin, (settings,))

    def __enter__(self) -> Self:
        """Bad settings fail here, before any output is opened."""
        try:
            for each in [self._pool.submit(_load) for _ in range(self._count)]:
                each.result()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            for child in set(multiprocessing.active_children()) - self._others:
                child.kill()
        self._pool.shutdown(cancel_futures=True)
        if kind is BrokenProcessPool:
            raise DoubtlineError("a job was killed, perhaps for memory; use fewer --jobs, and --state to resume")

    def judge(self, rows: Iterable[Row], store: StateStore) -> Iterator[tuple[Row, Done]]:
        """Yields results in the order of `rows`. The caller commits each one's changes before it asks for the next."""
        before: list[Row] = []
        pending: _Pending = {}
        for batch in self._rounds(rows):
            by_id: dict[str, list[Row]] = {}
            for row in batch:
                by_id.setdefault(row[0].conversation_id, []).append(row)
            waiting = {name: by_id.pop(name) for name in list(by_id) if name in pending}
            started = self._submit(by_id, store)
            yield from _collect(before, pending)
            before, pending = batch, started | self._submit(waiting, store)
        yield from _collect(before, pending)

    def _rounds(self, rows: Iterable[Row]) -> Iterator[list[Row]]:
        batch: list[Row] = []
        size = 0
        for row in rows:
            batch.append(row)
            size += sum(map(_size, row))
            if len(batch) >= self._rows or size >= self._count * _CHARACTERS:
                yield batch
                batch, size = [], 0
        yield batch

    def _submit(self, by_id: dict[str, list[Row]], store: StateStore) -> _Pending:
        names = list(by_id)
        pending: _Pending = {}
        each = -(-len(names) // (self._count * _TASKS)) or 1
        for first in range(0, len(names), each):
            task = {name: by_id[name] for name in names[first : first + each]}
            tables = store.lend(key for rows in task.values() for row in rows for key in rows_read(row))
            pending |= dict.fromkeys(task, self._pool.submit(_judge, task, tables))
        return pending


def _size(message: Message) -> int:
    texts = message.content, *message.alternatives, *(each.text for each in message.context or ())
    return 200 + sum(map(len, texts)) + 100 * sum(1 + len(token.top) for token in message.logprobs)


def _collect(rows: list[Row], pending: _Pending) -> Iterator[tuple[Row, Done]]:
    for row in rows:
        name = row[0].conversation_id
        yield row, pending[name].result()[name].pop(0)


# The rest runs in the jobs.

_settings: Detection


def _begin(settings: Detection) -> None:
    global _settings
    _settings = settings
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


@cache
def _detector() -> Detector:
    return _settings.detector()


def _load() -> None:
    _detector()


def _judge(task: dict[str, list[Row]], tables: Tables) -> dict[str, list[Done]]:
    engine = Engine(tables, _detector())
    return {name: [_judge_row(engine, row) for row in rows] for name, rows in task.items()}


def _judge_row(engine: Engine, row: Row) -> Done:
    skipped = skipped_of(engine, row)
    answers = list(timed(engine.answers(row)))
    verdicts = [verdict for revisions, _ in answers for verdict in revisions]
    return Done(verdicts, [seconds for _, seconds in answers], skipped, engine.store.settle())
