"""Reads an Excel workbook (.xlsx) as records. Each sheet is a table, whose cells are read as text."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import date, time
from itertools import chain, islice
from typing import IO, Any

import openpyxl
from openpyxl.utils import get_column_letter, range_boundaries
from openpyxl.utils.escape import unescape

from doubtline.connectors.logs.cuts import CUT
from doubtline.connectors.logs.files import LogFile, seekable
from doubtline.connectors.logs.formats.columns import NULLS, count_known
from doubtline.connectors.logs.headers import HEADER_LINES, Header, choose_header
from doubtline.connectors.logs.records import PARSER_ERROR_CHARACTERS, FileError, LogRecord, Rejected

_HIDDEN = "Hidden sheets, passed over"
_NOT_A_LOG = "Sheets passed over, since their columns are not a log's (see --columns)"
_CELL_CHARACTERS = 32767  # Excel's limit, at which every program that writes a workbook cuts a text
_MOST_ROWS = 2**20  # Excel's limit; a damaged row number would otherwise ask for billions of empty rows
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})"')
_MERGED_BYTES = 40  # the longest match, which may lie across two blocks
_BLOCK_BYTES = 2**20


class _Unreadable(str):
    """Stands for a cell whose text is not in the file, and says why."""


def records(
    stream: io.BufferedReader, entry: LogFile, columns: Mapping[str, str], notes: Counter[str]
) -> Iterator[LogRecord | Rejected]:
    with seekable(stream) as data:
        try:
            with closing(_opened(data, values=False)) as book:
                yield from _sheets(book, data, entry, columns, notes)
        except FileError:
            raise
        except Exception as error:  # the library and its XML parser raise many exception types on damaged files
            raise FileError(f"the workbook is damaged ({error!s:.{PARSER_ERROR_CHARACTERS}})") from None


def _opened(data: IO[bytes], values: bool) -> Any:
    with warnings.catch_warnings(action="ignore"):  # openpyxl warns of each style and extension that it drops
        return openpyxl.load_workbook(data, read_only=True, data_only=values, keep_links=False)


def _sheets(
    book: Any, data: IO[bytes], entry: LogFile, columns: Mapping[str, str], notes: Counter[str]
) -> Iterator[LogRecord | Rejected]:
    """A workbook often has a summary or notes beside the log. They are an error only if no sheet is a log."""
    others: list[Rejected] = []
    has_log = False
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            notes[_HIDDEN] += 1
            continue
        named = entry
        if len(book.worksheets) > 1:
            named = replace(entry, name=f"{entry.name}/{sheet.title}", short=f"{entry.short}/{sheet.title}")
        rows = _texts(sheet, data)
        opening = list(islice(rows, HEADER_LINES))
        candidates = [Header(index, [each.strip() for each in cells]) for index, cells in enumerate(opening)]
        try:
            header = choose_header([each for each in candidates if _may_be_header(each, opening)], columns)
        except FileError as error:
            others.append(Rejected(named.name, str(error)))
            continue
        if header:
            has_log = True
            yield from _rows(chain(opening, rows), header, named, columns)
        elif any(opening):
            others.append(Rejected(named.name, f"it has no header in its first {HEADER_LINES} rows"))
    if not has_log:
        yield from others
    elif others:
        notes[_NOT_A_LOG] += len(others)


def _may_be_header(header: Header, opening: list[list[str]]) -> bool:
    """A single word is a header only in the first row that has text."""
    return header.width > 1 or not any(opening[: header.lines_above])


def _rows(
    rows: Iterator[list[str]], header: Header, entry: LogFile, columns: Mapping[str, str]
) -> Iterator[LogRecord | Rejected]:
    number = 0
    for line, cells in islice(enumerate(rows, 1), header.lines_above + 1, None):
        if header.is_filler(cells):
            continue
        number += 1
        row = header.row([*cells, *[""] * len(header.names)])
        unreadable = [
            cell for name, cell in row.items() if isinstance(cell, _Unreadable) and count_known([name], columns)
        ]
        if unreadable:
            yield Rejected(f"{entry.name}:{line}", str(unreadable[0]))
        else:
            row = {name: "" if isinstance(cell, _Unreadable) else cell for name, cell in row.items()}
            yield LogRecord(f"{entry.name}:{line}", row, f"{entry.short}:{number}", entry.short, is_cells=True)


def _texts(sheet: Any, data: IO[bytes]) -> Iterator[list[str]]:
    """Each row up to its last cell with text. A cell merged over several rows is repeated in each of them."""
    merged = _merged(sheet)
    repeated: dict[int, tuple[int, str]] = {}  # from a column to the last row of its merged cell, and its text
    results: Iterator[tuple[int, Any]] | None = None
    for line, cells in _numbered(sheet):
        if any(cell.data_type == "f" for cell in cells):
            # openpyxl gives either formulas or their results, so a sheet that has formulas is read twice.
            results = results or _numbered(_opened(data, values=True)[sheet.title])
            saved = next(each for at, each in results if at == line)
            texts = [
                _result(cell, line, column) if given.data_type == "f" else _text(given)
                for column, (given, cell) in enumerate(zip(cells, saved, strict=True), 1)
            ]
        else:
            texts = list(map(_text, cells))
        for column, last in merged.get(line, ()):
            repeated[column] = last, texts[column] if column < len(texts) else ""
        repeated = {column: each for column, each in repeated.items() if each[0] >= line}
        for column, (_, text) in repeated.items() if any(texts) else ():
            texts += [""] * (column + 1 - len(texts))
            texts[column] = text
        while texts and not texts[-1].strip():
            texts.pop()
        yield texts


def _numbered(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs state a wrong size, and the rows past it would be dropped
    return enumerate(islice(sheet.iter_rows(), _MOST_ROWS), 1)


def _merged(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """Merged cells, as {first row: [(column, last row)]}. Read from the XML, since read-only openpyxl skips them."""
    found: dict[int, list[tuple[int, int]]] = {}
    with sheet._get_source() as xml:
        overlap = b""
        while block := xml.read(_BLOCK_BYTES):
            block, overlap = overlap + block, block[-_MERGED_BYTES:]
            for area in _MERGED.findall(block):
                left, top, _, bottom = (each or 1 for each in range_boundaries(area.decode()))
                found.setdefault(top, []).append((left - 1, bottom))
    return found


def _result(cell: Any, line: int, column: int) -> str:
    if cell.value is None and cell.data_type == "n":
        return _Unreadable(
            f"cell {get_column_letter(column)}{line} is a formula with no saved result; "
            "if it is text that starts with =, export the table as CSV, and else save it again in a spreadsheet"
        )
    return _text(cell)


def _text(cell: Any) -> str:
    value = cell.value
    if cell.data_type == "e" and value not in NULLS:
        return _Unreadable(f"cell {cell.coordinate} holds the error {value}, and not its text")
    if isinstance(value, str):
        text = re.sub(r"\r\n?", "\n", unescape(value))
        return text + CUT if _CELL_CHARACTERS in (len(value), len(text)) else text
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool):
        # A spreadsheet keeps 15 digits, and stores what was typed as 15% as 0.15.
        return f"{value * 100:.15g}%" if "%" in cell.number_format else str(value)
    return "" if value is None else str(value)
