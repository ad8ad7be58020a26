"""Sends events to Kafka from a thread of its own, so that the caller never waits for the broker."""

import codecs
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from prometheus_client import Counter

from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.disk import DiskThread
from doubtline.connectors.kafka.exits import ExitHooks
from doubtline.connectors.kafka.sender import Sender
from doubtline.connectors.kafka.shorten import shorten
from doubtline.connectors.kafka.spool import OutgoingRecord, Spool
from doubtline.schemas import codec
from doubtline.schemas.events import Assessment, Forget, Judgement, TokenChunk, Transcript, Verdict
from doubtline.streams import limits
from doubtline.streams.engines.faust.origins import Origin

log = logging.getLogger("doubtline")

BUFFER_BYTES = 64 * 2**20
PUBLISHED = Counter("doubtline_published", "Records that Kafka has stored.")
DROPPED = Counter("doubtline_dropped", "Records that were never sent, by cause.", ["cause"])
_BATCH_RECORDS = 500
_SENT_ALONE = 2**19  # bytes; a record this large may be refused, so it goes alone, and no later record can overtake it
_OVERHEAD = 200  # bytes that a waiting record takes in addition to its value
_SPOOLED = "messages", "verdicts"  # a token is useless by the time that the next publisher could send it
_CLAIM_EVERY = 2.0  # seconds
_WRITE_SECONDS = 0.25  # a caller's wait for the disk; after one timeout, no caller waits until the disk recovers
_DISK_SECONDS = 5.0  # the wait for the disk in work that delays no chat
_EXIT_SECONDS = 8.0  # within the 10 that Docker gives between SIGTERM and SIGKILL
_REPEAT_AFTER = 60.0  # seconds until the same warning is logged again
# One lock for all publishers. A fork takes it first, so that no child inherits a half-made change.
_LOCK = threading.RLock()


