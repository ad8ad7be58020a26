"""Reads a policy or alert rules again when their files change, so that a service needs no restart."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from prometheus_client import Gauge

from doubtline.connectors.settings import FileReader, read_file, read_policy
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.policy import Policy

log = logging.getLogger("doubtline")

Config = TypeVar("Config")
_POLL_SECONDS = 1.0
_VALID = Gauge("doubtline_config_valid", "0 while a changed file is refused and the old one is in force.", ["config"])


class Reloader(Generic[Config]):
    """Polls file contents, because file events miss network mounts and the symlinks that Kubernetes swaps."""

    def __init__(
        self,
        name: str,
        path: Path,
        read: Callable[[Path, FileReader], Config],
        current: Config,
        use: Callable[[Config], None],
    ) -> None:
        """`read` opens every file through the reader that it is given. `use` may refuse with a `DoubtlineError`."""
        self._name, self._path, self._read, self._current, self._use = name, path, read, current, use
        self._loaded: dict[Path, bytes | None] = {}  # the files as they were at the last attempt to load them
        self._polled: dict[Path, bytes | None] = {path: None}
        self._is_refused = False
        _VALID.labels(name).set(1)

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(_POLL_SECONDS):
            self.poll()

    def poll(self) -> None:
        """A half-written file can be valid, so a change counts only when two polls in a row see the same contents."""
        before, self._polled = self._polled, {each: _contents(each) for each in self._polled}
        if self._polled != before or self._polled == self._loaded:
            return
        opened: dict[Path, bytes | None] = {}

        def read_noting(path: Path, parse: Callable[[str], Any]) -> Any:
            opened[path] = _contents(path)
            return read_file(path, parse)

        try:
            config = self._read(self._path, read_noting)
            self._polled = {path: _contents(path) for path in opened}
            if not self._polled.items() <= before.items():
                return  # a file changed while it was being read, or is new and has not been polled twice
            if config != self._current:
                _refuse_if_empty(opened)
                self._use(config)
        except Exception as error:  # nothing in a file may stop the service, or end the reloading
            cause = error if isinstance(error, DoubtlineError) else f"{self._path}: {error!r}"
            log.error("Refused the change, and kept the old %s in force: %s", self._name, cause)
            self._is_refused = True
        else:
            if config != self._current or self._is_refused:
                log.info("Reloaded the %s from %s", self._name, self._path)
            self._current, self._is_refused = config, False
        self._loaded = self._polled = opened
        _VALID.labels(self._name).set(not self._is_refused)


def _refuse_if_empty(files: dict[Path, bytes | None]) -> None:
    """An empty file is valid, but it is also what a failed copy or a full disk leaves."""
    for path, contents in files.items():
        if contents == b"":
            raise DoubtlineError(f"{path} is empty; if that is meant, put a comment in it")


def _contents(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def can_reload(path: Path | None) -> bool:
    """A pipe, as in `--policy <(command)`, can be read only once."""
    return path is not None and path.is_file()


def follow_policy(path: Path | None, current: Policy, use: Callable[[Policy], None]) -> None:
    """Calls `use` with each new policy, from a background thread, until the process ends."""
    if path and can_reload(path):
        reloader = Reloader("policy", path, read_policy, current, use)
        threading.Thread(target=reloader.run, args=[threading.Event()], name="doubtline-policy", daemon=True).start()
