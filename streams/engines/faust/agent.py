"""One role's Faust agent.

A checkpoint makes three things durable, always in this order: the outputs, the rows that gave them, the offsets.
After a crash at any point, records are delivered again. A record that its row already includes is skipped, and any
other gives the same outputs again. A fault of the broker or the disk ends the agent with nothing more committed.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import Struct

from doubtline.schemas import codec
from doubtline.schemas.events import DeadLetter
from doubtline.streams import limits
from doubtline.streams.detector import Detector
from doubtline.streams.engines.cipher import Cipher
from doubtline.streams.engines.faust import internals, metrics, probe
from doubtline.streams.engines.faust.app import WorkerConfig, make_app, make_table, make_topic
from doubtline.streams.engines.faust.cursor import Cursor
from doubtline.streams.engines.faust.origins import Header, Origin, origin_header, origin_of
from doubtline.streams.engines.faust.records import LETTER_CAUSE_CHARACTERS, LETTER_KEY_BYTES, RecordError, read_record
from doubtline.streams.engines.faust.roles import CLAIMS, TOKENS, Role, as_shed, may_shed
from doubtline.streams.engines.faust.stepping import StepThread
from doubtline.streams.engines.faust.table import Table

log = logging.getLogger("doubtline")

_CHECKPOINT_SECONDS = 0.5
_HARD_LIMIT = 3  # times `_most_held`; with this many changed rows, the agent waits for the checkpoint
_SWEEP_AFTER = 5.0  # seconds
_LARGE_RECORD = 2**15  # bytes; decoding a larger record on the event loop would delay the other roles


class Agent:
    def __init__(
        self, role: Role, site: WorkerConfig, detector: Detector, cipher: Cipher, shed_after: float | None
    ) -> None:
        self.role, self._prefix = role, site.prefix
        self._shed_after = shed_after if role is CLAIMS and detector.verifier else None
        self.use(detector)
        self._thread = StepThread(role.name)
        self._most_held = 128 if role is CLAIMS else 2048  # rows in memory, and records waiting
        self._source = f"{site.prefix}.{role.source}"
        self.app = make_app(site, role.name, self._most_held)
        internals.skip_recovery(self.app)
        table = make_table(self.app, role.name, f"{site.prefix}.{role.name}-changelog")
        self._table = Table(table, role.state, cipher)
        self.app.agent(make_topic(self.app, self._source), name=role.name)(self._consume)
        self.app.on_partitions_revoked.connect(self._on_revoked, weak=False)
        self.app.on_partitions_assigned.connect(self._on_assigned, weak=False)
        self._assigned_in: int | None = None  # the count of rebalances at the latest assignment
        self._cursors: dict[int, Cursor] = {}  # empty from the start of a rebalance until the table is restored
        self._receipts: list[asyncio.Future[Any]] = []
        self._checkpointing, self._is_checkpoint_due = asyncio.Lock(), asyncio.Event()
        self._is_ready, self._is_stopping = asyncio.Event(), False
        self._failure: BaseException | None = None
        self._is_busy = False
        self._queue: asyncio.Queue[Any] = asyncio.Queue()  # the stream's, once it has started
        self.progressed = time.monotonic()
        self.has_been_ready = False
        self.lag = 0

    def use(self, detector: Detector) -> None:
        """Switches to another detector from the next record on. The current record finishes with the old one."""
        self._detector, self._fast = detector, replace(detector, verifier=None)

    @property
    def is_ready(self) -> bool:
        return self._is_ready.is_set()

    @property
    def _is_idle(self) -> bool:
        return not self._is_busy and self._queue.empty()

    @property
    def failure(self) -> BaseException | None:
        return self._failure or internals.crash_of(self.app)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.app.start())
            tasks.create_task(self._sweep())
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_CHECKPOINT_SECONDS if self.is_ready else 0.05):
                        await self._is_checkpoint_due.wait()
                self._is_checkpoint_due.clear()
                await self._take_up_partitions()
                await self._checkpoint()
                await self._watch_partitions()

    async def finish(self) -> None:
        self._is_stopping = True
        await self._on_revoked()
        await self.app.stop()

    async def _consume(self, stream: Any) -> None:
        self._queue = stream.channel.queue
        try:
            async for record in internals.records(stream, self._is_ready.is_set):
                self._is_busy = True
                await self._is_ready.wait()
                await self._handle(record)
                self._is_busy = False
        except Exception as error:  # Faust would restart the agent and go on past the record
            self._failure = error
            await asyncio.Event().wait()

    async def _handle(self, record: Any) -> None:
        cursor = self._cursors.get(record.partition)
        if cursor and cursor.is_gap(record.offset, time.monotonic()):
            await self._recover_gap(record.partition, cursor, record.offset)
        if cursor and record.offset == cursor.next and self._owns(record.partition, cursor):
            try:
                outcome = await self._process(record, cursor)
            except RecordError as error:
                outcome = await self._dead_letter(record, str(error))
            if self._owns(record.partition, cursor):
                metrics.EVENTS.labels(self.role.name, outcome).inc()
                cursor.next, cursor.timestamp = record.offset + 1, record.timestamp
                self.progressed = time.monotonic()
            if len(self._table.changes) >= self._most_held:  # signal only: waiting would delay the next records
                self._is_checkpoint_due.set()
            if len(self._table.changes) >= _HARD_LIMIT * self._most_held:
                await self._checkpoint()

    async def _recover_gap(self, partition: int, cursor: Cursor, seen: int) -> None:
        cursor.resume_at(await probe.first_held(self.app, self._source, partition, cursor.next), time.monotonic())
        if cursor.next < seen and self._owns(partition, cursor):
            await internals.rewind(self.app, self._source, partition, cursor.next)

    def _owns(self, partition: int, cursor: Cursor) -> bool:
        """False once a rebalance has begun. Work in progress is then dropped, and the next owner repeats it."""
        return self._cursors.get(partition) is cursor

    async def _process(self, record: Any, cursor: Cursor) -> str:
        is_large = len(record.value or b"") > _LARGE_RECORD
        read = partial(read_record, record.key, record.value, *self.role.events)
        event = await self._thread.call(read) if is_large else read()
        if not self._owns(record.partition, cursor):
            return "abandoned"
        if record.key == internals.OFFSET_KEY:
            raise RecordError("Faust reserves this conversation id")
        place = record.partition, record.key
        row = self._table.get(*place)
        if row.has_taken(record.offset, record.timestamp):
            return "repeated"
        sheds = self._shed_after is not None and time.time() - record.timestamp > self._shed_after and may_shed(event)
        detector = self._fast if sheds else self._detector
        origin = origin_of(record, self.role.source, record.timestamp)
        progress = self.role.advance(row, event, detector, record.timestamp, origin)
        async for result in self._thread.follow(progress, is_light=self.role is not CLAIMS and not is_large):
            row, outputs = result
            if self._owns(record.partition, cursor):
                await self._send(record.key, [as_shed(each) for each in outputs] if sheds else outputs, origin)
            if not self._owns(record.partition, cursor):
                return "abandoned"
            self._table.changes[place] = row
            self.progressed = time.monotonic()
        if self._owns(record.partition, cursor):
            timestamp = max(row.timestamp, record.timestamp)
            self._table.changes[place] = replace(row, offset=record.offset, timestamp=timestamp)
        return "shed" if sheds else "processed"

    async def _send(self, key: bytes, outputs: Sequence[Struct], origin: Origin) -> None:
        for output in outputs:
            value = codec.encode(output)
            if len(value) > limits.OUTPUT_BYTES:
                raise RecordError(f"its result is over the limit of {limits.OUTPUT_BYTES // 2**10} KB")
            for topic in self.role.sinks_for(output):
                await self._produce(topic, key, value, origin_header(origin))
            metrics.count_output(output, origin.time)

    async def _dead_letter(self, record: Any, cause: str) -> str:
        log.warning("%s[%d] offset %d is a dead letter: %a", record.topic, record.partition, record.offset, cause)
        key, value = record.key, record.value or b""
        if len(key or b"") + len(value) > limits.OUTPUT_BYTES:
            key, value = key and key[:LETTER_KEY_BYTES], None
        letter = DeadLetter(
            record.topic, record.partition, record.offset, record.timestamp, cause[:LETTER_CAUSE_CHARACTERS], key, value
        )
        await self._produce("dead-letters", record.topic.encode(), codec.encode(letter))
        return "dead_letter"

    async def _produce(self, topic: str, key: bytes, value: bytes, headers: list[Header] | None = None) -> None:
        receipt = await self.app.producer.send(f"{self._prefix}.{topic}", key, value, None, None, headers)
        self._receipts.append(receipt)

    async def _checkpoint(self, cursors: dict[int, Cursor] | None = None) -> None:
        async with self._checkpointing:
            cursors = self._cursors if cursors is None else cursors
            offsets = {partition: cursor.next for partition, cursor in cursors.items()}
            before = {partition: cursor.committed for partition, cursor in cursors.items()}
            if self.failure or not cursors or (offsets == before and not self._table.changes):
                return
            receipts, self._receipts = self._receipts, []
            self._table.set_aside()
            try:
                for receipt in receipts:
                    await receipt
                # Committing the old offsets proves that the partitions are still ours. A worker that was paused
                # for too long would otherwise write its stale rows over those of the next owner.
                if await internals.commit(self.app, self._source, before):
                    await self._table.store()
                    if await internals.commit(self.app, self._source, offsets):
                        for partition, offset in offsets.items():
                            cursors[partition].committed = offset
            except BaseException as error:
                self._failure = error
                raise

    async def _on_revoked(self, *_: object, **__: object) -> None:
        self._is_ready.clear()
        cursors, self._cursors = self._cursors, {}
        await self._checkpoint(cursors)
        self._table.discard()

    async def _on_assigned(self, *_: object, **__: object) -> None:
        self._assigned_in = self.app.rebalancing_count

    async def _take_up_partitions(self) -> None:
        app, rebalance = self.app, self._assigned_in

        def is_cancelled() -> bool:
            return app.rebalancing_count != rebalance or self._is_stopping

        if self.is_ready or is_cancelled():
            return
        ours = sorted(each.partition for each in app.consumer.assignment() if each.topic == self._source)
        missing = {each: self._table.first_missing(each) for each in ours}
        # Read offsets before rows (a checkpoint writes rows first), so the rows include every committed record.
        cursors = {each: Cursor(at) for each, at in (await internals.first_unread(app, self._source, ours)).items()}
        async with aclosing(probe.changelog(app, self._table.changelog, missing)) as batches:
            async for batch in batches:
                if is_cancelled():
                    return
                if batch:
                    self._table.write((record, record.key, record.value) for record in batch)
                    self.progressed = time.monotonic()
        for partition, cursor in cursors.items():
            await internals.rewind(app, self._source, partition, cursor.next)
        if not is_cancelled():
            self._cursors, self.progressed, self.has_been_ready = cursors, time.monotonic(), True
            self._is_ready.set()
            log.info("%s is ready, with partitions %s", self.role.name, ours)
            await internals.resume(app, self._source, ours)

    async def _watch_partitions(self) -> None:
        lag = 0
        for partition, cursor in list(self._cursors.items()):
            fetched, end = internals.extent(self.app, self._source, partition) or (cursor.next, cursor.next)
            lag += max(0, end - cursor.next)
            if self._is_idle and cursor.is_stuck(fetched, time.monotonic()):
                await self._recover_gap(partition, cursor, fetched)
        self.lag = lag
        metrics.LAG.labels(self.role.name).set(lag)
        if self.is_ready and not lag and self._is_idle and internals.is_connected(self.app):
            self.progressed = time.monotonic()

    async def _sweep(self) -> None:
        """Deletes idle rows. A lagging partition uses its latest record's time, or it would lose rows that it needs."""
        while True:
            await self._is_ready.wait()
            await asyncio.sleep(_SWEEP_AFTER)
            for partition, cursor in list(self._cursors.items()):
                start: bytes | None = b""
                while start is not None and self._owns(partition, cursor):
                    extent = internals.extent(self.app, self._source, partition)
                    now = time.time() if extent and cursor.next >= extent[1] else cursor.timestamp
                    start = self._table.sweep(partition, now, start)
                    await asyncio.sleep(0.01)
            await asyncio.sleep(60 if self.role is TOKENS else 3600)
