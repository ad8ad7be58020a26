"""Runs files through the stages of reading."""

import io
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from doubtline.connectors.identifiers import ID_STEM_CHARACTERS
from doubtline.connectors.llm.chat import ConversationError, read_context, role_of
from doubtline.connectors.logs import assembly, dates, delimited, formats
from doubtline.connectors.logs.cuts import with_cuts_marked
from doubtline.connectors.logs.files import (
    OPENING_BYTES,
    READ_ERRORS,
    LogFile,
    Unpacker,
    cause_of,
    listed,
    refuse_other_kinds,
)
from doubtline.connectors.logs.formats import table
from doubtline.connectors.logs.headers import HEADER_LINES, Header
from doubtline.connectors.logs.json_values import REMARK, JsonValues, looks_like_json
from doubtline.connectors.logs.options import Options
from doubtline.connectors.logs.records import (
    ColumnError,
    Conversation,
    ConversationPiece,
    FileError,
    Json,
    LogRecord,
    Note,
    Rejected,
)
from doubtline.connectors.logs.spool import PieceSpool
from doubtline.connectors.logs.text import Text

_MAX_HELD = 100  # rejections that are kept until we know whether their file is a log
_PASSED_OVER = "Files passed over, since they are not logs"
_SAME_FAULT = "More rows left out for a fault in their columns that is reported above"
_CONTEXT_READ = "Rows whose context was given to their last answer (--columns context= ignores it)"
_CONTEXT_MISPLACED = "Rows with context on a user's message, where it is ignored; put it on the answer"
_CONTEXT_UNREAD = "Rows whose context was ignored, since it is not text or a list of passages"


class Logs:
    """The conversations in some files and folders; `-` is standard input. Those that need grouping come last."""

    def __init__(self, paths: Sequence[Path], options: Options | None = None, leave_out: Path | None = None) -> None:
        self._options = options or Options()
        self._files = list(listed(paths, leave_out and leave_out.resolve()))
        self.name = ", ".join(map(str, paths))
        are_plain = all(path.is_file() for path, _ in self._files)
        self.size: int | None = sum(path.stat().st_size for path, _ in self._files) if are_plain else None
        self.position = 0  # the bytes that the conversations so far have come from
        self.notes: Counter[str] = Counter()
        self._column_faults: set[str] = set()  # already reported for the current file
        self._pending_bytes = 0  # read, but not yet attributed to a record

    def __iter__(self) -> Iterator[Conversation | Rejected]:
        with closing(PieceSpool()) as spool:
            for path, entry in self._files:
                try:
                    is_piped = str(path) == "-"
                    with open(sys.stdin.fileno() if is_piped else path, "rb", closefd=not is_piped) as stream:
                        yield from self._file(stream, entry, spool)
                except READ_ERRORS as error:
                    yield Rejected(entry.name, cause_of(error))
            yield from spool.settle(self.notes)
            for conversation_id, pieces in spool.groups():
                yield from assembly.conversations(conversation_id, self._counted(pieces), spool)

    def _counted(self, pieces: Iterable[tuple[ConversationPiece, int]]) -> Iterator[ConversationPiece]:
        for piece, size in pieces:
            self.position += size
            yield piece

    def _file(self, stream: io.BufferedReader, entry: LogFile, spool: PieceSpool) -> Iterator[Conversation | Rejected]:
        offset = 0
        for member in Unpacker().files(stream, entry):
            for found in [member] if isinstance(member, Rejected) else self._member(*member):
                if self.size:
                    self._pending_bytes, offset = self._pending_bytes + stream.tell() - offset, stream.tell()
                yield from [found] if isinstance(found, Rejected) else self._read(found, spool)

    def _member(self, stream: io.BufferedReader, entry: LogFile) -> Iterator[LogRecord | Rejected]:
        """The records of a known format. A file with none gets one error, however long it is."""
        entry = replace(entry, short=entry.short.encode(errors="replace").decode()[-ID_STEM_CHARACTERS:])
        self._column_faults.clear()
        held: list[Rejected] = []
        faults, is_log = 0, False
        for record in self._recognised(stream, entry):
            if is_log:
                yield record
            elif isinstance(record, Rejected):
                faults += 1
                if faults <= _MAX_HELD:
                    held.append(record)
            else:
                yield from held
                if faults > _MAX_HELD:
                    yield Rejected(
                        entry.name, f"{faults - _MAX_HELD:,} more records before {record.place} were not read"
                    )
                is_log = True
                yield record
        if not is_log and entry.may_be_other:
            self.notes[_PASSED_OVER] += 1
        elif not is_log and held:
            rest = "; nothing else in the file was recognised" if faults > 1 else ""
            yield Rejected(held[0].place, held[0].cause + rest)
        elif not is_log:
            yield Rejected(entry.name, "there are no conversations in it")

    def _recognised(self, stream: io.BufferedReader, entry: LogFile) -> Iterator[LogRecord | Rejected]:
        options = self._options
        records = (formats.renamed(each, options.columns) for each in _records(stream, entry, options, self.notes))
        opened = (inner for each in records for inner in formats.recognised(each, options.format, options.columns))
        absent = {field for field, column in options.columns.items() if column}
        has_records = False
        for record in dates.settled(opened, options.dates):
            if isinstance(record, LogRecord):
                absent, has_records = {field for field in absent if field not in record.value}, True
            yield record
        for field in sorted(absent) if has_records else ():
            yield Rejected(entry.name, f"--columns {field}={options.columns[field]}: no record has that key")

    def _read(self, record: LogRecord, spool: PieceSpool) -> Iterator[Conversation | Rejected]:
        try:
            for found in formats.read(record):
                if isinstance(found, LogRecord):
                    yield from self._read(found, spool)
                elif isinstance(found, Note):
                    self.notes[found.text] += 1
                elif isinstance(found, ConversationPiece):
                    spool.add(assembly.checked(found, record), self._pending_bytes)
                    self._pending_bytes = 0
                else:
                    self.position, self._pending_bytes = self.position + self._pending_bytes, 0
                    yield self._whole(found, record, spool)
        except ColumnError as error:
            if str(error) in self._column_faults:
                self.notes[_SAME_FAULT] += 1
            else:
                self._column_faults.add(str(error))
                yield Rejected(record.place, str(error))
        except ConversationError as error:
            yield Rejected(record.place, str(error))

    def _whole(self, row: Json, record: LogRecord, spool: PieceSpool) -> Conversation:
        conversation = assembly.whole(row, record, spool)
        context = table.context_beside(record)
        last = next((each for each in reversed(conversation.messages) if each.role == "assistant"), None)
        if last and last.context is None and context is not None:
            # Logs written for earlier releases may use `context` for something else, such as a user's locale.
            is_passages = isinstance(context, str | list)
            self.notes[_CONTEXT_READ if is_passages else _CONTEXT_UNREAD] += 1
            if is_passages:
                conversation.messages[last.turn] = with_cuts_marked(
                    structs.replace(last, context=read_context(context, "context"))
                )
        if row is record.value and any(each.get("context") and role_of(each) == "user" for each in row["messages"]):
            self.notes[_CONTEXT_MISPLACED] += 1
        return conversation


