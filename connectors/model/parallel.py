"""Shares the machine's cores among the pairs that the verifier reads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Threads share one pair's work badly, so cores go to other pairs first. Each running pair takes its own memory.
PAIRS_AT_ONCE = min(_CORES, 4)
RUNTIME_THREADS = 1 + min(_CORES - PAIRS_AT_ONCE, 7)  # ONNX Runtime gets the spare cores, and counts its caller as one


def map_in_threads(task: Callable[[T], T], items: Sequence[T], threads: int) -> list[T]:
    """The caller is one of the threads. An executor would hang after a fork, and stop with the main thread."""
    results: list[Future[T]] = [Future() for _ in items]
    waiting = zip(items, results, strict=True)

    def work() -> None:
        for item, result in waiting:
            try:
                result.set_result(task(item))
            except Exception as error:  # raised again in the caller
                result.set_exception(error)

    try:
        for _ in range(min(threads, len(items)) - 1):
            threading.Thread(target=work, name="verifier").start()
        work()
    finally:
        deque(waiting, maxlen=0)  # after Ctrl-C, the other threads should find nothing more to do
    return [each.result() for each in results]
