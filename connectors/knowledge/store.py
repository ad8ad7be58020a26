"""The store's SQLite file: its chunks, and a consistent view of them for each check."""

import hashlib
import logging
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from doubtline.connectors.database import OFFSETS_TABLE, Connection, Database
from doubtline.connectors.identifiers import DIGEST_BYTES
from doubtline.connectors.knowledge.files import Chunk
from doubtline.connectors.knowledge.index import Embedder, Index, searchable
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.ports.knowledge import START, Hit, KnowledgeSnapshot

log = logging.getLogger("doubtline")

_FORMAT_1 = f"""
{OFFSETS_TABLE};
CREATE TABLE contents (digest TEXT NOT NULL);
INSERT INTO contents VALUES ('');
CREATE TABLE files (path TEXT PRIMARY KEY, digest TEXT NOT NULL, chunks INTEGER NOT NULL);
CREATE TABLE chunks (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, path TEXT NOT NULL REFERENCES files ON DELETE CASCADE,
    heading TEXT NOT NULL, text TEXT NOT NULL
);
CREATE INDEX chunks_by_id ON chunks (id);
CREATE INDEX chunks_by_path ON chunks (path);
CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = 'porter unicode61 remove_diacritics 2', columnsize = 0);
CREATE TABLE vectors (
    chunk INTEGER PRIMARY KEY REFERENCES chunks ON DELETE CASCADE, model TEXT NOT NULL, vector BLOB NOT NULL
);
CREATE TABLE feedback (
    number INTEGER PRIMARY KEY, answer BLOB NOT NULL UNIQUE, time REAL, revision INTEGER NOT NULL,
    lessons BLOB NOT NULL, review_revision INTEGER NOT NULL, outcome TEXT NOT NULL, is_new INTEGER NOT NULL
);
CREATE TABLE versions (version INTEGER PRIMARY KEY, time REAL, digest TEXT NOT NULL);
INSERT INTO versions VALUES (0, NULL, '');
CREATE TABLE q_values (
    id TEXT, version INTEGER, value REAL NOT NULL, answers INTEGER NOT NULL, blamed INTEGER NOT NULL,
    confirmed INTEGER NOT NULL, PRIMARY KEY (id, version)
) WITHOUT ROWID
"""
_VECTORS_AT_ONCE = 200  # in one transaction, so that an interrupted run keeps most of its work


