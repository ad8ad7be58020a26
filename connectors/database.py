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
# For a database that follows topics.
OFFSETS_TABLE = "CREATE TABLE offsets (topic TEXT, part INTEGER, next INTEGER NOT NULL, PRIMARY KEY (topic, part))"


class Database:
    def __init__(self, path: Path, service: str, migrations: Sequence[str]) -> None:
        """Format N is the first N scripts. A released script never changes."""
        self.path = path
        self.must_scrub = True  # the last run may have ended between an erasure and its scrub
        self._own = threading.local()
        self._writing = threading.Lock()  # SQLite's own wait would let a busy consumer starve a moderator
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not path.exists():
            path.touch(mode=0o600)
        mark = zlib.crc32(f"doubtline {service}".encode()) >> 1
        with self.write() as db:
            found, version = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
            if found != mark and db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise DoubtlineError(f"{path} is not a database of `doubtline {service}`")
            if version > len(migrations):
                raise DoubtlineError(f"{path} has format {version}; this release reads format {len(migrations)}")
            for script in migrations[version:]:
                for statement in script.split(";\n"):  # executescript would commit halfway
                    db.execute(statement)
            if version < len(migrations):
                db.execute(f"PRAGMA application_id = {mark}")
                db.execute(f"PRAGMA user_version = {len(migrations)}")
        self._connection().execute("PRAGMA journal_mode = WAL")

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._writing, self._transaction("IMMEDIATE") as db:
            yield db

    @contextmanager
    def read(self, seconds: float = 30) -> Iterator[Connection]:
        """Opens a read transaction, which sees one snapshot and blocks no writer."""
        deadline = time.monotonic() + seconds
        with self._transaction("DEFERRED") as db:
            db.set_progress_handler(lambda: time.monotonic() > deadline, 1_000_000)
            try:
                yield db
            finally:
                db.set_progress_handler(None, 0)

    def scrub(self) -> None:
        """Empties SQLite's write-ahead log, which still holds deleted rows. An open reader can delay that."""
        if self.must_scrub:
            with self._writing:
                db = self._connection()
                db.execute("PRAGMA busy_timeout = 200")
                self.must_scrub = bool(db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
                db.execute("PRAGMA busy_timeout = 30000")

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
        db: Connection | None = getattr(self._own, "db", None)
        if db is None:
            db = sqlite3.connect(self.path, timeout=30, isolation_level=None)
            db.row_factory = sqlite3.Row
            for pragma in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
                db.execute(f"PRAGMA {pragma}")
            self._own.db = db
        return db
