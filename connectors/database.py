"""A service's SQLite file: stamped with its format, durable at each commit, and usable from any thread."""

import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from doubtline.schemas.errors import DoubtlineError

Connection = sqlite3.Connection
_BUSY_SECONDS = 30  # how long to wait for another connection's lock
_SCRUB_BUSY_MILLISECONDS = 200
_STEPS_PER_DEADLINE_CHECK = 1_000_000  # SQLite instructions
# The next offset of each partition, for a service that consumes Kafka topics.
OFFSETS_TABLE = "CREATE TABLE offsets (topic TEXT, part INTEGER, next INTEGER NOT NULL, PRIMARY KEY (topic, part))"


class Database:
    def __init__(self, path: Path, service: str, migrations: Sequence[str]) -> None:
        """Format N is the result of the first N `migrations`. Never change a script after its release."""
        self.path = path
        self.must_scrub = True  # the last run may have deleted rows, and stopped before it called `scrub`
        self._per_thread = threading.local()
        self._write_lock = threading.Lock()  # SQLite's own wait would let a busy consumer starve a moderator
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not path.exists():
            path.touch(mode=0o600)
        application_id = zlib.crc32(f"doubtline {service}".encode()) >> 1
        with self.write() as db:
            stored_id = db.execute("PRAGMA application_id").fetchone()[0]
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if stored_id != application_id and db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise DoubtlineError(f"{path} is not a database of `doubtline {service}`")
            if version > len(migrations):
                raise DoubtlineError(f"{path} has format {version}; this release reads format {len(migrations)}")
            for script in migrations[version:]:
                for statement in script.split(";\n"):  # executescript would commit halfway
                    db.execute(statement)
            if version < len(migrations):
                db.execute(f"PRAGMA application_id = {application_id}")
                db.execute(f"PRAGMA user_version = {len(migrations)}")
        self._connection().execute("PRAGMA journal_mode = WAL")

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._write_lock, self._transaction("IMMEDIATE") as db:
            yield db

    @contextmanager
    def read(self, seconds: float = 30) -> Iterator[Connection]:
        """Opens a read transaction, which sees one snapshot and blocks no writer."""
        deadline = time.monotonic() + seconds
        with self._transaction("DEFERRED") as db:
            db.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_PER_DEADLINE_CHECK)
            try:
                yield db
            finally:
                db.set_progress_handler(None, 0)

    def scrub(self) -> None:
        """Empties SQLite's write-ahead log, which still holds deleted rows. An open reader can delay that."""
        if self.must_scrub:
            with self._write_lock:
                db = self._connection()
                db.execute(f"PRAGMA busy_timeout = {_SCRUB_BUSY_MILLISECONDS}")
                self.must_scrub = bool(db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
                db.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")

    @contextmanager
    def _transaction(self, kind: str) -> Iterator[Connection]:
        try:
            with self._connection() as db:
                db.execute(f"BEGIN {kind}")
                yield db
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", None) == "SQLITE_INTERRUPT":
                raise DoubtlineError("the query took too long; narrow it") from error
            raise DoubtlineError(f"{self.path}: {error}") from error

    def _connection(self) -> Connection:
        db: Connection | None = getattr(self._per_thread, "db", None)
        if db is None:
            db = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)
            db.row_factory = sqlite3.Row
            for pragma in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
                db.execute(f"PRAGMA {pragma}")
            self._per_thread.db = db
        return db
