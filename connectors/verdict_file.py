"""Writes verdicts as JSON Lines or CSV, each exactly once however the run is interrupted.

Verdicts are committed to an outbox together with the state that produced them, then written to the file, then removed
from the outbox. A run that starts with verdicts in the outbox reads the file to see which were already written.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from doubtline.connectors import verdict_sheet
from doubtline.connectors.wording import AnswerTexts
from doubtline.schemas.events import Verdict
from doubtline.schemas.state import Outbox
from doubtline.streams.engines.embedded.store import StateStore
from doubtline.streams.verdicts import latest

_FIRST_FIELDS = ("id", "conversation_id", "message_id", "turn", "stage", "revision")


def to_line(verdict: Verdict) -> bytes:
    line = msgspec.json.encode(dict.fromkeys(_FIRST_FIELDS) | msgspec.structs.asdict(verdict)).decode()
    # Some readers break lines at these, and terminals obey the C1 controls.
    return f"{line.translate(_ESCAPES)}\n".encode()


_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}


def open_private(path: Path, mode: Literal["ab", "wb"]) -> BinaryIO:
    """Verdicts quote users, so a new file is readable only by its owner. An existing file keeps its permissions."""
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


class _VerdictWithText(Verdict, frozen=True, kw_only=True):
    wording: AnswerTexts | None = None  # set only for CSV output, whose rows include the answer's text


def _is_csv(path: str | None) -> bool:
    return str(path).lower().endswith(".csv")


def _read(lines: bytes) -> list[_VerdictWithText]:
    return [msgspec.json.decode(line, type=_VerdictWithText) for line in lines.splitlines()]


def _as_rows(lines: bytes) -> bytes:
    return b"".join(verdict_sheet.to_row(each, each.wording) for each in _read(lines))


class VerdictFile:
    def __init__(self, store: StateStore, path: Path | None, show: Callable[[Sequence[Verdict]], None]) -> None:
        self._store, self._show = store, show
        outbox = store.get("replay", "outbox", Outbox)
        self._unwritten = _unwritten(outbox) if outbox else b""
        self._stream: BinaryIO | None = None
        self._path: str | None = None
        if str(path) == "-":
            self._stream = os.fdopen(sys.stdout.fileno(), "wb", closefd=False)
        elif path:
            self._stream = open_private(path, "ab" if outbox else "wb")  # a resumed replay adds to its file
            self._path = str(path.resolve()) if path.is_file() else None
        self._is_csv = _is_csv(self._path or str(path))
        if self._stream and self._is_csv and not (self._path and self._stream.tell()):
            self._stream.write(verdict_sheet.HEADER)
            self._stream.flush()

    def recover(self) -> None:
        """Delivers what an interrupted run stored and did not write."""
        if self._unwritten:
            verdicts = [msgspec.json.decode(line, type=Verdict) for line in self._unwritten.splitlines()]
            self.commit(verdicts, {each.message_id: each.wording for each in _read(self._unwritten) if each.wording})

    def commit(self, verdicts: Sequence[Verdict], wordings: Mapping[str, AnswerTexts] | None = None) -> None:
        """Stores the verdicts, then writes them. The keys of `wordings` are message ids."""
        kept = verdicts
        if self._is_csv:
            known = wordings or {}
            kept = [
                _VerdictWithText(**msgspec.structs.asdict(v), wording=known.get(v.message_id)) for v in latest(verdicts)
            ]
        lines = b"".join(map(to_line, kept))
        offset = self._stream.seek(0, os.SEEK_END) if self._stream and self._path else 0
        self._store.put("replay", "outbox", Outbox(lines, self._path, offset))
        self._store.commit()
        if self._stream:
            self._stream.write(_as_rows(lines) if self._is_csv else lines)
            self._stream.flush()
        self._show(verdicts)
        self._store.put("replay", "outbox", Outbox())
        self._store.commit()

    def close(self) -> None:
        if self._stream:
            self._stream.close()


def _unwritten(outbox: Outbox) -> bytes:
    """The outbox's lines that are not fully written yet. Removes a partly written line from the file."""
    if not (outbox.lines and outbox.path and Path(outbox.path).is_file()):
        return outbox.lines
    expected = _as_rows(outbox.lines) if _is_csv(outbox.path) else outbox.lines
    with open(outbox.path, "r+b") as stream:
        stream.seek(outbox.offset)
        found = stream.read(len(expected))
        if not found or not expected.startswith(found):
            return outbox.lines
        complete_bytes = found.rfind(b"\n") + 1
        if complete_bytes < len(found):
            stream.truncate(outbox.offset + complete_bytes)
    return outbox.lines.split(b"\n", found.count(b"\n"))[-1]
