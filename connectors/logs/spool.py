"""Keeps the pieces of conversations in a temporary database, and gives them back grouped and in order."""

import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from doubtline.connectors.logs.records import ConversationPiece, Rejected
from doubtline.schemas.errors import DoubtlineError

_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE bodies (number INTEGER PRIMARY KEY, body BLOB);
    CREATE TABLE pieces (
        number INTEGER PRIMARY KEY, kind, unit, time, length, size, response_id, ends, follows, doubted_in
    );
    CREATE TABLE units (unit PRIMARY KEY, conversation) WITHOUT ROWID;
    CREATE TABLE ends (digest, conversation, is_taken);
    CREATE INDEX ends_by_digest ON ends (digest, is_taken);
    CREATE TABLE seen (digest PRIMARY KEY) WITHOUT ROWID;
"""


class Checked(NamedTuple):
    """A validated piece, with the digests by which it is linked to others."""

    piece: ConversationPiece
    answers: Sequence[str] = ()
    ends: str | None = None  # the digest of its answer and the turn before that answer
    follows: str | None = None  # the same for the last answer in its history, or the id of the response before


class PieceSpool:
    def __init__(self) -> None:
        # With no name, SQLite keeps 2 MB in memory and the rest in a file that is already unlinked.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def _run(self, statement: str, *values: Any) -> sqlite3.Cursor:
        try:
            return self._db.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise DoubtlineError(f"cannot group the logs on disk: {error}; set TMPDIR to a folder with room") from None

    def has_seen(self, digest: str) -> bool:
        return bool(self._run("SELECT 1 FROM seen WHERE digest = ?", digest).fetchone())

    def see(self, digest: str) -> bool:
        """Notes a digest, and returns whether it is new."""
        return self._run("INSERT OR IGNORE INTO seen VALUES (?)", digest).rowcount > 0

    def add(self, checked: Checked, size: int) -> None:
        piece = checked.piece
        if piece.session is not None:
            self._run("INSERT OR IGNORE INTO units VALUES (?, ?)", piece.unit, piece.session)
        if piece.kind == "session":
            return
        number = self._run("INSERT INTO bodies VALUES (NULL, ?)", pickle.dumps(piece)).lastrowid
        time = None if piece.kind == "said" else piece.time  # `assembly` sorts "said" pieces in memory
        links = piece.response_id, checked.ends, checked.follows, piece.doubted_in
        row = number, piece.kind, piece.unit, time, len(piece.inputs), size, *links
        self._run("INSERT INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)
        for digest in checked.answers:
            self.see(digest)

    def settle(self, notes: Counter[str]) -> Iterator[Rejected]:
        """Once all pieces are in: drops those that cannot be used, and gives every unit its conversation."""
        self._run("CREATE INDEX pieces_by_unit ON pieces (unit, kind, time)")
        doubted = "SELECT doubted_in FROM pieces WHERE doubted_in NOT NULL GROUP BY 1"
        for (name,) in self._run(f"{doubted} HAVING count(*) > 1 AND count(*) = count(DISTINCT unit)").fetchall():
            self._run("DELETE FROM pieces WHERE doubted_in = ?", name)
            yield Rejected(
                name,
                "no two messages have the same id, so it does not name their conversation; "
                "say --columns id=COLUMN, or --columns id= if the file is one conversation",
            )
        self._keep_one_summary()
        # Batches reuse ids such as request-1, and an answer must never be checked against another's prompt.
        unmatched = self._run(
            """DELETE FROM pieces WHERE kind = 'prompt' AND unit IN (
                SELECT unit FROM pieces GROUP BY unit HAVING sum(kind = 'prompt') > 0 AND (
                    sum(kind = 'prompt') > 1
                    OR count(DISTINCT CASE kind WHEN 'call' THEN coalesce(response_id, 0) END) != 1
                )
            )"""
        ).rowcount
        if unmatched:
            notes["Requests left out, since their custom_id or other id has no answer or is used twice"] += unmatched
        self._order_chains()
        self._link()

    def _order_chains(self) -> None:
        """A request that names a previous response has no history to sort by, so `length` is set from its depth."""
        self._run("CREATE TABLE chain (id PRIMARY KEY, previous, depth) WITHOUT ROWID")
        self._run("INSERT OR IGNORE INTO chain SELECT response_id, follows, 0 FROM pieces WHERE response_id NOT NULL")
        self._run("CREATE INDEX chain_by_previous ON chain (previous)")
        self._run(
            """WITH RECURSIVE depths (id, depth) AS (
                SELECT id, 0 FROM chain WHERE previous IS NULL OR previous NOT IN (SELECT id FROM chain)
                UNION ALL SELECT chain.id, depths.depth + 1 FROM depths JOIN chain ON previous = depths.id
            ) UPDATE chain SET depth = depths.depth FROM depths WHERE depths.id = chain.id AND depths.depth > 0"""
        )
        self._run("UPDATE pieces SET length = 1e6 + depth FROM chain WHERE id = response_id AND depth > 0")

    def _keep_one_summary(self) -> None:
        """Keeps a unit's first summary only if the unit has no call, and orders it last, after the retrievals."""
        same = "FROM pieces AS other WHERE other.unit = pieces.unit"
        self._run(
            f"""DELETE FROM pieces WHERE kind = 'summary' AND (
                EXISTS (SELECT 1 {same} AND kind = 'call')
                OR number != (SELECT number {same} AND kind = 'summary' ORDER BY time, number LIMIT 1)
            )"""
        )
        self._run(f"UPDATE pieces SET time = (SELECT max(time) {same}) WHERE kind = 'summary'")

    def _link(self) -> None:
        """A unit with no session joins the conversation whose answer it resends, or else starts a new conversation."""
        for unit, *ends, follows in self._run(
            "SELECT unit, response_id, ends, follows FROM pieces WHERE ends NOT NULL ORDER BY time, length, number"
        ):
            known = self._run("SELECT conversation FROM units WHERE unit = ?", unit).fetchone()
            if not known:
                # Many conversations open with the same words, so prefer a match that is not yet continued.
                parent = self._run(
                    "SELECT conversation, rowid FROM ends WHERE digest = ? ORDER BY is_taken LIMIT 1", follows
                ).fetchone()
                if parent:
                    self._run("UPDATE ends SET is_taken = 1 WHERE rowid = ?", parent[1])
                known = parent or (unit,)
                self._run("INSERT INTO units VALUES (?, ?)", unit, known[0])
            for digest in filter(None, ends):
                self._run("INSERT INTO ends VALUES (?, ?, 0)", digest, known[0])

    def groups(self) -> Iterator[tuple[str, Iterator[tuple[ConversationPiece, int]]]]:
        """Each conversation's pieces and their sizes, in the order in which the conversations first appeared."""
        rows = self._run(
            """SELECT name, number, size FROM (
                SELECT *, coalesce(conversation, unit) AS name FROM pieces LEFT JOIN units USING (unit)
            ) ORDER BY min(number) OVER (PARTITION BY name),
                kind != 'prompt', time, kind != 'retrieval', kind != 'reranking', length, number"""
        )
        for name, group in groupby(rows, lambda row: row[0]):
            yield name, ((self._body(number), size) for _, number, size in group)

    def _body(self, number: int) -> ConversationPiece:
        piece: ConversationPiece = pickle.loads(
            self._run("SELECT body FROM bodies WHERE number = ?", number).fetchone()[0]
        )
        return piece
