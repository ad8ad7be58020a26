"""Runs a service's loops side by side, and ends the service when any of them fails."""

import fcntl
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from doubtline.schemas.errors import DoubtlineError

Loop = Callable[[threading.Event], None]


def run_together(loops: Iterable[Loop], stop: threading.Event) -> list[threading.Thread]:
    """Returns on SIGINT or SIGTERM without waiting for the loops, since each is safe to kill at any point."""
    failures: list[BaseException] = []

    def guarded(loop: Loop) -> None:
        try:
            loop(stop)
        except BaseException as error:
            if not stop.is_set():
                failures.append(error)
        stop.set()

    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: threading.Thread(target=stop.set).start())  # the handler must take no lock
    threads = [threading.Thread(target=guarded, args=[loop], daemon=True) for loop in loops]
    for thread in threads:
        thread.start()
    stop.wait()
    if failures:
        raise failures[0]
    return threads


@contextmanager
def sole_user(database: Path, command: str) -> Iterator[None]:
    """Locks the database for this process. Two services on one database would each send everything."""
    with database.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DoubtlineError(f"another `doubtline {command}` is using {database}") from None
        yield
