"""A role's RocksDB table. Changes wait in memory, then go to the changelog, and only then to the disk."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

from aiokafka import TopicPartition
from msgspec import Struct

from doubtline.schemas.codec import CodecError
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.engines.cipher import Cipher
from doubtline.streams.engines.faust import internals, rows
from doubtline.streams.engines.faust.rows import Row

Changes = dict[tuple[int, bytes], Row | None]  # by partition and key; None deletes
# A record needs several turns of the event loop, so packing rows must yield to the loop often.
_BUSY_SECONDS = 0.0005
_SHARE = 0.25  # packing may also run for this share of the other tasks' last turn, or a busy checkpoint takes seconds
_SWEEP_ROWS = 200  # in one call of `sweep`


class Table:
    def __init__(self, table: Any, kind: type[Struct], cipher: Cipher) -> None:
        self._table, self._kind, self._cipher = table, kind, cipher
        self.changelog: str = table.changelog_topic_name
        self.changes: Changes = {}
        self._being_stored: Changes = {}

    def get(self, partition: int, key: bytes) -> Row:
        for held in (self.changes, self._being_stored):
            if (partition, key) in held:
                return held[partition, key] or Row(self._kind())
        stored = internals.database(self._table, partition).get(key)
        try:
            return Row(self._kind()) if stored is None else rows.unpack(stored, key, self._cipher, self._kind)
        except CodecError as error:
            raise DoubtlineError(f"table {self._table.name} holds a row that cannot be read: {error}") from error

    def set_aside(self) -> None:
        """Takes a snapshot of the changes for `store` to write, so that the agent can go on meanwhile."""
        self._being_stored, self.changes = self._being_stored | self.changes, {}

    async def store(self) -> None:
        packed, pause_at = [], time.monotonic() + _BUSY_SECONDS
        for (partition, key), row in list(self._being_stored.items()):
            packed.append((partition, key, rows.pack(row, key, self._cipher) if row else None))
            if (paused := time.monotonic()) > pause_at:
                await asyncio.sleep(0)
                now = time.monotonic()
                pause_at = now + max(_BUSY_SECONDS, _SHARE * (now - paused))
        send = self._table.app.producer.send  # all at once, so that they go in few requests
        sent = [(key, value, await send(self.changelog, key, value, at, None, None)) for at, key, value in packed]
        self.write([(await receipt, key, value) for key, value, receipt in sent])
        self._being_stored = {}

    def write(self, records: Iterable[tuple[Any, bytes, bytes | None]]) -> None:
        """Puts records on the disk. Each is a place in the changelog, a key and a value."""
        reached = {}
        for place, key, value in records:
            database = internals.database(self._table, place.partition)
            if value is None:
                database.delete(key)
            else:
                database.put(key, value)
            reached[place.partition] = place.offset
        for partition, offset in reached.items():
            self._table.data.set_persisted_offset(TopicPartition(self.changelog, partition), offset)

    def first_missing(self, partition: int) -> int:
        """The first offset of the changelog that is not yet on the disk."""
        reached = self._table.data.persisted_offset(TopicPartition(self.changelog, partition))
        return 0 if reached is None else int(reached) + 1

    def discard(self) -> None:
        self.changes, self._being_stored = {}, {}

    def sweep(self, partition: int, now: float, start: bytes) -> bytes | None:
        """Deletes the expired rows in one batch. Returns the key to continue from, or None at the end."""
        for count, (key, stored) in enumerate(internals.database(self._table, partition).items(from_key=start)):
            if count == _SWEEP_ROWS:
                return bytes(key)
            is_held = (partition, key) in self.changes or (partition, key) in self._being_stored
            if key != internals.OFFSET_KEY and not is_held and rows.expiry(stored) < now:
                self.changes[partition, key] = None
        return None
