"""Reads dates as people and spreadsheets spell them. It refuses 01/02/2026 if nothing says which is the month."""

import pickle
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from tempfile import SpooledTemporaryFile
from typing import IO

from dateutil import parser

from doubtline.connectors.llm.chat import time_key
from doubtline.connectors.logs.formats import TABLES, TRACES
from doubtline.connectors.logs.formats.columns import date_column
from doubtline.connectors.logs.formats.values import plain
from doubtline.connectors.logs.records import Json, LogRecord, Rejected

_NUMERIC = re.compile(r"(?<![\d/:.-])(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_SERIAL = re.compile(r"[2-7]\d{4}([.,]\d+)?")  # a spreadsheet's count of days, from 1954 to 2119
_COMPACT = re.compile(r"20\d\d[01]\d[0-3]\d(\d{6})?")  # YYYYMMDD[hhmmss], which is implausible as a Unix time
_MAX_TIME_CHARACTERS = 80  # longer than any way to write a time
_MEMORY_BYTES = 2**20  # waiting records move to disk above this size
_SERIAL_OF_1970 = 25569
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)  # an incomplete date parses differently with each


def settled(records: Iterable[LogRecord | Rejected], order: str | None) -> Iterator[LogRecord | Rejected]:
    """Normalises one file's times. After an ambiguous date (01/02/2026), records wait for a clear one (13/02/2026)."""
    with SpooledTemporaryFile(_MEMORY_BYTES) as waiting:
        for record in records:
            orders = _orders(record)
            order = order or next(filter(None, orders), None)
            if not order and (orders or waiting.tell()):
                pickle.dump(record, waiting)
                continue
            yield from (_rewritten(each, order) for each in _drained(waiting))
            yield _rewritten(record, order)
        ambiguous, first = 0, None
        for record in _drained(waiting):
            if order or not _orders(record):
                yield _rewritten(record, order)
            else:
                ambiguous, first = ambiguous + 1, first or record
    if isinstance(first, LogRecord):
        date = next(holder[key] for holder, key in _times(first) if _order_of(holder[key]) == "")
        others = f" This and {ambiguous - 1:,} more records were left out." if ambiguous > 1 else ""
        yield Rejected(
            first.place, f"{date!r} may have the day or the month first; say --dates dmy or --dates mdy.{others}"
        )


def _drained(waiting: IO[bytes]) -> Iterator[LogRecord | Rejected]:
    if end := waiting.tell():
        waiting.seek(0)
        while waiting.tell() < end:
            yield pickle.load(waiting)
        waiting.seek(0)


def _times(record: LogRecord | Rejected) -> Iterator[tuple[Json, str]]:
    if isinstance(record, LogRecord) and isinstance(row := record.value, dict):
        for holder in (row, *(row["messages"] if isinstance(row.get("messages"), list) else ())):
            if isinstance(holder, dict):
                for key in _time_keys(holder, record.format):
                    if key and isinstance(holder.get(key), str) and len(holder[key]) < _MAX_TIME_CHARACTERS:
                        yield holder, key


def _time_keys(holder: Json, format: str | None) -> Iterable[str | None]:
    if format in TRACES:
        return [key for key in holder if plain(key) in ("starttime", "endtime")]
    return [date_column(holder) if format in TABLES else time_key(holder)]


def _orders(record: LogRecord | Rejected) -> list[str]:
    return [order for holder, key in _times(record) if (order := _order_of(holder[key])) is not None]


def _order_of(text: str) -> str | None:
    """Returns "dmy" or "mdy"; "" if the date is ambiguous; None if the order does not matter."""
    found = _NUMERIC.search(text)
    if not found or int(found[1]) == int(found[3]):
        return None
    return "dmy" if int(found[1]) > 12 else "mdy" if int(found[3]) > 12 else "dmy" if found[2] == "." else ""


def _rewritten(record: LogRecord | Rejected, order: str | None) -> LogRecord | Rejected:
    """An unreadable time is left unchanged. The format's reader reports it, if it needs that time."""
    for holder, key in _times(record):
        text = holder[key] = holder[key].strip()
        if isinstance(record, LogRecord) and record.is_cells and _SERIAL.fullmatch(text):
            holder[key] = round((float(text.replace(",", ".")) - _SERIAL_OF_1970) * 86400)
        elif _COMPACT.fullmatch(text):
            holder[key] = f"{text[:8]}T{text[8:] or '00'}"
        elif not re.fullmatch(r"[\d.]*", text) or text.count(".") > 1:
            with suppress(ValueError, ArithmeticError):
                holder[key] = _iso_time(text, order)
    return record


def _iso_time(text: str, order: str | None) -> str:
    with suppress(ValueError):
        return datetime.fromisoformat(text).isoformat()
    if found := _NUMERIC.search(text):
        day, month = found.group(3, 1) if order == "mdy" else found.group(1, 3)
        date = datetime.strptime(f"{day} {month} {found[4]}", "%d %m %Y" if len(found[4]) == 4 else "%d %m %y")
        text = f"{text[: found.start()]}{date:%Y-%m-%d}{text[found.end() :]}"
    # dateutil takes GMT+1 as POSIX does, an hour behind, and fills a missing part of the date from its default.
    text = re.sub(r"(?:GMT|UTC)(?=[+-]\d)| \([\w ]+\)$", " ", text)
    first, second = (parser.parse(text, default=each, tzinfos=_zone) for each in _DEFAULTS)
    if first != second:
        raise ValueError("not a whole date")
    return first.replace(tzinfo=first.tzinfo or UTC).isoformat()


def _zone(name: str | None, offset: int | None) -> int:
    if name and offset is None:
        raise ValueError("a name such as IST stands for several zones")
    return offset or 0
