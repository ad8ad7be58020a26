"""`replay --jobs`: other processes judge, and this one keeps the state and the order of the log.

A job gets a copy of its conversations' state and returns the changes. Only one job handles a conversation at a time,
so the verdicts, their order and the state are the same as with a single process.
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
_TASKS_PER_JOB = 4  # in each round; several, so that the other jobs still have work while one task is slow
_FAST_ROWS_PER_TASK = 16  # with no model, one row costs less to judge than to send to a job
_CHARACTERS_PER_JOB = 2**21  # in each round
_MESSAGE_OVERHEAD, _TOKEN_OVERHEAD = 200, 100  # estimated sizes, in characters


class Done(NamedTuple):
    verdicts: list[Verdict]
    seconds: list[float]  # of each answer
    skipped: list[bool]
    changes: dict[bytes, bytes]


_Pending = dict[str, Future[dict[str, list[Done]]]]  # both dicts are keyed by conversation id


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
        self._rows_per_round = count * _TASKS_PER_JOB * (_FAST_ROWS_PER_TASK if settings.fast else 1)
        self._unrelated_children = set(multiprocessing.active_children())
        # A fork would inherit RocksDB's threads in whatever state they were.
        self._pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _init_job, (settings,))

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
            for child in set(multiprocessing.active_children()) - self._unrelated_children:
                child.kill()
        self._pool.shutdown(cancel_futures=True)
        if kind is BrokenProcessPool:
            raise DoubtlineError("a job was killed, perhaps for memory; use fewer --jobs, and --state to resume")

    def judge(self, rows: Iterable[Row], store: StateStore) -> Iterator[tuple[Row, Done]]:
        """Yields results in the order of `rows`. The caller must commit each result before it asks for the next."""
        before: list[Row] = []
        pending: _Pending = {}
        for batch in self._rounds(rows):
            by_id: dict[str, list[Row]] = {}
            for row in batch:
                by_id.setdefault(row[0].conversation_id, []).append(row)
            waiting = {chat_id: by_id.pop(chat_id) for chat_id in list(by_id) if chat_id in pending}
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
            if len(batch) >= self._rows_per_round or size >= self._count * _CHARACTERS_PER_JOB:
                yield batch
                batch, size = [], 0
        yield batch

    def _submit(self, by_id: dict[str, list[Row]], store: StateStore) -> _Pending:
        chat_ids = list(by_id)
        pending: _Pending = {}
        task_size = -(-len(chat_ids) // (self._count * _TASKS_PER_JOB)) or 1
        for first in range(0, len(chat_ids), task_size):
            task = {chat_id: by_id[chat_id] for chat_id in chat_ids[first : first + task_size]}
            tables = store.lend(key for rows in task.values() for row in rows for key in rows_read(row))
            pending |= dict.fromkeys(task, self._pool.submit(_judge, task, tables))
        return pending


def _size(message: Message) -> int:
    texts = message.content, *message.alternatives, *(each.text for each in message.context or ())
    tokens = sum(1 + len(token.top) for token in message.logprobs)
    return _MESSAGE_OVERHEAD + sum(map(len, texts)) + _TOKEN_OVERHEAD * tokens


def _collect(rows: list[Row], pending: _Pending) -> Iterator[tuple[Row, Done]]:
    for row in rows:
        chat_id = row[0].conversation_id
        yield row, pending[chat_id].result()[chat_id].pop(0)


# The code below runs in the job processes.

_settings: Detection


def _init_job(settings: Detection) -> None:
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
    return {chat_id: [_judge_row(engine, row) for row in rows] for chat_id, rows in task.items()}


def _judge_row(engine: Engine, row: Row) -> Done:
    skipped = skipped_of(engine, row)
    answers = list(timed(engine.answers(row)))
    verdicts = [verdict for revisions, _ in answers for verdict in revisions]
    return Done(verdicts, [seconds for _, seconds in answers], skipped, engine.store.settle())
