"""Keeps each of `up`'s services running in a process of its own."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping

from doubtline.connectors.retries import backoff
from doubtline.schemas.errors import DoubtlineError

_START_UP_SECONDS = 120.0  # a service that cannot run this early is taken to have bad settings
_STOP_SECONDS = 40
_MAX_BACKOFF_SECONDS = 60
_STEADY_SECONDS = 600  # After a service has run this long, its earlier stops no longer delay a restart.

Start = Callable[[], subprocess.Popen[str]]


class Supervisor:
    def __init__(self, starts: Mapping[str, Start], clock: Callable[[], float] = time.monotonic) -> None:
        self._starts, self._clock, self._began = starts, clock, clock()
        self._running: dict[str, subprocess.Popen[str]] = {}
        self._starting = threading.Lock()

    def keep_running(self, name: str, stop: threading.Event) -> None:
        """Restarts one service whenever it stops. The others keep running, so the alerts can report it."""
        failures = 0
        while True:
            started = self._clock()
            with self._starting:
                if stop.is_set():
                    return
                process = self._running[name] = self._starts[name]()
            with process:
                for line in process.stdout or ():
                    print_line(name, line.rstrip())
            if stop.wait(0.5):  # Ctrl-C reaches the services too
                return
            failures = 1 if self._clock() - started > _STEADY_SECONDS else failures + 1
            if process.returncode == 2 and failures == 1 and self._clock() - self._began < _START_UP_SECONDS:
                raise DoubtlineError(f"the {name} could not start, so the rest were stopped too")
            print_line("up", f"The {name} stopped with status {process.returncode}, and will be started again.")
            stop.wait(backoff(failures, _MAX_BACKOFF_SECONDS))

    def end_all(self) -> None:
        """Ends the services in the order in which they were given."""
        with self._starting:
            for process in (self._running[name] for name in self._starts if name in self._running):
                process.terminate()
                try:
                    process.wait(_STOP_SECONDS)
                except subprocess.TimeoutExpired:
                    process.kill()


def print_line(name: str, line: str) -> None:
    sys.stderr.write(f"{name:7}| {line}\n")
    sys.stderr.flush()
