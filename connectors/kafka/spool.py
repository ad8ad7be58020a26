"""Keeps accepted records on disk until Kafka has them, so that they outlive their process.

A publisher appends to files of its own, and holds a lock on each. The system frees that lock when the process ends,
however it ends. Any publisher to the same topics can then claim the file and send what is left in it.
"""

import fcntl
import hashlib
import os
import struct
import threading
import time
import uuid
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from doubtline.connectors.kafka.cluster import Cluster
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams import limits
from doubtline.streams.engines.faust.origins import Origin

_CLUSTER_DIGITS = 12  # of the digest of the brokers' addresses, in the folder's name
_MAGIC = b"doubtline spool 1"
_HEAD = struct.Struct(f">{len(_MAGIC)}s32sQ")  # the magic, a check of the state key, and where the unsent part starts
_FRAME = struct.Struct(">II")  # a record's length and CRC-32
_NO_KEY = bytes(32)
_SEGMENT_BYTES = 4 * 2**20  # a claimed file is read whole
_MEASURE_EVERY = 2**20  # bytes written between two measurements of the folder's size
_MOST_CLAIMED = 32  # open files
_KEPT_DAYS = 7  # as long as the messages topic would have kept them
_PAUSE_SECONDS = 10.0  # no write is tried for this long after the disk was full or failed


@dataclass(slots=True, eq=False)
class SpoolFile:
    path: Path
    descriptor: int
    size: int = _HEAD.size
    sent: int = _HEAD.size


@dataclass(slots=True)
class OutgoingRecord:
    topic: str
    key: bytes | None
    value: bytes  # emptied once Kafka has it
    accepted: float  # by time.monotonic()
    origin: Origin | None = None
    segment: SpoolFile | None = None  # None while it is in memory alone
    end: int = 0  # in the segment


