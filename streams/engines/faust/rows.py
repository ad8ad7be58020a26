"""A conversation's row in a live table, and how it is serialised."""

import hashlib
import struct
from dataclasses import dataclass, replace
from typing import Any, Self

from msgspec import Struct

from doubtline.schemas import codec
from doubtline.schemas.events import Assessment, Forget, Message, answer_key
from doubtline.schemas.state import Cell
from doubtline.streams import limits
from doubtline.streams.engines.cipher import Cipher

FORMAT = 3
_EXPIRY = struct.Struct(">d")  # not encrypted, so that a sweep needs to decrypt nothing
_DIGEST_BYTES = 8


def _digest(answer: Message | Assessment) -> bytes:
    return hashlib.blake2b(answer_key(answer).encode(), digest_size=_DIGEST_BYTES).digest()


@dataclass(frozen=True, slots=True)
class Row:
    state: Any
    expires: float = 0.0
    offset: int = -1
    timestamp: float = 0.0
    answers: bytes = b""
    forgotten: Forget | None = None  # the latest order to forget

    def has_taken(self, offset: int, timestamp: float) -> bool:
        """Whether the row already includes this record.

        A recreated topic reuses offsets, so the time is compared too.
        """
        return offset <= self.offset and timestamp <= self.timestamp

    def has_passed_on(self, answer: Message | Assessment) -> bool:
        return _digest(answer) in self.answers  # a match that spans two digests is as unlikely as a collision

    @property
    def is_full(self) -> bool:
        return len(self.answers) >= _DIGEST_BYTES * limits.RECENT_ANSWERS

    def passing_on(self, answer: Message | Assessment, state: Struct) -> Self:
        return replace(
            self, state=state, answers=(self.answers + _digest(answer))[-_DIGEST_BYTES * limits.RECENT_ANSWERS :]
        )


def pack(row: Row, key: bytes, cipher: Cipher) -> bytes:
    at, offsets = (row.forgotten.time, row.forgotten.offsets) if row.forgotten else (None, {})
    cell = Cell(codec.encode(row.state), row.offset, row.timestamp, row.answers, at, offsets)
    return _EXPIRY.pack(row.expires) + cipher.seal(codec.encode(cell), key)


def unpack(stored: bytes, key: bytes, cipher: Cipher, kind: type[Struct]) -> Row:
    cell = codec.decode(cipher.open(stored[_EXPIRY.size :], key), Cell)
    state = codec.decode(cell.state, kind)
    order = None if cell.forgotten_at is None else Forget("", cell.forgotten_at, cell.forgotten_offsets)
    return Row(state, expiry(stored), cell.offset, cell.timestamp, cell.answers, order)


def expiry(stored: bytes) -> float:
    return float(_EXPIRY.unpack_from(stored)[0])
