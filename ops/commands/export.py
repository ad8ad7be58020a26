"""`doubtline export FILE`: sends a replay's verdicts to each sink."""

import io
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import cast

import msgspec

from doubtline.connectors.decoding import DecodingError, TextReader
from doubtline.connectors.delivery import RefusedError
from doubtline.connectors.export.outbox import ExportOutbox
from doubtline.connectors.export.records import ExportRecord
from doubtline.connectors.export.sender import BATCH
from doubtline.connectors.phrases import plural
from doubtline.connectors.retries import backoff
from doubtline.ops.services.export import open_outboxes
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import console, safe
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Verdict
from doubtline.streams import limits

_TRIES = 3  # few, since the file keeps the verdicts for another run
_MAX_LEADING_BAD_LINES = 3  # a file that starts with this many is not a file of verdicts


@dataclass
class _Upload:
    """Sends verdicts to one sink, and counts the outcomes."""

    outbox: ExportOutbox
    sent: int = 0
    refused: int = 0
    failure: str | None = None

    def add(self, verdicts: Sequence[Verdict]) -> None:
        if self.failure:
            return
        with self.outbox.database.write() as db:
            records = [record for each in verdicts if (record := self.outbox.record_of(db, each))]
        if records:
            self._send(records)

    def _send(self, records: Sequence[ExportRecord], attempt: int = 1) -> None:
        try:
            self.outbox.sink.send(records)
            self.sent += len(records)
        except RefusedError as refusal:
            if refusal.blames_body and len(records) > 1:
                for record in (each for each in records if not self.failure):
                    self._send([record])
            elif refusal.blames_body:
                self.refused += 1
                _print_error(f"{self.outbox.sink.kind} refused the answer {records[0].answer_id}: {refusal}")
            elif attempt < _TRIES:
                time.sleep(max(refusal.at_least, backoff(attempt, refusal.at_most)))
                self._send(records, attempt + 1)
            else:
                self.failure = str(refusal)

    def describe(self) -> str:
        notes = [f"{self.outbox.sink.kind} took {plural(self.sent, 'verdict')}"]
        if self.refused:
            notes.append(f"refused {self.refused:,}")
        if self.outbox.untraced:
            notes.append(f"{self.outbox.untraced:,} had no trace id, and were left out")
        return "; ".join(notes) + "."


def export_files(files: Sequence[Path], settings: Settings) -> int:
    uploads = [_Upload(each) for each in open_outboxes(settings)]
    total = rejected = 0
    with ExitStack() as stack:
        streams = [
            cast(io.BufferedReader, sys.stdin.buffer) if str(each) == "-" else stack.enter_context(each.open("rb"))
            for each in files
        ]
        pool = stack.enter_context(ThreadPoolExecutor(len(uploads)))
        read = (each for path, stream in zip(files, streams, strict=True) for each in _verdicts(path, stream))
        while (batch := list(islice(read, BATCH))) and not all(each.failure for each in uploads):
            verdicts = [each for each in batch if each]
            total, rejected = total + len(verdicts), rejected + len(batch) - len(verdicts)
            for added in [pool.submit(each.add, verdicts) for each in uploads]:
                added.result()
    if not total:
        raise DoubtlineError(f"no verdicts in {', '.join(map(str, files))}")
    for upload in uploads:
        console().print(upload.describe(), soft_wrap=True)
    if failures := [f"{each.outbox.sink.kind} failed: {each.failure}" for each in uploads if each.failure]:
        raise DoubtlineError("\n".join([*failures, "It is safe to run this again, since the ids stay the same."]))
    return 1 if rejected or any(each.refused or each.outbox.untraced for each in uploads) else 0


def _verdicts(path: Path, stream: io.BufferedReader) -> Iterator[Verdict | None]:
    """The verdicts in a file, with None for each line that is rejected."""
    leading_bad_lines, has_verdict = 0, False
    text = TextReader(stream)
    for number, line in enumerate(iter(lambda: text.readline(limits.RECORD_BYTES), ""), 1):
        try:
            if line.strip():
                yield msgspec.json.decode(text.check(line), type=Verdict)
                has_verdict = True
        except (msgspec.DecodeError, DecodingError, RecursionError) as error:
            leading_bad_lines += not has_verdict
            if leading_bad_lines == _MAX_LEADING_BAD_LINES:
                raise DoubtlineError(f"{path} is not the JSON Lines that `doubtline replay --out` writes") from None
            _print_error(f"{path}:{number}: not a verdict: {error}")
            yield None


def _print_error(text: str) -> None:
    console(stderr=True).print(safe(text, "red"), soft_wrap=True)