def _records(
    stream: io.BufferedReader, entry: LogFile, options: Options, notes: Counter[str]
) -> Iterator[LogRecord | Rejected]:
    """The libraries for binary files take a while to load, so each is imported when a file needs it."""
    try:
        opening = stream.peek(OPENING_BYTES)
        refuse_other_kinds(opening)
        if opening.startswith(b"Obj\x01") or options.format == "avro":
            from doubtline.connectors.logs import avro_files

            yield from avro_files.records(stream, entry)
        elif opening.startswith(b"PAR1") or options.format == "parquet":
            from doubtline.connectors.logs import parquet_files

            yield from parquet_files.records(stream, entry)
        elif opening.startswith(b"PK\x03\x04") or options.format == "xlsx":  # any other zip has been unpacked
            from doubtline.connectors.logs import workbooks

            yield from workbooks.records(stream, entry, options.columns, notes)
        else:
            text = Text(stream, options.encoding)
            try:
                header = _header(text, entry, options)
                yield from delimited.rows(text, entry, header) if header else JsonValues(text, entry)
            finally:
                text.release()
    except READ_ERRORS as error:
        yield Rejected(entry.name, cause_of(error))


def _header(text: Text, entry: LogFile, options: Options) -> Header | None:
    """None for JSON, which is known by its first line, so that a pipe's records are judged as they come."""
    is_table = options.format in ("csv", "tsv")
    lines: list[str] = []
    content_lines: list[str] = []
    while len(lines) < HEADER_LINES and (piece := text.take()):
        lines.append(piece)
        if (line := piece.strip("\x1e \t\n")) and not REMARK.match(line):
            content_lines.append(line)
            if not is_table and looks_like_json(content_lines[0]):
                break
    text.give_back(lines)
    if not content_lines or options.format in ("json", "jsonl") or (not is_table and looks_like_json(content_lines[0])):
        return None
    try:
        return delimited.find_header(text, lines, options.columns)
    except FileError:
        if is_table or not (".json" in entry.short.lower() or any(line.startswith('{"') for line in content_lines)):
            raise
        return None
