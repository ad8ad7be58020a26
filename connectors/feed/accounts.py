"""Moderators, their sessions and their API tokens. Only hashes are stored."""

import hashlib
import math
import re
import secrets
import threading
import time
import unicodedata
from collections.abc import Callable
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from cachetools import TTLCache

from doubtline.connectors.database import Connection, Database
from doubtline.schemas.errors import DoubtlineError

SESSION_SECONDS = 7 * 86400
_NAME = re.compile(r"\w[\w.@+-]{0,63}")
_SHORTEST_PASSWORD, LONGEST = 8, 1024
_HASHER = PasswordHasher()


class Accounts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def set_password(self, name: str, password: str) -> None:
        """Adds the user, or changes their password and ends their sessions."""
        if not _NAME.fullmatch(name):
            raise DoubtlineError("a name has up to 64 letters, digits and . @ + - _, and starts with a letter or digit")
        if not _SHORTEST_PASSWORD <= len(password) <= LONGEST:
            raise DoubtlineError(f"a password has from {_SHORTEST_PASSWORD} to {LONGEST:,} characters")
        hashed = _HASHER.hash(_normalised(password))
        with self._database.write() as db:
            db.execute("INSERT INTO users VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET password = ?2", [name, hashed])
            db.execute("UPDATE access SET needs_login = 1")
            db.execute("DELETE FROM keys WHERE user = ? AND kind = 'session'", [self._stored_name(db, name)])

    def remove(self, name: str) -> None:
        with self._database.write() as db:
            db.execute("DELETE FROM users WHERE name = ?", [self._stored_name(db, name)])

    def tokens_by_user(self) -> dict[str, int]:
        with self._database.read() as db:
            query = (
                "SELECT name, (SELECT count(*) FROM keys WHERE user = name AND kind = 'token') FROM users ORDER BY 1"
            )
            return dict(map(tuple, db.execute(query)))

    def exist(self) -> bool:
        with self._database.read() as db:
            return db.execute("SELECT 1 FROM users").fetchone() is not None

    def needs_login(self) -> bool:
        """True once a user has been added. It stays true if the last user is removed."""
        with self._database.read() as db:
            return bool(db.execute("SELECT needs_login FROM access").fetchone()[0])

    def open_to_this_machine(self) -> None:
        with self._database.write() as db:
            if db.execute("SELECT 1 FROM users").fetchone():
                raise DoubtlineError("the feed has users, who need their logins; remove them first")
            db.execute("UPDATE access SET needs_login = 0")

    def issue(self, name: str, kind: str) -> str:
        """A new key of the kind `session` or `token`."""
        key = f"dl_{secrets.token_urlsafe(32)}"
        expires = time.time() + SESSION_SECONDS if kind == "session" else None
        with self._database.write() as db:
            db.execute(
                "INSERT INTO keys VALUES (?, ?, ?, ?)", [_digest(key), self._stored_name(db, name), kind, expires]
            )
        return key

    def revoke_tokens(self, name: str) -> int:
        with self._database.write() as db:
            return db.execute(
                "DELETE FROM keys WHERE user = ? AND kind = 'token'", [self._stored_name(db, name)]
            ).rowcount

    def end_session(self, key: str) -> None:
        with self._database.write() as db:
            db.execute("DELETE FROM keys WHERE digest = ? AND kind = 'session'", [_digest(key)])

    def holder(self, key: str, kind: str) -> str | None:
        query = "SELECT user FROM keys WHERE digest = ? AND kind = ? AND (expires IS NULL OR expires > ?)"
        with self._database.read() as db:
            row = db.execute(query, [_digest(key), kind, time.time()]).fetchone()
        return str(row["user"]) if row else None

    def verify(self, name: str, password: str) -> bool:
        """Checks a password. It takes as long for an unknown name, so its timing reveals no names."""
        with self._database.read() as db:
            row = db.execute("SELECT password FROM users WHERE name = ?", [name]).fetchone()
        try:
            return _HASHER.verify(row["password"] if row else _decoy_hash(), _normalised(password)) and row is not None
        except VerificationError:
            return False

    @staticmethod
    def _stored_name(db: Connection, name: str) -> str:
        row = _NAME.fullmatch(name) and db.execute("SELECT name FROM users WHERE name = ?", [name]).fetchone()
        if not row:
            raise DoubtlineError(f"there is no user {name!r}")
        return str(row["name"])


@cache
def _decoy_hash() -> str:
    return _HASHER.hash(secrets.token_hex())


def _normalised(password: str) -> bytes:
    """Normalises Unicode. Keyboards differ in how they spell an accented letter."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace")


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


class Throttle:
    """Limits logins by name and by address. After a few failures, each one doubles the wait."""

    _FREE_TRIES = (("name", 5), ("address", 20))  # moderators may share an address
    _LONGEST_WAIT = 300  # seconds
    _MOST_DOUBLINGS = 20
    _MOST_TRACKED, _TRACKED_SECONDS = 100_000, 3600  # names and addresses

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._tries: TTLCache[tuple[str, str], tuple[int, float]] = TTLCache(
            self._MOST_TRACKED, self._TRACKED_SECONDS, clock
        )

    def wait(self, name: str, address: str) -> int:
        """Returns the seconds until a try is allowed. An allowed try counts as a failure until `forgive` is called."""
        keys = {
            (kind, who): free for (kind, free), who in zip(self._FREE_TRIES, (name.casefold(), address), strict=True)
        }
        with self._lock:
            now = self._clock()
            tries = {key: self._tries.get(key, (0, now)) for key in keys}
            if (until := max(due for _, due in tries.values())) > now:
                return math.ceil(until - now)
            for key, (count, _) in tries.items():
                over = count + 1 - keys[key]
                delay = min(2 ** min(over + 1, self._MOST_DOUBLINGS), self._LONGEST_WAIT) if over >= 0 else 0
                self._tries[key] = count + 1, now + delay
            return 0

    def forgive(self, name: str, address: str) -> None:
        """Called after a good login.

        The address keeps its other failures, or one valid account would allow endless guesses.
        """
        with self._lock:
            self._tries.pop(("name", name.casefold()), None)
            count, _ = self._tries.get(("address", address), (1, 0.0))
            self._tries["address", address] = count - 1, self._clock()