class KnowledgeStore:
    def __init__(self, path: Path, embedder: Embedder | None = None, version: int | None = None) -> None:
        """`version` of the Q-values is by default the latest."""
        self.database = Database(path, "knowledge", [_FORMAT_1])
        self._embedder, self._version = embedder, version
        self._index: tuple[str, Index] | None = None
        self._indexing = threading.Lock()
        self._trouble = ""
        with self.database.read() as db:
            [latest] = db.execute("SELECT max(version) FROM versions").fetchone()
        if version is not None and version > latest:
            raise DoubtlineError(f"{path} has no version {version} of its Q-values; the latest is {latest}")

    def put(self, path: str, chunks: Sequence[Chunk]) -> bool:
        """Replaces the file's chunks in one transaction. Returns False if the same chunks are already stored."""
        digest = hashlib.sha256(repr([tuple(each) for each in chunks]).encode()).hexdigest()
        with self.database.write() as db:
            if db.execute("SELECT 1 FROM files WHERE path = ? AND digest = ?", [path, digest]).fetchone():
                return False
            query = "SELECT heading, text, model, vector FROM chunks JOIN vectors ON chunk = number WHERE path = ?"
            vectors = {row[:2]: row[2:] for row in map(tuple, db.execute(query, [path]))}
            self._delete(db, path)
            db.execute("INSERT INTO files VALUES (?, ?, ?)", [path, digest, len(chunks)])
            for chunk in chunks:
                row = [chunk.id, path, chunk.heading, chunk.text]
                number = db.execute("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
                words = " ".join(searchable(f"{chunk.heading}\n{chunk.text}"))
                db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", [number, words])
                if known := vectors.get(chunk[1:]):
                    db.execute("INSERT INTO vectors VALUES (?, ?, ?)", [number, *known])
            _record_change(db, digest)
        return True

    def remove(self, paths: Sequence[str]) -> None:
        with self.database.write() as db:
            for path in paths:
                self._delete(db, path)
            db.execute("INSERT INTO words (words) VALUES ('optimize')")  # or the index would keep the words
            _record_change(db, "removed")
        self.database.scrub()

    def _delete(self, db: Connection, path: str) -> None:
        db.execute("DELETE FROM words WHERE rowid IN (SELECT number FROM chunks WHERE path = ?)", [path])
        db.execute("DELETE FROM files WHERE path = ?", [path])

    def files(self) -> dict[str, int]:
        """Each stored file, with its number of chunks."""
        with self.database.read() as db:
            return dict(map(tuple, db.execute("SELECT path, chunks FROM files ORDER BY path")))

    def lacking_vectors(self, embedder: Embedder) -> list[int]:
        with self.database.read() as db:
            query = "SELECT number FROM chunks LEFT JOIN vectors ON chunk = number WHERE model IS NOT ?"
            return [number for (number,) in db.execute(query, [embedder.identity])]

    def embed(self, numbers: Sequence[int], embedder: Embedder) -> Iterator[int]:
        """Embeds the chunks that have no vector. Yields counts, to show progress."""
        try:
            for first in range(0, len(numbers), _VECTORS_AT_ONCE):
                batch = numbers[first : first + _VECTORS_AT_ONCE]
                with self.database.read() as db:
                    rows = db.execute(f"SELECT * FROM chunks WHERE number IN ({','.join('?' * len(batch))})", batch)
                    texts = {row["number"]: f"{row['heading']}\n{row['text']}" for row in rows}
                vectors = [
                    (embedder.identity, embedder.embed(text).tobytes(), number) for number, text in texts.items()
                ]
                with self.database.write() as db:
                    db.executemany("REPLACE INTO vectors SELECT number, ?, ? FROM chunks WHERE number = ?", vectors)
                    _record_change(db, embedder.identity)
                yield first + len(batch)
        finally:
            self.database.scrub()

    @contextmanager
    def snapshot(self) -> Iterator[KnowledgeSnapshot]:
        """A consistent view of the store. If the store cannot be read, the rest of a check still runs."""
        with ExitStack() as stack:
            try:
                db = stack.enter_context(self.database.read(seconds=float("inf")))
                query = "SELECT contents.digest, version, versions.digest FROM contents, versions WHERE version = "
                query += "coalesce(?, (SELECT max(version) FROM versions))"
                snapshot = _StoreSnapshot(self, db, *db.execute(query, [self._version]).fetchone())
            except (DoubtlineError, sqlite3.Error) as error:
                self.complain(error)
                snapshot = _StoreSnapshot(self, None, "unreadable", 0, "")
            yield snapshot

    def index(self, db: Connection, contents: str) -> Index:
        with self._indexing:
            if self._index is None or self._index[0] != contents:
                self._index = None  # so that two sets of vectors are not in memory at once
                self._index = contents, Index(db, self._embedder)
            return self._index[1]

    def complain(self, error: Exception) -> None:
        if str(error) != self._trouble:
            log.warning("The knowledge store %s failed: %s", self.database.path, error)
        self._trouble = str(error)

    @property
    def searches_by(self) -> str:
        return self._embedder.identity if self._embedder else "words"


def _record_change(db: Connection, how: str) -> None:
    """Chains each change into the digest, since the order of adding files breaks ties between chunks."""
    [before] = db.execute("SELECT digest FROM contents").fetchone()
    db.execute(
        "UPDATE contents SET digest = ?", [hashlib.sha256(f"{before} {how}".encode()).digest()[:DIGEST_BYTES].hex()]
    )


@dataclass(frozen=True)
class _StoreSnapshot:
    store: KnowledgeStore
    db: Connection | None
    contents: str
    version: int
    values: str

    @property
    def identity(self) -> str:
        return f"{self.contents} {self.store.searches_by} {self.version} {self.values}"

    def search(self, queries: Sequence[str], count: int) -> list[list[Hit]]:
        if self.db is None:
            raise DoubtlineError(f"{self.store.database.path} cannot be read")
        try:
            shortlists = self.store.index(self.db, self.contents).shortlists(self.db, queries)
            return [self._ranked(self.db, each)[:count] for each in shortlists]
        except sqlite3.Error as error:
            self.store.complain(error)
            raise DoubtlineError(f"{self.store.database.path}: {error}") from error

    def _ranked(self, db: Connection, relevance: dict[int, float]) -> list[Hit]:
        rows = db.execute(
            "SELECT number, id, path, heading, text, coalesce((SELECT value FROM q_values WHERE id = chunks.id AND "
            "version <= ? ORDER BY version DESC LIMIT 1), ?) "
            f"FROM chunks WHERE number IN ({','.join('?' * len(relevance))}) ORDER BY number",
            [self.version, START, *relevance],
        )
        hits = [
            Hit(name, file, heading, text, round(relevance[number], 4), q)
            for number, name, file, heading, text, q in rows
        ]
        return sorted(hits, key=lambda each: -each.relevance * (1 + each.q_value))