class Publisher:
    """Records wait in order until Kafka has stored them. A batch that fails is sent again; workers drop repeats.

    A caller that keeps its own copy until `flush` has returned needs no spool, and passes `spools=False`.
    """

    def __init__(self, cluster: Cluster, buffer_bytes: int = BUFFER_BYTES, *, spools: bool = True) -> None:
        cluster.client_options()  # bad settings should fail here, and not in the thread
        # The thread's first connection would import this, and a child that was forked meanwhile would wait for ever.
        codecs.lookup("idna")
        self._cluster, self._buffer_bytes = cluster, buffer_bytes
        self._spool = Spool(cluster, self._drop) if spools and cluster.spool_bytes else None
        self._is_closed, self._holds_only_copy = False, spools
        self._next_warning_at: dict[str, float] = {}
        # A forked child keeps its parent's senders, or their destructors would close shared sockets.
        self._senders: list[Sender] = []
        self.dropped = 0
        self.trouble: str | None = None  # why nothing is going out
        self._reset()
        with _LOCK:
            _PUBLISHERS.add(self)
            self._start()

    def _reset(self) -> None:
        self._waiting: deque[OutgoingRecord] = deque()
        self._inherited: deque[OutgoingRecord] = deque()  # from the first file that the spool has claimed
        self._held_bytes = 0
        self._changed = threading.Condition(_LOCK)
        self._senders.append(Sender(self._cluster))
        self._disk = DiskThread()
        self._thread = threading.Thread(target=self._run, name="doubtline-publisher", daemon=True)

    def _start(self) -> None:
        if self._holds_only_copy:
            _EXIT_HOOKS.install()
        if self._thread.ident is None:
            if self._spool:
                self._disk.start()
            self._thread.start()

    def publish(
        self,
        topic: str,
        event: Transcript | TokenChunk | Assessment | Judgement | Verdict | Forget,
        origin: Origin | None = None,
    ) -> bool:
        value = codec.encode(event)
        if len(value) > limits.RECORD_BYTES and isinstance(event, Transcript):
            value = codec.encode(shorten(event, limits.RECORD_BYTES))
        return self.put(topic, event.conversation_id.encode(), value, origin)

    def put(self, topic: str, key: bytes | None, value: bytes, origin: Origin | None = None) -> bool:
        """Returns False if the record was dropped. `origin` is the origin of the input that led to this record."""
        record = OutgoingRecord(topic, key, value, time.monotonic(), origin)
        with self._changed:
            if len(value) > limits.RECORD_BYTES:
                return self._drop("too_large", f"a record is over the limit of {limits.RECORD_BYTES // 2**20} MB")
            if self._is_closed:
                return self._drop("closed", "the publisher is closed", topic=topic)
            # Tokens serve only for early warnings, so they leave half of the room to the answers.
            room = self._buffer_bytes // 2 if topic == "tokens" else self._buffer_bytes
            if self._held_bytes + len(value) + _OVERHEAD > room:
                return self._drop("buffer_full", f"the buffer is full ({self._cause_of_delay})", topic=topic)
            self._start()
            spool = self._spool if topic in _SPOOLED else None
            written = spool and not spool.is_resting and self._disk.submit(partial(spool.append, record))
            self._waiting.append(record)
            self._held_bytes += len(value) + _OVERHEAD
            self._changed.notify_all()
        if written:
            self._disk.wait(written, _WRITE_SECONDS)
        if spool and spool.trouble and self.trouble:
            self._warn("spool", f"Doubtline holds answers in memory alone: {spool.trouble}")
        return True

    def flush(self, seconds: float | None, down_to: int = 0) -> bool:
        """Waits until at most `down_to` bytes are unsent, and the files claimed from ended publishers are sent."""
        self._claim()
        with self._changed:
            self._changed.notify_all()
            return self._changed.wait_for(lambda: self._held_bytes <= down_to and not self._has_claimed_files, seconds)

    def close(self, seconds: float) -> None:
        """Waits for Kafka up to the timeout, and stops. What is still unsent stays in the spool."""
        self.flush(seconds)
        had_unsent = self._stop()
        if self._thread.is_alive():
            self._thread.join(0 if had_unsent or self.trouble else 2)

    def _close_at_exit(self, deadline: float) -> None:
        def is_safe() -> bool:
            is_on_disk = (each.segment or each.topic == "tokens" for each in self._waiting)
            return not self._waiting or (self.trouble is not None and all(is_on_disk))

        with self._changed:
            self._changed.wait_for(is_safe, deadline - time.monotonic())
        self._stop()

    def _stop(self) -> bool:
        """Stops the sending thread. Returns whether any record was still waiting."""
        with self._changed:
            if self._is_closed:
                return False
            self._is_closed, left, self._held_bytes = True, list(self._waiting), 0
            self._waiting.clear()
            self._changed.notify_all()
        spool, why = self._spool, f"it stopped before Kafka had them ({self._cause_of_delay})"
        if spool and self._thread.ident is not None:
            for record in (each for each in left if each.topic in _SPOOLED and not each.segment):
                self._disk.submit(partial(spool.append, record, is_last_chance=True))
            if left:
                self._disk.submit(spool.sync)
            self._disk.submit(spool.release).wait(_DISK_SECONDS)
            self._disk.submit(None)
        if tokens := sum(each.topic == "tokens" for each in left):
            self._drop("unsent", why, tokens, "tokens")
        if lost := sum(each.segment is None for each in left) - tokens:
            unspooled = spool and f", and could not spool them ({spool.trouble or 'the disk is too slow'})"
            self._drop("unsent", why + (unspooled or ""), lost)
        if spool and (kept := len(left) - tokens - lost):
            log.warning("Doubtline left %d records in %s for the next publisher: %s", kept, spool.folder, why)
        return bool(left)

    @property
    def _cause_of_delay(self) -> str:
        return self.trouble or f"Kafka at {self._cluster.kafka} is slow, or has not answered yet"

    @property
    def _has_claimed_files(self) -> bool:
        return bool(self._spool and self._spool.claimed) and not self._is_closed

    def _drop(self, cause: str, why: str, count: int = 1, topic: str = "messages") -> bool:
        with _LOCK:
            self.dropped += count
            DROPPED.labels(cause).inc(count)
        effect = "some early warnings are lost" if topic == "tokens" else "some answers go unchecked"
        self._warn(f"{cause} {effect}", f"Doubtline is dropping records ({self.dropped:,} so far), so {effect}: {why}")
        return False

    def _warn(self, cause: str, text: str) -> None:
        if time.monotonic() >= self._next_warning_at.get(cause, 0.0):
            self._next_warning_at[cause] = time.monotonic() + _REPEAT_AFTER
            log.warning(text)

    def _run(self) -> None:
        sender, next_claim = self._senders[-1], 0.0
        if self._spool:
            self._disk.submit(self._spool.expire_all)
        while not self._is_closed:
            try:
                if time.monotonic() >= next_claim:
                    self._claim()
                    next_claim = time.monotonic() + _CLAIM_EVERY
                sender.connect()
                self._deliver(sender)
            except Exception as error:  # the records stay queued, and the thread must not die
                with self._changed:
                    self.trouble = str(error)
                    self._changed.notify_all()
                if not self._is_closed:
                    self._warn("trouble", f"Doubtline cannot publish, and is buffering: {error}")
                with suppress(Exception):
                    sender.close()
                if self._spool:
                    self._spool.sync()  # on this thread, so that no disk write waits for it
                time.sleep(1)
        sender.close(1)

    def _claim(self) -> None:
        if self._spool and not self._is_closed:
            with _LOCK:
                self._start()
            known = len(self._spool.foreign)
            self._disk.wait(self._disk.submit(self._spool.claim), _DISK_SECONDS)
            if len(self._spool.foreign) > known:
                needs = "another DOUBTLINE_STATE_KEY or a later release"
                self._warn("foreign", f"Doubtline leaves files in {self._spool.folder} unsent: they need {needs}")

    def _deliver(self, sender: Sender) -> None:
        with self._changed:
            if not self._waiting and not self._has_claimed_files:
                self.trouble = None
                if self._next_warning_at.pop("trouble", None):
                    log.warning("Doubtline has caught up; %d records were dropped so far", self.dropped)
            self._changed.wait_for(lambda: self._waiting or self._has_claimed_files or self._is_closed, _CLAIM_EVERY)
        if self._spool and self._spool.claimed and not self._inherited:
            self._inherited.extend(self._spool.inherit())
        queue = self._inherited or self._waiting  # the older records first, since a conversation's order matters
        with self._changed:
            batch = [] if self._is_closed else _batch(queue)
        done = 0
        try:
            for record, loss in zip(batch, sender.send(batch) if batch else (), strict=False):
                done, self.trouble = done + 1, None
                with _LOCK:
                    self._drop(*loss, topic=record.topic) if loss else PUBLISHED.inc()
        finally:
            self._remove_sent(queue, batch[:done])

    def _remove_sent(self, queue: deque[OutgoingRecord], records: list[OutgoingRecord]) -> None:
        if self._spool and queue is self._inherited:
            self._spool.claim()  # claim the next files now, or `flush` could see none and return early
            self._spool.mark_sent(records)
        with self._changed:
            for record in () if self._is_closed else records:
                queue.popleft()
                if queue is self._waiting:
                    self._held_bytes -= len(record.value) + _OVERHEAD
                record.value = b""
            if self._spool and queue is self._waiting and any(each.topic in _SPOOLED for each in records):
                self._disk.submit(partial(self._spool.mark_sent, records))
            self._changed.notify_all()


def _batch(records: Iterable[OutgoingRecord]) -> list[OutgoingRecord]:
    batch: list[OutgoingRecord] = []
    for record in records:
        if batch and (len(batch) == _BATCH_RECORDS or max(len(record.value), len(batch[0].value)) >= _SENT_ALONE):
            break
        batch.append(record)
    return batch


def _at_exit() -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    for publisher in [each for each in _PUBLISHERS if each._holds_only_copy]:
        publisher._close_at_exit(deadline)


def _after_fork_in_child() -> None:
    """Resets the publisher after a fork. The child has no thread, and the parent sends the waiting records."""
    global _LOCK
    _LOCK = threading.RLock()
    for publisher in _PUBLISHERS:
        publisher._reset()
        if publisher._spool:
            publisher._spool.disown()


_PUBLISHERS: WeakSet[Publisher] = WeakSet()
_EXIT_HOOKS = ExitHooks(_at_exit)
os.register_at_fork(
    before=lambda: _LOCK.acquire(), after_in_parent=lambda: _LOCK.release(), after_in_child=_after_fork_in_child
)
