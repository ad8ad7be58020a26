"""Hides short API keys from readers of the messages topic, when there is no state key to put into their digests.

Every replica must give a key the same digest, so no random secret can be used. A slow hash makes each guess costly
instead. It runs on a thread of its own, once for each key, so no chat waits for it.
"""

import hashlib
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from cachetools import LRUCache
from msgspec.structs import replace

from doubtline.connectors.llm.metadata import CALLER_BYTES, caller_digest
from doubtline.schemas.events import Transcript

# Keys of this length are made by programs, and are too many to guess. Signed tokens are longer too, which matters
# because each request may bring a new one.
LONG_KEY_BYTES = 32
_SCRYPT_COST = 2**15  # about 0.1 s and 32 MB for each guess
_KEYS_REMEMBERED = 100_000
_MOST_WAITING = 100  # answers, so that a flood of new keys fills no memory and delays no verdict by much


def slow_digest(caller: str) -> str:
    options = {"n": _SCRYPT_COST, "r": 8, "p": 1, "maxmem": 2**26, "dklen": CALLER_BYTES}
    return hashlib.scrypt(caller.encode(), salt=b"doubtline caller", **options).hex()


class ShortKeyPublisher:
    """Publishes transcripts with `slow_digest` of their caller, keeping each caller's transcripts in order."""

    def __init__(self, publish: Callable[[Transcript], object]) -> None:
        self._publish = publish
        self._thread = ThreadPoolExecutor(1, "doubtline-callers")
        self._lock = threading.Lock()
        self._digests: LRUCache[str, str | None] = LRUCache(_KEYS_REMEMBERED)
        self._waiting: list[str] = []  # the caller of each transcript that the thread has yet to publish
        self._own_secret = secrets.token_bytes(16)

    def publish(self, caller: str, transcript: Transcript) -> None:
        with self._lock:
            digest = self._digests.get(caller)
            if (digest is None or caller in self._waiting) and len(self._waiting) < _MOST_WAITING:
                self._thread.submit(self._publish_later, caller, transcript)
                self._waiting.append(caller)
                return
        self._publish(_with_caller(transcript, digest or self._own_digest(caller)))

    def flush(self) -> None:
        self._thread.submit(lambda: None).result()

    def _publish_later(self, caller: str, transcript: Transcript) -> None:
        with self._lock:
            digest = self._digests.get(caller)
        with suppress(MemoryError, ValueError):  # OpenSSL could not get the memory
            digest = digest or slow_digest(caller)
        self._publish(_with_caller(transcript, digest or self._own_digest(caller)))
        with self._lock:
            self._digests[caller] = digest
            self._waiting.remove(caller)

    def _own_digest(self, caller: str) -> str | None:
        """A fast substitute. It matches no slow digest, so the answer is checked without remembered context."""
        return caller_digest(caller.encode(), self._own_secret)


def _with_caller(transcript: Transcript, caller: str | None) -> Transcript:
    return replace(transcript, messages=tuple(replace(each, caller=caller) for each in transcript.messages))