class Spool:
    """No method raises on a disk error. Only one thread may work on the files that this spool writes."""

    def __init__(self, cluster: Cluster, on_loss: Callable[[str, str, int], object]) -> None:
        # One folder for each cluster and prefix, so that no text is ever sent to another deployment.
        name = hashlib.sha256(repr(sorted(cluster.servers)).encode()).hexdigest()[:_CLUSTER_DIGITS]
        self.folder = cluster.storage.home.absolute() / "spool" / f"{cluster.prefix}-{name}"
        self._limit, self._cipher, self._on_loss = cluster.spool_bytes, cluster.storage.cipher(), on_loss
        self._key_check = self._cipher.key_check or _NO_KEY
        self._own: list[SpoolFile] = []
        self.claimed: list[SpoolFile] = []
        self._claiming, self._is_released = threading.RLock(), False
        self._allowance, self._paused_until = 0, 0.0
        self.trouble: str | None = None  # why the latest record is not on disk
        self.foreign: set[str] = set()  # files that need another state key or a later release

    @property
    def is_resting(self) -> bool:
        return time.monotonic() < self._paused_until

    def append(self, record: OutgoingRecord, is_last_chance: bool = False) -> None:
        now, value = time.monotonic(), record.value
        if not value or record.segment or (self.is_resting and not is_last_chance):
            return
        accepted = time.time() - (now - record.accepted)
        body = self._cipher.seal(msgspec.msgpack.encode((record.topic, record.key, value, accepted)), _MAGIC)
        try:
            record.segment = self._write(_FRAME.pack(len(body), zlib.crc32(body)) + body)
        except OSError as error:
            self.trouble, self._paused_until = f"{self.folder}: {error.strerror or error}", now + _PAUSE_SECONDS
        else:
            record.end, self.trouble = record.segment.size, None

    def _write(self, frame: bytes) -> SpoolFile:
        if len(frame) > self._allowance:
            for folder in (self.folder.parent.parent, self.folder.parent, self.folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            room = self._limit - _HEAD.size - sum(each.st_size for _, each in _files(self.folder))
            self._allowance = min(room, max(len(frame), _MEASURE_EVERY))
            if len(frame) > room:
                raise OSError(f"it has reached DOUBTLINE_SPOOL_BYTES ({self._limit:,})")
        if not self._own or self._own[-1].size >= _SEGMENT_BYTES:
            self._own.append(self._create())
        segment = self._own[-1]
        try:
            written = 0
            while written < len(frame):
                written += os.pwrite(segment.descriptor, memoryview(frame)[written:], segment.size + written)
        except OSError:
            os.ftruncate(segment.descriptor, segment.size)
            raise
        segment.size += len(frame)
        self._allowance -= len(frame)
        return segment

    def _create(self) -> SpoolFile:
        """Creates a spool file. It gets its name only once it is locked, or another publisher could claim it."""
        path = self.folder / f"{time.time_ns():020d}-{uuid.uuid4().hex[:8]}.spool"
        draft = path.with_suffix(".new")
        descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.write(descriptor, _HEAD.pack(_MAGIC, self._key_check, _HEAD.size))
            draft.rename(path)
        except OSError:
            os.close(descriptor)
            draft.unlink()
            raise
        return SpoolFile(path, descriptor)

    def mark_sent(self, records: Iterable[OutgoingRecord]) -> None:
        for segment, end in {each.segment: each.end for each in records if each.segment}.items():
            segment.sent = end
            with self._claiming, suppress(OSError):  # at worst the records are sent again
                if self._is_released:
                    return
                if end < segment.size:
                    self._write_head(segment)
                elif self._own and segment is self._own[-1]:  # emptying a file costs less than making the next
                    os.ftruncate(segment.descriptor, _HEAD.size)
                    segment.size = segment.sent = _HEAD.size
                    self._write_head(segment)
                else:
                    self._remove(segment)

    def _write_head(self, segment: SpoolFile) -> None:
        os.pwrite(segment.descriptor, struct.pack(">Q", segment.sent), _HEAD.size - 8)

    def _remove(self, segment: SpoolFile) -> None:
        (self._own if segment in self._own else self.claimed).remove(segment)
        with suppress(OSError):
            segment.path.unlink()
        os.close(segment.descriptor)

    def claim(self) -> None:
        """Takes the oldest files that have no owner, and deletes those that are too old to send."""
        with self._claiming:
            ours = {each.path for each in (*self._own, *self.claimed)}
            for path, status in sorted(_files(self.folder)):
                if len(self.claimed) >= _MOST_CLAIMED or self._is_released:
                    break
                if path.suffix == ".spool" and path not in ours and path.name not in self.foreign:
                    self._take(path, _is_expired(status))

    def expire_all(self) -> None:
        """Deletes expired files for every cluster and prefix, since nobody may ever publish to some of them again."""
        with self._claiming:
            for folder, _ in _files(self.folder.parent):
                for path, status in _files(folder):
                    if _is_expired(status):
                        self._take(path, is_expired=True)

    def _take(self, path: Path, is_expired: bool) -> None:
        with suppress(OSError), open(path, "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            status = os.fstat(file.fileno())
            if not status.st_nlink:  # its last owner has just sent and deleted it
                return
            head = file.read(_HEAD.size)
            magic, key_check, sent = _HEAD.unpack(head.ljust(_HEAD.size, b"\0"))
            sent = max(sent, _HEAD.size)
            if is_expired or sent >= status.st_size:
                count = len(_frames(file.read()[sent - _HEAD.size :]))
                path.unlink()
                if count:
                    self._on_loss("spool_expired", f"nothing sent {path} for {_KEPT_DAYS} days", count)
            elif magic != _MAGIC or key_check not in (_NO_KEY, self._key_check):
                self.foreign.add(path.name)
            else:
                self.claimed.append(SpoolFile(path, os.dup(file.fileno()), status.st_size, sent))

    def inherit(self) -> list[OutgoingRecord]:
        """The unsent records of the oldest claimed file that has any."""
        with self._claiming:
            while self.claimed:
                if records := self._read(self.claimed[0]):
                    return records
                self._remove(self.claimed[0])
        return []

    def _read(self, segment: SpoolFile) -> list[OutgoingRecord]:
        records, damaged = [], 0
        try:
            frames = _frames(os.pread(segment.descriptor, segment.size - segment.sent, segment.sent))
        except OSError:
            frames = [(None, 0)]
        for body, end in frames:
            try:
                plain = self._cipher.open(body or b"", _MAGIC)
                topic, key, value, at = msgspec.msgpack.decode(plain, type=tuple[str, bytes | None, bytes, float])
            except (DoubtlineError, msgspec.DecodeError):
                damaged += 1
                continue
            accepted = time.monotonic() - max(0.0, time.time() - at)
            records.append(OutgoingRecord(topic, key, value, accepted, None, segment, segment.sent + end))
        if damaged:
            self._on_loss("spool_damaged", f"{segment.path} is damaged", damaged)
        if records:
            records[-1].end = segment.size
        return records

    def sync(self) -> None:
        """Flushes the files to disk, in case of a power cut. This is slow, so it is done only while Kafka is down."""
        for segment in list(self._own):
            with suppress(OSError):
                os.fsync(segment.descriptor)

    def release(self) -> None:
        """Leaves what is unsent to the next publisher."""
        with self._claiming:
            self._is_released = True
            for segment in [each for each in self._own if each.sent >= each.size]:
                self._remove(segment)
            self.disown()

    def disown(self) -> None:
        """Closes the files. A forked child must call this too, or its descriptors would keep the parent's locks."""
        for segment in (*self._own, *self.claimed):
            os.close(segment.descriptor)
        self._own, self.claimed, self._claiming, self._allowance = [], [], threading.RLock(), 0


def _is_expired(status: os.stat_result) -> bool:
    return time.time() - status.st_mtime > _KEPT_DAYS * 86400


def _files(folder: Path) -> list[tuple[Path, os.stat_result]]:
    found = []
    with suppress(OSError):
        for path in folder.iterdir():
            with suppress(OSError):  # another publisher has just sent and deleted it
                found.append((path, path.stat()))
    return found


def _frames(data: bytes) -> list[tuple[bytes | None, int]]:
    """Each frame's body (None if damaged) and its end. A truncated last frame was never accepted, and is skipped."""
    frames: list[tuple[bytes | None, int]] = []
    start = 0
    while start + _FRAME.size <= len(data):
        length, checksum = _FRAME.unpack_from(data, start)
        end = start + _FRAME.size + length
        if not 0 < length <= 2 * limits.RECORD_BYTES:
            return [*frames, (None, len(data))]
        if end > len(data):
            break
        body = data[start + _FRAME.size : end]
        frames.append((body if zlib.crc32(body) == checksum else None, end))
        start = end
    return frames
