"""Runs checks on a few threads, each until its deadline, and estimates how long a new check would wait."""

import hashlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from cachetools import LRUCache

from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.ports.verifier import Pair, Prediction, Verifier

_THREADS = 4  # so that one long check does not hold up the short ones
_PAIRS_AT_ONCE = 4  # The deadline is checked between turns at the model.
_CACHED_PREDICTIONS = 2048  # a few KB each; enough for all open streams, whose last check repeats every claim
_SMOOTHING = 0.2  # the weight of the newest task in the moving average of task times
_task = threading.local()


def check_time() -> None:
    """Raises if this thread's deadline has passed. Checks call it, since a thread cannot be stopped from outside."""
    if time.monotonic() > _task.deadline:
        raise TimeoutError("the time is up")


class SharedVerifier:
    """Lets threads take turns at the model, a few pairs at a time, and caches recent predictions."""

    def __init__(self, model: Verifier) -> None:
        self._model, self._lock = model, threading.Lock()
        self.identity, self.is_trained = model.identity, model.is_trained
        self._multilingual: Future[SharedVerifier | None] | None = None
        self._cache: LRUCache[bytes, Prediction] = LRUCache(_CACHED_PREDICTIONS)
        self._cache_lock = threading.Lock()

    def read(self, pairs: Sequence[Pair]) -> list[Prediction]:
        return self._cached("read", self._model.read, pairs)

    def skim(self, pairs: Sequence[Pair]) -> list[Prediction]:
        return self._cached("skim", self._model.skim, pairs)

    def multilingual(self) -> "SharedVerifier | None":
        """Loads the multilingual model in a thread, because first use may download it and checks must not wait long."""
        with self._cache_lock:
            loading = self._multilingual
            if loading is None or (loading.done() and loading.exception()):
                loading = self._multilingual = Future()
                threading.Thread(target=self._load_multilingual, args=[loading], daemon=True).start()
        try:
            return loading.result(max(0, _task.halfway - time.monotonic()))
        except TimeoutError:
            raise DoubtlineError("the multilingual model is still loading") from None

    def _load_multilingual(self, loading: "Future[SharedVerifier | None]") -> None:
        try:
            model = self._model.multilingual()
            loading.set_result(SharedVerifier(model) if model else None)
        except Exception as error:  # passed on to the checks that are waiting
            loading.set_exception(error)

    def _cached(
        self, depth: str, run: Callable[[Sequence[Pair]], list[Prediction]], pairs: Sequence[Pair]
    ) -> list[Prediction]:
        keys = [hashlib.sha256(ascii((depth, pair)).encode()).digest() for pair in pairs]  # so that no text is kept
        with self._cache_lock:
            readings = {key: self._cache[key] for key in keys if key in self._cache}
        new = {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in readings}
        readings.update(zip(new, self._in_turns(run, list(new.values())), strict=True))
        with self._cache_lock:
            self._cache.update(readings)
        return [readings[key] for key in keys]

    def _in_turns(self, run: Callable[[Sequence[Pair]], list[Prediction]], pairs: Sequence[Pair]) -> list[Prediction]:
        readings = []
        for first in range(0, len(pairs), _PAIRS_AT_ONCE):
            with self._lock:
                check_time()
                readings += run(pairs[first : first + _PAIRS_AT_ONCE])
            time.sleep(0)  # or this thread would take the lock straight back
        return readings


class Workers:
    def __init__(self, usual_seconds: float, threads: int = _THREADS) -> None:
        self._pool, self._threads = ThreadPoolExecutor(threads, "doubtline-guard"), threads
        self._lock = threading.Lock()
        self._pending, self._usual = 0, usual_seconds
        self._deadlines: dict[int, float] = {}  # by thread, of the work that is running

    @property
    def backlog(self) -> float:
        """Roughly the seconds for which a new task would wait."""
        return self._pending * self._usual if self._pending >= self._threads else 0.0

    @property
    def is_stuck(self) -> bool:
        """Whether every thread is still running a task that is past its deadline."""
        return sum(each < time.monotonic() for each in list(self._deadlines.values())) >= self._threads

    def submit(self, work: Callable[[], None], deadline: float) -> Future[None]:
        def run() -> None:
            _task.deadline, began = deadline, time.monotonic()
            _task.halfway = (began + deadline) / 2
            check_time()
            self._deadlines[threading.get_ident()] = deadline
            try:
                work()
            finally:
                del self._deadlines[threading.get_ident()]
                seconds = (time.monotonic() - began) / max(1, min(self._pending, self._threads))
                self._usual += _SMOOTHING * (seconds - self._usual)

        self._count(1)
        future = self._pool.submit(run)
        future.add_done_callback(lambda _: self._count(-1))
        return future

    def _count(self, change: int) -> None:
        with self._lock:
            self._pending += change

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
