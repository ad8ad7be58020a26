"""Cuts CSV and TSV into records, from the row that reads most like a header."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from doubtline.connectors.llm.chat import ConversationError
from doubtline.connectors.logs.files import LogFile
from doubtline.connectors.logs.headers import Header, choose_header
from doubtline.connectors.logs.records import FileError, LogRecord, Rejected
from doubtline.connectors.logs.text import TOO_LONG, Text, size_of
from doubtline.streams import limits

# A stray quote can swallow many lines, which must then be read again. A file with too many such quotes is abandoned.
_MAX_STRAY_QUOTES = 20
_MANY_LINES = 100
_SEPARATORS = ",;\t|"


def _candidates(lines: Sequence[str]) -> Iterator[Header]:
    for index, line in enumerate(lines):
        for separator in _SEPARATORS if not line.lstrip().startswith("{") else ():
            try:
                names = next(_reader([line], separator), [])
            except csv.Error:
                continue
            if len(names) > 1 or (names and not index):
                yield Header(index, [name.strip() for name in names], separator)


def _reader(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def find_header(text: Text, lines: Sequence[str], columns: Mapping[str, str]) -> Header:
    candidates = list(_candidates(lines))
    try:
        header = choose_header(candidates, columns)
    except FileError:
        _check_decoded(text, lines)  # names in an unknown encoding cannot be listed, or matched to --columns
        raise
    if header is None:
        raise FileError("it is not JSON, Avro, Parquet, or a table with a header")
    return header


def _check_decoded(text: Text, lines: Sequence[str]) -> None:
    try:
        text.check("".join(lines))
    except ConversationError as error:
        raise FileError(str(error)) from None


def rows(text: Text, entry: LogFile, header: Header) -> Iterator[LogRecord | Rejected]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_BYTES))
    for _ in range(header.lines_above + 1):
        text.take()
    number = reread = 0
    while True:
        place = f"{entry.name}:{text.line}"
        taken: list[str] = []
        try:
            cells = _next_row(text, header, taken)
            if cells is None:
                return
            if header.is_filler(cells):
                continue
            number += 1
            if "".join(cells[len(header.names) :]).strip():
                raise ConversationError(
                    f"it has {len(cells)} cells and the header {len(header.names)}; "
                    f"a text that holds {header.separator!r} needs quotes"
                )
            if len(cells) < header.needed:
                raise ConversationError(f"it has no cell for {header.names[header.needed - 1]!r}")
            row = header.row([text.check(cell) for cell in cells])
        except ConversationError as error:
            yield Rejected(place, str(error))
            reread += len(taken) > _MANY_LINES
            if reread > _MAX_STRAY_QUOTES:
                raise FileError(f"its quotes are damaged throughout; nothing after line {text.line} was read") from None
        else:
            yield LogRecord(place, row, f"{entry.short}:{number}", entry.short, is_cells=True)


def _next_row(text: Text, header: Header, taken: list[str]) -> list[str] | None:
    def lines() -> Iterator[str]:
        size = 0
        while piece := text.take():
            if (line := text.rest_of_line(piece)) is None:
                raise ConversationError(TOO_LONG)
            taken.append(line)
            if (size := size + size_of(line)) > limits.RECORD_BYTES:
                return
            yield line

    try:
        cells = next(_reader(lines(), header.separator), None)
    except csv.Error:
        text.give_back(taken[1:])  # a stray quote would swallow the following rows too
        cells = taken[0].rstrip("\n").split("\t")
        if header.separator != "\t" or len(cells) != len(header.names):  # many programs write TSV with no quoting
            raise ConversationError(
                'a quoted cell does not end where it should; a " inside one is written ""'
            ) from None
    return [] if len(taken) == 1 and re.fullmatch(r"```\w*\s*", taken[0]) else cells
